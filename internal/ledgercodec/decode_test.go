package ledgercodec

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"

	"github.com/evigate/evigate/evidence"
)

func readLedger(text string) (*evidence.Memory, error) {
	var all evidence.Memory
	stream := NewStream(strings.NewReader(text), "dir/v1.jsonl")
	stream.NewWorker(&all).DecodeAll()
	return &all, stream.Err()
}

// populateFields sets every field of v to a valid non-zero value.
func populateFields(v reflect.Value, name string) {
	values := map[string]any{
		"Kind": evidence.Kind(""), "Status": evidence.Limit, "Claim": evidence.Done, "ClaimFrom": evidence.FromEvents,
		"State": evidence.Failed, "Succeeded": evidence.Failed, "Result": evidence.CallOK, "Effect": evidence.EffectUnknown, "Source": evidence.Billed,
		"Messages": []evidence.Message(nil), "Tags": map[string]string{"région": "é\n"},
		"Extra": []evidence.Field{{Name: "mine", Value: json.RawMessage(`{"a":[1]}`)}},
	}
	if value, ok := values[name]; ok && reflect.TypeOf(value) == v.Type() {
		v.Set(reflect.ValueOf(value))
		return
	}
	switch v.Kind() {
	case reflect.String:
		v.SetString(name + ` "<é>"`)
	case reflect.Int:
		v.SetInt(1)
		if name == "Input" {
			v.SetInt(9)
		}
	case reflect.Float64:
		v.SetFloat(0.123456789012345)
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		populateFields(v.Elem(), name)
	case reflect.Slice:
		if v.Type().Elem().Kind() == reflect.Uint8 {
			v.SetBytes([]byte(`{"n":1}`))
			return
		}
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		populateFields(v.Index(0), name)
	case reflect.Struct:
		for field, value := range v.Fields() {
			populateFields(value, field.Name)
		}
	default:
		panic("populate cannot fill " + v.Type().String())
	}
}

func TestEveryFieldRoundTrips(t *testing.T) {
	var expected evidence.Record
	populateFields(reflect.ValueOf(&expected).Elem(), "")
	line, err := Marshal(&expected)
	if err != nil {
		t.Fatal(err)
	}
	plain, err := json.Marshal(&expected)
	if err != nil {
		t.Fatal(err)
	}
	var actual, reference map[string]any
	if err := errors.Join(json.Unmarshal(line, &actual), json.Unmarshal(plain, &reference)); err != nil {
		t.Fatal(err)
	}
	delete(actual, "mine")
	if diff := cmp.Diff(reference, actual); diff != "" {
		t.Errorf("the line differs from encoding/json: %s", diff)
	}
	// The second line reuses the decoder's storage, which the first one's clone must not share.
	all, err := readLedger(string(line) + `{"task":"b","cost":{"usd":7},"tags":["x"],"checks":[],"reply":"other"}`)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(&expected, all.Records[0]); diff != "" {
		t.Error(diff)
	}
	second := &evidence.Record{
		Run: "dir/v1.jsonl", Variant: "v1", Task: "b", Cost: &evidence.Cost{USD: 7},
		Tags: map[string]string{"x": "true"}, Checks: []evidence.Check{}, Reply: new("other"),
	}
	if diff := cmp.Diff(second, all.Records[1]); diff != "" {
		t.Error(diff)
	}
}

func TestEquivalentEncodingsDecodeToOneRecord(t *testing.T) {
	expected := &evidence.Record{Run: "dir/v1.jsonl", Variant: "v1", Task: "7", Trial: new(2)}
	for _, text := range []string{
		`{"task":"7","trial":2}`,
		`{"task":7,"trial":2.0}` + "\n",
		`{"task":7.0,"trial":2,"cost":null,"outcome":null,"rules":null}`,
		`{"t\u0061sk":7,"trial":2,"cost":{"source":"billed"}}`,
		"\uFEFF\r\n \r\n { \"trial\" : 2 , \"task\" : \"7\" } \r\n\r\n",
	} {
		all, err := readLedger(text)
		if err != nil || len(all.Records) != 1 || !cmp.Equal(expected, all.Records[0]) {
			t.Errorf("%q: %v %s", text, err, cmp.Diff([]*evidence.Record{expected}, all.Records))
		}
	}
}

