// Package jsonscan splits a JSON stream into values and decodes them leniently, as logs written by Python require.
package jsonscan

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/evigate/evigate/internal/problem"
)

// MaxValueBytes limits the size of a value that is read into memory, such as one trial.
const MaxValueBytes = 256 << 20

// RemedyCopyAgain is the remedy for truncated or corrupt input.
const RemedyCopyAgain = "copy or export it again, once its writer has finished"

// ErrTooLarge reports a value larger than [MaxValueBytes].
var ErrTooLarge = problem.New(fmt.Sprintf("an entry exceeds the limit of %d MiB for one trial", MaxValueBytes>>20), "log less for each trial")

// Scanner splits a JSON stream into values without decoding them, so that a log of any size can be decoded one trial at
// a time, in parallel. It tracks only strings and brackets, and therefore accepts Python's NaN and Infinity, which
// [jsontext.Decoder] rejects. [Value.Decode] validates the syntax.
type Scanner struct {
	r    io.Reader
	buf  []byte
	pos  int
	line int // 1-based line number of buf[pos]
	err  error
}

// initialBufferSize is small because an import may read thousands of small files.
const initialBufferSize = 4 << 10

// New returns a Scanner of r that skips a byte order mark.
func New(r io.Reader) *Scanner {
	s := &Scanner{r: r, buf: make([]byte, 0, initialBufferSize), line: 1}
	if s.fillBuffer() && bytes.HasPrefix(s.buf, []byte("\ufeff")) {
		s.pos = len("\ufeff")
	}
	return s
}

// fillBuffer refills the consumed buffer, and reports whether it read any bytes.
func (s *Scanner) fillBuffer() bool {
	if len(s.buf) == initialBufferSize {
		s.buf = make([]byte, 0, 64<<10)
	}
	s.buf, s.pos = s.buf[:0], 0
	for s.err == nil && len(s.buf) < cap(s.buf) {
		var n int
		n, s.err = s.r.Read(s.buf[len(s.buf):cap(s.buf)])
		s.buf = s.buf[:len(s.buf)+n]
	}
	return len(s.buf) > 0
}

// Peek returns the next byte that is not white space, and false at EOF.
func (s *Scanner) Peek() (byte, bool) {
	for s.pos < len(s.buf) || s.fillBuffer() {
		switch c := s.buf[s.pos]; c {
		case '\n':
			s.line++
		case ' ', '\t', '\r':
		default:
			return c, true
		}
		s.pos++
	}
	return 0, false
}

func (s *Scanner) consumeByte(c byte) bool {
	if next, ok := s.Peek(); !ok || next != c {
		return false
	}
	s.pos++
	return true
}

func (s *Scanner) newSyntaxError(expected string) error {
	if _, ok := s.Peek(); ok {
		return &problem.Error{Line: s.line, Cause: "the JSON is malformed: expected " + expected, Remedy: RemedyCopyAgain}
	}
	if !errors.Is(s.err, io.EOF) {
		return s.err
	}
	return &problem.Error{Line: s.line, Cause: "the file is truncated: unexpected end of JSON", Remedy: RemedyCopyAgain}
}

// ExpectEOF returns an error if any input remains.
func (s *Scanner) ExpectEOF() error {
	if _, ok := s.Peek(); ok || !errors.Is(s.err, io.EOF) {
		return s.newSyntaxError("the end of the file")
	}
	return nil
}

// VisitMembers calls visit with each key of an object. visit must consume the key's value.
func (s *Scanner) VisitMembers(visit func(key string) error) error {
	return s.scanSequence('{', '}', func() error {
		if c, _ := s.Peek(); c != '"' {
			return s.newSyntaxError("a key")
		}
		raw, err := s.ReadValue()
		if err != nil {
			return err
		}
		key := string(raw.Data[1 : len(raw.Data)-1])
		if bytes.IndexByte(raw.Data, '\\') >= 0 {
			if err := raw.Decode(&key); err != nil {
				return err
			}
		}
		if !s.consumeByte(':') {
			return s.newSyntaxError(`":"`)
		}
		return visit(key)
	})
}

// ReadElements calls visit with each element of an array. It treats null as an empty array.
func (s *Scanner) ReadElements(visit func(Value) error) error {
	return s.VisitElements(func() error { return s.VisitValue(visit) })
}

