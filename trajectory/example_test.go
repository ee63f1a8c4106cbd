package trajectory_test

import (
	"encoding/json"
	"fmt"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/trajectory"
)

func ExampleMatcher_Match() {
	expected := []evidence.ExpectedCall{
		{Name: "find_order"},
		{Name: "refund", Args: json.RawMessage(`{"amount": 25}`)},
	}
	actual := []evidence.ToolCall{
		{Name: "find_order", Args: json.RawMessage(`{"order": "A-7"}`)},
		{Name: "read_policy"},
		{Name: "refund", Args: json.RawMessage(`{"amount": 25, "note": "late"}`)},
	}
	for _, mode := range []trajectory.Mode{trajectory.Exact, trajectory.Subset} {
		match := trajectory.NewMatcher(trajectory.Options{Args: mode}).Match(expected, actual)
		fmt.Printf("%s: %d matched, in order: %v\n", mode, match.Matched, match.InOrder)
	}
	// Output:
	// exact: 1 matched, in order: false
	// subset: 2 matched, in order: true
}
