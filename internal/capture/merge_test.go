package capture

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/evigate/evigate/evidence"
)

// parseCalls parses space-separated NAME=ARGS pairs. "-" is a recording with no calls.
func parseCalls(text string) (calls []evidence.ToolCall) {
	if text == "-" {
		return []evidence.ToolCall{}
	}
	for word := range strings.FieldsSeq(text) {
		name, args, _ := strings.Cut(word, "=")
		calls = append(calls, evidence.ToolCall{Name: name, Args: json.RawMessage(args)})
	}
	return calls
}

func formatNames(calls []evidence.ToolCall) string {
	var names []string
	for _, call := range calls {
		names = append(names, call.Name)
	}
	return strings.Join(names, " ")
}

func TestMergeCallsCountsEachCallOnce(t *testing.T) {
	for _, test := range []struct{ primary, secondary, expected string }{
		{`a={"x":1,"y":2} b={}`, `mcp__shop__a={"y":2,"x":1.0} local={} b`, "a local b"},
		{`a={}`, `a={} a={}`, "a a"},
		{`a={"x":1}`, `a={"x":2}`, "a a"},
		{`a a={"x":1}`, `a={"x":2} a={"x":1}`, "a a"},
		{`order={}`, `delete_order={}`, "delete_order order"},
	} {
		if actual := formatNames(MergeCalls(parseCalls(test.primary), parseCalls(test.secondary), "shop")); actual != test.expected {
			t.Errorf("%s with %s: got %s, expected %s", test.primary, test.secondary, actual, test.expected)
		}
	}
	empty := parseCalls("-")
	if MergeCalls(nil, nil) != nil || MergeCalls(empty, nil) == nil || MergeCalls(nil, empty) == nil {
		t.Error("MergeCalls does not distinguish an empty recording from no recording")
	}
}

func TestMergeAppliesSourcePrecedence(t *testing.T) {
	merged := Merge([]Recording{
		{Source: SourceTrace, Calls: parseCalls("shop_refund log"), Usage: []evidence.Usage{{Model: "trace"}}, Cost: &evidence.Cost{USD: 1}},
		{Source: SourceEvents, Calls: parseCalls("mcp__shop__refund"), Usage: []evidence.Usage{{Model: "events"}}, InvalidReason: "bad line"},
		{Source: SourceMCPProxy, Calls: parseCalls("refund={}"), ServerNames: []string{"shop"}},
	})
	if formatNames(merged.Calls) != "refund log" || merged.Usage[0].Model != "events" || merged.Cost.USD != 1 || merged.InvalidReason != "bad line" {
		t.Errorf("got %+v", merged)
	}
}

func TestMergeIgnoresLostSpansOnlyIfAnotherSourceHasTheCalls(t *testing.T) {
	for _, test := range []struct {
		events, trace      string
		servers            []string
		isLost, isUnlisted bool // whether IncompleteReason and UnrecordedCall are expected to count
	}{
		{"", "a", nil, true, true},
		{"", "", nil, true, true},
		{"a", "a b", nil, true, true},
		{"a b", "a", nil, false, false},
		{"-", "", nil, true, false},
		{"-", "", []string{"shop"}, false, false},
	} {
		for trace, expected := range map[*Recording]bool{{IncompleteReason: "lost"}: test.isLost, {UnrecordedCall: "unlisted"}: test.isUnlisted} {
			trace.Source, trace.Calls = SourceTrace, parseCalls(test.trace)
			merged := Merge([]Recording{*trace, {Source: SourceEvents, Calls: parseCalls(test.events), ServerNames: test.servers}})
			if (merged.IncompleteReason != "") != expected {
				t.Errorf("%+v with %+v: IncompleteReason = %q", test, trace, merged.IncompleteReason)
			}
		}
	}
}
