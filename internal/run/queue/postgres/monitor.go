package postgres

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"

	"github.com/evigate/evigate/internal/backoff"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/run/queue"
	"github.com/evigate/evigate/internal/textfmt"
)

const (
	sweepInterval = 500 * time.Millisecond
	// outageTimeout is how long a run continues without its database, or with only workers that reject it.
	// shortOutageTimeout applies before its first trial, and after Ctrl-C.
	outageTimeout      = 5 * time.Minute
	shortOutageTimeout = 3 * time.Second
	// leaseTimeout is how long a fetched job may stay unleased before another is sent.
	leaseTimeout = 3 * time.Second
	// prefetchDuration times the rate of results is the number of jobs that are queued in advance. It covers
	// the latency from a result to the next job, and rounds to zero for long trials.
	prefetchDuration = 250 * time.Millisecond
	// batchDelay is how long results wait for others while there is a backlog.
	batchDelay = 10 * time.Millisecond
	// workerIsAvailable is the SQL condition that a worker accepts more jobs.
	workerIsAvailable = "not draining and seen_at > now() - interval '4 seconds'"
)

// queueMonitor is the state of the coordinator's only goroutine that reads the queue.
type queueMonitor struct {
	*Coordinator
	// Every sweep from connectedSince to lastSweep succeeded.
	connectedSince, lastSweep time.Time
	// Each of these is the start of a failure condition, or zero.
	outageStart, noWorkersSince, allRejectedSince time.Time
	// collectedCount counts the results since countStart.
	collectedCount                         int
	countStart                             time.Time
	isOpen, isWaitingForWorker, hasBacklog bool
	reportedRejections                     map[string]bool
}

func (c *Coordinator) monitorQueue() {
	m := &queueMonitor{Coordinator: c, reportedRejections: map[string]bool{}}
	ticker := time.NewTicker(sweepInterval)
	defer ticker.Stop()
	for needsSweep := true; ; {
		var err error
		if needsSweep {
			err = m.sweepQueue()
		}
		if err == nil {
			err = m.collectResults()
		}
		if c.ctx.Err() != nil {
			return
		}
		m.handleDatabaseError(err)
		if m.hasBacklog { // no slot is waiting, so results can be collected in batches
			_ = backoff.Sleep(c.ctx, batchDelay)
		}
		select {
		case <-c.ctx.Done():
			return
		case <-c.resultNotifier:
			needsSweep = false
		case <-c.changeNotifier:
			needsSweep = true
		case <-ticker.C:
			needsSweep = true
		}
	}
}

// measureDuration stores in since when a condition became true, and returns how long it has been true.
func measureDuration(since *time.Time, isTrue bool) time.Duration {
	if !isTrue {
		*since = time.Time{}
		return 0
	}
	if since.IsZero() {
		*since = time.Now()
	}
	return time.Since(*since)
}

// handleDatabaseError tolerates a temporary outage, and otherwise cancels the run. err is nil after a success.
func (m *queueMonitor) handleDatabaseError(err error) {
	wasFailing := !m.outageStart.IsZero()
	switch outage := measureDuration(&m.outageStart, err != nil); {
	case err == nil && wasFailing:
		m.logf("The queue is back.")
	case err == nil:
	case isPermanent(err):
		m.cancel(err)
	case outage > outageTimeout || outage > shortOutageTimeout && m.isInterrupted():
		m.cancel(errors.New(m.db.describeFailure(err) + ", and has or will receive every finished trial"))
	default:
		m.connectedSince = time.Time{}
		if !wasFailing {
			m.logf("Waiting, since %s. Workers keep their results.", m.db.describeFailure(err))
		}
	}
}

func (m *queueMonitor) clonePendingJobs() map[string]*pendingJob {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.pending)
}

