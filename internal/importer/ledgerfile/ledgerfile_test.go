package ledgerfile_test

import (
	"testing"

	"github.com/evigate/evigate/internal/importer/importertest"
)

func TestLedgerIsDetectedByContent(t *testing.T) {
	importertest.CheckOutcomes(t, `{"task":"a","outcome":{"state":"failed"}}
{"task":"b","status":"infra_error"}`,
		"a failed finished", "b unavailable infra_error")
}
