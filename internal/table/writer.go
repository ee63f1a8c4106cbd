package table

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Writer writes CSV that contains no spreadsheet formula and no terminal control character. A cell that would
// be a formula is prefixed with an apostrophe, which [Reader] removes. A control character is escaped as in
// JSON, so a cell of JSON retains its value.
type Writer struct{ out *bufio.Writer }

// NewWriter returns a Writer that buffers until [Writer.Flush].
func NewWriter(w io.Writer) *Writer { return &Writer{out: bufio.NewWriterSize(w, 64<<10)} }

// Write appends one row. [Writer.Flush] returns any write error.
func (w *Writer) Write(cells []string) {
	line := w.out.AvailableBuffer()
	for i, cell := range cells {
		if i > 0 {
			line = append(line, ',')
		}
		line = appendCell(line, cell)
	}
	_, _ = w.out.Write(append(line, '\n')) // bufio keeps the error for Flush
}

func appendCell(line []byte, cell string) []byte {
	if cell == "" {
		return line
	}
	// A spreadsheet may split on semicolons or tabs, and find a formula after one.
	quoted := cell[0] == ' ' || strings.ContainsFunc(cell, needsQuotes)
	if quoted {
		line = append(line, '"')
	}
	if isFormula(cell) {
		line = append(line, '\'')
	}
	for cell != "" {
		var plain int
		line, plain = appendASCII(line, cell)
		c, size := utf8.DecodeRuneInString(cell[plain:])
		cell = cell[plain+size:]
		switch {
		case size == 0:
		case isTerminalControl(c):
			line = fmt.Appendf(line, `\u%04x`, c)
		default:
			line = utf8.AppendRune(line, c)
		}
	}
	if quoted {
		line = append(line, '"')
	}
	return line
}

// appendASCII appends the printable ASCII prefix of text with quotes doubled, and returns the prefix length.
// Quotes are handled without a branch, because they are a quarter of a cell of JSON.
func appendASCII(line []byte, text string) (_ []byte, byteCount int) {
	n := len(line)
	line = slices.Grow(line, 2*len(text))[:n+2*len(text)]
	for ; byteCount < len(text) && text[byteCount]-' ' <= '~'-' '; byteCount++ {
		c, width := text[byteCount], 1
		if c == '"' {
			width = 2
		}
		line[n+1], line[n] = c, c
		n += width
	}
	return line[:n], byteCount
}

func needsQuotes(c rune) bool {
	return c == ',' || c == ';' || c == '"' || c == '\t' || c == '\r' || c == '\n'
}

func isTerminalControl(c rune) bool {
	return unicode.IsControl(c) && c != '\t' && c != '\n' && c != '\r'
}

// Flush writes the buffered data and returns the first write error.
func (w *Writer) Flush() error { return w.out.Flush() }

// isFormula reports whether a spreadsheet could evaluate cell. Leading apostrophes are skipped, so that
// escaping is reversible.
func isFormula(cell string) bool {
	rest := cell
	for rest != "" && (rest[0] == '\'' || rest[0] == ' ' || rest[0] == '\n') {
		rest = rest[1:]
	}
	if rest == "" {
		return false
	}
	switch rest[0] {
	case '=', '@', '\t', '\r':
		return true
	case '+', '-':
		_, err := strconv.ParseFloat(rest, 64)
		return err != nil || !isAllDigits(rest[1:2])
	}
	return strings.HasPrefix(rest, "＝") || strings.HasPrefix(rest, "＋") || strings.HasPrefix(rest, "－") || strings.HasPrefix(rest, "＠")
}

func unescapeFormula(cell string) string {
	if strings.HasPrefix(cell, "'") && isFormula(cell) {
		return cell[1:]
	}
	return cell
}
