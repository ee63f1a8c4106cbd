package supervisor

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// broker creates, renames and removes entries of the split directories for one command. Landlock cannot
// allow that without opening the protected paths beneath them, yet an agent expects to write a log beside
// its source or a new file in its home directory.
//
// The broker only adds permissions. Every call that it does not perform continues in the kernel, where Landlock
// decides. It acts on its own copy of a path, so a caller gains nothing by changing the arguments meanwhile.
type broker struct {
	listenerFD int
	rules      *ruleset
	spares     *sparePool
	// splitDirs contains the path of each split directory by its inode.
	splitDirs map[fileID]string
	// filterCount is the number of seccomp filters that the command started with.
	filterCount string
}

func newBroker(splitDirs []string, rules *ruleset, spares *sparePool) *broker {
	b := &broker{listenerFD: -1, rules: rules, spares: spares, splitDirs: map[fileID]string{}}
	for _, path := range splitDirs {
		var stat unix.Stat_t
		if unix.Stat(path, &stat) == nil {
			b.splitDirs[getFileID(&stat)] = path
		}
	}
	return b
}

// attachToThread brokers the calls of the processes that the calling thread starts. Where seccomp is not
// available they cannot change the split directories, and are no less contained.
func (b *broker) attachToThread() {
	b.listenerFD, _ = installFilter()
	b.filterCount = readProcessStatus("thread-self")["Seccomp_filters"]
}

// outcome is the response to a brokered call. The zero value lets the call continue in the kernel.
type outcome struct {
	performed bool
	err       error
	// file, if set, is the result of an open, which had O_CLOEXEC if closeOnExec is true.
	file        *os.File
	closeOnExec bool
}

// serveNotifications responds to brokered calls until every process of the command has exited.
func (b *broker) serveNotifications() {
	if b.listenerFD < 0 {
		return
	}
	defer CloseFDs(b.listenerFD)
	for n := receiveNotification(b.listenerFD); n != nil; n = receiveNotification(b.listenerFD) {
		b.sendResponse(n.id, brokeredCalls[n.number].perform(&caller{broker: b, pid: int(n.pid)}, n.args))
	}
}

func (b *broker) sendResponse(id uint64, result outcome) {
	if result.file != nil {
		defer result.file.Close()
		response := descriptorResponse{id: id, flags: unix.SECCOMP_ADDFD_FLAG_SEND, sourceFD: uint32(result.file.Fd())}
		if result.closeOnExec {
			response.openFlags = unix.O_CLOEXEC
		}
		result.err = sendIoctl(b.listenerFD, unix.SECCOMP_IOCTL_NOTIF_ADDFD, unsafe.Pointer(&response))
		if result.err == nil {
			return
		}
	}
	response := notificationResponse{id: id}
	if errno, failed := errors.AsType[unix.Errno](result.err); failed {
		response.errno = -int32(errno)
	} else if !result.performed {
		response.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
	}
	_ = sendIoctl(b.listenerFD, unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&response)) // the caller may have been killed
}

// caller is the thread that made a brokered call.
type caller struct {
	*broker
	pid int
	// umask is set by resolveEntry.
	umask uint32
}

// entry is an entry of a split directory that the broker may change. It need not exist.
type entry struct {
	path   string
	exists bool
}

// resolveEntry reads the path at address, which is relative to directoryFD. It returns nil unless that
// names an unprotected entry of a split directory.
func (c *caller) resolveEntry(directoryFD, address uint64) *entry {
	parent, name := filepath.Split(strings.TrimRight(c.readPath(address), "/"))
	pid := strconv.Itoa(c.pid)
	switch {
	case name == "" || name == "." || name == "..":
		return nil
	case filepath.IsAbs(parent):
	case int32(directoryFD) == unix.AT_FDCWD:
		parent = "/proc/" + pid + "/cwd/" + parent
	default:
		parent = "/proc/" + pid + "/fd/" + strconv.Itoa(int(int32(directoryFD))) + "/" + parent
	}
	var stat unix.Stat_t
	if unix.Stat(parent, &stat) != nil || c.splitDirs[getFileID(&stat)] == "" {
		return nil
	}
	path := filepath.Join(c.splitDirs[getFileID(&stat)], name)
	exists := unix.Lstat(path, &stat) == nil
	_, hasRule := c.rules.tree.accessByPath[path]
	_, hasRulesBeneath := c.rules.tree.minAccessBeneath[path]
	if hasRule || hasRulesBeneath || exists && (c.rules.restrictedIDs[getFileID(&stat)] || c.splitDirs[getFileID(&stat)] != "") {
		return nil
	}
	// A caller that has changed its user, or has entered a sandbox of its own, must not regain permissions here.
	status := readProcessStatus(pid)
	if status["Seccomp_filters"] != c.filterCount || !strings.HasSuffix(status["Uid"], "\t"+strconv.Itoa(os.Geteuid())) {
		return nil
	}
	umask, _ := strconv.ParseUint(status["Umask"], 8, 32)
	c.umask = uint32(umask)
	return &entry{path: path, exists: exists}
}

