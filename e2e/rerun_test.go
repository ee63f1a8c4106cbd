//go:build unix

package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
)

const rerunSuite = `
tasks: [{id: a}]
idle: false
variants: {v: {command: [sh, ./agent.sh]}}
checks: [{name: done, file: done}]
gates: {task_success: {min: 1, on: value}}
%s
`

// rerunAgent writes its events, logs its start, and ends its first attempt with a command.
const rerunAgent = `printf '%s' >> "$EVIGATE_EVENTS"
echo start >> "$EVIGATE_SUITE_DIR/starts.log"
[ "$EVIGATE_ATTEMPT" = 0 ] && { %s; }
touch done
`

func (s suiteFixture) countStarts() int {
	starts, _ := os.ReadFile(filepath.Join(s.dir, "starts.log")) // absent until an agent starts
	return strings.Count(string(starts), "\n")
}

// runPrintedRerunCommand runs the rerun command in output, and returns its exit code.
func (s suiteFixture) runPrintedRerunCommand(output string) int {
	s.t.Helper()
	match := regexp.MustCompile(`(?m)^  evigate (run .* --rerun)$`).FindStringSubmatch(output)
	if match == nil {
		s.t.Fatalf("no rerun command in:\n%s", output)
	}
	command := s.buildCommand(match[1])
	_ = command.Run() // the caller checks the exit code
	return command.ProcessState.ExitCode()
}

func TestCommandIsRerunOnlyOnPositiveEvidence(t *testing.T) {
	const call = `{"tool_call": {"name": "work", %s}}\n`
	endings := map[string]string{"exit 75": "exit 75", "interrupt": "kill -INT $PPID; sleep 60", "crash": "kill -KILL $PPID; sleep 60"}
	for name, test := range map[string]struct {
		events, settings string
		isSafe           bool
	}{
		"no events":                 {},
		"no events, local tools":    {settings: `tools: {"*": {workspace_only: true}}`},
		"no events, rerun rejected": {settings: "rerun: rejected"},
		"unreadable event":          {events: `{}\npaid\n`},
		"undeclared tool":           {events: fmt.Sprintf(call, `"result": "ok"`)},
		"self-reported denial":      {events: fmt.Sprintf(call, `"result": "denied"`)},
		"self-reported failure":     {events: fmt.Sprintf(call, `"result": "error", "effect": "failed"`)},
		"no call":                   {events: `{}\n`, isSafe: true},
		"read-only tool":            {events: fmt.Sprintf(call, `"result": "ok"`), settings: "tools: {work: {read_only: true}}", isSafe: true},
		"rerun safe":                {settings: "rerun: safe", isSafe: true},
	} {
		for ending, command := range endings {
			t.Run(name+"/"+ending, func(t *testing.T) {
				t.Parallel()
				settings := test.settings
				if strings.Contains(command, "$PPID") {
					settings += "\nsandbox: off" // a sandboxed agent cannot signal evigate
				}
				s := newSuiteFixture(t, rerunSuite, settings)
				s.writeFile("agent.sh", fmt.Sprintf(rerunAgent, test.events, command))
				_ = s.buildCommand("run --out out").Run() // its exit code depends on the ending
				if test.isSafe {
					s.expectExitCode(0, "run --out out --resume")
				} else {
					output := s.expectExitCode(3, "run --out out --resume")
					if count := s.countStarts(); count != 1 {
						t.Fatalf("%d starts before --rerun, expected 1", count)
					}
					if code := s.runPrintedRerunCommand(output); code != 0 && test.events == "" {
						t.Errorf("the printed command exited with %d, expected 0", code)
					}
				}
				if count := s.countStarts(); count != 2 {
					t.Errorf("%d starts, expected 2", count)
				}
			})
		}
	}
}

