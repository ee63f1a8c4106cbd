package e2e

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/evigate/evigate/internal/production/alert"
	"github.com/evigate/evigate/internal/production/assess"
)

type webhook struct {
	url      string
	mu       sync.Mutex
	received []alert.Alert
}

// startWebhook starts a webhook that rejects its first rejectionCount requests.
func startWebhook(t *testing.T, rejectionCount int) *webhook {
	hook := &webhook{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		hook.mu.Lock()
		defer hook.mu.Unlock()
		var a alert.Alert
		rejectionCount--
		if rejectionCount >= 0 || json.NewDecoder(r.Body).Decode(&a) != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		hook.received = append(hook.received, a)
	}))
	t.Cleanup(server.Close)
	hook.url = server.URL
	return hook
}

func (h *webhook) listAlerts() []alert.Alert {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.received)
}

// waitForDeliveries waits until an agent has had n incidents, and all have reached the webhook.
func (p *serveFixture) waitForDeliveries(agent string, n int) {
	p.t.Helper()
	p.waitUntil(func() string {
		all := p.getHealth(agent).Incidents
		if len(all) != n || slices.ContainsFunc(all, func(i alert.Incident) bool { return i.DeliveredAt.IsZero() }) {
			return fmt.Sprintf("expected %d delivered incidents: %+v", n, all)
		}
		return ""
	})
}

const liveSuite = `tasks: tasks.jsonl
variants: {v1: {command: [./agent]}}
checks:
  - name: refunded
    sql: {url: "sqlite:$DIR/shop.db", query: "select amount from refunds where id = ?", args: [task.input.order]}
    expect: size(rows) == 1 && rows[0].amount == task.expected.amount
tools:
  refund: {effect: {sql: {url: "sqlite:$DIR/shop.db", query: "select 1 from refunds where id = ?", args: [call.args.order]}}}
gates:
  task_success: {min: 0.5, on: value, max_drop: 0.1}
  pass_hat_k: {min: 0.9}
trials: 5
`

func TestServeVerifiesAtTheDestination(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, store ...string) {
		hook := startWebhook(t, 1)
		dir := writeServeFiles(t, "evigate.yaml", liveSuite, "tasks.jsonl", `{"id":"t","input":{"order":"Z"},"expected":{"amount":1},"tags":{"kind":"full"}}`,
			"p.yaml", "refresh: 100ms\nwebhook: "+hook.url+"\nagents:\n  refunds: {suite: ., verify_after: 1ms, expected: {amount: task.input.total}}")
		p := startServe(t, store, "--config", filepath.Join(dir, "p.yaml"))
		refund := func(trace uint64, order, kind string) {
			p.postSpans(newAgentSpan(trace, "input", `{"order":"`+order+`","total":40}`, "tag.kind", kind), newToolSpan(trace, 2, "refund", `{"order":"`+order+`"}`))
		}

		// The destination is down: nothing is verified, and nothing is green.
		refund(1, "A", "full")
		p.waitForSignal("refunds", "outcome", assess.Incomplete, "could not be checked")
		p.waitForSignal("refunds", "tools", assess.Incomplete, "may or may not have happened")
		p.waitForDeliveries("refunds", 2)

		shop, _ := sql.Open("sqlite", filepath.Join(dir, "shop.db"))
		defer shop.Close()
		if _, err := shop.Exec(`create table refunds (id, amount); insert into refunds values ('A', 40)`); err != nil {
			t.Fatal(err)
		}
		p.requireStatus(200, "POST", "/runs/"+formatTraceID(1)+"/recheck", "")
		p.waitForSignal("refunds", "outcome", assess.Healthy, "100%")
		p.waitForSignal("refunds", "tools", assess.Healthy, "100%")

		// The destination overrides both a successful trace and the sender's verdict.
		refund(2, "B", "partial")
		p.postRecords(`{"agent":"refunds","task":"c","input":{"order":"C","total":5},"claim":"done","outcome":{"state":"verified"},"tool_calls":[]}`)
		p.waitForSignal("refunds", "outcome", assess.Failing, "2 of 3 done claims")
		if falseSuccess := p.getVariants("")[0].Metrics["false_success"]; falseSuccess.Numerator != 2 || falseSuccess.Denominator != 3 {
			t.Errorf("false success is %v", falseSuccess)
		}
		requireSubstrings(t, p.getBody("/metrics"), `evigate_metric_numerator{agent="refunds",variant="refunds",id="false_success"} 2`,
			`evigate_signal_state{agent="refunds",signal="outcome",state="healthy"} 0`)
		p.waitForDeliveries("refunds", 5)
		p.killServer()
		before := p.url
		p = startServe(t, store, "--config", filepath.Join(dir, "p.yaml"))
		p.waitForDeliveries("refunds", 5)
		alerts := hook.listAlerts()
		i := slices.IndexFunc(alerts, func(a alert.Alert) bool { return a.Name == "gate:refunds:false_success" })
		if len(alerts) != 5 || i < 0 || !strings.HasPrefix(alerts[i].Runs[0].URL, before+"/runs/") {
			t.Fatalf("the webhook got %+v", alerts)
		}

		if k := p.getHealth("refunds").Kinds; k[0].Value != "partial" || k[0].Tasks != 0 || k[0].Example != formatTraceID(2) || k[1].Tasks != 1 {
			t.Fatalf("the kinds are %+v", k)
		}
		for _, expected := range []string{"Added", "already"} {
			out, _ := exec.Command("evigate", "promote", p.url+"/runs/"+formatTraceID(2), "--suite", dir).CombinedOutput()
			requireSubstrings(t, string(out), expected)
		}
		tasks, _ := os.ReadFile(filepath.Join(dir, "tasks.jsonl"))
		requireSubstrings(t, string(tasks), "\n"+`{"id":"production-000000000002","input":{"order":"B","total":40},"expected":{"amount":40},"tags":{"kind":"partial"}}`)
	})
}

