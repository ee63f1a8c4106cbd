package e2e

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/evigate/evigate/internal/testenv"
)

// decodeCIRecipe decodes the YAML block at index in docs/ci.md into target, and returns its text.
func decodeCIRecipe(t *testing.T, index int, target any) []byte {
	t.Parallel()
	manual, err := os.ReadFile(filepath.Join(testenv.GetRoot(), "docs", "ci.md"))
	if err != nil {
		t.Fatal(err)
	}
	text := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllSubmatch(manual, -1)[index][1]
	if err := yaml.Unmarshal(text, target); err != nil {
		t.Fatal(err)
	}
	return text
}

// setUpCIJob creates a checkout whose suite passes only with a baseline. runScript runs text in it and requires exitCode.
func setUpCIJob(t *testing.T) (dir string, runScript func(exitCode int, text string, env ...string)) {
	bash, dir := testenv.RequireProgram(t, "bash"), t.TempDir()
	runScript = func(exitCode int, text string, env ...string) {
		t.Helper()
		cmd := exec.Command(bash, "-e", "-c", text)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
		if out, err := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != exitCode {
			t.Fatalf("%s\n%v, expected exit %d\n%s", text, err, exitCode, out)
		}
	}
	runScript(0, `mkdir suite; cat > suite/evigate.yaml <<END
tasks: [{id: a}, {id: b}, {id: c}, {id: d}, {id: e}, {id: f}]
trials: 1
variants: {agent: {command: [sh, -c, "echo ok > out"]}}
checks: [{name: wrote, file: out, expect: "text.contains('ok')"}]
gates: {task_success: {max_drop: 0.1, on: value}}
END`)
	return dir, runScript
}

func TestGitHubRecipe(t *testing.T) {
	var workflow struct {
		Jobs map[string]struct{ Steps []struct{ Name, Run string } }
	}
	text := decodeCIRecipe(t, 0, &workflow)
	lint := exec.Command(testenv.RequireProgram(t, "actionlint"), "-")
	lint.Stdin = bytes.NewReader(text)
	if out, err := lint.CombinedOutput(); err != nil {
		t.Fatalf("actionlint: %v\n%s", err, out)
	}
	steps := map[string]string{}
	for _, step := range workflow.Jobs["gate"].Steps {
		steps[step.Name] = step.Run
	}
	dir, runScript := setUpCIJob(t)
	runScript(3, steps["Gate"], "GITHUB_STEP_SUMMARY=job-summary")
	runScript(0, "mkdir baseline; mv run/ledger.jsonl baseline; rm -r run")
	runScript(0, steps["Gate"], "GITHUB_STEP_SUMMARY=job-summary")
	runScript(0, "cmp summary.md job-summary; test -s run/report.html")
	if summary, _ := os.ReadFile(filepath.Join(dir, "summary.md")); !strings.Contains(string(summary), "agent against agent") {
		t.Errorf("the summary has no comparison:\n%s", summary)
	}
}

func TestGitlabRecipe(t *testing.T) {
	var pipeline struct {
		Gate struct {
			Script []string
			After  []string `yaml:"after_script"`
		}
	}
	decodeCIRecipe(t, 1, &pipeline)
	testenv.RequireProgram(t, "curl")
	var mu sync.Mutex
	var stored []byte
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		switch {
		case r.Method == http.MethodPut:
			stored, _ = io.ReadAll(r.Body)
		case stored == nil:
			http.NotFound(w, r)
		default:
			_, _ = w.Write(stored)
		}
	}))
	defer registry.Close()
	_, runScript := setUpCIJob(t)
	// A run that does not pass becomes the baseline only when it is accepted.
	for _, job := range []struct {
		exitCode int
		accept   string
	}{{3, ""}, {3, "yes"}, {0, ""}} {
		env := []string{"BASELINE_URL=" + registry.URL + "/ledger.jsonl", "no_proxy=*", "CI_COMMIT_BRANCH=main", "CI_DEFAULT_BRANCH=main",
			"CI_JOB_STATUS=failed", "ACCEPT_BASELINE=" + job.accept}
		runScript(job.exitCode, pipeline.Gate.Script[0], env...)
		runScript(0, pipeline.Gate.After[0]+"rm -r run baseline junit.xml", env...)
	}
}
