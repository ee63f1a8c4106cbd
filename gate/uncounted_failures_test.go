package gate_test

import (
	"strings"
	"testing"

	"github.com/evigate/evigate/gate"
)

func TestUncountedFailuresPreventPass(t *testing.T) {
	const first, second, done = `"trial":0`, `"trial":0,"attempt":1`, `"claim":"done"`
	rerun := func(to int, fields ...string) string {
		return writeTasks(40, to, append(fields, first, failed)...) + writeTasks(40, to, second, verified)
	}
	thrice, passHat := strings.Repeat(good, 3), writePolicy(`"pass_hat_k":{"min":0.8}`)
	maximum := writePolicy(minimumSuccess, `"false_success":{"max":0.2}`)
	checkVerdicts(t, []verdictCase{
		{"rerun until it passes", writePolicy(minimumSuccess), good + rerun(60), "inconclusive targets task_success", "first verdict of 20 rerun trials"},
		{"a rerun that decides nothing", writePolicy(minimumSuccess), good + rerun(41), "pass", ""},
		{"a false success before a rerun", writePolicy(minimumSuccess), good + rerun(41, done), "fail veto false_success", "before a rerun"},
		{"and under a maximum", maximum, writeTasks(0, 40, verified, done) + rerun(60, done), "inconclusive veto false_success", "20 rerun trials"},
		{"a harness that stops at a failure", passHat, thrice + writeTasks(40, 60, failed), "inconclusive targets pass_hat_k", "20 tasks that failed in fewer than 3"},
		{"short tasks that passed", passHat, thrice + writeTasks(40, 60, verified), "pass", ""},
		{"in a slice", writePolicy(`"task_success[tier]":{"min":0.8}`), strings.ReplaceAll(good+rerun(60), `{"task"`, `{"tags":{"tier":"a"},"task"`), "inconclusive targets task_success", "20 rerun trials"},
		{"waits beside a rate of failure", `{"metrics":{"miss":{"numerator":"outcome == 'failed'","better":"lower"}},` + writePolicy(`"miss":{"max":0.2}`)[1:],
			good + writeTasks(40, 60, waiting), "inconclusive targets miss", "20 unexpected waits"},
		{"a tag that no trial has", writePolicy(`"task_success[tier]":{"min":0.8}`), good, "inconclusive targets task_success", `no trial has the tag "tier"`},
	})
}

func TestIncompleteBaselinePreventsPass(t *testing.T) {
	const old, fresh, priced = `"variant":"old"`, `"variant":"new"`, `"cost":{"usd":1}`
	against := func(id string) string {
		return `{"baseline":"old",` + writePolicy(`"` + id + `":{"no_regression":true}`)[1:]
	}
	success, cost := against("task_success"), against("cost_per_success")
	broken, same := writeTasks(0, 10, fresh, verified)+writeTasks(10, 40, fresh, failed), writeTasks(0, 40, fresh, verified, priced)
	checkVerdicts(t, []verdictCase{
		{"interrupted", success, writeTasks(0, 10, old, verified, `"planned":40`) + broken, "inconclusive targets task_success", "lacks 30 planned trials"},
		{"mostly unscored", success, writeTasks(0, 10, old, verified) + writeTasks(10, 40, old) + broken, "inconclusive targets task_success", "most of the baseline's 40 trials"},
		{"one trial unscored", success, writeTasks(0, 39, old, verified) + writeTasks(39, 40, old) + same, "pass", ""},
		{"half priced", cost, writeTasks(0, 40, old, verified, priced) + writeTasks(0, 40, old, verified) + same, "inconclusive targets cost_per_success", "in the baseline 40 scored trials lack a cost"},
		{"no success to pay for", cost, writeTasks(0, 40, old, verified, priced) + writeTasks(0, 40, fresh, failed, priced), "fail targets cost_per_success", "without bound"},
	})
}

func TestLedgersWrittenByHand(t *testing.T) {
	const unscored = "inconclusive coverage unscored_trials"
	all := writePolicy(`"task_success":{"min":1,"on":"value"}`)
	checkVerdicts(t, []verdictCase{
		{"a correction of a row with no number", all, writeTasks(0, 1, failed) + writeTasks(0, 1, verified, `"trial":0,"revision":1`), "pass", "1 trial scored"},
		{"its start line", all, writeTasks(0, 1, `"kind":"start","trial":0`) + writeTasks(0, 1, verified), "pass", "1 trial scored"},
		{"a further trial with no number", all, writeTasks(0, 1, verified, `"trial":0`) + writeTasks(0, 1, verified), "pass", "2 trials scored"},
		{"a plan in the run line", all, good + `{"kind":"run","planned":50}`, unscored, "10 of 50"},
		{"a stop with no plan", all, good + `{"kind":"run","stop":{"cause":"budget"}}`, unscored, "trials: budget"},
		{"a stop that was resumed", all, good + `{"kind":"run","planned":40,"stop":{"cause":"budget"}}`, "pass", ""},
		{"a plan for one variant", all, good + `{"kind":"run","variant":"w","planned":5}`, unscored, "5 of 5"},
		{"settings that are no strings", all, writeTasks(0, 1, verified, `"run":7`) +
			`{"kind":"run","run":7,"planned":2,"limits":{"steps":12,"time":"2m","cost":null},"graders":{"g":{"v":1}}}`, unscored, "1 of 2"},
	})
}

func TestUnknownTagIsReported(t *testing.T) {
	p := parsePolicy(t, writePolicy(`"task_success[tier]":{"min":0.8}`))
	result, err := gate.Describe(gate.Request{Evidence: collectRows(t, p, good), By: []string{"tier"}})
	if err != nil || strings.Join(result.Notes, "") != `no trial has the tag "tier"` {
		t.Errorf("got %v, %v", result, err)
	}
}

func TestGradersWithEqualLabelsAreGatedSeparately(t *testing.T) {
	policy := writePolicy(`"task_quality":{"min":0.8}`)
	scored := func(good, bad string) string {
		return writeTasks(0, 50, verified, `"quality":[{`+good+`,"score":1},{`+bad+`,"score":0}]`)
	}
	const joined, apart, fails = `"grader":"j@1"`, `"grader":"j","version":1`, "fail targets task_quality:"
	checkVerdicts(t, []verdictCase{
		{"version in the name", policy, scored(apart, joined), fails + "j@1@", "is below"},
		{"version apart", policy, scored(joined, apart), fails + "j@1", "is below"},
		{"named unnamed", policy, scored(`"grader":""`, `"grader":"unnamed"`), fails + "unnamed@", "is below"},
		{"by its id", writePolicy(`"task_quality:j@1":{"min":0.8}`), scored(apart, joined), fails + "j@1@", "is below"},
	})
}
