// Package receiver implements the server side of OTLP over HTTP and gRPC, with size limits and back-pressure.
package receiver

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/evigate/evigate/internal/otlp"
)

// Handler is an [http.Handler] for OTLP over HTTP, at paths that end in /v1/traces, /v1/logs and /v1/metrics, and over
// gRPC on the same port. Serve it with [NewProtocols].
type Handler struct {
	Reader     otlp.Reader
	BodyReader *BodyReader
	// Accept stores b; returning nil acknowledges it. It may reject part of b. An error other than a [*HTTPError] makes the
	// client retry.
	Accept func(r *http.Request, b *otlp.Batch) error
	// Refused, if set, is called for each rejected request.
	OnReject func(r *http.Request, httpErr *HTTPError)
}

// NewProtocols returns HTTP/1 and HTTP/2, including HTTP/2 without TLS, which gRPC exporters use.
func NewProtocols() *http.Protocols {
	p := new(http.Protocols)
	p.SetHTTP1(true)
	p.SetHTTP2(true)
	p.SetUnencryptedHTTP2(true)
	return p
}

const (
	protoType = "application/x-protobuf"
	jsonType  = "application/json"
)

// signals contains each signal's HTTP path, gRPC method and partial success key.
var signals = [...]struct{ path, method, rejected string }{
	otlp.Traces:  {"/v1/traces", "/opentelemetry.proto.collector.trace.v1.TraceService/Export", "rejectedSpans"},
	otlp.Logs:    {"/v1/logs", "/opentelemetry.proto.collector.logs.v1.LogsService/Export", "rejectedLogRecords"},
	otlp.Metrics: {"/v1/metrics", "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export", "rejectedDataPoints"},
}

func parseSignalPath(path string) (otlp.Signal, bool) {
	for s, names := range signals {
		if strings.HasSuffix(path, names.path) || path == names.method {
			return otlp.Signal(s), true
		}
	}
	return 0, false
}

// IsOTLPRequest reports whether r is an OTLP or gRPC request.
func IsOTLPRequest(r *http.Request) bool {
	_, ok := parseSignalPath(r.URL.Path)
	return ok || isGRPC(r)
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if isGRPC(r) {
		h.serveGRPC(w, r)
		return
	}
	signal, b, err := h.receiveHTTP(w, r)
	if err != nil {
		WriteError(w, r, h.reportError(r, err))
		return
	}
	if getMediaType(r) == protoType {
		w.Header().Set("Content-Type", protoType)
		_, _ = w.Write(encodeProtobufResponse(b))
		return
	}
	response := map[string]any{}
	if b.Rejected > 0 {
		response["partialSuccess"] = map[string]string{signals[signal].rejected: strconv.Itoa(b.Rejected), "errorMessage": b.RejectReason}
	}
	w.Header().Set("Content-Type", jsonType)
	_ = json.NewEncoder(w).Encode(response)
}

func (h *Handler) receiveHTTP(w http.ResponseWriter, r *http.Request) (otlp.Signal, *otlp.Batch, error) {
	signal, ok := parseSignalPath(r.URL.Path)
	if !ok {
		return 0, nil, &HTTPError{http.StatusNotFound, "OTLP goes to /v1/traces, /v1/logs or /v1/metrics"}
	}
	if r.Method != http.MethodPost {
		w.Header().Set("Allow", http.MethodPost)
		return 0, nil, &HTTPError{http.StatusMethodNotAllowed, "OTLP is sent with POST"}
	}
	decode := h.Reader.DecodeProtobuf
	switch getMediaType(r) {
	case protoType:
	case jsonType:
		decode = h.Reader.DecodeJSON
	default:
		return 0, nil, &HTTPError{http.StatusUnsupportedMediaType, "set Content-Type to " + protoType + " or " + jsonType}
	}
	b := new(otlp.Batch)
	return signal, b, h.BodyReader.ReadBody(w, r, func(data []byte) error { return h.processRequest(r, signal, data, decode, b) })
}

func (h *Handler) processRequest(r *http.Request, signal otlp.Signal, data []byte, decode func(otlp.Signal, []byte, *otlp.Batch) error, b *otlp.Batch) error {
	if err := decode(signal, data, b); errors.Is(err, otlp.ErrTooManyItems) {
		return &HTTPError{http.StatusRequestEntityTooLarge, err.Error()}
	} else if err != nil {
		return &HTTPError{http.StatusBadRequest, fmt.Sprintf("the body is not a valid OTLP export request: %v", err)}
	}
	// A client disconnect must not cancel a partly stored batch.
	return h.Accept(r.WithContext(context.WithoutCancel(r.Context())), b)
}

func (h *Handler) reportError(r *http.Request, err error) *HTTPError {
	httpErr := ToHTTPError(err)
	if h.OnReject != nil {
		h.OnReject(r, httpErr)
	}
	return httpErr
}