func TestCrashDuringSetupIsRerun(t *testing.T) {
	t.Parallel()
	s := newSuiteFixture(t, rerunSuite, `setup: [sh, -c, '[ $EVIGATE_ATTEMPT != 0 ] || { kill -KILL $PPID; sleep 60; }']`)
	s.writeFile("agent.sh", fmt.Sprintf(rerunAgent, "", "true"))
	s.expectExitCode(-1, "run --out out")
	if s.expectExitCode(0, "run --out out --resume"); s.countStarts() != 1 {
		t.Errorf("%d starts, expected 1", s.countStarts())
	}
}

func TestCrashAfterSetupIsNotRerun(t *testing.T) {
	t.Parallel()
	s := newSuiteFixture(t, rerunSuite, "setup: [sh, -c, 'true']\nsandbox: off")
	s.writeFile("agent.sh", fmt.Sprintf(rerunAgent, "", "kill -KILL $PPID; sleep 60"))
	s.expectExitCode(-1, "run --out out")
	if s.expectExitCode(3, "run --out out --resume"); s.countStarts() != 1 {
		t.Errorf("%d starts, expected 1", s.countStarts())
	}
}

func TestRejectedRequestIsRerunOnlyOnPositiveEvidence(t *testing.T) {
	const suite = `
tasks: [{id: a%s}]
variants: {v: {url: "%s", reply: reply, events: events}}
checks: [{name: replied, reply: {contains: paid}}]
gates: {task_success: {min: 1, on: value}}
%s
`
	for name, test := range map[string]struct {
		task, settings, body string
		rejectedRequest      int64
		isSafe               bool
	}{
		"no evidence":            {body: "busy", rejectedRequest: 1},
		"call in the response":   {body: `{"events": [{"tool_call": {"name": "pay"}}]}`, settings: "rerun: rejected", rejectedRequest: 1},
		"later turn":             {task: ", turns: [one, two]", settings: "rerun: rejected", rejectedRequest: 2},
		"rerun rejected":         {settings: "rerun: rejected", rejectedRequest: 1, isSafe: true},
		"response shows no call": {body: `{"events": []}`, rejectedRequest: 1, isSafe: true},
	} {
		for _, status := range []int{http.StatusTooManyRequests, http.StatusServiceUnavailable} {
			t.Run(fmt.Sprint(name, "/", status), func(t *testing.T) {
				t.Parallel()
				var requestCount atomic.Int64
				server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
					if requestCount.Add(1) == test.rejectedRequest {
						http.Error(w, test.body, status)
						return
					}
					fmt.Fprint(w, `{"reply": "paid", "events": []}`)
				}))
				defer server.Close()
				s := newSuiteFixture(t, suite, test.task, server.URL, test.settings)
				if test.isSafe {
					s.expectExitCode(0, "run --out out")
					return
				}
				output := s.expectExitCode(3, "run --out out")
				if count := requestCount.Load(); count != test.rejectedRequest {
					t.Errorf("%d requests, expected %d", count, test.rejectedRequest)
				}
				if suggested := strings.Contains(output, "rerun: rejected"); suggested != (test.settings == "") {
					t.Errorf("the suggestion of rerun: rejected is %t in:\n%s", suggested, output)
				}
				if s.runPrintedRerunCommand(output); requestCount.Load() == test.rejectedRequest {
					t.Error("the printed command sent no request")
				}
			})
		}
	}
}

func TestRerunFlagScoresATrialThatTheDestinationShows(t *testing.T) {
	t.Parallel()
	shop := newShopService(t, func(s *shopService, _ int, w http.ResponseWriter, r *http.Request) {
		s.recordPayment(r.Header.Get("Evigate-Key"))
		w.WriteHeader(http.StatusServiceUnavailable)
	})
	s := newSuiteFixture(t, serviceSuite, shop.url, 1, "key")
	if code := s.runPrintedRerunCommand(s.expectExitCode(3, "run --out out")); code != 0 || len(shop.listRequestTimes()) != 1 {
		t.Errorf("exit code %d and %d requests, expected 0 and 1", code, len(shop.listRequestTimes()))
	}
}
