//go:build unix

package bundle

import (
	"archive/tar"
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
)

func requireNoErrors(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func TestCopyKeepsModesTimesAndLinks(t *testing.T) {
	from, err := filepath.EvalSymlinks(t.TempDir())
	outside, to, then := filepath.Join(t.TempDir(), "private"), filepath.Join(t.TempDir(), "copy"), time.Unix(1e9, 5000)
	script := filepath.Join(from, "bin", "run é")
	requireNoErrors(t, err, os.MkdirAll(filepath.Join(from, "bin", "empty"), 0o755), os.WriteFile(script, []byte("text"), 0o700), os.Chtimes(script, then, then),
		os.WriteFile(outside, []byte("private"), 0o600), os.Symlink(outside, filepath.Join(from, "out")), os.Symlink(script, filepath.Join(from, "in")))
	packed, err := Pack(from, Filter{AcceptContent: func(name string, content []byte) (bool, error) {
		if string(content) != "text" {
			t.Errorf("%s was read", name)
		}
		return true, nil
	}})
	requireNoErrors(t, err, Unpack(packed, to))

	info, err := os.Stat(filepath.Join(to, "bin", "run é"))
	requireNoErrors(t, err)
	in, _ := os.Readlink(filepath.Join(to, "in"))
	out, _ := os.Readlink(filepath.Join(to, "out"))
	if info.Mode() != 0o700 || !info.ModTime().Equal(then) || in != "bin/run é" || out != outside {
		t.Errorf("the copy has mode %v, time %v and links to %q and %q", info.Mode(), info.ModTime(), in, out)
	}
	if again, _ := Pack(from, Filter{}); !bytes.Equal(again, packed) {
		t.Error("one directory produced two different bundles")
	}
}

func buildArchive(t testing.TB, headers ...tar.Header) []byte {
	var packed bytes.Buffer
	compressor, err := zstd.NewWriter(&packed)
	requireNoErrors(t, err)
	w := tar.NewWriter(compressor)
	for _, h := range headers {
		requireNoErrors(t, w.WriteHeader(&h))
	}
	requireNoErrors(t, compressor.Close())
	return packed.Bytes()
}

func TestUnpackRejectsBundleOverLimits(t *testing.T) {
	if err := Unpack(buildArchive(t, tar.Header{Name: "big", Size: MaxBytes + 1}), t.TempDir()); !errors.Is(err, ErrTooLarge) {
		t.Errorf("got %v", err)
	}
}

func FuzzUnpackStaysInside(f *testing.F) {
	f.Add([]byte("not a bundle"))
	f.Add(buildArchive(f, tar.Header{Name: "../escaped"}))
	f.Add(buildArchive(f, tar.Header{Name: "up", Typeflag: tar.TypeSymlink, Linkname: ".."}, tar.Header{Name: "up/escaped"}))
	f.Fuzz(func(t *testing.T, packed []byte) {
		parent := t.TempDir()
		_ = Unpack(packed, filepath.Join(parent, "copy"))
		if entries, _ := os.ReadDir(parent); len(entries) != 1 {
			t.Errorf("beside the copy lie %v", entries)
		}
	})
}
