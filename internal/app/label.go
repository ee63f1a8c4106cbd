package app

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/escape"
	"github.com/evigate/evigate/internal/judge/calibrate"
	"github.com/evigate/evigate/internal/judge/label"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/secret"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/ledger"
)

// LabelOptions specifies the source of human labels, and receives the messages of a use case that reads them.
type LabelOptions struct {
	// LabelsPath is a CSV file of labels, "-" for Stdin, or empty.
	LabelsPath string
	Stdin      io.Reader
	// Labeller is the author of the rows that name none. It defaults to the current user.
	Labeller string

	Progress io.Writer
	Warn     func(string)
	// OnLedgerChange is called with a run directory after lines are appended to its ledger.
	OnLedgerChange func(dir string)
}

// LabelRequest configures [LabelRun].
type LabelRequest struct {
	LabelOptions
	RunPath string
	// SampleSize is the number of model-judged trials in the sample, which is written to Output.
	SampleSize int
	Output     io.Writer
}

// LabelRun adds the labels in r.LabelsPath to a run or, if that is empty, writes a blind sample to label.
func LabelRun(ctx context.Context, r LabelRequest) error {
	dir, ok := findRunDirectory(r.RunPath)
	if !ok {
		return problem.AddLocation(problem.New("not a run directory", "name a directory that evigate run wrote"), r.RunPath, 0)
	}
	trials, err := loadTrialResults(dir)
	if err != nil {
		return err
	}
	items, isJudged := calibrate.ListItems(trials)
	if !isJudged {
		return problem.AddLocation(problem.New("no model or person judged this run, so there is nothing to label", "add a check with judge or person to the suite"), dir, 0)
	}
	if r.LabelsPath == "" {
		return r.writeSample(dir, trials)
	}
	err = r.storeLabels(ctx, dir, items)
	if err == nil && slices.ContainsFunc(items, isModelJudged) {
		fmt.Fprintf(r.Progress, "Labels count for or against a model judge only after: evigate calibrate %s\n", escape.QuotePaths(dir))
	}
	return err
}

func isModelJudged(item label.Item) bool { return !item.ForPerson }

// findRunDirectory returns the directory of a run whose directory or ledger is path.
func findRunDirectory(path string) (dir string, ok bool) {
	if filepath.Base(path) == ledger.FileName {
		path = filepath.Dir(path)
	}
	info, err := os.Stat(filepath.Join(path, ledger.FileName))
	return path, err == nil && info.Mode().IsRegular()
}

func loadTrialResults(dir string) ([]*evidence.Record, error) {
	stored, err := ledger.Load(filepath.Join(dir, ledger.FileName))
	if err != nil {
		return nil, err
	}
	return label.ListTrialResults(stored.Records), nil
}

func (r *LabelRequest) writeSample(dir string, trials []*evidence.Record) error {
	if r.SampleSize < 0 {
		return problem.New(fmt.Sprintf("--sample is %d", r.SampleSize), "use 0 or more")
	}
	labels, err := label.Load(dir)
	if err != nil {
		return err
	}
	sample := label.DrawSample(trials, r.SampleSize, func(itemID string) bool {
		if _, isLabelled := labels.FindLabel(itemID, r.Labeller); r.Labeller != "" {
			return isLabelled
		}
		return labels.ComputeVerdict(itemID) != evidence.Unavailable
	})
	if err := label.WriteTable(r.Output, dir, sample); err != nil {
		return err
	}
	if sample == nil {
		fmt.Fprintln(r.Progress, "Nothing is left to label.")
		return nil
	}
	nextCommand := "label"
	if slices.ContainsFunc(sample, isModelJudged) {
		nextCommand = "calibrate"
	}
	fmt.Fprintf(r.Progress, "%s to label. Write yes or no in the column \"label\", then: evigate %s %s --labels FILE\n",
		textfmt.Pluralize(len(sample), "item"), nextCommand, escape.QuotePaths(dir))
	return nil
}

// readLabels returns the labels in o.LabelsPath. Each must refer to one of items.
func (o *LabelOptions) readLabels(items []label.Item) ([]label.Label, error) {
	input, name, err := o.openInput(o.LabelsPath)
	if err != nil {
		return nil, err
	}
	defer input.Close()
	labels, blankCount, err := label.ReadTable(input, name, items, cmp.Or(o.Labeller, GetUserName()), time.Now().UTC().Truncate(time.Second))
	if labels == nil {
		return nil, cmp.Or(err, problem.AddLocation(problem.New("no row has a label", `write yes or no in the column "label"`), name, 0))
	}
	if blankCount > 0 {
		o.Warn(fmt.Sprintf("%s: %s with no label left out", name, textfmt.Pluralize(blankCount, "row")))
	}
	masker := secret.New()
	for i := range labels {
		labels[i].Note = masker.MaskString(labels[i].Note)
	}
	return labels, nil
}

// storeLabels adds the new labels in o.LabelsPath to the run in dir, and revises the trials that they decide.
func (o *LabelOptions) storeLabels(ctx context.Context, dir string, items []label.Item) error {
	labels, err := o.readLabels(items)
	if err != nil {
		return err
	}
	stored, err := label.Load(dir)
	if err != nil {
		return err
	}
	readCount := len(labels)
	labels = slices.DeleteFunc(labels, func(l label.Label) bool {
		old, ok := stored.FindLabel(l.Item, l.By)
		return ok && old.State == l.State && old.Note == l.Note
	})
	if err := label.Append(ctx, dir, labels...); err != nil {
		return err
	}
	fmt.Fprintf(o.Progress, "Read %s, %d new, into %s.\n", textfmt.Pluralize(readCount, "label"), len(labels), filepath.Join(dir, label.FileName))
	revisedCount, err := label.ApplyLabels(ctx, dir)
	if revisedCount > 0 && err == nil {
		o.OnLedgerChange(dir)
		nextCommand := "gate"
		if slices.ContainsFunc(items, func(item label.Item) bool { return item.ForPerson && item.Judgement.ReadBy != nil }) {
			nextCommand = "regrade" // the rules that read these checks must be evaluated again
		}
		fmt.Fprintf(o.Progress, "Revised %s. For the verdict: evigate %s %s\n", textfmt.Pluralize(revisedCount, "trial"), nextCommand, escape.QuotePaths(dir))
	}
	return err
}

// openInput opens a file, or o.Stdin for "-", and returns its name for messages.
func (o *LabelOptions) openInput(path string) (io.ReadCloser, string, error) {
	if path == "-" {
		return io.NopCloser(o.Stdin), "stdin", nil
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, "", fmt.Errorf("%w; check the path", err)
	}
	return f, path, nil
}
