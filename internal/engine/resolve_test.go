package engine

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/history"
)

// The engine resolves encoded rows and package history resolves records, so the two must agree.
func TestResolveMatchesHistory(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		records := []*evidence.Record{{Task: "t", Trial: new(0), Kind: evidence.KindStart}}
		for i := range 27 {
			r := &evidence.Record{Task: "t", Trial: new(i / 9), Attempt: i / 3 % 3, Revision: i % 3, Steps: new(i)}
			if random.IntN(3) == 0 {
				records = append(records, r)
			}
			if random.IntN(9) == 0 && r.Revision == 0 && i > 0 {
				records = append(records, r.BuildStartLine())
			}
		}
		random.Shuffle(len(records), func(i, j int) { records[i], records[j] = records[j], records[i] })
		collector := NewCollector(Options{})
		sink := collector.NewSink()
		for i, r := range records {
			if err := sink.Record(r, evidence.Origin{Line: i}); err != nil {
				t.Fatal(err)
			}
		}
		set, err := collector.Resolve()
		if err != nil {
			t.Fatal(err)
		}
		got, expected := map[int][2]int{}, map[int][2]int{} // by trial: the line of the result, and the attempt count
		for attempts := range set.Variants[0].tasks[0].IterateTrials {
			last := set.readHeader(attempts[len(attempts)-1])
			got[int(last.trial)] = [2]int{last.line, len(attempts)}
		}
		for _, trial := range history.GroupTrials(records) {
			expected[*trial.GetResult().Trial] = [2]int{slices.Index(records, trial.GetResult()), len(trial)}
		}
		if !maps.Equal(got, expected) {
			t.Fatalf("seed %d: got %v, expected %v", seed, got, expected)
		}
	}
}
