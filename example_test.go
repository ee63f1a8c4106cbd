package evigate_test

import (
	"context"
	"fmt"
	"log"
	"strings"
	"sync"

	"github.com/evigate/evigate"
	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/gate"
)

const threeTrials = `{"task": "a", "outcome": {"state": "verified"}}
{"task": "b", "outcome": {"state": "verified"}}
{"task": "c", "outcome": {"state": "verified"}}
`

func ExampleReport() {
	result, err := evigate.Report(context.Background(), evigate.Request{Paths: []string{"-"}, Stdin: strings.NewReader(threeTrials)})
	if err != nil {
		log.Fatal(err)
	}
	metrics := result.Variants[0].Metrics
	success := metrics["task_success"]
	fmt.Printf("%.2f, from %.2f to %.2f\n", success.Value, success.Lower, success.Upper)
	fmt.Println("cost measured:", metrics["cost_per_success"].Measured())
	// Output:
	// 1.00, from 0.29 to 1.00
	// cost measured: false
}

// Three successes in three trials are too few to establish a rate of 80%.
func ExampleGate() {
	result, err := evigate.Gate(context.Background(), evigate.Request{
		Paths: []string{"-"}, Stdin: strings.NewReader(threeTrials),
		Gates: map[string]gate.Threshold{"task_success": {Min: new(0.80)}},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Verdict, "until about", result.Deciding().Blocker().MoreTasks, "more tasks have run")
	// Output: inconclusive until about 14 more tasks have run
}

func ExampleCompare() {
	const twoVariants = `{"variant": "old", "task": "a", "outcome": {"state": "verified"}}
{"variant": "old", "task": "b", "outcome": {"state": "failed"}}
{"variant": "new", "task": "a", "outcome": {"state": "verified"}}
{"variant": "new", "task": "b", "outcome": {"state": "verified"}}
`
	result, err := evigate.Compare(context.Background(), "", evigate.Request{
		Paths: []string{"-"}, Stdin: strings.NewReader(twoVariants), Baseline: "old",
	})
	if err != nil {
		log.Fatal(err)
	}
	comparison := result.Comparisons[0]
	fmt.Println(comparison.Candidate, "fixed", comparison.Fixed.Count, "of", comparison.SharedTasks, "tasks")
	// Output: new fixed 1 of 2 tasks
}

// The result has a verdict only if there is a threshold.
func ExampleReview() {
	for _, gates := range []map[string]gate.Threshold{nil, {"task_success": {Min: new(0.20)}}} {
		result, err := evigate.Review(context.Background(), evigate.Request{Paths: []string{"-"}, Stdin: strings.NewReader(threeTrials), Gates: gates})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%q\n", result.Verdict)
	}
	// Output:
	// ""
	// "pass"
}

// Each worker gets its own sink.
func ExampleRecords() {
	var mutex sync.Mutex
	var sinks []*evidence.Memory
	err := evigate.Records(context.Background(), evigate.Request{Paths: []string{"-"}, Stdin: strings.NewReader(threeTrials)}, func() evidence.Sink {
		mutex.Lock()
		defer mutex.Unlock()
		sink := new(evidence.Memory)
		sinks = append(sinks, sink)
		return sink
	})
	if err != nil {
		log.Fatal(err)
	}
	recordCount := 0
	for _, sink := range sinks {
		recordCount += len(sink.Records)
	}
	fmt.Println(recordCount, "records")
	// Output: 3 records
}
