package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/evigate/evigate/internal/proc/sandbox/supervisor"
)

// tryNamespaces returns why the namespace mechanism does not work here. It sets one up, because a system may
// allow a user namespace and still refuse the mounts in it, as Ubuntu's AppArmor policy and containers do.
var tryNamespaces = sync.OnceValue(func() error { return tryMechanism(supervisor.Namespaces) })

var tryLandlock = sync.OnceValue(func() error { return tryMechanism(supervisor.Landlock) })

func tryMechanism(mechanism Mechanism) error {
	rules := []supervisor.Rule{{Path: "/", Access: supervisor.AccessWrite}, {Path: "/dev/full", Access: supervisor.AccessNone}}
	client, err := startSupervisor(&supervisor.Config{Mechanism: mechanism, Rules: rules})
	if err == nil {
		go client.stop()
	}
	return err
}

// DetectMechanism returns the mechanism that [New] uses on this machine, or why there is none. Namespaces come
// first, because Landlock forbids mounts, which an agent's own sandbox needs.
func DetectMechanism() (Mechanism, error) {
	switch {
	case tryNamespaces() == nil:
		return supervisor.Namespaces, nil
	case tryLandlock() == nil:
		return supervisor.Landlock, nil
	}
	return "", fmt.Errorf("neither user namespaces (%w) nor Landlock (%w) are available", tryNamespaces(), tryLandlock())
}

func newBackend(mechanism Mechanism, rules []supervisor.Rule, privateDir string, strict bool) (backend, error) {
	p := &supervisorPool{config: supervisor.Config{Mechanism: mechanism, Rules: rules, PrivateNetwork: strict}}
	if mechanism == supervisor.Namespaces {
		return p, nil
	}
	if strict {
		err := errors.New("strict mode needs a network namespace, since Landlock cannot restrict the network by host")
		if cause := tryNamespaces(); cause != nil {
			err = fmt.Errorf("%w, and user namespaces are not available (%w)", err, cause)
		}
		return nil, err
	}
	p.config.SpareDirs = createSpareDirs(privateDir, supervisor.ListSplitDirectories(rules))
	return p, nil
}

// createSpareDirs creates a directory for spare inodes on each mount that has one of splitDirs, since a rename
// cannot cross mounts. It prefers privateDir, and otherwise the outermost directory that is writable.
func createSpareDirs(privateDir string, splitDirs []string) (spareDirs []string) {
	slices.Sort(splitDirs)
	coveredMounts := map[uint64]bool{}
	for _, directory := range append([]string{privateDir}, splitDirs...) {
		var stat unix.Statx_t
		if directory == "/dev" || unix.Statx(unix.AT_FDCWD, directory, 0, unix.STATX_MNT_ID, &stat) != nil || coveredMounts[stat.Mnt_id] {
			continue
		}
		if spareDir, err := os.MkdirTemp(directory, ".evigate-spares-"); err == nil {
			coveredMounts[stat.Mnt_id], spareDirs = true, append(spareDirs, spareDir)
		}
	}
	return spareDirs
}

// listBypassPaths returns the paths through which a command could get around its rules: the disks that it may
// read directly, and in strict mode the Unix sockets of other programs, which a network namespace does not isolate.
func listBypassPaths(strict bool) (paths []string) {
	devices, _ := os.ReadDir("/dev")
	for _, device := range devices {
		path := filepath.Join("/dev", device.Name())
		if device.Type() == fs.ModeDevice && unix.Access(path, unix.R_OK) == nil {
			paths = append(paths, path)
		}
	}
	if !strict {
		return paths
	}
	paths = append(paths, "/run") // in a container, the sockets here are listed in the host's table only
	sockets, _ := os.ReadFile("/proc/net/unix")
	for line := range strings.Lines(string(sockets)) {
		if _, path, found := strings.Cut(strings.TrimSuffix(line, "\n"), " /"); found {
			if info, err := os.Stat("/" + path); err == nil && info.Mode().Type() == fs.ModeSocket {
				paths = append(paths, "/"+path)
			}
		}
	}
	return paths
}
