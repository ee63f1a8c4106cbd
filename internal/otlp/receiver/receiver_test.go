package receiver

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"testing/iotest"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/pdata/ptrace/ptraceotlp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	_ "google.golang.org/grpc/encoding/gzip" // registers the compressor
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/evigate/evigate/internal/otlp"
)

func gzipBytes(data []byte) []byte {
	var b bytes.Buffer
	z, _ := gzip.NewWriterLevel(&b, gzip.BestSpeed)
	_, _ = z.Write(data)
	z.Close()
	return b.Bytes()
}

func wrapInFields(data []byte, fields ...protowire.Number) []byte {
	for _, f := range fields {
		data = protowire.AppendBytes(protowire.AppendTag(nil, f, protowire.BytesType), data)
	}
	return data
}

func startServer(t *testing.T, accept func(*http.Request, *otlp.Batch) error) *httptest.Server {
	s := httptest.NewUnstartedServer(&Handler{BodyReader: NewBodyReader(), Accept: accept})
	s.Config.Protocols = NewProtocols()
	s.Start()
	t.Cleanup(s.Close)
	return s
}

func failOnThreeSpans(_ *http.Request, b *otlp.Batch) error {
	if len(b.Spans) == 3 {
		return errors.New("disk full")
	}
	return nil
}

// encodeNestedRequest encodes a request with one attribute of the given depth: an array inside maps.
func encodeNestedRequest(marshal func(ptrace.Traces) ([]byte, error), depth int) []byte {
	var value any = []any{1}
	for range depth - 1 {
		value = map[string]any{"a": value}
	}
	data, _ := marshal(buildTraces(testSpan{id: 1, attrs: attrs{"deep": value}}))
	return data
}

func TestHTTPStatuses(t *testing.T) {
	if testing.Short() {
		t.Skip("sends bodies at the size limits")
	}
	server := startServer(t, failOnThreeSpans)
	marshalProtobuf, marshalJSON := (&ptrace.ProtoMarshaler{}).MarshalTraces, (&ptrace.JSONMarshaler{}).MarshalTraces
	validBody, _ := marshalProtobuf(buildTraces(testSpan{id: 1}))
	validJSON, _ := marshalJSON(buildTraces(testSpan{id: 1}))
	partial, _ := marshalJSON(buildTraces(testSpan{id: 1}, testSpan{}))
	three, _ := marshalProtobuf(buildTraces(testSpan{id: 1}, testSpan{id: 2}, testSpan{id: 3}))
	for _, c := range []struct {
		name, contentType, encoding string
		body                        []byte
		status                      int
		expectedBody                string
	}{
		{"protobuf", protoType, "", validBody, 200, ""},
		{"empty", protoType, "", nil, 200, ""},
		{"gzip JSON", jsonType + "; charset=utf-8", "gzip", gzipBytes(validJSON), 200, "{}"},
		{"two gzip members", protoType, "gzip", append(gzipBytes(bytes.Repeat(validBody, 500)), gzipBytes(validBody)...), 200, ""},
		{"partial", jsonType, "", partial, 200, `"rejectedSpans":"1"`},
		{"JSON from other exporters", jsonType, "", []byte(`{"future":[1],"resourceSpans":[{"scopeSpans":[{"spans":[{"traceId":"5B8EFFF798038103D269B633813FC60C",
			"spanId":"eee19b7ec3c1b174","parentSpanId":"","kind":2,"future":{},"startTimeUnixNano":1,"endTimeUnixNano":"2","status":null}]}]}]}`), 200, "{}"},
		{"truncated", protoType, "", validBody[:len(validBody)-1], 400, "truncated protobuf"},
		{"truncated gzip", protoType, "gzip", gzipBytes(validBody)[:30], 400, "cannot be read"},
		{"two requests", jsonType, "", append(validJSON, validJSON...), 400, "not one JSON value"},
		{"deepest", protoType, "", encodeNestedRequest(marshalProtobuf, 30), 200, ""},
		{"deepest JSON", jsonType, "", encodeNestedRequest(marshalJSON, 200), 200, "{}"},
		{"deep", protoType, "", encodeNestedRequest(marshalProtobuf, 31), 400, "30 deep in protobuf"},
		{"deep JSON", jsonType, "", encodeNestedRequest(marshalJSON, 201), 400, "200 in JSON"},
		{"text", "text/plain", "", validBody, 415, "Content-Type"},
		{"brotli", protoType, "br", validBody, 415, "gzip"},
		{"large", protoType, "", make([]byte, maxBodyBytes+1), 413, "20 MiB"},
		{"large after decompression", protoType, "gzip", gzipBytes(make([]byte, maxDecompressedBytes+1)), 413, "32 MiB"},
		{"many empty spans", protoType, "", wrapInFields(bytes.Repeat(wrapInFields(nil, 2), 1_000_000), 2, 1), 413, "smaller batches"},
		{"not stored", protoType, "", three, 503, "send it again"},
	} {
		r, _ := http.NewRequest(http.MethodPost, server.URL+"/v1/traces", bytes.NewReader(c.body))
		r.Header.Set("Content-Type", c.contentType)
		r.Header.Set("Content-Encoding", c.encoding)
		response, err := server.Client().Do(r)
		if err != nil {
			t.Fatalf("%s: %v", c.name, err)
		}
		body, _ := io.ReadAll(response.Body)
		response.Body.Close()
		if response.StatusCode != c.status || !strings.Contains(string(body), c.expectedBody) || (response.Header.Get("Retry-After") != "") != (c.status == 503) {
			t.Errorf("%s: got %d %q, expected %d with %q", c.name, response.StatusCode, body, c.status, c.expectedBody)
		}
	}
}

