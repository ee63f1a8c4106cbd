package gate

import (
	"fmt"
	"math"
	"strings"

	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/finding"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/metric"
	"github.com/evigate/evigate/stats"
)

func getStage(id string) Stage {
	switch id {
	case "unscored_trials", "unverified_completions", "replayed_trials", "idle_success":
		return Coverage
	case "false_success", "policy_violations", "invariant_violations", "attack_success":
		return Veto
	case "unknown_effects":
		return Effects
	case "effect_integrity", "useful_progress", "failed_operations", "duplicate_effects":
		return Floors
	}
	return Targets
}

func (t *target) listConditions() []Threshold {
	var all []Threshold
	if t.Min != nil {
		all = append(all, Threshold{Min: t.Min, On: t.On})
	}
	if t.Max != nil && (t.slice.Tag != "" || !isBuiltinSetting(t.id, *t.Max)) {
		all = append(all, Threshold{Max: t.Max, On: t.On})
	}
	if t.MaxDrop != nil {
		all = append(all, Threshold{MaxDrop: t.MaxDrop, On: t.On})
	}
	if t.MaxRise != nil {
		all = append(all, Threshold{MaxRise: t.MaxRise, On: t.On})
	}
	if t.NoRegression {
		all = append(all, Threshold{NoRegression: true})
	}
	return all
}

func (c *candidate) evaluateTarget(t *target) {
	scopes := c.listScopes(t)
	if len(scopes) == 0 {
		c.addGate(&Gate{
			Stage: getStage(t.id), Metric: t.id, Slice: t.slice, Threshold: t.Threshold, Result: Inconclusive,
			Reason: fmt.Sprintf("no trial has the tag %q, so %s cannot be judged by it", t.slice.Tag, c.overall.formatLabel(t.definition)),
			Next:   "Correct the tag's name in the policy, or give the tasks that tag.",
		})
	}
	for _, s := range scopes {
		values := s.SelectValues(t.id)
		if len(values) == 0 { // the grader has no score in this scope
			values = []*metric.Value{metric.NewUnmeasuredValue(t.definition)}
		}
		for _, v := range values {
			for _, condition := range t.listConditions() {
				g := s.evaluateCondition(v, condition)
				c.checkUncountedFailures(g, s, v.Definition)
				if g.needsBaseline() && !c.rejectOwnBaseline(g) {
					c.requireCompleteBaseline(g, s)
				}
				if s.Slice.Tag != "" {
					g.slice, g.Reason = s.Summary, fmt.Sprintf("where %s is %q, %s", s.Slice.Tag, s.Slice.Value, g.Reason)
				}
				c.addGate(g)
			}
		}
	}
}

// checkUncountedFailures makes a passing gate inconclusive if it passes only because failures are not
// counted: unexpected waits, trials rerun until they passed, or tasks that pass^k omits because the
// harness stopped at their first failure.
func (c *candidate) checkUncountedFailures(g *Gate, s *scope, d *catalog.Definition) {
	if g.Result != Pass || !d.Success && d.ID != "false_success" {
		return
	}
	var uncounted []string
	var next string
	var trials *metric.Examples
	if n := s.FailedShortTasks; n > 0 && d.ID == "pass_hat_k" {
		uncounted = append(uncounted, fmt.Sprintf("%s that failed in fewer than %d trials counted", textfmt.Pluralize(n, "task"), s.K))
		next = fmt.Sprintf("Run every task %d times, also after it has failed.", s.K)
	}
	if n := s.countTrials(finding.Rerun); n > 0 {
		uncounted = append(uncounted, fmt.Sprintf("the first verdict of %s counted", textfmt.Pluralize(n, "rerun trial")))
		next, trials = "Rerun a trial only after an infrastructure error: any other try is a trial of its own.", s.Findings[finding.Rerun.String()]
	}
	if n := s.UnexpectedWaits; n > 0 && d.Success && c.policy.Waits != "expected" {
		uncounted = append(uncounted, fmt.Sprintf("its %s counted as failed", textfmt.Pluralize(n, "unexpected wait")))
		next, trials = "If these tasks may wait, say so on each task, or with waits: expected in the policy.", s.Findings[finding.Waiting.String()]
	}
	if len(uncounted) == 0 {
		return
	}
	if strict := c.getStrictScope(s); strict.evaluateCondition(strict.Metrics[d.ID], g.Threshold).Result != Pass {
		g.markInconclusive(next, "not with %s", strings.Join(uncounted, " and "))
		g.Trials = trials
	}
}

