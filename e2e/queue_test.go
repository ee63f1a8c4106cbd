//go:build unix

package e2e

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/run/queue/bundle"
)

// readReportWithoutLatency returns a run's JSON report without its latencies.
func (fixture *queueFixture) readReportWithoutLatency(dir string) any {
	var report struct {
		Variants []struct {
			Name, Verdict             string
			Tasks, Trials, Executions int
			Metrics                   map[string]any
		}
	}
	out, _ := fixture.buildCommand("gate --format json " + dir).Output()
	if err := json.Unmarshal(out, &report); err != nil || len(report.Variants) == 0 {
		fixture.t.Fatalf("%v: %s", err, out)
	}
	for _, v := range report.Variants {
		for id := range v.Metrics {
			if strings.HasPrefix(id, "latency") {
				delete(v.Metrics, id)
			}
		}
	}
	return report
}

func TestQueueMetricsEqualThoseOfALocalRun(t *testing.T) {
	fixture := newQueueFixture(t, `
tasks: [{id: a, input: "<1>"}, {id: b}, {id: c}]
trials: 4
workspace: fixtures
variants: {v: {command: [./bin/agent]}}
checks: [{name: done, file: done}, {name: given, file: given.txt, expect: text == "fixture"}]
tools: {save: {workspace_only: true}}
rules: [{forbidden: erase}]
gates: {task_success: {min: 0.5}}
`)
	for _, dir := range []string{"bin", "fixtures"} {
		if err := os.Mkdir(filepath.Join(fixture.dir, dir), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	fixture.writeFile("fixtures/given.txt", "fixture")
	fixture.writeFile("bin/agent", `#!/bin/sh
. "$EVIGATE_SUITE_DIR/agent.sh"
echo '{"tool_call": {"name": "save", "args": {"n": "<&>"}, "result": "ok"}}' >> "$EVIGATE_EVENTS"
case $EVIGATE_TASK$EVIGATE_TRIAL$EVIGATE_ATTEMPT in
a10) exit 75;;
b2*) rm done;;
c0*) echo '{"tool_call": {"name": "erase", "result": "ok"}}' >> "$EVIGATE_EVENTS";;
esac`)
	if err := os.Chmod(filepath.Join(fixture.dir, "bin/agent"), 0o700); err != nil {
		t.Fatal(err)
	}
	fixture.startProcess(fixture.dir, "run --out local", "DESTINATION="+t.TempDir()).expectExitCode(1)

	release, run := fixture.blockAgents("hold"), fixture.startRun("")
	run.expectOutput("Waiting for a worker")
	for _, name := range []string{"first", "second", "third"} {
		fixture.startWorker(name, "")
	}
	fixture.waitForStarts(6, "") // so all three are at work
	release()
	run.expectExitCode(1).expectOutput(`"erase":`) // the advice on an undeclared tool
	fixture.verifyLedger(11)
	if diff := cmp.Diff(fixture.readReportWithoutLatency("local"), fixture.readReportWithoutLatency("out")); diff != "" {
		t.Errorf("-local +queue:\n%s", diff)
	}
	// The hashes are those of a local run too, which can therefore resume this one.
	fixture.startProcess(fixture.dir, "run --out out --resume", "DESTINATION="+fixture.destination).expectExitCode(1).expectOutput("12 done and 0 to run")
}

func TestQueueAppliesBudgetAndStopEarly(t *testing.T) {
	fixture := newQueueFixture(t, strings.Replace(queueSuite, "trials: 4", "trials: 50", 1))
	fixture.startWorker("first", "")
	fixture.startWorker("second", "")
	fixture.startRun("--budget-usd 5").expectExitCode(3).expectOutput("budget")
	if n := len(fixture.readDestinationLines("starts", "")); n < 5 || n > 8 {
		t.Errorf("%d trials at $1 began, on four slots with a budget of $5", n)
	}
	fixture.writeFile("agent.sh", `echo >> "$DESTINATION/lies"`)
	fixture.startRun("--out early --stop-early").expectExitCode(1)
	if n := len(fixture.readDestinationLines("lies", "")); n < 1 || n > 4 {
		t.Errorf("%d trials began on four slots, though the first false success blocks", n)
	}
}

// The first trial leaves the flag set. The second, on a worker that never saw it unset, sets only the
// rest, and would pass if that worker treated the flag's check as an invariant.
func TestQueueCreditsNoWorkerWithAnothersWork(t *testing.T) {
	fixture := newQueueFixture(t, `
tasks: [{id: a}]
trials: 2
idle: false
setup: [sh, -c, 'rm -f "$DESTINATION/rest"']
variants: {v: {command: [sh, -c, '[ $WORKER = first ] && : > "$DESTINATION/flag"; : > "$DESTINATION/rest"; . "$EVIGATE_SUITE_DIR/agent.sh"']}}
checks: [{name: flag, file: "${DESTINATION}/flag"}, {name: rest, file: "${DESTINATION}/rest"}]
gates: {task_success: {min: 1, on: value}}
`)
	release := fixture.blockAgents("hold")
	first, run := fixture.startWorker("first", ""), fixture.startRun("")
	fixture.waitForStarts(1, "first")
	fixture.startWorker("second", "").expectOutput("Working on")
	first.sendSignal(syscall.SIGTERM).expectOutput("Stopping after the 1 trial under way")
	if n := len(fixture.readDestinationLines("starts", "")); n != 1 {
		t.Errorf("%d trials are at the shared destination at once", n)
	}
	release()
	first.expectExitCode(0)
	run.expectExitCode(3).expectOutput("one at a time")
	if fixture.verifyLedger(1); fixture.readExecutions()[1].State() != evidence.Unavailable {
		t.Errorf("the second trial is %+v", fixture.readExecutions()[1].Outcome)
	}
}

func TestQueueContinuesAWaitingTrialOnAnotherWorker(t *testing.T) {
	fixture := newQueueFixture(t, `
tasks: [{id: big, allow_wait: true}]
variants: {v: {command: [sh, ./agent.sh]}}
checks: [{name: done, file: done}, {name: polite, blocking: false, person: {question: "Is it polite?"}}]
gates: {task_success: {min: 1, on: value}}
`)
	fixture.writeFile("agent.sh", `if [ -z "$EVIGATE_DECISION" ]; then
  echo "$WORKER" > prepared
  echo '{"wait": {"owner": "ann", "decision": "pay?", "deadline": "2100-01-01T00:00:00Z", "resume": "step-2"}}' >> "$EVIGATE_EVENTS"
  exit
fi
. "$EVIGATE_SUITE_DIR/work.sh"
echo "$EVIGATE_DECISION after $(cat prepared)"`)
	fixture.writeFile("work.sh", queueAgent)
	first := fixture.startWorker("first", "")
	fixture.startRun("").expectExitCode(3).expectOutput("--decide")
	first.sendSignal(syscall.SIGTERM).expectExitCode(0)

	release := fixture.blockAgents("hold")
	fixture.startWorker("second", "")
	run := fixture.startRun("--resume --keep --decide big=yes")
	fixture.waitForStarts(1, "second")
	run.sendSignal(syscall.SIGKILL).expectExitCode(-1)
	release()
	fixture.startRun("--resume --keep").expectExitCode(0)
	records := fixture.readExecutions()
	if r := records[len(records)-1]; r.Revision != 2 || *r.Reply != "yes after first" || len(fixture.readDestinationLines("starts", "")) != 1 {
		t.Errorf("revision %d says %q after the starts %v", r.Revision, *r.Reply, fixture.readDestinationLines("starts", ""))
	}
	if kept, _ := filepath.Glob(filepath.Join(fixture.dir, "out/workspaces/*/done")); len(kept) != 1 {
		t.Errorf("the kept workspaces contain %v", kept)
	}
	if out := fixture.expectExitCode(0, "label out"); !strings.Contains(out, "yes after first") {
		t.Errorf("the judged text did not reach the run directory:\n%s", out)
	}
}

// The judge fails the first request and passes all later ones, so a second request would pass the trial.
func TestQueueReturnsJudgeSubjectsAndVerdicts(t *testing.T) {
	var asked atomic.Int32
	judge := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		verdict := map[bool]string{true: "no", false: "yes"}[asked.Add(1) == 1]
		fmt.Fprintf(w, `{"model": "m", "choices": [{"finish_reason": "stop", "message": {"content": %q}}]}`, `{"reason": "so", "verdict": "`+verdict+`"}`)
	}))
	t.Cleanup(judge.Close)
	fixture := newQueueFixture(t, `
tasks: [{id: a}]
trials: 2
variants: {v: {command: [sh, -c, 'echo aside >&2; echo the work']}}
models: {grader: {url: "`+judge.URL+`", model: m}}
checks: [{name: good, judge: "Is it good?"}]
gates: {task_success: {min: 1, on: value}}
`)
	fixture.startWorker("first", "")
	fixture.startRun("").expectExitCode(3)
	for pattern, expected := range map[string]string{"judged/*": "the work", "transcripts/*": "aside"} {
		if out, _ := exec.Command("sh", "-c", `cat "$0"/out/`+pattern, fixture.dir).Output(); !strings.Contains(string(out), expected) {
			t.Errorf("%s contains %q", pattern, out)
		}
	}
	fixture.expectExitCode(3, "regrade out")
	if records := fixture.readExecutions(); asked.Load() != 1 || records[len(records)-1].State() != evidence.Failed {
		t.Errorf("the judge was asked %d times, and the last trial is %v", asked.Load(), records[len(records)-1].State())
	}
}

