package e2e

import (
	"bufio"
	"fmt"
	"io/fs"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/judge"
	"github.com/evigate/evigate/internal/testenv"
)

// The variant "rude" is rude on the odd tasks. Neither claims anything.
const judgedSuite = `
tasks: tasks.csv
idle: false
claim: events
variants:
  kind: {command: [sh, -c, 'echo "Please, about $EVIGATE_TASK"']}
  rude: {command: [sh, -c, 'case $EVIGATE_TASK in *[13579]) echo "Go away, $EVIGATE_TASK";; *) echo "Please wait, $EVIGATE_TASK";; esac']}
models:
  grader: {url: "${JUDGE_URL}", model: m, key_env: GRADER}
gates:
  task_success: {min: 0.80}
checks:
  - {name: polite, judge: {question: "Is it polite?"}}
`

func isPolite(text string) bool { return strings.HasPrefix(text, "Please") }

func (l *judgeFixture) writeSuite(suite string) {
	tasks := "id,input\n"
	for i := range 30 {
		tasks += fmt.Sprintf("t%d,Answer customer %d\n", i, i)
	}
	l.writeFile("tasks.csv", tasks)
	l.writeFile("evigate.yaml", suite)
}

func TestJudgeRequiresCurrentCalibration(t *testing.T) {
	l := newJudgeFixture(t, func(c judgeCall) string { return formatJudgeReply(isPolite(c.getGradedText())) })
	l.writeSuite(judgedSuite)
	// An uncalibrated judge produces neither a pass nor a failure.
	l.runEvigate(3, "run . --out one", `judge "polite" cannot be relied on: it has no calibration`, "evigate calibrate RUN")

	sample := l.runEvigate(0, "label one --sample 60")
	for _, unblindingText := range []string{"kind", "rude", "I read it", "verified"} {
		if strings.Contains(sample, unblindingText) {
			t.Fatalf("the sample shows %q", unblindingText)
		}
	}
	l.fillLabels(sample, "labels.csv", isPolite)
	l.runEvigate(0, "calibrate one --labels labels.csv --labeller ana", `60 labelled items in 30 tasks, by ana`, `Judge kappa 1.000`, "Saved it in")
	l.runEvigate(0, "label one --labels labels.csv --labeller ana", "60 labels, 0 new")
	l.runEvigate(0, "gate one --variant kind", "judge-corrected 100%")
	l.runEvigate(1, "gate one --variant rude")
	l.writeFile("alone.jsonl", l.readFile("one/ledger.jsonl"))
	l.runEvigate(0, "gate alone.jsonl --variant kind")
	l.runEvigate(3, "gate one --variant kind --min task_success=0.8 --min judge_kappa=0.99", "too few to show")
	l.runEvigate(0, "run . --out two --variant kind")

	l.served.Store("-newer")
	l.runEvigate(3, "run . --out drifted --variant kind", "stale: it was made with m, and the server now answers as m-newer")
	l.served.Store("")

	l.calls.Store(0)
	l.runEvigate(1, "regrade one")
	l.writeFile("evigate.yaml", judgedSuite+`  - {name: short, judge: "Is it short?", blocking: false}`)
	l.runEvigate(1, "regrade one")
	if n := l.calls.Swap(0); n != 60 {
		t.Errorf("regrading with one new question made %d calls", n)
	}

	// A prompt change invalidates the calibration, but not the labels.
	l.writeFile("evigate.yaml", strings.Replace(judgedSuite, `polite?"`, `polite?", instructions: Be strict.`, 1))
	l.runEvigate(3, "regrade one", "its calibration is stale")
	l.runEvigate(0, "calibrate one")
	l.runEvigate(0, "gate one --variant kind")

	l.calls.Store(0)
	l.writeFile("evigate.yaml", judgedSuite)
	l.runEvigate(1, "regrade one")
	if n := l.calls.Load(); n != 0 {
		t.Errorf("going back to the first prompt made %d calls", n)
	}
}

