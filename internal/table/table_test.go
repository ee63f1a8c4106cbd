package table

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

func readAll(text string) (*Reader, []Row, error) {
	t, err := NewReader(strings.NewReader(text), "t.csv", "task")
	if err != nil {
		return nil, nil, err
	}
	var rows []Row
	for {
		row, err := t.ReadRow()
		if errors.Is(err, io.EOF) {
			return t, rows, nil
		}
		if err != nil {
			return nil, nil, err
		}
		rows = append(rows, row)
	}
}

func TestExportFormatsParseToOneTable(t *testing.T) {
	utf16 := "\xff\xfe"
	for _, c := range "task\tnote\r\na\tx\r\nb\ty\r\n" {
		utf16 += string(c) + "\x00"
	}
	for name, text := range map[string]string{
		"plain":        "task,note\na,x\nb,y\n",
		"bom and crlf": "\uFEFFTask,NOTE\r\na,x\r\nb,y",
		"cr":           "task,note\ra,x\rb,y\r",
		"utf-16":       utf16,
		"semicolons":   "task;note;\na;x;\n;;\nb;y;\n",
		"stated":       "sep=|\ntask|note\na|x\nb|y\n",
		"spaces":       "task , note\n  \n\"a\" , \"x\"\nb, y\n",
		"title":        "Results, week 3, all\n\ntask;note\na;x\nb;y\n",
		"title as key": "Task\ntask,note\na,x\nb,y\n",
		"details":      "Exported,today\nBy,me\n\ntask,note\na,x\nb,y\n",
		"fence":        "```csv\ntask,note\na,x\nb,y\n```\n",
		"joined":       "task,note\na,x\n\uFEFFtask,note\nb,y\n",
	} {
		table, rows, err := readAll(text)
		if err != nil {
			t.Errorf("%s: %v", name, err)
			continue
		}
		task, _ := table.FindColumn("task")
		note, _ := table.FindColumn("note")
		got := ""
		for _, row := range rows {
			got += row.GetText(task) + row.GetText(note)
		}
		if got != "axby" {
			t.Errorf("%s: read %q", name, got)
		}
	}
}

func TestDataRowWithColumnNameIsNotHeader(t *testing.T) {
	table, rows, err := readAll("case,kind\na,x\nb,task\nc,y\n")
	if err != nil || table.HeaderLine != 1 || len(rows) != 3 {
		t.Fatalf("got %+v, %d rows, %v", table, len(rows), err)
	}
}

func TestErrorsHaveLineNumbers(t *testing.T) {
	for text, expected := range map[string]string{
		"":                            "t.csv: the table is empty",
		"task,n\na,\"x\nb,y\n":        "t.csv:2: a quote is never closed",
		"task,n\na,\"x\ny\"\nb,0,5\n": "t.csv:4: the row has 3 cells",
		"task,n\na,1,5\nb,2,5\n":      "t.csv:2: the row has 3 cells",
		"task,n,m\na,1,2\nb,1":        "t.csv:3: the file ends after 2",
		"task,n\ncaf\xe9,1\n":         "t.csv:2: the row is not UTF-8",
		"task,n,n\n":                  `t.csv:1: two columns are named "n"`,
		"task,n\na,\"x\"y\n":          "t.csv:2: text follows the closing quote",
		"task,n\n" + strings.Repeat(",", maxColumns+1): "t.csv:2: the row exceeds the limit",
	} {
		if _, _, err := readAll(text); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%.40q: got %v, expected %q", text, err, expected)
		}
	}
}

// readFirstRow returns the first row of a table whose second column contains cells.
func readFirstRow(t *testing.T, sep, cells string) Row {
	t.Helper()
	text := "task" + sep + "x\n"
	for cell := range strings.SplitSeq(cells, "|") {
		text += "a" + sep + `"` + cell + "\"\n"
	}
	_, rows, err := readAll(text)
	if err != nil {
		t.Fatal(err)
	}
	return rows[0]
}

