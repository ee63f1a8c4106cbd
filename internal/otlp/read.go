package otlp

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	"github.com/go-faster/jx"
	"github.com/zeebo/xxh3"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/problem"
)

// Reader converts OpenTelemetry data to spans. The zero value discards prompts, replies and tool outputs.
type Reader struct {
	// Content retains prompts, replies and tool outputs.
	Content bool
	// Aliases maps an attribute name to the evigate attributes that it sets, such as "test.case" to "task".
	Aliases map[string][]string
	// Met, if set, is called with the name of every attribute.
	OnAttribute func(attribute string)
}

// Batch is the content of one export request.
type Batch struct {
	Spans []Span
	// Services lists each sending service, even one without usable spans, as evidence that its collector is alive.
	Services []string
	// Rejected counts the invalid items, and Why is the reason for the first.
	Rejected     int
	RejectReason string
}

// RejectItems counts n items as invalid.
func (b *Batch) RejectItems(n int, reason string) {
	b.Rejected += n
	b.RejectReason = cmp.Or(b.RejectReason, reason)
}

const (
	attributePrefix = "evigate."
	evaluationEvent = "gen_ai.evaluation.result"
	// remoteParent is the span flags HAS_IS_REMOTE and IS_REMOTE.
	remoteParent   = 0x300
	maxNameBytes   = 200
	maxReasonBytes = 500
)

// ReadTraces adds the spans of td to b.
func (r *Reader) ReadTraces(td ptrace.Traces, b *Batch) {
	for _, rs := range td.ResourceSpans().All() {
		base := r.readResource(rs.Resource(), b)
		for _, ss := range rs.ScopeSpans().All() {
			base.Scope = sanitizeName(ss.Scope().Name())
			for _, span := range ss.Spans().All() {
				if span.TraceID().IsEmpty() || span.SpanID().IsEmpty() {
					b.RejectItems(1, fmt.Sprintf("span %q has no trace id or no span id", sanitizeName(span.Name())))
					continue
				}
				b.Spans = append(b.Spans, r.convertSpan(span, base))
			}
		}
	}
}

// ReadLogs adds the agent-related log records of ld to b.
func (r *Reader) ReadLogs(ld plog.Logs, b *Batch) {
	for _, rl := range ld.ResourceLogs().All() {
		base := r.readResource(rl.Resource(), b)
		for _, sl := range rl.ScopeLogs().All() {
			base.Scope = sanitizeName(sl.Scope().Name())
			for _, record := range sl.LogRecords().All() {
				s, ok := r.convertLogRecord(record, base)
				switch {
				case !ok:
				case s.Trace.IsEmpty() && (s.CallID == "" || len(s.Evaluations) == 0):
					b.RejectItems(1, fmt.Sprintf("event %q has neither a trace id nor an evaluated gen_ai.response.id", s.Name))
				default:
					b.Spans = append(b.Spans, s)
				}
			}
		}
	}
}

// ReadMetrics adds the services of md to b. Metric values are ignored: they duplicate span data, and have no trace ID.
func (r *Reader) ReadMetrics(md pmetric.Metrics, b *Batch) {
	for _, rm := range md.ResourceMetrics().All() {
		r.readResource(rm.Resource(), b)
	}
}

// readResource returns the initial value for each span of res.
func (r *Reader) readResource(res pcommon.Resource, b *Batch) Span {
	var s Span
	for key, v := range res.Attributes().All() {
		switch {
		case key == "service.name" && !strings.HasPrefix(v.AsString(), "unknown_service"):
			s.Service = sanitizeName(v.AsString())
		case key == "service.version":
			s.Version = sanitizeName(v.AsString())
		}
		r.readDeclaredAttribute(&s, key, v)
	}
	if sender := cmp.Or(sanitizeName(s.Attributes[AttrAgent]), s.Service); sender != "" {
		b.Services = append(b.Services, sender)
	}
	return s
}

func (r *Reader) readDeclaredAttribute(s *Span, key string, v pcommon.Value) {
	set := func(attribute string) {
		if s.Attributes == nil {
			s.Attributes = map[string]string{}
		}
		s.Attributes[sanitizeName(attribute)] = sanitizeUTF8(v.AsString())
	}
	if r.OnAttribute != nil {
		r.OnAttribute(key)
	}
	if attribute, ok := strings.CutPrefix(key, attributePrefix); ok {
		set(attribute)
	}
	for _, attribute := range r.Aliases[key] {
		set(attribute)
	}
}

