package recordops

import (
	"math"
	"testing"

	"github.com/evigate/evigate/evidence"
)

func TestClassifyScoreVerifiesOnlyOne(t *testing.T) {
	for score, expected := range map[float64]evidence.State{
		1: evidence.Verified, 1 - 1e-9: evidence.Verified, 0.999: evidence.Failed, -1: evidence.Failed,
		5: evidence.Unavailable, math.NaN(): evidence.Unavailable,
	} {
		if got := ClassifyScore(score); got != expected {
			t.Errorf("ClassifyScore(%v) = %s, expected %s", score, got, expected)
		}
	}
}

func TestCompareLinesOrdersByAttemptThenRevision(t *testing.T) {
	lines := []*evidence.Record{{Kind: evidence.KindStart}, {}, {Revision: 2}, {Kind: evidence.KindStart, Attempt: 1}, {Attempt: 1}}
	for i := 1; i < len(lines); i++ {
		if CompareLines(lines[i-1], lines[i]) >= 0 {
			t.Errorf("line %d does not precede line %d", i-1, i)
		}
	}
}

func TestJointPinIgnoresOrderAndDuplicates(t *testing.T) {
	const expected = "c8687a08aa5d6ed2" // calibration files store this value
	if got := ComputeJointPin([]string{"b", "a", "b"}); got != expected {
		t.Errorf("pin is %s, expected %s", got, expected)
	}
}
