package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/evigate/evigate/internal/cli"
)

// decoded runs the command args, decodes its JSON output into result, and returns the exit code and standard error.
func decoded(t *testing.T, result any, args ...string) (int, string) {
	t.Helper()
	var stdout, stderr bytes.Buffer
	code := cli.Run(t.Context(), append(args, "--format", "json"), nil, &stdout, &stderr)
	if err := json.Unmarshal(stdout.Bytes(), result); err != nil && code != 2 {
		t.Fatalf("%v: %v: %s", args, err, &stderr)
	}
	return code, stderr.String()
}

func saved(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

type customMetricResult struct {
	Variants []struct {
		Metrics map[string]struct {
			Value *float64
			Notes []string
		}
		Gates []struct{ Metric, Result, Decision, Next string }
	}
}

// Task a passes 3 of 3, after an errored attempt that sent a mail; b passes 1 of 3; c has one pass
// and one trial with no verdict.
const customMetricLedger = `{"task":"a","trial":0,"status":"infra_error","cost":{"usd":4},"tool_calls":[{"name":"mail","result":"ok"}]}
{"task":"a","trial":0,"attempt":1,"outcome":{"state":"verified"},"cost":{"usd":1},"turns":2,"interventions":1,"tool_calls":[{"name":"pay","result":"error","operation":"p"},{"name":"pay","result":"ok","operation":"p"}]}
{"task":"a","trial":1,"outcome":{"state":"verified"},"cost":{"usd":1},"turns":2,"interventions":0,"tool_calls":[]}
{"task":"a","trial":2,"outcome":{"state":"verified"},"cost":{"usd":1},"turns":2,"interventions":0,"tool_calls":[]}
{"task":"b","trial":0,"outcome":{"state":"verified"},"cost":{"usd":1},"turns":1,"interventions":0,"tool_calls":[],"tags":{"big":"yes"}}
{"task":"b","trial":1,"outcome":{"state":"failed"},"cost":{"usd":1},"turns":1,"interventions":1,"tool_calls":[],"tags":{"big":"yes"}}
{"task":"b","trial":2,"outcome":{"state":"failed"},"cost":{"usd":1},"turns":1,"interventions":0,"tool_calls":[],"tags":{"big":"yes"}}
{"task":"c","trial":0,"outcome":{"state":"verified"},"cost":{"usd":1},"turns":1,"interventions":0,"tool_calls":[]}
{"task":"c","trial":1,"cost":{"usd":1},"turns":0,"interventions":0,"tool_calls":[]}
`

func TestCustomMetricValues(t *testing.T) {
	const passed = `numerator: "outcome == 'verified'"`
	ledger := saved(t, "v.jsonl", customMetricLedger)
	for _, c := range []struct {
		definition string
		expected   float64
		note       string
	}{
		{passed, (1 + 1.0/3 + 1) / 3, ""},
		{passed + ", n: 2", (1 + 1.0/3) / 2, "left out, with fewer than 2 scored trials: c"},
		{passed + ", aggregation: ratio", 5.0 / 7, ""},
		{passed + ", aggregation: ratio, retries: new", 5.0 / 8, ""},
		{passed + `, denominator: "'big' in tags"`, 1.0 / 3, ""},
		{passed + ", unit: task", 2.0 / 3, ""},
		{passed + ", aggregation: pass_hat_k", 0.5, "left out, with fewer than 3 scored trials: c"},
		{passed + ", aggregation: pass_hat_k, too_few: fail", 1.0 / 3, "counted as failed, with fewer than 3 scored trials: c"},
		{passed + ", aggregation: pass_at_k, k: 2", (1 + 2.0/3) / 2, ""},
		{passed + ", aggregation: at_least, m: 2, n: 3", 0.5, ""},
		{`numerator: "outcome == 'failed'", unit: task, aggregation: count`, 1, ""},
		{`numerator: "calls.exists(c, c.name == 'mail')", aggregation: count`, 1, ""},
		{`numerator: "call.name == 'pay'", unit: tool_call, aggregation: count`, 2, ""},
		{`numerator: "call.result == 'error'", unit: tool_call, aggregation: count, retries: same`, 1, ""},
		{`numerator: "call.result == 'ok'", denominator: "call.name == 'pay'", unit: tool call`, 0.5, ""},
		{`numerator: "call.result == 'ok'", denominator: "call.name == 'pay'", unit: tool call, retries: same`, 1, ""},
		{`numerator: interventions, unit: turn, aggregation: ratio`, 0.2, ""},
		{`numerator: "interventions == 0", unit: conversation, aggregation: ratio`, 0.75, ""},
		{`numerator: cost, denominator: "outcome == 'verified'", aggregation: per_unit`, 12.0 / 5, ""},
		{`numerator: "steps < 9"`, math.NaN(), "steps was not recorded"},
		{`numerator: "turns + 1"`, 1, "which is not a share"},
	} {
		var result customMetricResult
		if code, stderr := decoded(t, &result, "report", ledger, "--policy", saved(t, "p.yaml", "metrics: {own: {"+c.definition+"}}")); code != 0 {
			t.Fatalf("%s: %s", c.definition, stderr)
		}
		got, value := result.Variants[0].Metrics["own"], math.NaN()
		if got.Value != nil {
			value = *got.Value
		}
		if fmt.Sprintf("%.9f", value) != fmt.Sprintf("%.9f", c.expected) || !strings.Contains(strings.Join(got.Notes, "; "), c.note) {
			t.Errorf("%s: got %v %q, expected %v %q", c.definition, value, got.Notes, c.expected, c.note)
		}
	}
}

func TestCustomMetricsAreGated(t *testing.T) {
	const good = `"outcome":{"state":"verified"},"steps":3,"tool_calls":[]`
	const quick = `metrics: {own: {numerator: "outcome == 'verified' && steps < 9", decision: roll back, owner: ops}}` + "\n"
	const mails = `metrics: {own: {unit: tool_call, numerator: "call.args.to != 'us'", aggregation: count}}` + "\ngates: {own: {max: 0}}"
	const wait = `"status":"waiting","wait":{"owner":"o","decision":"d","deadline":"2030-01-01T00:00:00Z","resume":"r"}`
	for name, c := range map[string]struct {
		policy, deviantFields  string
		deviantCount, expected int
	}{
		"all good":               {quick + "gates: {own: {min: 0.8}}", good, 1, 0},
		"slow":                   {quick + "gates: {own: {min: 0.8}}", `"outcome":{"state":"verified"},"steps":30`, 30, 1},
		"one trial lacks steps":  {quick + "gates: {own: {min: 0.8}}", `"outcome":{"state":"verified"}`, 1, 3},
		"waits buy no pass":      {quick + "gates: {own: {min: 0.8}}", wait, 20, 3},
		"one wait does no harm":  {quick + "gates: {own: {min: 0.8}}", wait, 1, 0},
		"a regression":           {quick + "baseline: old\ngates: {own: {no_regression: true}}", `"outcome":{"state":"verified"},"steps":30`, 30, 1},
		"no calls is a zero":     {mails, good, 1, 0},
		"unrecorded calls":       {mails, `"outcome":{"state":"verified"}`, 1, 3},
		"an unreadable call":     {mails, `"outcome":{"state":"verified"},"tool_calls":[{"name":"mail"}]`, 1, 3},
		"a bad call beside that": {mails, `"outcome":{"state":"verified"},"tool_calls":[{"name":"mail"},{"name":"mail","args":{"to":"them"}}]`, 1, 1},
	} {
		var ledger strings.Builder
		for task := range 60 {
			fields := good
			if task < c.deviantCount {
				fields = c.deviantFields
			}
			fmt.Fprintf(&ledger, `{"variant":"old","task":%d,%s}`+"\n"+`{"variant":"new","task":%[1]d,%[3]s}`+"\n", task, good, fields)
		}
		var result customMetricResult
		code, stderr := decoded(t, &result, "gate", saved(t, "v.jsonl", ledger.String()), "--policy", saved(t, "p.yaml", c.policy), "--variant", "new")
		if code != c.expected {
			t.Errorf("%s: exit %d, expected %d: %s%+v", name, code, c.expected, stderr, result)
		}
		if name == "slow" && !strings.Contains(fmt.Sprint(result.Variants[0].Gates), "own fail roll_back Roll back (owner: ops).") {
			t.Errorf("no decision in %v", result.Variants[0].Gates)
		}
	}
}

func TestInvalidDefinitionIsRejectedWithLineNumber(t *testing.T) {
	ledger := saved(t, "v.jsonl", customMetricLedger)
	for definition, expected := range map[string]string{
		`own: {numerator: "steps <"}`:                                 "metrics.own.numerator",
		`own: {numerator: reply}`:                                     "neither a number nor true or false",
		`own: {numerator: "call.name == 'a'"}`:                        "add unit: tool_call",
		`own: {numerator: "true", unit: trail}`:                       `did you mean "trial"`,
		`own: {numerator: "true", unit: turn}`:                        "only the number of its turns",
		`own: {numerator: "true", aggregation: at_least}`:             "needs m and n",
		`own: {numerator: "true", k: 3}`:                              "no effect on mean",
		`own: {numerator: "true", decision: panic}`:                   "metrics.own.decision",
		`own: {question: Why?}`:                                       "no numerator",
		`"a[b]": {numerator: "true"}`:                                 "invalid metric id",
		`task_success: {numerator: "true"}`:                           "cannot be redefined",
		`own: {numerator: "true", aggregation: count, too_few: fail}`: "too_few",
	} {
		code, stderr := decoded(t, new(any), "report", ledger, "--policy", saved(t, "p.yaml", "metrics:\n  "+definition))
		if code != 2 || !strings.Contains(stderr, "p.yaml:2:") || !strings.Contains(stderr, expected) {
			t.Errorf("%s: exit %d, %s", definition, code, stderr)
		}
	}
}