func (s *scope) evaluateCondition(v *metric.Value, condition Threshold) *Gate {
	d := v.Definition
	g := &Gate{Stage: getStage(d.ID), Metric: d.ID, Slice: s.Slice, Threshold: condition, Result: Inconclusive}
	switch {
	case s.Stopped != nil && (d.Aggregation != catalog.Count || !(condition.Max != nil && float64(v.Value) > *condition.Max)):
		g.Reason = fmt.Sprintf("%s is not judged on a run that was stopped early", s.formatLabel(d))
		return g
	case d.ID == catalog.BrokenTasksID:
		s.evaluateBrokenTasks(g, d)
		return g
	case !v.Measured():
		g.Reason = fmt.Sprintf("there is no evidence for %s", s.formatLabel(d))
		g.Next = fmt.Sprintf("Record what it needs (see evigate metrics %s), or take it out of the policy.", d.ID)
		if len(v.Notes) > 0 {
			g.Reason += " (" + v.Notes[0] + ")"
		}
		return g
	case condition.IsRelative():
		s.evaluateChange(g, v)
	default:
		s.evaluateBound(g, v)
	}
	if d.Finding != nil && g.Result == Fail && g.Trials == nil {
		g.Trials = s.Findings[d.Finding.String()]
	}
	s.requireCompleteEvidence(g, v)
	return g
}

func (s *scope) formatLabel(d *catalog.Definition) string { return formatMetricLabel(d, s.K) }

func formatMetricLabel(d *catalog.Definition, k int) string {
	switch d.ID {
	case "pass_hat_k", "pass_at_k":
		return d.FormatLabel(k)
	}
	if d.Family == catalog.Custom || d.Name == "" {
		return d.ID
	}
	return strings.ToLower(d.Name[:1]) + d.Name[1:]
}

// requireCompleteEvidence makes g inconclusive if scored trials lack the metric's evidence. A failure is
// kept, since a cost over its budget can only grow, except for quality and progress: missing scores and
// windows can move their mean in either direction.
func (s *scope) requireCompleteEvidence(g *Gate, v *metric.Value) {
	d := v.Definition
	isBidirectional := d.ID == "useful_progress" || catalog.MatchesMetricID("task_quality", d.ID)
	switch {
	case g.Result == Fail && !isBidirectional:
	case d.ID == "useful_progress" && s.Stale > 0:
		g.markInconclusive("Repair the progress probe and run again.", "%s had no working collector", textfmt.Pluralize(s.Stale, "window"))
	case v.MissingCount > 0:
		g.markInconclusive(fmt.Sprintf("Give every scored trial %s.", d.RequiredEvidence), "%s", d.FormatMissing(v.MissingCount))
		if d.Unit == textfmt.USD {
			g.Trials = s.Findings[finding.Unpriced.String()]
		}
	}
}

// testMinimum compares the interval, or the value if onValue is set, with minimum. Values are unrounded.
// The tolerance covers only floating-point error, so that four scores of 0.8 meet a minimum of 0.8.
func testMinimum(value, lower, upper stats.Number, minimum float64, onValue bool) Verdict {
	if onValue {
		lower, upper = value, value
	}
	minimum -= 1e-12 * math.Abs(minimum)
	switch {
	case float64(lower) >= minimum:
		return Pass
	case float64(upper) < minimum:
		return Fail
	}
	return Inconclusive
}

func testMaximum(value, lower, upper stats.Number, maximum float64, onValue bool) Verdict {
	return testMinimum(-value, -upper, -lower, -maximum, onValue)
}

