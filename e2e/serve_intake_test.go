package e2e

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/evigate/evigate/internal/production/assess"
	"github.com/evigate/evigate/internal/production/ingest"
)

func TestServeReportMatchesOfflineReport(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, store ...string) {
		p := startServe(t, store)
		if actual := p.getVariants(""); len(actual) != 0 {
			t.Fatalf("an empty store reports %v", actual)
		}
		lines := []string{
			`{"variant":"v1","task":"a","trial":0,"claim":"done","outcome":{"state":"failed"},"cost":{"usd":1}}`,
			`{"variant":"v1","task":"a","trial":1,"status":"infra_error","cost":{"usd":2}}`,
			`{"variant":"v1","task":"a","trial":1,"attempt":1,"outcome":{"state":"verified"},"cost":{"usd":1}}`,
			`{"variant":"v1","task":7,"outcome":{"state":"verified"},"started_at":"2020-01-02T03:04:05Z"}`,
			`{"variant":"v1","task":7,"outcome":{"state":"verified"},"started_at":"2020-01-02T03:04:05Z"}`,
			`{"variant":"v1","task":"b","trial":0,"kind":"start"}`,
		}
		requireSubstrings(t, p.postRecords(lines...), `"stored": 6`)
		first := p.getBody("/v1/report")
		requireSubstrings(t, p.postRecords(lines...), `"stored": 0`, `"repeated": 6`)
		file := filepath.Join(writeServeFiles(t, "l.jsonl", strings.Join(lines, "\n"), "back.jsonl", p.getBody("/v1/records")), "l.jsonl")
		for _, file := range []string{file, filepath.Join(filepath.Dir(file), "back.jsonl")} {
			offline, err := exec.Command("evigate", "report", file, "--format", "json").Output()
			if again := p.getBody("/v1/report"); err != nil || again != first || string(offline) != first {
				t.Fatalf("the reports differ: %v\n%s\n%s", err, first, offline)
			}
		}
		if actual := p.getVariants("?window=1h")[0].Trials; actual != 3 {
			t.Errorf("the last hour has %d trials, expected 3", actual)
		}
		if actual := p.getVariants("?from=2020-01-02&to=2020-01-03")[0].Trials; actual != 2 {
			t.Errorf("that day has %d trials, expected 2", actual)
		}

		// An invalid request stores none of its lines, and a correction applies regardless of arrival order.
		fresh := `{"variant":"v1","task":"c"}` + "\n"
		requireSubstrings(t, p.requireStatus(409, "POST", "/v1/records", fresh+`{"variant":"v1","task":"a","trial":0}`), "line 2")
		requireSubstrings(t, p.requireStatus(400, "POST", "/v1/records", fresh+`{"task":"a","claim":"maybe"}`), "line 2", "maybe")
		requireSubstrings(t, p.requireStatus(400, "POST", "/v1/records", fresh+`{"task":"a`), "line 2", "truncated")
		p.postRecords(`{"variant":"v1","task":"a","trial":0,"revision":1,"author":"me","reason":"seen","outcome":{"state":"verified"}}`, lines[0])
		if v := p.getVariants("")[0]; v.Trials != 5 || v.Metrics["task_success"].Value != 1 {
			t.Errorf("after the correction: %d trials, %v", v.Trials, v.Metrics["task_success"])
		}

		p.requireStatus(200, "POST", "/v1/records?agent=other", lines[3])
		p.requireStatus(200, "POST", "/v1/records?agent=other", lines[3], "Idempotency-Key", "second")
		if v := p.getVariants(""); len(v) != 2 || v[0].Name != "other/v1" || v[0].Trials != 2 || v[1].Name != "production/v1" {
			t.Errorf("two agents' variants were not kept apart: %v", v)
		}
		p.postRecords(`{"agent":"third","variant":"production/v1","task":"a","trial":1}`)
		if v := p.getVariants(""); len(v) != 3 || v[2].Name != "third/production/v1" {
			t.Errorf("a variant was taken for another agent's: %v", v)
		}
		requireSubstrings(t, p.requireStatus(400, "GET", "/v1/report?windw=1h", ""), "window")
		requireSubstrings(t, p.requireStatus(400, "GET", "/v1/report?agent=othr", ""), "other")
	})
}

