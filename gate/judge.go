package gate

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/finding"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/metric"
	"github.com/evigate/evigate/stats"
)

// This file prevents a verdict that depends on an uncalibrated model judge.

const calibrationAdvice = "Draw a sample with evigate label RUN --sample 50 > labels.csv, fill it in, then run evigate calibrate RUN --labels labels.csv."

// removeJudgeMinimum returns t without a min on judge agreement or kappa, which [candidate.evaluateJudges]
// evaluates. A poor judge is no evidence about the agent, so it never fails a release.
func (c *candidate) removeJudgeMinimum(t target) *target {
	if len(c.Judges) > 0 && t.slice.Tag == "" && (t.id == catalog.JudgeKappaID || t.id == catalog.JudgeAgreementID) {
		t.Min = nil
	}
	return &t
}

// evaluateJudges adds calibration gates for each judge that the verdict depends on. If a judge does not
// pass them, the gates that depend on it become inconclusive.
func (c *candidate) evaluateJudges() {
	existingGates := slices.Clone(c.Gates)
	hasMinimum := c.thresholds[catalog.JudgeKappaID].Min != nil || c.thresholds[catalog.JudgeAgreementID].Min != nil
	needed := func(j *metric.Judge) bool {
		return j.Blocking || j.Read || slices.ContainsFunc(existingGates, func(g *Gate) bool { return dependsOnJudge(g, j) })
	}
	// If no gate depends on a judge, a minimum in the policy applies to all judges.
	everyJudge := hasMinimum && !slices.ContainsFunc(c.Judges, needed)
	for _, j := range c.Judges {
		if !everyJudge && !needed(j) || c.evaluateCalibration(j) {
			continue
		}
		for _, g := range existingGates {
			if g.Result != Inconclusive && dependsOnJudge(g, j) && !c.failsWithoutJudges(g) {
				g.markInconclusive(calibrationAdvice, "that rests on judge %q, which is not yet trusted", j.Name)
			}
		}
	}
	if c.overall.baseline == nil {
		return
	}
	for _, g := range existingGates {
		if g.needsBaseline() && g.Result != Inconclusive && formatJudgeSignature(c.Summary, g) != formatJudgeSignature(c.overall.baseline, g) {
			g.markInconclusive("Regrade the baseline with the same judges.", "the baseline was graded by another judge, model or prompt")
		}
	}
}

// evaluateCalibration adds the gates on the calibration of j, and reports whether all of them pass.
func (c *candidate) evaluateCalibration(j *metric.Judge) bool {
	kappa := c.thresholds[catalog.JudgeKappaID]
	if kappa.Min == nil {
		kappa = Threshold{Min: new(catalog.DefaultMinKappa)}
	}
	if j.UncalibratedReason != "" {
		c.addGate(&Gate{Stage: Coverage, Metric: catalog.JudgeKappaID, Threshold: Threshold{Min: kappa.Min, On: kappa.On}, Result: Inconclusive,
			Reason: fmt.Sprintf("judge %q cannot be relied on: %s", j.Name, j.UncalibratedReason), Next: calibrationAdvice})
		return false
	}
	gates := []*Gate{EvaluateJudgeMinimum(j.Name, j.Kappa, kappa)}
	if agreement := c.thresholds[catalog.JudgeAgreementID]; agreement.Min != nil {
		gates = append(gates, EvaluateJudgeMinimum(j.Name, j.Agreement, agreement))
	}
	c.Gates = append(c.Gates, gates...)
	return !slices.ContainsFunc(gates, func(g *Gate) bool { return g.Result != Pass })
}