// VisitElements is [Scanner.ReadElements] for a visit that consumes the element from the scanner.
func (s *Scanner) VisitElements(visit func() error) error {
	if c, _ := s.Peek(); c == 'n' {
		return s.SkipValue()
	}
	return s.scanSequence('[', ']', visit)
}

// ReadRows calls visit with each element of an array, or else with each value up to EOF, as in JSON Lines.
func (s *Scanner) ReadRows(visit func(Value) error) error {
	if c, _ := s.Peek(); c == '[' {
		return s.ReadElements(visit)
	}
	for _, more := s.Peek(); more; _, more = s.Peek() {
		if err := s.VisitValue(visit); err != nil {
			return err
		}
	}
	return nil
}

// VisitValue calls visit with a copy of the next value.
func (s *Scanner) VisitValue(visit func(Value) error) error {
	p, err := s.ReadValue()
	if err != nil {
		return err
	}
	return visit(p)
}

func (s *Scanner) scanSequence(opening, closing byte, item func() error) error {
	if !s.consumeByte(opening) {
		return s.newSyntaxError(fmt.Sprintf(`"%c"`, opening))
	}
	if s.consumeByte(closing) {
		return nil
	}
	for {
		if err := item(); err != nil {
			return err
		}
		if s.consumeByte(closing) {
			return nil
		}
		if !s.consumeByte(',') {
			return s.newSyntaxError(fmt.Sprintf(`"," or "%c"`, closing))
		}
	}
}

// ReadValue returns a copy of the next value.
func (s *Scanner) ReadValue() (Value, error) {
	s.Peek()
	p := Value{Line: s.line}
	var parts [][]byte
	size := 0
	err := s.scanValue(func(part []byte, last bool) error {
		size += len(part)
		if size > MaxValueBytes {
			return &problem.Error{Line: p.Line, Cause: ErrTooLarge.Cause, Remedy: ErrTooLarge.Remedy}
		}
		if last {
			p.Data = slices.Concat(append(parts, part)...)
		} else {
			parts = append(parts, bytes.Clone(part))
		}
		return nil
	})
	return p, err
}

// Decode decodes the next value into v.
func (s *Scanner) Decode(v any) error {
	return s.VisitValue(func(p Value) error { return p.Decode(v) })
}

// SkipValue discards the next value.
func (s *Scanner) SkipValue() error {
	return s.scanValue(func([]byte, bool) error { return nil })
}

// scanValue passes the next value to consume, one part per buffer that it spans.
func (s *Scanner) scanValue(consume func(part []byte, last bool) error) error {
	c, ok := s.Peek()
	if !ok || c == ',' || c == ':' || c == ']' || c == '}' {
		return s.newSyntaxError("a value")
	}
	state := valueState{isLiteral: c != '"' && c != '[' && c != '{'}
	for {
		n, last := state.scanChunk(s.buf[s.pos:])
		part := s.buf[s.pos : s.pos+n]
		s.pos += n
		s.line += bytes.Count(part, []byte{'\n'})
		if err := consume(part, last); err != nil || last {
			return err
		}
		if !s.fillBuffer() {
			return s.newSyntaxError("more")
		}
	}
}

type valueState struct {
	depth                        int
	isLiteral, inString, escaped bool
}

// scanChunk returns how many bytes of b belong to the value, and whether it ends there.
func (v *valueState) scanChunk(b []byte) (n int, last bool) {
	if v.isLiteral {
		if i := bytes.IndexAny(b, ",]} \t\r\n"); i >= 0 {
			return i, true
		}
		return len(b), false
	}
	for n < len(b) {
		if v.inString {
			n += v.scanString(b[n:])
			if !v.inString && v.depth == 0 {
				return n, true
			}
			continue
		}
		c := b[n]
		n++
		switch c {
		case '"':
			v.inString = true
		case '[', '{':
			v.depth++
		case ']', '}':
			v.depth--
			if v.depth == 0 {
				return n, true
			}
		}
	}
	return n, false
}

// scanString returns how many bytes of b belong to the open string, its closing quote included.
func (v *valueState) scanString(b []byte) int {
	from := 0
	if v.escaped {
		from, v.escaped = 1, false
	}
	for {
		end := len(b)
		if i := bytes.IndexByte(b[from:], '"'); i >= 0 {
			end = from + i
		}
		slashes := 0
		for end-slashes > from && b[end-slashes-1] == '\\' {
			slashes++
		}
		switch {
		case end == len(b):
			v.escaped = slashes%2 == 1
			return end
		case slashes%2 == 0:
			v.inString = false
			return end + 1
		}
		from = end + 1
	}
}

