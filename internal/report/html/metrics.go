package html

import (
	"fmt"
	"html/template"
	"slices"

	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/explore"
	"github.com/evigate/evigate/internal/report/content"
	"github.com/evigate/evigate/internal/report/page"
	"github.com/evigate/evigate/metric"
)

type metricGroup struct {
	Title, CSSClass string
	Rows            []metricRow
}

// metricRow is the data of the template "metric-row": one metric of all variants, on a common scale.
type metricRow struct {
	*catalog.Definition
	Title, URL       string
	Measurements     []measurement
	AxisLabels       template.HTML
	ShowVariantNames bool
}

// measurement is the value of a metric in one variant.
type measurement struct {
	*content.IndexedVariant
	// Raw is nil if the variant has no data for the metric.
	Raw                             *metric.Value
	Value, Interval, Counts, Remark string
	Chart                           template.HTML
	// GateResult is the worst result of the gates on this metric.
	GateResult gate.Verdict
}

func (p *Pages) buildMetricGroups() (primary, diagnostics []metricGroup) {
	addGroup := func(groups *[]metricGroup, title, cssClass string, ids []string) {
		group := metricGroup{Title: title, CSSClass: cssClass}
		for _, id := range ids {
			group.Rows = append(group.Rows, p.buildMetricRow(id))
		}
		if group.Rows != nil {
			*groups = append(*groups, group)
		}
	}
	panel, signals, others := content.SelectMetrics(p.Result.Variants)
	// The charts show these metrics, so they have a row only if they have a threshold.
	others = slices.DeleteFunc(others, func(id string) bool {
		hasThreshold := slices.ContainsFunc(p.Result.Variants, func(v *gate.Variant) bool {
			return slices.ContainsFunc(v.Gates, func(g *gate.Gate) bool { return g.Metric == id && g.Threshold != gate.Threshold{} })
		})
		return !hasThreshold && slices.Contains([]string{"pass_at_k", "latency_p50", "latency_p95", "cost_per_trial"}, id)
	})
	addGroup(&primary, "Panel", "major", panel)
	addGroup(&primary, "Signals", "", signals)
	addGroup(&primary, "Also worth knowing", "minor", others)
	for _, family := range catalog.Families {
		addGroup(&diagnostics, content.Capitalize(string(family)), "minor", slices.DeleteFunc(slices.Clone(p.MetricIDs), func(id string) bool {
			return p.summaries.GetDefinition(id).Family != family || slices.Contains(panel, id) || slices.Contains(signals, id)
		}))
	}
	return primary, diagnostics
}

func (p *Pages) buildMetricRow(id string) metricRow {
	d := p.summaries.GetDefinition(id)
	row := metricRow{Definition: d, Title: p.summaries.FormatLabel(id), ShowVariantNames: len(p.Variants) > 1}
	var chart page.Interval
	var values []*metric.Value
	for _, variant := range p.Variants {
		m := measurement{IndexedVariant: variant}
		if v := variant.Metrics[id]; content.HasData(v) {
			m.Raw, m.Value, m.Interval, m.Counts, m.Remark = v, d.Unit.Format(v.Value), content.FormatInterval(v), content.FormatCounts(v), content.FormatRemark(v)
			if row.Title != d.FormatLabel(variant.K) {
				m.Remark = fmt.Sprintf("k = %d", variant.K)
			}
			values, row.URL = append(values, v), p.urls.BuildMetricURL(id)
		}
		for _, g := range variant.Gates {
			if g.Slice.Tag == "" && !g.NotMeasured && p.resolveMetricID(g.Metric) == id {
				m.GateResult = gate.SelectWorstVerdict(m.GateResult, g.Result)
				chart.Minimums, chart.Maximums = appendDistinct(chart.Minimums, g.Threshold.Min), appendDistinct(chart.Maximums, g.Threshold.Max)
			}
		}
		row.Measurements = append(row.Measurements, m)
	}
	if d.Aggregation == catalog.Count {
		return row
	}
	thresholds := slices.Concat(chart.Minimums, chart.Maximums)
	axis := NewValueAxis(d.Unit, values, thresholds)
	var ticks []page.Tick
	for i, threshold := range thresholds {
		prefix := "max "
		if i < len(chart.Minimums) {
			prefix = "min "
		}
		ticks = append(ticks, page.Tick{At: threshold, Text: prefix + newTickFormatter(d.Unit)(threshold)})
	}
	axis.Ticks = append(ticks, axis.Ticks[0], axis.Ticks[len(axis.Ticks)-1])
	chart.From, chart.To = axis.From, axis.To
	for i := range row.Measurements {
		if m := &row.Measurements[i]; m.Raw != nil && m.Raw.Measured() {
			m.Chart, row.AxisLabels = renderInterval(chart, m.Raw, m.CSSClass), axis.RenderLabels()
		}
	}
	return row
}

