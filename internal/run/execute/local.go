package execute

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/evigate/evigate/internal/capture/trace"
	"github.com/evigate/evigate/internal/fingerprint"
	"github.com/evigate/evigate/internal/judge"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/proc"
	"github.com/evigate/evigate/internal/run/agent"
	"github.com/evigate/evigate/internal/run/filetree"
	"github.com/evigate/evigate/internal/run/rundir"
	"github.com/evigate/evigate/internal/secret"
	"github.com/evigate/evigate/internal/suite"
	"github.com/evigate/evigate/internal/verify"
)

// Mode selects which parts of a suite [Prepare] compiles.
type Mode int

// The modes.
const (
	// ModeRun compiles everything.
	ModeRun Mode = iota
	// ModeGrade omits the agents and their settings, for grading stored evidence.
	ModeGrade
	// ModeCoordinate compiles nothing, and so needs none of the suite's variables and programs. A worker supplies the [Profile].
	ModeCoordinate
)

// Local is a suite that is prepared on this machine, and the [Executor] that runs its trials here.
type Local struct {
	Suite *suite.Suite
	Mode  Mode
	// RunDirectory is where judges cache their verdicts.
	RunDirectory string
	// Launcher starts every command of an execution: the agent, hooks, checks and MCP servers.
	Launcher proc.Launcher
	// SandboxError, if set, is why commands run without the sandbox that the suite specifies.
	SandboxError error
	// QueueURL is the queue of a coordinator, or empty.
	QueueURL string
	// Masker knows every secret of the suite.
	Masker   *secret.Masker
	Profile  Profile
	Verifier *verify.Verifier
	Judges   *judge.Grader
	Tasks    map[string]*suite.Task // by id

	agents          map[string]*agent.Agent
	setup, teardown suite.Commands
	env             []string                  // what the suite adds to the environment
	trees           map[string]*filetree.Tree // by the path in the suite
	traceServer     *trace.Server
	scanner         *fingerprint.Scanner
	unreportedCalls sync.Map     // the variants for which [Local.mayHaveUnreportedCalls] is true
	sandbox         *confinement // nil if commands run without a sandbox

	// getTempDirectory creates tempDirectory on its first call.
	getTempDirectory func() (string, error)
	tempDirectory    string
	hasSessionFile   bool
}

// Prepare validates everything about s that needs no trial, and compiles the parts that mode selects.
// Its errors are masked. The caller must Close the result.
//
// The sandbox hides runDirectory, the runs that it finds nearby, and the directories or files in earlierRuns.
func Prepare(s *suite.Suite, runDirectory string, mode Mode, earlierRuns ...string) (*Local, error) {
	l := &Local{
		Suite: s, Mode: mode, RunDirectory: runDirectory, Launcher: proc.Direct{},
		Tasks: map[string]*suite.Task{}, agents: map[string]*agent.Agent{}, trees: map[string]*filetree.Tree{},
	}
	l.getTempDirectory = sync.OnceValues(l.createTempDirectory)
	for i := range s.Tasks.List {
		l.Tasks[s.Tasks.List[i].ID] = &s.Tasks.List[i]
	}
	if mode == ModeCoordinate {
		l.Verifier = new(verify.Verifier)
		_ = l.prepareMasker() // each worker validates its own secrets
		return l, nil
	}
	steps := []func() error{l.prepareHooks, l.prepareChecks, l.validateConditions, l.prepareTrees}
	if mode == ModeRun {
		steps = append(steps, l.prepareAgents, l.prepareTraceServer)
	}
	steps = append(steps, l.prepareMasker, l.prepareJudges, l.prepareProfile)
	if mode == ModeRun {
		steps = append(steps, l.prepareFingerprints)
	}
	steps = append(steps, func() error { return l.prepareSandbox(earlierRuns) }, l.excludeOwnCredentials)
	for _, step := range steps {
		if err := step(); err != nil {
			_ = l.prepareMasker() // only the first error is reported
			l.Close()
			return nil, l.MaskError(s.LocateError(err))
		}
	}
	return l, nil
}

// MaskError returns err with the suite's secrets masked. It returns nil and [ErrInterrupted] unchanged.
func (l *Local) MaskError(err error) error {
	if err == nil || errors.Is(err, ErrInterrupted) {
		return err
	}
	return errors.New(l.Masker.MaskString(err.Error()))
}

func (l *Local) prepareHooks() (err error) {
	s := l.Suite
	l.setup, err = s.Setup.Resolve(s.Dir)
	if err != nil {
		return problem.PrependPath(err, "setup")
	}
	l.teardown, err = s.Teardown.Resolve(s.Dir)
	if err != nil {
		return problem.PrependPath(err, "teardown")
	}
	l.env, err = suite.ExpandEnv(s.Env)
	l.env = append(l.env, "EVIGATE_SUITE_DIR="+s.Dir)
	return err
}

