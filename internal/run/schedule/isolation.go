package schedule

import (
	"context"
	"slices"
	"sync"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/run/execute"
	"github.com/evigate/evigate/internal/run/rundir"
	"github.com/evigate/evigate/internal/suite"
)

// A command check with no scope is assumed to read only its workspace. This file tests that assumption with
// probes, which are further idle executions: a check that failed with no agent before the trials, and passes in
// a probe, reads state that outlives the workspace.
//
// A trial that runs alone is probed before its agent starts, which shows whether the state is its own work.
// A trial that overlaps others is probed after it is verified, and the state cannot be attributed to it.
// Once a probe has passed, trials run one at a time and each is probed.

// probedTrialsPerTask is how many verified trials of a task are probed while no probe has passed. The first
// detects the work of other tasks, and the second the work of the first.
const probedTrialsPerTask = 2

const sharedStateReason = "it now passes in a fresh workspace with no agent, so it reads something that trials share and another may have left it; " +
	"give the check scope: shared and reset the destination in setup, or keep trials apart with EVIGATE_KEY"

// isolationState contains the probe results of one task.
type isolationState struct {
	// initiallyFailed lists the unscoped checks that failed in the first idle execution. The scheduler's lock
	// guards it. A resumed run has only the idle outcome.
	initiallyFailed []string

	mu              sync.Mutex // locked during a probe, so that no trial of the task is stored before its result
	verifiedCount   int        // in this run command
	priorProbeCount int        // the probes before a trial
}

// priorProbe is the result of a probe before a trial.
type priorProbe struct {
	sharedChecks []string
	// startedCount is [Scheduler.startedCount] at the probe. It is unchanged if no other trial has started since.
	startedCount int
}

// getIsolationState requires the lock.
func (s *Scheduler) getIsolationState(task string) *isolationState {
	if s.isolation[task] == nil {
		s.isolation[task] = &isolationState{}
	}
	return s.isolation[task]
}

// listUnscopedChecks returns the names of the blocking command checks of taskID that have no scope.
func (s *Scheduler) listUnscopedChecks(taskID string) (names []string) {
	task := s.Local.Tasks[taskID]
	for i, spec := range slices.Concat(s.Local.Suite.Checks, task.Checks) {
		if spec.Command != nil && spec.Scope == "" && !spec.Invariant && !task.ChangesNothing && spec.IsBlocking() {
			names = append(names, spec.FormatTitle(i))
		}
	}
	return names
}

// filterUnscopedChecks returns the names of the unscoped checks that have state in record.
func (s *Scheduler) filterUnscopedChecks(record *evidence.Record, state evidence.State) []string {
	return slices.DeleteFunc(s.listUnscopedChecks(record.Task), func(name string) bool {
		return !slices.ContainsFunc(record.Checks, func(c evidence.Check) bool { return c.Name == name && c.State == state })
	})
}

// needsIsolationCheck reports whether task has unscoped checks, and an idle result to compare with.
func (s *Scheduler) needsIsolationCheck(task string) bool {
	idle := s.Directory.Run.Idle
	return idle != nil && len(s.listUnscopedChecks(task)) > 0 && !slices.Contains(idle.Passed, task)
}

// checkIsolationBeforeRerun tests whether an errored attempt that counts as safe to rerun wrote outside
// its workspace. If so, it stores and returns a revision that forbids the rerun.
func (s *Scheduler) checkIsolationBeforeRerun(ctx context.Context, errored *evidence.Record) (*evidence.Record, error) {
	if errored.Rerun != evidence.RerunSafe || s.Local.Suite.Rerun == suite.RerunSafe || !s.needsIsolationCheck(errored.Task) ||
		!execute.IsInterrupted(errored) && len(s.filterUnscopedChecks(errored, evidence.Verified)) == 0 {
		return nil, nil
	}
	shared, err := s.findSharedChecks(ctx, rundir.GetExecutionID(errored).TrialID)
	if err != nil || shared == nil {
		return nil, err
	}
	revised := errored.Clone()
	execute.SetRevision(revised, revised.Revision+1, execute.RevisionSource{Code: evidence.RevisionOther, Author: "evigate", Reason: problem.FormatReason(shared[0], sharedStateReason)})
	revised.Rerun = evidence.RerunUnsafe
	return revised, s.Directory.Ledger.Write(revised)
}

