package proc

import (
	"os"
	"os/exec"
	"testing"

	"github.com/evigate/evigate/internal/testenv"
)

// formatOrphanScript returns a script that waits for its limit marker, and then starts an orphan with its own
// session and an empty environment. The orphan writes a line to the named pipe at path.
func formatOrphanScript(path string) string {
	return `while grep -q 'file locks *unlimited' /proc/$$/limits; do sleep 0.01; done; ` +
		`(setsid env -i /bin/sh -c 'exec 3>` + path + `; echo >&3; exec /bin/sleep 60' &); exec sleep 60`
}

func TestKillEndsUnmarkedOrphanOfOneTree(t *testing.T) {
	testenv.RequireProgram(t, "setsid")
	startTree := func() (Process, func()) {
		path, waitForLine, waitForExits := createWatchedFIFO(t)
		request := newShellRequest(formatOrphanScript(path))
		process, err := Direct{}.Start(&request.Command, Stdio{})
		if err != nil {
			t.Fatal(err)
		}
		waitForLine()
		return process, waitForExits
	}
	first, waitForFirst := startTree()
	second, waitForSecond := startTree()
	first.Kill()
	first.Wait()
	waitForFirst()
	if !second.IsRunning() {
		t.Error("Kill of the first tree also killed the second")
	}
	second.Kill()
	second.Wait()
	waitForSecond()
}

func TestParentExitEndsUnmarkedOrphan(t *testing.T) {
	testenv.RequireProgram(t, "setsid")
	path, waitForLine, waitForExits := createWatchedFIFO(t)
	parent := exec.Command(os.Args[0])
	parent.Env = append(os.Environ(), "PROC_TEST_SCRIPT="+formatOrphanScript(path))
	if err := parent.Start(); err != nil {
		t.Fatal(err)
	}
	waitForLine()
	_ = parent.Process.Kill()
	_ = parent.Wait()
	waitForExits()
}
