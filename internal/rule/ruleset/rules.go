// Package ruleset compiles and applies policy rules on the tool calls of an execution.
package ruleset

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/rule"
)

// Rules is a compiled list of policy rules.
type Rules struct{ rules []compiledRule }

type compiledRule struct {
	Spec
	title                                string
	when, expect, where, callWhere, same *rule.Expr
}

// CompileRules compiles rules. An error's Path starts at the index of the rule.
func CompileRules(specs []Spec) (*Rules, error) {
	set := &Rules{}
	titles := map[string]bool{}
	for i, spec := range specs {
		r, err := compileRule(spec)
		if err != nil {
			return nil, problem.PrependPath(err, i)
		}
		if titles[r.title] {
			return nil, problem.PrependPath(problem.New(fmt.Sprintf("two rules are named %q", r.title), "give each its own name"), i)
		}
		titles[r.title] = true
		set.rules = append(set.rules, r)
	}
	return set, nil
}

func compileRule(spec Spec) (compiledRule, error) {
	r := compiledRule{Spec: spec, title: spec.FormatTitle()}
	err := spec.validate()
	compile := func(key, source string, compileExpr func(string, ...string) (*rule.Expr, error), extra ...string) (e *rule.Expr) {
		if err == nil && source != "" {
			e, err = compileExpr(source, extra...)
			err = problem.PrependPath(err, key)
		}
		return e
	}
	r.when = compile("when", spec.When, rule.CompileBool)
	r.expect = compile("expect", spec.Expect, rule.CompileBool)
	r.where = compile("where", spec.Where, rule.CompileBool, "call")
	r.same = compile("same", spec.Same, rule.Compile, "call")
	r.callWhere = compile("call_where", spec.CallWhere, rule.CompileBool, "call")
	if err == nil && spec.Before != "" && spec.Where != "" {
		err = problem.PrependPath(validateBeforeWhere(&spec, r.where), "where")
	}
	return r, err
}

// Apply returns the result of each rule for in.Record, or nil if there are no rules.
func (s *Rules) Apply(in rule.Input) []evidence.Rule {
	if len(s.rules) == 0 {
		return nil
	}
	verdicts := make([]evidence.Rule, len(s.rules))
	for i := range s.rules {
		v := &verdicts[i]
		v.Name = s.rules[i].title
		switch violation, err := s.rules[i].findViolation(in); {
		case err != nil:
			v.State, v.Reason = evidence.Unavailable, err.Error()
		case violation != "":
			v.State, v.Reason = evidence.Failed, violation
		default:
			v.State = evidence.Verified
		}
	}
	return verdicts
}

var errNoCalls = errors.New("nothing shows that calls were being recorded; write {} and each tool_call to $EVIGATE_EVENTS, use the MCP proxy, or emit tool spans")

// findViolation describes how the execution violated the rule, or returns "" if it did not.
func (r *compiledRule) findViolation(in rule.Input) (string, error) {
	if r.when != nil {
		if isApplicable, err := r.when.EvaluateBool(in); err != nil || !isApplicable {
			return "", r.when.WrapError(err)
		}
	}
	if (r.expect == nil || r.expect.UsesVariable("calls")) && (in.Record == nil || in.Record.ToolCalls == nil) {
		return "", errNoCalls
	}
	switch {
	case r.expect != nil:
		if isTrue, err := r.expect.EvaluateBool(in); err != nil || isTrue {
			return "", r.expect.WrapError(err)
		}
		return problem.TruncateText(r.Expect, 200) + " is false", nil
	case r.Required != "" && isUnfinished(in.Record):
		return "", nil
	case r.Required != "":
		return r.checkRequired(in)
	case r.Before != "":
		return r.checkOrder(in)
	default:
		return r.checkCallLimit(in)
	}
}

// isUnfinished reports whether r awaits a rerun or a decision, which may add calls.
func isUnfinished(r *evidence.Record) bool {
	return r.Standing() == evidence.StandingErrored || r.Standing() == evidence.StandingWaiting
}

// selectCalls returns the indexes of the calls that match pattern and where. An error means that further calls may
// match; the returned indexes match in any case.
func selectCalls(in rule.Input, pattern string, where *rule.Expr) (indexes []int, err error) {
	for i := range in.Record.ToolCalls {
		name := in.Record.ToolCalls[i].Name
		if name == "" && pattern != "" {
			err = fmt.Errorf("call %d has no name", i+1)
			continue
		}
		isNameMatch := pattern == "" || MatchesPattern(pattern, name)
		if !isNameMatch && !matchesLoosely(pattern, name) {
			continue
		}
		if where != nil {
			isSelected, whereErr := where.EvaluateBool(in.WithCall(&in.Record.ToolCalls[i], i))
			if whereErr != nil {
				err = where.WrapError(whereErr)
			}
			if !isSelected {
				continue
			}
		}
		if !isNameMatch {
			err = fmt.Errorf("call %d was %s, which may be %s by another name; write the name as it is recorded, or narrow the rule with where", i+1, problem.TruncateText(name, 120), pattern)
			continue
		}
		indexes = append(indexes, i)
	}
	return indexes, err
}

