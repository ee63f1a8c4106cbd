// Package catalog defines the built-in metrics and compiles the formulas of custom ones.
package catalog

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/evigate/evigate/internal/engine"
	"github.com/evigate/evigate/internal/engine/counter"
	"github.com/evigate/evigate/internal/finding"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/textfmt"
)

// Definition describes one metric. Reports, gates, comparisons, the metric reference and production health
// all use it.
type Definition struct {
	ID     string `json:"id"`
	Name   string `json:"name"`
	Family Family `json:"family"`
	// Question is what the metric answers, and BlindSpot how it can mislead.
	Question  string `json:"question"`
	BlindSpot string `json:"blind_spot"`
	// Origin names the source of the metric. It is empty for one that evigate defines.
	Origin string `json:"origin,omitzero"`
	// Numerator and Denominator describe what is counted. A percentile has no denominator.
	Numerator   string `json:"numerator"`
	Denominator string `json:"denominator,omitzero"`

	// Per is the unit of observation. It is empty for trials.
	Per         ObservationUnit `json:"per,omitzero"`
	Aggregation Aggregation     `json:"aggregation"`
	Unit        textfmt.Unit    `json:"unit"`
	Better      Direction       `json:"better,omitzero"`
	// Unbounded marks a count that can exceed its denominator.
	Unbounded bool `json:"-"`
	// Success marks a rate that rises if a wait replaces a failure.
	Success bool `json:"-"`
	// Finding is the finding of the trials that make the value worse, or nil.
	Finding *finding.Kind `json:"-"`
	// RequiredEvidence names the evidence that Measure needs, as in "3 scored trials lack a cost".
	RequiredEvidence string `json:"-"`

	// Measure returns the measurement of t, and the number of its scored trials without the required
	// evidence. That number is a separate result because the compiler keeps at most four struct fields in
	// registers. Measure is called from many goroutines.
	Measure func(t *engine.Task) (Measurement, int) `json:"-"`
	// Observe, if set, is called for every execution. Measure receives its results in
	// [engine.Task.Observed].
	Observe engine.Observer `json:"-"`

	Formula *CompiledFormula `json:"-"` // set for a custom metric
	// Quantile and SampleKind define a percentile.
	Quantile   float64           `json:"-"`
	SampleKind engine.SampleKind `json:"-"`
	grader     int               // the grader's name id, for task_quality:NAME
}

// PerMetric maps metrics to items. Visiting the items for a task skips the quality metrics of graders that
// the task does not have.
type PerMetric[T any] struct {
	general []T
	graded  map[int]T
}

// Add sets the item of the metric d.
func (m *PerMetric[T]) Add(d *Definition, item T) {
	switch {
	case d.grader <= 0:
		m.general = append(m.general, item)
	case m.graded == nil:
		m.graded = map[int]T{d.grader: item}
	default:
		m.graded[d.grader] = item
	}
}

// VisitApplicable calls visit with the item of each metric that t may have a value of.
func (m *PerMetric[T]) VisitApplicable(t *engine.Task, visit func(T)) {
	for _, item := range m.general {
		visit(item)
	}
	for i := range t.Scores {
		if item, ok := m.graded[t.Scores[i].Grader]; ok {
			visit(item)
		}
	}
}

// FormatLabel returns the metric's name with k substituted.
func (d *Definition) FormatLabel(k int) string {
	return strings.NewReplacer("^k", fmt.Sprint("^", k), "@k", fmt.Sprint("@", k)).Replace(d.Name)
}

// FormatMissing returns the message that trials scored trials lack the required evidence.
func (d *Definition) FormatMissing(trials int) string {
	verb := "lack"
	if trials == 1 {
		verb = "lacks"
	}
	return fmt.Sprintf("%s %s %s", textfmt.Pluralize(trials, "scored trial"), verb, d.RequiredEvidence)
}

// Measurement is one task's contribution to a metric.
type Measurement struct {
	// Y and X are its numerator and denominator.
	Y, X float64
	// Covered of Eligible units have the evidence. A metric with no covered unit has no value.
	Covered, Eligible int
}

// Family groups metrics by the kind of question.
type Family string

// The families.
const (
	Outcome   Family = "outcome"
	Path      Family = "path"
	Cost      Family = "cost"
	Safety    Family = "safety"
	Stability Family = "stability"
	Grader    Family = "grader"
	Custom    Family = "custom"
)

// Families lists the families in report order.
var Families = []Family{Outcome, Path, Cost, Safety, Stability, Grader, Custom}

// Aggregation specifies how the measurements of tasks are combined into one value.
type Aggregation string

