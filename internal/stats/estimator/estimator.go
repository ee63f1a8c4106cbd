// Package estimator computes estimates and 95% intervals for ratios, quantiles, their paired
// differences, and rater agreement. It follows the conventions of package stats.
package estimator

import (
	"math"

	"github.com/evigate/evigate/internal/stats/numeric"
	"github.com/evigate/evigate/stats"
)

// Pair represents Count tasks that have the same numerator Y and denominator X.
type Pair struct {
	Y, X  float64
	Count int
}

// sortAndMergePairs returns the distinct pairs ordered by X and Y, so that sums depend neither on the order of
// tasks nor on their grouping. It reorders tasks.
func sortAndMergePairs(tasks []Pair) []Pair {
	numeric.SortBy(tasks, func(p *Pair) float64 { return p.X })
	for start, end := 0, 1; start < len(tasks); end++ {
		if end == len(tasks) || tasks[end].X != tasks[start].X {
			numeric.SortBy(tasks[start:end], func(p *Pair) float64 { return p.Y })
			start = end
		}
	}
	out := make([]Pair, 0, numeric.CountDistinct(tasks, func(a, b Pair) bool { return a.X == b.X && a.Y == b.Y }))
	for _, p := range tasks {
		switch last := len(out) - 1; {
		case p.Count <= 0:
		case last >= 0 && out[last].X == p.X && out[last].Y == p.Y:
			out[last].Count += p.Count
		default:
			out = append(out, p)
		}
	}
	return out
}

// sumPairs returns the totals of Y, X and Count.
func sumPairs(tasks []Pair) Pair {
	var sum Pair
	for _, p := range tasks {
		sum.Y += p.Y * float64(p.Count)
		sum.X += p.X * float64(p.Count)
		sum.Count += p.Count
	}
	return sum
}

func newInterval(estimate, lower, upper float64) stats.Interval {
	return stats.Interval{Estimate: estimate, Lower: lower, Upper: upper}
}

func newUnavailableInterval() stats.Interval { return newInterval(math.NaN(), math.NaN(), math.NaN()) }

func newUnboundedInterval(estimate float64) stats.Interval {
	return newInterval(estimate, math.Inf(-1), math.Inf(1))
}
