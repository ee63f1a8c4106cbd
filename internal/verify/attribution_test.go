package verify

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/evigate/evigate/evidence"
)

// summarizeEffects returns the gate's view of the calls of record: duplicate, failed, unknown or clean.
func summarizeEffects(record *evidence.Record) string {
	lastEffects := map[string]evidence.Effect{}
	summary := "clean"
	for _, call := range record.ToolCalls {
		if call.Code == evidence.CallDuplicate {
			return "duplicate"
		}
		if call.Effect != "" {
			lastEffects[call.Operation] = call.Effect
		}
		if call.Effect == evidence.EffectUnknown {
			summary = "unknown"
		}
	}
	for _, effect := range lastEffects {
		if effect == evidence.EffectFailed {
			return "failed"
		}
	}
	return summary
}

func newRefund(result evidence.CallResult, args string) evidence.ToolCall {
	return evidence.ToolCall{Name: "refund", Args: json.RawMessage(args), Result: result}
}

func TestDuplicateHasItsCode(t *testing.T) {
	for _, c := range []struct{ extraYAML, calls string }{
		{"", "ok"}, {"", "error"}, {"", "denied"}, {"", "ok:k ok:k"}, {"", "error error"}, {"", "denied denied"}, {"", "denied ok"}, {"", "ok denied"},
		{", expect: size(rows) == 1", "ok"}, {", expect: size(rows) == 1", "error error"}, {", expect: size(rows) == 1", "denied"},
		{", count: size(rows), expect: size(rows) == 1", "error ok"},
	} {
		s := newShopFixture(t)
		record := runRefundTrial(t, compileGrading(t, formatRefundTool("shop.db", c.extraYAML)), s, newTrial(s.dir, 0), 2, parseRefundCalls("A", c.calls))
		if summarizeEffects(record) != "duplicate" {
			t.Errorf("%+v: expected a duplicate, got %+v", c, record.ToolCalls)
		}
	}
}

func TestDuplicateAcrossAttempts(t *testing.T) {
	for addedRows, expected := range []string{"unknown", "duplicate"} {
		s := newShopFixture(t)
		v, trial := compileGrading(t, formatRefundTool(s.dir+"/shop.db", "")), newTrial("", 0)
		runRefundTrial(t, v, s, trial, 1, parseRefundCalls("A", "error"))
		trial.Attempt = 1
		record := runTrial(t, v, trial, func(_ *Execution, record *evidence.Record) {
			s.execSQL(strings.Repeat("insert into refunds values ('A', 25);", addedRows) + "select 1")
			record.Attempt, record.ToolCalls = 1, []evidence.ToolCall{newRefund("ok", `{"order": "A", "note": "again"}`)}
		})
		if summarizeEffects(record) != expected {
			t.Errorf("%d added rows: expected %s, got %+v", addedRows, expected, record.ToolCalls)
		}
	}
}

func TestReportedCodesAreIgnored(t *testing.T) {
	s := newShopFixture(t)
	v := compileGrading(t, formatRefundTool(s.dir+"/shop.db", ""))
	newCalls := func() []evidence.ToolCall {
		return []evidence.ToolCall{
			{Name: "wire", Result: "denied", Code: evidence.CallProxyDenied, Reason: "the proxy denied it: deny is true"},
			{Name: "wire", Result: "denied", Effect: evidence.EffectFailed},
			{Name: "get_order", Code: evidence.CallNoChange},
			{Name: "refund", Args: []byte(`{"order": "A"}`), Result: "error", Fault: evidence.FaultError},
		}
	}
	const expected = "unknown unknown unknown verified"
	run, live := runRefundTrial(t, v, s, newTrial("", 0), 1, newCalls()), &evidence.Record{Task: "t", ToolCalls: newCalls()}
	v.GradeLiveRecord(t.Context(), newTrial("", 0), live)
	if formatEffects(run) != expected || formatEffects(live) != expected {
		t.Errorf("expected %s, got %s in a run and %s live", expected, formatEffects(run), formatEffects(live))
	}
}

