package format

import (
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/jsonscan"
	"github.com/evigate/evigate/internal/problem"
)

// NormalizeArguments returns tool call arguments as JSON. It unwraps a string that contains a JSON object, as chat APIs
// send.
func NormalizeArguments(v jsontext.Value) []byte {
	if v.Kind() == '"' {
		if inner := jsontext.Value(jsonscan.ToText(v)); inner.Kind() == '{' {
			if args := jsonscan.Compact(inner); args != nil {
				return args
			}
		}
	}
	return jsonscan.Compact(v)
}

// Conversation collects a trial's tool calls, reply and transcript from its messages.
type Conversation struct {
	HasTranscript bool
	Calls         []evidence.ToolCall
	CallIDs       []string         // parallel to Calls
	PendingCalls  map[string][]int // indexes of the calls without a result, by ID
	messages      []evidence.Message
	Reply         *string
	Steps         int
}

// NewConversation returns an empty Conversation.
func (session *Session) NewConversation() *Conversation {
	return &Conversation{HasTranscript: session.Transcripts, Calls: []evidence.ToolCall{}, PendingCalls: map[string][]int{}}
}

// AddMessage adds a message. Each assistant message is a step, and the last non-blank one is the reply.
func (c *Conversation) AddMessage(role, content string) {
	if role == "assistant" {
		c.Steps++
		if strings.TrimSpace(content) != "" {
			c.Reply = &content
		}
	}
	c.AppendTranscript(role, "", content)
}

// AppendTranscript adds a message to the transcript only, if transcripts are enabled.
func (c *Conversation) AppendTranscript(role, name, content string) {
	if c.HasTranscript && content != "" {
		c.messages = append(c.messages, evidence.Message{Role: role, Name: name, Content: content})
	}
}

// AddCall adds a tool call of the agent.
func (c *Conversation) AddCall(id, name string, args []byte) {
	c.PendingCalls[id] = append(c.PendingCalls[id], len(c.Calls))
	c.Calls, c.CallIDs = append(c.Calls, evidence.ToolCall{Name: name, Args: args}), append(c.CallIDs, id)
	if c.HasTranscript {
		c.AppendTranscript("assistant", name, string(args))
	}
}

// AddResult sets the result of the oldest pending call with id. IDs are not unique in some logs.
func (c *Conversation) AddResult(id, output string, result evidence.CallResult) {
	pending := c.PendingCalls[id]
	if len(pending) == 0 {
		c.AppendTranscript("tool", "", output)
		return
	}
	call := &c.Calls[pending[0]]
	c.PendingCalls[id] = pending[1:]
	call.Result, call.Output = result, problem.TruncateText(output, MaxOutputBytes)
	c.AppendTranscript("tool", call.Name, output)
}

// CopyToRecord sets the tool calls, reply, messages and steps of r.
func (c *Conversation) CopyToRecord(r *evidence.Record) {
	r.ToolCalls, r.Reply, r.Messages, r.Steps = c.Calls, c.Reply, c.messages, &c.Steps
}

// ToCallResult returns CallError if failed is true, and CallOK otherwise.
func ToCallResult(failed bool) evidence.CallResult {
	if failed {
		return evidence.CallError
	}
	return evidence.CallOK
}

// Content decodes a message's content: a string, or an array whose text parts are joined.
type Content string

// UnmarshalJSONFrom implements [json.UnmarshalerFrom].
func (c *Content) UnmarshalJSONFrom(d *jsontext.Decoder) error {
	if d.PeekKind() != '[' {
		return (*jsonscan.Text)(c).UnmarshalJSONFrom(d)
	}
	var parts []contentPart
	err := json.UnmarshalDecode(d, &parts)
	var texts []string
	for _, p := range parts {
		if p != "" {
			texts = append(texts, string(p))
		}
	}
	*c = Content(strings.Join(texts, "\n"))
	return err
}

type contentPart string

func (p *contentPart) UnmarshalJSONFrom(d *jsontext.Decoder) error {
	if d.PeekKind() != '{' {
		return (*jsonscan.Text)(p).UnmarshalJSONFrom(d)
	}
	var part struct {
		Text jsonscan.Text `json:"text"`
	}
	err := json.UnmarshalDecode(d, &part)
	*p = contentPart(part.Text)
	return err
}
