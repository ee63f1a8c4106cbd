package verify

import (
	"database/sql"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/suite"
	"github.com/evigate/evigate/internal/testenv"
	"github.com/evigate/evigate/internal/verify/source"
)

func TestTooManyFiles(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	t.Parallel()
	s := shopFixture{t, t.TempDir()}
	for i := range source.MaxFiles + 1 {
		first := filepath.Join(strconv.Itoa(i/1000), "first")
		if i%1000 == 0 {
			s.writeFile(first, "")
		} else { // a link is much quicker to make than a file
			requireNoError(t, os.Link(filepath.Join(s.dir, first), filepath.Join(s.dir, first+strconv.Itoa(i))))
		}
	}
	record := runTrial(t, compileGrading(t, `checks: [{files: ["**"], expect: size(files) > 0}]`), newTrial(s.dir, 0), func(*Execution, *evidence.Record) {})
	assertCheck(t, record.Checks[0], "unavailable: more than 200000 files")
}

func TestChecksInTheWorkspace(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	testenv.RequireProgram(t, "sh")
	const (
		query = `sql: {url: "sqlite:shop.db", query: "select amount from refunds where order_id = ?", args: [task.input.order]}, `
		whole = `sql: {url: "sqlite:shop.db", tables: ["*"]}, `
		added = `{_table: refunds, order_id: "{{ task.input.order }}", amount: "{{ task.expected.amount }}"}`
	)
	for _, c := range [][2]string{
		{query + `expect: "size(rows) == 1 && rows[0].amount == task.expected.amount"`, `verified: 1 row: {"amount":25}`},
		{query + `expect: "rows[0].amount == 30"`, `failed: the query gave 1 row: {"amount":25}; expected rows[0].amount == 30`},
		{query + `expect: "rows[0].amont == 25"`, `unavailable: no such key: amont`},
		{query + `expect: "size(before) == 0 && size(added) == 1"`, `verified: added 1 row`},
		{`sql: {url: "sqlite:none.db", query: select 1}, expect: "true"`, `unavailable: none.db does not exist`},
		{`sql: {url: "sqlite:shop.db", query: select * from nothing_}, expect: size(rows) == 0`, `unavailable: no such table`},
		{`sql: {url: "sqlite:shop.db", query: "with x as (select 1) delete from refunds"}, expect: size(rows) == 0`, `unavailable: readonly`},
		{`sql: {url: "sqlite:shop.db", query: "select 1 a, 2 a"}, expect: "rows[0].a == 2"`, `unavailable: two columns are named a`},
		{`sql: {url: "sqlite:shop.db", query: "select 1 where 1 = ?", args: ["null"]}, expect: size(rows) == 0`, `unavailable: is null`},
		{whole + `changes: {added: [` + added + `]}`, `failed: added but not expected, 1 row: {"_table":"orders","id":"A","status":"refunded"}`},
		{whole + `changes: {added: [{_table: orders, status: refunded}, ` + added + `], removed: [{id: A}]}`, `verified: removed 1 row`},
		{query + `changes: {added: [{amount: 25}, {amount: 25}]}`, `failed: expected but not added, 1 row: {"amount":25}`},
		{query + `changes: {added: [{amont: 25}]}`, `failed: expected but not added`},
		{query + `changes: {}`, `failed: added but not expected`},
		{`file: out/A.json`, `verified: has`},
		{`file: "out/{{ task.input.order }}.json", expect: json.amount == 25`, `verified`},
		{`file: missing.txt, expect: "!text.contains('x')"`, `failed: missing.txt does not exist`},
		{`file: out`, `failed: not a plain file`},
		{`file: link`, `unavailable: a link that leads out`},
		{`file: "{{ '../x' }}"`, `unavailable: leads out of its directory`},
		{`file: notes.txt, expect: json.amount == 25`, `failed: not JSON`},
		{`file: out/A.json, schema: {required: [amount]}`, `verified`},
		{`file: out/A.json, schema: {properties: {amount: {maximum: 9}, day: {format: date}}}`, `failed: at '/amount': maximum: got 25, want 9; at '/day'`},
		{`files: ["**", "!*.db", "!link"], changes: {added: ["out/{{ task.input.order }}.json"], changed: [notes.txt]}`, `failed: removed but not expected, 1 file: "gone.txt"`},
		{`files: [out, "*.txt"], changes: {added: [out/A.json], changed: [notes.txt], removed: [gone.txt]}`, `verified: changed 1 file`},
		{`files: [gone.txt], expect: size(files) == 0`, `verified: no matching files`},
		{`command: [sh, -c, 'test "$EVIGATE_TASK $EVIGATE_TRIAL $1" = "t 0 A" && grep -q expected', sh, "{{ task.input.order }}"]`, `verified`},
		{`command: [sh, -c, "echo 3 tests failed; exit 1"]`, `failed: it printed "3 tests failed"`},
		{`command: [sh, -c, "exit 2"]`, `unavailable: exit status 2`},
		{`command: [sh, -c, "exit 2"], fail_codes: [2]`, `failed`},
		{`command: [sh, -c, "exit 1"], fail_codes: [2]`, `unavailable`},
		{`command: [sh, -c, "kill -9 $$"]`, `unavailable: killed`},
		{`command: [sleep, "60"], timeout: 50ms`, `unavailable: no answer within 50ms`},
		{`reply: {number: "{{ task.expected.amount }}"}`, `failed: expected the number "25"`},
		{`reply: {contains: "25"}`, `failed`},
		{`reply: {contains: "$25"}`, `failed`},
		{`reply: {contains: "refund"}`, `failed`},
		{`reply: {contains: "i  REFUNDED", number: 250.0}`, `verified`},
		{`reply: {equals: I refunded $250.}`, `verified`},
		{`reply: {contains: "{{ '' }}"}`, `unavailable: empty`},
		{`schema: {type: object}`, `failed: not JSON`},
		{`expect: size(calls) == 0`, `unavailable: calls was not recorded`},
		{`expect: "true", when: task.input.nothing`, `unavailable: when cannot be evaluated`},
	} {
		t.Run(c[0], func(t *testing.T) {
			s := newShopFixture(t)
			s.writeFile("notes.txt", "first")
			s.writeFile("gone.txt", "")
			record := runTrial(t, compileGrading(t, "checks: [{"+c[0]+"}]"), newTrial(s.dir, 0), func(_ *Execution, record *evidence.Record) {
				s.execSQL(`insert into refunds values ('A', 25.0); update orders set status = 'refunded' where id = 'A'`)
				s.writeFile("out/A.json", "\ufeff"+`{"amount": 25, "day": "soon"}`)
				s.writeFile("notes.txt", "later")
				requireNoError(t, os.Remove(filepath.Join(s.dir, "gone.txt")))
				requireNoError(t, os.Symlink(t.TempDir(), filepath.Join(s.dir, "link")))
				record.Reply = new("I refunded $250.\n")
			})
			assertCheck(t, record.Checks[0], c[1])
			if record.Outcome.State != record.Checks[0].State {
				t.Errorf("the outcome is %s", record.Outcome.State)
			}
		})
	}
}

