package inspect

import (
	"bytes"
	"cmp"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/importer/format"
	"github.com/evigate/evigate/internal/jsonscan"
	"github.com/evigate/evigate/internal/problem"
)

// evalSample is one epoch of one sample.
type evalSample struct {
	ID          jsonscan.Text  `json:"id"`
	Epoch       int            `json:"epoch"`
	UUID        string         `json:"uuid"`
	Input       jsontext.Value `json:"input"`
	Messages    []chatMessage  `json:"messages"`
	MessageRefs [][2]int       `json:"message_refs"`
	Output      modelOutput    `json:"output"`
	Scores      jsonscan.Object[struct {
		Value       jsontext.Value `json:"value"`
		Explanation jsonscan.Text  `json:"explanation"`
	}] `json:"scores"`
	OldScore *struct {
		Value jsontext.Value `json:"value"`
	} `json:"score"`
	Metadata     jsonscan.Object[jsontext.Value] `json:"metadata"`
	Events       []sampleEvent                   `json:"events"`
	Usage        jsonscan.Object[modelUsage]     `json:"model_usage"`
	Started      string                          `json:"started_at"`
	TotalTime    *float64                        `json:"total_time"`
	Invalidation *struct{}                       `json:"invalidation"`
	Error        *sampleError                    `json:"error"`
	Retries      []sampleError                   `json:"error_retries"`
	Limit        *struct {
		Type  string        `json:"type"`
		Limit jsonscan.Text `json:"limit"`
	} `json:"limit"`
	Attachments map[string]jsontext.Value `json:"attachments"`

	// resolvedBytes is the total size of the attachments that were substituted for references.
	resolvedBytes int
}

type sampleError struct {
	Message jsonscan.Text `json:"message"`
	Events  []sampleEvent `json:"events"`
}

type modelUsage struct {
	Input      *int     `json:"input_tokens"`
	Output     *int     `json:"output_tokens"`
	Total      int      `json:"total_tokens"`
	CacheRead  int      `json:"input_tokens_cache_read"`
	CacheWrite int      `json:"input_tokens_cache_write"`
	Cost       *float64 `json:"total_cost"`
}

type chatMessage struct {
	Role      string         `json:"role"`
	Source    string         `json:"source"`
	Content   jsontext.Value `json:"content"`
	ToolCalls []struct {
		ID        jsonscan.Text  `json:"id"`
		Function  jsonscan.Text  `json:"function"`
		Arguments jsontext.Value `json:"arguments"`
	} `json:"tool_calls"`
	CallID   jsonscan.Text  `json:"tool_call_id"`
	Error    jsontext.Value `json:"error"`
	OldError jsontext.Value `json:"tool_error"`
}

type modelOutput struct {
	Choices []struct {
		Message chatMessage `json:"message"`
	} `json:"choices"`
}

// sampleTrial is a converted sample whose outcome is not yet set.
type sampleTrial struct {
	uuid    string
	retries []*evidence.Record // the attempts before record
	record  *evidence.Record
	scores  []sampleScore
	// isModelGraded is true if a scorer called a model, whose tokens the sample's usage includes.
	isModelGraded, invalidated bool
	// exceedsSizeLimit is true if the expanded attachments exceed [jsonscan.MaxValueBytes].
	exceedsSizeLimit bool
}

// sampleScore is a scorer's value, or one entry of a dictionary of values.
type sampleScore struct {
	scorer, key string
	value       *float64
	unreadable  bool
	explanation string
}

func (s sampleScore) getName() string {
	if s.key == "" {
		return s.scorer
	}
	return s.scorer + "." + s.key
}

