package significance

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/evigate/evigate/internal/stats/numeric"
)

const (
	// maxPermutations is the most permutations that a test draws.
	maxPermutations = 9999
	// maxPermutedUnits is the most trials, or for a score the most tasks, that a test permutes. With
	// more, it takes the p-values from the exact moments of the permutation distribution.
	maxPermutedUnits = 2000
)

// nullSummary describes a statistic that is a sum over tasks, and its permutation distribution.
type nullSummary struct {
	// observed is the statistic less its null mean; variance and third are central null moments.
	observed, variance, third float64
	// maxStep is the largest change that exchanging two trials of one task can cause.
	maxStep   float64
	unitCount int
}

func (s *nullSummary) merge(other nullSummary) {
	s.observed, s.variance, s.third = s.observed+other.observed, s.variance+other.variance, s.third+other.third
	s.maxStep, s.unitCount = max(s.maxStep, other.maxStep), s.unitCount+other.unitCount
}

// computePValues runs the test. draw returns the centred statistic of one random permutation.
func (s *nullSummary) computePValues(draw func(*rand.Rand) float64) PValues {
	if !(s.variance > 0) {
		return PValues{1, 1}
	}
	deviation := math.Sqrt(s.variance)
	if s.unitCount > maxPermutedUnits {
		// The continuity correction keeps the level where a few outliers carry the variance.
		skewness := s.third / s.variance / deviation
		return newPValues(computeGammaTail((-s.observed-s.maxStep/2)/deviation, -skewness), computeGammaTail((s.observed-s.maxStep/2)/deviation, skewness))
	}
	random, tolerance := numeric.NewSeededRandom(), 1e-9*deviation
	drawCount, atMost, atLeast := 1.0, 1.0, 1.0 // the observed assignment is one permutation
	for range maxPermutations {
		value := draw(random)
		drawCount++
		if value <= s.observed+tolerance {
			atMost++
		}
		if value >= s.observed-tolerance {
			atLeast++
		}
		tailCount, expected := min(atMost, atLeast), RegressionLevel*drawCount
		if max(tailCount, expected) >= 50 && math.Abs(tailCount-expected) >= 5*math.Sqrt(expected) {
			break // the smaller p-value is five standard errors from the level
		}
	}
	return newPValues(atMost/drawCount, atLeast/drawCount)
}

// computeGammaTail returns P(Z ≥ z) for a standardised gamma variable Z with the given skewness,
// by the Wilson–Hilferty transformation.
func computeGammaTail(z, skewness float64) float64 {
	if math.Abs(skewness) > 1e-6 {
		z = 6/skewness*(math.Cbrt(1+skewness*z/2)-1) + skewness/6
	}
	return math.Erfc(z/math.Sqrt2) / 2
}

// PermutationTest is the seeded test for a change in a value that each trial has. Its statistic is
// the sum of the candidate's values, and it permutes trials within each task. Memory is bounded for
// any number of trials. The zero value is empty.
type PermutationTest struct {
	summary nullSummary
	tasks   []permutedTask // incomplete once summary.unitCount exceeds maxPermutedUnits
	current taskSums
	values  []float64 // the first values of the current task, less current.origin
}

// permutedTask is a task's centred values in ascending order.
type permutedTask struct {
	values         []float64
	candidateCount int
}

// taskSums contains the power sums of a task's values, measured from its first value.
type taskSums struct {
	count, candidateCount             int
	origin, lowest, highest           float64
	sum, squares, cubes, candidateSum float64
}

// AddTrial adds one trial of the current task.
func (p *PermutationTest) AddTrial(value float64, isCandidate bool) {
	t := &p.current
	if t.count == 0 {
		t.origin = value
	}
	value -= t.origin
	t.count, t.sum, t.squares, t.cubes = t.count+1, t.sum+value, t.squares+value*value, t.cubes+value*value*value
	if value < t.lowest {
		t.lowest = value
	} else if value > t.highest {
		t.highest = value
	}
	if isCandidate {
		t.candidateCount, t.candidateSum = t.candidateCount+1, t.candidateSum+value
	}
	if p.summary.unitCount+t.count <= maxPermutedUnits {
		p.values = append(p.values, value)
	}
}

