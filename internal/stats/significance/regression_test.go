package significance

import (
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/evigate/evigate/internal/stats/estimator"
)

// enumerateTask returns the distribution of the candidate's passes over every assignment of trials.
func enumerateTask(t Table) []float64 {
	trialCount, passMask := t.BaselineTrials+t.CandidateTrials, uint(1)<<(t.BaselinePasses+t.CandidatePasses)-1
	mass, total := make([]float64, t.CandidateTrials+1), 0.0
	for subset := range uint(1) << trialCount {
		if bits.OnesCount(subset) == t.CandidateTrials {
			mass[bits.OnesCount(subset&passMask)]++
			total++
		}
	}
	for i := range mass {
		mass[i] /= total
	}
	return mass
}

func sumFloats(values []float64) (sum float64) {
	for _, v := range values {
		sum += v
	}
	return sum
}

func drawTables(random *rand.Rand, taskCount, maxTrials int) []TableCount {
	tables := make([]TableCount, taskCount)
	for i := range tables {
		baseline, candidate := 1+random.IntN(maxTrials), 1+random.IntN(maxTrials)
		tables[i] = TableCount{Table{random.IntN(baseline + 1), baseline, random.IntN(candidate + 1), candidate}, 1 + random.IntN(3)}
		if random.IntN(4) == 0 {
			tables[i].BaselinePasses, tables[i].CandidatePasses = baseline, random.IntN(2)
		}
	}
	return tables
}

func TestSuitePValuesMatchEnumeration(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 14))
	for range 200 {
		tables := drawTables(random, 1+random.IntN(60), 5)
		mass, observed := []float64{1}, 0
		for _, table := range tables {
			task := enumerateTask(table.Table)
			if expected, actual := sumFloats(task[:table.CandidatePasses+1]), computeFisherPValue(table.Table); math.Abs(actual-expected) > 1e-12 {
				t.Fatalf("Fisher p-value of %v is %v, expected %v", table, actual, expected)
			}
			for range table.Count {
				next := make([]float64, len(mass)+len(task)-1)
				for i, p := range mass {
					for j, q := range task {
						next[i+j] += p * q
					}
				}
				mass, observed = next, observed+table.CandidatePasses
			}
		}
		expected, actual := newPValues(sumFloats(mass[:observed+1]), sumFloats(mass[observed:])), ComputeSuitePValues(tables)
		if math.Abs(actual.Drop-expected.Drop) > 1e-11 || math.Abs(actual.Rise-expected.Rise) > 1e-11 {
			t.Fatalf("p-values of %v are %v, expected %v", tables, actual, expected)
		}
		if slices.Reverse(tables); ComputeSuitePValues(tables) != actual {
			t.Fatalf("p-values of %v depend on the order of tables", tables)
		}
	}
}

// The expected values are those of scipy.stats.binom.cdf and scipy.stats.hypergeom.cdf.
func TestSuitePValuesOfLargeSuites(t *testing.T) {
	for _, c := range []struct {
		name     string
		tables   []TableCount
		expected float64
	}{
		{"no tasks", nil, 1},
		{"five discordant tasks", []TableCount{{Table{1, 1, 0, 1}, 5}, {Table{1, 1, 1, 1}, 5}}, 1.0 / 32},
		{"a million tasks", []TableCount{{Table{1, 1, 0, 1}, 501_000}, {Table{0, 1, 1, 1}, 499_000}}, 0.0228041499326948},
		{"a million trials", []TableCount{{Table{450_000, 500_000, 449_400, 500_000}, 1}}, 0.02322003828614516},
		{"unequal trials", []TableCount{{Table{900_000, 1_000_000, 6, 10}, 1}}, 0.012796068911776693},
		{"a collapse", []TableCount{{Table{500_000, 500_000, 0, 500_000}, 1}}, minPValue},
	} {
		if actual := ComputeSuitePValues(c.tables).Drop; math.Abs(actual-c.expected) > 1e-7*c.expected {
			t.Errorf("%s: p-value is %v, expected %v", c.name, actual, c.expected)
		}
	}
}

// countBrokenByDefinition applies the step-down test one task at a time.
func countBrokenByDefinition(tables []TableCount) (brokenCount int) {
	type task struct {
		pValue     float64
		attainable []float64
	}
	var tasks []task
	for _, table := range tables {
		tails := enumerateTask(table.Table)
		for i := 1; i < len(tails); i++ {
			tails[i] += tails[i-1]
		}
		tasks = append(tasks, slices.Repeat([]task{{tails[table.CandidatePasses], tails}}, table.Count)...)
	}
	slices.SortFunc(tasks, func(a, b task) int { return int(math.Copysign(1, a.pValue-b.pValue)) })
	for ; brokenCount < len(tasks); brokenCount++ {
		product := 1.0
		for _, other := range tasks[brokenCount:] {
			largest := 0.0
			for _, p := range other.attainable {
				if p <= tasks[brokenCount].pValue+1e-12 {
					largest = p
				}
			}
			product *= 1 - largest
		}
		if 1-product > RegressionLevel+1e-12 {
			break
		}
	}
	return brokenCount
}

