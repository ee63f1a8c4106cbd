package e2e

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/testenv"
)

func TestSharedPostgresCreditsOnlyTheTrialThatWorked(t *testing.T) {
	t.Parallel()
	address, db := testenv.CreatePostgresDatabase(t)
	do := func(query string, args ...any) {
		if _, err := db.Exec(query, args...); err != nil {
			t.Error(err)
		}
	}
	do("create table refunds (task text, key text)")

	shop := newShopService(t, func(_ *shopService, _ int, _ http.ResponseWriter, r *http.Request) {
		var request struct {
			ID    string
			Trial int
		}
		if json.NewDecoder(r.Body).Decode(&request) == nil && request.Trial == 0 {
			do("insert into refunds values ($1, $2)", request.ID, r.Header.Get("Evigate-Key"))
		}
	})
	for _, c := range []struct {
		column, value string
		exit          int
		others        evidence.State
	}{{"task", "task.id", 3, evidence.Unavailable}, {"key", "key", 1, evidence.Failed}} {
		s := newSuiteFixture(t, `
tasks: [{id: a}]
trials: 5
variants: {a: {url: %q}}
checks: [{name: refunded, sql: {url: %q, query: "select 1 from refunds where %s = ?", args: [%s]}, expect: size(rows) > 0}]
gates: {task_success: {min: 0.8, on: value}, unscored_trials: {max: 5}}
`, shop.url, address, c.column, c.value)
		cmd := s.buildCommand("run --out out --jobs 5")
		out, _ := cmd.CombinedOutput()
		if cmd.ProcessState.ExitCode() != c.exit || strings.Contains(string(out), "one at a time") != (c.column == "task") {
			t.Errorf("by %s: %v\n%s", c.column, cmd.ProcessState, out)
		}
		for _, r := range s.readExecutions() {
			if expected := map[bool]evidence.State{true: evidence.Verified, false: c.others}[*r.Trial == 0]; r.State() != expected {
				t.Errorf("by %s: trial %d is %s", c.column, *r.Trial, r.State())
			}
		}
	}
}
