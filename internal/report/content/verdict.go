// Package content selects and words what every report format shows. Its strings are plain text that
// may contain an agent's output, so each format must escape them.
package content

import (
	"fmt"
	"slices"
	"strings"

	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/metric"
)

// Limits that all formats apply.
const (
	MaxNameLength = 120 // of a task or variant name that is repeated
	MaxSlices     = 50  // for one variant; the JSON format has all
	maxNotes      = 5
	maxNamedTasks = 5
)

// DescribeVerdict returns the title and the reason of the verdict, which result must have.
func DescribeVerdict(result *gate.Result) (title, reason string) {
	deciding := result.Deciding()
	if blocker := deciding.Blocker(); blocker != nil {
		if deciding.Verdict == gate.Fail {
			return deciding.Name + " must not ship", blocker.Reason
		}
		return deciding.Name + " cannot be cleared yet", blocker.Reason
	}
	var passed []string
	for _, variant := range result.Variants {
		if variant.Verdict == gate.Pass {
			passed = append(passed, variant.Name)
		}
	}
	return "the evidence allows " + joinWithAnd(passed) + " to ship", "every gate holds, within what was measured"
}

// FormatUnmeasured lists the metrics for which variant has no evidence. It is empty if there are none.
func FormatUnmeasured(variant *gate.Variant) string {
	var labels []string
	for _, id := range variant.NotMeasured {
		if id == gate.Isolation {
			labels = append(labels, id)
			continue
		}
		labels = append(labels, uncapitalize(variant.Metrics[id].Definition.FormatLabel(variant.K)))
	}
	return strings.Join(labels, ", ")
}

// ListUnmeasured returns the unmeasured metrics of the variants that the verdict is about, or of all
// variants if there is no verdict: one entry if they are the same for all, otherwise one per variant.
func ListUnmeasured(result *gate.Result) []string {
	variants := result.Variants
	if result.Verdict == gate.Pass {
		variants = ListCandidates(result)
	} else if deciding := result.Deciding(); deciding != nil {
		variants = []*gate.Variant{deciding}
	}
	return GroupUnmeasured(variants, "%s", "%s (in %s)")
}

// GroupUnmeasured returns one entry in sharedFormat if all variants have the same unmeasured metrics,
// and otherwise one per variant in variantFormat. The arguments are the metrics and the variant's name.
func GroupUnmeasured(variants []*gate.Variant, sharedFormat, variantFormat string) (entries []string) {
	areSame := !slices.ContainsFunc(variants, func(v *gate.Variant) bool { return FormatUnmeasured(v) != FormatUnmeasured(variants[0]) })
	for _, variant := range variants {
		if unmeasured := FormatUnmeasured(variant); unmeasured != "" && areSame {
			return []string{fmt.Sprintf(sharedFormat, unmeasured)}
		} else if unmeasured != "" {
			entries = append(entries, fmt.Sprintf(variantFormat, unmeasured, variant.Name))
		}
	}
	return entries
}

// ListCandidates returns the variants other than the baseline.
func ListCandidates(result *gate.Result) []*gate.Variant {
	return slices.DeleteFunc(slices.Clone(result.Variants), func(v *gate.Variant) bool { return v.IsBaseline })
}

// ListInputNotes returns the note of the first stopped variant, followed by the first notes on the input.
func ListInputNotes(result *gate.Result) []string {
	var notes []string
	if i := slices.IndexFunc(result.Variants, func(v *gate.Variant) bool { return v.Stopped != nil }); i >= 0 {
		notes = append(notes, FormatStopNote(result.Variants[i]))
	}
	notes = append(notes, result.Notes[:min(len(result.Notes), maxNotes)]...)
	if len(result.Notes) > maxNotes {
		notes = append(notes, textfmt.Pluralize(len(result.Notes), "note")+" in all, in the JSON format")
	}
	return notes
}

// FormatStopNote explains why a variant that was stopped early has no rates.
func FormatStopNote(variant *gate.Variant) string {
	return problem.FormatReason(variant.Name+" was stopped early, so it has counts only", variant.Stopped.Reason)
}

// ListBrokenTasks returns a line for each of the first variants that have broken tasks. It omits the
// deciding variant if the verdict's reason already names its tasks.
func ListBrokenTasks(result *gate.Result) []string {
	const maxLines = 3
	var lines []string
	for _, v := range result.Variants {
		if v.Broken.Count == 0 || len(lines) == maxLines {
			continue
		}
		if blocker := v.Blocker(); v != result.Deciding() || blocker == nil || !blocker.NamesBrokenTasks {
			lines = append(lines, fmt.Sprintf("Broken tasks in %s (%s): %s", v.Name, textfmt.FormatCount(v.Broken.Count), v.Broken.FormatTasks(maxNamedTasks)))
		}
	}
	return lines
}

// GetStageNumber returns the position of stage in the evaluation order, starting at 1.
func GetStageNumber(stage gate.Stage) int { return slices.Index(gate.Stages, stage) + 1 }

// FormatStage returns the number and the name of stage.
func FormatStage(stage gate.Stage) string { return fmt.Sprintf("%d %s", GetStageNumber(stage), stage) }

// FormatTrialReason returns the name of a trial, followed by its reason if it has one.
func FormatTrialReason(trial metric.Example) string {
	return problem.FormatReason(trial.String(), trial.Reason)
}

// Capitalize converts the first letter of text to upper case, unless the first word is an identifier such as pass^k.
func Capitalize(text string) string {
	word, _, _ := strings.Cut(text, " ")
	if word == "" || strings.ContainsAny(word, "^@_") || text[0] < 'a' || text[0] > 'z' {
		return text
	}
	return strings.ToUpper(text[:1]) + text[1:]
}

func uncapitalize(text string) string {
	if text == "" || text[0] > 'Z' {
		return text
	}
	return strings.ToLower(text[:1]) + text[1:]
}

func joinWithAnd(items []string) string {
	if last := len(items) - 1; last > 0 {
		return strings.Join(items[:last], ", ") + " and " + items[last]
	}
	return strings.Join(items, "")
}
