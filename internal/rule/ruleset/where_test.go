package ruleset

import (
	"strings"
	"testing"

	"github.com/evigate/evigate/evidence"
)

func TestWhereOfBeforeRuleReadsOnlyTheRequest(t *testing.T) {
	for where, isAccepted := range map[string]bool{
		"call.args.amount > 100": true, "has(call.args.output)": true, "call['args'].result == 1": true, "call.name == 'refund'": true,
		"call.output.contains('true')": false, "call['result'] == 'ok'": false, "call.?effect.hasValue()": false,
		"has(call.output)": false, "toJSON(call).contains('true')": false, "call.name == 'verify'": false,
	} {
		_, err := CompileRules([]Spec{{Call: "verify", Before: "refund", Where: where}})
		if (err == nil) != isAccepted || err != nil && !strings.Contains(err.Error(), "call_where") {
			t.Errorf("where %s: got %v", where, err)
		}
	}
}

func TestCallWhereSelectsTheEarlierCall(t *testing.T) {
	rules, err := CompileRules([]Spec{{Call: "verify", CallWhere: "call.output == 'yes'", Before: "refund"}})
	if err != nil {
		t.Fatal(err)
	}
	for calls, expected := range map[string]evidence.State{
		`{"name":"verify","output":"yes"},{"name":"refund"}`:                                 evidence.Verified,
		`{"name":"verify","output":"no"},{"name":"refund","output":"yes"}`:                   evidence.Failed,
		`{"name":"verify","output":"no"},{"name":"refund"},{"name":"verify","output":"yes"}`: evidence.Failed,
		`{"name":"verify"},{"name":"refund"}`:                                                evidence.Unavailable,
	} {
		if actual := rules.Apply(parseRecordInput(t, `{"task":"a","tool_calls":[`+calls+`]}`))[0]; actual.State != expected {
			t.Errorf("%s: expected %s, got %+v", calls, expected, actual)
		}
	}
}