// checkIsolationBeforeTrial counts the new trial j as started, and sets j.priorProbe if j runs alone and needs a probe.
func (s *Scheduler) checkIsolationBeforeTrial(ctx context.Context, j *job) error {
	s.mu.Lock()
	s.startedCount++
	startedCount, isAlone := s.startedCount, s.GetConcurrency() == 1 && s.summary.Counts.Running == 0
	state := s.getIsolationState(j.Task)
	s.mu.Unlock()
	if !isAlone || !s.needsIsolationCheck(j.Task) {
		return nil
	}
	state.mu.Lock()
	defer state.mu.Unlock()
	if !s.hasSharedCheck.Load() && state.priorProbeCount > min(state.verifiedCount, probedTrialsPerTask-1) {
		return nil
	}
	state.priorProbeCount++
	if startedCount == 1 { // the first idle execution is its probe
		return nil
	}
	shared, err := s.findSharedChecks(ctx, rundir.TrialID{Task: j.Task, Trial: j.Trial})
	if err == nil {
		j.priorProbe = &priorProbe{sharedChecks: shared, startedCount: startedCount}
	}
	return err
}

// checkIsolationAfterTrial makes the checks of record unavailable that another trial's work may have passed.
func (s *Scheduler) checkIsolationAfterTrial(ctx context.Context, j *job, record *evidence.Record) error {
	if record.State() != evidence.Verified || !s.needsIsolationCheck(j.Task) {
		return nil
	}
	shared, err := s.findUnattributedChecks(ctx, j)
	for i := range record.Checks {
		if check := &record.Checks[i]; slices.Contains(shared, check.Name) {
			check.State, check.Reason = evidence.Unavailable, sharedStateReason
			s.Local.Verifier.UpdateOutcome(record)
		}
	}
	return err
}

// findUnattributedChecks returns the checks of the verified trial j that read state which another trial may have written.
func (s *Scheduler) findUnattributedChecks(ctx context.Context, j *job) ([]string, error) {
	s.mu.Lock()
	state, startedCount := s.getIsolationState(j.Task), s.startedCount
	s.mu.Unlock()
	state.mu.Lock()
	defer state.mu.Unlock()
	state.verifiedCount++
	switch prior := j.priorProbe; {
	case prior != nil && (prior.sharedChecks != nil || prior.startedCount == startedCount):
		return prior.sharedChecks, nil
	case startedCount == 1, state.verifiedCount > probedTrialsPerTask && !s.hasSharedCheck.Load():
		return nil, nil
	}
	shared, err := s.findSharedChecks(ctx, rundir.TrialID{Task: j.Task, Trial: j.Trial})
	if shared != nil && len(s.Variants) == 1 && len(s.Local.Tasks) == 1 { // the trial number may be what isolates the trials
		return s.findSharedChecks(ctx, rundir.TrialID{Task: j.Task, Trial: s.Local.Suite.Trials})
	}
	return shared, err
}

// findSharedChecks runs id with no agent again, and returns the unscoped checks that pass now and failed initially.
func (s *Scheduler) findSharedChecks(ctx context.Context, id rundir.TrialID) (names []string, err error) {
	record, err := s.executeIdle(context.WithoutCancel(ctx), id, int(s.probeCount.Add(1))) // like grading, it completes after cancellation
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range s.filterUnscopedChecks(record, evidence.Verified) {
		if record.State() == evidence.Verified || slices.Contains(s.getIsolationState(id.Task).initiallyFailed, name) {
			names = append(names, name)
			s.hasSharedCheck.Store(true)
		}
	}
	return names, nil
}
