// Package agent calls the agent under test, as a command or over HTTP. It never retries a request.
package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/proc"
	"github.com/evigate/evigate/internal/rule"
	"github.com/evigate/evigate/internal/suite"
)

// MaxReplyBytes limits the standard output or response body that is read from an agent.
const MaxReplyBytes = 4 << 20

// Request is one turn of an agent. Its JSON is what the agent receives.
type Request struct {
	ID    string          `json:"id"`
	Input json.RawMessage `json:"input"`
	Trial int             `json:"trial"`

	// Turn, Message and Messages are set in a conversation.
	Turn     *int               `json:"turn,omitzero"`
	Message  string             `json:"message,omitzero"`
	Messages []evidence.Message `json:"messages,omitzero"`
	// Decision answers the wait of an earlier turn, which named Resume as its resume point.
	Decision string `json:"decision,omitzero"`
	Resume   string `json:"resume,omitzero"`
	// MCP contains the address of each proxied tool server.
	MCP map[string]string `json:"mcp,omitzero"`

	Attempt     int               `json:"-"`
	Key         string            `json:"-"`
	Tags        map[string]string `json:"-"`
	TraceParent string            `json:"-"`
	// Cells contains the source text of the table cells in Input.
	Cells []rule.Cell `json:"-"`
	// Launcher starts a command, with Workspace as its directory. Env adds to this process's environment.
	// Paths and Endpoints are those of [proc.Command].
	Launcher              proc.Launcher `json:"-"`
	Workspace             string        `json:"-"`
	Env, Paths, Endpoints []string      `json:"-"`
}

// templateVars lists the variables of an agent's templates, in addition to task, trial, attempt and key.
var templateVars = []string{"turn", "message", "messages", "decision", "resume", "mcp"}

// buildTemplateInput converts r for templates. It does not include the task's expected values.
func (r *Request) buildTemplateInput() rule.Input {
	vars := map[string]any{"turn": int64(0), "message": r.Message, "decision": r.Decision, "resume": r.Resume, "mcp": r.MCP}
	if r.Turn != nil {
		vars["turn"] = int64(*r.Turn)
	}
	messages := make([]any, len(r.Messages))
	for i, m := range r.Messages {
		messages[i] = map[string]any{"role": m.Role, "content": m.Content}
	}
	vars["messages"] = messages
	task := &rule.Task{ID: r.ID, Input: r.Input, Tags: r.Tags}
	for _, cell := range r.Cells {
		if cell.Key == "input" {
			task.Cells = append(task.Cells, cell)
		}
	}
	record := &evidence.Record{Task: r.ID, Input: r.Input, Tags: r.Tags, Trial: &r.Trial, Attempt: r.Attempt, Key: r.Key}
	return rule.Input{Record: record, Task: task, Vars: vars}
}

// Status is how a turn ended.
type Status int

// The statuses.
const (
	StatusFailed     Status = iota // another exit code or HTTP status, which is no claim
	StatusSucceeded                // exit code 0, or HTTP 2xx
	StatusCanceled                 // the context ended the turn
	StatusRejected                 // the agent did not start, was unreachable, or answered 429 or 503
	StatusInfraError               // the agent reported an infrastructure error
	StatusUnanswered               // the request was sent, and the agent may still be processing it
)

// Response is the result of a turn.
type Response struct {
	Status Status
	// Error describes any status other than success, or a body without a reply.
	Error string
	// Reply is nil if there was none. IsTruncated reports that it exceeded [MaxReplyBytes].
	Reply       *string
	IsTruncated bool
	Stderr      string
	// Events and Cost are the values at the variant's paths in a JSON body.
	Events []json.RawMessage
	Cost   json.RawMessage
	// RetryAfter is the delay that the server requested before the next request.
	RetryAfter time.Duration

	body []byte
}

// HasBody reports whether the agent's process started or its server responded, even with no content.
func (r *Response) HasBody() bool { return r.body != nil }

// transport delivers requests to an agent.
type transport interface {
	// validateRequest renders r without sending it.
	validateRequest(r *Request) error
	sendRequest(ctx context.Context, r *Request) *Response
}

