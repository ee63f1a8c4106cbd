package trace_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/importer"
	"github.com/evigate/evigate/internal/importer/importertest"
)

const (
	standardSpans = `[{"traceId":"0102030405060708090a0b0c0d0e0f10","spanId":"0000000000000002","parentSpanId":"0000000000000001",
"startTimeUnixNano":"1700000000001000000","endTimeUnixNano":"1700000000002000000","status":{"code":2,"message":"declined"},
"attributes":[{"key":"gen_ai.tool.name","value":{"stringValue":"pay"}}]},
{"traceId":"0102030405060708090a0b0c0d0e0f10","spanId":"0000000000000001","startTimeUnixNano":"1700000000000000000","endTimeUnixNano":"1700000000003000000",
"attributes":[{"key":"gen_ai.request.model","value":{"stringValue":"m"}},{"key":"gen_ai.usage.prompt_tokens","value":{"intValue":"7"}}]}]`
	standardResource = `"resource":{"attributes":[{"key":"service.name","value":{"stringValue":"shop"}}]}`
	standardTrace    = `{"resourceSpans":[{` + standardResource + `,"scopeSpans":[{"scope":{},"spans":` + standardSpans + `}]}]}`
	standardLog      = `{"resourceLogs":[{"scopeLogs":[{"logRecords":[{"timeUnixNano":"1","traceId":"0102030405060708090a0b0c0d0e0f10",
"eventName":"gen_ai.evaluation.result","attributes":[{"key":"gen_ai.evaluation.score.value","value":{"doubleValue":1}}]}]}]}]}`
	jaegerSample = `{"traceID":"102030405060708090a0b0c0d0e0f10","spans":[{"traceID":"102030405060708090a0b0c0d0e0f10","spanID":"2","operationName":"x","processID":"p",
"references":[{"refType":"CHILD_OF","spanID":"1"}],"startTime":1700000000001000,"duration":1000,
"tags":[{"key":"gen_ai.tool.name","value":"pay"},{"key":"error","value":true},{"key":"otel.status_description","value":"declined"}]},
{"traceID":"102030405060708090a0b0c0d0e0f10","spanID":"1","processID":"p","startTime":1700000000000000,"duration":3000,
"tags":[{"key":"gen_ai.request.model","value":"m"},{"key":"gen_ai.usage.prompt_tokens","value":7}]}],"processes":{"p":{"serviceName":"shop"}}}`
)

func buildProtobufSamples(t testing.TB) (traces, logs, metrics []byte) {
	t.Helper()
	td, err1 := (&ptrace.JSONUnmarshaler{}).UnmarshalTraces([]byte(standardTrace))
	ld, err2 := (&plog.JSONUnmarshaler{}).UnmarshalLogs([]byte(standardLog))
	if err1 != nil || err2 != nil {
		t.Fatal(err1, err2)
	}
	md := pmetric.NewMetrics()
	sample := md.ResourceMetrics().AppendEmpty().ScopeMetrics().AppendEmpty().Metrics().AppendEmpty()
	sample.SetName("sixteen.letters.")
	sample.SetEmptySum().DataPoints().AppendEmpty().SetIntValue(1)
	traces, _ = (&ptrace.ProtoMarshaler{}).MarshalTraces(td)
	logs, _ = (&plog.ProtoMarshaler{}).MarshalLogs(ld)
	metrics, _ = (&pmetric.ProtoMarshaler{}).MarshalMetrics(md)
	return traces, logs, metrics
}

func encodeFrames(requests ...[]byte) (file []byte) {
	for _, request := range requests {
		file = append(binary.BigEndian.AppendUint32(file, uint32(len(request))), request...)
	}
	return file
}

