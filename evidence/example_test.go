package evidence_test

import (
	"fmt"

	"github.com/evigate/evigate/evidence"
)

// A claim of success is not scored until a check has produced a verdict.
func ExampleRecord_Standing() {
	r := evidence.Record{Task: "refund-7", Claim: evidence.Done}
	fmt.Println(r.State(), r.Standing().Scored())

	r.Checks = []evidence.Check{{Name: "one refund", State: evidence.Failed, Reason: "no row"}}
	fmt.Println(r.State(), r.Standing().Scored())
	// Output:
	// unavailable false
	// failed true
}
