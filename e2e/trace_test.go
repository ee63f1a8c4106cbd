package e2e

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"
)

// TestCorpusTraces reads each export of traces in the corpus and checks it against expected.json.
func TestCorpusTraces(t *testing.T) {
	t.Parallel()
	read := 0
	for path, raw := range loadCorpusExpectations(t) {
		if !strings.HasPrefix(path, "otel/") || strings.Contains(path, "span-lists") {
			continue
		}
		var expected struct {
			Role   string
			Traces float64
			Calls  float64                                `json:"tool_calls"`
			Tokens struct{ Spans, Input, Output float64 } `json:"tokens_innermost_spans"`
		}
		if err := json.Unmarshal(raw, &expected); err != nil {
			t.Fatal(path, err)
		}
		if expected.Role != "" {
			continue
		}
		read++
		report, stderr, code := runCorpusCommand(t, "report", filepath.FromSlash(path))
		if code != 0 || len(report.Variants) != 1 {
			t.Fatalf("%s: exit %d: %s", path, code, stderr)
		}
		v := report.Variants[0]
		checkCorpusValue(t, path+": trials", v.Trials, expected.Traces)
		checkCorpusValue(t, path+": unscored", v.Metrics["unscored_trials"].Value, expected.Traces)
		checkCorpusValue(t, path+": tool calls", v.Metrics["tool_calls"].Value, expected.Calls)
		checkCorpusValue(t, path+": model calls", v.Metrics["model_calls"].Numerator, expected.Tokens.Spans)
		checkCorpusValue(t, path+": input", v.Metrics["input_tokens"].Numerator, expected.Tokens.Input)
		checkCorpusValue(t, path+": output", v.Metrics["output_tokens"].Numerator, expected.Tokens.Output)
	}
	if read == 0 {
		t.Error("the corpus has no traces")
	}
}
