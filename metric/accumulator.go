package metric

import (
	"cmp"
	"math"
	"slices"

	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/stats/estimator"
	"github.com/evigate/evigate/stats"
)

// accumulator sums the measurements of one metric over tasks.
type accumulator struct {
	catalog.Binding
	// Consecutive tasks often have equal measurements. Those are only counted until [accumulator.flush].
	last         catalog.Measurement
	repeatCount  int
	missingCount int

	total        catalog.Measurement
	compensation float64 // the rounding error of total.Y
	taskCount    int
	histogram    histogram
}

// add adds tasks tasks that each have the measurement p.
func (a *accumulator) add(p catalog.Measurement, missingCount int, tasks int) {
	if p != a.last {
		a.flush()
		a.last = p
	}
	a.repeatCount += tasks
	a.missingCount += missingCount * tasks
}

func (a *accumulator) addTotal(p catalog.Measurement) {
	// Kahan summation keeps the sum of a million costs exact to the cent.
	y := p.Y + a.compensation
	sum := a.total.Y + y
	a.compensation = y - (sum - a.total.Y)
	a.total = catalog.Measurement{Y: sum, X: a.total.X + p.X, Covered: a.total.Covered + p.Covered, Eligible: a.total.Eligible + p.Eligible}
}

// merge adds the tasks of another accumulator of the same metric.
func (a *accumulator) merge(other *accumulator) {
	other.flush()
	a.addTotal(other.total)
	a.missingCount, a.taskCount = a.missingCount+other.missingCount, a.taskCount+other.taskCount
	a.histogram.merge(&other.histogram)
}

func (a *accumulator) flush() {
	p, tasks := a.last, a.repeatCount
	a.repeatCount = 0
	a.addTotal(catalog.Measurement{Y: p.Y * float64(tasks), X: p.X * float64(tasks), Covered: p.Covered * tasks, Eligible: p.Eligible * tasks})
	if tasks == 0 || p.X == 0 && p.Y == 0 && (p.Covered == 0 || a.Aggregation != catalog.TotalPerUnit) {
		return
	}
	a.taskCount += tasks
	switch a.Aggregation {
	case catalog.MeanOverTasks:
		a.histogram.add(p.Y/p.X, 1, tasks)
	case catalog.RatioOfTotals, catalog.TotalPerUnit:
		a.histogram.add(p.Y, p.X, tasks)
	case catalog.Count, catalog.Percentile:
	}
}

const defaultMeanMethod = "mean over tasks; 95% three-moment bound by task"

// computeValue returns the metric's value. For a percentile, the caller sets the estimate and interval.
func (a *accumulator) computeValue(method Method, maxTrials int) *Value {
	a.flush()
	v := NewUnmeasuredValue(a.Definition)
	v.Covered, v.Eligible, v.MissingCount = a.total.Covered, a.total.Eligible, a.missingCount
	// If no unit is covered, a share of verified units is 0, and any other value is unknown.
	noneVerified := a.Aggregation == catalog.RatioOfTotals && a.Better == catalog.Higher
	if a.IsShare() && a.total.X == 0 || a.total.Covered == 0 && !noneVerified {
		return v
	}
	v.Numerator, v.Denominator, v.Tasks = stats.Number(a.total.Y), stats.Number(a.total.X), a.taskCount
	if v.MissingCount > 0 && a.RequiredEvidence != "" {
		v.addNote("%s", a.FormatMissing(v.MissingCount))
	}
	switch a.Aggregation {
	case catalog.Count:
		v.Value = v.Numerator
	case catalog.Percentile:
		v.Numerator = unavailable
	default:
		a.estimateInterval(v, method, maxTrials)
	}
	return v
}

func (a *accumulator) estimateInterval(v *Value, method Method, maxTrials int) {
	if method == Wilson && a.Aggregation == catalog.TotalPerUnit {
		method = DefaultInterval
	}
	pairs, aggregation, units := a.histogram.listPairs(), a.Aggregation, a.total.X/float64(a.taskCount)
	over := func(pairs []estimator.Pair, tasks int) stats.Interval {
		return computeInterval(aggregation, method, pairs, units*float64(tasks), maxTrials)
	}
	v.setInterval(over(pairs, a.taskCount))
	if aggregation != catalog.MeanOverTasks && a.total.X > 0 {
		v.Value = v.Numerator / v.Denominator
	}
	v.Method = string(aggregation) + "; 95% " + map[Method]string{
		DefaultInterval: "three-moment bound by task", Normal: "normal interval by task",
		Bootstrap: "percentile bootstrap over tasks", Wilson: "Wilson interval over the denominator",
	}[method]
	if method == Wilson && a.total.X > float64(a.taskCount) {
		v.addNote("Wilson takes repeated trials of a task to be independent, so this interval is too narrow")
	}
	v.project = func(threshold float64) func(int) bool {
		return func(tasks int) bool { return excludesThreshold(over(scalePairs(pairs, tasks), tasks), threshold) }
	}
}

