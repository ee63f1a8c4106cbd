package viewer

import (
	"fmt"
	"math"
	"net/http"
	"slices"

	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/report/content"
	"github.com/evigate/evigate/internal/report/html"
	"github.com/evigate/evigate/internal/report/page"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/metric"
)

const (
	maxTrendRuns   = 40
	maxTrendSeries = 6 // the number of distinguishable series colours
)

// runGroup contains the runs of one suite, the newest first. Runs without a suite name form one group.
type runGroup struct {
	Name   string
	Runs   []runRow
	Trends []trendChart
	Series []variantSeries
}

type runRow struct {
	*snapshot
	Variants []variantRow
}

type variantRow struct {
	*content.IndexedVariant
	Cells []metricCell
}

type metricCell struct{ Value, Detail, URL string }

type trendChart struct {
	Title string
	Plot  page.Plot
}

// variantSeries is one variant across runs. byRun starts at the newest run, and is nil for a run without the variant.
type variantSeries struct {
	Name, CSSClass string
	byRun          []*content.IndexedVariant
}

func (s *Server) serveRuns(w http.ResponseWriter, _ *http.Request) {
	var groups []*runGroup
	for _, snap := range s.listSnapshots() {
		suite, row := "", runRow{snapshot: snap}
		if snap.Err == nil {
			suite, row.Variants = snap.Pages.Suite, buildVariantRows(snap)
		}
		i := slices.IndexFunc(groups, func(g *runGroup) bool { return g.Name == suite })
		if i < 0 {
			i, groups = len(groups), append(groups, &runGroup{Name: suite})
		}
		groups[i].Runs = append(groups[i].Runs, row)
	}
	for _, group := range groups {
		group.addTrends()
	}
	servePage(w, http.StatusOK, page.Page{Title: "Runs", Template: "runs", Data: groups, Refresh: idleRefreshInterval})
}

func buildVariantRows(snap *snapshot) (rows []variantRow) {
	for _, variant := range snap.Pages.Variants {
		row := variantRow{IndexedVariant: variant}
		for _, id := range catalog.HeadlineIDs {
			cell := metricCell{Value: "–"}
			if value := variant.Metrics[id]; content.HasData(value) {
				cell = metricCell{content.FormatValue(value), content.FormatInterval(value), snap.BuildMetricURL(id)}
				if cell.Detail == "" {
					cell.Detail = content.FormatCounts(value)
				} else if id == "pass_hat_k" {
					cell.Detail += fmt.Sprint(", k = ", variant.K)
				}
			}
			row.Cells = append(row.Cells, cell)
		}
		rows = append(rows, row)
	}
	return rows
}

func (g *runGroup) addTrends() {
	var runs []*snapshot
	for _, row := range g.Runs {
		if row.Err == nil && len(runs) < maxTrendRuns {
			runs = append(runs, row.snapshot)
		}
	}
	if len(runs) < 2 {
		return
	}
	// If every run has one variant, they form one series regardless of their names.
	isSingleSeries := !slices.ContainsFunc(runs, func(snap *snapshot) bool { return len(snap.Pages.Variants) > 1 })
	for runIndex, snap := range runs {
		for _, variant := range snap.Pages.Variants {
			i := slices.IndexFunc(g.Series, func(s variantSeries) bool { return isSingleSeries || s.Name == variant.Name })
			if i < 0 && len(g.Series) < maxTrendSeries {
				i = len(g.Series)
				g.Series = append(g.Series, variantSeries{variant.Name, fmt.Sprint("s", i), make([]*content.IndexedVariant, len(runs))})
			}
			if i >= 0 {
				g.Series[i].byRun[runIndex] = variant
			}
		}
	}
	for _, id := range catalog.HeadlineIDs {
		d := runs[0].Pages.Variants[0].Metrics[id].Definition
		g.Trends = append(g.Trends, trendChart{d.Name, g.buildTrendPlot(d, runs)})
	}
}

func (g *runGroup) buildTrendPlot(d *catalog.Definition, runs []*snapshot) page.Plot {
	maxX := float64(len(runs) - 1)
	plot := page.Plot{Label: d.Name + " by run", X: page.Axis{From: -maxX / 12, To: maxX * 13 / 12, Ticks: []page.Tick{{Text: "oldest"}, {At: maxX, Text: "latest"}}}}
	var values []*metric.Value
	for i, series := range g.Series {
		offset := (float64(i) - float64(len(g.Series)-1)/2) * maxX / 45 // prevents the series from overlapping
		line, k := page.Series{CSSClass: series.CSSClass, Line: true}, 0
		for runIndex, variant := range series.byRun {
			if variant == nil {
				continue
			}
			if d.ID == "pass_hat_k" && variant.K != k { // values for different k are not comparable, so break the line
				line.Points, k = append(line.Points, page.Point{Y: math.NaN()}), variant.K
			}
			v := variant.Metrics[d.ID]
			point := page.Point{
				X: maxX - float64(runIndex) + offset, Y: float64(v.Value), URL: runs[runIndex].BuildOverviewURL(),
				Label: fmt.Sprintf("%s in %s: %s %s", variant.Name, runs[runIndex].Path, d.FormatLabel(variant.K), d.Unit.Format(v.Value)),
			}
			if d.Aggregation != catalog.Count {
				point.YRange = [2]float64{float64(v.Lower), float64(v.Upper)}
			}
			line.Points = append(line.Points, point)
			if v.Value.IsFinite() {
				values = append(values, v)
			}
		}
		plot.Series = append(plot.Series, line)
	}
	switch {
	case values == nil:
		plot.Series = nil
	case d.Unit == textfmt.Rate:
		plot.Y = html.NewRateAxis(plot.Series)
	case d.Aggregation == catalog.Count:
		plot.Y = html.NewValueAxis(d.Unit, values, []float64{3}) // large enough for integer ticks
	default:
		plot.Y = html.NewValueAxis(d.Unit, values, nil)
	}
	return plot
}
