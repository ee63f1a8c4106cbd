package bench

import (
	"bufio"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/evigate/evigate/internal/report/page/pagetest"
)

// BenchmarkHTML times writing the report of 100,000 trials, and opening it in Chromium.
func BenchmarkHTML(b *testing.B) {
	for _, shape := range []ledgerSpec{
		{name: "every-field", tasks: 10_000, trials: 5, allFields: true},
		{name: "long-arguments", tasks: 1_000, trials: 50, argumentBytes: 2000},
	} {
		b.Run(shape.name, func(b *testing.B) {
			dir, evigate, browser := shape.writeLedger(b), getBinaryPath(b), pagetest.Start(b)
			file := filepath.Join(dir, "report.html")
			var runs []measurement
			slowest := 0.0
			for b.Loop() {
				runs = append(runs, measureCommand(b, exec.Command(evigate, "gate", dir, "--min", "task_success=0.8", "--baseline", "stable-v1", "-o", file), 1))
				browser.Open("about:blank")
				browser.Open(file)
				slowest = max(slowest, pagetest.Eval[float64](browser, `new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))`))
			}
			info, err := os.Stat(file)
			if err != nil {
				b.Fatal(err)
			}
			b.ReportMetric(float64(selectMedianRun(runs).Wall), "ns/op")
			b.ReportMetric(float64(info.Size())/1e6, "file-MB")
			b.ReportMetric(slowest, "slowest-open-ms")
		})
	}
}

// BenchmarkViewer loads a run of 1,000,000 trials, and reports each page's maximum response time, including the first.
func BenchmarkViewer(b *testing.B) {
	for _, shape := range []ledgerSpec{
		{name: "every-field", tasks: 100_000, trials: 5, allFields: true},
		{name: "one-trial", tasks: 500_000, trials: 1},
		{name: "one-task", tasks: 1, trials: 500_000},
	} {
		b.Run(shape.name, func(b *testing.B) {
			cmd := exec.Command(getBinaryPath(b), "view", shape.writeLedger(b), "--listen", "127.0.0.1:0")
			stdout, _ := cmd.StdoutPipe()
			resetPeakMemory()
			start := time.Now()
			if err := cmd.Start(); err != nil {
				b.Fatal(err)
			}
			defer cmd.Process.Kill() //nolint:errcheck // the process has already exited, unless a page failed
			run, err := bufio.NewReader(stdout).ReadString('\n')
			if err != nil {
				b.Fatal(err)
			}
			load, slowest := time.Since(start), map[string]time.Duration{}
			run = strings.TrimSpace(run)
			root := run[:strings.Index(run, "/runs/")]
			fetchPage := func(name, address string) string {
				start := time.Now()
				response, err := http.Get(address)
				if err != nil || response.StatusCode != http.StatusOK {
					b.Fatal(address, response, err)
				}
				defer response.Body.Close()
				body, _ := io.ReadAll(response.Body)
				slowest[name] = max(slowest[name], time.Since(start))
				return string(body)
			}
			fetchPage("records", run+"/trials?q=none") // the records are loaded in the background
			loaded := time.Since(start)
			clear(slowest)
			for b.Loop() {
				fetchPage("runs", root)
				fetchPage("report", run)
				fetchPage("metric", run+"/metric?id=cost_per_success")
				fetchPage("metric", run+"/metric?id=latency_p95")
				fetchPage("search", run+"/trials?q=refund+another")
				list := fetchPage("list", run+"/trials?sort=cost&page=7")
				fetchPage("trial", root+regexp.MustCompile(`/runs/\w+/trials/\w+`).FindString(list))
				fetchPage("label", run+"/label")
				fetchPage("compare", root+"/compare")
			}
			_, _ = cmd.Process.Kill(), cmd.Wait()
			b.ReportMetric(load.Seconds(), "first-page-s")
			b.ReportMetric(loaded.Seconds(), "loaded-s")
			b.ReportMetric(getPeakMB(cmd.ProcessState), "MB")
			for name, elapsed := range slowest {
				b.ReportMetric(elapsed.Seconds()*1000, name+"-ms")
			}
		})
	}
}
