package database

import (
	"context"
	"database/sql"
	"encoding/hex"
	"fmt"
	"maps"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/evigate/evigate/internal/rule"
)

// Limits on the result of one [Query].
const (
	maxRows     = 200_000
	maxRowBytes = 64 << 20
)

type rowReader struct {
	tx      *sql.Tx
	dialect Dialect
	// cancel aborts the query. Closing a result set would first read all of its rows.
	cancel    context.CancelFunc
	rows      []any
	byteCount int
	types     *pgtype.Map
}

func (r *rowReader) readRows(ctx context.Context, table, query string, args ...any) error {
	first := len(r.rows)
	columns, err := r.scanRows(ctx, table, query, args)
	if err != nil || r.dialect != MySQL {
		return err
	}
	if err := r.checkWarnings(ctx); err != nil {
		return err
	}
	for _, column := range columns {
		if column.DatabaseTypeName() == "TIMESTAMP" {
			if err := r.convertToUTC(ctx, r.rows[first:], column.Name()); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *rowReader) scanRows(ctx context.Context, table, query string, args []any) ([]*sql.ColumnType, error) {
	result, err := r.tx.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer result.Close()
	columns, err := result.ColumnTypes()
	if err != nil {
		return nil, err
	}
	values, targets := make([]any, len(columns)), make([]any, len(columns))
	for i, column := range columns {
		targets[i] = &values[i]
		if slices.ContainsFunc(columns[:i], func(c *sql.ColumnType) bool { return c.Name() == column.Name() }) {
			return nil, fmt.Errorf("two columns are named %s; rename one with AS", column.Name())
		}
	}
	for result.Next() {
		if err := result.Scan(targets...); err != nil {
			return nil, err
		}
		row := make(map[string]any, len(columns)+1)
		for i, column := range columns {
			row[column.Name()] = r.convertValue(values[i], column.DatabaseTypeName())
		}
		if table != "" {
			row[TableColumn] = table
		}
		r.rows = append(r.rows, row)
		if len(r.rows) > maxRows || r.byteCount > maxRowBytes {
			r.cancel()
			return nil, fmt.Errorf("more than %d rows or %d MiB; narrow the query", maxRows, maxRowBytes>>20)
		}
	}
	return columns, result.Err()
}

// checkWarnings returns an error for the MySQL warnings that are errors in other databases: a truncated value, or an
// invalid value converted to a number or a date.
func (r *rowReader) checkWarnings(ctx context.Context) error {
	result, err := r.tx.QueryContext(ctx, "show warnings")
	if err != nil {
		return err
	}
	defer result.Close()
	var zoneWarning error
	for result.Next() {
		var level, message string
		var code int
		if err := result.Scan(&level, &code, &message); err != nil {
			return err
		}
		// In order: truncated group_concat, incorrect value, truncated result, incorrect function argument, too many rows
		// examined.
		if level == "Note" || !slices.Contains([]int{1260, 1292, 1301, 1411, 1931}, code) {
			continue
		}
		warning := fmt.Errorf("warning %d: %s", code, message)
		text, cut := strings.CutPrefix(strings.TrimSuffix(message, "'"), "Truncated incorrect datetime value: '")
		at, err := time.Parse(time.RFC3339, text)
		if _, offset := at.Zone(); !cut || err != nil || offset != 0 {
			return warning
		}
		zoneWarning = warning
	}
	if err := result.Err(); err != nil || zoneWarning == nil {
		return err
	}
	// MariaDB ignores the zone of an RFC 3339 time, which is correct if the session has the same zone.
	if isUTC, err := r.isSessionUTC(ctx); err != nil || isUTC {
		return err
	}
	return zoneWarning
}

func (r *rowReader) isSessionUTC(ctx context.Context) (is bool, err error) {
	err = r.tx.QueryRowContext(ctx, "select if(@@time_zone = 'SYSTEM', @@system_time_zone, @@time_zone) in ('UTC', '+00:00')").Scan(&is)
	return is, err
}

// convertToUTC converts a column of MySQL timestamps from the session's time zone. The session's zone is not changed,
// so that now() is the same in a check and in the application.
func (r *rowReader) convertToUTC(ctx context.Context, found []any, column string) error {
	if isUTC, err := r.isSessionUTC(ctx); err != nil || isUTC {
		return err
	}
	byMinute := map[time.Time][]map[string]any{} // a zone's offset changes only between minutes
	for _, item := range found {
		row := item.(map[string]any)
		if at, err := time.Parse(time.RFC3339, fmt.Sprint(row[column])); err == nil && !at.IsZero() {
			byMinute[at.Truncate(time.Minute)] = append(byMinute[at.Truncate(time.Minute)], row)
		}
	}
	for minutes := range slices.Chunk(slices.Collect(maps.Keys(byMinute)), 1000) {
		calls, seconds, targets := make([]string, len(minutes)), make([]float64, len(minutes)), make([]any, len(minutes))
		for i, minute := range minutes {
			calls[i], targets[i] = "unix_timestamp('"+minute.Format(time.DateTime)+"')", &seconds[i]
		}
		if err := r.tx.QueryRowContext(ctx, "select "+strings.Join(calls, ",")).Scan(targets...); err != nil {
			return err
		}
		for i, minute := range minutes {
			for _, row := range byMinute[minute] {
				at, _ := time.Parse(time.RFC3339, row[column].(string))
				row[column] = r.convertValue(time.Unix(int64(seconds[i]), 0).Add(at.Sub(minute)), "")
			}
		}
	}
	return nil
}

// convertValue returns value as a JSON value that is equal in every dialect.
func (r *rowReader) convertValue(value any, columnType string) any {
	switch v := value.(type) {
	case float32:
		return rule.ParseNumber(strconv.FormatFloat(float64(v), 'e', -1, 32))
	case float64:
		if math.IsNaN(v) || math.IsInf(v, 0) {
			return fmt.Sprint(v)
		}
		if columnType == "FLOAT4" {
			return r.convertValue(float32(v), "")
		}
		return rule.NormalizeFloat(v)
	case time.Time:
		if columnType == "DATE" && v.Equal(v.Truncate(24*time.Hour)) {
			return v.UTC().Format(time.DateOnly)
		}
		return v.UTC().Format(time.RFC3339Nano)
	case []byte:
		return r.convertText(string(v), columnType)
	case string:
		return r.convertText(v, columnType)
	default:
		return value
	}
}

func (r *rowReader) convertText(text, columnType string) any {
	r.byteCount += len(text)
	switch {
	case columnType == "NUMERIC" || columnType == "DECIMAL" || columnType == "UNSIGNED BIGINT":
		return rule.ParseNumber(text)
	case columnType == "BIT" && r.dialect == MySQL:
		return rule.ParseNumber(new(big.Int).SetBytes([]byte(text)).String())
	case columnType == "BPCHAR": // MySQL removes the padding of char(n) itself
		return strings.TrimRight(text, " ")
	case columnType == "JSON" || columnType == "JSONB":
		if value, err := rule.ParseJSON([]byte(text)); err == nil {
			return value
		}
	case strings.HasPrefix(columnType, "_") && r.dialect == Postgres:
		if list, err := r.parseArray(text, columnType[1:]); err == nil {
			return list
		}
	}
	if !utf8.ValidString(text) {
		return `\x` + hex.EncodeToString([]byte(text))
	}
	return text
}

// parseArray parses a PostgreSQL array into a list, with nested lists for further dimensions.
func (r *rowReader) parseArray(text, itemType string) ([]any, error) {
	if r.types == nil {
		r.types = pgtype.NewMap()
	}
	var array pgtype.Array[pgtype.Text]
	if err := r.types.Scan(pgtype.TextArrayOID, pgtype.TextFormatCode, []byte(text), &array); err != nil {
		return nil, err
	}
	t, ok := r.types.TypeForName(strings.ToLower(itemType))
	if !ok {
		return nil, fmt.Errorf("the type %s is unknown", itemType)
	}
	list := make([]any, len(array.Elements))
	for i, item := range array.Elements {
		if item.Valid {
			value, err := t.Codec.DecodeDatabaseSQLValue(r.types, t.OID, pgtype.TextFormatCode, []byte(item.String))
			if err != nil {
				return nil, err
			}
			list[i] = r.convertValue(value, itemType)
		}
	}
	for d := len(array.Dims) - 1; d > 0; d-- {
		var outer []any
		for inner := range slices.Chunk(list, int(array.Dims[d].Length)) {
			outer = append(outer, inner)
		}
		list = outer
	}
	return list, nil
}
