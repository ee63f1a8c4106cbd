package proc

import (
	"os/exec"
	"sync"
)

// Direct is the [Launcher] that starts a command as a child of this process, with no restriction.
type Direct struct{}

// Start implements [Launcher].
func (Direct) Start(command *Command, stdio Stdio) (Process, error) {
	child := &childProcess{cmd: command.ToCmd()}
	// A nil *os.File in an interface is not nil, so each stream is set only if it is present.
	if stdio.In != nil {
		child.cmd.Stdin = stdio.In
	}
	if stdio.Out != nil {
		child.cmd.Stdout = stdio.Out
	}
	if stdio.Err != nil {
		child.cmd.Stderr = stdio.Err
	}
	if err := child.tree.start(child.cmd); err != nil {
		return nil, err
	}
	return child, nil
}

// childProcess is the [Process] of [Direct].
type childProcess struct {
	cmd  *exec.Cmd
	mu   sync.Mutex // guards tree
	tree processTree
}

func (p *childProcess) Wait() ExitStatus {
	_ = p.cmd.Wait() // ProcessState has the same information
	return ExitStatus{ExitCode: p.cmd.ProcessState.ExitCode(), Description: p.cmd.ProcessState.String()}
}

func (p *childProcess) Terminate() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tree.terminate()
}

func (p *childProcess) IsRunning() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.tree.isRunning()
}

func (p *childProcess) Kill() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tree.kill()
}
