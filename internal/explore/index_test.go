package explore_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/explore"
	"github.com/evigate/evigate/metric"
)

// buildUnevenVariant returns a variant whose tasks have 1 to 6 trials with random outcomes.
func buildUnevenVariant(t *testing.T, seed uint64) *metric.Variant {
	r, collector := rand.New(rand.NewPCG(seed, 0)), metric.NewCollector(metric.Options{})
	sink := collector.Sink()
	for task := range 40 {
		for trial := range min(1+r.IntN(12), 6) * min(r.IntN(8), 1) {
			record := &evidence.Record{
				Run: "r", Variant: "v", Task: fmt.Sprint("t", task), Trial: &trial, DurationMS: new(r.Float64() * 1000), Cost: &evidence.Cost{USD: r.Float64()},
				Outcome: &evidence.Outcome{State: evidence.State("").Values()[[]int{0, 0, 0, 0, 1, 1, 2}[r.IntN(7)]]},
			}
			if err := sink.Record(record, evidence.Origin{File: "f"}); err != nil {
				t.Fatal(err)
			}
		}
	}
	set, err := collector.Settle()
	if err != nil {
		t.Fatal(err)
	}
	return set.Variants[0]
}

func TestIndexMatchesSummary(t *testing.T) {
	for seed := range uint64(10) {
		v := buildUnevenVariant(t, seed)
		s := v.Summarize(metric.View{})
		x := explore.NewIndex(s)
		curve := x.ComputeCurve()
		if len(curve) < 3 {
			t.Fatalf("seed %d: the curve has %d points", seed, len(curve))
		}
		for _, at := range curve {
			expected := v.Summarize(metric.View{K: at.K}).Metrics
			for id, got := range map[string]*metric.Value{"pass_hat_k": at.PassHat, "pass_at_k": at.PassAt} {
				if w := expected[id]; !(math.Abs(float64(got.Value-w.Value))+math.Abs(float64(got.Lower-w.Lower))+math.Abs(float64(got.Upper-w.Upper)) < 1e-9) {
					t.Errorf("seed %d: %s at %d is %+v on the curve, and %+v in a summary", seed, id, at.K, got, w)
				}
			}
		}

		latency, binned := s.Metrics["latency_p95"], 0
		for _, n := range x.ComputeHistogram(latency.Definition, 100, 5) {
			binned += n
		}
		if binned != latency.Covered {
			t.Errorf("seed %d: %d trials are binned, of %d", seed, binned, latency.Covered)
		}
		slowest, _ := x.FindContributors(latency.Definition)
		if slices.ContainsFunc(x.Entries, func(e explore.Entry) bool { return e.DurationMS > slowest[0].Value }) {
			t.Errorf("seed %d: the first trial behind the latency is not the slowest", seed)
		}
		for _, value := range s.Values {
			trials, found := x.FindContributors(value.Definition)
			if value.Value.IsFinite() && value.Denominator > 0 && len(trials) == 0 {
				t.Errorf("seed %d: no trial is behind %s", seed, value.Definition.ID)
			}
			if found && !x.LoadTrial(trials[0].Entry).Findings.Has(*value.Definition.Finding) {
				t.Errorf("seed %d: the trial behind %s lacks its finding", seed, value.Definition.ID)
			}
		}
	}
}

func TestAlignedTasksMatchComparison(t *testing.T) {
	before, after := buildUnevenVariant(t, 1).Summarize(metric.View{}), buildUnevenVariant(t, 2).Summarize(metric.View{})
	c, rows := metric.Compare(before, after), explore.AlignTasks(explore.NewIndex(before), explore.NewIndex(after))
	if len(rows) != c.SharedTasks+c.Added.Count+c.Dropped.Count {
		t.Errorf("%d rows for %+v", len(rows), c)
	}
	explore.SortByChange(rows)
	for i, moved := range slices.Concat(c.Broke.First, c.Fixed.First) {
		if rows[i].ID != moved.Task {
			t.Fatalf("row %d is %s, expected %s", i, rows[i].ID, moved.Task)
		}
	}
}
