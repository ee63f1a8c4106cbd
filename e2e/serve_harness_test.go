package e2e

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/evigate/evigate/internal/production"
	"github.com/evigate/evigate/internal/production/assess"
	"github.com/evigate/evigate/internal/testenv"
)

// runOnEachStore runs a test on SQLite and on PostgreSQL, with the flags that name an empty store.
func runOnEachStore(t *testing.T, test func(t *testing.T, store ...string)) {
	t.Parallel()
	t.Run("sqlite", func(t *testing.T) { t.Parallel(); test(t, "--data", t.TempDir()) })
	t.Run("postgres", func(t *testing.T) {
		t.Parallel()
		url, _ := testenv.CreatePostgresDatabase(t)
		test(t, "--database", url)
	})
}

// serveFixture is a running evigate serve.
type serveFixture struct {
	t   *testing.T
	url string
	cmd *exec.Cmd
	log *synchronizedBuffer
}

// synchronizedBuffer stores a process's output, and can be read while the process runs.
type synchronizedBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *synchronizedBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *synchronizedBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func startServe(t *testing.T, store []string, args ...string) *serveFixture {
	t.Helper()
	return startListening(t, exec.Command("evigate", slices.Concat([]string{"serve", "--listen", "127.0.0.1:0"}, store, args)...))
}

// startListening starts a command that prints its address first.
func startListening(t *testing.T, cmd *exec.Cmd) *serveFixture {
	t.Helper()
	p := &serveFixture{t: t, cmd: cmd, log: &synchronizedBuffer{}}
	cmd.Stderr = p.log
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.killServer)
	line, err := bufio.NewReader(out).ReadString('\n')
	p.url = strings.TrimSpace(line)
	if err != nil {
		p.killServer()
		t.Fatalf("it did not start: %s", p.log)
	}
	return p
}

func (p *serveFixture) killServer() {
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait()
}

