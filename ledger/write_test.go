package ledger

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/evigate/evigate/evidence"
)

func openWriter(t *testing.T, path string) *Writer {
	t.Helper()
	w, err := Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := w.Close(); err != nil {
			t.Error(err)
		}
	})
	return w
}

func TestConcurrentAppendsAreAllStored(t *testing.T) {
	path := filepath.Join(t.TempDir(), FileName)
	w := openWriter(t, path)
	if _, err := Open(path); !errors.Is(err, ErrInUse) {
		t.Errorf("a second writer got %v", err)
	}
	var wg sync.WaitGroup
	for i := range 50 {
		wg.Go(func() {
			if err := w.Append(&evidence.Run{Tasks: i}, &evidence.Record{Task: fmt.Sprint(i)}); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	if err := w.Append(&evidence.Record{Task: "fine"}, &evidence.Record{}); err == nil {
		t.Error("a record with no task was written")
	}
	all, err := Load(path)
	if err != nil || len(all.Records) != 50 || len(all.Runs) != 50 {
		t.Fatal(all, err)
	}
}

func TestOpenRepairsTheLastLine(t *testing.T) {
	for tail, expected := range map[string]struct {
		records  int
		fragment string
	}{`{"task":"b"}`: {3, ""}, `{"task":"b`: {2, `{"task":"b` + "\n"}} {
		path := filepath.Join(t.TempDir(), FileName)
		if err := os.WriteFile(path, []byte(`{"task":"a"}`+"\n"+tail), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := openWriter(t, path).Append(&evidence.Record{Task: "c"}); err != nil {
			t.Fatal(err)
		}
		all, err := Load(path)
		fragment, _ := os.ReadFile(path + ".torn")
		if err != nil || len(all.Records) != expected.records || string(fragment) != expected.fragment {
			t.Errorf("after %s: %v, %v, fragment %q", tail, all, err, fragment)
		}
	}
}
