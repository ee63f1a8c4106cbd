package source

import (
	"crypto/rand"
	"database/sql"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/evigate/evigate/internal/config"
	"github.com/evigate/evigate/internal/rule"
	"github.com/evigate/evigate/internal/suite"
	"github.com/evigate/evigate/internal/testenv"
	"github.com/evigate/evigate/internal/verify/source/database"
)

// testDatabase is a database that one test owns.
type testDatabase struct {
	*testing.T
	url string
	db  *sql.DB
}

func newDatabase(t *testing.T, d database.Dialect, statements string) testDatabase {
	db := testDatabase{T: t}
	switch d {
	case database.Postgres:
		db.url, db.db = testenv.CreatePostgresDatabase(t)
	case database.MySQL:
		db.url, db.db = testenv.CreateMySQLDatabase(t)
	default:
		path := filepath.Join(t.TempDir(), "a shop.db")
		db.url = "sqlite:" + path
		db.db, _ = sql.Open("sqlite", path)
		t.Cleanup(func() { _ = db.db.Close() })
	}
	db.execSQL(statements)
	return db
}

func (d testDatabase) execSQL(statements string) {
	d.Helper()
	_, err := d.db.Exec(statements)
	requireNoError(d, err)
}

// compileQuery compiles an sql source, and returns a function that formats its rows or its error.
func (d testDatabase) compileQuery(fields string) func() string {
	var spec suite.Source
	_, err := config.Read(strings.NewReader(fmt.Sprintf(`{sql: {url: %q, %s}`, d.url, fields)), "suite.yaml", &spec)
	requireNoError(d, err)
	compiler := NewCompiler(d.TempDir())
	d.Cleanup(func() { _ = compiler.Close() })
	compiled, err := compiler.Compile(&spec, true)
	if err != nil {
		return err.Error
	}
	return func() string {
		reading, err := compiled.Query(d.Context(), EvalContext{})
		if err != nil {
			return err.Error()
		}
		return rule.FormatJSON(reading.Rows)
	}
}

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (d testDatabase) assertQuery(part, query string, args ...string) {
	d.Helper()
	if actual := d.compileQuery(fmt.Sprintf("query: %q, args: %s}", query, rule.FormatJSON(append([]string{}, args...))))(); !strings.Contains(actual, part) {
		d.Errorf("%s at %s\ngave %s\nexpected %s", query, d.url, actual, part)
	}
}

func (d testDatabase) withURL(url string) testDatabase { d.url = url; return d }

func (d testDatabase) withOptions(options string) testDatabase {
	if strings.Contains(d.url, "?") {
		return d.withURL(d.url + "&" + options)
	}
	return d.withURL(d.url + "?" + options)
}

func TestQueriesOnEachDatabase(t *testing.T) {
	t.Parallel()
	for _, kind := range []database.Dialect{database.SQLite, database.Postgres, database.MySQL} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			d := newDatabase(t, kind, "create table t (id bigint, name varchar(9), ok boolean); insert into t values (9007199254740993, '007', true), (7, '7', false)")
			d.assertQuery(`[{"id":7}]`, "select id from t where name = ?", "7")
			d.assertQuery(`[]`, "select id from t where id = ?", "9007199254740992")
			d.assertQuery(`[{"name":"007"}]`, "select name from t where id = ? and ok = ?", "9007199254740993", "true")
			d.assertQuery(`[{"id":7}]`, "select id from t where name<>'it''s ?' /* ?; */ and id=? order by id limit?-- ?", "7", "1")
			d.assertQuery("IN (?) never matches", "select id from t where id in ( ? )", "[7, 8]")
			d.assertQuery("may only read", "select id from t into outfile 'rows'")
			d.assertQuery("several statements", "select 1; delete from t")
			d.assertQuery(string(kind)+": ", "with gone as (select 1) delete from t")
			d.assertQuery(`[{"n":2}]`, "select count(*) as n from t")
			if kind == database.MySQL {
				d.assertQuery("does not number", "select ?1", "1")
			} else {
				d.assertQuery(`[{"id":7}]`, "select id from t where name = $2 and id = $1", "7", "'7'")
				d.assertQuery("1 of ? but args has 2", "select id from t where id = $1", "7", "'the key'")
				d.assertQuery("label", `select id from t where "label" = '7'`)
			}
		})
	}
}

