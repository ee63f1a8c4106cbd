package gate

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/metric"
	"github.com/evigate/evigate/trajectory"
)

// Policy contains the thresholds that a version must meet, and the settings of its metrics.
type Policy struct {
	K        int                  `yaml:"k,omitempty" json:"k,omitzero" jsonschema:"The k of pass^k and pass@k. Defaults to the most common number of trials per task."`
	Baseline string               `yaml:"baseline,omitempty" json:"baseline,omitzero" jsonschema:"The variant that the others are compared with. It gets no verdict."`
	Gates    map[string]Threshold `yaml:"gates,omitempty" json:"gates,omitzero" jsonschema:"Thresholds by metric id. ID[TAG=VALUE] applies to one slice, and ID[TAG] to each value of the tag."`
	Waits    string               `yaml:"waits,omitempty" json:"waits,omitzero" jsonschema:"Set to expected where any task may end in a valid wait."`
	Match    trajectory.Options   `yaml:"match,omitempty" json:"match,omitzero" jsonschema:"How the arguments of calls are compared with the reference path."`
	Metrics  map[string]Metric    `yaml:"metrics,omitempty" json:"metrics,omitzero" jsonschema:"The policy's own metrics by id, and descriptions of built-in ones."`
	Owner    string               `yaml:"owner,omitempty" json:"owner,omitzero" jsonschema:"Who answers for each metric that names no owner of its own."`
}

// Threshold contains the conditions on one metric. Each condition is a separate gate.
type Threshold struct {
	Min          *float64 `yaml:"min,omitempty" json:"min,omitzero" jsonschema:"The lowest value allowed. A rate is a fraction: 0.8 is 80%."`
	Max          *float64 `yaml:"max,omitempty" json:"max,omitzero" jsonschema:"The highest value allowed."`
	MaxDrop      *float64 `yaml:"max_drop,omitempty" json:"max_drop,omitzero" jsonschema:"The largest fall from the baseline allowed, in the metric's own unit."`
	MaxRise      *float64 `yaml:"max_rise,omitempty" json:"max_rise,omitzero" jsonschema:"The largest rise from the baseline allowed, in the metric's own unit."`
	NoRegression bool     `yaml:"no_regression,omitempty" json:"no_regression,omitzero" jsonschema:"Fail on a significant change for the worse on these tasks: in the suite as a whole, or in one task."`
	On           string   `yaml:"on,omitempty" json:"on,omitzero" jsonschema:"What is judged: interval (the default) or value."`
}

// IsRelative reports whether the threshold needs a baseline.
func (t Threshold) IsRelative() bool { return t.MaxDrop != nil || t.MaxRise != nil || t.NoRegression }

func (t Threshold) isOnValue() bool { return t.On == "value" }

// ErrNoThreshold is returned by [Evaluate] for a policy without gates.
var ErrNoThreshold = problem.New("there is no threshold to judge by",
	"add one under gates, such as task_success: {min: 0.80}, or pass --min task_success=0.80")

// target is a parsed entry of [Policy.Gates].
type target struct {
	Threshold
	id         string
	definition *catalog.Definition
	slice      metric.Slice
	eachValue  bool // it applies to every value of slice.Tag
}

// Validate returns the first error in the policy. The error's path identifies the key.
func (p *Policy) Validate() error {
	_, _, err := p.compile()
	return err
}

// Options returns the collector options that the policy requires.
func (p *Policy) Options() (metric.Options, error) {
	options, _, err := p.compile()
	return options, err
}

// HasThreshold reports whether the policy has a gate, which [Evaluate] requires.
func (p *Policy) HasThreshold() bool { return len(p.Gates) > 0 }

func (p *Policy) compile() (metric.Options, []target, error) {
	options := metric.Options{Match: p.Match}
	switch {
	case p.K < 0:
		return options, nil, problem.PrependPath(problem.New(fmt.Sprintf("k must be positive, got %d", p.K), "use 1 or more"), "k")
	case p.Waits != "" && p.Waits != "expected":
		return options, nil, problem.PrependPath(problem.New(fmt.Sprintf("waits %q is unknown", p.Waits), "write expected, or leave it out"), "waits")
	}
	if err := p.Match.Validate(); err != nil {
		return options, nil, problem.PrependPath(err, "match")
	}
	custom, err := p.defineMetrics()
	if err != nil {
		return options, nil, err
	}
	options.Extra = custom
	var targets []target
	for _, key := range slices.Sorted(maps.Keys(p.Gates)) {
		t, err := newTarget(key, p.Gates[key], options.Extra)
		if err != nil {
			return options, nil, problem.PrependPath(err, "gates", key)
		}
		if t.slice.Tag != "" && !slices.Contains(options.Tags, t.slice.Tag) {
			options.Tags = append(options.Tags, t.slice.Tag)
		}
		if t.definition.Observe != nil && !slices.Contains(slices.Concat(catalog.ListDefinitions(), options.Extra), t.definition) {
			options.Extra = append(options.Extra, t.definition)
		}
		options.PathDiffs = options.PathDiffs || t.definition.Finding != nil && t.definition.Finding.IsPathDifference()
		targets = append(targets, t)
	}
	slices.SortStableFunc(targets, func(a, b target) int { return getDisplayOrder(a.definition) - getDisplayOrder(b.definition) })
	return options, targets, nil
}

