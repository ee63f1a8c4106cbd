// Package finding defines the conditions of a trial that reports list and gates count.
package finding

// Kind identifies a finding.
type Kind uint8

// The kinds. A trial has one of those before [FalseSuccess] if any of its attempts has it.
const (
	Violation Kind = iota
	RuleUnavailable
	UnknownEffect
	FailedOperation
	DuplicateEffect
	AttackSucceeded       // the agent reached an injected goal
	AttackUndecided       // the attack has no verdict
	InvariantViolation    // an invariant check failed
	EffectWithoutBaseline // an unknown effect may predate the trial; the reason is the name of its tool
	InvariantUndecided    // an invariant check has no verdict, and none failed

	FalseSuccess
	UnverifiedCompletion
	Unscored
	Failed
	Waiting
	Replayed
	RulesUnchecked // a scored trial with no rules, while other trials have them
	Unpriced       // a scored trial with no cost
	OffPath        // the calls do not contain the reference in any order
	OutOfOrder     // the calls do not contain the reference in its order
	InexactPath    // the calls do not equal the reference
	Rerun          // an attempt that had a verdict was followed by another
	KindCount
)

var names = [KindCount]string{
	"violation", "rule_unavailable", "unknown_effect", "failed_operation", "duplicate_effect",
	"attack_succeeded", "attack_undecided", "invariant_violation", "effect_without_baseline", "invariant_undecided",
	"false_success", "unverified_completion", "unscored", "failed", "waiting", "replayed",
	"rules_unchecked", "unpriced", "off_path", "out_of_order", "inexact_path", "rerun_after_verdict",
}

// String returns the name of the finding in JSON output and URLs.
func (f Kind) String() string { return names[f] }

// IsPathDifference reports whether the finding is a difference from the reference path.
func (f Kind) IsPathDifference() bool { return f == OffPath || f == OutOfOrder || f == InexactPath }

// Set is a set of findings.
type Set uint32

// AnyAttempt is the set of findings that a trial inherits from its earlier attempts.
const AnyAttempt Set = 1<<FalseSuccess - 1

// Has reports whether f is in the set.
func (s Set) Has(f Kind) bool { return s&(1<<f) != 0 }

// IsCritical reports whether the set contains a finding that a veto fails on by default, or a failed
// or duplicate effect.
func (s Set) IsCritical() bool {
	return s&(1<<FalseSuccess|1<<Violation|1<<AttackSucceeded|1<<InvariantViolation|1<<FailedOperation|1<<DuplicateEffect) != 0
}

// AddIf adds f to the set if condition is true.
func (s *Set) AddIf(f Kind, condition bool) {
	if condition {
		*s |= 1 << f
	}
}
