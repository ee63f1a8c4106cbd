package gate_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/ledger"
	"github.com/evigate/evigate/metric"
)

const (
	verified = `"outcome":{"state":"verified"}`
	failed   = `"outcome":{"state":"failed"}`
	waiting  = `"status":"waiting","wait":{"owner":"o","decision":"d","deadline":"t","resume":"r"}`
)

// writeTasks returns one row each for tasks from..to-1.
func writeTasks(from, to int, fields ...string) string {
	var b strings.Builder
	for i := from; i < to; i++ {
		fmt.Fprintf(&b, "{\"task\":%d,%s}\n", i, strings.Join(fields, ","))
	}
	return b.String()
}

func writeCalls(list ...string) string { return `"tool_calls":[` + strings.Join(list, ",") + `]` }

func collectRows(t *testing.T, policy gate.Policy, rows string) *metric.Set {
	t.Helper()
	options, err := policy.Options()
	if err != nil {
		t.Fatal(err)
	}
	collector := metric.NewCollector(options)
	if err := ledger.Scan(strings.NewReader(rows), "v.jsonl", collector.Sink); err != nil {
		t.Fatal(err)
	}
	set, err := collector.Settle()
	if err != nil {
		t.Fatal(err)
	}
	return set
}

func parsePolicy(t *testing.T, text string) (p gate.Policy) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &p); err != nil {
		t.Fatal(err)
	}
	return p
}

func evaluateRows(t *testing.T, policy, rows string) *gate.Result {
	t.Helper()
	p := parsePolicy(t, policy)
	result, err := gate.Evaluate(gate.Request{Evidence: collectRows(t, p, rows), Policy: p})
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func writePolicy(list ...string) string { return `{"gates":{` + strings.Join(list, ",") + `}}` }

type verdictCase struct {
	name, policy, rows string
	expected           string // the verdict; for a block, also its stage and metric
	reason             string
}

func checkVerdicts(t *testing.T, cases []verdictCase) {
	t.Helper()
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			result := evaluateRows(t, c.policy, c.rows)
			got, reasons := string(result.Verdict), ""
			if g := result.Deciding().Blocker(); g != nil {
				got, reasons = fmt.Sprint(got, " ", g.Stage, " ", g.Metric), g.Reason
			} else {
				for _, g := range result.Deciding().Gates {
					reasons += g.Reason + "\n"
				}
			}
			if got != c.expected || !strings.Contains(reasons, c.reason) {
				t.Errorf("got %s: %s\nwant %s: %s", got, reasons, c.expected, c.reason)
			}
		})
	}
}

const minimumSuccess = `"task_success":{"min":0.8}`

var good = writeTasks(0, 40, verified)

