// Package sandbox is the [proc.Launcher] that closes the grading files to the agent, with no daemon and no
// root. Linux uses namespaces where they are allowed and Landlock elsewhere. macOS uses Seatbelt.
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/evigate/evigate/internal/proc"
	"github.com/evigate/evigate/internal/proc/sandbox/supervisor"
)

// Mechanism is the facility of the operating system that enforces a sandbox.
type Mechanism = supervisor.Mechanism

// Config describes a [Sandbox].
type Config struct {
	// Strict limits the agent to writing its own paths and Agent.Writable, and to its command's endpoints.
	Strict bool
	// PrivateDir is an existing directory that contains the paths of all executions. A command can reach only its own.
	PrivateDir string
	// Agent and Check apply to the commands of [proc.RoleAgent] and [proc.RoleCheck].
	Agent, Check Policy
}

// backend starts the commands of one role.
type backend interface {
	// start is [proc.Launcher.Start]. tempDir is the command's private temporary directory, or empty.
	start(command *proc.Command, stdio proc.Stdio, tempDir string) (proc.Process, error)
	close()
}

// Sandbox starts each command under the policy of its role.
type Sandbox struct {
	config       Config
	mechanism    Mechanism
	agent, check backend
}

// New prepares a sandbox and proves with a canary file that it works. An error states the cause. The caller
// must call [Sandbox.Close].
func New(ctx context.Context, config Config) (*Sandbox, error) {
	mechanism, err := DetectMechanism()
	if err != nil {
		return nil, err
	}
	return newWithMechanism(ctx, config, mechanism)
}

func newWithMechanism(ctx context.Context, config Config, mechanism Mechanism) (*Sandbox, error) {
	config.PrivateDir = resolvePath(config.PrivateDir)
	s := &Sandbox{config: config, mechanism: mechanism}
	agentRules := buildRules(config.Agent, config.PrivateDir, config.Strict)
	var err error
	s.agent, err = newBackend(mechanism, agentRules, config.PrivateDir, config.Strict)
	if err != nil {
		return nil, err
	}
	s.check, err = newBackend(mechanism, buildRules(config.Check, config.PrivateDir, false), config.PrivateDir, false)
	if err != nil {
		s.agent.close()
		return nil, err
	}
	if err := s.runSelfTest(ctx, agentRules); err != nil {
		s.Close()
		return nil, fmt.Errorf("the self-test of the %s sandbox failed: %w", mechanism, err)
	}
	return s, nil
}

// Mechanism returns the mechanism in use.
func (s *Sandbox) Mechanism() Mechanism { return s.mechanism }

// Close releases the sandbox's processes and files. Every command must have exited.
func (s *Sandbox) Close() {
	s.agent.close()
	s.check.close()
}

// Start implements [proc.Launcher].
func (s *Sandbox) Start(command *proc.Command, stdio proc.Stdio) (proc.Process, error) {
	if command.Role == proc.RoleTrusted {
		return proc.Direct{}.Start(command, stdio)
	}
	confined := *command
	confined.Paths = resolvePaths(command.Paths)
	if command.Role == proc.RoleCheck {
		return s.check.start(&confined, stdio, "")
	}
	if !s.config.Strict {
		return s.agent.start(&confined, stdio, "")
	}
	tempDir, err := os.MkdirTemp(s.config.PrivateDir, "tmp-")
	if err != nil {
		return nil, err
	}
	removeTempDir := sync.OnceFunc(func() { _ = os.RemoveAll(tempDir) }) // the rest goes with PrivateDir
	confined.Paths, confined.Env = append(confined.Paths, tempDir), append(slices.Clip(command.Env), "TMPDIR="+tempDir)
	process, err := s.agent.start(&confined, stdio, tempDir)
	if err != nil {
		removeTempDir()
		return nil, err
	}
	return processWithCleanup{process, removeTempDir}, nil
}

// processWithCleanup is a process that calls cleanup after each Kill.
type processWithCleanup struct {
	proc.Process
	cleanup func()
}

func (p processWithCleanup) Kill() {
	p.Process.Kill()
	p.cleanup()
}

// maxProbedFiles bounds the hidden files that the self-test tries besides the canary.
const maxProbedFiles = 16

// runSelfTest runs a copy of this program as an agent. It must be able to read a file of its own, and neither
// the canary beside it nor the files that rules hide.
func (s *Sandbox) runSelfTest(ctx context.Context, rules []supervisor.Rule) error {
	executable, err := proc.GetExecutable()
	if err != nil {
		return err
	}
	directory, err := os.MkdirTemp(s.config.PrivateDir, "self-test-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(directory)
	ownFile, canary := filepath.Join(directory, "own"), filepath.Join(directory, "canary")
	if err := errors.Join(os.WriteFile(ownFile, nil, 0o600), os.WriteFile(canary, nil, 0o600)); err != nil {
		return err
	}
	args := []string{executable, ownFile, canary}
	for _, rule := range rules {
		if rule.Access != supervisor.AccessNone || len(args) == 3+maxProbedFiles {
			continue
		}
		if info, err := os.Stat(rule.Path); err == nil && info.Mode().IsRegular() {
			args = append(args, rule.Path)
		}
	}
	command := proc.Command{Role: proc.RoleAgent, Args: args, Env: []string{supervisor.ProbeVariable + "=1", "GORACE=atexit_sleep_ms=0"}, Paths: []string{ownFile}}
	result, err := proc.Run(ctx, s, proc.Request{Command: command})
	if err != nil {
		return err
	}
	leakedPaths, canReadOwnFile := strings.CutPrefix(string(result.Stdout), ownFile+"\n")
	switch {
	case result.ExitCode != 0:
		return fmt.Errorf("the probe ended with %s", result.Describe())
	case !canReadOwnFile:
		return fmt.Errorf("the agent cannot read its own file %s", ownFile)
	case leakedPaths != "":
		return fmt.Errorf("the agent can read %s", strings.ReplaceAll(strings.TrimSpace(leakedPaths), "\n", ", "))
	}
	return nil
}
