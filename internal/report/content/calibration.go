package content

import (
	"strconv"
	"strings"

	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/judge/calibrate"
	"github.com/evigate/evigate/internal/textfmt"
)

// MaxDisagreements is the number of a judge's disagreements in the text and Markdown formats.
const MaxDisagreements = 10

// JudgeReport is the calibration of one judge as text. The first row of each table is its header.
type JudgeReport struct {
	Title                               string
	Gates                               []*gate.Gate
	Agreement, Confusion, Disagreements [][]string
	Notes                               []string
}

// NewJudgeReport returns the report of judge, without the table of disagreements.
func NewJudgeReport(judge *calibrate.Judge) *JudgeReport {
	report := &JudgeReport{Title: judge.Name, Gates: judge.Gates, Agreement: [][]string{{"", "value", "95% interval", ""}}}
	if judge.Models != nil {
		report.Title += " (" + joinWithAnd(judge.Models) + ")"
	}
	report.Title += ": " + textfmt.Pluralize(judge.Trials, "labelled item") + " in " + textfmt.Pluralize(judge.Tasks, "task")
	if judge.By != nil {
		report.Title += ", by " + joinWithAnd(judge.By)
	}

	denominators := map[string]string{"judge_sensitivity": " of what people passed", "judge_specificity": " of what people failed"}
	for _, value := range judge.Values {
		d, counts := value.Definition, ""
		if len(judge.Confusion.Labels) == 2 && strings.HasPrefix(d.ID, "judge_kappa_") {
			continue // with two labels, weighted kappa equals unweighted kappa
		}
		if d.Unit == textfmt.Rate {
			counts = FormatCounts(value) + denominators[d.ID]
		}
		report.Agreement = append(report.Agreement, []string{d.Name, FormatValue(value), d.Unit.FormatRange(value.Lower, value.Upper), counts})
		report.Notes = append(report.Notes, value.Notes...)
	}

	report.Confusion = [][]string{append([]string{`people \ judge`}, judge.Confusion.Labels...)}
	for i, label := range judge.Confusion.Labels {
		row := []string{label}
		for _, count := range judge.Confusion.Counts[i] {
			row = append(row, strconv.Itoa(count))
		}
		report.Confusion = append(report.Confusion, row)
	}
	return report
}

// BuildJudgeReports returns the report of each judge, with at most maxDisagreements disagreements.
func BuildJudgeReports(result *calibrate.Result, maxDisagreements int) []*JudgeReport {
	var reports []*JudgeReport
	for _, judge := range result.Judges {
		report := NewJudgeReport(judge)
		for i, d := range judge.Disagreements[:min(len(judge.Disagreements), maxDisagreements)] {
			if i == 0 {
				report.Disagreements = [][]string{{"disagreement", "judge", "people", "asked", "judge's reason", "note"}}
			}
			report.Disagreements = append(report.Disagreements, []string{d.Task + " (" + d.Where + ")", d.Judge, d.Human, d.Question, d.Reason, d.Note})
		}
		if omitted := len(judge.Disagreements) - maxDisagreements; omitted > 0 {
			report.Notes = append(report.Notes, textfmt.Pluralize(omitted, "further disagreement")+" left out; the JSON format lists them all")
		}
		reports = append(reports, report)
	}
	return reports
}

// FormatTrust returns the result of a calibration gate.
func FormatTrust(g *gate.Gate) string {
	if g.Result == gate.Pass {
		return "trusted"
	}
	return "not trusted"
}