// sendHTTPRequest sends one request. headers alternates names and values.
func sendHTTPRequest(method, url string, body []byte, headers ...string) (int, string, error) {
	request, err := http.NewRequest(method, url, bytes.NewReader(body))
	if err != nil {
		return 0, "", err
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return response.StatusCode, string(text), err
}

func (p *serveFixture) requireStatus(status int, method, path, body string, headers ...string) string {
	p.t.Helper()
	actual, text, err := sendHTTPRequest(method, p.url+path, []byte(body), headers...)
	if err != nil || actual != status {
		p.t.Fatalf("%s %s: %d, expected %d: %v %s\n%s", method, path, actual, status, err, text, p.log)
	}
	return text
}

func (p *serveFixture) getBody(path string) string {
	p.t.Helper()
	return p.requireStatus(200, "GET", path, "")
}

func (p *serveFixture) postRecords(lines ...string) string {
	p.t.Helper()
	return p.requireStatus(200, "POST", "/v1/records", strings.Join(lines, "\n"))
}

func (p *serveFixture) postSpans(spans ...testSpan) {
	p.t.Helper()
	p.requireStatus(200, "POST", "/v1/traces", string(encodeSpans(spans...)), "Content-Type", "application/x-protobuf")
}

// testSpan is a span of the service refunds. It lasts one millisecond, from now unless At is set.
type testSpan struct {
	Trace, ID, Parent uint64
	Attrs             map[string]any
	Error             string
	At                time.Time
}

func formatTraceID(n uint64) string { return fmt.Sprintf("%032x", n) }

func encodeSpans(spans ...testSpan) []byte {
	td := ptrace.NewTraces()
	resource := td.ResourceSpans().AppendEmpty()
	resource.Resource().Attributes().PutStr("service.name", "refunds")
	list := resource.ScopeSpans().AppendEmpty().Spans()
	id := func(n uint64) pcommon.SpanID { return pcommon.SpanID(binary.BigEndian.AppendUint64(nil, n)) }
	for _, s := range spans {
		span := list.AppendEmpty()
		span.SetTraceID(pcommon.TraceID(binary.BigEndian.AppendUint64(make([]byte, 8), s.Trace)))
		span.SetSpanID(id(s.ID))
		span.SetParentSpanID(id(s.Parent))
		if s.At.IsZero() {
			s.At = time.Now()
		}
		span.SetStartTimestamp(pcommon.NewTimestampFromTime(s.At))
		span.SetEndTimestamp(pcommon.NewTimestampFromTime(s.At.Add(time.Millisecond)))
		_ = span.Attributes().FromRaw(s.Attrs)
		if s.Error != "" {
			span.Status().SetCode(ptrace.StatusCodeError)
			span.Status().SetMessage(s.Error)
		}
	}
	data, _ := (&ptrace.ProtoMarshaler{}).MarshalTraces(td)
	return data
}

func newAgentSpan(trace uint64, attributes ...string) testSpan {
	s := testSpan{Trace: trace, ID: 1, Attrs: map[string]any{"gen_ai.operation.name": "invoke_agent"}}
	for i := 0; i < len(attributes); i += 2 {
		s.Attrs["evigate."+attributes[i]] = attributes[i+1]
	}
	return s
}

func newModelSpan(trace, id uint64, input int) testSpan {
	return testSpan{Trace: trace, ID: id, Parent: 1, Attrs: map[string]any{
		"gen_ai.operation.name": "chat", "gen_ai.request.model": "small", "gen_ai.usage.input_tokens": input, "gen_ai.usage.output_tokens": 1,
	}}
}

func newToolSpan(trace, id uint64, name, args string) testSpan {
	return testSpan{Trace: trace, ID: id, Parent: 1, Attrs: map[string]any{
		"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, "gen_ai.tool.call.arguments": args,
	}}
}

type servedVariant struct {
	Name    string
	Trials  int
	Metrics map[string]struct{ Value, Numerator, Denominator float64 }
}

func (p *serveFixture) getVariants(query string) []servedVariant {
	p.t.Helper()
	var result struct{ Variants []servedVariant }
	if err := json.Unmarshal([]byte(p.getBody("/v1/report"+query)), &result); err != nil {
		p.t.Fatal(err)
	}
	return result.Variants
}

// waitUntil polls describeMismatch until it returns "".
func (p *serveFixture) waitUntil(describeMismatch func() string) {
	p.t.Helper()
	for deadline := time.Now().Add(45 * time.Second); ; time.Sleep(20 * time.Millisecond) {
		if mismatch := describeMismatch(); mismatch == "" {
			return
		} else if time.Now().After(deadline) {
			p.t.Fatalf("%s\n%s", mismatch, p.log)
		}
	}
}

// getHealth returns an agent's health from an assessment that started after the call.
func (p *serveFixture) getHealth(agent string) (h *production.AgentStatus) {
	p.t.Helper()
	requested := time.Now()
	p.waitUntil(func() string {
		var snapshot production.Snapshot
		_, text, _ := sendHTTPRequest("GET", p.url+"/v1/health", nil)
		if err := json.Unmarshal([]byte(text), &snapshot); err != nil || snapshot.At.Before(requested) {
			return fmt.Sprint("no new assessment: ", err, text)
		}
		h = snapshot.FindAgent(agent)
		if h == nil {
			p.t.Fatalf("no agent %s in %s", agent, text)
		}
		return ""
	})
	return h
}

// waitForSignal waits until the signal id has state and its text contains substrings, and returns it.
func (p *serveFixture) waitForSignal(agent, id string, state assess.State, substrings ...string) (g assess.Signal) {
	p.t.Helper()
	p.waitUntil(func() string {
		signals := p.getHealth(agent).Signals
		g = signals[slices.IndexFunc(signals, func(g assess.Signal) bool { return g.ID == id })]
		text := fmt.Sprint(g.Figure, " ", g.Summary, g.Findings)
		if g.State != state || slices.ContainsFunc(substrings, func(w string) bool { return !strings.Contains(text, w) }) {
			return fmt.Sprintf("%s of %s is %s: %s; expected %s with %q", id, agent, g.State, text, state, substrings)
		}
		return ""
	})
	return g
}

// writeServeFiles writes files, which alternates names and contents, to a new directory. It replaces $DIR with its
// path.
func writeServeFiles(t *testing.T, files ...string) string {
	t.Helper()
	dir := t.TempDir()
	for i := 0; i < len(files); i += 2 {
		if err := os.WriteFile(filepath.Join(dir, files[i]), []byte(strings.ReplaceAll(files[i+1], "$DIR", filepath.ToSlash(dir))), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func requireSubstrings(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is not in: %s", part, text)
		}
	}
}
