package otlp

import (
	"encoding/json"
	"slices"
	"testing"
	"unicode/utf8"

	"go.opentelemetry.io/collector/pdata/plog"
	"go.opentelemetry.io/collector/pdata/ptrace"
)

// FuzzRequest checks that an accepted request yields a valid record, and an equal one after its spans are serialized and
// duplicated.
func FuzzRequest(f *testing.F) {
	const jsonOffset = 3 // added to the signal
	td := buildTraces(testSpan{id: 1, attrs: newAgentAttributes("final_result", "[{}]")}, testSpan{id: 2, parent: 1, attrs: newChatAttributes(1, 2)}, testSpan{id: 3, parent: 1, attrs: newToolAttributes("a", "input.value", "{}")})
	ld := plog.NewLogs()
	_ = ld.ResourceLogs().AppendEmpty().ScopeLogs().AppendEmpty().LogRecords().AppendEmpty().Attributes().FromRaw(
		attrs{"gen_ai.evaluation.name": "right", "gen_ai.evaluation.score.value": 0.5, "gen_ai.response.id": "r"})
	decodeSpans := func(kind uint8, data []byte) []Span {
		var b Batch
		r := Reader{Content: true}
		decode := r.DecodeProtobuf
		if kind%6 >= jsonOffset {
			decode = r.DecodeJSON
		}
		if decode(Signal(kind%3), data, &b) != nil {
			return nil
		}
		return b.Spans
	}
	for kind, marshal := range map[Signal]func() ([]byte, error){
		Traces:              func() ([]byte, error) { return (&ptrace.ProtoMarshaler{}).MarshalTraces(td) },
		Traces + jsonOffset: func() ([]byte, error) { return (&ptrace.JSONMarshaler{}).MarshalTraces(td) },
		Logs:                func() ([]byte, error) { return (&plog.ProtoMarshaler{}).MarshalLogs(ld) },
		Logs + jsonOffset:   func() ([]byte, error) { return (&plog.JSONMarshaler{}).MarshalLogs(ld) },
	} {
		data, _ := marshal()
		if len(decodeSpans(uint8(kind), data)) == 0 {
			f.Fatalf("the seed of kind %d yields no span", kind)
		}
		f.Add(uint8(kind), data)
	}
	f.Fuzz(func(t *testing.T, kind uint8, data []byte) {
		spans := decodeSpans(kind, data)
		if len(spans) == 0 {
			return
		}
		var decoded []Span
		if stored, err := json.Marshal(spans); err != nil || json.Unmarshal(stored, &decoded) != nil {
			t.Fatalf("the spans cannot be stored: %v", err)
		}
		record := SummarizeTrace(SortAndDedupSpans(spans)).BuildRecord()
		decodedRecord := SummarizeTrace(SortAndDedupSpans(slices.Concat(decoded, decoded))).BuildRecord()
		if len(decodedRecord.ToolCalls) != len(record.ToolCalls) || len(decodedRecord.Usage) != len(record.Usage) || decodedRecord.State() != record.State() {
			t.Fatalf("got %+v, and from the store %+v", record, decodedRecord)
		}
		record.Task, record.Claim, record.Status = "t", "", ""
		if err := record.Validate(); err != nil {
			t.Fatal(err)
		}
	})
}

func FuzzFindLastMessage(f *testing.F) {
	f.Add(`[{"role":"assistant","parts":[{"type":"text","content":"a"},{"type":"tool_call"}]}]`)
	f.Add(`{"choices":[{"message":{"role":"user","content":"\u00e9"}}]}`)
	f.Fuzz(func(t *testing.T, attribute string) {
		if text := findLastMessage(attribute, "assistant"); !utf8.ValidString(text) || len(text) > 3*len(attribute) {
			t.Fatalf("%q gave %q", attribute, text)
		}
	})
}
