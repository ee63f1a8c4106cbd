package schedule

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/run/rundir"
	"github.com/evigate/evigate/internal/stats/sequential"
	"github.com/evigate/evigate/internal/suite"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/metric"
	"github.com/evigate/evigate/stats"
)

// StopEarlyAllocator stops a run as soon as it can no longer pass. It never stops one that may pass,
// because any remaining trial could have a veto. One failed candidate fails the whole run.
type StopEarlyAllocator struct {
	Allocator  // selects the trials
	policy     gate.Policy
	method     metric.Method
	trialCount int
	candidates map[string]*candidateScores // by variant
	stop       *evidence.Stop
}

// candidateScores counts the scored trials of one variant. Any other trial may still pass.
type candidateScores struct {
	byTask     map[string]taskScore
	taskCounts map[taskScore]int // the number of tasks with each score
}

type taskScore struct{ passCount, failureCount int }

// NewStopEarlyAllocator adds early stopping to inner. policy and method are those of the run's verdict.
func NewStopEarlyAllocator(inner Allocator, s *suite.Suite, variants []string, policy gate.Policy, method metric.Method) *StopEarlyAllocator {
	a := &StopEarlyAllocator{Allocator: inner, policy: policy, method: method, trialCount: s.Trials, candidates: map[string]*candidateScores{}}
	for _, name := range variants {
		if name != policy.Baseline || len(variants) == 1 {
			a.candidates[name] = &candidateScores{byTask: map[string]taskScore{}, taskCounts: map[taskScore]int{{}: len(s.Tasks.List)}}
		}
	}
	return a
}

// GetStopReason implements [Allocator].
func (a *StopEarlyAllocator) GetStopReason() *evidence.Stop {
	return cmp.Or(a.stop, a.Allocator.GetStopReason())
}

// ObserveRecord implements [Allocator].
func (a *StopEarlyAllocator) ObserveRecord(record *evidence.Record) {
	a.Allocator.ObserveRecord(record)
	scores := a.candidates[record.Variant]
	if scores == nil || a.stop != nil {
		return
	}
	if blocker := a.policy.FindBlocker(record); blocker != "" {
		a.stop = &evidence.Stop{Cause: "stop_early", Reason: fmt.Sprintf("%s %s", rundir.GetExecutionID(record).TrialID, blocker)}
		return
	}
	standing := record.Standing()
	if standing.Scored() {
		scores.addTrial(record.Task, standing == evidence.StandingPassed)
	}
	if threshold := a.policy.Gates["task_success"]; standing == evidence.StandingFailed && threshold.IsUnreachable(scores.listGroups(a.trialCount), a.method) {
		a.stop = &evidence.Stop{Cause: "stop_early", Reason: fmt.Sprintf("%s cannot reach a task success of %s even if every remaining trial passes",
			record.Variant, textfmt.Rate.Format(stats.Number(*threshold.Min)))}
	}
}

func (c *candidateScores) addTrial(task string, isPassed bool) {
	score := c.byTask[task]
	c.taskCounts[score]--
	if c.taskCounts[score] == 0 {
		delete(c.taskCounts, score)
	}
	if isPassed {
		score.passCount++
	} else {
		score.failureCount++
	}
	c.byTask[task] = score
	c.taskCounts[score]++
}

func (c *candidateScores) listGroups(trialCount int) (groups []sequential.Progress) {
	for score, count := range c.taskCounts {
		groups = append(groups, sequential.Progress{Passes: score.passCount, Failures: score.failureCount, Remaining: trialCount - score.passCount - score.failureCount, Count: count})
	}
	slices.SortFunc(groups, func(a, b sequential.Progress) int { return cmp.Or(a.Passes-b.Passes, a.Failures-b.Failures) })
	return groups
}