// EndTask ends the current task. The next trial starts another.
func (p *PermutationTest) EndTask() {
	t := &p.current
	if spread := t.highest - t.lowest; spread > 1e-12*math.Abs(t.origin) && t.candidateCount > 0 && t.candidateCount < t.count {
		n, candidate := float64(t.count), float64(t.candidateCount)
		mean, baseline := t.sum/n, n-candidate
		scale := baseline * candidate / (n * (n - 1)) // for a sample without replacement
		task := nullSummary{observed: t.candidateSum - candidate*mean, variance: scale * (t.squares - t.sum*mean), maxStep: spread, unitCount: t.count}
		if baseline != candidate {
			task.third = scale * (baseline - candidate) / (n - 2) * (t.cubes - 3*mean*t.squares + 2*t.sum*mean*mean)
		}
		p.summary.merge(task)
		if p.summary.unitCount <= maxPermutedUnits {
			values := slices.Clone(p.values)
			for i := range values {
				values[i] -= mean
			}
			slices.Sort(values)
			p.tasks = append(p.tasks, permutedTask{values, t.candidateCount})
		}
	}
	*t, p.values = taskSums{}, p.values[:0]
}

// Merge adds the ended tasks of another test.
func (p *PermutationTest) Merge(other *PermutationTest) {
	p.summary.merge(other.summary)
	if p.summary.unitCount <= maxPermutedUnits {
		p.tasks = append(p.tasks, other.tasks...)
	}
}

// ComputePValues runs the test on the ended tasks.
func (p *PermutationTest) ComputePValues() PValues {
	var shuffled []float64
	return p.summary.computePValues(func(random *rand.Rand) (sum float64) {
		for _, task := range p.tasks {
			shuffled = append(shuffled[:0], task.values...)
			for i := range task.candidateCount { // a partial Fisher–Yates shuffle
				j := i + random.IntN(len(shuffled)-i)
				sum, shuffled[j] = sum+shuffled[j], shuffled[i]
			}
		}
		return sum
	})
}

// ComputeScorePValues is the seeded permutation test for a metric that scores a task by its trials
// and passes, such as pass^k. Its statistic is the sum of the candidate's scores less the baseline's.
func ComputeScorePValues(tables []TableCount, score func(trials, passes int) float64) PValues {
	groups := groupByMargins(tables)
	changes := make([][]float64, len(groups)) // centred, for each entry of a group's mass
	var summary nullSummary
	for i, g := range groups {
		computeChange := func(passes int) float64 {
			return score(g.candidateTrials, passes) - score(g.baselineTrials, g.passes-passes)
		}
		values := make([]float64, len(g.mass))
		for j := range values {
			values[j] = computeChange(g.first + j)
		}
		mean, taskCount := numeric.ComputeDotProduct(values, g.mass), float64(g.taskCount)
		group := nullSummary{unitCount: g.taskCount}
		for _, t := range g.tables {
			group.observed += float64(t.Count) * (computeChange(t.CandidatePasses) - mean)
		}
		for j, p := range g.mass {
			values[j] -= mean
			group.variance += taskCount * p * values[j] * values[j]
			group.third += taskCount * p * values[j] * values[j] * values[j]
			group.maxStep = max(group.maxStep, math.Abs(values[j]-values[max(j-1, 0)]))
		}
		if group.maxStep > 0 {
			changes[i] = values
			summary.merge(group)
		}
	}
	return summary.computePValues(func(random *rand.Rand) (sum float64) {
		for i, values := range changes {
			for task := 0; values != nil && task < groups[i].taskCount; task++ {
				index, _ := slices.BinarySearch(groups[i].cumulative, random.Float64())
				sum += values[index]
			}
		}
		return sum
	})
}
