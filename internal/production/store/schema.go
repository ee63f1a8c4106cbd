package store

import (
	"context"
	"database/sql"
	"fmt"
	"strings"

	"github.com/evigate/evigate/internal/problem"
)

// migrations contains the statements from each schema version to the next. Append to the list; never edit a released
// entry. Times are Unix milliseconds.
var migrations = []string{`
create table clock (tick bigint not null);
insert into clock values (0);

create table agents (name text primary key, known bigint not null, heard bigint not null, assessed bigint not null default 0);
create table variants (agent text not null, name text not null, primary key (agent, name));

create table traces (
	id text primary key, heard bigint not null, bytes bigint not null, dropped bigint not null default 0,
	version bigint not null, folded bigint not null default 0, dirty bigint not null, open integer not null default 0
) KEYED;
create index traces_dirty on traces (dirty) where dirty > 0;
create index traces_open on traces (heard) where open = 1;
create table parts (n SERIAL, trace text not null, digest bigint not null, spans BYTES not null, unique (trace, digest));
create table responses (id text not null, trace text not null, primary key (id, trace)) KEYED;

create table runs (
	n SERIAL, id text not null unique, agent text not null, at bigint not null, active bigint not null, heard bigint not null,
	revision bigint not null, digest bigint not null, flags integer not null, outstanding integer not null,
	due bigint not null, tries integer not null default 0, record BYTES not null, graded BYTES, signals BYTES, tokens BYTES
);
create index runs_window on runs (agent, at, n);
create index runs_outstanding on runs (agent, at) where outstanding = 1;
create index runs_long on runs (agent, active) where active - at >= 60000;
create index runs_due on runs (due) where due > 0;
create table run_lines (digest bigint not null, agent text not null, at bigint not null, line BYTES not null, primary key (agent, digest));
create table resumed (agent text not null, point text not null, at bigint not null, primary key (agent, point));
create table tokens (
	agent text not null, day bigint not null, model text not null, input double precision not null, output double precision not null,
	primary key (agent, day, model)
);

create table incidents (
	n SERIAL, agent text not null, name text not null, opened bigint not null, seen bigint not null, closed bigint not null default 0,
	body BYTES not null, due bigint not null, tries integer not null default 0, delivered bigint not null default 0, failure text not null default ''
);
create unique index incidents_open on incidents (agent, name) where closed = 0;
create index incidents_due on incidents (due) where due > 0;
`}

// dialect contains the differences between the databases.
type dialect struct {
	// lockStatement prevents concurrent migrations.
	lockStatement string
	types         []string
	// isolation is the level that the statements require, regardless of the database's default.
	isolation sql.IsolationLevel
	// remote is true if a statement may hang, and therefore needs a cancellable context. In SQLite that would only
	// cost one goroutine per statement.
	remote bool
}

var (
	sqliteDialect   = dialect{"select 1", []string{"SERIAL", "integer primary key autoincrement", "BYTES", "blob", "KEYED", "without rowid"}, sql.LevelDefault, false}
	postgresDialect = dialect{"select pg_advisory_xact_lock(28559393065104485)", []string{"SERIAL", "bigserial primary key", "BYTES", "bytea", "KEYED", ""}, sql.LevelReadCommitted, true}
)

// applyMigrations updates the schema in one transaction, so that a crash leaves the previous version.
func applyMigrations(ctx context.Context, db *sql.DB, d dialect, steps []string) error {
	tx, err := db.BeginTx(ctx, &sql.TxOptions{Isolation: d.isolation})
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it fails only after a commit
	for _, statement := range []string{d.lockStatement, `create table if not exists evigate_schema (version integer primary key)`} {
		if _, err := tx.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	var version int
	if err := tx.QueryRowContext(ctx, `select coalesce(max(version), 0) from evigate_schema`).Scan(&version); err != nil {
		return err
	}
	if version > len(steps) {
		return problem.New(fmt.Sprintf("the schema is version %d, and this evigate supports only version %d", version, len(steps)), "upgrade evigate")
	}
	for ; version < len(steps); version++ {
		migration := strings.NewReplacer(d.types...).Replace(steps[version]) + fmt.Sprintf(";insert into evigate_schema values (%d)", version+1)
		if _, err := tx.ExecContext(ctx, migration); err != nil {
			return problem.New(fmt.Sprintf("schema version %d cannot be applied: %v", version+1, err), "give evigate a database, or a search_path, of its own")
		}
	}
	return tx.Commit()
}
