package fingerprint

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/evigate/evigate/internal/secret"
)

type files = map[string]string

// createScanner writes files under a project directory, and returns a scanner for its subdirectory "suite".
func createScanner(tb testing.TB, content files) *Scanner {
	tb.Helper()
	directory := filepath.Join(tb.TempDir(), "project", "suite")
	for name, text := range content {
		location := filepath.Join(directory, name)
		if err := os.MkdirAll(filepath.Dir(location), 0o700); err != nil {
			tb.Fatal(err)
		}
		if err := os.WriteFile(location, []byte(text), 0o600); err != nil {
			tb.Fatal(err)
		}
	}
	return &Scanner{Directory: directory, Masker: secret.New(), IsExcluded: func(string, bool) bool { return false }}
}

func listFiles(manifest Manifest) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(manifest)), func(name string) bool { return manifest[name].Kind == Setting })
}

// unrelatedFiles are files that no agent in these tests can load.
var unrelatedFiles = files{
	"README.md": "x", "agent.log": "x", "result.json": "{}", "notes/todo.txt": "x", "__pycache__/logic.pyc": "x", "../docs/guide.md": "x",
	"node_modules/openai/index.js": "x", "venv/pyvenv.cfg": "x", "venv/lib/logic.py": "x",
}

func TestScanFindsExactlyTheLoadableFiles(t *testing.T) {
	for name, test := range map[string]struct {
		command  []string
		env      map[string]string
		loadable files
		other    files
	}{
		"sourced script": {
			command:  []string{"sh", "./agent.sh"},
			loadable: files{"agent.sh": `. "$(dirname "$0")/logic.sh"`, "logic.sh": `. $DIR/lib/util`, "lib/util": "x=1"},
			other:    files{"other.sh": "x", "agent.py": "x"},
		},
		"shell glob": {
			command:  []string{"sh", "./agent.sh"},
			loadable: files{"agent.sh": `for f in "$D"/*.sh; do . "$f"; done`, "part.sh": "x"},
		},
		"computed script name": {
			command:  []string{"sh", "./agent.sh"},
			loadable: files{"agent.sh": `. "$D/$PART.sh"`, "part.sh": "x"},
		},
		"computed name without an extension": {
			command:  []string{"sh", "./agent.sh"},
			loadable: files{"agent.sh": `for x in one; do . "$DIR/$x"; done; . "$DIR/rules.inc"`, "one": "x=1", "rules.inc": "x=1"},
		},
		"required JSON": {
			command:  []string{"node", "./agent.js"},
			loadable: files{"agent.js": `const result = require("./rules")`, "rules.json": "{}"},
		},
		"serialized model": {
			command:  []string{"python3", "./agent.py"},
			loadable: files{"agent.py": `load(HERE / "router.pkl")`, "router.pkl": "x"},
		},
		"shell command": {
			command:  []string{"sh", "-c", `. "$EVIGATE_SUITE_DIR/agent.sh"`},
			loadable: files{"agent.sh": "x"},
		},
		"command that changes directory": {
			command:  []string{"sh", "-c", `cd "$EVIGATE_SUITE_DIR" && make`},
			loadable: files{"Makefile": "all:", "main.c": "x", "README.md": "x", "result.json": "{}", "notes/todo.txt": "x"},
		},
		"python imports": {
			command: []string{"python3", "./agent.py"},
			loadable: files{
				"agent.py": "import os, logic\nfrom tools.search import find\nsubprocess.run(x)  # read from the docs", "logic.py": "try: import fast",
				"fast.py": "", "tools/search.py": "", "tools/schema.json": "{}", "requirements.txt": "openai",
			},
			other: files{"run.py": "x", "agent_v2.py": "x"},
		},
		"python -m": {
			command:  []string{"python3", "-m", "bot.main"},
			loadable: files{"src/bot/main.py": "import shared", "src/bot/util.py": "", "src/shared.py": ""},
		},
		"python -m of the enclosing project": {
			command:  []string{"uv", "run", "python", "-m", "bot"},
			loadable: files{"../pyproject.toml": "x", "../src/bot/__main__.py": "x"},
		},
		"import from the parent directory": {
			command:  []string{"python3", "./agent.py"},
			loadable: files{"agent.py": "from app import run\nopen(HERE.parent.parent / 'persona.txt')", "../app/__init__.py": "x", "../persona.txt": "x"},
		},
		"dynamic import": {
			command:  []string{"python3", "./agent.py"},
			loadable: files{"agent.py": "importlib.import_module(name)", "plugin.py": "x"},
		},
		"script outside the suite": {
			command:  []string{"node", "../bot/main.ts"},
			loadable: files{"../bot/main.ts": "import {\n a,\n} from './api.client.js'\nconst b = require('../lib/b')", "../bot/api.client.ts": "x", "../lib/b.js": "x"},
			other:    files{"../scripts/c.js": "x"},
		},
		"go package": {
			command:  []string{"go", "run", "./cmd/agent"},
			loadable: files{"cmd/agent/main.go": "import (\n\"x.test/m/internal/llm\"\n)", "cmd/agent/flags.go": "x", "internal/llm/llm.go": "x", "go.mod": "x"},
		},
		"prompts and configuration": {
			command: []string{"python3", "./agent.py", "--config", "./c.yaml"},
			env:     map[string]string{"STYLE_FILE": "terse.md"},
			loadable: files{
				"agent.py": `open(HERE / "my prompt.txt"); open(f"prompts/{name}")`, "c.yaml": "greeting: hello.txt", "hello.txt": "x",
				"terse.md": "x", "my prompt.txt": "x", "prompts/a.md": "x",
			},
		},
		"written files": {
			command: []string{"sh", "./agent.sh"},
			loadable: files{
				"agent.sh":  "cat \"$D/input.txt\" >> \"$D/calls.txt\"\necho > \"$(dirname \"$0\")\"/last.sh; [ -e $D/hold ]; cat $D/token.txt; python3 $D/save.py",
				"input.txt": "x", "save.py": `open(HERE / "state.json", "a").write(open("read.txt").read())`, "read.txt": "x",
			},
			other: files{"calls.txt": "x", "last.sh": "x", "hold": "", "token.txt": "1234", "state.json": "{}"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			content := maps.Clone(unrelatedFiles)
			maps.Copy(content, test.loadable)
			maps.Copy(content, test.other)
			actual := listFiles(createScanner(t, content).Scan(Agent{Command: test.command, Env: test.env}))
			if expected := slices.Sorted(maps.Keys(test.loadable)); !slices.Equal(actual, expected) {
				t.Errorf("files %q, expected %q", actual, expected)
			}
		})
	}
}

