package verify

import (
	"encoding/json"
	"os/exec"
	"testing"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/testenv"
)

type fileContents map[string]string

func writeFiles(t testing.TB, directory string, files fileContents) {
	t.Helper()
	for name, content := range files {
		shopFixture{t, directory}.writeFile(name, content)
	}
}

func TestScriptCrashIsUnavailableAndAssertionIsFailed(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	const (
		python, node, shell = "[python3, -S, check.py]", "[node, check.js]", "[sh, check.sh]"
		unittest, pytest    = "[python3, -S, -m, unittest, check]", "[pytest, -q, -p, 'no:cacheprovider', check.py]"
		crashed             = "unavailable: the check script crashed"
		testCase            = "import unittest\nclass T(unittest.TestCase):\n  def test(self): "
	)
	agentFiles := fileContents{
		"broken.py": "def f(:\n", "raises.py": "def f(): return 1 / 0\n", "empty.py": "", "bad.json": "{", "good.json": "{}",
		"raises.js": "null.x", "raises.sh": "no_such_program; exit 1",
	}
	for _, c := range []struct{ name, program, command, script, expected string }{
		{"missing package", "python3", python, "import not_installed", crashed + ` with "ModuleNotFoundError`},
		{"undefined name", "python3", python, "jsn.load(open('good.json'))", crashed},
		{"syntax error", "python3", python, "def f(:", crashed},
		{"key error", "python3", python, "{}['a']", crashed},
		{"missing program", "python3", python, "import subprocess; subprocess.run(['no_such_program'])", crashed},
		{"missing file outside", "python3", python, "open('/no/such/file')", crashed},
		{"error after assertion", "python3", python, "try: assert 0\nexcept Exception: nme", crashed},
		{"stated fail_codes", "python3", python + ", fail_codes: [1]", "{}['a']", "failed"},
		{"assertion", "python3", python, "assert 0, 'first line\\nKeyError: second'", "failed"},
		{"exit message", "python3", python, "import sys; sys.exit('Error: wrong amount')", "failed"},
		{"agent syntax error", "python3", python, "import broken", "failed"},
		{"agent exception", "python3", python, "import raises; raises.f()", "failed"},
		{"agent missing name", "python3", python, "from empty import f", "failed"},
		{"agent missing attribute", "python3", python, "import empty; empty.f()", "failed"},
		{"agent missing module", "python3", python, "import solution", "failed"},
		{"agent missing output", "python3", python, "open('out/result.json')", "failed"},
		{"agent malformed output", "python3", python, "import json\njson.load(open('bad.json'))", "failed"},
		{"agent program", "python3", "[python3, -S, broken.py]", "", "failed"},
		{"runner not installed", "python3", "[python3, -S, -m, pytest], fail_codes: [1, 2]", "", "unavailable: No module named pytest"},
		{"unittest missing package", "python3", unittest, "import not_installed", crashed},
		{"unittest agent syntax error", "python3", unittest, "import broken", "failed"},
		{"unittest failure", "python3", unittest, testCase + "self.assertEqual(1, 2)", "failed"},
		{"unittest exception in test", "python3", unittest, testCase + "None + 1", "failed"},
		{"pytest failure", "pytest", pytest, "def test(): assert 0", "failed"},
		{"pytest missing fixture", "pytest", pytest, "def test(database): pass", crashed},
		{"pytest missing package", "pytest", pytest, "import not_installed", "unavailable: exit status 2"},
		{"pytest agent syntax error", "pytest", pytest, "import broken", "failed"},
		{"node missing package", "node", node, "require('not-installed')", crashed},
		{"node undefined name", "node", node, "nme()", crashed},
		{"node syntax error", "node", node, "function (", crashed},
		{"node assertion", "node", node, "require('assert').equal(1, 2)", "failed"},
		{"node agent exception", "node", node, "require('./raises.js')", "failed"},
		{"node agent missing module", "node", node, "require('./solution')", "failed"},
		{"node agent missing output", "node", node, "require('fs').readFileSync('result.json')", "failed"},
		{"shell missing program", "sh", shell, "no_such_program | grep -q x", crashed},
		{"shell negated missing program", "sh", shell, "! no_such_program", "unavailable: continued to exit status 0"},
		{"shell unset variable", "bash", "[bash, check.sh]", "set -u; test $UNSET_NAME = 1", crashed},
		{"shell test", "sh", shell, "grep -q x result.txt || exit 1", "failed"},
		{"shell agent script", "sh", shell, "sh raises.sh", "failed"},
		{"shell agent missing program", "sh", shell, "./app | grep -q x", "failed"},
	} {
		t.Run(c.name, func(t *testing.T) {
			if err := exec.Command(testenv.RequireProgram(t, c.program), "--version").Run(); err != nil && c.program == "pytest" {
				t.Skip("pytest does not start:", err)
			}
			t.Parallel()
			trial := newTrial(t.TempDir(), 0)
			trial.Task.Input, trial.VerifierDirectories = json.RawMessage(`"Write solution.py."`), []string{t.TempDir()}
			scripts := fileContents{"check.py": c.script, "check.js": c.script, "check.sh": c.script}
			writeFiles(t, trial.VerifierDirectories[0], scripts)
			record := runTrial(t, compileGrading(t, "checks: [{command: "+c.command+"}]"), trial, func(*Execution, *evidence.Record) {
				writeFiles(t, trial.Workspace, agentFiles)
				writeFiles(t, trial.Workspace, scripts)
			})
			assertCheck(t, record.Checks[0], c.expected)
		})
	}
}
