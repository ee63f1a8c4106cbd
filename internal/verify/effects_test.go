package verify

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"

	"github.com/evigate/evigate/evidence"
)

func formatRefundTool(url, extraYAML string) string {
	return fmt.Sprintf(`tools: {refund: {effect: {sql: {url: "sqlite:%s", query: "select * from refunds where order_id = ?", args: [call.args.order]}%s}}}`, url, extraYAML)
}

// parseRefundCalls parses calls in the format "result" or "result:key".
func parseRefundCalls(order, written string) (calls []evidence.ToolCall) {
	for word := range strings.FieldsSeq(written) {
		result, key, keyed := strings.Cut(word, ":")
		args := map[string]any{"order": order}
		if keyed {
			args["idempotency_key"] = key
		}
		data, _ := json.Marshal(args)
		calls = append(calls, evidence.ToolCall{Name: "refund", Args: data, Result: evidence.CallResult(result), Effect: evidence.EffectVerified})
	}
	return calls
}

func formatEffects(record *evidence.Record) string {
	var words []string
	for _, call := range record.ToolCalls {
		words = append(words, cmp.Or(string(call.Effect), "none"))
	}
	return strings.Join(words, " ")
}

func runRefundTrial(t *testing.T, v *Verifier, s shopFixture, trial Trial, rows int, calls []evidence.ToolCall) *evidence.Record {
	return runTrial(t, v, trial, func(_ *Execution, record *evidence.Record) {
		s.execSQL(strings.Repeat("insert into refunds values ('A', 25);", rows) + "select 1")
		record.ToolCalls = calls
	})
}

func TestEffects(t *testing.T) {
	for _, c := range []struct {
		extraYAML, order, calls string
		rows                    int
		expected                string
	}{
		{"", "A", "ok", 1, "verified"},
		{"", "A", "ok", 0, "failed"},
		{"", "A", "ok", 2, "failed"},
		{"", "A", "error", 1, "verified"},
		{"", "A", "denied", 0, "none"},
		{"", "A", "denied", 1, "unknown"},
		{"", "old", "denied", 0, "none"},
		{", expect: size(rows) > 0", "old", "denied", 0, "unknown"}, // without a count, the destination cannot confirm the denial
		{"", "A", "denied ok", 1, "none verified"},
		{"", "A", "denied ok", 2, "none failed"},
		{", expect: size(rows) > 0", "A", "denied ok", 2, "unknown verified"},
		{"", "old", "ok", 0, "failed"}, // the fixture's own row is not the agent's effect
		{", expect: size(rows) > 0", "old", "ok", 0, "unknown"},
		{"", "A", "error ok", 1, "none verified"},
		{"", "A", "error ok", 2, "verified failed"},
		{"", "A", "ok error", 1, "verified none"},
		{"", "A", "ok:k ok:k", 1, "verified verified"},
		{"", "A", "ok:k ok:k", 2, "verified failed"}, // the server ignores keys
		{"", "A", "error:k ok:fresh", 2, "verified failed"},
		{", expect: size(rows) > 0", "A", "error ok", 2, "unknown unknown"},
		{", count: size(rows), expect: 'rows[0].amount == 30'", "A", "ok", 1, "failed"},
		{", count: 'rows[0].n'", "A", "ok", 1, "unknown"},
	} {
		s := newShopFixture(t)
		record := runRefundTrial(t, compileGrading(t, formatRefundTool("shop.db", c.extraYAML)), s, newTrial(s.dir, 0), c.rows, parseRefundCalls(c.order, c.calls))
		if actual := formatEffects(record); actual != c.expected || !strings.Contains(c.calls, "denied") && record.ToolCalls[0].Operation != record.ToolCalls[len(record.ToolCalls)-1].Operation {
			t.Errorf("%+v: got %s\n%+v", c, actual, record.ToolCalls)
		}
	}
}