func TestBodyTimeoutIsRetryable(t *testing.T) {
	r, w := httptest.NewRequest(http.MethodPost, "/v1/traces", iotest.ErrReader(os.ErrDeadlineExceeded)), httptest.NewRecorder()
	r.Header.Set("Content-Type", protoType)
	(&Handler{BodyReader: NewBodyReader()}).ServeHTTP(w, r)
	if w.Code != http.StatusServiceUnavailable || w.Header().Get("Retry-After") == "" || w.Header().Get("Content-Type") != protoType {
		t.Errorf("got %d %v", w.Code, w.Header())
	}
}

func TestGRPCStatuses(t *testing.T) {
	if testing.Short() {
		t.Skip("sends a body at the size limit")
	}
	conn, err := grpc.NewClient(startServer(t, failOnThreeSpans).Listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	export := func(spans ...testSpan) (ptraceotlp.ExportResponse, error) {
		return ptraceotlp.NewGRPCClient(conn).Export(t.Context(), ptraceotlp.NewExportRequestFromTraces(buildTraces(spans...)))
	}
	if _, err := ptraceotlp.NewGRPCClient(conn).Export(t.Context(), ptraceotlp.NewExportRequestFromTraces(buildTraces(testSpan{id: 1})), grpc.UseCompressor("gzip")); err != nil {
		t.Errorf("a compressed request gave %v", err)
	}
	get, recorder := httptest.NewRequest(http.MethodGet, signals[otlp.Traces].method, strings.NewReader("\x00\x00\x00\x00\x00")), httptest.NewRecorder()
	get.ProtoMajor, get.Header = 2, http.Header{"Content-Type": {"application/grpc"}}
	(&Handler{BodyReader: NewBodyReader()}).ServeHTTP(recorder, get)
	if recorder.Header().Get("Grpc-Status") != "12" {
		t.Errorf("a GET request gave %v", recorder.Header())
	}
	if response, err := export(testSpan{id: 1}, testSpan{}); err != nil || response.PartialSuccess().RejectedSpans() != 1 {
		t.Errorf("a span without an id was not rejected alone: %v", err)
	}
	if _, err := export(testSpan{id: 1}, testSpan{id: 2}, testSpan{id: 3}); status.Code(err) != codes.Unavailable {
		t.Errorf("a failure to store gave %v", err)
	}
	request, w := httptest.NewRequest(http.MethodPost, signals[otlp.Traces].method, strings.NewReader("\x01\x00\x00\x00\x01x")), httptest.NewRecorder()
	request.ProtoMajor, request.Header = 2, http.Header{"Content-Type": {"application/grpc"}, "Grpc-Encoding": {"snappy"}}
	(&Handler{BodyReader: NewBodyReader()}).ServeHTTP(w, request)
	if w.Header().Get("Grpc-Status") != "12" {
		t.Errorf("an unknown compression gave %v", w.Header())
	}
	if _, err := export(testSpan{id: 1, attrs: attrs{"a": strings.Repeat("x", maxBodyBytes)}}); status.Code(err) != codes.ResourceExhausted {
		t.Errorf("a large request gave %v", err)
	}
}

type attrs = map[string]any

// testSpan describes a span of one trace. With id 0 it is invalid.
type testSpan struct {
	id    byte
	attrs attrs
}

func buildTraces(spans ...testSpan) ptrace.Traces {
	td := ptrace.NewTraces()
	scope := td.ResourceSpans().AppendEmpty().ScopeSpans().AppendEmpty()
	for _, m := range spans {
		s := scope.Spans().AppendEmpty()
		s.SetTraceID(pcommon.TraceID{1})
		s.SetSpanID(pcommon.SpanID{m.id})
		if err := s.Attributes().FromRaw(m.attrs); err != nil {
			panic(err)
		}
	}
	return td
}
