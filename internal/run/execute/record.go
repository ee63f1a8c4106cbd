package execute

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/capture/events"
	"github.com/evigate/evigate/internal/run/rundir"
	"github.com/evigate/evigate/internal/suite"
)

// Error messages of interrupted executions. Code reads [evidence.Record.ErrorCode], never these.
const (
	messageInterruptedBeforeStart = "interrupted before the agent started"
	messageRunCanceled            = "interrupted: the run was canceled while the agent was running"
	messageProcessExited          = "interrupted: evigate exited during this execution"
	messageWorkerLost             = "interrupted: the worker was lost during this execution"
	messageDecisionPending        = "interrupted: the execution received a decision and has no record"
)

// FormatTimestamp formats t for the started_at field of a record or a run line.
func FormatTimestamp(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }

// NewRecord returns the record of an execution that starts now, with only the fields that the suite determines.
func (l *Local) NewRecord(id rundir.ExecutionID) *evidence.Record {
	task := l.Tasks[id.Task]
	return &evidence.Record{
		Run: id.Run, Variant: id.Variant, Task: id.Task, Trial: new(id.Trial), Attempt: id.Attempt, Planned: l.Suite.CountPlannedTrials(),
		Key: id.ComputeKey(), Tags: task.Tags, Input: task.Input, ExpectedCalls: slices.Clone(task.ExpectedCalls), StartedAt: FormatTimestamp(time.Now()),
	}
}

// NewDecisionStartLine returns the start line of the continuation of waiting. A decision starts no new
// attempt, so the line is a revision.
func (l *Local) NewDecisionStartLine(waiting *evidence.Record, author, decision string) *evidence.Record {
	line, decision := waiting.Clone(), l.Masker.MaskString(decision)
	SetRevision(line, line.Revision+1, RevisionSource{Code: evidence.RevisionDecision, Author: author, Reason: "decision: " + decision, decision: decision})
	line.Status, line.Wait, line.Outcome = evidence.InfraError, nil, nil
	line.SetError(evidence.ErrorDecisionPending, messageDecisionPending)
	line.Interventions = new(getCount(line.Interventions) + 1)
	return line
}

// NewUnstartedResult returns the result of an execution that has a start line and was never started.
func (l *Local) NewUnstartedResult(a *Assignment) *Result {
	if a.Continuation != nil {
		return &Result{Record: a.Continuation.Record} // it is still waiting
	}
	record := l.NewRecord(a.ExecutionID)
	markInterrupted(record, messageInterruptedBeforeStart)
	record.Rerun = evidence.RerunSafe
	if l.Suite.Rerun == suite.RerunNever { // the next attempt is still the trial's first execution
		record.Rerun = evidence.RerunCleared
	}
	l.SanitizeRecord(record)
	return &Result{Record: record, Baseline: a.Baseline}
}

// getCount returns *count, or 0 if count is nil.
func getCount(count *int) int { return *cmp.Or(count, new(0)) }

// IsInterrupted reports whether evigate or its worker did not complete the execution of r.
func IsInterrupted(r *evidence.Record) bool {
	return r.Kind == evidence.KindStart ||
		r.Status == evidence.InfraError && (r.ErrorCode == evidence.ErrorInterrupted || r.ErrorCode == evidence.ErrorDecisionPending)
}

// IsWaiting reports whether the execution of r waits for a decision.
func IsWaiting(r *evidence.Record) bool { return r.Standing() == evidence.StandingWaiting }

// IsRerunUnsafe reports whether r is an errored execution that may have had an unverified effect.
func IsRerunUnsafe(r *evidence.Record) bool {
	return r.Status == evidence.InfraError && r.Rerun == evidence.RerunUnsafe
}

// isUnresolved reports whether a decision, a rerun or reconcile may continue from r.
func isUnresolved(r *evidence.Record) bool {
	return IsWaiting(r) || r.Status == evidence.InfraError || CountEffects(r, evidence.EffectUnknown) > 0
}

// CountEffects returns the number of calls in r that have one of effects.
func CountEffects(r *evidence.Record, effects ...evidence.Effect) (count int) {
	for i := range r.ToolCalls {
		if slices.Contains(effects, r.ToolCalls[i].Effect) {
			count++
		}
	}
	return count
}

func markInterrupted(r *evidence.Record, message string) {
	r.Status = evidence.InfraError
	r.SetError(evidence.ErrorInterrupted, message)
}

// RevisionSource identifies the author and the operation of a revision.
type RevisionSource struct {
	Code           evidence.RevisionCode
	Author, Reason string
	decision       string
}

// GetRevisionSource returns the source of the revision r.
func GetRevisionSource(r *evidence.Record) RevisionSource {
	return RevisionSource{Code: r.RevisionCode, Author: r.Author, Reason: r.Reason, decision: r.Decision}
}

