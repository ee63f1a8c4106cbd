package otlp

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/evigate/evigate/internal/jsonscan"
)

// SortAndDedupSpans removes duplicate spans of one trace and sorts them by start time, in place.
func SortAndDedupSpans(spans []Span) []Span {
	seen := make(map[uint64]bool, len(spans))
	spans = slices.DeleteFunc(spans, func(s Span) bool {
		isDuplicate := seen[s.ID]
		seen[s.ID] = true
		return isDuplicate
	})
	slices.SortFunc(spans, func(a, b Span) int { return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.ID, b.ID)) })
	return spans
}

type tree struct {
	spans  []Span
	parent []int // -1 if the parent is missing
	// order lists every parent before its children.
	order []int
}

func newTree(spans []Span) *tree {
	t := &tree{spans: spans, parent: make([]int, len(spans)), order: make([]int, 0, len(spans))}
	index := make(map[uint64]int, len(spans))
	for i := range spans {
		index[spans[i].ID] = i
	}
	for i := range spans {
		p, ok := index[spans[i].Parent]
		if !ok {
			p = -1
		}
		t.parent[i] = p
	}
	traversal := make([]int, len(spans)) // 1-based index of the traversal that reached each span
	for i := range spans {
		from := len(t.order)
		for j := i; j >= 0 && traversal[j] == 0; j = t.parent[j] {
			traversal[j] = i + 1
			t.order = append(t.order, j)
			if p := t.parent[j]; p >= 0 && traversal[p] == i+1 {
				t.parent[j] = -1 // break a cycle
			}
		}
		slices.Reverse(t.order[from:])
	}
	return t
}

// InheritTrialAttributes copies the task, variant and trial of its parent to each span that does not declare them. spans must be the
// result of [SortAndDedupSpans].
func InheritTrialAttributes(spans []Span) {
	t := newTree(spans)
	for _, i := range t.order {
		if t.parent[i] < 0 {
			continue
		}
		facts := map[string]string{}
		for _, attribute := range [...]string{AttrTask, AttrVariant, AttrTrial} {
			if value, ok := spans[t.parent[i]].Attributes[attribute]; ok {
				facts[attribute] = value
			}
		}
		maps.Copy(facts, spans[i].Attributes)
		spans[i].Attributes = facts
	}
}

// markAncestors marks each span that has a descendant for which matches is true.
func (t *tree) markAncestors(matches func(i int) bool) []bool {
	marks := make([]bool, len(t.spans))
	for _, i := range slices.Backward(t.order) {
		if p := t.parent[i]; p >= 0 && (marks[i] || matches(i)) {
			marks[p] = true
		}
	}
	return marks
}

// findNearestAncestors returns each span's closest ancestor for which matches is true, or -1.
func (t *tree) findNearestAncestors(matches func(i int) bool) []int {
	found := make([]int, len(t.spans))
	for _, i := range t.order {
		if p := t.parent[i]; p < 0 || matches(p) {
			found[i] = p
		} else {
			found[i] = found[p]
		}
	}
	return found
}

// duplicateIndex detects a call that two instrumentations reported as unrelated spans.
type duplicateIndex[K comparable] map[K][]*Span

// findOrAdd returns the earlier span of the same call as s, or else adds s and returns nil. A later span with the same call ID
// from the same instrumentation is a second call.
func (seen duplicateIndex[K]) findOrAdd(key K, s *Span) *Span {
	const maxLookback = 64 // duplicates start at about the same time
	retained := seen[key]
	for _, k := range slices.Backward(retained[max(len(retained)-maxLookback, 0):]) {
		overlaps, hasOtherScope := s.Start < k.End || s.Start == k.Start, s.Scope != k.Scope
		if s.CallID != "" && k.CallID != "" {
			if s.CallID == k.CallID && (overlaps || hasOtherScope) {
				return k
			}
		} else if overlaps && hasOtherScope && bytes.Equal(s.Args, k.Args) {
			return k
		}
	}
	seen[key] = append(retained, s)
	return nil
}

// frameworkScopes are the prefixes of the instrumentation scopes of frameworks that execute every
// tool themselves, and emit a span for each. A tool request without a span is then not a call: they
// use such requests for structured output and handoffs.
var frameworkScopes = []string{
	"pydantic-ai", "strands.", "gcp.vertex.agent",
	"openinference.instrumentation.langchain", "openinference.instrumentation.openai_agents", "openinference.instrumentation.google_adk",
	"opentelemetry.instrumentation.langchain", "opentelemetry.instrumentation.openai_agents",
}

