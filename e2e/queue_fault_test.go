//go:build unix

package e2e

import (
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/testenv"
)

func TestQueueSurvivesAKilledWorker(t *testing.T) {
	fixture := newQueueFixture(t, queueSuite+`tools: {"*": {workspace_only: true}}`)
	fixture.blockAgents("hold-victim")
	victim, run := fixture.startWorker("victim", "--lost-after 3s"), fixture.startRun("")
	fixture.waitForStarts(2, "victim")
	fixture.waitForRows(2, "executions where data is not null") // it has passed on the agents' events
	fixture.startWorker("second", "")
	fixture.startWorker("third", "")
	victim.sendSignal(syscall.SIGKILL)
	run.expectExitCode(0).expectOutput("is lost")
	interrupted := fixture.verifyLedger(12)
	if len(interrupted) < 2 {
		t.Errorf("%d executions were interrupted, expected the victim's two", len(interrupted))
	}
	for _, r := range interrupted {
		if r.Cost == nil || r.Cost.USD != 1 {
			t.Errorf("the cost of %s's lost execution is %v", r.Task, r.Cost)
		}
	}
}

func TestQueueRejectsResultsOfASuspendedWorker(t *testing.T) {
	fixture := newQueueFixture(t, queueSuite+"rerun: safe\n"+`teardown: [sh, -c, 'echo "$EVIGATE_ATTEMPT $WORKER" >> "$DESTINATION/teardowns"']`)
	releaseVictim := fixture.blockAgents("hold-victim")
	fixture.blockAgents("hold-other")
	victim, run := fixture.startWorker("victim", "--lost-after 3s"), fixture.startRun("--jobs 2")
	fixture.waitForStarts(2, "victim")
	victim.sendSignal(syscall.SIGSTOP)
	releaseVictim() // its agents go on, and finish
	fixture.startWorker("other", "")
	fixture.waitForStarts(2, "1 other")
	victim.sendSignal(syscall.SIGCONT).expectOutput("A late result")
	victim.expectOutput("joins again")
	if late := fixture.readDestinationLines("teardowns", "victim"); len(late) > 0 {
		t.Errorf("the resumed worker tore down %d trials whose next attempt was running", len(late))
	}
	fixture.blockAgents("hold-other")()
	run.expectExitCode(0)
	if interrupted := fixture.verifyLedger(12); len(interrupted) < 2 {
		t.Errorf("%d executions were interrupted, expected the victim's two", len(interrupted))
	}
}

// The recording of a suspended worker shows no call, but its agents continue and can make one.
func TestQueueRerunsASuspendedWorkersExecutionOnlyOnRequest(t *testing.T) {
	fixture := newQueueFixture(t, queueSuite)
	releaseVictim := fixture.blockAgents("hold-victim")
	victim, run := fixture.startWorker("victim", "--lost-after 3s"), fixture.startRun("--jobs 2")
	fixture.waitForStarts(2, "victim")
	fixture.waitForRows(2, "executions where data is not null")
	victim.sendSignal(syscall.SIGSTOP)
	releaseVictim()
	fixture.startWorker("other", "")
	run.expectExitCode(3).expectOutput("--resume --rerun")
	if reruns := fixture.readDestinationLines("starts", "1 other"); len(reruns) > 0 {
		t.Errorf("automatic reruns: %v", reruns)
	}
	victim.sendSignal(syscall.SIGKILL)
	fixture.startRun("--resume --rerun").expectExitCode(0)
	if interrupted := fixture.verifyLedger(12); len(interrupted) < 2 {
		t.Errorf("%d interrupted executions, expected at least 2", len(interrupted))
	}
}

