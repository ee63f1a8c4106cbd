package html

import (
	"fmt"
	"math"
	"slices"

	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/report/content"
	"github.com/evigate/evigate/internal/report/page"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/metric"
	"github.com/evigate/evigate/stats"
)

// maxChartedVariants is the number of distinguishable series colours.
const maxChartedVariants = 6

// chartSet is the data of the template "charts". A plot without series is not drawn.
type chartSet struct {
	Curves, Cost  page.Plot
	Distributions []distribution
	// Variants have curves and histograms. OmittedCount further variants are only in the cost plot.
	Variants     []*content.IndexedVariant
	OmittedCount int
}

type distribution struct {
	Title, URL string
	Histograms []histogram
}

type histogram struct {
	*content.IndexedVariant
	Plot    page.Plot
	Caption string
}

// IsEmpty reports whether there is nothing to draw.
func (c chartSet) IsEmpty() bool {
	return c.Curves.Series == nil && c.Cost.Series == nil && c.Distributions == nil
}

func (p *Pages) buildCharts() chartSet {
	variants := p.Variants[:min(len(p.Variants), maxChartedVariants)]
	charts := chartSet{Curves: buildCurvePlot(variants), Cost: p.buildCostPlot(), Variants: variants, OmittedCount: len(p.Variants) - len(variants)}
	for _, idPrefix := range []string{"latency", "steps"} {
		if d := p.buildDistribution(variants, idPrefix); d.Histograms != nil {
			charts.Distributions = append(charts.Distributions, d)
		}
	}
	return charts
}

func getBounds(v *metric.Value) [2]float64 { return [2]float64{float64(v.Lower), float64(v.Upper)} }

func formatTooltip(variantTitle, metricName string, v *metric.Value) string {
	return fmt.Sprintf("%s: %s %s (%s)", variantTitle, metricName, content.FormatValue(v), content.FormatInterval(v))
}

func buildCurvePlot(variants []*content.IndexedVariant) page.Plot {
	plot, maxK := page.Plot{Label: "pass^k and pass@k by k"}, 0
	for i, variant := range variants {
		curve := variant.Index.ComputeCurve()
		if len(curve) < 2 {
			continue
		}
		passHat, passAt := page.Series{CSSClass: variant.CSSClass, Line: true}, page.Series{CSSClass: variant.CSSClass, Dashed: true}
		// The offset prevents the intervals of different variants from overlapping.
		offset := (float64(i) - float64(len(variants)-1)/2) * float64(curve[len(curve)-1].K-1) / 70
		for _, point := range curve {
			x := float64(point.K) + offset
			passHat.Points = append(passHat.Points, page.Point{
				X: x, Y: float64(point.PassHat.Value), YRange: getBounds(point.PassHat), Label: formatTooltip(variant.Title, fmt.Sprint("pass^", point.K), point.PassHat),
			})
			passAt.Points = append(passAt.Points, page.Point{X: x, Y: float64(point.PassAt.Value), Label: formatTooltip(variant.Title, fmt.Sprint("pass@", point.K), point.PassAt)})
			maxK = max(maxK, point.K)
		}
		plot.Series = append(plot.Series, passAt, passHat)
	}
	if plot.Series == nil {
		return plot
	}
	margin := float64(maxK-1) / 16
	plot.X, plot.Y = page.Axis{From: 1 - margin, To: float64(maxK) + margin}, NewRateAxis(plot.Series)
	for k := 1; k <= maxK; k += (maxK + 7) / 8 {
		plot.X.Ticks = append(plot.X.Ticks, page.Tick{At: float64(k), Text: fmt.Sprint(k)})
	}
	plot.X.Ticks[0].Text = "k = 1"
	return plot
}

func (p *Pages) buildCostPlot() page.Plot {
	plot := page.Plot{Label: "Task success by cost per trial"}
	var costs []*metric.Value
	for _, variant := range p.Variants {
		cost, success := variant.Metrics["cost_per_trial"], variant.Metrics["task_success"]
		if !cost.Value.IsFinite() || !success.Value.IsFinite() {
			continue
		}
		costs = append(costs, cost)
		point := page.Point{
			X: float64(cost.Value), Y: float64(success.Value), XRange: getBounds(cost), YRange: getBounds(success), URL: p.urls.BuildMetricURL("cost_per_trial"),
			Label: formatTooltip(variant.Title, "task success", success) + formatTooltip("", "cost per trial", cost),
		}
		if len(p.Variants) <= maxChartedVariants {
			point.Text = problem.TruncateText(variant.Name, 28)
		}
		plot.Series = append(plot.Series, page.Series{CSSClass: variant.CSSClass, Points: []page.Point{point}})
	}
	plot.X, plot.Y = NewValueAxis(textfmt.USD, costs, nil), NewRateAxis(plot.Series)
	return plot
}

