// Package proc runs commands so that no descendant outlives its command or this process.
package proc

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"time"
)

// terminationTimeout is the time between [Process.Terminate] and [Process.Kill].
const terminationTimeout = 500 * time.Millisecond

// Role tells a [Launcher] how far a command is trusted. The zero value is the least trusted.
type Role int

// The roles.
const (
	RoleAgent   Role = iota // the agent under test
	RoleCheck               // a check, lookup or grader: the suite's command, which may run code that the agent wrote
	RoleTrusted             // setup, teardown or an MCP server
)

// Command describes a program to start.
type Command struct {
	Role Role
	Args []string
	Dir  string
	// Env is the complete environment, as NAME=value pairs. The last pair of a name applies.
	Env []string
	// Paths lists the files and directories of the command's own execution, which it may read and write.
	Paths []string
	// Endpoints lists the HOST:PORT addresses on loopback at which evigate serves the command.
	Endpoints []string
}

// Stdio contains a command's standard streams. A nil file is the null device.
type Stdio struct{ In, Out, Err *os.File }

// Launcher starts commands, from any number of goroutines.
type Launcher interface {
	// Start starts command. The caller closes stdio afterwards, and must call both Wait and Kill on the
	// process. If this process exits first, by any signal, the command and its descendants are killed.
	Start(command *Command, stdio Stdio) (Process, error)
}

// Process is a started command with all its descendants.
type Process interface {
	// Wait blocks until the command itself has exited. It is called once.
	Wait() ExitStatus
	// Terminate asks the command and its descendants to exit.
	Terminate()
	// Kill kills the command and its descendants, and returns once they have exited. It is idempotent.
	Kill()
	// IsRunning reports whether the command or a descendant has not exited.
	IsRunning() bool
}

// ExitStatus is how a command ended.
type ExitStatus struct {
	// ExitCode is -1 if a signal or a context ended the command.
	ExitCode int
	// Description reads "exit status 3" or "signal: killed".
	Description string
	// Canceled reports that the context ended before the command did.
	Canceled bool
}

// InheritEnv returns this process's environment followed by the NAME=value pairs of overrides.
func InheritEnv(overrides ...[]string) []string {
	return append(os.Environ(), slices.Concat(overrides...)...)
}

// ToCmd converts c for os/exec, which resolves the program and removes duplicate variables.
func (c *Command) ToCmd() *exec.Cmd {
	cmd := exec.Command(c.Args[0], c.Args[1:]...)
	cmd.Dir, cmd.Env = c.Dir, append(make([]string, 0, len(c.Env)+2), c.Env...)
	if c.Dir != "" {
		cmd.Env = append(cmd.Env, "PWD="+c.Dir)
	}
	return cmd
}

// Start starts command through launcher. An error names the program and the cause.
func Start(launcher Launcher, command *Command, stdio Stdio) (Process, error) {
	process, err := launcher.Start(command, stdio)
	if err == nil {
		return process, nil
	}
	if pathError, ok := errors.AsType[*fs.PathError](err); ok && pathError.Op == "fork/exec" {
		err = pathError.Err
	} else if lookupError, ok := errors.AsType[*exec.Error](err); ok {
		err = lookupError.Err
	}
	return nil, fmt.Errorf("cannot start %s: %w", command.Args[0], err)
}

// WaitForExit waits for process to exit. If ctx ends first, it terminates and then kills process.
func WaitForExit(ctx context.Context, process Process) ExitStatus {
	exited, killed := make(chan struct{}), make(chan struct{})
	stopWatching := context.AfterFunc(ctx, func() {
		defer close(killed)
		process.Terminate()
		select {
		case <-exited:
		case <-time.After(terminationTimeout):
		}
		process.Kill()
	})
	status := process.Wait()
	close(exited)
	if !stopWatching() {
		<-killed
		status.Canceled, status.ExitCode = true, -1 // a program that exits 0 on SIGTERM has not succeeded
	}
	return status
}

// RaiseMaxProcs raises GOMAXPROCS until restore is called. A goroutine occupies a scheduler slot from
// fork until exec, so with one slot per core, concurrent starts leave cores idle. The setting affects the
// whole process, so only a main program may call it.
func RaiseMaxProcs() (restore func()) {
	const extraProcs = 4 // a larger value gains nothing
	previous := runtime.GOMAXPROCS(0)
	runtime.GOMAXPROCS(previous + extraProcs)
	return func() { runtime.GOMAXPROCS(previous) }
}