func TestNumbersAreNotComparedAsText(t *testing.T) {
	t.Parallel()
	const rows = `create table t (id int, name varchar(9), amount decimal(9,2), doc %s);
		insert into t values (1, '007', 100, '{"amount": 100, "fee": 2.50}'), (2, '7', 9, '{"amount": 9}'), (3, 'A-1', 0, '{}')`
	t.Run("mysql", func(t *testing.T) {
		d := newDatabase(t, database.MySQL, fmt.Sprintf(rows, "json"))
		d.assertQuery(`[{"id":1}]`, "select id from t where json_extract(doc, '$.amount') > ?", "25")
		d.assertQuery(`[{"id":1}]`, "select id from t where json_extract(doc, '$.fee') = ?", "2.5")
		d.assertQuery(`[{"id":1}]`, "select id from t where json_contains(doc, json_object('amount', ?))", "100")
		d.assertQuery(`[{"most":100}]`, "select coalesce(max(amount), ?) as most from t", "0")
		d.assertQuery(`[{"id":2}]`, "select id from t where t.`name` in (?, ?)", "8", "7")
		d.assertQuery(`[{"n":2}]`, "select count(*) n from t where name <> ?", "7")
	})
	t.Run("postgres", func(t *testing.T) {
		d := newDatabase(t, database.Postgres, fmt.Sprintf(rows, "jsonb"))
		for _, test := range []string{"doc->>'amount' > ?", "? <= name", "name between ? and 'z'"} {
			d.assertQuery("is compared with text", "select id from t where "+test, "25")
		}
		for _, test := range []string{"(doc->>'amount')::numeric > ?", "doc->'amount' >= ?", "? < amount"} {
			d.assertQuery(`[{"id":1}]`, "select id from t where "+test, "25.5")
		}
		d.assertQuery(`[{"id":2}]`, "select id from t where doc->>'amount' = ? and doc->? is null", "9", "1")
		d.assertQuery(`[{"id":3}]`, "select id from t where name > ?", "'8'")
	})
}

func TestSQLiteThatIsLockedOrBroken(t *testing.T) {
	t.Parallel()
	d := newDatabase(t, database.SQLite, "create table t (id); insert into t values (1), (-9223372036854775808)")
	d.assertQuery("integer overflow", "select abs(id) from t") // at the second row
	d.assertQuery(`[{"a;?":1}]`, "select id as [a;?] from t where id = ?", "1")
	d.withURL(strings.Replace(d.url, "sqlite:", "SQLite3+pysqlite://", 1)).assertQuery(`[{"n":2}]`, "select count(*) n from t")
	d.db.SetMaxOpenConns(1)
	d.execSQL("begin exclusive; delete from t")
	if actual := d.compileQuery("tables: [t]}, timeout: 50ms")(); actual != "no answer within 50ms" {
		t.Errorf("locked: %s", actual)
	}
	d.execSQL("rollback; pragma journal_mode = wal; insert into t values (3); begin; insert into t values (4)")
	d.assertQuery(`[{"id":3}]`, "select max(id) id from t")
}

func TestPostgresValuesAndVisibility(t *testing.T) {
	t.Parallel()
	role := "r" + strings.ToLower(rand.Text())
	d := newDatabase(t, database.Postgres, `create table parts (id int) partition by list (id); create table part partition of parts default; insert into parts values (1);
		create table t (id int); insert into t values (1); alter table t enable row level security; create role `+role+`; grant select on parts to `+role)
	t.Cleanup(func() { d.execSQL("drop owned by " + role + "; drop role " + role) })
	for value, expected := range map[string]string{
		`9007199254740993.00`: `9007199254740993`, `123456789012345678901.0`: `"123456789012345678901"`, `'NaN'::numeric`: `"NaN"`, `1e20::float4`: `100000000000000000000`,
		`'paid'::char(8)`: `"paid"`, `'\xff00'::bytea`: `"\\xff00"`, `B'101'`: `"101"`, `null::int[]`: `null`, `'{"a": [1.0]}'::jsonb`: `{"a":[1]}`,
		`'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'::uuid`: `"a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"`, `'2026-03-04 09:00+09'::timestamptz`: `"2026-03-04T00:00:00Z"`,
		`array['a,b', null, 'NULL']`: `["a,b",null,"NULL"]`, `array[[1,2],[3,4]]`: `[[1,2],[3,4]]`, `'{}'::text[]`: `[]`, `array[1.50]`: `[1.5]`, `array[true]`: `[true]`,
		`array[0.1::float4]`: `[0.1]`, `array['2026-03-04'::date]`: `["2026-03-04"]`, `array['{"a":1}'::jsonb]`: `[{"a":1}]`,
		`array['2026-03-04 09:00+09'::timestamptz]`: `["2026-03-04T00:00:00Z"]`, `'{"a":1}'::jsonb ? 'a'`: `true`,
	} {
		d.withOptions("timezone=Asia/Tokyo").assertQuery(`[{"v":`+expected+`}]`, "select "+value+" as v")
	}
	d.assertQuery(`[{"a$1":"'?;?x"}]`, `select E'\'?' || $t$;?$t$ /* /* ? */ ; */ || ? as a$1`, "'x'")
	d.assertQuery("division by zero", "select 1 / (3 - n) from generate_series(1, 5) n")
	d.assertQuery("narrow the query", "select generate_series(1, 2000000000)")

	runQuery := d.compileQuery(`tables: ["*"]}`)
	for range 2 { // the second time, the server has ended the session
		if actual := runQuery(); actual != `[{"_table":"parts","id":1},{"_table":"t","id":1}]` {
			t.Errorf("all tables: %s", actual)
		}
		d.execSQL("select pg_terminate_backend(pid, 60000) from pg_stat_activity where datname = current_database() and pid <> pg_backend_pid()")
	}
	limited := d.withOptions("role=" + role)
	d.execSQL("alter table t disable row level security")
	if actual := limited.compileQuery(`tables: ["*"]}`)(); !strings.Contains(actual, "permission denied for table t") {
		t.Errorf("a table that the role may not read: %s", actual)
	}
	d.execSQL("alter table t enable row level security; grant select on t to " + role)
	limited.assertQuery("add row_security=on", "select * from t")
	limited.withOptions("row_security=on").assertQuery("[]", "select * from t")
}

