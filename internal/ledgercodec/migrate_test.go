package ledgercodec

import (
	"strings"
	"testing"
)

func TestDecodeAddsCodesToRecordsOfTheFirstRelease(t *testing.T) {
	const head = `{"task":"a","trial":0,`
	for _, test := range []struct{ name, stored, expected string }{
		{"interruption", `"status":"infra_error","error":"interrupted: evigate ended"`, `"error_code":"interrupted"`},
		{"pending decision", `"status":"infra_error","error":"interrupted: it was handed a decision and left no record"`, `"error_code":"decision_pending"`},
		{"teardown", `"error":"teardown: sh ended with exit code 1"`, `"error_code":"teardown"`},
		{"regrade", `"revision":1,"reason":"regrade: new policy"`, `"revision_code":"regrade"`},
		{"reconcile", `"revision":1,"reason":"reconcile"`, `"revision_code":"reconcile"`},
		{"decision", `"revision":1,"reason":"decision: yes: go on"`, `"revision_code":"decision","decision":"yes: go on"`},
		{"incomplete recording", `"rules":[{"name":"the agent's record is whole","state":"unavailable"}]`, `"code":"recording_incomplete"`},
		{"no calls", `"rules":[{"name":"effect checks","state":"unavailable","reason":"the suite checks effects, but nothing shows that"}]`, `"code":"effects_unrecorded"`},
		{"request", `"tool_calls":[{"name":"(request to the agent)","effect":"unknown","reason":"no answer"}]`, `"code":"agent_request"`},
		{"denial", `"tool_calls":[{"name":"pay","result":"denied","reason":"the proxy denied it: deny is true"}]`, `"code":"proxy_denied"`},
		{"unanswered", `"tool_calls":[{"name":"pay","reason":"the server never answered"}]`, `"code":"unanswered"`},
		{"repeat", `"tool_calls":[{"name":"pay","reason":"a repeat that changed nothing: 1 row"}]`, `"code":"no_change"`},
		{"injected error", `"tool_calls":[{"name":"pay","reason":"injected error: the tool never saw the call"}]`, `"fault":"error"`},
		{"delay", `"tool_calls":[{"name":"pay","reason":"injected fault: the reply was delayed; 1 row"}]`, `"fault":"delay"`},
		{
			"duplicate after a dropped reply",
			`"tool_calls":[{"name":"pay","effect":"failed","reason":"injected fault: the reply was dropped after the tool answered; a duplicate: the destination shows it 2 times; 2 rows"}]`,
			`"code":"duplicate","fault":"drop_reply"`,
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			if line := reencodeLine(t, head+test.stored+`,"key":"t1"}`); !strings.Contains(line, test.expected) {
				t.Errorf("migrated line is %s, expected it to contain %s", line, test.expected)
			}
			foreignLine := head + test.stored + "}"
			if line := reencodeLine(t, foreignLine); line != foreignLine {
				t.Errorf("a record with no key became %s, expected %s", line, foreignLine)
			}
		})
	}
}

func TestDecodeDerivesNoCodeFromQuotedTextOrBesideACode(t *testing.T) {
	for _, stored := range []string{
		`"status":"infra_error","error":"interrupted, said the agent","error_code":"other"`,
		`"error":"interrupted, said the agent"`,
		`"revision":1,"reason":"regrade: by hand","revision_code":"other"`,
		`"tool_calls":[{"name":"pay","result":"denied","reason":"the proxy denied it: x","code":"other"}]`,
		`"tool_calls":[{"name":"pay","result":"ok","reason":"the proxy denied it: x"}]`,
		`"tool_calls":[{"name":"pay","reason":"1 row: a repeat that changed nothing"}]`,
	} {
		expected := `{"task":"a","trial":0,` + stored + `,"key":"t1"}`
		if line := reencodeLine(t, expected); line != expected {
			t.Errorf("line became %s, expected %s", line, expected)
		}
	}
}

func reencodeLine(t *testing.T, line string) string {
	t.Helper()
	record, err := Decode([]byte(line))
	if err != nil {
		t.Fatal(err)
	}
	encoded, err := Marshal(record)
	if err != nil {
		t.Fatal(err)
	}
	return strings.TrimSpace(string(encoded))
}
