package store

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/evigate/evigate/internal/testenv"
)

func runOnEachDatabase(t *testing.T, test func(*testing.T, *Store, dialect)) {
	for name, d := range map[string]dialect{"sqlite": sqliteDialect, "postgres": postgresDialect} {
		t.Run(name, func(t *testing.T) {
			open, at := OpenSQLite, t.TempDir()+"/a b#c"
			if name == "postgres" {
				open = OpenPostgres
				at, _ = testenv.CreatePostgresDatabase(t)
			}
			s, err := open(t.Context(), at)
			requireNoError(t, err)
			defer s.Close()
			test(t, s, d)
		})
	}
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestMigrationsAreAtomicAndRejectNewerSchemas(t *testing.T) {
	runOnEachDatabase(t, func(t *testing.T, s *Store, d dialect) {
		requireNoError(t, s.Write(func(tx *Tx) error { tx.RecordHeartbeat("a"); return nil }))
		const next = "alter table agents add column note text"
		if applyMigrations(t.Context(), s.writer, d, append(migrations[:1:1], next, "no statement")) == nil {
			t.Fatal("a broken step was applied")
		}
		for range 2 { // the failed migration was rolled back, and no step is applied twice
			requireNoError(t, applyMigrations(t.Context(), s.writer, d, append(migrations[:1:1], next)))
		}
		if agents, err := s.ListAgents(t.Context()); err != nil || len(agents) != 1 {
			t.Fatalf("after migrating: %v, %v", agents, err)
		}
		if err := applyMigrations(t.Context(), s.writer, d, migrations[:1]); err == nil || !strings.Contains(err.Error(), "upgrade") {
			t.Fatalf("a newer schema returned %v", err)
		}
	})
}

func TestFailedWriteDoesNotAffectItsBatch(t *testing.T) {
	runOnEachDatabase(t, func(t *testing.T, s *Store, _ dialect) {
		var wg sync.WaitGroup
		for i := range 60 {
			wg.Go(func() {
				err := s.Write(func(tx *Tx) error {
					tx.RecordHeartbeat(fmt.Sprint(i))
					switch i % 3 {
					case 1:
						return errors.New("refused")
					case 2:
						tx.exec(`insert into clock values (null)`)
					}
					return nil
				})
				if (err == nil) != (i%3 == 0) {
					t.Errorf("write %d: %v", i, err)
				}
			})
		}
		wg.Wait()
		if agents, err := s.ListAgents(t.Context()); err != nil || len(agents) != 20 {
			t.Fatalf("%d writes were stored, expected 20: %v", len(agents), err)
		}
	})
}

func TestPartAddedDuringAssemblyRemainsPending(t *testing.T) {
	runOnEachDatabase(t, func(t *testing.T, s *Store, _ dialect) {
		add := func(digest int64) int64 {
			requireNoError(t, s.Write(func(tx *Tx) error { tx.AddPart(&Part{Trace: "t", Spans: []byte("[]"), Digest: digest}); return nil }))
			tick, err := s.GetTick(t.Context())
			requireNoError(t, err)
			return tick
		}
		pending, err := s.ListPendingTraces(t.Context(), add(1), 10)
		requireNoError(t, err)
		tick := add(2)
		requireNoError(t, s.Write(func(tx *Tx) error { tx.MarkAssembled(pending[0], false); return nil }))
		if left, err := s.ListPendingTraces(t.Context(), tick, 10); err != nil || len(left) != 1 {
			t.Fatalf("a reader would miss the second part: %v, %v", left, err)
		}
	})
}

func TestWriteIsNotAcknowledgedAfterPanicInItsBatch(t *testing.T) {
	s, err := OpenSQLite(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	waiting := &writeRequest{apply: func(tx *Tx) error { tx.RecordHeartbeat("refunds"); return nil }}
	s.queue = append(s.queue, waiting)
	func() {
		defer func() { _ = recover() }()
		_ = s.Write(func(*Tx) error { panic("test panic") })
	}()
	if agents, _ := s.ListAgents(t.Context()); len(agents) != 0 || !waiting.done || waiting.err == nil {
		t.Fatalf("the store has %v, and the other write returned %v", agents, waiting.err)
	}
}
