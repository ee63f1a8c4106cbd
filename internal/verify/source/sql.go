package source

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/evigate/evigate/internal/config"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/rule"
	"github.com/evigate/evigate/internal/suite"
	"github.com/evigate/evigate/internal/verify/source/database"
)

type sqlReader struct {
	query database.Query
	args  []*rule.Expr
	pool  *sql.DB      // nil for SQLite
	file  pathTemplate // only for SQLite
}

func (c *Compiler) compileSQL(spec *suite.SQL, extraVariables []string) (reader, Scope, error) {
	r := &sqlReader{query: database.Query{Tables: spec.Tables}}
	scope, err := c.compileDatabaseURL(r, spec.URL, extraVariables)
	if err != nil {
		return nil, "", problem.PrependPath(err, "url")
	}
	if (spec.Query == "") == (len(spec.Tables) == 0) || len(spec.Tables) > 0 && len(spec.Args) > 0 {
		return nil, "", problem.New("sql needs exactly one of query and tables", "specify either query, with its args, or tables")
	}
	if spec.Query != "" {
		if err := r.query.SetStatement(spec.Query, spec.Args); err != nil {
			return nil, "", problem.PrependPath(err, "query")
		}
	}
	for i, arg := range spec.Args {
		expr, err := rule.Compile(arg, extraVariables...)
		if err != nil {
			return nil, "", problem.PrependPath(err, "args", i)
		}
		r.args = append(r.args, expr)
	}
	return r, scope, nil
}

func (c *Compiler) compileDatabaseURL(r *sqlReader, rawURL string, extraVariables []string) (scope Scope, err error) {
	expandedURL, err := config.ExpandVariables(rawURL)
	if err != nil {
		return "", err
	}
	scheme, path, _ := strings.Cut(expandedURL, ":")
	r.query.Dialect = database.ParseDialect(scheme)
	switch {
	case r.query.Dialect == "" || path == "":
		return "", problem.New("the URL's scheme is not a supported database", "start the URL with sqlite:, postgres:// or mysql://")
	case r.query.Dialect == database.SQLite:
		r.file, scope, err = c.compilePath(database.ParseSQLitePath(path), extraVariables)
		return scope, err
	case strings.Contains(rawURL, "{{"):
		return "", problem.New("a database server's URL cannot contain {{ }}", "keep trials apart in the query, with key among its args")
	}
	serverURL, err := database.NormalizeServerURL(rawURL, r.query.Dialect)
	if err != nil {
		return "", err
	}
	r.query.KeepsRowSecurity = strings.Contains(serverURL, "row_security")
	r.pool, err = c.pools.Open(serverURL, r.query.Dialect)
	return ScopeShared, err
}

func (r *sqlReader) isSQLite() bool { return r.query.Dialect == database.SQLite }

func (r *sqlReader) Uses(names ...string) bool {
	return r.isSQLite() && r.file.Uses(names...) || slices.ContainsFunc(r.args, func(e *rule.Expr) bool { return e.UsesVariable(names...) })
}

func (r *sqlReader) evaluateArgs(eval EvalContext) ([]any, error) {
	args := make([]any, len(r.args))
	for i, expr := range r.args {
		value, err := expr.EvaluateValue(eval.Input)
		if err != nil {
			return nil, fmt.Errorf("%s cannot be evaluated: %w", expr, err)
		}
		switch value.(type) {
		case nil: // nothing equals null, so a check that no row exists would always pass
			return nil, fmt.Errorf("%s is null, which matches no row", expr)
		case []any, map[string]any:
			if r.query.IsInList(i) {
				return nil, fmt.Errorf("%s is bound as one JSON text, which IN (?) never matches; expand it with the database's JSON functions", expr)
			}
			value = rule.FormatJSON(value)
		}
		args[i] = value
	}
	return args, nil
}

func (r *sqlReader) FormatQuery(eval EvalContext) (string, error) {
	args, err := r.evaluateArgs(eval)
	if err != nil {
		return "", err
	}
	for i := range args {
		args[i] = fmt.Sprint(args[i]) // to a database, 7 and "7" select the same row
	}
	file := ""
	if r.isSQLite() {
		file, err = r.file.FormatQuery(eval)
	}
	return file + rule.FormatJSON(args), err
}

// openSQLiteFile rejects a missing file, and a link out of the workspace, whose target other trials could write.
func (r *sqlReader) openSQLiteFile(eval EvalContext) (*sql.DB, error) {
	directory, name, err := r.file.resolvePath(eval)
	if err != nil {
		return nil, err
	}
	displayPath := filepath.Join(r.file.root, name)
	info, err := os.Stat(filepath.Join(directory, name))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, NotCreatedError{fmt.Errorf("the database %s does not exist", displayPath)}
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("the database %s is not a regular file", displayPath)
	case r.file.root == "":
		root, err := os.OpenRoot(directory)
		if err != nil {
			return nil, err
		}
		defer root.Close()
		if _, err := root.Stat(name); err != nil {
			return nil, explainRootError(err, directory, name)
		}
	}
	return database.OpenSQLite(filepath.Join(directory, name))
}

func (r *sqlReader) read(ctx context.Context, eval EvalContext) (*Reading, error) {
	args, err := r.evaluateArgs(eval)
	if err != nil {
		return nil, err
	}
	db := r.pool
	if r.isSQLite() {
		db, err = r.openSQLiteFile(eval)
		if err != nil {
			return nil, err
		}
		defer db.Close()
	}
	rows, err := r.queryWithCellText(ctx, db, eval, args)
	if err == nil {
		return &Reading{Rows: rows}, nil
	}
	queryErr := fmt.Errorf("%s: %s", r.query.Dialect, strings.Join(strings.Fields(err.Error()), " "))
	switch {
	case database.IsMissingTable(err):
		return nil, NotCreatedError{queryErr}
	case database.IsRowSecurityError(err):
		return nil, fmt.Errorf("%w; use a role that sees every row, or add row_security=on to the URL", queryErr)
	case database.IsDataException(err):
		return nil, InvalidValueError{queryErr}
	}
	return nil, queryErr
}

// queryWithCellText runs the query with args, in which a table cell such as 1.10 is the number 1.1.
// Where the database uses that parameter as text, it returns the result for the text "1.10".
func (r *sqlReader) queryWithCellText(ctx context.Context, db *sql.DB, eval EvalContext, args []any) ([]any, error) {
	runQuery := func(index int, text string) ([]any, error) {
		replaced := slices.Clone(args)
		replaced[index] = text
		return r.query.Run(ctx, db, replaced)
	}
	result, err := r.query.Run(ctx, db, args)
	if err != nil || eval.Task == nil || len(eval.Task.Cells) == 0 {
		return result, err
	}
	for index, argument := range r.args {
		canonicalText := rule.FormatJSON(args[index])
		sourceText, err := argument.EvaluateText(eval.Input)
		if _, isString := args[index].(string); err != nil || isString || sourceText == canonicalText ||
			!rule.IsJSONNumber(sourceText) || rule.ParseNumber(sourceText) != args[index] {
			continue
		}
		// An error here means that the parameter is not text, as with 25.00 for an integer column.
		sourceResult, err := runQuery(index, sourceText)
		if err != nil || reflect.DeepEqual(sourceResult, result) {
			continue
		}
		// SQLite reports no parameter types. It converts nothing for an expression or a column without a
		// type, and there the number and its canonical text return different results.
		if canonicalResult, err := runQuery(index, canonicalText); err == nil && reflect.DeepEqual(canonicalResult, result) {
			args[index], result = sourceText, sourceResult
		}
	}
	return result, ctx.Err()
}
