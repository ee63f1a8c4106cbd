package gate_test

import (
	"fmt"
	"strings"
	"testing"
)

// writeTrials returns rows in which tasks from..to-1 of variant pass passCount of trialCount trials.
func writeTrials(variant string, from, to, passCount, trialCount int, fields ...string) string {
	fields = append(fields, `"variant":"`+variant+`"`)
	return strings.Repeat(writeTasks(from, to, append(fields, verified)...), passCount) +
		strings.Repeat(writeTasks(from, to, append(fields, failed)...), trialCount-passCount)
}

// writeChange returns rows of both variants, with trialCount trials a side.
func writeChange(from, to, before, after, trialCount int, fields ...string) string {
	return writeTrials("old", from, to, before, trialCount, fields...) + writeTrials("new", from, to, after, trialCount, fields...)
}

func writeBaselinePolicy(list ...string) string {
	return `{"baseline":"old",` + writePolicy(list...)[1:]
}

const (
	successRegression = `"task_success":{"no_regression":true}`
	successFails      = "fail targets task_success"
	successUndecided  = "inconclusive targets task_success"
)

func TestNoRegressionOnSuccess(t *testing.T) {
	policy, stable := writeBaselinePolicy(successRegression), writeChange(10, 45, 10, 10, 10)
	easy, hard := `"tags":{"tier":"easy"}`, `"tags":{"tier":"hard"}`
	sliced := writeChange(0, 1, 10, 0, 10, hard) + writeChange(1, 9, 10, 10, 10, easy)
	checkVerdicts(t, []verdictCase{
		{"five broken tasks", policy, stable + writeChange(0, 5, 10, 0, 10), successFails, "5 broken tasks: 0 (10/10 → 0/10), 1 "},
		{"a broken task beside fixed ones", policy, stable + writeChange(0, 1, 10, 0, 10) + writeChange(1, 5, 0, 10, 10), successFails, "1 broken task: 0 "},
		{"a small drop in every task", policy, writeChange(0, 40, 10, 9, 10), successFails, "beyond noise on these tasks (p < 0.001)"},
		{"one failed trial", policy, stable + writeChange(0, 1, 10, 9, 10), "pass", "p = 0.500"},
		{"only fixed tasks", policy, stable + writeChange(0, 5, 0, 10, 10), "pass", ""},
		{"five of ten single trials", policy, writeChange(0, 5, 1, 0, 1) + writeChange(5, 10, 1, 1, 1), successUndecided, "p = 0.031"},
		{"six single trials", policy, writeChange(0, 6, 1, 0, 1) + writeChange(6, 200, 1, 1, 1), successFails, "p = 0.016"},
		{"exactly ten points", policy, writeChange(0, 3, 1, 0, 1) + writeChange(3, 30, 1, 1, 1), successUndecided, "a large drop"},
		{"under ten points", policy, writeChange(0, 3, 1, 0, 1) + writeChange(3, 31, 1, 1, 1), "pass", ""},
		{"a suspect task among flaky ones", policy, writeChange(0, 1, 5, 0, 5) + writeChange(1, 21, 3, 2, 5) + writeChange(21, 41, 2, 3, 5), successUndecided, "1 suspect task: 0 (5/5 → 0/5)"},
		{"one task", policy, writeChange(0, 1, 950, 900, 1000), successFails, "1 broken task"},
		{"one task within noise", policy, writeChange(0, 1, 950, 945, 1000), "pass", ""},
		{"unequal trials", policy, writeTrials("old", 0, 9, 50, 50) + writeTrials("new", 0, 1, 0, 2) + writeTrials("new", 1, 9, 2, 2), successFails, "(50/50 → 0/2)"},
		{"unequal trials at one rate", policy, writeTrials("old", 0, 30, 40, 50) + writeTrials("new", 0, 30, 4, 5), "pass", ""},
		{"in the gated slice", writeBaselinePolicy(`"task_success[tier=hard]":{"no_regression":true}`), sliced, successFails, "1 broken task"},
		{"in another slice", writeBaselinePolicy(`"task_success[tier=easy]":{"no_regression":true}`), sliced, "pass", ""},
	})
}

