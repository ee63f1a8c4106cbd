package calc

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/engine"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/metric"
	"github.com/evigate/evigate/stats"
)

// Plan is a sample size question and its assumptions. A nil field is unspecified.
type Plan struct {
	// Exactly one of these is set. Tasks asks for the precision and power of that number of tasks.
	Precision, Threshold, Difference *float64
	Tasks                            *int

	// Rate is the success rate, and Correlation that between two trials of one task.
	Rate, Correlation *float64
	// Between and Within split the variance of a per-task difference: Between + Within/trials.
	Between, Within *float64

	Trials              []int
	TrialCost, TaskCost *float64

	notes []string
}

// Defaults for the assumptions that neither a flag nor a pilot specifies.
const (
	assumedCorrelation = 0.3
	assumedBetween     = 0.01
)

func getOrDefault(value *float64, defaultValue float64) float64 {
	if value != nil {
		return *value
	}
	return defaultValue
}

func (p *Plan) validate() error {
	for _, trials := range p.Trials {
		if err := checkRange("--trials", trials, 1, maxTrials); err != nil {
			return err
		}
	}
	switch {
	case len(p.Trials) == 0:
		return problem.New("--trials is empty", "list the trials per task to compare, such as 1,3,5")
	case p.Rate == nil:
		return problem.New("the success rate is unknown", "assume one with --rate, or measure it with --pilot RUN")
	case getOrDefault(p.Precision, 1) == 0 || getOrDefault(p.Difference, 1) == 0:
		return problem.New("--precision and --difference must be greater than 0: no number of tasks reaches 0", "use a value such as 0.05")
	case p.Threshold != nil && *p.Threshold == *p.Rate:
		return problem.New(fmt.Sprintf("the threshold equals the rate, %v, so no number of tasks gives a verdict", *p.Rate), "use a --rate above or below --threshold")
	case p.Tasks != nil:
		return checkRange("--tasks", *p.Tasks, 1, maxCount)
	}
	return nil
}

// Compute returns the required number of tasks for each number of trials in p.Trials.
func (p *Plan) Compute() (*Result, error) {
	if err := p.validate(); err != nil {
		return nil, err
	}
	rate, correlation := *p.Rate, getOrDefault(p.Correlation, assumedCorrelation)
	result := &Result{Title: p.formatTitle(), Notes: p.notes}
	result.addQuantity("rate", "Success rate", rate, textfmt.Rate, "")
	result.addQuantity("correlation", "Correlation", correlation, textfmt.Score, "between trials of one task: at 1, more trials add nothing")

	// Assume that the other agent's rate is closer to 50%, where the variance is highest.
	other := rate + math.Copysign(getOrDefault(p.Difference, 0), 0.5-rate)
	variances := [2]float64{getOrDefault(p.Between, assumedBetween), getOrDefault(p.Within, (1-correlation)*(rate*(1-rate)+max(other*(1-other), 0)))}
	if p.Difference != nil || p.Tasks != nil {
		result.addQuantity("between", "Between tasks", variances[0], textfmt.Score, "variance of the true difference")
		result.addQuantity("within", "Within a task", variances[1], textfmt.Score, "variance of the difference between single trials")
	}
	cheapest, lowestCost := 0, math.Inf(1)
	for _, trials := range slices.Compact(slices.Sorted(slices.Values(p.Trials))) {
		scores, variance := computeScoreDistribution(rate, correlation, trials), variances[0]+variances[1]/float64(trials)
		tasks := p.computeTaskCount(scores, variance)
		if tasks == 0 {
			return nil, problem.New(fmt.Sprintf("the plan requires over %s", textfmt.Pluralize(stats.MaxTasks, "task")), "increase --precision or --difference, or the distance between --rate and --threshold")
		}
		option, cost := p.buildOption(trials, tasks, scores, variance)
		result.Options = append(result.Options, option)
		if cost < lowestCost {
			cheapest, lowestCost = trials, cost
		}
	}
	if p.Tasks == nil && (p.TrialCost != nil || p.TaskCost != nil) && len(result.Options) > 1 {
		result.addQuantity("cheapest_trials", "Cheapest", float64(cheapest), textfmt.Plain, "trials per task")
		if p.TaskCost == nil {
			result.addNote("New tasks are taken to be free. Price the writing of one with --task-cost.")
		}
	}
	if p.Difference != nil {
		result.addNote("Runs and cost cover both agents.")
	}
	return result, nil
}