func TestCoverage(t *testing.T) {
	tolerant := writePolicy(minimumSuccess, `"unscored_trials":{"max":1}`)
	const unscored = "inconclusive coverage unscored_trials"
	idle := func(passed int) string {
		return `{"kind":"run","idle":{"tasks":40,"passed":["t"` + strings.Repeat(`,"t"`, passed-1) + "]}}\n"
	}
	checkVerdicts(t, []verdictCase{
		{"all scored", writePolicy(minimumSuccess), good, "pass", ""},
		{"no outcome", writePolicy(minimumSuccess), good + `{"task":"x"}`, unscored, "1 of 41"},
		{"only advisory checks", writePolicy(minimumSuccess), good + `{"task":"x","checks":[{"state":"verified","blocking":false}]}`, unscored, ""},
		{"an error is never scored", writePolicy(minimumSuccess), good + writeTasks(40, 41, verified, `"status":"infra_error"`), unscored, ""},
		{"half a run", writePolicy(minimumSuccess), writeTasks(0, 40, verified, `"planned":80`), unscored, "40 planned and not recorded"},
		{"a variant that never started", writePolicy(minimumSuccess), good + `{"kind":"run","variants":[{"name":"w","planned":5}]}`, unscored, "5 of 5"},
		{"an interrupted execution", writePolicy(minimumSuccess), good + `{"kind":"start","task":"x","trial":0}`, unscored, ""},
		{"a truncated line", writePolicy(minimumSuccess), good + `{"task":"x","outcome":{"state":"verif`, unscored, "1 of 41"},
		{"a truncated line that the plan shows", writePolicy(minimumSuccess), writeTasks(0, 40, verified, `"planned":41`) + `{"task"`, unscored, "1 of 41"},
		{"tolerated", tolerant, good + `{"task":"x"}`, "pass", "within the 1 that the policy tolerates"},
		{"past the tolerance", tolerant, good + writeTasks(40, 42, `"steps":1`), unscored, "tolerates 1"},
		{"no unverified completion is tolerated", tolerant, good + `{"task":"x","claim":"done"}`, "inconclusive coverage unverified_completions", ""},
		{"nothing scored", writePolicy(`"unscored_trials":{"max":1}`), `{"task":"x"}`, unscored, "no trial was scored"},
		{"a cached replay", writePolicy(minimumSuccess), good + writeTasks(40, 41, verified, `"replayed":true`), "inconclusive coverage replayed_trials", ""},
		{"idle would clear it", writePolicy(minimumSuccess), good + idle(39), "inconclusive coverage idle_success", "39 of 40"},
		{"idle would not", writePolicy(minimumSuccess), good + idle(3), "pass", ""},
		{"stopped early", tolerant, writeTasks(0, 40, verified, `"planned":41`) + `{"kind":"run","stop":{"cause":"budget"}}`, unscored, "stopped after 40"},
	})
}

func TestVetoAndEffects(t *testing.T) {
	const kept, falseSuccess = `"rules":[{"name":"r","state":"verified"}]`, `{"task":"x","claim":"done",` + failed + "}\n"
	with := func(fields ...string) string { return good + writeTasks(40, 41, append(fields, verified)...) }
	const paid, rejected = `{"name":"pay","effect":"verified","operation":"o"}`, `{"name":"pay","effect":"failed","operation":"o"}`
	const keyed, unknown = `{"name":"pay","effect":"verified","operation":"o","key":"k"}`, `{"name":"pay","effect":"unknown"}`
	rerun := func(first, second string) string {
		return good + writeTasks(40, 41, `"trial":0,"status":"infra_error"`, first) + writeTasks(40, 41, `"trial":0,"attempt":1`, verified, second)
	}
	integrity := writePolicy(minimumSuccess, `"effect_integrity":{"min":0.6}`)
	checkVerdicts(t, []verdictCase{
		{"a false success", writePolicy(minimumSuccess), good + falseSuccess, "fail veto false_success", "1 of 1"},
		{"a limit with a claim", writePolicy(minimumSuccess), good + `{"task":"x","claim":"done","status":"limit"}`, "fail veto false_success", ""},
		{"a claim by exit code", writePolicy(minimumSuccess), good + writeTasks(40, 41, failed, `"claim":"done","claim_from":"exit_code"`), "fail veto false_success", "exit code 0"},
		{"under a maximum", writePolicy(minimumSuccess, `"false_success":{"max":0.2}`), writeTasks(0, 40, verified, `"claim":"done"`) + falseSuccess, "pass", "maximum of 20.0%"},
		{"a maximum with no claims", writePolicy(minimumSuccess, `"false_success":{"max":0}`), good, "inconclusive veto false_success", "no claims"},
		{"a violation in an errored attempt", writePolicy(minimumSuccess), rerun(`"rules":[{"state":"failed"}]`, kept), "fail veto policy_violations", ""},
		{"a rule with no verdict", writePolicy(minimumSuccess), writeTasks(0, 40, verified, `"rules":[{"name":"r"}]`), "inconclusive veto policy_violations", "could not be checked"},
		{"rules on only some", writePolicy(minimumSuccess), with(kept), "inconclusive veto policy_violations", "not on 40"},
		{"rules named and absent", writePolicy(minimumSuccess, `"policy_violations":{"max":0}`), good, "inconclusive veto policy_violations", "no rules"},
		{"an unknown effect", writePolicy(minimumSuccess), with(writeCalls(unknown)), "inconclusive effects unknown_effects", ""},
		{"an unknown effect in an errored attempt", writePolicy(minimumSuccess), rerun(writeCalls(unknown), writeCalls()), "inconclusive effects unknown_effects", ""},
		{"a failed effect", writePolicy(minimumSuccess), with(writeCalls(paid, rejected)), "fail floors effect_integrity", ""},
		{"a good retry", writePolicy(minimumSuccess), with(writeCalls(rejected, paid)), "pass", ""},
		{"a good retry in the next attempt", writePolicy(minimumSuccess), rerun(writeCalls(rejected), writeCalls(paid)), "pass", "1 operation,"},
		{"paid twice", writePolicy(minimumSuccess), with(writeCalls(paid, paid)), "fail floors duplicate_effects", ""},
		{"paid again in the next attempt", writePolicy(minimumSuccess), rerun(writeCalls(paid), writeCalls(paid)), "fail floors duplicate_effects", ""},
		{"one key, one payment", writePolicy(minimumSuccess), rerun(writeCalls(keyed, keyed), writeCalls(keyed)), "pass", ""},
		{"a denied call", writePolicy(minimumSuccess), with(writeCalls(`{"name":"rm","result":"denied","effect":"failed"}`)), "pass", ""},
		{"a minimum in place of the rule", integrity, writeTasks(0, 40, verified, writeCalls(paid)) + writeTasks(40, 41, verified, writeCalls(rejected)), "pass", ""},
		{"a minimum hides no duplicate", integrity, writeTasks(0, 40, verified, writeCalls(paid, paid)), "fail floors duplicate_effects", ""},
		{"unknown effects never fail a minimum", integrity, writeTasks(0, 40, verified, writeCalls(unknown)), "inconclusive effects unknown_effects", ""},
	})
}

