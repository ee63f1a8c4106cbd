package execute

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/ledgercodec"
	"github.com/evigate/evigate/internal/proc"
	"github.com/evigate/evigate/internal/run/filetree"
	"github.com/evigate/evigate/internal/run/rundir"
	"github.com/evigate/evigate/internal/suite"
)

// sessionFile, in a run directory, contains the [session] of the process that is running its trials.
const sessionFile = "session.json"

// session lets the next process find the processes and files that a crash left.
type session struct {
	ProcessSessionID string `json:"processes"`
	TempDirectory    string `json:"scratch"`
}

// WriteSessionFile registers this process as the one that runs the trials of directory.
func (l *Local) WriteSessionFile(directory *rundir.Directory) error {
	tempDirectory, err := l.getTempDirectory()
	if err != nil {
		return err
	}
	l.hasSessionFile = true
	return directory.WriteJSON(sessionFile, session{ProcessSessionID: proc.GetSessionID(), TempDirectory: tempDirectory})
}

// RemoveSessionFile reverts [Local.WriteSessionFile]. Call it when every execution has a durable record.
func (l *Local) RemoveSessionFile(directory *rundir.Directory) {
	l.hasSessionFile = false
	_ = os.Remove(filepath.Join(directory.Path, sessionFile))
}

// writeFallbackRecord saves a record that the run directory did not accept in the temporary directory,
// which may be on another disk. If that fails too, the execution is recovered as interrupted.
func (l *Local) writeFallbackRecord(id rundir.ExecutionID, record *evidence.Record) {
	paths, err := l.getPaths(id)
	if line, marshalErr := ledgercodec.Marshal(record); err == nil && marshalErr == nil {
		_ = os.WriteFile(paths.statePrefix+recordSuffix, line, 0o600)
	}
}

// LoadHistory passes every stored execution to the verifier, so that no trial is credited with another's work.
func (l *Local) LoadHistory(directory *rundir.Directory) {
	for _, trial := range directory.Trials {
		for _, revisions := range trial {
			l.AddToHistory(revisions[len(revisions)-1])
		}
	}
}

// AddToHistory is [Local.LoadHistory] for one record.
func (l *Local) AddToHistory(record *evidence.Record) {
	if l.Mode != ModeCoordinate && l.Tasks[record.Task] != nil { // a coordinator has no compiled verifier
		l.Verifier.AddToHistory(l.NewTrial(&Assignment{ExecutionID: rundir.GetExecutionID(record)}, ""), record)
		l.recordCallSources(record)
	}
}

// RecoverRun loads the history of directory, kills what remains of the last process that wrote to it,
// and writes a record for each execution that has only a start line. It returns the number of those.
func (l *Local) RecoverRun(ctx context.Context, directory *rundir.Directory) (recoveredCount int, err error) {
	if l.Mode != ModeCoordinate {
		if err := directory.DetachFromQueue(); err != nil {
			return 0, err
		}
	}
	var crashed session
	if directory.ReadJSON(sessionFile, &crashed) && crashed.ProcessSessionID != "" && crashed.ProcessSessionID != proc.GetSessionID() {
		proc.KillSession(crashed.ProcessSessionID)
	}
	if !strings.HasPrefix(filepath.Base(crashed.TempDirectory), tempDirectoryPrefix) || !filepath.IsAbs(crashed.TempDirectory) {
		crashed.TempDirectory = "" // evigate did not create it, and must not remove it
	}
	l.LoadHistory(directory)
	for _, startLine := range directory.ListUnrecorded() {
		e, err := l.newExecution(Assignment{ExecutionID: rundir.GetExecutionID(startLine), StartLine: directory.LoadTranscript(startLine)})
		if err != nil {
			continue // the caller reports a suite that has changed
		}
		result := e.recoverFromFiles(ctx, crashed.TempDirectory)
		if err := l.StoreResult(directory, result, false); err != nil {
			return recoveredCount, err
		}
		directory.IndexRecord(result.Record)
		recoveredCount++
	}
	if err := directory.Ledger.Sync(); err != nil {
		return recoveredCount, err
	}
	if crashed.TempDirectory != "" {
		_ = filetree.Remove(crashed.TempDirectory) // it is in the system's temporary directory
	}
	l.RemoveSessionFile(directory)
	return recoveredCount, nil
}

