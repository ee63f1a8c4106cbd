// Package rundir reads and writes a run directory: its ledger, transcripts, kept workspaces, baselines
// and the files that a resumed run needs.
package rundir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/history"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/run/filetree"
	"github.com/evigate/evigate/ledger"
)

const (
	transcriptsDirectory = "transcripts"
	workspacesDirectory  = "workspaces"
	baselinesDirectory   = "before"
)

// Directory is an open run directory, locked against other writers.
type Directory struct {
	Path   string
	Ledger *ledger.Writer
	// Run is the merge of the run lines, and FirstRun the earliest of them. Run.Run is empty in a new directory.
	Run, FirstRun evidence.Run
	// Trials contains the lines that the ledger had when it was opened, and those passed to [Directory.IndexRecord].
	Trials map[TrialID]history.Trial
}

// Open creates or opens the run directory at path. The caller must Close it.
func Open(path string) (*Directory, error) {
	if err := os.MkdirAll(path, 0o777); err != nil {
		return nil, err
	}
	name := filepath.Join(path, ledger.FileName)
	writer, err := ledger.Open(name)
	if err != nil {
		return nil, err
	}
	d := &Directory{Path: path, Ledger: writer, Trials: map[TrialID]history.Trial{}}
	if err := d.loadLedger(name); err != nil {
		return nil, errors.Join(err, writer.Close())
	}
	return d, nil
}

// Close unlocks the directory. It removes an empty ledger, which --resume would select as the latest run.
func (d *Directory) Close() error {
	name := filepath.Join(d.Path, ledger.FileName)
	if info, err := os.Stat(name); err == nil && info.Size() == 0 {
		_ = os.Remove(name) // while it is locked, where the system allows that
	}
	return d.Ledger.Close()
}

// NewError returns an error whose location is the directory.
func (d *Directory) NewError(cause, remedy string) error {
	return problem.AddLocation(problem.New(cause, remedy), d.Path, 0)
}

func (d *Directory) loadLedger(name string) error {
	lines, err := ledger.Load(name)
	if err != nil {
		return err
	}
	d.Run = mergeRunLines(lines.Runs)
	if len(lines.Runs) > 0 {
		d.FirstRun = *lines.Runs[0]
	}
	if slices.ContainsFunc(lines.Runs, func(r *evidence.Run) bool { return r.Run != d.FirstRun.Run || d.FirstRun.SuiteHash == "" }) ||
		slices.ContainsFunc(lines.Records, func(r *evidence.Record) bool { return r.Run != d.Run.Run || r.Trial == nil }) {
		return problem.AddLocation(problem.New("the ledger was not written by one evigate run", "specify a directory that evigate run wrote, or an empty one"), name, 0)
	}
	for _, trial := range history.GroupTrials(lines.Records) {
		d.Trials[GetExecutionID(trial.GetResult()).TrialID] = trial
	}
	return nil
}

// mergeRunLines sorts the run lines of one run by sequence number, and merges them.
func mergeRunLines(lines []*evidence.Run) (run evidence.Run) {
	slices.SortStableFunc(lines, func(a, b *evidence.Run) int { return a.Sequence - b.Sequence })
	for _, line := range lines {
		run.Merge(line)
	}
	return run
}

// IndexRecord adds r, the newest line of an attempt that is in d.Trials, to that attempt.
func (d *Directory) IndexRecord(r *evidence.Record) {
	trial := d.Trials[GetExecutionID(r).TrialID]
	i := slices.IndexFunc(trial, func(revisions []*evidence.Record) bool { return revisions[0].Attempt == r.Attempt })
	trial[:i+1].Append(r) // modifies trial[i]
}

// ListTrialIDs returns the keys of d.Trials in sorted order.
func (d *Directory) ListTrialIDs() []TrialID {
	return slices.SortedFunc(maps.Keys(d.Trials), TrialID.Compare)
}

