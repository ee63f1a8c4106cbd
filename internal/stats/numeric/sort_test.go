package numeric

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestSortMatchesSlicesSort(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for name, draw := range map[string]func() float64{
		"signed":     r.NormFloat64,
		"few":        func() float64 { return float64(r.IntN(3)) },
		"neighbours": func() float64 { return math.Float64frombits(1<<62 + r.Uint64N(1<<r.IntN(40))) },
		"extremes":   func() float64 { return []float64{0, math.Inf(1), math.Inf(-1), 5e-324, -1e308, r.Float64()}[r.IntN(6)] },
	} {
		for _, n := range []int{0, 1, 24, 25, 300, 20_000} {
			got := make([]float64, n)
			for i := range got {
				got[i] = draw()
			}
			expected := slices.Sorted(slices.Values(got))
			Sort(got)
			if !slices.Equal(got, expected) {
				t.Errorf("%d %s values are out of order", n, name)
			}
		}
	}
}
