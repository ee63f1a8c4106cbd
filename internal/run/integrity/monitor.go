// Package integrity detects changes to the files that grade a run: check scripts, schemas and verifier directories.
package integrity

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/evigate/evigate/internal/run/filetree"
	"github.com/evigate/evigate/internal/run/rundir"
	"github.com/evigate/evigate/internal/suite"
)

// stamp identifies one version of a file. A write changes it even if a later write restores the content.
type stamp struct {
	inode                       uint64
	size, modifiedAt, changedAt int64
	contentHash                 string // if set, the only field
}

func newStamp(info fs.FileInfo, err error) (s stamp) {
	if err == nil && !info.IsDir() {
		s.size, s.modifiedAt = info.Size(), info.ModTime().UnixNano()
		s.inode, s.changedAt = getInodeState(info)
	}
	return s
}

// Monitor compares a suite's grading files with their state at an earlier time. It is not safe for concurrent use.
type Monitor struct {
	suiteDirectory  string
	files           gradingFiles
	comparesContent bool
	// stamps contains, by path, the stamp of the directory entry and that of its target.
	stamps map[string][2]stamp
	// generated contains the files that changed with no agent, and the directories in which such files were created.
	generated map[string]bool
}

// NewMonitor records the current state of the grading files of s. With comparesContent, a file that
// is rewritten with the same content counts as unchanged.
func NewMonitor(s *suite.Suite, comparesContent bool) *Monitor {
	m := &Monitor{suiteDirectory: s.Dir, files: listGradingFiles(s), comparesContent: comparesContent, generated: map[string]bool{}}
	m.stamps = m.readStamps()
	return m
}

// IgnoreChanges stops the monitoring of each file that has changed so far. Call it after executions
// with no agent: what those change is an output of setup or of a check.
func (m *Monitor) IgnoreChanges() {
	for _, path := range m.listChangedPaths() {
		m.generated[path] = true
		if _, existed := m.stamps[path]; !existed {
			m.generated[filepath.Dir(path)] = true
		}
	}
}

// ListChanges returns the sorted names of the files that were written, replaced, added or removed. A name
// is relative to the suite's directory if the file is in it.
func (m *Monitor) ListChanges() []string {
	names := m.listChangedPaths()
	for i, path := range names {
		if relative, err := filepath.Rel(m.suiteDirectory, path); err == nil && filepath.IsLocal(relative) {
			names[i] = filepath.ToSlash(relative)
		}
	}
	slices.Sort(names)
	return names
}

func (m *Monitor) listChangedPaths() []string {
	current := m.readStamps()
	for path, before := range m.stamps {
		if current[path] == before {
			delete(current, path)
		} else {
			current[path] = before
		}
	}
	return slices.DeleteFunc(slices.Collect(maps.Keys(current)), func(path string) bool {
		_, existed := m.stamps[path]
		return m.generated[path] || !existed && m.generated[filepath.Dir(path)]
	})
}

func (m *Monitor) readStamps() map[string][2]stamp {
	stamps := make(map[string][2]stamp, len(m.stamps))
	addFile := func(path string) {
		target, err := os.Stat(path)
		if m.comparesContent && err == nil && target.Mode().IsRegular() {
			hash, _ := suite.HashFile(path) // an unreadable file has a different hash
			stamps[path] = [2]stamp{{contentHash: hash}}
			return
		}
		stamps[path] = [2]stamp{newStamp(os.Lstat(path)), newStamp(target, err)}
	}
	for path := range m.files.paths {
		addFile(path)
	}
	for directory := range m.files.verifiers {
		walkFiles(directory, addFile)
	}
	return stamps
}

// walkFiles calls visit for each file under root, except in run directories and the caches of tools.
func walkFiles(root string, visit func(path string)) {
	root = filetree.ResolvePath(root)
	_ = filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
		switch {
		case err != nil: // its files count as removed
		case !d.IsDir():
			visit(path)
		case path != root && (isToolCache(d.Name()) || rundir.IsRunOutput(path)):
			return filepath.SkipDir
		}
		return nil
	})
}

func isToolCache(name string) bool {
	return name == ".git" || name == "__pycache__" || strings.HasPrefix(name, ".") && strings.HasSuffix(name, "cache")
}
