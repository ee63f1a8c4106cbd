// Package table reads CSV and TSV files as spreadsheets export them, and writes CSV that is safe to open in
// one. It detects separators, title rows, and number and date formats.
package table

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"

	xunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/evigate/evigate/internal/problem"
)

// headBytes is the size of the prefix that is used to detect the separator, header and formats.
const headBytes = 256 << 10

// Reader streams the rows of one table.
type Reader struct {
	// Header contains the trimmed column names. A name may be empty.
	Header []string
	// HeaderLine is the header's line, from 1.
	HeaderLine int
	// Skipped counts the rows of text above the header, such as a title.
	Skipped int

	name    string
	scan    scanner
	keys    []string
	sample  []rawRow
	columns []columnFormat
}

// NewReader detects the separator and the header of the table in r. name is the location in errors. keys are
// expected column names, which distinguish the header from a title. A table with none of them is still read,
// so that the caller can report its columns.
func NewReader(r io.Reader, name string, keys ...string) (*Reader, error) {
	text := transform.NewReader(r, xunicode.BOMOverride(transform.Nop))
	head, err := io.ReadAll(io.LimitReader(text, headBytes))
	if err != nil {
		return nil, problem.AddLocation(err, name, 0)
	}
	in := bufio.NewReaderSize(io.MultiReader(bytes.NewReader(head), text), len(head))
	detected := findLayout(head, keys)
	t := &Reader{name: name, scan: scanner{in: in, sep: detected.sep}, sample: detected.getDataRows()}
	for {
		row, err := t.scan.readRow()
		switch {
		case errors.Is(err, io.EOF):
			return nil, problem.AddLocation(problem.New("the table is empty", "add a row of column names, and the data below it"), name, 0)
		case err != nil:
			return nil, problem.AddLocation(err, name, 0)
		case isBlankRow(row.cells) || row.line <= detected.directiveLines:
		case row.line < detected.getHeaderLine():
			t.Skipped++
		default:
			return t, t.setHeader(row)
		}
	}
}

func (t *Reader) setHeader(row rawRow) error {
	t.HeaderLine = row.line
	seen := map[string]bool{}
	for _, cell := range row.cells[:measureRowWidth(row.cells)] {
		cell = strings.TrimSpace(cell)
		if cell != "" && seen[cell] {
			return t.NewLineError(row.line, fmt.Sprintf("two columns are named %q", problem.TruncateText(cell, 60)), "rename or remove one")
		}
		seen[cell] = true
		t.Header, t.keys = append(t.Header, cell), append(t.keys, NormalizeName(cell))
	}
	t.columns = make([]columnFormat, len(t.Header))
	return nil
}

// NormalizeName normalizes a column name: lower case, with one underscore for each run of spaces and punctuation. "Task
// ID" and "task-id" both become "task_id".
func NormalizeName(name string) string {
	words := strings.FieldsFunc(strings.ToLower(name), func(c rune) bool {
		return !unicode.IsLetter(c) && !unicode.IsNumber(c) && !unicode.IsMark(c)
	})
	return strings.Join(words, "_")
}

// removeUnderscores makes "taskId" and "task_id" compare equal.
func removeUnderscores(key string) string { return strings.ReplaceAll(key, "_", "") }

// FindColumn returns the index of the first of names that the header contains, or -1. Case, spaces and punctuation
// are ignored. It returns an error if two columns match that name.
func (t *Reader) FindColumn(names ...string) (int, error) {
	for _, name := range names {
		found, expected := -1, removeUnderscores(NormalizeName(name))
		for i, key := range t.keys {
			if expected == "" || removeUnderscores(key) != expected {
				continue
			}
			if found >= 0 {
				return -1, t.NewLineError(t.HeaderLine, fmt.Sprintf("columns %q and %q have the same name", t.Header[found], t.Header[i]), "rename or remove one")
			}
			found = i
		}
		if found >= 0 {
			return found, nil
		}
	}
	return -1, nil
}

