package sandbox

import (
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/evigate/evigate/internal/proc/sandbox/supervisor"
)

// Policy lists absolute paths of files and directories, which need not exist yet. The deepest path above a file
// decides its access. A path that is in several lists counts as in the last of them.
type Policy struct {
	// Hidden paths can be neither read nor written.
	Hidden []string
	// ReadOnly paths can be read, also inside a hidden directory.
	ReadOnly []string
	// Writable paths can be read and written, also in strict mode.
	Writable []string
}

// buildRules resolves policy into rules that are sorted by path, without those that change nothing.
func buildRules(policy Policy, privateDir string, strict bool) []supervisor.Rule {
	accessByPath := map[string]supervisor.Access{"/": supervisor.AccessWrite}
	if strict {
		accessByPath["/"] = supervisor.AccessRead
	}
	hidden := slices.Concat(policy.Hidden, listBypassPaths(strict))
	for access, paths := range [...][]string{supervisor.AccessNone: hidden, supervisor.AccessRead: policy.ReadOnly, supervisor.AccessWrite: policy.Writable} {
		for _, path := range resolvePaths(paths) {
			accessByPath[path] = supervisor.Access(access)
		}
	}
	accessByPath[privateDir] = supervisor.AccessNone

	rules := []supervisor.Rule{{Path: "/", Access: accessByPath["/"]}}
	for _, path := range slices.Sorted(maps.Keys(accessByPath))[1:] {
		if accessByPath[path] != getInheritedAccess(accessByPath, path) {
			rules = append(rules, supervisor.Rule{Path: path, Access: accessByPath[path]})
		}
	}
	return rules
}

// getInheritedAccess returns the access of the deepest directory above path that has one.
func getInheritedAccess(accessByPath map[string]supervisor.Access, path string) supervisor.Access {
	for parent := filepath.Dir(path); parent != path; path, parent = parent, filepath.Dir(parent) {
		if access, found := accessByPath[parent]; found {
			return access
		}
	}
	return accessByPath["/"]
}

func resolvePaths(paths []string) []string {
	resolved := make([]string, len(paths))
	for i, path := range paths {
		resolved[i] = resolvePath(path)
	}
	return resolved
}

// resolvePath follows the symbolic links in the part of path that exists.
func resolvePath(path string) string {
	resolved, err := filepath.EvalSymlinks(path)
	if parent := filepath.Dir(path); err != nil && parent != path {
		return filepath.Join(resolvePath(parent), filepath.Base(path))
	} else if err != nil {
		return path
	}
	return resolved
}

// GetTempDir returns the directory in which to create [Config.PrivateDir]. Landlock limits what a command can
// create directly above a hidden path, so under Landlock this avoids the directory of the agent's temporary files.
func GetTempDir() string {
	if mechanism, _ := DetectMechanism(); mechanism == supervisor.Landlock && os.Getenv("TMPDIR") == "" {
		if probe, err := os.MkdirTemp("/var/tmp", "evigate-"); err == nil && os.Remove(probe) == nil {
			return "/var/tmp"
		}
	}
	return os.TempDir()
}
