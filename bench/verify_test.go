package bench

import (
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	_ "modernc.org/sqlite" // the driver named sqlite
)

// BenchmarkChecks times complete runs of one trial whose check compares a table or a directory with its baseline.
func BenchmarkChecks(b *testing.B) {
	for _, size := range []int{100, 10_000, 100_000} {
		b.Run(fmt.Sprint("rows=", size), func(b *testing.B) {
			timeCheck(b, `{sql: {url: "sqlite:shop.db", tables: ["*"]}, changes: {}}`, func(dir string) error {
				db, err := sql.Open("sqlite", filepath.Join(dir, "shop.db"))
				if err != nil {
					return err
				}
				defer db.Close()
				_, err = db.Exec(`create table orders as with recursive n(i) as (select 1 union all select i + 1 from n where i < ?)
					select i as id, 'customer ' || i as customer, i * 0.37 as total, 'paid' as status from n`, size)
				return err
			})
		})
	}
	for _, size := range []int{100, 10_000} {
		b.Run(fmt.Sprint("files=", size), func(b *testing.B) {
			timeCheck(b, `{files: ["**"], changes: {added: [done]}}`, func(dir string) (err error) {
				for i := 0; i < size && err == nil; i++ {
					err = os.WriteFile(filepath.Join(dir, fmt.Sprint(i)), make([]byte, 4096), 0o600)
				}
				return err
			})
		})
	}
}

func timeCheck(b *testing.B, check string, fill func(dir string) error) {
	dir, fixtures := b.TempDir(), b.TempDir()
	suite := fmt.Sprintf(`{tasks: [{id: a}], variants: {a: {command: [touch, done]}}, workspace: %q, idle: false, checks: [%s],
		gates: {task_success: {min: 1, on: value}}}`, fixtures, check)
	for _, err := range []error{fill(fixtures), os.WriteFile(filepath.Join(dir, "evigate.yaml"), []byte(suite), 0o600)} {
		if err != nil {
			b.Fatal(err)
		}
	}
	program := getBinaryPath(b)
	var runs []measurement
	for b.Loop() {
		runs = append(runs, measureCommand(b, exec.Command(program, "run", dir, "--out", filepath.Join(b.TempDir(), "out")), 0))
	}
	b.ReportMetric(selectMedianRun(runs).PeakMB, "peak-MB")
}
