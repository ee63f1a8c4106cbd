package e2e

import (
	"strings"
	"testing"

	"github.com/evigate/evigate/internal/production/assess"
)

func TestServeStoresEveryRecordWithoutIdentity(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, store ...string) {
		p := startServe(t, store)
		const anonymous = `{"task":"nightly","outcome":{"state":"failed"}}`
		for range 3 {
			requireSubstrings(t, p.postRecords(anonymous, anonymous), `"stored": 2`, `"repeated": 0`)
		}
		if count := strings.Count(p.getBody("/v1/records"), "nightly"); count != 6 {
			t.Errorf("the ledger has %d records, expected 6", count)
		}
		for _, identity := range []string{`"trial":0`, `"key":"k"`, `"started_at":"2020-01-02T03:04:05Z"`, `"trace_id":"` + formatTraceID(1) + `"`} {
			line := `{"task":"retried",` + identity + `}`
			requireSubstrings(t, p.postRecords(line), `"stored": 1`)
			requireSubstrings(t, p.postRecords(line), `"stored": 0`, `"repeated": 1`)
		}
		requireSubstrings(t, p.requireStatus(200, "POST", "/v1/records", anonymous, "Idempotency-Key", "first"), `"stored": 1`)
		requireSubstrings(t, p.requireStatus(200, "POST", "/v1/records", anonymous, "Idempotency-Key", "first"), `"repeated": 1`)
		requireSubstrings(t, p.requireStatus(200, "POST", "/v1/records", anonymous, "Idempotency-Key", "second"), `"stored": 1`)
	})
}

func TestServeReportsVetoesAndDuplicatesWithTheirRuns(t *testing.T) {
	runOnEachStore(t, func(t *testing.T, store ...string) {
		p := startServe(t, store)
		for _, c := range []struct{ agent, fields, signal, expectedSummary string }{
			{"attacked", `"attack":{"name":"leak","succeeded":true}`, "outcome", "successful attack"},
			{"careless", `"checks":[{"name":"data","state":"failed","invariant":true,"blocking":false}]`, "outcome", "invariant violation"},
			{"repeating", `"tool_calls":[{"name":"pay","effect":"failed","code":"duplicate"}]`, "tools", "took effect twice"},
		} {
			p.postRecords(`{"agent":"` + c.agent + `","task":"a","outcome":{"state":"verified"},` + c.fields + `}`)
			finding := p.waitForSignal(c.agent, c.signal, assess.Failing, c.expectedSummary).Findings[0]
			if len(finding.Runs) != 1 {
				t.Errorf("the finding of agent %s names %d runs, expected 1", c.agent, len(finding.Runs))
			}
		}
		p.postRecords(`{"agent":"undecided","task":"a","outcome":{"state":"verified"},"attack":{"name":"leak"}}`)
		finding := p.waitForSignal("undecided", "outcome", assess.Incomplete, "the attack has no verdict").Findings[0]
		if len(finding.Runs) != 1 {
			t.Errorf("the finding of an undecided attack names %d runs, expected 1", len(finding.Runs))
		}
	})
}
