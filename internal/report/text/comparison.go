package text

import (
	"fmt"
	"io"
	"slices"

	"github.com/charmbracelet/x/ansi"

	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/report/content"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/metric"
)

// WriteComparisons writes the comparisons of result, with the diagnostics of families and of each
// panel metric that changed.
func WriteComparisons(w io.Writer, result *gate.Result, terminal Terminal, families []catalog.Family) error {
	p := &printer{Terminal: terminal}
	for _, c := range result.Comparisons {
		p.printComparisonSummary(c, bold, "")
		if c.SharedTasks > 0 {
			p.printDifferences(c, families)
			p.printTaskChanges("Broke", c.Broke, false)
			p.printTaskChanges("Fixed", c.Fixed, true)
		}
	}
	return p.flush(w)
}

func (p *printer) printComparisonSummary(c *metric.Comparison, titleStyle ansi.Style, caveatIndent string) {
	p.endParagraph()
	p.printWrapped("", cell{content.FormatComparisonTitle(c) + ": " + content.DescribeChanges(c) + ".", titleStyle})
	for _, caveat := range content.ListCaveats(c) {
		p.printWrapped(caveatIndent, cell{text: caveat})
	}
}

func (p *printer) printDifferences(c *metric.Comparison, families []catalog.Family) {
	rows := [][]cell{{{}, {"Baseline", faint}, {"Candidate", faint}, {"Change", faint}, {"95% interval", faint}, {"Tasks", faint}}}
	for _, d := range content.ListPanelDifferences(c) {
		rows = append(rows, buildDifferenceRow(d, c.K))
	}
	for i, d := range content.ListDiagnosticDifferences(c, families) {
		if i == 0 {
			rows = append(rows, nil, []cell{{"DIAGNOSTICS", faint}})
		}
		rows = append(rows, buildDifferenceRow(d, c.K))
	}
	if p.computeNameWidth(rows) < measureColumns(rows)[0] {
		compactColumns(rows, c.SharedTasks)
	}
	p.endParagraph()
	p.printTable(rows)
	if power := content.DescribePower(c); power != "" {
		p.printWrapped("", cell{power, faint})
	}
}

// compactColumns shortens the header, and removes the task counts if all equal sharedTaskCount.
func compactColumns(rows [][]cell, sharedTaskCount int) {
	const tasksColumn = 5
	rows[0][1].text, rows[0][2].text = "Before", "After"
	if slices.ContainsFunc(rows[1:], func(row []cell) bool {
		return len(row) > tasksColumn && row[tasksColumn].text != textfmt.FormatCount(sharedTaskCount)
	}) {
		return
	}
	for i, row := range rows {
		if len(row) > tasksColumn {
			rows[i] = slices.Delete(row, tasksColumn, tasksColumn+1)
		}
	}
}

func buildDifferenceRow(d *metric.Difference, k int) []cell {
	f := content.FormatDifference(d, k)
	name := newIDCell(f.Name, maxLabelWidth)
	if !d.Difference.IsFinite() {
		return []cell{name, {"–", faint}, {"–", faint}, {}, {"not measured on both", faint}}
	}
	style := faint
	if d.IsWorse() {
		style = verdictStyles[gate.Fail]
	} else if d.Moved {
		style = verdictStyles[gate.Pass]
	}
	return []cell{name, {text: f.Baseline}, {text: f.Candidate}, {f.Change, bold}, {text: f.Interval}, {textfmt.FormatCount(d.Tasks), faint}, {f.Direction, style}}
}

func (p *printer) printTaskChanges(title string, tasks metric.TaskChanges, areFixed bool) {
	const maxRows = 6
	if tasks.Count == 0 {
		return
	}
	p.endParagraph()
	p.printWrapped("", cell{fmt.Sprintf("%s (%s)", title, textfmt.Pluralize(tasks.Count, "task")), bold})
	var rows [][]cell
	for _, task := range tasks.First[:min(len(tasks.First), maxRows)] {
		rows = append(rows, []cell{newIDCell(task.Task, p.GetWrapWidth()-44), {text: content.FormatPassCounts(task)}, {content.FormatChangeReason(task.Reason, areFixed), faint}})
	}
	p.printGrid(2, p.GetWrapWidth(), rows)
	if omitted := tasks.Count - len(rows); omitted > 0 {
		p.printWrapped("  ", cell{fmt.Sprintf("and %d more, in --format json", omitted), faint})
	}
}
