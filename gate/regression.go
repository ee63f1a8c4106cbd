package gate

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/stats/estimator"
	"github.com/evigate/evigate/internal/stats/significance"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/metric"
)

// This file evaluates no_regression and broken_tasks, which test the suite's own tasks.

const (
	// largeChange is the change for the worse that is inconclusive where the tests cannot confirm it:
	// absolute for a rate or a score, and relative to the baseline for any other metric.
	largeChange = 0.10
	// minRetestTrials is the minimum number of trials per side at which a drop from all passes to none is
	// broken or suspect.
	minRetestTrials = 5
	// maxNamedTasks is how many tasks a gate's reason names.
	maxNamedTasks = 5

	compareAdvice = "See which tasks broke with evigate compare."
)

func (g *Gate) needsBaseline() bool {
	return g.Threshold.IsRelative() || g.Metric == catalog.BrokenTasksID
}

// getBrokenTaskLimit returns the max of the policy's most specific broken_tasks gate that covers
// slice, or 0.
func (p *Policy) getBrokenTaskLimit(slice metric.Slice) (limit int) {
	bestRank := -1
	for key, threshold := range p.Gates {
		if threshold.Max == nil || !strings.Contains(key, catalog.BrokenTasksID) {
			continue
		}
		t, err := newTarget(key, threshold, nil)
		if err != nil || t.id != catalog.BrokenTasksID {
			continue
		}
		rank := slices.Index([]bool{t.slice.Tag == "", t.eachValue && t.slice.Tag == slice.Tag, t.slice == slice}, true)
		if value := int(min(*threshold.Max, math.MaxInt32)); rank > bestRank || rank == bestRank && value < limit {
			bestRank, limit = rank, value
		}
	}
	return limit
}

func (r *Result) recordBrokenTasks(v *Variant, c *metric.Comparison) {
	value := v.Metrics[catalog.BrokenTasksID]
	*value = *c.CountBrokenTasks(value.Definition)
	v.Broken = c.Broken
	for _, task := range c.Broken.First {
		if r.BrokenTasks == nil {
			r.BrokenTasks = map[string][]string{}
		}
		r.BrokenTasks[v.Name] = append(r.BrokenTasks[v.Name], task.Task)
	}
}

func (s *scope) getRetestAdvice() string {
	trialCount := minRetestTrials
	for _, side := range []*metric.Summary{s.baseline, s.Summary} {
		trialCount = max(trialCount, 2*((side.Trials+side.Tasks-1)/max(side.Tasks, 1)))
	}
	return fmt.Sprintf("Retest with %d trials per task on both sides: run the baseline and the candidate again, with `trials: %[1]d` in the suite.", trialCount)
}

func formatPValue(p float64) string {
	if p < 0.001 {
		return "p < 0.001"
	}
	return fmt.Sprintf("p = %.3f", p)
}

func describeTasks(kind string, tasks metric.TaskChanges) string {
	return textfmt.Pluralize(tasks.Count, kind+" task") + ": " + tasks.FormatTasks(maxNamedTasks)
}

// listExamples returns the first tasks, each with the reason of its first failed trial.
func listExamples(tasks metric.TaskChanges) *metric.Examples {
	examples := &metric.Examples{Count: tasks.Count}
	for _, task := range tasks.First[:min(len(tasks.First), maxNamedTasks)] {
		examples.First = append(examples.First, metric.Example{Task: task.Task, Reason: task.Reason})
	}
	return examples
}