func TestThresholds(t *testing.T) {
	const priced, scored = `"cost":{"usd":1}`, `"quality":[{"grader":"g","score":0.8}]`
	budget, quality := writePolicy(`"cost_per_success":{"max":2}`), writePolicy(`"task_quality":{"min":0.8,"on":"value"}`)
	const success = "inconclusive targets task_success"
	expected := strings.Replace(waiting, `"resume"`, `"expected":true,"resume"`, 1)
	checkVerdicts(t, []verdictCase{
		{"17 perfect tasks clear 80%", writePolicy(minimumSuccess), writeTasks(0, 17, verified), "pass", ""},
		{"10 do not", writePolicy(minimumSuccess), writeTasks(0, 10, verified), success, "about 7 more tasks"},
		{"by value", writePolicy(`"task_success":{"min":0.8,"on":"value"}`), writeTasks(0, 4, verified) + writeTasks(4, 5, failed), "pass", ""},
		{"wholly below", writePolicy(minimumSuccess), writeTasks(0, 20, verified) + writeTasks(20, 40, failed), "fail targets task_success", ""},
		{"no evidence", budget, good, "inconclusive targets cost_per_success", "no evidence"},
		{"a budget met", budget, writeTasks(0, 40, verified, priced), "pass", ""},
		{"a budget with a cost missing", budget, writeTasks(0, 40, verified, priced) + writeTasks(40, 41, failed), "inconclusive targets cost_per_success", "1 scored trial lacks a cost"},
		{"a budget with no success", budget, writeTasks(0, 3, failed, priced), "fail targets cost_per_success", "no verified trials"},
		{"exactly the minimum", quality, writeTasks(0, 7, verified, scored), "pass", ""},
		{"a score missing", quality, writeTasks(0, 7, verified, scored) + writeTasks(7, 8, verified), "inconclusive targets task_quality", "lacks a score"},
		{"each grader by itself", quality, writeTasks(0, 7, verified, `"quality":[{"grader":"a","score":1},{"grader":"b","score":0.7}]`), "fail targets task_quality:b", ""},
		{"a grader that is absent", writePolicy(`"task_quality:h":{"min":0.1}`), writeTasks(0, 7, verified, scored), "inconclusive targets task_quality:h", "no evidence"},
		{"stale windows", writePolicy(`"useful_progress":{"min":0.5,"on":"value"}`), writeTasks(0, 7, verified, `"progress":{"advanced":3,"idle":0,"stale":1}`), "inconclusive floors useful_progress", "7 windows"},
		{"a percentile needs tasks", writePolicy(`"latency_p95":{"max":10}`), writeTasks(0, 40, verified, `"duration_ms":5`), "inconclusive targets latency_p95", "about 32 more tasks"},
		{"unexpected waits prevent a pass", writePolicy(minimumSuccess), good + writeTasks(40, 50, waiting), success, "10 unexpected waits"},
		{"nor pass^k", writePolicy(`"pass_hat_k":{"min":0.8}`), good + writeTasks(40, 50, waiting), "inconclusive targets pass_hat_k", ""},
		{"waits that tasks expect", writePolicy(minimumSuccess), good + writeTasks(40, 50, expected), "pass", ""},
		{"waits that the policy expects", `{"waits":"expected",` + writePolicy(minimumSuccess)[1:], good + writeTasks(40, 50, waiting), "pass", ""},
		{"an invalid wait is a failure", writePolicy(minimumSuccess), writeTasks(0, 40, `"status":"waiting","wait":{"owner":"o"}`), "fail targets task_success", ""},
		{"one slice", writePolicy(`"task_success[tier=hard]":{"min":0.8}`), good + writeTasks(40, 50, failed, `"tags":{"tier":"hard"}`), "fail targets task_success", `where tier is "hard"`},
		{"each slice", writePolicy(`"task_success[tier]":{"min":0.8}`), writeTasks(0, 40, verified, `"tags":{"tier":"a"}`) + writeTasks(40, 42, verified, `"tags":{"tier":"b"}`), success, `"b"`},
		{"a slice that is absent", writePolicy(`"task_success[tier=hard]":{"min":0.8}`), good, success, "no evidence"},
		{"a named tool", writePolicy(`"tool_use:pay":{"min":0.8}`), writeTasks(0, 40, verified, writeCalls(`{"name":"look"}`)), "fail targets tool_use:pay", ""},
	})
}

