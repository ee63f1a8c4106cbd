package ledgercodec

import (
	"strings"
	"unsafe"
)

// typeSet is a set of JSON types.
type typeSet uint8

const (
	jsonString typeSet = 1 << iota
	jsonNumber
	jsonBool
	jsonArray
	jsonObject
	jsonNull
	// lenient marks a descriptive field whose key other tools use with a different meaning. A value of another
	// type is treated as an unknown field, not as an error.
	lenient

	anyType = jsonString | jsonNumber | jsonBool | jsonArray | jsonObject
)

// typeByFirstByte maps the first byte of a JSON value to its type.
var typeByFirstByte = [256]typeSet{
	'"': jsonString, 't': jsonBool, 'f': jsonBool, '[': jsonArray, '{': jsonObject, 'n': jsonNull, '-': jsonNumber, '0': jsonNumber, '1': jsonNumber,
	'2': jsonNumber, '3': jsonNumber, '4': jsonNumber, '5': jsonNumber, '6': jsonNumber, '7': jsonNumber, '8': jsonNumber, '9': jsonNumber,
}

func (a typeSet) String() string {
	var names []string
	for i, name := range []string{"a string", "a number", "true or false", "a list", "an object"} {
		if a&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, " or ")
}

// fieldKind identifies the Go types that [objectSchema.readObject] decodes inline.
type fieldKind uint8

const (
	otherKind fieldKind = iota
	stringKind
	intKind
	optionalIntKind
	floatKind
	optionalFloatKind
)

// field maps one member of a JSON object to a struct field.
type field struct {
	kind            fieldKind
	acceptedTypes   typeSet
	bit             uint64  // its bit in the set of the object's fields
	offset          uintptr // the offset in the struct
	predictionIndex int     // the index of the prediction for the next key
	name            string
	key             string // the encoded key, with a leading comma
	zeroJSON        string // the encoding of the zero value, or "" to omit it

	read   func(*decoder, unsafe.Pointer) error
	isZero func(unsafe.Pointer) bool
	write  func(*encoder, unsafe.Pointer)
}

// newField wraps typed functions. They must be called only with the address of a T.
func newField[T any](kind fieldKind, types typeSet, read func(*decoder, *T) error, isZero func(*T) bool, write func(*encoder, *T)) *field {
	return &field{
		kind: kind, acceptedTypes: types,
		read:   func(d *decoder, p unsafe.Pointer) error { return read(d, (*T)(p)) },
		isZero: func(p unsafe.Pointer) bool { return isZero((*T)(p)) },
		write:  func(e *encoder, p unsafe.Pointer) { write(e, (*T)(p)) },
	}
}

func isZero[T comparable](v *T) bool {
	var zero T
	return *v == zero
}

func isNil[T any](list *[]T) bool { return *list == nil }

// newOptionalField describes a pointer to a scalar, which is allocated from one of the decoder's pools.
func newOptionalField[T any](kind fieldKind, types typeSet, pool func(*pools) *[]T, read func(*decoder, *T) error, write func(*encoder, *T)) *field {
	return newField(kind, types, func(d *decoder, target **T) error {
		var zero T
		*target = allocate(pool(d.pools), zero)
		return read(d, *target)
	}, isZero, func(e *encoder, v **T) { write(e, *v) })
}

// newReflectedField describes an infrequent value that encoding/json handles.
func newReflectedField[T any](types typeSet, isZero func(*T) bool) *field {
	return newField(otherKind, types, func(d *decoder, target *T) error { return d.readByReflection(target) }, isZero, func(e *encoder, v *T) { e.writeByReflection(v) })
}

// newObjectField describes a pointer to a struct. The struct is reused, and is reset to initial before
// decoding.
func newObjectField[T any](initial T) *field {
	s, slot := newSchema[T](), allocateCacheSlot()
	return newField(otherKind, jsonObject, func(d *decoder, target **T) (err error) {
		entry, value := getCacheEntry[T](d, slot)
		*target = value
		if !d.consumeCached(entry) {
			*value = initial
			err = s.readObject(d, unsafe.Pointer(value))
			d.storeCached(entry)
		}
		return err
	}, isZero, func(e *encoder, v **T) { s.writeObject(e, unsafe.Pointer(*v)) })
}

// newListField describes a slice of structs, whose storage is reused. An empty list decodes to a non-nil
// slice.
func newListField[T any]() *field {
	s, slot := newSchema[T](), allocateCacheSlot()
	return newField(otherKind, jsonArray, func(d *decoder, target *[]T) (err error) {
		entry, items := getCacheEntry[[]T](d, slot)
		if !d.consumeCached(entry) {
			*items, err = readItems(d, s, (*items)[:0])
			d.storeCached(entry)
		}
		*target = *items
		return err
	}, isNil, func(e *encoder, items *[]T) {
		e.ArrStart()
		for i := range *items {
			if i > 0 {
				e.Comma()
			}
			s.writeObject(e, unsafe.Pointer(&(*items)[i]))
		}
		e.ArrEnd()
	})
}

// newLabelsField describes a string map. It is decoded from an object, or from a list of names whose values
// are "true".
func newLabelsField() *field {
	slot := allocateCacheSlot()
	return newField(otherKind, jsonObject|jsonArray, func(d *decoder, target *map[string]string) (err error) {
		entry, known := getCacheEntry[map[string]string](d, slot)
		if !d.consumeCached(entry) {
			if len(*known) > 64 || *known == nil { // the cost of clear grows with the map's peak size
				*known = map[string]string{}
			}
			clear(*known)
			err = d.readLabels(*known)
			d.storeCached(entry)
		}
		*target = *known
		return err
	}, func(m *map[string]string) bool { return *m == nil }, (*encoder).writeLabels)
}