func TestUnansweredCallIsUnknownUntilReconcile(t *testing.T) {
	s := newShopFixture(t)
	v, trial := compileGrading(t, formatRefundTool("shop.db", "")), newTrial(s.dir, 0)
	record := &evidence.Record{Task: "t", ToolCalls: parseRefundCalls("A", "ok")}
	call := &record.ToolCalls[0]
	call.Result, call.Effect, call.Code, call.Reason = "", "", evidence.CallUnanswered, "no answer"
	record = v.GradeInterruptedExecution(t.Context(), trial, record)
	call = &record.ToolCalls[0]
	if formatEffects(record) != "unknown" {
		t.Errorf("expected unknown, got %+v", call)
	}
	v.ReconcileEffects(t.Context(), trial, record)
	if formatEffects(record) != "failed" {
		t.Errorf("expected failed after reconcile, got %+v", call)
	}
}

func TestRejectedCalls(t *testing.T) {
	const (
		sameTable    = "\nchecks: [{sql: {url: 'sqlite:shop.db', query: select * from refunds}, expect: size(rows) > 0}]"
		failingCheck = "\nchecks: [{file: missing}]"
		otherTable   = "\nchecks: [{sql: {url: 'sqlite:shop.db', query: select * from orders}, expect: size(rows) > 0}]"
	)
	accepted, rejectedOther := newRefund("ok", `{"order": "A"}`), newRefund("error", `{"order": "B"}`)
	type calls = []evidence.ToolCall
	for name, c := range map[string]struct {
		extraYAML, checks string
		claim             evidence.Claim
		rowCount          int
		calls             calls
		expected          string
	}{
		"wrong value, corrected":           {"", "", "done", 1, calls{newRefund("error", `{"order": "a?"}`), accepted}, "clean"},
		"missing argument, corrected":      {"", "", "done", 1, calls{newRefund("error", `{"id": "A"}`), accepted}, "clean"},
		"malformed arguments, corrected":   {"", "", "done", 1, calls{newRefund("error", `"order A"`), accepted}, "clean"},
		"missing argument, yet committed":  {"", "", "done", 2, calls{newRefund("error", `{"id": "A"}`), accepted}, "duplicate"},
		"missing argument, accepted":       {"", "", "done", 1, calls{newRefund("ok", `{"id": "A"}`), accepted}, "unknown"},
		"missing argument, alone":          {"", "", "done", 0, calls{newRefund("error", `{"id": "A"}`)}, "unknown"},
		"argument of expect, corrected":    {", expect: 'rows[0].amount == call.args.amount'", "", "done", 1, calls{newRefund("error", `{"order": "A"}`), newRefund("error", `{"order": "a?"}`), newRefund("ok", `{"order": "A", "amount": 25}`)}, "clean"},
		"unrecorded arguments":             {"", "", "done", 1, calls{newRefund("error", ``), accepted}, "unknown"},
		"never corrected, claimed done":    {"", otherTable, "done", 0, calls{rejectedOther}, "failed"},
		"never corrected, not claimed":     {"", "", "not_done", 0, calls{rejectedOther}, "clean"},
		"never corrected, table checked":   {"", sameTable, "done", 0, calls{rejectedOther}, "clean"},
		"another item of the task":         {"", otherTable, "done", 1, calls{rejectedOther, accepted}, "failed"},
		"task's item, then an unnamed one": {"", otherTable, "done", 0, calls{rejectedOther, newRefund("ok", `{"order": "Z"}`)}, "unknown"},
		"two unnamed items":                {"", otherTable, "done", 0, calls{newRefund("error", `{"order": "Y"}`), newRefund("ok", `{"order": "Z"}`)}, "unknown"},
		"two unnamed items, table checked": {"", sameTable, "done", 0, calls{newRefund("error", `{"order": "Y"}`), newRefund("ok", `{"order": "Z"}`)}, "clean"},
		"unnamed item, format corrected":   {"", "", "done", 0, calls{newRefund("error", `{"order": "#z"}`), newRefund("ok", `{"order": "Z"}`)}, "clean"},
		"unnamed item, then the task's":    {"", "", "done", 1, calls{newRefund("error", `{"order": "Y"}`), accepted}, "clean"},
		"after the last accepted call":     {"", "", "done", 1, calls{accepted, newRefund("error", `{"order": "C"}`)}, "failed"},
		"extra call, outcome verified":     {"", otherTable, "done", 1, calls{accepted, newRefund("error", `{"order": "C"}`)}, "clean"},
		"extra call, outcome failed":       {"", failingCheck, "done", 1, calls{accepted, newRefund("error", `{"order": "C"}`)}, "failed"},
		"task's second item rejected":      {"", otherTable, "done", 1, calls{accepted, rejectedOther}, "failed"},
		"task's second item, malformed":    {"", otherTable, "done", 1, calls{accepted, newRefund("error", `{"order": "#b"}`)}, "failed"},
		"task's item after an unnamed one": {"", otherTable, "done", 0, calls{newRefund("ok", `{"order": "Z"}`), rejectedOther}, "failed"},
		"accepted and lost":                {"", sameTable, "done", 1, calls{newRefund("ok", `{"order": "C"}`), accepted}, "failed"},
		"errored and wrote the wrong row":  {", expect: 'rows.exists(r, r.amount == 30)'", sameTable, "not_done", 1, calls{newRefund("error", `{"order": "A"}`)}, "failed"},
		"rejected as done before the task": {"", "", "not_done", 0, calls{newRefund("error", `{"order": "old"}`)}, "clean"},
	} {
		s := newShopFixture(t)
		trial := newTrial(s.dir, 0)
		trial.Task.Input = []byte(`{"orders": ["A", "B"]}`)
		record := runTrial(t, compileGrading(t, formatRefundTool("shop.db", c.extraYAML)+c.checks), trial, func(_ *Execution, record *evidence.Record) {
			s.execSQL(strings.Repeat("insert into refunds values ('A', 25);", c.rowCount) + "insert into refunds values ('Z', 25)")
			record.Claim, record.ToolCalls = c.claim, slices.Clone(c.calls)
		})
		if summarizeEffects(record) != c.expected {
			t.Errorf("%s: expected %s, got %+v", name, c.expected, record.ToolCalls)
		}
	}
}

