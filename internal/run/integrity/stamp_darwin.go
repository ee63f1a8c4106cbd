package integrity

import (
	"io/fs"
	"syscall"
)

// getInodeState returns the inode number and the status change time, which a process cannot set.
func getInodeState(info fs.FileInfo) (inode uint64, changedAt int64) {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return stat.Ino, stat.Ctimespec.Nano()
	}
	return 0, 0
}
