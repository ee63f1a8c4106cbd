package bench

import (
	"os"
	"runtime/debug"
	"syscall"
)

// resetPeakMemory resets this process's peak resident set size, which a child process would otherwise inherit.
func resetPeakMemory() {
	debug.FreeOSMemory()
	_ = os.WriteFile("/proc/self/clear_refs", []byte("5"), 0) // if this fails, the reported peak is too high
}

func getPeakMB(state *os.ProcessState) float64 {
	return float64(state.SysUsage().(*syscall.Rusage).Maxrss) * 1024 / 1e6
}
