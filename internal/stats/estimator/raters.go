package estimator

import (
	"maps"
	"math"
	"slices"

	"github.com/evigate/evigate/internal/stats/numeric"
	"github.com/evigate/evigate/stats"
)

// ComputeKrippendorffAlpha returns Krippendorff's alpha for the ratings of each item of each task. Items with
// fewer than two ratings are excluded. If span is 0, ratings are nominal; otherwise they are on an interval
// scale of length span. The result is unavailable if all ratings are equal.
func ComputeKrippendorffAlpha(byTask [][][]float64, span float64) stats.Interval {
	tasks := make([]Pair, len(byTask))
	pooled, n := map[float64]float64{}, 0.0
	for t, items := range byTask {
		tasks[t].Count = 1
		for _, ratings := range items {
			if len(ratings) < 2 {
				continue
			}
			counts := map[float64]float64{}
			for _, r := range ratings {
				counts[r]++
				pooled[r]++
			}
			x := float64(len(ratings))
			n += x
			tasks[t].Y += sumPairDistances(counts, span) / (x - 1)
			tasks[t].X += x
		}
	}
	if len(pooled) < 2 {
		return newUnavailableInterval()
	}
	chance := sumPairDistances(pooled, span) / (n * (n - 1))
	observed := ComputeRatio(tasks)
	return newInterval(1-observed.Estimate/chance, 1-observed.Upper/chance, 1-observed.Lower/chance).Clamp(-1, 1)
}

// sumPairDistances sums the distances of all ordered pairs of ratings, given how often each occurs.
func sumPairDistances(counts map[float64]float64, span float64) float64 {
	values, same := make([]numeric.Weighted, 0, len(counts)), 0.0
	for _, rating := range slices.Sorted(maps.Keys(counts)) {
		values = append(values, numeric.Weighted{Value: rating, Weight: counts[rating]})
		same += counts[rating] * counts[rating]
	}
	m := numeric.ComputeMoments(values)
	if span == 0 {
		return m.N*m.N - same
	}
	return 2 * m.N * m.N * m.Second / (span * span)
}

// CorrectPassRate returns the Rogan–Gladen pass rate: judged, corrected for a judge with sensitivity s and
// false-pass rate f, and widened by their uncertainty. It is unavailable if the judge is no better than
// chance, if the human labels have only one class, or if no true rate is consistent with judged.
func CorrectPassRate(judged, s, f stats.Interval) stats.Interval {
	if !(s.Estimate > f.Estimate) || math.IsNaN(judged.Estimate) {
		return newUnavailableInterval()
	}
	// excess is the distance of judged beyond the range that the true rate theta allows. It is concave on each
	// side, so the rejected values of theta on one side form a single range.
	excess := func(theta, side float64) float64 {
		residual := judged.Estimate - theta*s.Estimate - (1-theta)*f.Estimate
		if side > 0 {
			return residual - computeNorm(judged.Estimate-judged.Lower, theta*(s.Upper-s.Estimate), (1-theta)*(f.Upper-f.Estimate))
		}
		return -residual - computeNorm(judged.Upper-judged.Estimate, theta*(s.Estimate-s.Lower), (1-theta)*(f.Estimate-f.Lower))
	}
	isAccepted := func(theta float64) bool { return excess(theta, 1) <= 0 && excess(theta, -1) <= 0 }
	estimate := numeric.Clamp((judged.Estimate-f.Estimate)/(s.Estimate-f.Estimate), 0, 1)
	inside := estimate
	if !isAccepted(inside) {
		inside = 1 - estimate
		if !isAccepted(inside) {
			return newUnavailableInterval()
		}
	}
	findBoundary := func(outside float64) float64 {
		if isAccepted(outside) {
			return outside
		}
		in := inside
		for range 60 {
			if mid := (in + outside) / 2; isAccepted(mid) {
				in = mid
			} else {
				outside = mid
			}
		}
		return in
	}
	return newInterval(estimate, findBoundary(0), findBoundary(1)).Clamp(0, 1)
}

func computeNorm(a, b, c float64) float64 { return math.Sqrt(a*a + b*b + c*c) }
