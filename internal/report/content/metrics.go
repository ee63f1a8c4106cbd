package content

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/metric"
)

// Summaries are the summaries that a table shows side by side.
type Summaries []*metric.Summary

// ListSummaries returns the summary of each variant.
func ListSummaries(variants []*gate.Variant) Summaries {
	var summaries Summaries
	for _, variant := range variants {
		summaries = append(summaries, variant.Summary)
	}
	return summaries
}

// HasData reports whether value, which may be nil, has an estimate or counts. A stopped run has only counts.
func HasData(value *metric.Value) bool {
	return value != nil && (value.Measured() || value.Denominator.IsFinite())
}

// HasData reports whether any summary has data for the metric id.
func (summaries Summaries) HasData(id string) bool {
	return slices.ContainsFunc(summaries, func(s *metric.Summary) bool { return HasData(s.Metrics[id]) })
}

// HaveSameK reports whether all summaries use the same k for pass^k and pass@k.
func (summaries Summaries) HaveSameK() bool {
	return !slices.ContainsFunc(summaries, func(s *metric.Summary) bool { return s.K != summaries[0].K })
}

// GetDefinition returns the definition of the metric id, which at least one summary must have.
func (summaries Summaries) GetDefinition(id string) *catalog.Definition {
	i := slices.IndexFunc(summaries, func(s *metric.Summary) bool { return s.Metrics[id] != nil })
	return summaries[i].Metrics[id].Definition
}

// FormatLabel returns the name of the metric id, with the value of k if all summaries have the same.
func (summaries Summaries) FormatLabel(id string) string {
	if !summaries.HaveSameK() {
		return summaries.GetDefinition(id).Name
	}
	return summaries.GetDefinition(id).FormatLabel(summaries[0].K)
}

// ListMetricIDs returns, in report order, the metrics of any summary for which include is true.
func (summaries Summaries) ListMetricIDs(include func(*catalog.Definition) bool) []string {
	var ids []string
	seen := map[string]bool{}
	for _, summary := range summaries {
		for _, value := range summary.Values {
			if d := value.Definition; !seen[d.ID] && include(d) {
				ids, seen[d.ID] = append(ids, d.ID), true
			}
		}
	}
	return ids
}

// ListQualityIDs returns task_quality if there is exactly one grader, and otherwise one id per grader.
func (summaries Summaries) ListQualityIDs() []string {
	ids := summaries.ListMetricIDs(func(d *catalog.Definition) bool { return d.ID != "task_quality" && IsQualityID(d.ID) })
	if len(ids) == 1 {
		return []string{"task_quality"}
	}
	return ids
}

// IsQualityID reports whether id is task_quality or the quality metric of one grader.
func IsQualityID(id string) bool { return catalog.MatchesMetricID("task_quality", id) }

// SelectMetrics returns the ids of the metrics that a report shows by default: the panel, the signals,
// and the other metrics that are informative for these variants.
func SelectMetrics(variants []*gate.Variant) (panel, signals, others []string) {
	summaries := ListSummaries(variants)
	type condition func(*metric.Summary, *metric.Value) bool
	always := func(*metric.Summary, *metric.Value) bool { return true }
	hasRepeats := func(s *metric.Summary, _ *metric.Value) bool { return s.K > 1 }
	hasUnscored := func(s *metric.Summary, _ *metric.Value) bool { return s.Metrics["unscored_trials"].Numerator > 0 }
	isNonzero := func(_ *metric.Summary, v *metric.Value) bool { return v.Numerator > 0 }
	addIf := func(group *[]string, isRelevant condition, ids ...string) {
		for _, id := range ids {
			matches := func(s *metric.Summary) bool { return HasData(s.Metrics[id]) && isRelevant(s, s.Metrics[id]) }
			if slices.ContainsFunc(summaries, matches) && !slices.Contains(slices.Concat(panel, signals, others), id) {
				*group = append(*group, id)
			}
		}
	}
	for _, id := range catalog.HeadlineIDs {
		addIf(&panel, always, id)
		if id == "task_success" {
			addIf(&panel, hasUnscored, "task_success_strict")
			addIf(&panel, always, "judge_corrected_success")
		}
	}
	addIf(&signals, always, slices.Concat(summaries.ListQualityIDs(), catalog.SignalIDs[1:])...)
	addIf(&others, isNonzero, "unscored_trials", "unverified_completions", "waiting_trials", "replayed_trials",
		"invariant_violations", "unknown_effects", "duplicate_effects", "denied_calls", "infra_error_rate", "idle_success", "corrupt_success")
	addIf(&others, hasRepeats, "pass_at_k", "flaky_tasks")
	addIf(&others, always, "cost_per_trial", "latency_p50", "latency_p95")
	if summaries.HasData("attack_success") || summaries.HasData("utility_under_attack") {
		others = append(others, "attack_success", "benign_utility", "utility_under_attack")
	}
	addIf(&others, always, "judge_agreement", "judge_kappa", "grader_disagreement")
	// A metric that the user requested by name is shown even if it has no value.
	others = append(others, summaries.ListMetricIDs(func(d *catalog.Definition) bool {
		return d.Family == catalog.Custom || strings.HasPrefix(d.ID, "tool_use:")
	})...)
	for _, variant := range variants {
		for _, g := range variant.Gates {
			if g.Threshold != (gate.Threshold{}) && !IsQualityID(g.Metric) {
				addIf(&others, always, g.Metric)
			}
		}
	}
	return panel, signals, others
}

