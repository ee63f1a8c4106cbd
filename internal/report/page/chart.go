package page

import (
	"fmt"
	"html/template"
	"math"
	"slices"
	"strings"
)

// Plot is a chart of series on two axes. It fills the width of its parent without scaling its text.
type Plot struct {
	Label  string
	X, Y   Axis
	Series []Series
}

// Axis is a linear scale and its ticks.
type Axis struct {
	From, To float64
	Ticks    []Tick
}

// Tick is a labelled position on an axis.
type Tick struct {
	At   float64
	Text string
}

// Series is a set of points of one colour. Tone is a CSS class, as in [Interval].
type Series struct {
	CSSClass string
	Points   []Point
	// Line joins the points, and Dashed does so with dashes and hollow dots.
	Line, Dashed bool
	// BarWidth, if not 0, draws each point as a bar of that width that starts at X.
	BarWidth float64
}

// Point is a data point. A Y of NaN breaks the line.
type Point struct {
	X, Y float64
	// XRange and YRange are intervals, drawn where their ends differ.
	XRange, YRange [2]float64
	// Label is its tooltip, Text is written beside it, and URL makes it a link.
	Label, Text, URL string
}

// NewAxis returns an axis from 0 to a round number that is at least the largest finite value.
func NewAxis(format func(float64) string, values ...float64) Axis {
	maxValue := slices.Max(append(slices.DeleteFunc(slices.Clone(values), func(x float64) bool { return !isFinite(x) }), 0))
	if maxValue < 1e-12 {
		maxValue = 1
	}
	step := roundStep(maxValue / 4)
	a := Axis{To: math.Ceil(maxValue/step-1e-9) * step}
	for i := 0.0; i <= 5 && i*step < a.To+step/2; i++ {
		a.Ticks = append(a.Ticks, Tick{i * step, format(i * step)})
	}
	return a
}

// roundStep returns the smallest of 1, 2, 2.5 and 5 times a power of ten that is at least the positive x.
func roundStep(x float64) float64 {
	power := math.Pow(10, math.Floor(math.Log10(x)))
	for _, m := range []float64{1, 2, 2.5, 5} {
		if m*power >= x*(1-1e-9) {
			return m * power
		}
	}
	return 10 * power
}

func (a Axis) computePercent(x float64) float64 {
	fraction := (x - a.From) / (a.To - a.From)
	if math.IsNaN(fraction) {
		return 50
	}
	return 100 * min(max(fraction, 0), 1)
}

// RenderSVG returns the chart's markup.
func (p Plot) RenderSVG() template.HTML {
	var b svgBuilder
	b.appendMarkup(`<div class="plot"><svg role="group" aria-label="%s">`, p.Label)
	for _, t := range p.Y.Ticks {
		b.appendMarkup(`<line class="rule" x2="100%%" y1="%.2f%%" y2="%.2[1]f%%"/><text class="y" x="-8" y="%.2[1]f%%" dy="4">%s</text>`, p.computeYPercent(t.At), t.Text)
	}
	for _, t := range p.X.Ticks {
		b.appendMarkup(`<text class="x" x="%.2f%%" y="100%%" dy="18">%s</text>`, p.X.computePercent(t.At), t.Text)
	}
	for _, s := range p.Series {
		b.appendMarkup(`<g class="%s">`, s.CSSClass)
		if s.Line || s.Dashed {
			p.drawLine(&b, s)
		}
		for _, point := range s.Points {
			if isFinite(point.X) && isFinite(point.Y) {
				p.drawPoint(&b, s, point)
			}
		}
		b.appendMarkup(`</g>`)
	}
	p.drawPointTexts(&b)
	b.appendMarkup(`</svg></div>`)
	return template.HTML(b.String())
}

func (p Plot) computeYPercent(y float64) float64 { return 100 - p.Y.computePercent(y) }

