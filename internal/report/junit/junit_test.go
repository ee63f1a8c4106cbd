package junit

import (
	"encoding/xml"
	"errors"
	"strings"
	"testing"

	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/app/analysis"
	"github.com/evigate/evigate/internal/report/content"
)

func TestCaseNamesAreUnique(t *testing.T) {
	var gates []*gate.Gate
	for _, name := range []string{"", "a", "a ", "a (2)", "a\n", "a\uffff", "a\ufffe", "a\xff", `a\x00`, "a\x00"} {
		gates = append(gates, &gate.Gate{Metric: name, Result: gate.Fail, Reason: name})
	}
	var out strings.Builder
	var decoded struct {
		Cases []struct {
			Name    string    `xml:"name,attr"`
			Failure *struct{} `xml:"failure"`
		} `xml:"testsuite>testcase"`
	}
	if err := errors.Join(writeSuites(&out, []testSuite{{"<s>", listGateCases(gates)}}), xml.Unmarshal([]byte(out.String()), &decoded)); err != nil {
		t.Fatal(err)
	}
	failed := map[string]bool{}
	for _, c := range decoded.Cases {
		if c.Failure != nil {
			failed[strings.TrimSpace(c.Name)] = true
		}
	}
	if len(failed) != len(gates) {
		t.Errorf("found %d distinct failures in\n%s", len(failed), &out)
	}
}

func TestTaskCasesFailOnlyIfVariantDoesNotPass(t *testing.T) {
	result, err := analysis.Gate(t.Context(), analysis.Request{Paths: []string{"../testdata/refunds.jsonl"}})
	if err != nil {
		t.Fatal(err)
	}
	for verdict, expectedParts := range map[gate.Verdict][]string{
		gate.Fail: {
			`<testsuite name="v2.tasks" tests="6" failures="1" errors="1" skipped="1" `,
			`<failure message="1 of 2 trials verified; false success" type="failed">`,
			`<error message="1 of 2 trials verified" type="unavailable">`,
			`<skipped message="1 of 2 trials verified; the rest wait for a decision">`,
			`<testcase classname="v2.gate" name="2 veto: false_success" `,
		},
		gate.Pass: {
			`<testsuite name="v2.tasks" tests="6" failures="0" errors="0" skipped="3" `,
			`<skipped message="allowed by the gate: 1 of 2 trials verified; false success">`,
		},
	} {
		content.ListCandidates(result)[0].Verdict = verdict
		var output strings.Builder
		if err := Write(&output, result); err != nil {
			t.Fatal(err)
		}
		for _, expected := range expectedParts {
			if !strings.Contains(output.String(), expected) {
				t.Errorf("verdict %s: expected %s in:\n%s", verdict, expected, &output)
			}
		}
		if strings.Contains(output.String(), `name="v1.`) {
			t.Error("the baseline has a test suite")
		}
	}
}
