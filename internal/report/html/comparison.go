package html

import (
	"html/template"
	"math"
	"slices"

	"github.com/evigate/evigate/internal/report/content"
	"github.com/evigate/evigate/internal/report/page"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/metric"
)

const (
	maxComparisons  = 40
	maxChangedTasks = 8 // in each list of a comparison
)

// Comparison is the data of the template "comparison".
type Comparison struct {
	Title, Changes, Power string
	Caveats               []string
	Panel, Diagnostics    []differenceRow
	TaskTables            []taskChangeTable
	// URL links to the comparison of all tasks.
	URL string
}

type differenceRow struct {
	content.FormattedDifference
	URL   string
	Chart template.HTML
}

type taskChangeTable struct {
	Title               string
	Count, OmittedCount int
	Rows                []taskChangeRow
}

type taskChangeRow struct {
	Task, Reason        string
	Baseline, Candidate TaskTrials
}

func (p *Pages) buildComparisons() (views []Comparison) {
	findVariant := func(name string, isBaseline bool) *content.IndexedVariant {
		return p.Variants[slices.IndexFunc(p.Variants, func(v *content.IndexedVariant) bool { return v.Name == name && v.IsBaseline == isBaseline })]
	}
	for _, c := range p.Result.Comparisons[:min(len(p.Result.Comparisons), maxComparisons)] {
		view, baseline, candidate := p.BuildComparison(c), findVariant(c.Baseline, true), findVariant(c.Candidate, false)
		view.URL = p.urls.BuildComparisonURL(baseline, candidate)
		addTable := func(title string, tasks metric.TaskChanges, areFixed bool) {
			if tasks.Count == 0 || c.Slice.Tag != "" {
				return
			}
			shown := tasks.First[:min(len(tasks.First), maxChangedTasks)]
			table := taskChangeTable{Title: title, Count: tasks.Count, OmittedCount: tasks.Count - len(shown)}
			for _, t := range shown {
				table.Rows = append(table.Rows, taskChangeRow{
					Task: t.Task, Reason: content.FormatChangeReason(t.Reason, areFixed),
					Baseline: p.BuildTaskTrials(baseline, baseline.Index.FindTask(t.Task)), Candidate: p.BuildTaskTrials(candidate, candidate.Index.FindTask(t.Task)),
				})
			}
			view.TaskTables = append(view.TaskTables, table)
		}
		addTable("Broke", c.Broke, false)
		addTable("Fixed", c.Fixed, true)
		views = append(views, view)
	}
	return views
}

// BuildComparison returns the differences of c, without task tables. The candidate of c must be in p.Variants.
func (p *Pages) BuildComparison(c *metric.Comparison) Comparison {
	return Comparison{
		Title: content.FormatComparisonTitle(c), Changes: content.DescribeChanges(c), Power: content.DescribePower(c), Caveats: content.ListCaveats(c),
		Panel:       p.buildDifferenceRows(content.ListMeasuredDifferences(c), c.K),
		Diagnostics: p.buildDifferenceRows(content.ListDiagnosticDifferences(c, nil), c.K),
	}
}

// buildDifferenceRows draws each difference on a scale that is symmetric around zero.
func (p *Pages) buildDifferenceRows(differences []*metric.Difference, k int) (rows []differenceRow) {
	for _, d := range differences {
		f := content.FormatDifference(d, k)
		chart := page.Interval{
			Value: float64(d.Difference), Lower: float64(d.Lower), Upper: float64(d.Upper), To: 1, ReferenceLines: []float64{0},
			CSSClass: f.Direction, Label: f.Change + ", 95% interval " + f.Interval,
		}
		if d.Unit != textfmt.Rate && d.Unit != textfmt.Score {
			chart.To = page.NewAxis(newTickFormatter(d.Unit), math.Abs(chart.Lower), math.Abs(chart.Upper), math.Abs(chart.Value), float64(d.Baseline)).To
		}
		chart.From = -chart.To
		rows = append(rows, differenceRow{f, p.urls.BuildMetricURL(p.resolveMetricID(d.Definition.ID)), chart.RenderSVG()})
	}
	return rows
}
