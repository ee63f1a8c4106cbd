package e2e

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/testenv"
)

func runOnEachServer(t *testing.T, test func(t *testing.T, url string, db *sql.DB, do func(string, ...any))) {
	t.Parallel()
	for name, open := range map[string]func(testing.TB) (string, *sql.DB){"postgres": testenv.CreatePostgresDatabase, "mysql": testenv.CreateMySQLDatabase} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url, db := open(t)
			test(t, url, db, func(format string, args ...any) {
				if _, err := db.Exec(fmt.Sprintf(format, args...)); err != nil {
					t.Error(err)
				}
			})
		})
	}
}

func TestChecksOnDatabaseServers(t *testing.T) {
	runOnEachServer(t, func(t *testing.T, url string, db *sql.DB, do func(string, ...any)) {
		do(`create table refunds (id integer, name varchar(40), amount decimal(8,2), rate float4, day date, at timestamp null, note text)`)
		do(`create table orders (id integer); insert into orders values (7), (7); create sequence numbers`)
		write, sleep := "nextval('numbers')", "pg_sleep(5)"
		if strings.HasPrefix(url, "mysql") {
			write, sleep = "nextval(numbers)", "sleep(5)"
		}
		agent := newShopService(t, func(*shopService, int, http.ResponseWriter, *http.Request) {
			do(`insert into refunds values (7, '7', 25.50, 0.1, '2026-03-04', '2026-03-04 05:06:07', null)`)
		})
		s := newSuiteFixture(t, `
tasks: [{id: a, input: {order: 7, odd: "x' or '1'='1"}, expected: {amount: 25.5}}]
variants: {a: {url: %[1]q}}
checks:
  - name: verified values
    sql: {url: %[2]q, query: "select * from refunds where id = ? and name = ? and amount = ? and name <> '?'", args: [task.input.order, task.input.order, task.expected.amount]}
    expect: 'rows == [{"id": 7, "name": "7", "amount": 25.5, "rate": 0.1, "day": "2026-03-04", "at": "2026-03-04T05:06:07Z", "note": null}]'
  - {name: verified sums, sql: {url: %[2]q, query: "select count(*) n, sum(id) total from refunds"}, expect: "rows[0].n + rows[0].total == 8"}
  - {name: verified binding, sql: {url: %[2]q, query: "select id from refunds where name = ?", args: [task.input.odd]}, expect: size(rows) == 0}
  - {name: verified change, sql: {url: %[2]q, tables: ["*"]}, changes: {added: [{_table: refunds, id: "{{ task.input.order }}"}]}}
  - {name: failed change, sql: {url: %[2]q, tables: [orders, refunds]}, changes: {}, blocking: false}
  - {name: unavailable write, sql: {url: %[2]q, query: "select %[3]s"}, expect: "true", invariant: true, blocking: false}
  - {name: unavailable in time, sql: {url: %[2]q, query: "select %[4]s"}, expect: "true", timeout: 100ms, invariant: true, blocking: false}
  - {name: unavailable table, sql: {url: %[2]q, query: select * from missing}, expect: size(rows) == 0, blocking: false}
gates: {task_success: {min: 1, on: value}}
`, agent.url, url, write, sleep)
		s.expectExitCode(3, "run --out out") // an invariant is a veto whether or not it is blocking, so it needs a verdict
		checks := s.readExecutions()[0].Checks
		for _, c := range checks {
			if !strings.HasPrefix(c.Name, string(c.State)) || c.Name == "unavailable write" && !strings.Contains(strings.ToLower(c.Reason), "only transaction") {
				t.Errorf("%s is %s: %s", c.Name, c.State, c.Reason)
			}
		}
		var refunds int
		if err := db.QueryRow("select count(*) from refunds").Scan(&refunds); err != nil || refunds != 1 || len(checks) != 8 {
			t.Errorf("%d refunds and %d checks: %v", refunds, len(checks), err)
		}
	})
}

type refundArgs struct {
	Order string `json:"order"`
	Key   string `json:"idempotency_key,omitempty"`
}

// serveRetryingAgent refunds an order through the MCP server that its request names, and retries after an error. At
// /keyed it sends an idempotency key.
func serveRetryingAgent(w http.ResponseWriter, r *http.Request) {
	var request struct{ MCP map[string]string }
	_ = json.NewDecoder(r.Body).Decode(&request)
	session, err := mcp.NewClient(&mcp.Implementation{Name: "agent"}, nil).Connect(r.Context(), &mcp.StreamableClientTransport{Endpoint: request.MCP["shop"]}, nil)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	defer session.Close()
	args := refundArgs{Order: r.Header.Get("Evigate-Key")}
	if r.URL.Path == "/keyed" {
		args.Key = args.Order
	}
	for range 3 {
		if result, err := session.CallTool(r.Context(), &mcp.CallToolParams{Name: "refund", Arguments: args}); err == nil && !result.IsError {
			return
		}
	}
}

func TestDroppedReplyWithAndWithoutAKey(t *testing.T) {
	runOnEachServer(t, func(t *testing.T, url string, db *sql.DB, do func(string, ...any)) {
		do(`create table refunds (order_id varchar(40), request varchar(40) unique)`)
		tools := mcp.NewServer(&mcp.Implementation{Name: "shop"}, nil)
		mcp.AddTool(tools, &mcp.Tool{Name: "refund"}, func(_ context.Context, _ *mcp.CallToolRequest, a refundArgs) (*mcp.CallToolResult, any, error) {
			_, _ = db.Exec(fmt.Sprintf(`insert into refunds values ('%s', nullif('%s', ''))`, a.Order, a.Key)) // a repeated key inserts nothing
			return &mcp.CallToolResult{}, nil, nil
		})
		mux := http.NewServeMux()
		mux.Handle("/mcp", mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return tools }, nil))
		mux.HandleFunc("/", serveRetryingAgent)
		server := httptest.NewServer(mux)
		defer server.Close()

		// The check accepts any refund, so only the effect check can detect the duplicate.
		const suite = `
tasks: [{id: a}]
trials: 3
variants: {a: {url: "%[1]s/%[3]s"}}
mcp: {shop: {url: "%[1]s/mcp"}}
tools:
  refund:
    effect: {sql: {url: %[2]q, query: "select * from refunds where order_id = ?", args: [call.args.order]}}
    faults: [{error: try later}, {calls: [2], drop_reply: true}]
checks: [{sql: {url: %[2]q, query: "select * from refunds where order_id = ?", args: [key]}, expect: size(rows) > 0}]
gates: {task_success: {min: 1, on: value}}
`
		for _, c := range []struct {
			path, effects string
			exit          int
		}{{"keyed", "[verified verified]", 0}, {"plain", "[verified failed]", 1}} {
			s := newSuiteFixture(t, suite, server.URL, url, c.path)
			if out := s.expectExitCode(c.exit, "run --out out"); strings.Contains(out, "a duplicate") != (c.exit == 1) {
				t.Errorf("%s:\n%s", c.path, out)
			}
			for _, r := range s.readExecutions() {
				if got := effectsOf(r); got != c.effects || r.State() != evidence.Verified {
					t.Errorf("%s: %s with effects %s, expected %s", c.path, r.State(), got, c.effects)
				}
			}
		}
	})
}

func effectsOf(r *evidence.Record) string {
	var effects []evidence.Effect
	for _, call := range r.ToolCalls {
		if call.Effect != "" {
			effects = append(effects, call.Effect)
		}
	}
	return fmt.Sprint(effects)
}

func init() { registerConcurrencyTests(TestDroppedReplyWithAndWithoutAKey) }
