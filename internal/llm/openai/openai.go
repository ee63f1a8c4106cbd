// Package openai is the codec of the OpenAI Chat Completions API and of compatible servers.
package openai

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/llm/wire"
)

// Codec implements [wire.Codec].
type Codec struct{}

// ResolvePath adds /v1 only to an empty basePath, because compatible servers use other prefixes.
func (Codec) ResolvePath(basePath string) string {
	const route = "/chat/completions"
	return cmp.Or(strings.TrimSuffix(basePath, route), "/v1") + route
}

// EncodeRequest sends r.System as the first message.
func (Codec) EncodeRequest(r wire.Request, _ http.Header) map[string]any {
	fields := map[string]any{
		"model":                 r.Model,
		"messages":              append([]evidence.Message{{Role: "system", Content: r.System}}, r.Messages...),
		"max_completion_tokens": r.MaxTokens,
	}
	if r.Schema != nil {
		fields["response_format"] = map[string]any{
			"type":        "json_schema",
			"json_schema": map[string]any{"name": "reply", "strict": true, "schema": r.Schema},
		}
	}
	return fields
}

// DecodeResponse requires exactly one choice.
func (Codec) DecodeResponse(body []byte) (wire.Response, error) {
	var parsed struct {
		wire.Envelope
		Choices []struct {
			FinishReason string `json:"finish_reason"`
			Message      struct {
				Content string `json:"content"`
				Refusal string `json:"refusal"`
			} `json:"message"`
		} `json:"choices"`
	}
	if err := json.Unmarshal(body, &parsed); err != nil {
		return wire.Response{}, fmt.Errorf("the response is not a chat completion: %w", err)
	}
	response, err := parsed.BuildResponse()
	if err != nil {
		return response, err
	}
	if len(parsed.Choices) != 1 {
		return response, fmt.Errorf("the response has %d choices, expected 1; check api and url", len(parsed.Choices))
	}
	choice := parsed.Choices[0]
	response.Text = choice.Message.Content
	switch reason := choice.FinishReason; {
	case choice.Message.Refusal != "" || reason == "content_filter":
		response.Stop, response.StopDetail = wire.StopRefusal, cmp.Or(choice.Message.Refusal, "a content filter stopped the reply")
	case reason == "stop" || reason == "eos" || reason == "": // some compatible servers send the last two
		response.Stop = wire.StopComplete
	case reason == "length":
		response.Stop = wire.StopTokenLimit
	default:
		response.StopDetail = reason
	}
	return response, nil
}
