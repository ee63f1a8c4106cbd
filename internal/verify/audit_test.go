package verify

import (
	"testing"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/testenv"
)

func TestRunnerFileFromBeforeAWaitIsTheAgents(t *testing.T) {
	testenv.RequireProgram(t, "sh")
	verifier := compileGrading(t, `checks: [{command: [sh, -c, "true"]}]`)
	for _, setupFiles := range []fileContents{{}, {"pytest.ini": "from setup"}} {
		trial := newTrial(t.TempDir(), 0)
		trial.VerifierDirectories = []string{t.TempDir()}
		writeFiles(t, trial.Workspace, setupFiles)
		runTrial(t, verifier, trial, func(x *Execution, _ *evidence.Record) {
			writeFiles(t, trial.Workspace, fileContents{"conftest.py": ""})
			trial.Baseline, trial.IsContinued = x.EncodeBaseline(), true
		})
		record := runTrial(t, verifier, trial, func(*Execution, *evidence.Record) {})
		assertCheck(t, record.Checks[0], `unavailable: allow_runner_files: ["conftest.py"]`)
	}
}

func TestKeptWorkspaceIsComparedWithItsTemplate(t *testing.T) {
	testenv.RequireProgram(t, "sh")
	trial := newTrial(t.TempDir(), 0)
	trial.VerifierDirectories, trial.TemplateDirectories = []string{t.TempDir()}, []string{t.TempDir()}
	writeFiles(t, trial.TemplateDirectories[0], fileContents{"conftest.py": "old"})
	for content, expected := range map[string]string{"old": "verified", "new": "unavailable: conftest.py"} {
		writeFiles(t, trial.Workspace, fileContents{"conftest.py": content})
		record := &evidence.Record{Task: trial.Task.ID}
		compileGrading(t, `checks: [{command: [sh, -c, "true"]}]`).RegradeRecord(t.Context(), trial, record, nil)
		assertCheck(t, record.Checks[0], expected)
	}
}