// collectResults reports the jobs that have ended.
func (m *queueMonitor) collectResults() error {
	awaited := m.clonePendingJobs()
	m.hasBacklog = len(awaited) > int(m.slotCount.Load())
	if len(awaited) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(m.ctx, longQueryTimeout)
	defer cancel()
	rows, _ := m.db.Query(ctx, `select e.name, state, data, worker_name from unnest($2::text[]) as awaited (name),
		lateral (select * from evigate.executions where ticket = $1 and name = awaited.name limit 1) e
		where state not in ('queued', 'running')`, m.runID, slices.Collect(maps.Keys(awaited)))
	var name string
	var report queue.JobReport
	_, err := pgx.ForEachRow(rows, []any{&name, &report.Status, &report.Data, &report.Worker}, func() error {
		m.mu.Lock()
		delete(m.pending, name)
		m.mu.Unlock()
		awaited[name].report <- report
		m.collectedCount++
		return nil
	})
	return err
}

// sweepQueue sends the offer's heartbeat, and handles unresponsive workers and stalled jobs.
func (m *queueMonitor) sweepQueue() error {
	ctx, cancel := context.WithTimeout(m.ctx, shortQueryTimeout)
	defer cancel()
	var profile []byte
	err := m.db.QueryRow(ctx, "update evigate.offers set seen_at = now() where id = $1 returning profile", m.offerID).Scan(&profile)
	if errors.Is(err, pgx.ErrNoRows) {
		return problem.New("the queue no longer contains this run command's suite: another has resumed the run, or it was deleted", "")
	} else if err != nil {
		return err
	}
	if m.connectedSince.IsZero() || time.Since(m.lastSweep) > shortQueryTimeout {
		m.connectedSince = time.Now()
	}
	m.lastSweep = time.Now()
	if err := m.evictWorkers(ctx); err != nil {
		return err
	}
	drainingJobCount, err := m.recoverStalledJobs(ctx)
	if err == nil {
		err = m.countWorkerSlots(ctx, drainingJobCount)
	}
	// This follows the slot count, so that the results of a worker that has left queue no further job.
	if elapsed := time.Since(m.countStart); elapsed > sweepInterval/2 {
		m.prefetchCount.Store(int64(time.Duration(m.collectedCount) * prefetchDuration / elapsed))
		m.collectedCount, m.countStart = 0, m.lastSweep
	}
	if err == nil && profile != nil && !m.isOpen && (m.slotCount.Load() > 0 || m.isWaitingForWorker) {
		m.isOpen = true
		m.profile <- profile
	}
	return err
}

// evictWorkers deletes the workers with no heartbeat for their lost_after. Only time in which the database
// was reachable counts, so that its outage evicts no worker.
func (m *queueMonitor) evictWorkers(ctx context.Context) error {
	rows, _ := m.db.Query(ctx, `delete from evigate.workers where id in (select id from evigate.workers
		where greatest(seen_at, pg_postmaster_start_time(), now() - $1::interval) + lost_after < now() for update skip locked)
		returning session`, time.Since(m.connectedSince))
	sessions, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil || len(sessions) == 0 {
		return err
	}
	// A worker that was suspended in a transaction would keep its rows locked.
	_, err = m.db.Exec(ctx, `select pg_terminate_backend(pid) from pg_stat_activity
		where application_name = any($1) and usename = current_user and datname = current_database()`, sessions)
	return err
}

