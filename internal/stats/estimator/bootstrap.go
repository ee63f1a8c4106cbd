package estimator

import (
	"math"
	"slices"

	"github.com/evigate/evigate/internal/stats/numeric"
	"github.com/evigate/evigate/stats"
)

const (
	resampleCount = 2000
	// maxGroups bounds the cost of a resample. More tasks are randomly assigned to maxGroups groups and the
	// groups are resampled, which estimates the same variance.
	maxGroups = 1000
)

// assignGroups returns the group count for tasks, and an iterator over the group of each task. Group sizes
// differ by at most one.
func assignGroups(tasks int) (groups int, next func() int) {
	groups = min(tasks, maxGroups)
	order := make([]int32, tasks)
	for i := range order {
		order[i] = int32(i % groups)
	}
	if tasks > groups {
		numeric.NewSeededRandom().Shuffle(tasks, func(i, j int) { order[i], order[j] = order[j], order[i] })
	}
	return groups, func() int {
		group := order[0]
		order = order[1:]
		return int(group)
	}
}

// forEachResample calls use once per resample, with the number of times that each group was drawn.
func forEachResample(groups int, use func(drawCounts []float64)) {
	random := numeric.NewSeededRandom()
	drawCounts := make([]float64, groups)
	for range resampleCount {
		clear(drawCounts)
		for range groups {
			drawCounts[random.IntN(groups)]++
		}
		use(drawCounts)
	}
}

// computePercentileInterval trims the fraction tail from each side of values. A NaN counts toward both tails.
func computePercentileInterval(estimate float64, values []float64, tail float64) stats.Interval {
	cut := max(int(tail*float64(len(values)+1))-1, 0)
	before := len(values)
	values = slices.DeleteFunc(values, math.IsNaN)
	cut -= before - len(values)
	if cut < 0 {
		return newUnboundedInterval(estimate)
	}
	slices.Sort(values)
	return newInterval(estimate, values[cut], values[len(values)-1-cut]).Clamp(math.Inf(-1), math.Inf(1))
}

// groupTotals is the numerator and denominator of each group of tasks.
type groupTotals struct{ y, x []float64 }

func groupPairs(tasks []Pair) groupTotals {
	groups, next := assignGroups(sumPairs(tasks).Count)
	g := groupTotals{make([]float64, groups), make([]float64, groups)}
	for _, p := range tasks {
		for range p.Count {
			i := next()
			g.y[i] += p.Y
			g.x[i] += p.X
		}
	}
	return g
}

func (g groupTotals) computeRatio(drawCounts []float64) float64 {
	return numeric.ComputeDotProduct(drawCounts, g.y) / numeric.ComputeDotProduct(drawCounts, g.x)
}

// BootstrapRatio returns the seeded percentile bootstrap of ΣY/ΣX over tasks. It has zero width if all tasks
// are equal.
func BootstrapRatio(tasks []Pair) stats.Interval {
	tasks = slices.DeleteFunc(sortAndMergePairs(tasks), func(p Pair) bool { return p.X == 0 && p.Y == 0 })
	sum := sumPairs(tasks)
	if sum.X == 0 {
		return newUnavailableInterval()
	}
	g := groupPairs(tasks)
	values := make([]float64, 0, resampleCount)
	forEachResample(len(g.x), func(drawCounts []float64) { values = append(values, g.computeRatio(drawCounts)) })
	return computePercentileInterval(sum.Y/sum.X, values, numeric.Tail)
}

// BootstrapQuantiles returns the seeded percentile bootstrap, over tasks, of the estimates of
// [ComputeQuantiles].
func BootstrapQuantiles(s Samples, qs ...float64) []stats.Interval {
	tasks, out := ListNonEmptyTasks(s), slices.Repeat([]stats.Interval{newUnavailableInterval()}, len(qs))
	if len(tasks) == 0 {
		return out
	}
	p := newQuantileIndex(s, tasks)
	for i, values := range p.resampleQuantiles(qs) {
		out[i] = computePercentileInterval(p.findQuantile(p.newUnitWeights(), qs[i]), values, numeric.Tail)
	}
	return out
}
