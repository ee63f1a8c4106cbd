package bench

import (
	"bufio"
	"bytes"
	"database/sql"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"golang.org/x/sync/errgroup"
	_ "modernc.org/sqlite" // Phoenix's database

	"github.com/evigate/evigate/internal/production/ingest"
)

// startServer starts evigate serve on SQLite. stop ends it and returns its peak memory.
func startServer(b *testing.B) (url string, stop func() float64) {
	cmd := exec.Command(getBinaryPath(b), "serve", "--listen", "127.0.0.1:0", "--data", b.TempDir())
	out, _ := cmd.StdoutPipe()
	resetPeakMemory()
	if err := cmd.Start(); err != nil {
		b.Fatal(err)
	}
	stop = func() float64 {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		return getPeakMB(cmd.ProcessState)
	}
	b.Cleanup(func() { stop() })
	line, err := bufio.NewReader(out).ReadString('\n')
	if err != nil {
		b.Fatal(err)
	}
	return strings.TrimSpace(line), stop
}

// requestWithRetries sends a request, and retries while the status is 429 or 503.
func requestWithRetries(method, url, contentType string, body []byte) ([]byte, error) {
	for ; ; time.Sleep(50 * time.Millisecond) {
		request, _ := http.NewRequest(method, url, bytes.NewReader(body))
		request.Header.Set("Content-Type", contentType)
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return nil, err
		}
		text, err := io.ReadAll(response.Body)
		_ = response.Body.Close()
		if response.StatusCode == http.StatusOK {
			return text, err
		} else if response.StatusCode != http.StatusTooManyRequests && response.StatusCode != http.StatusServiceUnavailable {
			return nil, fmt.Errorf("%s: %s", response.Status, text)
		}
	}
}

func sendConcurrently(b *testing.B, url, contentType string, n int, body func(i int) []byte) {
	var senders errgroup.Group
	senders.SetLimit(4)
	for i := range n {
		senders.Go(func() error { _, err := requestWithRetries("POST", url, contentType, body(i)); return err })
	}
	if err := senders.Wait(); err != nil {
		b.Fatal(err)
	}
}

const (
	spansPerTrace  = 5
	spansPerExport = 500
)

// encodeAgentExport returns an OTLP export of runs with an agent span, two model calls and two tool calls each.
func encodeAgentExport() []byte {
	td := ptrace.NewTraces()
	resource := td.ResourceSpans().AppendEmpty()
	resource.Resource().Attributes().PutStr("service.name", "refunds")
	spans := resource.ScopeSpans().AppendEmpty().Spans()
	random := func(n int) (id []byte) {
		for range n {
			id = append(id, byte(rand.Uint32()))
		}
		return id
	}
	for range spansPerExport / spansPerTrace {
		trace, root, at := pcommon.TraceID(random(16)), pcommon.SpanID(random(8)), time.Now().Add(-time.Minute)
		for i, operation := range []string{"invoke_agent", "chat", "execute_tool", "execute_tool", "chat"} {
			span := spans.AppendEmpty()
			span.SetTraceID(trace)
			span.SetSpanID(root)
			if i > 0 {
				span.SetSpanID(pcommon.SpanID(random(8)))
				span.SetParentSpanID(root)
			}
			span.SetName(operation)
			span.SetStartTimestamp(pcommon.NewTimestampFromTime(at.Add(time.Duration(i) * time.Second)))
			span.SetEndTimestamp(span.StartTimestamp() + 9e8)
			attributes := map[string]map[string]any{
				"chat":         {"gen_ai.request.model": "small", "gen_ai.usage.input_tokens": rand.IntN(5000), "gen_ai.usage.output_tokens": rand.IntN(300)},
				"execute_tool": {"gen_ai.tool.name": "refund", "gen_ai.tool.call.arguments": fmt.Sprintf(`{"order":"A-%d","amount":40}`, rand.IntN(1e6))},
			}[operation]
			_ = span.Attributes().FromRaw(attributes)
			span.Attributes().PutStr("gen_ai.operation.name", operation)
		}
	}
	data, _ := (&ptrace.ProtoMarshaler{}).MarshalTraces(td)
	return data
}

// measureIngestionRate sends exports from four senders, and returns the spans per second until stored returns.
func measureIngestionRate(b *testing.B, url string, exports int, stored func(spans int)) float64 {
	bodies := make([][]byte, exports)
	for i := range bodies {
		bodies[i] = encodeAgentExport()
	}
	start := time.Now()
	sendConcurrently(b, url+"/v1/traces", "application/x-protobuf", exports, func(i int) []byte { return bodies[i] })
	stored(exports * spansPerExport)
	return float64(exports*spansPerExport) / time.Since(start).Seconds()
}

func requireTrialCount(b *testing.B, url string, expected int) {
	var result struct{ Variants []struct{ Trials int } }
	text, err := requestWithRetries("GET", url+"/v1/report", "", nil)
	if err != nil || json.Unmarshal(text, &result) != nil || len(result.Variants) != 1 || result.Variants[0].Trials != expected {
		b.Fatalf("expected %d runs: %v %v", expected, result, err)
	}
}

// BenchmarkServeIntake times spans from the first request until all are on disk: for evigate, until
// they are also assembled and reported. Set EVIGATE_BENCH_PHOENIX to the phoenix program to compare.
func BenchmarkServeIntake(b *testing.B) {
	url, stop := startServer(b)
	rate := measureIngestionRate(b, url, 400, func(spans int) { requireTrialCount(b, url, spans/spansPerTrace) })
	b.ReportMetric(rate, "spans/s")
	b.ReportMetric(stop(), "peak-MB")
	if program := os.Getenv("EVIGATE_BENCH_PHOENIX"); program != "" {
		phoenixRate := measurePhoenixRate(b, program)
		b.ReportMetric(phoenixRate, "phoenix-spans/s")
		b.ReportMetric(rate/phoenixRate, "x-phoenix")
	}
}