func TestDecimalRoundingMatchesParseFloat(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 50_000 {
		text := strconv.FormatUint(random.Uint64N(powersOfTen[random.IntN(9)]*10), 10)
		switch x, digitCount := random.Float64()*float64(powersOfTen[random.IntN(8)]), random.IntN(24); random.IntN(3) {
		case 0: // the closest decimal of this length to a rounding tie
			tie := new(big.Float).SetPrec(80).Add(big.NewFloat(x), big.NewFloat((math.Nextafter(x, 1e9)-x)/2))
			text = tie.Text('f', digitCount)
		case 1:
			text = strconv.FormatFloat(x, 'f', digitCount-1, 64)
		}
		expected, _ := strconv.ParseFloat(text, 64)
		if r, err := Decode([]byte(`{"task":1,"duration_ms":` + text + `}`)); err != nil || *r.DurationMS != expected {
			t.Fatalf("%s: got %+v, %v", text, r, err)
		}
	}
}

func TestInvalidLineErrorHasLocationAndRemedy(t *testing.T) {
	for line, expected := range map[string]string{
		`{"task":"a",}`:                          `2:13: this is not valid JSON`,
		`{"task":"a"} {"task":"b"}`:              `2:14: this is not valid JSON`,
		`{"task":"a"} "`:                         `not valid JSON`,
		`{"task":"a"}t`:                          `not valid JSON`,
		`{"task":"a"}-`:                          `not valid JSON`,
		`{"task":"a","steps":1-2}`:               `not valid JSON`,
		`{"task":"a","steps":01}`:                `not valid JSON`,
		`{"task":"a","x":{"a":1.}}`:              `not valid JSON`,
		`{"task":"a","x":{"a":1,}}`:              `not valid JSON`,
		`{"task":"a","x":{"a":01}}`:              `not valid JSON`,
		`{"task":"a","x":{"a":"b" "c":1}}`:       `not valid JSON`,
		`{"task":"a","x":{"a":"b`:                `not valid JSON`,
		`{"task":"a","steps":1.}`:                `not valid JSON`,
		`{"task":"a","rules":[{},]}`:             `not valid JSON`,
		"{\"task\":\"a tab\tin a long string\"}": `not valid JSON`,
		"{\"task\":1}\r{\"task\":2}":             `save the file with LF or CRLF`,
		`{"task":"é","steps":NaN}`:               `2:21: this is not valid JSON: invalid character 'N' looking for beginning of value; write null`,
		`{`:                                      `write one whole JSON object a line`,
		`["task"]`:                               `is a JSON list`,
		`{}`:                                     `has no "task"; add`,
		`{"task":true}`:                          `task: is true or false; write a string or a number`,
		`{"task":"a","outcome":"verified"}`:      `outcome: is a string; write an object`,
		`{"task":"a","outcome":{"state":"ok"}}`:  `outcome.state "ok" is unknown; use one of verified, failed, unavailable`,
		`{"task":"a","checks":[{},{"state":1}]}`: `checks[1].state: is a number; write a string`,
		`{"task":"a","rules":[null]}`:            `rules[0]: is not an object`,
		`{"task":"a","cost":{"usd":-1}}`:         `cost.usd is negative`,
		`{"task":"a","cost":{"usd":1e999}}`:      `cost.usd: the number is too large`,
		`{"task":"a","trial":1.5}`:               `trial: 1.5 is not a whole number`,
		`{"task":"a","revision":1}`:              `has no "trial"`,
		`{"task":"a","quality":[{"score":82}]}`:  `score is 82; scale it`,
		`{"task":"a","Claim":"done"}`:            `"Claim" is not in lower case; write "claim"`,
		`{"task":"a","kind":"note"}`:             `kind "note" is unknown`,
		`{"task":{"id":1},"format":2}`:           `format 2 is newer than this evigate reads (1); upgrade`,
		`{"kind":"run","tasks":"many"}`:          `tasks in a run line cannot be a JSON string`,
		"{\"task\":\"\xff\"}":                    `not UTF-8`,

		`{"task":"a","outcome":{"state":"failed","state":"verified"}}`:                         `the key "state" occurs twice`,
		`{"task":"a","outcome":{"state":"verified"},"checks":[{"name":"x","state":"failed"}]}`: `blocking check "x" failed`,
		`{"task":"a","x":` + strings.Repeat("[", 200) + strings.Repeat("]", 200) + `}`:         `nested deeper than 200`,
		`{"task":"a","x":` + strings.Repeat("[", 100_000):                                      `nested deeper than 200`,
		`{"task":"a","reply":"` + strings.Repeat("x", MaxLineBytes) + `"}`:                     `larger than 16 MiB`,
	} {
		_, err := readLedger(`{"task":"fine"}` + "\n" + line + "\n")
		if err == nil || !strings.HasPrefix(err.Error(), "dir/v1.jsonl:2:") || !strings.Contains(err.Error(), expected) {
			t.Errorf("%.60s: got %v, expected %s", line, err, expected)
		}
	}
}

