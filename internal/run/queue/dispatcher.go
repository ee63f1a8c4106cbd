package queue

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/judge"
	"github.com/evigate/evigate/internal/run/execute"
	"github.com/evigate/evigate/internal/run/filetree"
	"github.com/evigate/evigate/internal/run/queue/bundle"
	"github.com/evigate/evigate/internal/run/rundir"
)

// workerField is the record field that names the worker of an execution.
const workerField = "worker"

// Dispatcher is the [execute.Executor] that runs trials on workers. Call [Dispatcher.RegisterRun],
// then [Dispatcher.Start], and in any case [Dispatcher.Close].
type Dispatcher struct {
	Queue JobQueue
	// Local is in [execute.ModeCoordinate].
	Local          *execute.Local
	Directory      *rundir.Directory
	KeepWorkspaces bool
	// Logf is called from any goroutine.
	Logf func(format string, args ...any)

	queueRunID string
	// hasRunIDFile reports that the directory stores queueRunID, and may have unrecorded executions under it.
	hasRunIDFile bool
	mayStart     func(context.Context) bool
	// verdicts stores the verdicts of the workers' judges, for a regrade.
	verdicts *judge.VerdictCache
}

// RegisterRun publishes the suite, waits for a worker, and sets d.Local.Profile. It returns the start
// lines of the executions that an earlier coordinator left in the queue, and removes them from d.Directory.Trials.
func (d *Dispatcher) RegisterRun(ctx context.Context) (queuedStartLines []*evidence.Record, err error) {
	l, directory := d.Local, d.Directory
	earlierID, err := directory.ReadQueueRunID()
	if err != nil {
		return nil, err
	}
	spec := RunSpec{ID: rand.Text(), ReplacedID: earlierID, SuiteName: l.Masker.MaskString(l.Suite.Name), SuiteFile: filepath.Base(l.Suite.Path)}
	if unrecorded := directory.ListUnrecorded(); earlierID != "" && len(unrecorded) > 0 {
		spec.ID, spec.ReplacedID, spec.IsResumed, queuedStartLines = earlierID, "", true, unrecorded
		for _, line := range unrecorded {
			directory.DropLastLine(rundir.GetExecutionID(line).TrialID)
		}
	}
	spec.Bundle, err = packSuite(l.Suite, l.Masker, d.Logf)
	if err != nil {
		return nil, err
	}
	d.verdicts, err = judge.OpenVerdictCache(directory.Path)
	if err != nil {
		return nil, err
	}
	d.queueRunID, d.hasRunIDFile = spec.ID, spec.IsResumed
	profile, err := d.Queue.OpenRun(ctx, spec)
	if errors.Is(err, ErrUnknownRun) {
		return nil, directory.NewOrphanedJobsError("some of the run's executions are in another queue than this", "name the one that the run used")
	} else if err != nil {
		return nil, err
	}
	return queuedStartLines, json.Unmarshal(profile, &l.Profile)
}

// Start must precede the first execution, and follow the recovery of any that did not run in the queue.
// A queued job is withdrawn once mayStart returns false.
func (d *Dispatcher) Start(ctx context.Context, mayStart func(context.Context) bool) error {
	d.mayStart = mayStart
	if !d.hasRunIDFile {
		if err := d.Directory.WriteQueueRunID(d.queueRunID); err != nil {
			return err
		}
		d.hasRunIDFile = true
	}
	if d.Local.Profile.IsIsolated {
		return nil
	}
	var updates [][]byte
	for _, id := range d.Directory.ListTrialIDs() {
		for _, revisions := range d.Directory.Trials[id] {
			encoded, err := encodeRecord(revisions[len(revisions)-1])
			if err != nil {
				return err
			}
			updates = append(updates, encodeMessage(stateUpdate{Task: id.Task, Line: encoded.Line}))
		}
	}
	return d.Queue.PublishUpdates(context.WithoutCancel(ctx), updates...)
}

// MarkCollected lets Close delete the run from the queue. Call it when every execution has a durable record.
func (d *Dispatcher) MarkCollected() { d.hasRunIDFile = d.Directory.RemoveQueueRunID() != nil }

// Close deletes the run from the queue, unless a later coordinator may need its results.
func (d *Dispatcher) Close(ctx context.Context) {
	if d.verdicts == nil { // the run was never published
		return
	}
	_ = d.verdicts.Close() // a missing verdict is only a cache miss
	if !d.hasRunIDFile {
		d.Queue.DeleteRun(context.WithoutCancel(ctx))
	}
}