// readPath returns the string at address in the caller's memory, or "" if it is unreadable.
func (c *caller) readPath(address uint64) string {
	buffer := make([]byte, unix.PathMax)
	local := []unix.Iovec{{Base: &buffer[0]}}
	local[0].SetLen(len(buffer))
	// The string may end just before an unmapped page, and a transfer is partial only between ranges.
	firstSize := unix.PathMax - int(address%unix.PathMax)
	remote := []unix.RemoteIovec{{Base: uintptr(address), Len: firstSize}, {Base: uintptr(address) + uintptr(firstSize), Len: unix.PathMax - firstSize}}
	count, _ := unix.ProcessVMReadv(c.pid, local, remote, 0)
	path, _, terminated := bytes.Cut(buffer[:max(count, 0)], []byte{0})
	if !terminated {
		return ""
	}
	return string(path)
}

func (c *caller) createFile(directoryFD, address, flags, mode uint64) outcome {
	target := c.resolveEntry(directoryFD, address)
	if target == nil || target.exists {
		return outcome{}
	}
	openFlags, permissions := int(flags)|unix.O_NOFOLLOW|unix.O_CLOEXEC|unix.O_EXCL, uint32(mode)&0o777&^c.umask
	// Without a spare, the caller can use the file only through the descriptor.
	if moveSpare(c.spares.files, target.path, 0o600) {
		openFlags &^= unix.O_EXCL
	}
	fd, err := unix.Open(target.path, openFlags, permissions)
	if errors.Is(err, unix.EEXIST) { // another process has just created it
		return outcome{}
	} else if err != nil {
		return outcome{err: err}
	}
	_ = unix.Fchmod(fd, permissions) // the supervisor owns the file
	return outcome{file: os.NewFile(uintptr(fd), target.path), closeOnExec: flags&unix.O_CLOEXEC != 0}
}

func (c *caller) createDirectory(directoryFD, address, mode uint64) outcome {
	target := c.resolveEntry(directoryFD, address)
	return outcome{performed: target != nil && !target.exists && moveSpare(c.spares.directories, target.path, uint32(mode)&0o1777&^c.umask)}
}

func (c *caller) removeEntry(directoryFD, address, flags uint64) outcome {
	target := c.resolveEntry(directoryFD, address)
	if target == nil {
		return outcome{}
	}
	return outcome{performed: true, err: unix.Unlinkat(unix.AT_FDCWD, target.path, int(flags))}
}

func (c *caller) renameEntry(sourceDirectoryFD, sourceAddress, targetDirectoryFD, targetAddress, flags uint64) outcome {
	source, target := c.resolveEntry(sourceDirectoryFD, sourceAddress), c.resolveEntry(targetDirectoryFD, targetAddress)
	switch {
	case source == nil && target == nil:
		return outcome{}
	case source == nil || target == nil: // as between file systems, where mv and its like copy and remove
		return outcome{err: unix.EXDEV}
	}
	return outcome{performed: true, err: unix.Renameat2(unix.AT_FDCWD, source.path, unix.AT_FDCWD, target.path, uint(flags))}
}

// readProcessStatus returns the fields of /proc/PROCESS/status by name.
func readProcessStatus(process string) map[string]string {
	data, _ := os.ReadFile("/proc/" + process + "/status")
	fields := map[string]string{}
	for line := range strings.Lines(string(data)) {
		name, value, _ := strings.Cut(line, ":")
		fields[name] = strings.TrimSpace(value)
	}
	return fields
}
