package atif_test

import (
	"testing"

	"github.com/evigate/evigate/internal/importer/importertest"
)

func TestSubagentAddsCallsButNotReply(t *testing.T) {
	m, err := importertest.ReadBytes(t, []byte(`{"schema_version":"ATIF-v1.5","agent":{"name":"main"},
"steps":[{"source":"agent","message":"done","metrics":{"prompt_tokens":5,"cost_usd":0.5}}],
"subagent_trajectories":[{"agent":{"name":"helper"},"steps":[{"source":"agent","message":"inner",
"tool_calls":[{"function_name":"search"}],"metrics":{"prompt_tokens":7}}]}]}`))
	if err != nil || len(m.Records) != 1 {
		t.Fatal(m.Records, err)
	}
	r := m.Records[0]
	if *r.Reply != "done" || len(r.ToolCalls) != 1 || r.ToolCalls[0].Agent != "helper" || len(r.Usage) != 2 {
		t.Errorf("got %+v", r)
	}
	if r.Cost != nil {
		t.Errorf("got cost %v, expected none because one step is unpriced", r.Cost)
	}
}