func TestQueriesAboveConnectionLimitWait(t *testing.T) {
	t.Parallel()
	d := newDatabase(t, database.Postgres, "select 1")
	runQuery := d.withOptions("application_name=looks").compileQuery(fmt.Sprintf(`query: "select count(*) <= %d as few from pg_sleep(0.05), pg_stat_activity where application_name = 'looks' and datname = current_database()"}`, database.MaxConnections))
	var queries sync.WaitGroup
	for range 3 * database.MaxConnections {
		queries.Go(func() {
			if actual := runQuery(); actual != `[{"few":true}]` {
				t.Error(actual)
			}
		})
	}
	queries.Wait()
}

func TestMySQLValuesAndWarnings(t *testing.T) {
	t.Parallel()
	d := newDatabase(t, database.MySQL, `create table t (id int, flag bit(1), bits bit(12), big bigint unsigned, amount decimal(20,2), raw binary(2), at timestamp(1) null, local datetime, day date);
		set time_zone = '+00:00'; insert into t values (0, 1, 258, 18446744073709551615, 9007199254740993, x'ff00', '2026-03-04 00:00:01.5', '2026-03-04 00:00:00', '2026-03-04'), (1, null, null, null, null, null, null, null, null)`)
	const row = `[{"amount":9007199254740993,"at":"2026-03-04T00:00:01.5Z","big":"18446744073709551615","bits":258,"day":"2026-03-04","flag":1,"id":0,"local":"2026-03-04T00:00:00Z","raw":"\\xff00"},{"amount":null,"at":null`
	for _, options := range []string{"time_zone='%2B09:00'", "loc=Asia/Tokyo&charset=utf8mb4,utf8&ssl-mode=DISABLED"} {
		d.withOptions(options).assertQuery(row, "select * from t order by id")
		d.withOptions(options).assertQuery(row, "select * from t where id < ? order by id", "2") // uses the binary protocol
	}
	d.assertQuery("warning 1292", "select id from t where id = ?", "'A-1'")
	d.withOptions("time_zone='%2B00:00'").assertQuery(`[{"id":0}]`, "select id from t where at > ?", "'2026-03-04T00:00:01Z'")
	d.withOptions("time_zone='%2B09:00'").assertQuery("2026-03-04T00:00:01Z", "select id from t where at > ?", "'2026-03-04T00:00:01Z'")
	d.withOptions("group_concat_max_len=4").assertQuery("warning 1260", "select group_concat(big) from t")
	d.assertQuery(`[{"n":7}]`, "select 5--? as n", "2")
	d.assertQuery("more than 1 row", "select (select a.id from t a where a.id <= t.id) from t order by id")

	d.db.SetMaxOpenConns(1)
	d.execSQL("begin; insert into t (id) values (2)")
	var version string
	requireNoError(t, d.db.QueryRow("select version()").Scan(&version))
	isolation, limit := "transaction_isolation", "@@max_execution_time"
	if strings.Contains(version, "MariaDB") {
		isolation, limit = "tx_isolation", "@@max_statement_time"
	}
	d.withOptions(isolation+"='READ-UNCOMMITTED'").assertQuery(`[{"n":2}]`, "select count(*) n from t")
	d.assertQuery(`[{"limited":1}]`, "select "+limit+" > 0 as limited")
	d.execSQL("rollback; delete from t")
	if strings.Contains(version, "MariaDB") {
		d.execSQL("create table kept (id int) with system versioning; insert into kept values (1)")
		if actual := d.compileQuery(`tables: ["*"]}`)(); actual != `[{"_table":"kept","id":1}]` {
			t.Errorf("all tables: %s", actual)
		}
	}
}

