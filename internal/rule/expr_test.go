package rule

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/evigate/evigate/evidence"
)

func parseRecordInput(t testing.TB, text string) Input {
	t.Helper()
	var r evidence.Record
	if err := json.Unmarshal([]byte(text), &r); err != nil {
		t.Fatal(err)
	}
	return Input{Record: &r}
}

func TestExpressions(t *testing.T) {
	in := parseRecordInput(t, `{"task":"a","input":{"n":2.0,"x":0.5,"id":12345678901234567890123},"reply":"I refunded $1,250.50 on A-25, not 250.","cost":{"usd":1},"steps":3}`)
	for source, expected := range map[string]string{
		`task.input.n + 1`:                  "3",
		`task.input.x < 1 && cost == 1`:     "true",
		`task.input.id`:                     `"12345678901234567890123"`,
		`steps * 2`:                         "6",
		`numbers(reply)`:                    "[1250.5,250]",
		`numbers("-25 1.25 2025-01-25 .5")`: "[-25,1.25,0.5]",
		`numbers("Total:25.Then v2 10:30 1.2.3 -$4 7th")`:         "[25,-4]",
		`25 in numbers("250")`:                                    "false",
		`parseJSON('{"a":[1]}').a[0] + 1`:                         "2",
		`toJSON({"b": 1, "a": "<"})`:                              `"{\"a\":\"<\",\"b\":1}"`,
		`[status, outcome, claim]`:                                `["finished","unavailable",""]`,
		`has(tags.tier)`:                                          "false",
		`record.steps`:                                            "3",
		`size(calls) == 0`:                                        "error: calls was not recorded",
		`duration_ms < 5`:                                         "error: duration_ms was not recorded",
		`task.expected.n == 1`:                                    "error: no such key: expected",
		`sameItems([{"x":5},{"y":7}], [{"y":7.0},{"x":5}])`:       "true",
		`sameItems([{"x":5},{"y":7}], [{"y":7},{"x":5},{"x":5}])`: "false",
		`sameItems([1,1,2], [1,2,2])`:                             "false",
		`lists.range(3000).all(a, lists.range(3000).size() > a)`:  "error: operation cancelled: actual cost limit exceeded",
	} {
		e, err := Compile(source)
		if err != nil {
			t.Errorf("%s: %v", source, err)
			continue
		}
		value, err := e.EvaluateValue(in)
		actual := FormatJSON(value)
		if err != nil {
			actual = "error: " + err.Error()
		}
		if actual != expected {
			t.Errorf("%s = %s, expected %s", source, actual, expected)
		}
	}
}

func TestACallIsAnOrdinaryMap(t *testing.T) {
	in := parseRecordInput(t, `{"task":"a","tool_calls":[{"name":"f","args":{"x":"secret"}},{"name":"g"}]}`)
	e, err := CompileBool(`toJSON(calls).contains("secret") && has(calls[0].args) && !has(calls[1].args) && "args" in calls[0] &&
		calls[0] == calls[0] && calls[0] != calls[1] && calls[0].exists(k, k == "args") && calls[1].?args.orValue(1) == 1`)
	if err != nil {
		t.Fatal(err)
	}
	if isTrue, err := e.EvaluateBool(in); !isTrue {
		t.Errorf("it does not hold: %v", err)
	}
}

func TestUsesExcludesLoopVariables(t *testing.T) {
	e, err := Compile(`task.input.all(key, key != reply)`)
	if err != nil {
		t.Fatal(err)
	}
	if e.UsesVariable("key") || !e.UsesVariable("task") || !e.UsesVariable("reply") {
		t.Errorf("uses %v, want task and reply", e.uses)
	}
}

func TestTemplate(t *testing.T) {
	tpl, err := CompileTemplate(`a/{{ task.input }}/{{ {"k": {"j": "}}"}}.k.j }}{{"{{"}}`)
	if err != nil {
		t.Fatal(err)
	}
	actual, err := tpl.Render(parseRecordInput(t, `{"task":"a","input":"x {{ y }}"}`), strings.ToUpper)
	if expected := "a/X {{ Y }}/}}{{"; err != nil || actual != expected {
		t.Errorf("got %q, %v; expected %q", actual, err, expected)
	}
}

