package trajectory

import (
	"bytes"
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/go-faster/jx"
	"github.com/zeebo/xxh3"
)

// value is a JSON value normalized for comparison: ignored members are removed, and members and the items of
// unordered lists are sorted.
type value struct {
	kind      jx.Type
	unordered bool
	key       string // its member name in the enclosing object
	text      string // a scalar's canonical text
	raw       []byte // a number, true, false or null as it was written
	items     []value
	fingerprint
}

// fingerprint summarizes a value. Equal values have the same hash, which excludes numbers that have a
// tolerance; the sums of those numbers differ by at most tolerance.
type fingerprint struct {
	hash           uint64
	sum, tolerance float64
}

func (p *fingerprint) add(q fingerprint) {
	p.hash = (p.hash ^ q.hash) * 0x9e3779b97f4a7c15
	p.hash ^= p.hash >> 29
	p.sum += q.sum
	p.tolerance += q.tolerance
}

func (p *fingerprint) addMember(v *value) {
	p.add(fingerprint{hash: xxh3.HashString(v.key)})
	p.add(v.fingerprint)
}

func (p fingerprint) compare(q fingerprint) int {
	return cmp.Or(cmp.Compare(p.hash, q.hash), cmp.Compare(p.sum, q.sum))
}

// findCandidateRange returns the range of n sorted fingerprints whose values may equal that of p.
func (p fingerprint) findCandidateRange(n int, get func(int) fingerprint) span {
	radius := p.tolerance + 1e-9*math.Abs(p.sum)
	first := func(sum float64, beyond int) int {
		low, high := 0, n
		for low < high {
			if mid := (low + high) / 2; get(mid).compare(fingerprint{hash: p.hash, sum: sum}) >= beyond {
				high = mid
			} else {
				low = mid + 1
			}
		}
		return low
	}
	return span{first(p.sum-radius, 0), first(p.sum+radius, 1)}
}

func isAbsent(args []byte) bool {
	args = bytes.TrimSpace(args)
	return len(args) == 0 || string(args) == "null"
}

// parser allocates values from an arena. Truncating values frees them.
type parser struct {
	jx.Decoder
	stack  []value // the items of the objects and lists being parsed
	values []value
}

// allocateValues copies values into the arena, where their addresses are stable.
func (p *parser) allocateValues(values ...value) []value {
	if cap(p.values)-len(p.values) < len(values) {
		p.values = make([]value, 0, max(2*cap(p.values), len(values))) // earlier values stay in the old array
	}
	p.values = append(p.values, values...)
	return slices.Clip(p.values[len(p.values)-len(values):])
}

// parseArgs parses a call's arguments. Absent arguments are an empty object. Invalid JSON equals only the same
// bytes.
func (p *parser) parseArgs(args []byte, r *pathRule) *value {
	if isAbsent(args) {
		args = []byte("{}")
	}
	p.ResetBytes(args)
	p.stack = p.stack[:0]
	err := p.Validate()
	if err == nil {
		p.ResetBytes(args)
		err = p.pushValue("", r, 0)
	}
	if err != nil {
		return &value{kind: jx.Invalid, text: string(args), fingerprint: fingerprint{hash: xxh3.Hash(args)}}
	}
	return &p.allocateValues(p.stack[0])[0]
}

// pushValue parses the next value and pushes it onto the stack.
func (p *parser) pushValue(key string, r *pathRule, tolerance float64) error {
	v := value{key: key}
	err := v.parse(p, r, tolerance)
	p.stack = append(p.stack, v)
	return err
}

// popValues removes and returns the stack's items from index before.
func (p *parser) popValues(before int) []value {
	items := p.allocateValues(p.stack[before:]...)
	p.stack = p.stack[:before]
	return items
}

func (v *value) parse(p *parser, r *pathRule, tolerance float64) (err error) {
	if r != nil && r.tolerance != nil {
		tolerance = *r.tolerance
	}
	v.kind = p.Next()
	v.hash = uint64(v.kind)
	switch v.kind {
	case jx.Object:
		return v.parseObject(p, r, tolerance)
	case jx.Array:
		return v.parseList(p, r, tolerance)
	case jx.String:
		v.text, err = p.Str()
	default:
		v.raw, err = p.Raw()
		v.raw = bytes.TrimSpace(v.raw)
		v.text = string(v.raw)
	}
	if v.kind == jx.Number && err == nil {
		f, _ := strconv.ParseFloat(v.text, 64) // out of range is infinite
		v.text = canonicalizeNumber(v.text)
		// A float64 cannot distinguish adjacent integers from 2^53, so those are compared exactly.
		if tolerance > 0 && math.Abs(f) < 1<<53 {
			// 1.01 − 1 is a little over 0.01 in binary.
			v.sum, v.tolerance = f, tolerance+min(tolerance/1000, 4e-16*(math.Abs(f)+tolerance))
			return nil
		}
	}
	v.add(fingerprint{hash: xxh3.HashString(v.text)})
	return err
}

