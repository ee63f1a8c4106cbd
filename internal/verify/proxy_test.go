package verify

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/evigate/evigate/evidence"
)

func TestProxySetsCodesAndEvaluatesTheCompleteOutput(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"jsonrpc": "2.0", "id": 1, "result": {"structuredContent": {"padding": %q, "verified": false}}}`, strings.Repeat("x ", 4000))
	}))
	defer server.Close()
	v := compileGrading(t, `
mcp: {shop: {url: "`+server.URL+`"}}
tools:
  "*": {read_only: true}
  verify: {succeeded: parseJSON(call.output).verified}
  erase: {deny: true}
  search: {faults: [{error: busy}, {calls: [2], error: busy, when: call.args.missing}]}`)
	var gap string
	record := runTrial(t, v, newTrial("", 0), func(x *Execution, _ *evidence.Record) {
		for _, name := range []string{"verify", "erase", "search", "search"} {
			body := `{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "` + name + `"}}`
			request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, x.GetServerURLs()["shop"], strings.NewReader(body))
			requireNoError(t, err)
			request.Header.Set("Content-Type", "application/json")
			response, err := http.DefaultClient.Do(request)
			requireNoError(t, err)
			_, err = io.Copy(io.Discard, response.Body)
			requireNoError(t, err)
			requireNoError(t, response.Body.Close())
		}
		gap = x.Recorder().Stop(t.Context(), time.Now()).InvalidReason
	})
	var actual []string
	for _, call := range record.ToolCalls {
		actual = append(actual, fmt.Sprintf("%s/%s/%s/%s", call.Result, call.Code, call.Fault, call.Succeeded))
	}
	if expected := "error///failed denied/proxy_denied// error/other/error/ ok///"; strings.Join(actual, " ") != expected {
		t.Errorf("expected %s, got %s", expected, actual)
	}
	if !strings.Contains(gap, "call.args.missing") {
		t.Errorf("expected the fault's when in the gap, got %q", gap)
	}
}
