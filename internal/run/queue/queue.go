// Package queue implements the protocol between a run's coordinator and its workers. A [Dispatcher]
// sends each execution through a [JobQueue] to a [WorkerExecutor]. Both sides are the same version of
// evigate, and everything is masked before it is sent.
package queue

import (
	"context"
	"errors"
)

// JobQueue transports the jobs of one run to workers, and their results back. It parses neither.
type JobQueue interface {
	// OpenRun publishes spec, and waits for the [WorkerExecutor.EncodeProfile] of a worker that accepts it.
	OpenRun(ctx context.Context, spec RunSpec) (profile []byte, err error)
	// GetCapacity returns the number of executions that the workers can run now, and the number of further
	// jobs that must be queued so that no slot waits for one.
	GetCapacity() (slotCount, prefetchCount int)
	// ExecuteJob runs request at most once per name and RunSpec.ID, however often and from whichever process
	// it is called, and waits until the job ends. A job that has not started is withdrawn when ctx ends or
	// shouldStart returns false. A running job is canceled with ctx.
	ExecuteJob(ctx context.Context, name string, request []byte, shouldStart func() bool) (JobReport, error)
	// PublishUpdates delivers updates to [WorkerExecutor.ApplyUpdate] on each worker, before any later job.
	PublishUpdates(ctx context.Context, updates ...[]byte) error
	// DeleteRun deletes everything that is stored under the RunSpec.ID.
	DeleteRun(ctx context.Context)
}

// RunSpec is a suite for workers to run.
type RunSpec struct {
	// ID is the key of the run's jobs and results. ReplacedID, if set, is an earlier ID that is no longer needed.
	ID, ReplacedID string
	// IsResumed reports that an earlier process has used ID.
	IsResumed bool
	// SuiteFile is the name of the suite's file in Bundle.
	SuiteName, SuiteFile string
	Bundle               []byte
}

// ErrUnknownRun is returned by [JobQueue.OpenRun] for a resumed ID that the queue does not have.
var ErrUnknownRun = errors.New("the queue does not contain the run")

// JobStatus is the final state of a job.
type JobStatus string

// The job statuses.
const (
	JobDone      JobStatus = "done"
	JobLost      JobStatus = "lost"      // it started, and no result will be accepted
	JobWithdrawn JobStatus = "withdrawn" // it never started
)

// JobReport describes a job that has ended.
type JobReport struct {
	Status JobStatus
	// Data is the worker's result, or the JSON of the last checkpoint of a lost job.
	Data   []byte
	Worker string
}