func TestLinesAtTheLimitsAreRead(t *testing.T) {
	const frame = `{"task":"a","reply":""}`
	all, err := readLedger(`{"task":"a","x":` + strings.Repeat("[", 199) + strings.Repeat("]", 199) + "}\n" +
		`{"task":"a","reply":"` + strings.Repeat("[", MaxLineBytes-len(frame)) + "\"}\r\n")
	if err != nil || len(all.Records) != 2 {
		t.Fatal(len(all.Records), err)
	}
}

func TestTruncatedLastLineIsDetectedAtEveryOffset(t *testing.T) {
	const line = `{"variant":"v","task":"é\u00e9","cost":{"usd":-0.0e1},"replayed":true,"rules":[],"wait":null}`
	for cut := 1; cut < len(line); cut++ {
		for _, padding := range []string{"", "\x00\x00"} {
			all, err := readLedger(line + "\n" + line[:cut] + padding)
			if err != nil || len(all.Records) != 1 || len(all.TruncatedLines) != 1 || all.TruncatedLines[0].Line != 2 {
				t.Fatalf("%q: %v, %d records, torn at %v", line[:cut], err, len(all.Records), all.TruncatedLines)
			}
		}
	}
	if got := findVariant([]byte(line[:20])); got != "v" {
		t.Errorf("variant of the fragment is %q", got)
	}
}

// funcBatch is a Batch whose Flush calls a function.
type funcBatch struct {
	*evidence.Memory
	flush func() error
}

func (b funcBatch) Flush() error { return b.flush() }

func TestBatchesAreFlushedInLineOrder(t *testing.T) {
	var b strings.Builder
	const lines = 60_000
	for i := range lines {
		fmt.Fprintf(&b, "{\"task\":%d,\"steps\":1}\n%s", i, strings.Repeat("\n", i%3))
	}
	errDiskFull := errors.New("the disk is full")
	for _, c := range []struct {
		text     string
		capacity int
		expected string
	}{
		{strings.TrimSpace(b.String()), lines, ""},
		{strings.Replace(b.String(), `:30000,"steps":1`, `:30000,"steps":-1`, 1), lines, "steps is negative"},
		{b.String(), lines / 2, errDiskFull.Error()},
	} {
		next := 0
		err := ScanInOrder(strings.NewReader(c.text), "f", func() Batch {
			var buffered evidence.Memory
			return funcBatch{&buffered, func() error {
				for _, r := range buffered.Records {
					if r.Task != fmt.Sprint(next) {
						t.Errorf("task %s was flushed instead of %d", r.Task, next)
					}
					next++
				}
				buffered.Records = nil
				if next > c.capacity {
					return errDiskFull
				}
				return nil
			}}
		})
		if c.expected == "" && (err != nil || next != lines) || !strings.Contains(fmt.Sprint(err), c.expected) {
			t.Errorf("got %v after %d lines, expected %q", err, next, c.expected)
		}
	}
}

