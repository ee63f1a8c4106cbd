// Package protect decides which paths the sandbox closes to a suite's agent and to its check commands.
package protect

import (
	"os"
	"slices"

	"github.com/evigate/evigate/internal/fingerprint"
	"github.com/evigate/evigate/internal/proc/sandbox"
	"github.com/evigate/evigate/internal/run/filetree"
	"github.com/evigate/evigate/internal/suite"
)

// Request is the input of [BuildPolicies].
type Request struct {
	Suite *suite.Suite
	// Workspaces and Verifiers are the suite's copied directories, as it specifies them.
	Workspaces, Verifiers []string
	// Manifests contains the files of each variant.
	Manifests map[string]fingerprint.Manifest
	// RunDirectory may be empty. An element of EarlierRuns is a run directory or a file with results.
	RunDirectory string
	EarlierRuns  []string
	// TempDirectories belong to other evigate processes.
	TempDirectories []string
	// AllowRead and AllowWrite contain absolute paths.
	AllowRead, AllowWrite []string
}

// builder is the state of one call of [BuildPolicies]. Its paths are absolute, with links resolved.
type builder struct {
	*Request
	// agentPaths are named by a variant's command or environment.
	agentPaths []string
	// requiredPaths must not be inside a hidden directory.
	requiredPaths []string
	agent, check  sandbox.Policy
}

// BuildPolicies returns the policies of the agent and of check commands.
func BuildPolicies(request *Request) (agent, check sandbox.Policy) {
	s := request.Suite
	b := &builder{Request: request, agentPaths: listAgentPaths(s)}
	home, _ := os.UserHomeDir() // it is empty after an error
	b.requiredPaths = b.resolvePaths(s.Dir, filetree.ResolvePath("."), os.TempDir(), home)

	hidden := slices.Concat(b.resolvePaths(s.Path, s.Tasks.File), b.listRunPaths(), ListGitPaths(s.Dir), b.TempDirectories)
	if s.Tasks.File != "" {
		hidden = append(hidden, ListGitPaths(s.ResolvePath(s.Tasks.File))...)
	}
	if calibration := s.GetCalibrationPath(); filetree.Exists(calibration) {
		hidden = append(hidden, filetree.ResolvePath(calibration))
	}
	b.agent.Hidden, b.check.Hidden = hidden, slices.Clone(hidden)
	for _, directory := range b.resolvePaths(b.Verifiers...) {
		if !containsAny(directory, b.requiredPaths) {
			b.agent.Hidden, b.check.ReadOnly = append(b.agent.Hidden, directory), append(b.check.ReadOnly, directory)
		}
	}
	b.addGradingFiles()
	for _, path := range b.agentPaths {
		if isBeneathAny(path, b.agent.Hidden) && isScriptOf(s, path) {
			b.agent.ReadOnly = append(b.agent.ReadOnly, path)
		}
	}
	b.applyExceptions(&b.agent)
	b.applyExceptions(&b.check)
	return b.agent, b.check
}

// applyExceptions applies allow_read and allow_write. A protected path beneath an allowed directory stays protected.
func (b *builder) applyExceptions(policy *sandbox.Policy) {
	for _, path := range b.resolvePaths(b.AllowRead...) {
		if slices.Contains(policy.Hidden, path) || isBeneathAny(path, policy.Hidden) { // any other path would become read-only
			policy.ReadOnly = append(policy.ReadOnly, path)
		}
	}
	policy.Writable = b.resolvePaths(b.AllowWrite...)
}

// resolvePaths resolves the paths that are not empty, relative to the suite's directory.
func (r *Request) resolvePaths(paths ...string) (resolved []string) {
	for _, path := range paths {
		if path != "" {
			resolved = append(resolved, filetree.ResolvePath(r.Suite.ResolvePath(path)))
		}
	}
	return sortUnique(resolved)
}

func sortUnique(values []string) []string {
	slices.Sort(values)
	return slices.Compact(values)
}

// containsAny reports whether one of paths is directory or is beneath it.
func containsAny(directory string, paths []string) bool {
	return slices.ContainsFunc(paths, func(path string) bool { return filetree.Contains(directory, path) })
}

// isBeneathAny reports whether path is strictly beneath one of directories.
func isBeneathAny(path string, directories []string) bool {
	return slices.ContainsFunc(directories, func(directory string) bool { return directory != path && filetree.Contains(directory, path) })
}
