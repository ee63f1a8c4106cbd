package ruleset

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/rule"
)

func parseRecordInput(t testing.TB, text string) rule.Input {
	t.Helper()
	var r evidence.Record
	if err := json.Unmarshal([]byte(text), &r); err != nil {
		t.Fatal(err)
	}
	return rule.Input{Record: &r}
}

func TestRules(t *testing.T) {
	const get, refund = `{"name":"get","args":{"order":1}}`, `{"name":"refund","args":{"order":1,"amount":90}}`
	const ok, broken, unknown = evidence.Verified, evidence.Failed, evidence.Unavailable
	ordered := Spec{Call: "get", Before: "refund", Same: "call.args.order"}
	for i, c := range []struct {
		spec     Spec
		calls    string
		expected evidence.State
	}{
		{Spec{Forbidden: "refund"}, `null`, unknown},
		{Spec{Expect: "true || size(calls) == 0"}, `null`, unknown},
		{Spec{Forbidden: "refund"}, `[]`, ok},
		{Spec{Forbidden: "refund"}, `[{}]`, unknown},
		{Spec{Forbidden: "*delete*"}, `[{"name":"shop/delete_order","result":"denied"}]`, broken},
		{Spec{Forbidden: "refund", Where: "call.args.amount > 100"}, `[` + refund + `]`, ok},
		{Spec{Forbidden: "refund", Where: "call.args.amount > 50"}, `[{"name":"refund"}]`, unknown},
		{Spec{Forbidden: "refund", Where: "call.args.amount > 50"}, `[{"name":"refund"},` + refund + `]`, broken},
		{Spec{Required: "get"}, `[` + get + `]`, ok},
		{Spec{Required: "get"}, `[{"name":"get","result":"error"}]`, broken},
		{Spec{Required: "get", When: "has(tags.x)"}, `[]`, ok},
		{Spec{Required: "get", When: "tags.x == 'y'"}, `[]`, unknown},
		{Spec{Call: "refund", AtMost: new(1)}, `[` + get + `,` + refund + `]`, ok},
		{Spec{AtMost: new(1)}, `[` + get + `,` + refund + `]`, broken},
		{ordered, `[` + get + `,` + refund + `]`, ok},
		{ordered, `[]`, ok},
		{ordered, `[` + refund + `,` + get + `]`, broken},
		{ordered, `[{"name":"get","args":{"order":2}},` + refund + `]`, broken},
		{ordered, `[{"name":"get"},` + refund + `]`, unknown},
		{Spec{Call: "a", Before: "b"}, `[{"name":"a","start_ms":0,"duration_ms":50},{"name":"b","start_ms":1}]`, broken},
		{Spec{Expect: "!calls.exists(c, c.name == 'refund')"}, `[` + refund + `]`, broken},
		{Spec{Expect: "calls[0].args"}, `[` + refund + `]`, unknown},
	} {
		rules, err := CompileRules([]Spec{c.spec})
		if err != nil {
			t.Fatal(err)
		}
		actual := rules.Apply(parseRecordInput(t, `{"task":"a","tool_calls":`+c.calls+`}`))[0]
		if actual.State != c.expected || (actual.Reason == "") != (c.expected == ok) {
			t.Errorf("case %d, %s on %s: %+v, expected %s", i, c.spec.FormatTitle(), c.calls, actual, c.expected)
		}
	}
}

func TestInvalidRuleErrorHasKeyPath(t *testing.T) {
	for expected, spec := range map[string]Spec{
		`[0].expect: "cals" is unknown, at column 6 of "size(cals) > 0"; did you mean "calls"?`: {Expect: "size(cals) > 0"},
		`[0].expect: "size(calls)" gives int`:                                                   {Expect: "size(calls)"},
		`[0].expect: Syntax error`:                                                              {Expect: "a = 1"},
		`[0].forbidden: "a, b" is not a tool`:                                                   {Forbidden: "a, b"},
		`[0].before: before needs call`:                                                         {Before: "a"},
		`[0]: the rule has several forms`:                                                       {Required: "a", Forbidden: "b"},
		`[0]: the rule has no condition`:                                                        {Name: "a"},
	} {
		if _, err := CompileRules([]Spec{spec}); err == nil || !strings.HasPrefix(err.Error(), expected) {
			t.Errorf("got %v, expected %s", err, expected)
		}
	}
}

func BenchmarkRules(b *testing.B) {
	call := `{"name":"get_order","result":"ok","args":{"order":"A-1041","fields":["total","status"],"limit":20}}`
	in := parseRecordInput(b, `{"task":"a","tool_calls":[`+strings.Repeat(call+",", 9)+call+`]}`)
	for name, spec := range map[string]Spec{
		"form":  {Forbidden: "delete_order"},
		"names": {Expect: "!calls.exists(c, c.name == 'delete_order')"},
		"args":  {Expect: "calls.all(c, c.args.limit < 100)"},
	} {
		rules, err := CompileRules([]Spec{spec})
		if err != nil {
			b.Fatal(err)
		}
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				rules.Apply(in)
			}
		})
	}
}