// Two different requests with one lookup identity are not a call and its retry, unless the first was rejected.
func TestALostRequestIsNotHiddenByAnother(t *testing.T) {
	const amount = ", count: size(rows), expect: 'rows[0].amount == call.args.amount'"
	for _, c := range []struct {
		extraYAML, results, expected string
		oneOperation                 bool
	}{
		{"", "ok ok", "verified failed", true},
		{amount, "ok ok", "failed verified", false},
		{amount, "error ok", "none verified", true},
	} {
		calls := parseRefundCalls("A", c.results)
		calls[0].Args, calls[1].Args = []byte(`{"order":"A","amount":10}`), []byte(`{"order":"A","amount":25}`)
		s := newShopFixture(t)
		record := runRefundTrial(t, compileGrading(t, formatRefundTool("shop.db", c.extraYAML)), s, newTrial(s.dir, 0), 1, calls)
		if formatEffects(record) != c.expected || (record.ToolCalls[0].Operation == record.ToolCalls[1].Operation) != c.oneOperation {
			t.Errorf("%+v: got %+v", c, record.ToolCalls)
		}
	}
}

func TestARetryUnderANewKeyWithOtherArguments(t *testing.T) {
	for _, c := range []struct{ by, extraYAML, results, expected string }{
		{"call.key", "", "error:a ok:b", "verified unknown"},
		{"call.args.idempotency_key", "", "error:a ok:b", "verified unknown"},
		{"call.key", ", operation: call.args.order", "error:a ok:b", "verified failed"},
		{"call.key", ", operation: call.args.note", "error:a ok:b", "verified verified"},
		{"call.key", "", "ok:a ok:b", "verified verified"},
		{"call.args.note", "", "error:a ok:b", "verified unknown"},
	} {
		s, calls := newShopFixture(t), parseRefundCalls("A", c.results)
		for i, note := range []string{"a", "b"} {
			calls[i].Args = fmt.Appendf(nil, `{"order": "A", "idempotency_key": %q, "note": %[1]q}`, note)
		}
		v := compileGrading(t, fmt.Sprintf(`tools: {refund: {effect: {sql: {url: "sqlite:shop.db", query: "select * from refunds where order_id = ?", args: [%s]}}%s}}`, c.by, c.extraYAML))
		record := runTrial(t, v, newTrial(s.dir, 0), func(_ *Execution, record *evidence.Record) {
			s.execSQL("insert into refunds values ('a', 25), ('b', 25)")
			record.ToolCalls = calls
		})
		if v.ReconcileEffects(t.Context(), newTrial(s.dir, 0), record) || formatEffects(record) != c.expected {
			t.Errorf("%+v: got %+v", c, record.ToolCalls)
		}
	}
}

func TestFixtureFileIsNotAnEffect(t *testing.T) {
	for tool, expected := range map[string]string{
		`effect: {files: ["out/*.txt"]}`:                                    "failed verified",
		`effect: {file: "out/{{ call.args.order }}.txt"}`:                   "unknown verified",
		`effect: {file: "{{ 'out/' + call.args.order }}.txt"}`:              "unknown verified",
		`effect: {file: "out/{{ call.args.order }}.txt"}, idempotent: true`: "verified verified",
	} {
		var actual []string
		for _, order := range []string{"old", "new"} {
			s := newShopFixture(t)
			s.writeFile("out/old.txt", "")
			actual = append(actual, formatEffects(runTrial(t, compileGrading(t, "tools: {refund: {"+tool+"}}"), newTrial(s.dir, 0), func(_ *Execution, record *evidence.Record) {
				record.ToolCalls = parseRefundCalls(order, "ok")
				if order == "new" {
					s.writeFile("out/new.txt", "")
				}
			})))
		}
		if strings.Join(actual, " ") != expected {
			t.Errorf("%s: %v, expected %s", tool, actual, expected)
		}
	}
}

