package e2e

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/evigate/evigate/internal/testenv"
)

type comparisonResult struct {
	Comparisons []struct {
		Metrics map[string]struct {
			Difference *float64
			Moved      bool
		}
	}
}

func TestPublishedPairsMatchSignTest(t *testing.T) {
	var pairs []struct {
		A, B       string
		Difference float64 `json:"b_minus_a"`
		SignTest   float64 `json:"exact_sign_test_p"`
	}
	if err := json.Unmarshal(loadCorpusExpectations(t)["_pairs"], &pairs); err != nil || len(pairs) == 0 {
		t.Fatalf("%d pairs: %v", len(pairs), err)
	}
	for _, p := range pairs {
		var result comparisonResult
		if code, stderr := decoded(t, &result, "compare", testenv.RequireSharedPath(t, "corpus", p.A), testenv.RequireSharedPath(t, "corpus", p.B)); code != 0 {
			t.Fatal(stderr)
		}
		metrics := result.Comparisons[0].Metrics
		strict, moved := metrics["task_success_strict"], p.SignTest < 0.05
		if math.Abs(*strict.Difference-p.Difference) > 1e-6 || strict.Moved != moved || metrics["task_success"].Moved != moved {
			t.Errorf("%s: %v, moved %v; expected %v, moved %v", p.B, *strict.Difference, strict.Moved, p.Difference, moved)
		}
	}
}

// generateIdenticalRuns returns two runs of one agent whose tasks differ in difficulty, and whose costs are skewed.
func generateIdenticalRuns(r *rand.Rand, tasks, trials int) string {
	var b strings.Builder
	state := func(probability float64) string {
		return map[bool]string{true: "verified", false: "failed"}[r.Float64() < probability]
	}
	for task := range tasks {
		probability, size := math.Pow(r.Float64(), 0.4), math.Exp(r.NormFloat64())
		for i := range 2 * trials {
			work := size * math.Exp(r.NormFloat64())
			calls := strings.Repeat(`{"name":"look","result":"ok"},`, r.IntN(3))
			fmt.Fprintf(&b, `{"variant":"%c","task":%d,"claim":"done","outcome":{"state":%q},"rules":[{"name":"r","state":%q}],`+
				`"quality":[{"grader":"g","score":%.2f}],"cost":{"usd":%f},"duration_ms":%f,"steps":%d,"usage":[{"input":%d,"output":%d}],`+
				`"progress":{"advanced":%d,"idle":%d},"expected_calls":[{"name":"look"},{"name":"pay"}],"tool_calls":[%s{"name":"pay","result":"ok","effect":%q}]}`+"\n",
				"ab"[i%2], task, state(probability), state(0.9), probability*r.Float64(), work/10, work*900, 1+int(work), int(work*800), r.IntN(200),
				r.IntN(6), r.IntN(3), calls, state(probability))
		}
	}
	return b.String()
}

func TestFalsePositiveRateOnIdenticalAgents(t *testing.T) {
	const runs = 200
	r, moved, compared := rand.New(rand.NewPCG(7, 30)), map[string]int{}, map[string]bool{}
	for range runs {
		var result comparisonResult
		if code, stderr := decoded(t, &result, "compare", saved(t, "identical.jsonl", generateIdenticalRuns(r, 30, 2)), "--baseline", "a"); code != 0 {
			t.Fatal(stderr)
		}
		for id, d := range result.Comparisons[0].Metrics {
			if d.Difference != nil {
				compared[id] = true
			}
			if d.Moved {
				moved[id]++
			}
		}
	}
	t.Logf("%d metrics; moved in %d runs: %v", len(compared), runs, moved)
	if len(compared) < 30 {
		t.Errorf("only %d metrics were compared", len(compared))
	}
	// Two one-sided tests at 2.5% allow 5%. One metric may exceed that by three standard errors, and their mean may not.
	total, limit := 0, runs*0.05+3*math.Sqrt(runs*0.05*0.95)
	for _, times := range moved {
		total += times
	}
	if total > len(moved)*runs/20 {
		t.Errorf("%d metrics moved %d times in %d runs, expected at most 5%%", len(moved), total, runs)
	}
	for id, times := range moved {
		if float64(times) > limit {
			t.Errorf("%s moved in %d of %d runs", id, times, runs)
		}
	}
}
