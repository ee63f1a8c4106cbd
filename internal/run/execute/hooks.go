package execute

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/capture/events"
	"github.com/evigate/evigate/internal/proc"
	"github.com/evigate/evigate/internal/suite"
)

// runHook runs one setup or teardown command. Unlike the agent, it receives the expected values on
// standard input. With allowDaemons, the processes that it leaves run until after teardown.
func (e *execution) runHook(ctx context.Context, args []string, allowDaemons bool) (err error) {
	l, task := e.local, e.task.ToRuleTask()
	timeout := l.Suite.Limits.Setup.GetOrDefault(suite.DefaultSetupTime)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	input, _ := json.Marshal(map[string]any{"id": e.task.ID, "input": task.EncodeInput(), "expected": task.EncodeExpected(), "trial": e.Trial})
	request := proc.Request{Stdin: append(input, '\n'), Command: proc.Command{
		Role: proc.RoleTrusted, Args: args, Dir: e.paths.workspace, Env: proc.InheritEnv(l.buildEnv(&e.Assignment)), Paths: []string{e.paths.directory},
	}}
	var result *proc.Result
	var daemons *proc.Daemons
	if allowDaemons {
		result, daemons, err = proc.RunWithDaemons(ctx, l.Launcher, request)
	} else {
		result, err = proc.Run(ctx, l.Launcher, request)
	}
	if daemons != nil {
		e.daemons = append(e.daemons, daemons)
	}
	switch {
	case err != nil:
		return err
	case result.Canceled:
		return fmt.Errorf("%s did not end within %s", filepath.Base(args[0]), timeout)
	case result.ExitCode != 0:
		return fmt.Errorf("%s ended with %s", filepath.Base(args[0]), result.Describe())
	}
	return nil
}

func (e *execution) runSetup(ctx context.Context) error {
	if err := e.markSetupStarted(ctx); err != nil {
		return err
	}
	for _, args := range e.local.setup {
		if err := e.runHook(ctx, args, true); err != nil {
			return fmt.Errorf("setup: %w", err)
		}
	}
	return e.markSetupFinished(ctx)
}

// DefersTeardown reports whether the destination of record must not change, until a decision or reconcile.
func (l *Local) DefersTeardown(record *evidence.Record) bool {
	return IsWaiting(record) || IsRerunUnsafe(record) && l.Profile.HasSharedDestination
}

// tearDown runs teardown unless it is deferred, and kills the processes that setup left.
func (e *execution) tearDown(ctx context.Context) {
	if record := e.record; !e.local.DefersTeardown(record) {
		if err := e.runTeardown(ctx); err != nil && (record.Error == "" || record.ErrorCode == evidence.ErrorRecordingIncomplete) {
			record.SetError(evidence.ErrorTeardown, err.Error())
		}
	}
	for _, daemons := range e.daemons {
		daemons.Kill()
	}
}

// runTeardown runs every teardown command, and returns the first error.
func (e *execution) runTeardown(ctx context.Context) error {
	if len(e.local.teardown) == 0 {
		return nil
	}
	err := e.confirmLease(ctx) // without the lease, teardown could clear the destination of a later attempt
	if err == nil {
		for _, args := range e.local.teardown {
			err = cmp.Or(err, e.runHook(ctx, args, false))
		}
	}
	if err != nil {
		return fmt.Errorf("teardown: %w", err)
	}
	return nil
}

// RunDeferredTeardown runs teardown in an empty workspace, for an execution whose workspace no longer exists.
func (l *Local) RunDeferredTeardown(ctx context.Context, a Assignment) error {
	if len(l.teardown) == 0 {
		return nil
	}
	e := &execution{Assignment: a, local: l, task: l.Tasks[a.Task], events: &events.Recorder{}}
	defer e.removeFiles()
	if err := e.createEmptyWorkspace(); err != nil {
		return err
	}
	return e.runTeardown(ctx)
}
