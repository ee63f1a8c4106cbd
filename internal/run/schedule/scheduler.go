// Package schedule decides which execution starts next, and writes its start line and record. An
// [Allocator] selects the trials. The [Scheduler] adds concurrency limits, budgets, reruns, decisions
// and the idle executions.
package schedule

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/judge"
	"github.com/evigate/evigate/internal/run/execute"
	"github.com/evigate/evigate/internal/run/rundir"
	"github.com/evigate/evigate/internal/suite"
)

// capacityPollInterval is how often the scheduler checks whether workers have joined.
const capacityPollInterval = 20 * time.Millisecond

// Options configures a [Scheduler].
type Options struct {
	// Local supplies the suite and its profile. Executor runs the executions, on this machine or on workers.
	Local     *execute.Local
	Executor  execute.Executor
	Directory *rundir.Directory
	Allocator Allocator
	// Variants lists the variants that run.
	Variants []string
	// Jobs is the maximum number of concurrent trials.
	Jobs int
	// GetWorkerCapacity, if set, returns a further limit that changes as workers join and leave.
	GetWorkerCapacity func() int
	// Budget.Time counts from StartTime.
	Budget    suite.Budget
	StartTime time.Time
	// QueuedStartLines contains the start lines of the executions that an earlier coordinator gave to Executor.
	QueuedStartLines []*evidence.Record
	// Decisions continue waiting trials, with Author as their source.
	Decisions []Decision
	Author    string
	// KeepWorkspaces keeps the workspace of every trial, and not only of waiting ones.
	KeepWorkspaces bool
	// BeforeStart, if set, is called before each execution, from any goroutine. It may call [Scheduler.Stop].
	BeforeStart func()
	// Progress, if set, receives each change of the counts, from one goroutine at a time.
	Progress func(Counts)
}

// Counts describes the progress of a run, including the trials from before it was resumed.
type Counts struct {
	// Idle is true while the counts are those of the idle executions.
	Idle                                bool
	Planned, Running                    int
	Verified, Failed, Waiting, Unscored int
	USD                                 float64
}

// CountFinished returns the number of trials that have ended.
func (c Counts) CountFinished() int { return c.Verified + c.Failed + c.Waiting + c.Unscored }

func (c *Counts) addTrial(record *evidence.Record) {
	switch record.Standing() {
	case evidence.StandingPassed:
		c.Verified++
	case evidence.StandingFailed:
		c.Failed++
	case evidence.StandingWaiting:
		c.Waiting++
	default:
		c.Unscored++
	}
}

// Summary describes a run so far.
type Summary struct {
	Counts Counts
	// Stop is why the run started no further execution. Err is the first error, which also stops it.
	Stop *evidence.Stop
	Err  error
	// Errored contains the last attempt of each trial that ended with an infrastructure error.
	Errored []*evidence.Record
	// SkippedCount counts the trials that did not start because an errored trial locks their destination.
	SkippedCount int
	// UnpricedCount counts the scored executions that have no cost.
	UnpricedCount int
	// WaitingTask and TeardownError are the most recent of each, or empty.
	WaitingTask, TeardownError string
}

// Scheduler runs the trials of one run command.
type Scheduler struct {
	Options

	mu      sync.Mutex
	summary Summary
	// adoptedJobs are already in the queue. resumedJobs precede the allocator's trials.
	adoptedJobs, resumedJobs []*job
	// knownTrials contains the trials that had a ledger line when the run started.
	knownTrials map[rundir.TrialID]bool
	// startedCount counts those, and the trials that have started since.
	startedCount int
	// backoffUntil contains, by variant, the end of its Retry-After delay.
	backoffUntil map[string]time.Time
	// lockedResources contains the resource keys of each trial that is unsafe to rerun.
	lockedResources map[string]bool
	isolation       map[string]*isolationState // by task
	// probeCount numbers the probes of unscoped checks, and hasSharedCheck is true once one has passed.
	probeCount     atomic.Int64
	hasSharedCheck atomic.Bool
}

// New returns a scheduler. [Scheduler.MeasureIdle] needs only the Local, Executor, Directory and Jobs of options.
func New(options Options) *Scheduler {
	s := &Scheduler{
		Options: options, knownTrials: map[rundir.TrialID]bool{},
		backoffUntil: map[string]time.Time{}, lockedResources: map[string]bool{}, isolation: map[string]*isolationState{},
	}
	s.summary.Counts.Planned = s.Local.Suite.CountPlannedTrials() * len(s.Variants)
	if s.Progress == nil {
		s.Progress = func(Counts) {}
	}
	return s
}

// GetSummary returns the current summary.
func (s *Scheduler) GetSummary() Summary {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.summary
}

// updateState calls change with the lock held, and reports the counts.
func (s *Scheduler) updateState(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.Progress(s.summary.Counts)
}

// Stop lets no further execution start. It reports false if the run had already stopped.
func (s *Scheduler) Stop(reason *evidence.Stop) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.summary.Stop = cmp.Or(s.summary.Stop, reason)
	return s.summary.Stop == reason
}

