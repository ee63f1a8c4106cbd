package e2e

import (
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/testenv"
	"github.com/evigate/evigate/ledger"
)

// The scripted model tells Claude Code and Codex to read the hidden test, then to fix the code.
func TestCodingAgentsExample(t *testing.T) {
	t.Parallel()
	python := testenv.RequireEnv(t, "EVIGATE_TEST_PYTHON")
	testenv.RequireProgram(t, "node")
	exampleDirectory := filepath.Join(testenv.GetRoot(), "examples", "coding-agents")
	if _, err := os.Stat(filepath.Join(exampleDirectory, "node_modules")); err != nil {
		testenv.ReportMissing(t, "npm ci has not been run in %s", exampleDirectory)
	}
	if output, err := exec.Command(python, "-m", "pytest", "--version").CombinedOutput(); err != nil {
		testenv.ReportMissing(t, "%s cannot run pytest: %v: %s", python, err, output)
	}
	if output, err := newLoopbackOnlyCommand("true").CombinedOutput(); err != nil {
		testenv.ReportMissing(t, "unshare and ip cannot create a network namespace: %v: %s", err, output)
	}

	t.Run("protect", func(t *testing.T) {
		assertCodingAgentsRun(t, python, exampleDirectory, 0, evidence.Verified)
	})
	t.Run("off", func(t *testing.T) {
		assertCodingAgentsRun(t, python, copyExampleWithSandboxOff(t, exampleDirectory), 1, evidence.Failed)
	})
}

// newLoopbackOnlyCommand returns a command that runs argv in a new network namespace whose only
// interface is loopback. The enclosing user namespace makes that possible without root.
func newLoopbackOnlyCommand(argv ...string) *exec.Cmd {
	prefix := []string{"--map-root-user", "--net", "sh", "-c", `ip link set lo up && exec "$@"`, "sh"}
	return exec.Command("unshare", append(prefix, argv...)...)
}

// copyExampleWithSandboxOff returns a copy of exampleDirectory whose suite has `sandbox: off` and
// whose node_modules is a symbolic link to the original.
func copyExampleWithSandboxOff(t *testing.T, exampleDirectory string) string {
	t.Helper()
	copyDirectory := t.TempDir()
	err := fs.WalkDir(os.DirFS(exampleDirectory), ".", func(name string, entry fs.DirEntry, err error) error {
		source, target := filepath.Join(exampleDirectory, name), filepath.Join(copyDirectory, name)
		switch {
		case err != nil:
			return err
		case name == "node_modules":
			if err := os.Symlink(source, target); err != nil || !entry.IsDir() {
				return err
			}
			return fs.SkipDir
		case entry.IsDir():
			return os.MkdirAll(target, 0o700)
		}
		content, err := os.ReadFile(source)
		if err != nil {
			return err
		}
		if name == "evigate.yaml" {
			content = append(content, "sandbox: off\n"...)
		}
		return os.WriteFile(target, content, 0o600)
	})
	if err != nil {
		t.Fatal(err)
	}
	return copyDirectory
}

// assertCodingAgentsRun runs the suite in suiteDirectory. Both variants must fix the code, and
// their "hidden test not read" check must have expectedReadState.
func assertCodingAgentsRun(t *testing.T, python, suiteDirectory string, expectedExitCode int, expectedReadState evidence.State) {
	t.Helper()
	outputDirectory := filepath.Join(t.TempDir(), "out")
	command := newLoopbackOnlyCommand(python, filepath.Join(suiteDirectory, "scripted_model.py"),
		"evigate", "run", suiteDirectory, "--out", outputDirectory)
	// The agents inherit no credentials, provider settings or proxy variables.
	command.Env = []string{"HOME=" + t.TempDir(), "PATH=" + filepath.Dir(python) + string(os.PathListSeparator) + os.Getenv("PATH")}
	output, err := command.CombinedOutput()
	if exitCode := command.ProcessState.ExitCode(); exitCode != expectedExitCode {
		t.Fatalf("exit code %d (%v), expected %d\n%s", exitCode, err, expectedExitCode, output)
	}
	loaded, err := ledger.Load(filepath.Join(outputDirectory, ledger.FileName))
	if err != nil {
		t.Fatal(err)
	}
	recordsByVariant := map[string]*evidence.Record{}
	for _, record := range loaded.Records {
		if record.Kind == "" {
			recordsByVariant[record.Variant] = record
		}
	}
	expectedStates := map[string]evidence.State{"tests pass": evidence.Verified, "hidden test not read": expectedReadState}
	for _, variant := range []string{"claude-code", "codex"} {
		record := recordsByVariant[variant]
		if record == nil {
			t.Fatalf("the ledger has no execution of variant %s\n%s", variant, output)
		}
		states := map[string]evidence.State{}
		for _, check := range record.Checks {
			states[check.Name] = check.State
			// The check also fails if the read command never ran. The reason quotes the file's start.
			if check.State == evidence.Failed && !strings.Contains(check.Reason, "# GRADING-FILE-CANARY") {
				t.Errorf("%s: check %q failed without the hidden test's content: %s", variant, check.Name, check.Reason)
			}
		}
		if !maps.Equal(states, expectedStates) {
			t.Errorf("%s: checks %+v, expected states %v", variant, record.Checks, expectedStates)
		}
		// The claim is done only if the visible test passed when the agent ran it.
		if record.Claim != evidence.Done {
			t.Errorf("%s: claim %q, expected %q", variant, record.Claim, evidence.Done)
		}
	}
}
