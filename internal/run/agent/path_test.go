package agent

import (
	"encoding/json"
	"strings"
	"testing"
)

// FuzzPath checks that a path finds only non-null values that occur in the response body.
func FuzzPath(f *testing.F) {
	f.Add(`$.choices[-1]["message"].0`, `{"choices": [1, {"message": ["text", null]}]}`)
	f.Fuzz(func(t *testing.T, source, body string) {
		value := parseJSONPath(source).findValue([]byte(body))
		if value != nil && (!json.Valid(value) || !strings.Contains(body, string(value)) || strings.TrimSpace(string(value)) == "null") {
			t.Errorf("%s in %s is %s", source, body, value)
		}
	})
}
