package execute

import (
	"slices"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/run/agent"
	"github.com/evigate/evigate/internal/suite"
)

// This file contains the rerun rule. An errored execution is safe to rerun only on positive evidence:
// the agent never started, its calls were recorded and none can have an outside effect, or the suite's
// rerun setting covers the case.

// decideRerun sets the rerun state of an execution that this process observed to its end.
func (e *execution) decideRerun() {
	e.local.recordCallSources(e.record)
	if e.record.Status == evidence.InfraError {
		setRerunState(e.record, e.isRerunSafe(), e.response.Status == agent.StatusUnanswered)
	}
}

// setRerunState marks an errored record. isUnanswered reports that a request to an HTTP agent may still have an effect.
func setRerunState(record *evidence.Record, isSafe, isUnanswered bool) {
	if isSafe {
		record.Rerun = evidence.RerunSafe
		return
	}
	record.Rerun = evidence.RerunUnsafe
	if isUnanswered {
		appendAgentRequest(record)
	}
}

func (e *execution) isRerunSafe() bool {
	record, l, response := e.record, e.local, e.response
	isRejected := response.Status == agent.StatusRejected // never true after the first turn
	switch {
	case e.Continuation != nil: // the work before the wait is done
		return false
	case l.Suite.Rerun == suite.RerunSafe:
		return true
	case isRejected && !response.HasBody(): // no process was started, or no connection was made
		return true
	case isRejected && l.Suite.Rerun == suite.RerunRejected:
		// Evidence of work overrides the setting.
		return CountEffects(record, evidence.Effect("").Values()...) == 0 &&
			(!l.Profile.HasSharedDestination || e.task.ChangesNothing || evidence.ComputeChecksState(record.Checks) != evidence.Verified)
	case e.agent.IsRemote && (response.Status == agent.StatusUnanswered || response.Events == nil):
		return false // only the events in its last response show that a service has stopped, and what it did
	}
	// An agent that is killed does not export its open spans.
	return l.hasOnlyLocalCalls(record, e.incompleteReason != "" || IsInterrupted(record) && l.mayHaveUnreportedCalls(record.Variant))
}

// hasOnlyLocalCalls reports whether record shows that the execution changed nothing outside its workspace.
// With mayMissCalls, that requires a suite in which no tool has an outside effect.
func (l *Local) hasOnlyLocalCalls(record *evidence.Record, mayMissCalls bool) bool {
	mayMissCalls = mayMissCalls || slices.ContainsFunc(record.Rules, IsIncompleteRecordingRule)
	if record.ToolCalls == nil || l.Profile.HasSharedDestination || mayMissCalls && !l.Verifier.HasOnlyLocalTools() {
		return false
	}
	return !slices.ContainsFunc(record.ToolCalls, l.mayHaveOutsideEffect)
}

func (l *Local) mayHaveOutsideEffect(call evidence.ToolCall) bool {
	return call.Effect == evidence.EffectUnknown || call.Code != evidence.CallProxyDenied && !l.Verifier.IsLocalTool(call.Name)
}

// recordCallSources marks a variant that reports calls in spans or has called a tool with an outside
// effect. When such an agent is killed, its recording can omit a call that was in progress.
func (l *Local) recordCallSources(record *evidence.Record) {
	if record.TraceID != "" || slices.ContainsFunc(record.ToolCalls, l.mayHaveOutsideEffect) {
		l.unreportedCalls.Store(record.Variant, true)
	}
}

func (l *Local) mayHaveUnreportedCalls(variant string) bool {
	_, found := l.unreportedCalls.Load(variant)
	return found
}
