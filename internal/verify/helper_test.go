package verify

import (
	"database/sql"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/capture"
	"github.com/evigate/evigate/internal/config"
	"github.com/evigate/evigate/internal/proc"
	"github.com/evigate/evigate/internal/rule"
	"github.com/evigate/evigate/internal/suite"
	"github.com/evigate/evigate/internal/testenv"
)

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func decodeYAML(text string, v any) error {
	_, err := config.Read(strings.NewReader(text), "suite.yaml", v)
	return err
}

func compileGrading(t testing.TB, text string) *Verifier {
	t.Helper()
	var g suite.Grading
	requireNoError(t, decodeYAML(text, &g))
	v, err := New(&g, t.TempDir())
	requireNoError(t, err)
	t.Cleanup(func() { _ = v.Close() })
	return v
}

// shopFixture is a workspace with an order and a database of refunds.
type shopFixture struct {
	testing.TB
	dir string
}

func newShopFixture(t testing.TB) shopFixture {
	s := shopFixture{t, t.TempDir()}
	s.execSQL(`create table refunds (order_id text, amount real); create table orders (id text, status text);
		insert into orders values ('A', 'paid'), ('B', 'paid'); insert into refunds values ('old', 1)`)
	return s
}

func (s shopFixture) execSQL(statements string) {
	s.Helper()
	db, err := sql.Open("sqlite", filepath.Join(s.dir, "shop.db")+"?_pragma=synchronous(0)&_pragma=busy_timeout(5000)")
	requireNoError(s, err)
	defer db.Close()
	_, err = db.Exec(statements)
	requireNoError(s, err)
}

func (s shopFixture) writeFile(name, text string) {
	s.Helper()
	requireNoError(s, os.MkdirAll(filepath.Dir(filepath.Join(s.dir, name)), 0o755))
	requireNoError(s, os.WriteFile(filepath.Join(s.dir, name), []byte(text), 0o644))
}

func newTrial(dir string, number int) Trial {
	task := rule.Task{ID: "t", Input: json.RawMessage(`{"order":"A"}`), Expected: json.RawMessage(`{"amount":25}`)}
	return Trial{Task: task, Number: number, Key: "key" + rule.FormatJSON(number), Workspace: dir, Launcher: proc.Direct{}}
}

// runTrial runs and grades one trial. runAgent simulates the agent.
func runTrial(t testing.TB, v *Verifier, trial Trial, runAgent func(*Execution, *evidence.Record)) *evidence.Record {
	t.Helper()
	x, err := v.BeginExecution(t.Context(), trial)
	requireNoError(t, err)
	defer x.Close()
	record := &evidence.Record{Task: trial.Task.ID, Trial: &trial.Number, Key: trial.Key, StartedAt: time.Now().Format(time.RFC3339Nano)}
	runAgent(x, record)
	recordings := []capture.Recording{{Source: capture.SourceEvents, Calls: record.ToolCalls}}
	if recorder := x.Recorder(); recorder != nil {
		recordings = append(recordings, recorder.Stop(t.Context(), time.Now()))
	}
	record.ToolCalls = capture.Merge(recordings).Calls
	record.Progress = x.Stop(len(record.ToolCalls) > 0)
	record = x.GradeRecord(t.Context(), record)
	requireNoError(t, record.Validate())
	return record
}

// assertCheck compares actual with expected, in the format "state: substring of the reason".
func assertCheck(t testing.TB, actual evidence.Check, expected string) {
	t.Helper()
	state, part, _ := strings.Cut(expected, ": ")
	if string(actual.State) != state || !strings.Contains(actual.Reason, part) {
		t.Errorf("got %s: %s\nexpected %s", actual.State, actual.Reason, expected)
	}
}

// databaseOpeners creates an empty database of each dialect, and returns its URL and a connection.
var databaseOpeners = map[string]func(testing.TB) (string, *sql.DB){
	"postgres": testenv.CreatePostgresDatabase,
	"mysql":    testenv.CreateMySQLDatabase,
	"sqlite": func(t testing.TB) (string, *sql.DB) {
		path := filepath.Join(t.TempDir(), "releases.db")
		db, err := sql.Open("sqlite", path)
		requireNoError(t, err)
		t.Cleanup(func() { _ = db.Close() })
		return "sqlite:" + path, db
	},
}
