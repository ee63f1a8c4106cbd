package engine

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/textfmt"
)

func TestSortTasksMatchesNaturalOrder(t *testing.T) {
	piece := rapid.SampledFrom([]string{"a", "-", "0", "1", "9", ":", "12345678", "\x00", "é"})
	id := rapid.Map(rapid.SliceOfN(piece, 0, 6), func(pieces []string) string { return strings.Join(pieces, "") })
	rapid.Check(t, func(t *rapid.T) {
		shared, ids := id.Draw(t, "shared"), rapid.SliceOfN(id, 1, 30).Draw(t, "ids")
		tasks, distinct := make([]shardTask, len(ids)), map[string]bool{}
		for i := range ids {
			tasks[i].local, distinct[ids[i]] = int32(i), true
		}
		variantRowsByShard := func(t shardTask) string { return shared + ids[t.local] }
		if got := sortTasks(tasks, variantRowsByShard); got != len(distinct) {
			t.Fatalf("%d distinct ids, not %d", got, len(distinct))
		}
		for i := range tasks[1:] {
			if a, b := variantRowsByShard(tasks[i]), variantRowsByShard(tasks[i+1]); textfmt.CompareNatural(a, b) > 0 {
				t.Fatalf("%q comes before %q", a, b)
			}
		}
	})
}

func TestDuplicateIndexEntriesAreMerged(t *testing.T) {
	if testing.Short() {
		t.Skip("large input")
	}
	const tasks = maxHashedTasks + 10
	collector := NewCollector(Options{})
	sink := collector.NewSink()
	for row := range 2 * tasks {
		if err := sink.Record(&evidence.Record{Variant: "v", Task: fmt.Sprint(row % tasks), Trial: new(row / tasks)}, evidence.Origin{}); err != nil {
			t.Fatal(err)
		}
	}
	set, err := collector.Resolve()
	if err != nil {
		t.Fatal(err)
	}
	if v := set.Variants[0]; len(v.tasks) != tasks || v.Trials != 2*tasks || v.DefaultK != 2 {
		t.Errorf("%d tasks, %d trials, k %d; expected %d, %d and 2", len(v.tasks), v.Trials, v.DefaultK, tasks, 2*tasks)
	}
}
