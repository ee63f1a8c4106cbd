package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/evigate/evigate/internal/proc/sandbox"
	"github.com/evigate/evigate/internal/proc/sandbox/supervisor"
	"github.com/evigate/evigate/internal/testenv"
)

func assertContainsAll(t *testing.T, output string, expected ...string) {
	t.Helper()
	for _, text := range expected {
		if !strings.Contains(output, text) {
			t.Errorf("the output does not contain %q:\n%s", text, output)
		}
	}
}

func TestStrictSandboxLimitsHostsAndWrites(t *testing.T) {
	t.Parallel()
	testenv.RequireProgram(t, "curl")
	handler := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "reached") })
	named, unnamed := httptest.NewServer(handler), httptest.NewServer(handler)
	defer named.Close()
	defer unnamed.Close()
	const format = `
sandbox: %s
tasks: [{id: a}]
env: {SERVICE: %q}
variants: {v: {command: [sh, ./agent.sh]}}
checks: [{name: done, file: done}]
gates: {task_success: {min: 1, on: value}}
`
	s := newSuiteFixture(t, format, "strict", named.URL)
	if mechanism, _ := sandbox.DetectMechanism(); mechanism != supervisor.Namespaces {
		s.writeFile("agent.sh", "")
		assertContainsAll(t, s.expectExitCode(2, "run --out out"), "cannot enforce strict mode", "sandbox: off")
		return
	}
	cache := filepath.Join(s.dir, "cache")
	if err := os.Mkdir(cache, 0o700); err != nil {
		t.Fatal(err)
	}
	// The proxy refuses packages.test without resolving it.
	s.writeFile("agent.sh", fmt.Sprintf(`curl -sf "$SERVICE" && ! curl -sf %s && ! curl -sf http://packages.test/ || exit 1
echo entry > "$EVIGATE_SUITE_DIR/cache/entry" && : > done`, unnamed.URL))
	assertContainsAll(t, s.expectExitCode(1, "run --out denied"), `sandbox: {mode: strict, allow_write: ["./cache"], allow_hosts: ["packages.test:80"]}`)

	s.writeFile("evigate.yaml", fmt.Sprintf(format, `{mode: strict, allow_write: ["./cache"]}`, named.URL))
	s.expectExitCode(0, "run --out allowed")
}

func TestWorkerHidesItsSuiteAndTheQueueURL(t *testing.T) {
	fixture := newQueueFixture(t, queueSuite)
	fixture.writeFile("agent.sh", `[ -z "$COPY_OF_QUEUE" ] && [ -n "$WORKER" ] && ! cat "$EVIGATE_SUITE_DIR/evigate.yaml" && : > done`)
	fixture.startWorker("first", "", "COPY_OF_QUEUE="+fixture.url)
	fixture.startRun("").expectExitCode(0)
	content, err := os.ReadFile(filepath.Join(fixture.dir, "out", "ledger.jsonl"))
	if err != nil {
		t.Fatal(err)
	}
	assertContainsAll(t, string(content), `"sandbox":"protect","sandbox_mechanism":"worker"`)
}

func TestIsolationOfAnHTTPAgentIsNotMeasured(t *testing.T) {
	t.Parallel()
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "ok") }))
	defer service.Close()
	s := newSuiteFixture(t, `
tasks: [{id: a}]
variants: {service: {url: %q}, local: {command: [echo, ok]}}
checks: [{name: reply, reply: {contains: ok}}]
gates: {task_success: {min: 1, on: value}}
`, service.URL)
	s.expectExitCode(0, "run --out out")
	assertContainsAll(t, s.expectExitCode(0, "gate out --variant service"), "isolation")
	if output := s.expectExitCode(0, "gate out --variant local"); strings.Contains(output, "isolation") {
		t.Errorf("a sandboxed variant lists isolation as not measured:\n%s", output)
	}
}
