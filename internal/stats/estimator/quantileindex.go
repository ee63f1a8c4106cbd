package estimator

import (
	"slices"

	"github.com/evigate/evigate/internal/stats/numeric"
)

// quantileIndex finds a quantile under any weighting of task groups without scanning every value. It stores
// the sorted values and, every stride entries, each group's cumulative weight.
type quantileIndex struct {
	entries     []indexEntry
	stride      int
	checkpoints [][]float64 // checkpoints[i][g] is the weight of group g in entries[:i*stride]
	sizes       []float64   // tasks in each group
}

// indexEntry is one value of a task that has count values.
type indexEntry struct {
	value        float64
	group, count int32
}

// ListNonEmptyTasks lists the tasks that have values on every side.
func ListNonEmptyTasks(sides ...Samples) []int {
	tasks := make([]int, 0, len(sides[0].Ends))
	for i := range sides[0].Ends {
		if !slices.ContainsFunc(sides, func(s Samples) bool { return len(s.GetTaskValues(i)) == 0 }) {
			tasks = append(tasks, i)
		}
	}
	return tasks
}

// newQuantileIndex indexes the values of the listed tasks, which must be non-empty.
func newQuantileIndex(s Samples, tasks []int) *quantileIndex {
	groups, next := assignGroups(len(tasks))
	p := &quantileIndex{entries: make([]indexEntry, 0, len(s.Values)), stride: max(2*groups, 64), sizes: make([]float64, groups)}
	for _, i := range tasks {
		group, values := next(), s.GetTaskValues(i)
		p.sizes[group]++
		for _, v := range values {
			p.entries = append(p.entries, indexEntry{v, int32(group), int32(len(values))})
		}
	}
	numeric.SortBy(p.entries, func(e *indexEntry) float64 { return e.value })
	shares := make([]float64, groups)
	for i, e := range p.entries {
		if i%p.stride == 0 {
			p.checkpoints = append(p.checkpoints, slices.Clone(shares))
		}
		shares[e.group] += 1 / float64(e.count)
	}
	return p
}

// newUnitWeights returns the draw counts of the original sample.
func (p *quantileIndex) newUnitWeights() []float64 { return slices.Repeat([]float64{1}, len(p.sizes)) }

func (p *quantileIndex) findQuantile(drawCounts []float64, q float64) float64 {
	target := (q - quantileTolerance) * numeric.ComputeDotProduct(drawCounts, p.sizes)
	// The search starts at the unweighted quantile, which is usually within one checkpoint of the result.
	start := min(int(q*float64(len(p.entries)))/p.stride, len(p.checkpoints)-1)
	checkpoint, sum := 0, 0.0 // the last checkpoint known to be below target, and its weight
	for end, probe := len(p.checkpoints), start; end-checkpoint > 1; {
		if probe <= checkpoint || probe >= end {
			probe = (checkpoint + end) / 2
		}
		share, step := numeric.ComputeDotProduct(drawCounts, p.checkpoints[probe]), max(probe-start, start-probe, 1)
		if share < target {
			checkpoint, sum, probe = probe, share, probe+step
		} else {
			end, probe = probe, probe-step
		}
	}
	for _, e := range p.entries[checkpoint*p.stride:] {
		sum += drawCounts[e.group] / float64(e.count)
		if sum >= target {
			return e.value
		}
	}
	return p.entries[len(p.entries)-1].value
}

// resampleQuantiles returns, for each of qs, that quantile of every resample. Indexes with equal task counts
// use the same resamples.
func (p *quantileIndex) resampleQuantiles(qs []float64) [][]float64 {
	values := make([][]float64, len(qs))
	forEachResample(len(p.sizes), func(drawCounts []float64) {
		for i, q := range qs {
			values[i] = append(values[i], p.findQuantile(drawCounts, q))
		}
	})
	return values
}

// addSharesBelow adds to each group its share of values below limit, times sign. A value at the
// limit counts half.
func (p *quantileIndex) addSharesBelow(shares []float64, limit, sign float64) {
	for _, e := range p.entries {
		switch {
		case e.value < limit:
			shares[e.group] += sign / float64(e.count)
		case e.value == limit:
			shares[e.group] += sign / float64(2*e.count)
		default:
			return
		}
	}
}
