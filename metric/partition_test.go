package metric_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/engine"
	"github.com/evigate/evigate/internal/explore"
	"github.com/evigate/evigate/metric"
)

// buildRandomSet has two variants that share most tasks, with reruns, waits, judges, tags and missing trials.
func buildRandomSet(t *testing.T, random *rand.Rand) *metric.Set {
	collector := metric.NewCollector(metric.Options{Tags: []string{"region"}, Extra: []*catalog.Definition{catalog.DefineToolUse("pay")}})
	sinks := []evidence.Sink{collector.Sink(), collector.Sink()}
	pick := func(values ...string) string { return values[random.IntN(len(values))] }
	planned := 100 + random.IntN(200)
	for row := range 2 * 60 * 4 * 2 {
		variant, task, trial, attempt := row/480, row/8%60, row/2%4, row%2
		if random.IntN(10) < 2+5*attempt || (task+variant*7)%13 == 0 {
			continue
		}
		r := &evidence.Record{
			Run: "r", Variant: fmt.Sprint("v", variant), Task: fmt.Sprint("t", task), Trial: &trial, Attempt: attempt, Planned: planned,
			Status: evidence.Status(pick("", "", "", "", "infra_error", "waiting")), Claim: evidence.Claim(pick("", "done")),
			ClaimFrom: evidence.FromExitCode, Wait: &evidence.Wait{Owner: "o", Decision: "d", Deadline: "d", Resume: "r"},
			Checks: []evidence.Check{{Name: "c", State: evidence.State(pick("verified", "verified", "failed", "unavailable")), Reason: fmt.Sprint(row)}},
			Rules:  []evidence.Rule{{Name: "r", State: evidence.State(pick("verified", "verified", "failed"))}},
			Cost:   &evidence.Cost{USD: random.Float64(), Source: evidence.CostSource(pick("billed", "estimated"))},
			Tags:   map[string]string{"region": pick("eu", "us")}, Steps: new(random.IntN(9)),
			Progress:  &evidence.Progress{Advanced: new(random.IntN(300)), Idle: new(1), Stale: random.IntN(2)},
			Quality:   []evidence.Quality{{Grader: pick("a", "b"), Score: new(random.Float64())}},
			ToolCalls: []evidence.ToolCall{{Name: pick("pay", "look"), Operation: "o", Effect: evidence.Effect(pick("verified", "failed", "unknown"))}},
		}
		if task%5 != variant {
			r.DurationMS = new(random.ExpFloat64() * 1000)
		}
		if task > 50 {
			r.Checks[0].Judge, r.Outcome = &evidence.Judgement{Model: "m", Pin: "p"}, &evidence.Outcome{Grader: "late"}
		}
		if err := cmp.Or(r.Validate(), sinks[random.IntN(2)].Record(r, evidence.Origin{File: "f", Line: row + 1})); err != nil {
			t.Fatal(err)
		}
	}
	set, err := collector.Settle()
	if err != nil {
		t.Fatal(err)
	}
	return set
}

// serializeResults returns the summaries, indexes and comparison of set as plain JSON values.
func serializeResults(t *testing.T, set *metric.Set) (plain any) {
	var all []any
	var summaries []*metric.Summary
	for _, v := range set.Variants {
		s := v.Summarize(metric.View{})
		x := explore.NewIndex(s)
		all = append(all, s, s.Stale, s.ExitClaims, s.UnexpectedWaits, s.FailedShortTasks, v.SummarizeSlices("region", metric.View{}), x.Tasks, x.Entries)
		for _, value := range s.Values {
			behind, _ := x.FindContributors(value.Definition)
			all = append(all, value.MissingCount, behind)
		}
		summaries = append(summaries, s)
	}
	text, err := json.Marshal(append(all, metric.Compare(summaries[0], summaries[1])))
	if err := cmp.Or(err, json.Unmarshal(text, &plain)); err != nil {
		t.Fatal(err)
	}
	return plain
}

func TestResultsDoNotDependOnRangeSize(t *testing.T) {
	defer func(rows int) { engine.RowsPerRange = rows }(engine.RowsPerRange)
	if testing.Short() {
		t.Skip("slow")
	}
	for seed := range uint64(4) {
		engine.RowsPerRange = 1 << 20
		expected := serializeResults(t, buildRandomSet(t, rand.New(rand.NewPCG(seed, 1))))
		engine.RowsPerRange = 1 + 20*int(seed)
		got := serializeResults(t, buildRandomSet(t, rand.New(rand.NewPCG(seed, 1))))
		if diff := gocmp.Diff(expected, got, cmpopts.EquateApprox(1e-9, 1e-12)); diff != "" {
			t.Fatalf("with ranges of %d rows: %s", engine.RowsPerRange, diff)
		}
	}
}
