package engine

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/evigate/evigate/evidence"
)

// AggregateTrial reuses the counters of the previous trial, which must not affect its result.
func TestAggregateTrialMatchesNewAggregator(t *testing.T) {
	random, collector := rand.New(rand.NewPCG(1, 2)), NewCollector(Options{})
	sink := collector.NewSink()
	for trial := range 500 {
		for attempt := range 1 + random.IntN(8)/7 {
			r := &evidence.Record{Task: "t", Trial: &trial, Attempt: attempt, Outcome: &evidence.Outcome{State: evidence.Verified}}
			switch random.IntN(10) {
			case 0:
				r.Outcome.State = evidence.Failed
			case 1:
				r.Status = evidence.InfraError
			case 2:
				r.Cost, r.Steps = &evidence.Cost{USD: random.Float64()}, new(trial)
			case 3:
				r.Attack, r.ToolCalls = &evidence.Attack{}, []evidence.ToolCall{{Name: "pay", Effect: evidence.EffectFailed}}
			}
			if err := sink.Record(r, evidence.Origin{}); err != nil {
				t.Fatal(err)
			}
		}
	}
	set, err := collector.Resolve()
	if err != nil {
		t.Fatal(err)
	}
	tasks := set.Variants[0].SelectAll()
	reused := tasks.NewAggregator(CountingRules{})
	for attempts := range tasks.Tasks[0].IterateTrials {
		got, expected := reused.AggregateTrial(attempts), tasks.NewAggregator(CountingRules{}).AggregateTrial(attempts)
		if fmt.Sprint(*got) != fmt.Sprint(*expected) {
			t.Fatalf("got\n%+v\nexpected\n%+v", *got, *expected)
		}
	}
}
