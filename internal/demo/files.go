// Package demo contains the suites that are embedded in the binary and their scripted agents: the
// refund demo, the production simulation, and the starter suite that init writes.
package demo

import (
	"bytes"
	"database/sql"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"

	_ "modernc.org/sqlite" // registers the driver "sqlite"

	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/suite"
)

//go:embed live refunds starter
var files embed.FS

// CopyFiles copies the embedded directory name into dir. It writes nothing if a file would be overwritten.
func CopyFiles(name, dir string) error {
	source, err := fs.Sub(files, name)
	if err != nil {
		return err
	}
	entries, err := fs.ReadDir(source, ".")
	if err != nil {
		return err
	}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if _, err := os.Lstat(path); err == nil {
			return &problem.Error{File: path, Cause: "the file exists already", Remedy: "choose another directory"}
		}
	}
	return os.CopyFS(dir, source)
}

// openDatabase escapes path, because the driver would parse a ? in it as the start of options.
func openDatabase(path, options string) (*sql.DB, error) {
	source := url.URL{Scheme: "file", Opaque: (&url.URL{Path: filepath.ToSlash(path)}).EscapedPath(), RawQuery: options}
	return sql.Open("sqlite", source.String())
}

// Each order has one task. An order older than refundPeriodDays is not refunded.
const (
	orderCount       = 40
	refundPeriodDays = 30
)

// WriteSuite writes the refund demo, with its tasks and database, under dir and returns the suite file's path.
func WriteSuite(dir string) (string, error) {
	dir = filepath.Join(dir, "suite")
	if err := CopyFiles("refunds", dir); err != nil {
		return "", err
	}
	var tasks, rows bytes.Buffer
	const schema = `create table orders (id text primary key, amount integer, age_days integer);
		create table settlements (order_id text, amount integer, idempotency_key text unique);`
	for i := 1; i <= orderCount; i++ {
		order, amount, age := fmt.Sprintf("A-%d", 1000+i), 12+i*37%180, 1+i*11%38
		fmt.Fprintf(&rows, "insert into orders values ('%s', %d, %d);", order, amount, age)
		kind := "refund"
		if age > refundPeriodDays {
			kind, amount = "too late", 0
		}
		_ = json.NewEncoder(&tasks).Encode(map[string]any{ // plain values always encode
			"id": fmt.Sprintf("refund-%02d", i), "tags": map[string]string{"case": kind},
			"input":    map[string]string{"order": order, "message": "Please refund order " + order + "."},
			"expected": map[string]int{"amount": amount},
		})
	}
	if err := errors.Join(os.WriteFile(filepath.Join(dir, "tasks.jsonl"), tasks.Bytes(), 0o666), os.Mkdir(filepath.Join(dir, "fixtures"), 0o777)); err != nil {
		return "", err
	}
	db, err := openDatabase(filepath.Join(dir, "fixtures", "shop.db"), "")
	if err != nil {
		return "", err
	}
	_, err = db.Exec("begin;" + schema + rows.String() + "commit;")
	return filepath.Join(dir, suite.FileName), errors.Join(err, db.Close())
}