func TestQueueStartsNoAgentAfterSuspensionInSetup(t *testing.T) {
	fixture := newQueueFixture(t, queueSuite+`setup: [sh, -c, 'echo $WORKER >> "$DESTINATION/setups"; while [ -e "$DESTINATION/setup-$WORKER" ]; do sleep 0.1; done']`)
	release := fixture.blockAgents("setup-victim")
	victim, run := fixture.startWorker("victim", "--lost-after 3s"), fixture.startRun("")
	fixture.waitUntil("two setups", func() bool { return len(fixture.readDestinationLines("setups", "")) >= 2 })
	victim.sendSignal(syscall.SIGSTOP)
	release()
	fixture.startWorker("other", "")
	run.expectExitCode(0)
	victim.sendSignal(syscall.SIGCONT).expectOutput("joins again")
	if late := fixture.readDestinationLines("starts", "victim"); len(late) > 0 {
		t.Errorf("the resumed worker started %v", late)
	}
	fixture.verifyLedger(12)
}

func TestQueueRetainsResultsAfterCoordinatorCrash(t *testing.T) {
	fixture := newQueueFixture(t, queueSuite)
	release := fixture.blockAgents("hold")
	fixture.blockAgents("hold-slow")
	first, second, run := fixture.startWorker("first", ""), fixture.startWorker("second", ""), fixture.startRun("")
	fixture.startWorker("slow", "")
	fixture.waitForStarts(6, "")
	run.sendSignal(syscall.SIGKILL).expectExitCode(-1)
	release()
	first.sendSignal(syscall.SIGTERM).expectExitCode(0)
	second.sendSignal(syscall.SIGTERM).expectExitCode(0)
	fixture.waitForRows(4, "executions where state = 'done'")

	// Neither a local run nor another queue may record those executions as interrupted.
	for _, line := range []string{"run --out out --resume", "reconcile out"} {
		fixture.startProcess(fixture.dir, line, "DESTINATION="+fixture.destination).expectExitCode(2).expectOutput("are in a queue")
	}
	fixture.startRun("--resume --queue " + createQueueDatabase(t)).expectExitCode(2).expectOutput("in another queue")

	run = fixture.startRun("--resume")
	fixture.waitUntil("the four results", func() bool { return len(fixture.readExecutions()) == 4 })
	fixture.blockAgents("hold-slow")()
	run.expectExitCode(0)
	if interrupted := fixture.verifyLedger(12); len(interrupted) > 0 {
		t.Errorf("%d executions were interrupted, though no worker was lost", len(interrupted))
	}
	fixture.waitForRows(0, "runs")
}

// A kill may occur between a start line and its job, or between a result and its record.
func TestQueueSurvivesACoordinatorKilledAtAnyMoment(t *testing.T) {
	fixture := newQueueFixture(t, strings.Replace(queueSuite, "trials: 4", "trials: 30", 1))
	for _, name := range []string{"first", "second", "third"} {
		fixture.startWorker(name, "")
	}
	for round := range 4 {
		run := fixture.startRun("--resume")
		fixture.waitForStarts(1+15*round, "")
		_ = run.cmd.Process.Kill() // it may have finished
		<-run.ended
	}
	fixture.startRun("--resume").expectExitCode(0)
	if interrupted := fixture.verifyLedger(90); len(interrupted) > 0 {
		t.Errorf("%d executions were interrupted, though no worker was lost", len(interrupted))
	}
}

func TestQueueSurvivesARestartOfPostgres(t *testing.T) {
	t.Parallel()
	server := newPrivatePostgres(t)
	fixture := newQueueFixtureAt(t, server.formatURL(), queueSuite)
	release := fixture.blockAgents("hold")
	fixture.blockAgents("hold-slow")
	first, run := fixture.startWorker("first", ""), fixture.startRun("")
	fixture.startWorker("second", "")
	fixture.startWorker("slow", "")
	fixture.waitForStarts(6, "")
	server.crashServer()
	release()
	fixture.waitUntil("four agents to end", func() bool { return len(fixture.readDestinationLines("ends", "")) == 4 })
	run.expectOutput("cannot be reached")
	first.expectOutput("cannot be reached")
	server.startServer()
	run.expectOutput("The queue is back")
	fixture.blockAgents("hold-slow")()
	run.expectExitCode(0)
	if interrupted := fixture.verifyLedger(12); len(interrupted) > 0 {
		t.Errorf("%d executions were interrupted, though no worker was lost", len(interrupted))
	}
}

