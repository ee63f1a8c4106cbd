package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/evigate/evigate/internal/production/alert"
	"github.com/evigate/evigate/internal/report/page/pagetest"
)

func TestServeLiveDemoInABrowser(t *testing.T) {
	t.Parallel()
	b, hook, dir := pagetest.Start(t), startWebhook(t, 0), t.TempDir()
	p := startListening(t, exec.Command("evigate", "demo", "--live", "--out", dir, "--webhook", hook.url))
	p.waitUntil(func() string {
		for _, name := range []string{"change:v1", "gate:v1:false_success", "missed:", "overdue:"} {
			if !slices.ContainsFunc(hook.listAlerts(), func(a alert.Alert) bool { return strings.HasPrefix(a.Name, name) }) {
				return fmt.Sprintf("no alert %s among %+v", name, hook.listAlerts())
			}
		}
		return ""
	})
	b.Open(p.url)
	b.WaitForText(`[data-agent=audit][data-state=failing]`, "chedule missed")
	b.Click("[data-agent] a", "audit")
	b.WaitForText(`#availability[data-state=failing]`, "schedule missed")
	b.WaitForText(`#outcome[data-state=incomplete]`, "No run has a verdict")
	b.WaitForText("#alerts", "schedule missed")

	b.Click("nav a", "refunds")
	b.WaitForText(`#outcome[data-state=failing]`, "has fallen below 95.0%")
	b.WaitForText(`#progress[data-state=failing]`, "a wait for Finance is overdue")
	b.WaitForText(`#memory[data-state=healthy]`, "reads and writes worked")
	b.WaitForText("#alerts", "has fallen below")
	b.WaitForText("#alerts", "overdue")
	b.WaitForText("#kinds", "The suite has no task for 1 of these")
	b.Resize(390, 800, true)
	b.CheckNoOverflow()
	b.Resize(1280, 900, false)

	b.Click("#kinds a", "a failed run")
	b.WaitForText("#trace", "7 spans")
	b.Click("button", "Add to the suite")
	b.WaitForText("[role=status]", "Added the task")
	tasks, _ := os.ReadFile(filepath.Join(dir, "live", "tasks.jsonl"))
	requireSubstrings(t, string(tasks), `"payment":"gift card"`)

	// A sender's text is escaped, in names too.
	const markup = `<img src=x onerror=alert(1)>/v1/logs`
	p.postRecords(fmt.Sprintf(`{"agent":%q,"task":%[1]q,"variant":%[1]q,"tags":{%[1]q:%[1]q},"claim":"done","outcome":{"state":"failed","reason":%[1]q}}`, markup))
	p.getHealth(markup)
	b.Open(p.url + alert.FormatAgentPath(markup))
	b.Click("#state a", "1 run")
	b.Click("td a", markup)
	b.WaitForText("h1", markup)
	if b.CountVisible("img") > 0 {
		t.Error("a name became markup")
	}
	if runtime.GOOS != "windows" {
		if err := p.cmd.Process.Signal(os.Interrupt); err != nil || p.cmd.Wait() != nil {
			t.Errorf("Ctrl-C did not end the demo with 0: %s", p.log)
		}
	}
}