// encodeProtobufResponse encodes an export response, whose fields are the same for all signals.
func encodeProtobufResponse(b *otlp.Batch) []byte {
	if b.Rejected == 0 {
		return nil
	}
	partial := protowire.AppendVarint(protowire.AppendTag(nil, 1, protowire.VarintType), uint64(b.Rejected))
	partial = protowire.AppendString(protowire.AppendTag(partial, 2, protowire.BytesType), b.RejectReason)
	return protowire.AppendBytes(protowire.AppendTag(nil, 1, protowire.BytesType), partial)
}

// WriteError writes a google.rpc.Status in the protocol and encoding of r.
func WriteError(w http.ResponseWriter, r *http.Request, httpErr *HTTPError) {
	st := httpErr.toGRPCStatus()
	if isGRPC(r) {
		writeGRPCError(w, st)
		return
	}
	if httpErr.isRetryable() {
		w.Header().Set("Retry-After", "1")
	}
	var body []byte
	if getMediaType(r) == protoType {
		body, _ = proto.Marshal(st.Proto()) // the message is valid UTF-8
		w.Header().Set("Content-Type", protoType)
	} else {
		body, _ = json.Marshal(map[string]any{"code": int(st.Code()), "message": st.Message()}) // always serializable
		body = append(body, '\n')
		w.Header().Set("Content-Type", jsonType)
	}
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	// Many clients read the response only after writing the full request. Closing early would reset the connection, so the
	// remaining body is drained.
	controller := http.NewResponseController(w)
	shouldDrain := r.ProtoMajor == 1 && r.ContentLength != 0 && controller.EnableFullDuplex() == nil
	if shouldDrain {
		w.Header().Set("Connection", "close")
	}
	w.WriteHeader(httpErr.Status)
	_, _ = w.Write(body)
	if shouldDrain && controller.Flush() == nil && controller.SetReadDeadline(time.Now().Add(drainTimeout)) == nil {
		_, _ = io.Copy(io.Discard, r.Body)
	}
}

const drainTimeout = 5 * time.Second

func getMediaType(r *http.Request) string {
	t, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	return t
}

// IsTraceExport reports whether path is the OTLP endpoint for spans.
func IsTraceExport(path string) bool {
	signal, ok := parseSignalPath(path)
	return ok && signal == otlp.Traces
}

func isGRPC(r *http.Request) bool {
	return r.ProtoMajor == 2 && strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc")
}

// toGRPCStatus converts r to a gRPC status. OTLP exporters retry Unavailable, and drop a ResourceExhausted without retry
// information.
func (r *HTTPError) toGRPCStatus() *status.Status {
	code := codes.InvalidArgument
	switch r.Status {
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		code = codes.Unavailable
	case http.StatusRequestEntityTooLarge:
		code = codes.ResourceExhausted
	case http.StatusUnauthorized:
		code = codes.Unauthenticated
	case http.StatusForbidden:
		code = codes.PermissionDenied
	case http.StatusNotFound, http.StatusUnsupportedMediaType:
		code = codes.Unimplemented
	}
	return status.New(code, strings.ToValidUTF8(r.Message, "\uFFFD"))
}

// writeGRPCError writes a trailers-only response.
func writeGRPCError(w http.ResponseWriter, st *status.Status) {
	w.Header().Set("Content-Type", "application/grpc")
	w.Header().Set("Grpc-Status", strconv.Itoa(int(st.Code())))
	w.Header().Set("Grpc-Message", url.PathEscape(st.Message()))
	w.WriteHeader(http.StatusOK)
}

// serveGRPC serves a unary call. It reads the message through the BodyReader instead of a gRPC server,
// so that both protocols have the same limits and back-pressure.
func (h *Handler) serveGRPC(w http.ResponseWriter, r *http.Request) {
	signal, ok := parseSignalPath(r.URL.Path)
	if !ok || r.Method != http.MethodPost {
		writeGRPCError(w, status.New(codes.Unimplemented, "only the OTLP trace, logs and metrics services are implemented"))
		return
	}
	var b otlp.Batch
	err := h.BodyReader.readRawBody(w, r, func(frame []byte) error {
		const header = 5 // compression flag and message length
		if len(frame) < header || int64(binary.BigEndian.Uint32(frame[1:])) != int64(len(frame)-header) {
			return &HTTPError{http.StatusBadRequest, "the call must contain exactly one message"}
		}
		if _, err := isGzipEncoded(r, "Grpc-Encoding"); err != nil && frame[0] != 0 {
			return err
		}
		return h.BodyReader.decompressBody(r.Context(), frame[header:], frame[0] != 0, func(message []byte) error {
			return h.processRequest(r, signal, message, h.Reader.DecodeProtobuf, &b)
		})
	})
	if err != nil {
		writeGRPCError(w, h.reportError(r, err).toGRPCStatus())
		return
	}
	response := encodeProtobufResponse(&b)
	w.Header().Set("Content-Type", "application/grpc")
	_, _ = w.Write(append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(response))), response...))
	_ = http.NewResponseController(w).Flush() // prevents a Content-Length header
	w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
}
