package llm

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/config"
	"github.com/evigate/evigate/internal/llm/wire"
)

const testKey = "correct/horse+battery"

var testRequest = wire.Request{System: "s", Messages: []evidence.Message{{Role: "user", Content: "u"}}, Schema: json.RawMessage(`{"type":"object"}`)}

var validResponses = map[string]string{
	OpenAI: `{"model":"m-1","choices":[{"finish_reason":"stop","message":{"content":"hi","refusal":null}}],
		"usage":{"prompt_tokens":1000,"completion_tokens":5,"prompt_tokens_details":{"cached_tokens":800}}}`,
	Anthropic: `{"model":"m-1","stop_reason":"end_turn","content":[{"type":"thinking","thinking":"hm"},{"type":"text","text":"hi"}],
		"usage":{"input_tokens":200,"cache_read_input_tokens":800,"output_tokens":5}}`,
}

// newTestClient returns a client of a server that runs handler, and the retry delays that the client requests.
func newTestClient(t *testing.T, c Config, handler http.HandlerFunc) (*client, *[]time.Duration) {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	t.Setenv("MODEL_TEST_KEY", testKey)
	c.URL, c.Model, c.KeyEnv = server.URL, "m", "MODEL_TEST_KEY"
	if err := c.resolveVariables(); err != nil {
		t.Fatal(err)
	}
	client, err := newClient(c)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.http.CloseIdleConnections)
	var delays []time.Duration
	client.sleep = func(_ context.Context, d time.Duration) error { delays = append(delays, d); return nil }
	return client, &delays
}

func TestCodecsEncodeRequestsAndDecodeUsage(t *testing.T) {
	for api, expected := range map[string]string{
		OpenAI: `/v1/chat/completions  {"max_completion_tokens":4096,"messages":[{"role":"system","content":"s"},{"role":"user","content":"u"}],"model":"m",` +
			`"response_format":{"json_schema":{"name":"reply","schema":{"type":"object"},"strict":true},"type":"json_schema"},"seed":1}`,
		Anthropic: `/v1/messages 2026-10-21 {"max_tokens":4096,"messages":[{"content":[{"type":"text","text":"u"}],"role":"user"}],"model":"m",` +
			`"output_config":{"format":{"schema":{"type":"object"},"type":"json_schema"}},"seed":1,"system":[{"type":"text","text":"s"}]}`,
	} {
		client, _ := newTestClient(t, Config{API: api, Options: map[string]any{"seed": 1}}, func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			if got := r.URL.Path + " " + r.Header.Get("Anthropic-Version") + " " + string(body); got != expected || r.Header.Get("Authorization") != "Bearer "+testKey {
				t.Errorf("%s: sent %s", api, got)
			}
			_, _ = io.WriteString(w, validResponses[api])
		})
		reply, err := client.requestCompletion(t.Context(), testRequest)
		expectedResponse := wire.Response{Text: "hi", Stop: wire.StopComplete, Model: "m-1", Usage: &evidence.Usage{Model: "m-1", Input: new(1000), Cached: 800, Output: new(5)}}
		if diff := cmp.Diff(expectedResponse, reply); err != nil || diff != "" {
			t.Errorf("%s: %v %s", api, err, diff)
		}
	}
}

