package verify

import (
	"testing"

	"github.com/evigate/evigate/evidence"
)

const identityRules = "rules: [{call: verify, before: pay}, {required: verify}]\n"

func newIdentityCalls(output string) []evidence.ToolCall {
	return []evidence.ToolCall{{Name: "verify", Result: "ok", Output: output, Succeeded: evidence.Verified}, {Name: "pay", Result: "ok"}}
}

func TestSucceededDecidesTheResult(t *testing.T) {
	v := compileGrading(t, identityRules+`tools: {"*": {read_only: true}, verify: {succeeded: parseJSON(call.output).verified}}`)
	for output, expected := range map[string]evidence.State{
		`{"verified": true}`: evidence.Verified, `{"verified": false}`: evidence.Failed,
		`{"verified": tr…`: evidence.Unavailable, ``: evidence.Unavailable, `{"verified": "no"}`: evidence.Unavailable,
	} {
		run := runTrial(t, v, newTrial("", 0), func(_ *Execution, record *evidence.Record) { record.ToolCalls = newIdentityCalls(output) })
		live := &evidence.Record{Task: "t", ToolCalls: newIdentityCalls(output)}
		v.GradeLiveRecord(t.Context(), newTrial("", 0), live)
		for _, record := range []*evidence.Record{run, live} {
			if record.Rules[0].State != expected || record.Rules[1].State != expected || (record.ToolCalls[0].Result == "error") != (expected == evidence.Failed) {
				t.Errorf("output %s: expected %s, got %+v and %+v", output, expected, record.Rules, record.ToolCalls[0])
			}
		}
	}
}

func TestRegradeAppliesAndUndoesSucceeded(t *testing.T) {
	without := compileGrading(t, identityRules+`tools: {"*": {read_only: true}}`)
	with := compileGrading(t, identityRules+`tools: {"*": {read_only: true}, verify: {succeeded: "call.output == 'yes'"}}`)
	record := runTrial(t, without, newTrial("", 0), func(_ *Execution, record *evidence.Record) { record.ToolCalls = newIdentityCalls("no") })
	for i, step := range []struct {
		from, to *Verifier
		expected evidence.State
	}{{without, with, evidence.Failed}, {with, with, evidence.Failed}, {with, without, evidence.Verified}} {
		if gone := step.to.RegradeRecord(t.Context(), newTrial("", 0), record, step.from.Versions()); gone != nil || record.Rules[0].State != step.expected {
			t.Errorf("step %d: expected %s, got %+v and gone %v", i, step.expected, record.Rules[0], gone)
		}
	}
}
