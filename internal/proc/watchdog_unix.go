//go:build linux || darwin

package proc

import (
	"crypto/rand"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
)

// watchdogVariable contains the session id in the environment of a watchdog.
const watchdogVariable = "EVIGATE_WATCHDOG"

var (
	sessionID   = sync.OnceValue(func() string { return rand.Text()[:12] })
	getWatchdog = sync.OnceValues(startWatchdog)
)

// GetSessionID identifies the processes that this process starts, for a later [KillSession].
func GetSessionID() string { return sessionID() }

// KillSession kills the remaining processes of a session whose evigate has exited.
func KillSession(id string) {
	tree := processTree{marker: []byte(markerPrefix + id + "="), limit: newLimitMarker(id, 0)}
	tree.kill()
}

// startWatchdog starts a copy of this program that calls [KillSession] when this process exits. It
// detects the exit as the end of the returned pipe, which must therefore stay open.
func startWatchdog() (*os.File, error) {
	executable, err := GetExecutable()
	if err != nil {
		return nil, err
	}
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	cmd := &exec.Cmd{
		Path: executable, Args: []string{"watchdog"}, Dir: "/", Env: []string{watchdogVariable + "=" + GetSessionID()},
		Stdin: reader, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	return writer, cmd.Start()
}

// The watchdog runs in init, so that any program that links this package can be its own watchdog.
func init() {
	if id := os.Getenv(watchdogVariable); id != "" {
		_, _ = io.Copy(io.Discard, os.Stdin) // returns when the parent has exited
		KillSession(id)
		os.Exit(0)
	}
}