func TestVariablesChangeTheFingerprintUnlessSecret(t *testing.T) {
	agent := Agent{
		Command: []string{"sh", "./agent.sh"},
		Env: map[string]string{
			"SIZE": "${TEST_SIZE}", "DB_PASSWORD": "${TEST_A}", "LOGIN": "${TEST_TOKEN}", "PIN": "${TEST_B}",
			"DATABASE": "postgres://user:${TEST_C}@${TEST_HOST}/db", "OPTIONS": "host=h password=${TEST_D}",
		},
		Settings: map[string]string{"version": "1", "headers.Authorization": "Bearer ${TEST_E}", "body.model": "${TEST_BODY}"},
	}
	expectedChanges := map[string]string{
		"TEST_SIZE": "env.SIZE", "TEST_HOST": "env.DATABASE", "TEST_BODY": "body.model", "TEST_MODEL": "env.TEST_MODEL",
		"TEST_A": "", "TEST_B": "", "TEST_C": "", "TEST_D": "", "TEST_E": "", "TEST_TOKEN": "", "TEST_JOB_ID": "",
	}
	for variable := range expectedChanges {
		t.Setenv(variable, "1")
	}
	scanner := createScanner(t, files{"agent.sh": "x"})
	scanner.SecretNames = []string{"PIN"}
	before := scanner.Scan(agent)
	for variable, expected := range expectedChanges {
		t.Setenv(variable, "2")
		after := scanner.Scan(agent)
		t.Setenv(variable, "1")
		var names []string
		for _, change := range Diff(before, after) {
			names = append(names, change.Name)
		}
		if actual := strings.Join(names, ","); actual != expected || (before.Digest() == after.Digest()) != (expected == "") {
			t.Errorf("changing %s changed %q, expected %q", variable, actual, expected)
		}
	}
}

