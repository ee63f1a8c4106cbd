package gate_test

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/evigate/evigate/gate"
)

var simulationRunCount = flag.Int("simulation-runs", 0, "simulate every suite and change of docs/statistics.md this many times")

// scenario is a suite of 5 trials a task, and a change to the agent.
type scenario struct {
	isMature               bool
	taskCount, brokenCount int
	rateFactor             float64
}

// drawRate returns a task's success rate. A mature suite has 85% of its tasks at 99.5% and the rest
// uniform on 20–80%, for a mean of 92%. A flaky suite is Beta(2, 1), for a mean of 67%.
func (s scenario) drawRate(random *rand.Rand) float64 {
	switch {
	case !s.isMature:
		return math.Sqrt(random.Float64())
	case random.Float64() < 0.85:
		return 0.995
	}
	return 0.2 + 0.6*random.Float64()
}

// drawLedger returns one run of both variants. A broken task falls from 90% or more to 2%.
func (s scenario) drawLedger(random *rand.Rand) string {
	var ledger strings.Builder
	brokenCount := 0
	for task := range s.taskCount {
		rate := s.drawRate(random)
		candidateRate := rate * s.rateFactor
		if brokenCount < s.brokenCount && rate >= 0.9 {
			candidateRate, brokenCount = 0.02, brokenCount+1
		}
		for side, p := range []float64{rate, candidateRate} {
			for range 5 {
				outcome := failed
				if random.Float64() < p {
					outcome = verified
				}
				fmt.Fprintf(&ledger, "{\"variant\":\"%c\",\"task\":%d,%s}\n", "ab"[side], task, outcome)
			}
		}
	}
	return ledger.String()
}

// simulateFailRate returns the share of runs that fail.
func (s scenario) simulateFailRate(t *testing.T, runCount int) float64 {
	t.Helper()
	random, counts := rand.New(rand.NewPCG(14, uint64(s.taskCount+s.brokenCount))), map[gate.Verdict]float64{}
	for range runCount {
		counts[evaluateRows(t, `{"baseline":"a","gates":{"task_success":{"no_regression":true}}}`, s.drawLedger(random)).Verdict]++
	}
	failShare, blockShare := counts[gate.Fail]/float64(runCount), 1-counts[gate.Pass]/float64(runCount)
	t.Logf("%+v: %.1f%% fail, %.1f%% fail or are inconclusive", s, 100*failShare, 100*blockShare)
	return failShare
}

// With -simulation-runs, it also logs every row of the table in docs/statistics.md.
func TestRegressionErrorRates(t *testing.T) {
	if testing.Short() {
		t.Skip("simulation")
	}
	scenarios, runCount := []scenario{{true, 40, 0, 1}, {false, 40, 0, 1}, {true, 40, 1, 1}}, 300
	if *simulationRunCount > 0 {
		scenarios, runCount = nil, *simulationRunCount
		for _, isMature := range []bool{true, false} {
			for _, n := range []int{40, 200} {
				scenarios = append(scenarios, []scenario{{isMature, n, 0, 1}, {isMature, n, 1, 1}, {isMature, n, 4, 1}, {isMature, n, 0, 0.9}}...)
			}
		}
	}
	for _, s := range scenarios {
		t.Run(fmt.Sprintf("mature=%v/tasks=%d/broken=%d/factor=%v", s.isMature, s.taskCount, s.brokenCount, s.rateFactor), func(t *testing.T) {
			switch failShare := s.simulateFailRate(t, runCount); {
			case s.brokenCount == 0 && s.rateFactor == 1 && failShare > 0.05:
				t.Errorf("%+v: %.3f of unchanged agents fail, expected at most 0.05", s, failShare)
			case s == scenario{true, 40, 1, 1} && failShare < 0.85:
				t.Errorf("%.3f of agents with a broken task fail, expected at least 0.85", failShare)
			}
		})
	}
}
