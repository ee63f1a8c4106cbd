package rundir

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/run/filetree"
	"github.com/evigate/evigate/internal/suite"
	"github.com/evigate/evigate/ledger"
)

// suitePolicyKey is the key in [evidence.Run.Environment] of the hash of the suite file's policy.
const suitePolicyKey = "suite_policy"

// Metadata contains the merged run lines of a run directory.
type Metadata struct {
	evidence.Run
	Path string
}

// runLineSink discards records.
type runLineSink struct{ evidence.Memory }

func (*runLineSink) Record(*evidence.Record, evidence.Origin) error { return nil }

// ReadMetadata reads the run directory or ledger at path without locking it. It returns nil if path contains no run.
func ReadMetadata(path string) (*Metadata, error) {
	if filepath.Base(path) == ledger.FileName {
		path = filepath.Dir(path)
	}
	name := filepath.Join(path, ledger.FileName)
	file, err := os.Open(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	var lines runLineSink
	if err := ledger.Read(file, name, &lines); err != nil {
		return nil, err
	}
	metadata := &Metadata{Run: mergeRunLines(lines.Runs), Path: path}
	if metadata.SuiteHash == "" {
		return nil, nil
	}
	return metadata, nil
}

// SetSuite sets the fields of line that [Metadata.ResolveSuitePath] and [Metadata.SelectPolicy] read.
// policy is the suite's policy with the overrides of the command line.
func (d *Directory) SetSuite(line *evidence.Run, s *suite.Suite, policy gate.Policy) (err error) {
	line.Baseline, line.SuitePath, line.Environment[suitePolicyKey] = policy.Baseline, s.Path, hashPolicy(s.Policy)
	if relative, err := filepath.Rel(filetree.ResolvePath(d.Path), filetree.ResolvePath(s.Path)); err == nil {
		line.SuitePath = filepath.ToSlash(relative)
	}
	line.Policy, err = json.Marshal(policy)
	return err
}

// ResolveSuitePath returns the path that the run's suite file had.
func (m *Metadata) ResolveSuitePath() string {
	path := filepath.FromSlash(m.SuitePath)
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filetree.ResolvePath(m.Path), path)
}

// SelectPolicy returns the recorded policy, which includes the thresholds of the command line, or
// the policy of s if that has been edited since the run.
func (m *Metadata) SelectPolicy(s *suite.Suite) gate.Policy {
	var recorded gate.Policy
	if m.Environment[suitePolicyKey] != hashPolicy(s.Policy) || json.Unmarshal(m.Policy, &recorded) != nil {
		return s.Policy
	}
	return recorded
}

func hashPolicy(policy gate.Policy) string {
	data, _ := json.Marshal(policy) // it was decoded from YAML
	return suite.ComputeDigest(string(data))
}
