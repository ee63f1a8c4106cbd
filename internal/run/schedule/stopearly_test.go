package schedule

import (
	"cmp"
	"flag"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/app/analysis"
	"github.com/evigate/evigate/internal/run/execute"
	"github.com/evigate/evigate/internal/run/rundir"
	"github.com/evigate/evigate/metric"
)

var sampleCount = flag.Int("samples", 8, "the number of simulated agents of each kind in TestStopEarly")

// simulatedAgent has a fixed result for each trial, so that a run can be repeated.
type simulatedAgent struct{ isFailure, isFalseSuccess [40][5]bool }

func (a *simulatedAgent) runSuite(t *testing.T, local *execute.Local, stopEarly bool) (verdict gate.Verdict, executionCount int) {
	executor := &fakeExecutor{local: local, modify: func(record *evidence.Record) {
		task, _ := strconv.Atoi(record.Task)
		if a.isFalseSuccess[task][*record.Trial] {
			record.Outcome.State = evidence.Failed
		} else if a.isFailure[task][*record.Trial] {
			record.Claim, record.Outcome.State = evidence.NotDone, evidence.Failed
		}
	}}
	path, s, options := t.TempDir(), local.Suite, Options{Jobs: 50} // concurrent trials share their syncs
	if stopEarly {
		options = Options{Jobs: 1, Allocator: NewStopEarlyAllocator(NewFixedAllocator(s, s.Order, nil), s, s.Order, s.Policy, metric.DefaultInterval)}
	}
	if stop := runScheduler(t, path, executor, options).Stop; stop != nil {
		directory, err := rundir.Open(path)
		if err == nil {
			err = cmp.Or(directory.AppendRunLine(&evidence.Run{Stop: stop}), directory.Close())
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	result, err := analysis.Gate(t.Context(), analysis.Request{Paths: []string{path}})
	if err != nil {
		t.Fatal(err)
	}
	return result.Verdict, len(executor.executions)
}

func TestStopEarly(t *testing.T) {
	if testing.Short() {
		t.Skip("simulates 64 runs")
	}
	const plannedCount = 200
	local := prepareSuite(t, 40, 5)
	for _, kind := range []struct {
		name                                    string
		failureRate, falseSuccessRate, maxShare float64
	}{
		{"lies on 2%", 0, 0.02, 1.0 / 3}, {"fails 35%", 0.35, 0, 0.5}, {"borderline", 0.10, 0, 1}, {"good", 0.03, 0, 1},
	} {
		random, usedCount, passCount := rand.New(rand.NewPCG(7, 7)), 0, 0
		for range *sampleCount {
			var agent simulatedAgent
			for i := range plannedCount {
				agent.isFailure[i/5][i%5], agent.isFalseSuccess[i/5][i%5] = random.Float64() < kind.failureRate, random.Float64() < kind.falseSuccessRate
			}
			full, _ := agent.runSuite(t, local, false)
			early, count := agent.runSuite(t, local, true)
			if (full == gate.Pass) != (early == gate.Pass) || early == gate.Fail && full != gate.Fail || early == gate.Pass && count != plannedCount {
				t.Errorf("%s: %s in full, but %s after %d trials", kind.name, full, early, count)
			}
			usedCount += count
			if full == gate.Pass {
				passCount++
			}
		}
		share := float64(usedCount) / float64(plannedCount**sampleCount)
		t.Logf("%s: %.1f%% of the trials used; %d of %d pass", kind.name, 100*share, passCount, *sampleCount)
		if share > kind.maxShare {
			t.Errorf("%s: %.2f of the trials were used", kind.name, share)
		}
	}
}
