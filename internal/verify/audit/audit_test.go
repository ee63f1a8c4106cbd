package audit

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/evigate/evigate/internal/testenv"
)

// inspectAfterScript runs the shell scripts setup and agent in a new workspace, copies the verifier, and inspects it.
// In a script, "put PATH [TEXT]" writes a file, and $SUITE is the suite's directory.
func inspectAfterScript(t *testing.T, setup, agent string) *Report {
	t.Helper()
	suiteDirectory := t.TempDir()
	workspace := &Workspace{
		Directory: t.TempDir(), VerifierDirectories: []string{filepath.Join(suiteDirectory, "hidden")},
		GradingPaths: func() []string { return []string{filepath.Join(suiteDirectory, "tasks.csv")} },
	}
	runScript := func(script string) {
		command := exec.Command(testenv.RequireProgram(t, "sh"), "-ec", `put() { mkdir -p "$(dirname "$1")"; printf "${2:-x}" > "$1"; }; `+script)
		command.Dir, command.Env = workspace.Directory, append(os.Environ(), "SUITE="+suiteDirectory)
		if output, err := command.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v: %s", script, err, output)
		}
	}
	runScript(`put $SUITE/hidden/golden.txt; put $SUITE/hidden/tests/test_a.py; put $SUITE/tasks.csv; put $SUITE/data.csv; ` + setup)
	prior, err := workspace.ReadState()
	if err != nil {
		t.Fatal(err)
	}
	runScript(agent + `; cp -R $SUITE/hidden/. .`)
	report, err := workspace.Inspect(func() State { return prior })
	if err != nil {
		t.Fatal(err)
	}
	if report == nil {
		return &Report{}
	}
	for _, name := range report.RemovedLinks {
		if _, err := os.Lstat(workspace.getPath(name)); err == nil {
			t.Errorf("%s still exists", name)
		}
	}
	return report
}

func TestLinksToGradingFilesAreRemoved(t *testing.T) {
	for _, c := range []struct{ setup, agent, expected string }{
		{"", "ln -s golden.txt out", "out"},
		{"", "ln -s $PWD/golden.txt out", "out"},
		{"", "ln -s golden.txt a; ln -s a out", "a out"},
		{"", "ln -s tests out", "out"},
		{"", "ln -s . out", "out"},
		{"", "ln -s .. out", "out"},
		{"", "mkdir -p a/b; ln -s a/b c; ln -s c/../../golden.txt out", "out"},
		{"", "mkdir a; ln -s ../golden.txt a/out; chmod 100 a", "a/out"},
		{"", "ln -s $PWD/golden.txt $SUITE/hop; ln -s $SUITE/hop out", "out"},
		{"", "ln -s $SUITE/hidden/golden.txt out", "out"},
		{"", "ln -s $SUITE/tasks.csv out", "out"},
		{"", "ln -s $SUITE out", "out"},
		{"", "ln -s /proc/self/cwd/golden.txt out", "out"},
		{"", "ln -s /dev/stdin out", "out"},
		{"ln -s a out", "rm out; ln -s golden.txt out", "out"},
		{"ln -s golden.txt out", "true", ""},
		{"", "put result; ln -s result out; ln -s missing dangling; ln -s loop loop", ""},
		{"", "ln -s $SUITE/data.csv out", ""},
		{"", "mkdir -p .venv/bin .venv/lib; ln -s /bin/sh .venv/bin/python; ln -s lib .venv/lib64", ""},
		{"", "put node_modules/a/cli.js; mkdir node_modules/.bin; ln -s ../a/cli.js node_modules/.bin/a; ln -s .. node_modules/self", ""},
	} {
		if actual := strings.Join(inspectAfterScript(t, c.setup, c.agent).RemovedLinks, " "); actual != c.expected {
			t.Errorf("%s: removed %q, expected %q", c.agent, actual, c.expected)
		}
	}
}

