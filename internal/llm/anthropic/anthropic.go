// Package anthropic is the codec of the Anthropic Messages API.
package anthropic

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/evigate/evigate/internal/llm/wire"
)

const apiVersion = "2026-10-21"

// Codec implements [wire.Codec].
type Codec struct{}

type textBlock struct {
	Type string `json:"type"`
	Text string `json:"text"`
}

// ResolvePath adds /v1 unless basePath has that segment.
func (Codec) ResolvePath(basePath string) string {
	const route = "/messages"
	basePath = strings.TrimSuffix(basePath, route)
	if !strings.Contains(basePath+"/", "/v1/") {
		basePath += "/v1"
	}
	return basePath + route
}

// EncodeRequest sends each message as one text block.
func (Codec) EncodeRequest(r wire.Request, header http.Header) map[string]any {
	header.Set("Anthropic-Version", apiVersion)
	messages := make([]map[string]any, len(r.Messages))
	for i, m := range r.Messages {
		messages[i] = map[string]any{"role": m.Role, "content": []textBlock{{"text", m.Content}}}
	}
	fields := map[string]any{"model": r.Model, "system": []textBlock{{"text", r.System}}, "messages": messages, "max_tokens": r.MaxTokens}
	if r.Schema != nil {
		fields["output_config"] = map[string]any{"format": map[string]any{"type": "json_schema", "schema": r.Schema}}
	}
	return fields
}

// DecodeResponse concatenates the text blocks, and ignores blocks of other types.
func (Codec) DecodeResponse(body []byte) (wire.Response, error) {
	var parsed struct {
		wire.Envelope
		Content     []textBlock `json:"content"`
		StopReason  string      `json:"stop_reason"`
		StopDetails struct {
			Explanation string `json:"explanation"`
		} `json:"stop_details"`
	}
	if err := json.Unmarshal(body, &parsed); err != nil {
		return wire.Response{}, fmt.Errorf("the response is not a message: %w", err)
	}
	response, err := parsed.BuildResponse()
	var text strings.Builder
	for _, block := range parsed.Content {
		if block.Type == "text" {
			text.WriteString(block.Text)
		}
	}
	response.Text = text.String()
	switch parsed.StopReason {
	case "end_turn", "stop_sequence":
		response.Stop = wire.StopComplete
	case "max_tokens", "model_context_window_exceeded":
		response.Stop = wire.StopTokenLimit
	case "refusal":
		response.Stop, response.StopDetail = wire.StopRefusal, parsed.StopDetails.Explanation
	default:
		response.StopDetail = parsed.StopReason
	}
	return response, err
}
