package verify

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/testenv"
	"github.com/evigate/evigate/internal/verify/snapshot"
)

func TestCommandFilesAreInvisibleToOtherChecks(t *testing.T) {
	testenv.RequireProgram(t, "sh")
	const writer = `{name: writer, command: [sh, -c, "echo 1 > made; echo new > edited; rm deleted"]`
	const readers = `
  - {name: command, command: [sh, -c, "test ! -e made && grep -q old edited && test -e deleted"]}
  - {name: tree, files: ["**"], changes: {}}
  - {name: file, file: made}
quality: [{name: grader, file: made, score: json}]`
	for _, c := range []struct {
		name, option    string
		hasSetupProcess bool
		expected        string
	}{
		{"default", "", false, "verified verified verified failed false"},
		{"keep_files", ", keep_files: true", false, "verified failed failed verified true"},
		{"setup server", "", true, "verified failed verified failed true"},
	} {
		trial := newTrial(t.TempDir(), 0)
		trial.HasSetupProcesses = func() bool { return c.hasSetupProcess }
		writeFiles(t, trial.Workspace, fileContents{"edited": "old\n", "deleted": ""})
		record := runTrial(t, compileGrading(t, "checks:\n  - "+writer+c.option+"}"+readers), trial, func(*Execution, *evidence.Record) {})
		actual := ""
		for _, check := range record.Checks {
			actual += string(check.State) + " "
		}
		actual += fmt.Sprint(record.Quality[0].Score != nil)
		if actual != c.expected {
			t.Errorf("%s: got %s, expected %s", c.name, actual, c.expected)
		}
	}
}

func TestUnrestorableChangeIsUnavailable(t *testing.T) {
	testenv.RequireProgram(t, "sh")
	trial := newTrial(t.TempDir(), 0)
	writeFiles(t, trial.Workspace, fileContents{"large": ""})
	requireNoError(t, os.Truncate(filepath.Join(trial.Workspace, "large"), snapshot.MaxFileBytes+1))
	verifier := compileGrading(t, `checks: [{command: [sh, -c, "test -s large"]}, {command: [sh, -c, "echo >> large"]}, {command: [sh, -c, "true"]}]`)
	record := runTrial(t, verifier, trial, func(*Execution, *evidence.Record) {})
	assertCheck(t, record.Checks[0], "verified")
	assertCheck(t, record.Checks[1], "unavailable: it changed large")
}

func TestVerifierFilesAreExcludedFromChanges(t *testing.T) {
	trial := newTrial(t.TempDir(), 0)
	trial.VerifierDirectories = []string{t.TempDir()}
	verifierFiles := fileContents{"tests/hidden.py": "new", "tests/replaced.py": "new"}
	writeFiles(t, trial.VerifierDirectories[0], verifierFiles)
	writeFiles(t, trial.Workspace, fileContents{"tests/replaced.py": "old"})
	verifier := compileGrading(t, `checks: [{files: ["**"], changes: {added: [tests/own.py]}}]`)
	record := runTrial(t, verifier, trial, func(*Execution, *evidence.Record) {
		writeFiles(t, trial.Workspace, verifierFiles)
		writeFiles(t, trial.Workspace, fileContents{"tests/own.py": ""})
	})
	assertCheck(t, record.Checks[0], "verified")
}
