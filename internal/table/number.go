package table

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode"

	xwidth "golang.org/x/text/width"
)

// ParseQuantity parses a number and its unit, in lower case: "$1,234.50" is 1234.5 and "$", and "12,5 %" is 12.5
// and "%". present is false if the cell is [IsMissing]. An ambiguous number such as 1,234 uses the decimal
// separator of its column, and is an error if that is unknown.
func (r Row) ParseQuantity(col int) (value float64, unit string, present bool, err error) {
	return r.parseQuantity(col, false)
}

// ParseNumber parses a number without a unit, or a percentage as a fraction.
func (r Row) ParseNumber(col int) (value float64, present bool, err error) {
	value, unit, present, err := r.ParseQuantity(col)
	switch unit {
	case "":
		return value, present, err
	case "%":
		return value / 100, true, nil
	}
	return 0, false, r.NewCellError(col, "is not a plain number", "write the number alone")
}

// ParseDollars parses an amount in US dollars, with an optional currency symbol.
func (r Row) ParseDollars(col int) (value float64, present bool, err error) {
	value, unit, present, err := r.ParseQuantity(col)
	switch unit {
	case "", "$", "us$", "usd", "$us":
		return value, present, err
	}
	return 0, false, r.NewCellError(col, "is not an amount in US dollars", "write it as 0.25 or $0.25")
}

// ParseInt parses an integer.
func (r Row) ParseInt(col int) (value int, present bool, err error) {
	x, unit, present, err := r.parseQuantity(col, true)
	if unit != "" || x != math.Trunc(x) || math.Abs(x) > 1<<53 {
		return 0, false, r.NewCellError(col, "is not a whole number", "write digits alone")
	}
	return int(x), present, err
}

func (r Row) parseQuantity(col int, isInteger bool) (value float64, unit string, present bool, err error) {
	cell := r.GetText(col)
	if isPlainNumber(cell) {
		value, err := strconv.ParseFloat(cell, 64)
		if err == nil {
			return value, "", true, nil
		}
	}
	if IsMissing(cell) {
		return 0, "", false, nil
	}
	if err := r.RejectErrorValue(col); err != nil {
		return 0, "", false, err
	}
	digits, unit := splitUnit(cell)
	separator, isUnambiguous := detectDecimalSeparator(digits)
	if !isUnambiguous {
		written := separator
		separator = r.table.resolveDecimalSeparator(col, digits, written, isInteger)
		if separator == 0 {
			return 0, "", false, r.NewCellError(col, "is ambiguous: its separator may be for thousands or decimals",
				fmt.Sprintf("write %s or %s0", strings.Replace(digits, string(written), "", 1), digits))
		}
	}
	value, ok := parseDecimal(digits, separator)
	if !ok {
		return 0, "", false, r.NewCellError(col, "is not a number", "write a number, or leave the cell empty")
	}
	return value, unit, true, nil
}

// isPlainNumber reports whether a cell is only digits and points, and cannot be grouped thousands.
func isPlainNumber(cell string) bool {
	for i := range len(cell) {
		if c := cell[i]; (c < '0' || c > '9') && (c != '.' || i == len(cell)-4 && cell[0] != '0') {
			return false
		}
	}
	return cell != ""
}

// splitUnit separates the signed digits of cell from its prefix and suffix.
func splitUnit(cell string) (digits, unit string) {
	if strings.Trim(cell, "0123456789.,") == "" {
		return cell, ""
	}
	cell = strings.ReplaceAll(xwidth.Fold.String(cell), "−", "-")
	first, last := strings.IndexAny(cell, "0123456789"), strings.LastIndexAny(cell, "0123456789")
	if first < 0 {
		return "", ""
	}
	if first > 0 && (cell[first-1] == '.' || cell[first-1] == ',') {
		first--
	}
	before, digits, after := cell[:first], cell[first:last+1], strings.TrimPrefix(cell[last+1:], ".")
	if i := strings.IndexAny(before, "+-"); i >= 0 {
		before, digits = before[:i]+before[i+1:], before[i:i+1]+digits
	}
	return digits, strings.ToLower(strings.TrimSpace(before) + strings.TrimSpace(after))
}

// detectDecimalSeparator returns the decimal separator that digits implies, or 0 if it has no separator. For
// ambiguous text such as 1,234 and 1.234, it returns the separator as written.
func detectDecimalSeparator(digits string) (separator byte, isUnambiguous bool) {
	last := strings.LastIndexAny(digits, ".,")
	if last < 0 {
		return 0, true
	}
	separator = digits[last]
	before, after := strings.TrimLeft(digits[:last], "+-"), digits[last+1:]
	if strings.IndexByte(before, separator) >= 0 {
		return getOtherSeparator(separator), true
	}
	grouped := len(after) == 3 && isAllDigits(after) && len(before) <= 3 && isAllDigits(before) && before[0] != '0'
	return separator, !grouped
}

func getOtherSeparator(separator byte) byte { return '.' + ',' - separator }

func isAllDigits(s string) bool { return s != "" && strings.Trim(s, "0123456789") == "" }

// resolveDecimalSeparator returns the decimal separator for an ambiguous cell such as 1,234, or 0.
func (t *Reader) resolveDecimalSeparator(col int, digits string, written byte, isInteger bool) byte {
	c := &t.columns[col]
	if c.decimalSeparator == nil {
		c.decimalSeparator = new(inferDecimalSeparator(t.listSampleCells(col)))
	}
	switch {
	case *c.decimalSeparator != 0:
		return *c.decimalSeparator
	case isInteger && !strings.HasSuffix(digits, "000"):
		return getOtherSeparator(written)
	case written == '.' && t.scan.sep != ';': // semicolons hint at a decimal comma
		return '.'
	case isInteger && t.scan.sep == ',':
		return '.'
	}
	return 0
}

// inferDecimalSeparator returns the decimal separator that all unambiguous cells share, or 0.
func inferDecimalSeparator(cells []string) byte {
	var shared byte
	for _, cell := range cells {
		digits, _ := splitUnit(cell)
		if separator, isUnambiguous := detectDecimalSeparator(digits); isUnambiguous && separator != 0 {
			if shared != 0 && shared != separator {
				return 0
			}
			shared = separator
		}
	}
	return shared
}

// parseDecimal parses digits with the decimal separator separator. Any other separator must group thousands.
func parseDecimal(digits string, separator byte) (float64, bool) {
	integerPart, fraction := digits, ""
	if i := strings.IndexByte(digits, separator); i >= 0 && separator != 0 {
		integerPart, fraction = digits[:i], digits[i+1:]
	}
	isGroupSeparator := func(c rune) bool { return c == '.' || c == ',' || c == '\'' || c == '’' || unicode.IsSpace(c) }
	if strings.ContainsFunc(integerPart, isGroupSeparator) {
		groups := strings.FieldsFunc(integerPart, isGroupSeparator)
		if len(groups) < 2 || len(strings.TrimLeft(groups[0], "+-")) > 3 {
			return 0, false
		}
		for _, group := range groups[1:] {
			if len(group) != 3 {
				return 0, false
			}
		}
		integerPart = strings.Join(groups, "")
	}
	if fraction != "" {
		integerPart += "." + fraction
	}
	if strings.Trim(integerPart, "0123456789.eE+-") != "" {
		return 0, false
	}
	value, err := strconv.ParseFloat(integerPart, 64)
	return value, err == nil
}
