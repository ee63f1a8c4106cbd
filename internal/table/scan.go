package table

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/evigate/evigate/internal/problem"
)

// Limits on one row.
const (
	maxRowBytes = 16 << 20
	maxColumns  = 16384
)

// maxFastPathBytes is the longest row of [scanner.readUnquotedRow]. Such a row cannot exceed maxColumns.
const maxFastPathBytes = 4096

// scanner splits text into rows. encoding/csv is unsuitable: it either rejects a quote inside an unquoted
// cell, as in JSON between tabs, or lets an unclosed quote consume the following rows.
type scanner struct {
	in   *bufio.Reader
	sep  byte
	line int // line ends read so far
	text []byte
	ends []int
}

// rawRow is a row before any header applies.
type rawRow struct {
	cells []string
	line  int
	// isUnterminated is true if the input ended without a line ending.
	isUnterminated bool
}

type scanState uint8

const (
	atStart scanState = iota
	inUnquoted
	inQuotes
	afterQuotes
)

// readRow returns the next row, or io.EOF.
func (s *scanner) readRow() (rawRow, error) {
	s.text, s.ends = s.text[:0], s.ends[:0]
	row := rawRow{line: s.line + 1}
	if cells := s.readUnquotedRow(); cells != nil {
		row.cells = cells
		return row, nil
	}
	state := atStart
	for size := 0; ; size++ {
		if size > maxRowBytes || len(s.ends) >= maxColumns {
			return row, newRowError(row, fmt.Sprintf("the row exceeds the limit of %d MiB or %d columns", maxRowBytes>>20, maxColumns),
				"look for a quote that is never closed, or shorten the row")
		}
		if state == inQuotes {
			size += s.readQuotedRun()
		}
		c, err := s.in.ReadByte()
		if err != nil {
			return s.handleEOF(row, state, size, err)
		}
		switch {
		case state == inQuotes:
			state = s.handleQuotedByte(c)
		case c == s.sep:
			s.ends, state = append(s.ends, len(s.text)), atStart
		case c == '\n' || c == '\r':
			if c == '\r' {
				s.consumeByte('\n')
			}
			s.line++
			return s.buildRow(row)
		case c == ' ' && state != inUnquoted:
		case c == '"' && state == atStart:
			state = inQuotes
		case state == afterQuotes:
			return row, newRowError(row, "text follows the closing quote of a cell", `quote the whole cell, and write each quote inside it as ""`)
		default:
			s.text, state = append(s.text, c), inUnquoted
		}
	}
}

// readUnquotedRow is the fast path for a row that is fully buffered and has no quotes. It returns nil for any
// other.
func (s *scanner) readUnquotedRow() []string {
	buffered, _ := s.in.Peek(s.in.Buffered())
	end := bytes.IndexByte(buffered[:min(len(buffered), maxFastPathBytes)], '\n')
	if end < 0 {
		return nil
	}
	line := bytes.TrimSuffix(buffered[:end], []byte("\r"))
	if bytes.IndexByte(line, '"') >= 0 || bytes.IndexByte(line, '\r') >= 0 || !utf8.Valid(line) {
		return nil
	}
	cells := strings.Split(string(line), string(rune(s.sep)))
	for i, cell := range cells {
		cells[i] = unescapeFormula(strings.TrimLeft(cell, " "))
	}
	_, _ = s.in.Discard(end + 1) // it is in the buffer
	s.line++
	return cells
}

// readQuotedRun consumes buffered bytes up to a line ending or an unescaped quote, and returns their count. It
// is the fast path for cells of JSON.
func (s *scanner) readQuotedRun() (n int) {
	buffered, _ := s.in.Peek(s.in.Buffered())
	text := s.text
	for ; n < len(buffered)-1; n++ {
		c := buffered[n]
		if c == '"' && buffered[n+1] == '"' {
			n++
		} else if c == '"' || c == '\n' || c == '\r' {
			break
		}
		text = append(text, c)
	}
	s.text = text
	_, _ = s.in.Discard(n) // they are in the buffer
	return n
}

// handleQuotedByte processes one byte of a quoted cell and returns the next state.
func (s *scanner) handleQuotedByte(c byte) scanState {
	if c == '"' && !s.consumeByte('"') {
		return afterQuotes
	}
	if c == '\r' || c == '\n' && (len(s.text) == 0 || s.text[len(s.text)-1] != '\r') {
		s.line++
	}
	s.text = append(s.text, c)
	return inQuotes
}

// consumeByte consumes the next byte if it is c.
func (s *scanner) consumeByte(c byte) bool {
	if next, _ := s.in.Peek(1); len(next) == 0 || next[0] != c {
		return false
	}
	_, _ = s.in.Discard(1) // the byte is in the buffer
	return true
}

func (s *scanner) handleEOF(row rawRow, state scanState, size int, err error) (rawRow, error) {
	if !errors.Is(err, io.EOF) || size == 0 {
		return row, err
	}
	if state == inQuotes {
		return row, newRowError(row, "a quote is never closed", "close it, or export the file again if it was truncated")
	}
	row.isUnterminated = true
	return s.buildRow(row)
}

func (s *scanner) buildRow(row rawRow) (rawRow, error) {
	s.ends = append(s.ends, len(s.text))
	text, start := string(s.text), 0
	row.cells = make([]string, len(s.ends))
	for i, end := range s.ends {
		if !utf8.ValidString(text[start:end]) {
			return row, newRowError(row, "the row is not UTF-8 text", `save the file as "CSV UTF-8"`)
		}
		row.cells[i], start = unescapeFormula(text[start:end]), end
	}
	return row, nil
}

func newRowError(row rawRow, cause, remedy string) error {
	return &problem.Error{Line: row.line, Cause: cause, Remedy: remedy}
}
