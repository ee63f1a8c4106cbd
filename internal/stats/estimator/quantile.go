package estimator

import (
	"math"
	"math/rand/v2"
	"slices"
	"sort"

	"github.com/evigate/evigate/internal/stats/numeric"
	"github.com/evigate/evigate/stats"
)

// Samples contains several values per task, such as the latency of each trial. Task i has
// Values[Ends[i-1]:Ends[i]], sorted ascending. The caller must order tasks independently of the input order.
// Tasks without values are ignored.
type Samples struct {
	Values []float64
	Ends   []int
}

func (s Samples) getTaskStart(task int) int {
	if task == 0 {
		return 0
	}
	return s.Ends[task-1]
}

// GetTaskValues returns the sorted values of task i.
func (s Samples) GetTaskValues(i int) []float64 { return s.Values[s.getTaskStart(i):s.Ends[i]] }

// quantileTolerance absorbs rounding error when a sum of fractions is compared with a quantile.
const quantileTolerance = 1e-11

// ComputeQuantiles returns the quantiles qs of non-negative values, with tasks weighted equally. At a value,
// each task's score is the fraction of its values at or below it. The estimate, lower bound and upper bound
// are the smallest values at which the mean score, its upper bound and its lower bound reach q.
func ComputeQuantiles(s Samples, qs ...float64) []stats.Interval {
	search := QuantileSearch{Samples: s}
	tasks := 0.0
	for i := range s.Ends {
		tasks += float64(min(len(s.GetTaskValues(i)), 1))
	}
	if len(s.Ends) > 0 && tasks == float64(s.Ends[len(s.Ends)-1]) {
		search.singles = slices.Clone(s.Values[:int(tasks)])
		numeric.Sort(search.singles)
	}
	out := make([]stats.Interval, len(qs))
	for i, q := range qs {
		if tasks == 0 {
			out[i] = newUnavailableInterval()
			continue
		}
		out[i].Estimate = search.FindQuantile(q)
		out[i].Upper = search.findFirstValue(false, func(p powerSums) bool { return p.computeLowerBound() >= q })
		upperReaches := func(above powerSums) bool { return 1-above.computeLowerBound() >= q }
		if !upperReaches(powerSums{tasks, tasks, tasks, tasks}) {
			out[i].Lower = search.findFirstValue(true, upperReaches)
		}
		out[i] = out[i].Clamp(math.Inf(-1), math.Inf(1))
	}
	return out
}

// powerSums contains the count of scores and the sums of their first three powers.
type powerSums struct{ n, first, second, third float64 }

func (p *powerSums) addScore(score float64) {
	p.n++
	p.first += score
	p.second += score * score
	p.third += score * score * score
}

// computeLowerBound returns the lower bound of [stats.ComputeMean]. The pseudo-observation at 0 makes the variance
// large enough for power sums to be accurate.
func (p powerSums) computeLowerBound() float64 {
	n := p.n + 1
	m, second := p.first/n, p.second/n
	return numeric.Moments{N: n, Mean: m, Second: second - m*m, Third: p.third/n - 3*m*second + 2*m*m*m}.ComputeLowerBound(numeric.Tail)
}

// QuantileSearch is a quickselect over all tasks. Each task tracks the range of its values that may contain
// the result and is removed when that is empty, so the values are not merged and the work shrinks
// geometrically.
type QuantileSearch struct {
	Samples
	activeRanges []searchRange
	// singles contains all values in sorted order if each task has one value. A rank then determines every
	// score.
	singles []float64
}

// searchRange is the subrange low..high of a task's values start..end. cut is the partition index of the
// current pivot.
type searchRange struct{ start, end, low, high, cut int32 }

func (t *searchRange) getFraction(at int32, above bool) float64 {
	if above {
		return float64(t.end-at) / float64(t.end-t.start)
	}
	return float64(at-t.start) / float64(t.end-t.start)
}

func (s *QuantileSearch) reset() {
	s.activeRanges = slices.Grow(s.activeRanges[:0], len(s.Ends))
	start := int32(0)
	for _, e := range s.Ends {
		if end := int32(e); end > start {
			s.activeRanges = append(s.activeRanges, searchRange{start: start, end: end, low: start, high: end})
			start = end
		}
	}
}

// FindQuantile returns the point estimate of quantile q, as defined by [ComputeQuantiles].
func (s *QuantileSearch) FindQuantile(q float64) float64 {
	return s.findFirstValue(false, func(p powerSums) bool { return p.first/p.n >= q-quantileTolerance })
}

// findFirstValue returns the smallest value at which reached is true, or infinity. reached receives each
// task's fraction of values at or below the value or, if above is true, its fraction above.
func (s *QuantileSearch) findFirstValue(above bool, reached func(powerSums) bool) float64 {
	if s.singles != nil {
		return s.findFirstByRank(above, reached)
	}
	s.reset()
	random := numeric.NewSeededRandom()
	best := math.Inf(1)
	var resolved powerSums
	for len(s.activeRanges) > 0 {
		pivot := s.choosePivot(random)
		all := resolved
		for i := range s.activeRanges {
			t := &s.activeRanges[i]
			t.cut = t.low + countAtMost(s.Values[t.low:t.high], pivot)
			all.addScore(t.getFraction(t.cut, above))
		}
		hit := reached(all)
		if hit {
			best = pivot
		}
		kept := s.activeRanges[:0]
		for _, t := range s.activeRanges {
			if hit {
				for t.high = t.cut; t.high > t.low && !(s.Values[t.high-1] < pivot); {
					t.high--
				}
			} else {
				t.low = t.cut
			}
			if t.low < t.high {
				kept = append(kept, t)
			} else {
				resolved.addScore(t.getFraction(t.low, above))
			}
		}
		s.activeRanges = kept
	}
	return best
}

func (s *QuantileSearch) findFirstByRank(above bool, reached func(powerSums) bool) float64 {
	n := len(s.singles)
	rank := sort.Search(n, func(i int) bool {
		ones := float64(i + 1)
		if above {
			ones = float64(n) - ones
		}
		return reached(powerSums{float64(n), ones, ones, ones})
	})
	if rank == n {
		return math.Inf(1)
	}
	return s.singles[rank]
}

func (s *QuantileSearch) choosePivot(random *rand.Rand) float64 {
	var picks [15]float64
	for i := range picks {
		t := s.activeRanges[random.IntN(len(s.activeRanges))]
		picks[i] = s.Values[t.low+random.Int32N(t.high-t.low)]
	}
	slices.Sort(picks[:])
	return picks[len(picks)/2]
}

// countAtMost counts the sorted values that do not exceed limit. A NaN counts, so that a search
// always ends.
func countAtMost(sorted []float64, limit float64) int32 {
	low, high := 0, len(sorted)
	for high-low > 16 {
		if mid := (low + high) / 2; sorted[mid] > limit {
			high = mid
		} else {
			low = mid + 1
		}
	}
	count := high
	for _, v := range sorted[low:high] { // compiles without a branch to mispredict
		over := 0
		if v > limit {
			over = 1
		}
		count -= over
	}
	return int32(count)
}
