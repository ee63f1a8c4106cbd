package otlp

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/evigate/evigate/internal/jsonscan"
)

// field is a span property for which instrumentations use different attribute names.
type field uint8

const (
	fOperation field = iota
	fAgent
	fAgentVersion
	fConversation
	fModel
	fResponseID
	fFinish
	fInput
	fOutput
	fTotal
	fCached
	fCacheWrite
	fRunInput
	fRunOutput
	fCost
	fTool
	fToolID
	fToolArgs
	fToolOutput
	fToolStatus
	fPrompt
	fReply
	fAnyInput
	fAnyOutput
	fErrorType
	fPeer
	fHTTPStatus
	fieldCount
)

// fieldAliases lists each field's attribute names, preferred first. If a span has several, only the preferred one is used.
var fieldAliases = [fieldCount][]string{
	fOperation:    {"gen_ai.operation.name", "openinference.span.kind", "ai.operationId", "traceloop.span.kind", "llm.request.type", "mcp.method.name"},
	fAgent:        {"gen_ai.agent.name", "gen_ai.workflow.name", "agent.name", "agent_name", "graph.node.id", "ai.telemetry.functionId"},
	fAgentVersion: {"gen_ai.agent.version"},
	fConversation: {"gen_ai.conversation.id", "session.id"},
	fModel: {
		"gen_ai.response.model", "llm.response.model_name", "llm.model_name", "ai.response.model",
		"gen_ai.request.model", "llm.request.model_name", "ai.model.id", "embedding.model_name",
	},
	fResponseID: {"gen_ai.response.id", "ai.response.id"},
	fFinish:     {"gen_ai.response.finish_reasons", "ai.response.finishReason", "llm.finish_reason", "gen_ai.completion.0.finish_reason"},
	fInput:      {"gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt", "ai.usage.inputTokens", "ai.usage.promptTokens", "ai.usage.tokens"},
	fOutput:     {"gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion", "ai.usage.outputTokens", "ai.usage.completionTokens"},
	fTotal:      {"gen_ai.usage.total_tokens", "llm.usage.total_tokens", "llm.token_count.total", "ai.usage.totalTokens"},
	fCached: {
		"gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_read_input_tokens", "gen_ai.usage.details.cache_read_tokens",
		"llm.token_count.prompt_details.cache_read", "ai.usage.inputTokenDetails.cacheReadTokens", "ai.usage.cachedInputTokens",
	},
	fCacheWrite: {
		"gen_ai.usage.cache_write.input_tokens", "gen_ai.usage.cache_creation.input_tokens", "gen_ai.usage.cache_write_input_tokens",
		"gen_ai.usage.cache_creation_input_tokens", "gen_ai.usage.details.cache_write_tokens",
		"llm.token_count.prompt_details.cache_write", "ai.usage.inputTokenDetails.cacheWriteTokens",
	},
	fRunInput:   {"gen_ai.aggregated_usage.input_tokens"},
	fRunOutput:  {"gen_ai.aggregated_usage.output_tokens"},
	fCost:       {"operation.cost", "llm.cost.total", "gen_ai.usage.cost"},
	fTool:       {"gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name"},
	fToolID:     {"gen_ai.tool.call.id", "ai.toolCall.id", "tool.id", "tool_call.id"},
	fToolArgs:   {"gen_ai.tool.call.arguments", "gcp.vertex.agent.tool_call_args", "ai.toolCall.args", "ai.toolCall.input", "tool_arguments"},
	fToolOutput: {"gen_ai.tool.call.result", "gcp.vertex.agent.tool_response", "ai.toolCall.result", "ai.toolCall.output", "tool_response"},
	fToolStatus: {"gen_ai.tool.status"},
	fPrompt:     {"gen_ai.input.messages", "ai.prompt.messages", "ai.prompt", "gen_ai.prompt", "gcp.vertex.agent.llm_request"},
	fReply: {
		"final_result", "ai.response.text", "ai.response.object", "gen_ai.output.messages", "llm.output_messages.0.message.content",
		"llm.output_messages.0.message.contents.0.message_content.text",
		"gen_ai.completion.0.content", "gen_ai.completion", "gcp.vertex.agent.llm_response",
	},
	fAnyInput:   {"input.value", "traceloop.entity.input"},
	fAnyOutput:  {"output.value", "traceloop.entity.output"},
	fErrorType:  {"error.type"},
	fPeer:       {"server.address", "net.peer.name", "gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system", "ai.model.provider"},
	fHTTPStatus: {"http.response.status_code", "http.status_code"},
}

type alias struct {
	field field
	rank  uint8 // from 1; lower is preferred
}

var getAliasIndex = sync.OnceValue(func() map[string]alias {
	m := map[string]alias{}
	for f, names := range fieldAliases {
		for i, name := range names {
			m[name] = alias{field(f), uint8(i + 1)}
		}
	}
	return m
})

// parseRole converts the value of fOperation to a role. Span names are not used, since they differ between frameworks.
func parseRole(operation string) (role Role, known bool) {
	switch strings.ToLower(operation) {
	case "execute_tool", "tool", "ai.toolcall", "tools/call":
		return Tool, true
	case "chat", "generate_content", "text_completion", "completion", "embeddings", "embedding", "llm",
		"rerank", "decide", "extract", "ai.generatespeech", "ai.transcribe", "ai.streamtranscribe":
		return Model, true
	case "invoke_agent", "invoke_workflow", "agent", "workflow",
		"ai.generatetext", "ai.streamtext", "ai.generateobject", "ai.streamobject", "ai.workflowagent.stream":
		return Agent, true
	case "":
		return Other, false
	}
	if strings.HasPrefix(operation, "ai.") && strings.Contains(operation, ".do") { // ai.generateText.doGenerate
		return Model, true
	}
	return Other, true
}