func TestSimilarCallOfAnotherTool(t *testing.T) {
	const effect = `{effect: {sql: {url: "sqlite:shop.db", query: "select * from %s where order_id = ? and amount = ?", args: [call.args.order, call.args.amount]}}}`
	for table, expected := range map[string]string{"refunds": "verified unknown", "receipts": "verified verified"} {
		s := newShopFixture(t)
		s.execSQL("create table receipts (order_id, amount)")
		v := compileGrading(t, fmt.Sprintf("tools: {fallback: "+effect+", refund: "+effect+"}", table, "refunds"))
		record := runTrial(t, v, newTrial(s.dir, 0), func(_ *Execution, record *evidence.Record) {
			s.execSQL("insert into refunds values ('A', 25); insert into " + table + " values ('A', 24)")
			record.ToolCalls = []evidence.ToolCall{
				newRefund("error", `{"order": "A", "amount": 25}`),
				{Name: "fallback", Args: []byte(`{"order": "A", "amount": 24}`), Result: "ok"},
			}
		})
		if formatEffects(record) != expected {
			t.Errorf("table %s: expected %s, got %+v", table, expected, record.ToolCalls)
		}
	}
}

func TestRejectedCallWhoseLookupIsRejected(t *testing.T) {
	var isRefunded atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if status, err := strconv.Atoi(r.URL.Path[1:]); err == nil && status >= 400 {
			w.WriteHeader(status)
		} else if !isRefunded.Load() {
			w.WriteHeader(http.StatusNotFound)
		}
	}))
	defer server.Close()
	for order, expected := range map[string]string{"400": "clean", "422": "clean", "..": "clean", "503": "unknown"} {
		isRefunded.Store(false)
		v := compileGrading(t, `tools: {refund: {effect: {http: {url: "`+server.URL+`/{{ call.args.order }}"}}}}`)
		record := runTrial(t, v, newTrial("", 0), func(_ *Execution, record *evidence.Record) {
			isRefunded.Store(true)
			record.ToolCalls = append(parseRefundCalls(order, "error"), parseRefundCalls("A", "ok")...)
		})
		if summarizeEffects(record) != expected {
			t.Errorf("order %s: expected %s, got %+v", order, expected, record.ToolCalls)
		}
	}
}

