package terminalbench_test

import (
	"testing"

	"github.com/evigate/evigate/internal/importer/importertest"
)

func TestFailureModeSetsStatus(t *testing.T) {
	importertest.CheckOutcomes(t, `{"results":[{"task_id":"a","is_resolved":true,"failure_mode":"agent_timeout"},
{"task_id":"b","is_resolved":false,"failure_mode":"unset"}, {"task_id":"c","is_resolved":null,"failure_mode":"agent_installation_failed"}]}`,
		"a verified limit", "b failed finished", "c unavailable infra_error")
}
