// Package bench times evigate through the interfaces that users call, and compares it with other tools.
// It contains only benchmarks; docs/performance.md has the command and the figures.
package bench

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/evigate/evigate/internal/testenv"
)

// sharedTempDir is the temporary directory that benchmarks share, for the binary and for inputs that are slow to generate.
var sharedTempDir string

func TestMain(m *testing.M) {
	var err error
	sharedTempDir, err = os.MkdirTemp("", "evigate-bench-")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer os.RemoveAll(sharedTempDir)
	m.Run()
}

var buildBinary = sync.OnceValues(func() (string, error) {
	path := filepath.Join(sharedTempDir, "evigate.exe")
	cmd := exec.Command("go", "build", "-ldflags=-s -w", "-o", path, "./cmd/evigate")
	cmd.Dir, cmd.Env = testenv.GetRoot(), append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w: %s", err, out)
	}
	return path, nil
})

// getBinaryPath returns the path of a static, stripped evigate, as in the release archives. It is built once.
func getBinaryPath(b *testing.B) string {
	b.Helper()
	path, err := buildBinary()
	if err != nil {
		b.Fatal(err)
	}
	return path
}

// measurement contains the wall time, peak memory and output of one run of a command.
type measurement struct {
	Wall   time.Duration
	PeakMB float64
	Stdout []byte
}

// measureCommand runs cmd, which must exit with one of exitCodes (0 by default).
func measureCommand(b *testing.B, cmd *exec.Cmd, exitCodes ...int) measurement {
	b.Helper()
	var stdout, stderr bytes.Buffer
	if cmd.Stdout == nil {
		cmd.Stdout = &stdout
	}
	cmd.Stderr = &stderr
	resetPeakMemory()
	start := time.Now()
	err := cmd.Run()
	wall := time.Since(start)
	if len(exitCodes) == 0 {
		exitCodes = []int{0}
	}
	if cmd.ProcessState == nil || !slices.Contains(exitCodes, cmd.ProcessState.ExitCode()) {
		b.Fatalf("%s: %v\n%s", cmd, err, stderr.Bytes())
	}
	return measurement{wall, getPeakMB(cmd.ProcessState), stdout.Bytes()}
}

// selectMedianRun returns the run with the median wall time, with PeakMB set to the maximum over all runs.
func selectMedianRun(runs []measurement) measurement {
	slices.SortFunc(runs, func(a, b measurement) int { return cmp.Compare(a.Wall, b.Wall) })
	middle := runs[len(runs)/2]
	for _, run := range runs {
		middle.PeakMB = max(middle.PeakMB, run.PeakMB)
	}
	return middle
}
