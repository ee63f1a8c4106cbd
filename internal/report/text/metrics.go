package text

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/finding"
	"github.com/evigate/evigate/internal/report/content"
)

const (
	maxLabelWidth  = 26
	variantSpacing = 3
)

// metricRow is one line of the table that shows variants side by side. The entry of a variant has
// three cells (value, interval and counts), or one cell that spans them.
type metricRow struct {
	label   cell
	entries [][]cell
}

func (p *printer) printMetrics(variants []*gate.Variant, families []catalog.Family) {
	summaries := content.ListSummaries(variants)
	var names, sizes metricRow
	for _, variant := range variants {
		names.entries = append(names.entries, []cell{{content.FormatVariantName(variant.Name, variant.IsBaseline), bold}})
		sizes.entries = append(sizes.entries, []cell{{content.FormatSampleSize(variant.Summary), faint}})
	}
	rows := []metricRow{names, sizes}
	panel, signals, others := content.SelectMetrics(variants)
	primary := slices.Concat(panel, signals)
	for _, id := range primary {
		rows = append(rows, buildMetricRows(summaries, id, bold)...)
	}
	others = slices.DeleteFunc(others, func(id string) bool { return slices.Contains(families, summaries.GetDefinition(id).Family) })
	for _, id := range others {
		rows = append(rows, buildMetricRows(summaries, id, nil)...)
	}
	var unmeasuredIDs []string
	for _, family := range families {
		familyRows, ids := buildFamilyRows(summaries, family, primary)
		rows, unmeasuredIDs = append(rows, familyRows...), append(unmeasuredIDs, ids...)
	}
	if len(variants) > 2 {
		p.printVariantList(variants)
	}
	p.printSideBySide(rows)
	if len(unmeasuredIDs) > 0 {
		p.endParagraph()
		p.printWrapped("", cell{"No evidence for " + strings.Join(unmeasuredIDs, ", "), faint})
	}
	p.printMetricNotes(summaries, slices.Concat(primary, others, []string{"pass_hat_k"}))
	for _, variant := range variants {
		if trials := variant.Findings[finding.OffPath.String()]; trials != nil && slices.Contains(families, catalog.Path) {
			p.endParagraph()
			p.printWrapped("", cell{"Off the reference path in " + variant.Name, bold})
			p.printTrials(2, trials, 5)
		}
	}
}

// buildFamilyRows returns the rows of family other than shownIDs, and the ids that have no data.
func buildFamilyRows(summaries content.Summaries, family catalog.Family, shownIDs []string) (rows []metricRow, unmeasuredIDs []string) {
	for _, id := range summaries.ListMetricIDs(func(d *catalog.Definition) bool { return d.Family == family }) {
		hasData := summaries.HasData(id)
		if !hasData && !slices.Contains(catalog.HeadlineIDs, id) && !slices.Contains(catalog.SignalIDs, id) {
			unmeasuredIDs = append(unmeasuredIDs, id)
		} else if hasData && !slices.Contains(shownIDs, id) && !content.IsQualityID(id) {
			rows = append(rows, buildMetricRows(summaries, id, nil)...)
		}
	}
	if len(rows) > 0 {
		rows = slices.Insert(rows, 0, metricRow{}, metricRow{label: cell{strings.ToUpper(string(family)), faint}})
	}
	return rows, unmeasuredIDs
}

// buildMetricRows returns the row of the metric id, followed by a row of remarks if there are any.
func buildMetricRows(summaries content.Summaries, id string, valueStyle ansi.Style) []metricRow {
	d := summaries.GetDefinition(id)
	values, remarks := metricRow{label: newIDCell(summaries.FormatLabel(id), maxLabelWidth)}, metricRow{}
	hasRemark, haveSameK := false, summaries.HaveSameK()
	for _, summary := range summaries {
		entry, remark := []cell{{"not measured", faint}}, ""
		if v := summary.Metrics[id]; content.HasData(v) {
			entry = []cell{{d.Unit.Format(v.Value), valueStyle}, {text: content.FormatInterval(v)}, {content.FormatCounts(v), faint}}
			remark = content.FormatRemark(v)
			if !haveSameK && d.FormatLabel(summary.K) != d.Name {
				remark = fmt.Sprintf("k = %d", summary.K)
			}
		}
		values.entries, remarks.entries = append(values.entries, entry), append(remarks.entries, []cell{{remark, faint}})
		hasRemark = hasRemark || remark != ""
	}
	if hasRemark {
		return []metricRow{values, remarks}
	}
	return []metricRow{values}
}

// printMetricNotes prints the notes of the metrics ids, except those that repeat a remark.
func (p *printer) printMetricNotes(summaries content.Summaries, ids []string) {
	for _, summary := range summaries {
		var printed []string
		for _, id := range ids {
			v := summary.Metrics[id]
			if v == nil || v.UpperByRuns > 0 || summary.Stopped != nil || summary.K == 1 && id == "pass_hat_k" {
				continue
			}
			label := v.Definition.FormatLabel(summary.K)
			if len(summaries) > 1 {
				label += " of " + summary.Name
			}
			for _, note := range v.Notes {
				if note != v.Definition.FormatMissing(v.MissingCount) && !slices.Contains(printed, note) {
					printed = append(printed, note)
					p.printWrapped("  ", cell{label + ": " + note, faint})
				}
			}
		}
	}
}

