package events

import (
	"reflect"
	"strings"
	"testing"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/ledgercodec"
)

const sampleEvents = "\ufeff" + `{"cost": {"usd": 1, "source": "billed"}}` + "\r\n\n" +
	`{"cost": 0.5, "usage": {"model": "m", "input": 10, "output": 2}, "level": "info", "message": "hello"}
{"tool_call": {"name": "pay", "effect": "verified"}}
{"wait": {"owner": "ann", "expected": true}}
{"claim": "not_done"}`

// parseInTwoParts parses log as if it had been written up to split first.
func parseInTwoParts(log string, split int, killed bool) *Report {
	var e Report
	e.ParseLines([]byte(log[:split]))
	e.parseRemainder([]byte(log), killed)
	return &e
}

func TestEventsDoNotDependOnReadBoundaries(t *testing.T) {
	expected := parseInTwoParts(sampleEvents, 0, false)
	if expected.Err != nil || expected.CheckComplete(expected.Calls) != nil || expected.Cost.USD != 1.5 || len(expected.Usage) != 1 ||
		expected.Claim != evidence.NotDone || expected.Calls[0].Effect != evidence.EffectUnknown || expected.Wait.Expected {
		t.Fatalf("got %+v", expected)
	}
	for split := range len(sampleEvents) {
		if actual := parseInTwoParts(sampleEvents, split, false); !reflect.DeepEqual(actual, expected) {
			t.Errorf("split at %d: got %+v", split, actual)
		}
	}
}

func TestInvalidEvents(t *testing.T) {
	for _, line := range []string{
		`{"claim": "yes"}`, `{"cost": {}}`, `{"cost": "free"}`, `{"tool_call": {}}`, `[1]`, `null`, `{"usage": {"input": -1}}`, `{"claim"`, `{"toolCall": {"name": "pay"}}`,
		`{"tool_call": {"name": "pay", "name": "search"}}`,
	} {
		if e := parseInTwoParts(line, 0, false); e.Err == nil || e.Cost != nil {
			t.Errorf("%s gives %+v", line, e)
		}
	}
	if e := parseInTwoParts(`{"tool_call"`, 0, true); e.Err != nil || e.CheckComplete(nil) == nil {
		t.Errorf("a line truncated by a kill: expected an incomplete recording, got %+v", e)
	}
}

func TestOnlyCallsAndEmptyEventsDeclareRecording(t *testing.T) {
	for line, expected := range map[string]bool{
		`{}`: true, ` { } `: true, `{"tool_calls": []}`: true, `{"tool_call": {"name": "pay"}}`: true,
		`{"cost": 1}`: false, `{"claim": "done"}`: false, `{"steps": 0}`: false, `{"wait": null}`: false, `{"tool_call": null}`: false, `{"ts": 1}`: false,
		`{"usage": {"input": 1, "output": 1}}`: false, `{"message": {"role": "assistant", "content": "Done."}}`: false, ``: false,
	} {
		if e := parseInTwoParts(line, 0, false); (e.Calls != nil) != expected || e.Err != nil {
			t.Errorf("%s: expected recording %v, got %+v", line, expected, e)
		}
	}
}

func TestUnknownContentMakesRecordingIncomplete(t *testing.T) {
	const firstLine = `{"tool_call": {"name": "search"}}` + "\n"
	for line, expectedIncomplete := range map[string]bool{
		`{"type": "tool_use", "name": "pay"}`:                                                         true,
		`{"action": "pay"}`:                                                                           true,
		`{"cost": 1, "tool": "pay"}`:                                                                  true,
		`{"id": {"name": "pay"}}`:                                                                     true,
		`{"cost": {"usd": 1, "call": {"name": "pay"}}}`:                                               true,
		`{"wait": {"owner": "ann", "after": "pay"}}`:                                                  true,
		`{"tool_call": {"name": "pay", "arguments": {"amount": 5}}}`:                                  true,
		`{"usage": {"model": "m", "input": 0, "output": 0, "n_in": 5}}`:                               true,
		`{"message": {"functionCall": {"name": "pay"}}}`:                                              true,
		`{"message": [{"role": "assistant"}]}`:                                                        true,
		`{"message": {"role": "tool", "name": "pay", "content": "paid"}}`:                             true,
		`{"message": {"role": "model", "parts": [{"functionCall": {"name": "pay"}}]}}`:                true,
		`{"message": {"role": "assistant", "content": {"toolUse": {"name": "pay"}}}}`:                 true,
		`{"message": {"role": "assistant", "content": [{"type": "tool_use", "name": "pay"}]}}`:        true,
		`{"message": {"role": "assistant", "tool_calls": [{"function": {"name": "pay"}}]}}`:           true,
		`{"message": {"role": "assistant", "tool_calls": [{"name": "search"}, {"name": "search"}]}}`:  true,
		`{"message": {"role": "assistant", "content": [{"type": "tool_use", "name": "search"}]}}`:     false,
		`{"message": {"role": "tool", "name": "search", "content": "found"}}`:                         false,
		`{"message": {"role": "assistant", "content": [{"type": "text", "text": "Done."}]}}`:          false,
		`{"message": {"role": "assistant", "content": null, "function_call": null}}`:                  false,
		`{"type": "tool_call", "ts": 5, "tool_call": {"id": "1", "name": "pay", "args": {"a": [1]}}}`: false,
		`{"level": "info", "message": "started"}`:                                                     false,
	} {
		e := parseInTwoParts(firstLine+line, 0, false)
		err := e.CheckComplete(e.Calls)
		if e.Err != nil || (err != nil) != expectedIncomplete || err != nil && !strings.HasPrefix(err.Error(), "events:2: ") {
			t.Errorf("%s: expected incomplete %v, got %v and error %v", line, expectedIncomplete, err, e.Err)
		}
	}
}

func TestRepeatedEventKeyLosesNoCall(t *testing.T) {
	if e := parseInTwoParts(`{"tool_call": {"name": "pay"}, "tool_call": {"name": "search"}}`, 0, false); len(e.Calls) != 2 {
		t.Errorf("expected 2 calls, got %+v", e.Calls)
	}
}

func TestAgentCannotSetReservedCallFields(t *testing.T) {
	e := parseInTwoParts(`{"tool_call": {"name": "pay", "code": "proxy_denied", "fault": "error", "reason": "r", "succeeded": true}}`, 0, false)
	if expected := []evidence.ToolCall{{Name: "pay"}}; !reflect.DeepEqual(e.Calls, expected) {
		t.Errorf("got %+v", e.Calls)
	}
}

func FuzzEvents(f *testing.F) {
	f.Add(`{"cost": 1, "usage": [{"input": 1}], "tool_call": {"name": "a", "effect": "verified", "reason": "r"}}`)
	f.Add(`{"wait": null, "steps": 3, "interventions": 1}`)
	f.Fuzz(func(t *testing.T, line string) {
		var e Report
		e.parseLine([]byte(line))
		for _, call := range e.Calls {
			if call.Effect == evidence.EffectVerified || call.Reason != "" {
				t.Errorf("the agent graded its own call: %+v", call)
			}
		}
		rec := &evidence.Record{Task: "t", Claim: e.Claim, Cost: e.Cost, Usage: e.Usage, Wait: e.Wait, Steps: e.Steps, ToolCalls: e.Calls}
		if _, err := ledgercodec.Marshal(rec); err != nil {
			t.Errorf("the ledger would refuse it: %v", err)
		}
	})
}
