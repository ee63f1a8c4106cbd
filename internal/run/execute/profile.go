package execute

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/fingerprint"
	"github.com/evigate/evigate/internal/rule/ruleset"
	"github.com/evigate/evigate/internal/run/filetree"
	"github.com/evigate/evigate/internal/run/rundir"
	"github.com/evigate/evigate/internal/suite"
)

// DefaultJobs is the number of concurrent trials if neither the suite nor the command line specifies one.
const DefaultJobs = 4

// Profile contains what the scheduler and the run line need from a prepared suite. Two machines with
// equal profiles run the same trials. A coordinator receives it from a worker.
type Profile struct {
	SuiteHashes  map[string]string               `json:"suite_hashes"` // by the value of the rerun key
	Manifests    map[string]fingerprint.Manifest `json:"manifests"`    // by variant
	TasksHash    string                          `json:"tasks_hash"`
	Versions     map[string]string               `json:"versions"` // by variant, where they can be computed
	Graders      map[string]string               `json:"graders"`
	Prices       string                          `json:"prices"`
	Calibrations []evidence.Calibration          `json:"calibrations"`
	DefaultJobs  int                             `json:"jobs"`
	// IsIsolated is true if no trial can read what another writes, so that trials may run concurrently.
	IsIsolated bool `json:"apart"`
	// HasSharedDestination is true if anything is read or served outside the workspace.
	HasSharedDestination bool `json:"shared"`
	// IsSandboxed is true if command agents and check commands run in a sandbox.
	IsSandboxed bool `json:"sandboxed,omitzero"`
	// ResourceKeys contains, by task, the result of [Local.NumberResourceKeys]. Only a worker sets it.
	ResourceKeys map[string][]string `json:"footprints,omitzero"`
}

func (l *Local) prepareProfile() error {
	v := l.Verifier
	l.Profile = Profile{
		SuiteHashes: l.Suite.ComputeHashes(), TasksHash: l.hashTasks(), Versions: map[string]string{},
		Graders: v.Versions(), Prices: v.GetPriceSource(), Calibrations: l.Judges.Calibrations(),
		DefaultJobs: l.Judges.ComputeJobCount(DefaultJobs), IsIsolated: v.AreTrialsIsolated(), HasSharedDestination: v.HasExternalDestination(),
	}
	graders := fmt.Sprint(v.Versions()) // maps print in key order
	for rerun, hash := range l.Profile.SuiteHashes {
		l.Profile.SuiteHashes[rerun] = suite.ComputeDigest(hash, graders, l.getTreeHash(l.Suite.Workspace), l.getTreeHash(l.Suite.Verifier))
	}
	for _, name := range l.Suite.Order {
		if version, err := l.GetVariantVersion(name); err == nil { // the error matters only for a variant that is run
			l.Profile.Versions[name] = version
		}
	}
	return nil
}

func (l *Local) hashTasks() string {
	var taskHashes, cellHashes []string
	for _, task := range l.Tasks {
		taskHashes = append(taskHashes, task.ComputeHash()+l.getTreeHash(task.Workspace)+l.getTreeHash(task.Verifier))
		for _, cell := range task.ToRuleTask().Cells {
			cellHashes = append(cellHashes, suite.ComputeDigest(task.ID, cell.Key, cell.Field, cell.Text))
		}
	}
	slices.Sort(taskHashes)
	slices.Sort(cellHashes)
	if len(cellHashes) == 0 {
		return suite.ComputeDigest(taskHashes...)
	}
	return suite.ComputeDigest(taskHashes...) + "-" + suite.ComputeDigest(cellHashes...)
}

// MatchesTasksHash reports whether a run with the tasks hash stored has the current tasks. The part of
// a hash after the hyphen covers the source text of table cells, and is compared only if stored has one.
func (p *Profile) MatchesTasksHash(stored string) bool {
	withoutCells, _, _ := strings.Cut(p.TasksHash, "-")
	return stored == p.TasksHash || stored == withoutCells
}

func (l *Local) getTreeHash(path string) string {
	if path == "" {
		return ""
	}
	return l.trees[path].Hash
}

// GetVariantVersion returns the masked version of variant.
func (l *Local) GetVariantVersion(variant string) (string, error) {
	if version, ok := l.Profile.Versions[variant]; ok {
		return version, nil
	}
	version, err := l.Suite.ComputeVersion(variant)
	return l.Masker.MaskString(version), err
}