func TestErrorResponsesAreClassifiedAndRetried(t *testing.T) {
	modifyResponse := func(api, from, to string) string { return strings.Replace(validResponses[api], from, to, 1) }
	for _, c := range []struct {
		api          string
		status       int
		header, body string
		calls        int
		expected     string
		hasUsage     bool
	}{
		{OpenAI, 400, "", `{"error":{"message":"response_format is not supported"}}`, 1, "set structured: false", false},
		{OpenAI, 401, "", `{"error":{"message":"bad key ` + testKey + `"}}`, 1, "bad key [masked]", false},
		{OpenAI, 401, "", `{"detail":"bad key correct\/horse\u002bbattery"}`, 1, "bad key [masked]", false},
		{OpenAI, 401, "", `<p>bad key correct&#x2F;horse&#43;battery`, 1, "bad key [masked]", false},
		{OpenAI, 401, "", `bad key correct%2Fhorse%2Bbattery`, 1, "bad key [masked]", false},
		{OpenAI, 422, "", `{"detail":[{"loc":["body","max_completion_tokens"]}]}`, 1, "supports only max_tokens", false},
		{OpenAI, 429, "", `{"error":{"code":"project_spend_limit_exceeded"}}`, 1, "HTTP 429", false},
		{OpenAI, 200, "", `{"error":"no model is loaded"}`, 1, "error: no model is loaded", false},
		{OpenAI, 404, "", `nope`, 1, "check url and model): nope", false},
		{OpenAI, 429, "", `{"error":{"type":"insufficient_quota","message":"quota"}}`, 1, "HTTP 429: quota", false},
		{OpenAI, 429, "", `{"error":{"code":"rate_limit_exceeded"}}`, 5, "after 5 attempts: HTTP 429", false},
		{OpenAI, 429, "Retry-After: 3600", ``, 1, "a wait of 1h0m0s", false},
		{OpenAI, 503, "X-Should-Retry: false", ``, 1, "HTTP 503", false},
		{OpenAI, 307, "Location: /elsewhere", ``, 1, "redirects are not followed", false},
		{OpenAI, 200, "", `<html>`, 1, "not a chat completion", false},
		{OpenAI, 200, "", `{"error":{"message":"upstream"}}`, 1, "upstream", false},
		{OpenAI, 200, "", `{"choices":[]}`, 1, "0 choices", false},
		{OpenAI, 200, "Content-Length: 9999", `{"cho`, 5, "unexpected EOF", false},
		{OpenAI, 200, "", modifyResponse(OpenAI, `"stop"`, `"length"`), 1, "truncated", true},
		{OpenAI, 200, "", modifyResponse(OpenAI, `"stop"`, `"content_filter"`), 1, "refused", true},
		{OpenAI, 200, "", modifyResponse(OpenAI, `"stop"`, `"tool_calls"`), 1, "ended early", true},
		{OpenAI, 200, "", modifyResponse(OpenAI, `null`, `"I cannot"`), 1, "refused: I cannot", true},
		{OpenAI, 200, "", modifyResponse(OpenAI, `"hi"`, `null`), 1, "empty", true},
		{Anthropic, 402, "", `{"type":"error","error":{"type":"billing_error","message":"pay"}}`, 1, "HTTP 402: pay", false},
		{Anthropic, 403, "", `{"type":"error","error":{"type":"permission_error"}}`, 1, "check the key", false},
		{Anthropic, 413, "", `{"type":"error","error":{"type":"request_too_large"}}`, 1, "HTTP 413", false},
		{Anthropic, 429, "", `{"type":"error","error":{"type":"rate_limit_error"}}`, 5, "HTTP 429", false},
		{Anthropic, 429, "", `{"error":{"type":"rate_limit_error","details":{"error_code":"enforced_spend_limit_reached"}}}`, 1, "HTTP 429", false},
		{Anthropic, 200, "", modifyResponse(Anthropic, `"end_turn"`, `"refusal","stop_details":{"explanation":"policy"}`), 1, "refused: policy", true},
		{Anthropic, 529, "", `{"type":"error","error":{"type":"overloaded_error","message":"Overloaded"}}`, 5, "529: Overloaded", false},
		{Anthropic, 200, "", modifyResponse(Anthropic, "end_turn", "max_tokens"), 1, "truncated", true},
		{Anthropic, 200, "", modifyResponse(Anthropic, "end_turn", "model_context_window_exceeded"), 1, "truncated", true},
		{Anthropic, 200, "", modifyResponse(Anthropic, "end_turn", "refusal"), 1, "refused", true},
		{Anthropic, 200, "", modifyResponse(Anthropic, "end_turn", "schema_enforcement_failed"), 1, "ended early", true},
	} {
		var calls atomic.Int64
		client, _ := newTestClient(t, Config{API: c.api}, func(w http.ResponseWriter, _ *http.Request) {
			calls.Add(1)
			if name, value, ok := strings.Cut(c.header, ": "); ok {
				w.Header().Set(name, value)
			}
			w.WriteHeader(c.status)
			_, _ = io.WriteString(w, c.body)
		})
		reply, err := client.requestCompletion(t.Context(), testRequest)
		if err == nil || !strings.Contains(err.Error(), c.expected) || reply.Text != "" || int(calls.Load()) != c.calls || (reply.Usage != nil) != c.hasUsage {
			t.Errorf("%s %d %s: %d calls gave %+v, %v; expected %d calls and %q", c.api, c.status, c.body, calls.Load(), reply, err, c.calls, c.expected)
		}
	}
}

