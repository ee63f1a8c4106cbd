package supervisor

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"
)

// notification is struct seccomp_notif: a system call that waits for the broker's response.
type notification struct {
	id     uint64
	pid, _ uint32
	number int32
	_      uint32
	_      uint64
	args   [6]uint64
}

// notificationResponse is struct seccomp_notif_resp.
type notificationResponse struct {
	id    uint64
	value int64
	errno int32
	flags uint32
}

// descriptorResponse is struct seccomp_notif_addfd.
type descriptorResponse struct {
	id                            uint64
	flags, sourceFD, _, openFlags uint32
}

// Offsets in struct seccomp_data. That of an argument is for its low half on a little-endian machine.
const (
	numberOffset       = 0
	architectureOffset = 4
	argsOffset         = 16
)

// installFilter makes the brokered system calls of the calling thread and its children wait for a response on
// the returned descriptor. An open is brokered only if it has O_CREAT.
func installFilter() (listenerFD int, err error) {
	load := func(offset int) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: uint32(offset)}
	}
	skipUnless := func(test uint16, value uint32, count uint8) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_JMP | test | unix.BPF_K, K: value, Jf: count}
	}
	allow := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW}
	notify := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_USER_NOTIF}

	var body []unix.SockFilter
	for number, call := range brokeredCalls {
		if call.openFlagsIndex == 0 {
			body = append(body, skipUnless(unix.BPF_JEQ, uint32(number), 1), notify)
			continue
		}
		body = append(body, skipUnless(unix.BPF_JEQ, uint32(number), 4), load(argsOffset+8*call.openFlagsIndex), skipUnless(unix.BPF_JSET, unix.O_CREAT, 1), notify, allow)
	}
	filter := []unix.SockFilter{load(architectureOffset), skipUnless(unix.BPF_JEQ, auditArchitecture, uint8(len(body)+1)), load(numberOffset)}
	filter = append(append(filter, body...), allow)
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	// With WAIT_KILLABLE_RECV, a signal cannot restart a call that the broker has begun to perform.
	const flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV | unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return -1, errno
	}
	_ = unix.IoctlSetInt(int(fd), unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP) // faster since Linux 6.6
	return int(fd), nil
}

// receiveNotification waits for the next brokered call. It returns nil once no process has the filter.
func receiveNotification(listenerFD int) *notification {
	for {
		events := []unix.PollFd{{Fd: int32(listenerFD), Events: unix.POLLIN}}
		if _, err := unix.Poll(events, -1); errors.Is(err, unix.EINTR) {
			continue
		}
		if events[0].Revents&unix.POLLIN == 0 {
			return nil
		}
		n := &notification{}
		if sendIoctl(listenerFD, unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(n)) == nil { // or else the caller was interrupted
			return n
		}
	}
}

func sendIoctl(fd int, request uintptr, argument unsafe.Pointer) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(argument)); errno != 0 {
		return errno
	}
	return nil
}
