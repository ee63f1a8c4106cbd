package catalog

import (
	"fmt"
	"math"

	"github.com/evigate/evigate/internal/engine"
	"github.com/evigate/evigate/internal/engine/counter"
	"github.com/evigate/evigate/internal/textfmt"
)

const completedTrials = "trials that did not end in an infrastructure error"

func defineCostMetrics() []*Definition {
	return []*Definition{{
		ID: "cost_per_success", Name: "Cost per success", Aggregation: TotalPerUnit, Unit: textfmt.USD, Better: Lower,
		Question:  "What does one verified outcome cost, failures and reruns included?",
		Numerator: "cost of all executions", Denominator: "verified trials",
		BlindSpot:        "It leaves out what a failure costs the business, and a runaway that has not happened yet.",
		RequiredEvidence: "a cost",
		Measure: func(t *engine.Task) (Measurement, int) {
			return measureCovered(t, t.Totals[counter.USD], float64(t.CountPassed()), counter.Priced, t.Executions)
		},
	}, {
		ID: "cost_per_trial", Name: "Cost per trial", Aggregation: TotalPerUnit, Unit: textfmt.USD, Better: Lower,
		Question:  "What does one try cost?",
		Numerator: "cost of all executions", Denominator: completedTrials,
		BlindSpot:        "An agent that gives up early looks cheap.",
		RequiredEvidence: "a cost",
		Measure: func(t *engine.Task) (Measurement, int) {
			return measureCovered(t, t.Totals[counter.USD], float64(t.CountCompleted()), counter.Priced, t.Executions)
		},
	},
		definePercentile(engine.DurationSamples, 0.50), definePercentile(engine.DurationSamples, 0.95), definePercentile(engine.DurationSamples, 0.99),
		definePercentile(engine.StepSamples, 0.50), definePercentile(engine.StepSamples, 0.95),
		definePerTrialTotal("input_tokens", "Input tokens", "input tokens (cached ones included)", counter.InputTokens, counter.InputKnown,
			"Cached tokens cost far less than fresh ones."),
		definePerTrialTotal("output_tokens", "Output tokens", "output tokens", counter.OutputTokens, counter.OutputKnown,
			"Tokens of different models have different prices."),
		definePerTrialTotal("model_calls", "Model calls", "model calls", counter.ModelCalls, counter.ModelCallsKnown,
			"One call may be a thousand times the size of another."),
		{
			ID: "human_intervention", Name: "Human intervention", Aggregation: RatioOfTotals, Unit: textfmt.Rate, Better: Lower,
			Question:  "In how many trials did a person have to step in?",
			Numerator: "trials with an intervention", Denominator: "trials that record interventions",
			BlindSpot:        "It also falls when an agent stops asking where it should.",
			RequiredEvidence: "a count of interventions",
			Measure: func(t *engine.Task) (Measurement, int) {
				return measureCovered(t, t.Totals[counter.Intervened], t.Totals[counter.InterventionsKnown], counter.InterventionsKnown, t.CountCompleted())
			},
		},
	}
}

func definePercentile(kind engine.SampleKind, q float64) *Definition {
	p := int(math.Round(q * 100))
	d := &Definition{
		ID: fmt.Sprintf("latency_p%d", p), Name: fmt.Sprintf("Latency p%d", p), Aggregation: Percentile, Unit: textfmt.Milliseconds, Better: Lower,
		Question:         fmt.Sprintf("Within what time do %d%% of trials end?", p),
		Numerator:        "the agent's wall time in a trial's last attempt",
		BlindSpot:        "A time limit cuts off the slowest trials, and a quick failure looks fast.",
		Origin:           "Service-level practice.",
		RequiredEvidence: "a duration", Quantile: q, SampleKind: kind,
	}
	known := counter.Timed
	if kind == engine.StepSamples {
		d.ID, d.Name, d.Unit, known = fmt.Sprintf("steps_p%d", p), fmt.Sprintf("Steps p%d", p), textfmt.Plain, counter.StepsKnown
		d.Question = fmt.Sprintf("Within how many steps do %d%% of trials end?", p)
		d.Numerator, d.RequiredEvidence = "the steps of a trial's last attempt", "a step count"
		d.BlindSpot = "Harnesses count steps differently, and skipping a check saves one."
	}
	d.Measure = func(t *engine.Task) (Measurement, int) {
		return measureCovered(t, 0, t.Totals[known], known, t.CountCompleted())
	}
	return d
}

func definePerTrialTotal(id, name, description string, total, known counter.ID, blindSpot string) *Definition {
	return &Definition{
		ID: id, Name: name, Aggregation: TotalPerUnit, Unit: textfmt.Plain, Better: Lower,
		Question:  fmt.Sprintf("How many %s does a trial use?", description),
		Numerator: description + ", over all executions", Denominator: completedTrials + " and record them",
		BlindSpot: blindSpot, RequiredEvidence: "token usage",
		Measure: func(t *engine.Task) (Measurement, int) {
			return measureCovered(t, t.Totals[total], float64(t.CountCompletedWith(known)), known, t.Executions)
		},
	}
}
