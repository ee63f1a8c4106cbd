package effect

import (
	"slices"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/capture"
	"github.com/evigate/evigate/internal/rule/ruleset"
	"github.com/evigate/evigate/internal/verify/source"
)

// DiscardReportedEffects clears every effect that the agent reported, except a failure of a tool that
// the suite does not declare. In live work it also clears the fields that only evigate may set.
func (tr *Tracker) DiscardReportedEffects(calls []evidence.ToolCall) {
	if tr.IsLive {
		capture.ClearReportedCodes(calls)
	}
	for i := range calls {
		call := &calls[i]
		if call.Code == evidence.CallNoChange || call.Effect == evidence.EffectVerified || call.Effect == evidence.EffectFailed && tr.IsDeclared(call.Name) {
			attribution{}.applyTo(call)
		}
	}
}

// ClassifyCalls sets the effect that each call in eval.Record has before a lookup: none or unknown.
// A call that was looked up retains its effect.
func (ts *Tools) ClassifyCalls(eval source.EvalContext) {
	for i := range eval.Record.ToolCalls {
		call := &eval.Record.ToolCalls[i]
		ts.EvaluateSucceeded(eval, call, i)
		t := ts.findTool(call.Name)
		switch {
		case isDeniedByProxy(call):
			call.Effect = ""
		case t != nil && t.isLocal:
			attribution{}.applyTo(call)
		case t == nil && call.Effect != evidence.EffectVerified && (call.Effect != evidence.EffectFailed || call.Result == evidence.CallDenied):
			newUnknown("the suite does not say what this tool changes; give it read_only, workspace_only or effect under tools").applyTo(call)
		case call.Effect == "" && call.Code != evidence.CallNoChange:
			newUnknown("it has not been looked up").applyTo(call)
		}
		if call.Operation == "" {
			_, args := splitIdempotencyKey(call.Args, defaultKeyArgs)
			call.Operation = formatOperationName(eval, call.Name, args, t)
		}
	}
}

// formatOperationName includes the attempt for an effect in the workspace, which attempts do not share.
func formatOperationName(eval source.EvalContext, toolName, subject string, t *tool) string {
	attempt := 0
	if t != nil && t.effect != nil && t.effect.Scope == source.ScopeWorkspace {
		attempt = eval.Trial.Attempt
	}
	return toolName + "#" + source.ComputeDigest(subject, attempt)[:10]
}

// InvalidateStaleEffects makes the effect of each call unknown whose tool differs from its entry in
// storedVersions. It returns a description of each such tool.
func (ts *Tools) InvalidateStaleEffects(calls []evidence.ToolCall, storedVersions map[string]string) (invalidated []string) {
	for i := range calls {
		call := &calls[i]
		t := ts.findTool(call.Name)
		if t == nil || call.Effect == "" && call.Code != evidence.CallNoChange || call.Effect == evidence.EffectUnknown {
			continue
		}
		if stored := storedVersions[toolVersionPrefix+t.pattern]; stored == "" || stored == ts.versions[toolVersionPrefix+t.pattern] {
			continue // the effects of an entry that was added after the run were set by reconcile
		}
		newUnknown("its effect check has changed since it was looked up").applyTo(call)
		if name := "the effect of " + call.Name; !slices.Contains(invalidated, name) {
			invalidated = append(invalidated, name)
		}
	}
	return invalidated
}

// findSucceededTool returns the most specific entry that matches name and has a succeeded expression, or nil.
func (ts *Tools) findSucceededTool(name string) *tool {
	for _, t := range ts.entries {
		if t.succeeded != nil && ruleset.MatchesPattern(t.pattern, name) {
			return t
		}
	}
	return nil
}

// EvaluateSucceeded applies the succeeded expression of the call's tool, unless the call has its
// verdict already or ended in an error or a denial. If the expression is false, the result becomes error.
func (ts *Tools) EvaluateSucceeded(eval source.EvalContext, call *evidence.ToolCall, index int) {
	t := ts.findSucceededTool(call.Name)
	if t == nil || call.Succeeded != "" || call.Result == evidence.CallError || call.Result == evidence.CallDenied {
		return
	}
	switch succeeded, err := t.succeeded.EvaluateBool(eval.WithCall(call, index)); {
	case err != nil:
		call.Succeeded = evidence.Unavailable
	case succeeded:
		call.Succeeded = evidence.Verified
	default:
		call.Succeeded, call.Result = evidence.Failed, evidence.CallError
	}
}

// ResetChangedSucceeded undoes the verdict of each succeeded expression that differs from its entry in
// versions. An unchanged one keeps its verdict, since the stored output may be truncated or masked.
func (ts *Tools) ResetChangedSucceeded(record *evidence.Record, versions map[string]string) {
	for i := range record.ToolCalls {
		call := &record.ToolCalls[i]
		if t := ts.findSucceededTool(call.Name); t != nil && versions[succeededVersionPrefix+t.pattern] == ts.versions[succeededVersionPrefix+t.pattern] {
			continue
		}
		if call.Succeeded == evidence.Failed {
			call.Result = evidence.CallOK
		}
		call.Succeeded = ""
	}
}
