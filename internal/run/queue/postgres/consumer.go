package postgres

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"

	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/run/queue"
	"github.com/evigate/evigate/internal/textfmt"
)

const (
	// River's default cooldown between fetches, 100 ms, would leave slots empty for that long.
	fetchCooldown = river.FetchCooldownMin
	// fetchPollInterval matters only while notifications do not arrive.
	fetchPollInterval = 500 * time.Millisecond
)

// runConsumer serves one offer on a worker, with the prepared suite and a River client on the offer's queue.
// A worker that cannot run the suite never fetches its jobs.
type runConsumer struct {
	river.WorkerDefaults[jobArgs]
	*workerSession
	offerID, runID, suiteName string
	// acceptCtx ends when the consumer accepts no more jobs.
	acceptCtx     context.Context
	stopAccepting context.CancelFunc
	executor      *queue.WorkerExecutor
	// pendingResults tracks the results that are being stored, and storedCount counts those that are.
	pendingResults sync.WaitGroup
	storedCount    atomic.Int64

	updateMutex      sync.Mutex
	lastUpdateNumber int64
}

func (c *runConsumer) consumeJobs() {
	err := c.prepareSuite()
	if c.executor != nil {
		defer c.executor.Close()
	}
	var client *river.Client[pgx.Tx]
	if err == nil {
		client, err = c.startClient()
	}
	if err != nil {
		c.rejectOffer(err)
		return
	}
	c.writeAnswer(nil)
	c.Logf("Working on %s.", c.suiteName)
	<-c.acceptCtx.Done()
	_ = client.Stop(context.WithoutCancel(c.ctx)) // it waits for Work, and fails only with its context
	c.pendingResults.Wait()
	c.Logf("Left %s after %s.", c.suiteName, textfmt.Pluralize(int(c.storedCount.Load()), "execution"))
}

func (c *runConsumer) prepareSuite() error {
	var runVersion, file, hash string
	var bundle, firstProfile []byte
	if err := retryOperation(c.acceptCtx, func(ctx context.Context) error {
		return c.db.QueryRow(ctx, `select ticket, suite, version, file, hash, case when version = $2 then bundle end
			from evigate.offers join evigate.runs using (ticket) where id = $1`, c.offerID, getOfferVersion()).Scan(&c.runID, &c.suiteName, &runVersion, &file, &hash, &bundle)
	}); err != nil {
		return err
	}
	// Two versions may grade differently, and one ledger names one producer.
	if runVersion != getOfferVersion() {
		return fmt.Errorf("the worker is evigate %s, and the run needs evigate %s; run one version everywhere", getOfferVersion(), runVersion)
	}
	if hashBundle(bundle) != hash {
		return errors.New("the suite's bundle does not match its hash; start the run again with --resume")
	}
	var err error
	c.executor, err = queue.OpenWorkerExecutor(bundle, file)
	if err != nil {
		return err
	}
	c.executor.ExcludeQueueCredentials(c.queueURL)
	profile := c.executor.EncodeProfile()
	if err := retryOperation(c.acceptCtx, func(ctx context.Context) error {
		return c.db.QueryRow(ctx, "update evigate.offers set profile = coalesce(profile, $2) where id = $1 returning profile", c.offerID, profile).Scan(&firstProfile)
	}); err != nil {
		return err
	}
	if !bytes.Equal(profile, firstProfile) {
		return fmt.Errorf("this worker differs from the first worker in %s; set the same values for those variables and install the same files on all workers",
			c.executor.DescribeProfileDifference(firstProfile))
	}
	return nil
}