func formatOutcomeRecords(agent string, from, n int, state string, at time.Time) (lines []string) {
	for i := from; i < from+n; i++ {
		lines = append(lines, fmt.Sprintf(`{"agent":%q,"variant":"v1","task":%d,"outcome":{"state":%q},"started_at":%q}`, agent, i, state, at.Format(time.RFC3339Nano)))
	}
	return lines
}

func TestServeComputesEachSignal(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, store ...string) {
		now := time.Now()
		dir := writeServeFiles(t, "released.jsonl", strings.Join(formatOutcomeRecords("", 0, 100, "verified", now), "\n"), "p.yaml", `refresh: 100ms
agents:
  steady: {acceptable: 0.9}
  drifting: {offline: released.jsonl}
  never: {silent_after: 1ms}
  nightly: {schedules: [{every: 24h, tag: job=audit}]}
  refunds: {context: {small: 1000}}`)
		p := startServe(t, store, "--config", filepath.Join(dir, "p.yaml"))
		if h := p.getHealth("steady"); h.State == assess.Healthy || slices.ContainsFunc(h.Signals, func(g assess.Signal) bool { return g.State != assess.Unmeasured }) {
			t.Fatalf("with no evidence: %+v", h)
		}
		p.waitForSignal("never", "availability", assess.Failing, "silent")

		p.postRecords(formatOutcomeRecords("steady", 0, 500, "verified", now.Add(-2*time.Hour))...)
		p.waitForSignal("steady", "outcome", assess.Stale, "old")
		p.postRecords(formatOutcomeRecords("steady", 500, 1, "verified", now.Add(-time.Minute))...)
		p.waitForSignal("steady", "outcome", assess.Healthy)
		p.postRecords(formatOutcomeRecords("steady", 501, 14, "failed", now.Add(-time.Second))...) // the window's rate is still above its minimum
		p.waitForSignal("steady", "outcome", assess.Failing, "has fallen below 90.0%")
		p.postRecords(formatOutcomeRecords("steady", 515, 60, "verified", now)...)
		p.waitForSignal("steady", "outcome", assess.Healthy)

		p.postRecords(slices.Concat(formatOutcomeRecords("drifting", 0, 30, "verified", now), formatOutcomeRecords("drifting", 30, 30, "failed", now))...)
		p.waitForSignal("drifting", "outcome", assess.Failing, "drifted from the offline run")
		p.postRecords(formatOutcomeRecords("hopeless", 0, 5, "failed", now)...)
		p.waitForSignal("hopeless", "outcome", assess.Incomplete, "no minimum")

		p.postRecords(`{"kind":"run","run":"r","planned":4}`, `{"agent":"halved","run":"r","task":"a","outcome":{"state":"verified"}}`)
		p.waitForSignal("halved", "outcome", assess.Incomplete, "3 planned and not recorded")

		audit := func(age time.Duration) {
			p.postRecords(fmt.Sprintf(`{"agent":"nightly","task":"a","tags":{"job":"audit"},"started_at":%q}`, now.Add(-age).Format(time.RFC3339)))
		}
		p.waitForSignal("nightly", "availability", assess.Incomplete, "yet to come")
		audit(100 * time.Hour)
		p.waitForSignal("nightly", "availability", assess.Failing, "schedule missed")
		audit(time.Hour)
		p.waitForSignal("nightly", "availability", assess.Incomplete, "never came")

		wait := func(trace uint64, deadline time.Duration, resume string) testSpan {
			return newAgentSpan(trace, "wait.owner", "Finance", "wait.decision", "approve", "wait.deadline", now.Add(deadline).Format(time.RFC3339), "wait.resume", resume)
		}
		p.postSpans(wait(1, time.Hour, "one"), newModelSpan(2, 2, 10))
		p.waitForSignal("refunds", "progress", assess.Healthy, "1 working", "1 waiting")
		old, idle := wait(3, -time.Hour, "three"), newModelSpan(4, 2, 10)
		old.At, idle.At = now.Add(-100*time.Hour), now.Add(-time.Hour) // the wait started before the window
		p.postSpans(old, idle)
		p.waitForSignal("refunds", "progress", assess.Failing, "1 overdue, 1 stuck", "Finance")
		again := wait(9, -time.Hour, "three")
		again.At, again.Attrs["evigate.resumes"] = now.Add(-2*time.Hour), "three"
		p.postSpans(again) // it ends the first wait, and not its own
		if g := p.waitForSignal("refunds", "progress", assess.Failing, "1 overdue"); g.Findings[0].Name != "overdue:"+formatTraceID(9) {
			t.Errorf("the findings are %+v", g.Findings)
		}
		p.postSpans(newAgentSpan(5, "resumes", "three"))
		p.requireStatus(200, "POST", "/runs/"+formatTraceID(4)+"/dismiss", "")
		p.waitForSignal("refunds", "progress", assess.Healthy, "0 overdue, 0 stuck")

		call := func(trace uint64, status int) {
			p.postSpans(newAgentSpan(trace), testSpan{Trace: trace, ID: 2, Parent: 1, Attrs: map[string]any{"server.address": "bank.example", "http.response.status_code": status}})
		}
		call(6, 401)
		p.waitForSignal("refunds", "tools", assess.Failing, "bank.example refuses its credentials")
		call(7, 200)
		p.waitForSignal("refunds", "tools", assess.Unmeasured)

		p.postRecords(`{"agent":"refunds","task":"m1","memory":[{"op":"write","key":"k","digest":"1"},{"op":"read","key":"k","digest":"1"}]}`)
		p.waitForSignal("refunds", "memory", assess.Healthy, "2 of 2")
		read := newAgentSpan(8, "memory", "read", "memory.key", "k", "memory.digest", "2")
		p.postSpans(read, newModelSpan(8, 2, 950))
		p.waitForSignal("refunds", "memory", assess.Failing, "did not give what was written", "95.0%")

		p.postRecords(`{"agent":"paid","task":"a","outcome":{"state":"verified"},"cost":{"usd":0.5}}`)
		p.waitForSignal("paid", "cost", assess.Healthy, "$0.50")
		p.postRecords(`{"agent":"paid","task":"b","outcome":{"state":"verified"}}`)
		p.waitForSignal("paid", "cost", assess.Incomplete, "not known")
	})
}

