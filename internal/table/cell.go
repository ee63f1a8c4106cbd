package table

import (
	"iter"
	"slices"
	"strings"
)

// columnFormat is the number and date format of one column, inferred lazily from the sample rows.
type columnFormat struct {
	decimalSeparator *byte // 0 if the sample rows do not determine it
	order            *dateOrder
	// dateLayout and timeLayout are the parts of the last layout that matched, and unambiguousLayout is the
	// last complete one that does not depend on the date order.
	dateLayout, timeLayout, unambiguousLayout string
}

// listSampleCells returns the cells of column col in the sample rows.
func (t *Reader) listSampleCells(col int) []string {
	var cells []string
	for _, row := range t.sample {
		if col < len(row.cells) {
			cells = append(cells, strings.TrimSpace(row.cells[col]))
		}
	}
	return cells
}

var missingWords = []string{"", "-", "–", "—", "na", "n/a", "nan", "null", "none", "nil", "<na>", "nat"}

// IsMissing reports whether cell is empty or a null marker such as n/a.
func IsMissing(cell string) bool {
	cell = strings.TrimSpace(cell)
	return cell == "" || len(cell) <= 4 && slices.Contains(missingWords, strings.ToLower(cell))
}

// ParseBool parses pass/fail, true/false, yes/no, 1/0 and their synonyms, ignoring case.
func ParseBool(cell string) (value, ok bool) {
	switch strings.ToLower(strings.TrimSpace(cell)) {
	case "1", "1.0", "1,0", "1.00", "1,00", "true", "t", "yes", "y", "pass", "passed", "verified", "ok", "success", "successful",
		"succeeded", "correct", "resolved", "✓", "✔", "✅", "wahr", "vrai", "verdadero":
		return true, true
	case "0", "0.0", "0,0", "0.00", "0,00", "false", "f", "no", "n", "fail", "failed", "failure", "unsuccessful",
		"incorrect", "unresolved", "✗", "✘", "❌", "falsch", "faux", "falso":
		return false, true
	}
	return false, false
}

// ParseBool parses a cell with [ParseBool]. present is false if the cell is [IsMissing].
func (r Row) ParseBool(col int) (value, present bool, err error) {
	cell := r.GetText(col)
	if IsMissing(cell) {
		return false, false, nil
	}
	if value, ok := ParseBool(cell); ok {
		return value, true, nil
	}
	if err := r.RejectErrorValue(col); err != nil {
		return false, false, err
	}
	return false, false, r.NewCellError(col, "is neither a pass nor a fail", "write pass/fail, true/false, yes/no or 1/0, or leave it empty")
}

// ParseTags parses a list such as "urgent, region=eu". A name without a value has the value "true".
func (r Row) ParseTags(col int) iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		for tag := range strings.FieldsFuncSeq(r.GetText(col), func(c rune) bool { return c == ',' || c == ';' || c == '|' }) {
			name, value, paired := strings.Cut(tag, "=")
			if !paired {
				value = "true"
			}
			name = strings.TrimSpace(name)
			if name != "" && !yield(name, strings.TrimSpace(value)) {
				return
			}
		}
	}
}

// IsVerdictWord reports whether a cell is a non-numeric verdict, which a totals row cannot have.
func (r Row) IsVerdictWord(col int) bool {
	cell := r.GetText(col)
	_, isVerdict := ParseBool(cell)
	return isVerdict && (cell[0] < '0' || cell[0] > '9') || cell == "unavailable"
}

// IsTotal reports whether the first non-empty cell is the label of a totals row.
func (r Row) IsTotal() bool {
	for col := range r.Cells {
		if cell := r.GetText(col); cell != "" {
			if len(cell) > len("grand total:") {
				return false
			}
			switch strings.ToLower(strings.TrimSuffix(cell, ":")) {
			case "total", "totals", "grand total", "subtotal", "sum", "average", "avg", "mean", "overall":
				return true
			}
			return false
		}
	}
	return false
}
