package postgres

import (
	"context"
	"encoding/json"
	"errors"
	"sync/atomic"
	"time"

	"github.com/evigate/evigate/internal/backoff"
	"github.com/evigate/evigate/internal/run/execute"
)

// lease is one attempt to acquire an execution, and once acquired its [execute.Lease]. Its id makes a
// statement idempotent, in case the response to its commit is lost.
type lease struct {
	*runConsumer
	id, name string
	cancel   context.CancelFunc
	// isRevoked reports that the execution is no longer running under this lease in the queue.
	isRevoked atomic.Bool
}

var errLeaseLost = errors.New("the worker has lost its lease on this execution")

// acquireLease returns the job's request to the only lease that may ever run it.
func (l *lease) acquireLease() (request []byte, ok bool) {
	ok, err := l.leaseBatcher.executeStatement(&request, `update evigate.executions set state = 'running', lease = $3, worker = $4, worker_name = $5
		where ticket = $1 and name = $2 and (state = 'running' and lease = $3
			or state = 'queued' and exists (select from evigate.offers where id = $6 and `+offerIsActive+`))
		returning work`, l.runID, l.name, l.id, l.workerSession.id, l.worker.name, l.offerID)
	if err != nil {
		l.rejectOffer(err)
	}
	if ok {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.leases[l.id] = l
	}
	return request, ok
}

// Confirm implements [execute.Lease]. It waits only while the worker cannot reach the queue.
func (l *lease) Confirm(ctx context.Context) error {
	for {
		isRecent := l.hasRecentHeartbeat() // read first, because a heartbeat revokes leases before it is recorded
		switch {
		case l.isRevoked.Load() || l.ctx.Err() != nil:
			return errLeaseLost
		case isRecent:
			return nil
		case backoff.Sleep(ctx, 20*time.Millisecond) != nil:
			return ctx.Err()
		}
	}
}

// SaveCheckpoint implements [execute.Lease].
func (l *lease) SaveCheckpoint(_ context.Context, checkpoint *execute.Checkpoint) error {
	data, _ := json.Marshal(checkpoint)
	ok, err := l.resultBatcher.executeStatement(nil, "update evigate.executions set data = $4 where ticket = $1 and name = $2 and lease = $3 and state = 'running' returning 1",
		l.runID, l.name, l.id, data)
	if err == nil && !ok {
		return errLeaseLost
	}
	return err
}

// completeLease stores the final state and result, and waits until the database has them.
func (l *lease) completeLease(state string, result []byte) {
	ok, err := l.resultBatcher.executeStatement(nil, `update evigate.executions set state = $4, data = coalesce($5, data)
		where ticket = $1 and name = $2 and lease = $3 and state in ('running', $4)
		returning pg_notify('`+coordinatorChannel+`', ticket)::text`, l.runID, l.name, l.id, state, result)
	l.mu.Lock()
	delete(l.leases, l.id)
	l.mu.Unlock()
	switch {
	case err != nil:
		l.Logf("A result for %s cannot be stored: %v", l.suiteName, err)
	case !ok:
		l.Logf("A late result for %s is dropped: the run has continued without it.", l.suiteName)
	case result != nil:
		l.storedCount.Add(1)
	}
}
