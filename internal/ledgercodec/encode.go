package ledgercodec

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"unicode/utf8"
	"unsafe"

	"github.com/go-faster/jx"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/problem"
)

// Marshal encodes an *[evidence.Record] or an *[evidence.Run] as JSON with a trailing newline. It returns an
// error for a line that [Decode] would reject.
func Marshal(line interface{ Validate() error }) ([]byte, error) {
	return AppendLine(make([]byte, 0, 512), line)
}

// AppendLine appends the result of [Marshal] to b.
func AppendLine(b []byte, line interface{ Validate() error }) ([]byte, error) {
	if err := line.Validate(); err != nil {
		return nil, err
	}
	e := &encoder{Writer: jx.Writer{Buf: b}}
	switch line := line.(type) {
	case *evidence.Record:
		e.writeRecord(line)
	case *evidence.Run:
		marked := *line
		marked.Kind = evidence.KindRun
		e.writeByReflection(&marked)
	default:
		e.writeByReflection(line)
	}
	e.sanitizeUTF8(len(b))
	switch text := e.Buf[len(b):]; {
	case e.err != nil:
		return nil, e.err
	case len(text) > MaxLineBytes:
		return nil, errTooLong
	case exceedsDepth(text, MaxDepth):
		return nil, errTooDeep
	}
	return append(e.Buf, '\n'), nil
}

// AppendField appends the JSON value of the field of r with the JSON key name, such as "checks". It appends
// nothing for an absent field.
func AppendField(b []byte, r *evidence.Record, name string) ([]byte, error) {
	f := recordSchema.fieldsByName[name]
	if f == nil || f.isZero(unsafe.Add(unsafe.Pointer(r), f.offset)) {
		return b, nil
	}
	e := &encoder{Writer: jx.Writer{Buf: b}}
	f.write(e, unsafe.Add(unsafe.Pointer(r), f.offset))
	e.sanitizeUTF8(len(b))
	return e.Buf, e.err
}

// encoder writes JSON and records its first error.
type encoder struct {
	jx.Writer
	err error
}

func (e *encoder) writeRecord(r *evidence.Record) {
	recordSchema.writeObject(e, unsafe.Pointer(r))
	for i := range r.Extra {
		e.Buf[len(e.Buf)-1] = ',' // overwrites the closing brace
		e.FieldStart(r.Extra[i].Name)
		e.writeJSON(&r.Extra[i].Value)
		e.ObjEnd()
	}
}

// sanitizeUTF8 replaces invalid UTF-8 in e.Buf[from:], and escapes U+2028 and U+2029, which some readers treat
// as line breaks. In JSON these bytes occur only inside strings.
func (e *encoder) sanitizeUTF8(from int) {
	if text := e.Buf[from:]; !utf8.Valid(text) {
		e.Buf = append(e.Buf[:from], bytes.ToValidUTF8(text, []byte("\uFFFD"))...)
	}
	for _, separator := range [...][2]string{{"\u2028", `\u2028`}, {"\u2029", `\u2029`}} {
		if text := e.Buf[from:]; bytes.Contains(text, []byte(separator[0])) {
			e.Buf = append(e.Buf[:from], bytes.ReplaceAll(text, []byte(separator[0]), []byte(separator[1]))...)
		}
	}
}

func (e *encoder) writeString(s *string) { e.Str(*s) }

func (e *encoder) writeInt(n *int) { e.Int(*n) }

func (e *encoder) writeFloat(x *float64) { e.Float64(*x) }

func (e *encoder) writeBool(b *bool) { e.Bool(*b) }

// writeJSON validates value and writes it without whitespace. With json.Compact, a record with long arguments
// encodes eight times slower.
func (e *encoder) writeJSON(value *json.RawMessage) {
	if !jx.Valid(*value) {
		e.err = cmp.Or(e.err, fmt.Errorf("%q is not JSON", problem.TruncateText(string(*value), 60)))
		return
	}
	for rest := *value; len(rest) > 0; {
		n := 1
		if rest[0] == '"' {
			n = measureString(rest)
		}
		if rest[0] > ' ' {
			e.Buf = append(e.Buf, rest[:n]...)
		}
		rest = rest[n:]
	}
}

// measureString returns the length, with quotes, of the valid JSON string at the start of text.
func measureString(text []byte) int {
	for end := 1; ; {
		end += bytes.IndexByte(text[end:], '"') + 1
		backslashes := 0
		for text[end-2-backslashes] == '\\' {
			backslashes++
		}
		if backslashes%2 == 0 {
			return end
		}
	}
}

func (e *encoder) writeByReflection(value any) {
	b := bytes.NewBuffer(e.Buf)
	plain := json.NewEncoder(b)
	plain.SetEscapeHTML(false)
	e.err = cmp.Or(e.err, plain.Encode(value))
	e.Buf = bytes.TrimSuffix(b.Bytes(), []byte("\n"))
}

func (e *encoder) writeLabels(labels *map[string]string) {
	e.ObjStart()
	for i, name := range slices.Sorted(maps.Keys(*labels)) {
		if i > 0 {
			e.Comma()
		}
		e.FieldStart(name)
		e.Str((*labels)[name])
	}
	e.ObjEnd()
}