func TestQueueIgnoresAJobThatRiverRepeatsOrLoses(t *testing.T) {
	fixture := newQueueFixture(t, queueSuite)
	release := fixture.blockAgents("hold-first")
	fixture.startWorker("first", "")
	run := fixture.startRun("--jobs 2")
	fixture.waitForStarts(2, "first")
	queryPostgres(t, fixture.url, "update evigate.river_job set state = 'available', max_attempts = 9")
	fixture.startWorker("second", "")
	fixture.waitForRows(2, "river_job where state = 'completed'")

	queryPostgres(t, fixture.url, `create function evigate.lose() returns trigger language plpgsql as $$
		begin new.state := 'running'; new.attempted_at := now() - interval '1 hour'; return new; end $$`)
	queryPostgres(t, fixture.url, "create trigger lose before insert on evigate.river_job for each row when (new.id between 3 and 4) execute function evigate.lose()")
	release()
	run.expectExitCode(0)
	if interrupted := fixture.verifyLedger(12); len(interrupted) > 0 {
		t.Errorf("%d executions were interrupted", len(interrupted))
	}
}

func TestQueueEndsAgentsOnInterruptAndAfterTheDrainTime(t *testing.T) {
	fixture := newQueueFixture(t, queueSuite)
	fixture.blockAgents("hold-first")
	first, run := fixture.startWorker("first", "--drain 100ms"), fixture.startRun("")
	fixture.waitForStarts(2, "first")
	run.sendSignal(syscall.SIGINT).expectExitCode(3).expectOutput("Interrupted")
	if n := len(fixture.verifyLedger(0)); n != 2 {
		t.Errorf("%d executions were interrupted, expected 2", n)
	}
	run = fixture.startRun("--resume")
	fixture.waitForStarts(4, "first")
	first.sendSignal(syscall.SIGTERM).expectExitCode(0)

	// Their next attempts are queued, and no worker is available to start them.
	fixture.waitForRows(2, "executions where state = 'queued'")
	run.sendSignal(syscall.SIGINT).expectExitCode(3)
	fixture.startWorker("second", "")
	fixture.startRun("--resume").expectExitCode(0)
	if n, ends := len(fixture.verifyLedger(12)), len(fixture.readDestinationLines("ends", "")); n != 6 || ends != 12 {
		t.Errorf("%d executions were interrupted and %d agents reached their end, expected 6 and 12", n, ends)
	}
}

func TestQueueRepeatsNoPaymentOfALostWorker(t *testing.T) {
	fixture := newQueueFixture(t, `
tasks: [{id: a}, {id: b}]
idle: false
variants: {v: {command: [sh, -c, 'echo paid >> "$DESTINATION/$EVIGATE_TASK"; . "$EVIGATE_SUITE_DIR/agent.sh"']}}
checks: [{name: paid once, file: "${DESTINATION}/{{ task.id }}", expect: text == "paid\n"}]
gates: {task_success: {min: 1, on: value}}
`)
	fixture.blockAgents("hold-victim")
	victim, run := fixture.startWorker("victim", "--lost-after 3s"), fixture.startRun("")
	fixture.waitForStarts(1, "victim")
	victim.sendSignal(syscall.SIGKILL)
	fixture.startWorker("other", "")
	run.expectExitCode(3).expectOutput("--resume --rerun")
	if n := len(fixture.verifyLedger(1)); n != 1 {
		t.Errorf("%d executions were interrupted, expected 1", n)
	}
	// The baseline snapshot is in the checkpoint of the lost worker.
	fixture.startProcess(fixture.dir, "reconcile out", "DESTINATION="+fixture.destination).expectExitCode(0)
	fixture.expectExitCode(0, "gate out")
}

