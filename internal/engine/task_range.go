package engine

import (
	"iter"
	"slices"

	"github.com/evigate/evigate/internal/parallel"
	"github.com/evigate/evigate/internal/textfmt"
)

// RowsPerRange is the approximate number of rows that one goroutine aggregates at a time. It is
// independent of the core count, and so is the order of floating-point additions. Only tests change it.
var RowsPerRange = 1 << 14

// TaskRange is a sorted sequence of tasks of one variant.
type TaskRange struct {
	Variant *Variant
	Tasks   []TaskRows
	// FirstTask and FirstRow are the offsets of the range in the range that it was split from.
	FirstTask, FirstRow int

	missing missingTrials // not yet assigned at the start of the range
}

// SelectAll returns all tasks of the variant, with its missing trials.
func (v *Variant) SelectAll() TaskRange {
	return TaskRange{Variant: v, Tasks: v.tasks, missing: missingTrials{v.Missing, max(v.maxTrials, 1)}}
}

// CountRows returns the number of executions in the range.
func (r TaskRange) CountRows() (count int) {
	for i := range r.Tasks {
		count += len(r.Tasks[i].Rows)
	}
	return count
}

// Split returns consecutive ranges of about [RowsPerRange] rows. It returns at least one range.
func (r TaskRange) Split() []TaskRange {
	return r.splitFunc(func(_ TaskRows, _, rowCount int) bool { return rowCount >= RowsPerRange })
}

// SplitPair splits candidate as [TaskRange.Split] does, and baseline at the same task ids.
func SplitPair(baseline, candidate TaskRange) [][2]TaskRange {
	after := candidate.Split()
	before := baseline.splitFunc(func(next TaskRows, index, _ int) bool {
		return index+1 < len(after) && textfmt.CompareNatural(next.ID, after[index+1].Tasks[0].ID) >= 0
	})
	pairs := make([][2]TaskRange, len(after))
	for i := range pairs {
		pairs[i] = [2]TaskRange{{Variant: baseline.Variant}, after[i]}
		if i < len(before) {
			pairs[i][0] = before[i]
		}
	}
	return pairs
}

// splitFunc starts a new range before the task next for as long as isFull returns true for the
// index and the row count of the current range.
func (r TaskRange) splitFunc(isFull func(next TaskRows, index, rowCount int) bool) []TaskRange {
	ranges, rowCount := []TaskRange{{Variant: r.Variant, missing: r.missing}}, 0
	for i, task := range r.Tasks {
		for isFull(task, len(ranges)-1, rowCount-ranges[len(ranges)-1].FirstRow) {
			ranges = append(ranges, TaskRange{Variant: r.Variant, FirstTask: i, FirstRow: rowCount, missing: r.missing})
		}
		last := &ranges[len(ranges)-1]
		last.Tasks, rowCount = r.Tasks[last.FirstTask:i+1], rowCount+len(task.Rows)
		if r.missing.count > 0 {
			r.missing.assignToTask(task.CountTrials())
		}
	}
	return ranges
}

// AggregateTasks yields the totals of each task in order. It reuses the Task and its slices.
func (r TaskRange) AggregateTasks(rules CountingRules) iter.Seq[*Task] {
	return func(yield func(*Task) bool) {
		aggregator := r.NewAggregator(rules)
		for _, task := range r.Tasks {
			if !yield(aggregator.AggregateTask(task)) {
				return
			}
		}
	}
}

// VisitUnstartedTasks calls visit with the totals and the number of the tasks that were planned and
// never started. assignedCount is the sum of [Task.Missing] over the recorded tasks.
func (r TaskRange) VisitUnstartedTasks(rules CountingRules, assignedCount int, visit func(t *Task, taskCount int)) {
	remaining, perTask := r.missing.count-assignedCount, r.missing.perTask
	if remaining <= 0 {
		return
	}
	t := r.NewAggregator(rules).resetTask("")
	if remaining >= perTask {
		t.Missing = perTask
		visit(t, remaining/perTask)
	}
	t.Missing = remaining % perTask
	if t.Missing > 0 {
		visit(t, 1)
	}
}

// missingTrials counts the planned trials that have no record. They are assigned to the first tasks
// with fewer than perTask trials, and the remainder belongs to tasks that never started.
type missingTrials struct{ count, perTask int }

// assignToTask removes and returns the missing trials of a task with recordedCount trials.
func (m *missingTrials) assignToTask(recordedCount int) int {
	n := min(m.count, m.perTask-recordedCount)
	m.count -= n
	return n
}

// MapInOrder calls transform with each item on all cores, and merge with the results in order.
func MapInOrder[In, Out any](items []In, transform func(In) Out, merge func(Out)) {
	if len(items) == 1 { // small variants and slices are numerous, and need no goroutine
		merge(transform(items[0]))
		return
	}
	_ = parallel.Map(parallel.FromSlice(items), // no callback returns an error
		func(item In) (Out, error) { return transform(item), nil },
		func(result Out) error {
			merge(result)
			return nil
		})
}

// GroupByTag groups the variant's trials by their value of tag, which [Options.Tags] must contain.
// Trials without the tag have the empty value. Missing trials have no tags, and are in no group.
func (v *Variant) GroupByTag(tag string) map[string][]TaskRows {
	index := slices.Index(v.Set.options.Tags, tag)
	byValue := map[string][]TaskRows{}
	for _, task := range v.tasks {
		for attempts := range task.IterateTrials {
			value := v.Set.findTagValue(attempts, index)
			tasks := byValue[value]
			if len(tasks) == 0 || tasks[len(tasks)-1].ID != task.ID {
				byValue[value] = append(tasks, TaskRows{task.ID, attempts})
				continue
			}
			last := &tasks[len(tasks)-1]
			last.Rows = append(last.Rows, attempts...) // attempts has no spare capacity, so the first append copies
		}
	}
	return byValue
}

func (s *Set) findTagValue(attempts []Address, tag int) string {
	var e execution
	for _, at := range slices.Backward(attempts) {
		for e.decode(s.readBody(at)); e.readSection(); {
			if e.section == sectionTag && e.id == tag {
				return s.names[e.value].Key
			}
		}
	}
	return ""
}
