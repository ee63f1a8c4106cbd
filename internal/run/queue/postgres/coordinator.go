package postgres

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"

	"github.com/evigate/evigate/internal/run/queue"
)

// Coordinator is the [queue.JobQueue] of one run command.
type Coordinator struct {
	db    *database
	river *river.Client[pgx.Tx]
	logf  func(format string, args ...any)
	// isInterrupted reports whether the user has canceled the command.
	isInterrupted func() bool

	// ctx ends when the run cannot continue, with the reason as its cause.
	ctx        context.Context
	cancel     context.CancelCauseFunc
	background sync.WaitGroup

	offerID, runID           string
	profile                  chan []byte
	slotCount, prefetchCount atomic.Int64
	unsentJobs               chan *pendingJob
	// resultNotifier triggers a query for finished jobs, and changeNotifier a complete sweep.
	resultNotifier, changeNotifier notifier

	mu      sync.Mutex
	pending map[string]*pendingJob
}

// pendingJob is a job that a call of [Coordinator.ExecuteJob] waits for.
type pendingJob struct {
	name        string
	request     []byte
	shouldStart func() bool
	report      chan queue.JobReport
	// riverJobID is the River job that last announced it, or 0 while one is being inserted.
	riverJobID atomic.Int64
	cancelled  atomic.Bool
	createdAt  time.Time
}