// isToolRequest reports whether an attribute of a model span shows that the reply requested a tool. The finish reason is
// insufficient: some providers report "stop" or "completed" in that case.
func isToolRequest(key string, v pcommon.Value) bool {
	switch {
	case key == "gen_ai.output.messages":
		return strings.Contains(v.AsString(), `"tool_call"`)
	case key == "ai.response.toolCalls" || key == "llm.function_call":
		return strings.Contains(v.AsString(), "{")
	case strings.HasPrefix(key, "llm.output_") || strings.HasPrefix(key, "gen_ai.completion."):
		return strings.Contains(key, ".tool_calls.") || strings.Contains(key, ".function_call")
	}
	return false
}

// fieldValues contains the best-ranked attribute value of each field of one span.
type fieldValues struct {
	value [fieldCount]pcommon.Value
	rank  [fieldCount]uint8
}

func (f *fieldValues) setIfPreferred(s alias, v pcommon.Value) {
	if v.Type() != pcommon.ValueTypeEmpty && (f.rank[s.field] == 0 || s.rank < f.rank[s.field]) {
		f.value[s.field], f.rank[s.field] = v, s.rank
	}
}

func (f *fieldValues) hasField(k field) bool { return f.rank[k] != 0 }

func (f *fieldValues) getString(keys ...field) string {
	for _, k := range keys {
		if f.hasField(k) {
			return f.value[k].AsString()
		}
	}
	return ""
}

func (f *fieldValues) getAmount(k field, limit float64) *float64 {
	if !f.hasField(k) {
		return nil
	}
	if x, ok := parseNumber(f.value[k]); ok && x >= 0 && x <= limit {
		return &x
	}
	return nil
}

// maxTokens limits one call's token count, so that sums remain below bounds.MaxCount.
const maxTokens = 1 << 36

func (f *fieldValues) getCount(k field) *int {
	if x := f.getAmount(k, maxTokens); x != nil {
		return new(int(*x))
	}
	return nil
}

// parseNumber converts an integer, double or numeric string, all of which exporters send.
func parseNumber(v pcommon.Value) (float64, bool) {
	var x float64
	switch v.Type() {
	case pcommon.ValueTypeInt:
		x = float64(v.Int())
	case pcommon.ValueTypeDouble:
		x = v.Double()
	case pcommon.ValueTypeStr:
		var err error
		x, err = strconv.ParseFloat(strings.TrimSpace(v.Str()), 64)
		if err != nil {
			return 0, false
		}
	default:
		return 0, false
	}
	return x, !math.IsNaN(x) && !math.IsInf(x, 0)
}

// findLastMessage returns the text of the last message of role in attribute, which is plain text or JSON
// in an instrumentation's message format. Other JSON is returned unchanged. The JSON may be truncated,
// since SDKs limit the length of attributes.
func findLastMessage(attribute, role string) string {
	attribute = sanitizeUTF8(attribute)
	if !strings.HasPrefix(attribute, "[") && !strings.HasPrefix(attribute, "{") {
		return attribute
	}
	if text, ok := extractMessageText([]byte(attribute), role, 0); ok {
		return text
	}
	return attribute
}

// extractMessageText returns false if v is not a message, a message part, or an array of either.
func extractMessageText(v jsontext.Value, role string, depth int) (string, bool) {
	switch kind := v.Kind(); {
	case kind == '"':
		return jsonscan.ToText(v), depth > 0
	case depth > 8:
		return "", false
	case kind == '[':
		return extractArrayText(jsonscan.Split(v), role, depth)
	}
	members := jsonscan.Split(v)
	speaker, partType := members.Get("role"), members.Get("type")
	if name := jsonscan.ToText(speaker); speaker != nil && name != role && (role != "assistant" || name != "model") {
		return "", true
	}
	if name := jsonscan.ToText(partType); partType != nil && depth > 0 && !strings.HasSuffix(name, "text") && name != "message" {
		return "", true // a tool call, an image or reasoning
	}
	for _, key := range []string{"messages", "contents", "choices", "message", "parts", "content", "text", "prompt"} {
		inner := members.Get(key)
		// A top-level {"message": "…"} is an agent's structured reply, not an envelope.
		if inner != nil && (depth > 0 || inner.Kind() == '{' || inner.Kind() == '[' || speaker != nil || key == "content" && len(members) == 1 || key == "prompt") {
			text, _ := extractMessageText(inner, role, depth+1)
			return text, true
		}
	}
	return "", depth > 0 && slices.ContainsFunc([]string{"toolUse", "toolResult", "function_call", "function_response"},
		func(key string) bool { return members.Get(key) != nil })
}

// extractArrayText joins the parts of one message, or returns the last of several messages.
func extractArrayText(items jsonscan.Object[jsontext.Value], role string, depth int) (string, bool) {
	var parts []string
	found := false
	for _, item := range slices.Backward(items) {
		if item.Value.Kind() != '{' && depth == 0 {
			return "", false
		}
		text, ok := extractMessageText(item.Value, role, depth+1)
		found = found || ok
		if text == "" {
			continue
		}
		if jsonscan.Split(item.Value).Get("role") != nil {
			return text, true
		}
		parts = append(parts, text)
	}
	slices.Reverse(parts)
	return strings.Join(parts, "\n"), found
}
