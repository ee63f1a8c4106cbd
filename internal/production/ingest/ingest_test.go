package ingest

import (
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"slices"
	"testing"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/evigate/evigate/internal/otlp"
	"github.com/evigate/evigate/internal/otlp/receiver"
	"github.com/evigate/evigate/internal/production/settings"
	"github.com/evigate/evigate/internal/production/store"
	"github.com/evigate/evigate/internal/secret"
	"github.com/evigate/evigate/internal/suite"
)

func TestBackpressureRejectsSpansWithoutLosingAny(t *testing.T) {
	st, err := store.OpenSQLite(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer st.Close()
	in := New(st, settings.Profiles{settings.AnyAgent: {}}, secret.New(), false)
	sendSpan := func(expectedStatus int, trace byte, id, parent uint64) {
		t.Helper()
		status := http.StatusOK
		if err := in.AcceptSpans(&otlp.Batch{Spans: []otlp.Span{{Trace: pcommon.TraceID{trace}, ID: id, Parent: parent, Role: otlp.Agent}}}); err != nil {
			status = receiver.ToHTTPError(err).Status
		}
		if status != expectedStatus {
			t.Fatalf("span %d of trace %d: status %d, expected %d", id, trace, status, expectedStatus)
		}
	}
	countSpans := func(trace byte) int {
		t.Helper()
		id := pcommon.TraceID{trace}.String()
		assemblyErr := in.AssembleTraces(t.Context())
		run, runErr := st.GetRun(t.Context(), id)
		spans, spansErr := in.LoadSpans(t.Context(), []string{id})
		if err := errors.Join(assemblyErr, runErr, spansErr); err != nil || (run != nil) != (len(spans[id]) > 0) {
			t.Fatalf("trace %d: run %v, %d spans, error %v", trace, run, len(spans[id]), err)
		}
		return len(spans[id])
	}

	in.pendingTraces.Store(maxPendingTraces)
	sendSpan(http.StatusTooManyRequests, 1, 2, 1)
	if count := countSpans(1); count != 0 { // this also updates the backlog counters
		t.Fatalf("%d rejected spans were stored", count)
	}
	sendSpan(http.StatusOK, 1, 2, 1)

	// At the limit of open traces, only a span that would open another is rejected.
	in.openTraces.Store(MaxOpenTraces)
	sendSpan(http.StatusTooManyRequests, 2, 2, 1)
	sendSpan(http.StatusOK, 1, 3, 1)
	sendSpan(http.StatusOK, 3, 1, 0)
	if counts := [3]int{countSpans(1), countSpans(2), countSpans(3)}; counts != [3]int{2, 0, 1} {
		t.Fatalf("the traces have %v spans", counts)
	}
}

func containsProse(value any) bool {
	switch v := value.(type) {
	case string:
		return isProse(v)
	case []any:
		return slices.ContainsFunc(v, containsProse)
	case map[string]any:
		return slices.ContainsFunc(slices.Collect(maps.Values(v)), containsProse)
	}
	return false
}

func FuzzRedactionRemovesProse(f *testing.F) {
	for _, seed := range []string{`{"order":"A-1","notes":[1,"my card"],"to":{"name":"Ann\u0020Lee"}}`, `"a\tb"`, `[1.50,"ก"]`, `{"a":"my card","a":1}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if !json.Valid(data) {
			return
		}
		input, _ := contentFilter{tasks: []map[string]*suite.Task{{}}, retainsArgs: true}.redactInput("", data)
		for _, redacted := range []json.RawMessage{input, contentFilter{}.redactArgs(data)} {
			if !json.Valid(redacted) || containsProse(decodeJSON(redacted)) {
				t.Errorf("%s was redacted to %s", data, redacted)
			}
		}
	})
}