func TestServeAssemblesSpansInAnyOrder(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, store ...string) {
		p, random := startServe(t, store), rand.New(rand.NewPCG(1, 2))
		var spans []testSpan
		for trace := uint64(1); trace <= 8; trace++ {
			for _, s := range []testSpan{newAgentSpan(trace), newModelSpan(trace, 2, 100), newToolSpan(trace, 3, "refund", `{}`), newModelSpan(trace, 4, 10)} {
				s.At = time.Now().Add(time.Duration(s.ID)*time.Second - time.Minute)
				if s.ID == 4 {
					s.Attrs["gen_ai.response.id"] = fmt.Sprint("response-", trace)
				}
				spans = append(spans, s, s)
			}
		}
		// An evaluation that names only a response finds its run, whichever comes first.
		evaluate := func(trace int) {
			p.requireStatus(200, "POST", "/v1/logs", fmt.Sprintf(`{"resourceLogs":[{"scopeLogs":[{"logRecords":[{"eventName":"gen_ai.evaluation.result","attributes":[
				{"key":"gen_ai.evaluation.name","value":{"stringValue":"right"}},{"key":"gen_ai.evaluation.score.label","value":{"stringValue":"pass"}},
				{"key":"gen_ai.response.id","value":{"stringValue":"response-%d"}}]}]}]}]}`, trace), "Content-Type", "application/json")
		}
		evaluate(1)
		random.Shuffle(len(spans), func(i, j int) { spans[i], spans[j] = spans[j], spans[i] })
		for i := 0; i < len(spans); i += 4 {
			p.postSpans(spans[i : i+4]...)
			p.getVariants("")
		}
		evaluate(2)
		first := p.getBody("/v1/report")
		p.postSpans(spans...)
		v := p.getVariants("")[0]
		if v.Trials != 8 || v.Metrics["input_tokens"].Numerator != 880 || v.Metrics["tool_calls"].Numerator != 8 || v.Metrics["task_success"].Numerator != 2 || p.getBody("/v1/report") != first {
			t.Fatalf("%+v", v)
		}
		if tokens := p.getHealth("refunds").Tokens; tokens[0].Input+tokens[len(tokens)-1].Input*float64(len(tokens)-1) != 880 {
			t.Errorf("the daily totals are %v", tokens)
		}
		// Acknowledged spans with an invalid attribute produce a run with an error.
		p.postSpans(newAgentSpan(9, "claim", "perhaps"))
		requireSubstrings(t, p.getBody("/v1/runs/"+formatTraceID(9)), "infra_error", "perhaps")

		p.requireStatus(200, "POST", "/v1/metrics", `{"resourceMetrics":[{"resource":{"attributes":[{"key":"service.name","value":{"stringValue":"idle"}}]}}]}`, "Content-Type", "application/json")
		p.waitForSignal("idle", "availability", assess.Incomplete, "no run has come")
	})
}

func TestServeEnforcesSizeLimits(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, store ...string) {
		p := startServe(t, store, "--content")
		var compressed bytes.Buffer
		z := gzip.NewWriter(&compressed)
		_, _ = z.Write(make([]byte, 33<<20))
		_ = z.Close()
		requireSubstrings(t, p.requireStatus(413, "POST", "/v1/records", compressed.String(), "Content-Encoding", "gzip"), "32 MiB")
		requireSubstrings(t, p.requireStatus(413, "POST", "/v1/records", strings.Repeat(`{"task":1}`+"\n", ingest.MaxRecords+1)), "smaller batches")

		// A sender that writes all of its request before it reads still gets the answer.
		conn, err := net.Dial("tcp", strings.TrimPrefix(p.url, "http://"))
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		if _, err := fmt.Fprintf(conn, "POST /v1/records HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s", 24<<20, make([]byte, 24<<20)); err != nil {
			t.Fatal(err)
		}
		answer, _ := io.ReadAll(conn)
		requireSubstrings(t, string(answer), "413", "20 MiB")

		// A trace that exceeds the size limit is partly rejected, and can no longer be verified.
		root := newAgentSpan(1)
		p.postSpans(root, newToolSpan(1, 2, "save", strings.Repeat("x", 5<<20)))
		requireSubstrings(t, p.requireStatus(200, "POST", "/v1/traces", string(encodeSpans(newToolSpan(1, 3, "save", strings.Repeat("y", 5<<20)))), "Content-Type", "application/x-protobuf"), "8 MiB")
		requireSubstrings(t, p.getBody("/v1/runs/"+formatTraceID(1)), `"partial": true`, "some of its spans are missing")
	})
}

func TestServeStoresContentOnlyIfEnabled(t *testing.T) {
	t.Parallel()
	for _, content := range []bool{false, true} {
		dir := t.TempDir()
		p := startServe(t, []string{"--data", dir}, fmt.Sprint("--content=", content))
		span := newModelSpan(1, 2, 5)
		span.Attrs["gen_ai.prompt"], span.Attrs["gen_ai.completion"] = "PRIVATE-1", "PRIVATE-2"
		key := "sk-ant-" + strings.Repeat("a1", 15)
		p.postSpans(newAgentSpan(1, "input", "PRIVATE-7", "reply", "PRIVATE-8"), span, newToolSpan(1, 3, "pay", `{"with":"`+key+`","notes":["Dear PRIVATE-9"]}`))
		p.postRecords(`{"task":"b","tool_calls":[{"name":"x","args":{"a":"Dear\u0020PRIVATE-0"}}],"expected_calls":[{"name":"x","args":{"a":"Dear PRIVATE-0"}}],"variant":"path"}`)
		if v := p.getVariants("?variant=path")[0]; v.Metrics["trajectory_exact"].Value != 1 {
			t.Errorf("equal arguments no longer match: %v", v.Metrics["trajectory_exact"])
		}
		p.postRecords(`{"task":"a","input":{"q":"PRIVATE-3"},"reply":"PRIVATE-4","messages":["PRIVATE-5"],"tool_calls":[{"name":"x","output":"PRIVATE-6"}],"error":"` + key + `"}`)
		p.getVariants("")
		p.killServer()
		var stored []byte
		files, _ := filepath.Glob(filepath.Join(dir, "*"))
		for _, file := range files {
			data, _ := os.ReadFile(file)
			stored = append(stored, data...)
		}
		for i := range 10 {
			if bytes.Contains(stored, fmt.Append(nil, "PRIVATE-", i)) != content || bytes.Contains(stored, []byte(key)) {
				t.Errorf("with --content=%v, text %d or the key is stored wrongly", content, i)
			}
		}
	}
}

