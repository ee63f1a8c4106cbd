package swebench_test

import (
	"testing"

	"github.com/evigate/evigate/internal/importer/importertest"
)

func TestWorseVerdictAppliesToInstanceInTwoLists(t *testing.T) {
	importertest.CheckOutcomes(t, `{"resolved_ids":["a","b","c"],"unresolved_ids":["b"],"error_ids":["c"],"completed_ids":["a","d"]}`,
		"b failed finished", "c unavailable infra_error", "a verified finished", "d unavailable finished")
}
