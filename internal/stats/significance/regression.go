// Package significance contains the exact and permutation tests for a change on the suite's own tasks.
// Their null hypothesis is that a task's trials are exchangeable between the baseline and the candidate.
package significance

import (
	"cmp"
	"math"
	"math/cmplx"
	"slices"

	"github.com/evigate/evigate/internal/stats/estimator"
	"github.com/evigate/evigate/internal/stats/numeric"
)

// RegressionLevel is the one-sided significance level of the suite test, the task test and the
// permutation tests.
const RegressionLevel = 0.025

// minPValue is the smallest value in [PValues]. A smaller p-value is reported as this one.
const minPValue = 1e-9

// pValueTolerance is the relative rounding error within which two p-values are equal.
const pValueTolerance = 1e-9

// PValues are the one-sided p-values for a drop and for a rise in the candidate.
type PValues struct{ Drop, Rise float64 }

func newPValues(drop, rise float64) PValues {
	return PValues{numeric.Clamp(drop, minPValue, 1), numeric.Clamp(rise, minPValue, 1)}
}

// IsSignificant reports whether pValue is at most level, allowing for rounding error.
func IsSignificant(pValue, level float64) bool { return pValue <= level*(1+pValueTolerance) }

// ComputeSuitePValues is the suite test: the exact Cochran–Mantel–Haenszel test, which with one
// trial a side is the sign test. Its statistic is the candidate's passes, summed over tasks, and
// its null distribution is the convolution of the tasks' hypergeometric distributions.
//
// The convolution is a product of characteristic functions, inverted by a discrete Fourier
// transform. A hypergeometric variable is a sum of Bernoulli variables, so the product's modulus
// falls monotonically up to π, and a few dozen frequencies suffice for any number of trials.
func ComputeSuitePValues(tables []TableCount) PValues {
	groups := groupByMargins(tables)
	// The statistic is measured from the sum of the lowest values that the tasks can have.
	var observed, mean, variance float64
	for _, g := range groups {
		baseline, candidate, passes := float64(g.baselineTrials), float64(g.candidateTrials), float64(g.passes)
		n, taskCount := baseline+candidate, float64(g.taskCount)
		mean += taskCount * (passes*candidate/n - float64(g.first))
		variance += taskCount * baseline * candidate * passes * (n - passes) / (n * n * (n - 1))
		for _, t := range g.tables {
			observed += float64(t.Count * (t.CandidatePasses - g.first))
		}
	}
	// By Bernstein's inequality, the mass outside lowest..highest is under 1e-20.
	radius := math.Ceil(10*math.Sqrt(variance) + 40)
	lowest, highest, period := math.Round(mean)-radius, math.Round(mean)+radius, 2*radius+1
	switch {
	case len(groups) == 0:
		return PValues{1, 1}
	case observed < lowest:
		return newPValues(0, 1)
	case observed > highest:
		return newPValues(1, 0)
	}
	drop, rise := observed-lowest+1, highest-observed+1
	for k := 1.0; k <= radius; k++ {
		frequency := 2 * math.Pi * k / period
		modulus, phase := evaluateCharacteristic(groups, frequency)
		if modulus < 1e-18 {
			break
		}
		sumRange := func(from, to float64) float64 { // the Dirichlet kernel of from..to, for ±frequency
			return 2 * modulus * math.Cos(phase-frequency*(from+to)/2) * math.Sin(frequency*(to-from+1)/2) / math.Sin(frequency/2)
		}
		drop += sumRange(lowest, observed)
		rise += sumRange(observed, highest)
	}
	return newPValues(drop/period, rise/period)
}

// evaluateCharacteristic returns the characteristic function of the suite statistic in polar form.
func evaluateCharacteristic(groups []marginGroup, frequency float64) (modulus, phase float64) {
	rotation, logModulus := cmplx.Rect(1, frequency), 0.0
	for i := range groups {
		var value complex128
		for _, p := range slices.Backward(groups[i].mass) {
			value = value*rotation + complex(p, 0)
		}
		r, angle := cmplx.Polar(value)
		logModulus += float64(groups[i].taskCount) * math.Log(r)
		phase += float64(groups[i].taskCount) * angle
	}
	return math.Exp(logModulus), phase
}

// TaskResult is the result of the task test for the tasks that have one table.
type TaskResult struct {
	TableCount
	// PValue is the unadjusted one-sided Fisher p-value for a drop.
	PValue float64
	// IsBroken is true where the familywise p-value is at most the level.
	IsBroken bool
}