func (l *Local) prepareChecks() (err error) {
	s := l.Suite
	l.Verifier, err = verify.New(&s.Grading, s.Dir)
	if err != nil {
		return err
	}
	for i := range s.Tasks.List {
		task := &s.Tasks.List[i]
		if err := l.Verifier.AddTask(task.ID, &task.TaskGrading); err != nil {
			return s.LocateTaskError(i, err)
		}
	}
	return nil
}

// ListCopiedDirectories returns the workspace and verifier directories of s and its tasks, as s specifies them.
func ListCopiedDirectories(s *suite.Suite) (workspaces, verifiers []string) {
	workspaces, verifiers = []string{s.Workspace}, []string{s.Verifier}
	for i := range s.Tasks.List {
		workspaces, verifiers = append(workspaces, s.Tasks.List[i].Workspace), append(verifiers, s.Tasks.List[i].Verifier)
	}
	return removeEmpty(workspaces...), removeEmpty(verifiers...)
}

func removeEmpty(paths ...string) []string {
	return slices.DeleteFunc(paths, func(path string) bool { return path == "" })
}

// prepareTrees lists each workspace and verifier directory. The suite file, the tasks file and the
// verifiers contain the expected values, so they are excluded from a workspace that contains them.
func (l *Local) prepareTrees() error {
	s := l.Suite
	workspaces, verifiers := ListCopiedDirectories(s)
	excluded := map[string]bool{filetree.ResolvePath(l.RunDirectory): true}
	for _, path := range slices.Concat(verifiers, removeEmpty(s.Path, s.Tasks.File)) {
		excluded[filetree.ResolvePath(s.ResolvePath(path))] = true
	}
	for _, path := range l.listUncopiedGitPaths() {
		excluded[path] = true
	}
	isExcluded := func(path string, isDirectory bool) bool {
		return excluded[path] || isDirectory && rundir.IsRunOutput(path)
	}
	cacheBytes := int64(filetree.MaxCachedBytes)
	for _, path := range slices.Concat(workspaces, verifiers) {
		if l.trees[path] != nil {
			continue
		}
		tree, err := filetree.List(s.ResolvePath(path), isExcluded, &cacheBytes)
		if err != nil {
			return problem.PrependPath(err, "workspace")
		}
		l.trees[path] = tree
	}
	return nil
}

func (l *Local) prepareAgents() error {
	s := l.Suite
	for _, name := range s.Order {
		a, err := agent.New(s, name)
		if err != nil {
			return err
		}
		l.agents[name] = a
		for i := range s.Tasks.List {
			task := &s.Tasks.List[i]
			if err := a.ValidateRequest(&agent.Request{ID: task.ID, Input: task.Input, Tags: task.Tags, Key: "key", Cells: task.ToRuleTask().Cells}); err != nil {
				return problem.PrependPath(fmt.Errorf("for task %q, %w", task.ID, err), "variants", name)
			}
		}
	}
	return nil
}

func (l *Local) prepareTraceServer() (err error) {
	traces := l.Suite.Traces
	if traces.Capture != nil && !*traces.Capture {
		return nil
	}
	l.traceServer, err = trace.Listen(traces.Listen)
	if traces.Listen == "" { // evigate itself may be denied all sockets, and spans are then not recorded
		return nil
	}
	return problem.PrependPath(err, "traces", "listen")
}

func (l *Local) prepareMasker() error {
	values := secret.FindInEnvironment(l.env)
	for _, a := range l.agents {
		values = append(values, a.Secrets...)
	}
	l.Masker = secret.New(append(values, l.Suite.ListSecretValues()...)...)
	return l.Suite.ValidateSecrets()
}

func (l *Local) prepareJudges() (err error) {
	l.Judges, err = judge.Open(l.Suite, judge.Options{Dir: l.RunDirectory, Mask: l.Masker, Price: l.Verifier.EstimateCost})
	return err
}

// Close releases what [Prepare] acquired. The temporary directory remains while a session file refers to it.
func (l *Local) Close() {
	if l.Verifier != nil {
		l.Verifier.Close()
	}
	if l.Judges != nil {
		l.Judges.Close()
	}
	if l.traceServer != nil {
		l.traceServer.Close()
	}
	if l.sandbox != nil {
		l.sandbox.Close()
	}
	if l.tempDirectory != "" && !l.hasSessionFile {
		_ = filetree.Remove(l.tempDirectory) // it is in the system's temporary directory
	}
}
