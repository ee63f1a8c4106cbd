package stats

import (
	"math"
	"sort"

	"github.com/evigate/evigate/internal/stats/numeric"
)

// z80 is the normal quantile at 80% power.
const z80 = 0.8416212335729143

// MaxTasks is the upper limit of a sample size search.
const MaxTasks = 1_000_000_000

// ComputeDetectableEffect returns the minimum paired difference that is detected with 80% power, given the number of tasks
// and the variance of the per-task differences.
func ComputeDetectableEffect(tasks int, variance float64) float64 {
	if tasks <= 0 {
		return math.NaN()
	}
	t := float64(tasks)
	return (1 + numeric.Z95*math.Sqrt(t*variance+2) + z80*math.Sqrt(t*variance)) / t
}

// ComputeTasksForEffect returns the minimum task count whose [ComputeDetectableEffect] difference is at most effect, or 0 if it
// exceeds [MaxTasks].
func ComputeTasksForEffect(effect, variance float64) int {
	return searchMinTaskCount(func(tasks int) bool { return ComputeDetectableEffect(tasks, variance) <= effect })
}

// searchMinTaskCount returns the minimum task count for which isSufficient is true, or 0.
func searchMinTaskCount(isSufficient func(tasks int) bool) int {
	high := 1
	for !isSufficient(high) {
		if high == MaxTasks {
			return 0
		}
		high = min(2*high, MaxTasks)
	}
	low := high/2 + 1
	return low + sort.Search(high-low, func(i int) bool { return isSufficient(low + i) })
}

// ScoreFrequency is the relative frequency, Weight, of one Score in a population of tasks.
type ScoreFrequency struct{ Score, Weight float64 }

// ProjectInterval returns the interval of [ComputeMean] for a sample of size tasks whose scores are distributed exactly as
// in population.
func ProjectInterval(population []ScoreFrequency, tasks int) Interval {
	sum := 0.0
	for _, s := range population {
		sum += s.Weight
	}
	var values []numeric.Weighted
	for _, s := range population {
		if s.Weight > 0 && tasks > 0 {
			values = append(values, numeric.Weighted{Value: s.Score, Weight: s.Weight / sum * float64(tasks)})
		}
	}
	return computeBoundedMean(values, 0, 1, numeric.Tail)
}

// SearchTaskCount returns the minimum task count whose [ProjectInterval] interval satisfies isSufficient, or 0 if it
// exceeds [MaxTasks].
func SearchTaskCount(population []ScoreFrequency, isSufficient func(i Interval, tasks int) bool) int {
	return searchMinTaskCount(func(tasks int) bool { return isSufficient(ProjectInterval(population, tasks), tasks) })
}

// ComputeTasksForThreshold returns the minimum task count from population whose interval is entirely on the correct side
// of threshold with about 80% power, or 0 if it exceeds [MaxTasks].
func ComputeTasksForThreshold(population []ScoreFrequency, threshold float64) int {
	values := make([]numeric.Weighted, len(population))
	for i, s := range population {
		values[i] = numeric.Weighted{Value: s.Score, Weight: s.Weight}
	}
	variance := numeric.ComputeMoments(values).Second
	return SearchTaskCount(population, func(i Interval, tasks int) bool {
		margin := z80 * math.Sqrt(variance/float64(tasks))
		return i.Lower-margin >= threshold || i.Upper+margin < threshold
	})
}