// RequireColumn is [Reader.FindColumn] for a required column.
func (t *Reader) RequireColumn(names ...string) (int, error) {
	i, err := t.FindColumn(names...)
	if i < 0 && err == nil {
		err = t.NewLineError(t.HeaderLine, fmt.Sprintf("no column is named %q (found %s)", names[0], t.FormatColumnNames()), "rename the column that contains it")
	}
	return i, err
}

// FormatColumnNames formats the column names for a message.
func (t *Reader) FormatColumnNames() string {
	return problem.TruncateText(strings.Trim(fmt.Sprintf("%q", t.Header), "[]"), 300)
}

// NewLineError returns an error located at line of this table.
func (t *Reader) NewLineError(line int, cause, remedy string) error {
	return &problem.Error{File: t.name, Line: line, Cause: cause, Remedy: remedy}
}

// ReadRow returns the next non-blank row, or io.EOF. The caller may retain the row.
func (t *Reader) ReadRow() (Row, error) {
	for {
		row, err := t.scan.readRow()
		if errors.Is(err, io.EOF) {
			return Row{}, io.EOF
		}
		if err != nil {
			return Row{}, problem.AddLocation(err, t.name, 0)
		}
		if isBlankRow(row.cells) || t.isRepeatedHeader(row.cells) {
			continue
		}
		n := len(t.Header)
		if len(row.cells) > n && measureRowWidth(row.cells) > n {
			return Row{}, t.NewLineError(row.line, fmt.Sprintf("the row has %d cells, but the header on line %d has %d", measureRowWidth(row.cells), t.HeaderLine, n),
				fmt.Sprintf("put quotes around a cell that contains %q", t.scan.sep))
		}
		if len(row.cells) < n && row.isUnterminated {
			return Row{}, t.NewLineError(row.line, fmt.Sprintf("the file ends after %d of this row's %d cells", len(row.cells), n),
				"export it again if it was truncated, or complete the row")
		}
		return Row{Line: row.line, Cells: row.cells[:min(n, len(row.cells))], table: t}, nil
	}
}

// isRepeatedHeader detects the header of a concatenated second file, ignoring case. Otherwise "Task,Passed"
// would be read as a passed trial.
func (t *Reader) isRepeatedHeader(cells []string) bool {
	return len(t.Header) > 1 && len(cells) >= len(t.Header) && slices.EqualFunc(cells[:len(t.Header)], t.Header, func(cell, name string) bool {
		return strings.EqualFold(strings.Trim(strings.TrimPrefix(cell, "\uFEFF"), ` "`), name)
	})
}

// Row is one row of data.
type Row struct {
	// Line is where the row starts, from 1.
	Line int
	// Cells may be shorter than the header.
	Cells []string

	table *Reader
}

// GetText returns the trimmed cell at col, or "" if col is out of range.
func (r Row) GetText(col int) string {
	if col < 0 || col >= len(r.Cells) {
		return ""
	}
	return strings.TrimSpace(r.Cells[col])
}

// NewCellError returns an error about the cell at col, as in: column "cost": "abc" is not a number.
func (r Row) NewCellError(col int, predicate, remedy string) error {
	return r.table.NewLineError(r.Line, fmt.Sprintf("column %q: %q %s", r.table.Header[col], problem.TruncateText(r.GetText(col), 60), predicate), remedy)
}

// measureRowWidth returns the number of cells up to the last non-empty one.
func measureRowWidth(cells []string) int {
	n := len(cells)
	for n > 0 && strings.TrimSpace(cells[n-1]) == "" {
		n--
	}
	return n
}

// isBlankRow reports whether a row is empty, or only the code fence of a table copied from a chat.
func isBlankRow(cells []string) bool {
	n := measureRowWidth(cells)
	return n == 0 || n == 1 && slices.Contains([]string{"```", "```csv", "```tsv", "```text"}, strings.TrimSpace(cells[0]))
}
