package content

import (
	"slices"
	"testing"

	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/metric"
)

func TestFormatCountsDependsOnAggregationAndUnit(t *testing.T) {
	for expected, definition := range map[string]*catalog.Definition{
		"3/1,200":     {Unit: textfmt.Rate},
		"$3.00/1,200": {Unit: textfmt.USD},
		"5/8 scored":  {Unit: textfmt.Score},
		"in 1,200":    {Aggregation: catalog.Count},
		"of 1,200":    {Aggregation: catalog.Percentile},
	} {
		value := &metric.Value{Definition: definition}
		value.Numerator, value.Denominator, value.Covered, value.Eligible = 3, 1200, 5, 8
		if actual := FormatCounts(value); actual != expected {
			t.Errorf("got %q, expected %q", actual, expected)
		}
	}
}

func TestCapitalizeLeavesIdentifiersUnchanged(t *testing.T) {
	for text, expected := range map[string]string{"": "", "task success": "Task success", "pass^2 fell": "pass^2 fell", "task_success": "task_success", "é": "é"} {
		if actual := Capitalize(text); actual != expected {
			t.Errorf("Capitalize(%q) = %q, expected %q", text, actual, expected)
		}
	}
}

func TestEveryBlockingFindingHasLabel(t *testing.T) {
	for _, kind := range BlockingFindings {
		if !slices.ContainsFunc(FindingLabels, func(label FindingLabel) bool { return label.Kind == kind }) {
			t.Errorf("finding %s has no label", kind)
		}
	}
}
