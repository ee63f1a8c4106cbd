package schedule

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/config"
	"github.com/evigate/evigate/internal/run/execute"
	"github.com/evigate/evigate/internal/run/rundir"
	"github.com/evigate/evigate/internal/suite"
)

// prepareSuite prepares a suite with the tasks 0 to taskCount-1 and the variant a.
func prepareSuite(t *testing.T, taskCount, trialCount int) *execute.Local {
	var tasks strings.Builder
	for i := range taskCount {
		fmt.Fprintf(&tasks, "{id: %d}, ", i)
	}
	path := filepath.Join(t.TempDir(), suite.FileName)
	text := fmt.Sprintf("tasks: [%s]\ntrials: %d\nvariants: {a: {command: [agent]}}\nchecks: [{file: done}]\ngates: {task_success: {min: 0.8}}\n", &tasks, trialCount)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	s, err := suite.Load(path)
	if err != nil {
		t.Fatal(err)
	}
	local, err := execute.Prepare(s, "", execute.ModeGrade)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(local.Close)
	return local
}

// fakeExecutor returns verified records, after passing each to modify.
type fakeExecutor struct {
	local  *execute.Local
	modify func(*evidence.Record)

	mu         sync.Mutex
	executions []string // TASK#TRIAL.ATTEMPT
}

func (f *fakeExecutor) Execute(_ context.Context, a execute.Assignment) (*execute.Result, error) {
	f.mu.Lock()
	f.executions = append(f.executions, fmt.Sprintf("%s#%d.%d", a.Task, a.Trial, a.Attempt))
	f.mu.Unlock()
	record := f.local.NewRecord(a.ExecutionID)
	record.Claim, record.Outcome = evidence.Done, &evidence.Outcome{State: evidence.Verified}
	if f.modify != nil {
		f.modify(record)
	}
	return &execute.Result{Record: record}, nil
}

// runScheduler runs or resumes the run in path. The default allocator is a [FixedAllocator].
func runScheduler(t *testing.T, path string, executor *fakeExecutor, options Options) Summary {
	directory, err := rundir.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer directory.Close()
	local := executor.local
	if directory.Run.Run == "" {
		directory.Run = evidence.Run{Run: "run", SuiteHash: "hash", Environment: map[string]string{}, Variants: []evidence.RunVariant{{Name: "a", Planned: local.Suite.CountPlannedTrials()}}}
		if err := cmp.Or(local.DescribeGrading(&directory.Run, directory, local.Suite.Policy), directory.Ledger.Append(&directory.Run)); err != nil {
			t.Fatal(err)
		}
	}
	options.Local, options.Executor, options.Directory, options.Variants = local, executor, directory, local.Suite.Order
	options.Jobs = max(options.Jobs, 1)
	if options.Allocator == nil {
		options.Allocator = NewFixedAllocator(local.Suite, local.Suite.Order, nil)
	}
	scheduler := New(options)
	if err := scheduler.LoadStoredTrials(); err != nil {
		t.Fatal(err)
	}
	scheduler.RunTrials(t.Context())
	summary := scheduler.GetSummary()
	if summary.Err != nil {
		t.Fatal(summary.Err)
	}
	return summary
}

func (f *fakeExecutor) expectExecutions(t *testing.T, expected string) {
	t.Helper()
	if actual := strings.Join(f.executions, " "); actual != expected {
		t.Errorf("executions = %s, expected %s", actual, expected)
	}
}

func TestFixedAllocatorRunsPriorityTasksFirst(t *testing.T) {
	executor := &fakeExecutor{local: prepareSuite(t, 3, 2)}
	runScheduler(t, t.TempDir(), executor, Options{Allocator: NewFixedAllocator(executor.local.Suite, []string{"a"}, map[string]float64{"2": 0.5})})
	executor.expectExecutions(t, "2#0.0 2#1.0 0#0.0 1#0.0 0#1.0 1#1.0")
}

