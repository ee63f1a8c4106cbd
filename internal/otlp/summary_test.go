package otlp

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"pgregory.net/rapid"

	"github.com/evigate/evigate/evidence"
)

type attrs = map[string]any

// testSpan describes a test span. Times are in milliseconds, and default to an interval derived from id.
type testSpan struct {
	id, parent, start, end uint64
	scope                  string
	failed                 bool
	attrs                  attrs
}

func buildTraces(spans ...testSpan) ptrace.Traces {
	td := ptrace.NewTraces()
	rs := td.ResourceSpans().AppendEmpty()
	for _, m := range spans {
		ss := rs.ScopeSpans().AppendEmpty()
		ss.Scope().SetName(m.scope)
		s := ss.Spans().AppendEmpty()
		s.SetTraceID(pcommon.TraceID{1})
		s.SetSpanID(pcommon.SpanID(binary.BigEndian.AppendUint64(nil, m.id)))
		s.SetParentSpanID(pcommon.SpanID(binary.BigEndian.AppendUint64(nil, m.parent)))
		if m.start == 0 {
			m.start, m.end = m.id*10, m.id*10+5
		}
		s.SetStartTimestamp(pcommon.Timestamp(m.start * 1e6))
		s.SetEndTimestamp(pcommon.Timestamp(m.end * 1e6))
		if m.failed {
			s.Status().SetCode(ptrace.StatusCodeError)
		}
		if err := s.Attributes().FromRaw(m.attrs); err != nil {
			panic(err)
		}
	}
	return td
}

func summarizeTestSpans(spans ...testSpan) *Summary {
	var b Batch
	(&Reader{Content: true}).ReadTraces(buildTraces(spans...), &b)
	return SummarizeTrace(SortAndDedupSpans(b.Spans))
}

func newChatAttributes(in, out int, more ...any) attrs {
	return addAttributes(attrs{"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": in, "gen_ai.usage.output_tokens": out}, more)
}

