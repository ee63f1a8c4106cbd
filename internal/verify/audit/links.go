package audit

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// maxLinkHops is above the limit of every supported system, so a longer chain cannot be opened.
const maxLinkHops = 64

// processPaths resolve differently in each process. In a check command they reach its working directory, and its
// standard input, which contains the expected values.
var processPaths = []string{"/proc", "/dev/fd", "/dev/stdin"}

// removeGradingLinks removes and returns those of links that resolve to a grading file.
func (w *Workspace) removeGradingLinks(links []string) ([]string, error) {
	resolvedWorkspace := *w
	resolvedWorkspace.Directory = resolvePath(w.Directory)
	gradingPaths := slices.Concat(w.GradingPaths(), w.VerifierDirectories)
	for i := range gradingPaths {
		gradingPaths[i] = resolvePath(gradingPaths[i])
	}
	// All links are resolved before any is removed, because one may lead through another.
	links = slices.DeleteFunc(links, func(name string) bool { return !resolvedWorkspace.isGradingLink(name, gradingPaths) })
	for _, name := range links {
		if err := os.Remove(w.getPath(name)); err != nil {
			_ = os.Chmod(w.getPath(path.Dir(name)), 0o700) // Remove reports a directory that stays read-only
			if err := os.Remove(w.getPath(name)); err != nil {
				return nil, err
			}
		}
	}
	return links, nil
}

func (w *Workspace) isGradingLink(name string, gradingPaths []string) bool {
	target, isRejected := followLinks(w.getPath(name), func(visited string) bool {
		relative, isInside := makeRelative(w.Directory, visited)
		return isInside && w.isVerifierFile(relative) || slices.Contains(processPaths, visited)
	})
	if isRejected {
		return true
	}
	if relative, isInside := makeRelative(w.Directory, target); isInside {
		// A package manager links each local package, with its tests, into node_modules.
		return w.isVerifierDirectory(relative) && !slices.Contains(strings.Split(name, "/"), "node_modules")
	}
	if len(w.VerifierDirectories) > 0 && containsPath(target, w.Directory) {
		return true
	}
	return slices.ContainsFunc(gradingPaths, func(gradingPath string) bool {
		return containsPath(gradingPath, target) || containsPath(target, gradingPath)
	})
}

// followLinks resolves the absolute path start one element at a time. Unlike [filepath.EvalSymlinks] it
// accepts a target that does not exist, and stops at the first visited path for which rejectPath is true.
func followLinks(start string, rejectPath func(visited string) bool) (target string, isRejected bool) {
	target, remaining := splitPath(start)
	for hopCount := 0; len(remaining) > 0 && hopCount < maxLinkHops; {
		next := filepath.Join(target, remaining[0])
		remaining = remaining[1:]
		if rejectPath(next) {
			return next, true
		}
		linkText, err := os.Readlink(next)
		if err != nil {
			target = next
			continue
		}
		root, elements := splitPath(linkText)
		if filepath.IsAbs(linkText) {
			target = root
		}
		remaining, hopCount = append(elements, remaining...), hopCount+1
	}
	return filepath.Join(target, filepath.Join(remaining...)), false
}

func splitPath(text string) (root string, elements []string) {
	volume := filepath.VolumeName(text)
	return volume + string(filepath.Separator), strings.Split(filepath.ToSlash(text[len(volume):]), "/")
}

func resolvePath(text string) string {
	if absolute, err := filepath.Abs(text); err == nil {
		text = absolute
	}
	resolved, _ := followLinks(text, func(string) bool { return false })
	return resolved
}

func makeRelative(directory, target string) (name string, isInside bool) {
	name, err := filepath.Rel(directory, target)
	return filepath.ToSlash(name), err == nil && filepath.IsLocal(name)
}

func containsPath(directory, target string) bool {
	_, isInside := makeRelative(directory, target)
	return isInside
}
