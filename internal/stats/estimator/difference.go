package estimator

import (
	"cmp"
	"math"
	"slices"
	"sync"

	"github.com/evigate/evigate/internal/stats/numeric"
	"github.com/evigate/evigate/stats"
)

// MinPairedTasks is the minimum number of shared tasks that bounds a difference in cost or in a quantile. With
// five, one of two identical agents costs more on every task with probability 6%.
const MinPairedTasks = 6

// ComputeRatioDifference returns the candidate's ΣY/ΣX minus the baseline's, with a seeded bootstrap over
// paired tasks. Entry i is one task on both sides, in an order that does not depend on the order of
// the input, and has Count 1.
//
// The interval excludes zero only if a sign-flip test is significant, so the false positive rate is below 5%
// for any task count and skewness.
func ComputeRatioDifference(base, candidate []Pair) stats.Interval {
	b, c := sumPairs(base), sumPairs(candidate)
	if b.X == 0 || c.X == 0 {
		return newUnavailableInterval()
	}
	estimate := c.Y/c.X - b.Y/b.X
	if b.Count < MinPairedTasks {
		return newUnboundedInterval(estimate)
	}
	before, after := groupPairs(base), groupPairs(candidate)
	groups := len(before.x)
	values := make([]float64, 0, resampleCount)
	forEachResample(groups, func(drawCounts []float64) {
		values = append(values, after.computeRatio(drawCounts)-before.computeRatio(drawCounts))
	})
	return includeZeroUnless(computePercentileInterval(estimate, values, computeExpandedTail(groups)), func() bool {
		pooled := (b.Y + c.Y) / (b.X + c.X)
		if math.Abs(estimate) <= 1e-12*pooled {
			return false // the difference is rounding error
		}
		residuals := make([]float64, groups)
		for g := range residuals {
			residuals[g] = (after.y[g] - before.y[g]) - pooled*(after.x[g]-before.x[g])
		}
		return isSignFlipSignificant(residuals)
	})
}

// ComputeQuantileDifferences is [ComputeRatioDifference] for the estimates of [ComputeQuantiles]. Task i is
// the same on both sides; a task without values on either side is excluded. It also returns the baseline's
// estimates.
func ComputeQuantileDifferences(base, candidate Samples, qs ...float64) (baseline []float64, out []stats.Interval) {
	tasks := ListNonEmptyTasks(base, candidate)
	baseline, out = slices.Repeat([]float64{math.NaN()}, len(qs)), slices.Repeat([]stats.Interval{newUnavailableInterval()}, len(qs))
	if len(tasks) == 0 {
		return baseline, out
	}
	var indexes [2]*quantileIndex
	var values [2][][]float64
	var sides sync.WaitGroup
	for side, s := range []Samples{base, candidate} {
		sides.Go(func() {
			indexes[side] = newQuantileIndex(s, tasks)
			values[side] = indexes[side].resampleQuantiles(qs)
		})
	}
	sides.Wait()
	unitWeights := indexes[0].newUnitWeights()
	both := sync.OnceValue(func() *QuantileSearch { return PoolSides(base, candidate, tasks) })
	for i, q := range qs {
		before, after := indexes[0].findQuantile(unitWeights, q), indexes[1].findQuantile(unitWeights, q)
		baseline[i] = before
		if len(tasks) < MinPairedTasks {
			out[i] = newUnboundedInterval(after - before)
			continue
		}
		for r := range resampleCount {
			values[1][i][r] -= values[0][i][r]
		}
		out[i] = includeZeroUnless(computePercentileInterval(after-before, values[1][i], computeExpandedTail(len(unitWeights))), func() bool {
			// Few tasks reach an extreme quantile, so the test also includes the shift of the medians. limit
			// is the pooled quantile, because it must be invariant to swapping a task's sides.
			limit := both().FindQuantile(q)
			shares := make([]float64, len(unitWeights))
			indexes[0].addSharesBelow(shares, limit, 1)
			indexes[1].addSharesBelow(shares, limit, -1)
			return isSignFlipSignificant(shares, sumMedianSigns(base, candidate, tasks))
		})
	}
	return baseline, out
}

// PoolSides returns a search over the listed tasks of both sides, with each side of a task as a separate task.
func PoolSides(base, candidate Samples, tasks []int) *QuantileSearch {
	both := Samples{Values: make([]float64, 0, len(base.Values)+len(candidate.Values)), Ends: make([]int, 0, 2*len(tasks))}
	for _, i := range tasks {
		for _, s := range []Samples{base, candidate} {
			both.Values = append(both.Values, s.GetTaskValues(i)...)
			both.Ends = append(both.Ends, len(both.Values))
		}
	}
	return &QuantileSearch{Samples: both}
}

// sumMedianSigns returns, per group, the number of tasks whose median increased minus the number whose median
// decreased.
func sumMedianSigns(base, candidate Samples, tasks []int) []float64 {
	median := func(sorted []float64) float64 { return sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2] }
	groups, next := assignGroups(len(tasks))
	signs := make([]float64, groups)
	for _, i := range tasks {
		signs[next()] += float64(cmp.Compare(median(candidate.GetTaskValues(i)), median(base.GetTaskValues(i))))
	}
	return signs
}

// computeExpandedTail is the tail that makes a percentile interval on n values as wide as a t interval
// (Hesterberg's expanded percentile interval).
func computeExpandedTail(n int) float64 {
	df := float64(n - 1)
	x := numeric.ComputeBetaQuantile(2*numeric.Tail, df/2, 0.5)
	t := math.Sqrt(df * (1 - x) / x)
	return math.Erfc(t*math.Sqrt(float64(n)/df)/math.Sqrt2) / 2
}

// includeZeroUnless extends i to include zero unless isSignificant returns true.
func includeZeroUnless(i stats.Interval, isSignificant func() bool) stats.Interval {
	if (i.Lower > 0 || i.Upper < 0) && !isSignificant() {
		i.Lower, i.Upper = min(i.Lower, 0), max(i.Upper, 0)
	}
	return i
}

// signFlipLevel is the smallest p-value that six tasks can attain. The margin to 5% covers the Monte Carlo
// error.
const signFlipLevel = 1.0 / 32

// isSignFlipSignificant runs a randomisation test. Under the null hypothesis a task's two sides are
// exchangeable, and swapping them negates its entry in every column. The statistic is the largest standardised
// column sum.
func isSignFlipSignificant(columns ...[]float64) bool {
	n := len(columns[0])
	norms := make([]float64, len(columns))
	for i, c := range columns {
		norms[i] = math.Sqrt(numeric.ComputeDotProduct(c, c))
	}
	signs := make([]float64, n)
	statistic := func(flip func(task int) uint64) float64 {
		for i := range signs {
			signs[i] = 1 - 2*float64(flip(i)&1)
		}
		largest := 0.0
		for i, c := range columns {
			if norms[i] > 0 {
				largest = max(largest, math.Abs(numeric.ComputeDotProduct(signs, c))/norms[i])
			}
		}
		return largest
	}
	observed := statistic(func(int) uint64 { return 0 })
	swaps, exhaustive := resampleCount, n <= 11
	if exhaustive {
		swaps = 1 << n
	}
	random, asLarge := numeric.NewSeededRandom(), 0
	for swap := range swaps {
		flip := func(int) uint64 { return random.Uint64() }
		if exhaustive {
			flip = func(task int) uint64 { return uint64(swap >> task) }
		}
		if statistic(flip) >= observed*(1-1e-9) {
			asLarge++
		}
	}
	return float64(asLarge) <= signFlipLevel*float64(swaps)
}
