package catalog

import (
	"strings"
	"testing"
)

func TestDefinitionsAreCompleteAndUnique(t *testing.T) {
	for _, d := range ListDefinitions() {
		if found, err := Lookup(d.ID); err != nil || found != d {
			t.Errorf("Lookup(%q) returns another definition, or the error %v", d.ID, err)
		}
		if d.Name == "" || d.Question == "" || d.BlindSpot == "" || d.Numerator == "" || d.Unit == "" || d.Family == "" {
			t.Errorf("%s has an empty field: %+v", d.ID, d)
		}
	}
}

func TestLookupResolvesArgumentsAndSuggestsIDs(t *testing.T) {
	for _, id := range []string{"task_quality:rubric@2", "tool_use:refund"} {
		if d, err := Lookup(id); err != nil || d.ID != id {
			t.Errorf("Lookup(%q) = %+v, %v", id, d, err)
		}
	}
	if _, err := Lookup("task_succes"); err == nil || !strings.Contains(err.Error(), `"task_success"`) {
		t.Errorf("got %v, expected a suggestion of task_success", err)
	}
}
