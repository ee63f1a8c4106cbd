package report_test

import (
	"strings"
	"testing"

	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/judge/calibrate"
	"github.com/evigate/evigate/internal/report"
	"github.com/evigate/evigate/internal/report/text"
)

func TestFormatIsSelectedByExtensionIgnoringCase(t *testing.T) {
	for path, expected := range map[string]string{"a.TXT": "text", "a.json": "json", "a.md": "markdown", "a.htm": "html", "a.xml": "junit", "a.csv": "", "xml": ""} {
		if format, err := report.GetFormatByExtension(path); format.Name != expected || (err == nil) != (expected != "") {
			t.Errorf("%s: got format %q and error %v, expected %q", path, format.Name, err, expected)
		}
	}
}

func TestEveryFormatRendersCalibration(t *testing.T) {
	judge := &calibrate.Judge{Disagreements: []calibrate.Disagreement{{Task: "t1", Reason: "too curt"}}}
	judge.Name, judge.Gates = "polite", []*gate.Gate{{Metric: "judge_kappa", Result: gate.Fail, Reason: "low kappa"}}
	judge.Confusion = calibrate.Confusion{Labels: []string{"yes", "no"}, Counts: [][]int{{731, 0}, {1, 2}}}
	for _, name := range report.ListFormatNames() {
		format, err := report.GetFormat(name)
		var output strings.Builder
		if err == nil {
			err = report.WriteCalibration(&output, format, &calibrate.Result{Judges: []*calibrate.Judge{judge}}, text.Terminal{})
		}
		expectedParts := []string{"polite", "low kappa", "731", "too curt"}
		if name == "junit" { // it has only the gates
			expectedParts = expectedParts[:2]
		}
		for _, expected := range expectedParts {
			if err != nil || !strings.Contains(strings.ToLower(output.String()), expected) {
				t.Errorf("format %s lacks %q; error: %v", name, expected, err)
			}
		}
	}
}
