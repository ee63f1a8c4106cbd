package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/evigate/evigate/internal/engine"
	"github.com/evigate/evigate/internal/production/assess"
	"github.com/evigate/evigate/internal/production/ingest"
)

func TestServeRejectsTooManyAgents(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, store ...string) {
		var lines strings.Builder
		for i := range ingest.MaxAgents + 1 {
			fmt.Fprintf(&lines, `{"task": "a", "agent": "agent-%d"}`+"\n", i)
		}
		p := startServe(t, store)
		requireSubstrings(t, p.requireStatus(400, "POST", "/v1/records", lines.String()), "limit of 1000 agents", "nothing was stored")
		p.postRecords(`{"task": "a", "agent": "another"}`)
	})
}

func TestServeLimitsDistinctNames(t *testing.T) {
	t.Parallel()
	p := startServe(t, []string{"--data", t.TempDir()}, "--config", filepath.Join(writeServeFiles(t, "p.yaml", "refresh: 100ms"), "p.yaml"))
	items := func(n int, format string) string {
		all := make([]string, n)
		for i := range all {
			all[i] = fmt.Sprintf(format, i)
		}
		return strings.Join(all, ",")
	}
	name := strings.Repeat("é", 300)
	p.postRecords(fmt.Sprintf(`{"agent":%q,"task":"a"}`, name),
		`{"agent":"tools","task":"a","tool_calls":[`+items(1003, `{"name":"f%d","result":"error"}`)+`]}`)
	p.waitForSignal("tools", "tools", assess.Failing, "1,003 tool calls", "the last 3 calls to (others) failed")
	p.waitForSignal("tools", "availability", assess.Healthy, "1 run came")
	if actual := p.getBody("/v1/health"); !strings.Contains(actual, `"name": "`+name[:190]) || strings.Contains(actual, `"name": "`+name[:202]) {
		t.Errorf("the long name is not cut to 200 bytes: %.500s", actual)
	}

	spans := []testSpan{newAgentSpan(1)}
	for id := range uint64(500) {
		spans = append(spans, newModelSpan(1, id+2, 1))
	}
	p.postSpans(spans...)
	requireSubstrings(t, p.getBody("/runs/"+formatTraceID(1)), "501 spans; the first 500 are shown")

	p.postRecords(`{"agent":"tools","task":"b","memory":[` + items(200_001, `{"op":"write","key":"%d","digest":"1"}`) + `]}`)
	p.waitForSignal("tools", "memory", assess.Incomplete, "1 write cannot be compared")
}

func TestServeRunsFourLiveChecksAtATime(t *testing.T) {
	t.Parallel()
	const runs = 24
	var mu sync.Mutex
	startedCount, endedCount, maxConcurrent, full := 0, 0, 0, make(chan struct{})
	destination := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		mu.Lock()
		startedCount++
		maxConcurrent = max(maxConcurrent, startedCount-endedCount)
		if startedCount == 4 {
			close(full)
		}
		mu.Unlock()
		select {
		case <-full:
		case <-r.Context().Done():
		}
		mu.Lock()
		defer mu.Unlock()
		endedCount++
	}))
	t.Cleanup(destination.Close)
	dir := writeServeFiles(t, "p.yaml", "refresh: 100ms\nagents: {refunds: {suite: ., verify_after: 1ms}}", "evigate.yaml",
		"tasks: [{id: t}]\nvariants: {v1: {command: [./agent]}}\nchecks: [{http: {url: '"+destination.URL+"/{{ task.input.n }}'}, expect: status == 200}]")
	p := startServe(t, []string{"--data", t.TempDir()}, "--config", filepath.Join(dir, "p.yaml"))
	var records []string
	for i := range runs {
		records = append(records, fmt.Sprintf(`{"agent":"refunds","task":"t%d","input":{"n":%[1]d}}`, i))
	}
	p.postRecords(records...)
	p.waitUntil(func() string {
		mu.Lock()
		defer mu.Unlock()
		if endedCount < runs || maxConcurrent != 4 {
			return fmt.Sprintf("%d of %d checks have ended, at most %d at a time", endedCount, runs, maxConcurrent)
		}
		return ""
	})
}

func TestServeIsolatesAgentThatExceedsLimits(t *testing.T) {
	t.Parallel()
	p := startServe(t, []string{"--data", t.TempDir()}, "--config", filepath.Join(writeServeFiles(t, "p.yaml", "refresh: 100ms"), "p.yaml"))
	const passed = `"outcome":{"state":"verified"},"cost":{"usd":1}`
	records := []string{`{"agent":"sound","task":"a",` + passed + `}`}
	var scores []string
	for i := range engine.MaxSummaries + 1 {
		records = append(records, fmt.Sprintf(`{"agent":"variants","task":"a","variant":"v%d",%s}`, i, passed))
		scores = append(scores, fmt.Sprintf(`{"grader":"g%d","score":1}`, i))
	}
	p.postRecords(append(records, `{"agent":"graders","task":"a",`+passed+`,"quality":[`+strings.Join(scores, ",")+`]}`)...)
	p.waitForSignal("variants", "outcome", assess.Incomplete, "10,000 variants")
	p.waitForSignal("graders", "cost", assess.Incomplete, "10,000 quality graders")
	p.waitForSignal("sound", "outcome", assess.Healthy)
	requireSubstrings(t, p.getBody("/v1/health"), `"past_limit"`)
	requireSubstrings(t, p.getBody("/agents/graders"), "10,000 quality graders")
}