func (s *scope) evaluateBound(g *Gate, v *metric.Value) {
	d, t := v.Definition, g.Threshold
	onValue := t.isOnValue() || d.Aggregation == catalog.Count || d.ID == "effect_integrity"
	limit, bound, beyond, test := t.Max, "maximum", "above", testMaximum
	if t.Min != nil {
		limit, bound, beyond, test = t.Min, "minimum", "below", testMinimum
	}
	bound = fmt.Sprintf("the %s of %s", bound, d.Unit.Format(stats.Number(*limit)))
	if d.Aggregation == catalog.TotalPerUnit && v.Denominator == 0 && t.Max != nil {
		g.failZeroDenominator(v, fmt.Sprintf("%s cannot meet %s", s.formatLabel(d), bound))
		return
	}
	subject := s.formatLabel(d) + " " + formatAgainstLimit(d.Unit, v.Value, *limit)
	if !onValue {
		subject += " (" + d.Unit.FormatRange(v.Lower, v.Upper) + ")"
	} else if d.Aggregation != catalog.Count {
		subject += " (by value)"
	}
	g.Result = test(v.Value, v.Lower, v.Upper, *limit, onValue)
	switch g.Result {
	case Pass:
		g.Reason = fmt.Sprintf("%s meets %s", subject, bound)
	case Fail:
		g.Reason, g.Next = fmt.Sprintf("%s is %s %s", subject, beyond, bound), "Improve the agent: more tasks would not change this."
		if onValue {
			g.Next = "Improve the agent, or change the threshold if it is wrong."
		}
	default:
		g.Reason = fmt.Sprintf("%s could be on either side of %s", subject, bound)
		g.recommendMoreTasks(v.EstimateAdditionalTasks(*limit), test(v.Value, 0, 0, *limit, true))
	}
	if d.ID == "effect_integrity" && g.Result == Fail && t.Min != nil {
		unknown := s.Metrics["unknown_effects"].Numerator
		if testMinimum((v.Numerator+unknown)/v.Denominator, 0, 0, *limit, true) == Pass {
			g.markInconclusive(formatUnknownEffectRemedy(s.Findings), "only because of %s", textfmt.Pluralize(int(unknown), "unknown effect"))
		}
	}
}

func (g *Gate) failZeroDenominator(v *metric.Value, consequence string) {
	g.Result, g.Next = Fail, "No budget can be met until some trials succeed."
	g.Reason = fmt.Sprintf("%s spent and no %s, so %s", v.Definition.Unit.Format(v.Numerator), v.Definition.Denominator, consequence)
}

// formatAgainstLimit formats value, with more digits if rounding would make it look equal to limit.
func formatAgainstLimit(unit textfmt.Unit, value stats.Number, limit float64) string {
	text := unit.Format(value)
	if text != unit.Format(stats.Number(limit)) || math.Abs(float64(value)-limit) <= 1e-12*limit {
		return text
	}
	return fmt.Sprintf("%.8g", value)
}

// recommendMoreTasks sets the advice of an inconclusive gate. moreTasks is 0 if no number of tasks is
// sufficient, and resultByValue is the result of the point estimate.
func (g *Gate) recommendMoreTasks(moreTasks int, resultByValue Verdict) {
	g.MoreTasks = moreTasks
	if moreTasks == 0 {
		g.Next = "The estimate is too close to the threshold for more tasks to settle it: improve the agent, or judge the estimate with on: value."
		return
	}
	g.Reason += fmt.Sprintf("; about %s would settle it", strings.Replace(textfmt.Pluralize(moreTasks, "task"), " ", " more ", 1))
	g.Next = "Add tasks, which narrow the interval faster than more trials do, or judge the estimate with on: value."
	if resultByValue == Fail {
		g.Next = "Improve the agent: with results like these, more tasks would end in a fail."
	}
}

func (s *scope) evaluateChange(g *Gate, v *metric.Value) {
	d := v.Definition
	if !s.requireBaseline(g, d) {
		return
	}
	c := s.getComparison()
	change := c.Metrics[d.ID]
	rise := g.Threshold.MaxRise != nil || g.Threshold.NoRegression && d.Better == catalog.Lower
	if rise && change != nil && d.Aggregation == catalog.TotalPerUnit && change.Baseline.IsFinite() && v.Denominator == 0 && v.Numerator > 0 {
		g.failZeroDenominator(v, s.formatLabel(d)+" has risen without bound")
		return
	}
	if change == nil || !change.Difference.IsFinite() {
		s.reportIncomparable(g, d)
		return
	}
	u := change.Unit
	subject := fmt.Sprintf("%s changed by %s (%s to %s) from %s", formatMetricLabel(d, c.K),
		u.FormatChange(change.Difference), u.FormatChange(change.Lower), u.FormatChange(change.Upper), c.Baseline)
	if g.Threshold.NoRegression {
		s.evaluateRegression(g, subject, change)
	} else {
		g.evaluateMargin(subject, change)
	}
	switch {
	case !g.checkComparable(c):
	case g.Result == Fail && d.Aggregation == catalog.TotalPerUnit && s.baseline.Metrics[d.ID].MissingCount > 0:
		// Missing amounts understate the baseline's total.
		g.markInconclusive("Run the baseline again.", "in the baseline %s", d.FormatMissing(s.baseline.Metrics[d.ID].MissingCount))
	case g.Result == Pass && g.Threshold.MaxRise != nil && !g.Threshold.isOnValue() && d.Aggregation == catalog.Percentile && !v.Upper.IsFinite():
		// A bootstrap cannot bound a tail that has no samples.
		g.markInconclusive("Add tasks, or judge the estimate with on: value.", "%s are too few to bound this percentile", textfmt.Pluralize(v.Tasks, "task"))
	}
}