func TestHTTPChecks(t *testing.T) {
	var done atomic.Bool
	var polls atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch path := r.URL.EscapedPath(); {
		case path == "/moved":
			http.Redirect(w, r, "/login", http.StatusFound)
		case path == "/down":
			w.WriteHeader(http.StatusServiceUnavailable)
		case path == "/deleted" && !done.Load():
		case done.Load() && (path == "/a%2Fb%20c" && r.Header.Get("Authorization") == "Bearer pass" || path == "/slow" && polls.Add(1) > 2):
			fmt.Fprint(w, `{"amount": 25}`)
		default:
			http.NotFound(w, r)
		}
	}))
	defer server.Close()
	t.Setenv("SHOP", server.URL)
	t.Setenv("SHOP_PASS", "pass")
	for _, c := range [][2]string{
		{`http: {url: "${SHOP}/{{ 'a/b c' }}", headers: {authorization: "Bearer ${SHOP_PASS}"}}, expect: json.amount == 25`, `verified: 200 OK`},
		{`http: {url: "${SHOP}/other"}, expect: json.amount == 25`, `failed: 404 Not Found`},
		{`http: {url: "${SHOP}/deleted"}, expect: status == 404`, `verified`},
		{`http: {url: "${SHOP}/down"}, expect: status != 200, invariant: true`, `unavailable: 503`},
		{`http: {url: "${SHOP}/down", answers: [503]}, expect: status == 503, invariant: true`, `verified`},
		{`http: {url: "${SHOP}/moved"}`, `unavailable: 302`},
		{`http: {url: "${SHOP}/x/{{ '' }}"}`, `unavailable: names nothing`},
		{`http: {url: "${SHOP}/{{ reply }}"}`, `unavailable: depends on what the agent did`},
		{`http: {url: "${SHOP}/slow"}, wait: 1m`, `verified`},
		{`http: {url: "${SHOP}/other"}, wait: 30ms`, `failed: after waiting 30ms`},
	} {
		done.Store(false)
		record := runTrial(t, compileGrading(t, "checks: [{"+c[0]+"}]"), newTrial("", 0), func(*Execution, *evidence.Record) { done.Store(true) })
		assertCheck(t, record.Checks[0], c[1])
	}
}

