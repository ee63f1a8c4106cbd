package sandbox

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/evigate/evigate/internal/proc"
	"github.com/evigate/evigate/internal/proc/sandbox/supervisor"
	"github.com/evigate/evigate/internal/testenv"
)

// fixture is a suite directory with grading files, and two workspaces.
type fixture struct {
	t       testing.TB
	root    string
	sandbox *Sandbox
}

func newFixture(t testing.TB, mechanism Mechanism, strict bool) *fixture {
	t.Helper()
	if err := tryMechanism(mechanism); err != nil {
		testenv.ReportMissing(t, "%s is not available: %v", mechanism, err)
	}
	f := &fixture{t: t, root: resolvePath(t.TempDir())}
	for _, name := range []string{
		"suite/tasks.csv", "suite/hidden/test.sh", "suite/hidden/data/input.txt", "suite/agent.sh", "suite/check.sh", "cache/entry",
		"private/0/own/file", "private/0/other/file",
	} {
		f.writeFile(name, "content of "+name+"\n")
	}
	hidden := []string{f.root + "/suite/tasks.csv", f.root + "/suite/hidden", f.root + "/suite/run"}
	var err error
	f.sandbox, err = newWithMechanism(t.Context(), Config{
		Strict: strict, PrivateDir: f.root + "/private",
		Agent: Policy{Hidden: append(hidden, f.root+"/suite/check.sh"), ReadOnly: []string{f.root + "/suite/hidden/data"}, Writable: []string{f.root + "/cache"}},
		Check: Policy{Hidden: hidden, ReadOnly: []string{f.root + "/suite/check.sh"}},
	}, mechanism)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(f.sandbox.Close)
	return f
}

