package estimator

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/evigate/evigate/stats"
)

func isClose(got, expected float64) bool {
	return got == expected || math.Abs(got-expected) <= 1e-10+1e-8*math.Abs(expected) && !math.IsInf(expected, 0)
}

func newSamples(tasks [][]float64) (s Samples) {
	for _, values := range tasks {
		s.Values = append(s.Values, slices.Sorted(slices.Values(values))...)
		s.Ends = append(s.Ends, len(s.Values))
	}
	return s
}

func TestResultsAreIndependentOfOrderAndGrouping(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	all := func(pairs []Pair) []stats.Interval {
		var scores []stats.Score
		for _, p := range pairs {
			scores = append(scores, stats.Score{Value: p.Y / p.X, Count: p.Count})
		}
		return []stats.Interval{stats.ComputeMean(scores), stats.ComputePairedMean(scores), ComputeRatio(pairs), ComputeCostPerUnit(pairs, 7), ComputeNormalInterval(pairs), BootstrapRatio(pairs)}
	}
	for range 100 {
		var grouped, single []Pair
		for range 2 + r.IntN(20) {
			x := float64(1 + r.IntN(7))
			p := Pair{x * float64(r.IntN(11)) / 10, x, 1 + r.IntN(3)}
			grouped, single = append(grouped, p), append(single, slices.Repeat([]Pair{{p.Y, p.X, 1}}, p.Count)...)
		}
		r.Shuffle(len(single), func(i, j int) { single[i], single[j] = single[j], single[i] })
		got := all(single)
		if expected := all(grouped); !slices.Equal(got, expected) {
			t.Fatalf("got %v, expected %v", got, expected)
		}
		for _, i := range got {
			if !(i.Lower <= i.Estimate && i.Estimate <= i.Upper) {
				t.Fatalf("%v does not contain its estimate", i)
			}
		}
	}
}

func TestCostDoesNotDependOnItsUnit(t *testing.T) {
	expected := ComputeCostPerUnit([]Pair{{100, 5, 30}, {200, 3, 10}}, 5)
	for _, unit := range []float64{1e-150, 1e-6, 1e150} {
		got := ComputeCostPerUnit([]Pair{{100 * unit, 5, 30}, {200 * unit, 3, 10}}, 5)
		if !isClose(got.Lower/unit, expected.Lower) || !isClose(got.Upper/unit, expected.Upper) {
			t.Errorf("unit %v: got %v, expected %v", unit, got, expected)
		}
	}
}

// computeQuantileByDefinition tries every value in turn.
func computeQuantileByDefinition(tasks [][]float64, q float64) stats.Interval {
	out := newInterval(math.Inf(1), math.Inf(1), math.Inf(1))
	for _, limit := range append(slices.Concat(tasks...), 0) {
		var scores []stats.Score
		for _, values := range tasks {
			below := slices.DeleteFunc(slices.Clone(values), func(v float64) bool { return v > limit })
			scores = append(scores, stats.Score{Value: float64(len(below)) / float64(len(values)), Count: 1})
		}
		mean := stats.ComputeMean(scores)
		for end, reach := range map[*float64]float64{&out.Estimate: mean.Estimate + 1e-12, &out.Lower: mean.Upper, &out.Upper: mean.Lower} {
			if reach >= q {
				*end = min(*end, limit)
			}
		}
	}
	return out
}

func TestQuantilesFollowTheirDefinition(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 3))
	for range 60 {
		tasks, distinct, maxCount := make([][]float64, 1+r.IntN(90)), []int{4, 1000}[r.IntN(2)], []int{1, 4, 4}[r.IntN(3)]
		if len(tasks) < 10 {
			maxCount = 60
		}
		for i := range tasks {
			for range 1 + r.IntN(maxCount) {
				tasks[i] = append(tasks[i], float64(1+r.IntN(distinct)))
			}
		}
		qs := []float64{0.5, 0.95}
		resampled := BootstrapQuantiles(newSamples(tasks), qs...)
		for i, got := range ComputeQuantiles(newSamples(tasks), qs...) {
			if expected := computeQuantileByDefinition(tasks, qs[i]); got != expected || resampled[i].Estimate != expected.Estimate {
				t.Fatalf("q %v: got %v and %v, expected %v", qs[i], got, resampled[i], expected)
			}
		}
	}
}

func TestGroupedBootstrapMatchesNormalWidth(t *testing.T) {
	tasks := []Pair{{5, 5, 70_000}, {1, 5, 20_000}, {0, 9, 10_000}}
	got, expected := BootstrapRatio(tasks), ComputeNormalInterval(tasks)
	if ratio := (got.Upper - got.Lower) / (expected.Upper - expected.Lower); math.Abs(ratio-1) > 0.08 || got.Estimate != expected.Estimate {
		t.Errorf("got %v, expected about %v", got, expected)
	}
}