func TestServeRedactsProseInInput(t *testing.T) {
	t.Parallel()
	dir := writeServeFiles(t, "evigate.yaml", "tasks: [{id: t, input: our own words}]\nvariants: {v1: {command: [./agent]}}\nchecks: [{name: ok, expect: task.input.n >= 0}]")
	p := startServe(t, []string{"--data", t.TempDir()}, "--suite", dir)
	for i, c := range []struct {
		input, expectedStored string
		taskStatus            int
	}{
		{`{"n":1,"order":"A-1"}`, `{"n":1,"order":"A-1"}`, 200},
		{`{"n":1,"message":"my card was stolen"}`, `{"message":"[omitted]","n":1}`, 400},
		{`my card was stolen`, `"[omitted]"`, 400},
		{`A-1`, `"A-1"`, 200},
		{`our own words`, `"our own words"`, 200},
	} {
		trace := uint64(i + 1)
		p.postSpans(newAgentSpan(trace, "task", "t", "input", c.input))
		p.requireStatus(c.taskStatus, "GET", "/v1/runs/"+formatTraceID(trace)+"/task", "")
		requireSubstrings(t, p.getBody("/v1/records"), formatTraceID(trace)+`","input":`+c.expectedStored)
	}
}

func TestServeNeverTreatsRedactedContentAsAbsent(t *testing.T) {
	t.Parallel()
	dir := writeServeFiles(t, "evigate.yaml", `tasks: [{id: t}]
variants: {v1: {command: [./agent]}}
checks: [{name: plain, expect: "!has(task.input.note)"}]
rules: [{name: quiet, expect: "!toJSON(calls).contains('card')"}]
tools: {look: {read_only: true}}`, "p.yaml", "agents: {refunds: {suite: ., verify_after: 1ms}}")
	for _, traced := range []bool{false, true} {
		p := startServe(t, []string{"--data", t.TempDir()}, "--config", filepath.Join(dir, "p.yaml"))
		if look := newToolSpan(1, 2, "look", `{}`); traced {
			look.Attrs["gen_ai.tool.call.result"] = "card"
			p.postSpans(newAgentSpan(1, "input", `{"note":"pay me twice"}`), look)
		} else {
			p.postRecords(`{"agent":"refunds","task":"a","input":{"note":"pay me twice"},"tool_calls":[{"name":"look","output":"card"}]}`)
		}
		p.waitForRun("failed r0, plain failed, quiet unavailable, look:")
	}
}

func TestServeChecksHostOriginAndTokens(t *testing.T) {
	t.Parallel()
	const line = `{"task":"a"}`
	p := startServe(t, []string{"--data", t.TempDir()})
	for _, route := range [][2]string{{"GET", "/"}, {"GET", "/v1/report"}, {"GET", "/metrics"}, {"POST", "/v1/records"}, {"POST", "/v1/traces"}, {"POST", "/runs/x/dismiss"}} {
		p.requireStatus(403, route[0], route[1], line, "Host", "other.example")
		p.requireStatus(403, route[0], route[1], line, "Origin", "https://other.example")
	}

	const send, read, operate = "Bearer send-0123456789abcdef", "Bearer read-0123456789abcdef", "Bearer oper-0123456789abcdef"
	cmd := exec.Command("evigate", "serve", "--listen", "127.0.0.1:0", "--data", t.TempDir())
	cmd.Env = append(os.Environ(), "EVIGATE_SEND_TOKEN="+send[7:], "EVIGATE_READ_TOKEN="+read[7:], "EVIGATE_OPERATE_TOKEN="+operate[7:])
	p = startListening(t, cmd)
	for route, statuses := range map[[2]string][4]int{ // with no token, and with each of the three
		{"POST", "/v1/records"}: {401, 200, 403, 403}, {"POST", "/v1/traces"}: {401, 415, 403, 403},
		{"GET", "/v1/records"}: {401, 403, 200, 200}, {"GET", "/"}: {401, 403, 200, 200}, {"GET", "/metrics"}: {401, 403, 200, 200},
		{"POST", "/runs/x/dismiss"}: {401, 403, 403, 404}, {"GET", "/healthz"}: {200, 200, 200, 200},
	} {
		for i, token := range []string{"Bearer ", send, read, operate} {
			p.requireStatus(statuses[i], route[0], route[1], line, "Authorization", token, "Host", "evigate.example")
		}
	}
}

func init() { registerConcurrencyTests(TestServeAssemblesSpansInAnyOrder) }