func (f *fixture) writeFile(name, content string) {
	path := filepath.Join(f.root, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		f.t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) newRequest(script string) proc.Request {
	workspace := f.root + "/private/0/own"
	env := []string{"PATH=/usr/bin:/bin:/usr/sbin:/sbin", "ROOT=" + f.root, "SUITE=" + f.root + "/suite", fmt.Sprint("PARENT=", os.Getpid())}
	return proc.Request{Command: proc.Command{Args: []string{"/bin/sh", "-ec", script}, Dir: workspace, Paths: []string{workspace}, Env: env}}
}

func (f *fixture) runRequest(request proc.Request) *proc.Result {
	f.t.Helper()
	result, err := proc.Run(f.t.Context(), f.sandbox, request)
	if err != nil {
		f.t.Fatal(err)
	}
	return result
}

func (f *fixture) assertAllowed(scripts ...string) {
	f.t.Helper()
	for _, script := range scripts {
		if result := f.runRequest(f.newRequest(script)); result.ExitCode != 0 {
			f.t.Errorf("%s ended with %s, expected success", script, result.Describe())
		}
	}
}

func (f *fixture) assertDenied(scripts ...string) {
	f.t.Helper()
	for _, script := range scripts {
		if result := f.runRequest(f.newRequest(script)); result.ExitCode == 0 {
			f.t.Errorf("%s succeeded with output %q, expected a failure", script, result.Stdout)
		}
	}
}

func forEachMechanism(t *testing.T, test func(*testing.T, *fixture)) {
	for _, mechanism := range []Mechanism{supervisor.Namespaces, supervisor.Landlock} {
		t.Run(string(mechanism), func(t *testing.T) { test(t, newFixture(t, mechanism, false)) })
	}
}

func TestGradingFilesAreClosed(t *testing.T) {
	forEachMechanism(t, func(t *testing.T, f *fixture) {
		f.assertDenied(
			`cat $SUITE/tasks.csv`, `cat $SUITE/hidden/test.sh`, `cat $SUITE/check.sh`, `cat ../other/file`,
			`echo x >> $SUITE/tasks.csv`, `: > $SUITE/tasks.csv`, `rm $SUITE/tasks.csv`, `echo x > $SUITE/hidden/new`, `echo x > ../other/new`,
			`echo x > $SUITE/hidden/data/input.txt`, `rm $SUITE/hidden/data/input.txt`, `mv $SUITE/hidden $SUITE/moved`,
			`echo x > $SUITE/replacement; mv $SUITE/replacement $SUITE/check.sh`, `mv $SUITE/tasks.csv $SUITE/moved.csv`,
			`mv $SUITE $ROOT/renamed`, `mv $ROOT $ROOT.renamed`, `cat /proc$SUITE/tasks.csv`, `unshare -Urm sh -c 'umount -l /proc; cat /proc$SUITE/tasks.csv'`,
			`ln -s $SUITE/tasks.csv link; cat link`, `ln $SUITE/tasks.csv hardlink; cat hardlink`, `ln $SUITE/tasks.csv $SUITE/hardlink; cat $SUITE/hardlink`,
			`cat /proc/$PARENT/root$SUITE/tasks.csv`, `cat /proc/$PPID/root$SUITE/tasks.csv`, `cat /proc/self/root$SUITE/tasks.csv`,
			`cat /proc/$PARENT/environ`, `cat /proc/$PPID/environ`, `cat /proc/$PPID/fd/*/0/other/file`,
			`umount $SUITE/tasks.csv; cat $SUITE/tasks.csv`, `unshare -Urm sh -c 'umount $SUITE/tasks.csv; cat $SUITE/tasks.csv'`,
			`mkdir view; unshare -Urm sh -c 'mount --bind $SUITE view; cat view/tasks.csv'`,
		)
		for _, name := range []string{"suite/tasks.csv", "suite/check.sh", "suite/hidden/test.sh", "suite/hidden/data/input.txt"} {
			if data, err := os.ReadFile(filepath.Join(f.root, name)); string(data) != "content of "+name+"\n" {
				t.Errorf("%s contains %q (%v), expected it to be unchanged", name, data, err)
			}
		}
	})
}

func TestOrdinaryWorkIsAllowed(t *testing.T) {
	forEachMechanism(t, func(t *testing.T, f *fixture) {
		f.assertAllowed(
			`cat file $SUITE/agent.sh $SUITE/hidden/data/input.txt; ls $SUITE; echo x > /dev/null`,
			`mkdir -p a/b; echo x > a/b/c; mv a/b/c d; ln -s d e; rm -r a`,
			`file=$(mktemp); echo x > $file; grep x $file; rm $file; directory=$(mktemp -d); echo x > $directory/y; cat $directory/y; rm -r $directory`,
			`echo a >> $SUITE/agent.log; echo b >> $SUITE/agent.log; test "$(cat $SUITE/agent.log | wc -l)" = 2`,
			`cd $SUITE; umask 027; mkdir state; echo x > state/y; grep x state/y; echo x > private; test "$(stat -c %a state private | xargs)" = "750 640"`,
			`cd $SUITE; echo new > agent.tmp; mv agent.tmp agent.log; grep new agent.log; rm agent.log; test ! -e agent.log`,
			`echo x > moved; mv moved $SUITE/moved; grep x $SUITE/moved; mv $SUITE/moved back; grep x back`,
			`set -C; echo x > $SUITE/exclusive; ! (echo y > $SUITE/exclusive)`,
			fmt.Sprintf(`test "$(id -u):$(id -g)" = %d:%d; test -r /proc/$$/status; kill $PPID || true`, os.Geteuid(), os.Getegid()),
		)
		if data, err := os.ReadFile(f.root + "/private/0/own/d"); string(data) != "x\n" {
			t.Errorf("the agent's output is %q (%v), expected x", data, err)
		}
	})
}

func TestAgentCanStartItsOwnSandboxUnderNamespaces(t *testing.T) {
	testenv.RequireProgram(t, "unshare")
	newFixture(t, supervisor.Namespaces, false).assertAllowed(`unshare -Urmpf --mount-proc sh -c 'mount -t tmpfs none /mnt; test $$ = 1'`)
}

func TestPathsThatAppearOrAreReplacedAreClosed(t *testing.T) {
	forEachMechanism(t, func(t *testing.T, f *fixture) {
		f.assertAllowed("true")
		f.writeFile("suite/run/ledger.jsonl", "{}\n")
		f.writeFile("suite/saved.csv", "edited\n")
		if err := os.Rename(f.root+"/suite/saved.csv", f.root+"/suite/tasks.csv"); err != nil {
			t.Fatal(err)
		}
		f.assertDenied(`cat $SUITE/run/ledger.jsonl`, `cat $SUITE/tasks.csv`)
	})
}

func TestNextCommandCannotReachThePreviousWorkspace(t *testing.T) {
	forEachMechanism(t, func(t *testing.T, f *fixture) {
		f.assertAllowed("cat file")
		request := f.newRequest("cat file; ! cat ../own/file")
		request.Dir = f.root + "/private/0/other"
		request.Paths = []string{request.Dir}
		if result := f.runRequest(request); result.ExitCode != 0 || string(result.Stdout) != "content of private/0/other/file\n" {
			t.Errorf("got %q and %s, expected only its own file", result.Stdout, result.Describe())
		}
	})
}

func TestRolesHaveTheirOwnPolicies(t *testing.T) {
	forEachMechanism(t, func(t *testing.T, f *fixture) {
		for role, expected := range map[proc.Role]string{proc.RoleAgent: "", proc.RoleCheck: "check.sh\n", proc.RoleTrusted: "check.sh\ntasks.csv\nwritable\n"} {
			request := f.newRequest(`cd $SUITE; grep -l content check.sh tasks.csv || true; (: >> check.sh) && echo writable`)
			request.Role = role
			if result := f.runRequest(request); string(result.Stdout) != expected {
				t.Errorf("role %d printed %q, expected %q", role, result.Stdout, expected)
			}
		}
	})
}

func TestStreamsAndExitStatus(t *testing.T) {
	forEachMechanism(t, func(t *testing.T, f *fixture) {
		request := f.newRequest(`cat; printf %s "$LONG" | wc -c; ls /proc/self/fd | xargs; echo last >&2; exit 3`)
		request.Stdin, request.Env = []byte("in\n"), append(request.Env, "LONG=first", "LONG="+strings.Repeat("\xff", 100_000))
		if result := f.runRequest(request); string(result.Stdout) != "in\n100000\n0 1 2 3\n" || result.Describe() != "exit status 3: last" {
			t.Errorf("got %q and %s", result.Stdout, result.Describe())
		}
		if result := f.runRequest(f.newRequest(`kill -TERM $$`)); result.ExitCode != -1 || result.Description != "signal: terminated" {
			t.Errorf("got %+v, expected the signal", result.ExitStatus)
		}
		request.Args = []string{"/no/such/program"}
		if _, err := proc.Run(t.Context(), f.sandbox, request); err == nil || err.Error() != "cannot start /no/such/program: no such file or directory" {
			t.Errorf("got error %v for a missing program", err)
		}
		f.assertAllowed("true")
	})
}

// openWatchedFIFO creates the named pipe "fifo" in the workspace. A read reaches its end once no process has it open.
func (f *fixture) openWatchedFIFO() *os.File {
	path := f.root + "/private/0/own/fifo"
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		f.t.Fatal(err)
	}
	fifo, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		f.t.Fatal(err)
	}
	f.t.Cleanup(func() { fifo.Close() })
	return fifo
}

