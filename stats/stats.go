// Package stats computes confidence intervals, pass^k, agreement between raters and sample sizes.
// It does no I/O.
//
// The task is the sampling unit throughout, so an interval describes similar tasks that were not
// run. Intervals are two-sided at 95% unless documented otherwise. NaN is a value that is
// unavailable, and an infinity is a side that the data cannot bound.
//
// A function of scores returns bit-identical results for any order of them, and may reorder
// its argument.
package stats

import (
	"math"

	"github.com/evigate/evigate/internal/stats/numeric"
)

// Interval is an estimate with its lower and upper bounds.
type Interval struct{ Estimate, Lower, Upper float64 }

// Score represents Count tasks that have the same Value.
type Score struct {
	Value float64
	Count int
}

func newUnavailableInterval() Interval { return Interval{math.NaN(), math.NaN(), math.NaN()} }

// Clamp limits the bounds to low..high, and widens them to include the estimate.
func (i Interval) Clamp(low, high float64) Interval {
	return Interval{i.Estimate, min(max(i.Lower, low), i.Estimate), max(min(i.Upper, high), i.Estimate)}
}

// sortAndMergeScores returns the distinct values in ascending order, so that sums depend neither on the
// order of tasks nor on how the caller grouped them.
func sortAndMergeScores(scores []Score) []Score {
	numeric.SortBy(scores, func(s *Score) float64 { return s.Value })
	out := make([]Score, 0, numeric.CountDistinct(scores, func(a, b Score) bool { return a.Value == b.Value }))
	for _, s := range scores {
		switch last := len(out) - 1; {
		case s.Count <= 0:
		case last >= 0 && out[last].Value == s.Value:
			out[last].Count += s.Count
		default:
			out = append(out, s)
		}
	}
	return out
}
