package calibrate

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/judge/label"
	"github.com/evigate/evigate/internal/ledgercodec"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/table"
	"github.com/evigate/evigate/internal/textfmt"
)

const maxLabels = 101

// TableOptions configures the parsing of a table of verdicts and labels.
type TableOptions struct {
	// Scale lists graded labels from the worst to the best, as "1..5" or "poor,fair,good". When it
	// is empty, labels are passes and fails.
	Scale string
	// By names a column. Each of its values is measured as a separate judge.
	By string
	// Map overrides the column name of task, judge or human.
	Map map[string]string
}

// ratingTable reads a table of ratings. Its integer fields are column indexes.
type ratingTable struct {
	*table.Reader
	scale                             []string
	graded                            bool
	task, judge, by, question, reason int
	humans                            []int
}

// MeasureTable measures a judge from a table with the columns task, judge and human. Additional labellers use human_2,
// human_3 and so on. Rows with the same task are separate items of that task.
func MeasureTable(r io.Reader, name string, o TableOptions) (*Result, error) {
	t, err := openTable(r, name, o)
	if err != nil {
		return nil, err
	}
	groups, unlabelled := map[string][]rating{}, 0
	for {
		row, err := t.ReadRow()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
		item, err := t.readRating(row)
		switch {
		case err != nil:
			return nil, err
		case item.humans == nil:
			unlabelled++
		case t.by < 0:
			groups[ledgercodec.GetBaseName(name)] = append(groups[ledgercodec.GetBaseName(name)], item)
		default:
			groups[row.GetText(t.by)] = append(groups[row.GetText(t.by)], item)
		}
	}
	result := &Result{Format: evidence.Format}
	for _, group := range slices.Sorted(maps.Keys(groups)) {
		result.Judges = append(result.Judges, measureJudge(group, t.scale, groups[group]))
	}
	if !slices.ContainsFunc(result.Judges, func(j *Judge) bool { return j.Tasks > 0 }) {
		return nil, t.NewLineError(0, "no row has both a judge's verdict and a person's label", "fill in the columns judge and human")
	}
	if unlabelled > 0 {
		result.Notes = append(result.Notes, fmt.Sprintf("%s: %s with no person's label left out", name, textfmt.Pluralize(unlabelled, "row")))
	}
	return result, nil
}

func openTable(r io.Reader, name string, o TableOptions) (t *ratingTable, err error) {
	names := map[string][]string{
		"task": {"task", "task_id", "id"}, "judge": {"judge", "judge_label", "judge_verdict", "llm", "predicted"}, "human": label.HumanColumnNames,
	}
	for field, column := range o.Map {
		if names[field] == nil {
			return nil, problem.New(fmt.Sprintf("--map names the field %q", field), "use task, judge or human")
		}
		names[field] = []string{column}
	}
	t = &ratingTable{scale: passOrFail, graded: o.Scale != "", by: -1}
	if t.graded {
		t.scale, err = parseScale(o.Scale)
		if err != nil {
			return nil, err
		}
	}
	t.Reader, err = table.NewReader(r, name, names["judge"]...)
	if err != nil {
		return nil, err
	}
	findColumn := func(field string) (int, error) {
		col, err := t.FindColumn(names[field]...)
		if col < 0 && err == nil {
			err = t.NewLineError(t.HeaderLine, fmt.Sprintf("no column is named %q (found %s)", names[field][0], t.FormatColumnNames()),
				fmt.Sprintf("name it with --map %s=COLUMN; a filled-in sample goes with its run, as in evigate calibrate RUN --labels FILE", field))
		}
		return col, err
	}
	t.task, err = findColumn("task")
	if err != nil {
		return nil, err
	}
	t.judge, err = findColumn("judge")
	if err != nil {
		return nil, err
	}
	for col, header := range t.Header {
		if number, ok := strings.CutPrefix(table.NormalizeName(header), "human"); ok && o.Map["human"] == "" && number != "" && strings.Trim(number, "_0123456789") == "" {
			t.humans = append(t.humans, col)
		}
	}
	if col, err := findColumn("human"); err == nil {
		t.humans = append(t.humans, col)
	} else if t.humans == nil {
		return nil, err
	}
	if o.By != "" {
		t.by, err = t.RequireColumn(o.By)
		if err != nil {
			return nil, err
		}
	}
	t.question, _ = t.FindColumn("question", "criterion", "requirement") // optional: used only to describe a disagreement
	t.reason, _ = t.FindColumn("reason", "judge_reason", "explanation")
	return t, nil
}

