package execute

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/capture/events"
	"github.com/evigate/evigate/internal/capture/httpproxy"
	"github.com/evigate/evigate/internal/judge"
	"github.com/evigate/evigate/internal/proc"
	"github.com/evigate/evigate/internal/recordops"
	"github.com/evigate/evigate/internal/run/agent"
	"github.com/evigate/evigate/internal/run/filetree"
	"github.com/evigate/evigate/internal/suite"
	"github.com/evigate/evigate/internal/verify"
)

// execution is the state of one call of [Local.Execute].
type execution struct {
	Assignment
	local  *Local
	task   *suite.Task
	agent  *agent.Agent // nil in an idle execution, and without ModeRun
	record *evidence.Record

	paths           executionPaths // paths.workspace is empty if nothing needs a workspace
	daemons         []*proc.Daemons
	verification    *verify.Execution
	hasBaselineFile bool
	isInSetup       bool // see [execution.markSetupStarted]
	isReleased      atomic.Bool

	events           *events.Recorder
	tracedTools      atomic.Pointer[[]string]
	proxiedCallCount atomic.Int64
	// incompleteReason, if set, is why the record may omit calls. It blocks a pass.
	incompleteReason string

	egressProxy *httpproxy.Proxy // in strict mode
	deniedHosts []string

	response     *agent.Response // of the last turn
	conversation []evidence.Message
	elapsed      time.Duration
	cancelTurn   atomic.Pointer[context.CancelCauseFunc]
}

func (l *Local) newExecution(a Assignment) (*execution, error) {
	task := l.Tasks[a.Task]
	if task == nil || l.agents[a.Variant] == nil && !a.Idle && a.StartLine == nil {
		return nil, fmt.Errorf("the suite has no trial %s", a.TrialID)
	}
	return &execution{Assignment: a, local: l, task: task, agent: l.agents[a.Variant], record: l.NewRecord(a.ExecutionID), events: &events.Recorder{}}, nil
}

// Execute implements [Executor].
func (l *Local) Execute(ctx context.Context, a Assignment) (*Result, error) {
	e, err := l.newExecution(a)
	if err != nil {
		return nil, err
	}
	if err := e.createFiles(); err != nil { // a full disk is not an error of one trial
		e.removeFiles()
		return nil, err
	}
	if err := e.startEgressProxy(); err != nil {
		e.removeFiles()
		return nil, err
	}
	// Grading and teardown also run after the run is canceled.
	cleanupCtx := context.WithoutCancel(ctx)
	if err := e.prepareDestinations(ctx); err != nil {
		e.response = &agent.Response{Status: agent.StatusRejected}
		e.record.Status, e.record.Error = evidence.InfraError, err.Error()
		if ctx.Err() != nil {
			markInterrupted(e.record, messageInterruptedBeforeStart)
		}
	} else {
		defer e.verification.Close()
		e.runAgent(ctx)
		e.record = e.gradeRecord(cleanupCtx, e.record)
	}
	e.stopEgressProxy()
	e.explainDenials()
	e.decideRerun()
	e.tearDown(cleanupCtx)
	result := &Result{Record: e.record, RetryAfter: e.response.RetryAfter, Workspace: e.paths.workspace, Cleanup: e.removeFiles}
	if e.verification != nil && isUnresolved(e.record) {
		result.Baseline = l.Masker.MaskSnapshot(e.verification.EncodeBaseline())
	}
	result.masker = l.SanitizeRecord(e.record)
	return result, nil
}

// buildEnv returns the variables that the suite and a add for hooks, the agent and checks.
func (l *Local) buildEnv(a *Assignment) []string {
	return append(slices.Clip(l.env),
		"EVIGATE_TASK="+a.Task, "EVIGATE_TRIAL="+strconv.Itoa(a.Trial), "EVIGATE_ATTEMPT="+strconv.Itoa(a.Attempt),
		"EVIGATE_KEY="+a.ComputeKey(), "EVIGATE_VARIANT="+a.Variant)
}

// NewTrial converts a for the verifier. workspace may be empty.
func (l *Local) NewTrial(a *Assignment, workspace string) verify.Trial {
	task := l.Tasks[a.Task]
	trial := verify.Trial{
		Task: task.ToRuleTask(), Number: a.Trial, Attempt: a.Attempt, Key: a.ComputeKey(), Workspace: workspace, IsIdle: a.Idle,
		Env: l.buildEnv(a), Baseline: a.Baseline, Launcher: l.Launcher,
		ListGradingPaths: l.listGradingPaths, IsContinued: a.Continuation != nil,
	}
	for _, directory := range removeEmpty(l.Suite.Workspace, task.Workspace) {
		trial.TemplateDirectories = append(trial.TemplateDirectories, l.Suite.ResolvePath(directory))
	}
	for _, directory := range removeEmpty(l.Suite.Verifier, task.Verifier) {
		trial.VerifierDirectories = append(trial.VerifierDirectories, l.Suite.ResolvePath(directory))
	}
	return trial
}

func (e *execution) runsCommandAgent() bool { return e.agent != nil && !e.agent.IsRemote }

// createFiles creates the workspace, if anything needs one, and the events file of a command agent.
func (e *execution) createFiles() (err error) {
	l := e.local
	if e.runsCommandAgent() || l.Verifier.UsesWorkspace() || len(l.trees)+len(l.setup)+len(l.teardown) > 0 {
		err = e.createWorkspace()
	}
	if err == nil && e.runsCommandAgent() {
		err = e.events.CreateFile(e.paths.eventsFile)
	}
	return err
}

