// Package gate decides whether the evidence allows a version to ship. It applies five stages in a
// fixed order and never blends them into a score.
package gate

import (
	"slices"

	"github.com/evigate/evigate/metric"
)

// Verdict is a decision. The zero value is none, as in a plain report.
type Verdict string

// The verdicts.
const (
	Pass         Verdict = "pass"
	Inconclusive Verdict = "inconclusive"
	Fail         Verdict = "fail"
)

func (v Verdict) getSeverity() int { return slices.Index([]Verdict{"", Pass, Inconclusive, Fail}, v) }

// SelectWorstVerdict returns the more severe of two verdicts.
func SelectWorstVerdict(a, b Verdict) Verdict {
	if b.getSeverity() > a.getSeverity() {
		return b
	}
	return a
}

// Stage is one step of the gate.
type Stage string

// The stages.
const (
	Coverage Stage = "coverage"
	Veto     Stage = "veto"
	Effects  Stage = "effects"
	Floors   Stage = "floors"
	Targets  Stage = "targets"
)

// Stages lists the stages in the order in which they are evaluated and shown.
var Stages = []Stage{Coverage, Veto, Effects, Floors, Targets}

// Result is the input of every output format.
type Result struct {
	Format int `json:"format"`
	// Verdict is the worst of the variants' verdicts.
	Verdict Verdict `json:"verdict,omitzero"`
	// BrokenTasks names, for each candidate that has any, the first tasks of [Variant.Broken].
	BrokenTasks map[string][]string  `json:"broken_tasks,omitzero"`
	Variants    []*Variant           `json:"variants"`
	Comparisons []*metric.Comparison `json:"comparisons"`
	// Notes are warnings about the input.
	Notes []string `json:"notes,omitzero"`
	// Policy is the policy that the evidence was collected with.
	Policy Policy `json:"-"`
}

// Variant is one version's metrics and, unless it is the baseline, its verdict.
type Variant struct {
	*metric.Summary
	IsBaseline bool    `json:"baseline,omitzero"`
	Verdict    Verdict `json:"verdict,omitzero"`
	// Gates are sorted by stage, and within a stage by descending severity.
	Gates []*Gate `json:"gates,omitzero"`
	// NotMeasured lists the headline and signal metrics that the input has no evidence for. A pass does
	// not cover them. It also contains [Isolation] if the agent ran outside the sandbox.
	NotMeasured []string          `json:"not_measured"`
	Slices      []*metric.Summary `json:"slices,omitzero"`
	// Broken are the tasks whose success fell from the baseline's by the task test.
	Broken metric.TaskChanges `json:"-"`

	baseline *Variant
}

// Gate is one condition and its result.
type Gate struct {
	Stage  Stage        `json:"stage"`
	Metric string       `json:"metric"`
	Slice  metric.Slice `json:"slice,omitzero"`
	Result Verdict      `json:"result"`
	Reason string       `json:"reason"`
	// Next is the recommended action for a blocking gate.
	Next string `json:"next,omitzero"`
	// Threshold is the policy's condition that this gate evaluates. It is zero for a built-in gate.
	Threshold Threshold `json:"threshold,omitzero"`
	// Decision is the policy's decision for this metric: ship, roll_back or investigate.
	Decision string `json:"decision,omitzero"`
	// MoreTasks estimates how many additional tasks would make an inconclusive threshold conclusive.
	MoreTasks int `json:"more_tasks,omitzero"`
	// Trials are the trials that cause the gate to block.
	Trials *metric.Examples `json:"trials,omitzero"`
	// NotMeasured marks a built-in gate that blocks nothing because the input has no such evidence.
	NotMeasured bool `json:"not_measured,omitzero"`
	// Diagnostic marks a gate after a stage that blocked.
	Diagnostic bool `json:"diagnostic,omitzero"`
	// NamesBrokenTasks is true where Reason names the first tasks of [Variant.Broken].
	NamesBrokenTasks bool `json:"-"`

	hasCaveat bool
	slice     *metric.Summary // the evaluated summary, for a gate on a slice
}

// Blocker returns the first gate whose result is the variant's verdict, or nil if the variant passes.
func (v *Variant) Blocker() *Gate {
	for _, g := range v.Gates {
		if g.Result == v.Verdict && g.Result != Pass {
			return g
		}
	}
	return nil
}

func (v *Variant) hasTag(tag string) bool {
	return slices.ContainsFunc(v.Slices, func(s *metric.Summary) bool { return s.Slice.Tag == tag && s.Slice.Value != "" })
}

// Deciding returns the first variant whose verdict is the result's, or nil if there is no verdict.
func (r *Result) Deciding() *Variant {
	for _, v := range r.Variants {
		if v.Verdict == r.Verdict && r.Verdict != "" {
			return v
		}
	}
	return nil
}

// CompareSlices adds, after the comparisons of whole variants, one for each slice that a candidate
// shares with its baseline.
func (r *Result) CompareSlices() {
	for _, v := range r.Variants {
		if v.baseline == nil {
			continue
		}
		baselineSlices := map[metric.Slice]*metric.Summary{}
		for _, s := range v.baseline.Slices {
			baselineSlices[s.Slice] = s
		}
		for _, s := range v.Slices {
			if before := baselineSlices[s.Slice]; before != nil {
				r.Comparisons = append(r.Comparisons, metric.Compare(before, s))
			}
		}
	}
}