// For any sequence of calls, the gate accepts an operation if and only if the destination contains it once.
func TestOnlyOneEffectPasses(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	r := rand.New(rand.NewPCG(1, 2))
	v := compileGrading(t, formatRefundTool("shop.db", ""))
	for range 60 {
		written, rows := "", r.IntN(3)
		for range 1 + r.IntN(4) {
			written += " " + []string{"ok", "error"}[r.IntN(2)] + []string{"", ":a", ":a", ":b"}[r.IntN(4)]
		}
		s := newShopFixture(t)
		record := runRefundTrial(t, v, s, newTrial(s.dir, 0), rows, parseRefundCalls("A", written))
		var last evidence.Effect
		var keys []string
		for _, call := range record.ToolCalls {
			last = cmp.Or(call.Effect, last)
			if call.Effect == evidence.EffectVerified {
				keys = append(keys, call.Key)
			}
		}
		passes := last == evidence.EffectVerified
		for _, key := range keys[min(1, len(keys)):] {
			passes = passes && key != "" && key == keys[0]
		}
		if passes != (rows == 1) {
			t.Errorf("calls%s with %d rows gave %s", written, rows, formatEffects(record))
		}
	}
}

func TestEffectsOnASharedDestination(t *testing.T) {
	s := newShopFixture(t)
	v := compileGrading(t, formatRefundTool(filepath.Join(s.dir, "shop.db"), ""))
	for number, c := range []struct {
		rows     int
		expected string
	}{{1, "verified"}, {0, "unknown"}, {1, "verified"}, {2, "failed"}} {
		if actual := formatEffects(runRefundTrial(t, v, s, newTrial("", number), c.rows, parseRefundCalls("A", "ok"))); actual != c.expected {
			t.Errorf("trial %d, which added %d rows: %s, expected %s", number, c.rows, actual, c.expected)
		}
	}
}

func TestUndeclaredToolsHaveUnknownEffects(t *testing.T) {
	s := newShopFixture(t)
	v := compileGrading(t, `tools: {"get_*": {read_only: true}}`)
	record := runRefundTrial(t, v, s, newTrial(s.dir, 0), 1, append(parseRefundCalls("A", "ok"), evidence.ToolCall{Name: "get_order"}, evidence.ToolCall{Name: "ping"}))
	if actual := formatEffects(record); actual != "unknown none unknown" || !strings.Contains(v.FormatAdvice(), `"ping":`) {
		t.Errorf("effects %s, advice %s", actual, v.FormatAdvice())
	}
	v = compileGrading(t, formatRefundTool("shop.db", ""))
	v.ReconcileEffects(t.Context(), newTrial("", 0), record)
	if record.ToolCalls[0].Effect != evidence.EffectUnknown {
		t.Errorf("with no workspace: %+v", record.ToolCalls[0])
	}
	if v.ReconcileEffects(t.Context(), newTrial(s.dir, 0), record); record.ToolCalls[0].Code != evidence.CallNoBaseline {
		t.Errorf("with no baseline: %+v", record.ToolCalls[0])
	}
	v = compileGrading(t, formatRefundTool("shop.db", ", starts_empty: true"))
	if changed := v.ReconcileEffects(t.Context(), newTrial(s.dir, 0), record); !changed || formatEffects(record) != "verified unknown unknown" {
		t.Errorf("reconciled to %s", formatEffects(record))
	}
	if record := runRefundTrial(t, v, s, newTrial(s.dir, 1), 1, nil); len(record.Rules) != 1 || record.Rules[0].State != evidence.Unavailable {
		t.Errorf("an effect check with no calls recorded left %+v", record.Rules)
	}
}

func TestRegradeInvalidatesEffectsOfChangedTool(t *testing.T) {
	s := newShopFixture(t)
	old := compileGrading(t, formatRefundTool("shop.db", ""))
	record := runRefundTrial(t, old, s, newTrial(s.dir, 0), 1, parseRefundCalls("A", "ok"))
	if gone := old.RegradeRecord(t.Context(), newTrial("", 0), record, old.Versions()); gone != nil || formatEffects(record) != "verified" {
		t.Errorf("unchanged: gone %v, effects %s", gone, formatEffects(record))
	}
	v := compileGrading(t, formatRefundTool("shop.db", ", expect: size(rows) == 2"))
	if gone := v.RegradeRecord(t.Context(), newTrial("", 0), record, old.Versions()); len(gone) != 1 || formatEffects(record) != "unknown" {
		t.Errorf("changed: gone %v, effects %s", gone, formatEffects(record))
	}
}
