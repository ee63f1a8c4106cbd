package tabular_test

import (
	"bytes"
	"encoding/json"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/importer/importertest"
	"github.com/evigate/evigate/internal/importer/tabular"
)

func readRecords(t *testing.T, text []byte) ([]*evidence.Record, error) {
	m, err := importertest.ReadBytes(t, text)
	return m.Records, err
}

func drawRecord(t *rapid.T, trial int) *evidence.Record {
	name := rapid.SampledFrom([]string{"a", "7", "total", "=1+1", "-x", "'@", "n/a", "a,b\n\"c\""})
	state := rapid.SampledFrom(evidence.State("").Values())
	r := &evidence.Record{
		Run: name.Draw(t, "run"), Variant: name.Draw(t, "variant"), Task: name.Draw(t, "task"), Trial: &trial,
		Attempt: rapid.IntRange(0, 1).Draw(t, "attempt"), Revision: rapid.IntRange(0, 1).Draw(t, "revision"), Planned: rapid.IntRange(0, 2000).Draw(t, "planned"),
		Status: rapid.SampledFrom(evidence.Status("").Values()).Draw(t, "status"), Claim: rapid.SampledFrom([]evidence.Claim{"", evidence.Done, evidence.NotDone}).Draw(t, "claim"),
		Replayed: rapid.Bool().Draw(t, "replayed"),
	}
	for _, set := range []func(){
		func() { r.Outcome = &evidence.Outcome{State: state.Draw(t, "outcome")} },
		func() {
			r.Outcome, r.Checks = nil, []evidence.Check{{Name: "c", State: state.Draw(t, "check"), Judge: &evidence.Judgement{Model: "m", Pin: "p"}}}
		},
		func() { r.Rules = []evidence.Rule{} },
		func() { r.Rules = []evidence.Rule{{Name: "r", State: state.Draw(t, "rule")}} },
		func() { r.Quality = []evidence.Quality{{Grader: "g"}, {Grader: "h", Score: new(0.125)}} },
		func() {
			r.Wait = &evidence.Wait{Owner: "o", Decision: "d", Deadline: "2030-01-01T00:00:00Z", Resume: "r"}
		},
		func() { r.Progress = &evidence.Progress{Advanced: new(1), Idle: new(0), Stale: 1} },
		func() {
			r.ToolCalls = []evidence.ToolCall{{Name: "pay", Args: json.RawMessage(`{"x":"<"}`), Effect: rapid.SampledFrom(evidence.Effect("").Values()).Draw(t, "effect")}}
		},
		func() {
			r.Cost = &evidence.Cost{USD: rapid.SampledFrom([]float64{0, 1.234, 1e-9, 1234}).Draw(t, "cost")}
		},
		func() { r.Usage = []evidence.Usage{{Model: "m", Input: new(5)}} },
		func() {
			r.DurationMS, r.Steps, r.Tags, r.Reply = new(1.234), new(0), map[string]string{"k": "v"}, new(" =x ")
		},
	} {
		if rapid.Bool().Draw(t, "set") {
			set()
		}
	}
	return r
}

func TestWrittenTableRoundTrips(outer *testing.T) {
	rapid.Check(outer, func(t *rapid.T) {
		var expected []*evidence.Record
		var b bytes.Buffer
		w := tabular.NewWriter(&b)
		w.WriteHeader()
		for trial := range rapid.IntRange(1, 4).Draw(t, "rows") {
			expected = append(expected, drawRecord(t, trial))
			_ = w.WriteRecord(expected[trial])
		}
		if err := w.Flush(); err != nil {
			t.Fatal(err)
		}
		got, err := readRecords(outer, b.Bytes())
		if err != nil || len(got) != len(expected) {
			t.Fatalf("%d records, %v", len(got), err)
		}
		for i, r := range got {
			if r.Standing() != expected[i].Standing() || r.State() != expected[i].State() {
				t.Fatalf("%v reads back as %v", expected[i].Standing(), r.Standing())
			}
			r.Outcome, expected[i].Outcome = nil, nil
			if r.Status == "" {
				r.Status = evidence.Finished
			}
		}
		if diff := cmp.Diff(expected, got); diff != "" {
			t.Fatal(diff)
		}
	})
}

func TestStartRecordIsWrittenAsInfraError(t *testing.T) {
	var b bytes.Buffer
	w := tabular.NewWriter(&b)
	w.WriteHeader()
	_ = w.WriteRecord(&evidence.Record{Kind: evidence.KindStart, Run: "r", Variant: "v", Task: "a", Trial: new(0)})
	if err := w.Flush(); err != nil {
		t.Fatal(err)
	}
	if got, err := readRecords(t, b.Bytes()); err != nil || got[0].Standing() != evidence.StandingErrored {
		t.Fatalf("%+v, %v", got, err)
	}
}

// FuzzTable also checks that convert --to csv preserves each verdict.
func FuzzTable(f *testing.F) {
	for _, seed := range []string{
		"task,passed,cost,status,checks,tags\na,yes,$1,ok,[],x=y\n",
		"id;score;latency;date;violations;claim;trial;input_tokens\n1;50 %;2 s;1.2.24;no;done;0;1.500\n",
	} {
		if _, err := importertest.ReadBytes(f, []byte(seed)); err != nil {
			f.Fatalf("seed %q is rejected: %v", seed, err)
		}
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		m, err := importertest.ReadBytes(t, text)
		importertest.CheckResult(t, m, err)
		if err != nil || len(m.Records) == 0 || bytes.ContainsAny(text, "{") {
			return
		}
		var b bytes.Buffer
		w := tabular.NewWriter(&b)
		w.WriteHeader()
		for _, r := range m.Records {
			_ = w.WriteRecord(r)
		}
		_ = w.Flush()
		decoded, err := readRecords(t, b.Bytes())
		if err != nil || !slices.EqualFunc(decoded, m.Records, func(a, b *evidence.Record) bool { return a.Standing() == b.Standing() }) {
			t.Errorf("%s does not round-trip: %v", &b, err)
		}
	})
}
