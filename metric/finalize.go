package metric

import (
	"cmp"

	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/stats"
)

// finalizeValue adds to value what depends on the whole summary and not on single tasks.
func (s *Summary) finalizeValue(value *Value) {
	switch value.Definition.ID {
	case "cost_per_success", "cost_per_trial":
		addEstimatedCostNote(value, s)
	case "policy_violations":
		setZeroRateBound(value)
	case "pass_hat_k", "pass_at_k", "reliability_envelope":
		addShortTaskNote(value, s)
	case "idle_success":
		computeIdleSuccess(value, s)
	case catalog.JudgeAgreementID:
		selectWeakestJudge(value, s, func(j *Judge) *Value { return j.Agreement })
	case catalog.JudgeKappaID:
		selectWeakestJudge(value, s, func(j *Judge) *Value { return j.Kappa })
	case "judge_corrected_success":
		computeCorrectedSuccess(value, s)
	default:
		if value.Definition.Formula != nil {
			addFormulaNotes(value, s)
		}
	}
}

func addEstimatedCostNote(value *Value, s *Summary) {
	if s.estimatedCosts > 0 {
		value.addNote("%d of %d costs are estimated from tokens and prices", s.estimatedCosts, value.Covered)
	}
}

// setZeroRateBound sets the upper bounds on the violation rate, if no violation was observed.
func setZeroRateBound(value *Value) {
	if value.Value != 0 {
		return
	}
	value.Lower, value.Upper = 0, stats.Number(stats.ZeroUpper(value.Tasks))
	value.UpperByRuns = stats.Number(stats.ZeroUpper(int(value.Denominator)))
	value.Method = "count; upper is the one-sided 95% bound on the rate, by tasks"
	value.addNote("the rate is below %s by tasks, or %s if runs are independent", textfmt.Rate.Format(value.Upper), textfmt.Rate.Format(value.UpperByRuns))
}

func addShortTaskNote(value *Value, s *Summary) {
	if s.ShortTasks.Count > 0 {
		value.addNote("left out, with fewer than %d scored trials: %s", s.K, s.ShortTasks.FormatNames(5))
	}
}

func computeIdleSuccess(value *Value, s *Summary) {
	idle := s.variant.Rows.FindIdleResult()
	if idle == nil || idle.Tasks == idle.Unavailable {
		return
	}
	passed, scored := len(idle.Passed), idle.Tasks-idle.Unavailable
	value.setInterval(stats.ComputeMean([]stats.Score{{Value: 1, Count: passed}, {Value: 0, Count: scored - passed}}))
	value.Numerator, value.Denominator, value.Method = stats.Number(passed), stats.Number(scored), defaultMeanMethod
	value.Covered, value.Eligible, value.Tasks = scored, idle.Tasks, scored
	if passed > 0 {
		value.addNote("an agent that does nothing passes %s", TaskList{passed, idle.Passed}.FormatNames(5))
	}
}

func addFormulaNotes(value *Value, s *Summary) {
	formula := value.Definition.Formula
	if message := formula.GetFirstError(); value.MissingCount > 0 && message != "" {
		value.addNote("for example, %s", message)
		if !value.Measured() {
			value.Notes = []string{message}
		}
	}
	if formula.Aggregation != catalog.MeanOverTasks || !formula.FailsShortTasks && value.Covered == value.Eligible {
		return
	}
	var short TaskList
	binding := value.Definition.Bind(s.variant.observed)
	for t := range s.tasks.AggregateTasks(s.view.getCountingRules()) {
		if formula.IsShortTask(binding.SelectObservations(t)) {
			short.addTask(t.ID, maxExamples)
		}
	}
	if short.Count > 0 {
		treatment := map[bool]string{false: "left out", true: "counted as failed"}[formula.FailsShortTasks]
		value.addNote("%s, with fewer than %s: %s", treatment, textfmt.Pluralize(cmp.Or(formula.RequiredTrials, s.K), "scored trial"), short.FormatNames(5))
	}
}
