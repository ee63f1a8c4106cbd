// Package explore indexes the tasks and trials of a variant, for pages that list, filter and sort them.
package explore

import (
	"cmp"
	"math"
	"slices"
	"sort"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/engine"
	"github.com/evigate/evigate/internal/engine/counter"
	"github.com/evigate/evigate/internal/finding"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/metric"
	"github.com/evigate/evigate/stats"
)

// Index lists a variant's tasks and trials. It is safe for concurrent use.
type Index struct {
	// Tasks are in natural order, and Entries contains their trials in the same order.
	Tasks   []TaskEntry
	Entries []Entry

	summary  *metric.Summary
	tasks    engine.TaskRange
	observed []*catalog.Definition // the metrics that have an Observe
	rankings map[string]*ranking   // tasks, by metric id
}

// TaskEntry is one task of an [Index]. Its trials are Entries[Start:End].
type TaskEntry struct {
	ID                      string
	Start, End              int
	Passed, Scored, Missing int
	// DurationMS is the sum over the timed trials, or NaN if there are none.
	DurationMS stats.Number
	// Severity is the highest severity of the task's trials.
	Severity Severity
}

// Entry contains the fields of a trial that pages draw, filter and sort by. [Index.LoadTrial] returns the
// others.
type Entry struct {
	USD, DurationMS, Steps stats.Number
	Task, Number           int32
	Findings               finding.Set
	Standing               evidence.Standing

	firstRow, attemptCount int32 // its range in the rows of its task
}

// Severity orders trials by their priority for review.
type Severity uint8

// The severities, in ascending order.
const (
	SeverityNone     Severity = iota
	SeverityWaiting           // a valid wait
	SeverityUnknown           // no verdict on the outcome, a rule, an invariant, an attack or an effect
	SeverityFailed            // failed, with no done claim
	SeverityCritical          // see [finding.Set.IsCritical]
)

// GetSeverity returns the severity of the trial.
func (e *Entry) GetSeverity() Severity {
	switch {
	case e.Findings.IsCritical():
		return SeverityCritical
	case e.Standing == evidence.StandingFailed:
		return SeverityFailed
	case e.Findings&(1<<finding.Unscored|1<<finding.UnknownEffect|1<<finding.RuleUnavailable|1<<finding.AttackUndecided|1<<finding.InvariantUndecided) != 0:
		return SeverityUnknown
	case e.Standing == evidence.StandingWaiting:
		return SeverityWaiting
	}
	return SeverityNone
}

// NewIndex indexes all trials of the summary's variant, even if s is the summary of a slice.
func NewIndex(s *metric.Summary) *Index {
	v := s.Evidence().Rows
	x := &Index{summary: s, tasks: v.SelectAll(), Entries: make([]Entry, v.Trials), rankings: map[string]*ranking{}}
	for _, value := range s.Values { // they are in the order of the collector's definitions
		if value.Definition.Observe != nil {
			x.observed = append(x.observed, value.Definition)
		}
	}
	for _, r := range x.newRankings() {
		x.rankings[r.ID] = r
	}
	x.Tasks = make([]TaskEntry, len(x.tasks.Tasks))
	start := 0
	for i, task := range x.tasks.Tasks {
		x.Tasks[i].Start, start = start, start+task.CountTrials()
	}
	engine.MapInOrder(x.tasks.Split(), x.indexRange, func(later []*ranking) {
		for _, r := range later {
			for _, task := range r.top {
				x.rankings[r.ID].add(task.index, task.score)
			}
		}
	})
	return x
}

func (x *Index) newRankings() (rankings []*ranking) {
	for _, value := range x.summary.Values {
		if d := value.Definition; d.Measure != nil && d.Aggregation != catalog.Percentile && value.Covered > 0 {
			rankings = append(rankings, &ranking{Binding: d.Bind(x.observed)})
		}
	}
	return rankings
}

// indexRange fills the entries of the tasks in s, and returns their rankings.
func (x *Index) indexRange(s engine.TaskRange) []*ranking {
	rankings, aggregator := x.newRankings(), s.NewAggregator(engine.CountingRules{K: x.summary.K})
	var byMetric catalog.PerMetric[*ranking]
	for _, r := range rankings {
		byMetric.Add(r.Definition, r)
	}
	var task *TaskEntry
	var n, rows int
	aggregator.OnTrial = func(t *engine.Task, trial *engine.Trial) {
		trial.LoadIdentity()
		e := &x.Entries[task.Start+t.Trials-1]
		*e = Entry{
			USD: trial.USD, DurationMS: trial.DurationMS, Steps: trial.Steps, Task: int32(n), Number: int32(trial.Number),
			Findings: trial.Findings, Standing: trial.Standing, firstRow: int32(rows), attemptCount: int32(trial.Attempts),
		}
		rows, task.Severity = rows+trial.Attempts, max(task.Severity, e.GetSeverity())
	}
	for i := range s.Tasks {
		n, task, rows = s.FirstTask+i, &x.Tasks[s.FirstTask+i], 0
		t := aggregator.AggregateTask(s.Tasks[i])
		task.ID, task.End, task.Passed, task.Scored, task.Missing = t.ID, task.Start+t.Trials, t.CountPassed(), t.CountScored(), t.Missing
		task.DurationMS = unavailable
		if t.GetCount(counter.Timed) > 0 {
			task.DurationMS = stats.Number(t.Totals[counter.Duration])
		}
		byMetric.VisitApplicable(t, func(r *ranking) {
			if score, counted := r.computeRankScore(t); counted {
				r.add(n, score)
			}
		})
	}
	return rankings
}

