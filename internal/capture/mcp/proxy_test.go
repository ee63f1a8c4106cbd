package mcp

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/proc"
	"github.com/evigate/evigate/internal/sse"
)

// TestMain lets the test binary run as an MCP server on stdio.
func TestMain(m *testing.M) {
	if os.Getenv("SERVE_MCP") != "" {
		_ = newCounterServer().Run(context.Background(), &mcp.StdioTransport{})
		return
	}
	m.Run()
}

type textArguments struct {
	Text string `json:"text,omitempty"`
}

// newCounterServer returns a server whose add tool returns the number of calls that have reached it.
func newCounterServer() *mcp.Server {
	var mu sync.Mutex
	total := 0
	s := mcp.NewServer(&mcp.Implementation{Name: "counter"}, nil)
	newTextResult := func(text string) *mcp.CallToolResult {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}
	}
	mcp.AddTool(s, &mcp.Tool{Name: "add"}, func(context.Context, *mcp.CallToolRequest, textArguments) (*mcp.CallToolResult, any, error) {
		mu.Lock()
		defer mu.Unlock()
		total++
		return newTextResult(fmt.Sprint(total)), nil, nil
	})
	mcp.AddTool(s, &mcp.Tool{Name: "echo", Annotations: &mcp.ToolAnnotations{ReadOnlyHint: true}},
		func(_ context.Context, _ *mcp.CallToolRequest, n textArguments) (*mcp.CallToolResult, any, error) {
			return newTextResult(n.Text), nil, nil
		})
	// The tool wait returns when it is cancelled, and the tool waited reports that.
	cancelled := make(chan struct{})
	mcp.AddTool(s, &mcp.Tool{Name: "wait"}, func(ctx context.Context, r *mcp.CallToolRequest, _ textArguments) (*mcp.CallToolResult, any, error) {
		_ = r.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: r.Params.GetProgressToken()})
		<-ctx.Done()
		close(cancelled)
		return nil, nil, ctx.Err()
	})
	mcp.AddTool(s, &mcp.Tool{Name: "waited"}, func(context.Context, *mcp.CallToolRequest, textArguments) (*mcp.CallToolResult, any, error) {
		<-cancelled
		return newTextResult("it was cancelled"), nil, nil
	})
	mcp.AddTool(s, &mcp.Tool{Name: "tick"}, func(ctx context.Context, r *mcp.CallToolRequest, _ textArguments) (*mcp.CallToolResult, any, error) {
		for n := 1.0; r.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: "tick", Progress: n}) == nil; n++ {
			time.Sleep(5 * time.Millisecond)
		}
		return nil, nil, ctx.Err()
	})
	s.AddTool(&mcp.Tool{Name: "route", InputSchema: json.RawMessage(`{"type":"object","properties":{"n":{"type":"integer","x-mcp-header":"N"},
		"to":{"type":"object","properties":{"city":{"type":"string","x-mcp-header":"City"}}}}}`)},
		func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return newTextResult("routed"), nil
		})
	return s
}

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startProxy(t *testing.T, s Server) *Proxy {
	s.Name = "s"
	p, err := Start(Config{Servers: []Server{s}, Launcher: proc.Direct{}, Intercept: func(_ context.Context, call evidence.ToolCall, _, _ int) Action {
		return map[string]Action{
			"deny": {Deny: true}, "error": {Error: "try later"}, "drop": {DropReply: true}, "delay": {Delay: time.Millisecond},
		}[parseObject(call.Args).getString("text")]
	}})
	requireNoError(t, err)
	t.Cleanup(func() { p.Close() })
	return p
}

func serveHTTP(t *testing.T, options *mcp.StreamableHTTPOptions) Server {
	s := newCounterServer()
	web := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return s }, options))
	t.Cleanup(web.Close)
	return Server{URL: web.URL}
}

var clients = map[string]func(*testing.T, string) mcp.Transport{
	"http": func(_ *testing.T, url string) mcp.Transport { return &mcp.StreamableClientTransport{Endpoint: url} },
	"stdio": func(t *testing.T, url string) mcp.Transport {
		in, requests := io.Pipe()
		answers, out := io.Pipe()
		go func() { _ = out.CloseWithError(RelayStdio(t.Context(), url, in, out)) }()
		return &mcp.IOTransport{Reader: answers, Writer: requests}
	},
}

func serveStdio(*testing.T) Server {
	return Server{Command: os.Args[:1], Env: []string{"SERVE_MCP=1", "GORACE=atexit_sleep_ms=0"}}
}

func TestEveryTransportAndVersion(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	servers := map[string]func(*testing.T) Server{
		"stdio":     serveStdio,
		"events":    func(t *testing.T) Server { return serveHTTP(t, nil) },
		"json":      func(t *testing.T) Server { return serveHTTP(t, &mcp.StreamableHTTPOptions{JSONResponse: true}) },
		"stateless": func(t *testing.T) Server { return serveHTTP(t, &mcp.StreamableHTTPOptions{Stateless: true}) },
	}
	for serverName, server := range servers {
		for clientName, client := range clients {
			for _, version := range []string{"2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"} {
				t.Run(clientName+" to "+serverName+" "+version, func(t *testing.T) {
					p := startProxy(t, server(t))
					session, err := mcp.NewClient(&mcp.Implementation{Name: "agent"}, nil).
						Connect(t.Context(), client(t, p.URLs()["s"]), &mcp.ClientSessionOptions{ProtocolVersion: version})
					requireNoError(t, err)
					runToolCalls(t, session)
					_ = session.Close()
					assertRecording(t, p)
				})
			}
		}
	}
}

