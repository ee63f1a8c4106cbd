// Package problem defines the user-facing error type, which has a location, a cause and a remedy.
package problem

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// Error is an error in user input. It prints as "file:line:column: cause; remedy".
type Error struct {
	File         string
	Line, Column int
	// Path locates the invalid value in a settings file, as keys (string) and list indexes (int). Validation
	// code sets it, and the code that loaded the file converts it to a line.
	Path   []any
	Cause  string
	Remedy string
}

// New returns an error without a location.
func New(cause, remedy string) *Error { return &Error{Cause: cause, Remedy: remedy} }

// PrependPath returns a copy of err with keys prepended to its Path, or nil if err is nil.
func PrependPath(err error, keys ...any) error {
	if err == nil {
		return nil
	}
	e := ConvertError(err)
	e.Path = append(append([]any{}, keys...), e.Path...)
	return e
}

// AddLocation returns a copy of err located at file and line, or nil if err is nil. An existing location is not
// replaced. Line 0 means the entire file.
func AddLocation(err error, file string, line int) error {
	if err == nil {
		return nil
	}
	e := ConvertError(err)
	if e.File == "" {
		e.File = file
		if e.Line == 0 {
			e.Line = line
		}
	}
	return e
}

// ConvertError returns a mutable copy of err if it is an [Error], and otherwise an Error with err's text as the cause.
func ConvertError(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok && e.Error() == err.Error() {
		c := *e
		return &c
	}
	return &Error{Cause: err.Error()}
}

func (e *Error) Error() string {
	var b strings.Builder
	if e.File != "" {
		b.WriteString(e.File)
		if e.Line > 0 {
			fmt.Fprintf(&b, ":%d", e.Line)
			if e.Column > 0 {
				fmt.Fprintf(&b, ":%d", e.Column)
			}
		}
		b.WriteString(": ")
	}
	for i, key := range e.Path {
		if index, ok := key.(int); ok {
			fmt.Fprintf(&b, "[%d]", index)
			continue
		}
		if i > 0 {
			b.WriteByte('.')
		}
		fmt.Fprint(&b, key)
	}
	if len(e.Path) > 0 {
		b.WriteString(": ")
	}
	b.WriteString(e.Cause)
	if e.Remedy != "" {
		b.WriteString("; " + e.Remedy)
	}
	return b.String()
}

// TruncateText truncates s to at most limit bytes at a character boundary, and ends a truncated result with an
// ellipsis.
func TruncateText(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	end := max(limit-len("…"), 0)
	for end > 0 && !utf8.RuneStart(s[end]) {
		end--
	}
	return s[:end] + "…"
}

// FormatReason returns "name: reason" for a check, rule or tool, or whichever of the two is not empty.
func FormatReason(name, reason string) string {
	if name == "" || reason == "" {
		return name + reason
	}
	return name + ": " + reason
}
