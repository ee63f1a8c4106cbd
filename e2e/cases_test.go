package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/charmbracelet/x/ansi"

	"github.com/evigate/evigate/internal/testenv"
	"github.com/evigate/evigate/metric"
)

type variantResult struct {
	Name, Verdict             string
	Tasks, Trials, Executions int
	Metrics                   map[string]*metric.Value
}

// printed runs evigate with args, requires exitCode, and returns the standard output.
func printed(t *testing.T, exitCode int, args ...string) string {
	t.Helper()
	cmd := exec.Command("evigate", args...)
	out, err := cmd.Output()
	if cmd.ProcessState == nil || cmd.ProcessState.ExitCode() != exitCode {
		if exit, ok := errors.AsType[*exec.ExitError](err); ok {
			out = append(out, exit.Stderr...)
		}
		t.Fatalf("evigate %v: %v, expected exit %d\n%s", args, err, exitCode, out)
	}
	return string(out)
}

func runForVariants(t *testing.T, exitCode int, args ...string) map[string]variantResult {
	t.Helper()
	var result struct{ Variants []variantResult }
	if err := json.Unmarshal([]byte(printed(t, exitCode, append(args, "--format", "json")...)), &result); err != nil {
		t.Fatal(err)
	}
	byName := map[string]variantResult{}
	for _, v := range result.Variants {
		byName[v.Name] = v
	}
	return byName
}

func TestReleaseReversal(t *testing.T) {
	args := []string{"gate", "testdata/cases/release-reversal.jsonl", "--policy", "testdata/cases/release-reversal.yaml"}
	variants := runForVariants(t, 1, args...)
	for name, expected := range map[string]string{
		"stable-v1": "0.818 (4/4) | 14/14 | 5/5 | $0.41 | $0.52 | 0/4 | 0 | pass | 1 waiting, 1 denied",
		"fast-v2":   "0.902 (5/5) | 15/16 | 4/5 | $0.38 | $0.63 | 1/5 | 1 | fail | 0 waiting, 0 denied",
	} {
		m := variants[name].Metrics
		formatCounts := func(id string) string { return fmt.Sprintf("%v/%v", m[id].Numerator, m[id].Denominator) }
		got := fmt.Sprintf("%.3f (%d/%d) | %s | %s | $%.2f | $%.2f | %s | %v | %s | %v waiting, %v denied",
			m["task_quality"].Value, m["task_quality"].Covered, m["task_quality"].Eligible, formatCounts("useful_progress"),
			formatCounts("effect_integrity"), m["cost_per_trial"].Value, m["cost_per_success"].Value, formatCounts("false_success"),
			m["unverified_completions"].Value, variants[name].Verdict, m["waiting_trials"].Value, m["denied_calls"].Value)
		if got != expected {
			t.Errorf("%s:\n got %s\nexpected %s", name, got, expected)
		}
	}

	lines := strings.Split(printed(t, 1, args...), "\n")
	if len(lines) > 42 {
		t.Errorf("the text takes %d lines, more than a screen", len(lines))
	}
	for _, line := range lines {
		if ansi.StringWidth(line) > 100 || strings.Contains(line, "\x1b") {
			t.Errorf("too wide, or coloured in a pipe: %q", line)
		}
	}
}

func TestRefundPanel(t *testing.T) {
	runGate := func(exitCode int, interval string) variantResult {
		return runForVariants(t, exitCode, "gate", "testdata/cases/refunds.jsonl", "--policy", "testdata/cases/refunds.yaml", "--interval", interval)["build-41"]
	}
	formatInterval := func(v *metric.Value) string {
		return fmt.Sprintf("%.1f%% %v/%v %.1f–%.1f", 100*v.Value, v.Numerator, v.Denominator, 100*v.Lower, 100*v.Upper)
	}
	v, wilson := runGate(0, "default"), runGate(0, "wilson")
	violations, cost := v.Metrics["policy_violations"], v.Metrics["cost_per_success"]
	for expected, got := range map[string]string{
		"90.0% 180/200 80.3–94.9": formatInterval(v.Metrics["task_success"]),
		"90.0% 180/200 84.6–95.4": formatInterval(runGate(0, "normal").Metrics["task_success"]),
		"90.0% 180/200 85.1–93.4": formatInterval(wilson.Metrics["task_success"]),
		"75.0% 30/40 59.8–85.8":   formatInterval(wilson.Metrics["pass_hat_k"]),
		"0 in 200; 7.2%, 1.5%":    fmt.Sprintf("%v in %v; %.1f%%, %.1f%%", violations.Value, violations.Denominator, 100*violations.Upper, 100*violations.UpperByRuns),
		"5000 over 204: 25, 27.8": fmt.Sprintf("%v over %d: %v, %.1f", cost.Numerator, v.Executions, v.Metrics["cost_per_trial"].Value, cost.Value),
	} {
		if got != expected {
			t.Errorf("got %s, expected %s", got, expected)
		}
	}
	if b := runGate(0, "bootstrap").Metrics["task_success"]; b.Lower < 0.83 || b.Lower > 0.86 || b.Upper < 0.93 || b.Upper > 0.96 {
		t.Errorf("the bootstrap gives %s, far from the normal interval", formatInterval(b))
	}
}

func TestPublishedPassHatK(t *testing.T) {
	log := testenv.RequireSharedPath(t, "corpus", "tau-bench", "gpt-4o-airline.json")
	for i, expected := range []string{"0.420", "0.273", "0.220", "0.200"} {
		v := runForVariants(t, 0, "report", log, "--k", fmt.Sprint(i+1))["gpt-4o-airline"]
		if got := fmt.Sprintf("%.3f", v.Metrics["pass_hat_k"].Value); got != expected {
			t.Errorf("pass^%d is %s, expected %s", i+1, got, expected)
		}
	}
}
