package engine

import (
	"testing"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/finding"
)

func TestInspectorReturnsFindingsOfEachRecord(t *testing.T) {
	inspector := NewInspector()
	for _, c := range []struct {
		record     evidence.Record
		kind       finding.Kind
		reason     string
		isCritical bool
	}{
		{evidence.Record{Claim: evidence.Done, Outcome: &evidence.Outcome{State: evidence.Failed, Reason: "no refund"}}, finding.FalseSuccess, "no refund", true},
		{evidence.Record{Outcome: &evidence.Outcome{State: evidence.Failed}}, finding.Failed, "", false},
		{evidence.Record{Rules: []evidence.Rule{{Name: "r", State: evidence.Failed, Reason: "deleted"}}}, finding.Violation, "r: deleted", true},
		{evidence.Record{ToolCalls: []evidence.ToolCall{{Name: "pay", Code: evidence.CallDuplicate}}}, finding.DuplicateEffect, "pay", true},
		{evidence.Record{ToolCalls: []evidence.ToolCall{{Name: "pay", Effect: evidence.EffectUnknown}}}, finding.UnknownEffect, "pay", false},
	} {
		findings := inspector.Inspect(&c.record)
		if reason := inspector.FindReason(c.kind); !findings.Has(c.kind) || findings.IsCritical() != c.isCritical || reason != c.reason {
			t.Errorf("%s: got the set %b and the reason %q, expected %q", c.kind, findings, reason, c.reason)
		}
	}
}