// Dial connects to a queue. logf receives each message for the user, from any goroutine. The caller
// must Close the result.
func Dial(ctx context.Context, url string, logf func(string, ...any)) (*Coordinator, error) {
	db, err := openDatabase(ctx, url, "evigate run")
	if err != nil {
		return nil, err
	}
	c := &Coordinator{
		db: db, logf: logf, isInterrupted: func() bool { return ctx.Err() != nil }, offerID: generateID(),
		profile: make(chan []byte, 1), unsentJobs: make(chan *pendingJob), resultNotifier: newNotifier(), changeNotifier: newNotifier(), pending: map[string]*pendingJob{},
	}
	c.ctx, c.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	c.river, err = river.NewClient(riverpgxv5.New(db.Pool), &river.Config{
		Schema: schemaName, FetchCooldown: river.FetchCooldownMin, MaxAttempts: 1, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		db.Close()
		return nil, err
	}
	return c, nil
}

func hashBundle(bundle []byte) string {
	sum := sha256.Sum256(bundle)
	return hex.EncodeToString(sum[:])
}

// OpenRun implements [queue.JobQueue].
func (c *Coordinator) OpenRun(ctx context.Context, spec queue.RunSpec) ([]byte, error) {
	c.runID = spec.ID
	if err := pgx.BeginFunc(ctx, c.db, func(tx pgx.Tx) error { return c.publishRun(ctx, tx, spec) }); err != nil {
		return nil, err
	}
	c.background.Go(c.sendJobs)
	c.background.Go(c.monitorQueue)
	c.background.Go(func() {
		c.db.listenToChannel(c.ctx, coordinatorChannel, func(runID string) {
			switch runID {
			case c.runID:
				c.resultNotifier.sendNotification()
			case "":
				c.changeNotifier.sendNotification()
			}
		})
	})
	select {
	case profile := <-c.profile:
		return profile, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-c.ctx.Done():
		return nil, context.Cause(c.ctx)
	}
}

// publishRun replaces any earlier offer of the run. An unchanged suite keeps its profile, so that
// results can be collected without a worker.
func (c *Coordinator) publishRun(ctx context.Context, tx pgx.Tx, spec queue.RunSpec) error {
	inserted, err := tx.Exec(ctx, "insert into evigate.runs (ticket, suite) values ($1, $2) on conflict do nothing", c.runID, sanitizeText(spec.SuiteName))
	if err != nil {
		return err
	}
	if spec.IsResumed && inserted.RowsAffected() > 0 {
		return queue.ErrUnknownRun
	}
	var b pgx.Batch
	b.Queue(`insert into evigate.offers (id, ticket, version, file, hash, bundle, profile) values ($1, $2, $3, $4, $5, $6,
		(select profile from evigate.offers where ticket in ($2, $7) and version = $3 and file = $4 and hash = $5 and $8 limit 1))`,
		c.offerID, c.runID, getOfferVersion(), spec.SuiteFile, hashBundle(spec.Bundle), spec.Bundle, spec.ReplacedID, spec.IsResumed)
	b.Queue("delete from evigate.offers where ticket = $1 and id <> $2", c.runID, c.offerID)
	// A run that never submitted a job has nothing for a resume to collect.
	b.Queue(`delete from evigate.runs r where ticket = $1 or not exists (select from evigate.executions where ticket = r.ticket)
		and created_at < now() - interval '7 days' and not exists (select from evigate.offers where ticket = r.ticket and `+offerIsActive+`)`, spec.ReplacedID)
	deleteOrphanedJobs(&b)
	return tx.SendBatch(ctx, &b).Close()
}

// deleteOrphanedJobs removes River's rows of deleted offers, and notifies the workers. No client runs River's
// own maintenance, whose rescuer would only deliver jobs again.
func deleteOrphanedJobs(b *pgx.Batch) {
	b.Queue(`delete from evigate.river_job where id in (
		select id from evigate.river_job where queue not in (select id from evigate.offers) for update skip locked)`)
	b.Queue("delete from evigate.river_queue where name not in (select id from evigate.offers)")
	b.Queue("notify " + workerChannel)
}

// GetCapacity implements [queue.JobQueue].
func (c *Coordinator) GetCapacity() (slotCount, prefetchCount int) {
	slotCount = int(c.slotCount.Load())
	if c.ctx.Err() != nil {
		return slotCount + 1, 0 // so that a job is submitted, and returns the cause
	}
	return slotCount, min(slotCount, int(c.prefetchCount.Load()))
}

// ExecuteJob implements [queue.JobQueue].
func (c *Coordinator) ExecuteJob(ctx context.Context, name string, request []byte, shouldStart func() bool) (queue.JobReport, error) {
	p := &pendingJob{name: name, request: request, shouldStart: shouldStart, report: make(chan queue.JobReport, 1), createdAt: time.Now()}
	c.mu.Lock()
	c.pending[name] = p
	c.mu.Unlock()
	c.enqueueJob(p)
	defer context.AfterFunc(ctx, func() {
		p.cancelled.Store(true)
		c.changeNotifier.sendNotification()
	})()
	select {
	case report := <-p.report:
		return report, nil
	case <-c.ctx.Done():
		return queue.JobReport{}, context.Cause(c.ctx)
	}
}

func (c *Coordinator) enqueueJob(p *pendingJob) {
	select {
	case c.unsentJobs <- p:
	case <-c.ctx.Done():
	}
}

// sendJobs inserts the row of each unsent job, unless it exists, and a River job.
func (c *Coordinator) sendJobs() {
	var lastInsert time.Time
	for batch := receiveBatch(c.ctx, c.unsentJobs); batch != nil; batch = receiveBatch(c.ctx, c.unsentJobs) {
		jobs, ids := make([]river.InsertManyParams, len(batch)), make([]int64, len(batch))
		for i, p := range batch {
			jobs[i] = river.InsertManyParams{Args: jobArgs{p.name}, InsertOpts: &river.InsertOpts{Queue: c.offerID}}
		}
		insert := func(ctx context.Context, tx pgx.Tx) error {
			var b pgx.Batch
			for _, p := range batch {
				b.Queue("insert into evigate.executions (ticket, name, work) values ($1, $2, $3) on conflict do nothing", c.runID, p.name, p.request)
			}
			if err := tx.SendBatch(ctx, &b).Close(); err != nil {
				return err
			}
			// River drops the notification of an insert that follows another within the cooldown.
			time.Sleep(time.Until(lastInsert.Add(river.FetchCooldownMin)))
			inserted, err := c.river.InsertManyTx(ctx, tx, jobs)
			lastInsert = time.Now()
			for i, result := range inserted {
				ids[i] = result.Job.ID
			}
			return err
		}
		if err := retryOperation(c.ctx, func(ctx context.Context) error {
			return pgx.BeginFunc(ctx, c.db, func(tx pgx.Tx) error { return insert(ctx, tx) })
		}); err != nil {
			c.cancel(err)
			return
		}
		for i, p := range batch {
			p.riverJobID.Store(ids[i])
		}
	}
}

// PublishUpdates implements [queue.JobQueue]. A duplicate update is harmless.
func (c *Coordinator) PublishUpdates(_ context.Context, updates ...[]byte) error {
	return retryOperation(c.ctx, func(ctx context.Context) error {
		var b pgx.Batch
		for _, update := range updates {
			b.Queue("insert into evigate.lessons (ticket, data) values ($1, $2)", c.runID, update)
		}
		return c.db.SendBatch(ctx, &b).Close()
	})
}

// DeleteRun implements [queue.JobQueue]. It does not retry, because leftover rows are harmless.
func (c *Coordinator) DeleteRun(ctx context.Context) {
	c.stopBackground()
	ctx, cancel := context.WithTimeout(ctx, longQueryTimeout)
	defer cancel()
	var b pgx.Batch
	b.Queue("delete from evigate.runs where ticket = (select ticket from evigate.offers where id = $1)", c.offerID)
	deleteOrphanedJobs(&b)
	_ = c.db.SendBatch(ctx, &b).Close()
}

func (c *Coordinator) stopBackground() {
	c.cancel(context.Canceled)
	c.background.Wait()
}

// Close deactivates the offer. Running executions continue, and a resumed run collects their results.
func (c *Coordinator) Close() {
	c.stopBackground()
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_, _ = c.db.Exec(ctx, "update evigate.offers set seen_at = '-infinity' where id = $1", c.offerID) // otherwise it expires
	c.db.Close()
}
