package e2e

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/judge/label"
	"github.com/evigate/evigate/internal/testenv"
	"github.com/evigate/evigate/ledger"
)

const judgeKey = "open-sesame-12345"

// judgeFixture is a directory with a suite, and a mock model server.
type judgeFixture struct {
	*testing.T
	dir   string
	url   string
	env   []string
	calls atomic.Int64
	// served is added to the model's name in each reply.
	served atomic.Value
}

// judgeCall is a request to the scripted model, in either API.
type judgeCall struct{ Model, System, User string }

// getGradedText returns the text that was sent to the judge.
func (c judgeCall) getGradedText() string {
	var data struct{ Work string }
	_ = json.Unmarshal([]byte(c.User), &data)
	return data.Work
}

func formatJudgeReply(yes bool) string {
	return fmt.Sprintf(`{"reason": "I read it.", "verdict": %q}`, map[bool]string{true: "yes", false: "no"}[yes])
}

// newJudgeFixture serves the script's replies. An empty one is an HTTP 400 that echoes the key.
func newJudgeFixture(t *testing.T, script func(judgeCall) string) *judgeFixture {
	t.Parallel()
	testenv.RequireProgram(t, "sh")
	fixture := &judgeFixture{T: t, dir: t.TempDir()}
	fixture.served.Store("")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fixture.calls.Add(1)
		var body struct {
			Model    string
			System   []struct{ Text string }
			Messages []struct{ Content any }
		}
		if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
			t.Error(err)
			return
		}
		call := judgeCall{Model: body.Model}
		responseFormat := `{"model":%q,"choices":[{"finish_reason":"stop","message":{"content":%s}}],"usage":{"prompt_tokens":100,"completion_tokens":10}}`
		if r.URL.Path == "/v1/messages" {
			call.System, call.User = body.System[0].Text, body.Messages[0].Content.([]any)[0].(map[string]any)["text"].(string)
			responseFormat = `{"model":%q,"stop_reason":"end_turn","content":[{"type":"text","text":%s}],"usage":{"input_tokens":100,"output_tokens":10}}`
		} else {
			call.System, call.User = body.Messages[0].Content.(string), body.Messages[1].Content.(string)
		}
		reply := script(call)
		if reply == "" {
			http.Error(w, "refused "+r.Header.Get("Authorization"), http.StatusBadRequest)
			return
		}
		text, _ := json.Marshal(reply)
		fmt.Fprintf(w, responseFormat, body.Model+fixture.served.Load().(string), text)
	}))
	t.Cleanup(server.Close)
	fixture.url = server.URL
	return fixture
}

func (l *judgeFixture) writeFile(name, content string) {
	if err := os.WriteFile(filepath.Join(l.dir, name), []byte(content), 0o666); err != nil {
		l.Fatal(err)
	}
}

func (l *judgeFixture) readFile(name string) string {
	content, err := os.ReadFile(filepath.Join(l.dir, name))
	if err != nil {
		l.Fatal(err)
	}
	return string(content)
}

// runEvigate runs a command line, requires its exit code, and requires each pattern in what it prints.
func (l *judgeFixture) runEvigate(code int, line string, patterns ...string) string {
	l.Helper()
	cmd := exec.CommandContext(l.Context(), "evigate", strings.Fields(line)...)
	var stdout, stderr bytes.Buffer
	cmd.Dir, cmd.Stdout, cmd.Stderr = l.dir, &stdout, &stderr
	cmd.Env = append(os.Environ(), "JUDGE_URL="+l.url, "GRADER="+judgeKey, "GORACE=atexit_sleep_ms=0")
	cmd.Env = append(cmd.Env, l.env...)
	_ = cmd.Run() // the exit code is checked below
	all := stdout.String() + stderr.String()
	if actual := cmd.ProcessState.ExitCode(); actual != code {
		l.Fatalf("evigate %s: exit %d, expected %d\n%s", line, actual, code, all)
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(strings.Join(strings.Fields(all), " ")) {
			l.Fatalf("evigate %s: no %q in\n%s", line, pattern, all)
		}
	}
	return stdout.String()
}

// loadTrials returns the current result of each trial of run, by variant and task.
func (l *judgeFixture) loadTrials(run string) map[string]*evidence.Record {
	stored, err := ledger.Load(filepath.Join(l.dir, run, ledger.FileName))
	if err != nil {
		l.Fatal(err)
	}
	trials := map[string]*evidence.Record{}
	for _, r := range label.ListTrialResults(stored.Records) {
		trials[r.Variant+"/"+r.Task] = r
	}
	return trials
}

// fillLabels labels a sample by a rule over each text, and saves it as a German spreadsheet would.
func (l *judgeFixture) fillLabels(sample, name string, good func(text string) bool) (rows int) {
	table, err := csv.NewReader(strings.NewReader(sample)).ReadAll()
	if err != nil {
		l.Fatal(err)
	}
	for _, row := range table[1:] {
		row[2] = map[bool]string{true: "Yes", false: "NO"}[good(row[len(row)-1])]
	}
	b := bytes.NewBufferString("\uFEFF")
	w := csv.NewWriter(b)
	w.Comma, w.UseCRLF = ';', true
	if err := w.WriteAll(table); err != nil {
		l.Fatal(err)
	}
	l.writeFile(name, b.String())
	return len(table) - 1
}
