package report_test

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/app/analysis"
	"github.com/evigate/evigate/internal/explore/archive"
	"github.com/evigate/evigate/internal/report"
)

// renderAllFormats renders, in each format, a ledger that has text in every string field.
func renderAllFormats(t *testing.T, text string) map[string]string {
	quoted, _ := json.Marshal("x" + text)
	var rows string
	for i, state := range []string{"verified", "failed"} {
		rows += fmt.Sprintf(`{"variant":%s,"task":%[2]s,"trial":0,"claim":"done","reply":%[2]s,"input":%[2]s,"error":%[2]s,"tags":{"t":%[2]s},`+
			`"checks":[{"name":%[2]s,"state":%[3]q,"reason":%[2]s}],"rules":[{"name":%[2]s,"state":%[3]q}],"quality":[{"grader":%[2]s,"score":1}],`+
			`"cost":{"usd":1},"tool_calls":[{"name":%[2]s,"args":{"a":%[2]s},"output":%[2]s}]}`+"\n", []string{`"base"`, string(quoted)}[i], quoted, state)
	}
	request := analysis.Request{
		Paths: []string{"-"}, Stdin: strings.NewReader(rows), Baseline: "base", By: []string{"t"},
		Gates: map[string]gate.Threshold{"task_success[t]": {Min: new(0.9), On: "value"}},
	}
	result, err := analysis.Gate(t.Context(), request)
	if err != nil {
		t.Fatal(err)
	}
	options := report.Options{Records: func(o archive.Options) *archive.Archive {
		request.Stdin = strings.NewReader(rows)
		records, err := archive.New(o, func(newSink func() evidence.Sink) error { return analysis.Records(t.Context(), request, newSink) })
		if err != nil {
			t.Fatal(err)
		}
		return records
	}}
	outputs := map[string]string{}
	for _, name := range report.ListFormatNames() {
		format, err := report.GetFormat(name)
		if err != nil {
			t.Fatal(err)
		}
		var b bytes.Buffer
		if err := format.Write(&b, result, options); err != nil {
			t.Fatal(err)
		}
		outputs[format.Name] = b.String()
	}
	return outputs
}

func TestUntrustedTextCannotChangeReportStructure(t *testing.T) {
	tags, cells := regexp.MustCompile(`<[a-z/!]+|="`), regexp.MustCompile(`\\\||\|`)
	describeStructure := func(outputs map[string]string) string {
		var cases struct {
			Cases []struct{} `xml:"testsuite>testcase"`
		}
		err := xml.Unmarshal([]byte(outputs["junit"]), &cases)
		table := ""
		for line := range strings.Lines(outputs["markdown"]) {
			table += line[:1]
			if line[0] == '|' {
				table += strings.ReplaceAll(strings.Join(cells.FindAllString(line, -1), ""), `\|`, "")
			}
		}
		return fmt.Sprint(err, len(cases.Cases), table, tags.FindAllString(outputs["html"], -1))
	}
	expected := describeStructure(renderAllFormats(t, "plain"))
	for _, text := range []string{`</noscript><b x="'>`, "a | b\n\n# c `d` \\| @e", "]]><!-- \x1b[2J \x00 \u202e \uffff", "=1+1 {{.}} %s $a$"} {
		outputs := renderAllFormats(t, text)
		if actual := describeStructure(outputs); actual != expected {
			t.Errorf("with %q the structure is\n%.600s\nexpected\n%.600s", text, actual, expected)
		}
		for name, out := range outputs {
			if name != "json" && strings.ContainsAny(out, "\x00\x1b\u202e") {
				t.Errorf("%s contains a control character", name)
			}
		}
	}
}
