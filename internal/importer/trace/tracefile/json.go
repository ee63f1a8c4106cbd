package tracefile

import (
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/evigate/evigate/internal/jsonscan"
	"github.com/evigate/evigate/internal/otlp"
	"github.com/evigate/evigate/internal/problem"
)

// OTLP JSON is decoded here because pdata accepts only the standard encoding, and only complete requests. Files also
// come from protojson (base64 IDs, enum names, snake case) and Tempo (older keys), and one request may be the entire
// file.

// normalizeKey maps the camel case and snake case forms of key to one string.
func normalizeKey(key string) string { return strings.ToLower(strings.ReplaceAll(key, "_", "")) }

// scanJSON yields the chunks of a file with one export, an array of exports, or JSON Lines.
func scanJSON(sc *jsonscan.Scanner, yield func(Chunk) error) error {
	for _, more := sc.Peek(); more; _, more = sc.Peek() {
		var err error
		if c, _ := sc.Peek(); c == '[' {
			err = sc.VisitElements(func() error { return scanExport(sc, yield) })
		} else {
			err = scanExport(sc, yield)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func scanExport(sc *jsonscan.Scanner, yield func(Chunk) error) error {
	line, keys, known := sc.Line(), 0, false
	err := sc.VisitMembers(func(key string) error {
		keys++
		switch normalizeKey(key) {
		case "resourcespans", "batches":
			known = true
			return sc.VisitElements(func() error { return scanResource(sc, otlp.Traces, yield) })
		case "resourcelogs":
			known = true
			return sc.VisitElements(func() error { return scanResource(sc, otlp.Logs, yield) })
		case "data":
			known = true
			return sc.ReadElements(func(p jsonscan.Value) error { return yield(jaegerChunk{p}) })
		case "trace", "result": // Tempo's and Jaeger's later APIs
			known = true
			return scanExport(sc, yield)
		case "resourcemetrics":
			known = true
		}
		return sc.SkipValue()
	})
	if err == nil && !known && keys > 0 {
		return &problem.Error{Line: line, Cause: "the entry is not an OpenTelemetry export", Remedy: "keep other output out of the file of traces"}
	}
	return err
}

type jsonChunk struct {
	signal    otlp.Signal
	resource  *otlpResource
	scope     *otlpScope
	items     []jsonscan.Value
	byteCount int
}

type otlpResource struct {
	Attributes otlpAttributes `json:"attributes"`
	isDecoded  bool
}

type otlpScope struct {
	Name      string `json:"name"`
	isDecoded bool
}

// scanResource yields a resource's items in chunks. Items that precede their resource or scope are buffered.
func scanResource(sc *jsonscan.Scanner, signal otlp.Signal, yield func(Chunk) error) error {
	const partSize = 256 << 10
	resource := new(otlpResource)
	var pending []*jsonChunk
	scanScope := func() error {
		scope := new(otlpScope)
		part := &jsonChunk{signal: signal, resource: resource, scope: scope}
		err := sc.VisitMembers(func(key string) error {
			key = normalizeKey(key)
			switch {
			case (key == "scope" || key == "instrumentationlibrary") && !scope.isDecoded:
				defer func() { scope.isDecoded = true }()
				return sc.Decode(scope)
			case key != "spans" && key != "logrecords":
				return sc.SkipValue()
			}
			return sc.ReadElements(func(p jsonscan.Value) error {
				part.items, part.byteCount = append(part.items, p), part.byteCount+len(p.Data)
				if part.byteCount < partSize {
					return nil
				}
				full := part
				part = (&jsonChunk{signal: signal, resource: resource, scope: scope})
				if resource.isDecoded && scope.isDecoded {
					return yield(full)
				}
				pending = append(pending, full)
				return nil
			})
		})
		pending = append(pending, part)
		return err
	}
	err := sc.VisitMembers(func(key string) error {
		key = normalizeKey(key)
		switch {
		case key == "resource" && !resource.isDecoded:
			defer func() { resource.isDecoded = true }()
			return sc.Decode(resource)
		case slices.Contains([]string{"scopespans", "scopelogs", "instrumentationlibraryspans"}, key):
			return sc.VisitElements(scanScope)
		}
		return sc.SkipValue()
	})
	for i := 0; err == nil && i < len(pending); i++ {
		err, pending[i] = yield(pending[i]), nil
	}
	return err
}

func (p *jsonChunk) Size() int { return p.byteCount }

func (p *jsonChunk) ReadSpans(r *otlp.Reader, b *otlp.Batch) error {
	if p.signal == otlp.Logs {
		logs := plog.NewLogs()
		resource := logs.ResourceLogs().AppendEmpty()
		p.resource.Attributes.copyToMap(resource.Resource().Attributes())
		scope := resource.ScopeLogs().AppendEmpty()
		scope.Scope().SetName(p.scope.Name)
		err := p.decodeItems(func(item *otlpItem) { item.copyToLog(scope.LogRecords().AppendEmpty()) })
		r.ReadLogs(logs, b)
		return err
	}
	traces := ptrace.NewTraces()
	resource := traces.ResourceSpans().AppendEmpty()
	p.resource.Attributes.copyToMap(resource.Resource().Attributes())
	scope := resource.ScopeSpans().AppendEmpty()
	scope.Scope().SetName(p.scope.Name)
	err := p.decodeItems(func(item *otlpItem) { item.copyToSpan(scope.Spans().AppendEmpty()) })
	r.ReadTraces(traces, b)
	return err
}

func (p *jsonChunk) decodeItems(consume func(*otlpItem)) error {
	for _, raw := range p.items {
		var item otlpItem
		if err := raw.Decode(&item); err != nil {
			return err
		}
		consume(&item)
	}
	return nil
}

// otlpItem is a span, one of its events, or a log record.
type otlpItem struct {
	TraceID    traceID        `json:"traceId,case:ignore"`
	SpanID     spanID         `json:"spanId,case:ignore"`
	ParentID   spanID         `json:"parentSpanId,case:ignore"`
	Name       string         `json:"name"`
	EventName  string         `json:"eventName,case:ignore"`
	Kind       jsonscan.Text  `json:"kind"`
	Flags      lenientUint    `json:"flags"`
	Start      lenientUint    `json:"startTimeUnixNano,case:ignore"`
	End        lenientUint    `json:"endTimeUnixNano,case:ignore"`
	Time       lenientUint    `json:"timeUnixNano,case:ignore"`
	Observed   lenientUint    `json:"observedTimeUnixNano,case:ignore"`
	Attributes otlpAttributes `json:"attributes"`
	Body       otlpValue      `json:"body"`
	Events     []otlpItem     `json:"events"`
	Status     struct {
		Code    jsonscan.Text `json:"code"`
		Message string        `json:"message"`
	} `json:"status"`
}

func (item *otlpItem) copyToSpan(span ptrace.Span) {
	span.SetTraceID(pcommon.TraceID(item.TraceID))
	span.SetSpanID(pcommon.SpanID(item.SpanID))
	span.SetParentSpanID(pcommon.SpanID(item.ParentID))
	span.SetName(item.Name)
	span.SetFlags(uint32(item.Flags))
	span.SetStartTimestamp(pcommon.Timestamp(item.Start))
	span.SetEndTimestamp(pcommon.Timestamp(item.End))
	if item.Kind == "2" || item.Kind == "SPAN_KIND_SERVER" {
		span.SetKind(ptrace.SpanKindServer)
	}
	if code := item.Status.Code; code == "2" || strings.HasSuffix(strings.ToUpper(string(code)), "ERROR") {
		span.Status().SetCode(ptrace.StatusCodeError)
	}
	span.Status().SetMessage(item.Status.Message)
	item.Attributes.copyToMap(span.Attributes())
	for i := range item.Events {
		event := span.Events().AppendEmpty()
		event.SetName(item.Events[i].Name)
		item.Events[i].Attributes.copyToMap(event.Attributes())
	}
}

func (item *otlpItem) copyToLog(record plog.LogRecord) {
	record.SetTraceID(pcommon.TraceID(item.TraceID))
	record.SetSpanID(pcommon.SpanID(item.SpanID))
	record.SetEventName(item.EventName)
	record.SetTimestamp(pcommon.Timestamp(cmp.Or(item.Time, item.Observed)))
	item.Attributes.copyToMap(record.Attributes())
	_ = record.Body().FromRaw(item.Body.toNativeValue()) // FromRaw supports every type that toNativeValue returns
}

type otlpAttributes []struct {
	Key   string    `json:"key"`
	Value otlpValue `json:"value"`
}

func (a otlpAttributes) toNativeMap() map[string]any {
	m := make(map[string]any, len(a))
	for i := range a {
		m[a[i].Key] = a[i].Value.toNativeValue()
	}
	return m
}

func (a otlpAttributes) copyToMap(m pcommon.Map) {
	fillAttributes(m, len(a), func(i int) (string, any) { return a[i].Key, a[i].Value.toNativeValue() })
}

// fillAttributes sets n attributes in m. PutEmpty is linear in the map's size, so large maps are set in one call.
func fillAttributes(m pcommon.Map, n int, at func(i int) (string, any)) {
	if n <= 32 {
		m.EnsureCapacity(n)
		for i := range n {
			key, value := at(i)
			_ = m.PutEmpty(key).FromRaw(value) // a value of unsupported type remains empty
		}
		return
	}
	raw := make(map[string]any, n)
	for i := range n {
		key, value := at(i)
		raw[key] = value
	}
	_ = m.FromRaw(raw)
}

type otlpValue struct {
	String *jsonscan.Text `json:"stringValue,case:ignore"`
	// A number may be bare or quoted.
	Int    *jsonscan.Text `json:"intValue,case:ignore"`
	Double *jsonscan.Text `json:"doubleValue,case:ignore"`
	Bool   *bool          `json:"boolValue,case:ignore"`
	Array  *struct {
		Values []otlpValue `json:"values"`
	} `json:"arrayValue,case:ignore"`
	List *struct {
		Values otlpAttributes `json:"values"`
	} `json:"kvlistValue,case:ignore"`
}

func (v *otlpValue) toNativeValue() any {
	switch {
	case v.String != nil:
		return string(*v.String)
	case v.Int != nil || v.Double != nil:
		return parseNumber(string(*cmp.Or(v.Int, v.Double)))
	case v.Bool != nil:
		return *v.Bool
	case v.Array != nil:
		items := make([]any, len(v.Array.Values))
		for i := range items {
			items[i] = v.Array.Values[i].toNativeValue()
		}
		return items
	case v.List != nil:
		return v.List.Values.toNativeMap()
	}
	return nil
}

func parseNumber(digits string) any {
	if n, err := strconv.ParseInt(digits, 10, 64); err == nil {
		return n
	}
	if x, err := strconv.ParseFloat(digits, 64); err == nil {
		return x
	}
	return digits
}

// lenientUint is an unsigned integer, quoted or not, that may exceed the precision of a float64.
type lenientUint uint64

func (u *lenientUint) UnmarshalJSONFrom(d *jsontext.Decoder) error {
	var digits jsonscan.Text
	if err := digits.UnmarshalJSONFrom(d); err != nil || digits == "" {
		return err
	}
	switch n := parseNumber(string(digits)).(type) {
	case int64:
		*u = lenientUint(max(n, 0))
	case float64:
		if n > 0 && n < 1<<63 {
			*u = lenientUint(n)
		}
	default:
		return strconv.ErrSyntax
	}
	return nil
}

type (
	traceID [16]byte
	spanID  [8]byte
)

func (id *traceID) UnmarshalText(text []byte) error { return ParseID(id[:], string(text)) }
func (id *spanID) UnmarshalText(text []byte) error  { return ParseID(id[:], string(text)) }

// ParseID decodes text into id from base64 or hex. Jaeger and Tempo omit leading zeros in hex.
func ParseID(id []byte, text string) error {
	raw, err := base64.StdEncoding.DecodeString(text)
	if digits := strings.TrimPrefix(strings.ReplaceAll(text, "-", ""), "0x"); !strings.HasSuffix(text, "=") {
		raw, err = hex.DecodeString(strings.Repeat("0", max(2*len(id)-len(digits), 0)) + digits)
	}
	if err != nil || len(raw) != len(id) {
		return strconv.ErrSyntax
	}
	copy(id, raw)
	return nil
}