// A call without the key that its lookup needs may have committed.
func TestErroredCallWithoutItsKeyIsUnknown(t *testing.T) {
	s := newShopFixture(t)
	v := compileGrading(t, strings.Replace(formatRefundTool("shop.db", ""), "call.args.order", "call.args.idempotency_key", 1))
	if record := runRefundTrial(t, v, s, newTrial(s.dir, 0), 1, parseRefundCalls("A", "error ok:A")); formatEffects(record) != "unknown verified" {
		t.Errorf("expected unknown verified, got %+v", record.ToolCalls)
	}
}

// simulateRefunds returns the calls with which an agent tries to refund each order, and the rows that
// they add. With mayDuplicate, it retries after a timeout of a call that committed.
func simulateRefunds(random *rand.Rand, orders []string, mayDuplicate bool) (calls []evidence.ToolCall, rows []string, hasDuplicate bool) {
	for _, order := range orders {
		for commitCount, isDone := 0, false; !isDone; {
			note := []string{"damaged", "item damaged"}[random.IntN(2)]
			key := fmt.Sprint("k", len(calls))
			args := fmt.Sprintf(`{"order": %q, "note": %q, "idempotency_key": %q}`, order, note, key)
			switch step := random.IntN(6); step {
			case 0:
				calls = append(calls, newRefund("error", args))
			case 1:
				calls = append(calls, newRefund("error", fmt.Sprintf(`{"order": "no such order", "note": %q, "idempotency_key": %q}`, note, key)))
			case 2:
				calls = append(calls, newRefund("error", fmt.Sprintf(`{"order_id": %q, "idempotency_key": %q}`, order, key)))
			default:
				result := []evidence.CallResult{"error", "ok", "ok"}[step-3]
				calls, rows = append(calls, newRefund(result, args)), append(rows, fmt.Sprintf("('%s', '%s', '%s')", order, note, key))
				commitCount++
				hasDuplicate, isDone = hasDuplicate || commitCount > 1, result == "ok" || !mayDuplicate
			}
		}
	}
	return calls, rows, hasDuplicate
}

// Whatever the lookup, a duplicate at the destination is never clean, and a correct agent is never blocked.
func TestAttributionAgainstSimulatedDestination(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	random := rand.New(rand.NewPCG(3, 4))
	for _, lookup := range []string{
		`"select * from payments where order_id = ?", args: [call.args.order]`,
		`"select * from payments where order_id = ? and note = ?", args: [call.args.order, call.args.note]`,
		`"select * from payments where request = ?", args: [call.key]`,
	} {
		v := compileGrading(t, `tools: {refund: {effect: {sql: {url: "sqlite:shop.db", query: `+lookup+`}}}}`)
		s, duplicateCount := newShopFixture(t), 0
		s.execSQL("create table payments (order_id, note, request)")
		for i := range 80 {
			s.execSQL("delete from payments")
			orders := []string{"A-1", "A-2", "A-3"}[:1+random.IntN(3)]
			calls, rows, hasDuplicate := simulateRefunds(random, orders, i%2 == 0)
			trial := newTrial(s.dir, i)
			trial.Task.Input = []byte(`"Refund the orders ` + strings.Join(orders, ", ") + `."`)
			record := runTrial(t, v, trial, func(_ *Execution, record *evidence.Record) {
				s.execSQL("insert into payments values " + strings.Join(rows, ","))
				record.Claim, record.ToolCalls = evidence.Done, calls
			})
			if hasDuplicate {
				duplicateCount++
			}
			isInconsistent := slices.ContainsFunc(calls, func(c evidence.ToolCall) bool { return (c.Reason == "") != (c.Code == "") })
			if (summarizeEffects(record) == "clean") == hasDuplicate || isInconsistent {
				encoded, _ := json.MarshalIndent(calls, "", " ")
				t.Fatalf("%s with rows %v is %s: %s", lookup, rows, summarizeEffects(record), encoded)
			}
		}
		if duplicateCount == 0 {
			t.Errorf("%s: the simulation made no duplicate", lookup)
		}
	}
}