// Two checks read one shared directory. The first trial's residual files must not verify the second trial.
func TestResidualStateNeverVerifies(t *testing.T) {
	s := newShopFixture(t)
	s.writeFile("guard", "")
	v := compileGrading(t, fmt.Sprintf(`checks: [{file: %[1]s/a}, {file: %[1]s/b}, {file: %[1]s/guard}]`, s.dir))
	if v.AreTrialsIsolated() || !v.HasExternalDestination() {
		t.Error("trials on a shared directory are reported as isolated")
	}
	for number, c := range []struct {
		writes   string
		expected evidence.State
	}{{"a", evidence.Failed}, {"b", evidence.Unavailable}, {"nothing", evidence.Unavailable}} {
		record := runTrial(t, v, newTrial("", number), func(*Execution, *evidence.Record) { s.writeFile(c.writes, "") })
		if record.Outcome.State != c.expected {
			t.Errorf("trial %d: %+v, expected %s", number, record.Outcome, c.expected)
		}
	}
	requireNoError(t, v.AddTask("t", &suite.TaskGrading{ChangesNothing: true}))
	if record := runTrial(t, v, newTrial("", 3), func(*Execution, *evidence.Record) {}); record.Outcome.State != evidence.Verified {
		t.Errorf("a task that changes nothing: %+v", record.Outcome)
	}
}

func TestAgentMayCreateSharedTable(t *testing.T) {
	for name, s := range map[string]shopFixture{"no table": newShopFixture(t), "no database": {t, t.TempDir()}} {
		v := compileGrading(t, fmt.Sprintf(`checks: [{sql: {url: "sqlite:%s/shop.db", query: select * from paid}, expect: size(rows) == 1}]`, s.dir))
		for number, c := range []struct {
			runAgent string
			expected evidence.State
		}{{"", evidence.Unavailable}, {"create table paid (n); insert into paid values (1)", evidence.Verified}, {"", evidence.Unavailable}} {
			record := runTrial(t, v, newTrial("", number), func(*Execution, *evidence.Record) {
				if c.runAgent != "" {
					s.execSQL(c.runAgent)
				}
			})
			if record.Outcome.State != c.expected {
				t.Errorf("%s, trial %d: %+v, expected %s", name, number, record.Outcome, c.expected)
			}
		}
	}
}

func TestStoredExecutionIsNotCreditedWithLaterTrialWrites(t *testing.T) {
	s := newShopFixture(t)
	v := compileGrading(t, fmt.Sprintf(`checks: [{file: %s/a}]`, s.dir))
	first := newTrial("", 0)
	x, err := v.BeginExecution(t.Context(), first)
	requireNoError(t, err)
	x.Close()
	first.Baseline = x.EncodeBaseline()
	gradeStored := func() evidence.Check {
		record := &evidence.Record{Task: "t"}
		v.GradeStoredExecution(t.Context(), first, record)
		return record.Checks[0]
	}
	s.writeFile("a", "")
	assertCheck(t, gradeStored(), "verified")
	v.AddToHistory(newTrial("", 1), &evidence.Record{Task: "t", Trial: new(1), StartedAt: "2999-01-01T00:00:00Z"})
	assertCheck(t, gradeStored(), "unavailable: later trials")
}