// ListSecondaryIDs returns the metrics that follow task success in a one-line summary.
func ListSecondaryIDs() []string {
	return []string{"pass_hat_k", "cost_per_success", "policy_violations", "false_success", "unscored_trials"}
}

// FormatSampleSize returns the numbers of tasks and trials, and of executions if that differs.
func FormatSampleSize(summary *metric.Summary) string {
	size := textfmt.Pluralize(summary.Tasks, "task") + ", " + textfmt.Pluralize(summary.Trials, "trial")
	if summary.Executions != summary.Trials {
		size += ", " + textfmt.Pluralize(summary.Executions, "execution")
	}
	return size
}

// FormatVariantName returns name, with a suffix if the variant is the baseline.
func FormatVariantName(name string, isBaseline bool) string {
	if isBaseline {
		return name + " (baseline)"
	}
	return name
}

// FormatSliceName returns the slice of summary as TAG=VALUE.
func FormatSliceName(summary *metric.Summary) string {
	return summary.Slice.Tag + "=" + cmp.Or(summary.Slice.Value, "(none)")
}

// FormatValue returns the estimate of v in its unit.
func FormatValue(v *metric.Value) string { return v.Definition.Unit.Format(v.Value) }

// FormatInterval returns the 95% interval of v. It is empty for a count.
func FormatInterval(v *metric.Value) string {
	if v.Definition.Aggregation == catalog.Count {
		return ""
	}
	return v.Definition.Unit.FormatRange(v.Lower, v.Upper)
}

// FormatCounts returns the numerator and the denominator of v. It is empty if v has no denominator.
func FormatCounts(v *metric.Value) string {
	d, denominator := v.Definition, textfmt.Plain.Format(v.Denominator)
	switch {
	case !v.Denominator.IsFinite():
		return ""
	case d.Aggregation == catalog.Percentile:
		return "of " + denominator
	case d.Aggregation == catalog.Count:
		return "in " + denominator
	case d.Unit == textfmt.Score:
		return textfmt.FormatCount(v.Covered) + "/" + textfmt.FormatCount(v.Eligible) + " scored"
	case d.Unit == textfmt.USD:
		return d.Unit.Format(v.Numerator) + "/" + denominator
	default:
		return textfmt.Plain.Format(v.Numerator) + "/" + denominator
	}
}

// FormatRemark returns the upper bounds of a zero count, or the number of trials that lack evidence for v.
func FormatRemark(v *metric.Value) string {
	switch {
	case v.UpperByRuns > 0:
		return fmt.Sprintf("under %s by tasks, %s by runs", textfmt.Rate.Format(v.Upper), textfmt.Rate.Format(v.UpperByRuns))
	case v.MissingCount > 0 && v.Definition.Unit != textfmt.Score:
		return "not measured in " + textfmt.Pluralize(v.MissingCount, "scored trial")
	}
	return ""
}
