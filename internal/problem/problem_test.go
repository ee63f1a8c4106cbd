package problem

import (
	"strings"
	"testing"
)

func TestSyntaxErrorHasPositionAndRemedy(t *testing.T) {
	for text, expected := range map[string][2]string{
		"```json\n{}\n```":         {"f:1:1:", "code fence"},
		"{\n  // note\n}":          {"f:2:3:", "comment"},
		"{\"a\": 1,\n \"b\": NaN}": {"f:2:7:", "write null"},
		`{"a": True}`:              {"f:1:7:", "lower case"},
		"{'a': 1}":                 {"f:1:2:", "double quotes"},
		"{“a”: 1}":                 {"f:1:2:", "double quotes"},
		"[1,\n]":                   {"f:2:1:", "comma"},
		"{\"a\":\u00a01}":          {"f:1:6:", "no-break"},
		`{"a": [1`:                 {"f:1:", "truncated"},
		"":                         {"f:1:", "truncated"},
	} {
		if got := AddLocation(FindJSONSyntaxError([]byte(text)), "f", 0).Error(); !strings.HasPrefix(got, expected[0]) || !strings.Contains(got, expected[1]) {
			t.Errorf("%q: got %s, expected %q", text, got, expected)
		}
	}
	if err := FindJSONSyntaxError([]byte(`{"a": [1]}`)); err != nil {
		t.Error(err)
	}
}
