package postgres

import (
	"cmp"
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
)

// commitBatcher executes the statements that are waiting at the same time in one transaction.
type commitBatcher chan *statement

type statement struct {
	sql  string
	args []any
	row  any // the target of the statement's single value
	done chan error
}

// executeStatement retries the idempotent statement sql until it completes, and reports whether it returned a row.
func (batcher commitBatcher) executeStatement(row any, sql string, args ...any) (bool, error) {
	s := &statement{sql: sql, args: args, row: row, done: make(chan error, 1)}
	batcher <- s
	err := <-s.done
	if errors.Is(err, pgx.ErrNoRows) {
		return false, nil
	}
	return err == nil, err
}

func (batcher commitBatcher) commitBatches(ctx context.Context, db *database) {
	for batch := receiveBatch(ctx, batcher); batch != nil; batch = receiveBatch(ctx, batcher) {
		rowErrors := make([]error, len(batch))
		err := retryOperation(ctx, func(ctx context.Context) error {
			var b pgx.Batch
			for i, s := range batch {
				b.Queue(s.sql, s.args...).QueryRow(func(row pgx.Row) error {
					rowErrors[i] = row.Scan(s.row)
					if errors.Is(rowErrors[i], pgx.ErrNoRows) {
						return nil
					}
					return rowErrors[i]
				})
			}
			return db.SendBatch(ctx, &b).Close()
		})
		for i, s := range batch { // a row is valid only if the commit succeeded
			s.done <- cmp.Or(err, rowErrors[i])
		}
	}
}

// receiveBatch waits for one item, and returns it with all that are already waiting. It returns nil once ctx has ended.
func receiveBatch[T any](ctx context.Context, items <-chan T) (batch []T) {
	select {
	case <-ctx.Done():
		return nil
	case item := <-items:
		batch = append(batch, item)
	}
	for {
		select {
		case item := <-items:
			batch = append(batch, item)
		default:
			return batch
		}
	}
}