func TestResumeAfterBudgetRunsOnlyRemainingTrials(t *testing.T) {
	path := t.TempDir()
	executor := &fakeExecutor{local: prepareSuite(t, 4, 1), modify: func(r *evidence.Record) { r.Cost = &evidence.Cost{USD: 1} }}
	if summary := runScheduler(t, path, executor, Options{Budget: suite.Budget{USD: 2}}); summary.Stop == nil || summary.Counts.Verified != 2 {
		t.Errorf("expected a stop after 2 trials, got %+v", summary)
	}
	// The last trial reaches this budget, which stops nothing.
	if summary := runScheduler(t, path, executor, Options{Budget: suite.Budget{USD: 4}}); summary.Stop != nil || summary.Counts.USD != 4 {
		t.Errorf("expected a complete run for $4, got %+v", summary)
	}
	executor.expectExecutions(t, "0#0.0 1#0.0 2#0.0 3#0.0")
}

func TestOnlySafeErrorIsRerunAndOnlyOnce(t *testing.T) {
	executor := &fakeExecutor{local: prepareSuite(t, 2, 1), modify: func(r *evidence.Record) {
		r.Status, r.Outcome, r.Claim, r.Rerun = evidence.InfraError, nil, "", evidence.RerunUnsafe
		if r.Task == "0" {
			r.Rerun = evidence.RerunSafe
		}
	}}
	path := t.TempDir()
	for range 2 { // a resume adds no attempt
		if summary := runScheduler(t, path, executor, Options{}); len(summary.Errored) != 2 {
			t.Errorf("expected 2 errored trials, got %+v", summary)
		}
	}
	executor.expectExecutions(t, "0#0.0 0#0.1 1#0.0")
}

// retestAllocator runs one trial of each task, waits for all, and then repeats the failed tasks.
type retestAllocator struct {
	FixedAllocator
	retests []rundir.TrialID
}

func (a *retestAllocator) SelectTrial(activeCount int) (rundir.TrialID, bool) {
	if len(a.remaining) == 0 && activeCount == 0 {
		a.remaining, a.retests = a.retests, nil
	}
	return a.FixedAllocator.SelectTrial(activeCount)
}

func (a *retestAllocator) ObserveRecord(record *evidence.Record) {
	if *record.Trial == 0 && record.State() == evidence.Failed {
		a.retests = append(a.retests, rundir.TrialID{Variant: "a", Task: record.Task, Trial: 1})
	}
}

func TestAllocatorCanReactToResultsWithFullConcurrency(t *testing.T) {
	var retests sync.WaitGroup
	retests.Add(2)
	executor := &fakeExecutor{local: prepareSuite(t, 4, 2), modify: func(r *evidence.Record) {
		if *r.Trial == 1 { // deadlocks unless both retests run at once
			retests.Done()
			retests.Wait()
		} else if r.Task >= "2" {
			r.Outcome.State = evidence.Failed
		}
	}}
	allocator := &retestAllocator{FixedAllocator: *NewFixedAllocator(executor.local.Suite, []string{"a"}, nil)}
	allocator.remaining = allocator.remaining[:4]
	runScheduler(t, t.TempDir(), executor, Options{Allocator: allocator, Jobs: 3})
	slices.Sort(executor.executions)
	executor.expectExecutions(t, "0#0.0 1#0.0 2#0.0 2#1.0 3#0.0 3#1.0")
}

func TestTimeBudgetEndsRunWithoutWorkers(t *testing.T) {
	executor := &fakeExecutor{local: prepareSuite(t, 1, 1)}
	options := Options{GetWorkerCapacity: func() int { return 0 }, StartTime: time.Now(), Budget: suite.Budget{Time: config.Duration(30 * time.Millisecond)}}
	if summary := runScheduler(t, t.TempDir(), executor, options); summary.Stop == nil || summary.Stop.Cause != "budget" {
		t.Errorf("expected a budget stop, got %+v", summary)
	}
	executor.expectExecutions(t, "")
}
