package suite

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/rule"
	"github.com/evigate/evigate/internal/table"
)

// The column names of a task table. There are also input and expected, complete or by field (input.order), and tags
// (tag.region).
var (
	idColumns   = []string{"id", "task", "task_id"}
	textColumns = []string{"workspace", "verifier", "goal", "description"}
	flagColumns = []string{"allow_wait", "changes_nothing"}
	jsonColumns = []string{"expected_calls", "checks", "attack", "turns", "metadata"}
	allColumns  = slices.Concat([]string{"id", "input", "expected", "tags"}, textColumns, flagColumns, jsonColumns)
)

// column maps the cells of one column to a key of the task, and optionally a field within it.
type column struct {
	key, field string
	kind       cellKind
}

// cellKind is inferred for a complete column, so that the orders 007 and 123 have the same type.
type cellKind int

const (
	kindText cellKind = iota
	kindNumber
	kindBool
)

func readTableTasks(r io.Reader, name string) ([]Task, error) {
	t, err := table.NewReader(r, name, idColumns...)
	if err != nil {
		return nil, err
	}
	columns, err := parseTaskColumns(t)
	if err != nil {
		return nil, err
	}
	var rows []table.Row
	for {
		row, err := t.ReadRow()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		} else if len(rows) == MaxPlanned {
			return nil, problem.AddLocation(errTooManyTasks, name, row.Line)
		}
		for i, c := range columns {
			if err := row.RejectErrorValue(i); err != nil && c.key != "" && c.key != "description" {
				return nil, err
			}
		}
		rows = append(rows, row)
	}
	if n := len(rows); n > 1 && isTotalsRow(rows[n-1]) {
		return nil, t.NewLineError(rows[n-1].Line, "this looks like a row of totals, not a task", "remove it; if it is a task, give it another id or move it up")
	}
	for i := range columns {
		if key := columns[i].key; key == "input" || key == "expected" {
			if err := columns[i].inferKind(rows, i); err != nil {
				return nil, err
			}
		}
	}
	tasks := make([]Task, len(rows))
	for i, row := range rows {
		tasks[i].line = row.Line
		if err := tasks[i].decodeRow(row, columns); err != nil {
			return nil, problem.AddLocation(err, name, row.Line)
		}
		rows[i].Cells = nil
	}
	return tasks, nil
}

// isTotalsRow reports whether row may contain a spreadsheet's sums: its label is its only text.
func isTotalsRow(row table.Row) bool {
	texts := 0
	for col := range row.Cells {
		if cell := row.GetText(col); cell != "" && !isNumber(cell) {
			texts++
		}
	}
	return row.IsTotal() && texts == 1
}

func parseTaskColumns(t *table.Reader) ([]column, error) {
	id, err := t.RequireColumn(idColumns...)
	if err != nil {
		return nil, err
	}
	columns := make([]column, len(t.Header))
	other := ""
	for i, header := range t.Header {
		c := parseColumnHeader(header)
		switch {
		case i == id:
			c = column{key: "id"}
		case header == "":
			continue
		case c.key == "":
			// Any other column is a tag, which the agent does not receive, unless it is a probable typo.
			if suggestion := problem.FindNearestName(table.NormalizeName(header), allColumns[1:3]); suggestion != "" {
				return nil, t.NewLineError(t.HeaderLine, fmt.Sprintf("column %q is unknown", header), fmt.Sprintf("did you mean %q? For a tag, write tag.%s", suggestion, header))
			}
			c, other = column{key: "tags", field: table.NormalizeName(header)}, header
		}
		if slices.ContainsFunc(columns, func(o column) bool {
			return o.key == c.key && (o.field == c.field || c.key != "tags" && (o.field == "" || c.field == ""))
		}) {
			return nil, t.NewLineError(t.HeaderLine, fmt.Sprintf("column %q repeats an earlier one", header), "keep one of them")
		}
		columns[i] = c
	}
	if other != "" && !slices.ContainsFunc(columns, func(c column) bool { return c.key == "input" || c.key == "turns" || c.key == "goal" }) {
		return nil, t.NewLineError(t.HeaderLine, "no column is the agent's input",
			fmt.Sprintf("name each column input, expected, input.FIELD, expected.FIELD or tag.NAME, as in input.%s", table.NormalizeName(other)))
	}
	return columns, nil
}

