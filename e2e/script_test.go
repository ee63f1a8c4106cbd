package e2e

import (
	"errors"
	"flag"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/evigate/evigate/internal/testenv"
)

var updateScripts = flag.Bool("update", false, "rewrite the expected output in test scripts")

// scriptTestKey is the key of a script's testing.TB in testscript.Env.Values.
type scriptTestKey struct{}

// TestScripts runs testdata/script/AREA/*.txtar. Each script tests one user-visible behaviour.
func TestScripts(t *testing.T) {
	areas, err := filepath.Glob("testdata/script/*")
	if err != nil {
		t.Fatal(err)
	}
	for _, area := range areas {
		t.Run(filepath.Base(area), func(t *testing.T) {
			t.Parallel()
			testscript.Run(t, testscript.Params{
				Dir:                 area,
				UpdateScripts:       *updateScripts,
				RequireExplicitExec: true,
				Setup: func(env *testscript.Env) error {
					env.Values[scriptTestKey{}] = env.T()
					env.Setenv("REPO", testenv.GetRoot())
					env.Setenv("GORACE", "atexit_sleep_ms=0")
					return nil
				},
				Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": assertScriptExitCode, "needs": requireScriptPrograms},
			})
		})
	}
}

// assertScriptExitCode implements "exits CODE PROGRAM ARG...", which runs PROGRAM and requires exit code CODE.
func assertScriptExitCode(ts *testscript.TestScript, isNegated bool, args []string) {
	if isNegated || len(args) < 2 {
		ts.Fatalf("usage: exits CODE PROGRAM ARG...")
	}
	expected, err := strconv.Atoi(args[0])
	ts.Check(err)
	actual := 0
	err = ts.Exec(args[1], args[2:]...)
	if exitErr, ok := errors.AsType[*exec.ExitError](err); ok {
		actual = exitErr.ExitCode()
	} else {
		ts.Check(err)
	}
	if actual != expected {
		ts.Fatalf("exit code %d, expected %d", actual, expected)
	}
}

// requireScriptPrograms implements "needs PROGRAM...", which skips the script if a PROGRAM is not on PATH.
func requireScriptPrograms(ts *testscript.TestScript, _ bool, programs []string) {
	for _, program := range programs {
		testenv.RequireProgram(ts.Value(scriptTestKey{}).(testing.TB), program)
	}
}