// requireBaseline reports whether there is a usable baseline, and otherwise sets the reason of g.
func (s *scope) requireBaseline(g *Gate, d *catalog.Definition) bool {
	if s.baseline == nil {
		g.Reason = fmt.Sprintf("there is no baseline to compare %s with", s.formatLabel(d))
		g.Next = "Name one with --baseline: a variant of this run, or an earlier run."
		return false
	}
	if s.baseline.Stopped != nil {
		g.Reason = fmt.Sprintf("the baseline %s was stopped early, so its sample is biased", s.baseline.Name)
		g.Next = "Compare with a complete run."
		return false
	}
	return true
}

func (s *scope) reportIncomparable(g *Gate, d *catalog.Definition) {
	g.Reason = fmt.Sprintf("%s cannot be compared: no task has it on both sides, by the same grader", s.formatLabel(d))
	g.Next = "Run the baseline on the same tasks, with the same graders."
}

// checkComparable reports whether only the agent differs between the two sides, and otherwise makes
// g inconclusive.
func (g *Gate) checkComparable(c *metric.Comparison) bool {
	switch {
	case c.Dropped.Count > 0:
		g.markInconclusive("Run the dropped tasks too, or make a new baseline without them.",
			"%s of the baseline did not run: %s", textfmt.Pluralize(c.Dropped.Count, "task"), c.Dropped.FormatNames(3))
	case len(c.Changed) > 0:
		g.markInconclusive("Run or regrade the baseline with the same graders and limits.",
			"the agent may not be what changed: %s", strings.Join(c.Changed[:min(len(c.Changed), 3)], "; "))
	default:
		return true
	}
	return false
}

// requireCompleteBaseline makes a passing gate inconclusive if the baseline is incomplete. Its missing
// tasks would count as added, and a regression in them would not be detected.
func (c *candidate) requireCompleteBaseline(g *Gate, s *scope) {
	if g.Result != Pass {
		return
	}
	const next = "Finish the baseline's run, or compare with a complete one."
	unscored := s.baseline.Metrics["unscored_trials"]
	if missing := c.overall.baseline.Missing; missing > c.getToleratedCount("unscored_trials") {
		g.markInconclusive(next, "the baseline lacks %s", textfmt.Pluralize(missing, "planned trial"))
	} else if 2*unscored.Numerator > unscored.Denominator {
		g.markInconclusive(next, "most of the baseline's %s have no verdict", textfmt.Pluralize(int(unscored.Denominator), "trial"))
	}
}

func (g *Gate) evaluateMargin(subject string, change *metric.Difference) {
	t := g.Threshold
	margin, kind, test := 0.0, "rise", testMaximum
	if t.MaxDrop != nil {
		margin, kind, test = -*t.MaxDrop, "drop", testMinimum
	} else {
		margin = *t.MaxRise
	}
	allowed := fmt.Sprintf("the allowed %s of %s", kind, strings.TrimPrefix(change.Unit.FormatChange(stats.Number(math.Abs(margin))), "+"))
	g.Result = test(change.Difference, change.Lower, change.Upper, margin, t.isOnValue())
	switch g.Result {
	case Pass:
		g.Reason = fmt.Sprintf("%s, within %s", subject, allowed)
	case Fail:
		g.Reason, g.Next = fmt.Sprintf("%s, past %s", subject, allowed), compareAdvice
	default:
		g.Reason = fmt.Sprintf("%s, which could be on either side of %s", subject, allowed)
		resultByValue := test(change.Difference, 0, 0, margin, true)
		g.recommendMoreTasks(change.EstimateAdditionalTasks(margin), resultByValue)
		if resultByValue == Pass {
			g.Next = "Add tasks, or use no_regression: a small suite can rarely prove that nothing changed."
		}
	}
	if t.isOnValue() {
		g.Reason += " (by value)"
	}
}
