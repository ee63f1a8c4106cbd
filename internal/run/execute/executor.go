// Package execute runs one execution, from its workspace to its record: setup, the baseline snapshots,
// the agent, the checks and teardown. It also builds the record of an execution whose process crashed.
package execute

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/run/filetree"
	"github.com/evigate/evigate/internal/run/rundir"
	"github.com/evigate/evigate/internal/secret"
)

// Executor executes trials. It is safe for concurrent use.
type Executor interface {
	// Execute runs the assignment at most once. When ctx ends, it stops the agent and returns an
	// interrupted record. An error stops the run, and a later run recovers the execution as interrupted.
	Execute(ctx context.Context, assignment Assignment) (*Result, error)
}

var (
	// ErrInterrupted reports that the context of a run, regrade or reconcile ended before it finished.
	ErrInterrupted = errors.New("the run was interrupted")
	// ErrWithdrawn is returned by an [Executor] for an idle execution that did not start because the run stopped.
	ErrWithdrawn = errors.New("the execution was withdrawn")
)

// MaxWorkerLosses limits how often one trial may lose its worker in one run command, because the trial may be the cause.
const MaxWorkerLosses = 3

// Assignment describes one execution.
type Assignment struct {
	rundir.ExecutionID
	// Idle runs every stage except the agent, and needs no Variant.
	Idle bool `json:"idle,omitzero"`
	// Baseline contains the destination snapshots from before an earlier attempt, which may have changed them.
	Baseline json.RawMessage `json:"baseline,omitzero"`

	// Continuation is set if a waiting execution receives its decision.
	Continuation *Continuation `json:"-"`
	// StartLine is the ledger line that marks the execution as started.
	StartLine *evidence.Record `json:"-"`
	// Lease is set on a worker.
	Lease Lease `json:"-"`
}

// Continuation is a waiting execution and the decision that it waited for.
type Continuation struct {
	Record   *evidence.Record
	Decision string
	// Workspace is the kept workspace of the waiting execution, or empty.
	Workspace string
}

// Result is the output of an execution.
type Result struct {
	// Record is masked and within the ledger's limits. Its Messages are the transcript.
	Record *evidence.Record
	// Baseline contains the destination snapshots from before the agent, for a later attempt or reconcile.
	Baseline json.RawMessage
	// RetryAfter is the delay that the agent requested before the next call.
	RetryAfter time.Duration
	// Workspace is the execution's workspace on this machine, or empty.
	Workspace string
	// Cleanup, if set, removes the execution's temporary files. See [Result.Release].
	Cleanup func()

	masker *secret.Masker // if set, it also knows the secrets that were found in Record
}

// Release removes the execution's temporary files. Call it after the record is stored: until then
// they are the only evidence of the execution.
func (r *Result) Release() {
	if r.Cleanup != nil {
		r.Cleanup()
	}
}

// SelectWorkspaceMasker returns the masker for the result's kept workspace. An execution that will be continued
// or reconciled keeps the secrets that it obtained itself, such as a session token, since it still needs them.
func (r *Result) SelectWorkspaceMasker(suiteMasker *secret.Masker) *secret.Masker {
	if r.masker == nil || IsWaiting(r.Record) || r.Record.Status == evidence.InfraError {
		return suiteMasker
	}
	return r.masker
}

// StoreResult writes the record of result to directory, with the files that a later command needs: the
// baseline of an unresolved execution, and the workspace of a waiting one. keepWorkspace keeps both in any case.
func (l *Local) StoreResult(directory *rundir.Directory, result *Result, keepWorkspace bool) error {
	record, id := result.Record, rundir.GetExecutionID(result.Record)
	var err error
	if result.Baseline != nil && (keepWorkspace || isUnresolved(record)) {
		err = directory.WriteBaseline(id, result.Baseline)
	}
	if err == nil && result.Workspace != "" && (keepWorkspace || IsWaiting(record)) {
		err = errors.Join(filetree.MaskFiles(result.Workspace, result.SelectWorkspaceMasker(l.Masker)), directory.SaveWorkspace(id, result.Workspace))
	}
	if err == nil {
		err = directory.WriteRecord(record)
	}
	if err != nil {
		l.writeFallbackRecord(id, record)
	}
	return err
}
