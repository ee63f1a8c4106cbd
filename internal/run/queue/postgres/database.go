// Package postgres implements the job queue and the worker process with River on PostgreSQL.
//
// River only delivers: it may deliver a job twice, or lose one with its worker. The state of an
// execution is its row in evigate.executions, and each transition is one conditional update. A worker
// commits its lease there before it runs anything, and only that lease can store a result, so no
// execution starts twice and no late result is accepted.
//
// A lease is valid while its worker's row receives heartbeats. An advisory lock would not work: a suspended
// process keeps it, and a restart of PostgreSQL releases it for workers whose agents are still running.
//
// The table and column names are those of format 1: a ticket is a [queue.RunSpec] ID, an offer is one
// coordinator's publication of it, an answer is a worker's acceptance, and a lesson is a state update.
package postgres

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/evigate/evigate/internal/backoff"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/version"
)

const (
	// The notification channels. A notification only shortens the wait for the next poll.
	workerChannel      = "evigate_workers"
	coordinatorChannel = "evigate_coordinators"

	// offerIsActive is the SQL condition that an offer's coordinator is alive. No execution starts otherwise.
	offerIsActive = "seen_at > now() - interval '20 seconds'"

	maxConnections = 4
	retryDelay     = 250 * time.Millisecond
	// shortQueryTimeout applies to a small statement, and longQueryTimeout to one that may transfer a bundle.
	shortQueryTimeout = 10 * time.Second
	longQueryTimeout  = 5 * time.Minute
)

// database is the queue's connection pool.
type database struct {
	*pgxpool.Pool
	// address identifies the database in messages, without the password.
	address string
}

func generateID() string { return strings.ToLower(rand.Text()) }

// openDatabase connects to url and creates the tables if they do not exist.
func openDatabase(ctx context.Context, url, applicationName string) (*database, error) {
	if !strings.HasPrefix(url, "postgres://") && !strings.HasPrefix(url, "postgresql://") {
		return nil, problem.New("the queue is not a PostgreSQL URL", "write it as postgres://user@host:5432/database")
	}
	config, err := pgxpool.ParseConfig(url)
	if err != nil { // its text may quote the password
		return nil, problem.New("the queue's URL cannot be read", "write it as postgres://user:password@host:5432/database?sslmode=require, with special characters percent-encoded")
	}
	c := config.ConnConfig
	config.MaxConns, c.ConnectTimeout = maxConnections, cmp.Or(c.ConnectTimeout, shortQueryTimeout)
	c.RuntimeParams["application_name"] = applicationName
	// If a crash of PostgreSQL could undo a lease, its execution could start twice.
	config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, "select set_config('synchronous_commit', 'on', false) where current_setting('synchronous_commit') = 'off'")
		return err
	}
	pool, err := pgxpool.NewWithConfig(context.WithoutCancel(ctx), config)
	if err != nil {
		return nil, err
	}
	db := &database{Pool: pool, address: net.JoinHostPort(c.Host, strconv.Itoa(int(c.Port))) + "/" + c.Database}
	if pingErr := db.Ping(ctx); pingErr != nil {
		err = problem.New(db.describeFailure(pingErr), "check the URL, and that PostgreSQL is running and accepts connections from this machine")
	} else {
		err = db.ensureSchema(ctx)
	}
	if err != nil {
		db.Close()
		return nil, err
	}
	return db, nil
}

// openAsyncCommitPool opens a pool without synchronous commit, for a worker's River clients. A crash may
// undo a fetch, and the job is then delivered again.
func (db *database) openAsyncCommitPool(ctx context.Context) (*pgxpool.Pool, error) {
	config := db.Config()
	config.MaxConns, config.MinConns = 2, 0
	config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, "set synchronous_commit = off")
		return err
	}
	return pgxpool.NewWithConfig(ctx, config)
}

// describeFailure formats a database error by its innermost cause.
func (db *database) describeFailure(err error) string {
	cause := err.Error()
	if serverError, ok := errors.AsType[*pgconn.PgError](err); ok {
		cause = serverError.Message
	} else if networkError, ok := errors.AsType[*net.OpError](err); ok {
		cause = networkError.Err.Error()
	}
	return fmt.Sprintf("the queue at %s cannot be reached (%s)", db.address, strings.Join(strings.Fields(cause), " "))
}

// isPermanent reports whether a retry cannot fix err: an error in the data, a constraint, the schema or
// a privilege, or one that is already formatted for the user.
func isPermanent(err error) bool {
	if serverError, ok := errors.AsType[*pgconn.PgError](err); ok {
		return slices.Contains([]string{"22", "23", "3F", "42", "54"}, serverError.Code[:min(2, len(serverError.Code))])
	}
	_, isFormatted := errors.AsType[*problem.Error](err)
	return isFormatted || errors.Is(err, pgx.ErrNoRows)
}

// retryOperation calls operation until it succeeds, fails permanently, or ctx ends. A call that
// returned an error may have been committed, so operation must be idempotent.
func retryOperation(ctx context.Context, operation func(context.Context) error) error {
	for {
		attemptCtx, cancel := context.WithTimeout(ctx, longQueryTimeout)
		err := operation(attemptCtx)
		cancel()
		if err == nil || isPermanent(err) {
			return err
		}
		if backoff.Sleep(ctx, retryDelay) != nil {
			return context.Cause(ctx)
		}
	}
}

// notifier wakes one goroutine. Notifications that it has not received yet are coalesced.
type notifier chan struct{}

func newNotifier() notifier { return make(notifier, 1) }

func (n notifier) sendNotification() {
	select {
	case n <- struct{}{}:
	default:
	}
}

// listenToChannel calls handle with the payload of each notification until ctx ends, and with "" after each connect.
func (db *database) listenToChannel(ctx context.Context, channel string, handle func(payload string)) {
	for ok := true; ok; ok = backoff.Sleep(ctx, retryDelay) == nil {
		conn, err := pgx.ConnectConfig(ctx, db.Config().ConnConfig)
		if err != nil {
			continue
		}
		notification := &pgconn.Notification{}
		for _, err = conn.Exec(ctx, "listen "+channel); err == nil; notification, err = conn.WaitForNotification(ctx) {
			handle(notification.Payload)
		}
		_ = conn.Close(ctx) // it is broken, or ctx has ended
	}
}

// jobArgs notifies a worker of an execution that may be available to lease.
type jobArgs struct {
	Name string `json:"name"`
}

// Kind implements river.JobArgs.
func (jobArgs) Kind() string { return "evigate_execution" }

// getOfferVersion returns the version that a coordinator and its workers must share. The protocol number
// separates builds that have no release version and whose messages differ.
func getOfferVersion() string { return version.String() + " (protocol 2)" }

// sanitizeText makes s valid for a text column.
func sanitizeText(s string) string {
	return problem.TruncateText(strings.ToValidUTF8(strings.ReplaceAll(s, "\x00", ""), "\uFFFD"), 4<<10)
}
