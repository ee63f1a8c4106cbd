package ledger_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/ledger"
)

func TestIsIntactDetectsEachChange(t *testing.T) {
	for name, change := range map[string]func(path string, data []byte) error{
		"edit": func(path string, data []byte) error {
			return os.WriteFile(path, bytes.Replace(data, []byte("first"), []byte("other"), 1), 0o600)
		},
		"append":   func(path string, data []byte) error { return os.WriteFile(path, append(data, data...), 0o600) },
		"truncate": func(path string, _ []byte) error { return os.Truncate(path, 0) },
		"remove":   func(path string, _ []byte) error { return os.Remove(path) },
		"replace": func(path string, data []byte) error {
			return errors.Join(os.Remove(path), os.WriteFile(path, data, 0o600))
		},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), ledger.FileName)
			if err := os.WriteFile(path, []byte(`{"kind":"run","run":"first"}`+"\n"), 0o600); err != nil {
				t.Fatal(err)
			}
			writer, err := ledger.Open(path)
			if err != nil {
				t.Fatal(err)
			}
			defer writer.Close()
			if err := writer.Append(&evidence.Run{Run: "second"}); err != nil || !writer.IsIntact() {
				t.Fatalf("the unchanged ledger is not intact; Append returned %v", err)
			}
			data, err := os.ReadFile(path)
			if err := errors.Join(err, change(path, data)); err != nil {
				t.Fatal(err)
			}
			if writer.IsIntact() {
				t.Error("the changed ledger is intact")
			}
		})
	}
}
