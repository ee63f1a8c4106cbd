//go:build unix

package evigate_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/evigate/evigate"
	"github.com/evigate/evigate/gate"
)

func TestLibraryResumesDecidesRegradesAndReconciles(t *testing.T) {
	const suite = "tasks: [{id: a}, {id: b, allow_wait: true}]\ntrials: 1\nvariants: {v: {command: [sh, ./agent.sh]}}\ngates: {task_success: {min: 1, on: value}}\n"
	directory := t.TempDir()
	writeFile := func(name, text string) {
		if err := os.WriteFile(filepath.Join(directory, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	writeFile("evigate.yaml", suite+"checks: [{name: done, file: done}]")
	writeFile("agent.sh", `echo '{"cost": 1, "tool_calls": []}' >> "$EVIGATE_EVENTS"
[ "$EVIGATE_TASK$EVIGATE_DECISION" = b ] || exec touch done
echo '{"wait": {"owner": "ann", "decision": "ok?", "deadline": "2099-01-01T00:00:00Z", "resume": "1"}}' >> "$EVIGATE_EVENTS"`)
	var log strings.Builder
	logMessage := func(text string) { log.WriteString(text) }
	expect := func(verdict gate.Verdict, message string) func(*gate.Result, error) {
		return func(result *gate.Result, err error) {
			t.Helper()
			if err != nil || result.Verdict != verdict || !strings.Contains(log.String(), message) {
				t.Fatalf("expected %s and %q, got %+v, %v and %q", verdict, message, result, err, &log)
			}
		}
	}
	request := evigate.RunRequest{Suite: directory, Out: t.TempDir(), Jobs: 1, BudgetUSD: 1, Keep: true, Note: logMessage}
	expect(gate.Inconclusive, "1 at a time")(evigate.Run(t.Context(), request))
	request.Resume, request.BudgetUSD = true, 0
	if _, err := evigate.Run(t.Context(), request); err != nil || !strings.Contains(log.String(), `--decide "b=approved"`) {
		t.Fatalf("expected task b to wait, got %v and %q", err, &log)
	}
	request.Decisions = []evigate.Decision{{Trials: "b", Text: "approved"}}
	expect(gate.Pass, "1 done and 1 to run")(evigate.Run(t.Context(), request))

	revision := evigate.ReviseRequest{Path: request.Out, Note: logMessage}
	expect(gate.Pass, "Revised 0 executions")(evigate.Reconcile(t.Context(), revision))
	writeFile("evigate.yaml", suite+"checks: [{name: done, file: receipt}]")
	revision.DryRun = true
	expect(gate.Pass, "Would revise 2 of 2")(evigate.Regrade(t.Context(), revision))
	revision.DryRun = false
	expect(gate.Fail, "Revised 2 of 2")(evigate.Regrade(t.Context(), revision))
}