// evaluateRegression evaluates no_regression. subject states the change.
func (s *scope) evaluateRegression(g *Gate, subject string, change *metric.Difference) {
	worse, sign, nearestEnd := "drop", -1.0, change.Upper
	if change.Definition.Better == catalog.Lower {
		worse, sign, nearestEnd = "rise", 1, change.Lower
	}
	r := change.TestRegression(s.brokenTaskLimit)
	loss, limit := sign*r.Change, largeChange*(1-1e-9)
	isRate := change.Unit == textfmt.Rate || change.Unit == textfmt.Score
	g.Result, g.Next = Inconclusive, s.getRetestAdvice()
	switch {
	case r.Broken.Count > 0:
		g.Result, g.Next = Fail, compareAdvice
		g.Reason = fmt.Sprintf("%s, with %s", subject, describeTasks("broken", r.Broken))
		g.NamesBrokenTasks, g.Trials = s.Slice.Tag == "" && g.Metric == "task_success", listExamples(r.Broken)
		if s.brokenTaskLimit > 0 {
			g.Reason += fmt.Sprintf("; the policy tolerates %d", s.brokenTaskLimit)
		}
	case r.IsSuiteWorse:
		g.Result, g.Next = Fail, compareAdvice
		g.Reason = fmt.Sprintf("%s, a %s beyond noise on these tasks", subject, worse)
		if significance.IsSignificant(r.PValue, significance.RegressionLevel) { // a percentile may move by its bootstrap alone
			g.Reason += " (" + formatPValue(r.PValue) + ")"
		}
	case r.Suspect.Count > 0:
		g.Reason = fmt.Sprintf("%s, with too few trials to confirm %s", subject, describeTasks("suspect", r.Suspect))
	case isRate && loss >= limit, r.Tolerated.Count == 0 && sign*float64(nearestEnd) > 0:
		g.Reason = fmt.Sprintf("%s, a large %s that these trials cannot tell from noise (%s)", subject, worse, formatPValue(r.PValue))
	case !isRate && change.Tasks < estimator.MinPairedTasks && loss > limit*float64(change.Baseline):
		g.Reason = fmt.Sprintf("%s, a large %s that %s cannot tell from noise", subject, worse, textfmt.Pluralize(change.Tasks, "task"))
		g.Next += fmt.Sprintf(" Or add tasks, up to at least %d.", estimator.MinPairedTasks)
	default:
		g.Result = Pass
		g.Reason = fmt.Sprintf("%s: no regression on %s (%s)", subject, textfmt.Pluralize(change.Tasks, "shared task"), formatPValue(r.PValue))
	}
	if r.Tolerated.Count > 0 {
		g.Reason += ", apart from " + describeTasks("tolerated", r.Tolerated)
	}
	if g.Result == Pass && change.Detectable.IsFinite() {
		g.Reason += fmt.Sprintf("; minimum detectable %s on similar tasks: %s", worse, strings.TrimPrefix(change.Unit.FormatChange(change.Detectable), "+"))
	}
}

// evaluateBrokenTasks evaluates a threshold on broken_tasks. A max is not met while tasks that may
// be broken could exceed it.
func (s *scope) evaluateBrokenTasks(g *Gate, d *catalog.Definition) {
	if !s.requireBaseline(g, d) {
		return
	}
	c := s.getComparison()
	v := c.CountBrokenTasks(d)
	if !v.Measured() {
		s.reportIncomparable(g, d)
		return
	}
	s.evaluateBound(g, v)
	r := c.Metrics["task_success"].TestRegression(0)
	if r.Broken.Count > 0 {
		g.Reason += ": " + r.Broken.FormatTasks(maxNamedTasks)
		g.NamesBrokenTasks = s.Slice.Tag == ""
	}
	unconfirmed := metric.TaskChanges{Count: r.Suspect.Count + r.Untestable.Count, First: slices.Concat(r.Suspect.First, r.Untestable.First)}
	switch limit := g.Threshold.Max; {
	case limit == nil:
	case g.Result == Fail:
		g.Next, g.Trials = compareAdvice, listExamples(r.Broken)
	case float64(r.Broken.Count+unconfirmed.Count) > *limit:
		g.markInconclusive(s.getRetestAdvice(), "there are too few trials to confirm %s", describeTasks("suspect", unconfirmed))
	}
	g.checkComparable(c)
}
