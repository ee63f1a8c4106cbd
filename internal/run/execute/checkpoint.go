package execute

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/evigate/evigate/internal/backoff"
	"github.com/evigate/evigate/internal/capture/events"
)

const (
	checkpointInterval = 100 * time.Millisecond
	maxTracedTools     = 100
)

// Lease is a worker's exclusive right to one execution. The coordinator revokes it if the worker
// misses its heartbeats, and may then start the next attempt.
type Lease interface {
	// Confirm returns nil once the lease is certain to be valid.
	Confirm(ctx context.Context) error
	// SaveCheckpoint replaces the execution's checkpoint in the queue.
	SaveCheckpoint(ctx context.Context, checkpoint *Checkpoint) error
}

// Checkpoint contains what recovery needs from a running execution. A local run keeps it in files,
// and a worker sends it, masked, to the queue.
type Checkpoint struct {
	Baseline json.RawMessage `json:"baseline,omitzero"`
	Events   string          `json:"events,omitzero"`
	// TracedTools is not nil if a span reported a call. The spans themselves are only in memory.
	TracedTools []string `json:"traced,omitzero"`
	// IsInSetup shows that the agent has not started, and cannot start without replacing this checkpoint.
	IsInSetup bool `json:"in_setup,omitzero"`

	eventsErr error // why Events may be incomplete
}

// readCheckpoint reads the files that an execution left at paths.
func readCheckpoint(paths executionPaths) *Checkpoint {
	log, err := events.RecoverLog(paths.eventsFile)
	checkpoint := &Checkpoint{Events: string(log), eventsErr: err}
	if _, err := os.Lstat(paths.statePrefix + setupSuffix); err == nil {
		checkpoint.IsInSetup = true
	}
	if data, _ := os.ReadFile(paths.statePrefix + baselineSuffix); json.Valid(data) {
		checkpoint.Baseline = data
	}
	if data, err := os.ReadFile(paths.statePrefix + tracedToolsSuffix); err == nil {
		checkpoint.TracedTools = []string{}
		_ = json.Unmarshal(data, &checkpoint.TracedTools) // a truncated file names no tool
	}
	return checkpoint
}

func (e *execution) confirmLease(ctx context.Context) error {
	if e.Lease == nil {
		return nil
	}
	return e.Lease.Confirm(ctx)
}

// markSetupStarted leaves evidence, for recovery after a crash, that the agent has not started.
func (e *execution) markSetupStarted(ctx context.Context) error {
	if e.Idle || len(e.local.setup) == 0 {
		return nil
	}
	e.isInSetup = true
	if e.Lease != nil {
		return e.Lease.SaveCheckpoint(ctx, &Checkpoint{IsInSetup: true})
	}
	return os.WriteFile(e.paths.statePrefix+setupSuffix, nil, 0o600)
}

// markSetupFinished durably removes that evidence. It must succeed before the agent starts.
func (e *execution) markSetupFinished(ctx context.Context) error {
	if !e.isInSetup {
		return nil
	}
	e.isInSetup = false
	if e.Lease != nil {
		return e.Lease.SaveCheckpoint(ctx, &Checkpoint{})
	}
	if err := os.Remove(e.paths.statePrefix + setupSuffix); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	directory, err := os.Open(filepath.Dir(e.paths.statePrefix))
	if err != nil {
		return err
	}
	_ = directory.Sync() // some systems cannot sync a directory
	return directory.Close()
}

// saveBaseline stores the baseline snapshots, which reconcile needs if this process is lost.
func (e *execution) saveBaseline(ctx context.Context) error {
	baseline := e.verification.EncodeBaseline()
	if baseline == nil || e.Idle {
		return nil
	}
	baseline = e.local.Masker.MaskSnapshot(baseline)
	if e.Lease != nil {
		return e.Lease.SaveCheckpoint(ctx, &Checkpoint{Baseline: baseline})
	}
	paths, err := e.local.getPaths(e.ExecutionID) // the execution may have no workspace
	if err != nil {
		return err
	}
	e.paths.statePrefix, e.hasBaselineFile = paths.statePrefix, true
	return os.WriteFile(paths.statePrefix+baselineSuffix, baseline, 0o600)
}

func (e *execution) listTracedTools() []string {
	if tools := e.tracedTools.Load(); tools != nil {
		return *tools
	}
	return nil
}

// saveTracedTool stores the name of a tool that a span reported, so that recovery knows that the
// events do not contain every call. Calls of it are serialized.
func (e *execution) saveTracedTool(name string) {
	tools := e.listTracedTools()
	if e.paths.workspace == "" || slices.Contains(tools, name) || len(tools) == maxTracedTools {
		return
	}
	tools = append(slices.Clip(tools), name)
	e.tracedTools.Store(&tools)
	data, _ := json.Marshal(tools)                                       // strings always encode
	_ = os.WriteFile(e.paths.statePrefix+tracedToolsSuffix, data, 0o600) // it matters only after a crash
}

// startCheckpoints sends a checkpoint to the queue whenever a command agent has reported more. stop
// does not block, and one more checkpoint follows it: an agent's last call often matters most, and
// its checks may be slow.
func (e *execution) startCheckpoints(ctx context.Context) (stop func()) {
	if e.Lease == nil || e.agent.IsRemote {
		return func() {}
	}
	ctx = context.WithoutCancel(ctx)
	agentCtx, stop := context.WithCancel(ctx)
	baseline := e.local.Masker.MaskSnapshot(e.verification.EncodeBaseline())
	go func() {
		for sentSize, isLast := 0, false; !isLast; {
			// Each checkpoint is complete, so this limits the rate to a megabyte per second.
			_ = backoff.Sleep(agentCtx, time.Duration(sentSize)*time.Microsecond)
			isLast = agentCtx.Err() != nil
			time.Sleep(checkpointInterval) // a fast execution is released by then, and sends nothing
			log, tools := e.events.GetLog(), e.listTracedTools()
			if size := len(log) + len(tools); size > sentSize && !e.isReleased.Load() {
				sentSize = size
				// An error means that the lease is lost, which cancels the execution.
				_ = e.Lease.SaveCheckpoint(ctx, &Checkpoint{Baseline: baseline, Events: e.maskEvents(log), TracedTools: tools})
			}
		}
	}()
	return stop
}

// maskEvents returns the complete lines of log, masked. A partial line may end in part of a secret.
func (e *execution) maskEvents(log []byte) string {
	var lines []json.RawMessage
	for line := range bytes.Lines(log[:bytes.LastIndexByte(log, '\n')+1]) {
		lines = append(lines, bytes.TrimSpace(line))
	}
	e.local.Masker.MaskEvents(lines)
	var masked strings.Builder
	for _, line := range lines {
		masked.Write(line)
		masked.WriteByte('\n')
	}
	return masked.String()
}