func buildTraceEncodings(t testing.TB) map[string]string {
	traces, _, metrics := buildProtobufSamples(t)
	encoder, _ := zstd.NewWriter(nil)
	replace := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(standardTrace) }
	return map[string]string{
		"standard": standardTrace,
		"a list":   "[" + standardTrace + ",{}]",
		"repeated": standardTrace + "\n" + `{"resourceMetrics":[]}` + "\n" + standardTrace,
		"protobuf's printer": replace("0102030405060708090a0b0c0d0e0f10", "AQIDBAUGBwgJCgsMDQ4PEA==", "0000000000000001", "AAAAAAAAAAE=",
			"0000000000000002", "AAAAAAAAAAI=", `"code":2`, `"code":"STATUS_CODE_ERROR"`),
		"snake case": replace("resourceSpans", "resource_spans", "scopeSpans", "scope_spans", "traceId", "trace_id", "spanId", "span_id",
			"parentSpanId", "parent_span_id", "TimeUnixNano", "_time_unix_nano", "Value", "_value"),
		"resource last":    `{"resourceSpans":[{"scopeSpans":[{"spans":` + standardSpans + `}],` + standardResource + `}]}`,
		"Tempo":            replace("resourceSpans", "batches", "scopeSpans", "instrumentationLibrarySpans", `"7"`, "7", `"1700000000001000000"`, "1700000000001000000"),
		"Tempo 2":          `{"trace":` + standardTrace + `,"metrics":{}}`,
		"Jaeger 3":         `{"result":` + standardTrace + `}`,
		"Jaeger":           `{"data":[` + jaegerSample + `],"errors":null}`,
		"Jaeger, bare":     jaegerSample,
		"Jaeger, a list":   "[" + jaegerSample + "]",
		"protobuf":         string(traces),
		"protobuf, twice":  string(slices.Concat(traces, traces)),
		"framed":           string(encodeFrames(metrics, traces)),
		"framed zstd":      string(encodeFrames(encoder.EncodeAll(metrics, nil), encoder.EncodeAll(traces, nil))),
		"framed zstd JSON": string(encodeFrames(encoder.EncodeAll([]byte(`{"resourceMetrics":[]}`), nil), encoder.EncodeAll([]byte(standardTrace), nil))),
		"gzip":             string(importertest.Gzip(traces)),
	}
}

func TestAllEncodingsYieldEqualRecord(t *testing.T) {
	expected := `{"run":"stdin","variant":"shop","task":"0102030405060708090a0b0c0d0e0f10","trial":0,` +
		`"tool_calls":[{"name":"pay","result":"error","reason":"declined","code":"other","start_ms":1,"duration_ms":1}],"usage":[{"model":"m","input":7}],` +
		`"duration_ms":3,"steps":1,"started_at":"2023-11-14T22:13:20Z","trace_id":"0102030405060708090a0b0c0d0e0f10"}`
	for name, form := range buildTraceEncodings(t) {
		t.Run(name, func(t *testing.T) {
			m, err := importertest.ReadBytes(t, []byte(form))
			if got := strings.TrimSpace(strings.Join(importertest.MarshalSorted(t, m, err), "")); got != expected {
				t.Errorf("got %s", got)
			}
		})
	}
}

func TestProtobufLogRecordsSetVerdicts(t *testing.T) {
	traces, logs, _ := buildProtobufSamples(t)
	m, err := importertest.ReadBytes(t, encodeFrames(logs, traces))
	if err != nil || len(m.Records) != 1 || m.Records[0].Standing() != evidence.StandingPassed {
		t.Error(m.Records, err)
	}
}

func TestTruncatedTracesAreRejected(t *testing.T) {
	if testing.Short() {
		t.Skip("imports about 400 files")
	}
	forms := buildTraceEncodings(t)
	for form, name := range map[string]string{"standard": "t.json", "Jaeger": "t.json", "protobuf": "t.pb", "framed": "t.binpb", "framed zstd JSON": "t.json"} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, "valid.jsonl"), []byte(`{"task":"a"}`+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		for length := len(forms[form]) - 1; length > 0; length -= 7 {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(forms[form][:length]), 0o600); err != nil {
				t.Fatal(err)
			}
			m, err := importertest.ReadPaths(t, importer.Options{}, dir)
			if !strings.Contains(fmt.Sprint(err), name) && !strings.Contains(fmt.Sprint(m.Warnings), "no trials") {
				t.Errorf("%s truncated at %d: %v", form, length, err)
			}
		}
	}
}