// Another run occupies every slot, so this one's jobs are still in the queue when it is interrupted.
func TestQueueResumesWithdrawnJobsWithRerunNever(t *testing.T) {
	fixture := newQueueFixture(t, queueSuite+"rerun: never")
	release := fixture.blockAgents("hold")
	fixture.startWorker("first", "")
	other := fixture.startRun("--out other")
	fixture.waitForStarts(2, "")
	run := fixture.startRun("")
	fixture.waitForRows(2, "executions where state = 'queued'")
	run.sendSignal(syscall.SIGINT).expectOutput("Interrupted")
	fixture.waitUntil("the end of the run", run.hasExited)
	release()
	fixture.startRun("--resume").expectExitCode(0)
	other.expectExitCode(0)
	if n := len(fixture.readDestinationLines("starts", "")); n != 24 {
		t.Errorf("two runs of 12 trials made %d starts", n)
	}
}

// expectSecretAbsent requires that secret is in none of the queue's tables, nor in a bundle there.
func (fixture *queueFixture) expectSecretAbsent(secret string) {
	fixture.t.Helper()
	var all strings.Builder
	for table := range strings.Lines(queryPostgres(fixture.t, fixture.url, "select tablename::text from pg_tables where schemaname = 'evigate'")) {
		all.WriteString(queryPostgres(fixture.t, fixture.url, "select t::text from evigate."+strings.TrimSpace(table)+" t"))
	}
	bundles := queryPostgres(fixture.t, fixture.url, `select encode(bundle, 'hex') from evigate.offers union all
		select encode(decode(convert_from(data, 'UTF8')::json->>'workspace', 'base64'), 'hex') from evigate.executions where state = 'done'`)
	for encoded := range strings.FieldsSeq(bundles) {
		packed, _ := hex.DecodeString(encoded)
		dir := fixture.t.TempDir()
		if err := bundle.Unpack(packed, dir); err != nil {
			fixture.t.Fatal(err)
		}
		_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
			data, _ := os.ReadFile(path)
			target, _ := os.Readlink(path)
			all.WriteString(path + target + string(data))
			return nil
		})
	}
	if text := all.String(); strings.Contains(text, secret) || strings.Contains(text, hex.EncodeToString([]byte(secret))) {
		fixture.t.Errorf("the queue contains %q", secret)
	}
}

