package metric_test

import (
	"fmt"
	"log"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/metric"
)

// Two tasks run twice each, and one of them fails once.
func ExampleCollector() {
	collector := metric.NewCollector(metric.Options{})
	sink := collector.Sink() // one for each goroutine
	for i, state := range []evidence.State{evidence.Verified, evidence.Verified, evidence.Verified, evidence.Failed} {
		r := &evidence.Record{Run: "today", Variant: "v2", Task: fmt.Sprint(i / 2), Outcome: &evidence.Outcome{State: state}}
		if err := sink.Record(r, evidence.Origin{File: "harness", Line: i + 1}); err != nil {
			log.Fatal(err)
		}
	}
	set, err := collector.Settle()
	if err != nil {
		log.Fatal(err)
	}
	summary := set.Variants[0].Summarize(metric.View{K: 2})
	for _, id := range []string{"task_success", "pass_hat_k", "pass_at_k", "cost_per_success"} {
		fmt.Println(id, summary.Metrics[id].Value) // NaN is unavailable
	}
	// Output:
	// task_success 0.75
	// pass_hat_k 0.5
	// pass_at_k 1
	// cost_per_success NaN
}
