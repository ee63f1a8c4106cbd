package format

import (
	"testing"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/importer/source"
)

func TestResultsPairWithOldestPendingCall(t *testing.T) {
	c := NewSession(nil).NewConversation()
	c.AddCall("id", "first", nil)
	c.AddCall("id", "second", nil)
	c.AddResult("id", "declined", evidence.CallError)
	if c.Calls[0].Result != evidence.CallError || c.Calls[1].Result != "" {
		t.Errorf("got %+v", c.Calls)
	}
}

func TestZeroCostWithTokensIsUnknown(t *testing.T) {
	if withTokens, withoutTokens := NewEstimatedCost(new(0.0), true), NewEstimatedCost(new(0.0), false); withTokens != nil || withoutTokens == nil {
		t.Errorf("got %v with tokens and %v without", withTokens, withoutTokens)
	}
}

func TestTrialWithDifferentVerdictIsNotDuplicate(t *testing.T) {
	session := NewSession(func() evidence.Sink { return new(evidence.Memory) })
	for i, c := range []struct {
		state    evidence.State
		expected bool
	}{{evidence.Verified, false}, {evidence.Verified, true}, {evidence.Failed, false}} {
		r := &evidence.Record{Task: "a", Outcome: &evidence.Outcome{State: c.state}}
		if actual := session.IsDuplicateTrial(new(source.File), "id", r); actual != c.expected {
			t.Errorf("file %d: got %v, expected %v", i, actual, c.expected)
		}
	}
}
