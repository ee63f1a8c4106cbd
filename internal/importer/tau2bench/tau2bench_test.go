package tau2bench_test

import (
	"testing"

	"github.com/evigate/evigate/internal/importer/importertest"
)

func TestTerminationReasonSetsStatus(t *testing.T) {
	importertest.CheckOutcomes(t, `{"info":{"agent_info":{"llm":"m"},"environment_info":{"domain_name":"retail"}},"tasks":[],"simulations":[
{"id":"a","task_id":1,"termination_reason":"user_stop","reward_info":{"reward":1}},
{"id":"b","task_id":2,"termination_reason":"max_steps","reward_info":{"reward":0}},
{"id":"c","task_id":3,"termination_reason":"infrastructure_error","reward_info":{"reward":0}}]}`,
		"retail/1 verified finished", "retail/2 failed limit", "retail/3 unavailable infra_error")
}
