package evidence

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/evigate/evigate/internal/bounds"
	"github.com/evigate/evigate/internal/problem"
)

// Validate returns an error for the first invalid field of the record.
func (r *Record) Validate() error {
	if err := bounds.CheckFormat(r.Format, Format); err != nil {
		return err
	}
	var v validator
	r.validateIdentity(&v)
	r.validateVerdicts(&v)
	r.validateMeasurements(&v)
	return v.err
}

func (r *Record) validateIdentity(v *validator) {
	if r.Kind != "" && r.Kind != KindStart {
		v.reportError(fmt.Sprintf("kind %q is unknown", r.Kind), `use "run" or "start", or omit kind on an execution`)
	}
	if r.Task == "" {
		v.reportError(`the record has no "task"`, `add the task's id, as in {"task": "refund-1"}`)
	}
	if r.Trial != nil {
		v.checkRange("trial", *r.Trial, bounds.MaxIndex)
	} else if r.Revision > 0 || r.Kind == KindStart {
		v.reportError(`a revision or a start line has no "trial"`, "add the number of the trial that it belongs to")
	}
	v.checkRange("attempt", r.Attempt, bounds.MaxIndex)
	v.checkRange("revision", r.Revision, bounds.MaxIndex)
	v.checkRange("planned", r.Planned, bounds.MaxIndex)
}

func (r *Record) validateVerdicts(v *validator) {
	checkEnum(v, "status", r.Status, statuses)
	checkEnum(v, "claim", r.Claim, claims)
	checkEnum(v, "claim_from", r.ClaimFrom, claimSources)
	if r.Outcome != nil {
		checkEnum(v, "outcome.state", r.Outcome.State, states)
	}
	for i := range r.Checks {
		c := &r.Checks[i]
		checkEnum(v, "checks[].state", c.State, states)
		v.checkAmount("checks[].points", c.Points)
		if c.State == Failed && c.IsBlocking() && r.Outcome != nil && r.Outcome.State == Verified {
			v.reportError(fmt.Sprintf("the outcome is verified, but blocking check %q failed", c.Name),
				`correct one of them, or set "blocking": false on the check`)
		}
	}
	for i := range r.Rules {
		checkEnum(v, "rules[].state", r.Rules[i].State, states)
	}
	for i := range r.Quality {
		if s := r.Quality[i].Score; s != nil && !(*s >= 0 && *s <= 1) {
			v.reportError(fmt.Sprintf("quality[].score is %v", *s), "scale it to 0..1, or write null for no verdict")
		}
	}
	if grader, version, ok := findDuplicateGrader(r.Quality); ok {
		v.reportError(fmt.Sprintf("quality contains two scores from grader %q, version %q", grader, version), "use a distinct grader name for each score")
	}
}

// findDuplicateGrader returns a grader and version that occur twice in scores.
func findDuplicateGrader(scores []Quality) (grader, version string, ok bool) {
	if len(scores) < 2 {
		return "", "", false
	}
	seen := make(map[[2]string]struct{}, 8) // small enough to stay on the stack
	for i := range scores {
		key := [2]string{scores[i].Grader, scores[i].Version}
		if _, ok := seen[key]; ok {
			return key[0], key[1], true
		}
		seen[key] = struct{}{}
	}
	return "", "", false
}

func (r *Record) validateMeasurements(v *validator) {
	if p := r.Progress; p != nil {
		v.checkCount("progress.advanced", p.Advanced)
		v.checkCount("progress.idle", p.Idle)
		v.checkRange("progress.waiting", p.Waiting, bounds.MaxCount)
		v.checkRange("progress.stale", p.Stale, bounds.MaxCount)
	}
	for i := range r.ToolCalls {
		c := &r.ToolCalls[i]
		checkEnum(v, "tool_calls[].result", c.Result, callResults)
		checkEnum(v, "tool_calls[].effect", c.Effect, effects)
		v.checkAmount("tool_calls[].duration_ms", c.DurationMS)
	}
	if c := r.Cost; c != nil {
		v.checkAmount("cost.usd", &c.USD)
		checkEnum(v, "cost.source", c.Source, costSources)
	}
	if c := r.UserCost; c != nil {
		v.checkAmount("user_cost.usd", &c.USD)
		checkEnum(v, "user_cost.source", c.Source, costSources)
	}
	for i := range r.Usage {
		u := &r.Usage[i]
		v.checkCount("usage[].input", u.Input)
		v.checkCount("usage[].output", u.Output)
		v.checkRange("usage[].cached", u.Cached, bounds.MaxCount)
		v.checkRange("usage[].cache_write", u.CacheWrite, bounds.MaxCount)
		v.checkRange("usage[].calls", u.Calls, bounds.MaxCount)
		if u.Input != nil && u.Cached+u.CacheWrite > *u.Input {
			v.reportError(fmt.Sprintf("usage has %d cached tokens but only %d input tokens", u.Cached+u.CacheWrite, *u.Input),
				"count the cached tokens in input too")
		}
	}
	v.checkAmount("duration_ms", r.DurationMS)
	v.checkCount("steps", r.Steps)
	v.checkCount("turns", r.Turns)
	v.checkCount("interventions", r.Interventions)
}

// validator records the first error, so that its callers need no error checks.
type validator struct{ err error }

func (v *validator) reportError(cause, remedy string) {
	if v.err == nil {
		v.err = problem.New(cause, remedy)
	}
}

func (v *validator) checkRange(field string, n, limit int) {
	if uint(n) > uint(limit) {
		v.reportOutOfRange(field, float64(n), float64(limit))
	}
}

func (v *validator) checkCount(field string, n *int) {
	if n != nil {
		v.checkRange(field, *n, bounds.MaxCount)
	}
}

func (v *validator) checkAmount(field string, x *float64) {
	if x != nil && !(*x >= 0 && *x <= bounds.MaxAmount) {
		v.reportOutOfRange(field, *x, bounds.MaxAmount)
	}
}

func (v *validator) reportOutOfRange(field string, x, limit float64) {
	cause := fmt.Sprintf("%s is negative (%v)", field, x)
	if x > limit || math.IsNaN(x) {
		cause = fmt.Sprintf("%s is %v, which exceeds the limit of %.0f", field, x, limit)
	}
	v.reportError(cause, "write the measured value, or omit the field if it was not measured")
}

func checkEnum[T ~string](v *validator, field string, value T, allowed []T) {
	if value != "" { // inlined, because most values are absent
		checkPresentEnum(v, field, value, allowed)
	}
}

func checkPresentEnum[T ~string](v *validator, field string, value T, allowed []T) {
	if slices.Contains(allowed, value) {
		return
	}
	names := make([]string, len(allowed))
	for i, a := range allowed {
		names[i] = string(a)
	}
	v.reportError(fmt.Sprintf("%s %q is unknown", field, problem.TruncateText(string(value), 60)), "use one of "+strings.Join(names, ", "))
}