func parseScale(text string) ([]string, error) {
	var scale []string
	from, to, isRange := strings.Cut(text, "..")
	low, lowErr := strconv.ParseInt(strings.TrimSpace(from), 10, 32)
	high, highErr := strconv.ParseInt(strings.TrimSpace(to), 10, 32)
	if isRange && lowErr == nil && highErr == nil {
		for n := low; n <= high && len(scale) <= maxLabels; n++ {
			scale = append(scale, strconv.FormatInt(n, 10))
		}
	} else {
		for word := range strings.SplitSeq(strings.ToLower(text), ",") {
			scale = append(scale, strings.TrimSpace(word))
		}
	}
	if distinctCount := len(slices.Compact(slices.Sorted(slices.Values(scale)))); distinctCount < max(len(scale), 2) || distinctCount > maxLabels || slices.Contains(scale, "") {
		return nil, problem.New(fmt.Sprintf("--scale %s does not list 2 to %d different labels", text, maxLabels), "list them from the worst to the best, as 1..5 or poor,fair,good")
	}
	return scale, nil
}

func (t *ratingTable) readRating(row table.Row) (r rating, err error) {
	r.Disagreement = Disagreement{Task: row.GetText(t.task), Where: "line " + strconv.Itoa(row.Line), Question: row.GetText(t.question), Reason: row.GetText(t.reason)}
	if r.Task == "" {
		return r, t.NewLineError(row.Line, "the row has no task", "fill it in on every row: the intervals count tasks")
	}
	// A task may be named "sum", but a totals row never has a verdict written as a word.
	if row.IsTotal() && !row.IsVerdictWord(t.judge) {
		return r, t.NewLineError(row.Line, "this looks like a row of totals, not an item", "remove it; if it is a task, write its labels as words")
	}
	r.judge, err = t.readScaleIndex(row, t.judge)
	if err != nil {
		return r, err
	}
	for _, col := range t.humans {
		index, err := t.readScaleIndex(row, col)
		if err != nil {
			return r, err
		}
		if index != noVerdict {
			r.humans = append(r.humans, index)
		}
	}
	return r, nil
}

// readScaleIndex returns the index of a cell on the scale, or noVerdict.
func (t *ratingTable) readScaleIndex(row table.Row, col int) (int, error) {
	cell := strings.ToLower(row.GetText(col))
	if !t.graded {
		passed, ok := table.ParseBool(cell)
		switch {
		case passed:
			return 1, nil
		case ok:
			return 0, nil
		case table.IsMissing(cell) || cell == string(evidence.Unavailable):
			return noVerdict, nil
		}
		return 0, row.NewCellError(col, "is neither a pass nor a fail", "write pass/fail, true/false, yes/no or 1/0, or leave it empty; for graded labels pass --scale, as in --scale 1..5")
	}
	if index := slices.Index(t.scale, cell); index >= 0 || table.IsMissing(cell) {
		return index, nil
	}
	if n, _, err := row.ParseInt(col); err == nil && slices.Contains(t.scale, strconv.Itoa(n)) {
		return slices.Index(t.scale, strconv.Itoa(n)), nil
	}
	return 0, row.NewCellError(col, "is not on the scale", problem.SuggestName(cell, t.scale))
}
