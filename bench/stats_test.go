package bench

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/stats/estimator"
	"github.com/evigate/evigate/trajectory"
)

// generateLatencies draws skewed latencies that differ between tasks more than within one.
func generateLatencies(tasks, trials int, factor float64) (s estimator.Samples, totals []estimator.Pair) {
	sizes, noise := rand.New(rand.NewPCG(1, 1)), rand.New(rand.NewPCG(2, math.Float64bits(factor)))
	for range tasks {
		size, start, sum := sizes.NormFloat64(), len(s.Values), 0.0
		for range trials {
			v := factor * math.Exp(size+noise.NormFloat64()/2)
			s.Values, sum = append(s.Values, v), sum+v
		}
		slices.Sort(s.Values[start:])
		s.Ends, totals = append(s.Ends, len(s.Values)), append(totals, estimator.Pair{Y: sum, X: float64(trials), Count: 1})
	}
	return s, totals
}

func BenchmarkIntervals(b *testing.B) {
	for _, size := range [][2]int{{40, 5}, {10_000, 50}, {1_000_000, 1}, {1, 1_000_000}} {
		base, baseTotals := generateLatencies(size[0], size[1], 1)
		candidate, candidateTotals := generateLatencies(size[0], size[1], 1.1)
		run := func(name string, work func()) {
			b.Run(fmt.Sprintf("%s/%dx%d", name, size[0], size[1]), func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					work()
				}
			})
		}
		run("Quantiles", func() { estimator.ComputeQuantiles(base, 0.5, 0.95, 0.99) })
		run("QuantileDifferences", func() { estimator.ComputeQuantileDifferences(base, candidate, 0.5, 0.95, 0.99) })
		run("RatioDifference", func() { estimator.ComputeRatioDifference(baseTotals, candidateTotals) })
		run("Bootstrap", func() { estimator.BootstrapRatio(slices.Clone(baseTotals)) })
	}
}

// BenchmarkMatch pairs two shuffled paths of one tool, where no arguments have the same bytes.
func BenchmarkMatch(b *testing.B) {
	for _, calls := range []int{10, 1000, 100_000} {
		expected, made := make([]evidence.ExpectedCall, calls), make([]evidence.ToolCall, calls)
		for i, j := range rand.New(rand.NewPCG(3, 3)).Perm(calls) {
			expected[i] = evidence.ExpectedCall{Name: "refund", Args: json.RawMessage(fmt.Sprintf(`{"shop":%d,"amount":%d}`, i%7, i))}
			made[i] = evidence.ToolCall{Name: "refund", Args: json.RawMessage(fmt.Sprintf(`{"amount":%d.001,"shop":%d,"note":"x"}`, j, j%7))}
		}
		b.Run(fmt.Sprint(calls), func(b *testing.B) {
			m := trajectory.NewMatcher(trajectory.Options{
				Args: trajectory.Subset, Tools: map[string]trajectory.Tool{"refund": {Tolerance: map[string]float64{"amount": 10}}},
			})
			for b.Loop() {
				if got := m.Match(expected, made); got.Matched != calls {
					b.Fatalf("matched %d", got.Matched)
				}
			}
		})
	}
}
