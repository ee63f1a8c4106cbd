package store

import (
	"context"
	"database/sql"
	"errors"
	"time"
)

// Tx is one write in progress. After a statement fails, later statements do nothing and [Store.Write] returns the
// error, so the methods of Tx return no database errors.
type Tx struct {
	// Now is the time of the write, in Unix milliseconds.
	Now int64

	ctx        context.Context
	tx         *sql.Tx
	tick       int64
	statements map[string]*sql.Stmt
	err        error

	tokens   map[tokenKey][2]float64
	variants map[[2]string]int64 // the start of the earliest run
}

type writeRequest struct {
	apply func(*Tx) error
	err   error
	done  bool // guarded by Store.commitLock
}

// Write calls apply, and returns once its changes are on disk. After an error, none of them is guaranteed to be
// stored. Concurrent writes share one commit.
func (s *Store) Write(apply func(*Tx) error) error {
	w := &writeRequest{apply: apply}
	s.mu.Lock()
	s.queue = append(s.queue, w)
	s.mu.Unlock()

	s.commitLock.Lock()
	defer s.commitLock.Unlock()
	if !w.done {
		s.mu.Lock()
		batch := s.queue
		s.queue = nil
		s.mu.Unlock()
		s.completeBatch(batch)
	}
	return w.err
}

// completeBatch commits batch and sets the result of each request, even if one of them panics.
func (s *Store) completeBatch(batch []*writeRequest) {
	err := errors.New("another write in the same commit panicked")
	defer func() {
		for _, request := range batch {
			request.done = true
			if request.err == nil {
				request.err = err
			}
		}
	}()
	err = s.commitBatch(batch)
}

func (s *Store) commitBatch(batch []*writeRequest) error {
	ctx, cancel := context.WithTimeout(context.Background(), s.writeTimeout)
	defer cancel()
	tx, err := s.writer.BeginTx(ctx, &sql.TxOptions{Isolation: s.dialect.isolation})
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it fails only after a commit
	t := &Tx{ctx: ctx, tx: tx, statements: map[string]*sql.Stmt{}}
	if !s.dialect.remote {
		t.ctx = context.WithoutCancel(ctx)
	}
	if err := tx.QueryRowContext(ctx, `update clock set tick = tick + 1 returning tick`).Scan(&t.tick); err != nil {
		return err
	}
	if len(batch) == 1 {
		if err := t.runRequest(batch[0]); err != nil {
			return err
		}
		return tx.Commit()
	}
	for _, w := range batch {
		t.exec(`savepoint one`)
		w.err = t.runRequest(w)
		if w.err != nil {
			t.err = nil
			t.exec(`rollback to one`)
		}
		t.exec(`release one`)
		if t.err != nil {
			return t.err
		}
	}
	return tx.Commit()
}

func (t *Tx) runRequest(w *writeRequest) error {
	t.Now, t.tokens, t.variants = time.Now().UnixMilli(), map[tokenKey][2]float64{}, map[[2]string]int64{}
	err := w.apply(t)
	if err == nil {
		t.flushTotals()
	}
	if t.err != nil { // the result of apply is invalid after a database error
		return t.err
	}
	return err
}

func (t *Tx) prepareStatement(statementText string) *sql.Stmt {
	if t.err == nil && t.statements[statementText] == nil {
		t.statements[statementText], t.err = t.tx.PrepareContext(t.ctx, statementText)
	}
	return t.statements[statementText]
}

// exec runs a statement and reports whether it changed any row.
func (t *Tx) exec(statementText string, args ...any) bool {
	statement := t.prepareStatement(statementText)
	if t.err != nil {
		return false
	}
	var result sql.Result
	result, t.err = statement.ExecContext(t.ctx, args...)
	if t.err != nil {
		return false
	}
	n, _ := result.RowsAffected() // both drivers support it
	return n > 0
}

// queryRow scans a single row, and reports whether it exists.
func (t *Tx) queryRow(statementText string, args []any, targets ...any) bool {
	statement := t.prepareStatement(statementText)
	if t.err != nil {
		return false
	}
	err := statement.QueryRowContext(t.ctx, args...).Scan(targets...)
	if !errors.Is(err, sql.ErrNoRows) {
		t.err = err
	}
	return err == nil
}

// leaseRows returns up to limit due rows of table, and hides them from other servers for duration. It writes nothing
// if no row is due.
func leaseRows[T any](ctx context.Context, s *Store, table, columns string, getTargets func(*T) []any, duration time.Duration, limit int) (leased []T, err error) {
	due, err := queryRows(ctx, s, scanSingleColumn[int], `select 1 from `+table+` where due > 0 and due <= $1 limit 1`, time.Now().UnixMilli())
	if len(due) == 0 {
		return nil, err
	}
	err = s.Write(func(t *Tx) error {
		rows, err := t.tx.QueryContext(t.ctx, `update `+table+` set due = $1, tries = tries + 1
			where n in (select n from `+table+` where due > 0 and due <= $2 order by due, n limit $3) returning `+columns, t.Now+duration.Milliseconds(), t.Now, limit)
		leased, err = collectRows(rows, err, getTargets)
		return err
	})
	return leased, err
}
