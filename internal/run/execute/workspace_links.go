package execute

import (
	"io/fs"
	"os"
)

// listGradingPaths returns the paths outside a workspace that no link of the agent may resolve to.
func (l *Local) listGradingPaths() []string {
	paths := removeEmpty(l.Suite.Path, l.RunDirectory)
	if file := l.Suite.Tasks.File; file != "" {
		paths = append(paths, l.Suite.ResolvePath(file))
	}
	if l.sandbox != nil {
		paths = append(paths, l.sandbox.config.Agent.Hidden...)
	}
	return paths
}

// replaceLinkedWorkspace creates an empty workspace if the agent replaced the workspace or its parent with a link.
// Otherwise the verifier would be copied to the link's target, and the checks would read that.
func (e *execution) replaceLinkedWorkspace() error {
	for _, directory := range removeEmpty(e.paths.directory, e.paths.workspace) {
		if info, err := os.Lstat(directory); err != nil || info.Mode().Type() != fs.ModeSymlink {
			continue
		}
		if err := os.Remove(directory); err != nil {
			return err
		}
		return os.MkdirAll(e.paths.workspace, 0o700)
	}
	return nil
}