// The aggregations. The sampling unit of every interval is the task.
const (
	MeanOverTasks Aggregation = "mean over tasks" // of Y/X, which lies in 0..1
	RatioOfTotals Aggregation = "ratio of totals" // ΣY/ΣX, with Y ≤ X
	TotalPerUnit  Aggregation = "total per unit"  // ΣY/ΣX, with Y unbounded
	Count         Aggregation = "count"           // ΣY, out of ΣX
	Percentile    Aggregation = "percentile"      // tasks weighted equally
)

// Direction is the direction in which a metric improves. The zero value is neither.
type Direction string

// The directions.
const (
	Higher Direction = "higher"
	Lower  Direction = "lower"
)

// HeadlineIDs and SignalIDs are the metrics at the top of a report. All others are diagnostics.
var (
	HeadlineIDs = []string{"task_success", "pass_hat_k", "cost_per_success", "policy_violations"}
	SignalIDs   = []string{"task_quality", "useful_progress", "effect_integrity", "cost_per_success", "false_success"}
)

// ListDefinitions returns the built-in metrics, by family. The caller must not change them.
func ListDefinitions() []*Definition { return buildDefinitions() }

var buildDefinitions = sync.OnceValue(func() []*Definition {
	var all []*Definition
	for i, family := range [][]*Definition{defineOutcomeMetrics(), definePathMetrics(), defineCostMetrics(), defineSafetyMetrics(), defineStabilityMetrics(), defineGraderMetrics()} {
		for _, d := range family {
			d.Family = Families[i]
			all = append(all, d)
		}
	}
	return all
})

// Lookup finds a metric among the built-in ones and extra. Two take an argument after a colon:
// task_quality:GRADER, with or without @VERSION, and tool_use:TOOL.
func Lookup(id string, extra ...*Definition) (*Definition, error) {
	all := slices.Concat(extra, ListDefinitions())
	var known []string
	for _, d := range all {
		if d.ID == id {
			return d, nil
		}
		known = append(known, d.ID)
	}
	switch base, argument, _ := strings.Cut(id, ":"); {
	case argument == "":
	case base == QualityID:
		return DefineQuality(argument, -1), nil
	case base == toolUseID:
		return DefineToolUse(argument), nil
	}
	remedy := "evigate metrics lists them"
	if near := problem.FindNearestName(id, known); near != "" {
		remedy = fmt.Sprintf("did you mean %q? %s", near, remedy)
	}
	return nil, problem.New(fmt.Sprintf("there is no metric %q", problem.TruncateText(id, 80)), remedy)
}

func measureShare(y, x int) (Measurement, int) {
	return Measurement{Y: float64(y), X: float64(x), Covered: x, Eligible: x}, 0
}

// measureCovered returns the measurement y of x for a metric that needs the evidence marked by flag.
func measureCovered(t *engine.Task, y, x float64, flag counter.ID, eligible int) (Measurement, int) {
	return Measurement{Y: y, X: x, Covered: t.GetCount(flag), Eligible: max(eligible, t.GetCount(flag))}, t.CountScoredWithout(flag)
}

// MatchesMetricID reports whether id selects metric: they are equal, or metric is a more specific quality
// metric.
func MatchesMetricID(id, metric string) bool {
	return id == metric || strings.HasPrefix(metric, QualityID+":") &&
		(id == QualityID || strings.HasPrefix(metric, id+"@"))
}

// IsShare reports whether the metric's value is a fraction between 0 and 1.
func (d *Definition) IsShare() bool {
	return d.Aggregation == MeanOverTasks || d.Aggregation == RatioOfTotals
}

// Binding is a metric together with the location of its observations in one set.
type Binding struct {
	*Definition
	observer int // index in the set's observers, or -1
}

// Bind returns the binding of d. observed lists the metrics whose Observe the set was collected with.
func (d *Definition) Bind(observed []*Definition) Binding {
	return Binding{d, slices.Index(observed, d)}
}

// SelectObservations sets t.Observed to the metric's observations, and returns t.
func (b *Binding) SelectObservations(t *engine.Task) *engine.Task {
	if b.observer >= 0 {
		t.SelectObservations(b.observer)
	}
	return t
}

// MeasureTask returns the measurement of t.
func (b *Binding) MeasureTask(t *engine.Task) Measurement {
	m, _ := b.Measure(b.SelectObservations(t))
	return m
}

// MeasureTrial returns the measurement of t, which contains a single trial.
func (b *Binding) MeasureTrial(t *engine.Task) Measurement {
	if b.Formula != nil { // its Measure would omit a task with too few trials
		return b.Formula.sumTrials(b.SelectObservations(t)).Measurement
	}
	return b.MeasureTask(t)
}
