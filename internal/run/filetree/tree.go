// Package filetree lists, hashes, copies, masks and removes the directory trees of a run: workspaces,
// verifier directories and the suite's own directory.
package filetree

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/evigate/evigate/internal/suite"
)

// A file of at most maxCachedFileBytes is read once and cached, up to MaxCachedBytes for all trees of a suite.
const (
	maxCachedFileBytes = 1 << 20
	MaxCachedBytes     = 64 << 20
)

// Tree is a directory that is listed once and copied many times.
type Tree struct {
	// Hash covers the names and contents of the entries.
	Hash    string
	root    string
	entries []entry // parents first
}

type entry struct {
	path       string // relative to the root
	mode       fs.FileMode
	modifiedAt time.Time
	linkTarget string
	content    []byte // nil unless cached
}

// List lists root without the paths for which isExcluded is true. It subtracts the size of each
// file that it caches from cacheBytes.
func List(root string, isExcluded func(path string, isDirectory bool) bool, cacheBytes *int64) (*Tree, error) {
	root, err := filepath.EvalSymlinks(root)
	if err != nil {
		return nil, err
	}
	t := &Tree{root: root}
	var hashParts []string
	err = filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
		if err != nil || path == root {
			return err
		}
		if isExcluded(path, d.IsDir()) {
			if d.IsDir() {
				return filepath.SkipDir
			}
			return nil
		}
		e, contentHash, err := t.readEntry(path, cacheBytes)
		if err == nil && e.mode.Type()&^(fs.ModeDir|fs.ModeSymlink) == 0 { // a socket or a device cannot be copied
			t.entries = append(t.entries, e)
			if name := filepath.ToSlash(e.path); !slices.ContainsFunc(strings.Split(name, "/"), isToolCache) {
				hashParts = append(hashParts, name, contentHash)
			}
		}
		return err
	})
	t.Hash = suite.ComputeDigest(hashParts...)
	return t, err
}

// isToolCache reports whether tools rewrite the directory with that name without a change to the suite.
func isToolCache(name string) bool { return name == ".git" || name == "__pycache__" }

func (t *Tree) readEntry(path string, cacheBytes *int64) (e entry, contentHash string, err error) {
	info, err := os.Lstat(path)
	if err != nil {
		return e, "", err
	}
	e.path, _ = filepath.Rel(t.root, path)
	if info.Mode().Type() == fs.ModeSymlink {
		e.linkTarget, info = t.resolveLink(path, info)
	}
	e.mode, e.modifiedAt = info.Mode(), info.ModTime()
	if !e.mode.IsRegular() {
		return e, e.linkTarget, nil
	}
	if info.Size() > min(maxCachedFileBytes, *cacheBytes) {
		contentHash, err = suite.HashFile(path)
		return e, contentHash, err
	}
	*cacheBytes -= info.Size()
	e.content, err = os.ReadFile(path)
	return e, suite.ComputeDigest(string(e.content)), err
}

// resolveLink returns the target that the link at path has in a copy. For a link to a data file outside
// the tree it returns that file's info instead, because every trial would write to it through the link.
func (t *Tree) resolveLink(path string, info fs.FileInfo) (string, fs.FileInfo) {
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		target, _ = os.Readlink(path)
		return target, info
	}
	if Contains(t.root, target) {
		relative, _ := filepath.Rel(filepath.Dir(path), target)
		return relative, info
	}
	if file, err := os.Stat(target); err == nil && file.Mode().IsRegular() && file.Mode()&0o111 == 0 {
		return "", file
	}
	return target, info
}

// CopyInto copies the tree into directory. It replaces existing entries and never writes through a
// link. Without preserveTimes, files get the current time, so that a build tool sees them as changed.
func (t *Tree) CopyInto(directory string, preserveTimes bool) error {
	for i := range t.entries {
		e := &t.entries[i]
		path := filepath.Join(directory, e.path)
		err := t.createEntry(e, path, preserveTimes)
		if errors.Is(err, fs.ErrExist) {
			if info, err := os.Lstat(path); err == nil && info.IsDir() && e.mode.IsDir() {
				continue
			}
			err = Remove(path)
			if err == nil {
				err = t.createEntry(e, path, preserveTimes)
			}
		}
		if err != nil {
			return fmt.Errorf("copying %s: %w", t.root, err)
		}
	}
	return nil
}

func (t *Tree) createEntry(e *entry, path string, preserveTimes bool) error {
	switch {
	case e.mode.IsDir():
		return os.Mkdir(path, e.mode.Perm()|0o700)
	case e.mode.Type() == fs.ModeSymlink:
		return os.Symlink(e.linkTarget, path)
	}
	var content io.Reader = bytes.NewReader(e.content)
	if e.content == nil {
		source, err := os.Open(filepath.Join(t.root, e.path))
		if err != nil {
			return err
		}
		defer source.Close()
		content = source
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, e.mode.Perm()|0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	if err := errors.Join(err, file.Close()); err != nil || !preserveTimes {
		return err
	}
	return os.Chtimes(path, time.Time{}, e.modifiedAt)
}

// Copy copies the directory source into target, which it creates.
func Copy(source, target string) error {
	t, err := List(source, func(string, bool) bool { return false }, new(int64))
	if err != nil {
		return err
	}
	return errors.Join(os.MkdirAll(target, 0o700), t.CopyInto(target, true))
}

// Remove is [os.RemoveAll] that also removes read-only directories, such as those of a module cache.
func Remove(path string) error {
	if removeFlatDirectory(path) || os.RemoveAll(path) == nil {
		return nil
	}
	_ = filepath.WalkDir(path, func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.IsDir() {
			_ = os.Chmod(path, 0o700) // RemoveAll reports a failure
		}
		return nil
	})
	return os.RemoveAll(path)
}

// Exists reports whether path names a file, a directory or a link.
func Exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// Contains reports whether path is directory or is lexically under it.
func Contains(directory, path string) bool {
	relative, err := filepath.Rel(directory, path)
	return err == nil && filepath.IsLocal(relative)
}

// ResolvePath makes path absolute and resolves its links, as far as possible.
func ResolvePath(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}
