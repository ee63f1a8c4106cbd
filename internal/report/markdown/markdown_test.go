package markdown

import (
	"slices"
	"strings"
	"testing"

	"github.com/evigate/evigate/internal/app/analysis"
)

func TestWriteOrdersSectionsByImportance(t *testing.T) {
	result, err := analysis.Gate(t.Context(), analysis.Request{Paths: []string{"../testdata/refunds.jsonl"}, By: []string{"half"}})
	if err != nil {
		t.Fatal(err)
	}
	const verdict, gates, comparison = "## ❌ FAIL: v2 must not ship\n", "| Stage | Result | Gate for v2 |\n|:--|:--|:--|\n", "**Compared:** v2 against v1: "
	for comparisonsFirst, expectedParts := range map[bool][]string{
		false: {verdict, "paid another order", "**Next:** ", gates, "| Task success | **91.7%** (", comparison, "| Broke (1 task) |", "**False successes**", "Slices of <code>v2</code>"},
		true:  {verdict, comparison, "| Fixed (1 task) |", "| `t01` | 1/2 → 2/2 | gave up |", gates},
	} {
		var output strings.Builder
		if err := Write(&output, result, nil, comparisonsFirst); err != nil {
			t.Fatal(err)
		}
		remaining := output.String()
		for _, expected := range expectedParts {
			_, after, found := strings.Cut(remaining, expected)
			if !found {
				t.Fatalf("comparisonsFirst=%v: expected %q in order, in:\n%s", comparisonsFirst, expected, &output)
			}
			remaining = after
		}
	}
}

func TestWriteOmitsSectionsAboveSizeLimit(t *testing.T) {
	result, err := analysis.Gate(t.Context(), analysis.Request{Paths: []string{"../testdata/refunds.jsonl"}})
	if err != nil {
		t.Fatal(err)
	}
	variant := result.Deciding()
	variant.Gates = slices.Repeat(variant.Gates, 150)
	var output strings.Builder
	if err := Write(&output, result, nil, false); err != nil {
		t.Fatal(err)
	}
	if text := output.String(); len(text) > maxBytes || !strings.Contains(text, "leaves out 1 section.") || !strings.Contains(text, "| Task success |") {
		t.Errorf("expected all sections except the gates, got %d bytes:\n%.2000s", len(text), text)
	}
}

func TestFormatTableEscapesPipes(t *testing.T) {
	const expected = "| a | b |\n|:--|:--|\n| x\\|y |  |\n"
	if actual := formatTable([][]string{{"a", "b"}, {"x|y", ""}}); actual != expected {
		t.Errorf("got %q, expected %q", actual, expected)
	}
}
