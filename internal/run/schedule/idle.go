package schedule

import (
	"context"
	"errors"
	"slices"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/run/execute"
	"github.com/evigate/evigate/internal/run/rundir"
)

// MeasureIdle runs each task with no agent. The result is nil if the run stopped before all tasks had
// run. unavailableReason describes one task that had no verdict.
func (s *Scheduler) MeasureIdle(ctx context.Context) (idle *evidence.Idle, unavailableReason string) {
	tasks, startedCount := s.Local.Suite.Tasks.List, 0
	idle = &evidence.Idle{Passed: []string{}}
	counts := Counts{Idle: true, Planned: len(tasks)}
	selectTask := func(int) *job {
		if startedCount == len(tasks) {
			return nil
		}
		startedCount++
		return &job{TrialID: rundir.TrialID{Task: tasks[startedCount-1].ID}}
	}
	s.runJobs(ctx, nil, selectTask, func(j *job) error {
		record, err := s.executeIdle(ctx, j.TrialID, 0)
		if errors.Is(err, execute.ErrWithdrawn) {
			return nil
		} else if err != nil {
			return err
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if failed := s.filterUnscopedChecks(record, evidence.Failed); len(failed) > 0 {
			s.getIsolationState(record.Task).initiallyFailed = failed
		}
		idle.Tasks++
		switch record.State() {
		case evidence.Verified:
			idle.Passed = append(idle.Passed, record.Task)
		case evidence.Unavailable:
			idle.Unavailable++
			unavailableReason = problem.FormatReason(record.Task, record.GetFailureReason())
		case evidence.Failed:
		}
		counts.addTrial(record)
		s.Progress(counts)
		return nil
	})
	if idle.Tasks < len(tasks) || ctx.Err() != nil {
		return nil, ""
	}
	slices.Sort(idle.Passed)
	return idle, unavailableReason
}

// executeIdle runs one execution with no agent and adds its cost to the summary. The record is not stored.
func (s *Scheduler) executeIdle(ctx context.Context, id rundir.TrialID, round int) (*evidence.Record, error) {
	result, err := s.Executor.Execute(ctx, execute.Assignment{ExecutionID: rundir.ExecutionID{Run: s.Directory.Run.Run, TrialID: id, Round: round}, Idle: true})
	if err != nil {
		return nil, err
	}
	result.Release()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.summary.Counts.USD += computeTotalCost(result.Record)
	return result.Record, nil
}
