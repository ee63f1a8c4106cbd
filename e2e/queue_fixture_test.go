//go:build unix

package e2e

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/testenv"
)

// queueAgent logs its start at the destination, and then blocks while the destination has the lock file
// of all agents or of its worker. Only workers have the destination's path.
const queueAgent = `printf '{}\n{"cost": {"usd": 1}}\n' >> "$EVIGATE_EVENTS"
echo "$EVIGATE_TASK#$EVIGATE_TRIAL $EVIGATE_ATTEMPT $WORKER" >> "$DESTINATION/starts"
while [ -e "$DESTINATION/hold" ] || [ -e "$DESTINATION/hold-$WORKER" ]; do sleep 0.1; done
: > done
echo "$EVIGATE_TASK" >> "$DESTINATION/ends"
`

const queueSuite = `
tasks: [{id: a}, {id: b}, {id: c}]
trials: 4
idle: false
env: {DESTINATION: "${DESTINATION}"}
variants: {v: {command: [sh, ./agent.sh]}}
checks: [{name: done, file: done}]
gates: {task_success: {min: 1, on: value}}
`

// queueFixture is a suite, a queue, and a directory that is the destination.
type queueFixture struct {
	suiteFixture
	url         string
	destination string
}

func newQueueFixture(t *testing.T, suite string) *queueFixture {
	t.Parallel()
	return newQueueFixtureAt(t, createQueueDatabase(t), suite)
}

func newQueueFixtureAt(t *testing.T, url, suite string) *queueFixture {
	testenv.RequireProgram(t, "sh")
	fixture := &queueFixture{newSuiteFixture(t, "%s", suite), url, t.TempDir()}
	fixture.writeFile("agent.sh", queueAgent)
	return fixture
}

// createQueueDatabase returns the URL of an empty database.
func createQueueDatabase(t *testing.T) string {
	server, name := testenv.RequireEnv(t, "EVIGATE_TEST_POSTGRES"), "queue_"+strings.ToLower(rand.Text())
	address, err := url.Parse(server)
	if err != nil {
		t.Fatal(err)
	}
	queryPostgres(t, server, "create database "+name)
	t.Cleanup(func() { queryPostgres(t, server, "drop database "+name+" with (force)") })
	address.Path = name
	return address.String()
}

// queryPostgres runs a statement and returns its only column, one row per line.
func queryPostgres(t *testing.T, url, statement string) string {
	t.Helper()
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close(ctx)
	rows, _ := conn.Query(ctx, statement, pgx.QueryExecModeSimpleProtocol)
	lines, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		t.Fatalf("%s: %v", statement, err)
	}
	return strings.Join(lines, "\n")
}

func (fixture *queueFixture) waitForRows(n int, from string) {
	fixture.t.Helper()
	fixture.waitUntil(from, func() bool {
		return queryPostgres(fixture.t, fixture.url, "select count(*)::text from evigate."+from) == strconv.Itoa(n)
	})
}

func (fixture *queueFixture) waitUntil(what string, happened func() bool) {
	fixture.t.Helper()
	for deadline := time.Now().Add(time.Minute); !happened(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			fixture.t.Fatalf("still waiting for %s", what)
		}
	}
}

// backgroundProcess is an evigate process that runs concurrently with the test.
type backgroundProcess struct {
	fixture *queueFixture
	cmd     *exec.Cmd
	log     string
	ended   chan struct{}
}

func (fixture *queueFixture) startProcess(dir, line string, env ...string) *backgroundProcess {
	fixture.t.Helper()
	temporary := fixture.t.TempDir()
	p := &backgroundProcess{fixture: fixture, cmd: fixture.buildCommand(line), log: filepath.Join(temporary, "log"), ended: make(chan struct{})}
	log, err := os.Create(p.log)
	if err != nil {
		fixture.t.Fatal(err)
	}
	defer log.Close()
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr, p.cmd.Env = dir, log, log, append(append(p.cmd.Env, "TMPDIR="+temporary), env...)
	if err := p.cmd.Start(); err != nil {
		fixture.t.Fatal(err)
	}
	go func() {
		_ = p.cmd.Wait()
		close(p.ended)
	}()
	fixture.t.Cleanup(func() {
		_ = p.cmd.Process.Kill()
		if <-p.ended; fixture.t.Failed() {
			fixture.t.Logf("evigate %s:\n%s", line, p.readOutput())
		}
	})
	return p
}

// startWorker starts a worker with two slots, in a directory that has no suite.
func (fixture *queueFixture) startWorker(name, flags string, env ...string) *backgroundProcess {
	return fixture.startProcess(fixture.t.TempDir(), "worker --jobs 2 "+flags, append([]string{"EVIGATE_QUEUE=" + fixture.url, "WORKER=" + name, "DESTINATION=" + fixture.destination}, env...)...)
}

func (fixture *queueFixture) startRun(flags string, env ...string) *backgroundProcess {
	return fixture.startProcess(fixture.dir, "run --out out --queue "+fixture.url+" "+flags, env...)
}

func (p *backgroundProcess) readOutput() string {
	data, _ := os.ReadFile(p.log)
	return string(data)
}

func (p *backgroundProcess) expectOutput(text string) {
	p.fixture.t.Helper()
	p.fixture.waitUntil(strconv.Quote(text), func() bool {
		ended := p.hasExited()
		said := strings.Contains(p.readOutput(), text)
		if ended && !said {
			p.fixture.t.Fatalf("%s exited without printing %q", p.cmd, text)
		}
		return said
	})
}

func (p *backgroundProcess) hasExited() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

func (p *backgroundProcess) sendSignal(sig syscall.Signal) *backgroundProcess {
	if err := p.cmd.Process.Signal(sig); err != nil {
		p.fixture.t.Fatal(err)
	}
	return p
}

