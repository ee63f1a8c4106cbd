package analysis

import (
	"errors"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/gate"
)

const (
	verifiedRow = `{"variant":"old","task":"a","outcome":{"state":"verified"}}` + "\n"
	failedRow   = `{"variant":"new","task":"a","outcome":{"state":"failed"}}` + "\n"
)

// createFiles changes to a temporary directory and writes files to it, by name.
func createFiles(t *testing.T, files map[string]string) {
	t.Chdir(t.TempDir())
	for name, content := range files {
		if err := os.WriteFile(name, []byte(content), 0o666); err != nil {
			t.Fatal(err)
		}
	}
}

func TestSplitBaselinePrefersAnExistingPath(t *testing.T) {
	createFiles(t, map[string]string{"run": "", "run#1": ""})
	for baseline, expected := range map[string][3]any{
		"run": {"run", "", true}, "run#v2": {"run", "v2", true}, "run#1": {"run#1", "", true}, "v1#x": {"v1#x", "", false}, "": {"", "", false},
	} {
		path, variant, exists := SplitBaseline(baseline)
		if actual := [3]any{path, variant, exists}; actual != expected {
			t.Errorf("SplitBaseline(%q) = %v, expected %v", baseline, actual, expected)
		}
	}
}

func TestBaselineVariantTakesPrecedenceOverAPath(t *testing.T) {
	createFiles(t, map[string]string{"both.jsonl": verifiedRow + failedRow, "old": "not a ledger"})
	result, err := Compare(t.Context(), "", Request{Paths: []string{"both.jsonl"}, Baseline: "old"})
	if err != nil || len(result.Comparisons) != 1 {
		t.Fatalf("got %+v, %v; expected one comparison", result, err)
	}
	_, err = Report(t.Context(), Request{Paths: []string{"both.jsonl"}, Baseline: "older"})
	if err == nil || !strings.Contains(err.Error(), `baseline "older"`) {
		t.Errorf("got %v, expected an error that names the baseline", err)
	}
}

func TestCompareSelectsAVariantOfTheBaselineRun(t *testing.T) {
	createFiles(t, map[string]string{"both.jsonl": verifiedRow + failedRow, "next.jsonl": strings.Replace(failedRow, "new", "next", 1)})
	for baselinePath, variant := range map[string]string{"both.jsonl": "old", "both.jsonl#old": "new"} {
		result, err := Compare(t.Context(), baselinePath, Request{Paths: []string{"next.jsonl"}, Baseline: variant})
		if err != nil || len(result.Comparisons) != 1 || result.Comparisons[0].Baseline != "old" {
			t.Errorf("%s with variant %s: got %+v, %v; expected a comparison with old", baselinePath, variant, result, err)
		}
	}
}

func TestRequestGatesNeverLoosenARecordedPolicy(t *testing.T) {
	createFiles(t, map[string]string{"ledger.jsonl": `{"kind":"run","run":"r","variants":[{"name":"v"}],"policy":{"gates":{"task_success":{"min":0.9,"on":"value"}}}}
{"run":"r","variant":"v","task":"a","outcome":{"state":"verified"}}
{"run":"r","variant":"v","task":"b","outcome":{"state":"failed"}}
`})
	result, err := Gate(t.Context(), Request{Paths: []string{"ledger.jsonl"}, Gates: map[string]gate.Threshold{"task_success": {Min: new(0.1)}}})
	if err != nil {
		t.Fatal(err)
	}
	if result.Verdict != gate.Fail || !strings.Contains(strings.Join(result.Notes, "\n"), "still applies") {
		t.Errorf("verdict %s with notes %q, expected a failure at the recorded minimum", result.Verdict, result.Notes)
	}
}

func TestReviewHasAVerdictOnlyWithAThreshold(t *testing.T) {
	createFiles(t, map[string]string{"ledger.jsonl": failedRow})
	for expected, gates := range map[gate.Verdict]map[string]gate.Threshold{"": nil, gate.Fail: {"task_success": {Min: new(0.99)}}} {
		result, err := Review(t.Context(), Request{Paths: []string{"ledger.jsonl"}, Gates: gates})
		if err != nil || result.Verdict != expected {
			t.Errorf("got %+v, %v; expected verdict %q", result, err, expected)
		}
	}
}

func TestMergeGatesOverridesConditionsInACopy(t *testing.T) {
	base := map[string]gate.Threshold{"a": {Min: new(0.5), NoRegression: true}}
	merged := MergeGates(base, map[string]gate.Threshold{"a": {Min: new(0.8)}, "b": {Max: new(2.0)}})
	expected := map[string]gate.Threshold{"a": {Min: new(0.8), NoRegression: true}, "b": {Max: new(2.0)}}
	if !reflect.DeepEqual(merged, expected) || len(base) != 1 || *base["a"].Min != 0.5 {
		t.Errorf("merged %+v from base %+v", merged, base)
	}
}

func TestBuildRunPolicyValidatesThresholdsAndBaseline(t *testing.T) {
	createFiles(t, map[string]string{"invalid.jsonl": "{"})
	variants, gates := []string{"old", "new"}, map[string]gate.Threshold{"task_success": {Min: new(0.5)}}
	if _, err := new(Request).BuildRunPolicy(t.Context(), gate.Policy{}, variants); !errors.Is(err, gate.ErrNoThreshold) {
		t.Errorf("got %v, expected ErrNoThreshold", err)
	}
	for baseline, isValid := range map[string]bool{"old": true, "older": false, "invalid.jsonl": false} {
		policy, err := (&Request{Gates: gates, Baseline: baseline}).BuildRunPolicy(t.Context(), gate.Policy{}, variants)
		if (err == nil) != isValid || isValid && policy.Baseline != baseline {
			t.Errorf("baseline %q: got %+v, %v", baseline, policy, err)
		}
	}
}

func TestOnlyAViolationReplacesAStoredRuleVerdict(t *testing.T) {
	for state, expected := range map[evidence.State]evidence.State{evidence.Failed: evidence.Failed, evidence.Unavailable: evidence.Verified} {
		merged := mergeRuleVerdict([]evidence.Rule{{Name: "r", State: evidence.Verified}}, evidence.Rule{Name: "r", State: state})
		if len(merged) != 1 || merged[0].State != expected {
			t.Errorf("merging state %v: got %+v, expected state %v", state, merged, expected)
		}
	}
}