// drawLine uses a nested, stretched viewBox, because path coordinates cannot be percentages.
func (p Plot) drawLine(b *svgBuilder, s Series) {
	class, command := "line", "M"
	if s.Dashed {
		class = "line dashed"
	}
	b.appendMarkup(`<svg viewBox="0 0 100 100" preserveAspectRatio="none"><path class="%s" d="`, class)
	for _, point := range s.Points {
		if !isFinite(point.X) || !isFinite(point.Y) {
			command = "M"
			continue
		}
		b.appendMarkup("%s%.2f %.2f", command, p.X.computePercent(point.X), p.computeYPercent(point.Y))
		command = "L"
	}
	b.appendMarkup(`"/></svg>`)
}

func (p Plot) drawPoint(b *svgBuilder, s Series, point Point) {
	x, y := p.X.computePercent(point.X), p.computeYPercent(point.Y)
	if r := point.YRange; r[0] < r[1] {
		b.appendMarkup(`<line class="whisker" x1="%.2f%%" x2="%.2[1]f%%" y1="%.2f%%" y2="%.2f%%"/>`, x, p.computeYPercent(r[0]), p.computeYPercent(r[1]))
	}
	if r := point.XRange; r[0] < r[1] {
		b.appendMarkup(`<line class="whisker" y1="%.2f%%" y2="%.2[1]f%%" x1="%.2f%%" x2="%.2f%%"/>`, y, p.X.computePercent(r[0]), p.X.computePercent(r[1]))
	}
	if point.URL != "" {
		b.appendMarkup(`<a href="%s" tabindex="-1">`, point.URL)
		defer b.appendMarkup(`</a>`)
	}
	switch {
	case s.BarWidth > 0:
		b.appendMarkup(`<rect class="bar" x="%.2f%%" width="%.2f%%" y="%.2f%%" height="%.2f%%"><title>%s</title></rect>`,
			x, p.X.computePercent(point.X+s.BarWidth)-x, y, 100-y, point.Label)
	case s.Dashed:
		b.appendMarkup(`<circle class="dot hollow" cx="%.2f%%" cy="%.2f%%" r="3.5"><title>%s</title></circle>`, x, y, point.Label)
	default:
		b.appendMarkup(`<circle class="dot" cx="%.2f%%" cy="%.2f%%" r="4.5"><title>%s</title></circle>`, x, y, point.Label)
	}
}

// drawPointTexts draws each point's Text at the first adjacent corner that is unoccupied.
func (p Plot) drawPointTexts(b *svgBuilder) {
	type box struct{ from, to, y float64 }
	var occupied []box
	for _, s := range p.Series {
		for _, point := range s.Points {
			if point.Text == "" || !isFinite(point.X) || !isFinite(point.Y) {
				continue
			}
			x, y := p.X.computePercent(point.X), p.computeYPercent(point.Y)
			width := 2 + 2.2*float64(len(point.Text)) // in percent of a narrow plot
			corners := []box{{x - width, x, y - 7}, {x, x + width, y - 7}, {x, x + width, y + 7}, {x - width, x, y + 7}}
			if x < 50 {
				corners[0], corners[1] = corners[1], corners[0]
			}
			corner := corners[max(slices.IndexFunc(corners, func(c box) bool {
				return c.from > -5 && c.to < 105 && !slices.ContainsFunc(occupied, func(t box) bool { return c.from < t.to && t.from < c.to && math.Abs(c.y-t.y) < 10 })
			}), 0)]
			occupied = append(occupied, corner)
			anchor, dx, dy := "start", 7, -7
			if corner.from < x {
				anchor, dx = "end", -7
			}
			if corner.y > y {
				dy = 16
			}
			b.appendMarkup(`<text class="name %s" x="%.2f%%" y="%.2f%%" dx="%d" dy="%d" text-anchor="%s">%s</text>`, s.CSSClass, x, y, dx, dy, anchor, point.Text)
		}
	}
}

