package stats_test

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/evigate/evigate/internal/stats/estimator"
	"github.com/evigate/evigate/stats"
)

// difficulties are distributions of a task's pass probability with a specified mean.
var difficulties = map[string]func(r *rand.Rand, mean float64) float64{
	"alike":          func(_ *rand.Rand, mean float64) float64 { return mean },
	"spread":         func(r *rand.Rand, mean float64) float64 { return math.Pow(r.Float64(), 1/mean-1) },
	"all or nothing": func(r *rand.Rand, mean float64) float64 { return drawPasses(r, 1, mean) },
	"a few broken": func(r *rand.Rand, mean float64) float64 {
		working := (1 + mean) / 2
		return drawPasses(r, 1, working) * mean / working
	},
}

func drawPasses(r *rand.Rand, trials int, p float64) (count float64) {
	for range trials {
		if r.Float64() < p {
			count++
		}
	}
	return count
}

func TestMeanIntervalHasNominalCoverage(t *testing.T) {
	const samples = 4000
	worst, normalWorst, lowErrors, cells := 1.0, 1.0, 0, 0
	for name, difficulty := range difficulties {
		r := rand.New(rand.NewPCG(4, 4))
		for _, size := range [][2]int{{5, 1}, {5, 5}, {20, 3}, {40, 1}, {40, 5}, {200, 3}} {
			for _, mean := range []float64{0.5, 0.8, 0.95} {
				low, high, normal := 0, 0, 0
				for range samples {
					scores, pairs := make([]stats.Score, size[1]+1), make([]estimator.Pair, size[1]+1)
					for range size[0] {
						c := drawPasses(r, size[1], difficulty(r, mean))
						s := stats.Score{c / float64(size[1]), scores[int(c)].Count + 1}
						scores[int(c)], pairs[int(c)] = s, estimator.Pair{Y: s.Value, X: 1, Count: s.Count}
					}
					if i := stats.ComputeMean(scores); i.Lower > mean {
						low++
					} else if i.Upper < mean {
						high++
					}
					if i := estimator.ComputeNormalInterval(pairs); i.Lower <= mean && mean <= i.Upper {
						normal++
					}
				}
				// 100 errors are expected for each bound; 130 is three standard errors more.
				if low > 130 || high > 130 {
					t.Errorf("%s, %v at %v: the bounds missed %d and %d times in %d", name, size, mean, low, high, samples)
				}
				worst, normalWorst = min(worst, 1-float64(low+high)/samples), min(normalWorst, float64(normal)/samples)
				lowErrors, cells = lowErrors+low, cells+1
			}
		}
	}
	t.Logf("%d cells: worst coverage %.3f (normal %.3f), mean lower-end error %.4f", cells, worst, normalWorst, float64(lowErrors)/float64(cells*samples))
	if worst < 0.94 { // three standard errors under 95%
		t.Errorf("worst coverage %v", worst)
	}
}

func TestPlannedTaskCountHas80PercentPower(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 5))
	for _, c := range [][2]float64{{0.9, 0.8}, {0.6, 0.5}, {0.97, 0.9}, {0.7, 0.8}} {
		rate, threshold := c[0], c[1]
		tasks, resolved := stats.ComputeTasksForThreshold([]stats.ScoreFrequency{{0, 1 - rate}, {1, rate}}, threshold), 0.0
		for range 2000 {
			if i := stats.Binomial(int(drawPasses(r, tasks, rate)), tasks); i.Lower >= threshold || i.Upper < threshold {
				resolved += 1.0 / 2000
			}
		}
		t.Logf("rate %v, threshold %v: %d tasks have power %.2f", rate, threshold, tasks, resolved)
		if resolved < 0.7 || resolved > 0.9 {
			t.Errorf("rate %v, threshold %v: %d tasks have power %.2f", rate, threshold, tasks, resolved)
		}
	}
}
