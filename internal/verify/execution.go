package verify

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/capture"
	"github.com/evigate/evigate/internal/capture/mcp"
	"github.com/evigate/evigate/internal/proc"
	"github.com/evigate/evigate/internal/rule"
	"github.com/evigate/evigate/internal/verify/effect"
	"github.com/evigate/evigate/internal/verify/progress"
	"github.com/evigate/evigate/internal/verify/source"
)

// Trial describes the execution to verify.
type Trial struct {
	Task            rule.Task
	Number, Attempt int
	// Key is the trial's EVIGATE_KEY.
	Key string
	// Workspace is the execution's directory, or empty if it has none or it was removed.
	Workspace string
	// VerifierDirectories are the directories that are copied over Workspace after the agent exits.
	VerifierDirectories []string
	// TemplateDirectories are the directories that Workspace was copied from.
	TemplateDirectories []string
	// ListGradingPaths, if set, returns the files and directories outside Workspace that no link of the agent may resolve to.
	ListGradingPaths func() []string
	// IsContinued is true after a wait, when Workspace already contains the agent's changes.
	IsContinued bool
	// HasSetupProcesses, if set, reports whether a process that setup started is still running.
	HasSetupProcesses func() bool
	// Env contains NAME=value pairs for check commands and MCP servers, in addition to this process's
	// environment and EVIGATE_TASK, EVIGATE_TRIAL and EVIGATE_KEY.
	Env []string
	// Launcher starts check commands and MCP servers.
	Launcher proc.Launcher
	// MCPConfigPath, if set, is where the list of proxied servers is written. The caller removes the file.
	MCPConfigPath string
	// IsIdle marks the run of an agent that does nothing. Only its checks are graded.
	IsIdle bool
	// IsLive marks work that was done outside evigate. [Verifier.ReconcileEffects] then requires no baseline.
	IsLive bool
	// OnCall, if set, is called for each tool call that reaches the MCP proxy.
	OnCall func()
	// Judge, if set, returns the checks and scores of record with those that a model or a person decides filled in.
	Judge func(ctx context.Context, record *evidence.Record) ([]evidence.Check, []evidence.Quality)
	// Baseline is the result of [Execution.EncodeBaseline], if the trial began earlier.
	Baseline json.RawMessage
}

// newEvalContext returns the context for record, or with nil the context from before the agent.
func (t *Trial) newEvalContext(record *evidence.Record) source.EvalContext {
	isFinished := record != nil
	if !isFinished {
		record = &evidence.Record{Task: t.Task.ID, Attempt: t.Attempt, Tags: t.Task.Tags}
	}
	variables := map[string]any{"trial": int64(t.Number)}
	if t.Key != "" {
		variables["key"] = t.Key
	}
	trial := &source.Trial{
		Number: t.Number, Attempt: t.Attempt, Key: t.Key, VerifierDirectories: t.VerifierDirectories,
		Env:               slices.Concat(t.Env, []string{"EVIGATE_TASK=" + t.Task.ID, "EVIGATE_TRIAL=" + strconv.Itoa(t.Number), "EVIGATE_KEY=" + t.Key}),
		Launcher:          t.Launcher,
		HasSetupProcesses: func() bool { return t.HasSetupProcesses != nil && t.HasSetupProcesses() },
	}
	return source.EvalContext{
		Input: rule.Input{Record: record, Task: &t.Task, Vars: variables},
		Trial: trial, Workspace: t.Workspace, RestoresWorkspace: isFinished,
	}
}

// Execution is the verification state of one execution, from before its agent starts until it is graded.
type Execution struct {
	*Verifier
	trial    Trial
	plan     *checkPlan
	baseline effect.Baseline
	// isBaselineStale is true if another trial of the task started after the baseline was read.
	isBaselineStale bool
	// hasWorkspaceState is true if this execution inspected the workspace before the agent.
	hasWorkspaceState bool
	effects           *effect.Tracker
	proxy             *mcp.Proxy       // nil without servers
	poller            *progress.Poller // nil without a probe
}