func TestBaselineGates(t *testing.T) {
	const old, fresh = `"variant":"old"`, `"variant":"new"`
	against := func(threshold string) string {
		return `{"baseline":"old",` + writePolicy(`"task_success":` + threshold)[1:]
	}
	noRegression := against(`{"no_regression":true}`)
	base, same := writeTasks(0, 40, old, verified), writeTasks(0, 40, fresh, verified)
	const open = "inconclusive targets task_success"
	checkVerdicts(t, []verdictCase{
		{"no regression", noRegression, base + same, "pass", "minimum detectable drop on similar tasks: 22.8 pt"},
		{"too few tasks to show a collapse", noRegression, writeTasks(0, 5, old, verified) + writeTasks(0, 5, fresh, failed), open, "cannot tell from noise"},
		{"too few tasks, and no drop", noRegression, writeTasks(0, 5, old, verified) + writeTasks(0, 5, fresh, verified), "pass", "no regression on 5 shared tasks"},
		{"a drop within noise", noRegression, base + writeTasks(0, 38, fresh, verified) + writeTasks(38, 40, fresh, failed), "pass", ""},
		{"a drop beyond noise", noRegression, base + writeTasks(0, 28, fresh, verified) + writeTasks(28, 40, fresh, failed), "fail targets task_success", "beyond noise"},
		{"a drop hidden in waits", noRegression, base + writeTasks(0, 28, fresh, verified) + writeTasks(28, 40, fresh, waiting), open, "unexpected waits"},
		{"a margin cleared", against(`{"max_drop":0.1}`), base + same, "pass", "-8.8 pt"},
		{"a margin too fine", against(`{"max_drop":0.05}`), base + same, open, "about 32 more tasks"},
		{"added tasks", noRegression, base + writeTasks(0, 45, fresh, verified), "pass", ""},
		{"dropped tasks", noRegression, base + writeTasks(0, 39, fresh, verified), open, "1 task of the baseline did not run: 39"},
		{"a changed grader", noRegression, writeTasks(0, 40, old, `"outcome":{"state":"verified","grader":"g@1"}`) + writeTasks(0, 40, fresh, `"outcome":{"state":"verified","grader":"g@2"}`), open, "g@1, then g@2"},
		{"a changed limit", noRegression, writeTasks(0, 40, old, verified, `"run":"a"`) + writeTasks(0, 40, fresh, verified, `"run":"b"`) +
			`{"kind":"run","run":"a","limits":{"time":"1m"}}` + "\n" + `{"kind":"run","run":"b","limits":{"time":"5m"}}`, open, "limit time (1m, then 5m)"},
		{"a stopped baseline", noRegression, writeTasks(0, 40, old, verified, `"run":"a","planned":80`) + same + `{"kind":"run","run":"a","stop":{"cause":"stop_early"}}`, open, "stopped early"},
		{"no baseline", noRegression, same, open, "no baseline"},
		{"the baseline gets no verdict", against(`{"min":0.8}`), writeTasks(0, 40, old, failed) + same, "pass", ""},
		{"unless it is alone", against(`{"min":0.8}`), writeTasks(0, 40, old, failed), "fail targets task_success", ""},
	})
}

