package stats_test

import (
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/evigate/evigate/internal/stats/estimator"
	"github.com/evigate/evigate/stats"
)

func TestKnownAnswers(t *testing.T) {
	inf, nan := math.Inf(1), math.NaN()
	refunds := []estimator.Pair{{Y: 1, X: 1, Count: 30}, {Y: 0.6, X: 1, Count: 10}}
	for name, c := range map[string]struct{ got, expected stats.Interval }{
		"mean":            {stats.ComputeMean([]stats.Score{{1, 30}, {0.6, 10}}), stats.Interval{0.9, 0.803, 0.949}},
		"normal":          {estimator.ComputeNormalInterval(refunds), stats.Interval{0.9, 0.846, 0.954}},
		"normal, 1 task":  {estimator.ComputeNormalInterval([]estimator.Pair{{Y: 1, X: 2, Count: 1}}), stats.Interval{0.5, -inf, inf}},
		"bootstrap":       {estimator.BootstrapRatio(refunds), stats.Interval{0.9, 0.84, 0.95}},
		"wilson":          {stats.ComputeWilsonInterval(0.9, 50), stats.Interval{0.9, 0.786, 0.957}},
		"Clopper-Pearson": {stats.Binomial(1, 5), stats.Interval{0.2, 0.005, 0.716}},
		"no discordance":  {stats.ComputePairedMean([]stats.Score{{0, 40}}), stats.Interval{0, -0.088, 0.088}},
		"no tasks":        {stats.ComputeMean([]stats.Score{{1, 0}}), stats.Interval{nan, nan, nan}},
		"no success":      {estimator.ComputeCostPerUnit([]estimator.Pair{{Y: 2, X: 0, Count: 10}}, 5), stats.Interval{nan, 0, inf}},
		"five pairs":      {estimator.ComputeRatioDifference(slices.Repeat([]estimator.Pair{{Y: 1, X: 1, Count: 1}}, 5), slices.Repeat([]estimator.Pair{{Y: 9, X: 1, Count: 1}}, 5)), stats.Interval{8, -inf, inf}},
		"six pairs":       {estimator.ComputeRatioDifference(slices.Repeat([]estimator.Pair{{Y: 1, X: 1, Count: 1}}, 6), slices.Repeat([]estimator.Pair{{Y: 9, X: 1, Count: 1}}, 6)), stats.Interval{8, 8, 8}},
	} {
		isApproximatelyEqual := func(a, b float64) bool { return a == b || math.Abs(a-b) < 6e-4 || math.IsNaN(a) && math.IsNaN(b) }
		if !isApproximatelyEqual(c.got.Estimate, c.expected.Estimate) || !isApproximatelyEqual(c.got.Lower, c.expected.Lower) || !isApproximatelyEqual(c.got.Upper, c.expected.Upper) {
			t.Errorf("%s: got %v, expected %v", name, c.got, c.expected)
		}
	}
	if got := stats.PassHatK(4, 2, 2); !isClose(got, 1.0/6) {
		t.Errorf("pass^2 of 2 in 4 is %v", got)
	}
	for threshold, expected := range map[float64]int{0.8: 17, 0.9: 36, 0.95: 72, 1: 0} {
		if got := stats.SearchTaskCount([]stats.ScoreFrequency{{1, 1}}, func(i stats.Interval, _ int) bool { return i.Lower >= threshold }); got != expected {
			t.Errorf("a perfect suite needs %d tasks to clear %v, expected %d", got, threshold, expected)
		}
	}
}

// Stopping early relies on this.
func TestBoundsAreMonotonicInPasses(t *testing.T) {
	r := rand.New(rand.NewPCG(2, 2))
	for range 3000 {
		scores := []stats.Score{{float64(r.IntN(5)) / 5, 1}}
		for passes := range 6 {
			scores = append(scores, stats.Score{float64(passes) / 5, r.IntN(2) * r.IntN(30)})
		}
		before := stats.ComputeMean(slices.Clone(scores))
		scores[0].Value += 0.2
		if after := stats.ComputeMean(scores); after.Lower < before.Lower-1e-12 || after.Upper < before.Upper-1e-12 {
			t.Fatalf("%v fell to %v on %v", before, after, scores)
		}
	}
}

func TestPassAtLeastMatchesEnumeration(t *testing.T) {
	const n = 7
	for c := range n + 1 {
		for k := 1; k <= n; k++ {
			for m := 1; m <= k; m++ {
				var draws, passingDraws float64
				for draw := range uint(1 << n) { // the lowest c bits are the passes
					if bits.OnesCount(draw) == k {
						draws++
						if bits.OnesCount(draw&(1<<c-1)) >= m {
							passingDraws++
						}
					}
				}
				if got := stats.PassAtLeast(n, c, k, m); !isClose(got, passingDraws/draws) {
					t.Errorf("%d of %d from %d passes: got %v, expected %v", m, k, c, got, passingDraws/draws)
				}
			}
		}
	}
}