func (s *evalSample) buildTrial(session *format.Session, inputExcludesCache bool) *sampleTrial {
	r := &evidence.Record{
		Task: string(s.ID), Trial: new(max(s.Epoch-1, 0)), Tags: format.ExtractTags(s.Metadata), Input: s.extractInput(),
		StartedAt: format.FilterZonedTime(s.Started), DurationMS: format.ToMilliseconds(s.TotalTime),
	}
	t := &sampleTrial{uuid: s.UUID, record: r, scores: s.listScores(), invalidated: s.Invalidation != nil}
	if s.Limit != nil {
		r.Status, r.Error = evidence.Limit, strings.TrimSuffix(s.Limit.Type+" limit of "+strings.TrimSuffix(string(s.Limit.Limit), ".0"), " of ")
	}
	if s.Error != nil {
		r.Status, r.Error = evidence.InfraError, format.TruncateReason(string(s.Error.Message))
	}

	conversation := s.buildConversation(session)
	conversation.CopyToRecord(r)
	events := s.summarizeEvents(s.Events)
	r.ToolCalls = events.mergeCalls(conversation)
	if len(r.ToolCalls) == 0 && events.turns == 0 && (len(s.Events) > 0 || conversation.Steps == 0) {
		r.ToolCalls, r.Steps = nil, nil // Inspect did not observe the agent, or it did not run
	}
	if events.turns > 0 {
		r.Steps, r.Replayed = &events.turns, events.cached == events.turns
	}
	r.Reply = s.extractReply()
	t.isModelGraded = events.isModelGraded
	s.setUsage(r, events.calls, inputExcludesCache)

	for _, retry := range s.Retries {
		attempt := &evidence.Record{Task: r.Task, Trial: r.Trial, Tags: r.Tags, Status: evidence.InfraError, Error: format.TruncateReason(string(retry.Message))}
		attempt.ToolCalls = s.summarizeEvents(retry.Events).tools
		t.retries = append(t.retries, attempt)
	}
	t.exceedsSizeLimit = s.resolvedBytes > jsonscan.MaxValueBytes
	return t
}

func (s *evalSample) extractInput() []byte {
	var messages []chatMessage
	if s.Input.Kind() == '[' && jsonscan.Unmarshal(s.Input, &messages) == nil && len(messages) > 0 {
		return jsonscan.Quote(s.extractText(messages[len(messages)-1].Content))
	}
	return s.resolveAttachments(jsonscan.Compact(s.Input))
}

// setUsage sets the tokens and cost of r. Input tokens exclude cached tokens in new logs (inputExcludesCache), and for
// some providers in old logs, which is detected from the total.
func (s *evalSample) setUsage(r *evidence.Record, calls map[string]int, inputExcludesCache bool) {
	var cost *float64
	known := true
	for _, m := range s.Usage {
		u := m.Value
		usage := evidence.Usage{Model: m.Name, Input: u.Input, Cached: u.CacheRead, CacheWrite: u.CacheWrite, Output: u.Output, Summed: true, Calls: calls[m.Name]}
		cache := u.CacheRead + u.CacheWrite
		if cache > 0 && (inputExcludesCache || cache > format.Deref(u.Input) || u.Total >= format.Deref(u.Input)+format.Deref(u.Output)+cache) {
			usage.Input = format.AddOptional(u.Input, &cache)
		}
		r.Usage = append(r.Usage, usage)
		known = known && format.NewEstimatedCost(u.Cost, format.HasTokens([]evidence.Usage{usage})) != nil
		cost = format.AddOptional(cost, u.Cost)
	}
	if known { // a partial sum would understate the cost
		r.Cost = format.NewEstimatedCost(cost, false)
	}
}

func (s *evalSample) listScores() []sampleScore {
	var scores []sampleScore
	add := func(scorer, key string, value jsontext.Value, explanation jsonscan.Text) {
		number := parseScore(value)
		scores = append(scores, sampleScore{scorer, key, number, number == nil && value.Kind() != 'n', format.TruncateReason(string(explanation))})
	}
	for _, m := range s.Scores {
		var named jsonscan.Object[jsontext.Value]
		if m.Value.Value.Kind() != '{' || jsonscan.Unmarshal(m.Value.Value, &named) != nil {
			add(m.Name, "", m.Value.Value, m.Value.Explanation)
		}
		for _, part := range named {
			add(m.Name, part.Name, part.Value, m.Value.Explanation)
		}
	}
	if len(scores) == 0 && s.OldScore != nil {
		add("score", "", s.OldScore.Value, "")
	}
	return scores
}

// parseScore parses a score as Inspect does, except that an invalid value is nil instead of 0.
func parseScore(v jsontext.Value) *float64 {
	token := jsonscan.ToText(v)
	switch lower := strings.ToLower(token); {
	case token == "C" || lower == "yes" || lower == "true":
		return new(1.0)
	case token == "P":
		return new(0.5)
	case token == "I" || token == "N" || lower == "no" || lower == "false":
		return new(0.0)
	}
	if x, err := strconv.ParseFloat(strings.TrimSpace(token), 64); err == nil && !math.IsNaN(x) && !math.IsInf(x, 0) {
		return &x
	}
	return nil
}

