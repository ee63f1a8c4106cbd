package e2e

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/evigate/evigate/internal/testenv"
)

// corpusRates and corpusExpectation are the independently computed values of one result file.
type corpusRates struct {
	SuccessRate *float64           `json:"success_rate"`
	PassHatK    map[string]float64 `json:"pass_hat_k"`
	PassAtK     map[string]float64 `json:"pass_at_k"`
}

type corpusExpectation struct {
	Role         string
	Tasks        float64
	Trials       *float64
	Scored       float64                      `json:"scored_trials"`
	ScoredOnly   *corpusRates                 `json:"scored_only"`
	Strict       *corpusRates                 `json:"unscored_as_fail"`
	Variants     map[string]corpusExpectation `json:"variants"`
	Calls        *float64                     `json:"tool_calls"`
	HarborCalls  *float64                     `json:"tool_calls_in_trajectories_present"`
	Cost         *float64                     `json:"cost_usd"`
	AgentCost    *float64                     `json:"agent_cost_usd"`
	Tokens       map[string]float64           `json:"tokens"`
	AgentTokens  map[string]float64           `json:"agent_tokens"`
	ModelsTokens map[string]float64           `json:"tokens_all_models"`
	StepSums     map[string]float64           `json:"step_sums"`
}

type corpusReport struct {
	Variants []struct {
		Tasks, Trials float64
		Metrics       map[string]struct{ Value, Numerator, Denominator float64 }
	}
	Comparisons []struct {
		Shared  float64 `json:"shared_tasks"`
		Metrics map[string]struct{ Difference float64 }
	}
}

// runCorpusCommand runs evigate in the corpus directory, and returns its JSON output and exit code.
func runCorpusCommand(t *testing.T, args ...string) (report corpusReport, stderr string, code int) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "evigate", append(args, "--format", "json")...)
	var notes bytes.Buffer
	cmd.Dir, cmd.Stderr = testenv.RequireSharedPath(t, "corpus"), &notes
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return report, notes.String(), exit.ExitCode()
	}
	if err := cmp.Or(err, json.Unmarshal(out, &report)); err != nil {
		t.Fatal(err)
	}
	return report, notes.String(), 0
}

func loadCorpusExpectations(t *testing.T) map[string]json.RawMessage {
	t.Helper()
	data, err := os.ReadFile(testenv.RequireSharedPath(t, "corpus", "expected.json"))
	var expected map[string]json.RawMessage
	if err := cmp.Or(err, json.Unmarshal(data, &expected)); err != nil {
		t.Fatal(err)
	}
	return expected
}

func checkCorpusValue(t *testing.T, label string, got, expected float64) {
	t.Helper()
	if math.Abs(got-expected) > 1e-8 {
		t.Errorf("%s is %v, expected %v", label, got, expected)
	}
}

// TestCorpusMatchesExpectedValues reads every harness's file in the corpus and checks it against expected.json.
func TestCorpusMatchesExpectedValues(t *testing.T) {
	t.Parallel()
	for path, raw := range loadCorpusExpectations(t) {
		harness, _, _ := strings.Cut(path, "/")
		if !strings.Contains(" tau-bench tau2-bench inspect harbor terminal-bench promptfoo swe-bench ", " "+harness+" ") {
			continue
		}
		var expected corpusExpectation
		if err := json.Unmarshal(raw, &expected); err != nil {
			t.Fatal(path, err)
		}
		if expected.Role != "" {
			continue
		}
		t.Run(path, func(t *testing.T) {
			report, stderr, code := runCorpusCommand(t, "report", filepath.FromSlash(path))
			if expected.Trials != nil && *expected.Trials == 0 {
				if code != 2 || !strings.Contains(stderr, "contains no trials") {
					t.Errorf("exit %d: %s", code, stderr)
				}
				return
			}
			if code != 0 {
				t.Fatalf("exit %d: %s", code, stderr)
			}
			checkCorpusTotals(t, path, report, expected)
			checkCorpusRates(t, path, report, expected)
		})
	}
}

