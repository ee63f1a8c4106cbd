package execute

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/proc/sandbox"
	"github.com/evigate/evigate/internal/run/filetree"
	"github.com/evigate/evigate/internal/run/protect"
)

// WorkerDirectoryPrefix starts the name of the temporary directory in which a worker unpacks a suite.
const WorkerDirectoryPrefix = "evigate-suite-"

// buildPolicies returns the sandbox policies of the agent and of check commands.
func (l *Local) buildPolicies(earlierRuns []string) (agentPolicy, checkPolicy sandbox.Policy, err error) {
	s := l.Suite
	request := protect.Request{Suite: s, RunDirectory: l.RunDirectory, EarlierRuns: removeEmpty(earlierRuns...), TempDirectories: l.listTempDirectories()}
	request.Workspaces, request.Verifiers = ListCopiedDirectories(s)
	request.Manifests = l.Profile.Manifests
	request.AllowRead, err = s.ResolveSandboxPaths(s.Sandbox.AllowRead)
	if err != nil {
		return agentPolicy, checkPolicy, problem.PrependPath(err, "allow_read")
	}
	request.AllowWrite, err = s.ResolveSandboxPaths(s.Sandbox.AllowWrite)
	if err != nil {
		return agentPolicy, checkPolicy, problem.PrependPath(err, "allow_write")
	}
	agentPolicy, checkPolicy = protect.BuildPolicies(&request)
	return agentPolicy, checkPolicy, nil
}

// listTempDirectories returns the temporary directories of the other runs and workers on this machine.
func (l *Local) listTempDirectories() (directories []string) {
	for _, parent := range slices.Compact([]string{filetree.ResolvePath(os.TempDir()), filepath.Dir(l.tempDirectory)}) {
		for _, prefix := range []string{tempDirectoryPrefix, WorkerDirectoryPrefix} {
			matches, _ := filepath.Glob(filepath.Join(parent, prefix+"*")) // a parent that is not a valid pattern has no matches
			directories = append(directories, matches...)
		}
	}
	suiteDirectory := filetree.ResolvePath(l.Suite.Dir)
	return slices.DeleteFunc(directories, func(directory string) bool {
		return directory == l.tempDirectory || filetree.Contains(directory, suiteDirectory)
	})
}

// listUncopiedGitPaths returns the git directories whose history may contain the suite's answers. A workspace
// that contains one is copied without it, unless allow_read lists it.
func (l *Local) listUncopiedGitPaths() []string {
	s := l.Suite
	if !l.needsSandbox() || !hasAnswers(s) {
		return nil
	}
	allowed, _ := s.ResolveSandboxPaths(s.Sandbox.AllowRead) // buildPolicies reports the error
	return slices.DeleteFunc(protect.ListGitPaths(s.Dir), func(path string) bool {
		return slices.ContainsFunc(allowed, func(allowedPath string) bool { return filetree.ResolvePath(allowedPath) == path })
	})
}
