//go:build linux || darwin

package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/ledger"
)

var kills = flag.Int("kills", 12, "how many times TestKillsLoseNothing kills a run")

// The agent logs each of its starts outside the run. It can be killed before it records
// anything, so only the suite can declare that a rerun is safe.
const startLoggingSuite = `
tasks: [{id: a}, {id: b}, {id: c}, {id: d}]
trials: %d
rerun: safe
variants: {a: {command: [sh, ./agent.sh]}}
checks: [{name: done, file: done}]
gates: {task_success: {min: 1, on: value}}
`

const startLoggingAgent = `echo '{"cost": {"usd": 1}}' >> "$EVIGATE_EVENTS"
echo "$EVIGATE_TASK/$EVIGATE_TRIAL/$EVIGATE_ATTEMPT" >> "$EVIGATE_SUITE_DIR/start-log"
sleep 0.02
touch done
`

// verifyAgainstStartLog checks a finished run against the start log, and returns the number of interrupted executions.
func (s suiteFixture) verifyAgainstStartLog(trials int) (interrupted int) {
	s.t.Helper()
	starts, records, verified := map[string]int{}, map[string]*evidence.Record{}, map[string]int{}
	for _, r := range s.readLedgerLines() {
		id := fmt.Sprintf("%s/%d/%d", r.Task, *r.Trial, r.Attempt)
		switch {
		case r.Kind == evidence.KindStart:
			starts[id]++
			continue
		case records[id] != nil || starts[id] != 1:
			s.t.Errorf("%s has two records, or %d starts", id, starts[id])
		case r.State() == evidence.Verified:
			verified[fmt.Sprint(r.Task, *r.Trial)]++
		default:
			interrupted++
		}
		records[id] = r
	}
	if len(starts) != len(records) || len(verified) != trials || len(records) != trials+interrupted {
		s.t.Errorf("%d starts, %d records, %d interrupted, %d of %d trials verified", len(starts), len(records), interrupted, len(verified), trials)
	}
	startLog, _ := os.ReadFile(filepath.Join(s.dir, "start-log"))
	seen := map[string]bool{}
	for id := range strings.FieldsSeq(string(startLog)) {
		if seen[id] || records[id] == nil || records[id].Cost == nil {
			s.t.Errorf("%s ran twice, or its record or its cost is lost: %+v", id, records[id])
		}
		seen[id] = true
	}
	return interrupted
}

func TestKillsLoseNothing(t *testing.T) {
	t.Parallel()
	const jobs = 4
	trials := 3 * *kills
	s := newSuiteFixture(t, startLoggingSuite, trials)
	s.writeFile("agent.sh", startLoggingAgent)
	line := fmt.Sprint("run --out out --resume --jobs ", jobs)
	random, hit := rand.New(rand.NewPCG(1, 2)), 0
	size := func() int64 {
		info, err := os.Stat(filepath.Join(s.dir, "out", ledger.FileName))
		if err != nil {
			return 0
		}
		return info.Size()
	}
	for range *kills {
		// The kill is triggered by the ledger's size, so that a loaded machine does not put every kill in the start-up.
		cmd, target, ended := s.buildCommand(line), size()+random.Int64N(6000)-1000, make(chan struct{})
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		go func() { _ = cmd.Wait(); close(ended) }()
		for running := true; running && size() < target; {
			select {
			case <-ended:
				running = false
			case <-time.After(time.Millisecond):
			}
		}
		time.Sleep(time.Duration(random.Int64N(int64(30 * time.Millisecond))))
		_ = cmd.Process.Kill()
		if <-ended; cmd.ProcessState.ExitCode() > 0 {
			t.Fatalf("a resume ended with %v", cmd.ProcessState)
		} else if !cmd.ProcessState.Success() {
			hit++
		}
	}
	s.expectExitCode(0, line)
	interrupted := s.verifyAgainstStartLog(4 * trials)
	t.Logf("%d kills hit a live run of %d trials; %d executions were interrupted", hit, 4*trials, interrupted)
	if interrupted > jobs*hit {
		t.Errorf("%d interrupted executions from %d kills", interrupted, hit)
	}
}

// A file size limit simulates a full disk: a write is truncated and the next one fails.
func TestFullDiskLosesNothing(t *testing.T) {
	t.Parallel()
	s := newSuiteFixture(t, startLoggingSuite, 10)
	s.writeFile("agent.sh", startLoggingAgent)
	cmd := s.buildCommand("run --out out")
	cmd.Path, _ = exec.LookPath("sh")
	cmd.Args = append([]string{"sh", "-c", `ulimit -f 16 && exec "$@"`, "sh"}, cmd.Args...)
	if out, _ := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != 2 || !strings.Contains(string(out), ledger.FileName) || !strings.Contains(string(out), "--resume") {
		t.Fatalf("%v\n%s", cmd.ProcessState, out)
	}
	s.expectExitCode(0, "run --out out --resume")
	s.verifyAgainstStartLog(40)
	if startLog, _ := os.ReadFile(filepath.Join(s.dir, "start-log")); strings.Count(string(startLog), "\n") != 40 {
		t.Errorf("a finished trial ran again:\n%s", startLog)
	}
}
