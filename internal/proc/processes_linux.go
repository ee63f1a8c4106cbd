package proc

import (
	"bytes"
	"hash/crc32"
	"os"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// GetExecutable returns a path of this program that stays valid after its file is replaced or removed.
func GetExecutable() (string, error) { return "/proc/self/exe", nil }

// listProcessesSince lists the running processes that may descend from rootPID, which started at startedAt.
func listProcessesSince(rootPID int, startedAt time.Time) []processEntry {
	var list []processEntry
	for _, pid := range listCandidatePIDs(rootPID, startedAt) {
		stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
		if err != nil {
			continue
		}
		// The name may contain any byte. It is followed by state, parent and group, and the seventh field is the flags.
		fields := bytes.SplitN(stat[bytes.LastIndexByte(stat, ')')+1:], []byte(" "), 9)
		if len(fields) < 9 || fields[1][0] == 'Z' || fields[1][0] == 'X' {
			continue
		}
		parseField := func(i int) int { n, _ := strconv.Atoi(string(fields[i])); return n }
		const kernelThread = 0x200000
		if parseField(7)&kernelThread == 0 {
			list = append(list, processEntry{pid: pid, parentPID: parseField(2), groupID: parseField(3)})
		}
	}
	return list
}

// listCandidatePIDs avoids reading the whole process table for a short command: PIDs are allocated in
// order and cannot have wrapped around, so its descendants lie between rootPID and the last PID.
func listCandidatePIDs(rootPID int, startedAt time.Time) []int {
	var pids []int
	if lastPID := readLastPID(); rootPID != 0 && time.Since(startedAt) < time.Second && lastPID >= rootPID && lastPID-rootPID < 1000 {
		for pid := rootPID; pid <= lastPID; pid++ {
			// Signal 0 to thread pid of process pid succeeds for a process and fails for any other thread.
			if syscall.Tgkill(pid, pid, 0) == nil && (pid == rootPID || !isChild(pid)) {
				pids = append(pids, pid)
			}
		}
		return pids
	}
	dir, err := os.Open("/proc")
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(-1)
	for _, name := range names {
		if pid, err := strconv.Atoi(name); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

// isChild reports whether pid is a child of this process, without reaping it.
func isChild(pid int) bool {
	var info unix.Siginfo
	return unix.Waitid(unix.P_PID, pid, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) == nil
}

var lastPIDFile = sync.OnceValues(func() (int, error) { return unix.Open("/proc/sys/kernel/ns_last_pid", unix.O_RDONLY|unix.O_CLOEXEC, 0) })

// readLastPID returns the most recently allocated PID, or 0 if the kernel does not report it.
func readLastPID() int {
	fd, err := lastPIDFile()
	if err != nil {
		return 0
	}
	var text [16]byte
	n, _ := unix.Pread(fd, text[:], 0)
	pid, _ := strconv.Atoi(string(bytes.TrimSpace(text[:max(n, 0)])))
	return pid
}

// readEnvironment returns the initial environment of pid, with a zero byte after each entry.
func readEnvironment(pid int) []byte {
	for attempt := 0; ; attempt++ {
		data, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/environ")
		if len(data) > 0 || err != nil || attempt == 3 {
			return data
		}
		time.Sleep(200 * time.Microsecond) // the file is briefly empty during exec
	}
}

// limitMarker is a value of RLIMIT_LOCKS, which the kernel does not enforce and which descendants inherit through
// setsid and an empty environment. Its high half identifies the session, and its low half the tree.
type limitMarker uint64

// newLimitMarker returns the marker of a tree. With treeNumber 0 it matches every tree of the session.
func newLimitMarker(sessionID string, treeNumber uint32) limitMarker {
	return limitMarker(crc32.ChecksumIEEE([]byte(sessionID))>>2|1<<30)<<32 | limitMarker(treeNumber)
}

// apply marks pid and the processes that it starts from now on.
func (m limitMarker) apply(pid int) {
	// It fails if pid has exited, is setuid or has a lower hard limit. The other identifiers still apply.
	_ = unix.Prlimit(pid, unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: uint64(m), Max: uint64(m)}, nil)
}

func (m limitMarker) matches(pid int) bool {
	var limit unix.Rlimit
	if m == 0 || unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit) != nil {
		return false
	}
	return limit.Max == uint64(m) || uint32(m) == 0 && limit.Max>>32 == uint64(m)>>32
}
