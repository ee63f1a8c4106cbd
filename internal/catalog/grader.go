package catalog

import (
	"github.com/evigate/evigate/internal/engine"
	"github.com/evigate/evigate/internal/finding"
	"github.com/evigate/evigate/internal/textfmt"
)

// The ids of the metrics on which a policy sets the minimum for a judge's calibration.
const (
	JudgeAgreementID = "judge_agreement"
	JudgeKappaID     = "judge_kappa"
)

// DefaultMinKappa is the kappa that a judge must reach if the policy sets no minimum.
const DefaultMinKappa = 0.6

func defineGraderMetrics() []*Definition {
	return []*Definition{{
		ID: "idle_success", Name: "Idle success", Aggregation: MeanOverTasks, Unit: textfmt.Rate, Better: Lower,
		Question:  "What does an agent that does nothing score?",
		Numerator: "tasks that the idle agent passed", Denominator: "tasks on which it got a verdict",
		BlindSpot: "It finds checks that ask for nothing, not checks that ask for too little.",
	}, {
		ID: JudgeAgreementID, Name: "Judge agreement", Aggregation: RatioOfTotals, Unit: textfmt.Rate, Better: Higher,
		Question:  "How often does the model judge give the verdict that people gave?",
		Numerator: "labelled items on which they agree", Denominator: "labelled items with a verdict",
		BlindSpot: "A judge that passes everything agrees 90% of the time on work that is 90% good.",
	}, {
		ID: JudgeKappaID, Name: "Judge kappa", Aggregation: RatioOfTotals, Unit: textfmt.Score, Better: Higher,
		Question:  "How far beyond chance does the model judge agree with people?",
		Numerator: "agreement beyond chance", Denominator: "the most that there could be",
		BlindSpot: "It holds for work like the labelled work. An agent tuned to please the judge is not like it.",
		Origin:    "Cohen's kappa.",
	}, {
		ID: "grader_disagreement", Name: "Grader disagreement", Aggregation: RatioOfTotals, Unit: textfmt.Rate, Better: Lower,
		Question:  "How far apart are the graders of one trial?",
		Numerator: "1 where models split on a question, or else the gap between the highest and lowest score", Denominator: "trials with several graders",
		BlindSpot: "Graders can share a bias and agree, and graders of different things differ rightly.",
		Measure: func(t *engine.Task) (Measurement, int) {
			return Measurement{Y: t.Grading.Disagreement, X: float64(t.Grading.MultiGraderCount), Covered: t.Grading.MultiGraderCount, Eligible: t.CountCompleted()}, 0
		},
	}, {
		ID: "judge_corrected_success", Name: "Success, judge-corrected", Aggregation: MeanOverTasks, Unit: textfmt.Rate, Better: Higher,
		Question:  "What would task success be if people had judged?",
		Numerator: "the judged rate less the judge's false-pass rate", Denominator: "its sensitivity less its false-pass rate",
		BlindSpot: "It assumes that the judge errs on this version's work as it did on the labelled work.",
		Origin:    "Rogan and Gladen's correction of a prevalence for an imperfect test.",
		Success:   true, Finding: new(finding.Failed),
	}, {
		ID: "judge_cost", Name: "Judge cost per trial", Aggregation: TotalPerUnit, Unit: textfmt.USD, Better: Lower,
		Question:  "What does it cost to have a trial judged?",
		Numerator: "cost of the model judges", Denominator: "judged trials with a cost",
		BlindSpot:        "A cached verdict costs nothing, and a verdict that a regrade replaced is no longer counted.",
		RequiredEvidence: "a price for its judge",
		Measure:          func(t *engine.Task) (Measurement, int) { return measureCost(t.Grading.JudgeCost) },
	}, {
		ID: "user_cost", Name: "Simulated user cost per trial", Aggregation: TotalPerUnit, Unit: textfmt.USD, Better: Lower,
		Question:  "What does it cost to have a model play the user?",
		Numerator: "cost of the simulated user", Denominator: "trials with such a cost",
		BlindSpot: "A model with no price has no cost, so its trials are not in it.",
		Measure:   func(t *engine.Task) (Measurement, int) { return measureCost(t.Grading.UserCost) },
	}}
}

func measureCost(c engine.CostTotal) (Measurement, int) {
	return Measurement{Y: c.USD, X: float64(c.Priced), Covered: c.Priced, Eligible: c.Priced + c.Unpriced}, c.Unpriced
}
