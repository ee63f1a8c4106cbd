package trajectory

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode"

	"github.com/evigate/evigate/evidence"
)

// parsePaths parses calls written as name{args} and joined by " | ".
func parsePaths(expected, actual string) (e []evidence.ExpectedCall, c []evidence.ToolCall) {
	each := func(path string, add func(name string, args json.RawMessage)) {
		for call := range strings.SplitSeq(path, " | ") {
			if index := strings.IndexAny(call, `{["`); index >= 0 {
				add(call[:index], json.RawMessage(call[index:]))
			} else if call != "" {
				add(call, nil)
			}
		}
	}
	each(expected, func(name string, args json.RawMessage) { e = append(e, evidence.ExpectedCall{Name: name, Args: args}) })
	each(actual, func(name string, args json.RawMessage) { c = append(c, evidence.ToolCall{Name: name, Args: args}) })
	return e, c
}

func newOptionsForF(tool Tool) Options { return Options{Tools: map[string]Tool{"f": tool}} }

func TestMatchAndDiffOfKnownPaths(t *testing.T) {
	same, differ := Match{true, true, true, 1, 1}, Match{MatchedByName: 1}
	subset, rows := Options{Args: Subset}, newOptionsForF(Tool{Unordered: []string{"rows"}})
	cents := newOptionsForF(Tool{Tolerance: map[string]float64{"n": 0.01}})
	for _, c := range []struct {
		name           string
		options        Options
		expected, made string
		expectedResult Match
		diff           string
	}{
		{"twice and twice", Options{}, `f{"a":1} | f{"a":1}`, `f{"a":1} | f{"a":1}`, Match{true, true, true, 2, 2}, ""},
		{"twice and once", Options{}, `f{"a":1} | f{"a":1}`, `f{"a":1}`, Match{Matched: 1, MatchedByName: 1}, "missing f(a=1)"},
		{"greedy pairing misses it", subset, `f{"a":1} | f{"a":1,"b":2}`, `f{"a":1,"b":2} | f{"a":1}`,
			Match{AnyOrder: true, Matched: 2, MatchedByName: 2}, "out of order: f(a=1, b=2) came before f(a=1)"},
		{"no arguments", Options{}, `f{"a":1}`, `f`, differ, "f: no a, expected 1"},
		{"no arguments are no subset", subset, `f{"a":1}`, `f{}`, differ, "f: no a, expected 1"},
		{"null is not absent", subset, `f{"a":null}`, `f{}`, differ, "f: no a, expected null"},
		{"none expected", Options{}, `f`, `f{"a":1}`, same, ""},
		{"empty expected", Options{}, `f{}`, `f{"a":1}`, differ, "f: unexpected a=1"},
		{"free order", rows, `f{"rows":[{"x":5},{"y":7}]}`, `f{"rows":[{"y":7},{"x":5}]}`, same, ""},
		{"free order counts repeats", rows, `f{"rows":[{"x":5},{"y":7}]}`, `f{"rows":[{"y":7},{"x":5},{"x":5}]}`, differ, "f: rows has length 3, expected 2"},
		{"a row keeps its order", rows, `f{"rows":[[1,2]]}`, `f{"rows":[[2,1]]}`, differ, "f: rows is [[2, 1]], expected [[1, 2]]"},
		{"order matters unless freed", Options{}, `f{"rows":[1,2]}`, `f{"rows":[2,1]}`, differ, "f: rows[0] is 2, expected 1"},
		{"25 is not 250", Options{}, `f{"n":25}`, `f{"n":250}`, differ, "f: n is 250, expected 25"},
		{"spellings", Options{}, `f{"n":250,"s":"é","z":0}`, `f{ "z":-0.0, "s":"\u00e9", "n":2.50E2 }`, same, ""},
		{"long ids", cents, `f{"n":9007199254740993}`, `f{"n":9007199254740992}`, differ, "f: n is 9007199254740992, expected 9007199254740993"},
		{"types", Options{}, `f{"n":1}`, `f{"n":"1"}`, differ, `f: n is "1", expected 1`},
		{"the last of two keys", Options{}, `f{"n":1}`, `f{"n":1,"n":2}`, differ, "f: n is 2, expected 1"},
		{"at the tolerance", cents, `f{"n":1}`, `f{"n":1.01}`, same, ""},
		{"past the tolerance", cents, `f{"n":1}`, `f{"n":1.0101}`, differ, "f: n is 1.0101, expected 1"},
		{"tolerance has its path", cents, `f{"m":1}`, `f{"m":1.001}`, differ, "f: m is 1.001, expected 1"},
		{"tolerance in free order", newOptionsForF(Tool{Unordered: []string{"p"}, Tolerance: map[string]float64{"p": 1}}),
			`f{"p":[[0,5],[5,1]]}`, `f{"p":[[5,0],[1,5]]}`, same, ""},
		{"ignored keys", newOptionsForF(Tool{Ignore: []string{"id", "items.at"}}), `f{"id":1,"items":[{"at":1,"n":2}]}`, `f{"items":[{"n":2,"at":9}]}`, same, ""},
		{"ignored arguments", Options{Args: Ignore}, `f{"a":1}`, `f{"a":2}`, same, ""},
		{"a tool's own mode", Options{Args: Ignore, Tools: map[string]Tool{"f": {Args: Exact}}}, `f{"a":{"b":1}}`, `f{"a":{"b":2}}`, differ, "f: a.b is 2, expected 1"},
		{"not an object", subset, `f"ls"`, `f"rm"`, differ, `f: its input is "rm", expected "ls"`},
		{"extra calls", Options{}, `f | h`, `f | g{"q":"x"} | h`, Match{false, true, true, 2, 2}, `extra g(q="x")`},
		{"nothing expected", Options{}, ``, ``, Match{Exact: true, InOrder: true, AnyOrder: true}, ""},
		{"many faults", Options{}, `a | b | c | d`, `e`, Match{}, "missing a(); missing b(); missing c(); and 2 more"},
		{"the nearest call", Options{}, `f{"a":1,"b":1}`, `f{"a":2,"b":2} | f{"a":1,"b":3}`, differ, "f: b is 3, expected 1; extra f(a=2, b=2)"},
		{"a late difference", Options{}, `f{"s":"` + strings.Repeat("x", 90) + `1"}`, `f{"s":"` + strings.Repeat("x", 90) + `2"}`, differ,
			`f: s is "…xxxxxxxxxx2", expected "…xxxxxxxxxx1"`},
	} {
		m := NewMatcher(c.options)
		expected, actual := parsePaths(c.expected, c.made)
		if got, diff := m.Match(expected, actual), m.Diff(expected, actual); got != c.expectedResult || diff != c.diff {
			t.Errorf("%s: got %+v %q, expected %+v %q", c.name, got, diff, c.expectedResult, c.diff)
		}
	}
}