func (e *execution) createEmptyWorkspace() error {
	paths, err := e.local.getPaths(e.ExecutionID)
	if err != nil {
		return err
	}
	e.paths = paths
	return cmp.Or(os.Mkdir(paths.directory, 0o700), os.Mkdir(paths.workspace, 0o700))
}

func (e *execution) createWorkspace() error {
	if err := e.createEmptyWorkspace(); err != nil {
		return err
	}
	if e.Continuation != nil && e.Continuation.Workspace != "" {
		return filetree.Copy(e.Continuation.Workspace, e.paths.workspace)
	}
	return e.copyTrees(true, e.local.Suite.Workspace, e.task.Workspace)
}

func (e *execution) copyTrees(preserveTimes bool, paths ...string) error {
	for _, path := range removeEmpty(paths...) {
		if err := e.local.trees[path].CopyInto(e.paths.workspace, preserveTimes); err != nil {
			return err
		}
	}
	return nil
}

// removeFiles ignores errors, because the files are in the system's temporary directory.
func (e *execution) removeFiles() {
	e.isReleased.Store(true)
	e.events.Close()
	if e.paths.workspace != "" {
		_ = errors.Join(filetree.Remove(e.paths.workspace), filetree.Remove(e.paths.directory))
	}
	for suffix, exists := range map[string]bool{setupSuffix: e.isInSetup, tracedToolsSuffix: e.tracedTools.Load() != nil, baselineSuffix: e.hasBaselineFile} {
		if exists {
			_ = os.Remove(e.paths.statePrefix + suffix)
		}
	}
}

// prepareDestinations runs setup, takes the baseline snapshots and starts the MCP proxy. After an error
// the agent must not start. Otherwise the caller must close e.verification.
func (e *execution) prepareDestinations(ctx context.Context) (err error) {
	l := e.local
	trial := l.NewTrial(&e.Assignment, e.paths.workspace)
	if e.Continuation != nil {
		// A second setup would undo the work before the wait. Other trials may have changed a shared
		// destination during the wait, so it is read again.
		l.Verifier.AddToHistory(trial, e.record)
	} else if err := e.runSetup(ctx); err != nil {
		return err
	}
	trial.MCPConfigPath, trial.OnCall = e.paths.mcpConfig, e.countProxiedCall
	trial.HasSetupProcesses = func() bool { return slices.ContainsFunc(e.daemons, (*proc.Daemons).IsRunning) }
	trial.Judge = func(ctx context.Context, record *evidence.Record) ([]evidence.Check, []evidence.Quality) {
		return l.Judges.Grade(ctx, record, judge.Trial{Task: e.task, Workspace: e.paths.workspace, Reply: *cmp.Or(record.Reply, new("")), Messages: e.conversation})
	}
	e.verification, err = l.Verifier.BeginExecution(ctx, trial)
	if err != nil {
		return err
	}
	err = e.saveBaseline(ctx)
	if err == nil {
		err = e.confirmLease(ctx) // a worker that was suspended during setup may have lost the execution
	}
	if err != nil {
		e.verification.Close()
	}
	return err
}

// gradeRecord returns observed with the verdicts of the checks, effect lookups, rules and graders.
// All processes of the agent have exited.
func (e *execution) gradeRecord(ctx context.Context, observed *evidence.Record) *evidence.Record {
	l := e.local
	copyErr := e.replaceLinkedWorkspace()
	wasRejected := e.response.Status == agent.StatusRejected && len(observed.ToolCalls) == 0
	switch {
	case wasRejected && !e.response.HasBody():
		return observed // the agent never ran
	case IsInterrupted(observed):
		return e.gradeInterrupted(ctx, observed)
	}
	if copyErr == nil && !IsWaiting(observed) { // a waiting agent continues in this workspace, and must not see the verifier
		copyErr = e.copyTrees(false, l.Suite.Verifier, e.task.Verifier)
	}
	input := *observed
	if e.response.IsTruncated {
		input.Reply = nil // the unread part could change any verdict on it
		input.Error = cmp.Or(input.Error, fmt.Sprintf("the reply is over the limit of %d MiB", agent.MaxReplyBytes>>20))
	}
	graded := e.verification.GradeRecord(ctx, &input)
	graded.Reply = observed.Reply
	if copyErr != nil && graded.Status != evidence.InfraError {
		graded.Checks, graded.Outcome = nil, &evidence.Outcome{State: evidence.Unavailable, Reason: "cannot copy the verifier's files into the workspace: " + copyErr.Error()}
	}
	if wasRejected {
		graded.Rules = nil
	}
	if e.incompleteReason != "" { // this rule is first, because it is the cause of other unavailable rules
		graded.Rules = slices.Insert(graded.Rules, 0, recordops.NewIncompleteRecordingRule(e.incompleteReason))
	}
	AppendErrorToOutcome(graded)
	l.ApplyStatus(graded)
	return graded
}

// gradeInterrupted returns observed with the effects and failed rules of its recorded calls. It runs
// no check, because the work is incomplete.
func (e *execution) gradeInterrupted(ctx context.Context, observed *evidence.Record) *evidence.Record {
	l := e.local
	graded := l.Verifier.GradeInterruptedExecution(ctx, l.NewTrial(&e.Assignment, e.paths.workspace), observed)
	RetainFailedRules(graded)
	l.ApplyStatus(graded)
	return graded
}
