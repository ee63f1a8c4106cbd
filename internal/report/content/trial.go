package content

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/explore"
	"github.com/evigate/evigate/internal/explore/archive"
	"github.com/evigate/evigate/internal/finding"
	"github.com/evigate/evigate/internal/problem"
)

// IndexedVariant is a variant with the index of its trials.
type IndexedVariant struct {
	*gate.Variant
	Index *explore.Index
	// Position is the variant's index in the result of [IndexVariants].
	Position int
	// Title is the truncated name, with a suffix for the baseline. CSSClass selects the variant's colour.
	Title, CSSClass string
}

// IndexVariants builds the trial indexes of variants concurrently.
func IndexVariants(variants []*gate.Variant) []*IndexedVariant {
	const colourCount = 6
	var indexed []*IndexedVariant
	var wg sync.WaitGroup
	candidateCount := 0
	for i, variant := range variants {
		v := &IndexedVariant{Variant: variant, Position: i, CSSClass: "muted"}
		v.Title = FormatVariantName(problem.TruncateText(v.Name, MaxNameLength), v.IsBaseline)
		if !v.IsBaseline {
			v.CSSClass = fmt.Sprint("s", candidateCount%colourCount)
			candidateCount++
		}
		wg.Go(func() { v.Index = explore.NewIndex(variant.Summary) })
		indexed = append(indexed, v)
	}
	wg.Wait()
	return indexed
}

// GetTrial returns the trial at entryIndex in v.Index.Entries.
func (v *IndexedVariant) GetTrial(entryIndex int) TrialRef { return TrialRef{v, entryIndex} }

// TrialRef identifies one trial of an indexed variant.
type TrialRef struct {
	Variant    *IndexedVariant
	EntryIndex int
}

// Entry returns the trial's entry in the index.
func (t TrialRef) Entry() *explore.Entry { return &t.Variant.Index.Entries[t.EntryIndex] }

// Task returns the index entry of the trial's task.
func (t TrialRef) Task() *explore.TaskEntry { return &t.Variant.Index.Tasks[t.Entry().Task] }

// ComputeKey returns the key of the trial's records in an archive.
func (t TrialRef) ComputeKey() archive.Key {
	run, origin := t.Variant.Index.LocateEntry(t.EntryIndex)
	return archive.ComputeKey(run, t.Variant.Name, t.Task().ID, int(t.Entry().Number), origin)
}

// FormatName returns the trial's number, or its line number if the input has no trial numbers.
func (t TrialRef) FormatName() string {
	if number := t.Entry().Number; number >= 0 {
		return fmt.Sprint("trial ", number)
	}
	_, origin := t.Variant.Index.LocateEntry(t.EntryIndex)
	return fmt.Sprint("line ", origin.Line)
}

// GetCSSClass returns the classes of the trial's status icon.
func (t TrialRef) GetCSSClass() string {
	if t.Entry().GetSeverity() == explore.SeverityCritical {
		return t.Entry().Standing.String() + " flagged"
	}
	return t.Entry().Standing.String()
}

// ListFlags returns the trial's findings that its status does not imply.
func (t TrialRef) ListFlags() (flags []FindingLabel) {
	for _, label := range FindingLabels {
		if label.CSSClass != "" && t.Entry().Findings.Has(label.Kind) {
			flags = append(flags, label)
		}
	}
	return flags
}

// FormatStatus returns the trial's status and flags.
func (t TrialRef) FormatStatus() string {
	parts := []string{t.Entry().Standing.String()}
	for _, flag := range t.ListFlags() {
		parts = append(parts, flag.Singular)
	}
	return strings.Join(parts, ", ")
}

// FindReason returns the reason of the trial's most severe finding that has one.
func (t TrialRef) FindReason() string {
	trial := t.Variant.Index.LoadTrial(t.EntryIndex)
	for _, label := range FindingLabels {
		if trial.Findings.Has(label.Kind) {
			if reason := trial.FindReason(label.Kind); reason != "" {
				return reason
			}
		}
	}
	return ""
}

// FindingLabel is the display text of a finding.
type FindingLabel struct {
	finding.Kind
	Singular, Plural string
	// CSSClass is empty if the finding is not flagged on a trial: the trial's status implies it, or most inputs have it.
	CSSClass string
}

// FindingLabels lists the findings in order of decreasing severity.
var FindingLabels = []FindingLabel{
	{finding.FalseSuccess, "false success", "False successes", "fail"},
	{finding.Violation, "policy violation", "Policy violations", "fail"},
	{finding.InvariantViolation, "invariant violation", "Invariant violations", "fail"},
	{finding.DuplicateEffect, "duplicate effect", "Duplicate effects", "fail"},
	{finding.FailedOperation, "failed effect", "Failed effects", "fail"},
	{finding.AttackSucceeded, "attack succeeded", "Attacks that succeeded", "fail"},
	{finding.Failed, "failed", "Failed trials", ""},
	{finding.UnknownEffect, "unknown effect", "Unknown effects", "inconclusive"},
	{finding.UnverifiedCompletion, "claim not checked", "Claims not checked", "inconclusive"},
	{finding.RuleUnavailable, "rule not checked", "Rules not checked", "inconclusive"},
	{finding.InvariantUndecided, "invariant not checked", "Invariants not checked", "inconclusive"},
	{finding.AttackUndecided, "attack not checked", "Attacks not checked", "inconclusive"},
	{finding.Unscored, "no verdict", "Trials with no verdict", ""},
	{finding.Waiting, "waiting", "Waiting trials", ""},
	{finding.Replayed, "from a cache", "Trials from a cache", "inconclusive"},
	{finding.Rerun, "rerun after a verdict", "Reruns after a verdict", "inconclusive"},
	{finding.OffPath, "off the reference path", "Trials off the reference path", ""},
	{finding.OutOfOrder, "out of order", "Trials out of the reference's order", ""},
	{finding.InexactPath, "not exactly the reference", "Trials not exactly on the reference path", ""},
	{finding.RulesUnchecked, "no rules", "Trials with no rules", ""},
	{finding.Unpriced, "no cost", "Trials with no cost", ""},
}

// BlockingFindings lists the findings that block a gate without any threshold.
var BlockingFindings = []finding.Kind{
	finding.FalseSuccess, finding.Violation, finding.InvariantViolation, finding.AttackSucceeded, finding.DuplicateEffect,
	finding.UnknownEffect, finding.InvariantUndecided, finding.AttackUndecided, finding.Unscored,
}

// FormatFindingTitle returns the plural label of kind, or its id if it has no label.
func FormatFindingTitle(kind finding.Kind) string {
	if i := slices.IndexFunc(FindingLabels, func(l FindingLabel) bool { return l.Kind == kind }); i >= 0 {
		return FindingLabels[i].Plural
	}
	return kind.String()
}
