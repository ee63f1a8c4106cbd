package e2e

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/ledgercodec"
	"github.com/evigate/evigate/internal/production/assess"
)

const lateSuite = `tasks: [{id: t}]
variants: {v1: {command: [./agent]}}
checks:
  - name: refunded
    sql: {url: "sqlite:$DIR/shop.db", query: "select 1 from refunds where id = ?", args: [task.input.order]}
    expect: size(rows) == 1
  - {name: looked, expect: "calls.exists(c, c.name == 'look')"}
rules:
  - {name: looks, expect: "calls.exists(c, c.name == 'look')"}
tools:
  look: {read_only: true}
  refund: {effect: {sql: {url: "sqlite:$DIR/shop.db", query: "select 1 from refunds where id = ?", args: [call.args.order]}}}
  mail: {effect: {sql: {url: "sqlite:$DIR/shop.db", query: "select 1 from mails"}}}
`

// startLateEvidenceServer monitors a shop database that has no refunds and no table of mails.
func startLateEvidenceServer(t *testing.T, store []string) (p *serveFixture, change func(statement string)) {
	dir := writeServeFiles(t, "evigate.yaml", lateSuite, "p.yaml", "refresh: 100ms\nagents: {refunds: {suite: ., verify_after: 1ms}}")
	shop, _ := sql.Open("sqlite", filepath.Join(dir, "shop.db")+"?_pragma=busy_timeout(20000)")
	t.Cleanup(func() { _ = shop.Close() })
	change = func(statement string) {
		t.Helper()
		if _, err := shop.Exec(statement); err != nil {
			t.Fatal(err)
		}
	}
	change(`create table refunds (id)`)
	return startServe(t, store, "--config", filepath.Join(dir, "p.yaml")), change
}

// waitForRun waits until the summary of the ledger's run equals expected.
func (p *serveFixture) waitForRun(expected string) {
	p.t.Helper()
	p.waitUntil(func() string {
		r, err := ledgercodec.Decode([]byte(p.getBody("/v1/records")))
		if err != nil {
			return err.Error()
		}
		actual := fmt.Sprint(r.State(), " r", r.Revision)
		for _, c := range r.Checks {
			actual += fmt.Sprint(", ", c.Name, " ", c.State)
		}
		for _, k := range r.Rules {
			actual += fmt.Sprint(", ", k.Name, " ", k.State)
		}
		for _, c := range r.ToolCalls {
			actual += fmt.Sprint(", ", c.Name, ":", c.Effect)
		}
		if actual != expected {
			return fmt.Sprintf("the run is %q, expected %q", actual, expected)
		}
		return ""
	})
}

func TestServeRetainsFailureAfterLateSpans(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, store ...string) {
		p, change := startLateEvidenceServer(t, store)
		look := newToolSpan(1, 3, "look", `{}`)
		look.At = time.Now().Add(-time.Second)
		p.postSpans(newAgentSpan(1, "input", `{"order":"A"}`), newToolSpan(1, 2, "refund", `{"order":"A"}`))
		p.waitForRun("failed r0, refunded failed, looked failed, looks failed, refund:failed")

		// The failure at the destination remains. The checks that failed only for the missing span now pass.
		change(`insert into refunds values ('A')`)
		p.postSpans(look)
		if falseSuccess := p.getVariants("")[0].Metrics["false_success"]; falseSuccess.Numerator != 1 {
			t.Errorf("while it waits for its checks, false success is %v", falseSuccess)
		}
		p.waitForRun("failed r0, refunded failed, looked verified, looks verified, look:, refund:failed")
		p.postSpans(newToolSpan(1, 4, "look", `{"again":true}`))
		p.waitForRun("failed r0, refunded failed, looked verified, looks verified, look:, refund:failed, look:")
		p.waitForSignal("refunds", "outcome", assess.Failing, "1 of 1 done claim")
	})
}

func TestServeRetainsFailureAfterRevisions(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, store ...string) {
		p, change := startLateEvidenceServer(t, store)
		const failed = "failed r%d, refunded failed, looked verified, looks verified, look:, refund:failed"
		p.postRevision(0, `"input":{"order":"A","total":5},"tool_calls":[{"name":"look"},{"name":"refund","args":{"order":"A"}}]`)
		p.waitForRun(fmt.Sprintf(failed, 0))
		change(`insert into refunds values ('A'), ('B')`)
		// An equal input, no input, or an omitted call does not clear the failure.
		for i, input := range []string{`"input":{"order":"A","total":5},`, `"input":{"total":5.0,"order":"A"},`, ``, `"input":{"order":"A","total":5},`} {
			p.postRevision(i+1, input+`"tool_calls":[{"name":"look"}]`)
			p.waitForRun(fmt.Sprintf(failed, i+1))
		}
		p.postRevision(5, `"input":{"order":"B"},"tool_calls":[{"name":"look"}]`)
		p.waitForRun("verified r5, refunded verified, looked verified, looks verified, look:")
	})
}

func (p *serveFixture) postRevision(revision int, members string) {
	p.t.Helper()
	p.postRecords(fmt.Sprintf(`{"agent":"refunds","task":"a","trial":0,"revision":%d,"author":"ops","reason":"a slip","claim":"done",%s}`, revision, members))
}

