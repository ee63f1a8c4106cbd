package store

import (
	"context"
	"net"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/evigate/evigate/internal/testenv"
)

func recordTestHeartbeat(tx *Tx) error { tx.RecordHeartbeat("a"); return nil }

func TestBlockedStatementTimesOut(t *testing.T) {
	url, _ := testenv.CreatePostgresDatabase(t)
	s, err := OpenPostgres(t.Context(), url)
	requireNoError(t, err)
	defer s.Close()
	other, err := s.reader.Begin()
	requireNoError(t, err)
	_, err = other.Exec(`lock table agents`)
	requireNoError(t, err)
	s.writeTimeout = 200 * time.Millisecond
	if s.Write(recordTestHeartbeat) == nil {
		t.Error("a write that could not finish was acknowledged")
	}
	requireNoError(t, other.Rollback())
	s.writeTimeout = time.Minute
	requireNoError(t, s.Write(recordTestHeartbeat))
}

func TestServersShareDatabaseWithSerializableDefault(t *testing.T) {
	url, _ := testenv.CreatePostgresDatabase(t)
	var servers errgroup.Group
	for range 3 {
		servers.Go(func() error {
			s, err := OpenPostgres(t.Context(), url+"&default_transaction_isolation=serializable")
			if err != nil {
				return err
			}
			defer s.Close()
			for i := 0; i < 20 && err == nil; i++ {
				err = s.Write(recordTestHeartbeat)
			}
			return err
		})
	}
	requireNoError(t, servers.Wait())
}

func TestConnectionToUnresponsiveDatabaseTimesOut(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for the connection timeout")
	}
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	requireNoError(t, err)
	defer listener.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, err = OpenPostgres(ctx, "postgres://me:hunter2@"+listener.Addr().String()+"/shop?sslmode=disable")
	if err == nil || ctx.Err() != nil || !strings.Contains(err.Error(), "database shop on 127.0.0.1") || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
}
