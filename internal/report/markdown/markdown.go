// Package markdown renders results as a pull request comment or a job summary.
package markdown

import (
	"fmt"
	"html"
	"io"
	"slices"
	"strings"

	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/escape"
	"github.com/evigate/evigate/internal/finding"
	"github.com/evigate/evigate/internal/judge/calibrate"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/report/content"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/metric"
)

const (
	// maxBytes is below the 65,536 characters of a GitHub comment, so that the user can add a heading.
	maxBytes          = 60_000
	maxVariantColumns = 4
	maxListedTrials   = 5
	maxListedTasks    = 10
)

var verdictIcons = map[gate.Verdict]string{gate.Pass: "✅", gate.Fail: "❌", gate.Inconclusive: "⚠️"}

// Write writes the sections of result in order of importance, and omits those that exceed the size
// limit. families adds diagnostics, and comparisonsFirst puts the comparisons before the metrics.
func Write(w io.Writer, result *gate.Result, families []catalog.Family, comparisonsFirst bool) error {
	sections := []string{formatVerdict(result, comparisonsFirst)}
	var comparisons []string
	for _, c := range result.Comparisons {
		comparisons = append(comparisons, formatComparison(c, families, !comparisonsFirst))
	}
	if comparisonsFirst {
		sections, comparisons = append(sections, comparisons...), nil
	}
	sections = append(sections, formatNotes(result))
	deciding := result.Deciding()
	if deciding != nil {
		sections = append(sections, formatGates(deciding, deciding.Verdict == gate.Pass))
	}
	for variants := range slices.Chunk(result.Variants, maxVariantColumns) {
		sections = append(sections, formatMetrics(variants, families))
	}
	for _, variant := range result.Variants {
		if variant.Verdict != "" && variant != deciding {
			sections = append(sections, formatGates(variant, true))
		}
	}
	sections = append(sections, comparisons...)
	for _, variant := range result.Variants {
		sections = append(sections, formatFindings(variant), formatSlices(variant))
	}
	var b strings.Builder
	omitted := 0
	for _, section := range sections {
		if b.Len()+len(section) > maxBytes {
			omitted++
		} else if section != "" {
			b.WriteString(section + "\n")
		}
	}
	if omitted > 0 {
		fmt.Fprintf(&b, "_To fit in a comment, this leaves out %s. The HTML and JSON formats have more._\n", textfmt.Pluralize(omitted, "section"))
	}
	_, err := io.WriteString(w, strings.TrimRight(b.String(), "\n")+"\n")
	return err
}

// WriteCalibration writes each judge's agreement with the human labels.
func WriteCalibration(w io.Writer, result *calibrate.Result) error {
	var b strings.Builder
	for _, judge := range content.BuildJudgeReports(result, content.MaxDisagreements) {
		fmt.Fprintf(&b, "## %s\n\n", escape.FormatMarkdown(judge.Title))
		for _, g := range judge.Gates {
			reason := strings.TrimSpace(escape.FormatMarkdown(g.Reason) + ". " + escape.FormatMarkdown(g.Next))
			fmt.Fprintf(&b, "%s **%s:** %s\n\n", verdictIcons[g.Result], content.Capitalize(content.FormatTrust(g)), reason)
		}
		for _, rows := range [][][]string{judge.Agreement, judge.Confusion, judge.Disagreements} {
			for _, row := range rows {
				for i := range row {
					row[i] = escape.FormatMarkdown(row[i])
				}
			}
			if rows != nil {
				b.WriteString(formatTable(rows) + "\n")
			}
		}
		for _, note := range judge.Notes {
			fmt.Fprintf(&b, "**Note:** %s\n\n", escape.FormatMarkdown(note))
		}
	}
	_, err := io.WriteString(w, strings.TrimSuffix(b.String(), "\n"))
	return err
}

func formatVerdict(result *gate.Result, comparisonsFirst bool) string {
	var b strings.Builder
	switch deciding := result.Deciding(); {
	case deciding == nil && comparisonsFirst:
		b.WriteString("## Comparison\n")
	case deciding == nil:
		b.WriteString("## Report, with no verdict\n")
	default:
		title, reason := content.DescribeVerdict(result)
		fmt.Fprintf(&b, "## %s %s: %s\n\n**Why:** %s.\n", verdictIcons[result.Verdict], strings.ToUpper(string(result.Verdict)), escape.FormatMarkdown(title), escape.FormatMarkdown(reason))
		if blocker := deciding.Blocker(); blocker != nil {
			b.WriteString(formatTrials(blocker.Trials))
			if blocker.Next != "" {
				fmt.Fprintf(&b, "\n**Next:** %s\n", escape.FormatMarkdown(blocker.Next))
			}
		}
		for _, verdict := range []gate.Verdict{gate.Fail, gate.Inconclusive, gate.Pass} {
			var names []string
			for _, other := range result.Variants {
				if other != deciding && other.Verdict == verdict && result.Verdict != gate.Pass {
					names = append(names, other.Name)
				}
			}
			if names != nil {
				fmt.Fprintf(&b, "\n**Other variants, %s %s:** %s\n", verdictIcons[verdict], verdict, escape.FormatMarkdown(strings.Join(names, ", ")))
			}
		}
	}
	if !comparisonsFirst { // otherwise the next section lists the broken tasks
		for _, line := range content.ListBrokenTasks(result) {
			fmt.Fprintf(&b, "\n%s\n", escape.FormatMarkdown(line))
		}
	}
	return b.String()
}

