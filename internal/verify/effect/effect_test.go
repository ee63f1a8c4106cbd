package effect

import (
	"fmt"
	"slices"
	"testing"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/suite"
)

func TestSplitIdempotencyKeyReturnsCanonicalArguments(t *testing.T) {
	for args, expected := range map[string][2]string{
		`{"b": 1.0, "idempotency_key": "k", "a": 2}`: {"k", `{"a":2,"b":1}`},
		`{"idempotencyKey": 7}`:                      {"7", `{}`},
		`{"idempotency_key": null}`:                  {"", `{}`},
		`not JSON`:                                   {"", `not JSON`},
	} {
		if key, otherArgs := splitIdempotencyKey([]byte(args), defaultKeyArgs); [2]string{key, otherArgs} != expected {
			t.Errorf("%s: got %q and %s, expected %q", args, key, otherArgs, expected)
		}
	}
}

func TestGroupOperationsIsTransitive(t *testing.T) {
	var lookups []*lookup
	for index, keys := range [][2]string{{"a", "x"}, {"b", "y"}, {"c", "z"}, {"a", "y"}} {
		lookups = append(lookups, &lookup{call: &evidence.ToolCall{}, index: index, subject: keys[0], identity: keys[1]})
	}
	var actual [][]int
	for _, operation := range groupOperations(lookups) {
		var indexes []int
		for _, l := range operation {
			indexes = append(indexes, l.index)
		}
		actual = append(actual, indexes)
	}
	if expected := "[[0 1 3] [2]]"; fmt.Sprint(actual) != expected {
		t.Errorf("got %v, expected %s", actual, expected)
	}
}

func TestSortPatternsPutsSpecificEntriesFirst(t *testing.T) {
	actual := SortPatterns(map[string]suite.Tool{"*": {}, "get_*": {}, "a": {}, "get_order": {}})
	if expected := []string{"get_order", "a", "get_*", "*"}; !slices.Equal(actual, expected) {
		t.Errorf("got %v, expected %v", actual, expected)
	}
}
