package trajectory

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/go-faster/jx"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/problem"
)

// Limits on the length of a diff.
const (
	maxShownDifferences = 3
	maxShownBytes       = 40
)

// Diff describes on one line how the paths differ, or returns "" if they match exactly. Text from the calls is
// truncated, and its control characters are escaped.
func (m *Matcher) Diff(expected []evidence.ExpectedCall, actual []evidence.ToolCall) string {
	match := m.Match(expected, actual)
	if match.Exact {
		return ""
	}
	m.computeMatching()
	paired := make([]bool, len(expected))
	unmatched := map[string][]int{}
	for c, e := range m.pairing.partner {
		if e >= 0 {
			paired[e] = true
		} else {
			unmatched[actual[c].Name] = append(unmatched[actual[c].Name], c)
		}
	}
	var differences []string
	count := 0
	add := func(describe func() string) {
		count++
		if count <= maxShownDifferences {
			differences = append(differences, describe())
		}
	}
	for e, call := range expected {
		switch others := unmatched[call.Name]; {
		case paired[e]:
		case len(others) == 0:
			add(func() string { return "missing " + formatCall(call.Name, m.getExpectedArgs(e).value) })
		default:
			add(func() string {
				m.moveNearestToFront(e, others)
				return formatName(call.Name) + ": " + m.listArgumentDifferences(e, others[0])[0]()
			})
			unmatched[call.Name] = others[1:]
			m.pairing.partner[others[0]] = e
		}
	}
	if match.AnyOrder && !match.InOrder {
		add(m.describeOrderDifference)
	}
	for c, e := range m.pairing.partner {
		if e < 0 {
			add(func() string { return "extra " + formatCall(actual[c].Name, m.getActualArgs(c)) })
		}
	}
	if count > maxShownDifferences {
		differences = append(differences, fmt.Sprintf("and %d more", count-maxShownDifferences))
	}
	return strings.Join(differences, "; ")
}

// moveNearestToFront moves to the front the call that differs from expected call e in fewest arguments.
func (m *Matcher) moveNearestToFront(e int, calls []int) {
	best, fewest := 0, len(m.listArgumentDifferences(e, calls[0]))
	for i := 1; i < min(len(calls), 100); i++ {
		if n := len(m.listArgumentDifferences(e, calls[i])); n < fewest {
			best, fewest = i, n
		}
	}
	calls[0], calls[best] = calls[best], calls[0]
}

// listArgumentDifferences returns a lazy description of each argument in which expected call e and actual call
// c differ.
func (m *Matcher) listArgumentDifferences(e, c int) (differences []func() string) {
	expectedValue, actualValue := m.getExpectedArgs(e), m.getActualArgs(c)
	keys := expectedValue.keys
	if expectedValue.comparesAll {
		if expectedValue.kind != jx.Object || actualValue.kind != jx.Object {
			return []func() string{func() string { return describeDifference("its input", expectedValue.value, actualValue) }}
		}
		keys = mergeMemberNames(expectedValue.value, actualValue)
	}
	for _, key := range keys {
		if w, h := expectedValue.getMember(key), actualValue.getMember(key); !isEqual(w, h) {
			differences = append(differences, func() string { return describeDifference(key, w, h) })
		}
	}
	return differences
}

func mergeMemberNames(a, b *value) []string {
	return slices.Compact(slices.Sorted(slices.Values(append(a.listMemberNames(), b.listMemberNames()...))))
}

// describeDifference describes the first nested value at which two unequal values differ.
func describeDifference(path string, expectedValue, actualValue *value) string {
	switch {
	case actualValue == nil:
		return fmt.Sprintf("no %s, expected %s", formatName(path), formatValue(expectedValue))
	case expectedValue == nil:
		return fmt.Sprintf("unexpected %s=%s", formatName(path), formatValue(actualValue))
	case expectedValue.kind == jx.Object && actualValue.kind == jx.Object:
		for _, key := range mergeMemberNames(expectedValue, actualValue) {
			if w, h := expectedValue.getMember(key), actualValue.getMember(key); !isEqual(w, h) {
				return describeDifference(path+"."+key, w, h)
			}
		}
	case expectedValue.kind == jx.Array && actualValue.kind == jx.Array && len(expectedValue.items) != len(actualValue.items):
		return fmt.Sprintf("%s has length %d, expected %d", formatName(path), len(actualValue.items), len(expectedValue.items))
	case expectedValue.kind == jx.Array && actualValue.kind == jx.Array && !expectedValue.unordered:
		for i := range expectedValue.items {
			if !isEqual(&expectedValue.items[i], &actualValue.items[i]) {
				return describeDifference(fmt.Sprintf("%s[%d]", path, i), &expectedValue.items[i], &actualValue.items[i])
			}
		}
	case expectedValue.kind == jx.String && actualValue.kind == jx.String:
		expectedValue, actualValue = trimCommonPrefix(expectedValue.text, actualValue.text)
	}
	return fmt.Sprintf("%s is %s, expected %s", formatName(path), formatValue(actualValue), formatValue(expectedValue))
}

// trimCommonPrefix shortens a common prefix of a and b that would push their difference out of the displayed
// text.
func trimCommonPrefix(a, b string) (_, _ *value) {
	same := 0
	for same < min(len(a), len(b)) && a[same] == b[same] {
		same++
	}
	if same > maxShownBytes*2/3 {
		a, b = "…"+strings.ToValidUTF8(a[same-10:], ""), "…"+strings.ToValidUTF8(b[same-10:], "")
	}
	return &value{kind: jx.String, text: a}, &value{kind: jx.String, text: b}
}

// describeOrderDifference describes the first expected call that does not follow its predecessor.
func (m *Matcher) describeOrderDifference() string {
	next := m.countOrderedMatches()
	return fmt.Sprintf("out of order: %s came before %s",
		formatCall(m.expected[next].Name, m.getExpectedArgs(next).value), formatCall(m.expected[next-1].Name, m.getExpectedArgs(next-1).value))
}

func formatCall(name string, args *value) string {
	text := formatValue(args)
	if args.kind == jx.Object {
		text = formatItems(args)
	}
	return formatName(name) + "(" + text + ")"
}

func formatValue(v *value) string {
	switch v.kind {
	case jx.Object:
		return "{" + formatItems(v) + "}"
	case jx.Array:
		return "[" + formatItems(v) + "]"
	case jx.String, jx.Invalid:
		return strconv.Quote(problem.TruncateText(v.text, maxShownBytes))
	default:
		return problem.TruncateText(string(v.raw), maxShownBytes)
	}
}

func formatItems(v *value) string {
	var b strings.Builder
	for i := 0; i < len(v.items) && b.Len() <= maxShownBytes; i++ {
		if i > 0 {
			b.WriteString(", ")
		}
		if v.kind == jx.Object {
			b.WriteString(formatName(v.items[i].key) + "=")
		}
		b.WriteString(formatValue(&v.items[i]))
	}
	return problem.TruncateText(b.String(), maxShownBytes)
}

func formatName(name string) string {
	name = problem.TruncateText(name, maxShownBytes)
	if name == "" || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return strconv.Quote(name)
	}
	return name
}