func TestCompareSelectsArguments(t *testing.T) {
	expected, actual := parsePaths(`f{"a":1,"b":2}`, `f{"a":1,"b":3,"c":4}`)
	for keys, expectedResult := range map[string]bool{"": true, "a": true, "a z": true, "a b": false, "c": false} {
		expected[0].Compare = append([]string{}, strings.Fields(keys)...)
		if got := NewMatcher(Options{}).Match(expected, actual).Exact; got != expectedResult {
			t.Errorf("compare %q: got %v", keys, got)
		}
	}
}

func TestValidate(t *testing.T) {
	for expectedResult, options := range map[string]Options{
		`args: unknown way to compare arguments "exakt"; did you mean "exact"?`:   {Args: "exakt"},
		`tools.f.args: unknown way to compare arguments "superset"; use "subset"`: newOptionsForF(Tool{Args: "superset"}),
		`tools.f.ignore[0]: "a[0]" is not the path`:                               newOptionsForF(Tool{Ignore: []string{"a[0]"}}),
		`tools.f.unordered[0]: "" is not the path`:                                newOptionsForF(Tool{Unordered: []string{""}}),
		`tools.f.tolerance.n: tolerance must be finite and non-negative, got -1`:  newOptionsForF(Tool{Tolerance: map[string]float64{"n": -1}}),
	} {
		if err := options.Validate(); err == nil || !strings.HasPrefix(err.Error(), expectedResult) {
			t.Errorf("got %v, expected %s", err, expectedResult)
		}
	}
}

func generateArgs(r *rand.Rand) json.RawMessage {
	args := map[string]any{}
	for _, key := range []string{"a", "b", "n"} {
		if r.IntN(3) > 0 {
			args[key] = r.IntN(4)
		}
	}
	if r.IntN(4) == 0 {
		args["list"] = []int{r.IntN(3), r.IntN(3)}
	}
	data, _ := json.Marshal(args)
	return data
}

// computeMaxMatching is the textbook algorithm over every possible pair.
func computeMaxMatching(left, right int, hasEdge func(i, j int) bool) (pairs int) {
	partner := map[int]int{}
	var place func(i int, seen map[int]bool) bool
	place = func(i int, seen map[int]bool) bool {
		for j := range right {
			if !seen[j] && hasEdge(i, j) {
				seen[j] = true
				if other, taken := partner[j]; !taken || place(other, seen) {
					partner[j] = i
					return true
				}
			}
		}
		return false
	}
	for i := range left {
		if place(i, map[int]bool{}) {
			pairs++
		}
	}
	return pairs
}

