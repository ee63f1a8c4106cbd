package jsonscan

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/evigate/evigate/internal/problem"
)

// Value is one undecoded JSON value.
type Value struct {
	Data []byte
	// Line is the value's first line in its file, or 0 if unknown.
	Line int
}

// Size returns the length of Data.
func (p Value) Size() int { return len(p.Data) }

// Decode unmarshals the value into v. NaN and Infinity decode as null.
func (p Value) Decode(v any) error {
	data := replaceNonFinite(p.Data)
	err := json.Unmarshal(data, v, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	if e, ok := errors.AsType[*json.SemanticError](err); ok && e.GoType == reflect.TypeFor[int]() {
		// Retry only on this error, since a custom unmarshaler slows down every value.
		err = json.Unmarshal(data, v, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true),
			json.WithUnmarshalers(json.UnmarshalFromFunc(decodeInteger)))
	}
	if err == nil {
		return nil
	}
	// The library's messages quote the input, which may contain a secret, so they are replaced.
	failure, offset := problem.New("the JSON is malformed", RemedyCopyAgain), int64(0)
	if e, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		offset = e.ByteOffset
		if errors.Is(err, io.ErrUnexpectedEOF) {
			failure.Cause = "the JSON is truncated"
		}
	} else if e, ok := errors.AsType[*json.SemanticError](err); ok {
		offset = e.ByteOffset
		field := strings.ReplaceAll(strings.TrimPrefix(string(e.JSONPointer), "/"), "/", ".")
		failure = problem.New(fmt.Sprintf("%s has a JSON type that this format does not allow", problem.TruncateText(cmp.Or(field, "an entry"), 100)),
			"correct it, or write the results as evidence records")
	}
	if p.Line > 0 {
		failure.Line = p.Line + bytes.Count(data[:min(offset, int64(len(data)))], []byte{'\n'})
	}
	return failure
}

// decodeInteger accepts integers in the formats that pandas and R write: 12.0, 1e3 or "12".
func decodeInteger(d *jsontext.Decoder, n *int) error {
	v, err := d.ReadValue()
	if err != nil || v.Kind() == 'n' {
		return err
	}
	x, err := strconv.ParseFloat(ToText(v), 64)
	if err != nil || x != math.Trunc(x) || math.Abs(x) > 1<<53 {
		return strconv.ErrSyntax
	}
	*n = int(x)
	return nil
}

func replaceNonFinite(data []byte) []byte {
	if !bytes.Contains(data, []byte("NaN")) && !bytes.Contains(data, []byte("Infinity")) {
		return data
	}
	out := make([]byte, 0, len(data)+16)
	for len(data) > 0 {
		n := 1
		if data[0] == '"' {
			n += (&valueState{}).scanString(data[1:])
		} else if token := measureNonFinite(data); token > 0 {
			out, data = append(out, "null"...), data[token:]
			continue
		}
		out, data = append(out, data[:n]...), data[n:]
	}
	return out
}

// measureNonFinite returns the length of the NaN or Infinity literal at the start of data, or 0.
func measureNonFinite(data []byte) int {
	for _, token := range [...]string{"NaN", "Infinity", "-Infinity"} {
		if data[0] == token[0] && bytes.HasPrefix(data, []byte(token)) {
			return len(token)
		}
	}
	return 0
}

// ErrStop is returned by a callback to end a scan early without an error.
var ErrStop = errors.New("enough")

// Text decodes any JSON value to text: a string to its content, null to "", and any other value to its JSON. Harnesses
// differ on whether an ID is a number or a string.
type Text string

// UnmarshalJSONFrom implements [json.UnmarshalerFrom].
func (t *Text) UnmarshalJSONFrom(d *jsontext.Decoder) error {
	if d.PeekKind() == '"' {
		token, err := d.ReadToken()
		if err == nil {
			*t = Text(token.String())
		}
		return err
	}
	v, err := d.ReadValue()
	*t = Text(ToText(v))
	return err
}