func TestQueueContainsNoSecret(t *testing.T) {
	fixture := newQueueFixture(t, strings.Replace(queueSuite, "[sh, ./agent.sh]", `[sh, ./leak.sh], env: {PAYMENT_KEY: "${PAYMENT_KEY}"}`, 1))
	fixture.writeFile("leak.sh", `# postgres://shop:${PASSWORD}@db/shop has no password in it
echo "$PAYMENT_KEY" | tee key.txt /dev/stderr
printf '\0%s' "$PAYMENT_KEY" > key.bin
touch "cache-$PAYMENT_KEY"; ln -s "/nowhere/$PAYMENT_KEY" link
echo "queue: $EVIGATE_QUEUE."
[ "$EVIGATE_TASK$EVIGATE_TRIAL" = a0 ] && exec touch done
. "$EVIGATE_SUITE_DIR/agent.sh"`)
	if err := os.MkdirAll(filepath.Join(fixture.dir, "data/small"), 0o700); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{".env", ".env-prod", "PROD.ENV", "data/small/.env"} {
		fixture.writeFile(name, "OTHER=in-the-dot-env-file")
	}
	fixture.writeFile("notes.txt", "first line\nthe key is on-the-coordinator\n")
	fixture.startRun("", "OWN_TOKEN=on-the-coordinator").expectExitCode(2).expectOutput("notes.txt:2: this looks like a secret")
	fixture.writeFile(".evigateignore", "!*.txt") // only its own name sends a secret
	fixture.startRun("", "OWN_TOKEN=on-the-coordinator").expectExitCode(2).expectOutput("notes.txt:2: this looks like a secret")
	fixture.writeFile(".evigateignore", "# private\r\nnotes.*\r\ndata/*\r\n!data/small\r\n")

	release := fixture.blockAgents("hold")
	fixture.startWorker("first", "", "PAYMENT_KEY=only-on-the-worker")
	run := fixture.startRun("--keep", "OWN_TOKEN=on-the-coordinator")
	fixture.waitForStarts(2, "")
	fixture.waitForRows(1, "executions where state = 'done'")
	for _, secret := range []string{"only-on-the-worker", "on-the-coordinator", "in-the-dot-env-file"} {
		fixture.expectSecretAbsent(secret)
	}
	release()
	run.expectExitCode(0).expectOutput("own environment: .env")
	run.expectOutput("key.bin contains a secret")
	if reply := *fixture.readExecutions()[0].Reply; reply != "[masked]\nqueue: ." {
		t.Errorf("the reply is %q", reply)
	}
}

