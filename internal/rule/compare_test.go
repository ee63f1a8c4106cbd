package rule

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

// assertExpressions compares each expression's value as JSON, or the start of "error: MESSAGE".
func assertExpressions(t *testing.T, in Input, expectedBySource map[string]string) {
	t.Helper()
	for source, expected := range expectedBySource {
		expression, err := Compile(source, "json", "text")
		if err != nil {
			t.Errorf("%s: %v", source, err)
			continue
		}
		value, err := expression.EvaluateValue(in)
		actual := FormatJSON(value)
		if err != nil {
			actual = "error: " + err.Error()
		}
		if actual != expected && (err == nil || !strings.HasPrefix(actual, expected)) {
			t.Errorf("%s: got %s, expected %s", source, actual, expected)
		}
	}
}

func TestComparisonOfDifferentTypesIsAnError(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	document, _ := ParseJSON([]byte(`{"one":1,"half":0.5,"text":"1","flag":true,"none":null,"rows":[{"deleted":1}],"ids":["1","2"],"object":{"1":2}}`))
	const intWithString, intWithBool = "error: cannot compare int with string; convert", "error: cannot compare int with bool; compare the number"
	assertExpressions(t, Input{Vars: map[string]any{"json": document}}, map[string]string{
		`json.one == json.text`:                                intWithString,
		`json.one != '1'`:                                      intWithString,
		`!(json.one == true)`:                                  intWithBool,
		`!json.rows.exists(r, r.deleted == true)`:              intWithBool,
		`json.rows.all(r, r.deleted != true)`:                  intWithBool,
		`json.rows.filter(r, r.deleted == true)`:               intWithBool,
		`json.rows.exists_one(r, r.deleted == true)`:           intWithBool,
		`json.one == true ? 1 : 0`:                             intWithBool,
		`json.rows != [{'deleted': true}]`:                     intWithBool,
		`json.one in ['1', '2']`:                               intWithString,
		`!(1 in json.ids)`:                                     intWithString,
		`1 in json.object`:                                     intWithString,
		`json.?one == optional.of('1')`:                        intWithString,
		`json.?one.orValue(false) == true`:                     intWithBool,
		`sameItems([1, 2], json.ids)`:                          intWithString,
		`sets.intersects(json.ids, [1])`:                       intWithString,
		`sets.contains(json.ids, [1])`:                         intWithString,
		`sets.equivalent(json.ids, [1, 2])`:                    intWithString,
		`json.ids.hasAny([1])`:                                 intWithString,
		`json.ids.hasAll([1])`:                                 intWithString,
		`json.ids.hasOnly([1, 2])`:                             "error: cannot compare string with int",
		`json.text == true`:                                    "error: cannot compare string with bool; compare as text",
		`json.ids == '1'`:                                      "error: cannot compare list with string",
		`json.object != json.ids`:                              "error: cannot compare map with list",
		`json.text == timestamp(0)`:                            "error: cannot compare string with google.protobuf.Timestamp",
		`'1' in json.text`:                                     "error: cannot search string for string",
		`json.one == 1.0 && json.half != 1`:                    "true",
		`json.one == 1u && json.one in [1.0, 2.0]`:             "true",
		`json.none != 'a' && json.text != null`:                "true",
		`json.none in ['a'] || json.one in [null]`:             "false",
		`json.none in json.object || json.one in []`:           "false",
		`json.one in ['1', 1]`:                                 "true",
		`json.one == true || json.one == 1`:                    "true",
		`type(json.one) == string && json.one == ''`:           "false",
		`string(json.flag) in ['true', '1']`:                   "true",
		`json.ids == [1]`:                                      "false",
		`json.ids == [1, '3']`:                                 "false",
		`json.rows == [{'other': true}]`:                       "false",
		`sameItems([1], json.ids)`:                             "false",
		`'1' in json.object && !('2' in json.object)`:          "true",
		`json.ids.hasExactly(['2', '1', '1'])`:                 "true",
		`json.ids.hasOnly(['1'])`:                              "false",
		`cel.bind(l, lists.range(3000), l.all(a, !(-1 in l)))`: "error: operation cancelled: actual cost limit exceeded",
	})
}

func generateValue(random *rand.Rand, depth int) any {
	scalars := []any{nil, true, false, int64(0), int64(1), 0.5, "1", "true"}
	switch choice := random.IntN(len(scalars) + 3*depth); {
	case choice < len(scalars):
		return scalars[choice]
	case choice%2 == 0:
		return []any{generateValue(random, depth-1), generateValue(random, depth-1)}
	default:
		return map[string]any{fmt.Sprint(random.IntN(2)): generateValue(random, depth-1)}
	}
}

func TestComparisonOperatorsAgree(t *testing.T) {
	var expressions []*Expr
	for _, source := range []string{"a == b", "b == a", "!(a != b)", "a in [b]", "[a] == [b]", "sameItems([a], [b])"} {
		expression, err := Compile(source, "a", "b")
		if err != nil {
			t.Fatal(err)
		}
		expressions = append(expressions, expression)
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 3000 {
		a, b := generateValue(random, 2), generateValue(random, 2)
		in := Input{Vars: map[string]any{"a": a, "b": b}}
		_, firstErr := expressions[0].EvaluateBool(in)
		for _, expression := range expressions {
			if isEqual, err := expression.EvaluateBool(in); isEqual != (FormatJSON(a) == FormatJSON(b)) || (err == nil) != (firstErr == nil) {
				t.Fatalf("%s with a = %s, b = %s: got %v, %v", expression, FormatJSON(a), FormatJSON(b), isEqual, err)
			}
		}
	}
}

func TestReplySearchAcceptsTypographicQuotes(t *testing.T) {
	assertExpressions(t, parseRecordInput(t, `{"task":"a","reply":"I can’t say “yes”"}`), map[string]string{
		`reply.contains("can't")`:                         "true",
		`!reply.lowerAscii().startsWith("i can't")`:       "false",
		`reply.endsWith('"yes"')`:                         "true",
		`reply.matches("can'?t")`:                         "true",
		`["won't", "can't"].exists(w, reply.contains(w))`: "true",
		`reply.contains('’')`:                             "true",
		`reply.contains('‘')`:                             "false",
	})
}