func (c *runConsumer) startClient() (*river.Client[pgx.Tx], error) {
	workers := river.NewWorkers()
	river.AddWorker(workers, c)
	client, err := river.NewClient(riverpgxv5.New(c.riverPool), &river.Config{
		Schema: schemaName, Workers: workers, Queues: map[string]river.QueueConfig{c.offerID: {MaxWorkers: c.Jobs}},
		FetchCooldown: fetchCooldown, FetchPollInterval: fetchPollInterval, LeaderElectionDisabled: true, Logger: slog.New(slog.DiscardHandler),
		JobTimeout: -1, // the suite's limits bound a trial; River's default would end it after a minute
	})
	if err != nil {
		return nil, err
	}
	return client, retryOperation(c.acceptCtx, func(context.Context) error { return client.Start(context.WithoutCancel(c.ctx)) })
}

// rejectOffer stops the consumer permanently, and reports cause to the coordinator.
func (c *runConsumer) rejectOffer(cause error) {
	if c.acceptCtx.Err() == nil && !errors.Is(cause, pgx.ErrNoRows) { // otherwise the offer was deleted
		c.Logf("Cannot run %s: %v", c.suiteName, cause)
		c.writeAnswer(new(sanitizeText(cause.Error())))
	}
	c.stopAccepting()
}

func (c *runConsumer) writeAnswer(rejection *string) {
	_ = retryOperation(c.acceptCtx, func(ctx context.Context) error { // it fails permanently only if the offer or the worker was deleted
		var b pgx.Batch
		b.Queue("insert into evigate.answers values ($1, $2, $3) on conflict (offer, worker) do update set refusal = $3", c.offerID, c.id, rejection)
		b.Queue("notify " + coordinatorChannel)
		return c.db.SendBatch(ctx, &b).Close()
	})
}

// Work leases and runs the job's execution. It returns no error to River: if an execution stays
// unleased, its coordinator sends another job.
func (c *runConsumer) Work(_ context.Context, j *river.Job[jobArgs]) error {
	select {
	case c.slotSemaphore <- struct{}{}:
		defer func() { <-c.slotSemaphore }()
	case <-c.acceptCtx.Done():
		return nil
	}
	ctx, cancel := context.WithCancel(c.executionCtx)
	defer cancel()
	jobLease := &lease{runConsumer: c, id: generateID(), name: j.Args.Name, cancel: cancel}
	if c.acceptCtx.Err() != nil || jobLease.Confirm(c.acceptCtx) != nil {
		return nil
	}
	request, ok := jobLease.acquireLease()
	if !ok {
		return nil
	}
	// After any failure from here on, including a panic, the execution must leave the running state.
	state, result := queue.JobLost, []byte(nil)
	// The slot does not wait for that commit. Results cannot accumulate, because each requires a lease commit.
	defer c.pendingResults.Go(func() { jobLease.completeLease(string(state), result) })
	err := c.applyUpdates(ctx)
	if err == nil {
		result, err = c.executor.ExecuteJob(ctx, request, jobLease)
	}
	switch {
	case err == nil:
		state = queue.JobDone
	case errors.Is(err, queue.ErrNotStarted):
		state = "queued"
		if ctx.Err() == nil {
			c.rejectOffer(err)
		}
	default:
		c.Logf("An execution of %s left no result: %v", c.suiteName, err)
	}
	return nil
}

// applyUpdates applies the state updates that the executor has not received yet.
func (c *runConsumer) applyUpdates(ctx context.Context) error {
	if !c.executor.NeedsUpdates() {
		return nil
	}
	c.updateMutex.Lock()
	defer c.updateMutex.Unlock()
	err := retryOperation(ctx, func(ctx context.Context) error {
		rows, _ := c.db.Query(ctx, "select number, data from evigate.lessons where ticket = $1 and number > $2 order by number", c.runID, c.lastUpdateNumber)
		var number int64
		var update []byte
		_, err := pgx.ForEachRow(rows, []any{&number, &update}, func() error {
			if err := c.executor.ApplyUpdate(update); err != nil {
				return problem.New("a record in the queue cannot be read: "+err.Error(), "")
			}
			c.lastUpdateNumber = number
			return nil
		})
		return err
	})
	if err != nil {
		return fmt.Errorf("%w: %w", queue.ErrNotStarted, err)
	}
	return nil
}
