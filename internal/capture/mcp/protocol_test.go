package mcp

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/evigate/evigate/internal/sse"
)

// startScriptedServer starts a server that responds to each request with the events that answer returns.
func startScriptedServer(t *testing.T, answer func(r *http.Request, message object) string) Server {
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("Content-Type", sse.ContentType)
		w.Header().Set(sessionHeader, "one")
		_, _ = io.WriteString(w, answer(r, parseObject(body)))
	}))
	t.Cleanup(web.Close)
	return Server{URL: web.URL}
}

func sendThroughStdio(t *testing.T, p *Proxy, lines ...string) string {
	var out bytes.Buffer
	requireNoError(t, RelayStdio(t.Context(), p.URLs()["s"], strings.NewReader(strings.Join(lines, "\n")), &out))
	return out.String()
}

func encodeCall(id int, tool, text string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":%q,"arguments":{"text":%q}}}`, id, tool, text)
}

// formatRecording lists the calls that p recorded.
func formatRecording(p *Proxy) string {
	recording := p.Stop(context.Background(), time.Now())
	var calls []string
	for _, c := range recording.Calls {
		calls = append(calls, strings.Join(strings.Fields(fmt.Sprintln(c.Name, c.Result, c.Output, c.Reason)), " "))
	}
	return strings.Join(calls, "; ") + recording.InvalidReason + recording.UpstreamError
}

const initialize = `{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-03-26","capabilities":{},"clientInfo":{"name":"a"}}}`

func TestEachCallOfBatchIsInterceptedAndRecorded(t *testing.T) {
	for _, server := range []Server{serveStdio(t), serveHTTP(t, nil)} {
		p := startProxy(t, server)
		out := sendThroughStdio(t, p, initialize, `[{"jsonrpc":"2.0","method":"notifications/initialized"}]`,
			"["+encodeCall(1, "add", "")+","+encodeCall(2, "add", "deny")+","+encodeCall(3, "add", "drop")+","+encodeCall(4, "add", "")+"]")
		_, last, _ := strings.Cut(out, "\n")
		var responses []object
		if err := json.Unmarshal([]byte(last), &responses); err != nil || len(responses) != 4 || responses[3].getID() != "4" {
			t.Errorf("the batch was answered with %s", last)
		}
		if got, expected := formatRecording(p), "add ok 1; add denied; add error Request timed out; add ok 3"; got != expected {
			t.Errorf("recorded %q, want %q", got, expected)
		}
	}
}

func TestInterruptedBatchInvalidatesRecording(t *testing.T) {
	reached, cutOff := make(chan struct{}), make(chan struct{})
	p := startProxy(t, startScriptedServer(t, func(*http.Request, object) string {
		close(reached)
		<-cutOff
		time.Sleep(100 * time.Millisecond) // a slow tool: Close takes longer than the batch, which fails at once
		return `data: {"id":1,"result":{}}` + "\n\n"
	}))
	go func() {
		defer close(cutOff)
		_, _ = http.Post(p.URLs()["s"], "application/json", strings.NewReader("["+encodeCall(1, "pay", "")+","+encodeCall(2, "delete", "")+"]")) //nolint:bodyclose // it gets none
	}()
	<-reached
	if got := formatRecording(p); !strings.HasPrefix(got, "pay ok") || !strings.Contains(got, "all of its batch") {
		t.Errorf("recorded %q", got)
	}
}

func TestAServerMayBatchAndCloseItsStreamsEarly(t *testing.T) {
	p := startProxy(t, startScriptedServer(t, func(r *http.Request, message object) string {
		switch {
		case message.getString("method") == "initialize":
			return `data: {"jsonrpc":"2.0","id":0,"result":{}}` + "\n\n"
		case message.isRequest():
			return "\uFEFFid: e1\rretry: 1\rdata\r\r"
		case r.Header.Get("Last-Event-ID") == "e1":
			return `data: [{"jsonrpc":"2.0","method":"notifications/message"},{"jsonrpc":"2.0","id":1,"result":{"content":[{"text":"paid"}]}}]` + "\r\n\r\n"
		}
		return ""
	}))
	if out, got := sendThroughStdio(t, p, initialize, encodeCall(1, "pay", "")), formatRecording(p); !strings.Contains(out, "paid") || got != "pay ok paid" {
		t.Errorf("answered %s and recorded %q", out, got)
	}
}

