// Package database runs read-only queries on SQLite, PostgreSQL and MySQL, and returns rows as JSON
// values that are equal across the three.
package database

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/stdlib"
	"modernc.org/sqlite"

	"github.com/evigate/evigate/internal/rule"
)

// TableColumn is the extra column that names a row's table, where a query reads complete tables.
const TableColumn = "_table"

// Query reads either the result of one statement or complete tables.
type Query struct {
	Dialect Dialect
	// Text is the statement as it is sent, or empty to read Tables, in which "*" selects every table.
	Text   string
	Tables []string
	// MayAggregate is true if the number of rows of Text may differ from the number of matching records.
	MayAggregate bool
	// KeepsRowSecurity leaves PostgreSQL's row_security as the connection sets it.
	KeepsRowSecurity bool

	placeholders []placeholder
	argLabels    []string
}

// SetStatement validates text and sets q.Text. argLabels names each argument in error messages.
func (q *Query) SetStatement(text string, argLabels []string) (err error) {
	s := scanStatement(text, q.Dialect)
	q.MayAggregate, q.argLabels = s.mayAggregate(), argLabels
	q.Text, q.placeholders, err = s.prepareText(q.Dialect, len(argLabels))
	return err
}

// IsInList reports whether the argument at index is the first item of an IN list.
func (q *Query) IsInList(index int) bool {
	return slices.ContainsFunc(q.placeholders, func(p placeholder) bool { return p.number == index+1 && p.isInList })
}

// ListTables returns the lower-case names in q.Tables, or those that follow FROM or JOIN in q.Text.
func (q *Query) ListTables() (tables []string) {
	for _, name := range q.Tables {
		tables = append(tables, strings.ToLower(name))
	}
	words := strings.Fields(strings.ToLower(q.Text))
	for i := 1; i < len(words); i++ {
		if (words[i-1] == "from" || words[i-1] == "join") && words[i][0] != '(' {
			tables = append(tables, strings.Trim(words[i], "\"`,;)"))
		}
	}
	return tables
}

// convertArgs returns args with numbers as text where the server converts text to the column's type.
// PostgreSQL always does. MySQL does in an equality, where the number 7 would equal '007'.
func (q *Query) convertArgs(ctx context.Context, db *sql.DB, args []any) ([]any, error) {
	if q.Dialect == SQLite {
		return args, nil
	}
	converted := slices.Clone(args)
	var orderedIndexes []int
	for _, p := range q.placeholders {
		index := p.number - 1
		switch args[index].(type) {
		case int64, float64:
			if q.Dialect == Postgres || p.isEqualityOperand {
				converted[index] = rule.FormatJSON(args[index])
			}
			if q.Dialect == Postgres && p.isOrderOperand {
				orderedIndexes = append(orderedIndexes, index)
			}
		}
	}
	if orderedIndexes == nil {
		return converted, nil
	}
	conn, err := db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return converted, conn.Raw(func(raw any) error {
		description, err := raw.(*stdlib.Conn).Conn().Prepare(ctx, "", q.Text)
		if err != nil {
			return err
		}
		for _, index := range orderedIndexes {
			if slices.Contains([]uint32{pgtype.TextOID, pgtype.VarcharOID, pgtype.BPCharOID}, description.ParamOIDs[index]) {
				return fmt.Errorf("the number %s is compared with text, in which 9 is more than 100; cast the text with ::numeric", q.argLabels[index])
			}
		}
		return nil
	})
}

// readOnlyTransaction sets the isolation level, because a server's default may expose uncommitted writes.
var readOnlyTransaction = &sql.TxOptions{ReadOnly: true, Isolation: sql.LevelRepeatableRead}

// Run executes q in one read-only transaction, so that all tables are read at the same instant. ctx must have a deadline.
func (q *Query) Run(ctx context.Context, db *sql.DB, args []any) ([]any, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	args, err := q.convertArgs(ctx, db, args)
	if err != nil {
		return nil, err
	}
	tx, err := db.BeginTx(ctx, readOnlyTransaction)
	if err != nil {
		return nil, err
	}
	defer tx.Rollback() //nolint:errcheck // nothing was written
	if err := q.configureTransaction(ctx, tx); err != nil {
		return nil, err
	}
	reader := &rowReader{tx: tx, dialect: q.Dialect, cancel: cancel, rows: []any{}}
	if q.Text != "" {
		err := reader.readRows(ctx, "", q.Text, args...)
		return reader.rows, err
	}
	tables := q.Tables
	if slices.Contains(tables, "*") {
		catalog := *reader
		if err := catalog.readRows(ctx, "", q.Dialect.getTableListQuery()); err != nil {
			return nil, err
		}
		if len(catalog.rows) == 0 {
			return nil, errors.New("the database has no visible tables")
		}
		tables = nil
		for _, row := range catalog.rows {
			tables = append(tables, fmt.Sprint(row.(map[string]any)["name"]))
		}
	}
	for _, table := range tables {
		if err := reader.readRows(ctx, table, "select * from "+q.Dialect.quoteTable(table)); err != nil {
			return nil, err
		}
	}
	return reader.rows, nil
}

