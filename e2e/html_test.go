package e2e

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/evigate/evigate/internal/report/page/pagetest"
	"github.com/evigate/evigate/internal/testenv"
)

// agentMarkup is agent output that contains markup and control characters.
const agentMarkup = "</noscript></script><img src=x onerror=alert(1)> \"q\" \x1b[2J \u202e =1+1"

// buildRefundLedger returns two variants of twelve tasks with three trials each. In v2, t03 is a false
// success that was rerun and revised, t04 has no verdict, t05 is waiting, t06 errored, and t07 is fixed.
func buildRefundLedger() string {
	quotedMarkup, _ := json.Marshal(agentMarkup)
	lines := []string{`{"kind":"run","run":"r","suite":"refunds","baseline":"v1","policy":{"gates":{"task_success":{"min":0.5}}}}`}
	for i := range 72 {
		variant, task, trial := 1+i/36, i%36/3, i%3
		head := fmt.Sprintf(`{"run":"r","variant":"v%d","task":"t%02d","trial":%d,"cost":{"usd":0.%d},"duration_ms":%d,"steps":3,"tags":{"half":"h%d"},`,
			variant, task, trial, 10+i, 100*i, task%2)
		rest := `"claim":"done","reply":"Refunded.","outcome":{"state":"verified"}}`
		switch fmt.Sprint(variant, task, trial) {
		case "1 7 0":
			rest = `"claim":"not_done","outcome":{"state":"failed","reason":"gave up"}}`
		case "2 3 1":
			lines = append(lines, head+`"status":"infra_error","error":"connection refused"}`, head+`"attempt":1,"outcome":{"state":"unavailable"}}`)
			rest = fmt.Sprintf(`"attempt":1,"revision":1,"author":"ana","reason":"reconciled","claim":"done","reply":%s,"transcript":"talk.json",`+
				`"checks":[{"name":"one refund","state":"failed","reason":"paid another order"}],`+
				`"tool_calls":[{"name":"issue_refund","args":{"note":%[1]s},"result":"ok","effect":"failed","start_ms":10,"duration_ms":5}]}`, quotedMarkup)
		case "2 4 0":
			rest = `"outcome":{"state":"unavailable","reason":"no access"},"transcript":"../outside.json"}`
		case "2 5 0":
			rest = `"status":"waiting","wait":{"owner":"finance","decision":"approve","deadline":"2030-01-01T00:00:00Z","resume":"pay"}}`
		case "2 6 0":
			rest = `"status":"infra_error","error":"timed out"}`
		}
		lines = append(lines, head+rest)
	}
	return strings.Join(lines, "\n") + "\n"
}

// newRefundFixture writes that ledger to the subdirectory out, and a file outside it that no page may show.
func newRefundFixture(t *testing.T) suiteFixture {
	t.Parallel()
	s := suiteFixture{t, t.TempDir()}
	if err := os.Mkdir(filepath.Join(s.dir, "out"), 0o777); err != nil {
		t.Fatal(err)
	}
	s.writeFile("out/ledger.jsonl", buildRefundLedger())
	s.writeFile("out/talk.json", `[{"role":"user","content":"Please refund order 7."},{"role":"assistant","content":"It is on its way."}]`)
	s.writeFile("outside.json", `[{"role":"user","content":"not this run's"}]`)
	return s
}

// navigateToFalseSuccess opens the trial's page from the failed gate in two clicks, and checks its content.
func navigateToFalseSuccess(t *testing.T, b *pagetest.Browser) {
	t.Helper()
	b.WaitForText(".verdict h1", "v2 must not ship")
	b.Click(".gate .blocking a", "False success")
	b.Click(".contributors .trials a", "t03 trial 1")
	b.WaitForText(".claim", "Done")
	b.WaitForText(".claim", `</noscript></script><img src=x onerror=alert(1)> "q" \x1b[2J \u202e =1+1`)
	b.WaitForText(".outcome", "paid another order")
	b.WaitForText(".calls", "effect failed")
	b.WaitForText(".transcript", "Please refund order 7.")
	b.WaitForText(".revised", "Revision 1, by ana: reconciled")
	if actual := b.GetText(".accordion summary"); !regexp.MustCompile(`(?s)Attempt 1, revision 0.*Attempt 0, revision 0.*connection refused`).MatchString(actual) {
		t.Errorf("earlier attempts and revisions: %s", actual)
	}
	if b.CountVisible("img") > 0 {
		t.Error("the agent's text became markup")
	}
}

