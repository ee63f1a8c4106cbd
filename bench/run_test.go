package bench

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/evigate/evigate/internal/testenv"
)

// The runs have 2,000 trials.
const runTasks, runTrials = 400, 5

func writeRunFile(b *testing.B, dir, name, text string) string {
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		b.Fatal(err)
	}
	return path
}

func repeatNumbered(n int, format string) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

// buildRunTimer returns a function that times one complete evigate run, from the idle baseline to the verdict.
func buildRunTimer(b *testing.B, sandboxMode, variant, check string) func() time.Duration {
	dir, evigate := b.TempDir(), getBinaryPath(b)
	writeRunFile(b, dir, "tasks.jsonl", repeatNumbered(runTasks, `{"id": "task-%d", "input": "go"}`+"\n"))
	writeRunFile(b, dir, "evigate.yaml", fmt.Sprintf(
		"sandbox: %s\ntasks: tasks.jsonl\ntrials: %d\nvariants: {a: %s}\nchecks: [%s]\ngates: {task_success: {min: 0.9}}\n",
		sandboxMode, runTrials, variant, check))
	return func() time.Duration {
		cmd := exec.Command(evigate, "run", "--jobs", "8")
		cmd.Dir = dir
		return measureCommand(b, cmd).Wall
	}
}

func reportPeerComparison(b *testing.B, peer string, ours, theirs time.Duration) {
	b.ReportMetric(ours.Seconds()/float64(b.N), "evigate-s")
	b.ReportMetric(theirs.Seconds()/float64(b.N), peer+"-s")
	b.ReportMetric(ours.Seconds()/theirs.Seconds(), "x-"+peer)
}

// BenchmarkRunCommand compares durable trials of touch with xargs starting the same commands, in two sandbox modes.
func BenchmarkRunCommand(b *testing.B) {
	for _, sandboxMode := range []string{"off", "protect"} {
		b.Run(sandboxMode, func(b *testing.B) { compareWithXargs(b, sandboxMode) })
	}
}

func compareWithXargs(b *testing.B, sandboxMode string) {
	run, dir := buildRunTimer(b, sandboxMode, "{command: [touch, done]}", "{name: done, file: done}"), b.TempDir()
	var ours, theirs time.Duration
	for b.Loop() {
		cmd := exec.Command(testenv.RequireProgram(b, "xargs"), "-P8", "-n1", "touch")
		cmd.Dir, cmd.Stdin = dir, strings.NewReader(strings.Repeat("done\n", runTasks*runTrials))
		ours, theirs = ours+run(), theirs+measureCommand(b, cmd).Wall
	}
	reportPeerComparison(b, "xargs", ours, theirs)
}

// BenchmarkRunService compares trials of an instant HTTP agent with promptfoo, whose program
// EVIGATE_BENCH_PROMPTFOO names. Run it where there is only loopback, since promptfoo reports that
// its telemetry is off:
//
//	unshare -rn sh -c 'ip link set lo up && go test ./bench -run - -bench RunService'
func BenchmarkRunService(b *testing.B) {
	promptfoo := testenv.RequireEnv(b, "EVIGATE_BENCH_PROMPTFOO")
	interfaces, _ := net.Interfaces()
	if slices.ContainsFunc(interfaces, func(i net.Interface) bool { return i.Flags&net.FlagUp != 0 && i.Flags&net.FlagLoopback == 0 }) {
		b.Skip("it needs a network namespace with only loopback")
	}
	var requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		_, _ = io.Copy(io.Discard, r.Body)
		fmt.Fprint(w, "ok")
	}))
	defer server.Close()
	run, dir := buildRunTimer(b, "protect", fmt.Sprintf("{url: %q}", server.URL), `{name: ok, expect: "reply == 'ok'"}`), b.TempDir()
	writeRunFile(b, dir, "promptfooconfig.yaml", fmt.Sprintf(`prompts: ["{{id}}"]
providers: [{id: http, config: {url: %q, method: POST, headers: {Content-Type: application/json}, body: {id: "{{prompt}}"}}}]
defaultTest: {assert: [{type: equals, value: ok}]}
tests:
%s`, server.URL, repeatNumbered(runTasks, "  - vars: {id: task-%d}\n")))
	var ours, theirs time.Duration
	for b.Loop() {
		cmd := exec.Command(promptfoo, "eval", "-j", "8", "--repeat", fmt.Sprint(runTrials), "--no-cache", "--no-table", "--no-progress-bar")
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "PROMPTFOO_CONFIG_DIR="+b.TempDir(), "PROMPTFOO_DISABLE_TELEMETRY=1",
			"PROMPTFOO_DISABLE_UPDATE=1", "PROMPTFOO_DISABLE_SHARING=1", "PROMPTFOO_DISABLE_REMOTE_GENERATION=1")
		ours, theirs = ours+run(), theirs+measureCommand(b, cmd).Wall
		if n := requests.Swap(0); n != 2*runTasks*runTrials {
			b.Fatalf("the two made %d requests", n)
		}
	}
	reportPeerComparison(b, "promptfoo", ours, theirs)
}
