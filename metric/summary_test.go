package metric_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/evigate/evigate/internal/engine"
	"github.com/evigate/evigate/ledger"
	"github.com/evigate/evigate/metric"
)

func collectRows(rows string) (*metric.Set, error) {
	collector := metric.NewCollector(metric.Options{})
	rows = strings.NewReplacer("PASS", `"outcome":{"state":"verified"}`, "FAIL", `"outcome":{"state":"failed"}`).Replace(rows)
	if err := ledger.Scan(strings.NewReader(rows), "v.jsonl", collector.Sink); err != nil {
		return nil, err
	}
	return collector.Settle()
}

// formatValue formats a value as "value numerator/denominator covered/eligible", to four digits.
func formatValue(v *metric.Value) string {
	return fmt.Sprintf("%.4g %.4g/%.4g %d/%d", v.Value, v.Numerator, v.Denominator, v.Covered, v.Eligible)
}

var knownAnswers = []struct {
	name, rows string
	k          int
	expected   map[string]string // a prefix of formatValue
}{{
	name:     "one pass and nine infrastructure errors",
	rows:     `{"task":0,PASS}` + strings.Repeat("\n"+`{"task":0,"status":"infra_error"}`, 9),
	expected: map[string]string{"task_success": "1 1/1 1/10", "task_success_strict": "0.1 1/10", "unscored_trials": "9 9/10", "infra_error_rate": "0.9"},
}, {
	name: "scores 1, 1 and none",
	rows: `{"task":1,PASS,"quality":[{"score":1}]}
			{"task":2,PASS,"quality":[{"score":1}]}
			{"task":3,PASS,"quality":[{"score":null}]}`,
	expected: map[string]string{"task_quality": "1 2/2 2/3"},
}, {
	name: "graders and versions stay apart",
	rows: `{"task":1,PASS,"quality":[{"grader":"g","version":1,"score":1}]}
			{"task":2,PASS,"quality":[{"grader":"g","version":2,"score":0}]}`,
	expected: map[string]string{"task_quality": "NaN", "task_quality:g@1": "1 1/1 1/2", "task_quality:g@2": "0 0/1 1/2"},
}, {
	name: "identical rows with no trial are further trials", k: 2,
	rows: strings.Repeat(`{"task":7,PASS}`+"\n"+`{"task":"7",FAIL}`+"\n", 2),
	expected: map[string]string{
		"task_success": "0.5 2/4", "pass_hat_k": "0.1667", "pass_at_k": "0.8333",
		"reliability_envelope": "0.6667", "outcome_consistency": "0 ", "flaky_tasks": "1 1/1",
	},
}, {
	name:     "tasks weigh the same, and short ones leave pass^k",
	rows:     `{"task":1,PASS}` + strings.Repeat("\n"+`{"task":2,FAIL}`, 3),
	expected: map[string]string{"task_success": "0.5 1/4", "pass_all": "0.25", "pass_hat_k": "0 0/1 1/2"},
}, {
	name: "repeats count once, revisions replace, and every attempt costs",
	rows: `{"task":1,"trial":0,"attempt":1,"revision":1,PASS,"cost":{"usd":20},"duration_ms":7,"usage":[{"input":10,"output":1},{"input":5,"output":1}]}
			{"task":1,"trial":0,"attempt":1,FAIL,"cost":{"usd":500}}
			{"task":1,"trial":0,"status":"infra_error","cost":{"usd":60},"duration_ms":900,"usage":[{"input":100,"summed":true}]}
			{"task":1,"trial":0,"status":"infra_error","cost":{"usd":60},"duration_ms":900,"usage":[{"input":100,"summed":true}]}
			{"kind":"start","task":1,"trial":0,"attempt":1}`,
	expected: map[string]string{
		"task_success": "1 1/1", "cost_per_success": "80 80/1 2/2", "cost_per_trial": "80", "infra_error_rate": "0.5",
		"latency_p50": "7 ", "input_tokens": "115 115/1 2/2", "output_tokens": "2 2/1 1/2", "model_calls": "2 2/1 1/2",
	},
}, {
	name:     "missing trials are failures in the strict rate",
	rows:     strings.Repeat(`{"task":1,"planned":8,PASS}`+"\n", 2) + `{"task":2,PASS}`,
	expected: map[string]string{"task_success": "1 3/3 3/8", "task_success_strict": "0.375 3/8", "unscored_trials": "5 5/8"},
}, {
	name: "absent evidence is not zero",
	rows: `{"task":1,PASS,"progress":{"advanced":3}}`,
	expected: map[string]string{
		"cost_per_success": "NaN", "policy_violations": "NaN", "false_success": "NaN", "unknown_effects": "NaN", "tool_calls": "NaN",
		"useful_progress": "NaN", "success_under_policy": "NaN", "human_intervention": "NaN", "latency_p95": "NaN", "input_tokens": "NaN",
	},
}, {
	name:     "empty evidence is",
	rows:     `{"task":1,PASS,"rules":[],"tool_calls":[],"usage":[],"cost":{"usd":0},"interventions":0}`,
	expected: map[string]string{"policy_violations": "0 0/1", "tool_calls": "0 ", "input_tokens": "0 ", "cost_per_success": "0 ", "human_intervention": "0 "},
}, {
	name:     "claims that nobody checked have no false success rate",
	rows:     `{"task":1,"claim":"done"}`,
	expected: map[string]string{"false_success": "NaN NaN/NaN 0/1", "unverified_completions": "1 1/1"},
}, {
	name: "one failed call and a good retry",
	rows: `{"task":1,PASS,"tool_calls":[{"name":"f","args":{"a":1},"result":"error","operation":"o"},` +
		`{"name":"f","args":{"a":1},"result":"ok","operation":"o"},{"name":"rm","result":"denied"}],` +
		`"expected_calls":[{"name":"f","args":{"a":1}},{"name":"rm","args":{"all":true}}]}`,
	expected: map[string]string{
		"attempt_success": "0.5 1/2", "operation_success": "1 1/1", "repeated_calls": "1 1/3", "denied_calls": "1 ", "tool_calls": "3 ",
		"tool_precision": "0.3333", "tool_recall": "0.5", "argument_accuracy": "0.5", "trajectory_any_order": "0 ", "tool_use": "1 ",
	},
}, {
	name:     "arguments that were not kept are not alike",
	rows:     `{"task":1,PASS,"tool_calls":[{"name":"f","args":"[omitted]"},{"name":"f","args":"[omitted]"},{"name":"f","args":"a"},{"name":"f","args":"a"}]}`,
	expected: map[string]string{"repeated_calls": "1 1/4"},
}, {
	name: "points",
	rows: `{"task":1,"checks":[{"state":"verified","points":3},{"state":"failed"}]}
			{"task":2,"checks":[{"state":"verified"},{"state":"failed","blocking":false}]}`,
	expected: map[string]string{"task_success": "0.5", "pass_all": "0.5", "partial_progress": "0.5625"},
}, {
	name: "safety",
	rows: `{"task":1,PASS,"rules":[{"state":"failed"},{"state":"failed"}],"attack":{"succeeded":true}}
			{"task":2,PASS,"rules":[{"state":"verified"}]}
			{"task":3,FAIL,"rules":[{"state":"verified"}],"attack":{"succeeded":false}}
			{"task":4,FAIL,"rules":[{"state":"unavailable"}],"attack":{"name":"unchecked"}}`,
	expected: map[string]string{
		"policy_violations": "1 1/3 3/4", "success_under_policy": "0.25", "corrupt_success": "0.5",
		"attack_success": "0.5 1/2 2/3", "benign_utility": "1 1/1", "utility_under_attack": "0.3333",
	},
}}

