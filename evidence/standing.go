package evidence

import (
	"cmp"
	"strings"

	"github.com/evigate/evigate/internal/problem"
)

// Standing classifies an execution for the success rate.
type Standing uint8

// The standings. Only [StandingPassed] and [StandingFailed] are scored.
const (
	StandingUnscored Standing = iota // no verdict: excluded from the rate and reported separately
	StandingPassed                   // the outcome is verified
	StandingFailed                   // the outcome is failed
	StandingWaiting                  // a valid wait: neither scored nor unscored
	StandingErrored                  // an infrastructure error or an interruption: unscored
)

// Scored reports whether s is included in the success rate.
func (s Standing) Scored() bool { return s == StandingPassed || s == StandingFailed }

// String returns the label that reports use.
func (s Standing) String() string {
	return [...]string{"unavailable", "verified", "failed", "waiting", "errored"}[s]
}

// IsValid reports whether Owner, Decision, Deadline and Resume are all present.
func (w *Wait) IsValid() bool {
	isPresent := func(s string) bool { return strings.TrimSpace(s) != "" }
	return w != nil && isPresent(w.Owner) && isPresent(w.Decision) && isPresent(w.Deadline) && isPresent(w.Resume)
}

// ComputeChecksState computes the outcome from the blocking checks: failed if any failed, verified if there is at
// least one and all are verified, and otherwise unavailable.
func ComputeChecksState(checks []Check) State {
	blocking, verified := 0, 0
	for i := range checks {
		c := &checks[i]
		if !c.IsBlocking() {
			continue
		}
		blocking++
		switch c.State {
		case Failed:
			return Failed
		case Verified:
			verified++
		default:
		}
	}
	if blocking == 0 || verified < blocking {
		return Unavailable
	}
	return Verified
}

// State returns the execution's verdict: its outcome, or else the result of its blocking checks. Without
// either, an exceeded limit or an invalid wait is failed. An infrastructure error is unavailable.
func (r *Record) State() State {
	if r.Kind == KindStart || r.Status == InfraError {
		return Unavailable
	}
	if r.Outcome != nil && r.Outcome.State != "" {
		return r.Outcome.State
	}
	for i := range r.Checks {
		if r.Checks[i].IsBlocking() {
			return ComputeChecksState(r.Checks)
		}
	}
	if r.Status == Limit || r.Status == Waiting && !r.Wait.IsValid() {
		return Failed
	}
	return Unavailable
}

// Standing classifies the execution for the success rate.
func (r *Record) Standing() Standing {
	if r.Kind == KindStart || r.Status == InfraError {
		return StandingErrored
	}
	if r.Status == Waiting && r.Wait.IsValid() {
		return StandingWaiting
	}
	switch r.State() {
	case Verified:
		return StandingPassed
	case Failed:
		return StandingFailed
	default:
		return StandingUnscored
	}
}

// GetFailureReason returns the recorded reason for a verdict other than verified, or "" if there is none.
func (r *Record) GetFailureReason() string {
	if r.Kind == KindStart {
		return "interrupted: it started and left no record"
	}
	if r.Status == InfraError {
		return cmp.Or(r.Error, "an infrastructure error")
	}
	if r.Outcome != nil && r.Outcome.Reason != "" {
		return r.Outcome.Reason
	}
	state := r.State()
	if state == Verified {
		return ""
	}
	for i := range r.Checks {
		if c := &r.Checks[i]; c.IsBlocking() && c.State != Verified && (c.State == Failed) == (state == Failed) {
			return problem.FormatReason(c.Name, c.Reason)
		}
	}
	if r.Status == Waiting && !r.Wait.IsValid() {
		return "it waits without an owner, a decision, a deadline and a point to resume from"
	}
	return r.Error
}

// BuildStartLine returns the line that must be durable before the execution of r starts.
func (r *Record) BuildStartLine() *Record {
	return &Record{
		Kind: KindStart, Run: r.Run, Variant: r.Variant, Task: r.Task, Trial: r.Trial,
		Attempt: r.Attempt, Planned: r.Planned, Key: r.Key, Tags: r.Tags, StartedAt: r.StartedAt,
	}
}
