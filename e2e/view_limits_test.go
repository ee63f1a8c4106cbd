package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestViewerEnforcesDepthPageAndSizeLimits(t *testing.T) {
	t.Parallel()
	s := suiteFixture{t, t.TempDir()}
	const deepest, tooDeep = "a/b/c/d", "a/b/c/e/f"
	for _, dir := range []string{deepest, tooDeep} {
		if err := os.MkdirAll(filepath.Join(s.dir, dir), 0o777); err != nil {
			t.Fatal(err)
		}
	}
	var rows strings.Builder
	rows.WriteString(`{"kind":"run","run":"r"}` + "\n")
	fmt.Fprintf(&rows, `{"task":"long","transcript":"talk.json","reply":"early %s late"}`+"\n", strings.Repeat(".", 1000))
	for i := range 10_100 {
		fmt.Fprintf(&rows, `{"task":"t%d","outcome":{"state":"verified"}}`+"\n", i)
	}
	s.writeFile(deepest+"/ledger.jsonl", rows.String())
	s.writeFile(tooDeep+"/ledger.jsonl", `{"task":"t"}`)
	s.writeFile(deepest+"/talk.json", "")
	if err := os.Truncate(filepath.Join(s.dir, deepest, "talk.json"), 1<<40); err != nil { // a sparse file, too large to read
		t.Fatal(err)
	}

	address, _ := startViewer(t, s.dir, ".")
	if !strings.Contains(address, "/runs/") {
		t.Fatalf("%s is not the page of the only run", address)
	}
	searchPage := fetchPage(t, address+"/trials?q=early")
	for path, expected := range map[string]string{
		"/trials?page=102": "9,901–10,000 of 10,101",
		"/trials?q=late":   "0 trials",
		regexp.MustCompile(`/trials/\w+`).FindString(searchPage): "larger than 64 MiB",
	} {
		if !strings.Contains(fetchPage(t, address+path), expected) {
			t.Errorf("%s lacks %q", path, expected)
		}
	}
	response, err := http.PostForm(address+"/label", url.Values{"note": {strings.Repeat("n", 64<<10)}})
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if page, _ := io.ReadAll(response.Body); !strings.Contains(string(page), "over 64 KiB") {
		t.Errorf("status for an oversized note: %s", response.Status)
	}
}

func init() { registerConcurrencyTests(TestViewerEnforcesDepthPageAndSizeLimits) }