// The run had ended when its destination was read, so a call that arrives later is not a successful retry.
func TestServeDoesNotTreatLateCallAsRetry(t *testing.T) {
	t.Parallel()
	p, change := startLateEvidenceServer(t, []string{"--data", t.TempDir()})
	const refund = `{"order":"A","idempotency_key":"k"}`
	p.postSpans(newAgentSpan(1, "input", `{"order":"B"}`), newToolSpan(1, 2, "refund", refund))
	p.waitForRun("failed r0, refunded failed, looked failed, looks failed, refund:failed")
	change(`insert into refunds values ('A')`)
	again := newToolSpan(1, 3, "refund", refund)
	again.At = time.Now().Add(time.Second)
	p.postSpans(again)
	p.waitForRun("failed r0, refunded failed, looked failed, looks failed, refund:failed, refund:failed")
}

func TestServeRetainsFailureOfUnsampledRun(t *testing.T) {
	t.Parallel()
	dir := writeServeFiles(t, "evigate.yaml", `{tasks: [{id: t}], variants: {v1: {command: [./agent]}}, checks: [{name: there, http: {url: "`+
		startNotFoundServer(t)+`"}, expect: status == 200}]}`, "p.yaml", "refresh: 100ms\nagents: {refunds: {suite: ., sample: 1e-12}}")
	p := startServe(t, []string{"--data", t.TempDir()}, "--config", filepath.Join(dir, "p.yaml"))
	p.postRevision(0, `"steps":1`)
	p.requireStatus(200, "POST", regexp.MustCompile(`/runs/[0-9a-f]{32}`).FindString(p.getBody("/agents/refunds/runs"))+"/recheck", "")
	p.waitForRun("failed r0, there failed")
	p.postRevision(1, `"steps":2`)
	p.waitForRun("failed r1, there failed")
}

// startNotFoundServer returns the URL of a server that responds 404 to every request.
func startNotFoundServer(t *testing.T) string {
	web := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(web.Close)
	return web.URL
}

func TestServeRetainsFailureAfterConcurrentRevision(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, store ...string) {
		requested, corrected := make(chan struct{}), make(chan struct{})
		var first sync.Once
		web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			first.Do(func() { close(requested); <-corrected; w.WriteHeader(http.StatusNotFound) })
		}))
		t.Cleanup(web.Close)
		dir := writeServeFiles(t, "evigate.yaml", `{tasks: [{id: t}], variants: {v1: {command: [./agent]}}, checks: [{name: there, http: {url: "`+
			web.URL+`"}, expect: status == 200}]}`, "p.yaml", "refresh: 100ms\nagents: {refunds: {suite: ., verify_after: 1ms}}")
		p := startServe(t, store, "--config", filepath.Join(dir, "p.yaml"))
		p.postRevision(0, `"steps":1`)
		<-requested
		p.postRevision(1, `"steps":2`)
		close(corrected)
		p.waitForRun("failed r1, there failed")
	})
}

func TestServeRetainsReportedViolationAfterReconciliation(t *testing.T) {
	t.Parallel()
	p, change := startLateEvidenceServer(t, []string{"--data", t.TempDir()})
	change(`insert into refunds values ('A')`)
	p.postRecords(`{"agent":"refunds","task":"a","input":{"order":"A"},"rules":[{"name":"own","state":"failed"}],"tool_calls":[{"name":"look"},{"name":"mail"}]}`)
	p.waitForRun("verified r0, refunded verified, looked verified, looks verified, own failed, look:, mail:unknown")
	change(`create table mails (id); insert into mails values (1)`)
	p.requireStatus(200, "POST", "/runs/"+p.waitForSignal("refunds", "tools", assess.Incomplete).Findings[0].Runs[0].ID+"/recheck", "")
	p.waitForRun("verified r0, refunded verified, looked verified, looks verified, own failed, look:, mail:verified")
}

func TestServeTracksRunsLongerThanTheWindow(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, store ...string) {
		p, oldTime := startServe(t, store), time.Now().Add(-50*time.Hour)
		p.postRecords(formatOutcomeRecords("refunds", 0, 3, "verified", time.Now())...)
		one, two := newModelSpan(1, 2, 10), newModelSpan(2, 2, 10)
		one.At, two.At = oldTime, oldTime
		p.postSpans(one, two, newModelSpan(3, 2, 10))
		p.waitForSignal("refunds", "progress", assess.Failing, "1 working", "2 stuck")
		requireSubstrings(t, p.getBody("/agents/refunds"), "/agents/refunds/dismiss")
		p.requireStatus(200, "POST", "/agents/refunds/dismiss", "")
		p.waitForSignal("refunds", "progress", assess.Healthy, "1 working", "0 stuck")

		long, _ := json.Marshal(&evidence.Record{
			Task: "long", Variant: "v1", Claim: evidence.Done, Outcome: &evidence.Outcome{State: evidence.Failed},
			StartedAt: oldTime.Format(time.RFC3339), DurationMS: new(49 * 3600e3), Tags: map[string]string{"agent": "refunds"},
		})
		p.postRecords(string(long))
		p.waitForSignal("refunds", "outcome", assess.Failing, "1 of 1 done claim")
	})
}
