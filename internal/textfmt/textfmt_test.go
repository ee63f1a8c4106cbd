package textfmt

import (
	"math"
	"slices"
	"testing"

	"github.com/evigate/evigate/stats"
)

func TestRatesAreNotRoundedToZeroOrOne(t *testing.T) {
	for expected, got := range map[string]string{
		"> 99.9%": Rate.Format(1 - 1e-10), "< 0.1%": Rate.Format(1e-6), "100%": Rate.Format(1),
		"$0.00042": USD.Format(0.00042), "$5,000.00": USD.Format(5000), "1.25 s": Milliseconds.Format(1250),
		"–": Rate.Format(stats.Number(math.NaN())), "80.3–94.9%": Rate.FormatRange(0.8026, 0.9492), "-2.5 pt": Rate.FormatChange(-0.025),
	} {
		if got != expected {
			t.Errorf("got %s, expected %s", got, expected)
		}
	}
}

func TestCountsAndLists(t *testing.T) {
	for expected, got := range map[string]string{
		"1 trial":         Pluralize(1, "trial"),
		"0 trials":        Pluralize(0, "trial"),
		"1,200,000 tasks": Pluralize(1_200_000, "task"),
		"a, b":            JoinFirst([]string{"a", "b"}, 3, 2),
		"a and 4 more":    JoinFirst([]string{"a", "b"}, 1, 5),
	} {
		if got != expected {
			t.Errorf("got %q, expected %q", got, expected)
		}
	}
}

func TestCompareNaturalOrdersNumbersByValue(t *testing.T) {
	expected := []string{"a", "task-2", "task-2b", "task-10", "task-100"}
	if got := slices.SortedFunc(slices.Values([]string{"task-100", "task-2b", "task-10", "a", "task-2"}), CompareNatural); !slices.Equal(got, expected) {
		t.Errorf("got %q, expected %q", got, expected)
	}
}
