package supervisor

import "golang.org/x/sys/unix"

const auditArchitecture = unix.AUDIT_ARCH_X86_64

// architectureCalls contains the older forms of the brokered calls.
var architectureCalls = map[int32]brokeredCall{
	unix.SYS_OPEN: {1, func(c *caller, a [6]uint64) outcome { return c.createFile(workingDirectory, a[0], a[1], a[2]) }},
	unix.SYS_CREAT: {0, func(c *caller, a [6]uint64) outcome {
		return c.createFile(workingDirectory, a[0], unix.O_CREAT|unix.O_WRONLY|unix.O_TRUNC, a[1])
	}},
	unix.SYS_MKDIR:  {0, func(c *caller, a [6]uint64) outcome { return c.createDirectory(workingDirectory, a[0], a[1]) }},
	unix.SYS_UNLINK: {0, func(c *caller, a [6]uint64) outcome { return c.removeEntry(workingDirectory, a[0], 0) }},
	unix.SYS_RMDIR:  {0, func(c *caller, a [6]uint64) outcome { return c.removeEntry(workingDirectory, a[0], unix.AT_REMOVEDIR) }},
	unix.SYS_RENAME: {0, func(c *caller, a [6]uint64) outcome {
		return c.renameEntry(workingDirectory, a[0], workingDirectory, a[1], 0)
	}},
	unix.SYS_RENAMEAT: {0, func(c *caller, a [6]uint64) outcome { return c.renameEntry(a[0], a[1], a[2], a[3], 0) }},
}