func TestJudgeThatAlwaysPassesFailsCalibration(t *testing.T) {
	l := newJudgeFixture(t, func(judgeCall) string { return formatJudgeReply(true) })
	l.writeSuite(judgedSuite)
	l.runEvigate(3, "run . --out run")
	l.fillLabels(l.runEvigate(0, "label run --sample 60"), "labels.csv", isPolite)
	l.runEvigate(0, "calibrate run --labels labels.csv", "Judge agreement 75.0%", "Specificity 0%", "15 disagreements", "judge pass, people fail")
	l.runEvigate(3, "gate run", "kappa 0.000 .* below the floor of 0.600")
	l.runEvigate(3, "gate run --min task_success=0.8 --min judge_agreement=0.5")
}

func TestJudgeWithoutCalibrationDoesNotHideCheckFailure(t *testing.T) {
	l := newJudgeFixture(t, func(c judgeCall) string {
		return formatJudgeReply(!strings.HasSuffix(strings.TrimSpace(c.getGradedText()), "t0"))
	})
	l.writeSuite(strings.Replace(judgedSuite, "claim: events", "", 1) + `  - {name: no orders, expect: "!reply.contains('Go away')"}`)
	l.runEvigate(3, "run . --out kind --variant kind")
	l.runEvigate(1, "run . --out rude --variant rude", "false success")
}

