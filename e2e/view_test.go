package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"

	"github.com/evigate/evigate/internal/report/page/pagetest"
)

// startViewer returns the URL that the viewer prints, and a function that kills its process.
func startViewer(t *testing.T, dir string, args ...string) (address string, kill func()) {
	t.Helper()
	cmd := exec.Command("evigate", append([]string{"view", "--listen", "127.0.0.1:0"}, args...)...)
	var stderr strings.Builder
	cmd.Dir, cmd.Stderr = dir, &stderr
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	kill = func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
	t.Cleanup(kill)
	if address, err = bufio.NewReader(stdout).ReadString('\n'); err != nil {
		kill()
		t.Fatalf("the viewer printed no address: %s", &stderr)
	}
	return strings.TrimSpace(address), kill
}

func TestViewerBrowsesSearchesAndFollowsLiveRuns(t *testing.T) {
	s := newRefundFixture(t)
	b := pagetest.Start(t)
	address, _ := startViewer(t, s.dir, ".")
	b.Open(address)
	navigateToFalseSuccess(t, b)

	b.Click("nav a", "Trials")
	b.WaitForText("h1", "72 trials")
	b.PressKeys("/" + kb.Backspace + "ISSUE_refund another" + kb.Enter) // the driver types the key even if the page prevents it
	b.WaitForText(".trial-table", "t03 trial 1")
	b.WaitForText("h1", "1 trial")
	b.Open(address + "/trials?show=problems&variant=v2&sort=cost")
	if actual := b.GetText(".trial-table tbody a"); actual != "t03 trial 1\nt06 trial 0\nt05 trial 0\nt04 trial 0" {
		t.Errorf("v2's problems by cost:\n%s", actual)
	}
	b.Resize(360, 700, false)
	b.CheckNoOverflow()

	b.Click("nav a", "Compare")
	b.WaitForText(".comparison", "v2 (out) against v1 (out)")
	if actual := b.GetText(".task-changes tbody th"); actual != "t03\nt07" {
		t.Errorf("the tasks that moved: %s", actual)
	}
	b.CheckNoOverflow()
	b.Resize(1280, 900, false)
	b.Click(".task-changes .mark.failed", "")
	b.WaitForText(".outcome", "paid another order")

	// A second run starts, goes on and ends while the viewer is open.
	b.Click("nav a", "Runs")
	b.WaitForText(".runs", "out")
	if err := os.Mkdir(filepath.Join(s.dir, "today"), 0o777); err != nil {
		t.Fatal(err)
	}
	formatTrial := func(task string) string {
		return `{"run":"n","variant":"v2","task":"` + task + `","trial":0,"planned":2,"outcome":{"state":"verified"}}` + "\n"
	}
	started := `{"kind":"run","run":"n","suite":"refunds","started_at":"2099-01-01T00:00:00Z","policy":{"gates":{"task_success":{"min":1,"on":"value"}}}}` + "\n" + formatTrial("t03")
	s.writeFile("today/ledger.jsonl", started)
	b.WaitForText(".trends", "Task success")
	b.Click(".runs a", "today")
	b.WaitForText(".live", "1 of 2 trials")
	s.writeFile("today/ledger.jsonl", started+formatTrial("t04"))
	b.WaitForText(".verdict h1", "allows v2 to ship")
	b.Click("nav a", "Compare")
	b.WaitForText(".comparison", "v2 (today) against v2 (out)")
	b.WaitForText(".task-changes", "+33.3 pt")
}

// fetchPage returns the body of the page at address.
func fetchPage(t *testing.T, address string) string {
	t.Helper()
	response, err := http.Get(address)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	page, _ := io.ReadAll(response.Body) // a truncated page fails the caller's check
	return string(page)
}

func TestViewerReloadsPolicyAndShowsBaselineTrials(t *testing.T) {
	t.Parallel()
	s := suiteFixture{t, t.TempDir()}
	s.writeFile("earlier.jsonl", `{"variant":"v","task":"t","trial":0,"reply":"said before","outcome":{"state":"failed"}}`)
	s.writeFile("today.jsonl", `{"variant":"v","task":"t","trial":0,"outcome":{"state":"verified"},"cost":{"usd":2}}`)
	s.writeFile("policy.yaml", "gates: {task_success: {min: 0.5, on: value}}")
	address, _ := startViewer(t, s.dir, "today.jsonl", "--policy", "policy.yaml", "--baseline", "earlier.jsonl", "--interval", "wilson")
	if page := fetchPage(t, address); !strings.Contains(page, "allows v to ship") || !strings.Contains(page, "20.7–100%") {
		t.Error("the report lacks the pass, or Wilson's interval")
	}
	trials := regexp.MustCompile(`/trials/\w+`).FindAllString(fetchPage(t, address+"/trials?variant=v+(baseline)"), -1)
	if len(trials) != 1 || !strings.Contains(fetchPage(t, address+trials[0]), "said before") {
		t.Errorf("the baseline's trial has no page of its own: %v", trials)
	}

	s.writeFile("policy.yaml", "gates: {cost_per_success: {max: 1, on: value}}")
	for deadline := time.Now().Add(time.Minute); !strings.Contains(fetchPage(t, address), "v must not ship"); {
		if time.Now().After(deadline) {
			t.Fatal("the viewer did not reload the policy")
		}
	}
}