// SetRevision makes r the revision with that number.
func SetRevision(r *evidence.Record, number int, source RevisionSource) {
	r.Revision, r.RevisionCode, r.Author, r.Reason, r.Decision = number, source.Code, source.Author, source.Reason, source.decision
}

// appendAgentRequest adds the request to an HTTP agent as a call with an unknown effect.
func appendAgentRequest(r *evidence.Record) {
	r.ToolCalls = append(r.ToolCalls, evidence.ToolCall{
		Name: "(request to the agent)", Code: evidence.CallAgentRequest, Effect: evidence.EffectUnknown, Reason: r.Error,
	})
}

// RemoveAgentRequest removes and returns the call that stands for the request to an HTTP agent, if r
// has one. No rule or tool setting applies to that call.
func RemoveAgentRequest(r *evidence.Record) []evidence.ToolCall {
	last := len(r.ToolCalls) - 1
	if last < 0 || r.ToolCalls[last].Code != evidence.CallAgentRequest {
		return nil
	}
	request := slices.Clone(r.ToolCalls[last:])
	r.ToolCalls = r.ToolCalls[:last]
	if last == 0 {
		r.ToolCalls = nil // the request does not show that calls were being recorded
	}
	return request
}

// IsIncompleteRecordingRule reports whether rule marks a record from which calls may be missing.
func IsIncompleteRecordingRule(rule evidence.Rule) bool {
	return rule.Code == evidence.RuleRecordingIncomplete
}

// RetainFailedRules removes the other rules of an interrupted execution, which did not run far enough to pass any.
func RetainFailedRules(r *evidence.Record) {
	r.Rules = slices.DeleteFunc(r.Rules, func(rule evidence.Rule) bool { return rule.State != evidence.Failed })
	if len(r.Rules) == 0 {
		r.Rules = nil
	}
}

// AppendErrorToOutcome adds the execution's error to the reason of an outcome that is not verified.
// Call it once for each outcome that the verifier computes.
func AppendErrorToOutcome(r *evidence.Record) {
	if outcome := r.Outcome; outcome != nil && outcome.State != evidence.Verified && r.Error != "" {
		outcome.Reason = fmt.Sprintf("%s (%s)", r.GetFailureReason(), r.Error)
	}
}

// ApplyStatus adjusts the verdict of a graded record for the status with which the execution ended.
func (l *Local) ApplyStatus(r *evidence.Record) {
	failOutcome := func(reason string) {
		r.Outcome = &evidence.Outcome{State: evidence.Failed, Grader: cmp.Or(r.Outcome, &evidence.Outcome{}).Grader, Reason: reason}
	}
	switch {
	case r.Status == evidence.Limit && l.Suite.Limits.WhenHit != suite.HitGraded:
		if r.Claim == evidence.Done && evidence.ComputeChecksState(r.Checks) == evidence.Verified {
			r.Claim, r.ClaimFrom = "", "" // the claim was true, so the failure is not a false success
		}
		failOutcome(r.Error)
	case r.Status == evidence.Waiting && !r.Wait.IsValid():
		failOutcome("it waits without an owner, a decision, a deadline and a point to resume from")
	case r.Status == evidence.InfraError && !l.Profile.HasSharedDestination:
		// The workspace is discarded, and with it any partial effect.
		for i := range r.ToolCalls {
			if call := &r.ToolCalls[i]; call.Effect == evidence.EffectFailed {
				call.Effect = ""
			}
		}
	}
}

// prependWaitingRecord adds to after, the record of a continuation, what the execution did before it waited.
func prependWaitingRecord(before, after *evidence.Record) {
	if before.ToolCalls != nil {
		after.ToolCalls = append(slices.Clone(before.ToolCalls), after.ToolCalls...)
	}
	after.Cost, after.UserCost = events.AddCost(before.Cost, after.Cost), events.AddCost(before.UserCost, after.UserCost)
	if before.Cost != nil && before.Cost.Source == evidence.Estimated && after.Cost == before.Cost && after.Usage != nil {
		after.Cost = nil // it is estimated again from all the tokens
	}
	after.Usage = slices.Concat(before.Usage, after.Usage)
	after.Messages = slices.Concat(before.Messages, after.Messages)
	after.StartedAt = before.StartedAt
	after.Interventions = new(getCount(before.Interventions) + getCount(after.Interventions) + 1)
	if p, q := before.Progress, after.Progress; p != nil && q != nil && p.Advanced != nil && p.Idle != nil && q.Advanced != nil && q.Idle != nil {
		after.Progress = &evidence.Progress{Advanced: new(*p.Advanced + *q.Advanced), Idle: new(*p.Idle + *q.Idle), Waiting: p.Waiting + q.Waiting, Stale: p.Stale + q.Stale}
	}
}