func TestBrokenTasksMatchTheDefinition(t *testing.T) {
	random, total := rand.New(rand.NewPCG(2, 14)), 0
	for range 300 {
		tables, actual := drawTables(random, 1+random.IntN(20), 7), 0
		for _, r := range FindBrokenTasks(tables, RegressionLevel) {
			if r.IsBroken {
				actual += r.Count
			}
		}
		if expected := countBrokenByDefinition(tables); actual != expected {
			t.Fatalf("%v has %d broken tasks, expected %d", tables, actual, expected)
		}
		total += actual
	}
	if total < 100 {
		t.Errorf("only %d broken tasks were generated", total)
	}
}

// Values of 0 and 1 have an exact answer, on both sides of maxPermutedUnits.
func TestPermutationTestsMatchTheExactTest(t *testing.T) {
	for _, tables := range [][]TableCount{
		{{Table{1, 1, 0, 1}, 6}},
		{{Table{5, 5, 3, 5}, 4}, {Table{2, 3, 6, 7}, 3}},
		{{Table{1, 1, 0, 1}, 1560}, {Table{0, 1, 1, 1}, 1450}},
		{{Table{4, 50_000, 0, 50_000}, 1}},
		{{Table{1, 49, 0, 1}, 2940}, {Table{0, 49, 1, 1}, 76}},
	} {
		var test PermutationTest
		for _, table := range tables {
			for range table.Count {
				var task PermutationTest
				for side, counts := range [][2]int{{table.BaselinePasses, table.BaselineTrials}, {table.CandidatePasses, table.CandidateTrials}} {
					for trial := range counts[1] {
						task.AddTrial(1e6+float64(min(max(counts[0]-trial, 0), 1)), side == 1)
					}
				}
				task.EndTask()
				test.Merge(&task)
			}
		}
		expected := ComputeSuitePValues(tables)
		results := []PValues{test.ComputePValues()}
		if len(tables) == 1 || tables[0].Count > 4 { // with one ratio of trials, the share is linear in the passes
			results = append(results, ComputeScorePValues(tables, func(trials, passes int) float64 { return float64(passes) / float64(trials) }))
		}
		for _, actual := range results {
			if ratio := min(actual.Drop, actual.Rise) / min(expected.Drop, expected.Rise); ratio < 0.75 || ratio > 1.3 {
				t.Errorf("p-values of %v are %v, expected %v", tables, actual, expected)
			}
		}
	}
}

func TestPermutationTestControlsFalsePositivesOnSkewedValues(t *testing.T) {
	const runCount = 400
	for _, shape := range [][3]int{{8, 3, 3}, {4, 20, 2}, {150, 19, 1}} {
		random, dropCount, riseCount := rand.New(rand.NewPCG(3, 14)), 0, 0
		for range runCount {
			var test PermutationTest
			for range shape[0] {
				size := random.NormFloat64()
				for trial := range shape[1] + shape[2] {
					test.AddTrial(math.Exp(size+random.NormFloat64()), trial >= shape[1])
				}
				test.EndTask()
			}
			if p := test.ComputePValues(); p.Drop <= RegressionLevel {
				dropCount++
			} else if p.Rise <= RegressionLevel {
				riseCount++
			}
		}
		if max(dropCount, riseCount) > runCount/20 {
			t.Errorf("shape %v: %d drops and %d rises in %d runs, expected at most 5%% each", shape, dropCount, riseCount, runCount)
		}
	}
}

func TestQuantilePValuesDetectATiedShift(t *testing.T) {
	base := estimator.Samples{Values: slices.Repeat([]float64{3}, 10), Ends: []int{5, 10}}
	candidate := estimator.Samples{Values: slices.Repeat([]float64{9}, 10), Ends: []int{5, 10}}
	for _, p := range ComputeQuantilePValues(base, candidate, 0.5, 0.95) {
		if expected := 1.0 / 252 / 252; math.Abs(p.Rise-expected) > 1e-12 {
			t.Errorf("p-value of a rise is %v, expected %v", p.Rise, expected)
		}
	}
}

// computeFisherPValue returns the one-sided p-value of Fisher's exact test for a drop in one task.
func computeFisherPValue(t Table) float64 {
	h := newHypergeometric(t.getMargins())
	return h.getLowerTail(t.CandidatePasses)
}
