package livecheck

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/evigate/evigate/evidence"
)

func TestRestoreFailedEffectsMatchesChangedCalls(t *testing.T) {
	newCall := func(args string, effect evidence.Effect) evidence.ToolCall {
		return evidence.ToolCall{Name: "refund", Args: json.RawMessage(args), Operation: "refund 1", Effect: effect}
	}
	const failed, verified = evidence.EffectFailed, evidence.EffectVerified
	previous := &evidence.Record{ToolCalls: []evidence.ToolCall{newCall(`{"id":1}`, failed)}}
	for name, calls := range map[string][]evidence.ToolCall{
		"same call":             {newCall(`{"id":1}`, verified)},
		"reformatted arguments": {newCall(`{"id": 1}`, verified)},
		"late retry":            {newCall(`{"id":1}`, verified), newCall(`{"id":1}`, verified)},
		"missing call":          nil,
	} {
		r := &evidence.Record{ToolCalls: calls}
		restoreFailedEffects(r, previous)
		if len(r.ToolCalls) != max(len(calls), 1) || slices.ContainsFunc(r.ToolCalls, func(c evidence.ToolCall) bool { return c.Effect != failed }) {
			t.Errorf("%s: got %+v, expected only failed effects", name, r.ToolCalls)
		}
	}
}

func TestRestoreReportedResultsCopiesOnlyFailures(t *testing.T) {
	for _, states := range [][2]evidence.State{{evidence.Verified, evidence.Failed}, {evidence.Failed, evidence.Verified}} {
		r, original := &evidence.Record{Outcome: &evidence.Outcome{State: states[0]}}, &evidence.Record{Outcome: &evidence.Outcome{State: states[1]}}
		restoreReportedResults(r, original)
		if r.State() != evidence.Failed {
			t.Errorf("live %s and reported %s: got %s, expected failed", states[0], states[1], r.State())
		}
	}
}