func formatNotes(result *gate.Result) string {
	var paragraphs []string
	if unmeasured := content.ListUnmeasured(result); unmeasured != nil {
		paragraphs = append(paragraphs, "**Not measured:** "+escape.FormatMarkdown(strings.Join(unmeasured, "; "))+"\n")
	}
	for _, note := range content.ListInputNotes(result) {
		paragraphs = append(paragraphs, "**Note:** "+escape.FormatMarkdown(note)+"\n")
	}
	return strings.Join(paragraphs, "\n")
}

func formatTrials(trials *metric.Examples) string {
	if trials == nil {
		return ""
	}
	list, shown := "\n", trials.First[:min(len(trials.First), maxListedTrials)]
	for _, trial := range shown {
		list += "- " + escape.FormatMarkdownCode(trial.String())
		if trial.Reason != "" {
			list += ": " + escape.FormatMarkdown(trial.Reason)
		}
		list += "\n"
	}
	if omitted := trials.Count - len(shown); omitted > 0 {
		list += "- and " + textfmt.FormatCount(omitted) + " more\n"
	}
	return list
}

func formatGates(variant *gate.Variant, isCollapsed bool) string {
	rows := [][]string{{"Stage", "Result", "Gate for " + escape.FormatMarkdown(variant.Name)}}
	for i, g := range variant.Gates {
		stage, result := content.FormatStage(g.Stage), verdictIcons[g.Result]+"&nbsp;"+string(g.Result)
		if i > 0 && variant.Gates[i-1].Stage == g.Stage {
			stage = ""
		}
		if g.NotMeasured {
			result = "–"
		} else if g.Diagnostic {
			result += " (diagnostic)"
		}
		rows = append(rows, []string{stage, result, escape.FormatMarkdown(g.Reason)})
	}
	if !isCollapsed {
		return formatTable(rows)
	}
	return formatDetails(fmt.Sprintf("%s Gate for %s: %s", verdictIcons[variant.Verdict], formatHTMLCode(variant.Name), variant.Verdict), formatTable(rows))
}

func formatMetrics(variants []*gate.Variant, families []catalog.Family) string {
	summaries := content.ListSummaries(variants)
	header, sizes := []string{"Value (95% interval), counts"}, []string{"Evidence"}
	for _, variant := range variants {
		header = append(header, content.FormatVariantName(escape.FormatMarkdown(variant.Name), variant.IsBaseline))
		sizes = append(sizes, content.FormatSampleSize(variant.Summary))
	}
	buildRows := func(ids []string) [][]string {
		rows := [][]string{header}
		for _, id := range ids {
			row := []string{escape.FormatMarkdown(summaries.FormatLabel(id))}
			for _, summary := range summaries {
				row = append(row, formatValue(summary.Metrics[id]))
			}
			rows = append(rows, row)
		}
		return rows
	}
	panel, signals, others := content.SelectMetrics(variants)
	primary := slices.Concat(panel, signals)
	others = append(others, summaries.ListMetricIDs(func(d *catalog.Definition) bool {
		return slices.Contains(families, d.Family) && !content.IsQualityID(d.ID) && !slices.Contains(primary, d.ID) && !slices.Contains(others, d.ID)
	})...)
	table := formatTable(append(buildRows(primary), sizes))
	if len(others) > 0 {
		table += "\n" + formatDetails("More metrics", formatTable(buildRows(others)))
	}
	return table
}

func formatValue(value *metric.Value) string {
	if !content.HasData(value) {
		return "not measured"
	}
	text := "**" + content.FormatValue(value) + "**"
	if interval := content.FormatInterval(value); interval != "" {
		text += " (" + interval + ")"
	}
	text += " " + content.FormatCounts(value)
	if remark := content.FormatRemark(value); remark != "" {
		text += "; " + remark
	}
	return escape.FormatMarkdownNumber(text)
}