// recoverFromFiles builds the result of an execution from the files in tempDirectory, which may be empty.
func (e *execution) recoverFromFiles(ctx context.Context, tempDirectory string) *Result {
	if tempDirectory == "" {
		return e.recoverFromCheckpoint(ctx, &Checkpoint{})
	}
	paths := findCrashedPaths(tempDirectory, e.ExecutionID)
	if filetree.Exists(paths.workspace) {
		e.paths = paths
	}
	checkpoint := readCheckpoint(paths)
	line, _ := os.ReadFile(paths.statePrefix + recordSuffix)
	if record, err := ledgercodec.Decode(line); err == nil && record.Key == e.record.Key {
		return &Result{Record: record, Baseline: checkpoint.Baseline, Workspace: e.paths.workspace}
	}
	return e.recoverFromCheckpoint(ctx, checkpoint)
}

// RecoverLostExecution builds the result of an execution whose worker was lost. a has a StartLine and a Lease.
func (l *Local) RecoverLostExecution(ctx context.Context, a Assignment, checkpoint *Checkpoint) (*Result, error) {
	e, err := l.newExecution(a)
	if err != nil {
		return nil, err
	}
	defer e.removeFiles()
	// The workspace was lost with the worker. If nothing else is checked, a new one is equivalent.
	// Otherwise a new one would make the effects in it count as failed, so they stay unknown.
	if !l.Profile.HasSharedDestination {
		if err := e.createWorkspace(); err != nil {
			return nil, err
		}
	}
	result := e.recoverFromCheckpoint(ctx, checkpoint)
	if result.Workspace == "" && !l.DefersTeardown(result.Record) {
		_ = l.RunDeferredTeardown(ctx, a) // the record already has an error
	}
	result.Workspace = ""
	return result, nil
}

// recoverFromCheckpoint builds the interrupted record of e, and runs teardown if e has a workspace.
func (e *execution) recoverFromCheckpoint(ctx context.Context, checkpoint *Checkpoint) *Result {
	l, startLine := e.local, e.StartLine
	e.Baseline, e.record.StartedAt = checkpoint.Baseline, startLine.StartedAt
	if e.Lease != nil {
		markInterrupted(e.record, messageWorkerLost)
	} else {
		markInterrupted(e.record, messageProcessExited)
	}
	e.events.ParseRecoveredLog([]byte(checkpoint.Events), checkpoint.eventsErr)
	recording := e.events.Stop(ctx, time.Time{})
	for _, tool := range checkpoint.TracedTools {
		if !l.Verifier.IsToolDeclared(tool) && !slices.ContainsFunc(recording.Calls, func(c evidence.ToolCall) bool { return c.Name == tool }) {
			recording.Calls = append(recording.Calls, evidence.ToolCall{Name: tool, Effect: evidence.EffectUnknown})
		}
	}
	isContinuation := startLine.Kind != evidence.KindStart
	if isContinuation {
		e.applyRecording(recording, startLine)
		SetRevision(e.record, startLine.Revision+1, GetRevisionSource(startLine))
		e.record.Interventions = startLine.Interventions
	} else {
		e.applyRecording(recording, nil)
	}
	e.record = e.gradeInterrupted(ctx, e.record)

	// The proxy's calls and the spans were in the lost process's memory. A lost worker may be suspended
	// or disconnected, and its agent may still be making calls.
	mayMissCalls := len(l.Suite.MCP) > 0 || checkpoint.TracedTools != nil || l.mayHaveUnreportedCalls(e.Variant) || e.Lease != nil || e.incompleteReason != ""
	isRemote := l.Suite.Variants[e.Variant].URL != ""
	isSafe := checkpoint.IsInSetup || l.Suite.Rerun == suite.RerunSafe || !isRemote && l.hasOnlyLocalCalls(e.record, mayMissCalls)
	setRerunState(e.record, isSafe && !isContinuation, isRemote)
	if e.paths.workspace != "" {
		e.tearDown(ctx)
	}
	l.SanitizeRecord(e.record)
	return &Result{Record: e.record, Baseline: checkpoint.Baseline, Workspace: e.paths.workspace}
}
