package tracefile

import (
	"cmp"

	"github.com/go-json-experiment/json/jsontext"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/evigate/evigate/internal/jsonscan"
	"github.com/evigate/evigate/internal/otlp"
)

// jaegerChunk is one trace in the export format of Jaeger's query service and UI.
type jaegerChunk struct{ jsonscan.Value }

type jaegerTrace struct {
	Spans     []jaegerSpan             `json:"spans"`
	Processes map[string]jaegerProcess `json:"processes"`
}

type jaegerProcess struct {
	ServiceName string     `json:"serviceName"`
	Tags        jaegerTags `json:"tags"`
}

type jaegerSpan struct {
	TraceID    traceID `json:"traceID"`
	SpanID     spanID  `json:"spanID"`
	ParentID   spanID  `json:"parentSpanID"`
	Name       string  `json:"operationName"`
	References []struct {
		Type    string  `json:"refType"`
		TraceID traceID `json:"traceID"`
		SpanID  spanID  `json:"spanID"`
	} `json:"references"`
	Start    lenientUint `json:"startTime"`
	Duration lenientUint `json:"duration"`
	Tags     jaegerTags  `json:"tags"`
	Logs     []struct {
		Fields jaegerTags `json:"fields"`
	} `json:"logs"`
	ProcessID string         `json:"processID"`
	Process   *jaegerProcess `json:"process"`
}

type jaegerTags []struct {
	Key   string      `json:"key"`
	Value jaegerValue `json:"value"`
}

type jaegerValue struct{ raw any }

func (v *jaegerValue) UnmarshalJSONFrom(d *jsontext.Decoder) error {
	var t jsonscan.Text
	kind := d.PeekKind()
	err := t.UnmarshalJSONFrom(d)
	switch kind {
	case '0':
		v.raw = parseNumber(string(t))
	case 'n':
	default:
		v.raw = string(t)
	}
	return err
}

func (t jaegerTags) copyToMap(m pcommon.Map) {
	fillAttributes(m, len(t), func(i int) (string, any) { return t[i].Key, t[i].Value.raw })
}

func (t jaegerTags) getString(key string) string {
	for i := range t {
		if t[i].Key == key {
			s, _ := t[i].Value.raw.(string)
			return s
		}
	}
	return ""
}

func (p jaegerChunk) ReadSpans(r *otlp.Reader, b *otlp.Batch) error {
	var trace jaegerTrace
	if err := p.Decode(&trace); err != nil {
		return err
	}
	traces := ptrace.NewTraces()
	var resource ptrace.ResourceSpans
	for i := range trace.Spans {
		s := &trace.Spans[i]
		if i == 0 || s.Process != nil || s.ProcessID != trace.Spans[i-1].ProcessID {
			process := cmp.Or(s.Process, new(trace.Processes[s.ProcessID]))
			resource = traces.ResourceSpans().AppendEmpty()
			process.Tags.copyToMap(resource.Resource().Attributes())
			resource.Resource().Attributes().PutStr("service.name", process.ServiceName)
		}
		scope := resource.ScopeSpans().AppendEmpty()
		scope.Scope().SetName(cmp.Or(s.Tags.getString("otel.scope.name"), s.Tags.getString("otel.library.name")))
		s.copyToSpan(scope.Spans().AppendEmpty())
	}
	r.ReadTraces(traces, b)
	return nil
}

func (s *jaegerSpan) copyToSpan(span ptrace.Span) {
	parent := s.ParentID
	for _, ref := range s.References {
		if ref.Type == "CHILD_OF" && parent == (spanID{}) && (ref.TraceID == s.TraceID || ref.TraceID == traceID{}) {
			parent = ref.SpanID
		}
	}
	span.SetTraceID(pcommon.TraceID(s.TraceID))
	span.SetSpanID(pcommon.SpanID(s.SpanID))
	span.SetParentSpanID(pcommon.SpanID(parent))
	span.SetName(s.Name)
	span.SetStartTimestamp(pcommon.Timestamp(s.Start * 1000))
	span.SetEndTimestamp(pcommon.Timestamp((s.Start + s.Duration) * 1000))
	if s.Tags.getString("span.kind") == "server" {
		span.SetKind(ptrace.SpanKindServer)
	}
	if s.Tags.getString("error") == "true" || s.Tags.getString("otel.status_code") == "ERROR" {
		span.Status().SetCode(ptrace.StatusCodeError)
		span.Status().SetMessage(s.Tags.getString("otel.status_description"))
	}
	s.Tags.copyToMap(span.Attributes())
	for _, log := range s.Logs {
		event := span.Events().AppendEmpty()
		event.SetName(log.Fields.getString("event"))
		log.Fields.copyToMap(event.Attributes())
	}
}