func runToolCalls(t *testing.T, session *mcp.ClientSession) {
	_, err := session.ListTools(t.Context(), nil)
	requireNoError(t, err)
	call := func(tool, text string) string {
		result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: tool, Arguments: textArguments{text}})
		if err != nil {
			return err.Error()
		}
		return result.Content[0].(*mcp.TextContent).Text
	}
	// The dropped call commits, and the denied and the failed call do not, so the count is 3.
	for _, c := range [][2]string{{"", "1"}, {"deny", "not allowed"}, {"error", "try later"}, {"drop", "timed out"}, {"delay", "3"}} {
		if got := call("add", c[0]); !strings.Contains(got, c[1]) {
			t.Errorf("add(%q) answered %q, want %q", c[0], got, c[1])
		}
	}
	routed := map[string]any{"n": 7, "to": map[string]string{"city": " Köln"}}
	if _, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "route", Arguments: routed}); err != nil {
		t.Errorf("a call whose arguments belong in headers too: %v", err)
	}
	var wg sync.WaitGroup
	for i := range 8 {
		wg.Go(func() {
			if text := strings.Repeat(fmt.Sprintln("é", i), 2000); call("echo", text) != text {
				t.Errorf("echo %d came back changed", i)
			}
		})
	}
	wg.Wait()
}

func assertRecording(t *testing.T, p *Proxy) {
	recording := p.Stop(t.Context(), time.Now())
	var results []string
	for _, call := range recording.Calls {
		results = append(results, string(call.Result))
	}
	if got, expected := strings.Join(results, " "), "ok denied error error"+strings.Repeat(" ok", 10); got != expected || recording.UpstreamError != "" {
		t.Errorf("recorded %s with trouble %q, want %s", got, recording.UpstreamError, expected)
	}
	if !p.HasReadOnlyHint("echo") || p.HasReadOnlyHint("add") {
		t.Errorf("read-only tools: %v", p.recorder.readOnlyHints)
	}
}

func postJSON(t *testing.T, url, body string) (int, string) {
	response, err := http.Post(url, "application/json", strings.NewReader(body))
	requireNoError(t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	requireNoError(t, err)
	return response.StatusCode, string(data)
}

func TestBodiesAreRelayedUnchangedAndUnparsableOnesRejected(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	const request = `{ "id":1, "params":{"name":"x","arguments":{"n":1.50}},"method":"tools/call", "future":true}`
	const response = ": comment\n\nid: 7\ndata: {\"id\": 1,\ndata: \"result\": {\"future\": 1e3}}\n\n"
	received := make(chan string, 9)
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		received <- r.Header.Get("Authorization") + string(body)
		w.Header().Set("Content-Type", sse.ContentType)
		_, _ = io.WriteString(w, response)
	}))
	defer web.Close()
	p := startProxy(t, Server{URL: web.URL, Header: http.Header{"Authorization": {"pass "}}})
	for _, body := range []string{
		"[[" + request + "]]", "[]", request + request, strings.Repeat(" ", maxMessageBytes) + request,
		`{"id":1,"Method":"tools/call"}`, `{"id":1,"method":"tools/call","method":"ping"}`, `{"id":1,"method":"tools/call","params":{"name":"a","NAME":"b"}}`,
	} {
		if status, _ := postJSON(t, p.URLs()["s"], body); status != http.StatusBadRequest {
			t.Errorf("a body that is not plainly one message got %d", status)
		}
	}
	if _, got := postJSON(t, p.URLs()["s"], request); got != response || <-received != "pass"+request || len(received) > 0 {
		t.Errorf("the answer became %q", got)
	}
	if calls := p.Stop(context.Background(), time.Now()).Calls; len(calls) != 1 || string(calls[0].Args) != `{"n":1.50}` || calls[0].Result != evidence.CallOK {
		t.Errorf("recorded %+v", calls)
	}
}

func TestServerExitAndMissingConnectionAreRecorded(t *testing.T) {
	dies := Server{Command: []string{os.Args[0], "-no-such-flag"}}
	if calls := startProxy(t, dies).Stop(context.Background(), time.Now()).Calls; calls != nil {
		t.Errorf("calls are %v, though nothing connected", calls)
	}
	p := startProxy(t, dies)
	postJSON(t, p.URLs()["s"], `{"jsonrpc":"2.0","id":1,"method":"initialize"}`)
	if reportError := p.Stop(context.Background(), time.Now()).UpstreamError; !strings.Contains(reportError, "MCP server s: it ended with exit status 2") {
		t.Errorf("the trouble is %q", reportError)
	}
}