// EvaluateJudgeMinimum compares v, which is the kappa or the agreement of the named judge, with t.Min. The result is
// Pass or Inconclusive.
func EvaluateJudgeMinimum(judge string, v *metric.Value, t Threshold) *Gate {
	d := v.Definition
	g := &Gate{Stage: Coverage, Metric: d.ID, Threshold: Threshold{Min: t.Min, On: t.On}, Result: Inconclusive}
	if !v.Value.IsFinite() {
		g.Reason = fmt.Sprintf("judge %q has no kappa: its labelled items are all passes or all failures", judge)
		g.Next = "Calibrate on a run that has both good and bad work, such as one with a weaker variant."
		return g
	}
	subject := fmt.Sprintf("judge %q has %s %s (%s) against people on %s", judge, strings.TrimPrefix(d.ID, "judge_"),
		formatAgainstLimit(d.Unit, v.Value, *t.Min), d.Unit.FormatRange(v.Lower, v.Upper), textfmt.Pluralize(v.Covered, "label"))
	minimum := d.Unit.Format(stats.Number(*t.Min))
	switch result := testMinimum(v.Value, v.Lower, v.Upper, *t.Min, t.isOnValue()); {
	case result == Pass:
		g.Result, g.Reason = Pass, fmt.Sprintf("%s, which meets the floor of %s", subject, minimum)
	case result == Fail || float64(v.Value) < *t.Min:
		g.Reason = fmt.Sprintf("%s, below the floor of %s", subject, minimum)
		g.Next = "Read the disagreements that evigate calibrate lists, improve the judge's question or model, then regrade and calibrate again."
	default:
		g.Reason = fmt.Sprintf("%s, too few to show that it meets the floor of %s", subject, minimum)
		g.Next = "Label more tasks, of bad work as well as good: evigate label RUN draws the next ones."
	}
	return g
}

// outcomeMetricIDs are the metrics, other than success rates, that depend on a trial's outcome.
var outcomeMetricIDs = []string{"false_success", "cost_per_success", "corrupt_success", "benign_utility", "utility_under_attack",
	"pass_at_k", "reliability_envelope", "outcome_consistency", "flaky_tasks"}

// dependsOnJudge reports whether the verdicts of j can affect g. A custom metric may read any field.
func dependsOnJudge(g *Gate, j *metric.Judge) bool {
	if g.NotMeasured {
		return false
	}
	if g.Metric == "invariant_violations" {
		return j.Invariant
	}
	if base, _, _ := strings.Cut(g.Metric, ":"); base == "task_quality" {
		return j.Read || j.Quality && (g.Metric == base || catalog.MatchesMetricID(base+":"+j.Name, g.Metric))
	}
	d, custom := catalog.Lookup(g.Metric)
	return custom != nil || j.Blocking && (d.Success || slices.Contains(outcomeMetricIDs, d.ID))
}

// failsWithoutJudges reports whether g fails even if all trials that only judges failed count as passed.
func (c *candidate) failsWithoutJudges(g *Gate) bool {
	if g.Metric == "invariant_violations" {
		return cmp.Or(g.slice, c.Summary).UnjudgedViolations > 0
	}
	d, err := catalog.Lookup(g.Metric)
	if g.Result != Fail || err != nil || g.Threshold.IsRelative() || !d.Success && d.ID != "false_success" && d.ID != "cost_per_success" {
		return false
	}
	view := c.View()
	view.IgnoreJudgeFailures = true
	lenient := &scope{Summary: cmp.Or(g.slice, c.Summary).Resummarize(view)}
	if d.ID == "false_success" && (g.Threshold.Max == nil || *g.Threshold.Max == 0) {
		if lenient.countTrials(finding.FalseSuccess) > 0 {
			g.Trials = lenient.Findings[finding.FalseSuccess.String()]
		}
		return lenient.countTrials(finding.FalseSuccess) > 0
	}
	return lenient.evaluateCondition(lenient.Metrics[d.ID], g.Threshold).Result == Fail
}

func formatJudgeSignature(s *metric.Summary, g *Gate) string {
	var names []string
	for _, j := range s.Judges {
		if dependsOnJudge(g, j) {
			names = append(names, j.Pin+" "+strings.Join(j.Models, " "))
		}
	}
	slices.Sort(names)
	return strings.Join(names, "\n")
}
