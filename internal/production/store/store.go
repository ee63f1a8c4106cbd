// Package store defines the stored form of production evidence, and persists it in SQLite or PostgreSQL with one set
// of statements.
//
// Every write locks the single row of the table clock, so writes are serialized even across servers. A write that has
// returned is on disk.
package store

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite" // the driver named sqlite

	"github.com/evigate/evigate/internal/problem"
)

const fileName = "evigate.db"

// Store is an open database. It is safe for concurrent use.
type Store struct {
	// The writer has its own pool, so that long reads cannot starve it.
	reader, writer *sql.DB
	dialect        dialect
	// writeTimeout ensures that senders get an error from a database that hangs.
	writeTimeout time.Duration

	commitLock sync.Mutex // held during a commit
	mu         sync.Mutex // guards queue
	queue      []*writeRequest
}

const maxReaders = 6

// OpenSQLite opens the SQLite database in dir, and creates both if necessary.
func OpenSQLite(ctx context.Context, dir string) (*Store, error) {
	path, err := filepath.Abs(filepath.Join(dir, fileName))
	if err == nil {
		err = os.MkdirAll(dir, 0o700)
	}
	var f *os.File
	if err == nil { // SQLite copies this file's mode to its other files
		f, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	}
	if err != nil {
		return nil, &problem.Error{File: dir, Cause: err.Error(), Remedy: "set --data to a writable directory"}
	}
	_ = f.Close() // nothing was written
	source := (&url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/")}).String() + "?_pragma=busy_timeout(20000)"
	s := &Store{}
	// sql.Open cannot fail: it opens no connection, and the driver is linked in.
	s.reader, _ = sql.Open("sqlite", source+"&_pragma=query_only(1)")
	s.writer, _ = sql.Open("sqlite", source+"&_txlock=immediate&_pragma=journal_mode(wal)&_pragma=synchronous(full)&_pragma=fullfsync(1)"+
		"&_pragma=cache_size(-8000)&_pragma=wal_autocheckpoint(8000)&_pragma=journal_size_limit(67108864)&_pragma=temp_store(memory)")
	return s.initialize(ctx, sqliteDialect, path)
}

// OpenPostgres opens a PostgreSQL database.
func OpenPostgres(ctx context.Context, address string) (*Store, error) {
	config, err := pgx.ParseConfig(address)
	if err != nil || !strings.HasPrefix(address, "postgres") { // the error may quote a password
		return nil, problem.New("--database is not a PostgreSQL URL", "write postgres://USER:PASSWORD@HOST:5432/NAME, or use --data for SQLite")
	}
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, 10*time.Second) // pgx has no default timeout
	s := &Store{reader: stdlib.OpenDB(*config), writer: stdlib.OpenDB(*config, stdlib.OptionAfterConnect(prepareWriter))}
	return s.initialize(ctx, postgresDialect, fmt.Sprintf("database %s on %s", config.Database, config.Host))
}

// prepareWriter prevents a frozen server that holds the clock lock from blocking the others, and overrides a database
// that disables synchronous commits. Connection poolers reject these settings as connection parameters.
func prepareWriter(ctx context.Context, c *pgx.Conn) error {
	_, err := c.Exec(ctx, `set idle_in_transaction_session_timeout = '30s';
		select set_config('synchronous_commit', 'on', false) where current_setting('synchronous_commit') = 'off'`)
	return err
}

func (s *Store) initialize(ctx context.Context, d dialect, name string) (*Store, error) {
	s.dialect, s.writeTimeout = d, 25*time.Second
	s.writer.SetMaxOpenConns(1)
	s.reader.SetMaxOpenConns(maxReaders)
	s.reader.SetMaxIdleConns(maxReaders)
	if err := applyMigrations(ctx, s.writer, d, migrations); err != nil {
		_ = s.Close()
		return nil, problem.AddLocation(err, name, 0)
	}
	return s, nil
}

// Close closes the connections.
func (s *Store) Close() error { return errors.Join(s.reader.Close(), s.writer.Close()) }

// GetTick returns a counter that every write increments.
func (s *Store) GetTick(ctx context.Context) (tick int64, err error) {
	err = s.reader.QueryRowContext(ctx, `select tick from clock`).Scan(&tick)
	return tick, err
}

func queryRows[T any](ctx context.Context, s *Store, getTargets func(*T) []any, statementText string, args ...any) ([]T, error) {
	rows, err := s.reader.QueryContext(ctx, statementText, args...)
	return collectRows(rows, err, getTargets)
}

func scanSingleColumn[T any](v *T) []any { return []any{v} }

// pair is a row of two columns.
type pair[T any] struct {
	key   string
	value T
}

func (p *pair[T]) getScanTargets() []any { return []any{&p.key, &p.value} }

func boolToInt(value bool) int {
	if value {
		return 1
	}
	return 0
}

// collectRows scans rows into values. getTargets returns a value's scan target for each column.
func collectRows[T any](rows *sql.Rows, err error, getTargets func(*T) []any) (all []T, _ error) {
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		all = append(all, *new(T))
		if err := rows.Scan(getTargets(&all[len(all)-1])...); err != nil {
			return nil, err
		}
	}
	return all, rows.Err()
}
