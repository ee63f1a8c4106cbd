package history

import (
	"slices"
	"testing"

	"github.com/evigate/evigate/evidence"
)

func TestGroupTrialsResolvesAttemptsAndRevisions(t *testing.T) {
	newLine := func(kind evidence.Kind, attempt, revision int) *evidence.Record {
		return &evidence.Record{Kind: kind, Task: "a", Trial: new(0), Attempt: attempt, Revision: revision}
	}
	interrupted, original, revised := newLine(evidence.KindStart, 0, 0), newLine("", 1, 0), newLine("", 1, 1)
	first, second := &evidence.Record{Task: "b"}, &evidence.Record{Task: "b"}
	trials := GroupTrials([]*evidence.Record{revised, first, newLine(evidence.KindStart, 1, 0), second, original, interrupted})
	expected := []Trial{{{interrupted}, {original, revised}}, {{first}}, {{second}}}
	isEqual := func(a, b Trial) bool { return slices.EqualFunc(a, b, slices.Equal) }
	if !slices.EqualFunc(trials, expected, isEqual) {
		t.Fatalf("got %v, expected %v", trials, expected)
	}
	if trials[0].GetResult() != revised || *first.Trial != 0 || *second.Trial != 1 {
		t.Errorf("got the result %+v, and the trial numbers %d and %d", trials[0].GetResult(), *first.Trial, *second.Trial)
	}
}