// Interval is a one-line chart of an estimate, its interval and thresholds. It fills the width of its
// parent. A NaN is not drawn, and a bound outside the scale is drawn as an arrow.
type Interval struct {
	Value, Lower, Upper float64
	// From and To are the ends of the scale.
	From, To float64
	// Minimums and Maximums are thresholds whose failing side is shaded. ReferenceLines have no shading.
	Minimums, Maximums, ReferenceLines []float64
	// CSSClass sets the colour: pass, fail, inconclusive, muted, or s0 to s5 for a series.
	CSSClass string
	// Label is the text for a tooltip and a screen reader.
	Label string
}

// RenderSVG returns the chart's markup.
func (i Interval) RenderSVG() template.HTML {
	var b svgBuilder
	toPercent := Axis{From: i.From, To: i.To}.computePercent
	b.appendMarkup(`<svg class="interval %s" role="img"><title>%s</title>`, i.CSSClass, i.Label)
	b.appendMarkup(`<line class="track" x2="100%%" y1="10" y2="10"/>`)
	for _, x := range i.Minimums {
		b.appendMarkup(`<rect class="failing-range" y="2" height="16" width="%.2f%%"/>`, toPercent(x))
	}
	for _, x := range i.Maximums {
		b.appendMarkup(`<rect class="failing-range" y="2" height="16" x="%.2f%%" width="%.2f%%"/>`, toPercent(x), 100-toPercent(x))
	}
	for _, lines := range [][]float64{i.Minimums, i.Maximums, i.ReferenceLines} {
		for _, x := range lines {
			b.appendMarkup(`<line class="limit" x1="%.2f%%" x2="%.2[1]f%%" y2="20"/>`, toPercent(x))
		}
	}
	if !math.IsNaN(i.Lower) && !math.IsNaN(i.Upper) {
		b.appendMarkup(`<line class="span" x1="%.2f%%" x2="%.2f%%" y1="10" y2="10"/>`, toPercent(i.Lower), toPercent(i.Upper))
		if i.Upper > i.To {
			b.appendMarkup(`<svg x="100%%"><path class="arrow" d="M0 5l6 5-6 5"/></svg>`)
		}
		if i.Lower < i.From {
			b.appendMarkup(`<path class="arrow" d="M0 5l-6 5 6 5"/>`)
		}
	}
	if isFinite(i.Value) {
		b.appendMarkup(`<circle class="dot" cx="%.2f%%" cy="10" r="4.5"/>`, toPercent(i.Value))
	}
	b.appendMarkup(`</svg>`)
	return template.HTML(b.String())
}

// RenderLabels returns the tick labels, to be shown below intervals on the same scale. It omits a
// label that would overlap an earlier one.
func (a Axis) RenderLabels() template.HTML {
	var b svgBuilder
	b.appendMarkup(`<svg class="axis-labels" aria-hidden="true">`)
	var occupied []float64
	for _, t := range a.Ticks {
		x, anchor := a.computePercent(t.At), "middle"
		if slices.ContainsFunc(occupied, func(other float64) bool { return math.Abs(x-other) < 31 }) {
			continue
		}
		occupied = append(occupied, x)
		if x < 5 {
			anchor = "start"
		} else if x > 95 {
			anchor = "end"
		}
		b.appendMarkup(`<text x="%.2f%%" y="10" text-anchor="%s">%s</text>`, x, anchor, t.Text)
	}
	b.appendMarkup(`</svg>`)
	return template.HTML(b.String())
}

func isFinite(x float64) bool { return !math.IsNaN(x) && !math.IsInf(x, 0) }

type svgBuilder struct{ strings.Builder }

// appendMarkup appends formatted markup, and escapes every string in args.
func (c *svgBuilder) appendMarkup(format string, args ...any) {
	escaped := make([]any, len(args))
	for i, arg := range args {
		if text, ok := arg.(string); ok {
			arg = template.HTMLEscapeString(text)
		}
		escaped[i] = arg
	}
	fmt.Fprintf(c, format, escaped...)
}