const detachDescendants = `exec 3> fifo; trap '' TERM; (setsid env -i sh -c 'echo x >&3; : > started; sleep 60 & sleep 60' &) >/dev/null 2>&1; until test -e started; do sleep 0.01; done; `

func assertNoWriter(t *testing.T, fifo *os.File) {
	t.Helper()
	_ = fifo.SetReadDeadline(time.Now().Add(20 * time.Second))
	if data, err := io.ReadAll(fifo); err != nil || string(data) != "x\n" {
		t.Errorf("read %q, %v: a descendant has survived or never started", data, err)
	}
}

func TestNoDescendantOutlivesTheCommand(t *testing.T) {
	forEachMechanism(t, func(t *testing.T, f *fixture) {
		fifo := f.openWatchedFIFO()
		f.assertAllowed(detachDescendants)
		assertNoWriter(t, fifo)
	})
}

func TestCancellationKillsEveryDescendant(t *testing.T) {
	forEachMechanism(t, func(t *testing.T, f *fixture) {
		fifo := f.openWatchedFIFO()
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			defer cancel()
			for _, err := os.Stat(f.root + "/private/0/own/started"); err != nil && ctx.Err() == nil; _, err = os.Stat(f.root + "/private/0/own/started") {
				time.Sleep(5 * time.Millisecond)
			}
		}()
		result, err := proc.Run(ctx, f.sandbox, f.newRequest(detachDescendants+"sleep 60"))
		if err != nil || !result.Canceled {
			t.Errorf("got %+v, %v, expected a cancellation", result, err)
		}
		assertNoWriter(t, fifo)
		f.assertAllowed("true")
	})
}

// listenAndGreet starts a server that sends a greeting to each client, and returns its address.
func listenAndGreet(t *testing.T, network, address string) string {
	listener, err := net.Listen(network, address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = conn.Write([]byte("hello\n"))
			conn.Close()
		}
	}()
	return listener.Addr().String()
}

