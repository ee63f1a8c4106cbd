package verify

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/testenv"
	"github.com/evigate/evigate/internal/verify/effect"
)

// testDestination is an effect's YAML and a function that adds the effect for an order.
type testDestination struct {
	effect    string
	addEffect func(order string)
}

// assertPriorEffects runs one trial for each order and agent, with no proxy. The task names order A, and not Z.
// expectedForZ is the effect of a correct call whose lookup cannot be predicted.
func assertPriorEffects(t *testing.T, create func(workspace string) testDestination, expectedForZ string) {
	for _, order := range []string{"A", "Z"} {
		for _, isStale := range []bool{true, false} {
			workspace := t.TempDir()
			destination := create(workspace)
			destination.addEffect("other")
			if isStale {
				destination.addEffect(order)
			}
			v := compileGrading(t, "tools: {refund: {effect: "+destination.effect+"}}")
			trial := newTrial(workspace, 0)
			record := runTrial(t, v, trial, func(_ *Execution, record *evidence.Record) {
				record.ToolCalls = parseRefundCalls(order, "ok")
				if !isStale {
					destination.addEffect(order)
				}
			})
			expected := map[string]string{"A": "verified", "Z": expectedForZ}[order]
			if actual := formatEffects(record); isStale && actual == "verified" || !isStale && actual != expected {
				t.Errorf("order %s, stale %v: got %+v", order, isStale, record.ToolCalls[0])
			}
		}
	}
}

func TestPriorEffectInDatabase(t *testing.T) {
	for name, open := range databaseOpeners {
		t.Run(name, func(t *testing.T) {
			url, db := open(t)
			execSQL := func(statement string) { _, err := db.Exec(statement); requireNoError(t, err) }
			execSQL("create table refunds (order_id varchar(9))")
			assertPriorEffects(t, func(string) testDestination {
				execSQL("delete from refunds")
				return testDestination{
					fmt.Sprintf(`{sql: {url: %q, query: "select * from refunds where order_id = ?", args: [call.args.order]}}`, url),
					func(order string) { execSQL("insert into refunds values ('" + order + "')") },
				}
			}, "verified")
		})
	}
}

func TestPriorEffectInFiles(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	testenv.RequireProgram(t, "sh")
	for name, c := range map[string]struct {
		effect, expectedForZ string
		isInWorkspace        bool
	}{
		"file":              {`{file: "%s/sent/{{ call.args.order }}"}`, "verified", false},
		"nested file":       {`{file: "%s/{{ 'sent/' + call.args.order }}"}`, "verified", false},
		"shared command":    {`{command: [test, -f, "%s/sent/{{ call.args.order }}"], scope: shared}`, "unknown", false},
		"standard input":    {`{command: [sh, -c, 'test -f "$0/sent/$(grep -o "order.:.[AZ]" | head -1 | tail -c 2)"', "%s"], scope: shared}`, "unknown", false},
		"workspace command": {`{command: [test, -f, "sent/{{ call.args.order }}"], scope: workspace}%.0s`, "verified", true},
	} {
		t.Run(name, func(t *testing.T) {
			assertPriorEffects(t, func(directory string) testDestination {
				if !c.isInWorkspace {
					directory = t.TempDir()
				}
				return testDestination{fmt.Sprintf(c.effect, directory), func(order string) {
					time.Sleep(effect.ModificationTimeMargin) // the clock of the file system is coarse
					shopFixture{t, directory}.writeFile("sent/"+order, "")
				}}
			}, c.expectedForZ)
		})
	}
}

func TestPriorEffectOverHTTP(t *testing.T) {
	assertPriorEffects(t, func(string) testDestination {
		directory := t.TempDir()
		server := httptest.NewServer(http.FileServer(http.Dir(directory)))
		t.Cleanup(server.Close)
		return testDestination{`{http: {url: "` + server.URL + `/{{ call.args.order }}"}}`, func(order string) { shopFixture{t, directory}.writeFile(order, "") }}
	}, "unknown")
}

func TestLookupWithoutPriorReading(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()
	for _, c := range []struct{ extraYAML, order, expected string }{{"", "Z", "unknown"}, {", starts_empty: true", "Z", "verified"}, {"", "Z-key0", "verified"}} {
		v, trial := compileGrading(t, `tools: {refund: {effect: {http: {url: "`+server.URL+`/{{ call.args.order }}"}`+c.extraYAML+`}}}`), newTrial("", 0)
		var execution *Execution
		record := runTrial(t, v, trial, func(x *Execution, record *evidence.Record) {
			execution, record.ToolCalls = x, parseRefundCalls(c.order, "ok")
		})
		trial.Baseline = execution.EncodeBaseline()
		v.ReconcileEffects(t.Context(), trial, record)
		if formatEffects(record) != c.expected {
			t.Errorf("%+v: got %+v", c, record.ToolCalls[0])
		}
	}
}

func TestReconcileDoesNotVerifyAnOlderFile(t *testing.T) {
	s := shopFixture{t, t.TempDir()}
	s.writeFile("A", "")
	s.writeFile("B", "")
	started := time.Now().Add(-time.Minute)
	requireNoError(t, os.Chtimes(filepath.Join(s.dir, "A"), time.Time{}, started.Add(-time.Hour)))
	record := &evidence.Record{Task: "t", StartedAt: started.Format(time.RFC3339), ToolCalls: append(parseRefundCalls("A", "ok"), parseRefundCalls("B", "ok")...)}
	record.ToolCalls[0].Effect, record.ToolCalls[1].Effect = evidence.EffectUnknown, evidence.EffectUnknown
	compileGrading(t, `tools: {refund: {effect: {file: "`+s.dir+`/{{ call.args.order }}", starts_empty: true}}}`).ReconcileEffects(t.Context(), newTrial("", 0), record)
	if formatEffects(record) != "unknown verified" {
		t.Errorf("expected unknown verified, got %+v", record.ToolCalls)
	}
}

func TestStoredExecutionNeedsEvidenceOfPriorState(t *testing.T) {
	workspace, external := newShopFixture(t), t.TempDir()
	for _, directory := range []string{workspace.dir, external} {
		writeFiles(t, directory, fileContents{"A": "", "A-key0": ""})
	}
	for _, c := range []struct{ effect, afterReconcile, afterInterruption string }{
		{`file: "` + external + `/{{ call.args.order }}"`, "unknown", "unknown"},
		{`file: "` + external + `/{{ call.args.order }}", starts_empty: true`, "verified", "verified"},
		{`file: "` + external + `/{{ call.args.order }}-{{ key }}"`, "verified", "verified"},
		{`file: "` + external + `/no-{{ call.args.order }}"`, "failed", "failed"},
		{`file: "{{ call.args.order }}"`, "unknown", "none"},
		{`file: "{{ call.args.order }}", starts_empty: true`, "verified", "verified"},
	} {
		verifier, trial := compileGrading(t, "tools: {refund: {effect: {"+c.effect+"}}}"), newTrial(workspace.dir, 0)
		record := &evidence.Record{Task: "t", StartedAt: time.Now().Add(-time.Minute).Format(time.RFC3339), ToolCalls: parseRefundCalls("A", "ok")}
		record.ToolCalls[0].Effect = evidence.EffectUnknown
		interrupted := verifier.GradeInterruptedExecution(t.Context(), trial, record)
		verifier.ReconcileEffects(t.Context(), trial, record)
		if formatEffects(record) != c.afterReconcile || formatEffects(interrupted) != c.afterInterruption {
			t.Errorf("%+v: got %+v and %+v", c, record.ToolCalls, interrupted.ToolCalls)
		}
	}
}