func (v *value) parseObject(p *parser, r *pathRule, tolerance float64) error {
	before := len(p.stack)
	err := p.Obj(func(d *jx.Decoder, key string) error {
		child := r.getChild(key)
		if child != nil && child.ignore {
			return d.Skip()
		}
		return p.pushValue(key, child, tolerance)
	})
	v.items = p.popValues(before)
	// For a duplicate key the last value applies, as in most JSON parsers.
	slices.Reverse(v.items)
	slices.SortStableFunc(v.items, func(a, b value) int { return strings.Compare(a.key, b.key) })
	v.items = slices.CompactFunc(v.items, func(a, b value) bool { return a.key == b.key })
	for i := range v.items {
		v.addMember(&v.items[i])
	}
	return err
}

func (v *value) parseList(p *parser, r *pathRule, tolerance float64) error {
	v.unordered = r != nil && r.unordered
	if v.unordered {
		inner := *r // a list within the list, such as a row or a point, keeps its order
		inner.unordered = false
		r = &inner
	}
	before := len(p.stack)
	err := p.Arr(func(*jx.Decoder) error { return p.pushValue("", r, tolerance) })
	v.items = p.popValues(before)
	if v.unordered {
		slices.SortFunc(v.items, func(a, b value) int { return a.compare(b.fingerprint) })
	}
	for i := range v.items {
		v.add(v.items[i].fingerprint)
	}
	return err
}

// canonicalizeNumber returns a lossless canonical form of a JSON number: 250, 250.0 and 2.5e2 become 25e1.
func canonicalizeNumber(text string) string {
	mantissa, power, hasPower := strings.Cut(strings.ToLower(text), "e")
	exponent := int64(0)
	if hasPower {
		var err error
		exponent, err = strconv.ParseInt(power, 10, 32)
		if err != nil {
			return text
		}
	}
	mantissa, negative := strings.CutPrefix(mantissa, "-")
	integerPart, fraction, _ := strings.Cut(mantissa, ".")
	padded := strings.TrimLeft(integerPart+fraction, "0")
	digits := strings.TrimRight(padded, "0")
	if digits == "" {
		return "0"
	}
	exponent += int64(len(padded) - len(digits) - len(fraction))
	if exponent != 0 {
		digits += "e" + strconv.FormatInt(exponent, 10)
	}
	if negative {
		return "-" + digits
	}
	return digits
}

// getMember returns the member of an object, or nil.
func (v *value) getMember(key string) *value {
	if v.kind != jx.Object {
		return nil
	}
	i, found := slices.BinarySearchFunc(v.items, key, func(item value, key string) int { return strings.Compare(item.key, key) })
	if !found {
		return nil
	}
	return &v.items[i]
}

// listMemberNames lists the members of an object.
func (v *value) listMemberNames() []string {
	names := make([]string, len(v.items))
	for i := range v.items {
		names[i] = v.items[i].key
	}
	return names
}

// isEqual compares two values that were parsed with the same rule. nil is an absent member.
func isEqual(expectedValue, actualValue *value) bool {
	switch {
	case expectedValue == nil || actualValue == nil:
		return expectedValue == actualValue
	case expectedValue.hash != actualValue.hash || expectedValue.kind != actualValue.kind || len(expectedValue.items) != len(actualValue.items):
		return false
	case expectedValue.kind == jx.Number && expectedValue.tolerance > 0:
		return math.Abs(expectedValue.sum-actualValue.sum) <= expectedValue.tolerance
	}
	for i := range expectedValue.items {
		if expectedValue.items[i].key != actualValue.items[i].key || !isEqual(&expectedValue.items[i], &actualValue.items[i]) {
			// With a tolerance, a valid matching may differ from the sorted order.
			return expectedValue.unordered && len(expectedValue.items) > 1 && hasPerfectMatching(expectedValue.items, actualValue.items)
		}
	}
	return expectedValue.text == actualValue.text
}

func hasPerfectMatching(expectedValue, actualValue []value) bool {
	var p bipartiteMatching
	for i := range expectedValue {
		p.candidates = append(p.candidates, i)
		p.spans = append(p.spans, expectedValue[i].findCandidateRange(len(actualValue), func(j int) fingerprint { return actualValue[j].fingerprint }))
	}
	return p.solve(len(actualValue), func(i, j int) bool { return isEqual(&expectedValue[i], &actualValue[j]) }) == len(expectedValue)
}
