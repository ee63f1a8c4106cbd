package taubench_test

import (
	"testing"

	"github.com/evigate/evigate/internal/importer/importertest"
)

func TestEpisodeEndingSetsStatus(t *testing.T) {
	importertest.CheckOutcomes(t, `[{"task_id":1,"reward":1,"info":{},"traj":[{"role":"system","content":"# Airline Agent Policy"}]},
{"task_id":2,"reward":0,"info":{"reward_info":null}}, {"task_id":3,"reward":0,"info":{"error":"rate limit"}}]`,
		"airline/1 verified finished", "airline/2 failed limit", "airline/3 unavailable infra_error")
}
