// Package ledgercodec encodes, decodes and validates the lines of a ledger.
package ledgercodec

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
	"unsafe"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/bounds"
	"github.com/evigate/evigate/internal/problem"
)

// Limits on one line.
const (
	MaxLineBytes = 16 << 20
	MaxDepth     = 200
	MaxListItems = 200_000
)

// Decode decodes and validates one execution or start line. Run and Variant stay empty if the line omits them.
// The record shares no memory with line.
func Decode(line []byte) (*evidence.Record, error) {
	if len(line) > MaxLineBytes {
		return nil, errTooLong
	}
	if !utf8.Valid(line) {
		return nil, errNotUTF8
	}
	predictions := predictionPool.Get().(*[]keyPrediction)
	defer predictionPool.Put(predictions)
	d := newDecoder(*predictions)
	record, run, err := d.decodeLine(slices.Clip(bytes.TrimSpace(line))) // Clip forces padText to copy the line
	if run != nil {
		return nil, problem.New("kind is \"run\", expected an execution", `omit "kind"`)
	}
	return record, err
}

var (
	errTooLong = problem.New("the record is larger than 16 MiB", "store long transcripts in a file beside the ledger, and write one record a line")
	errTooDeep = problem.New("the record is nested deeper than 200", "flatten it, or store the nested value in a file beside the ledger")
	errNotUTF8 = problem.New("the line is not UTF-8", "save the file as UTF-8")
	errRunLine = errors.New("run line")
)

// decoder decodes lines into one reused record. The record's strings alias the line and its pointers reference
// the decoder's pools, so decoding does not allocate.
type decoder struct {
	cursor
	predictions  []keyPrediction
	record       evidence.Record
	mayBeTooDeep bool // the line has a raw value that is long enough to exceed MaxDepth

	*pools      // recordPools, or the pools of the cache entry being decoded
	recordPools pools
	epoch       int
	extra       []evidence.Field
	cache       []*cacheEntry
}

func newDecoder(predictions []keyPrediction) *decoder {
	return &decoder{predictions: predictions, cache: make([]*cacheEntry, cacheSlotCount)}
}

// decodeLine decodes a trimmed UTF-8 line into a record or a run line.
func (d *decoder) decodeLine(line []byte) (*evidence.Record, *evidence.Run, error) {
	d.record, d.mayBeTooDeep = evidence.Record{}, false
	d.pools, d.extra = &d.recordPools, d.extra[:0]
	d.recordPools.reset()
	d.text, d.offset = padText(line), 0
	err := recordSchema.readObject(d, unsafe.Pointer(&d.record))
	if err == nil && d.offset < len(line) {
		err = errSyntax
	} else if d.record.Kind == evidence.KindRun {
		err = errRunLine
	}
	if (err != nil || d.mayBeTooDeep) && exceedsDepth(line, MaxDepth) {
		d.clearCache()
		return nil, nil, errTooDeep
	}
	if err != nil {
		d.clearCache()
		run, err := decodeFallback(line, err)
		return nil, run, err
	}
	d.record.Cost, d.record.UserCost = dropUnsetCost(d.record.Cost), dropUnsetCost(d.record.UserCost)
	if len(d.extra) > 0 {
		d.record.Extra = d.extra
	}
	migrateRecord(&d.record)
	if err := d.record.Validate(); err != nil {
		return nil, nil, err
	}
	return &d.record, nil, nil
}

// decodeFallback handles a line that the record decoder rejected with cause. It returns the run line, or a
// detailed error.
func decodeFallback(line []byte, cause error) (*evidence.Run, error) {
	var head struct{ Kind, Format json.RawMessage }
	if len(line) > 0 && line[0] == '[' {
		return nil, problem.New("this is a JSON list, and a ledger has one object a line", "unpack it, as jq -c '.[]' does")
	}
	if err := json.Unmarshal(line, &head); err != nil {
		if e := problem.FindJSONSyntaxError(line); e != nil {
			return nil, adaptSyntaxError(line, e)
		}
		return nil, problem.New("the line is not a JSON object", `write one object a line, as in {"task": "refund-1"}`)
	}
	if format, err := strconv.Atoi(string(head.Format)); err == nil && format > evidence.Format {
		return nil, bounds.CheckFormat(format, evidence.Format)
	}
	if string(head.Kind) == `"run"` {
		return decodeRun(line)
	}
	if e, ok := errors.AsType[*problem.Error](cause); ok {
		return nil, e
	}
	return nil, problem.New("not a valid record: "+cause.Error(), "write one whole JSON object a line")
}