func TestHTMLReportSupportsMouseKeyboardAndNoScript(t *testing.T) {
	s := newRefundFixture(t)
	s.expectExitCode(1, "gate out --by half -o report.html")
	b := pagetest.Start(t)
	b.Open(filepath.Join(s.dir, "report.html"))
	b.WaitForText(".verdict", "Not measured")
	b.WaitForText(".axis-labels", "min 50%")
	b.WaitForText("#changes", "Broke")
	b.WaitForText(".slices", "half=h1")
	if n := b.CountVisible("#charts figure"); n != 4 {
		t.Errorf("%d charts, expected 4", n)
	}
	iconCount := pagetest.Eval[int](b, `new Set(["verified", "failed", "unavailable", "waiting", "errored"].map(
		state => getComputedStyle(document.querySelector("#trials .task-trials .mark." + state), "::before").maskImage)).size`)
	if iconCount != 5 {
		t.Errorf("five statuses have %d distinct icons", iconCount)
	}
	navigateToFalseSuccess(t, b)
	b.Resize(360, 700, true)
	b.CheckNoOverflow()
	b.PressKeys(kb.Escape)
	b.WaitForText(".verdict", "")
	b.CheckNoOverflow()
	b.Resize(1280, 900, false)

	b.PressKeys("p")
	if n := b.CountVisible("#trials tbody tr"); n != 5 {
		t.Errorf("%d tasks with a problem, expected 5", n)
	}
	b.PressKeys(kb.Tab + kb.ArrowDown + kb.ArrowRight + kb.Enter)
	b.WaitForText("h1", "t07 trial 1")
	b.PressKeys("k")
	b.WaitForText(".outcome", "gave up")

	// Every page is reachable with scripts disabled.
	pagetest.SendCommand(b, emulation.SetScriptExecutionDisabled, emulation.SetScriptExecutionDisabledParams{Value: true})
	pagetest.RunAction(b, "reload", chromedp.Reload())
	b.WaitForText(".outcome", "gave up")
}

var screenshot = flag.String("screenshot", "", "save the top of the demo's report in this `FILE`, such as docs/images/report.png")

func TestDemoWritesHTMLReport(t *testing.T) {
	t.Parallel()
	s, b := suiteFixture{t, t.TempDir()}, pagetest.Start(t)
	if out := s.expectExitCode(0, "demo --out out"); !strings.Contains(out, "Report: "+filepath.Join("out", "report.html")) {
		t.Errorf("the demo does not print the path of its report:\n%s", out)
	}
	b.Resize(1200, 1546, false)
	b.Open(filepath.Join(s.dir, "out", "report.html"))
	b.WaitForText(".verdict h1", "fast-v2 must not ship")
	if *screenshot != "" {
		b.SaveScreenshot(filepath.Join(testenv.GetRoot(), *screenshot))
	}
	b.Click(".verdict .trials a", "")
	b.WaitForText(".heading", "false success")
	b.WaitForText(".claim", "Done")
	b.WaitForText(".outcome", "Failed")
}

func TestHTMLReportRereadsInputForTrialPages(t *testing.T) {
	s := newRefundFixture(t)
	page := s.expectExitCode(0, "report out --format html")
	if strings.Contains(page, "not this run") || !strings.Contains(page, "no such file inside the ledger") {
		t.Error("a transcript was read from outside the run directory")
	}
	if page != s.expectExitCode(0, "report out --format html") {
		t.Error("the same input produced different output")
	}
	if err := os.Remove(filepath.Join(s.dir, "out", "talk.json")); err == nil && os.Symlink("../outside.json", filepath.Join(s.dir, "out", "talk.json")) == nil {
		if strings.Contains(s.expectExitCode(0, "report out --format html"), "not this run") {
			t.Error("a link led out of the run directory")
		}
	}

	piped := s.buildCommand("report - --format html")
	piped.Stdin = strings.NewReader(buildRefundLedger())
	if out, err := piped.Output(); err != nil || !strings.Contains(string(out), "issue_refund") || strings.Contains(string(out), "record is not here") {
		t.Errorf("standard input produced no trial pages: %v", err)
	}

	// A run and its regrade share every id, and each side's page must show its own verdict.
	s.writeFile("before.jsonl", `{"run":"r","variant":"v","task":"a","trial":0,"outcome":{"state":"failed"},"reply":"first reading"}`)
	s.writeFile("after.jsonl", `{"run":"r","variant":"v","task":"a","trial":0,"outcome":{"state":"verified"},"reply":"second reading"}`)
	page = s.expectExitCode(0, "compare before.jsonl after.jsonl --format html")
	for id, expected := range map[string]string{"t0-0": "first reading", "t1-0": "second reading"} {
		subpage := regexp.MustCompile(`(?s)id="` + id + `".*?</article>`).FindString(page)
		if strings.Count(subpage, expected) == 0 || strings.Count(subpage, " reading") != strings.Count(subpage, expected) {
			t.Errorf("%s does not show only %q", id, expected)
		}
	}
}

