package metric

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/engine"
	"github.com/evigate/evigate/internal/finding"
	"github.com/evigate/evigate/internal/stats/estimator"
	"github.com/evigate/evigate/internal/stats/significance"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/stats"
)

// maxListed limits each list of tasks in a comparison.
const maxListed = 200

// Comparison is a candidate against its baseline, paired by task.
type Comparison struct {
	Baseline    string `json:"baseline"`
	Candidate   string `json:"candidate"`
	Slice       Slice  `json:"slice,omitzero"`
	K           int    `json:"k"`
	SharedTasks int    `json:"shared_tasks"`
	// Added tasks are only in the candidate, and Dropped ones only in the baseline.
	Added   TaskList `json:"added_tasks,omitzero"`
	Dropped TaskList `json:"dropped_tasks,omitzero"`
	// Broken are the tasks whose success fell by the task test, the lowest p-value first. Suspect
	// tasks are not broken, and have an unadjusted p-value under 0.5%.
	Broken  TaskChanges `json:"broken_tasks"`
	Suspect TaskChanges `json:"suspect_tasks,omitzero"`
	// Changed lists the graders and limits that differ. They confound the comparison of the agents.
	Changed []string               `json:"changed,omitzero"`
	Metrics map[string]*Difference `json:"metrics"`
	// Broke and Fixed are the tasks whose success rate fell and rose, the largest change first.
	Broke TaskChanges `json:"broke"`
	Fixed TaskChanges `json:"fixed"`
	// FirstViolation is set where the candidate breaks a rule and the baseline broke none.
	FirstViolation *Example `json:"first_violation,omitzero"`

	// Differences contains the values of Metrics in report order.
	Differences []*Difference `json:"-"`
}

// Difference is one metric's change, over the tasks that have a value on both sides.
type Difference struct {
	Baseline   stats.Number `json:"baseline"`
	Candidate  stats.Number `json:"candidate"`
	Difference stats.Number `json:"difference"`
	Lower      stats.Number `json:"lower"`
	Upper      stats.Number `json:"upper"`
	// Moved is true where the regression tests find a change on these tasks. The interval is about
	// similar tasks, and may include zero all the same.
	Moved bool `json:"moved"`
	// Direction is -1 for a drop, 1 for a rise and 0 where the metric has not moved. A broken task
	// sets it, whatever the sign of Difference.
	Direction int `json:"direction"`
	// PDrop and PRise are the one-sided p-values of the suite as a whole, by Test.
	PDrop stats.Number `json:"p_drop"`
	PRise stats.Number `json:"p_rise"`
	Test  string       `json:"test,omitzero"`
	// Detectable is the minimum detectable change on similar tasks, at 80% power.
	Detectable stats.Number `json:"detectable"`
	Tasks      int          `json:"tasks"`
	Method     string       `json:"method"`

	Definition *catalog.Definition `json:"-"`
	// Unit is the metric's own, except that a count is compared as a share.
	Unit    textfmt.Unit `json:"unit"`
	changes []estimator.Pair

	suiteDirection int // Direction, without the task test
	input          *testInput
	flagged        []significance.TaskResult // the broken tables, then the suspect ones
	candidate      *engine.Set
}

// IsWorse reports whether the metric moved in its worse direction.
func (d *Difference) IsWorse() bool {
	return d.Definition.Better == catalog.Higher && d.Direction < 0 || d.Definition.Better == catalog.Lower && d.Direction > 0
}

// EstimateAdditionalTasks is [Value.EstimateAdditionalTasks] for a margin on the difference.
func (d *Difference) EstimateAdditionalTasks(margin float64) int {
	if d.changes == nil || math.Abs(float64(d.Difference)-margin) < 1e-12 {
		return 0
	}
	return findAdditionalTaskCount(d.Tasks, func(tasks int) bool {
		return excludesThreshold(stats.ComputePairedMean(convertToScores(scalePairs(d.changes, tasks))), margin)
	})
}

// TaskChanges counts tasks whose success rate changed, and lists the first of them.
type TaskChanges struct {
	Count int          `json:"count"`
	First []TaskChange `json:"first"`
}

// TaskChange is one task's verified and scored trials on each side.
type TaskChange struct {
	Task            string `json:"task"`
	BaselinePassed  int    `json:"baseline_verified"`
	BaselineScored  int    `json:"baseline_scored"`
	CandidatePassed int    `json:"candidate_verified"`
	CandidateScored int    `json:"candidate_scored"`
	// Reason is the reason of the first failed trial on the worse side.
	Reason string `json:"reason,omitzero"`
}