// Execute implements [execute.Executor]. It also collects an execution that an earlier coordinator queued.
func (d *Dispatcher) Execute(ctx context.Context, a execute.Assignment) (*execute.Result, error) {
	request, err := d.buildRequest(&a)
	if err != nil {
		return nil, err
	}
	name := a.FormatName()
	if a.Continuation != nil {
		name += "-" + strconv.Itoa(a.Continuation.Record.Revision)
	}
	report, err := d.Queue.ExecuteJob(ctx, name, encodeMessage(request), func() bool { return d.mayStart(ctx) })
	switch {
	case err != nil:
		return nil, err
	case report.Status == JobDone:
		return d.receiveResult(ctx, &a, report)
	case report.Status == JobWithdrawn && a.Idle:
		return nil, execute.ErrWithdrawn
	case report.Status == JobWithdrawn:
		return d.Local.NewUnstartedResult(&a), nil
	case !a.Idle:
		return d.recoverLostJob(ctx, &a, name, report)
	case a.Attempt+1 < execute.MaxWorkerLosses: // no agent ran
		a.Attempt++
		return d.Execute(ctx, a)
	}
	return nil, fmt.Errorf("%d workers were lost during the idle execution of task %q", execute.MaxWorkerLosses, a.Task)
}

func (d *Dispatcher) buildRequest(a *execute.Assignment) (*jobRequest, error) {
	request, c := &jobRequest{Assignment: *a, KeepWorkspace: d.KeepWorkspaces && !a.Idle}, a.Continuation
	if c == nil {
		return request, nil
	}
	waiting, err := encodeRecord(c.Record)
	request.Waiting, request.Decision = &waiting, d.Local.Masker.MaskString(c.Decision)
	if err == nil && c.Workspace != "" {
		var warning string
		request.Workspace, warning, err = packWorkspace(c.Workspace, d.Local.Masker)
		d.logWarning(a, warning)
	}
	return request, err
}

func (d *Dispatcher) logWarning(a *execute.Assignment, warning string) {
	if warning != "" {
		d.Logf("%s: %s.", a.TrialID, warning)
	}
}

// recoverLostJob has another worker build the record of a lost execution, because that requires effect lookups.
func (d *Dispatcher) recoverLostJob(ctx context.Context, a *execute.Assignment, name string, lost JobReport) (*execute.Result, error) {
	startLine, err := encodeRecord(d.Directory.LoadTranscript(a.StartLine))
	if err != nil {
		return nil, err
	}
	request := jobRequest{Assignment: *a, Failure: &workerFailure{StartLine: startLine}}
	_ = json.Unmarshal(lost.Data, &request.Failure.Checkpoint) // the worker may have saved none
	d.Logf("%s was interrupted: its worker, %s, is lost.", a.TrialID, lost.Worker)
	for n := 0; ; n++ {
		report, err := d.Queue.ExecuteJob(ctx, name+"-lost-"+strconv.Itoa(n), encodeMessage(request), func() bool { return true })
		switch {
		case err != nil:
			return nil, err
		case report.Status == JobDone:
			report.Worker = lost.Worker
			return d.receiveResult(ctx, a, report)
		case ctx.Err() != nil:
			return nil, fmt.Errorf("no worker is available to look up the effects of %s", a.TrialID)
		}
	}
}

// receiveResult decodes a worker's result, and stores its files where a local execution would.
func (d *Dispatcher) receiveResult(ctx context.Context, a *execute.Assignment, report JobReport) (*execute.Result, error) {
	message, record, err := decodeResult(report.Data, a.ExecutionID)
	if err == nil {
		err = d.verdicts.Add(message.Verdicts)
	}
	if err != nil {
		return nil, fmt.Errorf("the result of %s from %s cannot be used: %w", a.TrialID, report.Worker, err)
	}
	record.Extra = append(record.Extra, evidence.Field{Name: workerField, Value: encodeMessage(report.Worker)})
	for _, subject := range message.Subjects {
		if _, err := subject.Save(d.Directory.Path); err != nil {
			return nil, err
		}
	}
	d.logWarning(a, message.Warning)
	d.Local.Verifier.ApplyHistoryUpdate(a.Task, message.State)
	if !d.Local.Profile.IsIsolated {
		update := stateUpdate{Task: a.Task, State: message.State}
		if !a.Idle {
			update.Line = message.Record.Line
		}
		if err := d.Queue.PublishUpdates(context.WithoutCancel(ctx), encodeMessage(update)); err != nil {
			return nil, err
		}
	}
	result := &execute.Result{Record: record, Baseline: message.Baseline, RetryAfter: message.RetryAfter}
	if message.Workspace == nil {
		return result, nil
	}
	result.Workspace, err = d.Local.GetTempPath(a.ExecutionID)
	if err != nil {
		return nil, err
	}
	result.Cleanup = func() { _ = filetree.Remove(result.Workspace) } // it is in the system's temporary directory
	return result, bundle.Unpack(message.Workspace, result.Workspace)
}

// decodeResult returns an error unless data is a result of the execution expected.
func decodeResult(data []byte, expected rundir.ExecutionID) (message jobResult, record *evidence.Record, err error) {
	if err := json.Unmarshal(data, &message); err != nil {
		return message, nil, err
	}
	record, err = decodeRecord(message.Record)
	expected.Round = 0 // a record does not store it
	if err == nil && (record.Trial == nil || rundir.GetExecutionID(record) != expected) {
		err = errors.New("the record is that of another execution")
	}
	return message, record, err
}
