package jsonscan

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// splitArray splits an array into its elements, using a buffer of size bytes.
func splitArray(data []byte, size int) (elements [][]byte, err error) {
	sc := &Scanner{r: bytes.NewReader(data), buf: make([]byte, 0, size), line: 1}
	err = sc.ReadElements(func(p Value) error {
		elements = append(elements, p.Data)
		return nil
	})
	if err == nil {
		err = sc.ExpectEOF()
	}
	return elements, err
}

func newJSONGenerator(depth int) *rapid.Generator[any] {
	text := rapid.StringOf(rapid.RuneFrom([]rune("\\\"[]{},: \nNaé")))
	kinds := []*rapid.Generator[any]{text.AsAny(), rapid.Float64Range(-9, 9).AsAny(), rapid.Bool().AsAny()}
	if depth > 0 {
		inner := newJSONGenerator(depth - 1)
		kinds = append(kinds, rapid.SliceOfN(inner, 0, 3).AsAny(), rapid.MapOfN(text, inner, 0, 3).AsAny())
	}
	return rapid.OneOf(kinds...)
}

func TestScannerSplitsAtAnyBufferBoundary(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		data, _ := json.MarshalIndent(rapid.SliceOfN(newJSONGenerator(3), 1, 5).Draw(t, "values"), "", " ")
		size := rapid.IntRange(1, 40).Draw(t, "buffer")
		var expected []json.RawMessage
		_ = json.Unmarshal(data, &expected)
		got, err := splitArray(data, size)
		if err != nil || len(got) != len(expected) {
			t.Fatalf("got %q, %v", got, err)
		}
		for i := range got {
			if !bytes.Equal(got[i], expected[i]) {
				t.Fatalf("got %s, expected %s", got[i], expected[i])
			}
		}
		length := rapid.IntRange(0, len(data)-1).Draw(t, "length")
		if _, err := splitArray(data[:length], size); err == nil || !strings.Contains(err.Error(), "truncated") {
			t.Fatalf("truncated at %d: %v", length, err)
		}
	})
}

func TestNonFiniteNumbersDecodeAsNull(t *testing.T) {
	var got []any
	if err := Unmarshal([]byte(`[NaN, "NaN \" Infinity", -Infinity, "\\", Infinity, -1]`), &got); err != nil {
		t.Fatal(err)
	}
	if expected := []any{nil, `NaN " Infinity`, nil, `\`, nil, -1.0}; !reflect.DeepEqual(got, expected) {
		t.Errorf("got %v", got)
	}
}

func FuzzScanner(f *testing.F) {
	f.Add([]byte(`[1, "a\\", {"b": ["]\""]}, null]`), uint8(3))
	f.Fuzz(func(t *testing.T, data []byte, size uint8) {
		got, err := splitArray(data, int(size)+1)
		var expected []json.RawMessage
		if json.Unmarshal(data, &expected) == nil && expected != nil && (err != nil || len(got) != len(expected)) {
			t.Errorf("got %q, %v", got, err)
		}
	})
}

func TestIntegersDecodeFromFloatsAndStrings(t *testing.T) {
	var got struct {
		Counts Object[*int] `json:"counts"`
	}
	err := Value{Data: []byte(`{"counts": {"a": 1, "b": 12.0, "c": 1e3, "d": "7", "e": null}}`)}.Decode(&got)
	expected := Object[*int]{{"a", new(1)}, {"b", new(12)}, {"c", new(1000)}, {"d", new(7)}, {"e", nil}}
	if err != nil || !reflect.DeepEqual(got.Counts, expected) {
		t.Errorf("got %v, %v", got, err)
	}
	err = Value{Data: []byte(`{"counts": {"a": 1.5}}`)}.Decode(&got)
	if err == nil || !strings.Contains(err.Error(), "counts.a has a JSON type") {
		t.Errorf("got %v", err)
	}
}

func TestSplitAcceptsTruncatedInput(t *testing.T) {
	for input, expected := range map[string]string{
		`{"a": [1, "]"], "b\n": NaN}`: `a=[1, "]"];b` + "\n=NaN;",
		`[{"a":1}, "trunc`:            `={"a":1};="trunc;`,
		`{"a": {"b": [`:               `a={"b": [;`,
		`{"a": 1, "b`:                 `a=1;`,
		`{'a': 1}`:                    ``,
		`"text"`:                      ``,
		``:                            ``,
	} {
		var actual strings.Builder
		for _, m := range Split([]byte(input)) {
			fmt.Fprintf(&actual, "%s=%s;", m.Name, []byte(m.Value))
		}
		if actual.String() != expected {
			t.Errorf("%s: got %q, expected %q", input, &actual, expected)
		}
	}
}