func TestServeVerifiesConfiguredSample(t *testing.T) {
	t.Parallel()
	dir := writeServeFiles(t, "evigate.yaml", "tasks: [{id: t}]\nvariants: {v1: {command: [./agent]}}\nchecks: [{name: ok, expect: task.input.n >= 0}]")
	p := startServe(t, []string{"--data", t.TempDir()}, "--suite", dir, "--sample", "0.25")
	var lines []string
	for i := range 400 {
		lines = append(lines, fmt.Sprintf(`{"task":%d,"input":{"n":%[1]d},"claim":"done","outcome":{"state":"verified"}}`, i))
	}
	p.postRecords(lines...)
	p.waitForSignal("production", "progress", assess.Healthy, " 0 being verified")
	if g := p.waitForSignal("production", "outcome", assess.Healthy, "sample of 25.0%"); g.Eligible != 400 || g.Covered < 70 || g.Covered > 130 {
		t.Fatalf("%d of %d were verified", g.Covered, g.Eligible)
	} else if actual := p.getVariants("")[0].Metrics["task_success"].Numerator; int(actual) != g.Covered {
		t.Fatalf("the report has %v verified runs, and the checks saw %d", actual, g.Covered)
	}
}

func TestServeDeletesOnlyExpiredRuns(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, store ...string) {
		p := startServe(t, store, "--retain", "200ms", "--window", "100ms")
		p.postSpans(newAgentSpan(1))
		p.postRecords(`{"task":"done"}`, `{"task":"unknown","tool_calls":[{"name":"pay","effect":"unknown"}]}`)
		p.waitUntil(func() string {
			if left := p.getBody("/v1/records"); strings.Count(left, "\n") != 1 || !strings.Contains(left, `"unknown"`) {
				return "expected only the run that is still to be reconciled: " + left
			}
			return ""
		})
	})
}

func init() { registerConcurrencyTests(TestServeComputesEachSignal) }
