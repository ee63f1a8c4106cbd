package usage

import (
	"errors"
	"testing"
)

func TestParseProviderFormats(t *testing.T) {
	// Each object describes 1000 input tokens, of which 800 were cached, and 50 output tokens, of which 30 were reasoning.
	for name, data := range map[string]string{
		"evigate":            `{"model": "m", "input": 1000, "cached": 800, "output": 50}`,
		"OpenAI chat":        `{"prompt_tokens": 1000, "completion_tokens": 50, "total_tokens": 1050, "prompt_tokens_details": {"cached_tokens": 800, "audio_tokens": 0}, "completion_tokens_details": {"reasoning_tokens": 30}}`,
		"OpenAI Responses":   `{"input_tokens": 1000, "output_tokens": 50, "input_tokens_details": {"cached_tokens": 800}, "output_tokens_details": {"reasoning_tokens": 30}}`,
		"reasoning in total": `{"prompt_tokens": 1000, "completion_tokens": 20, "total_tokens": 1050, "prompt_tokens_details": {"cached_tokens": 800}}`,
		"extra server keys":  `{"prompt_tokens": 1000, "completion_tokens": 50, "total_tokens": 1050, "prompt_tokens_details": {"cached_tokens": 800}, "queue_time": 0.1}`,
		"LiteLLM":            `{"prompt_tokens": 1000, "completion_tokens": 50, "cache_read_input_tokens": 800, "prompt_tokens_details": {"cached_tokens": 800}}`,
		"Anthropic":          `{"input_tokens": 150, "cache_read_input_tokens": 800, "cache_creation_input_tokens": 50, "cache_creation": {"ephemeral_5m_input_tokens": 50}, "output_tokens": 50, "service_tier": "standard", "server_tool_use": null}`,
		"Bedrock":            `{"inputTokens": 200, "cacheReadInputTokens": 800, "cacheWriteInputTokens": 0, "outputTokens": 50, "totalTokens": 1050}`,
		"Gemini":             `{"promptTokenCount": 900, "toolUsePromptTokenCount": 100, "cachedContentTokenCount": 800, "candidatesTokenCount": 20, "thoughtsTokenCount": 30, "promptTokensDetails": [{"modality": "TEXT", "tokenCount": 900}]}`,
		"Gemini Python":      `{"prompt_token_count": 1000, "cached_content_token_count": 800, "candidates_token_count": null, "thoughts_token_count": 50, "total_token_count": 1050}`,
		"Vercel AI SDK 5":    `{"inputTokens": 1000, "cachedInputTokens": 800, "outputTokens": 20, "reasoningTokens": 30, "totalTokens": 1050}`,
		"Vercel AI SDK 6":    `{"inputTokens": 1000, "inputTokenDetails": {"noCacheTokens": 200, "cacheReadTokens": 800}, "outputTokens": 50, "outputTokenDetails": {"reasoningTokens": 30}, "raw": {"input_tokens": 200}}`,
		"LangChain":          `{"input_tokens": 1000, "output_tokens": 50, "total_tokens": 1050, "input_token_details": {"cache_read": 800}, "output_token_details": {"reasoning": 30}}`,
	} {
		u, err := Parse([]byte(data))
		if err != nil || u.Input == nil || u.Output == nil {
			t.Errorf("%s: got %+v, %v", name, u, err)
		} else if *u.Input != 1000 || u.Cached != 800 || *u.Output != 50 {
			t.Errorf("%s: got input %d, cached %d, output %d", name, *u.Input, u.Cached, *u.Output)
		}
	}
}

func TestParseReturnsNoCountsAfterError(t *testing.T) {
	for data, expectedUnknownKey := range map[string]bool{
		`{"model": "m", "tokens_in": 5, "tokens_out": 5}`:     true,
		`{"input": 0, "output": 0, "thinking_tokens": "900"}`: true,
		`{"input": 0, "output": 0, "tokens": {"in": 5}}`:      true,
		`{"input": -1, "output": 0}`:                          false,
		`{"input": 1.5, "output": 0}`:                         false,
		`{"input": "NaN", "output": 0}`:                       false,
		`5`:                                                   false,
	} {
		u, err := Parse([]byte(data))
		if _, unknownKey := errors.AsType[*UnknownKeyError](err); err == nil || unknownKey != expectedUnknownKey || u.Input != nil || u.Output != nil {
			t.Errorf("%s: got %+v, %v", data, u, err)
		}
	}
}
