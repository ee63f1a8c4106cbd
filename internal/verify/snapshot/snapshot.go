// Package snapshot saves the files of a directory and restores them.
package snapshot

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// Limits on the content that a workspace snapshot saves. A file past them cannot be restored.
const (
	MaxFileBytes  = 64 << 20
	MaxTotalBytes = 1 << 30
)

// timestampGranularity is the longest time for which a second write may leave a file's modification time unchanged.
const timestampGranularity = 2 * time.Second

// Snapshot undoes a command's changes to a workspace. The command runs in the workspace itself
// and not in a copy, because virtual environments and build directories contain absolute paths.
type Snapshot struct {
	directory string
	takenAt   time.Time
	entries   map[string]*savedEntry // by path
	paths     []string               // each directory before its content
	// contents is one temporary file for all saved files, which is far cheaper than one copy of each.
	contents                      *os.File
	contentBytes, maxContentBytes int64
}

type savedEntry struct {
	info       fs.FileInfo
	linkTarget string
	// offset is the position of a regular file's content in contents, or -1 if it was not saved.
	offset       int64
	isUnreadable bool // a directory that could not be listed
	isIntact     bool // set during the restore
}

// Create lists directory and saves up to maxContentBytes of its files. The caller must close the snapshot.
func Create(directory string, maxContentBytes int64) (*Snapshot, error) {
	contents, err := os.CreateTemp("", "evigate-snapshot-")
	if err != nil {
		return nil, err
	}
	_ = os.Remove(contents.Name()) // so that a killed run leaves no file; Windows removes it in close
	s := &Snapshot{directory: directory, takenAt: time.Now(), entries: map[string]*savedEntry{}, contents: contents, maxContentBytes: maxContentBytes}
	err = filepath.WalkDir(directory, func(path string, entry fs.DirEntry, err error) error {
		if errors.Is(err, fs.ErrPermission) && s.entries[path] != nil {
			s.entries[path].isUnreadable = true
			return nil
		} else if err != nil {
			return err
		}
		return s.saveEntry(path, entry)
	})
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Snapshot) saveEntry(path string, entry fs.DirEntry) error {
	info, err := entry.Info()
	if err != nil {
		return err
	}
	saved := &savedEntry{info: info, offset: -1}
	s.entries[path], s.paths = saved, append(s.paths, path)
	if info.Mode().Type() == fs.ModeSymlink {
		saved.linkTarget, err = os.Readlink(path)
		return err
	}
	if !info.Mode().IsRegular() || info.Size() > MaxFileBytes || s.contentBytes+info.Size() > s.maxContentBytes {
		return nil
	}
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrPermission) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	saved.offset = s.contentBytes
	s.contentBytes += info.Size()
	_, err = io.CopyN(s.contents, file, info.Size())
	return err
}

// Close discards the saved content.
func (s *Snapshot) Close() {
	_ = s.contents.Close() // a temporary file
	_ = os.Remove(s.contents.Name())
}

// Restore removes each entry that is new or changed, and then recreates each saved entry that is missing.
// Every parent of a recreated entry is therefore a real directory, and nothing is written through a link.
func (s *Snapshot) Restore() error {
	if err := filepath.WalkDir(s.directory, s.removeIfChanged); err != nil {
		return err
	}
	var firstErr error
	for _, path := range s.paths {
		if saved := s.entries[path]; !saved.isIntact {
			if err := s.recreateEntry(path, saved); firstErr == nil {
				firstErr = err
			}
		}
	}
	// Directories were writable until here. In reverse order, no parent blocks access to its content.
	for index := len(s.paths) - 1; index >= 0 && firstErr == nil; index-- {
		if info := s.entries[s.paths[index]].info; info.IsDir() && info.Mode().Perm()&0o700 != 0o700 {
			firstErr = os.Chmod(s.paths[index], info.Mode())
		}
	}
	return firstErr
}

func (s *Snapshot) removeIfChanged(path string, entry fs.DirEntry, err error) error {
	if err != nil {
		return err
	}
	info, err := entry.Info()
	if err != nil {
		return err
	}
	saved := s.entries[path]
	switch {
	case saved == nil || saved.info.Mode().Type() != info.Mode().Type():
	case saved.isUnreadable:
		saved.isIntact = true
		return fs.SkipDir
	case info.IsDir():
		saved.isIntact = true
		if mode := saved.info.Mode() | 0o700; mode != info.Mode() {
			return os.Chmod(path, mode)
		}
		return nil
	case s.isUnchanged(path, saved, info):
		saved.isIntact = true
		return nil
	case saved.offset < 0 && info.Mode().IsRegular():
		return nil // recreateEntry reports it, and the changed file is better than none
	}
	if err := removeAllEntries(path); err != nil || !info.IsDir() {
		return err
	}
	return fs.SkipDir
}

func (s *Snapshot) isUnchanged(path string, saved *savedEntry, info fs.FileInfo) bool {
	switch before := saved.info; {
	case info.Mode().Type() == fs.ModeSymlink:
		target, err := os.Readlink(path)
		return err == nil && target == saved.linkTarget
	case !info.Mode().IsRegular():
		return true
	case info.Mode() != before.Mode() || info.Size() != before.Size() || !info.ModTime().Equal(before.ModTime()) || !os.SameFile(info, before):
		return false
	case saved.offset < 0 || s.takenAt.Sub(before.ModTime()) > timestampGranularity:
		return true
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	current, original := sha256.New(), sha256.New()
	_, currentErr := io.Copy(current, file)
	_, originalErr := io.Copy(original, s.openContent(saved))
	return currentErr == nil && originalErr == nil && bytes.Equal(current.Sum(nil), original.Sum(nil))
}

func (s *Snapshot) openContent(saved *savedEntry) io.Reader {
	return io.NewSectionReader(s.contents, saved.offset, saved.info.Size())
}

func (s *Snapshot) recreateEntry(path string, saved *savedEntry) error {
	switch mode := saved.info.Mode(); {
	case mode.IsDir():
		return errors.Join(os.Mkdir(path, 0o700), os.Chmod(path, mode|0o700))
	case mode.Type() == fs.ModeSymlink:
		return os.Symlink(saved.linkTarget, path)
	case saved.offset < 0:
		return fmt.Errorf("it changed %s, which is unreadable, not a regular file, or past the snapshot's limits of %d MiB a file and %d MiB in total",
			filepath.Base(path), MaxFileBytes>>20, MaxTotalBytes>>20)
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, s.openContent(saved))
	return errors.Join(err, file.Close(), os.Chmod(path, saved.info.Mode()), os.Chtimes(path, time.Time{}, saved.info.ModTime()))
}

// removeAllEntries is [os.RemoveAll] for a tree that may have read-only directories, as a module cache has.
func removeAllEntries(path string) error {
	if os.RemoveAll(path) == nil {
		return nil
	}
	_ = filepath.WalkDir(path, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700) // RemoveAll reports a directory that stays read-only
		}
		return nil
	})
	return os.RemoveAll(path)
}

// CopyFile copies the file from to the path to, with its permissions, and creates the parent directories.
func CopyFile(from, to string) error {
	src, err := os.Open(from)
	if err != nil {
		return err
	}
	defer src.Close()
	if err := os.MkdirAll(filepath.Dir(to), 0o700); err != nil {
		return err
	}
	info, err := src.Stat()
	if err != nil {
		return err
	}
	dst, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, info.Mode().Perm()|0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(dst, src)
	return errors.Join(err, dst.Close())
}