func TestRetryDelayFollowsRetryAfter(t *testing.T) {
	var calls atomic.Int64
	client, delays := newTestClient(t, Config{}, func(w http.ResponseWriter, _ *http.Request) {
		switch calls.Add(1) {
		case 1:
			w.Header().Set("Retry-After", "7")
		case 2:
			w.Header().Set("Retry-After", "1")
			w.Header().Set("Retry-After-Ms", "250")
		default:
			_, _ = io.WriteString(w, validResponses[OpenAI])
			return
		}
		w.WriteHeader(http.StatusTooManyRequests)
	})
	reply, err := client.requestCompletion(t.Context(), testRequest)
	if diff := cmp.Diff([]time.Duration{7 * time.Second, 250 * time.Millisecond}, *delays); err != nil || reply.Text != "hi" || diff != "" {
		t.Errorf("%+v, %v, %s", reply, err, diff)
	}
}

func TestTimeoutIsRetriedAndReported(t *testing.T) {
	client, _ := newTestClient(t, Config{Timeout: config.Duration(20 * time.Millisecond), Retries: new(1)}, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.ReadAll(r.Body)
		<-r.Context().Done()
	})
	if _, err := client.requestCompletion(t.Context(), testRequest); err == nil || !strings.Contains(err.Error(), "after 2 attempts: no reply within 20ms") {
		t.Error(err)
	}
}

func TestCircuitBreakerStopsRetries(t *testing.T) {
	client, delays := newTestClient(t, Config{}, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) })
	for range 3 * circuitBreakerThreshold {
		_, _ = client.requestCompletion(t.Context(), testRequest)
	}
	if len(*delays) != circuitBreakerThreshold*defaultRetries {
		t.Errorf("%d retry delays", len(*delays))
	}
}

func TestRateLimitBypassesCircuitBreaker(t *testing.T) {
	client, delays := newTestClient(t, Config{}, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTooManyRequests) })
	for range 2 * circuitBreakerThreshold {
		_, _ = client.requestCompletion(t.Context(), testRequest)
	}
	if len(*delays) != 2*circuitBreakerThreshold*defaultRetries {
		t.Errorf("%d retry delays", len(*delays))
	}
}

func TestTruncatedPromptIsAnError(t *testing.T) {
	client, _ := newTestClient(t, Config{}, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, validResponses[OpenAI]) })
	for words, isTruncated := range map[int]bool{1000: false, 2000: true} { // the server reports 1,000 tokens
		long := testRequest
		long.Messages = []evidence.Message{{Role: "user", Content: strings.Repeat("word ", words)}}
		if reply, err := client.requestCompletion(t.Context(), long); (err != nil) != isTruncated || (reply.Text == "") != isTruncated || reply.Usage == nil {
			t.Errorf("%d words gave %+v, %v", words, reply, err)
		}
	}
}

func TestConcurrencyLimitIsReachedAndNotExceeded(t *testing.T) {
	const limit = 4
	var inFlight atomic.Int64
	full := make(chan struct{})
	reached := sync.OnceFunc(func() { close(full) })
	client, _ := newTestClient(t, Config{Concurrency: limit}, func(w http.ResponseWriter, _ *http.Request) {
		if n := inFlight.Add(1); n > limit {
			t.Errorf("%d calls at once", n)
		} else if n == limit {
			reached()
		}
		<-full
		inFlight.Add(-1)
		_, _ = io.WriteString(w, validResponses[OpenAI])
	})
	var callers sync.WaitGroup
	for range 5 * limit {
		callers.Go(func() {
			if _, err := client.requestCompletion(t.Context(), testRequest); err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
}

func TestEndpointIsResolvedFromBaseURL(t *testing.T) {
	for _, c := range [][3]string{
		{OpenAI, "http://h/v1/", "http://h/v1/chat/completions"},
		{OpenAI, "http://h/v1/chat/completions", "http://h/v1/chat/completions"},
		{OpenAI, "http://h/openai/d?api-version=1", "http://h/openai/d/chat/completions?api-version=1"},
		{Anthropic, "http://h/v1", "http://h/v1/messages"},
		{Anthropic, "http://h/anthropic", "http://h/anthropic/v1/messages"},
	} {
		if got := (&Config{API: c[0], URL: c[1]}).buildEndpoint(); got != c[2] {
			t.Errorf("%s resolves to %s, expected %s", c[1], got, c[2])
		}
	}
}

func FuzzDecodeResponse(f *testing.F) {
	f.Add(validResponses[OpenAI])
	f.Add(validResponses[Anthropic])
	f.Fuzz(func(t *testing.T, body string) {
		for _, d := range codecs {
			if reply, _ := d.DecodeResponse([]byte(body)); reply.Usage != nil {
				if err := (&evidence.Record{Task: "t", Usage: []evidence.Usage{*reply.Usage}}).Validate(); err != nil {
					t.Fatal(err)
				}
			}
		}
	})
}
