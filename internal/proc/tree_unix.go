//go:build linux || darwin

package proc

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"
)

// markerPrefix starts the environment variable that marks a tree: markerPrefix + session id + "=" + tree number.
const markerPrefix = "EVIGATE_TREE_"

var treeCount atomic.Int64

// processEntry is one row of the system's process table.
type processEntry struct{ pid, parentPID, groupID int }

// processTree is a child process with its descendants. They are identified by process group, by
// ancestry, by the marker and on Linux by a resource limit, because a process can escape each of these alone.
type processTree struct {
	rootPID   int
	startedAt time.Time
	marker    []byte
	limit     limitMarker
	knownPIDs map[int]bool // members that were identified before their parents exited
	killed    bool
}

func (t *processTree) start(cmd *exec.Cmd) error {
	if _, err := getWatchdog(); err != nil {
		return fmt.Errorf("starting the watchdog: %w", err)
	}
	number := treeCount.Add(1)
	marker := markerPrefix + GetSessionID() + "=" + strconv.FormatInt(number, 10)
	t.limit = newLimitMarker(GetSessionID(), uint32(number))
	cmd.Env = append(cmd.Env, marker)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	t.marker, t.startedAt = []byte(marker+"\x00"), time.Now()
	if err := cmd.Start(); err != nil {
		return err
	}
	t.rootPID = cmd.Process.Pid
	t.limit.apply(t.rootPID)
	return nil
}

func (t *processTree) terminate() {
	if !t.killed {
		t.sendSignal(syscall.SIGTERM)
	}
}

// kill repeats until no member remains, because a member may fork between being listed and being killed.
func (t *processTree) kill() {
	for round := 0; !t.killed && round < 200 && t.sendSignal(syscall.SIGKILL); round++ {
		time.Sleep(time.Duration(round+1) * 100 * time.Microsecond)
	}
	t.killed = true
}

// isRunning works on a copy, so that it records no PID that could be reused before the kill.
func (t *processTree) isRunning() bool {
	probe := processTree{rootPID: t.rootPID, startedAt: t.startedAt, marker: t.marker, limit: t.limit}
	return !t.killed && len(probe.listMembers()) > 0
}

// sendSignal signals every running member, and reports whether there was one.
func (t *processTree) sendSignal(signal syscall.Signal) bool {
	pids := t.listMembers()
	for _, pid := range pids {
		_ = syscall.Kill(pid, signal) // it may have exited since it was listed
	}
	if t.rootPID != 0 && signal == syscall.SIGKILL {
		_ = syscall.Kill(-t.rootPID, signal) // the kernel kills a group atomically, however fast it forks
	}
	return len(pids) > 0
}

func (t *processTree) listMembers() (pids []int) {
	ownPID := os.Getpid()
	candidates := listProcessesSince(t.rootPID, t.startedAt)
	for isFirstPass, foundMember := true, true; foundMember; isFirstPass = false {
		foundMember = false
		remaining := candidates[:0]
		for _, p := range candidates {
			switch {
			case p.pid == ownPID || p.parentPID == ownPID && p.pid != t.rootPID: // the root of another tree
			case t.knownPIDs[p.pid] || t.knownPIDs[p.parentPID] || t.knownPIDs[p.groupID] || isFirstPass && t.isMarked(p):
				if t.knownPIDs == nil {
					t.knownPIDs = map[int]bool{}
				}
				t.knownPIDs[p.pid], pids, foundMember = true, append(pids, p.pid), true
			default:
				remaining = append(remaining, p)
			}
		}
		candidates = remaining
	}
	return pids
}

func (t *processTree) isMarked(p processEntry) bool {
	return t.rootPID != 0 && (p.groupID == t.rootPID || p.pid == t.rootPID) || t.limit.matches(p.pid) ||
		bytes.Contains(readEnvironment(p.pid), t.marker)
}
