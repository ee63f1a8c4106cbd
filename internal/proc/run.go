package proc

import (
	"cmp"
	"context"
	"strings"

	"github.com/evigate/evigate/internal/problem"
)

// Limits on the output that a [Result] stores. The rest is read and discarded.
const (
	MaxStdout = 1 << 20
	MaxStderr = 64 << 10
)

// Request is a command with its input.
type Request struct {
	Command
	Stdin []byte
	// MaxStdout replaces the package's [MaxStdout] if it is not zero.
	MaxStdout int
}

// Result is a command's exit status and output.
type Result struct {
	ExitStatus
	// Stdout is the start of standard output, and Truncated reports that there was more.
	Stdout    []byte
	Truncated bool
	// Stderr is the end of standard error.
	Stderr []byte
}

// Describe returns the exit status followed by the last line of standard error.
func (r *Result) Describe() string {
	text := strings.TrimSpace(string(r.Stderr))
	if text == "" {
		return r.Description
	}
	return r.Description + ": " + problem.TruncateText(strings.ToValidUTF8(text[strings.LastIndexByte(text, '\n')+1:], "\uFFFD"), 2000)
}

// Run runs request until it exits or ctx ends, and then kills its descendants. An error means that the
// command never started.
func Run(ctx context.Context, launcher Launcher, request Request) (*Result, error) {
	running, err := startRequest(ctx, launcher, &request)
	if err != nil {
		return nil, err
	}
	return running.collectResult(WaitForExit(ctx, running.process)), nil
}

// RunWithDaemons is [Run] for a command that may leave servers running. If it succeeds, they run until
// daemons is killed, their output is discarded, and the result has no output.
func RunWithDaemons(ctx context.Context, launcher Launcher, request Request) (result *Result, daemons *Daemons, err error) {
	running, err := startRequest(ctx, launcher, &request)
	if err != nil {
		return nil, nil, err
	}
	status := WaitForExit(ctx, running.process)
	if status.ExitCode != 0 {
		return running.collectResult(status), &Daemons{running}, nil
	}
	return &Result{ExitStatus: status}, &Daemons{running}, nil
}

// Daemons are the processes that a command has left running.
type Daemons struct{ request *runningRequest }

// IsRunning reports whether any of the processes has not exited.
func (d *Daemons) IsRunning() bool { return d.request.process.IsRunning() }

// Kill kills the processes and closes their output. It is idempotent.
func (d *Daemons) Kill() { d.request.collectResult(ExitStatus{}) }

// runningRequest is a started command with its output so far.
type runningRequest struct {
	process Process
	streams *streams
	stdout  headBuffer
	stderr  TailBuffer
}

func startRequest(ctx context.Context, launcher Launcher, request *Request) (*runningRequest, error) {
	err := ctx.Err()
	if err != nil {
		return nil, err
	}
	r := &runningRequest{stdout: headBuffer{limit: cmp.Or(request.MaxStdout, MaxStdout)}, stderr: TailBuffer{Limit: MaxStderr}}
	r.streams, err = openStreams(request.Stdin, &r.stdout, &r.stderr)
	if err != nil {
		return nil, err
	}
	r.process, err = Start(launcher, &request.Command, r.streams.child)
	r.streams.closeChildEnds()
	if err != nil {
		r.streams.drainAndClose()
		return nil, err
	}
	return r, nil
}

// collectResult kills the remaining descendants and reads the rest of the output.
func (r *runningRequest) collectResult(status ExitStatus) *Result {
	r.process.Kill()
	r.streams.drainAndClose()
	return &Result{ExitStatus: status, Stdout: r.stdout.data, Truncated: r.stdout.truncated, Stderr: r.stderr.Bytes()}
}