// Agent is one variant, and is safe for concurrent use.
type Agent struct {
	// IsRemote is true for an HTTP agent.
	IsRemote bool
	// Secrets contains the secret values in the variant's settings.
	Secrets []string

	transport           transport
	reply, events, cost jsonPath
	claimFrom           evidence.ClaimSource
	claim               *rule.Claim
}

// New prepares a variant of s. Errors have their path from the root of the suite.
func New(s *suite.Suite, name string) (*Agent, error) {
	v := s.Variants[name]
	a := &Agent{IsRemote: v.URL != "", reply: parseJSONPath(v.Reply), events: parseJSONPath(v.Events), cost: parseJSONPath(v.Cost)}
	var err error
	if a.IsRemote {
		a.claimFrom = evidence.FromHTTPStatus
		a.transport, a.Secrets, err = newHTTPTransport(&v)
	} else {
		a.claimFrom = evidence.FromExitCode
		a.transport, a.Secrets, err = newCommandTransport(&v, s.Dir)
	}
	if err != nil {
		return nil, problem.PrependPath(err, "variants", name)
	}
	var source evidence.ClaimSource
	a.claim, source, err = s.CompileClaim(name)
	a.claimFrom = cmp.Or(source, a.claimFrom)
	return a, err
}

// ValidateRequest returns an error if the variant's templates cannot be rendered for r.
func (a *Agent) ValidateRequest(r *Request) error { return a.transport.validateRequest(r) }

// Call runs one turn, until the agent ends it or ctx does.
func (a *Agent) Call(ctx context.Context, r *Request) *Response {
	response := a.transport.sendRequest(ctx, r)
	if response.body == nil {
		return response
	}
	if a.reply == nil {
		response.Reply = new(strings.TrimRight(decodeText(response.body), "\r\n"))
	}
	if a.reply != nil || a.events != nil || a.cost != nil {
		a.extractFields(response)
	}
	return response
}

// extractFields sets the reply, events and cost of response from its JSON body.
func (a *Agent) extractFields(response *Response) {
	if value := a.reply.findValue(response.body); value != nil {
		reply := decodeText(value)
		_ = json.Unmarshal(value, &reply) // anything but a string stays JSON
		response.Reply = &reply
	} else if a.reply != nil && response.Error == "" {
		response.Error = fmt.Sprintf("the answer has no %s: %s", a.reply, formatExcerpt(response.body))
	}
	if value := a.events.findValue(response.body); value != nil {
		if json.Unmarshal(value, &response.Events) != nil {
			response.Events = []json.RawMessage{value}
		} else if len(response.Events) == 0 { // an empty list is the response's form of {}
			response.Events = []json.RawMessage{json.RawMessage("{}")}
		}
	}
	response.Cost = a.cost.findValue(response.body)
}

// ReadClaim returns the claim of a finished execution whose events have none. record contains the reply.
func (a *Agent) ReadClaim(record *evidence.Record, task *rule.Task, response *Response) (evidence.Claim, evidence.ClaimSource) {
	if a.claim != nil {
		if claim := a.claim.EvaluateClaim(rule.Input{Record: record, Task: task}); claim != "" {
			return claim, evidence.FromReply
		}
	} else if a.claimFrom != evidence.FromEvents && response.Status == StatusSucceeded {
		return evidence.Done, a.claimFrom
	}
	return "", ""
}

func decodeText(data []byte) string { return strings.ToValidUTF8(string(data), "\uFFFD") }

func formatExcerpt(data []byte) string {
	return problem.TruncateText(strings.Join(strings.Fields(decodeText(data[:min(len(data), 8<<10)])), " "), 1000)
}

// compileTemplate rejects a template that reads expected values, or a variable that exists only after the turn.
func compileTemplate(source string) (*rule.Template, error) {
	t, err := rule.CompileTemplate(source, templateVars...)
	if err != nil {
		return nil, err
	}
	if t.UsesVariable("task") && strings.Contains(source, "task.expected") {
		return nil, problem.New("the agent never sees task.expected", "put what it needs under the task's input")
	}
	return t, nil
}
