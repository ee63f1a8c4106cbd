// Package otlp interprets OpenTelemetry data as evidence. A [Reader] converts each span or log event of any supported
// convention to a [Span]. [SummarizeTrace] aggregates the spans of one trace, and counts every token and tool call once.
package otlp

import (
	"encoding/json"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/evigate/evigate/evidence"
)

// Role is the kind of agent operation that a span represents.
type Role uint8

// The roles. Most spans of a real trace are Other: HTTP clients, queues and the like.
const (
	Other Role = iota
	Agent
	Model
	Tool
)

// Span is the retained data of one span or log event. The server stores it as JSON, so the tags are part of the database
// schema.
type Span struct {
	Trace pcommon.TraceID `json:"-"`
	// ID and Parent are span IDs. An event's ID is a hash of its content, for deduplication, and its Parent is the span that
	// it belongs to.
	ID     uint64 `json:"i"`
	Parent uint64 `json:"p,omitzero"`
	Event  bool   `json:"ev,omitzero"`
	// Remote marks a span whose parent is in another process.
	Remote bool `json:"rm,omitzero"`

	Role  Role   `json:"r,omitzero"`
	Name  string `json:"n,omitzero"` // the tool's name on a tool span
	Scope string `json:"sc,omitzero"`
	Start int64  `json:"s,omitzero"` // Unix nanoseconds
	End   int64  `json:"e,omitzero"`

	Failed bool `json:"f,omitzero"`
	// Error is the error type and message.
	Error string `json:"er,omitzero"`
	// Peer is the host or provider that the span called, and HTTPStatus the status of its response.
	Peer       string `json:"pe,omitzero"`
	HTTPStatus int    `json:"h,omitzero"`

	Service      string `json:"sv,omitzero"`
	Version      string `json:"v,omitzero"`
	Agent        string `json:"a,omitzero"`
	Conversation string `json:"c,omitzero"`

	// CallID is a model's response ID or a tool's call ID. On an event it identifies the evaluated response.
	CallID        string          `json:"id,omitzero"`
	Usage         *evidence.Usage `json:"u,omitzero"`
	USD           *float64        `json:"usd,omitzero"`
	RequestsTools bool            `json:"w,omitzero"`
	Args          json.RawMessage `json:"ar,omitzero"`
	// Finished marks a model span with a finish reason. RequestedTools names the tools in its reply.
	Finished       bool     `json:"fi,omitzero"`
	RequestedTools []string `json:"rt,omitzero"`

	// Prompt and Reply are set only with [Reader.Content]. A tool's Reply is its output.
	Prompt string `json:"pr,omitzero"`
	Reply  string `json:"re,omitzero"`

	Evaluations []Evaluation `json:"es,omitzero"`
	// Attributes contains the evigate.* attributes, without the prefix, and those set through [Reader.Aliases].
	Attributes map[string]string `json:"x,omitzero"`
}

// Evaluation is one gen_ai.evaluation.result event.
type Evaluation struct {
	Name   string   `json:"n"`
	Score  *float64 `json:"s,omitzero"`
	Label  string   `json:"l,omitzero"`
	Reason string   `json:"r,omitzero"`
	// Error is set if the evaluator failed.
	Error string `json:"e,omitzero"`
}

// IsAgentSpan reports whether s has an agent role, usage, an evaluation, or a declared task, claim or status.
func (s *Span) IsAgentSpan() bool {
	return s.Role != Other || s.Usage != nil || len(s.Evaluations) > 0 || s.Attributes[AttrTask] != "" ||
		s.Attributes[AttrClaim] != "" || s.Attributes[AttrStatus] != ""
}

// The attributes that an agent can declare, without their prefix "evigate.". There is none for an outcome or an effect,
// since an agent must not grade itself.
const (
	AttrAgent      = "agent"
	AttrVariant    = "variant"
	AttrTask       = "task"
	AttrTrial      = "trial"
	AttrKey        = "key"
	AttrInput      = "input"
	AttrClaim      = "claim"
	AttrStatus     = "status"
	AttrTagPrefix  = "tag."  // followed by the tag's name
	AttrWaitPrefix = "wait." // followed by owner, decision, deadline or resume

	// FactToolCalls, with the value "recorded", declares that every tool call has a span.
	AttrToolCalls = "tool_calls"

	// AttrIdempotencyKey is an attribute of a tool span.
	AttrIdempotencyKey = "idempotency_key"
)
