package suite

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestSecretsAreFoundWhereverTheyAreSent(t *testing.T) {
	t.Setenv("SHOP", "from-a-variable")
	dir := t.TempDir()
	for name, text := range map[string]string{
		FileName: `
tasks: tasks.jsonl
setup: [psql, "postgres://shop:in-the-setup@db/shop"]
variants:
  v: {url: "https://shop.example/run?key=in-the-query&order={{ task.id }}", body: {auth: {api_key: in-the-body}, note: ordinary-text}}
checks: [{sql: {url: "sqlite:a", tables: [t]}, changes: {added: [{token: a-columns-value}]}}]
`,
		"tasks.jsonl": `{"id": "a", "input": {"token": "the-agents-input"}, "checks": [{"http": {"url": "https://shop.example", "headers": {"X-Api-Key": "${SHOP}"}}}]}`,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	s, err := Load(dir)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff([]string{"from-a-variable", "in-the-body", "in-the-query", "in-the-setup"}, s.ListSecretValues()); diff != "" {
		t.Error(diff)
	}
}
