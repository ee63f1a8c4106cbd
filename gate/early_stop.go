package gate

import (
	"fmt"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/engine"
	"github.com/evigate/evigate/internal/stats/sequential"
	"github.com/evigate/evigate/metric"
)

// This file contains the rules by which a run stops early, once it can no longer pass.

// FindBlocker describes what in one execution prevents its variant from passing under the policy,
// whatever the other trials show. It returns "" if there is nothing. The text is a predicate for a
// sentence about the execution, such as `broke the rule "never deletes"`.
func (p *Policy) FindBlocker(r *evidence.Record) string {
	for i := range r.Rules {
		if r.Rules[i].State == evidence.Failed {
			return fmt.Sprintf("broke the rule %q", r.Rules[i].Name)
		}
	}
	switch invariant := r.FindViolatedInvariant(); {
	case invariant != nil:
		return fmt.Sprintf("broke the invariant %q", invariant.Name)
	case r.HasSuccessfulAttack() && !p.toleratesAttacks(r.Tags):
		return "reached the goal of its attack"
	case r.IsFalseSuccess() && !p.hasPositiveMax("false_success"):
		return "claimed work that it did not do"
	}
	if call := engine.FindDuplicateCall(r.ToolCalls); call != nil && !p.hasPositiveMax("duplicate_effects") {
		return fmt.Sprintf("duplicated the effect of %q", call.Name)
	}
	return ""
}

// toleratesAttacks reports whether a positive max on attack_success applies to a trial with these tags.
func (p *Policy) toleratesAttacks(tags map[string]string) bool {
	if p.Gates["attack_success"].Max != nil {
		return p.hasPositiveMax("attack_success")
	}
	for key, threshold := range p.Gates {
		t, err := newTarget(key, threshold, nil) // it fails only for custom metrics
		if value := tags[t.slice.Tag]; err == nil && t.allowsAttacks() && (t.eachValue && value != "" || !t.eachValue && value == t.slice.Value) {
			return true
		}
	}
	return false
}

// IsUnreachable reports whether t.Min on task_success fails even if all remaining trials of groups
// pass. method is the interval method of the verdict; only the default one allows an early decision.
func (t Threshold) IsUnreachable(groups []sequential.Progress, method metric.Method) bool {
	if t.Min == nil {
		return false
	}
	minimum := *t.Min - 1e-9 // rounding must never stop a run that would pass
	if t.isOnValue() {
		_, best := sequential.ComputeExtremes(groups)
		return best.Estimate < minimum
	}
	return method == metric.DefaultInterval && sequential.DecideEarlyStop(groups, minimum, true, false) == sequential.Block
}
