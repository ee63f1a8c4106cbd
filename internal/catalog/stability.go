package catalog

import (
	"github.com/evigate/evigate/internal/engine"
	"github.com/evigate/evigate/internal/engine/counter"
	"github.com/evigate/evigate/internal/finding"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/stats"
)

// BrokenTasksID is the id of the count of tasks whose success fell by the task test.
const BrokenTasksID = "broken_tasks"

const tasksWithKTrials = "tasks with at least k scored trials"

func defineStabilityMetrics() []*Definition {
	return []*Definition{{
		ID: "pass_hat_k", Name: "pass^k", Per: PerTask, Aggregation: MeanOverTasks, Unit: textfmt.Rate, Better: Higher,
		Origin:    "τ-bench.",
		Question:  "For how many tasks would all of k tries succeed?",
		Numerator: "C(c,k)/C(n,k) for a task with c verified of n scored trials", Denominator: tasksWithKTrials,
		BlindSpot: "It falls as k rises, so compare it only at one k.",
		Success:   true, Finding: new(finding.Failed),
		Measure: func(t *engine.Task) (Measurement, int) {
			if t.CountsEveryFailure && t.HasFailedBeforeK() {
				return measureShare(0, 1)
			}
			return measureAtK(t, stats.PassHatK)
		},
	}, {
		ID: "pass_at_k", Name: "pass@k", Per: PerTask, Aggregation: MeanOverTasks, Unit: textfmt.Rate, Better: Higher,
		Origin:    "Code generation benchmarks, such as HumanEval.",
		Question:  "For how many tasks would at least one of k tries succeed?",
		Numerator: "1 − C(n−c,k)/C(n,k) for a task with c verified of n scored trials", Denominator: tasksWithKTrials,
		BlindSpot: "It assumes that a failed try is free and that somebody picks the good one.",
		Success:   true, Finding: new(finding.Failed),
		Measure: func(t *engine.Task) (Measurement, int) { return measureAtK(t, stats.PassAtK) },
	}, {
		ID: "reliability_envelope", Name: "Reliability envelope", Per: PerTask, Aggregation: MeanOverTasks, Unit: textfmt.Rate, Better: Lower,
		Question:  "How far apart are what the agent can do and what it always does?",
		Numerator: "a task's pass@k minus its pass^k", Denominator: tasksWithKTrials,
		BlindSpot: "It is zero for an agent that always fails, and for k = 1.",
		Measure: func(t *engine.Task) (Measurement, int) {
			return measureAtK(t, func(n, c, k int) float64 { return max(stats.PassAtK(n, c, k)-stats.PassHatK(n, c, k), 0) })
		},
	}, {
		ID: "outcome_consistency", Name: "Outcome consistency", Per: PerTask, Aggregation: MeanOverTasks, Unit: textfmt.Rate, Better: Higher,
		Question:  "How often does one task end the same way?",
		Numerator: "(2p − 1)² for a task with success rate p", Denominator: "tasks with a scored trial",
		BlindSpot: "Failing every time is perfectly consistent, and so is a task with one trial.",
		Measure: func(t *engine.Task) (Measurement, int) {
			if t.CountScored() == 0 {
				return Measurement{Eligible: 1}, 0
			}
			bias := 2*float64(t.CountPassed())/float64(t.CountScored()) - 1
			return Measurement{Y: bias * bias, X: 1, Covered: 1, Eligible: 1}, 0
		},
	}, {
		ID: "flaky_tasks", Name: "Flaky tasks", Per: PerTask, Aggregation: Count, Unit: textfmt.Plain, Better: Lower,
		Question:  "How many tasks both pass and fail?",
		Numerator: "tasks with mixed results", Denominator: "tasks with at least two scored trials",
		BlindSpot: "More trials reveal more of them.",
		Measure: func(t *engine.Task) (Measurement, int) {
			if t.CountScored() < 2 {
				return Measurement{Eligible: 1}, 0
			}
			return measureShare(min(t.CountPassed(), t.CountScored()-t.CountPassed(), 1), 1)
		},
	}, {
		ID: BrokenTasksID, Name: "Broken tasks", Per: PerTask, Aggregation: Count, Unit: textfmt.Plain, Better: Lower,
		Question:  "How many tasks succeed less often than in the baseline, beyond noise?",
		Numerator: "tasks whose success fell by the task test", Denominator: "tasks scored on both sides",
		BlindSpot: "It needs a baseline and at least 4 trials a side, and does not see a small drop in every task.",
		Success:   true,
	}, {
		ID: "infra_error_rate", Name: "Infrastructure errors", Per: "execution", Aggregation: RatioOfTotals, Unit: textfmt.Rate, Better: Lower,
		Question:  "How often does an execution fail for a reason outside the agent?",
		Numerator: "errored and interrupted executions", Denominator: "executions",
		BlindSpot: "An agent can cause what is booked to the infrastructure.",
		Measure: func(t *engine.Task) (Measurement, int) {
			return measureShare(t.GetCount(counter.Errored), t.Executions)
		},
	}}
}

func measureAtK(t *engine.Task, score func(n, c, k int) float64) (Measurement, int) {
	if t.CountScored() < t.K {
		return Measurement{Eligible: 1}, 0
	}
	return Measurement{Y: score(t.CountScored(), t.CountPassed(), t.K), X: 1, Covered: 1, Eligible: 1}, 0
}