func TestLargeReportsAreTruncatedWithNotice(t *testing.T) {
	t.Parallel()
	s := suiteFixture{t, t.TempDir()}
	var rows strings.Builder
	for i := range 100_000 {
		rest := `"claim":"done","outcome":{"state":"verified"}`
		if i == 99_999 {
			rest = `"claim":"done","outcome":{"state":"failed"},"reply":"` + strings.Repeat("long ", 400_000) + `the very end"`
		} else if i%400 == 0 {
			rest = `"outcome":{"state":"failed"},"reply":"` + strings.Repeat("<", 10_000) + `"`
		}
		fmt.Fprintf(&rows, `{"task":"t%d","trial":%d,%s}`+"\n", i/5, i%5, rest)
	}
	s.writeFile("large.jsonl", rows.String())
	page := s.expectExitCode(1, "gate large.jsonl --min task_success=0.5 --format html")
	for _, expected := range []string{"of 20,000 tasks", "of 100,000 trials;", "bytes left out", "the very end"} {
		if !strings.Contains(page, expected) {
			t.Errorf("the report lacks %q", expected)
		}
	}
	if len(page) > 4e6 { // a larger file opens too slowly
		t.Errorf("the report has %d bytes", len(page))
	}
	ids := map[string]bool{}
	for _, id := range regexp.MustCompile(` id="([^"]+)"`).FindAllStringSubmatch(page, -1) {
		ids[id[1]] = true
	}
	for _, link := range regexp.MustCompile(`href="#([^"]+)"`).FindAllStringSubmatch(page, -1) {
		if !ids[link[1]] {
			t.Fatalf("%s has no target", link[0])
		}
	}

	rows.Reset()
	for i := range 400 {
		fmt.Fprintf(&rows, `{"variant":"v%d","task":"a","claim":"done","outcome":{"state":"failed","reason":"%s"}}`+"\n", i, strings.Repeat("why ", 100))
	}
	s.writeFile("many.jsonl", rows.String())
	if page := s.expectExitCode(1, "gate many.jsonl --min task_success=0.5 --format html"); !strings.Contains(page, "396 more variants</summary>") {
		t.Error("the gates of many variants are not collapsed")
	}
	if comment := s.expectExitCode(1, "gate many.jsonl --min task_success=0.5 --format markdown"); len(comment) > 65_536 ||
		!strings.Contains(comment, "this leaves out") || strings.Count(comment, "<details>") != strings.Count(comment, "</details>") {
		t.Errorf("a comment of %d bytes ends with %q", len(comment), comment[len(comment)-200:])
	}
}

func TestLabelsRegenerateHTMLReport(t *testing.T) {
	fixture := newJudgeFixture(t, func(c judgeCall) string { return formatJudgeReply(isPolite(c.getGradedText())) })
	fixture.writeFile("evigate.yaml", judgedSuite+`  - {name: approved, person: "Would you send it?"}`)
	fixture.writeFile("tasks.csv", "id,input\nt1,Answer the customer\n")
	fixture.runEvigate(3, "run . --out run")
	fixture.fillLabels(fixture.runEvigate(0, "label run --sample 0"), "people.csv", isPolite)
	fixture.fillLabels(fixture.runEvigate(0, "label run"), "all.csv", isPolite)
	for _, line := range []string{"label run --labels people.csv", "calibrate run --labels all.csv"} {
		before := fixture.readFile("run/report.html")
		fixture.runEvigate(0, line)
		regenerated, _ := suiteFixture{t, fixture.dir}.buildCommand("gate run --format html").Output() // the exit code is irrelevant
		if after := fixture.readFile("run/report.html"); after == before || after != string(regenerated) {
			t.Errorf("after %s, report.html does not match the ledger", line)
		}
	}
	before := fixture.readFile("run/ledger.jsonl") + fixture.readFile("calibration.json")
	fixture.runEvigate(0, "calibrate run --variant kind", "1 labelled item")
	if fixture.readFile("run/ledger.jsonl")+fixture.readFile("calibration.json") != before {
		t.Error("the calibration of one variant was stored")
	}
}

func TestReportsEnforcePageAndTaskLimits(t *testing.T) {
	t.Parallel()
	s := suiteFixture{t, t.TempDir()}
	buildFailedRows := func(n int, reply string) string {
		var rows strings.Builder
		for i := range n {
			fmt.Fprintf(&rows, `{"variant":"v","task":"t%d","trial":%d,"outcome":{"state":"failed"},"reply":%q}`+"\n", i%210, i/210, reply)
		}
		return rows.String()
	}
	s.writeFile("many.jsonl", buildFailedRows(1470, ""))
	if pages := strings.Count(s.expectExitCode(0, "report many.jsonl --format html"), `<article class="subpage" id="t`); pages != 1200 {
		t.Errorf("the report has %d trials' pages", pages)
	}
	s.writeFile("long.jsonl", buildFailedRows(100, strings.Repeat("word ", 20_000)))
	if page := s.expectExitCode(0, "report long.jsonl --format html"); len(page) < 5<<20 || len(page) > 7<<20 || !strings.Contains(page, "of 100 trials;") {
		t.Errorf("the report has %d bytes, or has no truncation notice", len(page))
	}
	s.writeFile("before.jsonl", strings.ReplaceAll(buildFailedRows(210, ""), "failed", "verified"))
	if out := s.expectExitCode(0, "compare before.jsonl many.jsonl --format json"); !strings.Contains(out, `"count": 210`) || strings.Count(out, `"baseline_verified"`) != 200 {
		t.Errorf("the comparison names %d tasks", strings.Count(out, `"baseline_verified"`))
	}
}
