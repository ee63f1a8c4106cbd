// Package trajectory compares the calls that an agent made with a reference path.
//
// Paths are multisets: a call expected twice must be made twice. Calls are paired so that as many
// as possible match, never greedily. Every recorded call is included, regardless of its result and of
// the sub-agent that made it.
package trajectory

import (
	"bytes"
	"cmp"

	"github.com/go-faster/jx"

	"github.com/evigate/evigate/evidence"
)

// Match is the result of comparing actual calls with expected calls.
type Match struct {
	Exact    bool // the same calls in the same order, and no others
	InOrder  bool // the expected calls in their order, with any others between
	AnyOrder bool // the expected calls in any order, with any others
	// Matched is the size of the maximum matching, and MatchedByName its size if arguments are ignored.
	Matched, MatchedByName int
}

// Matcher compares paths under one set of options. It reuses its buffers, so it is not safe for concurrent
// use.
type Matcher struct {
	options Options
	rules   map[string]*pathRule

	expected     []evidence.ExpectedCall
	actual       []evidence.ToolCall
	expectedArgs []expectedArguments // parsed lazily
	actualArgs   []*value
	parser       parser
	pairing      bipartiteMatching
	isMatchFunc  func(e, c int) bool
	names        map[string]int
}

// NewMatcher returns a matcher for options that are valid.
func NewMatcher(options Options) *Matcher {
	m := &Matcher{options: options, rules: map[string]*pathRule{}, names: map[string]int{}}
	for name, tool := range options.Tools {
		m.rules[name] = tool.buildRules()
	}
	m.isMatchFunc = m.isMatch
	return m
}

// Match compares two paths.
func (m *Matcher) Match(expected []evidence.ExpectedCall, actual []evidence.ToolCall) Match {
	m.expected, m.actual, m.parser.values = expected, actual, m.parser.values[:0]
	m.expectedArgs, m.actualArgs = fillSlice(m.expectedArgs, len(expected), expectedArguments{}), fillSlice(m.actualArgs, len(actual), nil)

	if next := m.countOrderedMatches(); next == len(expected) {
		return Match{Exact: len(actual) == next, InOrder: true, AnyOrder: true, Matched: next, MatchedByName: next}
	}
	matched := m.computeMatching()
	return Match{AnyOrder: matched == len(expected), Matched: matched, MatchedByName: m.countPairsByName()}
}

// countOrderedMatches returns the length of the longest prefix of the expected calls that is a subsequence of
// the actual calls. Greedy matching is optimal for this.
func (m *Matcher) countOrderedMatches() (next int) {
	for c := 0; c < len(m.actual) && next < len(m.expected); c++ {
		if m.isMatch(next, c) {
			next++
		}
	}
	return next
}

// maxUnindexedPairs is the pair count up to which comparing all pairs is cheaper than an index.
const maxUnindexedPairs = 1024

func (m *Matcher) computeMatching() int {
	p := &m.pairing
	if len(m.expected)*len(m.actual) <= maxUnindexedPairs {
		p.candidates = fillSequence(p.candidates, len(m.actual))
		p.spans = fillSlice(p.spans, len(m.expected), span{0, len(m.actual)})
	} else {
		m.buildIndex()
	}
	return p.solve(len(m.actual), m.isMatchFunc)
}

func (m *Matcher) countPairsByName() (pairs int) {
	for i := range m.expected {
		m.names[m.expected[i].Name]++
	}
	for i := range m.actual {
		if name := m.actual[i].Name; m.names[name] > 0 {
			m.names[name]--
			pairs++
		}
	}
	for i := range m.expected {
		delete(m.names, m.expected[i].Name)
	}
	return pairs
}

func (m *Matcher) getMode(tool string) Mode {
	return cmp.Or(m.options.Tools[tool].Args, m.options.Args, Exact)
}

// ignoresArgs reports whether expected call e is matched by name only.
func (m *Matcher) ignoresArgs(e int) bool {
	call := &m.expected[e]
	return isAbsent(call.Args) || call.Compare != nil && len(call.Compare) == 0 || m.getMode(call.Name) == Ignore
}

// expectedArguments is the parsed arguments of an expected call. A match must equal all of them if comparesAll
// is set, and otherwise those in keys.
type expectedArguments struct {
	*value
	comparesAll bool
	keys        []string
}

func (m *Matcher) getExpectedArgs(e int) *expectedArguments {
	call, expectedValue := &m.expected[e], &m.expectedArgs[e]
	if expectedValue.value != nil {
		return expectedValue
	}
	expectedValue.value = m.parser.parseArgs(call.Args, m.rules[call.Name])
	switch isObject := expectedValue.kind == jx.Object; {
	case isObject && call.Compare != nil:
		expectedValue.keys = call.Compare
	case isObject && m.getMode(call.Name) == Subset:
		expectedValue.keys = expectedValue.listMemberNames()
	default:
		expectedValue.comparesAll = true
	}
	return expectedValue
}

func (m *Matcher) getActualArgs(c int) *value {
	if m.actualArgs[c] == nil {
		m.actualArgs[c] = m.parser.parseArgs(m.actual[c].Args, m.rules[m.actual[c].Name])
	}
	return m.actualArgs[c]
}

// isMatch reports whether actual call c matches expected call e.
func (m *Matcher) isMatch(e, c int) bool {
	if m.expected[e].Name != m.actual[c].Name {
		return false
	}
	if bytes.Equal(m.expected[e].Args, m.actual[c].Args) || m.ignoresArgs(e) {
		return true
	}
	expectedValue, actualValue := m.getExpectedArgs(e), m.getActualArgs(c)
	if expectedValue.comparesAll {
		return isEqual(expectedValue.value, actualValue)
	}
	for _, key := range expectedValue.keys {
		if !isEqual(expectedValue.getMember(key), actualValue.getMember(key)) {
			return false
		}
	}
	return true
}
