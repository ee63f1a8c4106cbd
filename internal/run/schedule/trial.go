package schedule

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/backoff"
	"github.com/evigate/evigate/internal/config"
	"github.com/evigate/evigate/internal/run/execute"
	"github.com/evigate/evigate/internal/run/filetree"
	"github.com/evigate/evigate/internal/run/rundir"
	"github.com/evigate/evigate/internal/suite"
)

const (
	// rerunDelay precedes each rerun, in addition to any Retry-After.
	rerunDelay = 200 * time.Millisecond
	// maxRetryAfter is the longest Retry-After that a run waits for. A longer one stops the run.
	maxRetryAfter = 15 * time.Minute
)

// job is a trial that needs another execution.
type job struct {
	rundir.TrialID
	attempt int
	// errorCount counts the infrastructure errors that limit its reruns. An interruption is not one.
	errorCount int
	// interruptionCount counts the workers that were lost or stopped during it, in this run command.
	interruptionCount int
	// startLine is set if an earlier coordinator queued the execution.
	startLine *evidence.Record
	// previous is the errored attempt or the waiting execution that the execution follows, or nil.
	previous *evidence.Record
	decision string
	// priorProbe is set if the task was probed immediately before the trial's first attempt.
	priorProbe *priorProbe
}

// RunTrials returns when all trials have ended or the run has stopped. The summary has any error.
func (s *Scheduler) RunTrials(ctx context.Context) {
	s.updateState(func() {})
	s.runJobs(ctx, s.adoptedJobs, s.selectJob, func(j *job) error {
		if j.previous == nil && j.startLine == nil {
			if !s.waitUntilAdmitted(ctx, j) { // the setup of a probe could clear a destination that awaits reconcile
				return nil
			}
			if err := s.checkIsolationBeforeTrial(ctx, j); err != nil && !errors.Is(err, execute.ErrWithdrawn) {
				return err
			}
		}
		return s.runTrial(ctx, j)
	})
}

// selectJob returns the next resumed job, or else the allocator's next new trial, or nil.
func (s *Scheduler) selectJob(activeCount int) *job {
	if len(s.resumedJobs) > 0 {
		j := s.resumedJobs[0]
		s.resumedJobs = s.resumedJobs[1:]
		return j
	}
	id, ok := s.Allocator.SelectTrial(activeCount)
	for ok && s.knownTrials[id] {
		id, ok = s.Allocator.SelectTrial(activeCount)
	}
	if !ok {
		return nil
	}
	return &job{TrialID: id}
}

// runTrial runs the next execution of j, and another after each error that the rerun rule allows.
func (s *Scheduler) runTrial(ctx context.Context, j *job) error {
	record := j.previous
	for j.startLine != nil || s.waitUntilAdmitted(ctx, j) {
		if j.startLine == nil && j.previous != nil {
			revised, err := s.checkIsolationBeforeRerun(ctx, j.previous)
			if err != nil && !errors.Is(err, execute.ErrWithdrawn) {
				return err
			} else if revised != nil || err != nil {
				record = cmp.Or(revised, record)
				break
			}
		}
		s.updateState(func() { s.summary.Counts.Running++ })
		result, err := s.executeJob(ctx, j)
		s.updateState(func() {
			s.summary.Counts.Running--
			if err == nil {
				s.countResult(j, result)
			}
		})
		if err != nil {
			return err
		}
		record = result.Record
		if execute.IsInterrupted(record) {
			j.interruptionCount++
		} else {
			j.errorCount++
		}
		if j.interruptionCount == execute.MaxWorkerLosses || !s.shouldRerun(record, j.errorCount) {
			break
		}
		j.attempt, j.previous, j.startLine = j.attempt+1, record, nil
		_ = backoff.Sleep(ctx, rerunDelay)
	}
	if record != nil {
		s.updateState(func() { s.countTrial(record) })
	}
	return nil
}

// shouldRerun reports whether a trial with errorCount errors, whose last attempt is record, gets another attempt.
func (s *Scheduler) shouldRerun(record *evidence.Record, errorCount int) bool {
	isAllowed := record.Rerun == evidence.RerunSafe && s.Local.Suite.Rerun != suite.RerunNever && (execute.IsInterrupted(record) || errorCount <= 1)
	return record.Status == evidence.InfraError && (isAllowed || record.Rerun == evidence.RerunCleared)
}