// FuzzDecode checks that the decoder accepts only valid JSON, agrees with encoding/json, and round-trips.
func FuzzDecode(f *testing.F) {
	f.Add([]byte(`{"task":7,"checks":[{"state":"failed","points":2}],"tags":{"a":1},"x":[{}]}`))
	f.Add([]byte(`{"task":"a","tool_calls":[{"name":"pay","args":{"n":1e2},"effect":"unknown"}],"error":{}}`))
	f.Add([]byte(`{"task":"a", "duration_ms":123456.789012345,"reply":"caf\u00e9, café and \"more\"","tags":["b",1],"replayed":false}`))
	var record evidence.Record
	populateFields(reflect.ValueOf(&record).Elem(), "")
	fullLine, _ := Marshal(&record)
	fullLine = bytes.TrimSpace(fullLine)
	f.Add(fullLine)
	f.Add([]byte(`{"task":1,"input":[ "" , "a \\\\", "b\" c" ,	{"d e": null} ]}`))
	f.Add([]byte(`{"task":1, "duration_ms": 0.40488246333208894, "input": {"a": "b", "c": 12.5}}`))
	for _, cut := range []string{`{"task":"a`, `{"task":"a","steps":1`, `{"task":"a","steps":`, `{"task":"a"`} {
		f.Add([]byte(cut))
	}
	f.Fuzz(func(t *testing.T, line []byte) {
		record, err := Decode(line)
		if bytes.Equal(line, bytes.TrimSpace(line)) && utf8.Valid(line) {
			// The result must not depend on cached state or on the bytes after the line.
			warmDecoder := newDecoder(newPredictions())
			for i, previousLine := range [][]byte{fullLine, line[:len(line)/2], line, fullLine} {
				_, _, _ = warmDecoder.decodeLine(slices.Grow(previousLine, padding))
				followed := append(slices.Clone(line), strings.Repeat([]string{`"}`, `1}`, `}`, `.5}`}[i], padding)...)
				if again, _, _ := warmDecoder.decodeLine(followed[:len(line)]); !reflect.DeepEqual(again, record) {
					t.Fatalf("after %s: %+v, not %+v", previousLine, again, record)
				}
			}
		}
		if err != nil {
			return
		}
		if !json.Valid(bytes.TrimSpace(line)) {
			t.Fatal("accepted what is not JSON")
		}
		var plain struct {
			Duration json.Number `json:"duration_ms"`
			Reply    string      `json:"reply"`
		}
		// encoding/json matches keys case-insensitively; the decoder rejects such variants of these two.
		if json.Unmarshal(line, &plain) == nil && !bytes.Contains(line, []byte(`\u`)) {
			if expected, _ := plain.Duration.Float64(); record.DurationMS != nil && *record.DurationMS != expected {
				t.Fatalf("read %v for %s", *record.DurationMS, plain.Duration)
			}
			if record.Reply != nil && *record.Reply != plain.Reply {
				t.Fatalf("read %q for %q", *record.Reply, plain.Reply)
			}
		}
		first, err := Marshal(record)
		if err != nil {
			t.Fatal(err)
		}
		var compact bytes.Buffer
		if written, _ := AppendField(nil, record, "input"); record.Input != nil && json.Compact(&compact, record.Input) == nil &&
			!bytes.ContainsAny(record.Input, "\u2028\u2029") && !bytes.Equal(written, compact.Bytes()) {
			t.Fatalf("wrote %s for %s", written, record.Input)
		}
		again, err := Decode(first)
		if err != nil {
			t.Fatalf("%s: %v", first, err)
		}
		if second, _ := Marshal(again); !bytes.Equal(first, second) {
			t.Fatalf("%s became %s", first, second)
		}
	})
}
