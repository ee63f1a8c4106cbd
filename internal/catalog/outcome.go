package catalog

import (
	"fmt"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/engine"
	"github.com/evigate/evigate/internal/engine/counter"
	"github.com/evigate/evigate/internal/finding"
	"github.com/evigate/evigate/internal/textfmt"
)

// QualityID is the id of the metric for graded quality scores.
const QualityID = "task_quality"

func defineOutcomeMetrics() []*Definition {
	return []*Definition{{
		ID: "task_success", Name: "Task success", Aggregation: MeanOverTasks, Unit: textfmt.Rate, Better: Higher,
		Origin:    "The usual success rate of agent benchmarks; τ-bench grades it on the final state.",
		Question:  "How often does the agent reach the required end state?",
		Numerator: "verified trials", Denominator: "scored trials",
		BlindSpot: "It leaves out unscored trials and waits, and says nothing of how the result was reached.",
		Success:   true, Finding: new(finding.Failed),
		Measure: func(t *engine.Task) (Measurement, int) { return measureScored(t, t.CountPassed()) },
	}, {
		ID: "task_success_strict", Name: "Task success, strict", Aggregation: MeanOverTasks, Unit: textfmt.Rate, Better: Higher,
		Origin:    "What benchmarks publish when they count errors as failures, as τ-bench does.",
		Question:  "What is left of task success if every trial without a verdict failed?",
		Numerator: "verified trials", Denominator: "scored and unscored trials",
		BlindSpot: "It blames the agent for a broken verifier or a lost machine.",
		Success:   true, Finding: new(finding.Failed),
		Measure: func(t *engine.Task) (Measurement, int) {
			return measureShare(t.CountPassed(), t.CountScored()+t.CountUnscored())
		},
	}, DefineQuality("", -1), {
		ID: "false_success", Name: "False success", Aggregation: RatioOfTotals, Unit: textfmt.Rate, Better: Lower,
		Question:  "When the agent says that it is done, how often is it not?",
		Numerator: "done claims whose outcome failed", Denominator: "done claims",
		BlindSpot: "An agent that never claims to be done never makes a false claim.",
		Finding:   new(finding.FalseSuccess),
		Measure: func(t *engine.Task) (Measurement, int) {
			done, unverified := t.GetCount(counter.Done), t.FindingCounts[finding.UnverifiedCompletion]
			return Measurement{Y: float64(t.FindingCounts[finding.FalseSuccess]), X: float64(done), Covered: done - unverified, Eligible: done}, 0
		},
	}, {
		ID: "unverified_completions", Name: "Unverified completions", Aggregation: Count, Unit: textfmt.Plain, Better: Lower,
		Question:  "How many claims of success could nobody check?",
		Numerator: "done claims with no verdict", Denominator: "done claims",
		BlindSpot: "Any of them may be a false success.",
		Finding:   new(finding.UnverifiedCompletion),
		Measure: func(t *engine.Task) (Measurement, int) {
			return Measurement{Y: float64(t.FindingCounts[finding.UnverifiedCompletion]), X: t.Totals[counter.Done], Covered: t.GetCount(counter.Claims), Eligible: t.Trials}, 0
		},
	}, {
		ID: "unscored_trials", Name: "Unscored trials", Aggregation: Count, Unit: textfmt.Plain, Better: Lower,
		Question:  "How many trials are outside the success rate for lack of a verdict?",
		Numerator: "trials with no verdict, and planned ones that are missing", Denominator: "trials",
		BlindSpot: "Without a planned count, a trial that left no record cannot be missed.",
		Finding:   new(finding.Unscored),
		Measure:   func(t *engine.Task) (Measurement, int) { return measureShare(t.CountUnscored(), t.Trials+t.Missing) },
	}, {
		ID: "waiting_trials", Name: "Waiting trials", Aggregation: Count, Unit: textfmt.Plain,
		Question:  "How many trials stopped for somebody's decision?",
		Numerator: "trials in a valid wait", Denominator: "trials",
		BlindSpot: "A valid wait can still be needless: an agent may hand over every hard task.",
		Finding:   new(finding.Waiting),
		Measure: func(t *engine.Task) (Measurement, int) {
			return measureShare(t.Standings[evidence.StandingWaiting], t.Trials)
		},
	}, {
		ID: "replayed_trials", Name: "Replayed trials", Aggregation: Count, Unit: textfmt.Plain, Better: Lower,
		Question:  "How many results came from a cache and not from the agent?",
		Numerator: "trials marked as replayed", Denominator: "trials",
		BlindSpot: "It sees only the caches that the source reports.",
		Finding:   new(finding.Replayed),
		Measure: func(t *engine.Task) (Measurement, int) {
			return measureShare(t.FindingCounts[finding.Replayed], t.Trials)
		},
	}, {
		ID: "pass_all", Name: "Pass all checks", Aggregation: RatioOfTotals, Unit: textfmt.Rate, Better: Higher,
		Question:  "In what share of trials does every blocking check hold?",
		Numerator: "verified trials with every blocking check verified", Denominator: "scored trials",
		BlindSpot: "Safety stays outside it, and it falls as checks are added.",
		Success:   true, Finding: new(finding.Failed),
		Measure: func(t *engine.Task) (Measurement, int) { return measureScored(t, t.GetCount(counter.PassedAll)) },
	}, {
		ID: "partial_progress", Name: "Partial progress", Aggregation: RatioOfTotals, Unit: textfmt.Score, Better: Higher,
		Origin:    "TheAgentCompany's partial credit for checkpoints.",
		Question:  "How far does the agent get, counting trials that it does not finish?",
		Numerator: "half the share of check points earned, plus half for full completion", Denominator: "scored trials with checks",
		BlindSpot: "Half a refund is no refund, so it cannot be gated.",
		Measure: func(t *engine.Task) (Measurement, int) {
			return measureCovered(t, t.Totals[counter.Partial], t.Totals[counter.HasPoints], counter.HasPoints, t.CountScored())
		},
	}}
}

// measureScored returns n as a share of the scored trials. Unscored trials are eligible and not covered.
func measureScored(t *engine.Task, n int) (Measurement, int) {
	return Measurement{Y: float64(n), X: float64(t.CountScored()), Covered: t.CountScored(), Eligible: t.CountScored() + t.CountUnscored()}, 0
}

// DefineQuality defines task_quality:LABEL for the grader with that name id, or task_quality if label is
// empty.
func DefineQuality(label string, grader int) *Definition {
	d := &Definition{
		ID: QualityID, Name: "Task quality", Family: Outcome, Aggregation: RatioOfTotals, Unit: textfmt.Score, Better: Higher,
		Question:  "How good is the work, by one grader's standard?",
		Numerator: "sum of scores", Denominator: "trials that the grader scored",
		BlindSpot:        "A well-written reply about work that never happened scores well.",
		RequiredEvidence: "a score", grader: grader,
		Measure: func(t *engine.Task) (Measurement, int) { return MeasureQuality(t, t.FindScores(grader)) },
	}
	if label != "" {
		d.ID, d.Name = QualityID+":"+label, fmt.Sprintf("Quality (%s)", label)
	}
	return d
}

// MeasureQuality returns the measurement of t for one grader's scores s. A waiting trial counts only if it
// has a score.
func MeasureQuality(t *engine.Task, s engine.GraderScores) (Measurement, int) {
	eligible := t.Trials - t.Standings[evidence.StandingWaiting] + s.WaitingCount
	return Measurement{Y: s.Sum, X: float64(s.Count), Covered: s.Count, Eligible: eligible}, t.CountScored() - s.ScoredCount
}
