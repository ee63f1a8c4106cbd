package trace

import (
	"context"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	sdk "go.opentelemetry.io/otel/sdk/trace"
)

func TestRecorderReceivesSpansFromOfficialExporters(t *testing.T) {
	server, err := Listen("")
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	for _, c := range []struct{ grpc, continues, flushes bool }{{false, true, true}, {false, false, true}, {true, false, true}, {false, true, false}} {
		recorder, other := server.StartRecorder(func(string) {}), server.StartRecorder(func(string) {})
		for _, setting := range recorder.GetAccess().Env {
			key, value, _ := strings.Cut(setting, "=")
			t.Setenv(key, value)
		}
		ctx := t.Context()
		var exporter sdk.SpanExporter
		if c.grpc {
			exporter, err = otlptracegrpc.New(ctx, otlptracegrpc.WithEndpointURL(recorder.formatEndpoint()), otlptracegrpc.WithCompressor("gzip"))
		} else {
			exporter, err = otlptracehttp.New(ctx)
		}
		if err != nil {
			t.Fatal(err)
		}
		if c.continues {
			ctx = propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{"traceparent": recorder.FormatTraceParent()})
		}
		provider := sdk.NewTracerProvider(sdk.WithSyncer(exporter))
		ctx, root := provider.Tracer("test").Start(ctx, "agent")
		_, call := provider.Tracer("test").Start(ctx, "call")
		call.SetAttributes(attribute.String("gen_ai.operation.name", "execute_tool"), attribute.String("gen_ai.tool.name", "refund"))
		call.End()
		if c.flushes {
			root.End()
		}
		if c.flushes && c.continues {
			recorder.WaitForRootSpan(ctx, time.Minute)
		}
		if err := provider.Shutdown(ctx); err != nil {
			t.Fatal(err)
		}
		recording := recorder.Stop(ctx, time.Now())
		if recording.TraceID == "" || len(recording.Calls) != 1 || recording.Calls[0].Name != "refund" || (recording.IncompleteReason == "") != c.flushes || other.Stop(ctx, time.Now()).TraceID != "" {
			t.Errorf("%+v: got %+v", c, recording)
		}
	}
}

// blockingExporter blocks exports unblocked the channel is closed, as a busy exporter does.
type blockingExporter struct {
	sdk.SpanExporter
	unblocked chan struct{}
}

func (h blockingExporter) ExportSpans(ctx context.Context, spans []sdk.ReadOnlySpan) error {
	<-h.unblocked
	return h.SpanExporter.ExportSpans(ctx, spans)
}

func TestSDKLimitsDoNotDropSpans(t *testing.T) {
	if testing.Short() {
		t.Skip("exports 3,000 spans")
	}
	const calls, attributes = 3000, 200 // the SDK's default limits are 2,048 and 128
	server, err := Listen("")
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	recorder := server.StartRecorder(func(string) {})
	for _, setting := range recorder.GetAccess().Env {
		key, value, _ := strings.Cut(setting, "=")
		t.Setenv(key, value)
	}
	exporter, err := otlptracehttp.New(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	done := make(chan struct{})
	provider := sdk.NewTracerProvider(sdk.WithBatcher(blockingExporter{exporter, done}))
	ctx, root := provider.Tracer("test").Start(t.Context(), "agent")
	for i := range calls {
		_, call := provider.Tracer("test").Start(ctx, "call")
		for n := 0; i == 0 && n < attributes; n++ {
			call.SetAttributes(attribute.Int("filler."+strconv.Itoa(n), n))
		}
		call.SetAttributes(attribute.String("gen_ai.operation.name", "execute_tool"), attribute.String("gen_ai.tool.name", "refund"))
		call.End()
	}
	root.End()
	close(done)
	if err := provider.Shutdown(ctx); err != nil {
		t.Fatal(err)
	}
	if recording := recorder.Stop(ctx, time.Now()); len(recording.Calls) != calls || recording.IncompleteReason != "" {
		t.Errorf("got %d calls of %d; %s", len(recording.Calls), calls, recording.IncompleteReason)
	}
}
