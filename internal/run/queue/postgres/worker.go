package postgres

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/internal/version"
)

// The default and the minimum of [WorkerOptions.LostAfter].
const (
	DefaultLostAfter = 20 * time.Second
	MinLostAfter     = time.Second
)

// WorkerOptions configures [RunWorker].
type WorkerOptions struct {
	// Jobs is the number of concurrent executions, for all runs together.
	Jobs int
	// LostAfter is the time without a heartbeat after which coordinators evict the worker.
	LostAfter time.Duration
	// Drain is how long executions may continue after the worker is asked to stop. Zero is no limit.
	Drain time.Duration
	// Logf receives each message for the operator, from any goroutine.
	Logf func(format string, args ...any)
}

// worker is one worker process.
type worker struct {
	WorkerOptions
	queueURL              string
	db                    *database
	riverPool             *pgxpool.Pool
	name, applicationName string
	slotSemaphore         chan struct{}
	// A slot waits for its lease, so leases do not share commits with checkpoints and results, which may be large.
	leaseBatcher, resultBatcher commitBatcher
	changeNotifier              notifier
}

// RunWorker runs trials from the queue until ctx ends and the results of the running ones are stored. It
// tolerates any database outage except at the start.
func RunWorker(ctx context.Context, url string, options WorkerOptions) error {
	host, _ := os.Hostname() // it is only a label
	w := &worker{
		WorkerOptions: options, queueURL: url, name: fmt.Sprintf("%s:%d", sanitizeText(host), os.Getpid()), applicationName: "evigate worker " + generateID(),
		slotSemaphore: make(chan struct{}, options.Jobs), leaseBatcher: make(commitBatcher), resultBatcher: make(commitBatcher), changeNotifier: newNotifier(),
	}
	var err error
	w.db, err = openDatabase(ctx, url, w.applicationName)
	if err != nil {
		return err
	}
	defer w.db.Close()
	w.riverPool, err = w.db.openAsyncCommitPool(ctx)
	if err != nil {
		return err
	}
	defer w.riverPool.Close()
	var background sync.WaitGroup
	defer background.Wait()
	processCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	background.Go(func() { w.leaseBatcher.commitBatches(processCtx, w.db) })
	background.Go(func() { w.resultBatcher.commitBatches(processCtx, w.db) })
	background.Go(func() {
		w.db.listenToChannel(processCtx, workerChannel, func(string) { w.changeNotifier.sendNotification() })
	})

	w.Logf("Worker %s, evigate %s, runs %s at a time from %s.", w.name, version.String(), textfmt.Pluralize(w.Jobs, "trial"), w.db.address)
	for ctx.Err() == nil {
		if err := w.runSession(ctx); errors.Is(err, errEvicted) {
			w.Logf("This worker was silent for over %s and was given up. It has ended its trials, and joins again.", w.LostAfter)
		} else if err != nil && ctx.Err() == nil {
			return fmt.Errorf("the queue at %s cannot be used: %w", w.db.address, err)
		}
	}
	return nil
}

var errEvicted = errors.New("the worker was evicted")

// workerSession is the lifetime of one row in evigate.workers. An evicted worker starts another.
type workerSession struct {
	*worker
	id string
	// ctx ends with the row. executionCtx also ends at the drain timeout.
	ctx, executionCtx context.Context
	// lastHeartbeat is when the last successful heartbeat was sent.
	lastHeartbeat atomic.Pointer[time.Time]
	// consumers contains the function that stops the consumer of each active offer.
	consumers     map[string]context.CancelFunc
	consumerGroup sync.WaitGroup

	mu     sync.Mutex
	leases map[string]*lease
}

// runSession runs one session, and returns when none of its executions is running.
func (w *worker) runSession(ctx context.Context) error {
	s := &workerSession{worker: w, id: generateID(), consumers: map[string]context.CancelFunc{}, leases: map[string]*lease{}}
	if err := retryOperation(ctx, func(ctx context.Context) error {
		_, err := w.db.Exec(ctx, "insert into evigate.workers (id, name, session, slots, lost_after) values ($1, $2, $3, $4, $5) on conflict do nothing",
			s.id, w.name, w.applicationName, w.Jobs, w.LostAfter)
		return err
	}); err != nil {
		return err
	}
	sessionCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	executionCtx, cancelExecutions := context.WithCancel(sessionCtx)
	s.ctx, s.executionCtx = sessionCtx, executionCtx
	defer s.consumerGroup.Wait()
	defer cancel()
	defer cancelExecutions()

	ticker := time.NewTicker(min(w.LostAfter/5, time.Second))
	defer ticker.Stop()
	stopping, isFailing := ctx.Done(), false
	var drained chan struct{}
	for {
		err := s.sendHeartbeat(drained != nil)
		if errors.Is(err, errEvicted) || isPermanent(err) {
			return err
		} else if err != nil && !isFailing {
			w.Logf("Waiting, since %s. Trials continue, and their results are kept.", w.db.describeFailure(err))
		} else if err == nil && isFailing {
			w.Logf("The queue is back.")
		}
		isFailing = err != nil
		select {
		case <-ticker.C:
		case <-w.changeNotifier:
		case <-stopping:
			stopping, drained = nil, s.startDrain(cancelExecutions)
		case <-drained:
			s.deregisterWorker()
			return nil
		}
	}
}