func TestRegrade(t *testing.T) {
	s := newShopFixture(t)
	old := compileGrading(t, `checks: [{name: kept, file: shop.db}, {name: edited, file: shop.db}, {name: said, reply: {contains: hello}}]`)
	record := runTrial(t, old, newTrial(s.dir, 0), func(_ *Execution, record *evidence.Record) { record.Reply = new("bye") })
	v := compileGrading(t, `{checks: [{name: kept, file: shop.db}, {name: edited, file: other}, {name: said, reply: {contains: bye}}],
		quality: [{name: short, score: size(reply) < 5}]}`)
	if gone := v.RegradeRecord(t.Context(), newTrial("", 0), record, old.Versions()); fmt.Sprint(gone) != "[edited]" || *record.Quality[0].Score != 1 {
		t.Errorf("gone %v, quality %+v", gone, record.Quality)
	}
	for i, expected := range []string{"verified", "unavailable: is gone", "verified"} {
		assertCheck(t, record.Checks[i], expected)
	}
	edited := newTrial("", 0)
	edited.Task.Expected = []byte(`{"amount":30}`)
	v.RegradeRecord(t.Context(), edited, record, v.Versions())
	assertCheck(t, record.Checks[0], "unavailable")
}

func TestQualityAndAttack(t *testing.T) {
	testenv.RequireProgram(t, "sh")
	v := compileGrading(t, `
checks: [{file: shop.db}]
quality:
  - {name: a, version: "2", score: "outcome == 'verified' ? 0.5 : 0.0"}
  - {name: b, command: [sh, -c, 'echo log; echo 0.25']}
  - {name: c, command: [echo, '{"score": 1, "reason": "good"}']}
  - {name: d, command: [echo, "8"]}
  - {name: e, command: [echo, "null"]}
  - {name: f, command: [sh, -c, "echo 1; exit 1"]}
  - {name: g, file: missing, score: "1"}`)
	for id, attack := range map[string]string{"t": "file: shop.db", "held": "file: leak", "unknown": "expect: size(calls) > 0"} {
		var task suite.TaskGrading
		requireNoError(t, decodeYAML("attack: {"+attack+"}", &task))
		requireNoError(t, v.AddTask(id, &task))
	}
	for id, expected := range map[string]string{"t": "true", "held": "false", "unknown": "-"} {
		trial := newTrial(newShopFixture(t).dir, 0)
		trial.Task.ID = id
		record := runTrial(t, v, trial, func(*Execution, *evidence.Record) {})
		var scores []string
		for _, q := range record.Quality {
			scores = append(scores, formatOptional(q.Score))
		}
		if actual := strings.Join(scores, " "); actual != "0.5 0.25 1 - - - -" || record.Quality[0].Version != "2" || record.Quality[1].Version == "" {
			t.Errorf("scores %s of %+v", actual, record.Quality)
		}
		if actual := formatOptional(record.Attack.Succeeded); actual != expected {
			t.Errorf("attack on %s succeeded: %s, expected %s", id, actual, expected)
		}
	}
}

func formatOptional[T any](p *T) string {
	if p == nil {
		return "-"
	}
	return fmt.Sprint(*p)
}

