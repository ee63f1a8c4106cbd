package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"syscall"

	"github.com/evigate/evigate/internal/proc"
	"github.com/evigate/evigate/internal/proc/sandbox/supervisor"
)

// supervisorPool is the backend of Linux. It has one supervisor for each concurrent command.
type supervisorPool struct {
	config supervisor.Config
	mu     sync.Mutex
	idle   []*supervisorClient
}

func (p *supervisorPool) acquireSupervisor() (client *supervisorClient, isNew bool, err error) {
	p.mu.Lock()
	if len(p.idle) > 0 {
		client, p.idle = p.idle[0], p.idle[1:] // the longest idle has finished releasing its last command
	}
	p.mu.Unlock()
	if client != nil {
		return client, false, nil
	}
	client, err = startSupervisor(&p.config)
	return client, true, err
}

func (p *supervisorPool) releaseSupervisor(client *supervisorClient) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, client)
}

func (p *supervisorPool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	var stopping sync.WaitGroup
	for _, client := range p.idle {
		stopping.Go(client.stop)
	}
	stopping.Wait()
	p.idle = nil
	for _, directory := range p.config.SpareDirs {
		_ = os.RemoveAll(directory) // it contains only empty files and directories
	}
}

func (p *supervisorPool) start(command *proc.Command, stdio proc.Stdio, tempDir string) (proc.Process, error) {
	cmd := command.ToCmd()
	if cmd.Err != nil {
		return nil, cmd.Err
	}
	request := &supervisor.StartRequest{Path: cmd.Path, Args: cmd.Args, Env: cmd.Environ(), Dir: cmd.Dir, Paths: command.Paths, SharedMemoryDir: tempDir}
	if request.Dir == "" {
		request.Dir, _ = os.Getwd() // or else the supervisor's
	}
	if p.config.PrivateNetwork {
		request.Listeners = listListenerAddresses(command.Endpoints)
	}
	client, err := p.sendRequest(request, stdio)
	if err != nil {
		return nil, fmt.Errorf("starting the sandbox: %w", err)
	}
	process := &supervisedProcess{pool: p, client: client, exited: make(chan struct{})}
	var response supervisor.StartResponse
	listenerFDs, err := client.conn.Receive(&response)
	switch {
	case err != nil: // the command may have started and killed its supervisor, so Wait reports it as killed
	case response.Error != "":
		supervisor.CloseFDs(listenerFDs...)
		p.releaseSupervisor(client)
		return nil, errors.New(response.Error)
	default:
		process.stopForwarding = forwardListeners(listenerFDs, request.Listeners)
	}
	return process, nil
}

// sendRequest passes request to a supervisor, skipping idle ones that have exited.
func (p *supervisorPool) sendRequest(request *supervisor.StartRequest, stdio proc.Stdio) (*supervisorClient, error) {
	nullDevice, err := getNullDevice()
	if err != nil {
		return nil, err
	}
	defer runtime.KeepAlive(stdio)
	fds := []int{int(cmp.Or(stdio.In, nullDevice).Fd()), int(cmp.Or(stdio.Out, nullDevice).Fd()), int(cmp.Or(stdio.Err, nullDevice).Fd())}
	for {
		client, isNew, err := p.acquireSupervisor()
		if err != nil {
			return nil, err
		}
		err = client.conn.Send(request, fds...)
		if err == nil {
			return client, nil
		}
		client.stop()
		if isNew {
			return nil, err
		}
	}
}

var getNullDevice = sync.OnceValues(func() (*os.File, error) { return os.OpenFile(os.DevNull, os.O_RDWR, 0) })

// supervisedProcess is a command that a supervisor runs. Its descendants are killed before Wait returns.
type supervisedProcess struct {
	pool           *supervisorPool
	stopForwarding func()
	exited         chan struct{}

	mu sync.Mutex
	// client is nil after Wait.
	client *supervisorClient
	// signalled prevents reuse of the supervisor, where a late signal could reach the next command.
	signalled bool
}

func (p *supervisedProcess) Wait() proc.ExitStatus {
	defer close(p.exited)
	client := p.client
	var response supervisor.ExitResponse
	_, err := client.conn.Receive(&response)
	if p.stopForwarding != nil {
		p.stopForwarding()
	}
	p.mu.Lock()
	p.client = nil
	isReusable := err == nil && !p.signalled
	p.mu.Unlock()
	if isReusable {
		p.pool.releaseSupervisor(client)
	} else {
		client.stop()
	}
	status := syscall.WaitStatus(response.WaitStatus)
	switch {
	case err != nil:
		return proc.ExitStatus{ExitCode: -1, Description: "signal: killed, together with its sandbox"}
	case status.Signaled():
		return proc.ExitStatus{ExitCode: -1, Description: "signal: " + status.Signal().String()}
	}
	return proc.ExitStatus{ExitCode: status.ExitStatus(), Description: fmt.Sprintf("exit status %d", status.ExitStatus())}
}

func (p *supervisedProcess) Terminate() {
	p.useControlPipe(func(pipe *os.File) { _, _ = pipe.Write([]byte{0}) }) // Kill follows in any case
}

func (p *supervisedProcess) Kill() {
	p.useControlPipe(func(pipe *os.File) { pipe.Close() })
	<-p.exited
}

func (p *supervisedProcess) useControlPipe(use func(*os.File)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.client != nil {
		p.signalled = true
		use(p.client.control)
	}
}

func (p *supervisedProcess) IsRunning() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.client != nil
}