func measurePhoenixRate(b *testing.B, program string) float64 {
	interfaces, err := net.Interfaces()
	if err != nil || slices.ContainsFunc(interfaces, func(i net.Interface) bool { return i.Flags&net.FlagUp != 0 && i.Flags&net.FlagLoopback == 0 }) {
		b.Fatal("Phoenix's gRPC port listens on every address, so run this under: unshare -rn sh -c 'ip link set lo up && COMMAND'")
	}
	dir := b.TempDir()
	cmd := exec.Command(program, "serve")
	cmd.Env = append(os.Environ(), "PHOENIX_WORKING_DIR="+dir, "PHOENIX_HOST=127.0.0.1", "PHOENIX_PORT=6006", "PHOENIX_TELEMETRY_ENABLED=false",
		"PHOENIX_ALLOW_EXTERNAL_RESOURCES=false", "PHOENIX_DISABLE_AGENT_ASSISTANT=true", "PHOENIX_ENABLE_MCP_SERVER=false")
	if err := cmd.Start(); err != nil {
		b.Fatal(err)
	}
	defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
	waitUntil := func(what string, done func() bool) {
		for deadline := time.Now().Add(3 * time.Minute); !done(); time.Sleep(50 * time.Millisecond) {
			if time.Now().After(deadline) {
				b.Fatal("Phoenix did not " + what)
			}
		}
	}
	const url = "http://127.0.0.1:6006"
	waitUntil("start", func() bool { _, err := requestWithRetries("GET", url+"/healthz", "", nil); return err == nil })
	db, _ := sql.Open("sqlite", "file:"+filepath.Join(dir, "phoenix.db")+"?mode=ro")
	defer db.Close()
	sent := 0
	stored := func(spans int) {
		sent += spans
		waitUntil("store the spans", func() bool {
			var n int
			return db.QueryRow("select count(*) from spans").Scan(&n) == nil && n >= sent
		})
	}
	measureIngestionRate(b, url, 1, stored) // to warm it up
	return measureIngestionRate(b, url, 6, stored)
}

// BenchmarkServeOpenTraces sends unfinished traces until the server rejects them, and then ends some.
func BenchmarkServeOpenTraces(b *testing.B) {
	const batch = 2000
	url, stop := startServer(b)
	send := func(from int, span, parent string) int {
		var spans []string
		for n := from; n < from+batch; n++ {
			spans = append(spans, fmt.Sprintf(`{"traceId":"%032x","spanId":"%016s","parentSpanId":%q,"attributes":[{"key":"tool.name","value":{"stringValue":"f"}}]}`, n+1, span, parent))
		}
		response, err := http.Post(url+"/v1/traces", "application/json", strings.NewReader(`{"resourceSpans":[{"scopeSpans":[{"spans":[`+strings.Join(spans, ",")+`]}]}]}`))
		if err != nil {
			b.Fatal(err)
		}
		_ = response.Body.Close()
		if _, err := requestWithRetries("GET", url+"/v1/report?window=1ms", "", nil); err != nil { // which assembles them
			b.Fatal(err)
		}
		return response.StatusCode
	}
	start, open := time.Now(), 0
	for open <= ingest.MaxOpenTraces && send(open, "2", "0000000000000001") == http.StatusOK {
		open += batch
	}
	b.ReportMetric(time.Since(start).Seconds(), "s-until-full")
	if endedCount, more := send(0, "1", ""), send(open, "2", "0000000000000001"); open != ingest.MaxOpenTraces || endedCount != http.StatusOK || more != http.StatusOK {
		b.Fatalf("it took %d traces; their ends got %d, and more after those %d", open, endedCount, more)
	}
	b.ReportMetric(stop(), "peak-MB")
}

// BenchmarkServeHealthPage requests an agent's page repeatedly while a million runs in its window are assessed.
func BenchmarkServeHealthPage(b *testing.B) {
	const runs, batch = 1_000_000, 5000
	url, stop := startServer(b)
	start := time.Now()
	sendConcurrently(b, url+"/v1/records?agent=refunds", "application/x-ndjson", runs/batch, func(i int) (lines []byte) {
		for n := i * batch; n < (i+1)*batch; n++ {
			lines = fmt.Appendf(lines, `{"task":"order-%d","claim":"done","outcome":{"state":%q},"cost":{"usd":0.0%d},"duration_ms":%d,`+
				`"tool_calls":[{"name":"refund","result":"ok","effect":"verified"}],"tags":{"kind":"k%d"}}`+"\n",
				n, []string{"failed", "verified"}[min(rand.IntN(30), 1)], 1+n%9, 500+rand.IntN(9000), n%7)
		}
		return lines
	})
	b.ReportMetric(runs/time.Since(start).Seconds(), "records/s")
	start = time.Now()
	var slowest time.Duration
	for shown := false; !shown; time.Sleep(20 * time.Millisecond) {
		requested := time.Now()
		text, err := requestWithRetries("GET", url+"/agents/refunds", "", nil)
		if err != nil {
			b.Fatal(err)
		}
		slowest, shown = max(slowest, time.Since(requested)), bytes.Contains(text, []byte("1,000,000 runs"))
	}
	b.ReportMetric(time.Since(start).Seconds(), "s-until-shown")
	b.ReportMetric(float64(slowest.Microseconds())/1000, "slowest-page-ms")
	start = time.Now()
	requireTrialCount(b, url, runs)
	b.ReportMetric(time.Since(start).Seconds(), "report-s")
	b.ReportMetric(stop(), "peak-MB")
}
