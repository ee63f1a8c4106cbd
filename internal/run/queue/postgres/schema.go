package postgres

import (
	"context"
	_ "embed"
	"fmt"
	"log/slog"

	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"

	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/version"
)

const (
	schemaName = "evigate"
	// tablesFormat changes with schema.sql.
	tablesFormat = 1
	// setupLockKey is the key of the advisory lock under which the tables are created.
	setupLockKey = 0x65766967617465
)

//go:embed schema.sql
var schemaSQL string

// ensureSchema creates the tables if necessary, and verifies their format.
func (db *database) ensureSchema(ctx context.Context) error {
	migrator, err := rivermigrate.New(riverpgxv5.New(db.Pool), &rivermigrate.Config{Schema: schemaName, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	expected := fmt.Sprintf("%d.%d", tablesFormat, len(migrator.AllVersions()))
	format, creator, err := db.readFormat(ctx)
	if err == nil && format == "" {
		err = db.createSchema(ctx, migrator, expected)
		if err == nil {
			format, creator, err = db.readFormat(ctx)
		}
	}
	if err != nil {
		return problem.New(fmt.Sprintf("the queue at %s cannot be set up (%v)", db.address, err), "use a role that owns the schema "+schemaName+" there, or may create it")
	}
	if format != expected {
		return problem.New(fmt.Sprintf("the queue at %s was made by evigate %s in format %s, and this is evigate %s, which needs format %s", db.address, creator, format, version.String(), expected),
			"run one version everywhere; to change it, let every run end and drop the schema "+schemaName)
	}
	return nil
}

// readFormat returns an empty format if the tables do not exist.
func (db *database) readFormat(ctx context.Context) (format, creator string, err error) {
	var exists bool
	err = db.QueryRow(ctx, "select exists (select from pg_tables where schemaname = $1 and tablename = 'format')", schemaName).Scan(&exists)
	if exists {
		err = db.QueryRow(ctx, "select format, creator from evigate.format").Scan(&format, &creator)
	}
	return format, creator, err
}

// createSchema is safe to call from many processes at once, and again after one was killed in it.
func (db *database) createSchema(ctx context.Context, migrator *rivermigrate.Migrator[pgx.Tx], format string) error {
	conn, err := pgx.ConnectConfig(ctx, db.Config().ConnConfig)
	if err != nil {
		return err
	}
	defer conn.Close(context.WithoutCancel(ctx)) // releases the lock
	if _, err := conn.Exec(ctx, "select pg_advisory_lock($1)", int64(setupLockKey)); err != nil {
		return err
	}
	if existing, _, err := db.readFormat(ctx); err != nil || existing != "" {
		return err
	}
	// "if not exists" would require the privilege to create schemas, even if an administrator has created this one.
	var hasSchema bool
	err = conn.QueryRow(ctx, "select exists (select from pg_namespace where nspname = $1)", schemaName).Scan(&hasSchema)
	if err == nil && !hasSchema {
		_, err = conn.Exec(ctx, "create schema "+schemaName)
	}
	if err == nil {
		_, err = migrator.Migrate(ctx, rivermigrate.DirectionUp, nil)
	}
	if err != nil {
		return err
	}
	return pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, schemaSQL); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, "insert into evigate.format values ($1, $2)", format, version.String())
		return err
	})
}
