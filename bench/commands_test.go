package bench

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/evigate/evigate"
)

// measureScaling measures run at scales 1 and 10. A growth factor of 10 or less means that time and memory
// are at most linear in the input size.
func measureScaling(b *testing.B, run func(scale int) measurement) {
	b.Helper()
	var small, large []measurement
	for b.Loop() {
		small, large = append(small, run(1)), append(large, run(10))
	}
	s, l := selectMedianRun(small), selectMedianRun(large)
	b.ReportMetric(float64(l.Wall), "ns/op")
	b.ReportMetric(l.Wall.Seconds()/s.Wall.Seconds(), "time-growth")
	if l.PeakMB > 0 {
		b.ReportMetric(l.PeakMB, "MB")
		b.ReportMetric(l.PeakMB/s.PeakMB, "memory-growth")
	}
}

// measureEvigate runs evigate with the arguments in line in dir, discards its output, and accepts any verdict.
func measureEvigate(b *testing.B, dir, line string) measurement {
	b.Helper()
	cmd := exec.Command(getBinaryPath(b), strings.Fields(line)...)
	cmd.Dir, cmd.Stdout = dir, io.Discard
	return measureCommand(b, cmd, 0, 1, 3)
}

// BenchmarkReading times each command that reads evidence, and the Go library, on ledgers of each
// shape at a tenth of their size and at their full size.
func BenchmarkReading(b *testing.B) {
	for _, shape := range ledgerSpecs {
		b.Run(shape.name, func(b *testing.B) {
			tenth := shape
			if tenth.tasks > tenth.trials {
				tenth.tasks /= 10
			} else {
				tenth.trials /= 10
			}
			dirs := map[int]string{1: tenth.writeLedger(b), 10: shape.writeLedger(b)}
			for _, c := range [][2]string{
				{"report", "report ."},
				{"gate", "gate . --min task_success=0.8 --max latency_p95=9000"},
				{"compare", "compare . --baseline stable-v1"},
				{"slices", "report . --by region --family all"},
				{"html", "report . --format html"},
				{"junit", "gate . --min task_success=0.8 --format junit"},
				{"convert", "convert ."},
				{"csv", "convert . --to csv"},
				{"metrics", "metrics task_success ."},
			} {
				b.Run(c[0], func(b *testing.B) {
					measureScaling(b, func(scale int) measurement { return measureEvigate(b, dirs[scale], c[1]) })
				})
			}
			b.Run("library", func(b *testing.B) {
				measureScaling(b, func(scale int) measurement {
					start := time.Now()
					if _, err := evigate.Report(b.Context(), evigate.Request{Paths: []string{dirs[scale]}}); err != nil {
						b.Fatal(err)
					}
					return measurement{Wall: time.Since(start)}
				})
			})
		})
	}
}

// BenchmarkTable times a report of a spreadsheet's results, on 100,000 and 1,000,000 rows.
func BenchmarkTable(b *testing.B) {
	dirs := map[int]string{1: b.TempDir(), 10: b.TempDir()}
	for scale, dir := range dirs {
		const rows = "stable-v1;refund-%[1]d;pass;0,%[1]d;4200\nstable-v1;refund-%[1]d;fail;0,31;%[1]d\n"
		writeRunFile(b, dir, "results.csv", "Variant;Task;Outcome;Cost;Duration ms\n"+repeatNumbered(10_000*scale, strings.Repeat(rows, 5)))
	}
	measureScaling(b, func(scale int) measurement { return measureEvigate(b, dirs[scale], "report results.csv") })
}

// BenchmarkStoredRun times the commands that create and revise a run, on 200 and 2,000 trials, and
// calibrate on 10,000 and 100,000 labels.
func BenchmarkStoredRun(b *testing.B) {
	const suite = `tasks: tasks.jsonl
trials: 5
variants: {a: {command: [touch, done]}}
checks: [{name: done, file: done}]
rules: [{name: quick, expect: duration_ms < %d}]
gates: {task_success: {min: 0.9}}
`
	dirs := map[int]string{1: b.TempDir(), 10: b.TempDir()}
	for scale, dir := range dirs {
		writeRunFile(b, dir, "tasks.jsonl", repeatNumbered(40*scale, `{"id": "task-%d", "input": "go"}`+"\n"))
		writeRunFile(b, dir, "labels.csv", "task,judge,human\n"+repeatNumbered(2500*scale, "t%[1]d,pass,pass\nt%[1]d,pass,fail\nt%[1]d,fail,fail\nt%[1]d,fail,fail\n"))
	}
	edits := 0
	for _, c := range [][2]string{
		{"run", "run --out out --jobs 8"}, {"resume", "run --out out --resume"}, {"regrade", "regrade out"},
		{"reconcile", "reconcile out"}, {"calibrate", "calibrate labels.csv"},
	} {
		b.Run(c[0], func(b *testing.B) {
			measureScaling(b, func(scale int) measurement {
				dir := dirs[scale]
				if c[0] == "regrade" {
					edits++ // a changed rule, so that there is work for regrade
				}
				writeRunFile(b, dir, "evigate.yaml", fmt.Sprintf(suite, 60_000+edits))
				if c[0] == "run" {
					if err := os.RemoveAll(filepath.Join(dir, "out")); err != nil {
						b.Fatal(err)
					}
				}
				if _, err := os.Stat(filepath.Join(dir, "out")); err != nil && c[0] != "run" {
					measureEvigate(b, dir, "run --out out")
				}
				return measureEvigate(b, dir, c[1])
			})
		})
	}
}

// BenchmarkStartUp times the commands that read no input.
func BenchmarkStartUp(b *testing.B) {
	for _, line := range []string{"--version", "calc interval 45 50", "metrics", "schema ledger", "init", "demo"} {
		b.Run(strings.Fields(line)[0], func(b *testing.B) {
			info, err := os.Stat(getBinaryPath(b))
			if err != nil {
				b.Fatal(err)
			}
			var runs []measurement
			for b.Loop() {
				runs = append(runs, measureEvigate(b, b.TempDir(), line))
			}
			b.ReportMetric(float64(selectMedianRun(runs).Wall), "ns/op")
			b.ReportMetric(float64(info.Size())/1e6, "binary-MB")
		})
	}
}
