// Package run runs the trials of a suite into a run directory. It starts or resumes the run, connects a
// scheduler to an executor, and stops if an agent changes. It computes no verdict: the gate does, from
// the ledger alone.
package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/run/execute"
	"github.com/evigate/evigate/internal/run/queue"
	"github.com/evigate/evigate/internal/run/rundir"
	"github.com/evigate/evigate/internal/run/schedule"
	"github.com/evigate/evigate/internal/suite"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/metric"
)

// maxQueueJobs limits the concurrent trials in a queue, however many slots its workers have.
const maxQueueJobs = 10_000

// Options configures [RunTrials].
type Options struct {
	// Resume continues the run in the directory, which otherwise must contain none.
	Resume bool
	// Rerun, with Resume, gives each errored trial another attempt, unless its destination shows the outcome.
	Rerun bool
	// ResumeCommand is the command line that continues this run, for messages.
	ResumeCommand string
	// Policy and Interval are those of the run's verdict.
	Policy   gate.Policy
	Interval metric.Method
	// Variants, if not empty, lists the only variants to run, in addition to the baseline.
	Variants []string
	// Jobs and the fields of Budget override the suite's if they are not zero.
	Jobs   int
	Budget suite.Budget
	// StopEarly ends the run once it can no longer pass. History, the path of an earlier run, then
	// moves the tasks with the most failures in that run to the front.
	StopEarly bool
	History   string
	// KeepWorkspaces, Decisions, Author and Progress are as in [schedule.Options].
	KeepWorkspaces bool
	Decisions      []schedule.Decision
	Author         string
	Progress       func(schedule.Counts)
	// Queue, if set, runs the trials on workers, and requires [execute.ModeCoordinate]. Jobs, or the
	// suite's, is then a limit for all workers together.
	Queue queue.JobQueue
	// Logf receives each message for the user, from any goroutine. It must mask secrets.
	Logf func(format string, args ...any)
}

// runner is the state of one call of [RunTrials].
type runner struct {
	Options
	local            *execute.Local
	startTime        time.Time
	directory        *rundir.Directory
	dispatcher       *queue.Dispatcher // nil without a queue
	queuedStartLines []*evidence.Record
	scheduler        *schedule.Scheduler
	identity         identityMonitor
	integrity        integrityState
}

// newRunner resolves the defaults of options.
func newRunner(local *execute.Local, options Options) (*runner, error) {
	s, baseline := local.Suite, options.Policy.Baseline
	for _, name := range append(slices.Clone(options.Variants), baseline) {
		if name != "" && !slices.Contains(s.Order, name) {
			return nil, problem.New(fmt.Sprintf("the suite has no variant %q", name), problem.SuggestName(name, s.Order))
		}
	}
	r := &runner{Options: options, local: local, startTime: time.Now()}
	r.Variants = slices.DeleteFunc(slices.Clone(s.Order), func(name string) bool {
		return len(options.Variants) > 0 && name != baseline && !slices.Contains(options.Variants, name)
	})
	r.Budget = suite.Budget{USD: cmp.Or(r.Budget.USD, s.Budget.USD), Time: cmp.Or(r.Budget.Time, s.Budget.Time)}
	r.Jobs = cmp.Or(r.Jobs, local.GetDefaultJobs(), maxQueueJobs) // a coordinator has no profile yet, and so only the suite's default
	return r, nil
}

// DescribePlan logs what [RunTrials] would do with options, and runs nothing.
func DescribePlan(local *execute.Local, options Options) error {
	r, err := newRunner(local, options)
	if err != nil {
		return err
	}
	r.Logf("%s is valid: %s.", local.Suite.Name, r.formatSize())
	r.logWarnings()
	return nil
}

// RunTrials runs the suite's trials and appends their evidence to the ledger in local.RunDirectory. It
// returns [execute.ErrInterrupted] if ctx ends before the last trial does.
func RunTrials(ctx context.Context, local *execute.Local, options Options) (err error) { //nolint:revive // Run is the verb, not the package name
	r, err := newRunner(local, options)
	if err != nil {
		return err
	}
	allocator, err := r.buildAllocator()
	if err != nil {
		return err
	}
	r.directory, err = rundir.Open(local.RunDirectory)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, r.directory.Close()) }()
	if r.Queue != nil {
		r.dispatcher = &queue.Dispatcher{Queue: r.Queue, Local: local, Directory: r.directory, KeepWorkspaces: r.KeepWorkspaces, Logf: r.Logf}
		defer r.dispatcher.Close(ctx)
	}
	if err := r.startIntegrityMonitor(); err != nil {
		return err
	}
	if err := r.openRun(ctx); err != nil {
		return err
	}
	defer func() { err = cmp.Or(r.finishIntegrityMonitor(), err) }()
	if err := r.startScheduler(ctx, allocator); err != nil {
		return err
	}
	r.logStart()
	if err := r.runIdleExecutions(ctx); err != nil {
		return err
	}
	if len(r.directory.Trials) == 0 {
		r.rescanAgents(scanBeforeTrials)
	}
	if r.integrity.files != nil {
		r.integrity.files.IgnoreChanges()
	}
	r.scheduler.RunTrials(ctx)
	return r.finishRun(ctx)
}

