package stats_test

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/evigate/evigate/stats"
)

// expandToTasks converts each item in table to a task that contains that item copies times.
func expandToTasks(table [][]int, copies int) (tasks [][]stats.RatingCount) {
	for row := range table {
		for column, items := range table[row] {
			for range items {
				tasks = append(tasks, []stats.RatingCount{{row, column, copies}})
			}
		}
	}
	return tasks
}

func TestKappaIsInvariantToDuplicatedItems(t *testing.T) {
	table := [][]int{{9, 2, 1}, {3, 11, 0}, {0, 4, 7}}
	for _, w := range []stats.Weights{stats.Unweighted, stats.Linear, stats.Quadratic} {
		for _, copies := range []int{2, 6} {
			got, expected := stats.ComputeKappa(expandToTasks(table, copies), 3, w), stats.ComputeKappa(expandToTasks(table, 1), 3, w)
			if !(math.Abs(got.Estimate-expected.Estimate)+math.Abs(got.Lower-expected.Lower)+math.Abs(got.Upper-expected.Upper) < 1e-9) {
				t.Errorf("weights %d, %d copies: got %v, expected %v", w, copies, got, expected)
			}
		}
	}
}

// The judge errs on half the items of one task in five, and on no others: a true kappa of 0.8.
func TestKappaLowerBoundCoversClusteredErrors(t *testing.T) {
	const samples, truth = 2000, 0.8
	random := rand.New(rand.NewPCG(1, 2))
	byTask, pooled := 0, 0
	for range samples {
		tasks, table := make([][]stats.RatingCount, 30), [][]int{{0, 0}, {0, 0}}
		for i := range tasks {
			hard := random.IntN(5) == 0
			for range 4 + random.IntN(9) {
				r := stats.RatingCount{Row: random.IntN(2), Count: 1}
				r.Column = r.Row
				if hard {
					r.Column = random.IntN(2)
				}
				tasks[i] = append(tasks[i], r)
				table[r.Row][r.Column]++
			}
		}
		if stats.ComputeKappa(tasks, 2, stats.Unweighted).Lower > truth {
			byTask++
		}
		if stats.ComputeKappa(expandToTasks(table, 1), 2, stats.Unweighted).Lower > truth {
			pooled++
		}
	}
	t.Logf("the lower bound misses in %d of %d by task, and in %d pooled", byTask, samples, pooled)
	if byTask > samples/40 || pooled < samples/20 {
		t.Errorf("expected a miss rate of at most 2.5%% by task, and at least 5%% pooled")
	}
}