func TestACallThatBecomesATaskIsUnansweredUntilItEnds(t *testing.T) {
	const old, flat, paid = `{"task":{"taskId":"t","status":"working"}}`, `{"resultType":"task","taskId":"t","status":"working"}`, `{"content":[{"text":"paid"}]}`
	for _, c := range []struct{ created, method, result, want string }{
		{old, "tasks/get", `{"taskId":"t","status":"working"}`, "pay " + unansweredReason},
		{old, "tasks/get", `{"taskId":"t","status":"cancelled"}`, "pay " + unansweredReason},
		{old, "tasks/get", `{"taskId":"t","status":"completed"}`, "pay ok"},
		{old, "tasks/get", `{"taskId":"t","status":"failed","statusMessage":"no funds"}`, "pay error no funds"},
		{old, "tasks/result", paid, "pay ok paid"},
		{flat, "tasks/get", `{"taskId":"other","status":"completed"}`, "pay " + unansweredReason},
		{flat, "tasks/get", `{"taskId":"t","status":"completed","result":` + paid + `}`, "pay ok paid"},
		{flat, "tasks/get", `{"taskId":"t","status":"completed","result":{"isError":true}}`, "pay error"},
	} {
		p := startProxy(t, startScriptedServer(t, func(r *http.Request, message object) string {
			if message.getID() == "1" {
				return `data: {"id":1,"result":` + c.created + "}\n\n"
			} else if r.Header.Get("Mcp-Name") != "t" {
				t.Errorf("%s came with the headers %v", c.method, r.Header)
			}
			return `data: {"id":2,"result":` + c.result + "}\n\n"
		}))
		sendThroughStdio(t, p, encodeCall(1, "pay", ""))
		sendThroughStdio(t, p, `{"id":2,"method":"`+c.method+`","params":{"taskId":"t"}}`)
		if got := formatRecording(p); got != c.want {
			t.Errorf("after %s: recorded %q, want %q", c.result, got, c.want)
		}
	}
}

func TestCancellationIsTranslatedForEachTransport(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	for name, client := range clients {
		for _, c := range []struct {
			version string
			server  Server
		}{
			{"2025-11-25", serveStdio(t)}, {"2025-11-25", serveHTTP(t, nil)},
			{"2026-07-28", serveStdio(t)}, {"2026-07-28", serveHTTP(t, &mcp.StreamableHTTPOptions{Stateless: true, PropagateRequestCancellation: true})},
		} {
			t.Run(name+" "+c.version, func(t *testing.T) {
				p := startProxy(t, c.server)
				waiting, cancel := context.WithCancel(t.Context())
				defer cancel()
				options := &mcp.ClientOptions{ProgressNotificationHandler: func(context.Context, *mcp.ProgressNotificationClientRequest) { cancel() }}
				session, err := mcp.NewClient(&mcp.Implementation{Name: "agent"}, options).
					Connect(t.Context(), client(t, p.URLs()["s"]), &mcp.ClientSessionOptions{ProtocolVersion: c.version})
				requireNoError(t, err)
				defer session.Close()
				_, _ = session.CallTool(waiting, &mcp.CallToolParams{Name: "wait", Meta: mcp.Meta{"progressToken": "p"}})
				_, err = session.CallTool(t.Context(), &mcp.CallToolParams{Name: "waited"})
				requireNoError(t, err)
				p.cancel() // no response will follow, so Close need not wait
				if got := formatRecording(p); !strings.HasPrefix(got, "wait ") || strings.HasPrefix(got, "wait ok") || !strings.HasSuffix(got, "waited ok it was cancelled") {
					t.Errorf("recorded %q", got)
				}
			})
		}
	}
}

