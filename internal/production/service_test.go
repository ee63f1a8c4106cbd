package production

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/evigate/evigate/internal/production/assess"
	"github.com/evigate/evigate/internal/production/ingest"
	"github.com/evigate/evigate/internal/production/settings"
	"github.com/evigate/evigate/internal/production/store"
)

func TestNothingIsHealthyInAnOutdatedSnapshot(t *testing.T) {
	st, err := store.OpenSQLite(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer st.Close()
	s, err := New(&settings.Config{}, settings.Profiles{settings.AnyAgent: {}}, st, func(string) {})
	if err != nil {
		t.Fatal(err)
	}
	_, err = s.Ingester.AcceptRecords(ingest.RecordsRequest{Body: []byte(`{"task":"a","outcome":{"state":"verified"}}`)})
	if err := errors.Join(err, s.refreshSnapshot(t.Context()), s.refreshLock.Acquire(t.Context(), 1)); err != nil { // the lock blocks the next assessment
		t.Fatal(err)
	}
	assertState := func(step string, expected assess.State) {
		t.Helper()
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		snapshot := s.GetSnapshot(ctx)
		if a := snapshot.Agents[0]; a.State != expected || a.Signals[0].State != expected || snapshot.Outdated != (expected == assess.Stale) {
			t.Fatalf("%s: outdated %v, agent %s, outcome %s; expected %s", step, snapshot.Outdated, a.State, a.Signals[0].State, expected)
		}
	}
	assertState("initially", assess.Healthy)
	for _, job := range []string{jobAssemble, jobAssess} {
		s.recordJobResult(job, errors.New("the database is down"))
		assertState(job+" fails", assess.Stale)
		s.recordJobResult(job, nil)
		assertState(job+" recovers", assess.Healthy)
	}
	old := *s.latest.Load()
	old.At = old.At.Add(-time.Hour)
	s.latest.Store(&old)
	assertState("after an hour", assess.Stale)
}
