// Package trace records an execution from the OpenTelemetry spans that its agent exports.
package trace

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/evigate/evigate/internal/capture"
	"github.com/evigate/evigate/internal/otlp"
	"github.com/evigate/evigate/internal/otlp/receiver"
	"github.com/evigate/evigate/internal/problem"
)

// Limits on the spans of one execution.
const (
	maxSpans     = 100_000
	maxSpanBytes = 64 << 20
)

const (
	// trialHeader identifies the execution for gRPC exporters, which drop the endpoint's path.
	trialHeader      = "evigate-trial"
	incompletePrefix = "its trace is incomplete: "
)

// Server is one OTLP endpoint on loopback, which routes each span to the [Recorder] of its execution.
type Server struct {
	server  *http.Server
	address string

	mu        sync.Mutex
	recorders map[string]*Recorder // by trace id
}

// Listen starts a server at a loopback address, or at a free port if address is empty.
func Listen(address string) (*Server, error) {
	tcpAddress, err := net.ResolveTCPAddr("tcp", cmp.Or(address, "127.0.0.1:0"))
	if err != nil || !tcpAddress.IP.IsLoopback() {
		return nil, problem.New(fmt.Sprintf("cannot receive spans at %q", address), "specify a loopback address, such as 127.0.0.1:4318")
	}
	listener, err := net.ListenTCP("tcp", tcpAddress)
	if err != nil {
		return nil, problem.New(fmt.Sprintf("cannot receive spans: %v", err), "stop what listens there, or choose another port")
	}
	s := &Server{address: listener.Addr().String(), recorders: map[string]*Recorder{}}
	s.server = &http.Server{
		Handler:           &receiver.Handler{Reader: otlp.Reader{Content: true}, BodyReader: receiver.NewBodyReader(), Accept: s.acceptBatch, OnReject: s.recordRejection},
		Protocols:         receiver.NewProtocols(),
		ReadHeaderTimeout: 30 * time.Second,
		ErrorLog:          log.New(io.Discard, "", 0), // an agent may be killed during a request
	}
	go func() { _ = s.server.Serve(listener) }() // it returns after Close
	return s, nil
}

// Close stops the server.
func (s *Server) Close() error { return s.server.Close() }

// findRecorder returns the recorder that the path or a header of request names, or nil. The caller holds mu.
func (s *Server) findRecorder(request *http.Request) *Recorder {
	traceID, _, _ := strings.Cut(strings.TrimPrefix(request.URL.Path, "/"), "/")
	return cmp.Or(s.recorders[traceID], s.recorders[request.Header.Get(trialHeader)])
}

func (s *Server) acceptBatch(request *http.Request, batch *otlp.Batch) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	addressed := s.findRecorder(request)
	if addressed != nil && batch.Rejected > 0 && receiver.IsTraceExport(request.URL.Path) {
		addressed.incompleteReason = batch.RejectReason
	}
	for _, span := range batch.Spans {
		// The trace id takes precedence: a tool server that outlives one trial keeps that trial's endpoint.
		if recorder := cmp.Or(s.recorders[span.Trace.String()], addressed); recorder != nil {
			recorder.addSpan(otlp.TrimSpan(span))
		}
	}
	return nil
}

func (s *Server) recordRejection(request *http.Request, rejection *receiver.HTTPError) {
	if request.Method != http.MethodPost || !receiver.IsTraceExport(request.URL.Path) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	addressed := s.findRecorder(request)
	for _, recorder := range s.recorders {
		if addressed == nil || recorder == addressed { // unaddressed spans could belong to any execution
			recorder.incompleteReason = "an export of spans was refused: " + rejection.Message
		}
	}
}

// Recorder is the [capture.Recorder] of one execution's spans.
type Recorder struct {
	server       *Server
	traceID      string
	parentID     uint64
	onToolSpan   func(name string)
	rootReceived chan struct{} // has a value once a child of parentID has arrived

	// Guarded by server.mu.
	spans            []otlp.Span
	byteCount        int
	incompleteReason string
}