const reservedCharacterPassword = "12/a@b:c#d?e f&g"

func TestServerURLs(t *testing.T) {
	t.Setenv("SHOP_PASSWORD", reservedCharacterPassword)
	t.Setenv("SHOP_ENCODED", url.PathEscape(reservedCharacterPassword))
	for kind, c := range map[database.Dialect]struct{ create, drop, socket, option, scheme string }{
		database.Postgres: {"create role %s login password '%s'", "drop role %s", "show unix_socket_directories", "host", "postgresql+psycopg"},
		database.MySQL:    {"create user %s@localhost identified by '%s'; grant select on * to %[1]s@localhost", "drop user %s@localhost", "select @@socket", "unix_socket", "MySQL+pymysql"},
	} {
		t.Run(string(kind), func(t *testing.T) {
			user := "u" + strings.ToLower(rand.Text())
			d := newDatabase(t, kind, fmt.Sprintf(c.create, user, reservedCharacterPassword))
			t.Cleanup(func() { d.execSQL(fmt.Sprintf(c.drop, user)) })
			u, _ := url.Parse(d.url)
			var socket string
			requireNoError(t, d.db.QueryRow(c.socket).Scan(&socket))
			socket, _, _ = strings.Cut(socket, ",")
			for _, form := range []string{
				"%[1]s://%[2]s:${SHOP_PASSWORD}@%[3]s%[4]s", "%[1]s://%[2]s:${SHOP_ENCODED}@%[3]s%[4]s?sslmode=prefer", "%[1]s://%[2]s:%[5]s@%[3]s%[4]s",
				"%[1]s://%[3]s%[4]s?user=%[2]s&password=%[5]s", "%[1]s://%[2]s:${SHOP_PASSWORD}@:" + u.Port() + "%[4]s?" + c.option + "=" + socket,
			} {
				address := fmt.Sprintf(form, c.scheme, user, u.Host, u.Path, strings.ReplaceAll(url.QueryEscape(reservedCharacterPassword), "+", "%20"))
				d.withURL(address).assertQuery(user, "select current_user as name")
			}
			d.withURL(fmt.Sprintf("%s://%s:%s@%s%s", kind, user, strings.Replace(reservedCharacterPassword, "/", "%2F", 1), u.Host, u.Path)).assertQuery(user, "select current_user as name")
			if kind == database.Postgres {
				d.withURL("postgres://"+user+"@"+url.PathEscape(socket)+":"+u.Port()+","+u.Host+u.Path).assertQuery(user, "select current_user as name")
			}
			// Neither server has a trusted certificate, so a URL that requires one must not fall back to plain text.
			d.withURL(fmt.Sprintf("%s://%s:${SHOP_PASSWORD}@%s%s?sslmode=verify-full", kind, user, u.Host, u.Path)).assertQuery(string(kind)+": ", "select 1")
		})
	}
}

func TestInvalidURLsAreRejected(t *testing.T) {
	for address, expected := range map[string]string{
		"postgres://app:12/hunter2@db/shop": "cannot be read", "mysql://app:12/hunter2?@db/shop": "cannot be read", "mysql://db:1?password=a@hunter2": "cannot be read",
		"postgres://app:hunter2@db/shop?sslmode=yes": "cannot be read", "postgres:shop": "cannot be read", "mysql://app:hunter2@tcp(db:3306)/shop": "cannot be read",
		"mysql://app:hunter2@db/shop?strict=true": "strict is not a connection option", "mysql://app:hunter2@db/shop?ssl-mode=yes": "is unknown",
		"mysql://app:hunter2@db/shop?ssl-ca=/none.pem": "/none.pem", "postgres://app:hunter2@db/shop?sslmode=verify-ca&sslrootcert=/none.pem": "/none.pem",
	} {
		_, err := NewCompiler(t.TempDir()).Compile(&suite.Source{SQL: &suite.SQL{URL: address, Query: "select 1"}}, true)
		if err == nil || !strings.Contains(err.Error(), expected) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", address, err)
		}
	}
}
