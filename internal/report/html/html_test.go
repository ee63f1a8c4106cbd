package html

import (
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/jba/templatecheck"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/app/analysis"
	"github.com/evigate/evigate/internal/explore/archive"
	"github.com/evigate/evigate/internal/report/content"
)

// Templates access Go names by reflection, so the compiler does not detect a renamed field. This test
// checks every branch, including those that no fixture executes.
func TestTemplatesMatchTheirDataTypes(t *testing.T) {
	for name, data := range map[string]any{
		"file": fileView{}, "metric": &MetricPage{}, "trial": &TrialPage{}, "execution": &ExecutionView{},
		"gate": gateCard{}, "calibration": []*content.JudgeReport{},
	} {
		if err := templatecheck.CheckHTML(NewTemplateSet().Lookup(name), data); err != nil {
			t.Errorf("template %q: %v", name, err)
		}
	}
}

func renderFile(t *testing.T, withRecords bool) string {
	t.Helper()
	request := analysis.Request{Paths: []string{"../testdata/refunds.jsonl"}, By: []string{"half"}}
	result, err := analysis.Gate(t.Context(), request)
	if err != nil {
		t.Fatal(err)
	}
	loadRecords := func(options archive.Options) *archive.Archive {
		records, err := archive.New(options, func(newSink func() evidence.Sink) error { return analysis.Records(t.Context(), request, newSink) })
		if err != nil {
			t.Fatal(err)
		}
		return records
	}
	if !withRecords {
		loadRecords = nil
	}
	var output strings.Builder
	if err := Write(&output, result, loadRecords, false); err != nil {
		t.Fatal(err)
	}
	return output.String()
}

func TestFileContainsOverviewMetricAndTrialPages(t *testing.T) {
	file := renderFile(t, true)
	for _, expected := range []string{
		"<title>Fail: refunds · evigate</title>", "<h1>v2 must not ship</h1>", "half=h1", ">min 50%</text>", "was: gave up", `id="m-task_success"`,
		"Revision 1, by ana: reconciled", "&lt;b&gt;Refunded.&lt;/b&gt;", "effect failed", "Attempt 0, revision 0", "<b>0.500</b>",
		"<dd>finance</dd>", "The transcript missing.json is not shown",
	} {
		if !strings.Contains(file, expected) {
			t.Errorf("the file lacks %q", expected)
		}
	}
	if count := len(regexp.MustCompile(` id="t\d+-\d+"`).FindAllString(file, -1)); count != 24 {
		t.Errorf("the file has %d trial pages, expected 24", count)
	}
	ids := map[string]bool{}
	for _, match := range regexp.MustCompile(` id="([^"]+)"`).FindAllStringSubmatch(file, -1) {
		ids[match[1]] = true
	}
	for _, match := range regexp.MustCompile(`href="#([^"]+)"`).FindAllStringSubmatch(file, -1) {
		if !ids[match[1]] {
			t.Errorf("link %s has no target", match[0])
		}
	}
}

func TestTrialPageWithoutRecordsShowsReason(t *testing.T) {
	if file := renderFile(t, false); !strings.Contains(file, "gave up</p>") || !strings.Contains(file, "record is not here") {
		t.Error("expected the trial's reason and a note on the missing record")
	}
}

func TestTruncationRetainsEndsOfTextAndCallsWithEffects(t *testing.T) {
	record := &evidence.Record{Reply: new("start " + strings.Repeat("é", 5000) + " end"), ToolCalls: make([]evidence.ToolCall, 10)}
	record.ToolCalls[0] = evidence.ToolCall{Name: "refund", Effect: "failed"}
	view, isTruncated := NewExecutionView(record, "ledger.jsonl", Limit{Bytes: 500, Items: 3})
	reply := view.FindReply()
	if !isTruncated || len(reply) > 600 || !utf8.ValidString(reply) || !strings.HasPrefix(reply, "start ") || !strings.HasSuffix(reply, " end") {
		t.Errorf("isTruncated = %v, reply = %q", isTruncated, reply)
	}
	if len(view.Calls) != 3 || view.Calls[0].Name != "refund" {
		t.Errorf("expected 3 calls that start with refund, got %+v", view.Calls)
	}
}