func isFrameworkScope(scope string) bool {
	return slices.ContainsFunc(frameworkScopes, func(prefix string) bool { return strings.HasPrefix(scope, prefix) })
}

func (t *tree) findAgentScopes() map[string]bool {
	scopes := map[string]bool{}
	for i := range t.spans {
		if t.spans[i].Role == Agent || isFrameworkScope(t.spans[i].Scope) {
			scopes[t.spans[i].Scope] = true
		}
	}
	return scopes
}

// provesNoCalls reports whether a trace without tool spans proves that no tool was called. That requires a declaration,
// or an agent span with model spans that each come from the agent's instrumentation or have a finish reason. A model
// span or an agent span alone is insufficient.
func (t *tree) provesNoCalls() bool {
	if t.findUnrecordedRequest() != "" {
		return false
	}
	agentScopes, modelCount, allObserved := t.findAgentScopes(), 0, true
	for i := range t.spans {
		s := &t.spans[i]
		if s.Attributes[AttrToolCalls] == "recorded" {
			return true
		}
		if s.Role == Model && (s.Finished || agentScopes[s.Scope]) {
			modelCount++
		} else if s.Role == Model && !s.Event && !s.Failed && (s.Usage == nil || s.Usage.Output == nil || *s.Usage.Output > 0) {
			allObserved = false
		}
	}
	return len(agentScopes) > 0 && modelCount > 0 && allObserved
}

// findUnrecordedRequest describes a tool that a model requested and that has no span, or returns "".
func (t *tree) findUnrecordedRequest() string {
	tools, hasFramework := map[string]bool{}, false
	for i := range t.spans {
		s := &t.spans[i]
		if s.Role == Tool {
			tools[s.Name] = true
		}
		hasFramework = hasFramework || (s.Role == Agent || s.Role == Tool) && isFrameworkScope(s.Scope)
		if s.Attributes[AttrToolCalls] == "recorded" {
			return ""
		}
	}
	for i := range t.spans {
		s := &t.spans[i]
		if !s.RequestsTools || hasFramework && (isFrameworkScope(s.Scope) || len(tools) > 0) {
			continue
		}
		if len(tools) == 0 {
			return "the model asked for a tool, but no span records a tool call; instrument the tools too"
		}
		for _, requested := range s.RequestedTools {
			if !containsTool(tools, requested) {
				return fmt.Sprintf("the model asked for tool %q, but no span records a call of it; instrument that tool, or set the attribute %s%s=recorded if it was not called", requested, attributePrefix, AttrToolCalls)
			}
		}
	}
	return ""
}

// containsTool also accepts a server prefix on the requested name, as in mcp__shop__refund.
func containsTool(tools map[string]bool, requested string) bool {
	for i, c := range requested {
		if strings.ContainsRune("_-./:", c) && tools[requested[i+1:]] {
			return true
		}
	}
	return tools[requested]
}

// listRequestedTools returns the tool names in an attribute for which [isToolRequest] is true.
func listRequestedTools(key string, v pcommon.Value) (names []string) {
	addName := func(value jsontext.Value) {
		if tool := jsonscan.ToText(value); value.Kind() == '"' && tool != "" {
			names = append(names, sanitizeName(tool))
		}
	}
	switch {
	case key == "gen_ai.output.messages":
		for _, message := range jsonscan.Split([]byte(v.AsString())) {
			for _, part := range jsonscan.Split(jsonscan.Split(message.Value).Get("parts")) {
				if members := jsonscan.Split(part.Value); jsonscan.ToText(members.Get("type")) == "tool_call" {
					addName(members.Get("name"))
				}
			}
		}
	case key == "ai.response.toolCalls":
		for _, call := range jsonscan.Split([]byte(v.AsString())) {
			addName(jsonscan.Split(call.Value).Get("toolName"))
		}
	case key == "llm.function_call":
		addName(jsonscan.Split([]byte(v.AsString())).Get("name"))
	case strings.HasSuffix(key, ".name") || strings.HasSuffix(key, "_name"):
		return []string{sanitizeName(v.AsString())}
	}
	return names
}