func computeInterval(aggregation catalog.Aggregation, method Method, pairs []estimator.Pair, units float64, maxTrials int) stats.Interval {
	var i stats.Interval
	switch {
	case units == 0 || method == DefaultInterval && aggregation == catalog.TotalPerUnit:
		return estimator.ComputeCostPerUnit(pairs, float64(maxTrials))
	case method == Normal:
		i = estimator.ComputeNormalInterval(pairs)
	case method == Bootstrap:
		i = estimator.BootstrapRatio(pairs)
	case method == Wilson:
		i = stats.ComputeWilsonInterval(estimator.ComputeNormalInterval(pairs).Estimate, units)
	case aggregation == catalog.MeanOverTasks:
		return stats.ComputeMean(convertToScores(pairs))
	default:
		return estimator.ComputeRatio(pairs)
	}
	maximum := 1.0
	if aggregation == catalog.TotalPerUnit {
		maximum = math.Inf(1)
	}
	if math.IsNaN(i.Lower) || math.IsNaN(i.Upper) || method == Bootstrap && len(pairs) == 1 && pairs[0].Count == 1 { // a single task has no variance estimate
		i.Lower, i.Upper = 0, maximum
	}
	i.Lower, i.Upper = max(i.Lower, 0), min(i.Upper, maximum)
	return i
}

func convertToScores(pairs []estimator.Pair) []stats.Score {
	scores := make([]stats.Score, len(pairs))
	for i, p := range pairs {
		scores[i] = stats.Score{Value: p.Y, Count: p.Count}
	}
	return scores
}

// histogram counts tasks by their totals. Most metrics have few distinct totals for any number of tasks. A
// cache miss adds a second entry for the same totals, which changes no result.
type histogram struct {
	pairs  []estimator.Pair
	merged [][]estimator.Pair
	recent []uint16 // a direct-mapped cache of indexes into pairs
}

func (h *histogram) add(y, x float64, tasks int) {
	if h.recent == nil {
		h.recent = make([]uint16, 64)
	}
	hash := (math.Float64bits(y)>>13 ^ math.Float64bits(x)>>40) * 0x9E3779B97F4A7C15
	slot := &h.recent[int(hash>>50)&(len(h.recent)-1)]
	if i := int(*slot); i < len(h.pairs) && h.pairs[i].Y == y && h.pairs[i].X == x {
		h.pairs[i].Count += tasks
		return
	}
	if len(h.pairs) == cap(h.pairs) { // doubling leaves less garbage than the growth factor of append
		h.pairs = slices.Grow(h.pairs, len(h.pairs))
	}
	*slot, h.pairs = uint16(len(h.pairs)), append(h.pairs, estimator.Pair{Y: y, X: x, Count: tasks})
	if len(h.pairs) > len(h.recent)/2 && len(h.recent) < 1<<14 {
		h.recent = make([]uint16, 16*len(h.recent))
	}
}

// merge retains the pairs of other without copying them. [histogram.listPairs] concatenates them.
func (h *histogram) merge(other *histogram) { h.merged = append(h.merged, other.pairs) }

func (h *histogram) listPairs() []estimator.Pair {
	if h.merged != nil {
		*h = histogram{pairs: slices.Concat(append(h.merged, h.pairs)...)}
	}
	return h.pairs
}

func excludesThreshold(i stats.Interval, threshold float64) bool {
	return i.Lower >= threshold || i.Upper <= threshold
}

func scalePairs(pairs []estimator.Pair, tasks int) []estimator.Pair {
	out := slices.Clone(pairs)
	slices.SortFunc(out, func(a, b estimator.Pair) int { return cmp.Or(cmp.Compare(a.Y, b.Y), cmp.Compare(a.X, b.X)) })
	total := 0
	for _, p := range out {
		total += p.Count
	}
	seen, assigned := 0, 0
	for i := range out {
		seen += out[i].Count
		upTo := int(math.Round(float64(seen) / float64(total) * float64(tasks)))
		out[i].Count, assigned = upTo-assigned, upTo
	}
	return slices.DeleteFunc(out, func(p estimator.Pair) bool { return p.Count == 0 })
}

// maxProjectedTasks is the upper limit of the search for a sufficient number of tasks.
const maxProjectedTasks = 10_000_000

// EstimateAdditionalTasks estimates how many more similar tasks would put the whole interval on one side
// of threshold. It returns 0 if no practical number would.
func (v *Value) EstimateAdditionalTasks(threshold float64) int {
	if v.project == nil || !v.Value.IsFinite() || math.Abs(float64(v.Value)-threshold) < 1e-12 {
		return 0
	}
	return findAdditionalTaskCount(v.Tasks, v.project(threshold))
}

func findAdditionalTaskCount(taskCount int, isConclusive func(tasks int) bool) int {
	low, high := taskCount, 2*taskCount
	for ; !isConclusive(high); low, high = high, 2*high {
		if high > maxProjectedTasks {
			return 0
		}
	}
	for high-low > max(1, high/200) {
		if middle := (low + high) / 2; isConclusive(middle) {
			high = middle
		} else {
			low = middle
		}
	}
	return high - taskCount
}