// getDisplayOrder returns the sort key of a gate's metric: headline metrics first, then catalog order.
func getDisplayOrder(d *catalog.Definition) int {
	base, _, _ := strings.Cut(d.ID, ":")
	if i := slices.Index(catalog.HeadlineIDs, base); i >= 0 {
		return i - len(catalog.HeadlineIDs)
	}
	all := catalog.ListDefinitions()
	if i := slices.IndexFunc(all, func(d *catalog.Definition) bool { return d.ID == base }); i >= 0 {
		return i
	}
	return len(all)
}

func newTarget(key string, threshold Threshold, extra []*catalog.Definition) (t target, err error) {
	t.Threshold = threshold
	id, slice, sliced := strings.Cut(key, "[")
	t.id = strings.TrimSpace(id)
	if sliced {
		slice, closed := strings.CutSuffix(slice, "]")
		tag, value, oneValue := strings.Cut(slice, "=")
		t.slice, t.eachValue = metric.Slice{Tag: strings.TrimSpace(tag), Value: strings.TrimSpace(value)}, !oneValue
		if !closed || t.slice.Tag == "" {
			return t, problem.New(fmt.Sprintf("the slice is malformed in %q", problem.TruncateText(key, 80)), "write ID[TAG=VALUE] for one slice, or ID[TAG] for each")
		}
	}
	t.definition, err = catalog.Lookup(t.id, extra...)
	if err != nil {
		return t, err
	}
	if err := t.checkConditions(); err != nil {
		return t, err
	}
	if err := t.checkNumbers(); err != nil {
		return t, err
	}
	return t, t.checkDirection()
}

// checkDirection rejects a threshold that bounds only the better side of a built-in metric, as when min
// and max are swapped: the worst agent would pass it. Custom metrics are exempt because their direction
// may be a default, and counts because a min on a count requires that something occurs.
func (t *target) checkDirection() error {
	switch d := t.definition; {
	case d.Family == catalog.Custom || d.Aggregation == catalog.Count || t.NoRegression:
	case d.Better == catalog.Higher && t.Min == nil && t.MaxDrop == nil:
		return problem.New("higher is better, so the worst agent would pass this", "use min or max_drop; if an upper limit is intended, add a min of 0")
	case d.Better == catalog.Lower && t.Max == nil && t.MaxRise == nil:
		return problem.New("lower is better, so the worst agent would pass this", "use max or max_rise; if a lower limit is intended, add a max too")
	}
	return nil
}

func (t *target) checkConditions() error {
	switch {
	case t.id == "partial_progress":
		return problem.New("partial progress cannot be gated: it rewards incomplete tasks", "gate task_success or pass_all")
	case t.Min == nil && t.Max == nil && !t.IsRelative():
		return problem.New(t.id+" sets no threshold", "add min, max, max_drop, max_rise or no_regression")
	case t.On != "" && t.On != "value" && t.On != "interval":
		return problem.PrependPath(problem.New(fmt.Sprintf("the value %q is unknown", t.On), "use interval or value"), "on")
	case t.Min != nil && t.Max != nil && *t.Min > *t.Max:
		return problem.New(fmt.Sprintf("min %v is above max %v, so nothing can pass", *t.Min, *t.Max), "swap or drop one")
	case t.NoRegression && t.definition.Better == "":
		return problem.New("neither direction of "+t.id+" is the better one", "use max_drop or max_rise")
	case t.IsRelative() && t.definition.Measure == nil:
		return problem.New(t.id+" has no value per task, so it cannot be compared", "use min or max")
	case t.Max != nil && *t.Max > 0 && slices.Contains(zeroToleranceIDs, t.id):
		return problem.PrependPath(problem.New(fmt.Sprintf("max is %v, but a policy cannot tolerate any %s", *t.Max, t.id), "write 0, or leave this gate out: it always applies"), "max")
	}
	return nil
}

// zeroToleranceIDs are the counts that block under every policy if they are not 0.
var zeroToleranceIDs = []string{"unverified_completions", "policy_violations", "invariant_violations", "unknown_effects"}

func (t *target) checkNumbers() error {
	d := t.definition
	for i, x := range []*float64{t.Min, t.Max, t.MaxDrop, t.MaxRise} {
		var err error
		key, relative := [...]string{"min", "max", "max_drop", "max_rise"}[i], i >= 2
		fraction := d.Unit == textfmt.Rate || d.Unit == textfmt.Score || relative && d.Aggregation == catalog.Count && !d.Unbounded
		switch {
		case x == nil:
		case !(*x >= 0) || math.IsInf(*x, 0):
			err = problem.New(fmt.Sprintf("%s is %v, but must be finite and not negative", key, *x), "write a number of 0 or more")
		case fraction && *x > 1:
			err = problem.New(fmt.Sprintf("%s is %v, but this is a fraction", key, *x), fmt.Sprintf("write %v for %v%%", *x/100, *x))
		case d.Aggregation == catalog.Count && !relative && *x != math.Trunc(*x):
			err = problem.New(fmt.Sprintf("%s is %v, but this is a count", key, *x), "write an integer")
		}
		if err != nil {
			return problem.PrependPath(err, key)
		}
	}
	return nil
}
