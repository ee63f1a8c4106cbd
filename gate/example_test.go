package gate_test

import (
	"fmt"
	"log"
	"strings"

	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/ledger"
	"github.com/evigate/evigate/metric"
)

// One false claim fails a version that meets its target.
func ExampleEvaluate() {
	const lines = `{"task": "a", "claim": "done", "outcome": {"state": "verified"}}
{"task": "b", "claim": "done", "outcome": {"state": "verified"}}
{"task": "c", "claim": "done", "outcome": {"state": "failed"}}
`
	policy := gate.Policy{Gates: map[string]gate.Threshold{"task_success": {Min: new(0.60), On: "value"}}}
	options, err := policy.Options()
	if err != nil {
		log.Fatal(err)
	}
	collector := metric.NewCollector(options)
	if err := ledger.Scan(strings.NewReader(lines), "v2.jsonl", collector.Sink); err != nil {
		log.Fatal(err)
	}
	set, err := collector.Settle()
	if err != nil {
		log.Fatal(err)
	}
	result, err := gate.Evaluate(gate.Request{Evidence: set, Policy: policy})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Verdict)
	for _, g := range result.Variants[0].Gates {
		if g.Metric == "false_success" || g.Metric == "task_success" {
			fmt.Println(g.Stage, g.Metric, g.Result)
		}
	}
	// Output:
	// fail
	// veto false_success fail
	// targets task_success pass
}
