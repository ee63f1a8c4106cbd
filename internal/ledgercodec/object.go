package ledgercodec

import (
	"fmt"
	"strings"
	"unsafe"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/problem"
)

// objectSchema describes one type of JSON object. Duplicate keys are rejected, because their values may
// conflict.
type objectSchema struct {
	fields          []*field
	fieldsByName    map[string]*field
	predictionIndex int  // the index of the prediction for the first key
	retainsUnknown  bool // unknown members are stored in Record.Extra
}

// readObject decodes the next value, which must be an object, into the struct at target. A null member is
// absent. This is the decoder's hot loop, so it handles predicted keys, strings without escapes and decimals
// inline.
func (s *objectSchema) readObject(d *decoder, target unsafe.Pointer) (err error) {
	var seen uint64
	text, offset, prediction := d.text, d.offset, &d.predictions[s.predictionIndex]
	for {
		f := prediction.field
		if end := offset + prediction.length; prediction.computeMismatch(text, offset) == 0 && end <= len(text) {
			offset = end
		} else {
			d.offset = offset
			f, err = s.seekKnownMember(d, prediction, seen == 0)
			if err != nil {
				return err
			}
			offset = d.offset
		}
		if f == nil {
			d.offset = offset
			return nil
		}
		if seen&f.bit != 0 {
			return newDuplicateKeyError(f.name)
		}
		seen, prediction = seen|f.bit, &d.predictions[f.predictionIndex]
		member := unsafe.Add(target, f.offset)
		if f.kind == stringKind && byte(text.loadWord(offset)) == '"' {
			if end := text.findStringStop(offset + 1); end < len(text) && text[end] == '"' {
				*(*string)(member), offset = viewAsString(text[offset+1:end]), end+1
				continue
			}
		} else if f.kind > stringKind {
			if value, scale, end := text.parseDecimal(offset); d.setNumber(f.kind, member, value, scale) {
				offset = end
				continue
			}
		}
		d.offset = offset
		if kind := typeByFirstByte[d.peek()]; f.acceptedTypes&kind != 0 {
			err = f.read(d, member)
		} else {
			err = s.handleTypeMismatch(d, f, kind)
		}
		if err != nil {
			return problem.PrependPath(err, f.name)
		}
		offset = d.offset
	}
}

// setNumber stores a result of [paddedText.parseDecimal] in member, and reports whether it is valid for kind.
func (d *decoder) setNumber(kind fieldKind, member unsafe.Pointer, value, scale uint64) bool {
	switch {
	case kind == optionalIntKind && scale == 1:
		*(**int)(member) = allocate(&d.ints, int(value))
	case kind == intKind && scale == 1:
		*(*int)(member) = int(value)
	case kind == optionalFloatKind && scale != 0:
		*(**float64)(member) = allocate(&d.floats, float64(int64(value))/float64(int64(scale)))
	case kind == floatKind && scale != 0:
		*(*float64)(member) = float64(int64(value)) / float64(int64(scale))
	default:
		return false
	}
	return true
}

func newDuplicateKeyError(key string) error {
	return problem.New(fmt.Sprintf("the key %q occurs twice", key), "remove one of them")
}

// seekKnownMember advances to the value of the next known member and returns its field, or advances past the
// end of the object and returns nil. It stores the consumed text in prediction.
func (s *objectSchema) seekKnownMember(d *decoder, prediction *keyPrediction, first bool) (f *field, err error) {
	from, more := d.offset, false
	if !first {
		more, err = d.consumeSeparator('}')
	} else if d.consumeByte('{') {
		more = !d.consumeByte('}')
	} else {
		return nil, problem.New("is not an object", "write {…} here")
	}
	for ; more && err == nil; more, err = d.consumeSeparator('}') {
		name, err := d.readString()
		if err != nil || !d.consumeByte(':') {
			return nil, errSyntax
		}
		f = s.fieldsByName[name]
		if f != nil {
			d.peek()
			break
		}
		if err := s.skipUnknownMember(d, name); err != nil {
			return nil, err
		}
		prediction = nil // text with an unknown member cannot be predicted
	}
	if err == nil && prediction != nil {
		prediction.setText(d.text, from, d.offset, f)
	}
	return f, err
}

// handleTypeMismatch handles a value of a type that f does not accept.
func (s *objectSchema) handleTypeMismatch(d *decoder, f *field, kind typeSet) error {
	switch {
	case kind == jsonNull:
		_, err := d.readRaw()
		return err
	case f.acceptedTypes&lenient != 0:
		return s.skipUnknownMember(d, f.name)
	}
	return problem.New("is "+kind.String(), "write "+f.acceptedTypes.String())
}

// skipUnknownMember consumes the value of an unknown member. It rejects a name that differs from a known key
// only in case, because ignoring "Claim" would hide a false success.
func (s *objectSchema) skipUnknownMember(d *decoder, name string) error {
	if lower := strings.ToLower(name); lower != name {
		if f := s.fieldsByName[lower]; f != nil && f.acceptedTypes&lenient == 0 {
			return problem.New(fmt.Sprintf("the key %q is not in lower case", name), fmt.Sprintf("write %q", lower))
		}
	}
	value, err := d.readValue()
	if s.retainsUnknown {
		d.extra = append(d.extra, evidence.Field{Name: name, Value: value})
	}
	return err
}

// readItems appends a list of objects to list.
func readItems[T any](d *decoder, s *objectSchema, list []T) (_ []T, err error) {
	if list == nil {
		list = []T{}
	}
	d.consumeByte('[')
	for more := !d.consumeByte(']'); more && err == nil; more, err = d.consumeSeparator(']') {
		if len(list) == MaxListItems {
			return nil, problem.New("has more than 200,000 items", "split the work into smaller tasks")
		}
		var zero T
		list = append(list, zero)
		if err := s.readObject(d, unsafe.Pointer(&list[len(list)-1])); err != nil {
			return nil, problem.PrependPath(err, len(list)-1)
		}
	}
	return list, err
}

// writeObject encodes the struct at from, and omits members that have their zero value.
func (s *objectSchema) writeObject(e *encoder, from unsafe.Pointer) {
	start := len(e.Buf)
	for _, f := range s.fields {
		if member := unsafe.Add(from, f.offset); !f.isZero(member) {
			e.RawStr(f.key)
			f.write(e, member)
		} else if f.zeroJSON != "" {
			e.RawStr(f.key)
			e.RawStr(f.zeroJSON)
		}
	}
	if len(e.Buf) == start {
		e.Comma()
	}
	e.Buf[start] = '{' // overwrites the first key's comma
	e.ObjEnd()
}
