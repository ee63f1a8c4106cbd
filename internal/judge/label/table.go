package label

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/text/unicode/norm"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/table"
)

// maxCellLength is just below a spreadsheet's limit of 32,767 characters per cell.
const maxCellLength = 32000

// HumanColumnNames are the recognized names of a column of human labels.
var HumanColumnNames = []string{"human", "label", "human_label", "human_verdict", "person", "gold", "truth", "ground_truth"}

var authorColumnNames = []string{"by", "labelled_by", "labeled_by", "labeller", "labeler", "annotator", "rater", "reviewer"}

// WriteTable writes items as a table for people to fill in. It includes no variant and no verdict.
func WriteTable(w io.Writer, dir string, items []Item) error {
	out := table.NewWriter(w)
	out.Write([]string{"item", "question", "label", "by", "note", "input", "reference", "text"})
	for _, item := range items {
		s, err := LoadSubject(dir, item.Subject)
		if err != nil {
			return err
		}
		truncateCell := func(text string) string {
			if len(text) <= maxCellLength {
				return text
			}
			return "[Too long for a cell: read all of it in " + item.Subject + "]\n" + problem.TruncateText(text, maxCellLength)
		}
		out.Write([]string{item.ID, item.Question, "", "", "", truncateCell(unquoteJSON(s.Input)), truncateCell(unquoteJSON(s.Reference)), truncateCell(s.Text)})
	}
	return out.Flush()
}

// unquoteJSON returns the content of a JSON string, and any other value unchanged.
func unquoteJSON(value json.RawMessage) string {
	var text string
	if json.Unmarshal(value, &text) == nil {
		return text
	}
	return string(value)
}

func formatTrialNumber(r *evidence.Record) string { return strconv.Itoa(*cmp.Or(r.Trial, new(0))) }

// tableReader reads a table of labels. Its integer fields are column indexes.
type tableReader struct {
	*table.Reader
	item, task, trial, variant, check, question, label, by, at, note int

	byID   map[string]bool
	byTask map[string][]Item
}

// ReadTable returns the labels of a table and the count of rows without one. A row identifies its item by the id from
// [WriteTable], or by task and, if needed, trial, variant, check and question. by and now are the default author and
// time.
func ReadTable(r io.Reader, name string, items []Item, by string, now time.Time) (labels []Label, blank int, err error) {
	s, err := openTable(r, name, items)
	if err != nil {
		return nil, 0, err
	}
	type occurrence struct {
		line  int
		state evidence.State
	}
	seen := map[[2]string]occurrence{}
	for {
		row, err := s.ReadRow()
		if errors.Is(err, io.EOF) {
			return labels, blank, nil
		}
		if err != nil {
			return nil, 0, err
		}
		l := Label{By: by, At: now}
		if err := s.readLabel(row, &l); err != nil {
			return nil, 0, err
		}
		key := [2]string{l.Item, strings.ToLower(l.By)}
		switch first, isRepeat := seen[key]; {
		case l.State == "":
			blank++
		case !isRepeat:
			seen[key], labels = occurrence{row.Line, l.State}, append(labels, l)
		case first.state != l.State:
			return nil, 0, s.NewLineError(row.Line, fmt.Sprintf("%s labels the same text the other way on line %d", l.By, first.line),
				`remove one, or name the author of each in a column "by"`)
		}
	}
}

func openTable(r io.Reader, name string, items []Item) (*tableReader, error) {
	t, err := table.NewReader(r, name, HumanColumnNames...)
	if err != nil {
		return nil, err
	}
	s := &tableReader{Reader: t, byID: map[string]bool{}, byTask: map[string][]Item{}}
	for _, c := range []struct {
		index *int
		names []string
	}{
		{&s.item, []string{"item"}}, {&s.task, []string{"task", "task_id"}}, {&s.trial, []string{"trial"}}, {&s.variant, []string{"variant"}},
		{&s.check, []string{"check", "grader"}}, {&s.question, []string{"question"}}, {&s.by, authorColumnNames},
		{&s.at, []string{"at", "labelled_at", "labeled_at", "date"}}, {&s.note, []string{"note", "notes", "comment"}},
	} {
		*c.index, err = t.FindColumn(c.names...)
		if err != nil {
			return nil, err
		}
	}
	s.label, err = t.RequireColumn(HumanColumnNames...)
	if err != nil {
		return nil, err
	}
	if s.item < 0 && s.task < 0 {
		return nil, t.NewLineError(t.HeaderLine, fmt.Sprintf(`no column is named "item" or "task" (found %s)`, t.FormatColumnNames()), "keep the column item of the sample")
	}
	for _, item := range items {
		s.byID[item.ID] = true
		s.byTask[item.Record.Task] = append(s.byTask[item.Record.Task], item)
	}
	return s, nil
}

// readLabel populates l from row. l.State remains empty if the row has no label.
func (s *tableReader) readLabel(row table.Row, l *Label) error {
	passed, present, err := row.ParseBool(s.label)
	if !present {
		return err
	}
	l.State = evidence.Failed
	if passed {
		l.State = evidence.Verified
	}
	if by := row.GetText(s.by); by != "" {
		l.By = norm.NFC.String(by) // so that differently composed accents identify the same person
	}
	if l.By == "" {
		return s.NewLineError(row.Line, "the label has no author", `fill in the column "by", or pass --labeller NAME`)
	}
	at, present, err := row.ParseTime(s.at)
	if err != nil {
		return err
	}
	if present {
		l.At = at
	}
	l.Note = row.GetText(s.note)
	l.Item, err = s.findItemID(row)
	return err
}

func (s *tableReader) findItemID(row table.Row) (string, error) {
	if id := strings.ToLower(row.GetText(s.item)); s.byID[id] {
		return id, nil
	}
	// Matching by task instead would attach the label to a text that the labeller has not read.
	if s.task < 0 || isItemID(row.GetText(s.item)) {
		return "", row.NewCellError(s.item, "is not an item of this run", "pass the run that the sample was drawn from; if a question has changed since, draw a new sample")
	}
	trial, hasTrial, err := row.ParseInt(s.trial)
	if err != nil {
		return "", err
	}
	matchesColumn := func(col int, value string) bool { return row.GetText(col) == "" || row.GetText(col) == value }
	var ids []string
	for _, item := range s.byTask[row.GetText(s.task)] {
		if (!hasTrial || formatTrialNumber(item.Record) == strconv.Itoa(trial)) && matchesColumn(s.variant, item.Record.Variant) &&
			matchesColumn(s.check, item.Name) && matchesColumn(s.question, item.Question) && !slices.Contains(ids, item.ID) {
			ids = append(ids, item.ID)
		}
	}
	switch len(ids) {
	case 0:
		return "", row.NewCellError(s.task, "has no judged trial that matches this row", "check its task, trial (from 0), variant and check")
	case 1:
		return ids[0], nil
	}
	return "", row.NewCellError(s.task, fmt.Sprintf("has %d verdicts that match this row", len(ids)), "add a column trial, variant, check or question to select one")
}
