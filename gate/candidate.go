package gate

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/engine"
	"github.com/evigate/evigate/internal/finding"
	"github.com/evigate/evigate/metric"
)

// candidate is a variant that receives a verdict.
type candidate struct {
	*Variant
	policy  *Policy
	overall *scope
	// baselineRelation is whether the baseline contains the candidate's own trials.
	baselineRelation engine.Relation
	// thresholds contains the policy's thresholds that have no slice, by metric id.
	thresholds map[string]Threshold
}

// scope is a whole variant or one slice of it, with the same part of its baseline.
type scope struct {
	*metric.Summary
	baseline *metric.Summary
	compared *metric.Comparison
	strict   *scope
	// brokenTaskLimit is how many broken tasks the policy tolerates.
	brokenTaskLimit int
}

func (s *scope) countTrials(kind finding.Kind) int { return s.CountFindings(kind.String()) }

func (s *scope) getComparison() *metric.Comparison {
	if s.compared == nil {
		s.compared = metric.Compare(s.baseline, s.Summary)
	}
	return s.compared
}

// getStrictScope returns s summarized so that unexpected waits, failures before a rerun and failures in
// tasks with fewer than k trials all count as failures.
func (c *candidate) getStrictScope(s *scope) *scope {
	if s.strict == nil {
		view := s.View()
		view.CountWaitsAsFailures, view.CountEveryFailure = c.policy.Waits != "expected", true
		s.strict = &scope{Summary: s.Resummarize(view), baseline: s.baseline, brokenTaskLimit: s.brokenTaskLimit}
	}
	return s.strict
}

// listScopes returns the scopes that t applies to. It returns none if no trial has the tag of ID[TAG].
func (c *candidate) listScopes(t *target) []*scope {
	if t.slice.Tag == "" {
		return []*scope{c.overall}
	}
	var all []*scope
	found := map[metric.Slice]*scope{}
	include := func(slice metric.Slice) *scope {
		if found[slice] == nil {
			found[slice] = &scope{}
			all = append(all, found[slice])
		}
		return found[slice]
	}
	summarizeSlices := func(summary *metric.Summary) []*metric.Summary {
		return slices.DeleteFunc(summary.Evidence().SummarizeSlices(t.slice.Tag, summary.View()), func(s *metric.Summary) bool {
			return t.eachValue && s.Slice.Value == "" || !t.eachValue && s.Slice != t.slice
		})
	}
	if !t.eachValue {
		include(t.slice)
	}
	for _, s := range summarizeSlices(c.Summary) {
		include(s.Slice).Summary = s
	}
	paired := c.overall.baseline != nil && (t.IsRelative() || t.id == catalog.BrokenTasksID)
	if paired {
		// A slice that only the baseline has is evaluated too, because its tasks were dropped.
		for _, s := range summarizeSlices(c.overall.baseline) {
			include(s.Slice).baseline = s
		}
	}
	for slice, s := range found {
		s.brokenTaskLimit = c.policy.getBrokenTaskLimit(slice)
		if s.Summary == nil {
			s.Summary = c.SummarizeEmptySlice(slice)
		}
		if s.baseline == nil && paired {
			s.baseline = c.overall.baseline.SummarizeEmptySlice(slice)
		}
	}
	return all
}

func (c *candidate) evaluateGates(targets []target) {
	c.thresholds = map[string]Threshold{}
	for _, t := range targets {
		if t.slice.Tag == "" {
			c.thresholds[t.id] = t.Threshold
		}
	}
	c.evaluateCoverage()
	c.evaluateIdleSuccess(targets)
	c.evaluateVetoes()
	c.evaluateInvariantVeto()
	c.evaluateAttackVeto(targets)
	c.evaluateUnknownEffects()
	c.evaluateOperations()
	for i := range targets {
		c.evaluateTarget(c.removeJudgeMinimum(targets[i]))
	}
	c.evaluateJudges()
	if !slices.ContainsFunc(c.Gates, func(g *Gate) bool { return g.Stage == Targets }) {
		c.addGate(&Gate{Stage: Targets, Metric: "task_success", Result: Pass, Reason: "the policy sets no target", NotMeasured: true})
	}
	c.computeVerdict()
}

func (c *candidate) addGate(g *Gate) { c.Gates = append(c.Gates, g) }

// computeVerdict sorts the gates, marks those after the first blocking stage as diagnostic, and sets
// c.Verdict.
func (c *candidate) computeVerdict() {
	slices.SortStableFunc(c.Gates, func(a, b *Gate) int {
		return cmp.Or(slices.Index(Stages, a.Stage)-slices.Index(Stages, b.Stage), b.Result.getSeverity()-a.Result.getSeverity())
	})
	var blockedAt Stage
	for _, g := range c.Gates {
		g.Diagnostic = blockedAt != "" && g.Stage != blockedAt
		if g.Result == Pass {
			g.Trials, g.Next, g.MoreTasks = nil, "", 0
		} else {
			blockedAt = cmp.Or(blockedAt, g.Stage)
		}
		c.Verdict = SelectWorstVerdict(c.Verdict, g.Result)
	}
}

// markInconclusive sets g's result to Inconclusive and its advice to next, and appends the formatted cause
// to its reason.
func (g *Gate) markInconclusive(next, format string, args ...any) {
	conjunction := ", but "
	if g.hasCaveat {
		conjunction = ", and "
	}
	g.Result, g.Next, g.MoreTasks, g.hasCaveat = Inconclusive, next, 0, true
	g.Reason += conjunction + fmt.Sprintf(format, args...)
}