func formatComparison(c *metric.Comparison, families []catalog.Family, isCollapsed bool) string {
	changes := strings.TrimSpace(escape.FormatMarkdown(content.DescribeChanges(c)) + ". " + content.DescribePower(c))
	paragraphs := []string{fmt.Sprintf("**Compared:** %s: %s", escape.FormatMarkdown(content.FormatComparisonTitle(c)), changes)}
	for _, caveat := range content.ListCaveats(c) {
		paragraphs = append(paragraphs, "> "+escape.FormatMarkdown(caveat))
	}
	summary := strings.Join(paragraphs, "\n\n") + "\n"
	rows := [][]string{{"Metric", "Baseline", "Candidate", "Change", "95% interval", ""}}
	for _, d := range slices.Concat(content.ListMeasuredDifferences(c), content.ListDiagnosticDifferences(c, families)) {
		f := content.FormatDifference(d, c.K)
		rows = append(rows, []string{
			escape.FormatMarkdown(f.Name), escape.FormatMarkdownNumber(f.Baseline), escape.FormatMarkdownNumber(f.Candidate),
			"**" + escape.FormatMarkdownNumber(f.Change) + "**", escape.FormatMarkdownNumber(f.Interval), f.Direction,
		})
	}
	tables := formatTable(rows) + formatTaskChanges("Broke", "Why it fails", c.Broke) + formatTaskChanges("Fixed", "Why it failed before", c.Fixed)
	if isCollapsed {
		tables = formatDetails("Differences, and the tasks that moved", tables)
	}
	return summary + "\n" + tables
}

func formatTaskChanges(title, reasonHeader string, tasks metric.TaskChanges) string {
	if tasks.Count == 0 {
		return ""
	}
	rows := [][]string{{fmt.Sprintf("%s (%s)", title, textfmt.Pluralize(tasks.Count, "task")), "Verified", reasonHeader}}
	shown := tasks.First[:min(len(tasks.First), maxListedTasks)]
	for _, task := range shown {
		rows = append(rows, []string{escape.FormatMarkdownCode(task.Task), content.FormatPassCounts(task), escape.FormatMarkdown(task.Reason)})
	}
	if omitted := tasks.Count - len(shown); omitted > 0 {
		rows = append(rows, []string{"and " + textfmt.FormatCount(omitted) + " more", "", ""})
	}
	return "\n" + formatTable(rows)
}

// formatFindings lists the flagged and the unscored trials of a candidate, and its failed trials
// unless all are false successes.
func formatFindings(variant *gate.Variant) string {
	var lists []string
	hasOtherFailures := variant.CountFindings(finding.Failed.String()) > variant.CountFindings(finding.FalseSuccess.String())
	for _, label := range content.FindingLabels {
		isListed := label.CSSClass != "" || label.Kind == finding.Unscored || label.Kind == finding.Failed && hasOtherFailures
		if trials := variant.Findings[label.String()]; trials != nil && !variant.IsBaseline && isListed {
			lists = append(lists, "**"+label.Plural+"**\n"+formatTrials(trials))
		}
	}
	if lists == nil {
		return ""
	}
	return formatDetails("Trials to look at in "+formatHTMLCode(variant.Name), strings.Join(lists, "\n"))
}

func formatSlices(variant *gate.Variant) string {
	if len(variant.Slices) == 0 {
		return ""
	}
	rows := [][]string{{textfmt.Pluralize(len(variant.Slices), "slice") + " of " + escape.FormatMarkdown(variant.Name)}}
	ids := slices.DeleteFunc(slices.Clone(catalog.HeadlineIDs), func(id string) bool { return !content.HasData(variant.Metrics[id]) })
	for _, id := range ids {
		rows[0] = append(rows[0], escape.FormatMarkdown(variant.Metrics[id].Definition.FormatLabel(variant.K)))
	}
	for _, slice := range variant.Slices[:min(len(variant.Slices), content.MaxSlices)] {
		row := []string{escape.FormatMarkdownCode(content.FormatSliceName(slice))}
		for _, id := range ids {
			row = append(row, formatValue(slice.Metrics[id]))
		}
		rows = append(rows, row)
	}
	return formatDetails("Slices of "+formatHTMLCode(variant.Name), formatTable(rows))
}

// formatHTMLCode replaces [escape.FormatMarkdownCode] in a summary element, where Markdown is not parsed.
func formatHTMLCode(text string) string {
	return "<code>" + html.EscapeString(escape.SanitizeLine(problem.TruncateText(text, content.MaxNameLength))) + "</code>"
}

func formatDetails(summary, body string) string {
	return fmt.Sprintf("<details><summary>%s</summary>\n\n%s\n</details>\n", summary, body)
}

// formatTable formats rows, of which the first is the header.
func formatTable(rows [][]string) string {
	var b strings.Builder
	for i, row := range rows {
		for _, text := range row {
			b.WriteString("| " + strings.ReplaceAll(text, "|", `\|`) + " ")
		}
		b.WriteString("|\n")
		if i == 0 {
			b.WriteString(strings.Repeat("|:--", len(row)) + "|\n")
		}
	}
	return b.String()
}