// The resource may precede or follow its spans.
func TestLargeRequestIsReadInChunks(t *testing.T) {
	if testing.Short() {
		t.Skip("imports 6,000 spans")
	}
	var spans []string
	for i := range 3000 {
		spans = append(spans, fmt.Sprintf(`{"traceId":"%032x","spanId":"%016x","attributes":[{"key":"gen_ai.tool.name","value":{"stringValue":"t%d"}}]}`, 1+i%3, 1+i, i))
	}
	scopes := `"scopeSpans":[{"scope":{},"spans":[` + strings.Join(spans, ",") + `]}]`
	for _, resource := range []string{standardResource + "," + scopes, scopes + "," + standardResource} {
		m, err := importertest.ReadBytes(t, []byte(`{"resourceSpans":[{`+resource+`}]}`))
		if err != nil || len(m.Records) != 3 || m.Records[2].Variant != "shop" || len(m.Records[2].ToolCalls) != 1000 {
			t.Error(len(m.Records), err)
		}
	}
}

// One verdicts file covers both sides of a comparison, and each side uses only its own rows.
func TestVerdictsOfComparedTracesAreSkipped(t *testing.T) {
	t.Chdir(t.TempDir())
	const id = "0102030405060708090a0b0c0d0e0f1"
	for name, content := range map[string]string{
		"new.json": standardTrace, "old.json": strings.ReplaceAll(standardTrace, id+"0", id+"1"),
		"traces.csv": "trace_id,task,passed\n" + id + "0,m,yes\n" + id + "1,m,no\n", "tasks.csv": "task,passed\nm,yes\n",
	} {
		if err := os.WriteFile(name, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	opts := importer.Options{Verdicts: "traces.csv", OtherSide: []string{"old.json"}, Map: map[string]string{"task": "gen_ai.request.model"}}
	if m, err := importertest.ReadPaths(t, opts, "new.json"); err != nil || len(m.Records) != 1 || m.Records[0].Standing() != evidence.StandingPassed {
		t.Error(m.Records, err)
	}
	opts.Verdicts = "tasks.csv"
	if _, err := importertest.ReadPaths(t, opts, "new.json"); !strings.Contains(fmt.Sprint(err), "several variants") {
		t.Error(err)
	}
}

func FuzzTraces(f *testing.F) {
	seeds := [][]byte{[]byte(standardTrace + standardLog)}
	for _, form := range buildTraceEncodings(f) {
		seeds = append(seeds, []byte(form))
	}
	importertest.FuzzRead(f, seeds...)
}

// FuzzVerdicts also checks that one trace never yields more than one passed trial.
func FuzzVerdicts(f *testing.F) {
	traces := filepath.Join(f.TempDir(), "traces.json")
	if err := os.WriteFile(traces, []byte(standardTrace), 0o600); err != nil {
		f.Fatal(err)
	}
	const id = "0102030405060708090a0b0c0d0e0f10"
	readVerdicts := func(t testing.TB, verdicts []byte) (*evidence.Memory, error) {
		return importertest.ReadPaths(t, importer.Options{Stdin: bytes.NewReader(verdicts), Verdicts: "-", Map: map[string]string{"task": "gen_ai.request.model"}}, traces)
	}
	for _, seed := range []string{
		"trace_id,task,passed,trial\n" + id + ",m,yes,0\n1,m,no,1\n",
		`[{"task":"m","outcome":{"state":"verified"},"score":0.5},{"task":"m","outcome":"pass"}]`,
		`{"task":"m","trace_id":"` + id + `","trial":0,"outcome":{"state":"failed"},"tags":{"a":"b"}}`,
	} {
		if _, err := readVerdicts(f, []byte(seed)); err != nil {
			f.Fatalf("seed %q is rejected: %v", seed, err)
		}
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, verdicts []byte) {
		m, err := readVerdicts(t, verdicts)
		importertest.CheckResult(t, m, err)
		if passed := slices.DeleteFunc(m.Records, func(r *evidence.Record) bool { return r.Standing() != evidence.StandingPassed }); len(passed) > 1 {
			t.Errorf("%d passes of one trace", len(passed))
		}
	})
}
