package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/ledger"
)

// suiteFixture is a directory with a suite, whose run directory is out.
type suiteFixture struct {
	t   *testing.T
	dir string
}

func newSuiteFixture(t *testing.T, format string, args ...any) suiteFixture {
	s := suiteFixture{t, t.TempDir()}
	s.writeFile("evigate.yaml", fmt.Sprintf(format, args...))
	return s
}

func (s suiteFixture) writeFile(name, text string) {
	s.t.Helper()
	if err := os.WriteFile(filepath.Join(s.dir, name), []byte(text), 0o600); err != nil {
		s.t.Fatal(err)
	}
}

func (s suiteFixture) buildCommand(line string) *exec.Cmd {
	cmd := exec.Command("evigate", strings.Fields(line)...)
	cmd.Dir, cmd.Env = s.dir, append(os.Environ(), "TMPDIR="+s.dir, "GORACE=atexit_sleep_ms=0")
	return cmd
}

// expectExitCode runs evigate, requires the exit code, and returns both outputs.
func (s suiteFixture) expectExitCode(code int, line string) string {
	s.t.Helper()
	cmd := s.buildCommand(line)
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != code {
		s.t.Fatalf("evigate %s: %v, expected exit %d\n%s", line, err, code, out)
	}
	return string(out)
}

func (s suiteFixture) readLedgerLines() []*evidence.Record {
	s.t.Helper()
	all, err := ledger.Load(filepath.Join(s.dir, "out", ledger.FileName))
	if err != nil {
		s.t.Fatal(err)
	}
	return all.Records
}

func (s suiteFixture) readExecutions() (list []*evidence.Record) {
	for _, r := range s.readLedgerLines() {
		if r.Kind == "" {
			list = append(list, r)
		}
	}
	return list
}

// shopService is an HTTP agent at /run and the destination that it pays into, at /paid/NAME.
type shopService struct {
	url      string
	mu       sync.Mutex
	paid     map[string]int
	requests []time.Time
}

// newShopService serves the agent with answer, which receives the request's number from 1.
func newShopService(t *testing.T, answer func(s *shopService, n int, w http.ResponseWriter, r *http.Request)) *shopService {
	s := &shopService{paid: map[string]int{}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		s.mu.Lock()
		if name, ok := strings.CutPrefix(r.URL.Path, "/paid/"); ok {
			defer s.mu.Unlock()
			fmt.Fprint(w, s.paid[name])
			return
		}
		s.requests = append(s.requests, time.Now())
		n := len(s.requests)
		s.mu.Unlock()
		answer(s, n, w, r)
	}))
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

func (s *shopService) recordPayment(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.paid[name]++
}

func (s *shopService) listRequestTimes() []time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requests
}

const serviceSuite = `
tasks: [{id: a}]
trials: %[2]d
jobs: 1
limits: {time: 2s}
variants: {a: {url: "%[1]s/run", headers: {Idempotency-Key: "{{ key }}"}}}
checks: [{name: paid once, http: {url: "%[1]s/paid/{{ %[3]s }}"}, expect: json == 1}]
gates: {task_success: {min: 1, on: value}}
`

// The second request reuses a connection and has an idempotency key, which is exactly when
// net/http would send it again by itself.
func TestUnansweredRequestIsNeverSentAgain(t *testing.T) {
	for name, lose := range map[string]func(http.ResponseWriter, *http.Request){
		"timeout": func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		"closed":  func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"gateway": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusGatewayTimeout) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			shop := newShopService(t, func(s *shopService, n int, w http.ResponseWriter, r *http.Request) {
				if s.recordPayment(r.Header.Get("Evigate-Key")); n == 2 {
					lose(w, r)
				}
			})
			s := newSuiteFixture(t, serviceSuite, shop.url, 2, "key")
			s.expectExitCode(3, "run --out out")
			s.expectExitCode(3, "run --out out --resume")
			if calls := s.readExecutions()[1].ToolCalls; len(calls) != 1 || calls[0].Effect != evidence.EffectUnknown {
				t.Errorf("calls: %+v", calls)
			}
			s.expectExitCode(0, "reconcile out")
			if n := len(shop.listRequestTimes()); n != 2 {
				t.Errorf("%d requests for 2 trials", n)
			}
		})
	}
}

func TestUnresolvedTrialIsNotCreditedWithLaterWork(t *testing.T) {
	t.Parallel()
	shop := newShopService(t, func(s *shopService, n int, _ http.ResponseWriter, _ *http.Request) {
		if n == 1 {
			panic(http.ErrAbortHandler)
		}
		s.recordPayment("a")
	})
	// Two tasks whose checks send the same query.
	s := newSuiteFixture(t, strings.Replace(serviceSuite, "{id: a}", "{id: x, input: a}, {id: y, input: a}", 1), shop.url, 1, "task.input")
	if out := s.expectExitCode(3, "run --out out"); len(shop.listRequestTimes()) != 1 || !strings.Contains(out, "did not start") {
		t.Fatalf("%d requests\n%s", len(shop.listRequestTimes()), out)
	}
	s.expectExitCode(1, "reconcile out")
	s.expectExitCode(1, "run --out out --resume")
	if all := s.readExecutions(); len(all) != 3 || all[1].State() != evidence.Failed || all[2].State() != evidence.Verified {
		t.Errorf("got %d executions, the last %+v", len(all), all[len(all)-1])
	}
}