func TestInheritedVariablesCountIfTheCodeReadsThem(t *testing.T) {
	scanner := createScanner(t, files{
		"agent.sh": `python3 main.py "$TEST_MODE" "${TEST_LIMIT:-3}" $TEST_TOKEN $TEST_PORT $WORKER_ID $GITHUB_RUN_ID $TEST_DECLARED; node main.js`,
		"main.py":  `os.environ.get('TEST_TOP_K'); os.getenv("TEST_STORE")`, "main.js": "process.env.TEST_STYLE",
	})
	agent := Agent{Command: []string{"sh", "-c", `TEST=$TEST_INLINE sh ./agent.sh`}, Env: map[string]string{"TEST_DECLARED": "1"}}
	for _, test := range []struct {
		name, value string
		counts      bool
	}{
		{"TEST_MODE", "b", true}, {"TEST_LIMIT", "4", true}, {"TEST_TOP_K", "5", true}, {"TEST_STYLE", "b", true}, {"TEST_INLINE", "b", true},
		{"TEST_TOKEN", "b", false}, {"TEST_PORT", "81", false}, {"GITHUB_RUN_ID", "2", false}, {"TEST_DECLARED", "2", false},
		{"TEST_UNREAD", "b", false}, {"WORKER_ID", "b", false}, {"TEST_STORE", t.TempDir(), false}, {"TEST_STORE", "redis://cache.test", false},
	} {
		before := scanner.Scan(agent)
		t.Setenv(test.name, test.value)
		if changes := Diff(before, scanner.Scan(agent)); (len(changes) > 0) != test.counts {
			t.Errorf("%s=%s gave the changes %v, expected a change: %v", test.name, test.value, changes, test.counts)
		}
	}
}

func TestDotenvContributesOnlyItsNonSecretVariables(t *testing.T) {
	computeDigest := func(dotenv string) string {
		scanner := createScanner(t, files{"agent.py": "from dotenv import load_dotenv", ".env": dotenv})
		return scanner.Scan(Agent{Command: []string{"python3", "./agent.py"}}).Digest()
	}
	original := computeDigest("API_KEY=1\nSIZE=small\n")
	if computeDigest("# rotated\nAPI_KEY=2\nSIZE=small\n") != original {
		t.Error("a rotated key, or a copy in another directory, changed the fingerprint")
	}
	if computeDigest("API_KEY=1\nSIZE=large\n") == original {
		t.Error("a changed variable did not change the fingerprint")
	}
}

func TestScanEndsAtALinkCycle(t *testing.T) {
	scanner := createScanner(t, files{"agent.py": "import lib", "lib/a.py": "import agent"})
	if err := os.Symlink(".", filepath.Join(scanner.Directory, "lib", "self")); err != nil {
		t.Skipf("symbolic links are unavailable: %v", err)
	}
	actual := listFiles(scanner.Scan(Agent{Command: []string{"python3", "./agent.py"}}))
	if expected := []string{"agent.py", "lib/a.py"}; !slices.Equal(actual, expected) {
		t.Errorf("files %q, expected %q", actual, expected)
	}
}

// BenchmarkScan scans a package of 1,000 modules of 10 kB, beside 5,000 installed files.
func BenchmarkScan(b *testing.B) {
	content := files{"agent.py": "import app"}
	module := strings.Repeat("from app.m1 import load\nvalue = load(config[\"name\"], timeout=3.5)  # one call\n", 128)
	for index := range 1000 {
		content[fmt.Sprintf("app/p%d/m%d.py", index/50, index)] = module
	}
	for index := range 5000 {
		content[fmt.Sprintf("node_modules/p%d/m%d.js", index/50, index)] = "x"
	}
	scanner := createScanner(b, content)
	for b.Loop() {
		scanner.files = nil
		scanner.Scan(Agent{Command: []string{"python3", "./agent.py"}})
	}
}