// buildDistribution returns one histogram per variant, on a common scale, for the percentile metrics
// whose ids start with idPrefix.
func (p *Pages) buildDistribution(variants []*content.IndexedVariant, idPrefix string) distribution {
	title, p95ID := content.Capitalize(idPrefix), idPrefix+"_p95"
	d := distribution{Title: title, URL: p.urls.BuildMetricURL(p95ID)}
	variants = slices.DeleteFunc(slices.Clone(variants), func(v *content.IndexedVariant) bool { return !v.Metrics[p95ID].Value.IsFinite() })
	var extents []float64
	for _, variant := range variants {
		extents = append(extents, 1.25*float64(variant.Metrics[p95ID].Value))
	}
	for _, variant := range variants {
		median, p95 := variant.Metrics[idPrefix+"_p50"], variant.Metrics[p95ID]
		unit := p95.Definition.Unit
		axis, binWidth, binCount := computeBins(unit, extents)
		counts := variant.Index.ComputeHistogram(p95.Definition, binWidth, binCount)
		bars := page.Series{CSSClass: variant.CSSClass, BarWidth: binWidth}
		for i, count := range counts {
			start := float64(i) * binWidth
			label := unit.Format(stats.Number(start))
			if i == binCount-1 {
				label += " or more"
			} else if unit != textfmt.Plain || binWidth > 1 {
				label += " to under " + unit.Format(stats.Number(start+binWidth))
			}
			if count > 0 {
				bars.Points = append(bars.Points, page.Point{X: axis.From + start, Y: float64(count), Label: label + ": " + textfmt.Pluralize(count, "trial")})
			}
		}
		maxCount := slices.Max(counts)
		countAxis := page.Axis{To: float64(maxCount), Ticks: []page.Tick{{Text: "0"}, {At: float64(maxCount), Text: textfmt.FormatCount(maxCount)}}}
		d.Histograms = append(d.Histograms, histogram{
			IndexedVariant: variant,
			Caption:        fmt.Sprintf("median %s, p95 %s, of %s", content.FormatValue(median), content.FormatValue(p95), textfmt.Pluralize(p95.Covered, "trial")),
			Plot:           page.Plot{Label: title + " of " + variant.Title, X: axis, Y: countAxis, Series: []page.Series{bars}},
		})
	}
	return d
}

// computeBins returns the axis and the bins of a histogram that contains extents.
func computeBins(unit textfmt.Unit, extents []float64) (axis page.Axis, binWidth float64, binCount int) {
	axis = page.NewAxis(newTickFormatter(unit), extents...)
	if unit == textfmt.Milliseconds && axis.To > 300_000 {
		axis = newMinuteAxis(slices.Max(extents))
	}
	if unit != textfmt.Plain {
		return axis, axis.Ticks[1].At / 5, 5 * (len(axis.Ticks) - 1)
	}
	// Step counts are integers, so each bar is centred on its value.
	binWidth = math.Ceil(axis.To / 30)
	binCount = max(int(axis.To/binWidth)+1, 11)
	if axis.To < 10 {
		axis = page.NewAxis(newTickFormatter(unit), 8)
	}
	axis.From, axis.To = -0.5, float64(binCount)*binWidth-0.5
	axis.Ticks = slices.DeleteFunc(axis.Ticks, func(t page.Tick) bool { return t.At != math.Trunc(t.At) })
	return axis, binWidth, binCount
}

// NewRateAxis returns an axis that ends at 100% and starts just below the lowest point or interval of series.
func NewRateAxis(series []page.Series) page.Axis {
	lowest := 1.0
	for _, s := range series {
		for _, point := range s.Points {
			if point.Y < lowest { // false for NaN, which min would propagate
				lowest = point.Y
			}
			if point.YRange[0] < point.YRange[1] {
				lowest = min(lowest, point.YRange[0])
			}
		}
	}
	step := 25
	if lowest >= 0.5 {
		step = 10
	}
	axis := page.Axis{To: 1}
	for percent := 100; percent >= 0 && (len(axis.Ticks) < 3 || axis.From > lowest); percent -= step {
		axis.From = float64(percent) / 100
		axis.Ticks = append(axis.Ticks, page.Tick{At: axis.From, Text: fmt.Sprint(percent, "%")})
	}
	return axis
}

// NewValueAxis returns an axis that contains values, their intervals and thresholds. It cuts an
// interval at three times its value, so that one wide interval does not compress the others.
func NewValueAxis(unit textfmt.Unit, values []*metric.Value, thresholds []float64) page.Axis {
	var extents []float64
	for _, threshold := range thresholds {
		extents = append(extents, 1.1*threshold) // show both sides of the threshold
	}
	for _, v := range values {
		upper := float64(v.Upper)
		if v.Value.IsFinite() {
			upper = min(upper, 3*float64(v.Value))
		}
		extents = append(extents, float64(v.Value), float64(v.Lower), upper)
	}
	if unit == textfmt.Rate || unit == textfmt.Score {
		extents = []float64{1}
	}
	formatTick := newTickFormatter(unit)
	axis := page.NewAxis(formatTick, extents...)
	if slices.ContainsFunc(values, func(v *metric.Value) bool { return v.Lower < 0 || v.Value < 0 }) {
		axis.From, axis.Ticks[0] = -axis.To, page.Tick{At: -axis.To, Text: formatTick(-axis.To)}
	}
	return axis
}

// newMinuteAxis returns an axis in milliseconds whose ticks are round numbers of minutes.
func newMinuteAxis(maxMS float64) page.Axis {
	const minuteMS = 60_000
	axis := page.NewAxis(func(x float64) string { return fmt.Sprintf("%.5g min", x) }, maxMS/minuteMS)
	axis.To *= minuteMS
	for i := range axis.Ticks {
		axis.Ticks[i].At *= minuteMS
	}
	return axis
}

// newTickFormatter returns a function that formats a round number in unit, without trailing zeros.
func newTickFormatter(unit textfmt.Unit) func(float64) string {
	return func(x float64) string {
		switch {
		case unit == textfmt.Rate:
			return fmt.Sprintf("%.5g%%", x*100)
		case unit == textfmt.Milliseconds && x >= 1000:
			return fmt.Sprintf("%.6g s", x/1000)
		case unit == textfmt.USD && x != 0 && x < 1 && math.Abs(x*100-math.Round(x*100)) > 1e-9:
			return fmt.Sprintf("$%.3g", x)
		case x == 0:
			return "0"
		case unit == textfmt.Score || unit == textfmt.Plain && x < 1000:
			return fmt.Sprintf("%.5g", x)
		}
		return unit.Format(stats.Number(x))
	}
}