// A stdio server does not identify the request of a notification, so it goes to the newest stream.
func TestNoMessageIsSentToDisconnectedStream(t *testing.T) {
	p, session := startProxy(t, serveStdio(t)), ""
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	post := func(message string) io.ReadCloser {
		request, _ := http.NewRequestWithContext(ctx, http.MethodPost, p.URLs()["s"], strings.NewReader(message))
		request.Header.Set(sessionHeader, session)
		response, err := http.DefaultClient.Do(request)
		requireNoError(t, err)
		session = cmp.Or(session, response.Header.Get(sessionHeader))
		return response.Body
	}
	tickAfter := func(stream io.ReadCloser, last int) (tick int) {
		defer stream.Close()
		for event, err := range sse.ReadEvents(stream, maxMessageBytes) {
			requireNoError(t, err)
			tick, _ = strconv.Atoi(parseObject(event.Data).getObject("params").getToken("progress"))
			if tick > last {
				break
			}
		}
		return tick
	}
	tickAfter(post(initialize), 0)
	ticking := post(encodeCall(1, "tick", ""))
	if left := tickAfter(post(encodeCall(2, "wait", "")), 0); tickAfter(ticking, left) <= left {
		t.Errorf("the first call received no progress after tick %d", left)
	}
	p.cancel() // no response will follow, so Close need not wait
}

func TestProxyBypassIsRejected(t *testing.T) {
	server := startScriptedServer(t, func(r *http.Request, _ object) string {
		if _, password, _ := r.BasicAuth(); password != "word" {
			t.Errorf("the URL's password became %q", password)
		}
		return "event: endpoint\ndata: http://" + r.Host + "/messages\n\n"
	})
	server.URL = strings.Replace(server.URL, "//", "//user:word@", 1)
	p := startProxy(t, server)
	for origin, expected := range map[string]int{"": 200, "http://localhost:3000": 200, "https://shop.example": 403, "null": 403} {
		request, _ := http.NewRequest(http.MethodGet, p.URLs()["s"], nil)
		request.Header.Set("Origin", origin)
		response, err := http.DefaultClient.Do(request)
		requireNoError(t, err)
		body, _ := io.ReadAll(response.Body)
		response.Body.Close()
		if response.StatusCode != expected || bytes.Contains(body, []byte("/messages")) {
			t.Errorf("from %q: %s %s", origin, response.Status, body)
		}
	}
	if got := formatRecording(p); !strings.Contains(got, "HTTP+SSE") || !strings.Contains(got, "web page") {
		t.Errorf("recorded %q", got)
	}
}

func FuzzMessages(f *testing.F) {
	for _, seed := range []string{encodeCall(1, "a", "b"), "[" + encodeCall(1, "a", "b") + ",{}]", `{"method":"ping","METHOD":"tools/call"}`} {
		f.Add([]byte(seed))
	}
	// A server that ignores letter case and uses the last duplicate member must parse the same calls as the proxy.
	f.Fuzz(func(t *testing.T, body []byte) {
		messages, _ := splitBatch(body)
		if !isUnambiguous(body, messages) {
			return
		}
		for _, data := range messages {
			var lax struct {
				Method string
				Params struct {
					Name      string
					Arguments json.RawMessage
				}
			}
			_ = json.Unmarshal(compactMessage(data), &lax)
			message := parseObject(data)
			if params := message.getObject("params"); lax.Method != message.getString("method") || lax.Params.Name != params.getString("name") ||
				(lax.Params.Arguments == nil) != (params["arguments"] == nil) {
				t.Errorf("a server could read %s as %+v", data, lax)
			}
		}
	})
}
