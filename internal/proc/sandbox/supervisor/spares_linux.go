package supervisor

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Landlock attaches a grant to an inode, and a running command's grants cannot be extended. So empty files and
// directories are granted in advance, and the broker renames one into place when the command creates an entry
// in a split directory. All supervisors of a run use the same spares, oldest first, so that concurrent
// commands can use each other's new entries.
const (
	spareFileCount      = 24
	spareDirectoryCount = 8
	spareFilePrefix     = "file-"
	spareDirPrefix      = "directory-"
)

// sparePool lists the paths of the spares that one command has been granted.
type sparePool struct{ files, directories []string }

// grantSpares replenishes each of spareDirs and grants its entries in rules.
func grantSpares(rules *ruleset, spareDirs []string) *sparePool {
	pool := &sparePool{}
	for _, directory := range spareDirs {
		entries, _ := os.ReadDir(directory) // sorted by name, and so by age
		pool.files = append(pool.files, replenishSpares(directory, entries, spareFilePrefix, spareFileCount)...)
		pool.directories = append(pool.directories, replenishSpares(directory, entries, spareDirPrefix, spareDirectoryCount)...)
		rules.grantEntries(directory, AccessWrite)
	}
	return pool
}

// replenishSpares returns the paths of the entries that have prefix, after creating as many as are missing from count.
func replenishSpares(directory string, entries []os.DirEntry, prefix string, count int) (paths []string) {
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), prefix) {
			paths = append(paths, filepath.Join(directory, entry.Name()))
		}
	}
	for len(paths) < count {
		path := filepath.Join(directory, fmt.Sprintf("%s%d-%d-%d", prefix, time.Now().UnixNano(), os.Getpid(), len(paths)))
		// A spare that cannot be created is skipped by moveSpare.
		if prefix == spareDirPrefix {
			_ = unix.Mkdir(path, 0o700)
		} else {
			_ = unix.Mknod(path, unix.S_IFREG|0o600, 0)
		}
		paths = append(paths, path)
	}
	return paths
}

// moveSpare renames one of spares to target, which must not exist, gives it mode, and reports whether it did.
func moveSpare(spares []string, target string, mode uint32) bool {
	for _, spare := range spares {
		// A spare may have been used already, or be on another mount.
		if unix.Chmod(spare, 0o700) == nil && unix.Renameat2(unix.AT_FDCWD, spare, unix.AT_FDCWD, target, unix.RENAME_NOREPLACE) == nil {
			_ = unix.UtimesNanoAt(unix.AT_FDCWD, target, nil, unix.AT_SYMLINK_NOFOLLOW) // it only looks older otherwise
			return unix.Chmod(target, mode) == nil
		}
	}
	return false
}