func TestBrokenTasksGate(t *testing.T) {
	const atMostOne, none, fails, undecided = `"broken_tasks":{"max":1}`, `"broken_tasks":{"max":0}`, "fail targets broken_tasks", "inconclusive targets broken_tasks"
	stable, tolerant := writeChange(10, 15, 10, 10, 10), writeBaselinePolicy(successRegression, `"pass_hat_k":{"no_regression":true}`, atMostOne)
	oneBroken := stable + writeChange(0, 1, 10, 0, 10, `"tags":{"tier":"hard"}`)
	checkVerdicts(t, []verdictCase{
		{"none broken", writeBaselinePolicy(none), stable, "pass", ""},
		{"one broken", writeBaselinePolicy(none), oneBroken, fails, "0 (10/10 → 0/10)"},
		{"one tolerated", tolerant, oneBroken, "pass", "apart from 1 tolerated task: 0 "},
		{"more than tolerated", tolerant, oneBroken + writeChange(1, 2, 10, 0, 10), successFails, "the policy tolerates 1"},
		{"a drop beside the tolerated task", tolerant, oneBroken + writeChange(20, 50, 10, 9, 10), successFails, "beyond noise"},
		{"too few trials to confirm", writeBaselinePolicy(none), writeChange(0, 20, 1, 0, 1), undecided, "20 suspect tasks"},
		{"in each slice", writeBaselinePolicy(`"broken_tasks[tier]":{"max":0}`), oneBroken, fails, `"hard"`},
		{"tolerated in a slice", writeBaselinePolicy(`"task_success[tier]":{"no_regression":true}`, `"broken_tasks[tier=hard]":{"max":1}`), oneBroken, "pass", ""},
		{"a slice tolerates nothing outside it", writeBaselinePolicy(successRegression, `"broken_tasks[tier=hard]":{"max":1}`), oneBroken, successFails, ""},
		{"no baseline", writePolicy(none), good, undecided, "no baseline"},
		{"a dropped task", writeBaselinePolicy(none), stable + writeTrials("old", 0, 1, 10, 10), undecided, "did not run"},
		{"failures as waits", writeBaselinePolicy(none), stable + writeTrials("old", 0, 1, 10, 10) + strings.Repeat(writeTasks(0, 1, `"variant":"new"`, waiting), 10), undecided, "unexpected waits"},
	})
	flaky := writeChange(0, 1, 5, 5, 10) + writeChange(1, 2, 10, 0, 10)
	if examples := evaluateRows(t, writeBaselinePolicy(successRegression), flaky).Deciding().Blocker().Trials; examples.Count != 1 || examples.First[0].Task != "1" {
		t.Errorf("the gate lists %+v, expected only the broken task 1", examples)
	}
	result := evaluateRows(t, writeBaselinePolicy(`"task_success":{"min":0.1}`), oneBroken)
	if v := result.Deciding().Metrics["broken_tasks"]; v.Value != 1 || v.Denominator != 6 || fmt.Sprint(result.BrokenTasks) != "map[new:[0]]" {
		t.Errorf("broken_tasks is %v of %v, named %v; expected task 0 of 6", v.Value, v.Denominator, result.BrokenTasks)
	}
}

func TestNoRegressionOnOtherMetrics(t *testing.T) {
	// Each of the first changedCount of 40 tasks has its value multiplied by factor in the candidate.
	writeValues := func(format string, changedCount, trialCount int, factor float64) (rows string) {
		for trial := range trialCount {
			value := 0.8 + 0.001*float64(trial)
			before, after := fmt.Sprintf(format, value), fmt.Sprintf(format, value*factor)
			rows += writeTrials("old", 0, 40, 1, 1, before) + writeTrials("new", 0, changedCount, 1, 1, after) + writeTrials("new", changedCount, 40, 1, 1, before)
		}
		return rows
	}
	getPolicy := func(id string) string { return writeBaselinePolicy(`"` + id + `":{"no_regression":true}`) }
	getCustomPolicy := func(formula string) string { return `{"metrics":{"own":{` + formula + `}},` + getPolicy("own")[1:] }
	const cost, quality, duration = `"cost":{"usd":%v}`, `"quality":[{"grader":"g","score":%v}]`, `"duration_ms":%v`
	twoBroken := writeChange(0, 2, 10, 0, 10) + writeChange(2, 40, 10, 10, 10)
	checkVerdicts(t, []verdictCase{
		{"cost of three tasks", getPolicy("cost_per_success"), writeValues(cost, 3, 5, 3), "fail targets cost_per_success", "beyond noise"},
		{"cost of three tasks with many trials", getPolicy("cost_per_trial"), writeValues(cost, 3, 40, 3), "fail targets cost_per_trial", "beyond noise"},
		{"equal cost", getPolicy("cost_per_success"), writeValues(cost, 3, 5, 1), "pass", ""},
		{"lower cost", getPolicy("cost_per_success"), writeValues(cost, 40, 5, 0.5), "pass", ""},
		{"cost of one trial", getPolicy("cost_per_trial"), writeTrials("old", 0, 1, 1, 1, `"cost":{"usd":1}`) + writeTrials("new", 0, 1, 1, 1, `"cost":{"usd":9}`), "inconclusive targets cost_per_trial", ""},
		{"quality of two tasks", getPolicy("task_quality"), writeValues(quality, 2, 5, 0.1), "fail targets task_quality", "beyond noise"},
		{"latency of four tasks", getPolicy("latency_p95"), writeValues(duration, 4, 5, 10), "fail targets latency_p95", "beyond noise"},
		{"latency of single trials", getPolicy("latency_p95"), writeValues(duration, 40, 1, 10), "fail targets latency_p95", "beyond noise"},
		{"pass^k", getPolicy("pass_hat_k"), twoBroken, "fail targets pass_hat_k", "2 broken tasks"},
		{"pass^k of every task", getPolicy("pass_hat_k"), writeChange(0, 20, 5, 4, 5), "fail targets pass_hat_k", "beyond noise"},
		{"pass@k is unaffected", getPolicy("pass_at_k"), writeChange(0, 9, 20, 8, 20), "pass", ""},
		{"a custom rate", getCustomPolicy(`"numerator":"outcome == 'verified'","n":3`), twoBroken, "fail targets own", "2 broken tasks"},
		{"a custom rate of failure", getCustomPolicy(`"numerator":"outcome == 'failed'","better":"lower"`), twoBroken, "fail targets own", "(0/10 → 10/10)"},
		{"a custom count of tasks", getCustomPolicy(`"numerator":"outcome == 'failed'","aggregation":"count","unit":"task"`), twoBroken, "fail targets own", "2 broken tasks"},
		{"a custom at_least", getCustomPolicy(`"numerator":"outcome == 'verified'","aggregation":"at_least","m":4,"n":5`), twoBroken, "fail targets own", "2 broken tasks"},
	})
}