func (p *Plan) formatTitle() string {
	points := func(x float64) string { return fmt.Sprintf("%.4g points", 100*x) }
	switch {
	case p.Precision != nil:
		return "Tasks needed for a 95% interval within " + points(*p.Precision) + " of the estimate"
	case p.Difference != nil:
		return "Tasks needed to see a paired difference of " + points(*p.Difference) + ", four times in five"
	case p.Tasks != nil:
		return "What " + textfmt.Pluralize(*p.Tasks, "task") + " can show"
	case *p.Rate < *p.Threshold:
		return "Tasks needed to fail a minimum of " + formatPercent(*p.Threshold) + ", four times in five"
	default:
		return "Tasks needed to clear a minimum of " + formatPercent(*p.Threshold) + ", four times in five"
	}
}

func (p *Plan) computeTaskCount(scores []stats.ScoreFrequency, variance float64) int {
	switch {
	case p.Tasks != nil:
		return *p.Tasks
	case p.Difference != nil:
		return stats.ComputeTasksForEffect(*p.Difference, variance)
	case p.Threshold != nil:
		return stats.ComputeTasksForThreshold(scores, *p.Threshold)
	}
	return stats.SearchTaskCount(scores, func(i stats.Interval, _ int) bool { return max(i.Upper-i.Estimate, i.Estimate-i.Lower) <= *p.Precision })
}

func (p *Plan) buildOption(trials, tasks int, scores []stats.ScoreFrequency, variance float64) (option []Quantity, cost float64) {
	runs := float64(tasks) * float64(trials)
	if p.Difference != nil {
		runs *= 2
	}
	var result Result
	result.addQuantity("trials", "Trials per task", float64(trials), textfmt.Plain, "")
	result.addQuantity("tasks", "Tasks", float64(tasks), textfmt.Plain, "")
	result.addQuantity("runs", "Runs", runs, textfmt.Plain, "")
	if p.Difference == nil {
		result.addInterval("", "Likely interval", stats.ProjectInterval(scores, tasks), "")
	}
	if p.Tasks != nil {
		result.addQuantity("detectable", "Detects a change of", min(stats.ComputeDetectableEffect(tasks, variance), 1), textfmt.Rate, "")
	}
	cost = runs*getOrDefault(p.TrialCost, 0) + float64(tasks)*getOrDefault(p.TaskCost, 0)
	if p.TrialCost != nil || p.TaskCost != nil {
		result.addQuantity("cost", "Cost", cost, textfmt.USD, "")
	}
	return result.Quantities, cost
}

// computeScoreDistribution returns the beta-binomial distribution of a task's score over this number of trials.
func computeScoreDistribution(rate, correlation float64, trials int) []stats.ScoreFrequency {
	shares := make([]stats.ScoreFrequency, trials+1)
	shares[0].Weight = 1
	for done := range trials {
		for passes := done; passes >= 0; passes-- {
			probability := rate
			if done > 0 {
				probability = (rate*(1-correlation) + float64(passes)*correlation) / (1 - correlation + float64(done)*correlation)
			}
			shares[passes+1].Weight += shares[passes].Weight * probability
			shares[passes].Weight *= 1 - probability
		}
	}
	for passes := range shares {
		shares[passes].Score = float64(passes) / float64(trials)
	}
	return shares
}