func TestClaim(t *testing.T) {
	c, err := CompileClaim(`reply.contains("done")`)
	if err != nil {
		t.Fatal(err)
	}
	for text, expected := range map[string]evidence.Claim{`{"reply":"done"}`: evidence.Done, `{"reply":""}`: evidence.NotDone, `{}`: ""} {
		if actual := c.EvaluateClaim(parseRecordInput(t, text)); actual != expected {
			t.Errorf("%s claims %q, expected %q", text, actual, expected)
		}
	}
}

func TestNullHasNoMembers(t *testing.T) {
	in := parseRecordInput(t, `{"task":"a","input":{"error":null,"order":{"id":7,"refund":null},"list":[null,{"id":1}]}}`)
	for _, source := range []string{
		"!has(task.input.error.code)", "task.input.error == null && has(task.input.error)", "has(task.input.order.id)",
		"task.input.?order.?refund.?id.orValue(0) == 0", "task.?input.?order.?id.orValue(0) == 7", "!has(task.input.?order.refund.id)",
		"task.input.error[?'code'].orValue(0) == 0", "task.input.list.filter(x, has(x.id)).size() == 1", "task.input.list[?1].?id.hasValue()",
	} {
		e, err := CompileBool(source)
		if err != nil {
			t.Fatal(err)
		}
		if actual, err := e.EvaluateBool(in); !actual || err != nil {
			t.Errorf("%s is %v, %v", source, actual, err)
		}
	}
}

func TestOmittedValueIsUnavailableAndNotAbsent(t *testing.T) {
	for _, call := range []string{`{"name":"a","args":` + evidence.Omitted + `,"output":"cut…"}`, `{"name":"a","args":"{\"force\":true}","output":"…"}`, `{"name":"a","args":{"force":` + evidence.Omitted + `},"output":"…"}`} {
		in := parseRecordInput(t, `{"task":"a","input":`+evidence.Omitted+`,"tool_calls":[`+call+`]}`)
		for _, source := range []string{
			"has(task.input) && has(task.input.force)", "task.?input.?force.orValue(false)", "has(record.input.force)",
			"calls.exists(c, has(c.args) && has(c.args.force) && c.args.force == true)", "calls.exists(c, c.?args.?force.orValue(false))",
			"calls.exists(c, 'args' in c && 'force' in c.args && c.args.force == true)", "calls.exists(c, has(c.output) && c.output.contains('force'))",
			"calls.exists(c, c.?output.orValue('').contains('force'))", "toJSON(calls).contains('force')",
		} {
			e, err := CompileBool(source)
			if err != nil {
				t.Fatal(err)
			}
			if actual, err := e.EvaluateBool(in); err == nil {
				t.Errorf("%s is %v of %s", source, actual, call)
			}
		}
	}
}

// FuzzNumbers asserts that a number between spaces is found in any context, and that one inside an id is not.
func FuzzNumbers(f *testing.F) {
	f.Add("$1,250.00 on 2026-03-04, -", int64(-25))
	f.Fuzz(func(t *testing.T, text string, n int64) {
		around := ExtractNumbers(text)
		for _, form := range []string{"%d", "%d.00"} {
			expected := slices.Concat(around, []any{n}, around)
			if actual := ExtractNumbers(text + " " + fmt.Sprintf(form, n) + " " + text); !slices.Equal(actual, expected) {
				t.Errorf("got %v, expected %v", actual, expected)
			}
		}
		if actual := ExtractNumbers(fmt.Sprintf("%s A%d", text, n)); !slices.Equal(actual, around) {
			t.Errorf("an id added to %v gave %v", around, actual)
		}
	})
}

func FuzzTemplate(f *testing.F) {
	for _, seed := range []string{"a {{ 1 }}", `{{ "\" }}`, "{{ {1:{2:3}} }}", "}}{{"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, source string) {
		if quoted := strconv.Quote(source); findClosingBraces(quoted+"}}") != len(quoted) {
			t.Errorf("the string %s ends its expression", quoted)
		}
		tpl, err := CompileTemplate(source)
		if err != nil {
			return
		}
		if actual, _ := tpl.Render(Input{}, nil); !strings.Contains(source, "{{") && actual != source {
			t.Errorf("plain text %q became %q", source, actual)
		}
	})
}