func checkCorpusTotals(t *testing.T, path string, report corpusReport, expected corpusExpectation) {
	var trials, scored, calls, cost, input, output float64
	for _, v := range report.Variants {
		trials, scored = trials+v.Trials, scored+v.Metrics["task_success"].Denominator
		calls, cost = calls+v.Metrics["tool_calls"].Value, cost+v.Metrics["cost_per_trial"].Numerator
		input, output = input+v.Metrics["input_tokens"].Numerator, output+v.Metrics["output_tokens"].Numerator
		checkCorpusValue(t, "tasks", v.Tasks, max(expected.Tasks, 1))
	}
	checkCorpusValue(t, "trials", trials, *cmp.Or(expected.Trials, new(1.0))) // a trajectory is one trial
	checkCorpusValue(t, "scored trials", scored, expected.Scored)
	checkCorpusValue(t, "tool calls", calls, *cmp.Or(expected.Calls, expected.HarborCalls, new(0.0)))
	checkCorpusValue(t, "cost", cost, *cmp.Or(expected.Cost, expected.AgentCost, new(expected.StepSums["cost_usd"])))
	expectedInput := expected.Tokens["input"] + expected.Tokens["prompt"] + expected.AgentTokens["input"] + expected.ModelsTokens["input_tokens"] + expected.StepSums["prompt_tokens"]
	if strings.Contains(path, "tb2-glm-5") { // this agent excludes cached tokens from its input count
		expectedInput += expected.Tokens["cached"] + expected.StepSums["cached_tokens"]
	}
	checkCorpusValue(t, "input tokens", input, expectedInput)
	checkCorpusValue(t, "output tokens", output,
		expected.Tokens["output"]+expected.Tokens["completion"]+expected.AgentTokens["output"]+expected.ModelsTokens["output_tokens"]+expected.StepSums["completion_tokens"])
}

func checkCorpusRates(t *testing.T, path string, report corpusReport, expected corpusExpectation) {
	if expected.Variants != nil { // expected.json names them differently, so the sum of their rates is compared
		var got, sum float64
		for _, v := range report.Variants {
			got += v.Metrics["task_success"].Value
		}
		for _, v := range expected.Variants {
			sum += *cmp.Or(v.ScoredOnly.SuccessRate, new(0.0))
		}
		checkCorpusValue(t, "variants", float64(len(report.Variants)), float64(len(expected.Variants)))
		checkCorpusValue(t, "sum of rates", got, sum)
		return
	}
	if expected.ScoredOnly == nil || expected.ScoredOnly.SuccessRate == nil {
		return
	}
	metrics := report.Variants[0].Metrics
	checkCorpusValue(t, "task_success", metrics["task_success"].Value, *expected.ScoredOnly.SuccessRate)
	if noneMissing := metrics["unscored_trials"].Value == *expected.Trials-expected.Scored; noneMissing {
		checkCorpusValue(t, "task_success_strict", metrics["task_success_strict"].Value, *cmp.Or(expected.Strict, expected.ScoredOnly).SuccessRate)
	}
	for k := 2; k <= len(expected.ScoredOnly.PassHatK); k++ {
		key := strconv.Itoa(k)
		report, _, _ := runCorpusCommand(t, "report", filepath.FromSlash(path), "--k", key)
		checkCorpusValue(t, "pass^"+key, report.Variants[0].Metrics["pass_hat_k"].Value, expected.ScoredOnly.PassHatK[key])
		checkCorpusValue(t, "pass@"+key, report.Variants[0].Metrics["pass_at_k"].Value, expected.ScoredOnly.PassAtK[key])
	}
}

// TestCorpusTasksPairWithinBenchmark checks that task IDs pair across two runs of one benchmark, and not across benchmarks.
func TestCorpusTasksPairWithinBenchmark(t *testing.T) {
	t.Parallel()
	var pairs []struct {
		A, B       string
		Shared     float64 `json:"shared_tasks"`
		Difference float64 `json:"b_minus_a"`
	}
	if err := json.Unmarshal(loadCorpusExpectations(t)["_pairs"], &pairs); err != nil {
		t.Fatal(err)
	}
	for _, p := range pairs {
		report, stderr, code := runCorpusCommand(t, "compare", p.A, p.B)
		if code != 0 || len(report.Comparisons) != 1 {
			t.Fatalf("%s: exit %d: %s", p.A, code, stderr)
		}
		checkCorpusValue(t, p.A+": shared tasks", report.Comparisons[0].Shared, p.Shared)
		checkCorpusValue(t, p.A+": difference", report.Comparisons[0].Metrics["task_success_strict"].Difference, p.Difference)
	}
	for _, p := range [][2]string{
		{"tau-bench/gpt-4o-airline.json", "tau-bench/fork-retail-gpt-4o.json"},
		{"inspect/epochs5-gpt-5.eval", "inspect/model-graded-100.eval"},
	} {
		if report, _, code := runCorpusCommand(t, "compare", p[0], p[1]); code == 0 && report.Comparisons[0].Shared > 0 {
			t.Errorf("%s and %s share %v tasks", p[0], p[1], report.Comparisons[0].Shared)
		}
	}
}
