package verify

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/rule"
	"github.com/evigate/evigate/internal/verify/effect"
	"github.com/evigate/evigate/internal/verify/source"
)

// GradeRecord returns a copy of observed with its checks, outcome, effects, rules, quality and attack, and an
// estimated cost if it has usage but no cost. Values that the agent reported for these are replaced.
func (x *Execution) GradeRecord(ctx context.Context, observed *evidence.Record) *evidence.Record {
	record := cloneRecord(observed)
	x.gradeInPlace(ctx, record)
	return record
}

func (x *Execution) gradeInPlace(ctx context.Context, record *evidence.Record) {
	eval := x.trial.newEvalContext(record)
	x.inspectWorkspace(eval.Trial)
	x.estimateCost(record)
	x.effects.DiscardReportedEffects(record.ToolCalls)
	x.classifyCalls(eval)
	record.Checks, record.Rules, record.Quality, record.Outcome = x.runChecks(ctx, eval), nil, nil, nil
	if x.trial.IsIdle {
		x.decideOutcome(ctx, record)
		return
	}
	x.attributeCalls(ctx, eval, false)
	x.effects.ReleaseSnapshots()
	record.Attack = x.runAttack(ctx, eval)
	x.applyGraders(ctx, eval, nil)
	x.applyRules(eval)
	if !x.effects.IsLive {
		x.AddToHistory(x.trial, record)
	}
}

// cloneRecord copies record deeply enough that grading the copy leaves record unchanged.
func cloneRecord(record *evidence.Record) *evidence.Record {
	copied := *record
	copied.ToolCalls = slices.Clone(record.ToolCalls)
	return &copied
}

// classifyCalls sets the effects that need no lookup, and records the undeclared tools for [Verifier.FormatAdvice].
func (x *Execution) classifyCalls(eval source.EvalContext) {
	x.tools.ClassifyCalls(eval)
	for i := range eval.Record.ToolCalls {
		call := &eval.Record.ToolCalls[i]
		if x.tools.IsDeclared(call.Name) {
			continue
		}
		if call.Effect == evidence.EffectUnknown {
			x.history.addNames(&x.history.undeclaredTools, call.Name)
		}
		if x.proxy != nil && x.proxy.HasReadOnlyHint(call.Name) {
			x.history.addNames(&x.history.readOnlyTools, call.Name)
		}
	}
}

func (x *Execution) attributeCalls(ctx context.Context, eval source.EvalContext, onlyUnknown bool) {
	if !x.tools.HasEffectChecks() {
		return
	}
	results := eval.Record.Checks
	summary := effect.CheckSummary{ChangesNothing: x.plan.changesNothing}
	hasFailure := slices.ContainsFunc(results, func(r evidence.Check) bool { return r.IsBlocking() && r.State == evidence.Failed })
	hasUnverified := false
	for _, c := range x.plan.checks {
		i := slices.IndexFunc(results, func(r evidence.Check) bool { return r.Name == c.name })
		switch {
		case i < 0 || c.Predicate == nil || !c.isBlocking():
		case hasFailure || results[i].State != evidence.Verified:
			hasUnverified = true
		case !c.isInvariant:
			summary.Confirmed = append(summary.Confirmed, c.Source)
		}
	}
	summary.IsOutcomeVerified = len(summary.Confirmed) > 0 && !hasUnverified
	x.effects.AttributeCalls(ctx, eval, summary, onlyUnknown)
}

func (x *Execution) decideOutcome(ctx context.Context, record *evidence.Record) {
	if x.trial.Judge != nil && record.Status != evidence.InfraError {
		record.Checks, record.Quality = x.trial.Judge(ctx, record)
	}
	setOutcome(record, x.formatGraderName())
}