// Line returns the 1-based line number of the next unread byte.
func (s *Scanner) Line() int { return s.line }

// Split returns the members of the object in data, or the elements of the array with empty names.
// The values alias data. It stops at a syntax error; if data is truncated, so is the last value.
func Split(data []byte) (members Object[jsontext.Value]) {
	s := &Scanner{buf: data, err: io.EOF}
	addMember := func(name string) error {
		return s.scanValue(func(part []byte, _ bool) error {
			members = append(members, Member[jsontext.Value]{name, part})
			return nil
		})
	}
	if c, _ := s.Peek(); c == '{' {
		_ = s.VisitMembers(addMember)
	} else {
		_ = s.VisitElements(func() error { return addMember("") })
	}
	return members
}

// Signature lists the keys of a JSON file's first value, for format detection.
type Signature struct {
	// Kind is '{' or '[', or 0 if the file is not JSON.
	Kind byte
	// Keys maps each key of the object, or of the array's first element, to the first byte of its value. It includes
	// second-level keys as "outer.inner", where inner may be a key of an array's first element.
	Keys map[string]byte
	// FirstKey is the first key in document order.
	FirstKey string
	// IsOneLine is true if the part of the value that was read is on one line, as in JSON Lines.
	IsOneLine bool
	// Err is the error that stopped the scan of the object or first element.
	Err error
}

// maxSignatureKeys limits Keys, since some formats have one key per task.
const maxSignatureKeys = 512

// IsObjectWith reports whether the file starts with an object that has all of the keys.
func (s Signature) IsObjectWith(keys ...string) bool {
	return s.Kind == '{' && s.HasAll(keys...)
}

// IsArrayWith reports whether the file is an array whose first element has all of the keys.
func (s Signature) IsArrayWith(keys ...string) bool {
	return s.Kind == '[' && s.HasAll(keys...)
}

// HasAll reports whether the signature contains all of keys.
func (s Signature) HasAll(keys ...string) bool {
	return !slices.ContainsFunc(keys, func(key string) bool { return s.Keys[key] == 0 })
}

// HasAny reports whether the signature contains at least one of keys.
func (s Signature) HasAny(keys ...string) bool {
	return slices.ContainsFunc(keys, func(key string) bool { return s.Keys[key] != 0 })
}

// ReadSignature scans the first value of r.
func ReadSignature(r io.Reader) Signature {
	sc := New(r)
	c, _ := sc.Peek()
	if c != '{' && c != '[' {
		return Signature{}
	}
	s := Signature{Kind: c, Keys: map[string]byte{}}
	line := sc.line
	s.Err = s.addValueKeys(sc, "")
	s.IsOneLine = sc.line == line
	return s
}

// addValueKeys adds the keys of the next value. It reads a top-level array only to its first element's end.
func (s *Signature) addValueKeys(sc *Scanner, prefix string) error {
	list := sc.consumeByte('[')
	if c, ok := sc.Peek(); list && ok && c == ']' {
		sc.consumeByte(']')
		return nil
	} else if c != '{' {
		if err := sc.SkipValue(); err != nil {
			return err
		}
	} else if err := sc.VisitMembers(func(key string) error { return s.addMemberKeys(sc, prefix, key) }); err != nil {
		return err
	}
	if !list || prefix == "" {
		return nil
	}
	for sc.consumeByte(',') {
		if err := sc.SkipValue(); err != nil {
			return err
		}
	}
	if !sc.consumeByte(']') {
		return sc.newSyntaxError(`"," or "]"`)
	}
	return nil
}

func (s *Signature) addMemberKeys(sc *Scanner, prefix, key string) error {
	if len(s.Keys) == 0 {
		s.FirstKey = key
	}
	if len(s.Keys) < maxSignatureKeys || prefix == "" && len(s.Keys) < 2*maxSignatureKeys {
		s.Keys[prefix+key], _ = sc.Peek()
	}
	if prefix != "" {
		return sc.SkipValue()
	}
	return s.addValueKeys(sc, key+".")
}