// adaptSyntaxError adjusts the column and remedy of e for JSON Lines, where line endings are a common cause.
func adaptSyntaxError(line []byte, e *problem.Error) error {
	before := line[:min(e.Column-1, len(line))]
	switch {
	case bytes.HasSuffix(before, []byte("}\r")):
		e.Remedy = "save the file with LF or CRLF line ends, not CR alone"
	case json.Valid(before) || len(before) == len(line)-1 && bytes.ContainsAny(line[len(before):], "{[,:"):
		e.Remedy = "write one whole JSON object a line, as jq -c does"
	}
	e.Line, e.Column = 0, utf8.RuneCount(before)+1
	return e
}

// exceedsDepth reports whether JSON text nests deeper than limit.
func exceedsDepth(text []byte, limit int) bool {
	if bytes.Count(text, []byte("{"))+bytes.Count(text, []byte("[")) <= limit {
		return false
	}
	depth, inString := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case c == '"':
			inString = !inString
		case inString:
		case c == '{' || c == '[':
			depth++
			if depth > limit {
				return true
			}
		case c == '}' || c == ']':
			depth--
		}
	}
	return false
}

// readValue consumes the next value and returns its source text.
func (d *decoder) readValue() (json.RawMessage, error) {
	b, err := d.readRaw()
	d.mayBeTooDeep = d.mayBeTooDeep || len(b) > MaxDepth && b[0] != '"'
	return b, err
}

// readAsText stores the content of a string, the decimal digits of an integer, or the JSON text of any other
// value.
func (d *decoder) readAsText(target *string) (err error) {
	kind := typeByFirstByte[d.peek()]
	if kind == jsonString {
		*target, err = d.readString()
		return err
	}
	b, err := d.readValue()
	*target = viewAsString(b)
	if kind == jsonNumber && bytes.ContainsAny(b, ".eE") {
		if x, err := strconv.ParseFloat(*target, 64); err == nil && x == math.Trunc(x) && math.Abs(x) < 1<<53 {
			*target = strconv.FormatInt(int64(x), 10)
		}
	}
	return err
}

func (d *decoder) readFloat(target *float64) error {
	b, err := d.readRaw()
	if err != nil {
		return err
	}
	*target, err = strconv.ParseFloat(viewAsString(b), 64)
	if err != nil {
		return problem.New("the number is too large", "write the measured value")
	}
	*target += 0 // no negative zero
	return nil
}

// readInt reads an integer. It accepts a zero fraction, as in 2.0, which data frames write.
func (d *decoder) readInt(target *int) error {
	var x float64
	if err := d.readFloat(&x); err != nil {
		return err
	}
	*target = int(x)
	if float64(*target) != x || math.Abs(x) > 1<<53 {
		return problem.New(fmt.Sprintf("%v is not a whole number in range", x), "write a count")
	}
	return nil
}

func (d *decoder) readBool(target *bool) error {
	b, err := d.readRaw()
	*target = string(b) == "true"
	return err
}

func (d *decoder) readJSON(target *json.RawMessage) (err error) {
	*target, err = d.readValue()
	return err
}

// readByReflection decodes an infrequent value with encoding/json, so that it needs no object schema.
func (d *decoder) readByReflection(target any) error {
	b, err := d.readValue()
	if err != nil {
		return err
	}
	if err := json.Unmarshal(b, target); err != nil {
		return problem.New(strings.TrimPrefix(err.Error(), "json: "), "see evigate schema ledger")
	}
	return nil
}

// readLabels adds the members of an object, or the names in a list, to target.
func (d *decoder) readLabels(target map[string]string) (err error) {
	closer := d.peek() + 2 // in ASCII, ] is [ + 2 and } is { + 2
	d.offset++
	for more := !d.consumeByte(closer); more && err == nil; more, err = d.consumeSeparator(closer) {
		if err := d.readLabel(target, closer == '}'); err != nil {
			return err
		}
	}
	return err
}

func (d *decoder) readLabel(target map[string]string, hasValue bool) error {
	var value string
	if !hasValue {
		err := d.readAsText(&value)
		target[value] = "true"
		return err
	}
	name, err := d.readString()
	if err != nil || !d.consumeByte(':') {
		return errSyntax
	}
	if _, isDuplicate := target[name]; isDuplicate {
		return newDuplicateKeyError(name)
	}
	absent := typeByFirstByte[d.peek()] == jsonNull
	err = d.readAsText(&value)
	if !absent {
		target[name] = value
	}
	return err
}