// StartRecorder starts recording an execution. onToolSpan receives the name of each tool span as it
// arrives, one at a time, and never after [Recorder.Stop].
func (s *Server) StartRecorder(onToolSpan func(name string)) *Recorder {
	var random [24]byte
	_, _ = rand.Read(random[:]) // it never fails
	r := &Recorder{
		server: s, traceID: hex.EncodeToString(random[:16]), parentID: binary.BigEndian.Uint64(random[16:]),
		onToolSpan: onToolSpan, rootReceived: make(chan struct{}, 1),
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.recorders[r.traceID] = r
	return r
}

// FormatTraceParent returns the value of the W3C traceparent header that the agent must continue.
func (r *Recorder) FormatTraceParent() string {
	return fmt.Sprintf("00-%s-%016x-01", r.traceID, r.parentID)
}

// formatEndpoint returns the execution's OTLP base URL. Spans sent there belong to it, whatever their trace id.
func (r *Recorder) formatEndpoint() string { return "http://" + r.server.address + "/" + r.traceID }

// GetAccess implements [capture.Recorder]. It also sets the variables of each signal, because inherited
// ones would override the general ones.
func (r *Recorder) GetAccess() capture.Access {
	endpoint, header := r.formatEndpoint(), trialHeader+"="+r.traceID
	env := []string{
		"TRACEPARENT=" + r.FormatTraceParent(),
		"OTEL_EXPORTER_OTLP_ENDPOINT=" + endpoint,
		"OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf",
		"OTEL_EXPORTER_OTLP_HEADERS=" + header,
		"OTEL_TRACES_SAMPLER=always_on", // a sampled-out span would hide a call
		"OTEL_BSP_SCHEDULE_DELAY=100",   // so that an agent killed at a limit has sent most of its spans
		// By default an SDK silently drops spans beyond a queue of 2,048, and attributes beyond 128.
		"OTEL_BSP_MAX_QUEUE_SIZE=" + strconv.Itoa(2*maxSpans),
		"OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT=10000",
	}
	for _, signal := range []string{"traces", "logs", "metrics"} {
		prefix := "OTEL_EXPORTER_OTLP_" + strings.ToUpper(signal)
		env = append(env, prefix+"_ENDPOINT="+endpoint+"/v1/"+signal, prefix+"_HEADERS="+header)
	}
	return capture.Access{Env: env, Endpoints: []string{r.server.address}}
}

func (r *Recorder) addSpan(span otlp.Span) {
	if span.Role == otlp.Tool {
		r.onToolSpan(span.Name)
	}
	r.byteCount += len(span.Args) + len(span.Reply) + len(span.Attributes[otlp.AttrIdempotencyKey])
	if len(r.spans) >= maxSpans || r.byteCount > maxSpanBytes {
		r.incompleteReason = fmt.Sprintf("it sent more than %d spans or %d MiB of tool arguments", maxSpans, maxSpanBytes>>20)
		return
	}
	r.spans = append(r.spans, span)
	if span.Parent == r.parentID && !span.Event && len(r.rootReceived) == 0 {
		r.rootReceived <- struct{}{}
	}
}

// WaitForRootSpan waits for the span that continues the trace parent, for at most timeout. A service
// exports its spans some time after its response.
func (r *Recorder) WaitForRootSpan(ctx context.Context, timeout time.Duration) {
	select {
	case <-r.rootReceived:
	case <-ctx.Done():
	case <-time.After(timeout):
	}
}

// Stop implements [capture.Recorder].
func (r *Recorder) Stop(_ context.Context, startTime time.Time) capture.Recording {
	r.server.mu.Lock()
	delete(r.server.recorders, r.traceID)
	r.server.mu.Unlock()
	var summary otlp.ExecutionSummary
	if len(r.spans) > 0 {
		summary = otlp.SummarizeExecution(r.spans, r.parentID, startTime)
	}
	recording := capture.Recording{Source: capture.SourceTrace, Calls: summary.Calls}
	reason := cmp.Or(r.incompleteReason, summary.IncompleteReason)
	if summary.HasSpans || reason != "" {
		recording.TraceID = r.traceID
	}
	if reason != "" {
		recording.IncompleteReason = incompletePrefix + reason
	} else { // partial usage would count as a low cost
		recording.Usage, recording.Cost = summary.Usage, summary.Cost
	}
	if summary.UnrecordedRequest != "" {
		recording.UnrecordedCall = incompletePrefix + summary.UnrecordedRequest
	}
	return recording
}