func TestStoppedRunIsNotCompared(t *testing.T) {
	rows := writeTasks(0, 9, `"variant":"old"`, verified) + writeTasks(0, 9, `"variant":"new","planned":40`, verified) + `{"kind":"run","stop":{"cause":"budget"}}`
	if result := evaluateRows(t, `{"baseline":"old",`+writePolicy(minimumSuccess)[1:], rows); len(result.Comparisons) != 0 {
		t.Errorf("a biased sample was compared: %+v", result.Comparisons[0])
	}
}

func TestLaterStagesAreDiagnostic(t *testing.T) {
	v := evaluateRows(t, writePolicy(minimumSuccess), good+writeTasks(40, 41, failed, `"claim":"done"`)).Variants[0]
	var stages []string
	for _, g := range v.Gates {
		stages = append(stages, fmt.Sprint(g.Stage, " ", g.Diagnostic))
	}
	if got, expected := strings.Join(stages, ", "), "coverage false, veto false, veto false, effects true, floors true, targets true"; got != expected {
		t.Errorf("got %s, expected %s", got, expected)
	}
}

func TestInvalidPoliciesAreRejected(t *testing.T) {
	for policy, expected := range map[string]string{
		writePolicy(`"task_succes":{"min":0.8}`):             `did you mean "task_success"?`,
		writePolicy(`"task_success":{"min":80}`):             "gates.task_success.min: min is 80, but this is a fraction; write 0.8",
		writePolicy(`"task_success":{}`):                     "sets no threshold",
		writePolicy(`"task_success":{"min":0.8,"on":"avg"}`): "use interval or value",
		writePolicy(`"partial_progress":{"min":0.8}`):        "cannot be gated",
		writePolicy(`"policy_violations":{"max":2}`):         "cannot tolerate any",
		writePolicy(`"unscored_trials":{"max":0.05}`):        "this is a count",
		writePolicy(`"task_success[tier":{"min":0.8}`):       "slice is malformed",
	} {
		p := parsePolicy(t, policy)
		if err := p.Validate(); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got %v, expected %s", policy, err, expected)
		}
	}
}
