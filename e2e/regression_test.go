package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/evigate/evigate/internal/testenv"
	"github.com/evigate/evigate/ledger"
)

// sandboxEnvironment is a user and the sandbox mechanism that evigate must select for it.
type sandboxEnvironment struct {
	user, mechanism string
	// commandPrefix runs a command in this environment.
	commandPrefix []string
}

// listSandboxEnvironments returns root and an unprivileged user under each Linux mechanism. Each is in a new
// user namespace, so the test needs no privilege, and max_user_namespaces changes only inside that namespace.
func listSandboxEnvironments() []sandboxEnvironment {
	asRoot, asUnprivileged := []string{"unshare", "--map-root-user"}, []string{"unshare", "--map-user=1000", "--map-group=1000"}
	limitNamespaces := func(count string) []string {
		return slices.Concat(asRoot, []string{"sh", "-c", `echo "$0" > /proc/sys/user/max_user_namespaces && exec "$@"`, count})
	}
	return []sandboxEnvironment{
		{"root", "namespaces", asRoot},
		{"unprivileged", "namespaces", asUnprivileged},
		{"root", "landlock", limitNamespaces("0")},
		{"unprivileged", "landlock", slices.Concat(limitNamespaces("1"), asUnprivileged)}, // asUnprivileged uses the only namespace
	}
}

func (e sandboxEnvironment) buildCommand(args ...string) *exec.Cmd {
	args = slices.Concat(e.commandPrefix, args)
	return exec.Command(args[0], args[1:]...)
}

// requireMechanism checks that a run in e records e.mechanism.
func (e sandboxEnvironment) requireMechanism(t *testing.T) {
	t.Helper()
	if output, err := e.buildCommand("true").CombinedOutput(); err != nil {
		testenv.ReportMissing(t, "unshare cannot create a user namespace: %v: %s", err, output)
	}
	s := newSuiteFixture(t, `
tasks: [{id: a}]
variants: {v: {command: [touch, done]}}
checks: [{name: done, file: done}]
gates: {task_success: {min: 1, on: value}}
`)
	outputDirectory := filepath.Join(s.dir, "out")
	if output, err := e.buildCommand("evigate", "run", s.dir, "--out", outputDirectory).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	content, err := os.ReadFile(filepath.Join(outputDirectory, ledger.FileName))
	if err != nil {
		t.Fatal(err)
	}
	if !strings.Contains(string(content), `"sandbox_mechanism":"`+e.mechanism+`"`) {
		testenv.ReportMissing(t, "the run did not use the mechanism %s:\n%s", e.mechanism, content)
	}
}

// runRegressionCases runs the cases of kind in environment, as a parallel subtest.
func runRegressionCases(t *testing.T, kind string, environment sandboxEnvironment) {
	t.Run(kind, func(t *testing.T) {
		t.Parallel()
		searchPath := os.Getenv("PATH")
		if kind == "isolation" { // a case runs python3 -m pytest
			searchPath = filepath.Dir(testenv.RequireEnv(t, "EVIGATE_TEST_PYTHON")) + string(os.PathListSeparator) + searchPath
		}
		command := environment.buildCommand(testenv.RequireProgram(t, "python3"),
			testenv.RequireSharedPath(t, "regressions", "run-cases"), testenv.RequireSharedPath(t, "regressions", kind))
		command.Env = append(os.Environ(), "PATH="+searchPath)
		if output, err := command.CombinedOutput(); err != nil {
			t.Errorf("%v\n%s", err, output)
		}
	})
}

// TestRegressionCases runs each kind of regression case in the reference data with that data's own runner.
func TestRegressionCases(t *testing.T) {
	t.Parallel()
	testenv.RequireSharedPath(t, "regressions")
	for _, kind := range []string{"controls", "gate", "identity", "isolation", "recording", "regression", "rerun", "secrets", "types"} {
		runRegressionCases(t, kind, sandboxEnvironment{})
	}
	if runtime.GOOS != "linux" {
		return
	}
	for _, environment := range listSandboxEnvironments() {
		t.Run(environment.user+"-"+environment.mechanism, func(t *testing.T) {
			t.Parallel()
			environment.requireMechanism(t)
			runRegressionCases(t, "isolation", environment)
			runRegressionCases(t, "controls", environment)
		})
	}
}
