package stats

import (
	"cmp"
	"math"
	"slices"

	"github.com/evigate/evigate/internal/stats/numeric"
)

// Weights selects the weight of a disagreement between two ordered labels.
type Weights int

// The weightings of [ComputeKappa].
const (
	Unweighted Weights = iota // every disagreement counts 1
	Linear                    // by the distance between the labels
	Quadratic                 // by its square
)

func (w Weights) getDisagreement(i, j, labels int) float64 {
	if i == j {
		return 0
	}
	d := math.Abs(float64(i-j)) / float64(labels-1)
	switch w {
	case Linear:
		return d
	case Quadratic:
		return d * d
	default:
		return 1
	}
}

// computeKappaInterval bounds kappa with the influence function of the sampling units. The lower bound adds
// extra pseudo-items of maximal disagreement, and the upper bound extra of agreement. units converts each
// cell's influence and count, including the pseudo-items, to the influences of the units.
func computeKappaInterval(table [][]int, w Weights, extra float64, units func(cells []numeric.Weighted) []numeric.Weighted) Interval {
	estimate, _ := computeKappaInfluence(table, w, 0, 0)
	if math.IsNaN(estimate) {
		return newUnavailableInterval()
	}
	low, cells := computeKappaInfluence(table, w, extra, 1)
	low += numeric.ComputeMoments(units(cells)).ComputeLowerBound(numeric.Tail)
	high, cells := computeKappaInfluence(table, w, extra, 0)
	influence := units(cells)
	for i := range influence {
		influence[i].Value *= -1
	}
	high -= numeric.ComputeMoments(influence).ComputeLowerBound(numeric.Tail)
	return Interval{estimate, low, high}.Clamp(-1, 1)
}

// computeKappaInfluence distributes extra items over the cells whose disagreement weight equals chosen, and
// returns kappa and each cell's influence on it.
func computeKappaInfluence(table [][]int, w Weights, extra, chosen float64) (float64, []numeric.Weighted) {
	k, spread := len(table), 0.0
	cells := make([]numeric.Weighted, k*k) // the disagreement weight, and the count
	for c := range cells {
		cells[c] = numeric.Weighted{Value: w.getDisagreement(c/k, c%k, k), Weight: float64(table[c/k][c%k])}
		if cells[c].Value == chosen {
			spread++
		}
	}
	rows, columns := make([]float64, k), make([]float64, k)
	for c := range cells {
		if cells[c].Value == chosen {
			cells[c].Weight += extra / spread
		}
		rows[c/k] += cells[c].Weight
		columns[c%k] += cells[c].Weight
	}
	m := numeric.ComputeMoments(cells)
	observed, chance := m.Mean, 0.0
	u, v := make([]float64, k), make([]float64, k)
	for c, cell := range cells {
		i, j := c/k, c%k
		u[i] += cell.Value * columns[j] / m.N
		v[j] += cell.Value * rows[i] / m.N
		chance += cell.Value * rows[i] * columns[j] / (m.N * m.N)
	}
	if !(chance > 0) {
		return math.NaN(), nil
	}
	for c, cell := range cells {
		cells[c].Value = (observed*(u[c/k]+v[c%k]-chance)/chance - cell.Value) / chance
	}
	return 1 - observed/chance, cells
}

// RatingCount represents Count items of a task that two raters labelled Row and Column.
type RatingCount struct{ Row, Column, Count int }

// ComputeKappa returns Cohen's kappa for ratings in 0..labels-1. The items of a task need not be independent: a
// task's influence is the sum of its items', and the pseudo-task of each bound has the size of the largest
// task. The result is unavailable if both raters used only one label, the same for both.
func ComputeKappa(tasks [][]RatingCount, labels int, w Weights) Interval {
	table := make([][]int, labels)
	for i := range table {
		table[i] = make([]int, labels)
	}
	var kept [][]RatingCount
	items, largest := 0, 0
	for _, task := range tasks {
		size := 0
		for _, r := range task {
			table[r.Row][r.Column] += r.Count
			size += r.Count
		}
		if size > 0 {
			task = slices.SortedFunc(slices.Values(task), func(a, b RatingCount) int { return cmp.Or(a.Row-b.Row, a.Column-b.Column, a.Count-b.Count) })
			kept, items, largest = append(kept, task), items+size, max(largest, size)
		}
	}
	if items == 0 {
		return newUnavailableInterval()
	}
	meanSize := float64(items+largest) / float64(len(kept)+1)
	return computeKappaInterval(table, w, float64(largest), func(cells []numeric.Weighted) []numeric.Weighted {
		var units []numeric.Weighted
		for _, task := range kept {
			sum := 0.0
			for _, r := range task {
				sum += float64(r.Count) * cells[r.Row*labels+r.Column].Value
			}
			units = append(units, numeric.Weighted{Value: sum / meanSize, Weight: 1})
		}
		slices.SortFunc(units, func(a, b numeric.Weighted) int { return cmp.Compare(a.Value, b.Value) })
		for c, cell := range cells {
			if added := cell.Weight - float64(table[c/labels][c%labels]); added > 0 {
				units = append(units, numeric.Weighted{Value: cell.Value * float64(largest) / meanSize, Weight: added / float64(largest)})
			}
		}
		return units
	})
}
