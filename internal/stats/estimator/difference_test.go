package estimator

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/evigate/evigate/stats"
)

func drawPasses(r *rand.Rand, trials int, p float64) (count float64) {
	for range trials {
		if r.Float64() < p {
			count++
		}
	}
	return count
}

// simulateAgent draws skewed costs for tasks of the given sizes, as totals and as single values.
func simulateAgent(r *rand.Rand, sizes []float64, trials int, noise, factor float64) (perSuccess, perTrial []Pair, s Samples) {
	var tasks [][]float64
	for _, size := range sizes {
		values, sum := make([]float64, trials), 0.0
		for i := range values {
			values[i] = factor * size * math.Exp(noise*r.NormFloat64())
			sum += values[i]
		}
		tasks = append(tasks, values)
		perSuccess, perTrial = append(perSuccess, Pair{sum, drawPasses(r, trials, 0.85), 1}), append(perTrial, Pair{sum, float64(trials), 1})
	}
	return perSuccess, perTrial, newSamples(tasks)
}

// measureRejectionRates returns how often the differences in cost per success, cost per trial, p50 and p95
// exclude zero.
func measureRejectionRates(tasks, trials, samples int, spread, noise, factor float64) []float64 {
	r := rand.New(rand.NewPCG(uint64(tasks), uint64(trials)))
	shares := make([]float64, 4)
	for range samples {
		sizes := make([]float64, tasks)
		for i := range sizes {
			sizes[i] = math.Exp(spread * r.NormFloat64())
		}
		bSuccess, bTrial, b := simulateAgent(r, sizes, trials, noise, 1)
		cSuccess, cTrial, c := simulateAgent(r, sizes, trials, noise, factor)
		costs := []stats.Interval{ComputeRatioDifference(bSuccess, cSuccess), ComputeRatioDifference(bTrial, cTrial)}
		_, quantiles := ComputeQuantileDifferences(b, c, 0.5, 0.95)
		for i, d := range append(costs, quantiles...) {
			if d.Lower > 0 || d.Upper < 0 {
				shares[i] += 1 / float64(samples)
			}
		}
	}
	return shares
}

func TestFalsePositiveRateIsBelowFivePercent(t *testing.T) {
	if testing.Short() {
		t.Skip("slow simulation")
	}
	for _, size := range [][2]int{{2, 5}, {5, 1}, {6, 1}, {7, 5}, {10, 1}, {10, 5}, {40, 3}} {
		for _, skew := range []float64{0.2, 1.5} {
			t.Run(fmt.Sprint(size, skew), func(t *testing.T) {
				t.Parallel()
				shares := measureRejectionRates(size[0], size[1], 500, skew, skew, 1)
				t.Logf("%.3f", shares)
				if slices.Max(shares) > 0.05 {
					t.Errorf("rejected in %.3f of runs", shares)
				}
			})
		}
	}
}

func TestDoubledCostIsDetected(t *testing.T) {
	shares := measureRejectionRates(40, 5, 50, 1, 0.3, 2)
	t.Logf("%.2f", shares)
	if slices.Min(shares) < 0.8 {
		t.Errorf("detected in %.2f of runs", shares)
	}
}