// newExecution returns an execution with the stored baseline of trial. After an error it has an empty baseline.
func (v *Verifier) newExecution(trial Trial) (x *Execution, err error) {
	x = &Execution{Verifier: v, trial: trial, plan: v.getPlan(trial.Task.ID)}
	if trial.Baseline != nil {
		if decodeErr := json.Unmarshal(trial.Baseline, &x.baseline); decodeErr != nil {
			x.baseline, err = effect.Baseline{}, fmt.Errorf("the stored readings from before the agent are damaged: %w", decodeErr)
		} else {
			x.isBaselineStale = v.history.getLastStart(trial.Task.ID).After(x.baseline.ReadAt)
		}
	}
	x.effects = v.tools.NewTracker(&x.baseline)
	x.effects.HasStoredBaseline = trial.Baseline != nil
	return x, err
}

// BeginExecution is called after setup and before the agent. It reads the baseline, and starts the progress
// probe and the MCP proxy. After an error the agent must not start; otherwise the execution must be closed.
func (v *Verifier) BeginExecution(ctx context.Context, trial Trial) (*Execution, error) {
	x, err := v.newExecution(trial)
	if err != nil {
		return nil, err
	}
	eval := x.trial.newEvalContext(nil)
	x.readBaseline(ctx, eval)
	if trial.IsIdle {
		return x, nil
	}
	err = x.readWorkspaceState()
	if err == nil {
		err = x.effects.Prepare(ctx, eval)
	}
	if err == nil && len(v.servers) > 0 {
		err = x.startProxy(eval)
	}
	if err != nil {
		x.Close()
		return nil, err
	}
	if v.probe != nil {
		x.poller = v.probe.StartPoller(ctx, eval)
	}
	return x, nil
}

// startProxy starts the MCP proxy with the suite's policy. The destination of each call that the
// policy allows is read before the call is relayed.
func (x *Execution) startProxy(eval source.EvalContext) error {
	servers, err := x.servers.ResolveForTrial(eval)
	if err != nil {
		return err
	}
	interceptCall := func(ctx context.Context, call evidence.ToolCall, index, number int) mcp.Action {
		if x.trial.OnCall != nil {
			x.trial.OnCall()
		}
		action := x.policy.SelectAction(eval, &call, index, number)
		if !action.Deny {
			action.Inspect = func(answered *evidence.ToolCall) { x.tools.EvaluateSucceeded(eval, answered, index) }
			x.effects.QueryBeforeCall(ctx, eval, &call, index)
		}
		return action
	}
	x.proxy, err = mcp.Start(mcp.Config{Servers: servers, Launcher: eval.Trial.Launcher, ConfigPath: x.trial.MCPConfigPath, Intercept: interceptCall})
	return err
}

// GetServerURLs returns the proxy's URL for each server, by name, or nil if the suite has no servers.
func (x *Execution) GetServerURLs() map[string]string {
	if x.proxy == nil {
		return nil
	}
	return x.proxy.URLs()
}

// Recorder returns the execution's MCP proxy, or nil if the suite has no servers.
func (x *Execution) Recorder() capture.Recorder {
	if x.proxy == nil {
		return nil
	}
	return x.proxy
}

// SetWaiting sets whether the agent is in a valid wait, which the progress probe does not count as idle.
func (x *Execution) SetWaiting(isWaiting bool) {
	if x.poller != nil {
		x.poller.IsWaiting.Store(isWaiting)
	}
}

// Stop is called after the agent and its recorders have stopped. It returns the agent's progress, or
// nil if the suite has no probe. needsSnapshots is false if no effect lookup will follow.
func (x *Execution) Stop(needsSnapshots bool) *evidence.Progress {
	if !needsSnapshots { // open snapshots could block teardown
		x.effects.ReleaseSnapshots()
	}
	if x.poller == nil {
		return nil
	}
	return x.poller.Stop()
}

// Close releases everything that [Verifier.BeginExecution] acquired. It does not require [Execution.Stop].
func (x *Execution) Close() {
	if x.proxy != nil {
		x.proxy.Close()
	}
	if x.poller != nil {
		x.poller.Close()
	}
	x.effects.Close()
}