// parseColumnHeader maps header to a column. A field retains its letter case unless the header's prefix is
// capitalized.
func parseColumnHeader(header string) column {
	if key := table.NormalizeName(header); slices.Contains(allColumns, key) {
		return column{key: key}
	} else if key == "expected_output" {
		return column{key: "expected"}
	}
	at := strings.IndexAny(header, ". _:")
	if at < 0 {
		return column{}
	}
	key, field := strings.ToLower(header[:at]), strings.TrimSpace(header[at+1:])
	if key != header[:at] {
		field = strings.ToLower(field)
	}
	switch key {
	case "input", "expected":
		return column{key: key, field: field}
	case "tag", "tags":
		return column{key: "tags", field: field}
	}
	return column{}
}

// getNumberPattern excludes a leading zero, a plus sign and an ordinary space, which indicate a code or a telephone
// number.
var getNumberPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^-?(0|[1-9]\d*)([.,]\d+|[\x{a0}\x{202f}]\d{3})*([eE][+-]\d+)?$`)
})

func isNumber(cell string) bool {
	return getNumberPattern().MatchString(cell) && (strings.Count(cell, ".") < 2 || strings.Contains(cell, ","))
}

func (c *column) inferKind(rows []table.Row, col int) error {
	var numbers, bools, presentCount int
	var nonNumericRow *table.Row
	for i := range rows {
		switch cell := rows[i].GetText(col); {
		case table.IsMissing(cell):
			continue
		case isNumber(cell):
			numbers++
		case strings.EqualFold(cell, "true") || strings.EqualFold(cell, "false"):
			bools++
		case strings.Trim(cell, "+0123456789") != "":
			nonNumericRow = &rows[i]
		}
		presentCount++
	}
	switch {
	case presentCount == 0:
	case numbers == presentCount:
		c.kind = kindNumber
	case bools == presentCount:
		c.kind = kindBool
	case c.key == "expected" && c.field != "" && nonNumericRow != nil && 2*numbers > presentCount:
		// As text, none of the column's numbers would equal a number at a destination.
		return nonNumericRow.NewCellError(col, "is not a number, as most of its column is", "correct it, or use JSON Lines for values of both kinds")
	}
	return nil
}

func (c column) parseCell(row table.Row, col int) (any, error) {
	cell := row.GetText(col)
	switch {
	case c.kind == kindNumber && strings.Trim(cell, "-0123456789") == "":
		return json.Number(cell), nil // preserves every digit of a long id
	case c.kind == kindNumber:
		x, _, err := row.ParseNumber(col)
		return x, err
	case c.kind == kindBool || slices.Contains(flagColumns, c.key):
		b, _, err := row.ParseBool(col)
		return b, err
	case c.key == "id" || slices.Contains(textColumns, c.key):
		return cell, nil
	case strings.ContainsAny(cell[:1], "{[") && json.Valid([]byte(cell)):
		return json.RawMessage(cell), nil
	case slices.Contains(jsonColumns, c.key) || strings.HasPrefix(cell, `{"`):
		return nil, row.NewCellError(col, "is not valid JSON", "correct it")
	}
	return cell, nil
}

func (t *Task) decodeRow(row table.Row, columns []column) error {
	object := map[string]any{}
	var tags Tags
	var cells []rule.Cell
	for i, c := range columns[:len(row.Cells)] {
		cell := row.GetText(i)
		switch {
		case c.key == "" || cell == "" || c.kind != kindText && table.IsMissing(cell):
			continue
		case c.key == "tags" && c.field != "":
			tags.set(c.field, cell)
			continue
		case c.key == "tags" && !strings.ContainsAny(cell[:1], "{["):
			for name, value := range row.ParseTags(i) {
				tags.set(name, value)
			}
			continue
		}
		value, err := c.parseCell(row, i)
		if err != nil {
			return err
		}
		if c.kind != kindText {
			cells = append(cells, rule.Cell{Key: c.key, Field: c.field, Text: cell})
		}
		if c.field == "" {
			object[c.key] = value
			continue
		}
		if object[c.key] == nil {
			object[c.key] = map[string]any{}
		}
		object[c.key].(map[string]any)[c.field] = value
	}
	raw, err := json.Marshal(object)
	if err != nil {
		return err
	}
	if err := t.decodeJSON(raw); err != nil {
		return err
	}
	t.cells = cells
	for name, value := range tags {
		t.Tags.set(name, value)
	}
	return nil
}
