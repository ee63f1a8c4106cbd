package estimator

import (
	"math"
	"slices"

	"github.com/evigate/evigate/internal/stats/numeric"
	"github.com/evigate/evigate/stats"
)

// ComputeRatio returns ΣY/ΣX for tasks with Y ≤ X, such as verified effects over attempted effects. Tasks with
// X = 0 are excluded. Unequal X widen the interval, because an unsampled task may be as large as the largest
// sampled one.
func ComputeRatio(tasks []Pair) stats.Interval {
	tasks = slices.DeleteFunc(sortAndMergePairs(tasks), func(p Pair) bool { return p.X <= 0 })
	if len(tasks) == 0 {
		return newUnavailableInterval()
	}
	sum, largest := sumPairs(tasks), tasks[len(tasks)-1].X
	lower := computeRatioLowerBound(tasks, largest)
	for i, p := range tasks {
		tasks[i].Y = p.X - p.Y
	}
	return newInterval(sum.Y/sum.X, lower, 1-computeRatioLowerBound(tasks, largest)).Clamp(0, 1)
}

// ComputeCostPerUnit returns ΣY/ΣX, where Y is a task's cost and X its successes or trials. maxUnits is the
// largest possible X: the maximum trial count of a task. If ΣX = 0, the estimate is NaN and the bounds are 0
// and infinity.
func ComputeCostPerUnit(tasks []Pair, maxUnits float64) stats.Interval {
	tasks = sortAndMergePairs(tasks)
	sum := sumPairs(tasks)
	switch {
	case sum.Count == 0:
		return newUnavailableInterval()
	case sum.X == 0:
		return newInterval(math.NaN(), 0, math.Inf(1))
	case sum.Y == 0:
		return stats.Interval{}
	}
	lower := computeRatioLowerBound(tasks, max(maxUnits, tasks[len(tasks)-1].X))
	maxCost := 0.0
	for i, p := range tasks {
		maxCost = max(maxCost, p.Y)
		tasks[i].Y, tasks[i].X = p.X, p.Y
	}
	return newInterval(sum.Y/sum.X, lower, 1/computeRatioLowerBound(tasks, maxCost)).Clamp(0, math.Inf(1))
}

// computeRatioLowerBound bounds ΣY/ΣX from below: it adds a pseudo-task with Y = 0 and X = worst, and bounds
// the mean of the linearised residuals.
func computeRatioLowerBound(tasks []Pair, worst float64) float64 {
	sum := sumPairs(tasks)
	r := sum.Y / (sum.X + worst)
	meanX := (sum.X + worst) / float64(sum.Count+1)
	if r == 0 {
		return 0
	}
	// Residuals are relative to r, so that their cubes neither overflow nor underflow.
	residuals := make([]numeric.Weighted, 0, len(tasks)+1)
	residuals = append(residuals, numeric.Weighted{Value: -worst / meanX, Weight: 1})
	for _, p := range tasks {
		residuals = append(residuals, numeric.Weighted{Value: (p.Y/r - p.X) / meanX, Weight: float64(p.Count)})
	}
	return max(0, r*(1+numeric.ComputeMoments(residuals).ComputeLowerBound(numeric.Tail)))
}

// ComputeNormalInterval returns ΣY/ΣX ± 1.96 standard errors across tasks; with X = 1 that is the mean. The
// interval is not clamped, has zero width if all tasks are equal, and is unbounded for one task.
func ComputeNormalInterval(tasks []Pair) stats.Interval {
	tasks = sortAndMergePairs(tasks)
	sum := sumPairs(tasks)
	if sum.X == 0 {
		return newUnavailableInterval()
	}
	r, n := sum.Y/sum.X, float64(sum.Count)
	if sum.Count < 2 {
		return newUnboundedInterval(r)
	}
	squares := 0.0
	for _, p := range tasks {
		d := p.Y - r*p.X
		squares += float64(p.Count) * d * d
	}
	half := numeric.Z95 * math.Sqrt(squares*n/(n-1)) / sum.X
	return newInterval(r, r-half, r+half)
}