// GetDefaultJobs returns the number of concurrent trials if the command line specifies none.
func (l *Local) GetDefaultJobs() int { return cmp.Or(l.Suite.Jobs, l.Profile.DefaultJobs) }

// DescribeGrading sets the fields of the run line that a regrade can change.
func (l *Local) DescribeGrading(line *evidence.Run, directory *rundir.Directory, policy gate.Policy) error {
	line.Graders, line.Calibrations = l.Profile.Graders, l.Profile.Calibrations
	line.Tools, line.RuleTools = slices.AppendSeq([]string{}, maps.Keys(l.Suite.Tools)), ruleset.ListToolNames(l.Suite.Rules)
	slices.Sort(line.Tools)
	if l.Profile.Prices != "" {
		line.Environment["prices"] = l.Profile.Prices
	}
	return directory.SetSuite(line, l.Suite, policy)
}

// ListResourceKeys identifies what a trial may write at a shared destination: its task's records, those
// that its checks read, and everything if setup or teardown may reset the destination.
func (l *Local) ListResourceKeys(id rundir.TrialID) []string {
	switch {
	case l.Profile.IsIsolated:
		return nil
	case len(l.Suite.Setup)+len(l.Suite.Teardown) > 0:
		return []string{"everything"}
	case l.Mode == ModeCoordinate:
		return l.Profile.ResourceKeys[id.Task]
	}
	return append(l.Verifier.ListResourceKeys(l.NewTrial(&Assignment{ExecutionID: rundir.ExecutionID{TrialID: id}}, "")), "task "+id.Task)
}

// NumberResourceKeys returns, by task, the resource keys of all its trials. It replaces each key with a
// number, because the keys depend on this machine's paths and secrets.
func (l *Local) NumberResourceKeys() map[string][]string {
	if l.Profile.IsIsolated {
		return nil
	}
	byTask, numbers := map[string][]string{}, map[string]string{}
	for i := range l.Suite.Tasks.List {
		task, seen := l.Suite.Tasks.List[i].ID, map[string]bool{}
		for trial := range l.Suite.Trials {
			for _, key := range l.ListResourceKeys(rundir.TrialID{Task: task, Trial: trial}) {
				numbers[key] = cmp.Or(numbers[key], strconv.Itoa(len(numbers)))
				if !seen[key] {
					seen[key], byTask[task] = true, append(byTask[task], numbers[key])
				}
			}
		}
	}
	return byTask
}

// prepareFingerprints computes the manifest of each variant.
func (l *Local) prepareFingerprints() error {
	s := l.Suite
	isExcluded, err := l.BuildExclusionFilter()
	if err != nil {
		return err
	}
	l.scanner = &fingerprint.Scanner{Directory: s.Dir, Workspace: s.Workspace, SecretNames: s.Secrets, Masker: l.Masker, IsExcluded: isExcluded}
	l.Profile.Manifests = map[string]fingerprint.Manifest{}
	for _, name := range s.Order {
		l.Profile.Manifests[name] = l.ScanAgent(name)
	}
	return nil
}

// ScanAgent returns the current manifest of variant. It requires [ModeRun].
func (l *Local) ScanAgent(variant string) fingerprint.Manifest {
	return l.scanner.Scan(l.Suite.DescribeAgent(variant))
}

// BuildExclusionFilter returns the filter of the paths that belong to no agent: the suite, its tasks and
// verifiers, run directories, credentials, and what the ignore file lists.
func (l *Local) BuildExclusionFilter() (func(name string, isDirectory bool) bool, error) {
	s := l.Suite
	rules, err := filetree.LoadIgnoreRules(s.Dir)
	if err != nil {
		return nil, err
	}
	runDirectory, _ := filepath.Abs(l.RunDirectory) // without it, the ledger still marks the directory
	excluded := map[string]bool{s.Path: true, s.ResolvePath(s.Tasks.File): true, s.ResolvePath(s.Verifier): true, runDirectory: l.RunDirectory != ""}
	for _, task := range l.Tasks {
		for _, directory := range removeEmpty(task.Workspace, task.Verifier) {
			excluded[s.ResolvePath(directory)] = true
		}
	}
	return func(name string, isDirectory bool) bool {
		location := s.ResolvePath(filepath.FromSlash(name))
		return filepath.IsLocal(name) && rules.IsIgnored(name) || excluded[location] || filetree.IsCredentialFile(name) ||
			isDirectory && (path.Base(name) == rundir.DefaultParent || rundir.HasLedger(location))
	}, nil
}