func (x *Index) newAggregator() *engine.Aggregator {
	return x.tasks.NewAggregator(engine.CountingRules{K: 1})
}

func (x *Index) getRows(entry int) []engine.Address {
	e := &x.Entries[entry]
	return x.tasks.Tasks[e.Task].Rows[e.firstRow:][:e.attemptCount]
}

// LoadTrial returns the complete data of an entry.
func (x *Index) LoadTrial(entry int) (trial *engine.Trial) {
	aggregator := x.newAggregator()
	aggregator.OnTrial = func(_ *engine.Task, t *engine.Trial) { trial = t }
	aggregator.AggregateTrial(x.getRows(entry))
	trial.LoadIdentity()
	return trial
}

// LocateEntry returns the run id of an entry, and the location of its last attempt.
func (x *Index) LocateEntry(entry int) (run string, at evidence.Origin) {
	return x.tasks.Variant.Set.LocateTrial(x.getRows(entry))
}

// FindTask returns the task with that id, or nil.
func (x *Index) FindTask(id string) *TaskEntry {
	i, found := slices.BinarySearchFunc(x.Tasks, id, func(t TaskEntry, id string) int { return textfmt.CompareNatural(t.ID, id) })
	if !found {
		return nil
	}
	return &x.Tasks[i]
}

// FindMostSevere returns the index of the first entry of t with the highest severity.
func (x *Index) FindMostSevere(t *TaskEntry) int {
	return t.Start + slices.IndexFunc(x.Entries[t.Start:t.End], func(e Entry) bool { return e.GetSeverity() == t.Severity })
}

// ComputeRate returns the share of the task's scored trials that are verified, or NaN.
func (t *TaskEntry) ComputeRate() float64 { return float64(t.Passed) / float64(t.Scored) }

// CountStandings counts the trials by standing, and those with [SeverityCritical].
func (x *Index) CountStandings() (standings [evidence.StandingErrored + 1]int, criticalCount int) {
	for i := range x.Entries {
		standings[x.Entries[i].Standing]++
		if x.Entries[i].GetSeverity() == SeverityCritical {
			criticalCount++
		}
	}
	return standings, criticalCount
}

// unavailable is the value of a measurement that has no evidence.
var unavailable = stats.Number(math.NaN())

// TaskRow contains one task's entry in each of several indexes, or nil for an index without it.
type TaskRow struct {
	ID    string
	Sides []*TaskEntry
}

// AlignTasks joins the tasks of indexes by id, in natural order.
func AlignTasks(indexes ...*Index) []TaskRow {
	highest := 0
	for _, x := range indexes {
		highest = max(highest, len(x.Tasks))
	}
	rows, next := make([]TaskRow, 0, highest), make([]int, len(indexes))
	var slab []*TaskEntry
	for {
		row, found := TaskRow{}, false
		for side, x := range indexes {
			if n := next[side]; n < len(x.Tasks) && (!found || x.Tasks[n].ID != row.ID && textfmt.CompareNatural(x.Tasks[n].ID, row.ID) < 0) {
				row.ID, found = x.Tasks[n].ID, true
			}
		}
		if !found {
			return rows
		}
		if len(slab) == 0 {
			slab = make([]*TaskEntry, 1024*len(indexes))
		}
		row.Sides, slab = slab[:len(indexes):len(indexes)], slab[len(indexes):]
		for side, x := range indexes {
			if n := next[side]; n < len(x.Tasks) && x.Tasks[n].ID == row.ID {
				row.Sides[side], next[side] = &x.Tasks[n], n+1
			}
		}
		rows = append(rows, row)
	}
}

// ComputeChange returns the task's success rate on the second side minus that on the first, or NaN.
func (r TaskRow) ComputeChange() float64 {
	if r.Sides[0] == nil || r.Sides[1] == nil {
		return float64(unavailable)
	}
	return r.Sides[1].ComputeRate() - r.Sides[0].ComputeRate()
}

// SortBySeverity sorts rows by descending severity, and then by descending number of unverified trials.
func SortBySeverity(rows []TaskRow) {
	sortRows(rows, func(r TaskRow) float64 {
		severity, unverified := SeverityNone, 0
		for _, t := range r.Sides {
			if t != nil {
				severity, unverified = max(severity, t.Severity), unverified+t.End-t.Start+t.Missing-t.Passed
			}
		}
		return -float64(severity)*1e12 - float64(unverified)
	})
}

