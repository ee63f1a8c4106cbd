package proc

import (
	"context"
	"os"
)

// Server is a started command that exchanges messages over its standard input and output.
type Server struct {
	Stdin, Stdout *os.File
	request       runningRequest
}

// StartServer starts command and stores the last maxStderr bytes of its standard error. The caller must call
// [Server.Wait] after reading Stdout to its end.
func StartServer(launcher Launcher, command *Command, maxStderr int) (_ *Server, err error) {
	pipes := &streams{}
	s := &Server{request: runningRequest{streams: pipes, stderr: TailBuffer{Limit: maxStderr}}}
	pipes.child.In, s.Stdin, err = os.Pipe()
	if err == nil {
		s.Stdout, pipes.child.Out, err = os.Pipe()
	}
	pipes.parentEnds = []*os.File{s.Stdin, s.Stdout}
	if err == nil {
		pipes.child.Err, err = pipes.openOutput(&s.request.stderr)
	}
	if err == nil {
		s.request.process, err = Start(launcher, command, pipes.child)
	}
	pipes.closeChildEnds()
	if err != nil {
		pipes.drainAndClose()
		return nil, err
	}
	return s, nil
}

// Wait waits until the command exits or ctx ends, kills its descendants, and closes the pipes.
func (s *Server) Wait(ctx context.Context) *Result {
	return s.request.collectResult(WaitForExit(ctx, s.request.process))
}

// Kill kills the command and its descendants.
func (s *Server) Kill() { s.request.process.Kill() }