// ListUnrecorded returns, in trial order, the start line of each execution that has no record.
// A continuation's start line is a revision.
func (d *Directory) ListUnrecorded() (startLines []*evidence.Record) {
	for _, id := range d.ListTrialIDs() {
		line := d.Trials[id].GetResult()
		if line.Kind == evidence.KindStart || line.ErrorCode == evidence.ErrorDecisionPending && line.Rerun == "" {
			startLines = append(startLines, line)
		}
	}
	return startLines
}

// DropLastLine removes the last line of a trial from d.Trials. The ledger does not change.
func (d *Directory) DropLastLine(id TrialID) {
	trial := d.Trials[id]
	switch last, revisions := len(trial)-1, trial.LastAttempt(); {
	case len(revisions) > 1:
		trial[last] = revisions[:len(revisions)-1]
	case last > 0:
		d.Trials[id] = trial[:last]
	default:
		delete(d.Trials, id)
	}
}

// AppendRunLine durably appends line with the next sequence number, and merges it into d.Run.
func (d *Directory) AppendRunLine(line *evidence.Run) error {
	line.Run, line.Sequence = d.Run.Run, d.Run.Sequence+1
	d.Run.Merge(line)
	return d.Ledger.Append(line)
}

// WriteRecord writes record and its transcript. They survive a power failure only after the ledger is synced.
func (d *Directory) WriteRecord(record *evidence.Record) error {
	if len(record.Messages) > 0 {
		id := GetExecutionID(record)
		name := path.Join(transcriptsDirectory, fmt.Sprintf("%s-%d.json", id.FormatName(), record.Revision))
		if err := d.WriteJSON(name, record.Messages); err != nil {
			return err
		}
		record.Transcript = name
	}
	return d.Ledger.Write(record)
}

// WriteJSON writes value to the file name, relative to the directory, and creates its parent if necessary.
func (d *Directory) WriteJSON(name string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	name = filepath.Join(d.Path, name)
	err = os.WriteFile(name, data, 0o666)
	if errors.Is(err, fs.ErrNotExist) {
		err = errors.Join(os.MkdirAll(filepath.Dir(name), 0o777), os.WriteFile(name, data, 0o666))
	}
	return err
}

// ReadJSON decodes the file name, relative to the directory, into target. It reports whether it succeeded.
func (d *Directory) ReadJSON(name string, target any) bool {
	data, err := os.ReadFile(filepath.Join(d.Path, name))
	return err == nil && json.Unmarshal(data, target) == nil
}

// LoadTranscript returns a copy of stored with its messages. If they cannot be read, a long reply
// counts as not recorded.
func (d *Directory) LoadTranscript(stored *evidence.Record) *evidence.Record {
	record := stored.Clone()
	if name := filepath.FromSlash(record.Transcript); filepath.IsLocal(name) {
		d.ReadJSON(name, &record.Messages)
	}
	return record
}

// WriteBaseline stores the destination snapshots that were taken before the agent of id started.
func (d *Directory) WriteBaseline(id ExecutionID, baseline json.RawMessage) error {
	return d.WriteJSON(filepath.Join(baselinesDirectory, id.FormatName()+".json"), baseline)
}

// ReadBaseline returns what [Directory.WriteBaseline] stored, or nil.
func (d *Directory) ReadBaseline(id ExecutionID) (baseline json.RawMessage) {
	d.ReadJSON(filepath.Join(baselinesDirectory, id.FormatName()+".json"), &baseline)
	return baseline
}

// SaveWorkspace replaces the kept workspace of id with a copy of source.
func (d *Directory) SaveWorkspace(id ExecutionID, source string) error {
	target := filepath.Join(d.Path, workspacesDirectory, id.FormatName())
	return errors.Join(filetree.Remove(target), filetree.Copy(source, target))
}

// FindWorkspace returns the absolute path of the kept workspace of id, or "".
func (d *Directory) FindWorkspace(id ExecutionID) string {
	path, err := filepath.Abs(filepath.Join(d.Path, workspacesDirectory, id.FormatName()))
	if err != nil || !filetree.Exists(path) {
		return ""
	}
	return path
}
