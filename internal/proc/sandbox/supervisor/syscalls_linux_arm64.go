package supervisor

import "golang.org/x/sys/unix"

const auditArchitecture = unix.AUDIT_ARCH_AARCH64

// architectureCalls contains the older forms of the brokered calls.
var architectureCalls = map[int32]brokeredCall{
	unix.SYS_RENAMEAT: {0, func(c *caller, a [6]uint64) outcome { return c.renameEntry(a[0], a[1], a[2], a[3], 0) }},
}
