package schedule

import (
	"cmp"
	"path/filepath"
	"slices"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/run/rundir"
	"github.com/evigate/evigate/internal/suite"
	"github.com/evigate/evigate/ledger"
)

// Allocator selects the trial that runs next. The [Scheduler] serializes all calls, and itself handles
// reruns, decisions, budgets and concurrency.
type Allocator interface {
	// SelectTrial returns a trial that it has not returned before. The scheduler calls it when a slot is
	// free, and skips a trial that the ledger already has. activeCount is the number of trials in progress.
	// If ok is false, the scheduler calls it again after one of those finishes, or ends the run if there is none.
	SelectTrial(activeCount int) (id rundir.TrialID, ok bool)
	// ObserveRecord receives the record of each attempt. Those of a resumed run precede the first SelectTrial.
	ObserveRecord(record *evidence.Record)
	// GetStopReason returns why no further execution may start, or nil.
	GetStopReason() *evidence.Stop
}

// FixedAllocator runs every trial of a suite in an order that does not depend on the results.
type FixedAllocator struct{ remaining []rundir.TrialID }

// NewFixedAllocator alternates between variants, so that a slow period or an exhausted budget affects all
// equally. The tasks with a positive priority run first, highest first, with all their trials. Each other
// task has its first trial before any has its second.
func NewFixedAllocator(s *suite.Suite, variants []string, priorities map[string]float64) *FixedAllocator {
	var priorityTasks, otherTasks []string
	for i := range s.Tasks.List {
		if task := s.Tasks.List[i].ID; priorities[task] > 0 {
			priorityTasks = append(priorityTasks, task)
		} else {
			otherTasks = append(otherTasks, task)
		}
	}
	slices.SortStableFunc(priorityTasks, func(a, b string) int { return cmp.Compare(priorities[b], priorities[a]) })
	ids := make([]rundir.TrialID, 0, s.CountPlannedTrials()*len(variants))
	addTrial := func(task string, trial int) {
		for _, variant := range variants {
			ids = append(ids, rundir.TrialID{Variant: variant, Task: task, Trial: trial})
		}
	}
	for _, task := range priorityTasks {
		for trial := range s.Trials {
			addTrial(task, trial)
		}
	}
	for trial := range s.Trials {
		for _, task := range otherTasks {
			addTrial(task, trial)
		}
	}
	return &FixedAllocator{ids}
}

// SelectTrial implements [Allocator].
func (a *FixedAllocator) SelectTrial(int) (id rundir.TrialID, ok bool) {
	if len(a.remaining) == 0 {
		return id, false
	}
	id, a.remaining = a.remaining[0], a.remaining[1:]
	return id, true
}

// ObserveRecord implements [Allocator].
func (*FixedAllocator) ObserveRecord(*evidence.Record) {}

// GetStopReason implements [Allocator].
func (*FixedAllocator) GetStopReason() *evidence.Stop { return nil }

// LoadFailureRates returns, by task, the share of scored trials that failed in the run directory or ledger
// at path. A trial with a veto counts twice.
func LoadFailureRates(path string) (map[string]float64, error) {
	if rundir.HasLedger(path) {
		path = filepath.Join(path, ledger.FileName)
	}
	lines, err := ledger.Load(path)
	if err != nil {
		return nil, err
	}
	rates, scoredCounts := map[string]float64{}, map[string]float64{}
	for _, record := range lines.Records {
		if standing := record.Standing(); standing.Scored() {
			scoredCounts[record.Task]++
			if standing == evidence.StandingFailed {
				rates[record.Task]++
			}
			if new(gate.Policy).FindBlocker(record) != "" {
				rates[record.Task]++
			}
		}
	}
	for task := range rates {
		rates[task] /= scoredCounts[task]
	}
	return rates, nil
}