func TestQueueRerunsNoLostExecutionWithAnUnknownEffect(t *testing.T) {
	fixture := newQueueFixture(t, strings.NewReplacer("trials: 4", "trials: 1", ", {id: b}, {id: c}", "").Replace(queueSuite)+"rules: [{forbidden: wire}]")
	fixture.writeFile("agent.sh", `echo '{"tool_call": {"name": "wire", "args": {"with": "'$BANK_TOKEN'"}, "result": "ok"}}' >> "$EVIGATE_EVENTS"`+"\n"+queueAgent)
	fixture.blockAgents("hold-victim")
	victim, run := fixture.startWorker("victim", "--lost-after 3s", "BANK_TOKEN=only-on-the-worker"), fixture.startRun("")
	fixture.waitForStarts(1, "victim")
	fixture.waitForRows(1, "executions where data is not null")
	fixture.expectSecretAbsent("only-on-the-worker")
	victim.sendSignal(syscall.SIGKILL)
	fixture.startWorker("other", "")
	run.expectExitCode(1)
	if lost := fixture.verifyLedger(0); len(lost) != 1 || len(lost[0].Rules) != 1 || lost[0].Rules[0].State != evidence.Failed {
		t.Errorf("expected one lost execution with its broken rule, got %+v", lost)
	}
	if left, _ := filepath.Glob(filepath.Join(fixture.dir, "out", "queue*")); len(left) > 0 {
		t.Errorf("the run left %v", left)
	}
}

// The agent's last call has an unknown effect, and its worker is lost before its result is stored.
func TestQueueRecordsTheLastCallOfALostExecution(t *testing.T) {
	for name, agent := range map[string]string{
		"event": `echo '{"tool_call": {"name": "wire", "result": "ok"}}' >> "$EVIGATE_EVENTS"`,
		"span": `python3 -c '
import json, os, urllib.request as web
_, trace, parent, _ = os.environ["TRACEPARENT"].split("-")
attributes = [{"key": "gen_ai." + k, "value": {"stringValue": v}} for k, v in [("operation.name", "execute_tool"), ("tool.name", "wire")]]
span = {"traceId": trace, "spanId": "1" * 16, "parentSpanId": parent, "name": "wire", "attributes": attributes}
body = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}).encode()
web.build_opener(web.ProxyHandler({})).open(web.Request(os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] + "/v1/traces", body, {"Content-Type": "application/json"}))'`,
	} {
		t.Run(name, func(t *testing.T) {
			if name == "span" {
				testenv.RequireProgram(t, "python3")
			}
			fixture := newQueueFixture(t, strings.NewReplacer("trials: 4", "trials: 1", ", {id: b}, {id: c}", "").Replace(queueSuite)+
				`teardown: [sh, -c, 'while [ -e "$DESTINATION/hold-$WORKER" ]; do sleep 0.1; done']`)
			fixture.writeFile("agent.sh", `echo "a#0 $EVIGATE_ATTEMPT $WORKER" >> "$DESTINATION/starts"; : > done`+"\n"+agent)
			fixture.blockAgents("hold-victim")
			victim, run := fixture.startWorker("victim", "--lost-after 3s"), fixture.startRun("")
			fixture.waitForStarts(1, "victim")
			fixture.waitForRows(1, "executions where data is not null")
			victim.sendSignal(syscall.SIGKILL)
			fixture.startWorker("other", "")
			run.expectExitCode(3).expectOutput("--resume --rerun")
			if lost := fixture.verifyLedger(0); len(lost) != 1 || len(lost[0].ToolCalls) != 1 || lost[0].ToolCalls[0].Name != "wire" {
				t.Errorf("expected one lost execution with its call, got %+v", lost)
			}
		})
	}
}