// SortByChange sorts rows with the largest drops in success rate first, followed by the largest rises.
func SortByChange(rows []TaskRow) {
	sortRows(rows, func(r TaskRow) float64 {
		switch change := r.ComputeChange(); {
		case change < 0:
			return change - 1
		case change > 0:
			return -change
		}
		return 0
	})
}

// sortRows sorts rows stably by key, which is never positive. Most keys are 0, so only the other rows are
// compared.
func sortRows(rows []TaskRow, key func(TaskRow) float64) {
	type sortableRow struct {
		key   float64
		index int
		row   TaskRow
	}
	first := make([]sortableRow, 0, len(rows)/4)
	end := len(rows)
	for i, row := range slices.Backward(rows) {
		if k := key(row); k < 0 {
			first = append(first, sortableRow{k, i, row})
		} else {
			end--
			rows[end] = row
		}
	}
	slices.SortFunc(first, func(a, b sortableRow) int { return cmp.Or(cmp.Compare(a.key, b.key), a.index-b.index) })
	for i, k := range first {
		rows[i] = k.row
	}
}

// MaxContributors limits the number of trials that [Index.FindContributors] returns.
const MaxContributors = 12

// maxMeasuredTrials limits the number of trials of one task that findWorstTrial measures.
const maxMeasuredTrials = 5000

// Contributor is the index of an entry, and the metric's value for that trial alone, or NaN.
type Contributor struct {
	Entry int
	Value stats.Number
}

// FindContributors returns the trials that contribute most to the metric d. If some trials have the metric's
// finding, it returns the first of those, and found is true. Otherwise it returns the worst trial of each
// of the worst tasks, or the highest if d has no better direction.
func (x *Index) FindContributors(d *catalog.Definition) (trials []Contributor, found bool) {
	if d.Aggregation == catalog.Percentile {
		var top ranking
		for i := range x.Entries {
			if sample := x.Entries[i].getSample(d.SampleKind); sample.IsFinite() {
				top.add(i, float64(sample))
			}
		}
		for _, r := range top.top {
			trials = append(trials, Contributor{r.index, stats.Number(r.score)})
		}
		return trials, false
	}
	tasks := x.rankings[d.ID]
	if tasks == nil {
		return nil, false
	}
	aggregator := x.newAggregator()
	for i := 0; d.Finding != nil && i < len(x.Entries) && len(trials) < MaxContributors; i++ {
		if x.Entries[i].Findings.Has(*d.Finding) {
			if _, counted := tasks.computeRankScore(aggregator.AggregateTrial(x.getRows(i))); counted {
				trials = append(trials, Contributor{i, unavailable})
			}
		}
	}
	if trials != nil {
		return trials, true
	}
	for _, r := range tasks.top {
		trials = append(trials, x.findWorstTrial(aggregator, &x.Tasks[r.index], tasks))
	}
	return trials, false
}

// findWorstTrial returns the worst trial of task by the metric of by. Severity breaks ties.
func (x *Index) findWorstTrial(aggregator *engine.Aggregator, task *TaskEntry, by *ranking) Contributor {
	worst, highest := Contributor{x.FindMostSevere(task), unavailable}, math.Inf(-1)
	if by.Family == catalog.Stability { // these metrics have no value for a single trial
		return worst
	}
	for i := task.Start; i < min(task.End, task.Start+maxMeasuredTrials); i++ {
		t := aggregator.AggregateTrial(x.getRows(i))
		if score, counted := by.computeRankScore(t); counted && (score > highest || score == highest && x.Entries[i].GetSeverity() > x.Entries[worst.Entry].GetSeverity()) {
			worst, highest = Contributor{i, stats.Number(math.Abs(score))}, score
		}
	}
	return worst
}

func (e *Entry) getSample(kind engine.SampleKind) stats.Number {
	if kind == engine.DurationSamples {
		return e.DurationMS
	}
	return e.Steps
}

// ranking retains the items with the highest scores. The earlier item wins a tie.
type ranking struct {
	catalog.Binding
	top []rankedItem
}

type rankedItem struct {
	index int
	score float64
}

func (r *ranking) add(item int, score float64) {
	if len(r.top) == MaxContributors && score <= r.top[MaxContributors-1].score {
		return
	}
	at := sort.Search(len(r.top), func(i int) bool { return r.top[i].score < score })
	r.top = slices.Insert(r.top, at, rankedItem{item, score})
	r.top = r.top[:min(len(r.top), MaxContributors)]
}

// computeRankScore returns the metric's value for t, negated if higher is better. An amount with a
// denominator of 0 counts in full.
func (r *ranking) computeRankScore(t *engine.Task) (score float64, counted bool) {
	p := r.MeasureTask(t)
	score = p.Y
	if r.Aggregation != catalog.Count && p.X > 0 {
		score /= p.X
	}
	if r.Better == catalog.Higher {
		score = -score
	}
	return score, p.X > 0 || p.Y > 0
}
