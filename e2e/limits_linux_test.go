package e2e

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/evigate/evigate/internal/testenv"
)

// limitCase is a shell script that exceeds the limit in one row of docs/limits.md.
type limitCase struct {
	row, value   string // as written in the table
	script       string
	exitCode     int
	expectedText string // must be in the output or the ledger; defaults to value
}

// limitShellFunctions are available to each script. By default, run_suite uses one task, and an
// agent and a check that pass.
const limitShellFunctions = `
repeat_text() { yes "$2" | head -n "$1" | tr -d '\n'; }
print_endless() { printf %s "$1"; tr '\0' x </dev/zero; }
run_suite() {
	printf '%s\n' "$@" 'idle: false' 'gates: {task_success: {min: 1, on: value}}' >evigate.yaml
	for line in 'tasks: [{id: a}]' 'variants: {a: {command: [sh, ./agent.sh]}}' 'checks: [{file: made}]'; do
		grep -q "^${line%%:*}:" evigate.yaml || echo "$line" >>evigate.yaml
	done
	echo 'touch made' >>agent.sh
	evigate run --out out
}
print_episode() { echo "[{\"task_id\":1,\"reward\":1,$1}]"; }
print_rows() { seq "$1" | sed "s/.*/{\"task\":&,\"outcome\":{\"state\":\"$2\"}}/"; }
write_agent() { printf '%s\n' "$@" >agent.sh; }
server='mcp: {shop: {command: [sed, -un, "s/^{.id.:\\([0-9]*\\).*/{\"jsonrpc\":\"2.0\",\"id\":\\1,\"result\":{}}/p"]}}'
model="models: {m: {url: '$SERVER', model: m, retries: 0}}"
`

// TestDocumentedLimitsAreEnforced runs each script with at most 1.5 GiB of data and 30 seconds of CPU time in any
// process, and 512 MiB in any file.
func TestDocumentedLimitsAreEnforced(t *testing.T) {
	t.Parallel()
	bash := testenv.RequireProgram(t, "bash")
	table, err := os.ReadFile(filepath.Join(testenv.GetRoot(), "docs", "limits.md"))
	if err != nil {
		t.Fatal(err)
	}
	ulimitCommand := "ulimit -f 524288 -d 1572864 -t 30"
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		ulimitCommand = "ulimit -f 524288 -t 300" // the race detector maps far more than it uses
	}
	server := httptest.NewServer(http.HandlerFunc(serveExcessiveResponse))
	t.Cleanup(server.Close)
	for _, c := range slices.Concat(inputLimitCases, suiteLimitCases, executionLimitCases, captureLimitCases, truncationLimitCases, outputLimitCases) {
		t.Run(c.row, func(t *testing.T) {
			t.Parallel()
			_, row, _ := strings.Cut(string(table), "| "+c.row)
			row, _, _ = strings.Cut(row, "\n")
			if !strings.Contains(row, c.value) {
				t.Errorf("docs/limits.md has no row %q with %s", c.row, c.value)
			}
			cmd := exec.Command(bash, "-c", ulimitCommand+limitShellFunctions+c.script)
			cmd.Dir, cmd.Env = t.TempDir(), append(os.Environ(), "SERVER="+server.URL, "GORACE=atexit_sleep_ms=0")
			out, _ := cmd.CombinedOutput()
			ledger, _ := os.ReadFile(filepath.Join(cmd.Dir, "out", "ledger.jsonl")) // absent if no run started
			expectedText := cmp.Or(c.expectedText, c.value)
			if code := cmd.ProcessState.ExitCode(); code != c.exitCode || !strings.Contains(string(out)+string(ledger), expectedText) {
				t.Errorf("exit %d, expected %d and %q\n%.2000s\n%.3000s", code, c.exitCode, expectedText, out, ledger)
			}
		})
	}
}

func serveExcessiveResponse(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	if strings.HasPrefix(r.URL.Path, "/busy") {
		w.Header().Set("Retry-After", "901")
		w.WriteHeader(http.StatusTooManyRequests)
		return
	}
	if strings.HasPrefix(r.URL.Path, "/wordy") {
		verdict := fmt.Sprintf(`{"reason":"%s%s","verdict":"yes"}`, strings.Repeat("x", 990), strings.Repeat("y", 99))
		_, _ = fmt.Fprintf(w, `{"model":"m","choices":[{"finish_reason":"stop","message":{"content":%q}}]}`, verdict)
		return
	}
	for chunk := strings.Repeat("x", 1<<16); r.Context().Err() == nil; {
		if _, err := fmt.Fprint(w, chunk); err != nil {
			return
		}
	}
}
