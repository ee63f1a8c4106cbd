package supervisor

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// escapeCapabilities would let a command that runs as root undo or bypass its sandbox.
var escapeCapabilities = []uintptr{
	unix.CAP_SYS_ADMIN, unix.CAP_SYS_PTRACE, unix.CAP_DAC_READ_SEARCH, unix.CAP_SYS_RAWIO, unix.CAP_SYS_MODULE,
	unix.CAP_SYS_BOOT, unix.CAP_MKNOD, unix.CAP_PERFMON, unix.CAP_BPF, unix.CAP_CHECKPOINT_RESTORE,
}

// restrictChildCapabilities limits the programs that the calling thread starts: an unprivileged one has no
// capability, and one that runs as root has none of escapeCapabilities. The thread retains its own.
func restrictChildCapabilities() error {
	header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return fmt.Errorf("capget: %w", err)
	}
	sets[0].Inheritable, sets[1].Inheritable = 0, 0 // clears the ambient set too
	if err := unix.Capset(&header, &sets[0]); err != nil {
		return fmt.Errorf("capset: %w", err)
	}
	if os.Geteuid() != 0 {
		return nil
	}
	for _, capability := range escapeCapabilities {
		// Under no_new_privs, or with every capability as in a new user namespace, a child gains none that is not permitted here.
		if sets[capability/32].Permitted&(1<<(capability%32)) == 0 {
			continue
		}
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); err != nil {
			return fmt.Errorf("dropping capability %d: %w", capability, err)
		}
	}
	return nil
}