func (s *evalSample) extractReply() *string {
	if len(s.Output.Choices) > 0 {
		if text := s.extractText(s.Output.Choices[0].Message.Content); text != "" {
			return &text
		}
	}
	for _, m := range slices.Backward(s.Messages) {
		if m.Role != "assistant" || m.Source == "input" {
			continue
		}
		if text := s.extractText(m.Content); text != "" {
			return &text
		}
	}
	return nil
}

// buildConversation converts the final messages. Input messages are not attributed to the agent.
func (s *evalSample) buildConversation(session *format.Session) *format.Conversation {
	c := session.NewConversation()
	for _, m := range s.Messages {
		text := "" // full text is decoded only for a transcript
		if c.HasTranscript {
			text = s.extractText(m.Content)
		} else if m.Role == "tool" {
			text = s.extractToolOutput(m.Content)
		}
		switch {
		case m.Source == "input":
			c.AppendTranscript(m.Role, "", text)
		case m.Role == "tool":
			failure := m.Error
			if len(failure) == 0 {
				failure = m.OldError
			}
			result, message := parseToolError(failure)
			c.AddResult(string(m.CallID), cmp.Or(text, message), result)
		default:
			c.AddMessage(m.Role, text)
			for _, call := range m.ToolCalls {
				c.AddCall(string(call.ID), string(call.Function), s.resolveAttachments(format.NormalizeArguments(call.Arguments)))
			}
		}
	}
	return c
}

// parseToolError converts a tool's error. A call that an approver rejected is CallDenied.
func parseToolError(failure jsontext.Value) (result evidence.CallResult, message string) {
	var e struct {
		Type    string        `json:"type"`
		Message jsonscan.Text `json:"message"`
	}
	if failure.Kind() != '{' || jsonscan.Unmarshal(failure, &e) != nil {
		message = jsonscan.ToText(failure)
		return format.ToCallResult(message != ""), message
	}
	if e.Type == "approval" {
		return evidence.CallDenied, string(e.Message)
	}
	return evidence.CallError, string(e.Message)
}

func (s *evalSample) extractText(v jsontext.Value) string {
	v = s.resolveAttachment(v)
	if v.Kind() != '[' {
		return jsonscan.ToText(v)
	}
	var parts []struct {
		Text jsontext.Value `json:"text"`
	}
	if jsonscan.Unmarshal(v, &parts) != nil {
		return jsonscan.ToText(v)
	}
	var texts []string
	for _, part := range parts {
		if text := jsonscan.ToText(s.resolveAttachment(part.Text)); text != "" {
			texts = append(texts, text)
		}
	}
	return strings.Join(texts, "\n")
}

func (s *evalSample) extractToolOutput(v jsontext.Value) string {
	const maxEncodedBytes = len(`\u0000`) * (format.MaxOutputBytes + 4)
	v = s.resolveAttachment(v)
	if v.Kind() == '"' && len(v) > maxEncodedBytes {
		v = v[:maxEncodedBytes] // ToText accepts a truncated string
	}
	return problem.TruncateText(s.extractText(v), format.MaxOutputBytes)
}

// resolveAttachment returns the attachment that v refers to, or else v. Images are not resolved.
func (s *evalSample) resolveAttachment(v jsontext.Value) jsontext.Value {
	for _, scheme := range []string{`"attachment://`, `"tc://`} {
		if key, ok := bytes.CutPrefix(v, []byte(scheme)); ok {
			if attached := s.Attachments[string(key[:len(key)-1])]; attached.Kind() == '"' && !bytes.HasPrefix(attached, []byte(`"data:`)) {
				s.resolvedBytes += len(attached)
				if s.resolvedBytes <= jsonscan.MaxValueBytes {
					return attached
				}
			}
		}
	}
	return v
}

var getAttachmentPattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`"(?:attachment|tc)://\w+"`) })

func (s *evalSample) resolveAttachments(value []byte) []byte {
	if len(s.Attachments) == 0 || !bytes.Contains(value, []byte("://")) {
		return value
	}
	return getAttachmentPattern().ReplaceAllFunc(value, func(ref []byte) []byte { return jsonscan.Compact(s.resolveAttachment(ref)) })
}
