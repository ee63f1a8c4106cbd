package analysis

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/metric"
)

// ApplyOverrides returns policy with r.K and r.Gates applied.
func (r *Request) ApplyOverrides(policy gate.Policy) gate.Policy {
	policy.K = cmp.Or(r.K, policy.K)
	policy.Gates = MergeGates(policy.Gates, r.Gates)
	return policy
}

// BuildRunPolicy applies r to the policy of a suite with the named variants. It validates the result
// and reads a baseline in another run, so that neither can fail after the trials have run.
func (r *Request) BuildRunPolicy(ctx context.Context, policy gate.Policy, variants []string) (gate.Policy, error) {
	policy = r.ApplyOverrides(policy)
	path, variant, exists := SplitBaseline(r.Baseline)
	if exists && (len(variants) < 2 || !slices.Contains(variants, r.Baseline)) {
		baseline := Request{Paths: []string{path}}
		if variant != "" {
			baseline.Variants = []string{variant}
		}
		if _, err := Report(ctx, baseline); err != nil {
			return policy, err
		}
	} else if r.Baseline != "" {
		if len(variants) > 0 && !slices.Contains(variants, r.Baseline) {
			return policy, problem.New(fmt.Sprintf("baseline %q is not a variant, file or directory", r.Baseline), problem.SuggestName(r.Baseline, variants))
		}
		policy.Baseline = r.Baseline
	}
	if !policy.HasThreshold() {
		return policy, gate.ErrNoThreshold
	}
	return policy, policy.Validate()
}

// MergeGates returns a copy of base in which each condition that overrides sets has the overriding value.
func MergeGates(base, overrides map[string]gate.Threshold) map[string]gate.Threshold {
	if len(overrides) == 0 {
		return maps.Clone(base)
	}
	merged := map[string]gate.Threshold{}
	maps.Copy(merged, base)
	for key, t := range overrides {
		original := base[key]
		merged[key] = gate.Threshold{
			Min: cmp.Or(t.Min, original.Min), Max: cmp.Or(t.Max, original.Max),
			MaxDrop: cmp.Or(t.MaxDrop, original.MaxDrop), MaxRise: cmp.Or(t.MaxRise, original.MaxRise),
			NoRegression: t.NoRegression || original.NoRegression, On: cmp.Or(t.On, original.On),
		}
	}
	return merged
}

// restoreStricterBounds sets each bound in gates that is looser than its recorded value back to that
// value, and returns a note for each.
func restoreStricterBounds(gates, recorded map[string]gate.Threshold) (notes []string) {
	for _, key := range slices.Sorted(maps.Keys(recorded)) {
		threshold, original := gates[key], recorded[key]
		// sign is 1 where a larger value is looser, and -1 where a smaller one is.
		selectStricter := func(name string, requested, stored *float64, sign float64) *float64 {
			if stored == nil || sign*(*requested-*stored) <= 0 {
				return requested
			}
			notes = append(notes, fmt.Sprintf("the recorded %s of %s, %v, is stricter than %v and still applies; to replace it, pass --policy FILE", name, key, *stored, *requested))
			return stored
		}
		threshold.Min = selectStricter("min", threshold.Min, original.Min, -1)
		threshold.Max = selectStricter("max", threshold.Max, original.Max, 1)
		threshold.MaxDrop = selectStricter("max_drop", threshold.MaxDrop, original.MaxDrop, 1)
		threshold.MaxRise = selectStricter("max_rise", threshold.MaxRise, original.MaxRise, 1)
		gates[key] = threshold
	}
	return notes
}

// requiresSecondPass reports whether policy needs different collector options than initial did.
func requiresSecondPass(initial, policy *gate.Policy) (bool, error) {
	collected, _ := initial.Options() // This call succeeded in the first pass.
	required, err := policy.Options()
	if err != nil {
		return false, err
	}
	hasSameMetrics := slices.EqualFunc(collected.Extra, required.Extra, func(a, b *catalog.Definition) bool { return a.ID == b.ID })
	collected.Extra, required.Extra = nil, nil
	return !hasSameMetrics || !reflect.DeepEqual(collected, required), nil
}

// findRecordedPolicy returns the policy in the run lines of set. If the runs recorded different
// policies, it returns an error when isRequired is true, and otherwise the zero policy.
func findRecordedPolicy(set *metric.Set, isRequired bool) (gate.Policy, error) {
	var policies []gate.Policy
	for _, v := range set.Variants {
		for _, run := range v.Runs {
			policy := gate.Policy{Baseline: run.Baseline}
			if run.Policy != nil {
				decoder := json.NewDecoder(bytes.NewReader(run.Policy))
				decoder.DisallowUnknownFields()
				if err := errors.Join(decoder.Decode(&policy), policy.Validate()); err != nil {
					return policy, problem.New(fmt.Sprintf("the policy recorded in run %q cannot be used: %v", run.Run, err), "pass --policy, or upgrade evigate")
				}
			}
			if !reflect.ValueOf(policy).IsZero() && !slices.ContainsFunc(policies, func(p gate.Policy) bool { return reflect.DeepEqual(p, policy) }) {
				policies = append(policies, policy)
			}
		}
	}
	switch {
	case len(policies) == 1:
		return policies[0], nil
	case len(policies) > 1 && isRequired:
		return gate.Policy{}, problem.New("these runs were gated with different policies", "choose one with --policy")
	}
	return gate.Policy{}, nil
}
