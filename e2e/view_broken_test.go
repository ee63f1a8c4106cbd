package e2e

import (
	"net/url"
	"path/filepath"
	"strings"
	"testing"
)

func TestViewerNamesBrokenTasks(t *testing.T) {
	rows := strings.Repeat("old,refund,pass\nnew,refund,fail\nold,search,pass\nnew,search,pass\n", 6)
	path := saved(t, "results.csv", "variant,task,outcome\n"+rows)
	address, _ := startViewer(t, filepath.Dir(path), path, "--baseline", "old")
	page, err := url.Parse(address)
	if err != nil {
		t.Fatal(err)
	}
	page.Path = "/compare"
	summary, _, _ := strings.Cut(fetchPage(t, page.String()), "Task by task")
	if expected := "Broken tasks (1): refund (6/6 → 0/6)"; !strings.Contains(summary, expected) {
		t.Errorf("the compare page lacks %q above its table:\n%s", expected, summary)
	}
}

func init() { registerConcurrencyTests(TestViewerNamesBrokenTasks) }