func TestQuantityParsesNumberFormats(t *testing.T) {
	for _, c := range []struct{ sep, cells, expected string }{
		{",", "1.234", "1.234 "}, {",", "1,234.5", "1234.5 "}, {";", "1.234,5", "1234.5 "}, {";", "1\u00a0234,5", "1234.5 "},
		{";", "0,125", "0.125 "}, {";", "1,234|0,5", "1.234 "}, {",", "1,234|0.5", "1234 "}, {"\t", "1.234|0,5", "1234 "},
		{",", "1,234,567", "1.234567e+06 "}, {",", "-$.5", "-0.5 $"}, {";", "12,5 %", "12.5 %"}, {",", "2.5E-1", "0.25 "},
		{",", "１２．５", "12.5 "}, {",", "3 ms", "3 ms"},
		{",", "1,234", "write 1234 or 1,2340"}, {";", "1.234", "ambiguous"}, {",", "1,2,3", "not a number"},
		{",", "inf", "not a number"}, {",", "1e999", "not a number"}, {",", "0x10", "not a number"}, {",", "1 2", "not a number"},
		{",", "#DIV/0!", "is a spreadsheet error"},
	} {
		value, unit, _, err := readFirstRow(t, c.sep, c.cells).ParseQuantity(1)
		if got := fmt.Sprint(value, " ", unit); err == nil && got != c.expected || err != nil && !strings.Contains(err.Error(), c.expected) {
			t.Errorf("%q: got %q, %v; expected %q", c.cells, got, err, c.expected)
		}
	}
	if n, _, err := readFirstRow(t, ";", "1.234").ParseInt(1); n != 1234 || err != nil {
		t.Errorf("a whole 1.234 is %d, %v", n, err)
	}
	if _, _, err := readFirstRow(t, ",", "€3").ParseDollars(1); err == nil {
		t.Error("euros were read as dollars")
	}
	if _, _, err := readFirstRow(t, ",", "#DIV/0!").ParseNumber(1); err == nil {
		t.Error("a spreadsheet's error was read as a number")
	}
	if _, present, err := readFirstRow(t, ",", "N/A").ParseNumber(1); present || err != nil {
		t.Errorf("N/A: given %v, %v", present, err)
	}
}

func TestTimeParsesDateFormats(t *testing.T) {
	for cells, expected := range map[string]string{
		"2024-02-01": "2024-02-01T00:00:00Z", "2024-02-01 14:30:00+01:00": "2024-02-01T14:30:00+01:00",
		"1.2.2024 14:30": "2024-02-01T14:30:00Z", "1 Feb 2024": "2024-02-01T00:00:00Z", "45323.5": "2024-02-01T12:00:00Z",
		"1706745600": "2024-02-01T00:00:00Z", "01/02/2024|31/01/2024": "2024-02-01T00:00:00Z",
		"2/1/2024 2:30 PM|1/31/2024": "2024-02-01T14:30:00Z",
		"01/02/2024":                 "write 2024-02-01 or 2024-01-02", "soon": "is not a date",
	} {
		got, _, err := readFirstRow(t, ",", cells).ParseTime(1)
		if err == nil && got.Format(time.RFC3339) != expected || err != nil && !strings.Contains(err.Error(), expected) {
			t.Errorf("%q: got %v, %v; expected %q", cells, got, err, expected)
		}
	}
}

func TestWriterEscapesFormulasAndRoundTrips(t *testing.T) {
	cell := rapid.StringOfN(rapid.RuneFrom([]rune("a1=+-@' \t\r\n,;\"é")), 0, 6, -1)
	rapid.Check(t, func(t *rapid.T) {
		expected := rapid.SliceOfN(rapid.SliceOfN(cell, 3, 3), 1, 5).Draw(t, "rows")
		var b bytes.Buffer
		w := NewWriter(&b)
		w.Write([]string{"task", "x", "y"})
		for _, row := range expected {
			row[2] += "."
			w.Write(row)
		}
		if err := w.Flush(); err != nil {
			t.Fatal(err)
		}
		if text := b.String(); strings.HasPrefix(expected[0][0], "=") && !strings.HasPrefix(strings.TrimPrefix(text[len("task,x,y\n"):], `"`), "'=") {
			t.Fatalf("a formula in %q", text)
		}
		_, rows, err := readAll(b.String())
		if err != nil {
			t.Fatal(err)
		}
		var got [][]string
		for _, row := range rows {
			got = append(got, row.Cells)
		}
		if diff := cmp.Diff(expected, got); diff != "" {
			t.Fatal(diff)
		}
	})
}

