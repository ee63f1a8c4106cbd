package intercept

import (
	"testing"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/rule"
	"github.com/evigate/evigate/internal/rule/ruleset"
	"github.com/evigate/evigate/internal/suite"
	"github.com/evigate/evigate/internal/verify/source"
)

func TestSelectActionAppliesDenyAndFaults(t *testing.T) {
	rules, err := ruleset.CompileRules(nil)
	if err != nil {
		t.Fatal(err)
	}
	policy, err := CompilePolicy(map[string]suite.Tool{
		"pay": {Deny: "call.args.amount > 10"},
		"p*":  {Faults: []suite.Fault{{Error: "busy"}, {Calls: []int{3}, DropReply: true, When: "call.args.missing"}}},
	}, rules, true)
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		args                string
		number              int
		isDenied, isInvalid bool
		fault               evidence.Fault
	}{
		{args: `{"amount": 11}`, number: 1, isDenied: true},
		{args: `{}`, number: 1, isDenied: true},
		{args: `{"amount": 1}`, number: 1, fault: evidence.FaultError},
		{args: `{"amount": 1}`, number: 2},
		{args: `{"amount": 1}`, number: 3, isInvalid: true},
	} {
		action := policy.SelectAction(source.EvalContext{Input: rule.Input{Record: &evidence.Record{}}}, &evidence.ToolCall{Name: "pay", Args: []byte(c.args)}, 0, c.number)
		if action.Deny != c.isDenied || action.Fault != c.fault || (action.InvalidReason != "") != c.isInvalid {
			t.Errorf("%+v: got %+v", c, action)
		}
	}
}