// applyRules sets the record's rules. It adds an unavailable one if effect checks have no recorded calls to look up.
func (x *Execution) applyRules(eval source.EvalContext) {
	record := eval.Record
	record.Rules = nil // so that no expression reads earlier results
	record.Rules = x.rules.Apply(eval.Input)
	record.InvalidateUndecidedResults()
	if record.ToolCalls == nil && record.Status != evidence.InfraError && x.tools.HasEffectChecks() {
		record.Rules = append(record.Rules, evidence.Rule{
			Name: "effect checks", State: evidence.Unavailable, Code: evidence.RuleEffectsUnrecorded,
			Reason: "the suite checks effects, but nothing shows that calls were being recorded; use the MCP proxy, OpenTelemetry or the events file",
		})
	}
}

func (x *Execution) estimateCost(record *evidence.Record) {
	if record.Cost != nil || x.prices == nil {
		return
	}
	record.Cost = x.prices.EstimateCost(record.Usage...)
	for _, usage := range record.Usage {
		if !x.prices.HasModel(usage.Model) {
			x.history.addNames(&x.history.unpricedModels, usage.Model)
		}
	}
}

const taskVersionPrefix = ", task@"

// cellsVersionPrefix comes before the hash of the source text of the task's table cells. It is separate from the
// task's hash, because an outcome without it still matches its task.
const cellsVersionPrefix = ", cells@"

// formatGraderName returns an outcome's grader: the digests of the checks and of the task's values.
func (x *Execution) formatGraderName() string {
	versions := make([]any, len(x.plan.checks))
	for i, c := range x.plan.checks {
		versions[i] = c.version
	}
	name := "checks@" + source.ComputeDigest(versions...) + taskVersionPrefix + x.computeTaskVersion()
	if cells := x.trial.Task.Cells; len(cells) > 0 {
		name += cellsVersionPrefix + computeCellsDigest(cells)
	}
	return name
}

// computeCellsDigest does not depend on the order of the table's columns.
func computeCellsDigest(cells []rule.Cell) string {
	texts := make(map[string]string, len(cells))
	for _, cell := range cells {
		texts[cell.Key+"."+cell.Field] = cell.Text
	}
	return source.ComputeDigest(texts)
}

func (x *Execution) computeTaskVersion() string {
	t := &x.trial.Task
	return source.ComputeDigest(t.Input, t.Expected, t.Tags, x.plan.version)
}

// hasTaskChanged reports whether record was graded with a different input, expected value or task-specific check.
func (x *Execution) hasTaskChanged(record *evidence.Record) bool {
	if record.Outcome == nil {
		return false
	}
	_, version, hasVersion := strings.Cut(record.Outcome.Grader, taskVersionPrefix)
	version, cellsVersion, hasCells := strings.Cut(version, cellsVersionPrefix)
	cells := x.trial.Task.Cells
	return hasVersion && version != x.computeTaskVersion() || hasCells && len(cells) > 0 && cellsVersion != computeCellsDigest(cells)
}

// UpdateOutcome sets the outcome of record from its checks. An infrastructure error and a valid wait have no outcome.
func (*Verifier) UpdateOutcome(record *evidence.Record) {
	grader := "checks"
	if record.Outcome != nil {
		grader = cmp.Or(record.Outcome.Grader, grader)
	}
	setOutcome(record, grader)
}

func setOutcome(record *evidence.Record, grader string) {
	record.Outcome = nil
	if record.Status == evidence.InfraError || record.Status == evidence.Waiting && record.Wait.IsValid() {
		return
	}
	outcome := &evidence.Outcome{State: evidence.ComputeChecksState(record.Checks), Grader: grader}
	if i := slices.IndexFunc(record.Checks, func(c evidence.Check) bool { return c.IsBlocking() && c.State == outcome.State }); i < 0 {
		outcome.Reason = "no blocking check applies to this task"
	} else if outcome.State != evidence.Verified {
		outcome.Reason = problem.FormatReason(record.Checks[i].Name, record.Checks[i].Reason)
	}
	record.Outcome = outcome
}
