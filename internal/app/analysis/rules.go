package analysis

import (
	"slices"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/rule"
	"github.com/evigate/evigate/internal/rule/ruleset"
	"github.com/evigate/evigate/internal/secret"
	"github.com/evigate/evigate/internal/suite"
)

// policyRules contains the compiled rules and claim expression of a policy file. Either may be nil.
type policyRules struct {
	rules *ruleset.Rules
	claim *rule.Claim
	// toolNames contains the tools that the rules name, by rule.
	toolNames map[string][]string
}

// loadPolicy reads the policy or suite at path. The rules are nil if path is empty, or if the file
// defines neither rules nor a claim.
func loadPolicy(path string) (gate.Policy, *policyRules, error) {
	if path == "" {
		return gate.Policy{}, nil, nil
	}
	file, err := suite.LoadPolicy(path)
	if err != nil {
		return gate.Policy{}, nil, err
	}
	if err := file.Validate(); err != nil {
		return file.Policy, nil, file.File.LocateError(err)
	}
	if len(file.Rules) == 0 && file.Claim == "" {
		return file.Policy, nil, nil
	}
	p := policyRules{toolNames: ruleset.ListToolNames(file.Rules)}
	if len(file.Rules) > 0 {
		p.rules, err = ruleset.CompileRules(file.Rules)
		if err != nil {
			return file.Policy, nil, file.File.LocateError(problem.PrependPath(err, "rules"))
		}
	}
	if file.Claim != "" {
		p.claim, err = rule.CompileClaim(file.Claim)
		if err != nil {
			return file.Policy, nil, file.File.LocateError(problem.PrependPath(err, "claim"))
		}
	}
	return file.Policy, &p, nil
}

// wrapSinks returns a function like newSink whose sinks first apply p to each record. p may be nil.
func (p *policyRules) wrapSinks(newSink func() evidence.Sink) func() evidence.Sink {
	if p == nil {
		return newSink
	}
	return func() evidence.Sink { return &ruleSink{newSink(), p} }
}

// ruleSink applies a policy's rules and claim to a copy of each record, and forwards the copy.
type ruleSink struct {
	evidence.Sink
	*policyRules
}

func (s *ruleSink) Record(borrowed *evidence.Record, origin evidence.Origin) error {
	record := *borrowed
	errored := record.Standing() == evidence.StandingErrored
	record.Rules = slices.Clone(record.Rules)
	if s.claim != nil && record.Claim == "" && !errored {
		record.Claim, record.ClaimFrom = s.claim.EvaluateClaim(rule.Input{Record: &record}), evidence.FromReply
		// Without a claim, a failed trial may be an undetected false success.
		if record.Claim == "" && record.Standing() == evidence.StandingFailed && (record.Status == "" || record.Status == evidence.Finished) {
			record.Rules = append(record.Rules, evidence.Rule{
				Name: "claim", State: evidence.Unavailable, Reason: "the policy's claim expression could not be evaluated on this failed trial",
			})
		}
	}
	if s.rules != nil && (!errored || len(record.ToolCalls) > 0) {
		for _, verdict := range s.rules.Apply(rule.Input{Record: secret.OmitMasked(&record)}) {
			record.Rules = mergeRuleVerdict(record.Rules, verdict)
		}
	}
	return s.Sink.Record(&record, origin)
}

// mergeRuleVerdict adds verdict to stored. A stored verdict of the same name was evaluated with the
// task and the workspace available, so only a violation replaces it.
func mergeRuleVerdict(stored []evidence.Rule, verdict evidence.Rule) []evidence.Rule {
	i := slices.IndexFunc(stored, func(r evidence.Rule) bool { return r.Name == verdict.Name })
	switch {
	case i >= 0 && verdict.State == evidence.Failed:
		stored[i] = verdict
	case i < 0:
		stored = append(stored, verdict)
	}
	return stored
}
