package gate_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/engine"
	"github.com/evigate/evigate/ledger"
	"github.com/evigate/evigate/metric"
)

// collectFiles reads pairs of file name and content into one set.
func collectFiles(t testing.TB, files ...string) *metric.Set {
	t.Helper()
	collector := metric.NewCollector(metric.Options{})
	for i := 0; i < len(files); i += 2 {
		if err := ledger.Scan(strings.NewReader(files[i+1]), files[i], collector.Sink); err != nil {
			t.Fatal(err)
		}
	}
	set, err := collector.Settle()
	if err != nil {
		t.Fatal(err)
	}
	return set
}

func TestVersionsAreNotMerged(t *testing.T) {
	// buildRun returns a run line with runFields and variantFields, and 20 tasks from firstTask.
	buildRun := func(firstTask int, runFields, variantFields string) string {
		return `{"kind":"run",` + runFields + `"variants":[{"name":"v"` + variantFields + "}]}\n" +
			writeTasks(firstTask, firstTask+20, runFields+`"variant":"v"`, verified)
	}
	const one, two = `,"version":"1"`, `,"version":"2"`
	for _, c := range []struct{ name, first, second, expectedError string }{
		{"versions", buildRun(0, `"run":"a",`, one), buildRun(20, `"run":"b",`, two), `version is "1"`},
		{"no run id", buildRun(0, "", one), buildRun(20, "", two), `version is "1"`},
		{"one run id", buildRun(0, `"run":"a",`, one), buildRun(20, `"run":"a",`, two), `version is "1"`},
		{"fingerprints", buildRun(0, "", one+`,"fingerprint":"x"`), buildRun(20, "", one+`,"fingerprint":"y"`), `fingerprint is "x"`},
		{"shards", buildRun(0, `"run":"a",`, one), buildRun(20, `"run":"b",`, one), ""},
		{"a shard with no fingerprint", buildRun(0, "", one), buildRun(20, "", one+`,"fingerprint":"y"`), ""},
		{"a run with no version", buildRun(0, `"run":"a",`, one), buildRun(20, `"run":"b",`, ""), `version is "1"`},
		{"a run with no run line", buildRun(0, `"run":"a",`, one), writeTasks(20, 40, `"run":"b","variant":"v"`, verified), `version is "1"`},
		{"shards with no version", buildRun(0, `"run":"a",`, ""), buildRun(20, `"run":"b",`, ""), ""},
		{"a corrected version", buildRun(0, `"run":"a",`, one), buildRun(20, `"run":"a","sequence":1,`, two), ""},
	} {
		for layout, files := range map[string][]string{"two files": {"a.jsonl", c.first, "b.jsonl", c.second}, "one file": {"a.jsonl", c.first + c.second}} {
			request := gate.Request{Evidence: collectFiles(t, files...), Policy: parsePolicy(t, writePolicy(minimumSuccess))}
			if _, err := gate.Evaluate(request); (err == nil) != (c.expectedError == "") || !strings.Contains(fmt.Sprint(err), c.expectedError) {
				t.Errorf("%s in %s: got error %v, expected %q", c.name, layout, err, c.expectedError)
			}
			request.Pool = true
			if result, err := gate.Evaluate(request); err != nil || result.Verdict != gate.Pass {
				t.Errorf("%s in %s with Pool: got %v, %v, expected a pass", c.name, layout, result, err)
			}
		}
	}
}

// buildTimedTasks returns taskCount verified rows whose durations start at firstDuration.
func buildTimedTasks(taskCount, firstDuration int, fields ...string) string {
	var b strings.Builder
	for i := range taskCount {
		b.WriteString(writeTasks(i, i+1, append(fields, verified, fmt.Sprintf(`"duration_ms":%d`, firstDuration+i))...))
	}
	return b.String()
}