func TestWriterEscapesControlCharacters(t *testing.T) {
	var b strings.Builder
	w := NewWriter(&b)
	w.Write([]string{"\x1b[2Jpass\a", "é\u009b\xff", "a\tb"})
	if err := w.Flush(); err != nil || b.String() != `\u001b[2Jpass\u0007,é\u009b`+"\ufffd,\"a\tb\"\n" {
		t.Errorf("got %q, %v", &b, err)
	}
}

func TestCharacterSplitAcrossCellsIsInvalidUTF8(t *testing.T) {
	if _, _, err := readAll("task,x\n\xc5,\xb2\n"); err == nil || !strings.Contains(err.Error(), "t.csv:2: the row is not UTF-8") {
		t.Error(err)
	}
}

func TestRepeatedHeaderIsSkipped(t *testing.T) {
	if _, rows, err := readAll("task,passed\na,no\nTask,Passed\nb,no\n\ufeffTASK,PASSED\n"); err != nil || len(rows) != 2 {
		t.Errorf("got %v, %v", rows, err)
	}
}

// FuzzReader checks that a table has the same cells in its Windows encoding, and after a round trip.
func FuzzReader(f *testing.F) {
	for _, seed := range []string{"task,x\na,1\n", "sep=;\nT\n\ntask;x\n\"a\"\"\";1.234,5 %\r", "task\tx\n-\t1/2/24 3:04 PM"} {
		f.Add(seed)
	}
	cells := func(rows []Row) (all [][]string) {
		for _, row := range rows {
			all = append(all, row.Cells)
		}
		return all
	}
	f.Fuzz(func(t *testing.T, text string) {
		table, rows, err := readAll(text)
		if err != nil {
			return
		}
		var b bytes.Buffer
		w := NewWriter(&b)
		for _, row := range rows {
			if len(row.Cells) > len(table.Header) || row.Line <= table.HeaderLine {
				t.Fatalf("row %+v under header %q", row, table.Header)
			}
			w.Write(row.Cells)
		}
		_ = w.Flush()
		written := scanner{in: bufio.NewReader(&b), sep: ','}
		for _, row := range rows {
			if again, err := written.readRow(); err != nil || !slices.Equal(again.cells, row.Cells) && !strings.ContainsFunc(text, isTerminalControl) {
				t.Fatalf("%q reads back as %q, %v", row.Cells, again.cells, err)
			}
		}
		if utf8.ValidString(text) && !strings.ContainsAny(text, "\"\r\ufeff") {
			if _, saved, err := readAll("\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")); err != nil || !cmp.Equal(cells(saved), cells(rows)) {
				t.Fatalf("%q on Windows is %q, %v", cells(rows), cells(saved), err)
			}
		}
	})
}

// FuzzCell checks that numbers agree with strconv where both accept them, and that dates can be encoded.
func FuzzCell(f *testing.F) {
	f.Add("-1 234,5 %", "0,5")
	f.Add("1/2/24 3:04 PM", "31/1/24")
	f.Add("2024-01-31T14:30:00+01:00", "1.5e3")
	f.Fuzz(func(t *testing.T, cell, neighbour string) {
		row := Row{Cells: []string{cell}, table: &Reader{Header: []string{"x"}, scan: scanner{sep: ','}, columns: make([]columnFormat, 1), sample: []rawRow{{cells: []string{neighbour}}}}}
		x, present, err := row.ParseNumber(0)
		if present && (err != nil || math.IsNaN(x) || math.IsInf(x, 0)) {
			t.Errorf("got %v, %v", x, err)
		}
		if expected, err := strconv.ParseFloat(cell, 64); err == nil && present && x != expected && inferDecimalSeparator([]string{strings.TrimSpace(neighbour)}) != ',' {
			t.Errorf("got %v, expected %v", x, expected)
		}
		if at, present, _ := row.ParseTime(0); present {
			if again, err := time.Parse(time.RFC3339, at.Format(time.RFC3339Nano)); err != nil || !again.Equal(at) {
				t.Errorf("%v is stored as %v, %v", at, again, err)
			}
		}
	})
}
