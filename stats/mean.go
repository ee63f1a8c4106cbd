package stats

import (
	"math"

	"github.com/evigate/evigate/internal/stats/numeric"
)

// computeBoundedMean returns the interval for the mean of values in low..high, with error probability tail for
// each bound. Each bound adds one pseudo-observation at its extreme, which represents unsampled tasks.
func computeBoundedMean(values []numeric.Weighted, low, high, tail float64) Interval {
	if len(values) == 0 {
		return newUnavailableInterval()
	}
	side := make([]numeric.Weighted, len(values)+1)
	side[0] = numeric.Weighted{Value: 0, Weight: 1}
	for i, v := range values {
		side[i+1] = numeric.Weighted{Value: v.Value - low, Weight: v.Weight}
	}
	lower := low + numeric.ComputeMoments(side).ComputeLowerBound(tail)
	for i, v := range values {
		side[i+1].Value = high - v.Value
	}
	upper := high - numeric.ComputeMoments(side).ComputeLowerBound(tail)
	estimate := numeric.ComputeMoments(values).Mean
	if len(values) == 1 {
		estimate = values[0].Value
	}
	return Interval{estimate, lower, upper}.Clamp(low, high)
}

func convertScores(scores []Score) []numeric.Weighted {
	scores = sortAndMergeScores(scores)
	values := make([]numeric.Weighted, len(scores))
	for i, s := range scores {
		values[i] = numeric.Weighted{Value: s.Value, Weight: float64(s.Count)}
	}
	return values
}

// ComputeMean returns the mean of per-task scores in 0..1. If all scores are 0 or 1, its interval equals
// Clopper–Pearson.
func ComputeMean(scores []Score) Interval {
	return computeBoundedMean(convertScores(scores), 0, 1, numeric.Tail)
}

// Binomial returns the Clopper–Pearson interval for x passes in n independent tasks.
func Binomial(x, n int) Interval { return ComputeMean([]Score{{0, n - x}, {1, x}}) }

// ComputePairedMean returns the mean of per-task differences in −1..1, candidate minus baseline.
func ComputePairedMean(differences []Score) Interval {
	return computeBoundedMean(convertScores(differences), -1, 1, numeric.Tail)
}

// ZeroUpper returns the one-sided 95% upper bound on the rate of an event that did not occur in n independent
// results.
func ZeroUpper(n int) float64 {
	if n <= 0 {
		return math.NaN()
	}
	return -math.Expm1(math.Log(0.05) / float64(n))
}

// ComputeWilsonInterval returns the score interval for a proportion p of n independent results. It is too narrow if n counts
// repeated trials of the same tasks.
func ComputeWilsonInterval(p, n float64) Interval {
	if !(n > 0) || math.IsNaN(p) {
		return newUnavailableInterval()
	}
	const z2 = numeric.Z95 * numeric.Z95
	centre := (p + z2/(2*n)) / (1 + z2/n)
	half := numeric.Z95 * math.Sqrt(p*(1-p)/n+z2/(4*n*n)) / (1 + z2/n)
	return Interval{p, centre - half, centre + half}.Clamp(0, 1)
}