// recoverStalledJobs withdraws, cancels, requeues or marks as lost the jobs that need it. It returns the
// number of jobs that are running on workers that accept no more.
func (m *queueMonitor) recoverStalledJobs(ctx context.Context) (drainingJobCount int, err error) {
	awaited := m.clonePendingJobs()
	maps.DeleteFunc(awaited, func(_ string, p *pendingJob) bool { return p.riverJobID.Load() == 0 })
	rows, _ := m.db.Query(ctx, `select e.name, state, cancelled, w.id is null, coalesce(`+workerIsAvailable+`, false)
		from evigate.executions e left join evigate.workers w on w.id = e.worker
		where ticket = $1 and e.name = any($2)`, m.runID, slices.Collect(maps.Keys(awaited)))
	var name, state string
	var cancelled, isOrphaned, isWorkerAvailable bool
	var unleased []*pendingJob
	var b pgx.Batch
	// Each update repeats its condition, because a worker may have changed the row first, and waits for no lock.
	queueUpdate := func(set, condition string) {
		b.Queue("update evigate.executions set "+set+` where (ticket, name) in (
			select ticket, name from evigate.executions e where ticket = $1 and name = $2 and `+condition+" for update skip locked)", m.runID, name)
	}
	found, err := pgx.ForEachRow(rows, []any{&name, &state, &cancelled, &isOrphaned, &isWorkerAvailable}, func() error {
		switch p := awaited[name]; {
		case state == "queued" && (p.cancelled.Load() || time.Since(p.createdAt) > 2*sweepInterval && !p.shouldStart()):
			queueUpdate("state = 'withdrawn'", "state = 'queued'")
		case state == "queued":
			unleased = append(unleased, p)
		case state == "running" && isOrphaned:
			queueUpdate("state = 'lost'", "state = 'running' and not exists (select from evigate.workers where id = e.worker)")
		case state == "running" && p.cancelled.Load() && !cancelled:
			queueUpdate("cancelled = true", "state = 'running'")
			b.Queue("notify " + workerChannel)
		case state == "running" && !isWorkerAvailable:
			drainingJobCount++
		}
		return nil
	})
	if err == nil && int(found.RowsAffected()) < len(awaited) {
		err = problem.New("the queue has lost executions that were submitted to it, as after a restore from a backup", "")
	}
	if err == nil && b.Len() > 0 {
		err = m.db.SendBatch(ctx, &b).Close()
	}
	if err != nil {
		return 0, err
	}
	return drainingJobCount, m.requeueJobs(ctx, unleased)
}

// requeueJobs sends another River job for each of unleased whose last one was fetched and not used.
func (m *queueMonitor) requeueJobs(ctx context.Context, unleased []*pendingJob) error {
	if len(unleased) == 0 {
		return nil
	}
	byJob := map[int64]*pendingJob{}
	for _, p := range unleased {
		byJob[p.riverJobID.Load()] = p
	}
	listed, err := m.river.JobList(ctx, river.NewJobListParams().IDs(slices.Collect(maps.Keys(byJob))...).First(len(byJob)).
		States(rivertype.JobStateAvailable, rivertype.JobStateRunning).
		Where("(state = 'available' or attempted_at > now() - @overdue::interval)", river.NamedArgs{"overdue": leaseTimeout}))
	if err != nil {
		return err
	}
	for _, riverJob := range listed.Jobs {
		delete(byJob, riverJob.ID)
	}
	for _, p := range byJob {
		p.riverJobID.Store(0)
		m.background.Go(func() { m.enqueueJob(p) })
	}
	return nil
}

// countWorkerSlots counts the slots of the workers that accepted the offer, and reports why others rejected it.
func (m *queueMonitor) countWorkerSlots(ctx context.Context, drainingJobCount int) error {
	rows, _ := m.db.Query(ctx, `select name, slots, a.worker is not null, coalesce(refusal, '')
		from evigate.workers left join evigate.answers a on a.worker = id and offer = $1 where `+workerIsAvailable+" order by name", m.offerID)
	var name, refusal string
	var slots, slotCount, rejectionCount int
	var hasAnswered bool
	found, err := pgx.ForEachRow(rows, []any{&name, &slots, &hasAnswered, &refusal}, func() error {
		if refusal != "" {
			rejectionCount++
			if !m.reportedRejections[refusal] {
				m.reportedRejections[refusal] = true
				m.logf("Worker %s cannot run the suite: %s", name, refusal)
			}
		} else if hasAnswered {
			slotCount += slots
		}
		return nil
	})
	if err != nil {
		return err
	}
	m.slotCount.Store(int64(slotCount + drainingJobCount))
	workers, limit := int(found.RowsAffected()), outageTimeout
	if !m.isOpen {
		limit = shortOutageTimeout
	}
	if measureDuration(&m.allRejectedSince, workers > 0 && rejectionCount == workers && drainingJobCount == 0) > limit {
		return problem.New(fmt.Sprintf("no worker can run the suite (%s refused it)", textfmt.Pluralize(workers, "worker")), "fix what is reported above")
	}
	wasWaiting := m.isWaitingForWorker
	m.isWaitingForWorker = measureDuration(&m.noWorkersSince, workers+drainingJobCount == 0) > 2*sweepInterval
	if m.isWaitingForWorker && !wasWaiting {
		m.logf("Waiting for a worker. Start one with: evigate worker --queue URL")
	}
	return nil
}
