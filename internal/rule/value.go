package rule

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"time"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
)

// ParseJSON parses one JSON value for use in expressions. Integers are int64, so that CEL can add them to its
// integers, and other numbers are float64.
func ParseJSON(data []byte) (any, error) {
	d := json.NewDecoder(bytes.NewReader(data))
	d.UseNumber()
	var value any
	if err := d.Decode(&value); err != nil {
		if errors.Is(err, io.EOF) {
			return nil, errors.New("it is empty")
		}
		return nil, err
	}
	if _, err := d.Token(); !errors.Is(err, io.EOF) {
		return nil, errors.New("more text follows the first value")
	}
	return convertNumbers(value), nil
}

func convertNumbers(value any) any {
	switch v := value.(type) {
	case json.Number:
		return ParseNumber(string(v))
	case []any:
		for i := range v {
			v[i] = convertNumbers(v[i])
		}
	case map[string]any:
		for key := range v {
			v[key] = convertNumbers(v[key])
		}
	}
	return value
}

// ParseNumber parses s as int64 if it is an integer, and otherwise as float64. An integer that overflows int64
// remains a string, because rounding would make different ids equal.
func ParseNumber(s string) any {
	if integerPart, fraction, _ := strings.Cut(s, "."); strings.Trim(fraction, "0") == "" && strings.Trim(integerPart, "-0123456789") == "" && strings.TrimPrefix(integerPart, "-") != "" {
		s = integerPart // the format of a decimal column
	}
	if n, err := strconv.ParseInt(s, 10, 64); err == nil {
		return n
	}
	f, err := strconv.ParseFloat(s, 64)
	if err != nil || !strings.ContainsAny(s, ".eE") {
		return s
	}
	return NormalizeFloat(f)
}

// NormalizeFloat returns f as int64 if it is exactly an integer, and otherwise unchanged.
func NormalizeFloat(f float64) any {
	if f == math.Trunc(f) && math.Abs(f) <= 1<<53 {
		return int64(f)
	}
	return f
}

// FormatJSON returns value as compact JSON with sorted keys. Equal values have equal text.
func FormatJSON(value any) string {
	var b strings.Builder
	e := json.NewEncoder(&b)
	e.SetEscapeHTML(false)
	if err := e.Encode(value); err != nil {
		return fmt.Sprint(value) // NaN and the infinities have no JSON
	}
	return strings.TrimSuffix(b.String(), "\n")
}

func convertToNative(value ref.Val) (any, error) {
	switch v := value.(type) {
	case *types.Err:
		return nil, v
	case types.Null:
		return nil, nil
	case types.Bool, types.Int, types.Double, types.String:
		return v.Value(), nil
	case types.Uint:
		return ParseNumber(strconv.FormatUint(uint64(v), 10)), nil
	case types.Timestamp:
		return v.UTC().Format(time.RFC3339Nano), nil
	case traits.Lister:
		list := []any{}
		for it := v.Iterator(); it.HasNext() == types.True; {
			item, err := convertToNative(it.Next())
			if err != nil {
				return nil, err
			}
			list = append(list, item)
		}
		return list, nil
	case traits.Mapper:
		object := map[string]any{}
		for it := v.Iterator(); it.HasNext() == types.True; {
			key := it.Next()
			item, err := convertToNative(v.Get(key))
			if err != nil {
				return nil, err
			}
			object[fmt.Sprint(key.Value())] = item
		}
		return object, nil
	default:
		return nil, fmt.Errorf("it gives %s, which is not a JSON value", value.Type().TypeName())
	}
}

// SubtractMultiset returns the multiset difference of a and b: an item that is twice in a and once in b is returned once. The
// order of items and of an object's keys is ignored.
func SubtractMultiset(a, b []any) []any {
	counts := make(map[string]int, len(b))
	for _, item := range b {
		counts[FormatJSON(item)]++
	}
	surplus := []any{}
	for _, item := range a {
		if key := FormatJSON(item); counts[key] > 0 {
			counts[key]--
		} else {
			surplus = append(surplus, item)
		}
	}
	return surplus
}
