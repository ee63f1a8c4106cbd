package protect

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/evigate/evigate/internal/run/filetree"
)

// ListGitPaths returns the .git of each repository that contains path. For a worktree or a submodule, whose
// .git is a file, it adds the git directory and the common directory.
func ListGitPaths(path string) (paths []string) {
	for directory := filetree.ResolvePath(path); ; directory = filepath.Dir(directory) {
		if entry := filepath.Join(directory, ".git"); filetree.Exists(entry) {
			paths = append(paths, filetree.ResolvePath(entry))
			if gitDirectory := readPathFile(entry, "gitdir:"); gitDirectory != "" {
				paths = append(paths, gitDirectory)
				if commonDirectory := readPathFile(filepath.Join(gitDirectory, "commondir"), ""); commonDirectory != "" {
					paths = append(paths, commonDirectory)
				}
			}
		}
		if directory == filepath.Dir(directory) {
			return paths
		}
	}
}

// readPathFile returns the git directory whose path follows prefix in file, or "".
func readPathFile(file, prefix string) string {
	content, err := os.ReadFile(file)
	target, found := strings.CutPrefix(string(content), prefix)
	if err != nil || !found {
		return ""
	}
	if target = strings.TrimSpace(target); !filepath.IsAbs(target) {
		target = filepath.Join(filepath.Dir(file), target)
	}
	if !filetree.Exists(filepath.Join(target, "HEAD")) {
		return ""
	}
	return filetree.ResolvePath(target)
}
