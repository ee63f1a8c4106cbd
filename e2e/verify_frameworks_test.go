package e2e

import (
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/evigate/evigate/internal/testenv"
)

// Each example runs as its header comment specifies, with a real framework, MCP server and OTLP exporter.
func TestFrameworkExamples(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"pydantic-ai", "vercel-ai"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			python := testenv.RequireEnv(t, "EVIGATE_TEST_PYTHON")
			example := filepath.Join(testenv.GetRoot(), "examples", name)
			if name == "vercel-ai" {
				testenv.RequireProgram(t, "node")
				if _, err := os.Stat(filepath.Join(example, "node_modules")); err != nil {
					testenv.ReportMissing(t, "npm ci has not been run in %s", example)
				}
			}
			s := suiteFixture{t, t.TempDir()}
			cmd := exec.Command(python, filepath.Join(example, "..", "shop", "with_model.py"), "evigate", "run", example, "--out", "out")
			cmd.Dir, cmd.Env = s.dir, append(os.Environ(), "PATH="+filepath.Dir(python)+string(os.PathListSeparator)+os.Getenv("PATH"))
			out, err := cmd.CombinedOutput()
			if text := string(out); cmd.ProcessState.ExitCode() != 1 || !strings.Contains(text, "Gate for with-key  pass") || !strings.Contains(text, "without-key must not ship") {
				t.Fatalf("%v\n%s", err, out)
			}
			executions := s.readExecutions()
			if len(executions) != 2 {
				t.Errorf("%d executions", len(executions))
			}
			for _, r := range executions {
				expected := map[string]string{"with-key": "[verified verified]", "without-key": "[verified failed]"}[r.Variant]
				// The proxy and the trace both recorded each tool call, and only the trace recorded the four model calls.
				if effectsOf(r) != expected || len(r.ToolCalls) != 3 || len(r.Usage) != 4 || r.Cost == nil || math.Abs(r.Cost.USD-0.012) > 1e-9 {
					t.Errorf("%s, %s: calls %+v, usage %+v, cost %+v", r.Variant, r.Task, r.ToolCalls, r.Usage, r.Cost)
				}
			}
		})
	}
}