// expectExitCode waits for the process to exit, and requires the exit code, which is -1 after a kill.
func (p *backgroundProcess) expectExitCode(code int) *backgroundProcess {
	p.fixture.t.Helper()
	p.fixture.waitUntil("the end of "+p.cmd.String(), p.hasExited)
	if got := p.cmd.ProcessState.ExitCode(); got != code {
		p.fixture.t.Fatalf("%s: exit %d, expected %d", p.cmd, got, code)
	}
	return p
}

// blockAgents blocks agents until the returned function is called.
func (fixture *queueFixture) blockAgents(file string) (release func()) {
	path := filepath.Join(fixture.destination, file)
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		fixture.t.Fatal(err)
	}
	return func() { _ = os.Remove(path) }
}

// readDestinationLines lists the lines in one of the destination's files that end in suffix.
func (fixture *queueFixture) readDestinationLines(file, suffix string) (lines []string) {
	data, _ := os.ReadFile(filepath.Join(fixture.destination, file))
	for line := range strings.Lines(string(data)) {
		if strings.HasSuffix(line, suffix+"\n") {
			lines = append(lines, strings.TrimSpace(line))
		}
	}
	return lines
}

func (fixture *queueFixture) waitForStarts(n int, worker string) {
	fixture.t.Helper()
	fixture.waitUntil(fmt.Sprintf("%d starts %s", n, worker), func() bool { return len(fixture.readDestinationLines("starts", worker)) >= n })
}

// verifyLedger compares the ledger with the destination: no execution started twice or is unrecorded, and
// verified trials passed, each once. It returns the interrupted executions.
func (fixture *queueFixture) verifyLedger(verified int) (interrupted []*evidence.Record) {
	fixture.t.Helper()
	starts, passes := map[string]int{}, map[string]int{}
	for _, line := range fixture.readDestinationLines("starts", "") {
		starts[line[:strings.LastIndexByte(line, ' ')]]++
	}
	for _, r := range fixture.readExecutions() {
		trial := fmt.Sprintf("%s#%d", r.Task, *r.Trial)
		id := fmt.Sprint(trial, " ", r.Attempt)
		if r.Status == evidence.InfraError {
			interrupted = append(interrupted, r)
		} else if r.State() == evidence.Verified {
			passes[trial]++
		}
		if n := starts[id]; n > 1 || n == 0 && r.Status != evidence.InfraError || passes[trial] > 1 {
			fixture.t.Errorf("%s began %d times, and its trial has %d passes", id, n, passes[trial])
		}
		delete(starts, id)
	}
	if len(starts) > 0 || len(passes) != verified {
		fixture.t.Errorf("%d trials are verified, expected %d; unrecorded: %v", len(passes), verified, starts)
	}
	return interrupted
}

// privatePostgres is a server that a test may stop.
type privatePostgres struct {
	t         *testing.T
	dir, port string
	owner     *syscall.Credential
	server    *exec.Cmd
}

// findFreePort returns a loopback port that was free a moment ago.
func findFreePort(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

func newPrivatePostgres(t *testing.T) *privatePostgres {
	testenv.RequireProgram(t, "initdb")
	dir, err := os.MkdirTemp("", "evigate-postgres-") // another user could not reach t.TempDir
	if err != nil {
		t.Fatal(err)
	}
	p := &privatePostgres{t: t, dir: dir, port: findFreePort(t)}
	t.Cleanup(func() {
		p.crashServer()
		_ = os.RemoveAll(dir)
	})
	if os.Getuid() == 0 { // PostgreSQL refuses to run as root
		account, err := user.Lookup("postgres")
		if err != nil {
			testenv.ReportMissing(t, "%v", err)
		}
		uid, _ := strconv.Atoi(account.Uid)
		gid, _ := strconv.Atoi(account.Gid)
		if err := os.Chown(dir, uid, gid); err != nil {
			t.Fatal(err)
		}
		p.owner = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	}
	if out, err := p.buildCommand("initdb", "-A", "trust", "-U", "postgres", "-E", "UTF8", "--no-locale", "--no-sync").CombinedOutput(); err != nil {
		t.Fatalf("initdb: %v\n%s", err, out)
	}
	p.startServer()
	return p
}

func (p *privatePostgres) buildCommand(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(testenv.RequireProgram(p.t, program), append(args, "-D", filepath.Join(p.dir, "data"))...)
	cmd.Dir, cmd.SysProcAttr = p.dir, &syscall.SysProcAttr{Credential: p.owner}
	return cmd
}

func (p *privatePostgres) formatURL() string {
	return "postgres://postgres@127.0.0.1:" + p.port + "/postgres?sslmode=disable"
}

// startServer turns synchronous commits off, which the queue must override.
func (p *privatePostgres) startServer() {
	p.server = p.buildCommand("postgres", "-h", "127.0.0.1", "-p", p.port, "-k", p.dir, "-F", "-c", "synchronous_commit=off", "-c", "wal_writer_delay=10s")
	if err := p.server.Start(); err != nil {
		p.t.Fatal(err)
	}
	(&queueFixture{suiteFixture: suiteFixture{t: p.t}}).waitUntil("PostgreSQL", func() bool {
		conn, err := pgx.Connect(p.t.Context(), p.formatURL())
		return err == nil && conn.Close(p.t.Context()) == nil
	})
}

// crashServer stops the server with no checkpoint, so that it has to recover.
func (p *privatePostgres) crashServer() {
	if p.server != nil && p.server.Process != nil {
		_ = p.server.Process.Signal(syscall.SIGQUIT)
		_ = p.server.Wait()
	}
	p.server = nil
}