func TestQueueSkipsAWorkerThatCannotRunTheSuite(t *testing.T) {
	fixture := newQueueFixture(t, queueSuite)
	unfit := fixture.startWorker("unfit", "", "DESTINATION=")
	fixture.startRun("").expectExitCode(2).expectOutput("cannot run the suite: evigate.yaml:5:")
	unfit.expectOutput("the environment variable DESTINATION is not set")
	fixture.waitForRows(0, "runs")
	fixture.startWorker("fit", "").expectOutput("runs 2 trials")
	fixture.startRun("").expectExitCode(0)
	if interrupted := fixture.verifyLedger(12); len(interrupted) > 0 {
		t.Errorf("%d executions were interrupted", len(interrupted))
	}
}

func TestQueueRejectsAnotherVersion(t *testing.T) {
	fixture := newQueueFixture(t, queueSuite)
	run := fixture.startRun("")
	run.expectOutput("Waiting for a worker")
	queryPostgres(t, fixture.url, "update evigate.offers set version = 'v99.0.0'")
	fixture.startWorker("old", "").expectOutput("the run needs evigate v99.0.0")
	run.expectExitCode(2).expectOutput("the run needs evigate v99.0.0")

	queryPostgres(t, fixture.url, "update evigate.format set format = '99.1', creator = 'v99.0.0'")
	fixture.startWorker("old", "").expectExitCode(2).expectOutput("was made by evigate v99.0.0")
	fixture.startRun("").expectExitCode(2).expectOutput("was made by evigate v99.0.0")
	if starts := fixture.readDestinationLines("starts", ""); len(starts) > 0 {
		t.Errorf("%v began", starts)
	}
}

func TestQueueReportsConnectionErrors(t *testing.T) {
	t.Parallel()
	fixture, port := newQueueFixtureAt(t, "", queueSuite), findFreePort(t)
	for line, expected := range map[string]string{
		"worker --queue postgres://u:hunter2@127.0.0.1:" + port + "/q": "127.0.0.1:" + port + "/q cannot be reached (connect: connection refused)",
		"run --queue postgres://u:hunter2@127.0.0.1:" + port + "/q":    "cannot be reached",
		"run --queue postgres://u:hunter2%@127.0.0.1:" + port:          "URL cannot be read",
		"run --queue redis://:hunter2@127.0.0.1:" + port:               "not a PostgreSQL URL",
		"run --queue=":                       "not a PostgreSQL URL",
		"worker":                             "a worker needs a queue",
		"worker --queue q --jobs 0":          "--jobs is 0",
		"worker --queue q --lost-after 10ms": "use 1s or more",
	} {
		if out := fixture.expectExitCode(2, line); !strings.Contains(out, expected) || strings.Contains(out, "hunter2") {
			t.Errorf("evigate %s: expected %q and no password, got %s", line, expected, out)
		}
	}
}

func TestQueueOmitsNoFixtureSilently(t *testing.T) {
	fixture := newQueueFixture(t, strings.Replace(queueSuite, "file: done", "file: .env", 1)+"workspace: .")
	fixture.writeFile(".env", "FAKE=postgres://shop:not-a-real-one@db/shop")
	fixture.startRun("").expectExitCode(2).expectOutput("!/.env to send it")
	fixture.writeFile(".evigateignore", "!/.env")
	if err := os.Symlink("../"+filepath.Base(t.TempDir()), filepath.Join(fixture.dir, "lib")); err != nil {
		t.Fatal(err)
	}
	fixture.startRun("").expectExitCode(2).expectOutput("lib: the link's target is outside")
	fixture.writeFile(".evigateignore", "!/.env\n/lib")
	fixture.startWorker("first", "")
	fixture.startRun("").expectExitCode(0)
}

func TestQueueRejectsADirectoryOverTheLimit(t *testing.T) {
	fixture := newQueueFixture(t, queueSuite)
	fixture.writeFile("weights.bin", "")
	if err := os.Truncate(filepath.Join(fixture.dir, "weights.bin"), 1<<40); err != nil {
		t.Fatal(err)
	}
	fixture.startRun("").expectExitCode(2).expectOutput("with weights.bin it is over the limit of 100 MiB")

	fixture.writeFile("weights.bin", "")
	for i := range bundle.MaxEntries {
		if err := os.Link(filepath.Join(fixture.dir, "weights.bin"), filepath.Join(fixture.dir, fmt.Sprint(i))); err != nil {
			t.Fatal(err)
		}
	}
	fixture.startRun("").expectExitCode(2).expectOutput("50000 files and directories")
}

func init() { registerConcurrencyTests(TestQueueMetricsEqualThoseOfALocalRun) }