// FindBrokenTasks is the task test: a step-down test for a drop in single tasks, whose familywise
// error is at most level. It returns the tables whose unadjusted p-value is at most level, in
// ascending order of it, so the broken ones come first.
//
// With F(i, t) the largest attainable p-value of task i that is at most t, the familywise p-value of
// t is 1 − Π(1 − F(i, t)) over the tasks that are not yet broken. A task that cannot reach t
// therefore costs the others no power.
func FindBrokenTasks(tables []TableCount, level float64) []TaskResult {
	// An event is an attainable p-value of a group, with the tasks that have it.
	type event struct {
		TaskResult
		group int
	}
	groups := groupByMargins(tables)
	var events []event
	for i, g := range groups {
		for _, p := range g.cumulative {
			if IsSignificant(p, level) {
				events = append(events, event{TaskResult{PValue: p}, i})
			}
		}
		for _, t := range g.tables {
			if p := g.getLowerTail(t.CandidatePasses); IsSignificant(p, level) {
				events = append(events, event{TaskResult{TableCount: t, PValue: p}, i})
			}
		}
	}
	slices.SortStableFunc(events, func(a, b event) int { return cmp.Compare(a.PValue, b.PValue) })

	var results []TaskResult
	logFactors := make([]float64, len(groups)) // log(1 − F(i, t)), by group
	logProduct, applied, isBroken := 0.0, 0, true
	for _, e := range events {
		if e.Count == 0 {
			continue
		}
		for ; applied < len(events) && IsSignificant(events[applied].PValue, e.PValue); applied++ {
			group, logFactor := events[applied].group, math.Log1p(-events[applied].PValue)
			logProduct += float64(groups[group].taskCount) * (logFactor - logFactors[group])
			logFactors[group] = logFactor
		}
		isBroken = isBroken && IsSignificant(-math.Expm1(logProduct), level)
		e.IsBroken = isBroken
		results = append(results, e.TaskResult)
		groups[e.group].taskCount -= e.Count
		logProduct -= float64(e.Count) * logFactors[e.group]
	}
	return results
}

// ComputeQuantilePValues tests for a change in each quantile of qs. It applies the suite test to
// the number of trials above the quantile of both sides together, which is the exact distribution
// of that number under permutations within each task. Task i is the same on both sides.
func ComputeQuantilePValues(base, candidate estimator.Samples, qs ...float64) []PValues {
	tasks, results := estimator.ListNonEmptyTasks(base, candidate), slices.Repeat([]PValues{{1, 1}}, len(qs))
	if len(tasks) == 0 {
		return results
	}
	pooled := estimator.PoolSides(base, candidate, tasks)
	for i, q := range qs {
		limit, aboveCount := pooled.FindQuantile(q), 0
		for _, value := range pooled.Values {
			if value > limit {
				aboveCount++
			}
		}
		// Where ties at the limit leave too few trials above it, the tied trials count as above.
		if float64(aboveCount) >= (1-q)/2*float64(len(pooled.Values)) {
			limit = math.Nextafter(limit, math.Inf(1))
		}
		countFromLimit := func(sorted []float64) int {
			index, _ := slices.BinarySearch(sorted, limit)
			return len(sorted) - index
		}
		var tables TableCounter
		for _, task := range tasks {
			before, after := base.GetTaskValues(task), candidate.GetTaskValues(task)
			if t := (Table{countFromLimit(before), len(before), countFromLimit(after), len(after)}); !t.IsConstant() {
				tables.Add(t, 1)
			}
		}
		results[i] = ComputeSuitePValues(tables.Tables)
	}
	return results
}

// TableCounter counts tasks by their table. The zero value is empty.
type TableCounter struct {
	// Tables has one entry for each distinct table, in the order of first occurrence.
	Tables  []TableCount
	indexes map[Table]int
	recent  [16]int // a direct-mapped cache of indexes
}

// Add counts taskCount tasks that have table t, and returns the index of t in Tables.
func (c *TableCounter) Add(t Table, taskCount int) int {
	index := &c.recent[(4*t.BaselinePasses+t.CandidatePasses)&(len(c.recent)-1)]
	if *index >= len(c.Tables) || c.Tables[*index].Table != t {
		var found bool
		*index, found = c.indexes[t]
		if !found {
			if c.indexes == nil {
				c.indexes = map[Table]int{}
			}
			*index, c.indexes[t] = len(c.Tables), len(c.Tables)
			c.Tables = append(c.Tables, TableCount{Table: t})
		}
	}
	c.Tables[*index].Count += taskCount
	return *index
}
