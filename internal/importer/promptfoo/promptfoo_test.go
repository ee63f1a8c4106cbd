package promptfoo_test

import (
	"slices"
	"testing"

	"github.com/evigate/evigate/internal/importer"
	"github.com/evigate/evigate/internal/importer/importertest"
)

func TestJSONAndJSONLinesOfOneEvalAreCountedOnce(t *testing.T) {
	m, err := importertest.ReadPaths(t, importer.Options{}, "testdata/results.json.gz")
	expected := importertest.MarshalSorted(t, m, err)
	m, err = importertest.ReadPaths(t, importer.Options{}, "testdata/results.jsonl.gz", "testdata/results.json.gz")
	if actual := importertest.MarshalSorted(t, m, err); len(actual) != 16 || !slices.Equal(actual, expected) {
		t.Errorf("got %d records, expected the 16 of the JSON file", len(actual))
	}
}