func (r *Reader) convertSpan(span ptrace.Span, s Span) Span {
	s.Trace, s.ID, s.Parent = span.TraceID(), toUint64(span.SpanID()), toUint64(span.ParentSpanID())
	s.Remote = span.Flags()&remoteParent == remoteParent
	s.Name = sanitizeName(span.Name())
	s.Start = max(int64(span.StartTimestamp()), 0)
	s.End = max(int64(span.EndTimestamp()), s.Start)
	s.Failed = span.Status().Code() == ptrace.StatusCodeError
	r.readAttributes(&s, span.Attributes())
	if span.Kind() == ptrace.SpanKindServer {
		s.Peer, s.HTTPStatus = "", 0 // a server span's address and status describe the service itself
	}
	message := span.Status().Message()
	for _, event := range span.Events().All() {
		if event.Name() == "exception" && message == "" {
			message = getAttribute(event.Attributes(), "exception.message")
		}
		r.readEvent(&s, event.Name(), event.Attributes())
		for key, v := range event.Attributes().All() {
			r.readDeclaredAttribute(&s, key, v)
		}
	}
	if s.Failed {
		s.Error = sanitizeReason(problem.FormatReason(s.Error, message))
	}
	return s
}

func (r *Reader) convertLogRecord(record plog.LogRecord, s Span) (Span, bool) {
	attrs := record.Attributes()
	s.Trace, s.Parent, s.Event = record.TraceID(), toUint64(record.SpanID()), true
	s.Name = sanitizeName(cmp.Or(record.EventName(), getAttribute(attrs, "event.name")))
	s.Start = max(int64(cmp.Or(record.Timestamp(), record.ObservedTimestamp())), 0)
	s.End = s.Start
	if body := record.Body(); body.Type() == pcommon.ValueTypeMap {
		for key, v := range body.Map().All() {
			if _, ok := attrs.Get(key); !ok && attrs.Len() < 256 {
				v.CopyTo(attrs.PutEmpty(key))
			}
		}
	}
	if _, ok := attrs.Get("gen_ai.evaluation.name"); ok {
		s.Name = evaluationEvent
	}
	inherited := s.Attributes
	r.readAttributes(&s, attrs)
	r.readEvent(&s, s.Name, attrs)
	if s.Name == evaluationEvent {
		// The usage and error belong to the evaluator, not to the agent.
		s.Usage, s.USD, s.Failed, s.Error = nil, nil, false, ""
	}
	s.Role = Other
	if s.Usage != nil {
		s.Role = Model
	}
	if s.Usage == nil && s.Evaluations == nil && s.Prompt == "" && s.Reply == "" && maps.Equal(s.Attributes, inherited) {
		return s, false
	}
	content, _ := json.Marshal(&s) // a Span is always serializable
	s.ID = xxh3.Hash(content)
	return s, true
}

func (r *Reader) readAttributes(s *Span, attrs pcommon.Map) {
	var f fieldValues
	known := getAliasIndex()
	s.Attributes = maps.Clone(s.Attributes)
	for key, v := range attrs.All() {
		if sp, ok := known[key]; ok {
			f.setIfPreferred(sp, v)
		}
		if isToolRequest(key, v) {
			s.RequestsTools, s.RequestedTools = true, append(s.RequestedTools, listRequestedTools(key, v)...)
		}
		r.readDeclaredAttribute(s, key, v)
	}
	s.Role = f.inferRole()
	s.Agent, s.Conversation = sanitizeName(f.getString(fAgent)), sanitizeName(f.getString(fConversation))
	s.Version = cmp.Or(sanitizeName(f.getString(fAgentVersion)), s.Version)
	s.Peer, s.CallID = sanitizeName(f.getString(fPeer)), sanitizeName(f.getString(fResponseID))
	if status := f.getCount(fHTTPStatus); status != nil {
		s.HTTPStatus = *status
	}
	s.Error = sanitizeName(f.getString(fErrorType))
	s.Failed = s.Failed || s.Error != "" || f.getString(fToolStatus) == "error"
	s.Usage, s.USD = f.buildUsage(s.Role), f.getAmount(fCost, maxTokens)
	finish := strings.ToLower(f.getString(fFinish))
	s.RequestsTools = s.RequestsTools || strings.Contains(finish, "tool") || strings.Contains(finish, "function_call")
	s.Finished = strings.Trim(finish, `[]" `) != ""

	if s.Role == Tool {
		_, target, _ := strings.Cut(s.Name, "tools/call ") // an MCP span may have the tool name only in its span name
		s.Name = cmp.Or(sanitizeName(f.getString(fTool)), target, strings.TrimPrefix(s.Name, "execute_tool "))
		s.CallID = sanitizeName(f.getString(fToolID))
		s.Args = toJSON(f.getString(fToolArgs, fAnyInput))
		if r.Content {
			s.Reply = sanitizeUTF8(f.getString(fToolOutput, fAnyOutput))
		}
	} else if r.Content {
		s.Prompt = findLastMessage(f.getString(fPrompt, fAnyInput), "user")
		s.Reply = findLastMessage(f.getString(fReply, fAnyOutput), "assistant")
	}
}