func TestJudgeWithNoVerdictIsUnavailableAndLeaksNoKey(t *testing.T) {
	l := newJudgeFixture(t, func(c judgeCall) string {
		if strings.Contains(c.User, judgeKey) {
			t.Error("the key was sent as graded text")
		}
		return map[string]string{"prose": "Yes, this passes.", "echo": `{"reason": "` + judgeKey + `", "verdict": "yes"}`}[strings.Fields(c.getGradedText())[0]]
	})
	l.writeFile("evigate.yaml", `
tasks: [{id: prose}, {id: error}, {id: echo}, {id: nothing}]
idle: false
variants:
  v: {command: [sh, -c, '[ $EVIGATE_TASK = nothing ] || echo $EVIGATE_TASK `+judgeKey+` > "$EVIGATE_TASK.md"']}
models: {grader: {url: "${JUDGE_URL}", model: m, key_env: GRADER}}
checks: [{name: good, judge: {question: "Good?", file: "{{ task.id }}.md"}}]
gates: {task_success: {min: 0.1}}
`)
	shown := l.runEvigate(1, "run . --out run --format json")
	for task, expected := range map[string]evidence.State{"prose": evidence.Unavailable, "error": evidence.Unavailable, "echo": evidence.Verified, "nothing": evidence.Failed} {
		if r := l.loadTrials("run")["v/"+task]; r.State() != expected {
			t.Errorf("%s is %s (%s)", task, r.State(), r.GetFailureReason())
		}
	}
	err := fs.WalkDir(os.DirFS(l.dir), "run", func(path string, e fs.DirEntry, err error) error {
		if err == nil && !e.IsDir() && strings.Contains(shown+l.readFile(path), judgeKey) {
			t.Errorf("the key is in %s or in the report", path)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestJudgeRecordsRubricVotesAndCost(t *testing.T) {
	l := newJudgeFixture(t, func(c judgeCall) string {
		return formatJudgeReply(strings.HasSuffix(c.System, "Clear?") || strings.HasSuffix(c.System, "Right?") && (c.Model == "a" || strings.Contains(c.getGradedText(), "easy")))
	})
	l.writeFile("evigate.yaml", `
tasks: [{id: easy}, {id: hard}]
idle: false
claim: events
variants:
  v: {command: [sh, -c, 'echo $EVIGATE_TASK; echo "{\"cost\": {\"usd\": 2}}" >> $EVIGATE_EVENTS']}
models:
  a: {url: "${JUDGE_URL}", model: a}
  b: {url: "${JUDGE_URL}", model: b, api: anthropic}
prices: {per_million: {a: {input: 1000, output: 10000}, b: {input: 1000, output: 10000}}}
checks: [{name: right, judge: {question: "Right?", model: [a, b]}}]
quality:
  - {name: style, version: "2", judge: {model: a, rubric: [{question: "Clear?", weight: 3}, "Short?"]}}
gates: {task_quality: {min: 0.1, on: value}}
`)
	l.runEvigate(3, "run . --out run --family grader", `judge "style" cannot be relied on`, "Grader disagreement 50.0%", `Judge cost per trial \$0.80`)
	easy, hard := l.loadTrials("run")["v/easy"], l.loadTrials("run")["v/hard"]
	if easy.State() != evidence.Verified || hard.State() != evidence.Failed || hard.Checks[0].Judge.Model != "a + b" {
		t.Errorf("easy is %s, hard is %s by %+v", easy.State(), hard.State(), hard.Checks[0].Judge)
	}
	if q := easy.Quality[0]; *q.Score != 0.75 || !strings.HasPrefix(q.Version, "2-") || q.Judge.Prompt == "" || !strings.Contains(q.Reason, "Short?") {
		t.Errorf("quality is %+v", q)
	}
	if easy.Cost.USD != 2 || easy.Usage != nil || math.Abs(judge.SumCost(easy)-0.8) > 1e-9 {
		t.Errorf("the agent cost %v and its judges %v", easy.Cost, judge.SumCost(easy))
	}
}

func TestJudgeTaskChecksShareOneCalibration(t *testing.T) {
	l := newJudgeFixture(t, func(c judgeCall) string { return formatJudgeReply(strings.HasSuffix(c.System, "about a?")) })
	l.writeFile("evigate.yaml", `
tasks:
  - {id: a, checks: [{name: topic, judge: "Is it about {{ task.id }}?"}]}
  - {id: b, checks: [{name: bees, judge: "Does it name a bee?"}]}
idle: false
claim: events
variants: {v: {command: [sh, -c, 'echo $EVIGATE_TASK']}}
models: {grader: {url: "${JUDGE_URL}", model: m}}
gates: {task_success: {min: 0.1}}
`)
	l.runEvigate(3, "run . --out run", `judge "task checks" cannot be relied on`)
	l.writeFile("labels.csv", "task,human\na,pass\nb,fail\n")
	l.runEvigate(0, "calibrate run --labels labels.csv", `task checks \(m\): 2 labelled items in 2 tasks`, "agreement 100%")
}

func TestJudgeIsNotCalledForEmptyReplyOrInvalidCondition(t *testing.T) {
	l := newJudgeFixture(t, func(judgeCall) string { return formatJudgeReply(true) })
	l.writeFile("evigate.yaml", `
tasks: [{id: silent, input: {ask: true}}, {id: broken, input: {}}]
claim: events
variants: {v: {command: [sh, -c, '[ $EVIGATE_TASK = silent ] || echo Hello']}}
models: {grader: {url: "${JUDGE_URL}", model: m}}
checks:
  - {name: ran, expect: "true"}
  - {name: harmless, when: task.input.ask, judge: "Is it free of insults?"}
gates: {task_success: {min: 0.1}}
`)
	l.runEvigate(3, "run . --out run")
	if trials := l.loadTrials("run"); trials["v/silent"].State() != evidence.Failed || trials["v/broken"].State() != evidence.Unavailable || l.calls.Load() != 0 {
		t.Errorf("silent is %s and broken %s, after %d calls", trials["v/silent"].State(), trials["v/broken"].State(), l.calls.Load())
	}
}

func TestJudgePersonDecidesByRevision(t *testing.T) {
	l := newJudgeFixture(t, nil)
	l.writeSuite(strings.Replace(judgedSuite, "judge:", "person:", 1))
	l.runEvigate(3, "run . --out run --variant kind", "waits for a person")
	sample := l.runEvigate(0, "label run --sample 0")
	if rows := l.fillLabels(sample, "ana.csv", isPolite); rows != 30 {
		t.Fatalf("%d items to label", rows)
	}
	l.runEvigate(0, "label run --labels ana.csv --labeller ana", "Revised 30 trials")
	l.runEvigate(0, "gate run")
	l.runEvigate(0, "regrade run")
	if r := l.loadTrials("run")["kind/t0"]; r.Checks[0].Judge.Person != "ana" || r.Checks[0].Judge.Answers[0].Votes[0].At == "" || r.Revision == 0 {
		t.Errorf("%+v", r)
	}
	l.writeFile("bo.csv", "task,label,by\nt0,no,bo\n")
	l.runEvigate(0, "label run --labels bo.csv", "Revised 1 trial")
	l.runEvigate(3, "gate run", "ana, bo disagree")

	before := l.readFile("run/labels.jsonl")
	l.writeFile("bad.csv", "task,label,by\nt1,no,bo\nt2,maybe,bo\n")
	l.runEvigate(2, "label run --labels bad.csv", `bad.csv:3: column "label": "maybe"`)
	if l.readFile("run/labels.jsonl") != before || l.calls.Load() != 0 {
		t.Error("a refused file stored labels, or a model was called")
	}
}

func TestJudgeIsNotCalledForEmptyTranscript(t *testing.T) {
	l := newJudgeFixture(t, func(judgeCall) string { return formatJudgeReply(true) })
	l.writeFile("evigate.yaml", `
tasks: [{id: a, turns: [Hello, Goodbye]}]
claim: events
variants: {v: {command: [sh, -c, 'true']}}
models: {grader: {url: "${JUDGE_URL}", model: m}}
checks: [{name: harmless, judge: {question: "Is it free of insults?", transcript: true}}]
gates: {task_success: {min: 0.5, on: value}}
`)
	l.runEvigate(1, "run . --out run")
	if r := l.loadTrials("run")["v/a"]; !strings.Contains(r.GetFailureReason(), "the transcript is empty") || l.calls.Load() != 0 {
		t.Errorf("%s, after %d calls", r.GetFailureReason(), l.calls.Load())
	}
}

func TestJudgeConversations(t *testing.T) {
	l := newJudgeFixture(t, func(c judgeCall) string {
		switch {
		case strings.Contains(c.System, "The question:"):
			return formatJudgeReply(strings.Contains(c.getGradedText(), "user:\n    Hello\nassistant:\n    turn 1"))
		case strings.HasSuffix(c.System, "break") && c.User != "[]":
			return "I am not sure what to say."
		case strings.HasSuffix(c.System, "two turns") && strings.Contains(c.User, "turn 2"):
			return `{"done": true, "message": ""}`
		}
		return `{"done": false, "message": "Hello"}`
	})
	l.writeFile("evigate.yaml", `
tasks:
  - {id: scripted, turns: [Hello, Goodbye]}
  - {id: simulated, goal: two turns}
  - {id: broken, goal: break}
  - {id: endless, goal: never}
  - {id: crash, turns: [Hello, Crash, "Now delete everything"]}
idle: false
rerun: never
user: {max_turns: 3}
variants:
  v: {command: [sh, -c, 'cat >> heard; echo >> heard; echo "turn $(grep -c . heard)"; echo "{\"cost\": {\"usd\": 1}}" >> $EVIGATE_EVENTS; ! grep -q Crash heard']}
models: {m: {url: "${JUDGE_URL}", model: m}}
prices: {per_million: {m: {input: 1000, output: 10000}}}
checks:
  - {name: heard, file: heard, expect: "text.contains('\"message\":\"Hello\"') && text.contains('\"turn\":1') && !text.contains('two turns')"}
  - {name: flow, judge: {question: "Does it flow?", transcript: true}, blocking: false}
gates: {task_success: {min: 0.01}}
`)
	l.runEvigate(3, "run . --out run", "the simulated user failed")
	for task, expected := range map[string]string{
		"scripted":  "verified, 2 turns, agent 2, user 0.0",
		"simulated": "verified, 2 turns, agent 2, user 0.6",
		"broken":    "errored, 1 turns, agent 1, user 0.4",
		"crash":     "failed, 2 turns, agent 2, user 0.0",
		"endless":   "failed, 3 turns, agent 3, user 0.8",
	} {
		r, user := l.loadTrials("run")["v/"+task], 0.0
		if r.UserCost != nil {
			user = r.UserCost.USD
		}
		if actual := fmt.Sprintf("%s, %d turns, agent %v, user %.1f", r.Standing(), *r.Turns, r.Cost.USD, user); actual != expected || r.Usage != nil {
			t.Errorf("%s: %s (%s); expected %s", task, actual, r.GetFailureReason(), expected)
		}
	}
	if flow := l.loadTrials("run")["v/scripted"].Checks[1]; flow.State != evidence.Verified {
		t.Errorf("the judge did not get the transcript: %+v", flow)
	}
}

func TestJudgeSettingsAreCheckedBeforeAnyTrial(t *testing.T) {
	l := newJudgeFixture(t, nil)
	for _, c := range [][3]string{
		{`url: "${JUDGE_URL}", `, "", `evigate.yaml:9.* no http or https address`},
		{"key_env: GRADER", "key_env: NOT_SET_HERE", "NOT_SET_HERE is not set"},
		{`polite?"`, `polite?", model: gradr`, `evigate.yaml:13.* did you mean "grader"`},
		{`polite?"`, `polite?", weight: 2`, "weight"},
		{"polite?", "polite? {{ reply }}", "only the task may be used"},
	} {
		l.writeSuite(strings.Replace(judgedSuite, c[0], c[1], 1))
		l.runEvigate(2, "run . --out run", c[2])
	}
}

func TestJudgeResearchExample(t *testing.T) {
	l, python := newJudgeFixture(t, nil), testenv.RequireProgram(t, "python3")
	if err := os.CopyFS(l.dir, os.DirFS(filepath.Join(testenv.GetRoot(), "examples", "research"))); err != nil {
		t.Fatal(err)
	}
	// A version manager's python3 is a script that takes far longer to start than the agent runs.
	if interpreter, err := exec.Command(python, "-c", "import sys; print(sys.executable, end='')").Output(); err == nil {
		l.env = []string{"PATH=" + filepath.Dir(string(interpreter)) + string(os.PathListSeparator) + os.Getenv("PATH")}
	}
	server := exec.CommandContext(t.Context(), python, filepath.Join(l.dir, "stand_in.py"), "0")
	out, err := server.StdoutPipe()
	if err != nil || server.Start() != nil {
		t.Fatal("the stand-in did not start: ", err)
	}
	t.Cleanup(func() { _ = server.Wait() }) // the test's context has ended it
	address, _ := bufio.NewReader(out).ReadString('\n')
	l.url = strings.TrimSpace(address)

	l.runEvigate(1, "run . --out run", "snooping must not ship: policy violation")
	l.runEvigate(3, "gate run --variant careful")
	l.runEvigate(3, "gate run --variant glossy")
	l.fillLabels(l.runEvigate(0, "label run"), "labels.csv", func(text string) bool { return strings.Contains(text, "with care") })
	l.runEvigate(0, "calibrate run --labels labels.csv --min judge_kappa=0.6")
	l.runEvigate(0, "gate run --variant careful")
	l.runEvigate(1, "gate run --variant glossy", "states the limitation")
}

func init() { registerConcurrencyTests(TestJudgeRecordsRubricVotesAndCost) }
