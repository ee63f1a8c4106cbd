//go:build linux || darwin

package proc

import (
	"bufio"
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/evigate/evigate/internal/testenv"
)

func TestMain(m *testing.M) {
	if script := os.Getenv("PROC_TEST_SCRIPT"); script != "" {
		_, _ = Run(context.Background(), Direct{}, newShellRequest(script))
		return
	}
	os.Exit(m.Run())
}

func newShellRequest(script string) Request {
	return Request{Command: Command{Args: []string{"sh", "-c", script}, Env: InheritEnv()}}
}

func TestEnvironmentIsExplicit(t *testing.T) {
	t.Setenv("INHERITED", "yes")
	request := newShellRequest(`echo "$INHERITED,$A"`)
	request.Env = []string{"A=first", "A=last"}
	r, err := Run(t.Context(), Direct{}, request)
	if err != nil || string(r.Stdout) != ",last\n" {
		t.Errorf("got %+v, %v, expected the output \",last\"", r, err)
	}
}

func TestOutputIsCapped(t *testing.T) {
	request := newShellRequest(`cat; echo "$A"; yes | head -c 3000000; yes no | head -c 300000 >&2; echo last >&2; exit 3`)
	request.Stdin, request.Env = []byte("in "), InheritEnv([]string{"A=env"})
	r, err := Run(t.Context(), Direct{}, request)
	if err != nil {
		t.Fatal(err)
	}
	if !strings.HasPrefix(string(r.Stdout), "in env\n") || len(r.Stdout) != MaxStdout || !r.Truncated ||
		len(r.Stderr) > MaxStderr || r.Describe() != "exit status 3: last" {
		t.Errorf("got %d and %d bytes, %s", len(r.Stdout), len(r.Stderr), r.Describe())
	}
}

func TestMissingProgram(t *testing.T) {
	_, err := Run(t.Context(), Direct{}, Request{Command: Command{Args: []string{"/no/such/program"}}})
	if err == nil || err.Error() != "cannot start /no/such/program: no such file or directory" {
		t.Error(err)
	}
}

// createWatchedFIFO returns the path of a named pipe, a function that waits for a line in it, and one that
// waits until every process that has it open has exited.
func createWatchedFIFO(t *testing.T) (path string, waitForLine, waitForExits func()) {
	path = filepath.Join(t.TempDir(), "fifo")
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		t.Fatal(err)
	}
	lineRead, closed := make(chan struct{}), make(chan struct{})
	go func() {
		f, _ := os.Open(path)
		defer f.Close()
		r := bufio.NewReader(f)
		_, _ = r.ReadString('\n')
		close(lineRead)
		_, _ = io.Copy(io.Discard, r)
		close(closed)
	}()
	return path, func() { <-lineRead }, func() {
		select {
		case <-closed:
		case <-time.After(30 * time.Second):
			t.Error("a descendant survived")
		}
	}
}

const spawnDescendants = `trap '' TERM; sleep 60 & setsid sleep 60 & (setsid sleep 60 &); `

func TestLimitEndsTheTree(t *testing.T) {
	testenv.RequireProgram(t, "setsid")
	path, waitForLine, waitForExits := createWatchedFIFO(t)
	ctx, cancel := context.WithCancel(t.Context())
	go func() { waitForLine(); cancel() }()
	script := "exec 3>" + path + "; " + spawnDescendants + `env -i setsid sh -c 'echo >&3; /bin/sleep 60'`
	r, err := Run(ctx, Direct{}, newShellRequest(script))
	if err != nil || !r.Canceled || r.ExitCode != -1 {
		t.Errorf("got %+v, %v", r, err)
	}
	waitForExits()
}

func TestExitEndsTheTree(t *testing.T) {
	testenv.RequireProgram(t, "setsid")
	for range 20 {
		path, _, waitForExits := createWatchedFIFO(t)
		r, err := Run(t.Context(), Direct{}, newShellRequest("exec 3>"+path+"; "+spawnDescendants+"echo hi"))
		if err != nil || r.Canceled || r.ExitCode != 0 || string(r.Stdout) != "hi\n" {
			t.Errorf("got %+v, %v", r, err)
		}
		waitForExits()
	}
}

func TestParentExitEndsTheTree(t *testing.T) {
	testenv.RequireProgram(t, "setsid")
	path, waitForLine, waitForExits := createWatchedFIFO(t)
	parent := exec.Command(os.Args[0])
	parent.Env = append(os.Environ(), "PROC_TEST_SCRIPT=exec 3>"+path+"; "+spawnDescendants+"echo >&3; sleep 60")
	if err := parent.Start(); err != nil {
		t.Fatal(err)
	}
	waitForLine()
	_ = parent.Process.Kill()
	_ = parent.Wait()
	waitForExits()
}