func TestMatchingIsMaximum(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	loose := Tool{Unordered: []string{"list"}, Ignore: []string{"b"}, Tolerance: map[string]float64{"n": 1, "list": 1}}
	for _, options := range []Options{{}, {Args: Subset}, newOptionsForF(loose), {Args: Subset, Tools: newOptionsForF(loose).Tools}} {
		m := NewMatcher(options)
		for round := range 200 {
			longest := []int{8, 90}[round%2] // without and with the index
			expected, actual := make([]evidence.ExpectedCall, r.IntN(longest)), make([]evidence.ToolCall, r.IntN(longest))
			for i := range expected {
				compare := [][]string{nil, nil, nil, nil, {}, {"a"}, {"n", "a"}}[r.IntN(7)]
				expected[i] = evidence.ExpectedCall{Name: []string{"f", "f", "g"}[r.IntN(3)], Args: generateArgs(r), Compare: compare}
			}
			for i := range actual {
				actual[i] = evidence.ToolCall{Name: []string{"f", "f", "g"}[r.IntN(3)], Args: generateArgs(r)}
			}
			got := m.Match(expected, actual)
			pairs := computeMaxMatching(len(expected), len(actual), m.isMatch)
			byName := computeMaxMatching(len(expected), len(actual), func(e, c int) bool { return expected[e].Name == actual[c].Name })
			if got.Matched != pairs || got.MatchedByName != byName || got.Exact != (m.Diff(expected, actual) == "") {
				t.Fatalf("%+v round %d: got %+v, expected %d and %d by name", options, round, got, pairs, byName)
			}
		}
	}
}

// The test counts comparisons, which do not depend on machine load.
func TestComparisonCountIsLinear(t *testing.T) {
	const n = 20_000
	for name, c := range map[string]struct {
		options        Options
		expected, made func(i int) string
		expectedResult int
	}{
		"distinct":  {Options{}, func(i int) string { return fmt.Sprintf(`{"a":%d}`, i) }, func(i int) string { return fmt.Sprintf(`{"a":%d}`, i+n/2) }, n / 2},
		"alike":     {Options{}, func(i int) string { return fmt.Sprintf(`{"a":%d}`, i%2) }, func(i int) string { return fmt.Sprintf(`{"a":%d}`, min(i%4, 1)) }, n * 3 / 4},
		"repairs":   {Options{Args: Subset}, func(i int) string { return []string{`{"a":1}`, `{"a":1,"b":2}`}[i%2] }, func(i int) string { return fmt.Sprintf(`{"a":1,"b":%d}`, 2+i%2) }, n},
		"own keys":  {Options{Args: Subset}, func(i int) string { return fmt.Sprintf(`{"a":1,"k%d":1}`, i) }, func(i int) string { return fmt.Sprintf(`{"a":1,"k%d":1,"z":0}`, i) }, n},
		"tolerance": {newOptionsForF(Tool{Tolerance: map[string]float64{"n": 1000}}), func(i int) string { return fmt.Sprintf(`{"n":%d}`, i) }, func(i int) string { return fmt.Sprintf(`{"n":%d}`, i+3000) }, n - 2000},
	} {
		expected, actual := make([]evidence.ExpectedCall, n), make([]evidence.ToolCall, n)
		for i, j := range rand.New(rand.NewPCG(3, 4)).Perm(n) {
			expected[i] = evidence.ExpectedCall{Name: "f", Args: json.RawMessage(c.expected(i))}
			actual[i] = evidence.ToolCall{Name: "f", Args: json.RawMessage(c.made(j))}
		}
		m, comparisons := NewMatcher(c.options), 0
		m.isMatchFunc = func(e, c int) bool { comparisons++; return m.isMatch(e, c) }
		if got := m.Match(expected, actual); got.Matched != c.expectedResult || comparisons > 10*n {
			t.Errorf("%s: %d pairs in %d comparisons, expected %d", name, got.Matched, comparisons, c.expectedResult)
		}
	}
}

func TestEqualBytesAllocateNothing(t *testing.T) {
	m := NewMatcher(Options{})
	for _, path := range []string{`f{"a":1} | g{"b":2}`, `g{"b":2} | h | f{"a":1}`, `g{"b":2}`} {
		expected, actual := parsePaths(`f{"a":1} | g{"b":2}`, path)
		if allocations := testing.AllocsPerRun(10, func() { m.Match(expected, actual) }); allocations > 0 {
			t.Errorf("%s: %v allocations", path, allocations)
		}
	}
}

func FuzzArguments(f *testing.F) {
	f.Add(`{"n":1.0,"list":[1,[2]]}`, `{"list":[[2],1],"n":1e0}`)
	f.Add(`{"a\u001b":"\u001b[2J"}`, `{"n":1e99999999999}`)
	f.Add(`[1,`, `"x"`)
	f.Fuzz(func(t *testing.T, a, b string) {
		m := NewMatcher(newOptionsForF(Tool{Unordered: []string{"list"}, Tolerance: map[string]float64{"n": 0.5}}))
		expected := []evidence.ExpectedCall{{Name: "f", Args: json.RawMessage(a)}}
		if json.Valid([]byte(a)) && !m.Match(expected, []evidence.ToolCall{{Name: "f", Args: json.RawMessage(" " + a)}}).Exact {
			t.Errorf("%q differs from itself", a)
		}
		diff := m.Diff(expected, []evidence.ToolCall{{Name: "f", Args: json.RawMessage(b)}})
		if len(diff) > 1000 || strings.ContainsFunc(diff, unicode.IsControl) {
			t.Errorf("diff %q", diff)
		}
	})
}
