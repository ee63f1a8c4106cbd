package ledgercodec

import (
	"strings"

	"github.com/evigate/evigate/evidence"
)

// migrateRecord adds the codes that the first release did not write. That release stored its state in
// the messages, so this is the only code that reads their text. The literals are part of the stored
// format and must not change. A code that is present is never replaced.
func migrateRecord(r *evidence.Record) {
	if r.Key == "" { // every record of evigate run has one
		return
	}
	if r.ErrorCode == "" && r.Error != "" {
		switch isInfraError := r.Status == evidence.InfraError; {
		case isInfraError && r.Error == "interrupted: it was handed a decision and left no record":
			r.ErrorCode = evidence.ErrorDecisionPending
		case isInfraError && strings.HasPrefix(r.Error, "interrupted"):
			r.ErrorCode = evidence.ErrorInterrupted
		case strings.HasPrefix(r.Error, "teardown: "):
			r.ErrorCode = evidence.ErrorTeardown
		}
	}
	if r.RevisionCode == "" && r.Revision > 0 {
		switch operation, detail, _ := strings.Cut(r.Reason, ": "); operation {
		case "regrade":
			r.RevisionCode = evidence.RevisionRegrade
		case "reconcile":
			r.RevisionCode = evidence.RevisionReconcile
		case "decision":
			r.RevisionCode, r.Decision = evidence.RevisionDecision, detail
		}
	}
	for i := range r.Rules {
		switch rule := &r.Rules[i]; {
		case rule.Code != "" || rule.State != evidence.Unavailable:
		case rule.Name == "the agent's record is whole":
			rule.Code = evidence.RuleRecordingIncomplete
		case rule.Name == "effect checks" && strings.HasPrefix(rule.Reason, "the suite checks effects, but nothing shows"):
			rule.Code = evidence.RuleEffectsUnrecorded
		}
	}
	for i := range r.ToolCalls {
		if call := &r.ToolCalls[i]; call.Code == "" && call.Fault == "" && call.Reason != "" {
			call.Fault, call.Code = parseCallReason(call)
		}
	}
}

// faultPrefixes start the reason of a call into which the first release injected a fault.
var faultPrefixes = []struct {
	text  string
	fault evidence.Fault
}{
	{"injected error: the tool never saw the call", evidence.FaultError},
	{"injected fault: the reply was dropped after the tool answered", evidence.FaultDropReply},
	{"injected fault: the reply was delayed", evidence.FaultDelay},
}

// parseCallReason is the part of [migrateRecord] for one call. It matches prefixes only, since the rest
// of a reason quotes the destination.
func parseCallReason(call *evidence.ToolCall) (fault evidence.Fault, code evidence.CallCode) {
	reason := call.Reason
	for _, prefix := range faultPrefixes {
		if rest, found := strings.CutPrefix(reason, prefix.text); found {
			fault, reason = prefix.fault, strings.TrimPrefix(rest, "; ")
		}
	}
	switch {
	case call.Name == "(request to the agent)":
		code = evidence.CallAgentRequest
	case call.Result == evidence.CallDenied && strings.HasPrefix(reason, "the proxy denied it: "):
		code = evidence.CallProxyDenied
	case reason == "the server never answered":
		code = evidence.CallUnanswered
	case call.Effect == "" && (strings.HasPrefix(reason, "a repeat that changed nothing") || strings.HasPrefix(reason, "a denied call that changed nothing")):
		code = evidence.CallNoChange
	case call.Effect == evidence.EffectFailed && strings.HasPrefix(reason, "a duplicate: the destination shows it "):
		code = evidence.CallDuplicate
	}
	return fault, code
}
