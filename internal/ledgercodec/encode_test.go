package ledgercodec

import (
	"encoding/json"
	"testing"

	"github.com/evigate/evigate/evidence"
)

func TestMarshalWritesOneLineOfValidUTF8(t *testing.T) {
	line, err := Marshal(&evidence.Record{
		Task: "a\u2028b\xff<", Input: json.RawMessage("{\n \"a b\": [1, \"\u2029\"]\n}"), Checks: []evidence.Check{{}},
		Quality: []evidence.Quality{{}}, Cost: &evidence.Cost{}, Tags: map[string]string{"b": "\n", "a": ""},
	})
	const expected = `{"task":"a\u2028b�<","checks":[{}],"quality":[{"score":null}],"cost":{"usd":0},"tags":{"a":"","b":"\n"},"input":{"a b":[1,"\u2029"]}}`
	if err != nil || string(line) != expected+"\n" {
		t.Errorf("got %s, %v", line, err)
	}
	for _, raw := range []string{`{"a":`, `{} {}`, `1,"claim":"done"`, "nul"} {
		if line, err := Marshal(&evidence.Record{Task: "a", Input: json.RawMessage(raw)}); err == nil {
			t.Errorf("wrote %s", line)
		}
	}
}