func (c *TaskChange) computeRateChange() float64 {
	return float64(c.CandidatePassed)/float64(c.CandidateScored) - float64(c.BaselinePassed)/float64(c.BaselineScored)
}

// findInsertIndex returns the index of change in descending order of magnitude. An earlier task wins a
// tie.
func (l *TaskChanges) findInsertIndex(change TaskChange) int {
	at, _ := slices.BinarySearchFunc(l.First, math.Abs(change.computeRateChange()), func(c TaskChange, size float64) int {
		return cmp.Or(cmp.Compare(size, math.Abs(c.computeRateChange())), -1)
	})
	return at
}

// insertChange inserts change if it is among the maxListed largest, and calls getReason only then.
func (l *TaskChanges) insertChange(change TaskChange, getReason func() string) {
	if len(l.First) == maxListed && math.Abs(change.computeRateChange()) <= math.Abs(l.First[maxListed-1].computeRateChange()) {
		return
	}
	change.Reason = getReason()
	l.First = slices.Insert(l.First, l.findInsertIndex(change), change)
	l.First = l.First[:min(len(l.First), maxListed)]
}

func (l *TaskChanges) merge(later TaskChanges) {
	l.Count += later.Count
	for _, change := range later.First {
		l.insertChange(change, func() string { return change.Reason })
	}
}

// Compare pairs the tasks of two summaries, which may come from different sets. pass^k uses the smaller of
// their k.
func Compare(baseline, candidate *Summary) *Comparison {
	all := newComparer(baseline, candidate)
	all.allocateBuffers()
	engine.MapInOrder(engine.SplitPair(baseline.tasks, candidate.tasks), all.compareRange, all.merge)

	c := all.Comparison
	c.Changed, c.Differences, c.Metrics = listChangedSettings(baseline, candidate), all.computeDifferences(), map[string]*Difference{}
	if e := candidate.Findings[finding.Violation.String()]; e != nil && baseline.CountFindings(finding.Violation.String()) == 0 {
		c.FirstViolation = &e.First[0]
	}
	for _, d := range c.Differences {
		c.Metrics[d.Definition.ID] = d
	}
	success := c.Metrics["task_success"].TestRegression(0)
	c.Broken, c.Suspect = success.Broken, success.Suspect
	if c.Broken.First == nil {
		c.Broken.First = []TaskChange{}
	}
	return &c
}

func listChangedSettings(baseline, candidate *Summary) []string {
	var changed []string
	differ := func(what string, before, after []string) {
		if len(before) > 0 && len(after) > 0 && !slices.Equal(before, after) {
			changed = append(changed, fmt.Sprintf("%s (%s, then %s)", what,
				TaskList{len(before), before}.FormatNames(3), TaskList{len(after), after}.FormatNames(3)))
		}
	}
	before, after := collectSettings(baseline.variant), collectSettings(candidate.variant)
	if before != nil && after != nil {
		names := slices.Concat(slices.Collect(maps.Keys(before)), slices.Collect(maps.Keys(after)))
		slices.Sort(names)
		for _, name := range slices.Compact(names) {
			if previous, current := cmp.Or(before[name], "none"), cmp.Or(after[name], "none"); previous != current {
				changed = append(changed, fmt.Sprintf("%s (%s, then %s)", name, previous, current))
			}
		}
	}
	// Run lines name every grader, while records name only those of the trials that got a verdict.
	if before == nil || after == nil {
		differ("the outcome's grader", baseline.Graders, candidate.Graders)
		differ("the quality graders", baseline.Scorers, candidate.Scorers)
	}
	return changed
}

// collectSettings returns the graders and limits in the run lines of v, or nil. If its runs differ, each
// distinct value is listed once.
func collectSettings(v *Variant) map[string]string {
	values, seen := map[string][]string{}, map[[2]string]bool{}
	for _, run := range v.Runs {
		for kind, stated := range map[string]map[string]string{"grader ": run.Graders, "limit ": run.Limits} {
			for name, value := range stated {
				if key := [2]string{kind + name, value}; !seen[key] {
					seen[key], values[key[0]] = true, append(values[key[0]], cmp.Or(value, "none"))
				}
			}
		}
	}
	if len(values) == 0 {
		return nil
	}
	all := map[string]string{}
	for name, list := range values {
		all[name] = strings.Join(list, " and ")
	}
	return all
}
