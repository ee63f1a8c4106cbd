package bench

import (
	"flag"
	"io"
	"math/rand/v2"
	"os/exec"
	"slices"
	"testing"

	"github.com/evigate/evigate/internal/stats/significance"
)

var referenceBinary = flag.String("reference", "", "another evigate binary, whose CPU time BenchmarkCompare reports a ratio to")

// comparisonLedgers have 1,000,000 rows each.
var comparisonLedgers = []ledgerSpec{
	{name: "plain", tasks: 10_000, trials: 50},
	{name: "five-trials", tasks: 100_000, trials: 5},
	{name: "one-task", tasks: 1, trials: 500_000},
	{name: "one-trial", tasks: 500_000, trials: 1},
}

// BenchmarkCompare measures the CPU time of compare, which includes the regression tests.
func BenchmarkCompare(b *testing.B) {
	for _, shape := range comparisonLedgers {
		b.Run(shape.name, func(b *testing.B) {
			directory, current := shape.writeLedger(b), getBinaryPath(b)
			measureCPUSeconds := func(program string) float64 {
				cmd := exec.Command(program, "compare", directory, "--baseline", "stable-v1")
				cmd.Stdout = io.Discard
				measureCommand(b, cmd)
				return (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds()
			}
			var seconds, referenceSeconds []float64
			for b.Loop() {
				seconds = append(seconds, measureCPUSeconds(current))
				if *referenceBinary != "" {
					referenceSeconds = append(referenceSeconds, measureCPUSeconds(*referenceBinary))
				}
			}
			b.ReportMetric(slices.Min(seconds), "cpu-s")
			if referenceSeconds != nil {
				b.ReportMetric(slices.Min(seconds)/slices.Min(referenceSeconds), "cpu-ratio")
			}
		})
	}
}

// BenchmarkExactTests times the suite test and the task test alone.
func BenchmarkExactTests(b *testing.B) {
	for _, shape := range comparisonLedgers {
		random := rand.New(rand.NewPCG(1, 2))
		var counter significance.TableCounter
		for range shape.tasks {
			rate, passes := random.Float64(), [2]int{}
			for trial := range 2 * shape.trials {
				if random.Float64() < rate {
					passes[trial%2]++
				}
			}
			counter.Add(significance.Table{BaselinePasses: passes[0], BaselineTrials: shape.trials, CandidatePasses: passes[1], CandidateTrials: shape.trials}, 1)
		}
		b.Run(shape.name, func(b *testing.B) {
			for b.Loop() {
				significance.ComputeSuitePValues(counter.Tables)
				significance.FindBrokenTasks(counter.Tables, significance.RegressionLevel)
			}
		})
	}
}
