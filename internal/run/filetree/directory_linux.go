package filetree

import (
	"os"

	"golang.org/x/sys/unix"
)

// MarkTopDirectory sets the ext4 flag of chattr +T on directory. Without it, all subdirectories allocate
// inodes from one block group, where each allocation scans past every recently deleted inode.
func MarkTopDirectory(directory string) {
	file, err := os.Open(directory)
	if err != nil {
		return
	}
	defer file.Close()
	const topDirectoryFlag = 0x20000 // FS_TOPDIR_FL
	if flags, err := unix.IoctlGetUint32(int(file.Fd()), unix.FS_IOC_GETFLAGS); err == nil {
		_ = unix.IoctlSetPointerInt(int(file.Fd()), unix.FS_IOC_SETFLAGS, int(flags|topDirectoryFlag)) // only a hint
	}
}

// removeFlatDirectory removes a directory with a few files and no subdirectory, in half the system
// calls of os.RemoveAll. It reports whether it succeeded.
func removeFlatDirectory(directory string) bool {
	fd, err := unix.Open(directory, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	var entries [1024]byte
	n, _ := unix.ReadDirent(fd, entries[:])
	_, _, names := unix.ParseDirent(entries[:max(n, 0)], -1, nil)
	for _, name := range names {
		if unix.Unlinkat(fd, name, 0) != nil {
			return false
		}
	}
	return unix.Rmdir(directory) == nil
}
