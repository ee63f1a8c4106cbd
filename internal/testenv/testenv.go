// Package testenv locates the test dependencies that are outside the repository. A test whose
// dependency is missing skips with a message. If EVIGATE_TEST_ALL is set, as it is in CI, it fails instead.
//
// With -short, tests that need a server, an installation or reference data always skip.
package testenv

import (
	"crypto/rand"
	"database/sql"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	_ "github.com/go-sql-driver/mysql" // registers the driver "mysql"
	_ "github.com/jackc/pgx/v5/stdlib" // registers the driver "pgx"
)

// ReportMissing reports a missing dependency: it skips the test, or fails it if EVIGATE_TEST_ALL is set.
func ReportMissing(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("EVIGATE_TEST_ALL") != "" {
		t.Fatalf("EVIGATE_TEST_ALL is set, but %s", fmt.Sprintf(format, args...))
	}
	t.Skipf(format, args...)
}

// GetRoot returns the root directory of the repository.
func GetRoot() string { return root }

// root is computed before any test can change the working directory, which is initially the package's.
var root = func() string {
	dir, _ := os.Getwd()
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return dir
}()

// RequireSharedPath returns the path of elem in the optional reference data directory beside the repository.
// If that directory does not exist, the test skips even with EVIGATE_TEST_ALL.
func RequireSharedPath(t testing.TB, elem ...string) string {
	t.Helper()
	skipIfShort(t, "reference data")
	dir := filepath.Join(GetRoot(), "..", "shared")
	if _, err := os.Stat(dir); err != nil {
		t.Skipf("optional reference data is absent: %v", err) // .ci/run counts this message.
	}
	path := filepath.Join(dir, filepath.Join(elem...))
	if _, err := os.Stat(path); err != nil {
		ReportMissing(t, "the reference data is incomplete: %v", err)
	}
	return path
}

// RequireProgram returns the path of the program name on PATH.
func RequireProgram(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		ReportMissing(t, "%s is not on PATH", name)
	}
	return path
}

// RequireEnv returns the value of the environment variable name, which locates a server or an installation.
func RequireEnv(t testing.TB, name string) string {
	t.Helper()
	skipIfShort(t, name)
	value := os.Getenv(name)
	if value == "" {
		ReportMissing(t, "%s is not set", name)
	}
	return value
}

func skipIfShort(t testing.TB, dependency string) {
	t.Helper()
	if testing.Short() {
		t.Skipf("tests that need %s do not run with -short", dependency)
	}
}

// CreatePostgresDatabase creates a database that is dropped when t ends, and returns its URL and a connection to it.
func CreatePostgresDatabase(t testing.TB) (string, *sql.DB) {
	t.Helper()
	return createDatabase(t, "EVIGATE_TEST_POSTGRES", " with (force)", func(u *url.URL) (*sql.DB, error) { return sql.Open("pgx", u.String()) })
}

// CreateMySQLDatabase is [CreatePostgresDatabase] for MySQL or MariaDB.
func CreateMySQLDatabase(t testing.TB) (string, *sql.DB) {
	t.Helper()
	return createDatabase(t, "EVIGATE_TEST_MYSQL", "", func(u *url.URL) (*sql.DB, error) {
		return sql.Open("mysql", fmt.Sprintf("%s@tcp(%s)%s?multiStatements=true", u.User, u.Host, u.Path))
	})
}

func createDatabase(t testing.TB, variable, dropOptions string, open func(*url.URL) (*sql.DB, error)) (string, *sql.DB) {
	t.Helper()
	requireSuccess := func(_ any, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	u, err := url.Parse(RequireEnv(t, variable))
	requireSuccess(u, err)
	server, err := open(u)
	requireSuccess(server, err)
	t.Cleanup(func() { _ = server.Close() })
	name := "test_" + strings.ToLower(rand.Text())
	requireSuccess(server.Exec("create database " + name))
	u.Path = "/" + name
	db, err := open(u)
	requireSuccess(db, err)
	t.Cleanup(func() {
		_ = db.Close()
		requireSuccess(server.Exec("drop database " + name + dropOptions))
	})
	return u.String(), db
}
