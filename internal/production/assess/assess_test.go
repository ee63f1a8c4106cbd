package assess

import (
	"slices"
	"testing"
	"time"

	"github.com/evigate/evigate/internal/production/ingest"
	"github.com/evigate/evigate/internal/production/settings"
	"github.com/evigate/evigate/internal/production/store"
	"github.com/evigate/evigate/internal/secret"
)

func TestFindingsListTheRunsThatCausedThem(t *testing.T) {
	const passed = `{"task":"good","claim":"done","outcome":{"state":"verified"}}` + "\n"
	for findingName, record := range map[string]string{
		"":                                  "",
		"gate:production:false_success":     `{"task":"bad","claim":"done","outcome":{"state":"failed"}}`,
		"gate:production:policy_violations": `{"task":"bad","outcome":{"state":"verified"},"rules":[{"name":"r","state":"failed"}]}`,
		"credentials:tool:pay":              `{"task":"bad","outcome":{"state":"verified"},"tool_calls":[{"name":"pay","result":"error","reason":"401"}]}`,
		"memory_lost":                       `{"task":"bad","outcome":{"state":"verified"},"memory":[{"op":"write","key":"k","digest":"1"},{"op":"read","key":"k","digest":"2"}]}`,
	} {
		st, err := store.OpenSQLite(t.Context(), t.TempDir())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = st.Close() })
		profile := &settings.Profile{}
		if _, err := ingest.New(st, settings.Profiles{settings.AnyAgent: profile}, secret.New(), true).AcceptRecords(ingest.RecordsRequest{Body: []byte(passed + record)}); err != nil {
			t.Fatal(err)
		}
		health, err := ComputeHealth(t.Context(), st, profile, store.Agent{Name: store.DefaultName, LastSeenAt: time.Now().UnixMilli()}, time.Hour, time.Now())
		if err != nil {
			t.Fatal(err)
		}
		isListed := slices.ContainsFunc(health.Signals, func(s Signal) bool {
			return slices.ContainsFunc(s.Findings, func(f Finding) bool { return f.Name == findingName && len(f.Runs) == 1 && f.Runs[0].Task == "bad" })
		})
		if record == "" && health.State != Healthy || record != "" && (health.State != Failing || !isListed) {
			t.Errorf("expected finding %q, got state %s and signals %+v", findingName, health.State, health.Signals)
		}
	}
}
