package config

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	"go.yaml.in/yaml/v4"

	"github.com/evigate/evigate/internal/problem"
)

// DecodeNode decodes n into v, which must be a pointer. Fields that n omits are unchanged.
func DecodeNode(n *yaml.Node, v any) error { return decodeValue(n, reflect.ValueOf(v).Elem()) }

func decodeValue(n *yaml.Node, v reflect.Value) error {
	n = resolveAlias(n)
	switch target := v.Addr().Interface().(type) {
	case *json.RawMessage:
		var err error
		*target, err = encodeJSON(n)
		return err
	case *any:
		var err error
		*target, err = decodeAny(n)
		return err
	}
	if isNull(n) {
		if v.Kind() == reflect.Slice || v.Kind() == reflect.Map {
			return nil
		}
		// Treating null as absent would silently drop a threshold or a check.
		return newNodeError(n, "the value is missing", "specify one, or remove the key")
	}
	switch target := v.Addr().Interface().(type) {
	case yaml.Unmarshaler:
		return locateAtNode(n, target.UnmarshalYAML(n))
	case encoding.TextUnmarshaler:
		if n.Kind == yaml.ScalarNode {
			return locateAtNode(n, target.UnmarshalText([]byte(n.Value)))
		}
		if v.Kind() != reflect.Struct {
			return newTypeError(n, "a single value")
		}
	}
	switch v.Kind() {
	case reflect.Pointer:
		if v.IsNil() {
			v.Set(reflect.New(v.Type().Elem()))
		}
		return decodeValue(n, v.Elem())
	case reflect.Struct:
		return decodeStruct(n, v)
	case reflect.Map:
		return decodeMap(n, v)
	case reflect.Slice:
		return decodeSlice(n, v)
	default:
		return decodeScalar(n, v)
	}
}

// locateAtNode adds the position of n to err if it has none.
func locateAtNode(n *yaml.Node, err error) error {
	if err == nil {
		return nil
	}
	e := problem.ConvertError(err)
	if e.Line == 0 {
		position := n
		if deeper, _ := findNode(n, e.Path); deeper != nil {
			position = deeper
		}
		e.Line, e.Column = position.Line, position.Column
	}
	return e
}

func decodeScalar(n *yaml.Node, v reflect.Value) error {
	switch {
	case v.Kind() == reflect.String:
		if n.Kind != yaml.ScalarNode {
			return newNodeError(n, "expected text, found "+describeNode(n), `if it is meant as text, put it in quotes`)
		}
		v.SetString(n.Value)
	case v.Kind() == reflect.Bool:
		var b bool
		if n.Kind != yaml.ScalarNode || n.Decode(&b) != nil {
			return newTypeError(n, "true or false")
		}
		v.SetBool(b)
	case v.CanFloat():
		x, err := strconv.ParseFloat(n.Value, 64)
		if err != nil || math.IsNaN(x) || math.IsInf(x, 0) {
			return newTypeError(n, "a plain number, such as 0.8")
		}
		v.SetFloat(x)
	case v.CanInt():
		x, err := strconv.ParseInt(n.Value, 10, v.Type().Bits())
		if err != nil {
			return newTypeError(n, "a whole number")
		}
		v.SetInt(x)
	default:
		panic("config: cannot decode into " + v.Type().String())
	}
	return nil
}

func decodeSlice(n *yaml.Node, v reflect.Value) error {
	if n.Kind != yaml.SequenceNode {
		return newTypeError(n, "a list, such as [a, b]")
	}
	v.Set(reflect.MakeSlice(v.Type(), len(n.Content), len(n.Content)))
	for i, item := range n.Content {
		if err := decodeValue(item, v.Index(i)); err != nil {
			return problem.PrependPath(err, i)
		}
	}
	return nil
}

func decodeMap(n *yaml.Node, v reflect.Value) error {
	members, err := ListMembers(n)
	if err != nil {
		return err
	}
	if v.IsNil() {
		v.Set(reflect.MakeMapWithSize(v.Type(), len(members)))
	}
	for _, m := range members {
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		if err := errors.Join(decodeValue(m.Key, key), decodeValue(m.Value, value)); err != nil {
			return problem.PrependPath(err, m.Key.Value)
		}
		v.SetMapIndex(key, value)
	}
	return nil
}

// layoutsByType caches the structLayout of each type, since a file may have a million tasks.
var layoutsByType sync.Map

type structLayout struct {
	names  []string
	fields []reflect.StructField
}

func decodeStruct(n *yaml.Node, v reflect.Value) error {
	members, err := ListMembers(n)
	if err != nil {
		return err
	}
	known, ok := layoutsByType.Load(v.Type())
	if !ok {
		names, fields := ListFields(v.Type())
		known, _ = layoutsByType.LoadOrStore(v.Type(), structLayout{names, fields})
	}
	names, fields := known.(structLayout).names, known.(structLayout).fields
	for _, m := range members {
		key := m.Key.Value
		i := slices.Index(names, key)
		if i < 0 {
			if strings.HasPrefix(key, "x-") { // reserved for defining anchors
				continue
			}
			return newNodeError(m.Key, fmt.Sprintf("unknown key %q", problem.TruncateText(key, 60)), problem.SuggestName(key, names))
		}
		if err := decodeValue(m.Value, v.FieldByIndex(fields[i].Index)); err != nil {
			return problem.PrependPath(err, key)
		}
	}
	return nil
}

// ListFields returns the YAML keys of struct type t and their fields, with inline structs flattened.
func ListFields(t reflect.Type) (names []string, fields []reflect.StructField) {
	for f := range t.Fields() {
		name, options, _ := strings.Cut(f.Tag.Get("yaml"), ",")
		switch {
		case name == "-" || !f.IsExported() && !f.Anonymous:
		case strings.Contains(options, "inline"):
			innerNames, innerFields := ListFields(f.Type)
			for i := range innerFields {
				innerFields[i].Index = slices.Concat(f.Index, innerFields[i].Index)
			}
			names, fields = append(names, innerNames...), append(fields, innerFields...)
		case name == "":
			names, fields = append(names, strings.ToLower(f.Name)), append(fields, f)
		default:
			names, fields = append(names, name), append(fields, f)
		}
	}
	return names, fields
}

func newTypeError(n *yaml.Node, expected string) error {
	return newNodeError(n, "found "+describeNode(n), "write "+expected)
}

func describeNode(n *yaml.Node) string {
	switch n.Kind {
	case yaml.SequenceNode:
		return "a list"
	case yaml.MappingNode:
		return "keys and values"
	default:
		return strconv.Quote(problem.TruncateText(n.Value, 60))
	}
}
