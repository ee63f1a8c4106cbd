package proc

import (
	"os"

	"golang.org/x/sys/unix"
)

// openPipe is os.Pipe, except that only the end with index parentEnd is registered with the poller, and
// only if polled is true. That saves several system calls per end.
func openPipe(parentEnd int, polled bool) (ends [2]*os.File, err error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return ends, os.NewSyscallError("pipe2", err)
	}
	if polled {
		_, _ = unix.FcntlInt(uintptr(fds[parentEnd]), unix.F_SETFL, unix.O_NONBLOCK) // cannot fail on a new pipe
	}
	return [2]*os.File{os.NewFile(uintptr(fds[0]), "|0"), os.NewFile(uintptr(fds[1]), "|1")}, nil
}
