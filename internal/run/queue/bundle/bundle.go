// Package bundle serializes a directory for another machine, as a compressed tar archive.
package bundle

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/klauspost/compress/zstd"
)

// Limits on a directory, before compression.
const (
	MaxBytes   = 100 << 20
	MaxEntries = 50_000
)

// ErrTooLarge is wrapped by the error for a directory that exceeds a limit.
var ErrTooLarge = fmt.Errorf("over the limit of %d MiB, or %d files and directories", MaxBytes>>20, MaxEntries)

// Filter selects the entries of a bundle. Names are relative to the directory and use slashes. Either
// function may be nil.
type Filter struct {
	// IsOmitted excludes a file, or a directory with its contents.
	IsOmitted func(name string, isDirectory bool) bool
	// AcceptContent receives each file's content. False excludes the file, and an error fails the bundle.
	AcceptContent func(name string, content []byte) (bool, error)
}

// Pack bundles a directory's files, with their permissions and times, and its links, which it never
// follows. A directory that has not changed yields the same bytes.
func Pack(directory string, filter Filter) ([]byte, error) {
	directory, err := filepath.EvalSymlinks(directory)
	if err != nil {
		return nil, err
	}
	headers, err := listHeaders(directory, filter)
	if err != nil {
		return nil, err
	}
	var packed bytes.Buffer
	compressor, err := zstd.NewWriter(&packed, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	if err != nil {
		return nil, err
	}
	w := tar.NewWriter(compressor)
	for _, h := range headers {
		if err := writeEntry(w, directory, h, filter); err != nil {
			return nil, err
		}
	}
	if err := errors.Join(w.Close(), compressor.Close()); err != nil {
		return nil, err
	}
	return packed.Bytes(), nil
}

// listHeaders reads no file, so that a directory over a limit is rejected quickly.
func listHeaders(directory string, filter Filter) (headers []*tar.Header, err error) {
	var size int64
	err = fs.WalkDir(os.DirFS(directory), ".", func(name string, d fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		if filter.IsOmitted != nil && filter.IsOmitted(name, d.IsDir()) {
			if d.IsDir() {
				return fs.SkipDir
			}
			return nil
		}
		info, err := d.Info()
		if err != nil {
			return err
		}
		h := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), Format: tar.FormatPAX}
		switch info.Mode().Type() {
		case fs.ModeDir:
			h.Typeflag = tar.TypeDir
		case fs.ModeSymlink:
			h.Typeflag = tar.TypeSymlink
			h.Linkname, err = readLinkTarget(directory, name)
		case 0:
			h.Typeflag, h.ModTime = tar.TypeReg, info.ModTime()
			size += info.Size()
		default: // a socket or a device cannot be copied
			return nil
		}
		headers = append(headers, h)
		if size > MaxBytes || len(headers) > MaxEntries {
			return fmt.Errorf("with %s it is %w", name, ErrTooLarge)
		}
		return err
	})
	return headers, err
}

// readLinkTarget makes a link within the directory relative, because the copy has another path.
func readLinkTarget(directory, name string) (string, error) {
	link := filepath.Join(directory, name)
	target, err := os.Readlink(link)
	if inside, relErr := filepath.Rel(directory, target); err == nil && relErr == nil && filepath.IsLocal(inside) {
		target, err = filepath.Rel(filepath.Dir(link), target)
	}
	return filepath.ToSlash(target), err
}

func writeEntry(w *tar.Writer, directory string, h *tar.Header, filter Filter) error {
	if h.Typeflag != tar.TypeReg {
		return w.WriteHeader(h)
	}
	content, err := os.ReadFile(filepath.Join(directory, h.Name))
	if err != nil {
		return err
	}
	if filter.AcceptContent != nil {
		if ok, err := filter.AcceptContent(h.Name, content); !ok || err != nil {
			return err
		}
	}
	h.Size = int64(len(content))
	if err := w.WriteHeader(h); err != nil {
		return err
	}
	_, err = w.Write(content)
	return err
}

// Unpack creates directory and fills it. For any bundle, it writes nothing outside directory and no
// more than the limits allow.
func Unpack(packed []byte, directory string) error {
	if err := os.MkdirAll(directory, 0o700); err != nil {
		return err
	}
	root, err := os.OpenRoot(directory)
	if err != nil {
		return err
	}
	defer root.Close()
	decompressor, err := zstd.NewReader(bytes.NewReader(packed), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(MaxBytes))
	if err != nil {
		return err
	}
	defer decompressor.Close()
	r, remainingBytes := tar.NewReader(decompressor), int64(MaxBytes)
	for n := 1; ; n++ {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		remainingBytes -= h.Size
		if remainingBytes < 0 || n > MaxEntries {
			return ErrTooLarge
		}
		if err := extractEntry(root, h, r); err != nil {
			return err
		}
	}
}

func extractEntry(root *os.Root, h *tar.Header, content io.Reader) error {
	name, permissions := filepath.FromSlash(h.Name), fs.FileMode(h.Mode).Perm()
	switch h.Typeflag {
	case tar.TypeDir:
		return root.Mkdir(name, permissions|0o700)
	case tar.TypeSymlink:
		return root.Symlink(filepath.FromSlash(h.Linkname), name)
	}
	f, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, permissions|0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	return errors.Join(err, f.Close(), root.Chtimes(name, time.Time{}, h.ModTime))
}
