package protect

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/evigate/evigate/internal/fingerprint"
	"github.com/evigate/evigate/internal/run/filetree"
	"github.com/evigate/evigate/internal/suite"
)

func writeFiles(t *testing.T, contentByName map[string]string) (root string) {
	t.Helper()
	root = filetree.ResolvePath(t.TempDir())
	for name, content := range contentByName {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	return root
}

func TestListGitPathsFollowsAWorktree(t *testing.T) {
	root := writeFiles(t, map[string]string{
		"main/.git/HEAD": "", "main/.git/worktrees/w/HEAD": "", "main/.git/worktrees/w/commondir": "../..\n",
		"w/.git": "gitdir: ../main/.git/worktrees/w\n", "w/suite/evigate.yaml": "",
	})
	actual := ListGitPaths(filepath.Join(root, "w", "suite"))
	for _, name := range []string{"w/.git", "main/.git/worktrees/w", "main/.git"} {
		if !slices.Contains(actual, filepath.Join(root, name)) {
			t.Errorf("%s is missing from %v", name, actual)
		}
	}
}

func TestBuildPoliciesSeparatesGradingFilesFromTheAgents(t *testing.T) {
	root := writeFiles(t, map[string]string{
		"evigate.yaml": `
tasks: [{id: a}]
variants: {v: {command: [python3, ./agent.py, ./shop.db]}}
checks:
  - command: [./.venv/bin/python, ./compare.py, "./outputs/{{ task.id }}.txt", ./shop.db, ./orders.json, ./absent.txt]
  - command: [python3, ./store.py]
  - command: [sh, -c, 'sh "$EVIGATE_SUITE_DIR/check.sh"']
`,
		"agent.py":         "import store\nopen('orders.json')\nopen('check.sh')\n",
		".venv/pyvenv.cfg": "", ".venv/bin/python": "", "compare.py": "open('expected.json')", "expected.json": "{}", "store.py": "", "check.sh": "",
		"outputs/a.txt": "", "shop.db": "", "orders.json": "[]",
		"old/runs/1/ledger.jsonl": `{"kind":"run","producer":"evigate 1"}`, "accounts/ledger.jsonl": `{"amount":1}`,
	})
	s, err := suite.Load(root)
	if err != nil {
		t.Fatal(err)
	}
	agent, _ := BuildPolicies(&Request{Suite: s, RunDirectory: root, Manifests: map[string]fingerprint.Manifest{"v": {"agent.py": {Kind: fingerprint.Source}}}})
	for expected, names := range map[string][]string{
		"hidden":    {"evigate.yaml", "compare.py", "expected.json", "check.sh", "outputs/a.txt", "old/runs/1/ledger.jsonl", "ledger.jsonl", "transcripts"},
		"read-only": {"store.py"},
		"writable":  {"agent.py", ".venv/bin/python", "shop.db", "orders.json", "absent.txt", "accounts/ledger.jsonl"},
	} {
		for _, name := range names {
			actual, path := "writable", filepath.Join(root, name)
			if findDeepest(agent.ReadOnly, path) != "" {
				actual = "read-only"
			} else if findDeepest(agent.Hidden, path) != "" {
				actual = "hidden"
			}
			if actual != expected {
				t.Errorf("%s is %s, expected %s", name, actual, expected)
			}
		}
	}
}
