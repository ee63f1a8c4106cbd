package table

import (
	"bufio"
	"bytes"
	"slices"
	"strings"
)

// The header is within the first maxTitleRows rows. Column formats are inferred from sampleRows rows.
const (
	maxTitleRows = 30
	sampleRows   = 1000
)

// layout is the result of parsing a table's first rows with one separator.
type layout struct {
	sep            byte
	rows           []rawRow // excluding blank rows
	header         int
	directiveLines int  // 1 if the first line is a sep= directive
	hasExpectedKey bool // the header contains a name that the caller expects
}

// findLayout tries each separator, and returns the layout with the most plausible header.
func findLayout(head []byte, keys []string) layout {
	expectedKeys := make(map[string]bool, len(keys))
	for _, key := range keys {
		expectedKeys[removeUnderscores(NormalizeName(key))] = true
	}
	separators, skip := []byte{',', ';', '\t'}, 0
	if sep, ok := parseSeparatorDirective(head); ok {
		separators, skip = []byte{sep}, 1
	}
	var best layout
	for i, sep := range separators {
		l := layout{sep: sep, directiveLines: skip, rows: readSampleRows(head, sep, skip)}
		l.findHeader(expectedKeys)
		if i == 0 || l.hasExpectedKey && !best.hasExpectedKey || l.hasExpectedKey == best.hasExpectedKey && l.countColumns() > max(best.countColumns(), 1) {
			best = l
		}
	}
	return best
}

// parseSeparatorDirective parses Excel's first-line directive, such as sep=;
func parseSeparatorDirective(head []byte) (byte, bool) {
	head = bytes.TrimPrefix(head, []byte(`"`))
	if len(head) < 6 || !bytes.EqualFold(head[:4], []byte("sep=")) || !strings.Contains("\"\r\n", string(head[5])) {
		return 0, false
	}
	return head[4], strings.Contains(",;\t|", string(head[4]))
}

func readSampleRows(head []byte, sep byte, skip int) []rawRow {
	s := scanner{in: bufio.NewReader(bytes.NewReader(head)), sep: sep}
	var rows []rawRow
	for len(rows) < sampleRows {
		row, err := s.readRow()
		if err != nil || row.isUnterminated && len(head) == headBytes {
			break
		}
		if row.line > skip && !isBlankRow(row.cells) {
			rows = append(rows, row)
		}
	}
	return rows
}

// findHeader selects the first row that contains one of expectedKeys and is at least as wide as the next row.
// Without such a key, it selects the first row with two non-empty cells, or the median count if that is lower.
func (l *layout) findHeader(expectedKeys map[string]bool) {
	top := l.rows[:min(len(l.rows), maxTitleRows)]
	for i, row := range top {
		if !slices.ContainsFunc(row.cells, func(cell string) bool { return len(cell) < 100 && expectedKeys[removeUnderscores(NormalizeName(cell))] }) || !l.hasOnlyTitlesAbove(i) {
			continue
		}
		fits := i+1 == len(l.rows) || measureRowWidth(l.rows[i+1].cells) <= measureRowWidth(row.cells)
		if fits || !l.hasExpectedKey {
			l.header, l.hasExpectedKey = i, true
		}
		if fits {
			return
		}
	}
	if l.hasExpectedKey || len(top) == 0 {
		return
	}
	counts := make([]int, len(top))
	for i, row := range top {
		counts[i] = countNonEmptyCells(row.cells)
	}
	median := slices.Sorted(slices.Values(counts))[len(counts)/2]
	l.header = slices.IndexFunc(counts, func(n int) bool { return n >= min(median, 2) })
}

// hasOnlyTitlesAbove reports whether the rows above row i are too sparse to be a header and its data, or are
// separated from it by an empty row. Otherwise row i is data that contains a column name.
func (l *layout) hasOnlyTitlesAbove(i int) bool {
	full := 0
	for _, row := range l.rows[:i] {
		if countNonEmptyCells(row.cells) >= countNonEmptyCells(l.rows[i].cells) {
			full++
		}
	}
	return full < 2 || l.rows[i].line > l.rows[i-1].line+1
}

func countNonEmptyCells(cells []string) int {
	n := 0
	for _, cell := range cells {
		if strings.TrimSpace(cell) != "" {
			n++
		}
	}
	return n
}

func (l *layout) countColumns() int {
	if len(l.rows) == 0 {
		return 0
	}
	return countNonEmptyCells(l.rows[l.header].cells)
}

func (l *layout) getHeaderLine() int {
	if len(l.rows) == 0 {
		return 0
	}
	return l.rows[l.header].line
}

func (l *layout) getDataRows() []rawRow { return l.rows[min(l.header+1, len(l.rows)):] }