// startDrain stops accepting jobs, and returns a channel that is closed when all results are stored.
func (s *workerSession) startDrain(cancelExecutions func()) chan struct{} {
	s.syncConsumers(nil)
	if n := len(s.slotSemaphore); n > 0 {
		s.Logf("Stopping after the %s under way. A second signal stops at once, and loses them.", textfmt.Pluralize(n, "trial"))
	}
	if s.Drain > 0 {
		time.AfterFunc(s.Drain, cancelExecutions)
	}
	drained := make(chan struct{})
	go func() {
		s.consumerGroup.Wait()
		close(drained)
	}()
	return drained
}

func (s *workerSession) deregisterWorker() {
	ctx, cancel := context.WithTimeout(s.ctx, time.Second)
	defer cancel()
	_, _ = s.db.Exec(ctx, "delete from evigate.workers where id = $1", s.id) // otherwise a coordinator evicts it
}

// sendHeartbeat renews the worker's row, cancels the executions that must end, and reads the active offers.
func (s *workerSession) sendHeartbeat(draining bool) error {
	ctx, cancel := context.WithTimeout(s.ctx, max(s.LostAfter/4, 2*time.Second))
	defer cancel()
	s.mu.Lock()
	leases := maps.Clone(s.leases)
	s.mu.Unlock()
	var runIDs, names, ids, offers []string
	for id, l := range leases {
		runIDs, names, ids = append(runIDs, l.runID), append(names, l.name), append(ids, id)
	}
	var isRegistered, isRunning bool
	var id string
	var b pgx.Batch
	b.Queue("with renewed as (update evigate.workers set seen_at = now(), draining = $2 where id = $1 returning 1) select exists (select from renewed)", s.id, draining).
		QueryRow(func(row pgx.Row) error { return row.Scan(&isRegistered) })
	b.Queue(`select c.lease, e.lease is not null from unnest($1::text[], $2::text[], $3::text[]) as c (ticket, name, lease)
		left join evigate.executions e on (e.ticket, e.name, e.lease, e.state) = (c.ticket, c.name, c.lease, 'running')
		where e.cancelled is not false`, runIDs, names, ids).Query(func(rows pgx.Rows) error {
		_, err := pgx.ForEachRow(rows, []any{&id, &isRunning}, func() error {
			leases[id].isRevoked.Store(!isRunning)
			leases[id].cancel()
			return nil
		})
		return err
	})
	b.Queue("select id from evigate.offers where " + offerIsActive).Query(func(rows pgx.Rows) (err error) {
		offers, err = pgx.CollectRows(rows, pgx.RowTo[string])
		return err
	})
	sent := time.Now()
	if err := s.db.SendBatch(ctx, &b).Close(); err != nil {
		return err
	}
	if !isRegistered {
		return errEvicted
	}
	s.lastHeartbeat.Store(&sent)
	if !draining {
		s.syncConsumers(offers)
	}
	return nil
}

// hasRecentHeartbeat reports that no coordinator can have evicted the worker, or will soon. It also
// reads the wall clock, because the monotonic clock stops while a machine sleeps.
func (s *workerSession) hasRecentHeartbeat() bool {
	sentAt := s.lastHeartbeat.Load()
	return sentAt != nil && max(time.Since(*sentAt), time.Since(sentAt.Round(0))) < s.LostAfter/2
}

// syncConsumers starts a consumer for each of offers, and stops all others.
func (s *workerSession) syncConsumers(offers []string) {
	for id, stopConsumer := range s.consumers {
		if !slices.Contains(offers, id) {
			stopConsumer()
			delete(s.consumers, id)
		}
	}
	for _, id := range offers {
		if s.consumers[id] == nil {
			p := &runConsumer{workerSession: s, offerID: id}
			p.acceptCtx, p.stopAccepting = context.WithCancel(s.ctx)
			s.consumers[id] = p.stopAccepting
			s.consumerGroup.Go(p.consumeJobs)
		}
	}
}
