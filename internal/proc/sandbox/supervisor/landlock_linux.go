package supervisor

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// landlockEnforcer starts each command in a new Landlock domain, and adopts its orphans as a subreaper.
type landlockEnforcer struct {
	attributes *unix.LandlockRulesetAttr
	tree       *ruleTree
	splitDirs  []string
	spareDirs  []string
}

func newLandlockEnforcer(config *Config) (*landlockEnforcer, error) {
	attributes, err := getRulesetAttributes()
	if err != nil {
		return nil, err
	}
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return nil, fmt.Errorf("PR_SET_CHILD_SUBREAPER: %w", err)
	}
	return &landlockEnforcer{attributes: attributes, tree: newRuleTree(config.Rules), splitDirs: ListSplitDirectories(config.Rules), spareDirs: config.SpareDirs}, nil
}

func (e *landlockEnforcer) startCommand(request *StartRequest, stdio []int) (pid int, err error) {
	rules, err := buildRuleset(e.attributes, e.tree, request.Paths)
	if err != nil {
		return 0, err
	}
	defer CloseFDs(rules.fd)
	broker := newBroker(e.splitDirs, rules, grantSpares(rules, e.spareDirs))
	started := make(chan struct{})
	go func() {
		defer close(started)
		runtime.LockOSThread() // and never unlocked, so that the restricted thread exits with this goroutine
		err = errors.Join(restrictChildCapabilities(), rules.restrictThread())
		if err == nil {
			broker.attachToThread()
			pid, err = forkCommand(request, stdio)
		}
	}()
	<-started
	go broker.serveNotifications()
	return pid, err
}

// signalDescendants signals each child and its process group. When a child exits, its children become the supervisor's.
func (e *landlockEnforcer) signalDescendants(signal syscall.Signal) {
	entries, _ := os.ReadDir("/proc")
	ownPID := []byte(strconv.Itoa(os.Getpid()))
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
		// The name may contain any byte. It is followed by the state and the parent's PID.
		fields := bytes.SplitN(stat[bytes.LastIndexByte(stat, ')')+1:], []byte(" "), 4)
		if len(fields) < 4 || !bytes.Equal(fields[2], ownPID) {
			continue
		}
		_ = syscall.Kill(-pid, signal) // it may lead no group
		if groupID, _ := syscall.Getpgid(pid); groupID != pid {
			_ = syscall.Kill(pid, signal) // it may have exited since it was listed
		}
	}
}

func (e *landlockEnforcer) releaseCommand() error { return nil }