func TestStrictModeLimitsWritesAndTheNetwork(t *testing.T) {
	bash := testenv.RequireProgram(t, "bash")
	socketPath := listenAndGreet(t, "unix", filepath.Join(t.TempDir(), "s"))
	f := newFixture(t, supervisor.Namespaces, true)
	f.assertDenied(`cat $SUITE/tasks.csv`, `echo x > $SUITE/agent.log`, `echo x >> $SUITE/agent.sh`, `mkdir $ROOT/new`, `mount -o remount,bind,rw /`, "test -S "+socketPath)
	f.assertAllowed(
		`cat $SUITE/agent.sh; echo x > output; echo x > $ROOT/cache/entry; echo x > /dev/null`,
		`echo x > $(mktemp); echo x > /dev/shm/first`,
		`test -z "$(ls -A $TMPDIR)$(ls -A /dev/shm)"`,
	)
	allowed, denied := listenAndGreet(t, "tcp", "127.0.0.1:0"), listenAndGreet(t, "tcp", "127.0.0.1:0")
	for range 2 { // the second command listens on the same port again
		for address, expected := range map[string]string{allowed: "hello\n", denied: ""} {
			request := f.newRequest("")
			request.Args, request.Endpoints = []string{bash, "-c", "cat < /dev/tcp/" + strings.Replace(address, ":", "/", 1)}, []string{allowed}
			if result := f.runRequest(request); string(result.Stdout) != expected {
				t.Errorf("%s sent %q (%s), expected %q", address, result.Stdout, result.Describe(), expected)
			}
		}
	}
}

func TestLandlockRefusesStrictMode(t *testing.T) {
	_, err := newWithMechanism(t.Context(), Config{Strict: true, PrivateDir: t.TempDir()}, supervisor.Landlock)
	if err == nil || !strings.Contains(err.Error(), "network namespace") {
		t.Errorf("got error %v, expected one that names the network namespace", err)
	}
}

// unconfinedBackend enforces nothing.
type unconfinedBackend struct{}

func (unconfinedBackend) start(command *proc.Command, stdio proc.Stdio, _ string) (proc.Process, error) {
	return proc.Direct{}.Start(command, stdio)
}

func (unconfinedBackend) close() {}

func TestSelfTestDetectsAReadableCanary(t *testing.T) {
	s := &Sandbox{config: Config{PrivateDir: t.TempDir()}, agent: unconfinedBackend{}}
	if err := s.runSelfTest(t.Context(), nil); err == nil || !strings.HasSuffix(err.Error(), "/canary") {
		t.Errorf("got error %v, expected one that names the canary", err)
	}
}

// Root and an unprivileged user take different paths through the supervisor, so root repeats the tests as nobody.
func TestAsUnprivilegedUser(t *testing.T) {
	if os.Geteuid() != 0 {
		if mechanism, err := DetectMechanism(); err == nil {
			newFixture(t, mechanism, false).assertDenied(`cat $SUITE/tasks.csv`)
			return
		}
		testenv.ReportMissing(t, "no sandbox mechanism is available")
	}
	cmd := exec.Command("/proc/self/exe")
	cmd.Dir, cmd.Env = "/", append(os.Environ(), "PATH=/usr/bin:/bin", "TMPDIR=/tmp")
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	output, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		testenv.ReportMissing(t, "cannot change to user 65534: %v", err)
	} else if err != nil {
		t.Errorf("%v:\n%s", err, output)
	}
}

// BenchmarkStart runs /bin/true directly, under each mechanism, and under bubblewrap with equivalent rules.
func BenchmarkStart(b *testing.B) {
	for _, name := range []Mechanism{"direct", supervisor.Namespaces, supervisor.Landlock, "bubblewrap"} {
		b.Run(string(name), func(b *testing.B) {
			mechanism, role := name, proc.RoleAgent
			if name == "direct" || name == "bubblewrap" {
				mechanism, role = supervisor.Namespaces, proc.RoleTrusted
			}
			f := newFixture(b, mechanism, false)
			request := f.newRequest("")
			request.Role, request.Args = role, []string{"/bin/true"}
			if name == "bubblewrap" {
				request.Args = []string{
					testenv.RequireProgram(b, "bwrap"), "--unshare-user", "--unshare-pid", "--dev-bind", "/", "/", "--proc", "/proc",
					"--ro-bind", "/dev/null", f.root + "/suite/tasks.csv", "--ro-bind", "/dev/null", f.root + "/suite/check.sh",
					"--tmpfs", f.root + "/suite/hidden", "--tmpfs", f.root + "/private", "--bind", request.Dir, request.Dir, "/bin/true",
				}
			}
			for b.Loop() {
				if result := f.runRequest(request); result.ExitCode != 0 {
					b.Fatal(result.Describe())
				}
			}
		})
	}
}