func newToolAttributes(name string, more ...any) attrs {
	return addAttributes(attrs{"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}, more)
}

func newAgentAttributes(more ...any) attrs {
	return addAttributes(attrs{"gen_ai.operation.name": "invoke_agent"}, more)
}

func addAttributes(a attrs, pairs []any) attrs {
	for pair := range slices.Chunk(pairs, 2) {
		a[pair[0].(string)] = pair[1]
	}
	return a
}

// formatSummary formats the usage, calls and cost of s.
func formatSummary(s *Summary) string {
	var parts []string
	for _, u := range s.Usage {
		if u.Input == nil {
			parts = append(parts, "?")
			continue
		}
		parts = append(parts, fmt.Sprintf("%d/%d/%d", *u.Input, u.Cached, derefCount(u.Output)))
	}
	for _, c := range s.Calls {
		parts = append(parts, fmt.Sprintf("%s(%s)%s", c.Name, c.Args, c.Result))
	}
	if s.Calls == nil {
		parts = append(parts, "calls unknown")
	}
	if s.Cost != nil {
		parts = append(parts, fmt.Sprintf("$%v", s.Cost.USD))
	}
	return strings.Join(parts, " ")
}

func TestTokensAndCallsAreCountedOnce(t *testing.T) {
	const callID, responseID, args = "gen_ai.tool.call.id", "gen_ai.response.id", "gen_ai.tool.call.arguments"
	for _, c := range []struct {
		name, expected string
		spans          []testSpan
	}{
		{"a parent repeats its children", "100/0/1 200/0/2", []testSpan{
			{id: 1, attrs: newAgentAttributes("gen_ai.usage.input_tokens", 300)}, {id: 2, parent: 1, attrs: newChatAttributes(100, 1)},
			{id: 3, parent: 1}, {id: 4, parent: 3, attrs: newChatAttributes(200, 2)}}},
		{"old and new names", "5/0/1 calls unknown", []testSpan{{id: 1, attrs: newChatAttributes(5, 1, "gen_ai.usage.prompt_tokens", 5)}}},
		{"cached within input", "1000/800/1 calls unknown", []testSpan{{id: 1, attrs: newChatAttributes(1000, 1, "gen_ai.usage.cache_read.input_tokens", 800)}}},
		{"cached beside input", "1000/800/1 calls unknown", []testSpan{{id: 1, attrs: newChatAttributes(200, 1, "gen_ai.usage.cache_read_input_tokens", "800")}}},
		{"cached beside input, by the total", "1000/200/1 calls unknown", []testSpan{
			{id: 1, attrs: newChatAttributes(800, 1, "gen_ai.usage.cache_read_input_tokens", 200, "gen_ai.usage.total_tokens", 1001)}}},
		{"two instrumentations, one model call", "5/0/1 calls unknown", []testSpan{
			{id: 1, start: 1, end: 9, scope: "a", attrs: newChatAttributes(5, 1, responseID, "r")},
			{id: 2, start: 2, end: 8, scope: "b", attrs: attrs{"openinference.span.kind": "LLM", "llm.token_count.prompt": 5, "llm.token_count.completion": 1}}}},
		{"a scripted model repeats its id", "5/0/1 5/0/1 calls unknown", []testSpan{{id: 1, attrs: newChatAttributes(5, 1, responseID, "r")}, {id: 2, attrs: newChatAttributes(5, 1, responseID, "r")}}},
		{"a call without tokens leaves no cost", "5/0/1 ? calls unknown", []testSpan{
			{id: 1, attrs: newChatAttributes(5, 1, "operation.cost", 0.5)}, {id: 2, attrs: attrs{"gen_ai.operation.name": "chat"}}}},
		{"costs add up", "5/0/1 6/0/1 calls unknown $0.75", []testSpan{{id: 1, attrs: newChatAttributes(5, 1, "operation.cost", 0.5)}, {id: 2, attrs: newChatAttributes(6, 1, "llm.cost.total", 0.25)}}},
		{"the most tokens of a span", "68719476736/0/1 ? calls unknown", []testSpan{{id: 1, attrs: newChatAttributes(maxTokens, 1)}, {id: 2, attrs: newChatAttributes(maxTokens+1, 1)}}},
		{"a zero cost is no price", "5/0/1 calls unknown", []testSpan{{id: 1, attrs: newChatAttributes(5, 1, "operation.cost", 0)}}},
		{"an MCP span under the framework's", `pay({"a":1})ok`, []testSpan{
			{id: 1, attrs: newToolAttributes("pay", args, `{"a":1}`)}, {id: 2, parent: 1, attrs: attrs{"mcp.method.name": "tools/call", "gen_ai.tool.name": "pay"}}}},
		{"a retry inside the framework's span", "pay()error pay()ok", []testSpan{
			{id: 1, attrs: newToolAttributes("pay", callID, "c")}, {id: 2, parent: 1, failed: true, attrs: newToolAttributes("pay")}, {id: 3, parent: 1, attrs: newToolAttributes("pay")}}},
		{"a retry under one call id", "pay()ok pay()ok", []testSpan{{id: 1, attrs: newToolAttributes("pay", callID, "c")}, {id: 2, attrs: newToolAttributes("pay", callID, "c")}}},
		{"two instrumentations, one tool call", "pay()ok", []testSpan{
			{id: 1, scope: "a", attrs: newToolAttributes("pay", callID, "c")}, {id: 2, scope: "b", attrs: newToolAttributes("pay", callID, "c")}}},
		{"parallel calls", "pay()ok pay()ok", []testSpan{{id: 1, start: 1, end: 9, attrs: newToolAttributes("pay")}, {id: 2, start: 1, end: 9, attrs: newToolAttributes("pay")}}},
		{"tools that nothing records", "5/0/1 calls unknown", []testSpan{{id: 1, attrs: newChatAttributes(5, 1, "gen_ai.response.finish_reasons", []any{"tool_calls"})}}},
		{"tools that nothing records, under the user's own span", "5/0/1 calls unknown", []testSpan{
			{id: 1, scope: "app", attrs: newAgentAttributes()}, {id: 2, parent: 1, scope: "openai", attrs: newChatAttributes(5, 1, "gen_ai.response.finish_reasons", []any{"tool_calls"})}}},
		{"a framework's structured answer", "5/0/1", []testSpan{
			{id: 1, scope: "pydantic-ai", attrs: newAgentAttributes()}, {id: 2, parent: 1, scope: "pydantic-ai", attrs: newChatAttributes(5, 1, "gen_ai.response.finish_reasons", []any{"tool_call"})}}},
		{"a tool asked for with the reason stop", "5/0/1 calls unknown", []testSpan{{id: 1, attrs: newChatAttributes(5, 1, "gen_ai.response.finish_reasons", []any{"stop"},
			"gen_ai.output.messages", `[{"role":"assistant","parts":[{"type":"tool_call","name":"pay"}]}]`)}}},
		{"a tool asked for in the old way", "5/0/1 calls unknown", []testSpan{{id: 1, attrs: newChatAttributes(5, 1, "llm.finish_reason", "FUNCTION_CALL")}}},
		{"a tool asked for in Vercel's way", "5/0/1 calls unknown", []testSpan{{id: 1, attrs: newChatAttributes(5, 1, "ai.response.toolCalls", `[{"toolName":"pay"}]`)}}},
		{"a reranking is not free", "5/0/1 ? calls unknown", []testSpan{{id: 1, attrs: newChatAttributes(5, 1, "operation.cost", 0.5)}, {id: 2, attrs: attrs{"gen_ai.operation.name": "rerank"}}}},
		{"Vercel's ai", `7/0/2 find({"q":1})ok`, []testSpan{
			{id: 1, attrs: attrs{"ai.operationId": "ai.generateText", "ai.model.id": "m", "ai.usage.promptTokens": 7}},
			{id: 2, parent: 1, attrs: attrs{"ai.operationId": "ai.generateText.doGenerate", "ai.usage.promptTokens": 7, "ai.usage.completionTokens": 2}},
			{id: 3, parent: 1, attrs: attrs{"ai.operationId": "ai.toolCall", "ai.toolCall.name": "find", "ai.toolCall.args": `{"q":1}`}}}},
		{"parent IDs form a cycle", "5/0/1 calls unknown", []testSpan{{id: 1, parent: 2, attrs: newChatAttributes(5, 1)}, {id: 2, parent: 1, attrs: newChatAttributes(5, 1)}}},
	} {
		if got := formatSummary(summarizeTestSpans(c.spans...)); got != c.expected {
			t.Errorf("%s: got %q, expected %q", c.name, got, c.expected)
		}
	}
}

func TestSummaryIgnoresOrderAndDuplicates(t *testing.T) {
	kinds := []attrs{nil, newAgentAttributes(), newChatAttributes(3, 1), newChatAttributes(4, 2, "operation.cost", 0.1), newToolAttributes("a"), newToolAttributes("b", "gen_ai.tool.call.id", "c")}
	rapid.Check(t, func(t *rapid.T) {
		spans := make([]testSpan, rapid.IntRange(1, 12).Draw(t, "spans"))
		for i := range spans {
			start := rapid.Uint64Range(1, 5).Draw(t, "start")
			spans[i] = testSpan{
				id: uint64(i + 1), parent: rapid.Uint64Range(0, 13).Draw(t, "parent"), start: start, end: start + 2,
				scope: rapid.SampledFrom([]string{"a", "b"}).Draw(t, "scope"), attrs: rapid.SampledFrom(kinds).Draw(t, "kind"),
			}
		}
		expected, _ := json.Marshal(summarizeTestSpans(spans...))
		got, _ := json.Marshal(summarizeTestSpans(rapid.Permutation(slices.Concat(spans, spans)).Draw(t, "order")...))
		if string(got) != string(expected) {
			t.Fatalf("got %s, expected %s", got, expected)
		}
	})
}

func TestEvaluationVerdicts(t *testing.T) {
	for _, c := range []struct {
		expected    evidence.State
		evaluations []Evaluation
	}{
		{evidence.Verified, []Evaluation{{Score: new(1.0)}}},
		{evidence.Failed, []Evaluation{{Score: new(0.9)}}},
		{evidence.Verified, []Evaluation{{Score: new(0.9), Label: "Pass"}}},
		{evidence.Failed, []Evaluation{{Score: new(1.0), Label: "fail"}}},
		{evidence.Unavailable, []Evaluation{{Score: new(4.0)}}},
		{evidence.Unavailable, []Evaluation{{Label: "relevant"}}},
		{evidence.Unavailable, []Evaluation{{Score: new(1.0), Error: "timeout"}}},
		{evidence.Failed, []Evaluation{{Score: new(0.0)}, {Error: "timeout"}, {Score: new(1.0)}}},
	} {
		if got := (&Summary{Evaluations: c.evaluations}).BuildRecord().State(); got != c.expected {
			t.Errorf("%+v: got %s, expected %s", c.evaluations, got, c.expected)
		}
	}
}

func TestFindLastMessage(t *testing.T) {
	for attribute, expected := range map[string]string{
		`plain`: "plain",
		`[{"role":"assistant","parts":[{"type":"text","content":"a"},{"type":"tool_call","name":"x"},{"type":"text","content":"b"}]}]`: "a\nb",
		`[{"role":"assistant","content":"a"},{"role":"assistant","content":"b"},{"role":"user","content":"c"}]`:                        "b",
		`{"choices":[{"message":{"role":"assistant","content":"a"}}]}`:                                                                 "a",
		`{"content":{"parts":[{"text":"a"}],"role":"model"}}`:                                                                          "a",
		`[{"text":"a"},{"toolUse":{}}]`:                    "a",
		`{"message":"sent","id":7}`:                        `{"message":"sent","id":7}`,
		`[{"role":"assistant","content":"truncated te`:     "truncated te",
		`[{"role":"assistant","score":NaN,"content":"a"}]`: "a",
		`[1, 2]`: `[1, 2]`,
	} {
		if got := findLastMessage(attribute, "assistant"); got != expected {
			t.Errorf("%s: got %q, expected %q", attribute, got, expected)
		}
	}
}
