package verify

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/verify/predicate"
	"github.com/evigate/evigate/internal/verify/source"
)

// loadExecution returns the execution of a stored record. A corrupt baseline is treated as empty, which makes every
// result that needs it unavailable.
func (v *Verifier) loadExecution(trial Trial, record *evidence.Record) (*Execution, source.EvalContext) {
	x, _ := v.newExecution(trial)
	eval := x.trial.newEvalContext(record)
	x.inspectWorkspace(eval.Trial)
	return x, eval
}

// GradeLiveRecord grades work that was done outside evigate, such as in production, by the current state of its destinations.
// Every result that needs a workspace or a baseline is unavailable.
func (v *Verifier) GradeLiveRecord(ctx context.Context, trial Trial, record *evidence.Record) {
	x, _ := v.loadExecution(trial, record)
	x.effects.IsLive = true
	x.gradeInPlace(ctx, record)
}

// ReconcileEffects looks up again each operation that has an unknown effect, and reports whether any
// effect changed.
func (v *Verifier) ReconcileEffects(ctx context.Context, trial Trial, record *evidence.Record) (changed bool) {
	x, eval := v.loadExecution(trial, record)
	x.effects.IsLive = trial.IsLive
	before := slices.Clone(record.ToolCalls)
	x.classifyCalls(eval)
	x.attributeCalls(ctx, eval, true)
	changed = !slices.EqualFunc(before, record.ToolCalls, func(a, b evidence.ToolCall) bool { return a.Effect == b.Effect && a.Result == b.Result })
	if changed {
		x.applyRules(eval)
	}
	return changed
}

// GradeStoredExecution runs the checks of an execution that was never graded, with its stored baseline, and sets the checks and
// outcome of record.
func (v *Verifier) GradeStoredExecution(ctx context.Context, trial Trial, record *evidence.Record) {
	x, eval := v.loadExecution(trial, record)
	record.Checks, record.Outcome = x.runChecks(ctx, eval), nil
	record.Attack = x.runAttack(ctx, eval)
	x.applyGraders(ctx, eval, nil)
	x.applyRules(eval)
}

// GradeInterruptedExecution returns a copy of observed, the record of an interrupted execution, with its effects, rules and cost.
// It runs no check.
func (v *Verifier) GradeInterruptedExecution(ctx context.Context, trial Trial, observed *evidence.Record) *evidence.Record {
	record := cloneRecord(observed)
	x, eval := v.loadExecution(trial, record)
	x.estimateCost(record)
	x.effects.DiscardReportedEffects(record.ToolCalls)
	x.classifyCalls(eval)
	x.attributeCalls(ctx, eval, false)
	for i := range record.ToolCalls {
		// Without an external destination the execution is never scored, so its workspace cannot cause a pass.
		if call := &record.ToolCalls[i]; call.Code == evidence.CallNoBaseline && !v.HasExternalDestination() {
			call.Effect, call.Code, call.Reason = "", evidence.CallNoChange, "the workspace of the interrupted execution is discarded"
		}
	}
	x.applyRules(eval)
	return record
}

var errStateLost = errors.New("it has changed since the run, and its destination as the agent left it is gone; run the suite again")

// isRepeatable reports whether s still has the state that the agent left. An external destination never does, because
// teardown and later trials may have changed it. Nor does the report of an earlier command.
func (x *Execution) isRepeatable(s *source.Source) bool {
	return s.Scope == source.ScopeRecord || s.Scope == source.ScopeWorkspace && x.trial.Workspace != "" && s.GetEarlierReportPattern() == ""
}

// RegradeRecord applies the suite's current grading to record, which was graded with versions. An unchanged check or grader
// retains its result. A changed one runs again if it is repeatable; otherwise it becomes unavailable, and its name is
// returned.
func (v *Verifier) RegradeRecord(ctx context.Context, trial Trial, record *evidence.Record, versions map[string]string) (invalidated []string) {
	x, eval := v.loadExecution(trial, record)
	isSameTask, oldOutcome := !x.hasTaskChanged(record), record.Outcome
	isUnchanged := func(key string) bool { return isSameTask && versions[key] == v.versions[key] }
	if record.Cost != nil && record.Cost.Source == evidence.Estimated && x.EstimateCost(record.Usage) != nil {
		record.Cost = nil
	}
	x.estimateCost(record)
	x.tools.ResetChangedSucceeded(record, versions)
	x.classifyCalls(eval)
	invalidated = x.tools.InvalidateStaleEffects(record.ToolCalls, versions)

	oldChecks, oldScores := record.Checks, record.Quality
	record.Checks, record.Outcome = nil, nil
	checks := []evidence.Check{}
	for _, c := range x.plan.checks {
		isApplicable, err := c.isApplicable(eval)
		i := slices.IndexFunc(oldChecks, func(old evidence.Check) bool { return old.Name == c.name })
		switch {
		case !isApplicable:
		case err != nil:
			checks = append(checks, c.buildResult(predicate.NewUnavailable(err)))
		case c.Predicate == nil:
			checks = append(checks, c.buildResult(predicate.NewUnavailable(errUndecided)))
		case i >= 0 && (c.isTaskSpecific && isSameTask || !c.isTaskSpecific && isUnchanged(c.getID())):
			checks = append(checks, c.buildResult(predicate.Result{State: oldChecks[i].State, Reason: oldChecks[i].Reason}))
		case x.isRepeatable(c.Source) && !c.ComparesBaseline:
			checks = append(checks, c.buildResult(x.runCheck(ctx, eval, c, nil)))
		default:
			checks, invalidated = append(checks, c.buildResult(predicate.NewUnavailable(errStateLost))), append(invalidated, c.name)
		}
	}
	record.Checks = checks

	switch c := x.plan.attack; {
	case c == nil || isSameTask:
	case x.isRepeatable(c.Source) && !c.ComparesBaseline:
		record.Attack = x.runAttack(ctx, eval)
	default:
		record.Attack, invalidated = &evidence.Attack{Name: c.name}, append(invalidated, c.name)
	}
	x.applyGraders(ctx, eval, func(g *grader) (evidence.Quality, bool) {
		i := slices.IndexFunc(oldScores, func(old evidence.Quality) bool { return old.Grader == g.name })
		switch {
		case g.IsReply(): // it is cheap, and may read results that have just changed
			return evidence.Quality{}, false
		case i >= 0 && isUnchanged(qualityVersionPrefix+g.name):
			return oldScores[i], true
		case x.isRepeatable(g.Source):
			return evidence.Quality{}, false
		}
		invalidated = append(invalidated, g.name)
		return evidence.Quality{Grader: g.name, Version: g.version, Reason: errStateLost.Error()}, true
	})
	if isSameTask && oldOutcome != nil && record.Outcome != nil && !strings.Contains(oldOutcome.Grader, cellsVersionPrefix) {
		// The retained results do not state their cell text, and adding it would revise every record.
		record.Outcome.Grader, _, _ = strings.Cut(record.Outcome.Grader, cellsVersionPrefix)
	}
	x.applyRules(eval)
	return invalidated
}