func (r *runner) buildAllocator() (_ schedule.Allocator, err error) {
	var failureRates map[string]float64
	if r.StopEarly && r.History != "" {
		failureRates, err = schedule.LoadFailureRates(r.History)
	}
	allocator := schedule.NewFixedAllocator(r.local.Suite, r.Variants, failureRates)
	if r.StopEarly {
		return schedule.NewStopEarlyAllocator(allocator, r.local.Suite, r.Variants, r.Policy, r.Interval), err
	}
	return allocator, nil
}

func (r *runner) startScheduler(ctx context.Context, allocator schedule.Allocator) error {
	options := schedule.Options{
		Local: r.local, Executor: r.local, Directory: r.directory, Allocator: allocator, Variants: r.Variants,
		Jobs: r.Jobs, Budget: r.Budget, StartTime: r.startTime, QueuedStartLines: r.queuedStartLines,
		Decisions: r.Decisions, Author: r.Author, KeepWorkspaces: r.KeepWorkspaces, Progress: r.Progress,
		BeforeStart: func() { r.pollAgents(); r.pollIntegrity() },
	}
	if r.Queue != nil {
		options.Executor, options.GetWorkerCapacity = r.dispatcher, r.getWorkerCapacity
	}
	r.scheduler = schedule.New(options)
	if err := r.scheduler.LoadStoredTrials(); err != nil {
		return err
	}
	if err := errors.Join(r.startIdentityMonitor(), r.local.WriteSessionFile(r.directory)); err != nil || r.Queue == nil {
		return err
	}
	return r.dispatcher.Start(ctx, r.scheduler.MayStart)
}

func (r *runner) getWorkerCapacity() int {
	slotCount, prefetchCount := r.Queue.GetCapacity()
	if r.Budget.USD > 0 || r.StopEarly { // the next result may stop the run
		return slotCount
	}
	return slotCount + prefetchCount
}

func (r *runner) needsIdleExecutions() bool {
	isEnabled := r.local.Suite.Idle
	return (isEnabled == nil || *isEnabled) && r.directory.Run.Idle == nil
}

// runIdleExecutions runs each task with no agent, before any agent has changed a destination.
func (r *runner) runIdleExecutions(ctx context.Context) error {
	if !r.needsIdleExecutions() {
		return nil
	}
	idle, unavailableReason := r.scheduler.MeasureIdle(ctx)
	if idle == nil {
		return nil // the same cause stops the trials
	}
	if count := len(idle.Passed); count > 0 {
		r.Logf("An agent that does nothing passes %s: %s.", textfmt.Pluralize(count, "task"), textfmt.JoinFirst(idle.Passed, 5, count))
	}
	if idle.Unavailable > 0 {
		r.Logf("With no agent, %s had no verdict; %s", textfmt.Pluralize(idle.Unavailable, "task"), unavailableReason)
	}
	return r.directory.AppendRunLine(&evidence.Run{Idle: idle})
}

// finishRun makes every record durable, and then removes the state that recovery would need.
func (r *runner) finishRun(ctx context.Context) error {
	summary := r.scheduler.GetSummary()
	err := summary.Err
	if err == nil {
		err = r.stopIdentityMonitor()
	}
	if err != nil {
		return fmt.Errorf("the run cannot continue: %w; fix that, then add --resume", err)
	}
	if summary.Stop != nil {
		err = r.directory.AppendRunLine(&evidence.Run{Stop: summary.Stop})
	}
	if err := cmp.Or(err, r.directory.Ledger.Sync()); err != nil {
		return err
	}
	r.local.RemoveSessionFile(r.directory)
	if r.Queue != nil {
		r.dispatcher.MarkCollected()
	}
	if ctx.Err() != nil {
		return execute.ErrInterrupted
	}
	r.logAdvice(&summary)
	return nil
}