func TestOwnBaselineIsDetected(t *testing.T) {
	withField := func(field string) string { return writeTasks(0, 40, verified, field) }
	withRunLine := func(fields, rows string) string { return `{"kind":"run",` + fields + "}\n" + rows }
	timed := buildTimedTasks(40, 100)
	for _, c := range []struct {
		name, baseline, candidate string
		expected                  gate.Verdict
	}{
		{"a copy", good, good, gate.Inconclusive},
		{"a copy with stated names", withField(`"run":"r","variant":"v"`), withField(`"run":"r","variant":"v"`), gate.Inconclusive},
		{"a name on one side", withField(`"run":"r","variant":"v"`), good, gate.Inconclusive},
		{"a timed copy under other names", buildTimedTasks(40, 100, `"run":"r","variant":"v"`), buildTimedTasks(40, 100, `"run":"s","variant":"w"`), gate.Inconclusive},
		{"a timed part of the candidate", buildTimedTasks(30, 100), timed, gate.Inconclusive},
		{"one time in two notations", withField(`"started_at":"2026-01-01T00:00:00.50+00:00"`), withField(`"started_at":"2026-01-01T00:00:00.5Z"`), gate.Inconclusive},
		{"other durations", buildTimedTasks(40, 200), timed, gate.Pass},
		{"other start times", withField(`"started_at":"2026-01-01T00:00:00.1Z"`), withField(`"started_at":"2026-01-01T00:00:00.2Z"`), gate.Pass},
		{"other run starts", withRunLine(`"started_at":"2026-01-01T00:00:00Z"`, timed), withRunLine(`"started_at":"2026-01-02T00:00:00Z"`, timed), gate.Pass},
		{"other run ids", withField(`"run":"r","duration_ms":5`), withField(`"run":"s","duration_ms":5`), gate.Pass},
		{"other variants", withField(`"variant":"v1"`), withField(`"variant":"v2"`), gate.Pass},
		{"other versions", withRunLine(`"variants":[{"name":"old","version":"1"}]`, good), withRunLine(`"variants":[{"name":"new","version":"2"}]`, good), gate.Pass},
		{"other replies", withField(`"reply":"Done."`), withField(`"reply":"Finished."`), gate.Pass},
		{"other costs", withField(`"cost":{"usd":1}`), withField(`"cost":{"usd":2}`), gate.Pass},
		{"added tasks", writeTasks(0, 30, verified), good, gate.Pass},
	} {
		result, err := gate.Evaluate(gate.Request{
			Evidence: collectFiles(t, "new.jsonl", c.candidate), Earlier: collectFiles(t, "old.jsonl", c.baseline),
			Policy: parsePolicy(t, writePolicy(`"task_success":{"no_regression":true}`)),
		})
		if err != nil {
			t.Fatalf("%s: %v", c.name, err)
		}
		if result.Verdict != c.expected {
			t.Errorf("%s: got %s, expected %s", c.name, result.Verdict, c.expected)
		}
	}
}

func TestShuffledCopyIsDetectedAndChangedCopyIsNot(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		rows := make([]string, 1+random.IntN(30))
		for i := range rows {
			task := random.IntN(8)
			rows[i] = writeTasks(task, task+1, []string{verified, failed}[random.IntN(2)], fmt.Sprintf(`"steps":%d`, random.IntN(3)))
		}
		original := collectFiles(t, "old.jsonl", strings.Join(rows, "")).Variants[0]
		findRelation := func() engine.Relation {
			return engine.FindRelation(original.Rows, collectFiles(t, "new.jsonl", strings.Join(rows, "")).Variants[0].Rows)
		}
		random.Shuffle(len(rows), func(i, j int) { rows[i], rows[j] = rows[j], rows[i] })
		if relation := findRelation(); relation != engine.Indistinguishable {
			t.Fatalf("a shuffled copy has relation %d:\n%s", relation, rows)
		}
		rows[0] = strings.NewReplacer("verified", "failed", "failed", "verified").Replace(rows[0])
		if relation := findRelation(); relation != engine.Distinct {
			t.Fatalf("a copy with one changed outcome has relation %d:\n%s", relation, rows)
		}
	}
}

// BenchmarkFindRelation measures the worst case, a copy, on 1,000,000 rows a side.
func BenchmarkFindRelation(b *testing.B) {
	rows := strings.Repeat(buildTimedTasks(200_000, 100), 5)
	baseline, candidate := collectFiles(b, "old.jsonl", rows).Variants[0], collectFiles(b, "new.jsonl", rows).Variants[0]
	for b.Loop() {
		if relation := engine.FindRelation(baseline.Rows, candidate.Rows); relation != engine.SameTrials {
			b.Fatalf("got relation %d, expected SameTrials", relation)
		}
	}
}
