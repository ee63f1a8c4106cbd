package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"

	"github.com/evigate/evigate/internal/testenv"
)

func TestServeAcceptsGoExporters(t *testing.T) {
	p := startServe(t, []string{"--data", t.TempDir()})
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", p.url)
	t.Setenv("OTEL_SERVICE_NAME", "go-agent")
	for _, compression := range []string{"none", "gzip"} {
		t.Setenv("OTEL_EXPORTER_OTLP_COMPRESSION", compression)
		for _, client := range []otlptrace.Client{otlptracehttp.NewClient(), otlptracegrpc.NewClient()} {
			exporter, err := otlptrace.New(t.Context(), client)
			if err != nil {
				t.Fatal(err)
			}
			provider := sdk.NewTracerProvider(sdk.WithBatcher(exporter), sdk.WithResource(resource.Environment()))
			_, span := provider.Tracer("test").Start(t.Context(), "chat")
			span.SetAttributes(attribute.String("gen_ai.operation.name", "chat"), attribute.Int("gen_ai.usage.input_tokens", 25), attribute.Int("gen_ai.usage.output_tokens", 1))
			span.End()
			if err := provider.Shutdown(t.Context()); err != nil {
				t.Fatal(err)
			}
		}
	}
	if v := p.getVariants("?agent=go-agent")[0]; v.Trials != 4 || v.Metrics["input_tokens"].Numerator != 100 {
		t.Fatalf("%d runs, %v", v.Trials, v.Metrics["input_tokens"])
	}
}

// The agent uses Pydantic AI and Python's own exporters, and is configured only with the server's address.
func TestServeAcceptsPythonFrameworkTraces(t *testing.T) {
	t.Parallel()
	python, examples := testenv.RequireEnv(t, "EVIGATE_TEST_PYTHON"), filepath.Join(testenv.GetRoot(), "examples")
	if exec.Command(python, "-c", "import opentelemetry.exporter.otlp.proto.grpc").Run() != nil {
		testenv.ReportMissing(t, "Python lacks the packages of examples/production/requirements.txt")
	}
	dir := t.TempDir()
	serve := exec.Command("evigate", "serve", "--listen", "127.0.0.1:0", "--data", dir, "--suite", filepath.Join(examples, "production"))
	serve.Env = append(os.Environ(), "SHOP_DB="+filepath.Join(dir, "shop.db"))
	p := startListening(t, serve)
	for protocol, order := range map[string]string{"http/protobuf": "A-1", "grpc": "A-2"} {
		agent := exec.Command(python, filepath.Join(examples, "shop", "with_model.py"), python, filepath.Join(examples, "production", "agent.py"), order)
		agent.Env = append(serve.Env, "OTEL_EXPORTER_OTLP_ENDPOINT="+p.url, "OTEL_EXPORTER_OTLP_PROTOCOL="+protocol, "OTEL_SERVICE_NAME=refunds")
		if out, err := agent.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	p.waitForSignal("refunds", "outcome", "incomplete", "100%", "0 of 2 done claims") // two runs prove no rate
	p.waitForSignal("refunds", "tools", "healthy", "100%", "4 tool calls")
	if v := p.getVariants("")[0]; v.Trials != 2 || v.Metrics["input_tokens"].Numerator != 6000 || v.Metrics["cost_per_success"].Value == 0 {
		t.Fatalf("%d runs, %v", v.Trials, v.Metrics["input_tokens"])
	}
}
