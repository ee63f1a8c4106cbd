package supervisor

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Package initialization runs on the main thread, which the namespace mechanism relies on: capabilities
// belong to a thread.
func init() {
	if os.Getenv(Variable) == "" {
		return
	}
	if err := serve(); err != nil && !errors.Is(err, io.EOF) {
		os.Exit(1)
	}
	os.Exit(0)
}

// enforcer starts commands under one mechanism.
type enforcer interface {
	// startCommand starts request with stdio as its standard streams, and returns its PID.
	startCommand(request *StartRequest, stdio []int) (pid int, err error)
	// signalDescendants signals the commands' processes. It need not reach those whose parent is running.
	signalDescendants(signal syscall.Signal)
	// releaseCommand undoes startCommand, even a failed one, after every process has exited.
	releaseCommand() error
}

// server is the state of a supervisor.
type server struct {
	conn     *Conn
	enforcer enforcer

	// mu orders starting a command and signalling it, so that no command starts after a signal.
	mu        sync.Mutex
	signalled bool
}

// serve runs commands until the parent closes the socket.
func serve() error {
	// No command inherits these descriptors, or any that evigate itself inherited.
	if err := unix.CloseRange(MessageFD, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return err
	}
	// A command may signal its parent. Unlike an ignored signal, a handled one is not inherited.
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGABRT)
	conn, err := NewConn(os.NewFile(MessageFD, "messages"))
	if err != nil {
		return err
	}
	var config Config
	if _, err := conn.Receive(&config); err != nil {
		return err
	}
	s := &server{conn: conn}
	s.enforcer, err = newEnforcer(&config)
	if sendErr := conn.Send(newStartResponse(err)); sendErr != nil || err != nil {
		return errors.Join(sendErr, err)
	}
	go s.watchControlPipe()
	for err == nil {
		err = s.serveCommand()
	}
	return err
}

func newEnforcer(config *Config) (enforcer, error) {
	// Commands run as the same user. This closes the supervisor's memory and file descriptors to them.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return nil, fmt.Errorf("PR_SET_DUMPABLE: %w", err)
	}
	if config.Mechanism == Namespaces {
		return newNamespaceEnforcer(config)
	}
	return newLandlockEnforcer(config)
}

func newStartResponse(err error) *StartResponse {
	if err != nil {
		return &StartResponse{Error: err.Error()}
	}
	return &StartResponse{}
}

// serveCommand runs the next command to its end. An error ends the supervisor.
func (s *server) serveCommand() error {
	var request StartRequest
	stdio, err := s.conn.Receive(&request)
	if err != nil {
		return err
	}
	pid := 0
	listeners, err := openListeners(request.Listeners)
	if err == nil {
		pid, err = s.startCommand(&request, stdio)
	}
	CloseFDs(stdio...)
	sendErr := s.conn.Send(newStartResponse(err), listeners...)
	CloseFDs(listeners...)
	if err == nil {
		status := waitForPID(pid)
		s.killDescendants()
		sendErr = s.conn.Send(&ExitResponse{WaitStatus: uint32(status)})
	}
	return errors.Join(sendErr, s.enforcer.releaseCommand())
}

func (s *server) startCommand(request *StartRequest, stdio []int) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.signalled {
		return 0, errors.New("the sandbox is shutting down")
	}
	return s.enforcer.startCommand(request, stdio)
}

// forkCommand starts request as a child of the calling thread, whose restrictions it inherits.
func forkCommand(request *StartRequest, stdio []int) (int, error) {
	attributes := &syscall.ProcAttr{Dir: request.Dir, Env: request.Env, Sys: &syscall.SysProcAttr{Setpgid: true}}
	for _, fd := range stdio {
		attributes.Files = append(attributes.Files, uintptr(fd))
	}
	return syscall.ForkExec(request.Path, request.Args, attributes)
}

// waitForPID reaps children, adopted ones included, until pid has exited.
func waitForPID(pid int) syscall.WaitStatus {
	for {
		var status syscall.WaitStatus
		exitedPID, err := syscall.Wait4(-1, &status, unix.WALL, nil)
		if exitedPID == pid {
			return status
		}
		if err != nil && !errors.Is(err, syscall.EINTR) {
			return syscall.WaitStatus(syscall.SIGKILL)
		}
	}
}

// killDescendants returns once the supervisor has no child. It adopts every orphan, so it then has no descendant.
func (s *server) killDescendants() {
	for {
		pid, err := syscall.Wait4(-1, nil, unix.WALL|unix.WNOHANG, nil)
		if errors.Is(err, syscall.ECHILD) {
			return
		}
		if pid == 0 {
			s.enforcer.signalDescendants(syscall.SIGKILL)
			_, _ = syscall.Wait4(-1, nil, unix.WALL, nil) // the next iteration handles any error
		}
	}
}

// watchControlPipe implements [ControlFD].
func (s *server) watchControlPipe() {
	pipe := os.NewFile(ControlFD, "control")
	for signal := syscall.SIGTERM; signal != syscall.SIGKILL; {
		if _, err := pipe.Read(make([]byte, 1)); err != nil {
			signal = syscall.SIGKILL
		}
		s.mu.Lock()
		s.signalled = true
		s.enforcer.signalDescendants(signal)
		s.mu.Unlock()
	}
}
