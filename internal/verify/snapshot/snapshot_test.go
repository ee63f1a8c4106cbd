package snapshot

import (
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
)

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func describeTree(t *testing.T, directory string) map[string]string {
	t.Helper()
	entries := map[string]string{}
	requireNoError(t, filepath.WalkDir(directory, func(path string, entry fs.DirEntry, err error) error {
		requireNoError(t, err)
		info, err := entry.Info()
		requireNoError(t, err)
		content, err := os.Readlink(path)
		if info.Mode().IsRegular() {
			var data []byte
			data, err = os.ReadFile(path)
			content = string(data)
		} else if info.IsDir() {
			err = nil
		}
		entries[path] = fmt.Sprint(info.Mode(), content)
		return err
	}))
	return entries
}

// mutateTree ignores errors, because a random operation often does not apply.
func mutateTree(random *rand.Rand, directory string) {
	pickPath := func() string {
		return filepath.Join(directory, []string{"a", "b", "a/a", "a/b", "b/a", "a/a/a"}[random.IntN(6)])
	}
	for range 12 {
		switch path := pickPath(); random.IntN(7) {
		case 0, 1:
			_ = os.WriteFile(path, fmt.Append(nil, random.IntN(10)), 0o644)
		case 2:
			_ = os.MkdirAll(path, 0o755)
		case 3:
			_ = os.RemoveAll(path)
		case 4:
			_ = os.Rename(path, pickPath())
		case 5:
			_ = os.Symlink(pickPath(), path)
		case 6:
			_ = os.Chmod(path, 0o750)
		}
	}
}

func TestSnapshotRestoresRandomChanges(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	random := rand.New(rand.NewPCG(3, 4))
	for range 200 {
		directory := t.TempDir()
		mutateTree(random, directory)
		expected := describeTree(t, directory)
		snapshot, err := Create(directory, MaxTotalBytes)
		requireNoError(t, err)
		mutateTree(random, directory)
		requireNoError(t, snapshot.Restore())
		snapshot.Close()
		if actual := describeTree(t, directory); !maps.Equal(actual, expected) {
			t.Fatalf("restored %v, expected %v", actual, expected)
		}
	}
}

func BenchmarkSnapshot(b *testing.B) {
	for _, fileCount := range []int{10, 5000} {
		b.Run(fmt.Sprint(fileCount), func(b *testing.B) {
			directory := b.TempDir()
			for index := range fileCount {
				path := filepath.Join(directory, fmt.Sprint(index/50, "/", index))
				requireNoError(b, os.MkdirAll(filepath.Dir(path), 0o755))
				requireNoError(b, os.WriteFile(path, make([]byte, 4096), 0o644))
			}
			for b.Loop() {
				snapshot, err := Create(directory, MaxTotalBytes)
				requireNoError(b, err)
				requireNoError(b, snapshot.Restore())
				snapshot.Close()
			}
		})
	}
}