// waitUntilAdmitted waits for the variant's Retry-After, and reports whether j may then start.
func (s *Scheduler) waitUntilAdmitted(ctx context.Context, j *job) bool {
	for {
		if s.BeforeStart != nil {
			s.BeforeStart()
		}
		s.mu.Lock()
		mayStart, delay := s.mayStartLocked(ctx), time.Until(s.backoffUntil[j.Variant])
		if mayStart && len(s.lockedResources) > 0 && slices.ContainsFunc(s.Local.ListResourceKeys(j.TrialID), func(key string) bool { return s.lockedResources[key] }) {
			mayStart = false
			s.summary.SkippedCount++
		}
		s.mu.Unlock()
		if !mayStart || delay <= 0 {
			return mayStart
		}
		_ = backoff.Sleep(ctx, min(delay, time.Second)) // the run may stop during the delay
	}
}

// countResult adds the result of j to the summary, and applies its Retry-After. The caller holds the lock.
func (s *Scheduler) countResult(j *job, result *execute.Result) {
	if j.decision != "" {
		s.summary.Counts.USD -= computeTotalCost(j.previous) // the new revision includes it
	}
	s.countExecution(result.Record)
	if delay, until := result.RetryAfter, time.Now().Add(result.RetryAfter); delay > maxRetryAfter {
		s.summary.Stop = &evidence.Stop{Cause: "retry_after", Reason: fmt.Sprintf("%s asked not to be called for %s", j.Variant, config.Duration(delay.Round(time.Second)))}
	} else if delay > 0 && until.After(s.backoffUntil[j.Variant]) {
		s.backoffUntil[j.Variant] = until
	}
}

// executeJob makes the start line durable, runs the execution and stores its result.
func (s *Scheduler) executeJob(ctx context.Context, j *job) (*execute.Result, error) {
	a := s.buildAssignment(j)
	if j.startLine != nil {
		a.StartLine = j.startLine
	} else if err := s.Directory.Ledger.Append(a.StartLine); err != nil {
		return nil, err
	}
	result, err := s.Executor.Execute(ctx, a)
	if err != nil {
		return nil, err
	}
	if a.Continuation != nil {
		execute.SetRevision(result.Record, a.StartLine.Revision+1, execute.GetRevisionSource(a.StartLine))
	}
	if err := s.checkIsolationAfterTrial(ctx, j, result.Record); !errors.Is(err, execute.ErrWithdrawn) {
		s.ReportError(err) // the record is stored even after an error
	}
	if err := s.Local.StoreResult(s.Directory, result, s.KeepWorkspaces); err != nil {
		return nil, err
	}
	if c := a.Continuation; c != nil && c.Workspace != "" && !execute.IsWaiting(result.Record) && !s.KeepWorkspaces {
		_ = filetree.Remove(c.Workspace) // it is from before the decision, and would mislead a regrade
	}
	result.Release()
	return result, nil
}

func (s *Scheduler) buildAssignment(j *job) execute.Assignment {
	l, directory := s.Local, s.Directory
	a := execute.Assignment{ExecutionID: rundir.ExecutionID{Run: directory.Run.Run, TrialID: j.TrialID, Attempt: j.attempt}}
	// What an earlier attempt wrote to a shared destination is this trial's own work, unless setup runs
	// again or a person cleared the trial.
	if j.decision != "" || j.previous != nil && j.previous.Rerun == evidence.RerunSafe && l.Profile.HasSharedDestination && len(l.Suite.Setup) == 0 {
		a.Baseline = directory.ReadBaseline(rundir.GetExecutionID(j.previous))
	}
	if j.decision != "" {
		a.Continuation = &execute.Continuation{Record: directory.LoadTranscript(j.previous), Decision: j.decision, Workspace: directory.FindWorkspace(a.ExecutionID)}
		a.StartLine = l.NewDecisionStartLine(j.previous, s.Author, j.decision)
	} else {
		a.StartLine = l.NewRecord(a.ExecutionID).BuildStartLine()
		l.Masker.MaskRecord(a.StartLine)
	}
	return a
}