func (q *Query) configureTransaction(ctx context.Context, tx *sql.Tx) (err error) {
	deadline, _ := ctx.Deadline()
	timeout := time.Until(deadline) + time.Second // so that ctx expires first
	switch {
	case q.Dialect == SQLite:
		_, err = tx.ExecContext(ctx, fmt.Sprint("pragma busy_timeout = ", min(timeout.Milliseconds(), math.MaxInt32)))
	case q.Dialect == MySQL:
		// The driver does not send cancellation to the server, whose query would retain its locks. MariaDB and
		// MySQL each execute one of the comments. A server that supports neither still runs queries.
		_, _ = tx.ExecContext(ctx, fmt.Sprintf("set /*M! max_statement_time = %.3f */ /*!50708 max_execution_time = %d */", timeout.Seconds(), timeout.Milliseconds()))
	case !q.KeepsRowSecurity: // a row that a policy hides would be reported as absent
		_, err = tx.ExecContext(ctx, "set local row_security = off")
	}
	return err
}

// Snapshot is an open read-only transaction on a server. It locks no table before its first query.
type Snapshot struct {
	db     *sql.DB
	tx     *sql.Tx
	cancel context.CancelFunc
}

// BeginSnapshot returns a snapshot of the current state of db, with the settings of q. It outlives ctx and must be closed.
func (q *Query) BeginSnapshot(ctx context.Context, db *sql.DB) (*Snapshot, error) {
	txCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, cancel)()
	tx, err := db.BeginTx(txCtx, readOnlyTransaction)
	if err != nil {
		cancel()
		return nil, err
	}
	s := &Snapshot{db, tx, cancel}
	statements := []string{"select 1", "savepoint before_agent"}
	if q.Dialect == MySQL { // its driver cannot start a transaction with a consistent snapshot
		statements = []string{"commit", "set transaction isolation level repeatable read", "start transaction with consistent snapshot, read only"}
	}
	err = q.configureTransaction(ctx, tx)
	for i := 0; err == nil && i < len(statements); i++ {
		_, err = tx.ExecContext(ctx, statements[i])
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Run executes the statement of q on the state that the database had when s began.
func (s *Snapshot) Run(ctx context.Context, q *Query, args []any) ([]any, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	args, err := q.convertArgs(ctx, s.db, args)
	if err != nil {
		return nil, err
	}
	reader := &rowReader{tx: s.tx, dialect: q.Dialect, cancel: cancel, rows: []any{}}
	if err := reader.readRows(ctx, "", q.Text, args...); err != nil {
		_, _ = s.tx.ExecContext(ctx, "rollback to savepoint before_agent") // if this fails, later queries fail too
		return nil, err
	}
	return reader.rows, nil
}

// Close ends the transaction.
func (s *Snapshot) Close() {
	_ = s.tx.Rollback() // nothing was written
	s.cancel()
}

// Dialect is a kind of SQL database.
type Dialect string

// The dialects.
const (
	SQLite   Dialect = "sqlite"
	Postgres Dialect = "postgres"
	MySQL    Dialect = "mysql"
)

// ParseDialect returns the dialect of a URL scheme, or "" for an unknown one. scheme may name a driver, as
// SQLAlchemy's do.
func ParseDialect(scheme string) Dialect {
	switch name, _, _ := strings.Cut(strings.ToLower(scheme), "+"); name {
	case "sqlite", "sqlite3":
		return SQLite
	case "postgres", "postgresql":
		return Postgres
	case "mysql", "mysql2", "mariadb":
		return MySQL
	default:
		return ""
	}
}

func (d Dialect) quoteTable(table string) string {
	quote := `"`
	if d == MySQL {
		quote = "`"
	}
	parts := strings.Split(table, ".")
	for i, part := range parts {
		parts[i] = quote + strings.ReplaceAll(part, quote, quote+quote) + quote
	}
	return strings.Join(parts, ".")
}

func (d Dialect) getTableListQuery() string {
	switch d {
	case SQLite:
		return `select name from sqlite_schema where type = 'table' and name not like 'sqlite\_%' escape '\'`
	case Postgres: // information_schema omits a table that the role cannot read, and lists a partition in addition to its parent
		return `select case when nspname = current_schema() then relname::text else nspname || '.' || relname end as name
			from pg_class c join pg_namespace n on n.oid = relnamespace
			where relkind in ('r', 'p') and not relispartition and nspname <> 'information_schema' and nspname !~ '^pg_' order by 1`
	default:
		return "select table_name as name from information_schema.tables where table_type in ('BASE TABLE', 'SYSTEM VERSIONED') and table_schema = database() order by 1"
	}
}

// IsMissingTable reports whether err means that a table does not exist.
func IsMissingTable(err error) bool {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e.Code == "42P01"
	}
	if e, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return e.Number == 1146
	}
	e, ok := errors.AsType[*sqlite.Error](err)
	return ok && strings.Contains(e.Error(), "no such table: ") // SQLite has no error code for this
}

// IsRowSecurityError reports whether PostgreSQL rejected a query because a policy could hide rows.
func IsRowSecurityError(err error) bool {
	e, ok := errors.AsType[*pgconn.PgError](err)
	return ok && e.Code == "42501" && e.Routine == "check_enable_rls"
}

// IsDataException reports whether err is in PostgreSQL's SQLSTATE class 22, such as invalid input for a type.
func IsDataException(err error) bool {
	e, ok := errors.AsType[*pgconn.PgError](err)
	return ok && strings.HasPrefix(e.Code, "22")
}
