package trajectory

import (
	"slices"
	"strings"
)

// projection identifies the arguments of one tool that are compared: all, those in keys, or none.
type projection struct {
	tool, keys  string
	comparesAll bool
}

// computeFingerprint returns the fingerprint of the part of args that r compares.
func (r *expectedArguments) computeFingerprint(args *value) (p fingerprint) {
	if r.comparesAll {
		return args.fingerprint
	}
	for _, key := range r.keys {
		if v := args.getMember(key); v != nil {
			p.addMember(v)
		}
	}
	return p
}

// buildIndex restricts the candidates of each expected call, which avoids comparing all pairs. The actual
// calls are sorted once for each projection of the expected calls.
func (m *Matcher) buildIndex() {
	var projections []projection
	expectedOf := map[projection][]int{}
	for e := range m.expected {
		s := projection{tool: m.expected[e].Name}
		if !m.ignoresArgs(e) {
			expectedValue := m.getExpectedArgs(e)
			s.comparesAll = expectedValue.comparesAll
			if len(expectedValue.keys) > 0 {
				s.keys = strings.Join(expectedValue.keys, "\x00") + "\x00"
			}
		}
		if expectedOf[s] == nil {
			projections = append(projections, s)
		}
		expectedOf[s] = append(expectedOf[s], e)
	}
	actualByKey := map[projection][]int{} // by tool, and by tool and one key
	for c := range m.actual {
		tool := projection{tool: m.actual[c].Name}
		actualByKey[tool] = append(actualByKey[tool], c)
		for _, key := range m.getActualArgs(c).listMemberNames() {
			tool.keys = key + "\x00"
			actualByKey[tool] = append(actualByKey[tool], c)
		}
	}
	p := &m.pairing
	p.candidates, p.spans = p.candidates[:0], fillSlice(p.spans, len(m.expected), span{})
	for _, s := range projections {
		expected, actual := expectedOf[s], actualByKey[projection{tool: s.tool}]
		if s.comparesAll || s.keys != "" {
			m.indexProjection(expected, actual, actualByKey)
			continue
		}
		all := span{len(p.candidates), len(p.candidates) + len(actual)}
		p.candidates = append(p.candidates, actual...)
		for _, e := range expected {
			p.spans[e] = all
		}
	}
}

// indexProjection adds the candidates, from actual, of the expected calls that share a projection.
func (m *Matcher) indexProjection(expected, actual []int, actualByKey map[projection][]int) {
	view, tool := m.getExpectedArgs(expected[0]), m.expected[expected[0]].Name
	for _, key := range view.keys { // only calls with the rarest key that all require can match
		with := actualByKey[projection{tool: tool, keys: key + "\x00"}]
		if len(with) < len(actual) && !slices.ContainsFunc(expected, func(e int) bool { return m.getExpectedArgs(e).getMember(key) == nil }) {
			actual = with
		}
	}
	expectedHashes := map[uint64]bool{}
	for _, e := range expected {
		expectedHashes[view.computeFingerprint(m.getExpectedArgs(e).value).hash] = true
	}
	type entry struct {
		fingerprint
		call int
	}
	var entries []entry
	for _, c := range actual {
		if p := view.computeFingerprint(m.getActualArgs(c)); expectedHashes[p.hash] {
			entries = append(entries, entry{p, c})
		}
	}
	slices.SortFunc(entries, func(a, b entry) int { return a.compare(b.fingerprint) })
	p := &m.pairing
	offset := len(p.candidates)
	for _, entry := range entries {
		p.candidates = append(p.candidates, entry.call)
	}
	for _, e := range expected {
		s := view.computeFingerprint(m.getExpectedArgs(e).value).findCandidateRange(len(entries), func(i int) fingerprint { return entries[i].fingerprint })
		p.spans[e] = span{offset + s.low, offset + s.high}
	}
}
