// Package wire defines provider-independent model requests and responses, and the interface of the codecs that
// translate them. A codec performs no I/O and applies no policy.
package wire

import (
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/bounds"
	"github.com/evigate/evigate/internal/llm/usage"
)

// Codec translates between this package's types and the HTTP API of one provider.
type Codec interface {
	// ResolvePath returns the completion endpoint for the path of a base URL, which has no trailing slash.
	ResolvePath(basePath string) string
	// EncodeRequest returns the fields of the JSON body, and adds the headers that the API requires to header.
	EncodeRequest(r Request, header http.Header) map[string]any
	// DecodeResponse parses the body of a 2xx response. After an error, Model and Usage are still set if body has them.
	DecodeResponse(body []byte) (Response, error)
}

// Request is one request for a completion.
type Request struct {
	Model     string
	MaxTokens int
	System    string
	// Messages have the roles user and assistant, and start and end with user.
	Messages []evidence.Message
	// Schema is the JSON Schema of the reply, or nil for unstructured output.
	Schema json.RawMessage
}

// Response is one completion.
type Response struct {
	Text string
	// Model is the name that the server reported, which may be more specific than the requested one.
	Model string
	// Usage is nil if the server reported no valid token counts.
	Usage *evidence.Usage
	Stop  StopReason
	// StopDetail is the explanation of a refusal, or the provider's own value for [StopOther].
	StopDetail string
}

// StopReason is why a model stopped generating.
type StopReason int

// The stop reasons.
const (
	StopOther StopReason = iota
	StopComplete
	StopTokenLimit
	StopRefusal
)

// Envelope contains the response fields that the providers share.
type Envelope struct {
	Model string          `json:"model"`
	Error *APIError       `json:"error"`
	Usage json.RawMessage `json:"usage"`
}

// BuildResponse returns a Response with the model and usage of e, and the error that e reports.
func (e *Envelope) BuildResponse() (Response, error) {
	response := Response{Model: e.Model}
	if u, err := usage.Parse(e.Usage); err == nil && u.Input != nil && u.Output != nil && max(*u.Input, *u.Output) <= bounds.MaxIndex {
		response.Usage = &u
	}
	if e.Error != nil {
		return response, fmt.Errorf("the server reports an error: %s", e.Error.Message)
	}
	return response, nil
}

// APIError is the error object in a response body.
type APIError struct {
	Message string `json:"message"`
	Type    string `json:"type"`
	Code    any    `json:"code"`
	Details struct {
		Code string `json:"error_code"`
	} `json:"details"`
}

// UnmarshalJSON also accepts a plain string, which some compatible servers send.
func (e *APIError) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, &e.Message) != nil {
		type errorFields APIError
		_ = json.Unmarshal(data, (*errorFields)(e)) // a field of the wrong type does not affect the others
	}
	return nil
}