func appendDistinct(values []float64, value *float64) []float64 {
	if value == nil || slices.Contains(values, *value) {
		return values
	}
	return append(values, *value)
}

// renderInterval draws v on the scale and with the thresholds of chart.
func renderInterval(chart page.Interval, v *metric.Value, cssClass string) template.HTML {
	chart.Value, chart.Lower, chart.Upper = float64(v.Value), float64(v.Lower), float64(v.Upper)
	chart.CSSClass, chart.Label = cssClass, content.FormatValue(v)+", 95% interval "+content.FormatInterval(v)
	return chart.RenderSVG()
}

// MetricPage is the data of the template "metric".
type MetricPage struct {
	OverviewURL string
	Row         metricRow
	Variants    []metricDetail
}

type metricDetail struct {
	measurement
	Gates        []*gate.Gate
	Contributors trialList
}

// BuildMetricPage returns the page of the metric id, which must be in p.MetricIDs.
func (p *Pages) BuildMetricPage(id string) *MetricPage {
	view := &MetricPage{OverviewURL: p.urls.BuildOverviewURL(), Row: p.buildMetricRow(id)}
	view.Row.URL = ""
	for _, m := range view.Row.Measurements {
		if m.Raw != nil {
			gates := slices.DeleteFunc(slices.Clone(m.Gates), func(g *gate.Gate) bool { return p.resolveMetricID(g.Metric) != id || g.NotMeasured })
			view.Variants = append(view.Variants, metricDetail{m, gates, p.listContributors(m.IndexedVariant, m.Raw.Definition)})
		}
	}
	return view
}

// listContributors lists the trials of variant that contribute most to the metric d.
func (p *Pages) listContributors(variant *content.IndexedVariant, d *catalog.Definition) trialList {
	contributors, areFindings := variant.Index.FindContributors(d)
	contributors = contributors[:min(len(contributors), max(2, 3*explore.MaxContributors/len(p.Variants)))]
	list := trialList{Title: "One trial from each task, the worst task first"}
	if d.Aggregation == catalog.Percentile {
		list.Title = "The highest trials"
	} else if d.Better == "" {
		list.Title = "One trial from each task, the highest task first"
	}
	for _, contributor := range contributors {
		trial := variant.GetTrial(contributor.Entry)
		link := p.NewTrialLink(trial, trial.FindReason())
		if areFindings {
			link.Reason = variant.Index.LoadTrial(contributor.Entry).FindReason(*d.Finding)
		} else if contributor.Value.IsFinite() {
			link.Value = d.Unit.Format(contributor.Value)
		}
		list.Trials = append(list.Trials, link)
	}
	if areFindings {
		list.Title, list.URL = content.FormatFindingTitle(*d.Finding), p.urls.BuildTrialListURL(variant, d.Finding.String())
		if len(list.Trials) == explore.MaxContributors || len(p.Variants) > 3 {
			list.OmittedCount = variant.CountFindings(d.Finding.String()) - len(list.Trials)
		}
	}
	return list
}

// sliceTable is the data of the template "slices": one row per slice of a variant.
type sliceTable struct {
	Title        string
	Columns      []string
	Rows         []sliceRow
	OmittedCount int
}

type sliceRow struct {
	Name, Value, Counts string
	Chart               template.HTML
	SecondaryValues     []string
}

func (p *Pages) buildSliceTables() (tables []sliceTable) {
	for _, variant := range p.Variants {
		shown := variant.Slices[:min(len(variant.Slices), content.MaxSlices)]
		if len(shown) == 0 {
			continue
		}
		table := sliceTable{Title: variant.Title, OmittedCount: len(variant.Slices) - len(shown)}
		ids := slices.DeleteFunc(content.ListSecondaryIDs(), func(id string) bool { return !content.HasData(variant.Metrics[id]) })
		for _, id := range ids {
			table.Columns = append(table.Columns, variant.Metrics[id].Definition.FormatLabel(variant.K))
		}
		for _, slice := range shown {
			success := slice.Metrics["task_success"]
			row := sliceRow{
				Name: content.FormatSliceName(slice), Value: content.FormatValue(success), Counts: content.FormatCounts(success),
				Chart: renderInterval(page.Interval{To: 1}, success, variant.CSSClass),
			}
			for _, id := range ids {
				row.SecondaryValues = append(row.SecondaryValues, content.FormatValue(slice.Metrics[id]))
			}
			table.Rows = append(table.Rows, row)
		}
		tables = append(tables, table)
	}
	return tables
}