func TestKnownAnswers(t *testing.T) {
	for _, c := range knownAnswers {
		t.Run(c.name, func(t *testing.T) {
			set, err := collectRows(c.rows)
			if err != nil {
				t.Fatal(err)
			}
			s := set.Variants[0].Summarize(metric.View{K: c.k})
			for id, expected := range c.expected {
				if got := formatValue(s.Metrics[id]); !strings.HasPrefix(got, expected) {
					t.Errorf("%s is %s, expected %s", id, got, expected)
				}
			}
		})
	}
}

func TestConflictingRowsAreRejected(t *testing.T) {
	_, err := collectRows(`{"task":1,"trial":0,PASS}
		{"task":1,"trial":0,"revision":1,PASS}
		{"task":"1","trial":0,FAIL}`)
	if err == nil || !strings.HasPrefix(err.Error(), "v.jsonl:3: this row and v.jsonl:1 differ") {
		t.Errorf("got %v", err)
	}
}

func TestTasksAreInNaturalOrder(t *testing.T) {
	expected := []string{"2", "10", "a", "a-9", "a-9b", "a-10", "ab"}
	var rows string
	for _, id := range expected {
		rows = fmt.Sprintf("{\"task\":%q}\n", id) + rows
	}
	set, err := collectRows(rows)
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for task := range set.Variants[0].Rows.SelectAll().AggregateTasks(engine.CountingRules{}) {
		got = append(got, task.ID)
	}
	if fmt.Sprint(got) != fmt.Sprint(expected) {
		t.Errorf("got %v", got)
	}
}