func (f *fieldValues) inferRole() Role {
	role, known := parseRole(f.getString(fOperation))
	switch {
	case known:
		return role
	case f.hasField(fTool) && fieldAliases[fTool][f.rank[fTool]-1] != "traceloop.entity.name":
		return Tool
	case f.hasField(fModel):
		return Model // conventions that predate gen_ai.operation.name
	case f.hasField(fRunInput) || f.hasField(fAgent) && f.hasField(fReply):
		return Agent
	}
	return Other
}

// buildUsage returns the span's token usage, or nil if it has no counts and is not a model call.
func (f *fieldValues) buildUsage(role Role) *evidence.Usage {
	in, out := cmp.Or(f.getCount(fInput), f.getCount(fRunInput)), cmp.Or(f.getCount(fOutput), f.getCount(fRunOutput))
	if in == nil && out == nil && role != Model {
		return nil
	}
	u := &evidence.Usage{Model: sanitizeName(f.getString(fModel)), Input: in, Output: out, Summed: role == Agent}
	if in == nil {
		return u
	}
	if out == nil && strings.Contains(strings.ToLower(f.getString(fOperation)), "embed") {
		u.Output = new(0)
	}
	u.Cached, u.CacheWrite = derefCount(f.getCount(fCached)), derefCount(f.getCount(fCacheWrite))
	// By convention input tokens include cached tokens, but some providers exclude them. That is detected from a cache count
	// above the input count, or from the total.
	if cache := u.Cached + u.CacheWrite; cache > *in || derefCount(f.getCount(fTotal)) == *in+cache+derefCount(out) {
		*in += cache
	}
	return u
}

func (r *Reader) readEvent(s *Span, event string, attrs pcommon.Map) {
	switch {
	case event == evaluationEvent:
		e := Evaluation{
			Name:   cmp.Or(sanitizeName(getAttribute(attrs, "gen_ai.evaluation.name")), "evaluation"),
			Label:  sanitizeName(getAttribute(attrs, "gen_ai.evaluation.score.label")),
			Reason: sanitizeReason(getAttribute(attrs, "gen_ai.evaluation.explanation")),
			Error:  sanitizeName(getAttribute(attrs, "error.type")),
		}
		if v, ok := attrs.Get("gen_ai.evaluation.score.value"); ok {
			if x, ok := parseNumber(v); ok {
				e.Score = &x
			}
		}
		s.Evaluations = append(s.Evaluations, e)
	case event == "gen_ai.tool.message" && s.Role == Tool && s.Args == nil:
		s.Args = toJSON(getAttribute(attrs, "content"))
	case !r.Content:
	case event == "gen_ai.user.message":
		s.Prompt = cmp.Or(findLastMessage(getAttribute(attrs, "content"), "user"), s.Prompt)
	case event == "gen_ai.choice":
		s.Reply = cmp.Or(s.Reply, findLastMessage(getAttribute(attrs, "message"), "assistant"))
	}
}

// toJSON returns text unchanged if it is valid JSON, as a JSON string otherwise, and nil if it is empty.
func toJSON(text string) json.RawMessage {
	if text == "" {
		return nil
	}
	raw := []byte(sanitizeUTF8(text))
	if !jx.Valid(raw) {
		raw, _ = json.Marshal(text) // a string is always serializable
	}
	return raw
}

func getAttribute(attrs pcommon.Map, key string) string {
	if v, ok := attrs.Get(key); ok {
		return v.AsString()
	}
	return ""
}

func toUint64(id pcommon.SpanID) uint64 { return binary.BigEndian.Uint64(id[:]) }

func sanitizeUTF8(s string) string   { return strings.ToValidUTF8(s, "\uFFFD") }
func sanitizeName(s string) string   { return problem.TruncateText(sanitizeUTF8(s), maxNameBytes) }
func sanitizeReason(s string) string { return problem.TruncateText(sanitizeUTF8(s), maxReasonBytes) }

func derefCount(n *int) int {
	if n == nil {
		return 0
	}
	return *n
}
