package supervisor

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// namespaceEnforcer is the init process of new user, mount and PID namespaces.
type namespaceEnforcer struct {
	rules  []Rule
	mounts *mountTable
	// nextRuleIndex is where the next call of reapplyRules continues.
	nextRuleIndex int
}

func newNamespaceEnforcer(config *Config) (*namespaceEnforcer, error) {
	if os.Getpid() != 1 { // signalDescendants would reach every process of the user
		return nil, errors.New("the supervisor is not in its own PID namespace")
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return nil, fmt.Errorf("changing mount propagation: %w", err)
	}
	if err := pinAncestors(config.Rules); err != nil {
		return nil, fmt.Errorf("pinning the directories above the protected paths: %w", err)
	}
	if config.Rules[0].Access != AccessWrite {
		if err := unix.MountSetattr(unix.AT_FDCWD, "/", unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
			return nil, fmt.Errorf("making / read-only: %w", err)
		}
	}
	if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return nil, fmt.Errorf("mounting /proc: %w", err)
	}
	if config.PrivateNetwork {
		if err := enableLoopback(); err != nil {
			return nil, fmt.Errorf("enabling the loopback interface: %w", err)
		}
	}
	e := &namespaceEnforcer{rules: config.Rules[1:], mounts: newMountTable()}
	return e, errors.Join(e.reapplyRules(len(e.rules)), restrictChildCapabilities())
}

// pinAncestors prevents renaming the directories above the protected paths, which would move those paths out of
// the rules of a supervisor that starts later. The kernel refuses to rename a directory that is a mount point
// anywhere in the namespace, so the mounts are made in a copy of the tree that the new /proc then covers.
func pinAncestors(rules []Rule) error {
	directories := ListSplitDirectories(rules)
	if err := bindMount(unix.AT_FDCWD, "/", "/proc", &unix.MountAttr{}); err != nil {
		return err
	}
	slices.Sort(directories)
	for _, directory := range slices.Backward(directories) { // a mount covers the directories beneath it
		err := unix.Mount("evigate", "/proc"+directory, "tmpfs", unix.MS_RDONLY, "")
		if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENOTDIR) && !errors.Is(err, unix.EACCES) {
			return fmt.Errorf("%s: %w", directory, err)
		}
	}
	return nil
}

// rulesPerCommand bounds the rules that are verified before one command, so that its cost is constant.
const rulesPerCommand = 64

// reapplyRules applies those of the next count rules that are not in force. A path may have been created
// since the last command, and the kernel removes a mount whose file is replaced outside the namespace.
func (e *namespaceEnforcer) reapplyRules(count int) error {
	for range min(count, len(e.rules)) {
		if err := e.mounts.applyRule(e.rules[e.nextRuleIndex]); err != nil {
			return err
		}
		e.nextRuleIndex = (e.nextRuleIndex + 1) % len(e.rules)
	}
	return nil
}

func (e *namespaceEnforcer) startCommand(request *StartRequest, stdio []int) (int, error) {
	if err := e.reapplyRules(rulesPerCommand); err != nil {
		return 0, err
	}
	for _, path := range request.Paths {
		if err := e.mounts.bindTemporarily(path, path); err != nil {
			return 0, err
		}
	}
	if request.SharedMemoryDir != "" {
		if err := e.mounts.bindTemporarily(request.SharedMemoryDir, "/dev/shm"); err != nil {
			return 0, err
		}
	}
	return forkCommand(request, stdio)
}

func (e *namespaceEnforcer) signalDescendants(signal syscall.Signal) {
	_ = syscall.Kill(-1, signal) // every other process of the PID namespace; there may be none
}

func (e *namespaceEnforcer) releaseCommand() error { return e.mounts.removeTemporaryMounts() }
