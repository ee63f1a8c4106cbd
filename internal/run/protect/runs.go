package protect

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/evigate/evigate/internal/run/filetree"
	"github.com/evigate/evigate/internal/run/rundir"
	"github.com/evigate/evigate/ledger"
)

// Limits on the search for earlier runs beneath one directory.
const (
	maxScanDepth      = 3
	maxScannedEntries = 2000
)

// runEntryNames lists what evigate writes in a run directory.
var runEntryNames = []string{
	ledger.FileName, ledger.FileName + ".lock", "transcripts", "workspaces", "before", "judged",
	"verdicts.jsonl", "labels.jsonl", "fingerprints.json", "session.json", "queue-ticket",
}

// listRunPaths returns the paths that contain the evidence of this run and of earlier ones.
func (b *builder) listRunPaths() (paths []string) {
	workingDirectory := filetree.ResolvePath(".")
	runs := slices.Concat(findRuns(filetree.ResolvePath(b.Suite.Dir), maxScanDepth), findRuns(workingDirectory, maxScanDepth))
	for _, path := range b.EarlierRuns {
		if filepath.Base(path) == ledger.FileName {
			path = filepath.Dir(path)
		}
		runs = append(runs, filetree.ResolvePath(path))
	}
	if b.RunDirectory != "" {
		directory, _ := filepath.Abs(b.RunDirectory) // it fails only without a working directory, and the run then fails too
		runs = append(append(runs, filetree.ResolvePath(directory)), findRuns(filetree.ResolvePath(filepath.Dir(directory)), 1)...)
	}
	usedPaths := slices.Concat(b.requiredPaths, b.agentPaths)
	for _, run := range sortUnique(runs) {
		if !containsAny(run, usedPaths) {
			paths = append(paths, run)
			continue
		}
		for _, name := range runEntryNames { // as with --out .
			if entry := filepath.Join(run, name); !containsAny(entry, usedPaths) {
				paths = append(paths, entry)
			}
		}
	}
	return paths
}

// findRuns returns the run directories at most depth levels beneath root, in a breadth-first search.
func findRuns(root string, depth int) (runs []string) {
	if isRunDirectory(root) {
		runs = append(runs, root)
	}
	level, remainingCount := []string{root}, maxScannedEntries
	for range depth {
		var next []string
		for _, parent := range level {
			entries, _ := os.ReadDir(parent) // the agent cannot list an unreadable directory either
			for _, entry := range entries {
				if !entry.IsDir() || entry.Name() == ".git" || entry.Name() == "node_modules" || strings.HasSuffix(entry.Name(), "venv") {
					continue
				}
				if remainingCount--; remainingCount < 0 {
					return runs
				}
				if path := filepath.Join(parent, entry.Name()); isRunDirectory(path) {
					runs = append(runs, path)
				} else {
					next = append(next, path)
				}
			}
		}
		level = next
	}
	return runs
}

// isRunDirectory reports whether evigate wrote the directory. An agent may have a ledger.jsonl of its own.
func isRunDirectory(path string) bool {
	if rundir.IsRunOutput(path) {
		return true
	}
	file, err := os.Open(filepath.Join(path, ledger.FileName))
	if err != nil {
		return false
	}
	defer file.Close()
	head := make([]byte, 4096)
	count, _ := file.Read(head) // a file that cannot be read matches nothing
	return strings.Contains(string(head[:count]), `"producer":"evigate`)
}