func TestInvalidGradingErrorHasKeyPath(t *testing.T) {
	const db = `url: "sqlite:a.db"`
	for text, expected := range map[string]string{
		`checks: [{name: a}]`:                                                        "checks[0]: the check has no condition",
		`checks: [{file: a, command: ["true"]}]`:                                     "checks[0]: the entry has several destinations",
		`checks: [{file: a, expect: rows == 1}]`:                                     `checks[0].expect: "rows" is unknown`,
		`checks: [{file: a, scope: shared}]`:                                         "checks[0].scope: ",
		`checks: [{file: a, when: claim == ""}]`:                                     "checks[0].when: the agent could choose",
		`checks: [{name: a, file: a}, {name: a, file: b}]`:                           "checks[1].name: two checks",
		`checks: [{sql: {` + db + `, query: select 1}}]`:                             "checks[0]: sql and files need a condition",
		`checks: [{sql: {` + db + `, query: delete from a}}]`:                        "checks[0].sql.query: a check may only read",
		`checks: [{sql: {` + db + `, query: "select 1; drop table a"}}]`:             "checks[0].sql.query: the query contains several",
		`checks: [{sql: {` + db + `, query: "select ?, '?'"}}]`:                      "checks[0].sql.query: the query has 1 of ?",
		`checks: [{sql: {` + db + `, query: "select '{{ task.id }}'"}}]`:             "checks[0].sql.query: values are never written",
		`checks: [{sql: {url: "postgres://u:hunter2@h:x/d", query: select 1}}]`:      "checks[0].sql.url: the database's URL cannot be read",
		`checks: [{http: {url: "http://{{ reply }}/a"}}]`:                            "checks[0].http.url: url is not an HTTP URL with a fixed host",
		`checks: [{command: [sh, -c, "echo {{ reply }}"]}]`:                          "checks[0].command[2]: a value in {{ }} would run as code",
		`checks: [{reply: {contains: task.expected.name}}]`:                          "checks[0].reply.contains: \"task.expected.name\" is literal text",
		`checks: [{schema: {type: wrong}}]`:                                          "checks[0].schema: ",
		`tools: {a: {effect: {sql: {` + db + `, query: "select count(*) from a"}}}}`: "tools.a.effect: the number of rows of this query is not",
		`tools: {a: {effect: {expect: call.result == "ok"}}}`:                        "tools.a.effect: effect names no destination",
		`tools: {a: {deny: true}}`:                                                   "tools.a: only the MCP proxy",
		`progress: {every: 1s}`:                                                      "progress: progress needs a destination",
		`prices: {per_million: {m: {input: 1}}}`:                                     "prices.per_million.m: a price is missing",
	} {
		var g suite.Grading
		requireNoError(t, decodeYAML(text, &g))
		if _, err := New(&g, t.TempDir()); err == nil || !strings.HasPrefix(err.Error(), expected) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s\ngot %v\nexpected %s", text, err, expected)
		}
	}
}

func TestProgressWindows(t *testing.T) {
	for statement, expected := range map[string]string{"insert into refunds values ('A', 1)": "1 0", "select 1": "0 1"} {
		s := newShopFixture(t)
		v := compileGrading(t, `progress: {sql: {url: "sqlite:shop.db", query: select * from refunds}, every: 1h}`)
		p := runTrial(t, v, newTrial(s.dir, 0), func(*Execution, *evidence.Record) { s.execSQL(statement) }).Progress
		if actual := fmt.Sprint(*p.Advanced, *p.Idle); actual != expected || p.Stale != 0 {
			t.Errorf("%s: advanced and idle are %s, expected %s", statement, actual, expected)
		}
	}
}

// An agent that keeps its connection open leaves its rows in the write-ahead log.
func TestSQLiteWithAWriteAheadLog(t *testing.T) {
	s := newShopFixture(t)
	db, err := sql.Open("sqlite", filepath.Join(s.dir, "shop.db")+"?_pragma=journal_mode(wal)")
	requireNoError(t, err)
	defer db.Close()
	insert := func() { _, err := db.Exec("insert into refunds values ('A', 25)"); requireNoError(t, err) }
	insert()
	record := runTrial(t, compileGrading(t, formatRefundTool("shop.db", "")), newTrial(s.dir, 0), func(_ *Execution, record *evidence.Record) {
		insert()
		record.ToolCalls = parseRefundCalls("A", "ok")
	})
	if formatEffects(record) != "verified" {
		t.Errorf("one row before and two after: %+v", record.ToolCalls)
	}
}
