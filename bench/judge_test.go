package bench

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// BenchmarkJudgeCalls times a whole run that makes 1,000 judge calls to a server that takes 50 ms,
// against the time that those calls must take at the chosen concurrency. run/ideal has the
// agents, the gate and the report in it; calls/ideal is from the first request to the last reply.
func BenchmarkJudgeCalls(b *testing.B) {
	const calls, delay = 1000, 50 * time.Millisecond
	var callCount, first, last atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if callCount.Add(1) == 1 {
			first.Store(time.Now().UnixNano())
		}
		time.Sleep(delay)
		last.Store(time.Now().UnixNano())
		_, _ = io.WriteString(w, `{"choices":[{"finish_reason":"stop","message":{"content":"{\"reason\":\"r\",\"verdict\":\"yes\"}"}}]}`)
	}))
	defer server.Close()
	// The concurrency is chosen for the model, or else by --jobs alone.
	for _, c := range []struct{ concurrency, jobs, questions int }{{8, 0, 1}, {16, 0, 1}, {16, 0, 4}, {32, 0, 4}, {0, 8, 1}} {
		b.Run(fmt.Sprintf("concurrency=%d/jobs=%d/questions=%d", c.concurrency, c.jobs, c.questions), func(b *testing.B) {
			var suite strings.Builder
			fmt.Fprintf(&suite, "jobs: %d\nidle: false\nvariants: {v: {command: [echo, done]}}\ngates: {task_success: {min: 0.8}}\n", c.jobs)
			fmt.Fprintf(&suite, "models: {m: {url: %q, model: m, concurrency: %d}}\nchecks:\n", server.URL, c.concurrency)
			for i := range c.questions {
				fmt.Fprintf(&suite, "  - {name: q%d, judge: Question %d}\n", i, i)
			}
			suite.WriteString("tasks:\n")
			for i := range calls / c.questions {
				fmt.Fprintf(&suite, "  - {id: t%d, input: task %d}\n", i, i)
			}
			path := filepath.Join(b.TempDir(), "evigate.yaml")
			if err := os.WriteFile(path, []byte(suite.String()), 0o666); err != nil {
				b.Fatal(err)
			}
			program, ideal := getBinaryPath(b), delay*calls/time.Duration(max(c.concurrency, c.jobs))
			for b.Loop() {
				callCount.Store(0)
				used := measureCommand(b, exec.Command(program, "run", path, "--out", filepath.Join(b.TempDir(), "run")), 3)
				if callCount.Load() != calls {
					b.Fatalf("%d calls", callCount.Load())
				}
				b.ReportMetric(float64(used.Wall)/float64(ideal), "run/ideal")
				b.ReportMetric(float64(last.Load()-first.Load())/float64(ideal), "calls/ideal")
			}
		})
	}
}
