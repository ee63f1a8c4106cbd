package supervisor

import (
	"maps"

	"golang.org/x/sys/unix"
)

// brokeredCall describes a system call that changes the entries of a directory.
type brokeredCall struct {
	// openFlagsIndex is the index of the flags argument of an open, and otherwise 0.
	openFlagsIndex int
	// perform emulates the call with args if it concerns a split directory.
	perform func(c *caller, args [6]uint64) outcome
}

// workingDirectory is AT_FDCWD as a system call argument.
const workingDirectory = uint64(1<<64 + unix.AT_FDCWD)

// brokeredCalls is indexed by system call number.
var brokeredCalls = func() map[int32]brokeredCall {
	calls := map[int32]brokeredCall{
		unix.SYS_OPENAT:    {2, func(c *caller, a [6]uint64) outcome { return c.createFile(a[0], a[1], a[2], a[3]) }},
		unix.SYS_MKDIRAT:   {0, func(c *caller, a [6]uint64) outcome { return c.createDirectory(a[0], a[1], a[2]) }},
		unix.SYS_UNLINKAT:  {0, func(c *caller, a [6]uint64) outcome { return c.removeEntry(a[0], a[1], a[2]) }},
		unix.SYS_RENAMEAT2: {0, func(c *caller, a [6]uint64) outcome { return c.renameEntry(a[0], a[1], a[2], a[3], a[4]) }},
	}
	maps.Copy(calls, architectureCalls)
	return calls
}()