// entryWidths are the widths of one variant's entries: of each of the three cells, and in total.
type entryWidths struct {
	cells [3]int
	total int
}

// measureEntries measures the entries at variantIndex. The first row contains the variant names,
// which are truncated so that a long name does not displace the next variant.
func measureEntries(rows []metricRow, variantIndex int) (widths entryWidths) {
	const maxNameWidth = 36
	for _, row := range rows[1:] {
		if len(row.entries) == 0 {
			continue
		}
		entry := row.entries[variantIndex]
		for i, c := range entry {
			if len(entry) == 1 {
				widths.total = max(widths.total, c.measureWidth())
			} else {
				widths.cells[i] = max(widths.cells[i], c.measureWidth())
			}
		}
	}
	nameWidth := min(rows[0].entries[variantIndex][0].measureWidth(), maxNameWidth)
	widths.total = max(widths.total, widths.cells[0]+widths.cells[1]+widths.cells[2]+4, nameWidth)
	return widths
}

// printSideBySide prints as many variants per block as fit in the terminal.
func (p *printer) printSideBySide(rows []metricRow) {
	labelWidth := 0
	for _, row := range rows {
		labelWidth = max(labelWidth, min(row.label.measureWidth(), maxLabelWidth))
	}
	widths := make([]entryWidths, len(rows[0].entries))
	for i := range widths {
		widths[i] = measureEntries(rows, i)
	}
	for start, end := 0, 0; start < len(widths); start = end {
		used := labelWidth + 2 + widths[start].total
		for end = start + 1; end < len(widths) && used+variantSpacing+widths[end].total <= p.GetWrapWidth(); end++ {
			used += variantSpacing + widths[end].total
		}
		widths[end-1].total += max(p.GetWrapWidth(), min(used, maxWidth)) - used // the last variant grows or shrinks to the line width
		p.endParagraph()
		for _, row := range rows {
			parts := []string{p.formatCell(row.label, labelWidth), "  "}
			for i := start; i < end && len(row.entries) > 0; i++ {
				parts = append(parts, p.formatEntry(row.entries[i], widths[i]), repeatSpace(variantSpacing))
			}
			if len(row.entries) == 0 || strings.TrimSpace(strings.Join(parts, "")) != "" {
				p.printLine(parts...)
			}
		}
	}
}

func (p *printer) formatEntry(entry []cell, widths entryWidths) string {
	if len(entry) == 1 {
		return p.formatCell(entry[0], widths.total)
	}
	valueWidth, intervalWidth := widths.cells[0]+2, widths.cells[1]+2
	return p.formatCell(entry[0], valueWidth) + p.formatCell(entry[1], intervalWidth) + p.formatCell(entry[2], max(widths.total-valueWidth-intervalWidth, 0))
}

func (p *printer) printVariantList(variants []*gate.Variant) {
	rows := buildSummaryRows(content.ListSummaries(variants))
	for i, variant := range variants {
		rows[i+1][0] = cell{variant.Name, bold}
		if variant.Verdict != "" {
			rows[i+1] = append(rows[i+1], newVerdictCell(variant.Verdict))
		} else if variant.IsBaseline {
			rows[i+1] = append(rows[i+1], cell{"baseline", faint})
		}
	}
	p.endParagraph()
	p.printTable(rows)
}

func (p *printer) printSlices(variant *gate.Variant) {
	shown := variant.Slices[:min(len(variant.Slices), content.MaxSlices)]
	if len(shown) == 0 {
		return
	}
	rows := buildSummaryRows(shown)
	rows[0][0] = cell{variant.Name, bold}
	for i, slice := range shown {
		rows[i+1][0] = cell{text: content.FormatSliceName(slice)}
	}
	p.endParagraph()
	p.printTable(rows)
	if omitted := len(variant.Slices) - len(shown); omitted > 0 {
		p.printWrapped("", cell{fmt.Sprintf("and %d more slices, in --format json", omitted), faint})
	}
}

// buildSummaryRows returns a header and one row per summary. The first cell of each is empty, for a name.
func buildSummaryRows(summaries content.Summaries) [][]cell {
	ids := slices.DeleteFunc(content.ListSecondaryIDs(), func(id string) bool {
		return id == "pass_hat_k" && !summaries.HaveSameK() || !summaries.HasData(id)
	})
	shortLabels := map[string]string{"cost_per_success": "Per success", "policy_violations": "Violations", "false_success": "False", "unscored_trials": "Unscored"}
	rows := [][]cell{{{}, {"Success", faint}, {}, {}}}
	for _, id := range ids {
		rows[0] = append(rows[0], cell{cmp.Or(shortLabels[id], summaries.FormatLabel(id)), faint})
	}
	for _, summary := range summaries {
		success := summary.Metrics["task_success"]
		row := []cell{{}, {content.FormatValue(success), bold}, {text: content.FormatInterval(success)}, {content.FormatCounts(success), faint}}
		for _, id := range ids {
			text := content.FormatValue(summary.Metrics[id])
			if id == "false_success" {
				text = cmp.Or(content.FormatCounts(summary.Metrics[id]), text)
			}
			row = append(row, cell{text: text})
		}
		rows = append(rows, row)
	}
	return rows
}