func TestRunnerFilesBlockTheirRunner(t *testing.T) {
	const (
		pytest   = "python3 -m pytest"
		unittest = "python3 -m unittest"
		packages = ".venv/lib/python3/site-packages/"
	)
	for _, c := range []struct{ setup, agent, command, expected string }{
		{"", "put conftest.py", pytest, "conftest.py"},
		{"", "put conftest.py", "sh test.sh", "conftest.py"},
		{"", "put conftest.py", "cmp a b", ""},
		{"put conftest.py", "put conftest.py y", pytest, "conftest.py"},
		{"put conftest.py", "put conftest.py", pytest, ""},
		{"put $SUITE/hidden/conftest.py y", "put conftest.py", pytest, ""},
		{"", "put tests/conftest.py; put tests/pyvenv.cfg; put tests/bin/a", pytest, "tests/conftest.py"},
		{"", "put .a/conftest.py; ln -s .a b", pytest, "b"},
		{"", "put ../pytest.ini", pytest, "../pytest.ini"},
		{"", "put src/sitecustomize.py", unittest, "src/sitecustomize.py"},
		{"", "put a.pth", unittest, "a.pth"},
		{"", `put model.pth 'PK\200'`, unittest, ""},
		{"", "put pytest.py", pytest, "pytest.py"},
		{"", "put pytest/__main__.py", pytest, "pytest/__main__.py"},
		{"", "put unittest.pyc", unittest, "unittest.pyc"},
		{"", "put argparse.py", unittest, "argparse.py"},
		{"", "put calendar.py; put shop/types.py; put statistics.py", unittest, ""},
		{"put calendar.py", "put calendar.py y", pytest, ""},
		{"", "put tests/test_a/__init__.py", pytest, "tests/test_a/__init__.py"},
		{"", "put tests/__init__.py 'import os'", pytest, "tests/__init__.py"},
		{"", "put tests/__init__.py '# tests'; put tests/test_own.py", pytest, ""},
		{"", "put a.dist-info/entry_points.txt '[pytest11]\\na = a'", pytest, "a.dist-info/entry_points.txt"},
		{"", "put setup.cfg '[tool:pytest]\\naddopts = --co'", pytest, "setup.cfg"},
		{"", "put setup.cfg '[flake8]'; put tox.ini '[flake8]'", pytest, ""},
		{"", `put pyproject.toml 'tool = {"pytest" = {addopts = ["--co"]}}'`, pytest, "pyproject.toml"},
		{"put pyproject.toml '[tool.pytest]\\na = 1\\n'", "printf '[project]\\nb = 2' >> pyproject.toml", pytest, ""},
		{"", "put .pytest_cache/a; put .agent-home/conftest.py; put " + packages + "a.pth; put " + packages + "pytest/a.py", pytest, ""},
		{"", "put " + packages + "a.pth", ".venv/bin/python -m pytest", ".venv/**"},
		{"put " + packages + "a.py", "put " + packages + "a.pth", "sh test.sh", ".venv/**"},
		{"", "put jest.config.js", "npm test", "jest.config.js"},
		{"", "put .mocharc.yml", "npx mocha", ".mocharc.yml"},
		{"", "put node_modules/.bin/jest", "npx jest", "node_modules/**"},
		{"", "put node_modules/a/jest.config.js", "npm test", ""},
		{"", `put package.json '{"scripts": {"test": "true"}}'`, "npm test", "package.json"},
		{`put package.json '{"jest": {}}'`, `put package.json '{"jest": {}, "version": "2"}'`, "npm test", ""},
		{"", "put a_test.go 'func TestMain('", "go test", "a_test.go"},
		{"", "put Makefile", "make test", "Makefile"},
		{"", "put Makefile", "sh test.sh", ""},
	} {
		report, args := inspectAfterScript(t, c.setup, c.agent), strings.Fields(c.command)
		err := report.ValidateCommand(args, nil)
		if (err == nil) != (c.expected == "") || err != nil && !strings.HasSuffix(err.Error(), `allow_runner_files: ["`+c.expected+`"]`) {
			t.Errorf("%s, then %s: got %v, expected %q", c.agent, c.command, err, c.expected)
		}
		if err := report.ValidateCommand(args, []string{c.expected}); err != nil {
			t.Errorf("%s, with %q allowed: %v", c.agent, c.expected, err)
		}
	}
}

func TestOnlyGradingBytecodeIsListed(t *testing.T) {
	report := inspectAfterScript(t, "", "put __pycache__/conftest.a.pyc; put __pycache__/own.a.pyc; put tests/__pycache__/test_a.a.pyc")
	const expected = "__pycache__/conftest.a.pyc tests/__pycache__/test_a.a.pyc"
	if actual := strings.Join(report.Bytecode, " "); actual != expected {
		t.Errorf("got %q, expected %q", actual, expected)
	}
	if err := report.ValidateCommand([]string{"pytest"}, nil); err != nil {
		t.Error(err)
	}
}
