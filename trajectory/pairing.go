package trajectory

import (
	"cmp"
	"slices"
)

// span is the index range low..high of a slice.
type span struct{ low, high int }

// bipartiteMatching finds a maximum matching by augmenting paths (Pothen and Fan's method). Edges are
// implicit: left node i is adjacent to the nodes of candidates[spans[i]] for which hasEdge is true. Matched
// and visited candidates are skipped in constant time, so duplicate calls add no cost.
type bipartiteMatching struct {
	spans      []span
	candidates []int // right nodes

	partner []int // of each right node: its left node, or -1

	hasEdge         func(left, right int) bool
	unpaired        []int
	visited         []bool
	free, unvisited skipSet
}

// solve returns the size of the matching, and stores the matching in partner.
func (p *bipartiteMatching) solve(rights int, hasEdge func(left, right int) bool) int {
	p.hasEdge = hasEdge
	p.partner, p.visited = fillSlice(p.partner, rights, -1), fillSlice(p.visited, rights, false)
	p.unpaired = fillSequence(p.unpaired, len(p.spans))
	// If the spans are exact, as for one number with a tolerance, this order needs no augmenting path.
	slices.SortStableFunc(p.unpaired, func(a, b int) int { return cmp.Compare(p.spans[a].high, p.spans[b].high) })
	p.free = fillSequence(p.free, len(p.candidates)+1)
	p.unpaired = slices.DeleteFunc(p.unpaired, p.matchFreeCandidate)
	for before := -1; len(p.unpaired) != before && len(p.spans)-len(p.unpaired) < rights; {
		before = len(p.unpaired)
		clear(p.visited)
		p.unvisited = fillSequence(p.unvisited, len(p.candidates)+1)
		p.unpaired = slices.DeleteFunc(p.unpaired, p.findAugmentingPath)
	}
	return len(p.spans) - len(p.unpaired)
}

func (p *bipartiteMatching) matchFreeCandidate(left int) bool {
	s := p.spans[left]
	for index := p.free.findNext(s.low); index < s.high; index = p.free.findNext(index + 1) {
		if right := p.candidates[index]; p.partner[right] >= 0 {
			p.free.removeIndex(index)
		} else if p.hasEdge(left, right) {
			p.partner[right] = left
			return true
		}
	}
	return false
}

// findAugmentingPath matches left to a candidate whose partner can be rematched, and reports whether there is
// one.
func (p *bipartiteMatching) findAugmentingPath(left int) bool {
	s := p.spans[left]
	for index := p.unvisited.findNext(s.low); index < s.high; index = p.unvisited.findNext(index + 1) {
		right := p.candidates[index]
		if p.visited[right] {
			p.unvisited.removeIndex(index)
		} else if other := p.partner[right]; other >= 0 && p.hasEdge(left, right) {
			p.visited[right] = true
			if p.matchFreeCandidate(other) || p.findAugmentingPath(other) {
				p.partner[right] = left
				return true
			}
		}
	}
	return false
}

// skipSet is a union-find structure that maps an index to the next one that has not been removed.
type skipSet []int

func (s skipSet) removeIndex(index int) { s[index] = index + 1 }

func (s skipSet) findNext(index int) int {
	for s[index] != index {
		s[index] = s[s[index]]
		index = s[index]
	}
	return index
}

// fillSlice returns n copies of v, reusing the storage of s.
func fillSlice[T any](s []T, n int, v T) []T {
	s = slices.Grow(s[:0], n)[:n]
	for i := range s {
		s[i] = v
	}
	return s
}

// fillSequence returns 0 to n−1, reusing the storage of s.
func fillSequence(s []int, n int) []int {
	s = slices.Grow(s[:0], n)[:n]
	for i := range s {
		s[i] = i
	}
	return s
}
