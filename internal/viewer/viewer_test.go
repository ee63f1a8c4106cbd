package viewer

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jba/templatecheck"

	"github.com/evigate/evigate/internal/app/analysis"
	"github.com/evigate/evigate/internal/explore"
	"github.com/evigate/evigate/ledger"
)

// Templates access Go names by reflection, so the compiler does not detect a renamed field. This test
// checks every branch, including those that no fixture executes.
func TestTemplatesMatchTheirDataTypes(t *testing.T) {
	for name, data := range map[string]any{
		"run-error": &snapshot{}, "progress": &snapshot{}, "runs": []*runGroup{}, "trials": trialListPage{}, "compare": &comparisonPage{}, "queue": labelPage{},
	} {
		if err := templatecheck.CheckHTML(getTemplates().Lookup(name), data); err != nil {
			t.Errorf("template %q: %v", name, err)
		}
	}
}

// newTestServer serves one run directory for each entry of ledgers.
func newTestServer(t *testing.T, ledgers map[string]string) (server *Server, root string) {
	t.Helper()
	root = t.TempDir()
	for name, lines := range ledgers {
		writeLedger(t, filepath.Join(root, name), lines)
	}
	server, err := New(t.Context(), Options{Request: analysis.Request{Paths: []string{root}}, Labeller: "ana"})
	if err != nil {
		t.Fatal(err)
	}
	return server, root
}

func writeLedger(t *testing.T, directory, lines string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(directory, 0o777), os.WriteFile(filepath.Join(directory, ledger.FileName), []byte(lines), 0o666)); err != nil {
		t.Fatal(err)
	}
}

func sendRequest(server *Server, method, path string) (status int, body string) {
	recorder := httptest.NewRecorder()
	server.NewHandler().ServeHTTP(recorder, httptest.NewRequest(method, "http://127.0.0.1"+path, nil))
	return recorder.Code, recorder.Body.String()
}

func TestEveryPageRenders(t *testing.T) {
	refunds, err := os.ReadFile("../report/testdata/refunds.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	server, root := newTestServer(t, map[string]string{
		"today": string(refunds), "invalid": "{\n}\n", "empty": `{"kind":"run","run":"r"}` + "\n",
		"live": `{"kind":"run","run":"n","suite":"refunds"}` + "\n" + `{"run":"n","variant":"v2","task":"t03","trial":0,"planned":2,"outcome":{"state":"verified"}}` + "\n",
	})
	getRunURL := func(name string) string { return server.newRun(filepath.Join(root, name), false).BuildOverviewURL() }
	today := getRunURL("today")
	_, searchPage := sendRequest(server, http.MethodGet, today+"/trials?q=ISSUE_refund")
	for _, c := range []struct {
		method, path   string
		expectedStatus int
		expectedText   string
	}{
		{"GET", "/", 200, `aria-label="Task success by run"`},
		{"GET", "/", 200, "No trial has started yet."},
		{"GET", today, 200, "<h1>v2 must not ship</h1>"},
		{"GET", getRunURL("live"), 200, "1 of 2 trials started"},
		{"GET", getRunURL("empty"), 200, "<h1>No trial has started yet</h1>"},
		{"GET", getRunURL("invalid"), 200, "<h1>This run cannot be read</h1>"},
		{"GET", today + "/metric?id=false_success", 200, "paid another order"},
		{"GET", today + "/trials", 200, "1–24 of 24"},
		{"GET", today + "/trials?show=problems&variant=v2", 200, "<h1>3 trials</h1>"},
		{"GET", today + regexp.MustCompile(`/trials/\w+`).FindString(searchPage), 200, "Revision 1, by ana: reconciled"},
		{"GET", today + "/label", 200, "There is nothing to label"},
		{"GET", "/compare", 200, "was: gave up"},
		{"POST", today + "/label", 400, "The label is not saved"},
		{"GET", today + "/trials/0", 404, "There is no such trial"},
		{"GET", today + "/metric?id=x", 404, "There is no such metric"},
		{"GET", "/compare?baseline=x", 404, "There is no such variant"},
		{"GET", "/runs/x", 404, "There is no such run"},
	} {
		if status, body := sendRequest(server, c.method, c.path); status != c.expectedStatus || !strings.Contains(body, c.expectedText) {
			_, mainElement, _ := strings.Cut(body, "<main")
			t.Errorf("%s %s: expected status %d and %q, got %d:\n%.1000s", c.method, c.path, c.expectedStatus, c.expectedText, status, cmp.Or(mainElement, body))
		}
	}
}

func TestSnapshotIsReloadedOnlyAfterLedgerChanges(t *testing.T) {
	const line = `{"task":"%s","outcome":{"state":"verified"}}` + "\n"
	server, root := newTestServer(t, map[string]string{"run": fmt.Sprintf(line, "a")})
	r := server.listSnapshots()[0].run
	first := r.getSnapshot()
	if r.getSnapshot() != first {
		t.Error("an unchanged run was reloaded")
	}
	writeLedger(t, filepath.Join(root, "run"), fmt.Sprintf(line+line, "a", "b"))
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if snap := r.getSnapshot(); snap.Err == nil && snap.Pages.TrialCount == 2 {
			return
		}
	}
	t.Error("the changed run was not reloaded")
}

func TestFindMatchesReturnsPrefixOfFullSort(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var lines strings.Builder
	const trialCount = 300
	for i := range trialCount {
		fmt.Fprintf(&lines, `{"variant":"v%d","task":"t%d","steps":%d,"outcome":{"state":"verified"}}`+"\n", i%2, i/6, random.IntN(20))
	}
	server, _ := newTestServer(t, map[string]string{"run": lines.String()})
	variants := server.listSnapshots()[0].Pages.Variants
	for _, order := range sortOrders {
		query := trialQuery{filter: func(*explore.Entry) bool { return true }, getSortKey: order.value, limit: trialCount}
		sorted, _ := query.findMatches(variants)
		for _, limit := range []int{1, 7, 100} {
			query.limit = limit
			if matches, total := query.findMatches(variants); total != trialCount || !slices.Equal(matches, sorted[:limit]) {
				t.Errorf("order %q with limit %d: total is %d, or the matches are not the first of the full sort", order.key, limit, total)
			}
		}
	}
}
