package execute

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/evigate/evigate/internal/run/filetree"
	"github.com/evigate/evigate/internal/run/rundir"
)

// tempDirectoryPrefix starts the name of the directory with a process's executions. That directory is
// outside the project, so that an agent finds neither its repository nor the ledger in a parent directory.
const tempDirectoryPrefix = "evigate-trials-"

// Suffixes of [executionPaths.statePrefix]. Recovery after a crash reads these files.
const (
	baselineSuffix    = ".before" // the destination snapshots from before the agent
	tracedToolsSuffix = ".traced" // the tools that the agent's spans named
	setupSuffix       = ".setup"  // exists only before the agent starts
	recordSuffix      = ".record" // a record that could not be written to the ledger
)

// executionPaths locates the temporary files of one execution.
type executionPaths struct {
	// directory contains everything that the agent needs access to: workspace, eventsFile and mcpConfig.
	directory                        string
	workspace, eventsFile, mcpConfig string
	// statePrefix starts the paths of evigate's own files, which are outside directory.
	statePrefix string
}

// newExecutionPaths returns the paths of id in tempDirectory. Executions are spread over 16
// subdirectories, so that they do not contend for the lock and the inodes of one.
func newExecutionPaths(tempDirectory string, id rundir.ExecutionID) executionPaths {
	name := id.FormatName()
	prefix := filepath.Join(tempDirectory, name[1:2], name)
	workspace := filepath.Join(prefix+".d", name) // tools such as docker compose derive a project name from its base name
	return executionPaths{directory: prefix + ".d", workspace: workspace, eventsFile: workspace + ".events", mcpConfig: workspace + ".mcp.json", statePrefix: prefix}
}

// findCrashedPaths is [newExecutionPaths] for the temporary directory of a crashed process, which may
// be of the first release. That release kept the workspace and the events file beside the state files.
func findCrashedPaths(tempDirectory string, id rundir.ExecutionID) executionPaths {
	paths := newExecutionPaths(tempDirectory, id)
	if prefix := paths.statePrefix; !filetree.Exists(paths.directory) {
		paths.directory, paths.workspace, paths.eventsFile = prefix, prefix, prefix+".events"
	}
	return paths
}

// getPaths returns the paths of id in this process's temporary directory.
func (l *Local) getPaths(id rundir.ExecutionID) (executionPaths, error) {
	tempDirectory, err := l.getTempDirectory()
	return newExecutionPaths(tempDirectory, id), err
}

// GetTempPath returns an unused path in this process's temporary directory, for a workspace of id that came from a worker.
func (l *Local) GetTempPath(id rundir.ExecutionID) (string, error) {
	paths, err := l.getPaths(id)
	return paths.statePrefix + ".unpacked", err
}

func (l *Local) createTempDirectory() (string, error) {
	directory, err := os.MkdirTemp(l.getTempParent(), tempDirectoryPrefix)
	if err != nil {
		return "", err
	}
	filetree.MarkTopDirectory(directory)
	for _, digit := range "0123456789abcdef" {
		if err := os.Mkdir(filepath.Join(directory, string(digit)), 0o700); err != nil {
			return "", errors.Join(err, os.RemoveAll(directory))
		}
	}
	l.tempDirectory, err = filepath.EvalSymlinks(directory)
	return l.tempDirectory, err
}
