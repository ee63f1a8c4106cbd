package app

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/app/analysis"
	"github.com/evigate/evigate/internal/escape"
	"github.com/evigate/evigate/internal/importer"
	"github.com/evigate/evigate/internal/judge/calibrate"
	"github.com/evigate/evigate/internal/judge/label"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/suite"
	"github.com/evigate/evigate/ledger"
)

// CalibrateRequest configures [CalibrateJudges].
type CalibrateRequest struct {
	LabelOptions
	// Path is a table of verdicts and labels, a run directory, or other results.
	Path   string
	Import importer.Options
	Table  calibrate.TableOptions
	// Variants and Table.By select a subset, from which no calibration is stored.
	Variants []string
	// SavePath overrides the calibration file of the run's suite.
	SavePath string
	// Minimums override those of the run's policy. If there are any, the result has a verdict.
	Minimums map[string]gate.Threshold
}

// CalibrateJudges measures judges against human labels. For a complete run it also stores the calibrations.
func CalibrateJudges(ctx context.Context, r CalibrateRequest) (result *calibrate.Result, err error) {
	if err := calibrate.ValidateMinimums(r.Minimums); err != nil {
		return nil, err
	}
	var policyGates map[string]gate.Threshold
	if dir, isRun := findRunDirectory(r.Path); isRun || r.LabelsPath != "" {
		result, policyGates, err = r.measureResults(ctx, dir, isRun)
	} else {
		result, err = r.measureTable()
	}
	if err == nil {
		result.EvaluateMinimums(analysis.MergeGates(policyGates, r.Minimums), len(r.Minimums) > 0)
	}
	return result, err
}

func (r *CalibrateRequest) measureTable() (*calibrate.Result, error) {
	switch info, err := os.Stat(r.Path); {
	case err == nil && info.IsDir() || slices.Contains([]string{".json", ".jsonl", ".eval"}, filepath.Ext(r.Path)):
		return nil, problem.AddLocation(problem.New("neither a run directory nor a table of task, judge and human", "to compare other results with human labels, pass --labels FILE"), r.Path, 0)
	case r.SavePath != "":
		return nil, problem.New("a table does not identify the model and prompt of its verdicts, so it cannot be pinned to a judge", "calibrate a run directory with --labels")
	case r.Variants != nil:
		return nil, problem.New("--variant is for a run or a log", "to measure a table's variants separately, name their column with --by")
	}
	input, name, err := r.openInput(r.Path)
	if err != nil {
		return nil, err
	}
	defer input.Close()
	r.Table.Map = r.Import.Map
	return calibrate.MeasureTable(input, name, r.Table)
}

// measureResults measures a run or a log. If it stores calibrations, it also returns the gates of the run's policy.
func (r *CalibrateRequest) measureResults(ctx context.Context, dir string, isRun bool) (*calibrate.Result, map[string]gate.Threshold, error) {
	if r.Table.Scale != "" {
		return nil, nil, problem.New("--scale is for a table of task, judge and human", "remove it: a run's labels are yes or no")
	}
	if r.SavePath != "" && r.selectsSubset() {
		return nil, nil, problem.New("a calibration is saved from the whole run", "remove --variant and --by, or --save")
	}
	stored := &evidence.Memory{}
	r.Import.Ordered = true
	if err := importer.Read(ctx, []string{r.Path}, r.Import, func() evidence.Sink { return stored }); err != nil {
		return nil, nil, err
	}
	items, isJudged := calibrate.ListItems(label.ListTrialResults(stored.Records))
	if !isRun || !isJudged {
		result, err := r.measureOutcomes(items)
		return result, nil, err
	}
	if r.LabelsPath != "" {
		if err := r.storeLabels(ctx, dir, items); err != nil {
			return nil, nil, err
		}
		trials, err := loadTrialResults(dir) // the labels of person checks may have changed outcomes
		if err != nil {
			return nil, nil, err
		}
		items, _ = calibrate.ListItems(trials)
	}
	labels, err := label.Load(dir)
	if err != nil {
		return nil, nil, err
	}
	result, calibrations, err := r.measureItems(items, labels)
	if err != nil {
		return nil, nil, problem.AddLocation(err, dir, 0)
	}
	for _, j := range result.Judges {
		for i := range j.Disagreements {
			j.Disagreements[i].Text = filepath.Join(dir, j.Disagreements[i].Text)
		}
	}
	if calibrations == nil {
		return result, nil, nil
	}
	var run evidence.Run
	for _, line := range stored.Runs {
		run.Merge(line)
	}
	var policy gate.Policy
	if json.Unmarshal(run.Policy, &policy) != nil {
		policy.Gates = nil
	}
	maps.DeleteFunc(policy.Gates, func(_ string, t gate.Threshold) bool { return t.Min == nil })
	return result, policy.Gates, r.saveCalibrations(dir, run.SuitePath, calibrations)
}

// measureOutcomes stores nothing: these results have no label file, and no judge to pin.
func (r *CalibrateRequest) measureOutcomes(items []label.Item) (*calibrate.Result, error) {
	if r.LabelsPath == "" {
		return nil, problem.New("no model judged this run", "to compare its outcomes with human labels, pass --labels FILE with the columns task, trial and human")
	}
	rows, err := r.readLabels(items)
	if err != nil {
		return nil, err
	}
	labels := label.Set{}
	for _, l := range rows {
		labels.Put(l)
	}
	result, _, err := r.measureItems(items, labels)
	return result, err
}

func (r *CalibrateRequest) selectsSubset() bool { return r.Variants != nil || r.Table.By != "" }

// measureItems returns no calibrations for a subset, so that a judge cannot be calibrated only where it is accurate.
func (r *CalibrateRequest) measureItems(items []label.Item, labels label.Set) (*calibrate.Result, []evidence.Calibration, error) {
	if !r.selectsSubset() {
		return calibrate.MeasureRun(items, labels, time.Now())
	}
	result, err := calibrate.MeasureSlices(items, labels, r.Variants, r.Table.By)
	return result, nil, err
}

// saveCalibrations appends calibrations to the ledger in dir, and saves them for later runs of the suite at suitePath.
func (r *CalibrateRequest) saveCalibrations(dir, suitePath string, calibrations []evidence.Calibration) error {
	w, err := ledger.Open(filepath.Join(dir, ledger.FileName))
	if err != nil {
		return err
	}
	if err := errors.Join(w.Append(&evidence.Run{Run: calibrations[0].Run, Calibrations: calibrations}), w.Close()); err != nil {
		return err
	}
	r.OnLedgerChange(dir)
	fmt.Fprintf(r.Progress, "Added the calibration to the run. For its verdict: evigate gate %s\n", escape.QuotePaths(dir))
	if r.SavePath == "" {
		path := filepath.FromSlash(suitePath)
		if !filepath.IsAbs(path) {
			path = filepath.Join(dir, path)
		}
		s, err := suite.Load(path)
		if suitePath == "" || err != nil {
			r.Warn("the run's suite cannot be read, so later runs will not have this calibration; pass --save FILE")
			return nil
		}
		r.SavePath = s.GetCalibrationPath()
	}
	if err := calibrate.Save(r.SavePath, calibrations); err != nil {
		return err
	}
	fmt.Fprintf(r.Progress, "Saved it in %s for later runs; commit that with the suite.\n", r.SavePath)
	return nil
}
