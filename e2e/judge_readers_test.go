package e2e

import (
	"strings"
	"testing"

	"github.com/evigate/evigate/evidence"
)

func TestJudgeReadersWaitForItsVerdict(t *testing.T) {
	l := newJudgeFixture(t, func(judgeCall) string { return "" })
	const suite = `
tasks: [{id: a}]
idle: false
claim: events
variants: {v: {command: [sh, -c, 'echo Hello']}}
models: {grader: {url: "${JUDGE_URL}", model: m}}
gates: {task_success: {min: 0.5, on: value}}
`
	// A judge without a verdict neither passes nor fails a rule.
	l.writeFile("down.yaml", suite+`
checks: [{name: ran, expect: "true"}, {name: tone, judge: "Polite?", blocking: false}]
rules: [{name: not rude, expect: "checks.tone != 'failed'"}, {name: polite, expect: "checks.tone == 'verified'"}]
`)
	l.runEvigate(3, "run down.yaml --out down", `it could read "tone", which has no verdict`)

	// The rules and the score are evaluated before any label, and are stale after each change.
	l.writeFile("person.yaml", suite+`
checks: [{name: sent, person: "Was it sent?"}]
rules: [{name: greets, expect: "reply.contains('Hello')"}, {name: receipt, when: "outcome == 'verified'", expect: "reply.contains('receipt')"}]
quality: [{name: unsent, score: "checks.sent == 'verified' ? 0.0 : 1.0"}]
`)
	l.runEvigate(3, "run person.yaml --out person")
	for _, answer := range []string{"no", "yes"} {
		l.writeFile("labels.csv", "task,label\na,"+answer+"\n")
		l.runEvigate(0, "label person --labels labels.csv --labeller ana", "For the verdict: evigate regrade person")
		r := l.loadTrials("person")["v/a"]
		if r.Rules[0].State != evidence.Verified || r.Rules[1].State != evidence.Unavailable || r.Quality[0].Score != nil {
			t.Errorf("after %s: %+v %+v", answer, r.Rules, r.Quality)
		}
		l.runEvigate(1, "regrade person")
	}
	l.runEvigate(1, "gate person", "policy violation")
	if score := l.loadTrials("person")["v/a"].Quality[0].Score; score == nil || *score != 0 {
		t.Errorf("the score is %v", score)
	}
}

func TestJudgeChangedVerdictInvalidatesRuleThatCannotBeRegraded(t *testing.T) {
	l := newJudgeFixture(t, func(c judgeCall) string { return formatJudgeReply(!strings.Contains(c.System, "strict")) })
	const suite = `
tasks: [{id: a}]
idle: false
claim: events
variants: {v: {command: [sh, -c, 'echo Hello ` + judgeKey + `']}}
models: {grader: {url: "${JUDGE_URL}", model: m, key_env: GRADER}}
gates: {task_success: {min: 0.5, on: value}}
rules: [{name: sorry, expect: "checks.tone == 'verified' || reply.contains('Sorry')"}]
checks: [{name: ran, expect: "true"}, {name: tone, blocking: false, judge: {question: "Polite?", instructions: Be kind.}}]
`
	l.writeFile("evigate.yaml", suite)
	l.runEvigate(3, "run . --out run")
	l.writeFile("evigate.yaml", strings.Replace(suite, "kind", "strict", 1))
	l.runEvigate(3, "regrade run")
	// The stored reply is masked, so the rule cannot read it again.
	if r := l.loadTrials("run")["v/a"]; r.Checks[1].State != evidence.Failed || r.Rules[0].State != evidence.Unavailable {
		t.Errorf("the check is %s and the rule %s", r.Checks[1].State, r.Rules[0].State)
	}
}