func TestViewerLabelsAreUsedByCalibrate(t *testing.T) {
	fixture := newJudgeFixture(t, func(c judgeCall) string { return formatJudgeReply(isPolite(c.getGradedText())) })
	b := pagetest.Start(t)
	fixture.writeFile("evigate.yaml", judgedSuite+`  - {name: approved, person: "Would you send it?"}`)
	fixture.writeFile("tasks.csv", "id,input\nt1,Answer the customer\n")
	fixture.runEvigate(3, "run . --out run")
	address, kill := startViewer(t, fixture.dir, "run", "--labeller", "ana")
	b.Open(address)
	b.Click("nav a", "Label")
	for labelledCount, question := range []string{"Would you send it?", "Would you send it?", "Is it polite?", "Is it polite?"} {
		b.WaitForText(".pager", fmt.Sprint(labelledCount, " of 4 labelled"))
		b.WaitForText("h1", question)
		for _, hiddenText := range []string{"kind", "rude", "I read it", "verified"} {
			if strings.Contains(pagetest.Eval[string](b, "document.title + document.body.innerHTML"), hiddenText) {
				t.Errorf("the queue shows %q", hiddenText)
			}
		}
		answer := map[bool]string{true: "y", false: "n"}[isPolite(b.GetText(".subject .card"))]
		if labelledCount == 3 { // submit a wrong answer, then correct it
			b.PressKeys(map[string]string{"y": "n", "n": "y"}[answer])
			b.WaitForText("h1", "Everything is labelled")
			b.PressKeys("u")
			b.WaitForText(".own-label", "You said")
			b.PressKeys("/yes and no" + kb.Escape)
		}
		b.PressKeys(answer)
	}
	b.WaitForText("h1", "Everything is labelled")
	b.WaitForText(".saved", "Saved")
	b.PressKeys("u")
	b.WaitForText("textarea", "yes and no")
	b.Open(address + "/trials?q=ana:+no")
	b.Click(".trial-table a", "t1")
	b.WaitForText(".revised", "by ana: labelled: approved")

	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		if page, _ := os.ReadFile(filepath.Join(fixture.dir, "run", "report.html")); strings.Count(string(page), "by ana: labelled: approved") == 2 {
			break
		} else if time.Now().After(deadline) {
			t.Fatal("the run's own report never showed the labels")
		}
	}

	kill()
	fixture.runEvigate(0, "calibrate run", "2 labelled items in 1 task, by ana", "agreement 100%")
}

func TestViewerRejectsInvalidArgumentsAndForeignRequests(t *testing.T) {
	s := newRefundFixture(t)
	for line, expected := range map[string]string{
		"view out --listen 0.0.0.0:0":         "not a loopback address",
		"view -":                              "cannot read a pipe",
		"view":                                "name a run directory or a log",
		"view nowhere --listen 127.0.0.1:0":   "nowhere",
		"view out --k 0 --listen 127.0.0.1:0": "use 1 or more",
	} {
		if actual := s.expectExitCode(2, line); !strings.Contains(actual, expected) {
			t.Errorf("%s: %s", line, actual)
		}
	}
	address, _ := startViewer(t, s.dir, "out")
	runURL, _ := url.Parse(address)
	for _, c := range []struct {
		method, path, host, origin string
		expected                   int
	}{
		{"GET", runURL.Path, "", "", 200},
		{"GET", runURL.Path + "/trials?page=99999&show=x&sort=x&task=x&q=%00", "", "", 200},
		{"GET", runURL.Path, "other.example", "", 403},
		{"GET", runURL.Path, "", "http://other.example", 403},
		{"POST", runURL.Path + "/label", "", "http://other.example", 403},
		{"POST", runURL.Path + "/label", "", "", 400},
		{"GET", "/outside.json", "", "", 404},
		{"GET", "/runs/..%2Foutside.json", "", "", 404},
		{"GET", runURL.Path + "/ledger.jsonl", "", "", 404},
		{"GET", runURL.Path + "/trials/0", "", "", 404},
		{"GET", runURL.Path + "/metric?id=x", "", "", 404},
		{"GET", "/compare?baseline=outside.json", "", "", 404},
	} {
		request, err := http.NewRequest(c.method, "http://"+runURL.Host+c.path, nil)
		if err != nil {
			t.Fatal(err)
		}
		request.Host = c.host
		if c.origin != "" {
			request.Header.Set("Origin", c.origin)
		}
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		body, _ := io.ReadAll(response.Body)
		response.Body.Close()
		if response.StatusCode != c.expected || strings.Contains(string(body), "not this run") {
			t.Errorf("%+v: got %d", c, response.StatusCode)
		}
	}
}

func init() {
	registerConcurrencyTests(TestViewerBrowsesSearchesAndFollowsLiveRuns, TestViewerReloadsPolicyAndShowsBaselineTrials, TestViewerLabelsAreUsedByCalibrate, TestViewerRejectsInvalidArgumentsAndForeignRequests)
}
