//go:build unix

package queue

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/run/execute"
	"github.com/evigate/evigate/internal/run/filetree"
	"github.com/evigate/evigate/internal/run/rundir"
	"github.com/evigate/evigate/internal/suite"
)

// memoryQueue is a [JobQueue] and an [execute.Lease] with one worker in this process.
type memoryQueue struct {
	worker *WorkerExecutor
	// nextReport, if set, replaces the next job's execution.
	nextReport *JobReport
	isDeleted  bool
}

func (q *memoryQueue) OpenRun(_ context.Context, spec RunSpec) (_ []byte, err error) {
	q.worker, err = OpenWorkerExecutor(spec.Bundle, spec.SuiteFile)
	if err != nil {
		return nil, err
	}
	return q.worker.EncodeProfile(), nil
}

func (q *memoryQueue) ExecuteJob(ctx context.Context, _ string, request []byte, _ func() bool) (JobReport, error) {
	if report := q.nextReport; report != nil {
		q.nextReport = nil
		return *report, nil
	}
	data, err := q.worker.ExecuteJob(ctx, request, q)
	return JobReport{Status: JobDone, Data: data, Worker: "worker-1"}, err
}

func (q *memoryQueue) DeleteRun(context.Context)                               { q.isDeleted = true }
func (*memoryQueue) GetCapacity() (int, int)                                   { return 1, 0 }
func (*memoryQueue) PublishUpdates(context.Context, ...[]byte) error           { return nil }
func (*memoryQueue) Confirm(context.Context) error                             { return nil }
func (*memoryQueue) SaveCheckpoint(context.Context, *execute.Checkpoint) error { return nil }

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startDispatcher returns a started dispatcher, and the assignment of its only trial. The agent waits
// for a decision, and then needs the file that it wrote before the wait.
func startDispatcher(t *testing.T) (*Dispatcher, *memoryQueue, execute.Assignment) {
	path := t.TempDir()
	for name, text := range map[string]string{
		suite.FileName: "tasks: [{id: t, allow_wait: true}]\nvariants: {a: {command: [sh, ./agent.sh]}}\nchecks: [{file: done}]\n",
		"agent.sh": `[ "$EVIGATE_DECISION" = approved ] && exec mv draft done
touch draft; echo '{"wait": {"owner": "ann", "decision": "ok?", "deadline": "2099-01-01T00:00:00Z", "resume": "draft"}}' >> "$EVIGATE_EVENTS"`,
	} {
		requireNoError(t, os.WriteFile(filepath.Join(path, name), []byte(text), 0o600))
	}
	s, err := suite.Load(path)
	requireNoError(t, err)
	directory, err := rundir.Open(t.TempDir())
	requireNoError(t, err)
	local, err := execute.Prepare(s, directory.Path, execute.ModeCoordinate)
	requireNoError(t, err)
	queue := &memoryQueue{}
	dispatcher := &Dispatcher{Queue: queue, Local: local, Directory: directory, Logf: t.Logf}
	_, err = dispatcher.RegisterRun(t.Context())
	requireNoError(t, err)
	t.Cleanup(func() {
		dispatcher.Close(t.Context())
		queue.worker.Close()
		local.Close()
		requireNoError(t, directory.Close())
	})
	requireNoError(t, dispatcher.Start(t.Context(), func(context.Context) bool { return true }))
	id := rundir.ExecutionID{Run: "run", TrialID: rundir.TrialID{Variant: "a", Task: "t"}}
	return dispatcher, queue, execute.Assignment{ExecutionID: id, StartLine: local.NewRecord(id).BuildStartLine()}
}

func TestWaitingWorkspaceIsSentBackWithTheDecision(t *testing.T) {
	dispatcher, _, assignment := startDispatcher(t)
	waiting, err := dispatcher.Execute(t.Context(), assignment)
	requireNoError(t, err)
	if !execute.IsWaiting(waiting.Record) || !filetree.Exists(filepath.Join(waiting.Workspace, "draft")) {
		t.Fatalf("expected a waiting record with its workspace, got %+v", waiting.Record)
	}
	assignment.Continuation = &execute.Continuation{Record: waiting.Record, Decision: "approved", Workspace: waiting.Workspace}
	result, err := dispatcher.Execute(t.Context(), assignment)
	requireNoError(t, err)
	if r := result.Record; r.State() != evidence.Verified || len(r.Extra) != 1 || string(r.Extra[0].Value) != `"worker-1"` {
		t.Errorf("expected a verified record from worker-1, got %+v", r)
	}
}

func TestUnfinishedJobIsSafeToRerunOnlyIfNoAgentStarted(t *testing.T) {
	dispatcher, queue, assignment := startDispatcher(t)
	for _, test := range []struct {
		report            JobReport
		isUnsafe          bool
		expectedCallCount int
	}{
		{JobReport{Status: JobWithdrawn}, false, 0},
		{JobReport{Status: JobLost, Data: encodeMessage(execute.Checkpoint{IsInSetup: true})}, false, 0},
		{JobReport{Status: JobLost}, true, 0},
		{JobReport{Status: JobLost, Data: encodeMessage(execute.Checkpoint{Events: "{}\n"})}, true, 0},
		{JobReport{Status: JobLost, Data: encodeMessage(execute.Checkpoint{Events: `{"tool_call": {"name": "pay"}}` + "\n", TracedTools: []string{"mail"}})}, true, 2},
	} {
		queue.nextReport = &test.report
		result, err := dispatcher.Execute(t.Context(), assignment)
		requireNoError(t, err)
		if r := result.Record; !execute.IsInterrupted(r) || execute.IsRerunUnsafe(r) != test.isUnsafe || len(r.ToolCalls) != test.expectedCallCount {
			t.Errorf("%s job with checkpoint %s: got %+v", test.report.Status, test.report.Data, r)
		}
	}
}

func TestResultOfAnotherExecutionIsRejected(t *testing.T) {
	dispatcher, queue, assignment := startDispatcher(t)
	encoded, err := encodeRecord(dispatcher.Local.NewRecord(assignment.ExecutionID))
	requireNoError(t, err)
	queue.nextReport = &JobReport{Status: JobDone, Data: encodeMessage(jobResult{Record: encoded})}
	assignment.Attempt++
	if _, err := dispatcher.Execute(t.Context(), assignment); err == nil || !strings.Contains(err.Error(), "another execution") {
		t.Errorf("got %v", err)
	}
}

func TestRunIsDeletedOnlyAfterItsResultsAreCollected(t *testing.T) {
	for _, isCollected := range []bool{false, true} {
		dispatcher, queue, _ := startDispatcher(t)
		if isCollected {
			dispatcher.MarkCollected()
		}
		dispatcher.Close(t.Context())
		if id, _ := dispatcher.Directory.ReadQueueRunID(); queue.isDeleted != isCollected || (id == "") != isCollected {
			t.Errorf("collected %v: deleted %v, stored id %q", isCollected, queue.isDeleted, id)
		}
	}
}