func TestRejectedRequestIsRerunAfterRetryAfter(t *testing.T) {
	t.Parallel()
	shop := newShopService(t, func(s *shopService, n int, w http.ResponseWriter, r *http.Request) {
		if n == 1 {
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		s.recordPayment(r.Header.Get("Evigate-Key"))
	})
	newSuiteFixture(t, serviceSuite+"rerun: rejected", shop.url, 1, "key").expectExitCode(0, "run --out out")
	if seen := shop.listRequestTimes(); len(seen) != 2 || seen[1].Sub(seen[0]) < time.Second {
		t.Errorf("requests at %v", seen)
	}
}

func TestRejectedRequestWithAnEffectIsNotRerun(t *testing.T) {
	t.Parallel()
	shop := newShopService(t, func(s *shopService, _ int, w http.ResponseWriter, r *http.Request) {
		s.recordPayment(r.Header.Get("Evigate-Key"))
		w.WriteHeader(http.StatusServiceUnavailable)
	})
	newSuiteFixture(t, serviceSuite+"rerun: rejected", shop.url, 1, "key").expectExitCode(3, "run --out out")
	if n := len(shop.listRequestTimes()); n != 1 {
		t.Errorf("it paid %d times", n)
	}
}

func TestRedirectIsNotFollowed(t *testing.T) {
	t.Parallel()
	shop := newShopService(t, func(_ *shopService, _ int, w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, "/run", http.StatusTemporaryRedirect)
	})
	s := newSuiteFixture(t, serviceSuite, shop.url, 1, "key")
	if s.expectExitCode(1, "run --out out"); len(shop.listRequestTimes()) != 1 || s.readExecutions()[0].Claim != "" {
		t.Errorf("%d requests, %+v", len(shop.listRequestTimes()), s.readExecutions()[0])
	}
}

func TestServiceWithCustomRequestAndResponse(t *testing.T) {
	t.Setenv("SHOP_LOGIN", "made-up-login")
	shop := newShopService(t, func(_ *shopService, _ int, w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_ = json.NewEncoder(w).Encode(map[string]any{
			"choices": []any{map[string]any{"text": r.Method + " " + r.URL.RawQuery + " " + r.Header.Get("Authorization") + " " + string(body)}},
			"meta":    map[string]any{"usd": 0.25, "log": []any{map[string]any{"tool_call": map[string]any{"name": "look"}}}},
		})
	})
	s := newSuiteFixture(t, `
tasks: [{id: "a&b", input: {text: 'say "${HOME}"', n: 2}}]
variants:
  a:
    url: "%s/run?id={{ task.id }}"
    method: put
    headers: {Authorization: "Bearer ${SHOP_LOGIN}"}
    body: {n: "{{ task.input.n }}", q: ["Q: {{ task.input.text }}"]}
    reply: choices[0].text
    events: meta.log
    cost: $.meta.usd
tools: {look: {read_only: true}}
checks: [{name: sent the login, expect: "reply.contains('Bearer made-up')"}]
gates: {task_success: {min: 1, on: value}}
`, shop.url)
	s.expectExitCode(0, "run --out out")
	r := s.readExecutions()[0]
	if expected := `PUT id=a%26b [masked] {"n":2,"q":["Q: say \"${HOME}\""]}`; *r.Reply != expected || r.Cost.USD != 0.25 || *r.Steps != 1 || r.ClaimFrom != evidence.FromHTTPStatus {
		t.Errorf("got %s in %+v", *r.Reply, r)
	}
}

func TestRefusedConnectionIsRerunOnce(t *testing.T) {
	server := httptest.NewServer(nil)
	server.Close()
	s := newSuiteFixture(t, serviceSuite, server.URL, 1, "key")
	s.expectExitCode(3, "run --out out")
	all := s.readExecutions()
	if len(all) != 2 || all[1].Attempt != 1 || all[1].ToolCalls != nil || !strings.Contains(all[1].Error, "could not be reached") {
		t.Errorf("got %d executions, the last %+v", len(all), all[len(all)-1])
	}
}

// A service exports its spans after it has answered, to an address that it was started with.
func TestServiceSpansAreAwaited(t *testing.T) {
	free := httptest.NewServer(nil)
	free.Close()
	var exports sync.WaitGroup
	defer exports.Wait()
	shop := newShopService(t, func(_ *shopService, _ int, _ http.ResponseWriter, r *http.Request) {
		parent := strings.Split(r.Header.Get("Traceparent"), "-")
		exports.Go(func() {
			<-r.Context().Done()
			resp, err := http.Post(free.URL+"/v1/traces", "application/json", strings.NewReader(fmt.Sprintf(`{"resourceSpans": [{"scopeSpans": [{"spans": [
				{"traceId": %q, "parentSpanId": %q, "spanId": "00000000000000a1", "name": "tool", "attributes": [
					{"key": "gen_ai.operation.name", "value": {"stringValue": "execute_tool"}},
					{"key": "gen_ai.tool.name", "value": {"stringValue": "delete_order"}}]}]}]}]}`, parent[1], parent[2])))
			if err == nil { // evigate may have all that it needs, and be gone, before it answers
				resp.Body.Close()
			}
		})
	})
	s := newSuiteFixture(t, `
tasks: [{id: a}]
idle: false
variants: {a: {url: %q}}
traces: {listen: %q}
checks: [{name: answered, expect: "reply == ''"}]
rules: [{forbidden: delete_order}]
gates: {task_success: {min: 1, on: value}}
`, shop.url, strings.TrimPrefix(free.URL, "http://"))
	if out := s.expectExitCode(1, "run --out out"); !strings.Contains(out, "policy violation") {
		t.Error(out)
	}
}

func init() {
	registerConcurrencyTests(TestServiceWithCustomRequestAndResponse, TestServiceSpansAreAwaited)
}