// ApplyPilot sets each unspecified assumption of p to its estimate from the pilot run.
func (p *Plan) ApplyPilot(pilot *gate.Result) error {
	var baseline, candidate *metric.Summary
	for _, v := range pilot.Variants {
		switch {
		case v.Stopped != nil:
			return problem.New("the pilot was stopped early, so its sample is biased", "use a complete run")
		case v.IsBaseline:
			baseline = v.Summary
		case candidate != nil:
			return problem.New(fmt.Sprintf("the pilot has the variants %q and %q", candidate.Name, v.Name), "choose one with --variant, or name one as --baseline")
		default:
			candidate = v.Summary
		}
	}
	success := candidate.Metrics["task_success"]
	if success.Tasks < 2 {
		return problem.New("the pilot has fewer than two tasks with a verdict", "run more, or assume a --rate")
	}
	rate := float64(success.Value)
	p.notes = append(p.notes, fmt.Sprintf("The pilot %s has %s, so its rate is known only to be %s. Try the ends with --rate.",
		candidate.Name, textfmt.Pluralize(success.Tasks, "task"), textfmt.Rate.FormatRange(success.Lower, success.Upper)))
	if within, ok := computeWithinVariance(candidate); ok && rate > 0 && rate < 1 {
		p.Correlation = cmp.Or(p.Correlation, new(min(max(1-within/(rate*(1-rate)), 0), 1)))
	} else if p.Correlation == nil {
		p.notes = append(p.notes, "The correlation is assumed: measuring it takes repeated trials, and both passes and failures.")
	}
	p.Rate = cmp.Or(p.Rate, &rate)
	if cost := candidate.Metrics["cost_per_trial"]; cost.Value.IsFinite() && cost.MissingCount == 0 {
		p.TrialCost = cmp.Or(p.TrialCost, new(float64(cost.Value)))
	}
	if baseline != nil {
		return p.estimateDifferenceVariance(baseline, candidate)
	}
	if p.Difference != nil && p.Between == nil {
		p.notes = append(p.notes, "The variance between tasks is assumed: measuring it takes a --baseline.")
	}
	return nil
}

// computeWithinVariance returns the mean within-task variance of tasks that have at least two scored trials.
func computeWithinVariance(s *metric.Summary) (variance float64, ok bool) {
	tasks := 0.0
	for t := range s.Evidence().Rows.SelectAll().AggregateTasks(engine.CountingRules{K: s.K}) {
		if n, c := float64(t.CountScored()), float64(t.CountPassed()); n >= 2 {
			variance, tasks = variance+c*(n-c)/(n*(n-1)), tasks+1
		}
	}
	return variance / tasks, tasks > 0
}

// estimateDifferenceVariance splits the variance of the paired differences into its within-task and
// between-task components.
func (p *Plan) estimateDifferenceVariance(baseline, candidate *metric.Summary) error {
	var within [2]float64
	for side, s := range []*metric.Summary{baseline, candidate} {
		var ok bool
		if within[side], ok = computeWithinVariance(s); !ok {
			rate := float64(s.Metrics["task_success"].Value)
			within[side] = rate * (1 - rate) * (1 - getOrDefault(p.Correlation, assumedCorrelation))
		}
	}
	baselineCounts := map[string][2]float64{}
	for t := range baseline.Evidence().Rows.SelectAll().AggregateTasks(engine.CountingRules{K: baseline.K}) {
		baselineCounts[t.ID] = [2]float64{float64(t.CountPassed()), float64(t.CountScored())}
	}
	var tasks, sum, squares, noise float64
	for t := range candidate.Evidence().Rows.SelectAll().AggregateTasks(engine.CountingRules{K: candidate.K}) {
		if b, n := baselineCounts[t.ID], float64(t.CountScored()); b[1] > 0 && n > 0 {
			d := float64(t.CountPassed())/n - b[0]/b[1]
			tasks, sum, squares, noise = tasks+1, sum+d, squares+d*d, noise+within[0]/b[1]+within[1]/n
		}
	}
	if tasks < 2 {
		return problem.New("the pilot and its baseline share fewer than two tasks with a verdict", "run both on the same tasks")
	}
	p.Between = cmp.Or(p.Between, new(max((squares-sum*sum/tasks)/(tasks-1)-noise/tasks, 0)))
	p.Within = cmp.Or(p.Within, new(within[0]+within[1]))
	return nil
}