// ReportError stops the run with err, unless err is nil.
func (s *Scheduler) ReportError(err error) {
	if err != nil {
		s.updateState(func() { s.summary.Err = cmp.Or(s.summary.Err, err) })
	}
}

// MayStart reports whether another execution may start, and otherwise records the reason.
func (s *Scheduler) MayStart(ctx context.Context) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.mayStartLocked(ctx)
}

func (s *Scheduler) mayStartLocked(ctx context.Context) bool {
	summary, budget := &s.summary, s.Budget
	switch {
	case summary.Err != nil || summary.Stop != nil || ctx.Err() != nil:
		return false
	case budget.USD > 0 && summary.Counts.USD >= budget.USD:
		summary.Stop = &evidence.Stop{Cause: "budget", Reason: fmt.Sprintf("$%.6g of the budget of $%.6g is spent", summary.Counts.USD, budget.USD)}
	case budget.Time > 0 && time.Since(s.StartTime) >= time.Duration(budget.Time):
		summary.Stop = &evidence.Stop{Cause: "budget", Reason: fmt.Sprintf("the budget of %s is used up", budget.Time)}
	case s.Allocator != nil:
		summary.Stop = s.Allocator.GetStopReason()
	}
	return summary.Stop == nil
}

// GetConcurrency returns the current limit on concurrent trials.
func (s *Scheduler) GetConcurrency() int {
	limit := s.Jobs
	if !s.Local.Profile.IsIsolated || s.hasSharedCheck.Load() {
		limit = 1
	}
	if s.GetWorkerCapacity != nil {
		limit = min(limit, s.GetWorkerCapacity())
	}
	return limit
}

// runJobs calls runJob for each of adopted, whatever the limits, and for each job from selectJob within
// the limits. selectJob runs with the lock held and has the contract of [Allocator.SelectTrial].
func (s *Scheduler) runJobs(ctx context.Context, adopted []*job, selectJob func(activeCount int) *job, runJob func(*job) error) {
	var workers sync.WaitGroup
	defer workers.Wait()
	var selected *job
	activeCount, slotFreed := len(adopted), make(chan struct{}, 1)
	// acquireJob returns the next job if it may start now. With no slot at all it still selects one,
	// so that a run without workers reaches its time budget.
	acquireJob := func(finishedCount int) (next *job, isDone bool) {
		s.mu.Lock()
		defer s.mu.Unlock()
		activeCount -= finishedCount
		concurrency := s.GetConcurrency()
		if selected == nil && activeCount < max(concurrency, 1) {
			selected = selectJob(activeCount)
		}
		hasJob := selected != nil && s.mayStartLocked(ctx)
		if hasJob && activeCount < concurrency {
			next, selected = selected, nil
			activeCount++
		}
		if finishedCount > 0 && activeCount < max(concurrency, 1) && len(slotFreed) == 0 {
			slotFreed <- struct{}{}
		}
		return next, !hasJob && activeCount == 0
	}
	startWorker := func(j *job) {
		workers.Go(func() {
			for ; j != nil; j, _ = acquireJob(1) {
				s.ReportError(runJob(j))
			}
			_ = s.Directory.Ledger.Sync() // so that no record waits for a slower worker; the last sync reports errors
		})
	}
	for _, j := range adopted {
		startWorker(j)
	}
	var capacityPoll <-chan time.Time
	if s.GetWorkerCapacity != nil {
		capacityPoll = time.Tick(capacityPollInterval)
	}
	for j, isDone := acquireJob(0); !isDone; j, isDone = acquireJob(0) {
		if j != nil {
			startWorker(j)
			continue
		}
		select {
		case <-slotFreed:
		case <-capacityPoll:
		}
	}
}

// countExecution adds one attempt to the summary. The caller holds the lock.
func (s *Scheduler) countExecution(record *evidence.Record) {
	s.summary.Counts.USD += computeTotalCost(record)
	if record.Cost == nil && record.Standing().Scored() {
		s.summary.UnpricedCount++
	}
	if record.ErrorCode == evidence.ErrorTeardown {
		s.summary.TeardownError = record.Error
	}
	s.Allocator.ObserveRecord(record)
}

// countTrial adds a trial to the summary. record is its last attempt in this run. The caller holds the lock.
func (s *Scheduler) countTrial(record *evidence.Record) {
	s.summary.Counts.addTrial(record)
	if execute.IsWaiting(record) {
		s.summary.WaitingTask = record.Task
	}
	if record.Status == evidence.InfraError {
		s.summary.Errored = append(s.summary.Errored, record)
	}
	if execute.IsRerunUnsafe(record) {
		// Its effects may still occur, and another trial's effects could be attributed to it.
		for _, key := range s.Local.ListResourceKeys(rundir.GetExecutionID(record).TrialID) {
			s.lockedResources[key] = true
		}
	}
}

// computeTotalCost returns the cost of the agent, the judges and the simulated user, in USD.
func computeTotalCost(record *evidence.Record) float64 {
	return cmp.Or(record.Cost, &evidence.Cost{}).USD + judge.SumCost(record)
}
