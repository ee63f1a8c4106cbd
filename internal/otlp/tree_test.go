package otlp

import "testing"

func TestToolCallRecordingIsDetected(t *testing.T) {
	const finishReasons, outputMessages = "gen_ai.response.finish_reasons", "gen_ai.output.messages"
	const requests = `[{"role":"assistant","parts":[{"type":"text"},{"type":"tool_call","name":"mcp__shop__find"},{"type":"tool_call","name":"pay"}]}]`
	agentSpan := testSpan{id: 1, scope: "app", attrs: newAgentAttributes()}
	requestSpan := testSpan{id: 2, parent: 1, attrs: newChatAttributes(5, 1, outputMessages, requests)}
	for _, c := range []struct {
		name                 string
		recorded, incomplete bool
		spans                []testSpan
	}{
		{"unrelated span", false, false, []testSpan{{id: 1}}},
		{"agent span only", false, false, []testSpan{agentSpan}},
		{"model span only", false, false, []testSpan{{id: 1, attrs: newChatAttributes(5, 1, finishReasons, []any{"stop"})}}},
		{"framework model span", true, false, []testSpan{{id: 1, scope: "openinference.instrumentation.langchain", attrs: newChatAttributes(5, 1)}}},
		{"declaration", true, false, []testSpan{{id: 1, attrs: attrs{"evigate.tool_calls": "recorded"}}}},
		{"one instrumentation", true, false, []testSpan{agentSpan, {id: 2, parent: 1, scope: "app", attrs: newChatAttributes(5, 1)}}},
		{"client span without finish reason", false, false, []testSpan{agentSpan, {id: 2, parent: 1, scope: "openai", attrs: newChatAttributes(5, 1)}}},
		{"client span with finish reason", true, false, []testSpan{agentSpan, {id: 2, parent: 1, scope: "openai", attrs: newChatAttributes(5, 1, finishReasons, []any{"stop"})}}},
		{"request in an unknown framework", false, false, []testSpan{agentSpan, {id: 2, parent: 1, scope: "app", attrs: newChatAttributes(5, 1, finishReasons, []any{"tool_calls"})}}},
		{"one of two requests has a span", true, true, []testSpan{agentSpan, requestSpan, {id: 3, parent: 1, attrs: newToolAttributes("find")}}},
		{"both requests have spans", true, false, []testSpan{agentSpan, requestSpan, {id: 3, parent: 1, attrs: newToolAttributes("find")}, {id: 4, parent: 1, attrs: newToolAttributes("pay")}}},
	} {
		record := summarizeTestSpans(c.spans...).BuildRecord()
		if (record.ToolCalls != nil) != c.recorded || (len(record.Rules) > 0) != c.incomplete {
			t.Errorf("%s: expected recorded %v and incomplete %v, got calls %#v and rules %v", c.name, c.recorded, c.incomplete, record.ToolCalls, record.Rules)
		}
	}
}
