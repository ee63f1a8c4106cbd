package viewer

import (
	"cmp"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/evigate/evigate/internal/app/analysis"
	"github.com/evigate/evigate/internal/parallel"
	"github.com/evigate/evigate/ledger"
)

// maxSearchDepth is the number of levels below a path in which run directories are discovered.
const maxSearchDepth = 4

// discoverRuns scans the paths again, and returns the runs by id. The caller must not modify the map.
func (s *Server) discoverRuns() map[string]*run {
	runs := map[string]*run{}
	for _, root := range s.Request.Paths {
		paths := findRunDirectories(root, 0)
		if paths == nil && !isEmptyDirectory(root) { // a log, or a directory of another harness's files
			paths = []string{root}
		}
		for _, path := range paths {
			r := s.newRun(path, path == root)
			runs[r.id] = r
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for id := range runs {
		runs[id] = cmp.Or(s.runs[id], runs[id])
	}
	s.runs = runs
	return runs
}

// findRunDirectories lists the run directories at or below path. It follows no symbolic link below path.
func findRunDirectories(path string, depth int) (directories []string) {
	if hasLedger(path) {
		return []string{path}
	}
	entries, _ := os.ReadDir(path) // the caller then loads path as one input, which reports the error
	for _, entry := range entries {
		if entry.IsDir() && depth < maxSearchDepth && entry.Name() != ".git" && entry.Name() != "node_modules" {
			directories = append(directories, findRunDirectories(filepath.Join(path, entry.Name()), depth+1)...)
		}
	}
	return directories
}

func hasLedger(directory string) bool {
	info, err := os.Stat(filepath.Join(directory, ledger.FileName))
	return err == nil && info.Mode().IsRegular()
}

func isEmptyDirectory(path string) bool {
	entries, err := os.ReadDir(path)
	return err == nil && len(entries) == 0
}

// findRun returns the run with this id, or nil.
func (s *Server) findRun(id string) *run {
	s.mu.Lock()
	r := s.runs[id]
	s.mu.Unlock()
	if r == nil {
		r = s.discoverRuns()[id]
	}
	return r
}

// listSnapshots returns the current snapshot of every run, the newest run first.
func (s *Server) listSnapshots() (snapshots []*snapshot) {
	getSnapshot := func(r *run) (*snapshot, error) { return r.getSnapshot(), nil } // errors are in snapshot.Err
	_ = parallel.Map(parallel.FromSlice(slices.Collect(maps.Values(s.discoverRuns()))), getSnapshot, func(snap *snapshot) error {
		snapshots = append(snapshots, snap)
		return nil
	})
	slices.SortFunc(snapshots, func(a, b *snapshot) int {
		return cmp.Or(b.StartedAt.Compare(a.StartedAt), strings.Compare(b.Path, a.Path))
	})
	return snapshots
}

// fileState summarizes a set of files for change detection.
type fileState struct {
	fileCount, byteCount int64
	modifiedUnixNano     int64 // of the most recently modified file
}

// inputState is the state of a run's own files, and of the other files that determine its verdict.
type inputState struct{ run, policy, verdicts, baseline fileState }

func (r *run) readInputState() inputState {
	request := r.server.Request
	baseline, _, _ := analysis.SplitBaseline(request.Baseline)
	return inputState{readFileState(r.Path), readFileState(request.PolicyFile), readFileState(request.Verdicts), readFileState(baseline)}
}

// readFileState summarizes the files under path, which may be a glob pattern or empty.
func readFileState(path string) (state fileState) {
	if path == "" {
		return state
	}
	if hasLedger(path) {
		path = filepath.Join(path, ledger.FileName)
	}
	matches, _ := filepath.Glob(path) // an invalid pattern is a literal path
	for _, root := range append(matches, path) {
		resolved, _ := filepath.EvalSymlinks(root)
		_ = filepath.WalkDir(resolved, func(_ string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return nil // loading the run reports the error
			}
			if info, err := entry.Info(); err == nil {
				state = fileState{state.fileCount + 1, state.byteCount + info.Size(), max(state.modifiedUnixNano, info.ModTime().UnixNano())}
			}
			return nil
		})
		if state.fileCount > 0 && len(matches) < 2 {
			break
		}
	}
	return state
}