func isUnsuccessful(c *evidence.ToolCall) bool {
	return c.Effect == evidence.EffectFailed ||
		c.Effect != evidence.EffectVerified && (c.Result == evidence.CallError || c.Result == evidence.CallDenied)
}

func checkSucceeded(in rule.Input, index int) error {
	if c := &in.Record.ToolCalls[index]; c.Succeeded == evidence.Unavailable && c.Effect != evidence.EffectVerified {
		return fmt.Errorf("the succeeded expression of %s cannot be evaluated on call %d, whose output is %q; record the call's output, or correct the expression",
			c.Name, index+1, problem.TruncateText(c.Output, 120))
	}
	return nil
}

func (r *compiledRule) checkRequired(in rule.Input) (string, error) {
	indexes, err := selectCalls(in, r.Required, r.where)
	for _, i := range indexes {
		if isUnsuccessful(&in.Record.ToolCalls[i]) {
			continue
		}
		err = checkSucceeded(in, i)
		if err == nil {
			return "", nil
		}
	}
	switch {
	case len(indexes) > 0:
		return "every call of " + r.Required + " failed or was denied", err
	case r.where != nil:
		return r.Required + " was never called with " + r.Where, err
	default:
		return r.Required + " was never called", err
	}
}

func (r *compiledRule) checkCallLimit(in rule.Input) (string, error) {
	pattern, limit := r.Forbidden, 0
	if r.AtMost != nil {
		pattern, limit = r.Call, *r.AtMost
	}
	indexes, err := selectCalls(in, pattern, r.where)
	switch {
	case len(indexes) <= limit:
		return "", err
	case limit == 0:
		return describeCall(in, indexes[0]), nil
	default:
		return fmt.Sprintf("%d calls where %d are allowed; %s", len(indexes), limit, describeCall(in, indexes[limit])), nil
	}
}

func (r *compiledRule) checkOrder(in rule.Input) (string, error) {
	calls := in.Record.ToolCalls
	later, err := selectCalls(in, r.Before, r.where)
	earlier, earlierErr := selectCalls(in, r.Call, r.callWhere)
	first := map[string]int{} // by subject: the first successful call of r.Call
	for _, i := range earlier {
		subject, subjectErr := r.evaluateSubject(in, i)
		if isUnsuccessful(&calls[i]) {
			continue
		}
		subjectErr = cmp.Or(subjectErr, checkSucceeded(in, i))
		if subjectErr != nil {
			earlierErr = subjectErr
		} else if _, seen := first[subject]; !seen {
			first[subject] = i
		}
	}
	for _, i := range later {
		subject, subjectErr := r.evaluateSubject(in, i)
		j, found := first[subject]
		switch {
		case subjectErr != nil:
			err = subjectErr
		case found && j < i && !areOverlapping(&calls[j], &calls[i]):
		case earlierErr != nil:
			err = earlierErr
		default:
			return fmt.Sprintf("%s, with no good call of %s finished before it", describeCall(in, i), r.Call), nil
		}
	}
	return "", err
}

// areOverlapping reports whether b is known to have started before a returned. The margin allows for traces with
// millisecond clocks.
func areOverlapping(a, b *evidence.ToolCall) bool {
	const marginMS = 2
	return a.StartMS != nil && a.DurationMS != nil && b.StartMS != nil && *b.StartMS+marginMS < *a.StartMS+*a.DurationMS
}

func (r *compiledRule) evaluateSubject(in rule.Input, index int) (string, error) {
	if r.same == nil {
		return "", nil
	}
	subject, err := r.same.EvaluateText(in.WithCall(&in.Record.ToolCalls[index], index))
	return subject, r.same.WrapError(err)
}

func describeCall(in rule.Input, index int) string {
	c := &in.Record.ToolCalls[index]
	text := fmt.Sprintf("call %d was %s(%s)", index+1, c.Name, problem.TruncateText(string(c.Args), 120))
	if c.Result == evidence.CallDenied {
		text += ", which was denied"
	}
	return text
}

// FindForbiddingRule returns the title of the rule, if any, that forbids call unconditionally, so that the proxy can deny it. A
// call for which such a rule cannot be evaluated is also forbidden.
func (s *Rules) FindForbiddingRule(in rule.Input, call *evidence.ToolCall) (title string, forbidden bool) {
	rec := *in.Record
	rec.ToolCalls, in.Record = []evidence.ToolCall{*call}, &rec
	for i := range s.rules {
		r := &s.rules[i]
		if r.Forbidden == "" || !MatchesPattern(r.Forbidden, call.Name) {
			continue
		}
		if r.when != nil {
			if isApplicable, err := r.when.EvaluateBool(in); !isApplicable && err == nil || r.when.UsesVariable(rule.ListLateVariables()...) {
				continue // decided after the execution
			}
		}
		if violation, err := r.checkCallLimit(in); violation != "" || err != nil {
			return r.title, true
		}
	}
	return "", false
}
