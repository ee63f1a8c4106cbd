package queue

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/evigate/evigate/internal/fingerprint"
	"github.com/evigate/evigate/internal/judge/label"
	"github.com/evigate/evigate/internal/run/execute"
	"github.com/evigate/evigate/internal/run/filetree"
	"github.com/evigate/evigate/internal/run/queue/bundle"
	"github.com/evigate/evigate/internal/suite"
)

// WorkerExecutor runs the trials of one suite bundle on a worker.
type WorkerExecutor struct {
	local     *execute.Local
	directory string
}

// ErrNotStarted is wrapped by an error of [WorkerExecutor.ExecuteJob] that occurred before anything ran.
// Another worker may be able to run the job.
var ErrNotStarted = errors.New("cannot start a trial")

// OpenWorkerExecutor unpacks suiteBundle and prepares its suiteFile, with this machine's environment and
// programs. Its errors contain no secret. The caller must Close the result.
func OpenWorkerExecutor(suiteBundle []byte, suiteFile string) (_ *WorkerExecutor, err error) {
	directory, err := os.MkdirTemp("", execute.WorkerDirectoryPrefix)
	if err != nil {
		return nil, err
	}
	// The nesting makes a relative path that leaves the suite's directory find nothing, and not other programs' files.
	suiteDirectory := filepath.Join(filetree.ResolvePath(directory), "sent", "to", "worker", "suite")
	defer func() {
		if err != nil {
			_ = filetree.Remove(directory)
			err = errors.New(strings.ReplaceAll(err.Error(), suiteDirectory+string(filepath.Separator), ""))
		}
	}()
	if err := bundle.Unpack(suiteBundle, suiteDirectory); err != nil {
		return nil, err
	}
	s, err := suite.Load(filepath.Join(suiteDirectory, filepath.Base(suiteFile)))
	if err != nil { // the coordinator loaded it without error
		return nil, fmt.Errorf("%w (workers receive only the suite's directory, without the paths in %s)", err, filetree.IgnoreFile)
	}
	runDirectory := filepath.Join(directory, "run")
	if err := os.Mkdir(runDirectory, 0o700); err != nil { // the sandbox hides only what exists when a command starts
		return nil, err
	}
	local, err := execute.Prepare(s, runDirectory, execute.ModeRun)
	if err != nil {
		return nil, err
	}
	local.Profile.ResourceKeys = local.NumberResourceKeys()
	return &WorkerExecutor{local: local, directory: directory}, nil
}

// ExcludeQueueCredentials is [execute.Local.ExcludeQueueCredentials]. Call it before the first job.
func (w *WorkerExecutor) ExcludeQueueCredentials(queueURL string) {
	w.local.ExcludeQueueCredentials(queueURL)
}

// Close removes the executor's files. No job may be running.
func (w *WorkerExecutor) Close() {
	w.local.Close()
	_ = filetree.Remove(w.directory) // it is in the system's temporary directory
}

// EncodeProfile returns JSON that is equal on any two workers that would run the same trials.
func (w *WorkerExecutor) EncodeProfile() []byte { return encodeMessage(w.local.Profile) }

// DescribeProfileDifference names what differs between this worker's profile and the encoded profile other.
func (w *WorkerExecutor) DescribeProfileDifference(other []byte) string {
	var profile execute.Profile
	_ = json.Unmarshal(other, &profile) // an invalid profile has no manifests
	for _, variant := range slices.Sorted(maps.Keys(profile.Manifests)) {
		var names []string
		for _, change := range fingerprint.Diff(profile.Manifests[variant], w.local.Profile.Manifests[variant]) {
			names = append(names, change.Name)
		}
		if names != nil {
			return fmt.Sprintf("%s of variant %q", strings.Join(names[:min(len(names), 5)], ", "), variant)
		}
	}
	if profile.IsSandboxed != w.local.Profile.IsSandboxed {
		return "whether a sandbox is available"
	}
	return "the hashes of the checks or tasks"
}

// NeedsUpdates reports whether every published update must be applied before the next job.
func (w *WorkerExecutor) NeedsUpdates() bool { return !w.local.Profile.IsIsolated }

// ApplyUpdate merges another worker's destination state into the verifier.
func (w *WorkerExecutor) ApplyUpdate(data []byte) error {
	var update stateUpdate
	if err := json.Unmarshal(data, &update); err != nil {
		return err
	}
	w.local.Verifier.ApplyHistoryUpdate(update.Task, update.State)
	if update.Line == "" {
		return nil
	}
	record, err := decodeRecord(encodedRecord{Line: update.Line})
	if err == nil {
		w.local.AddToHistory(record)
	}
	return err
}

// ExecuteJob runs the job in data and returns its encoded result. When ctx ends, it stops the agent and
// returns an interrupted record.
func (w *WorkerExecutor) ExecuteJob(ctx context.Context, data []byte, lease execute.Lease) ([]byte, error) {
	var request jobRequest
	var result *execute.Result
	err := json.Unmarshal(data, &request)
	if err == nil {
		result, err = w.executeRequest(ctx, &request, lease)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotStarted, w.local.MaskError(err))
	}
	defer result.Release()
	return w.encodeResult(result, request.KeepWorkspace)
}

func (w *WorkerExecutor) executeRequest(ctx context.Context, request *jobRequest, lease execute.Lease) (_ *execute.Result, err error) {
	a := request.Assignment
	a.Lease = lease
	if failure := request.Failure; failure != nil {
		a.StartLine, err = decodeRecord(failure.StartLine)
		if err != nil {
			return nil, err
		}
		return w.local.RecoverLostExecution(context.WithoutCancel(ctx), a, &failure.Checkpoint)
	}
	if request.Waiting != nil {
		a.Continuation = &execute.Continuation{Decision: request.Decision}
		a.Continuation.Record, err = decodeRecord(*request.Waiting)
	}
	if err == nil && request.Waiting != nil && request.Workspace != nil {
		a.Continuation.Workspace = filepath.Join(w.local.RunDirectory, a.FormatName()) // which the sandbox hides
		defer func() { _ = filetree.Remove(a.Continuation.Workspace) }()
		err = bundle.Unpack(request.Workspace, a.Continuation.Workspace)
	}
	if err != nil {
		return nil, err
	}
	return w.local.Execute(ctx, a)
}

// encodeResult returns an error only for the record. An error in what accompanies it becomes a warning.
func (w *WorkerExecutor) encodeResult(result *execute.Result, keepWorkspace bool) ([]byte, error) {
	l, record := w.local, result.Record
	encoded, err := encodeRecord(record)
	if err != nil {
		return nil, err
	}
	message := jobResult{Record: encoded, Baseline: result.Baseline, RetryAfter: result.RetryAfter, State: l.Verifier.ExportHistory(record.Task), Verdicts: l.Judges.DrainVerdicts()}
	l.Masker.MaskValue(&message.State)
	for _, item := range slices.CompactFunc(label.ListItems(record), func(a, b label.Item) bool { return a.Subject == b.Subject }) {
		if subject, err := label.LoadSubject(l.RunDirectory, item.Subject); err != nil {
			message.Warning = err.Error()
		} else {
			message.Subjects = append(message.Subjects, subject)
		}
	}
	if result.Workspace != "" && (keepWorkspace || execute.IsWaiting(record)) {
		message.Workspace, message.Warning, err = packWorkspace(result.Workspace, result.SelectWorkspaceMasker(l.Masker))
		if err != nil {
			message.Warning = workspaceNotKept + err.Error()
		}
	}
	message.Warning = l.Masker.MaskString(message.Warning)
	return encodeMessage(message), nil
}
