package secret

import (
	"slices"
	"strings"
	"sync"
)

// ellipsis marks where text was truncated.
const ellipsis = "…"

// minUnmarkedTruncation is the length from which text may be the head or the tail of a longer stream
// without an ellipsis to show it.
const minUnmarkedTruncation = 32 << 10

// pattern is one encoding of a secret value.
type pattern struct {
	text string
	// wholeWord patterns match only between word boundaries.
	wholeWord bool
	// truncated patterns are the start of a secret. A match extends to the end of its token.
	truncated bool
}

// valueIndex finds any number of patterns in one pass over a text, and also the parts of them that
// truncation leaves on either side of an ellipsis.
type valueIndex struct {
	forward  *automaton
	backward func() *automaton // of the reversed patterns
}

func newValueIndex(patterns []pattern) *valueIndex {
	return &valueIndex{newAutomaton(patterns), sync.OnceValue(func() *automaton {
		reversed := make([]pattern, len(patterns))
		for i, p := range patterns {
			text := []byte(p.text)
			slices.Reverse(text)
			reversed[i].text = string(text)
		}
		return newAutomaton(reversed)
	})}
}

// appendMatches appends the ranges of text that contain a complete pattern and, with partial, a truncated one.
func (x *valueIndex) appendMatches(matches []match, text string, partial bool) []match {
	a, state, tokenEnd := x.forward, int32(0), 0
	for i := range len(text) {
		if partial && text[i] == ellipsis[0] && a.nodes[state].depth >= MinSecretLength && strings.HasPrefix(text[i:], ellipsis) {
			matches = append(matches, match{start: i - int(a.nodes[state].depth), end: i})
		}
		state = a.step(state, text[i])
		if state == 0 {
			continue
		}
		for n := &a.nodes[a.nodes[state].output]; n.depth > 0; n = &a.nodes[a.nodes[n.fallback].output] {
			start, end := i+1-int(n.depth), i+1
			if n.truncated {
				tokenEnd = skipBytes(text, max(tokenEnd, end), isSecretByte)
				end = tokenEnd
			}
			if !n.wholeWord || isWordStart(text, start) && (end == len(text) || !isAlphanumeric(text[end])) {
				matches = append(matches, match{start: start, end: end})
				break
			}
		}
	}
	if !partial {
		return matches
	}
	long := len(text) >= minUnmarkedTruncation
	if depth := int(a.nodes[state].depth); long && depth >= MinSecretLength {
		matches = append(matches, match{start: len(text) - depth, end: len(text)})
	}
	if !long && !strings.Contains(strings.TrimSuffix(text, ellipsis), ellipsis) {
		return matches
	}
	a, state = x.backward(), 0
	for i := len(text) - 1; i >= 0; i-- {
		state = a.step(state, text[i])
		if depth := int(a.nodes[state].depth); depth >= MinSecretLength && (long && i == 0 || strings.HasSuffix(text[:i], ellipsis)) {
			matches = append(matches, match{start: i, end: i + depth})
		}
	}
	return matches
}

// automaton is an Aho-Corasick automaton. It is written here because finding a truncated pattern needs
// the depth of the current state, which libraries do not expose.
type automaton struct {
	root  [256]int32
	nodes []node // nodes[0] is the root
}

type node struct {
	child, sibling int32
	// fallback is the node of the longest proper suffix, and output that of the longest suffix that is a pattern.
	fallback, output     int32
	depth                int32
	label                byte
	wholeWord, truncated bool
}

func newAutomaton(patterns []pattern) *automaton {
	a := &automaton{nodes: make([]node, 1)}
	for _, p := range patterns {
		a.insert(p)
	}
	queue := make([]int32, 1, len(a.nodes))
	for i := 0; i < len(queue); i++ {
		parent := queue[i]
		for child := a.nodes[parent].child; child != 0; child = a.nodes[child].sibling {
			n := &a.nodes[child]
			if parent != 0 {
				n.fallback = a.step(a.nodes[parent].fallback, n.label)
			}
			if n.output == 0 {
				n.output = a.nodes[n.fallback].output
			}
			queue = append(queue, child)
		}
	}
	return a
}

func (a *automaton) insert(p pattern) {
	state := int32(0)
	for i := range len(p.text) {
		next := a.findChild(state, p.text[i])
		if next == 0 {
			next = int32(len(a.nodes))
			a.nodes = append(a.nodes, node{sibling: a.nodes[state].child, depth: int32(i + 1), label: p.text[i]})
			a.nodes[state].child = next
			if state == 0 {
				a.root[p.text[i]] = next
			}
		}
		state = next
	}
	n := &a.nodes[state]
	n.wholeWord = p.wholeWord && (n.output == 0 || n.wholeWord)
	n.output, n.truncated = state, n.truncated || p.truncated
}

func (a *automaton) findChild(state int32, label byte) int32 {
	if state == 0 {
		return a.root[label]
	}
	child := a.nodes[state].child
	for child != 0 && a.nodes[child].label != label {
		child = a.nodes[child].sibling
	}
	return child
}

func (a *automaton) step(state int32, label byte) int32 {
	for ; state != 0; state = a.nodes[state].fallback {
		if child := a.findChild(state, label); child != 0 {
			return child
		}
	}
	return a.root[label]
}