// ToText converts v as [Text] does.
func ToText(v jsontext.Value) string {
	switch v.Kind() {
	case '"':
		s, _ := jsontext.AppendUnquote(nil, v) // the result is usable despite an error
		return string(s)
	default:
		return string(Compact(v))
	}
}

// Compact returns v on one line and in valid UTF-8, or nil if v is null, empty or invalid. A value that is nested too
// deeply becomes a string.
func Compact(v jsontext.Value) []byte {
	if kind := v.Kind(); kind == 0 || kind == 'n' {
		return nil
	}
	out, err := jsontext.AppendFormat(nil, v, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return nil
	}
	if isTooDeep(out) {
		return Quote(string(out))
	}
	return out
}

// isTooDeep reports whether value exceeds the nesting depth that a ledger line allows.
func isTooDeep(value []byte) bool {
	const deepest = 150
	if bytes.Count(value, []byte("["))+bytes.Count(value, []byte("{")) <= deepest {
		return false
	}
	d := jsontext.NewDecoder(bytes.NewBuffer(value), jsontext.AllowDuplicateNames(true))
	for d.StackDepth() <= deepest {
		if _, err := d.ReadToken(); err != nil {
			return false
		}
	}
	return true
}

// Quote returns s as a JSON string.
func Quote(s string) []byte {
	out, _ := jsontext.AppendQuote(nil, s) // invalid UTF-8 is replaced
	return out
}

// Canonicalize returns v in canonical form, independent of key order, or "" for null and {}.
func Canonicalize(v jsontext.Value) string {
	out := jsontext.Value(Compact(v))
	_ = out.Canonicalize() // out is unchanged if it has duplicate keys
	if string(out) == "{}" {
		return ""
	}
	return string(out)
}

// Object is the members of a JSON object in document order. Any other kind of value decodes as empty.
type Object[T any] []Member[T]

// Member is one member of an [Object].
type Member[T any] struct {
	Name  string
	Value T
}

// Get returns the value of the first member named name, or the zero value.
func (o Object[T]) Get(name string) (value T) {
	if i := slices.IndexFunc(o, func(m Member[T]) bool { return m.Name == name }); i >= 0 {
		return o[i].Value
	}
	return value
}

// UnmarshalJSONFrom implements [json.UnmarshalerFrom].
func (o *Object[T]) UnmarshalJSONFrom(d *jsontext.Decoder) error {
	*o = nil
	if d.PeekKind() != '{' {
		return d.SkipValue()
	}
	if _, err := d.ReadToken(); err != nil {
		return err
	}
	for d.PeekKind() != '}' {
		name, err := d.ReadToken()
		if err != nil {
			return err
		}
		m := Member[T]{Name: name.String()}
		if err := json.UnmarshalDecode(d, &m.Value); err != nil {
			return err
		}
		*o = append(*o, m)
	}
	_, err := d.ReadToken()
	return err
}

// Fields maps object keys to targets: a func(*Scanner) error that consumes the value, or a pointer to decode into.
type Fields map[string]any

// ReadAll reads an object into the targets of f, and skips other members.
func (f Fields) ReadAll(sc *Scanner) error {
	return sc.VisitMembers(func(key string) error { return f.readMember(sc, key) })
}

// ReadUntilFound is [Fields.ReadAll], but returns [ErrStop] once every key of f was read.
func (f Fields) ReadUntilFound(sc *Scanner) error {
	remaining := maps.Clone(f)
	return sc.VisitMembers(func(key string) error {
		err := f.readMember(sc, key)
		delete(remaining, key)
		if err == nil && len(remaining) == 0 {
			return ErrStop
		}
		return err
	})
}

func (f Fields) readMember(sc *Scanner, key string) error {
	switch target := f[key].(type) {
	case nil:
		return sc.SkipValue()
	case func(*Scanner) error:
		return target(sc)
	default:
		return sc.Decode(target)
	}
}

// Unmarshal is [Value.Decode] for a value without a line number.
func Unmarshal(data []byte, v any) error { return Value{Data: data}.Decode(v) }
