package proc

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// GetExecutable returns the path of this program.
func GetExecutable() (string, error) { return os.Executable() }

// listProcessesSince lists the running processes that may descend from one that started at startedAt.
func listProcessesSince(_ int, startedAt time.Time) []processEntry {
	table, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	var list []processEntry
	for i := range table {
		const zombie = 5
		if p := &table[i]; p.Proc.P_stat != zombie && p.Proc.P_starttime.Sec >= startedAt.Unix()-1 {
			list = append(list, processEntry{pid: int(p.Proc.P_pid), parentPID: int(p.Eproc.Ppid), groupID: int(p.Eproc.Pgid)})
		}
	}
	return list
}

// readEnvironment returns data that includes the initial environment of pid, with a zero byte after each entry.
func readEnvironment(pid int) []byte {
	data, _ := unix.SysctlRaw("kern.procargs2", pid)
	return data
}

// limitMarker matches no process, because macOS cannot read the resource limits of another process.
type limitMarker struct{}

func newLimitMarker(string, uint32) limitMarker { return limitMarker{} }
func (limitMarker) apply(int)                   {}
func (limitMarker) matches(int) bool            { return false }
