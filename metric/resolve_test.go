package metric_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/evigate/evigate/internal/explore"
	"github.com/evigate/evigate/ledger"
	"github.com/evigate/evigate/metric"
)

func TestRevisionOfUnnumberedRowsIsRejected(t *testing.T) {
	_, err := collectRows("{\"task\":1,PASS}\n{\"task\":1,FAIL}\n{\"task\":1,\"trial\":1,\"revision\":1,PASS}")
	const expected = `v.jsonl:3: this line is about trial 1 of task "1", whose 2 rows have no trial number`
	if err == nil || !strings.Contains(err.Error(), expected) {
		t.Errorf("got %v, expected %s", err, expected)
	}
}

func TestEachTruncatedFileCountsOneMissingTrial(t *testing.T) {
	collector := metric.NewCollector(metric.Options{})
	for _, name := range []string{"a/v.jsonl", "b/v.jsonl"} {
		if err := ledger.Scan(strings.NewReader("{\"task\":1}\n{\"task\":2,"), name, collector.Sink); err != nil {
			t.Fatal(err)
		}
	}
	set, err := collector.Settle()
	if err != nil {
		t.Fatal(err)
	}
	if got := set.Variants[0].Missing; got != 2 {
		t.Errorf("%d trials are missing, expected 2", got)
	}
}

func TestSingleTaskHasFullInterval(t *testing.T) {
	set, err := collectRows(`{"task":1,PASS}`)
	if err != nil {
		t.Fatal(err)
	}
	for _, method := range []metric.Method{metric.Normal, metric.Bootstrap} {
		if v := set.Variants[0].Summarize(metric.View{Interval: method}).Metrics["task_success"]; v.Lower != 0 || v.Upper != 1 {
			t.Errorf("%s gives %v to %v, expected 0 to 1", method, v.Lower, v.Upper)
		}
	}
}

// FuzzSettle checks that reversing the lines of a ledger does not change its results.
func FuzzSettle(f *testing.F) {
	f.Add("{\"task\":1,PASS,\"planned\":9,\"cost\":{\"usd\":0.1}}\n{\"task\":1,FAIL,\"claim\":\"done\",\"steps\":300}\n{\"task\":2,\"trial\":0,\"kind\":\"start\"}")
	f.Add("{\"task\":1,\"trial\":0,\"status\":\"infra_error\",\"tool_calls\":[{\"operation\":1,\"effect\":\"verified\"}]}\n" +
		"{\"task\":1,\"trial\":0,\"attempt\":1,\"revision\":1,PASS,\"duration_ms\":1e15,\"quality\":[{\"score\":0.5}],\"usage\":[{\"input\":7}]}\n" +
		`{"kind":"run","planned":4,"trials":2,"idle":{"tasks":2,"passed":["1"]},"stop":{"cause":"budget"}}`)
	f.Fuzz(func(t *testing.T, rows string) {
		lines := strings.Split(rows, "\n")
		var results [2]string
		for i := range results {
			set, err := collectRows(strings.Join(lines, "\n") + "\n")
			if err != nil {
				results[i] = "rejected"
				set = &metric.Set{}
			}
			for _, v := range set.Variants {
				s := v.Summarize(metric.View{})
				text, err := json.Marshal([]any{s, metric.Compare(s, s), explore.NewIndex(s).ComputeCurve()})
				if err != nil {
					t.Fatal(err)
				}
				results[i] += string(text)
			}
			slices.Reverse(lines)
		}
		if results[0] != results[1] {
			t.Errorf("%s\nbut reversed\n%s", results[0], results[1])
		}
	})
}
