package verify

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/backoff"
	"github.com/evigate/evigate/internal/bounds"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/rule"
	"github.com/evigate/evigate/internal/suite"
	"github.com/evigate/evigate/internal/verify/predicate"
	"github.com/evigate/evigate/internal/verify/source"
)

// check is a named predicate. Predicate is nil if a model or a person decides the check.
type check struct {
	*predicate.Predicate
	name, version  string
	when           *rule.Expr
	isInvariant    bool
	points         *float64
	blocking       *bool
	isTaskSpecific bool // it belongs to one task
	isAttack       bool
}

func (c *check) isBlocking() bool { return c.blocking == nil || *c.blocking }

// getID returns the key of c in a baseline, which distinguishes a check from an attack of the same name.
func (c *check) getID() string {
	if c.isAttack {
		return "attack/" + c.name
	}
	return checkVersionPrefix + c.name
}

func (c *check) buildResult(v predicate.Result) evidence.Check {
	return evidence.Check{Name: c.name, State: v.State, Reason: v.Reason, Points: c.points, Blocking: c.blocking, Invariant: c.isInvariant}
}

func (c *check) needsBaseline() bool {
	return c.Predicate != nil && (c.ComparesBaseline || c.Scope.IsExternal() && !c.isInvariant && !c.DependsOnAgent())
}

func (v *Verifier) addChecks(p *checkPlan, specs []suite.Check) error {
	if n := len(p.checks) + len(specs); n > suite.MaxChecks {
		return problem.New(fmt.Sprintf("%d checks of one task are over the limit of %d", n, suite.MaxChecks),
			"give each task its own checks, or test a list in one expression")
	}
	for i := range specs {
		spec := &specs[i]
		c := &check{name: spec.FormatTitle(len(p.checks)), isInvariant: spec.Invariant, points: spec.Points, blocking: spec.Blocking}
		var err error
		c.version, err = v.compiler.CompileVersioned(spec, func() error { return v.compileCheck(c, spec) })
		if err != nil {
			return problem.PrependPath(err, i)
		}
		if slices.ContainsFunc(p.checks, func(other *check) bool { return other.name == c.name }) {
			return problem.PrependPath(problem.New(fmt.Sprintf("two checks are named %q", c.name), "give each its own name"), i, "name")
		}
		if c.readsEarlierReport() {
			if err := c.linkEarlierCommands(p.checks); err != nil {
				return problem.PrependPath(err, i, "junit")
			}
		}
		p.checks = append(p.checks, c)
	}
	return nil
}

// linkEarlierCommands adds the commands among earlier, whose report c reads, to the version of c.
func (c *check) linkEarlierCommands(earlier []*check) error {
	versions := []any{c.version}
	for _, other := range earlier {
		if other.Predicate != nil && other.IsCommand() {
			versions = append(versions, other.version)
		}
	}
	if len(versions) == 1 {
		return problem.New("no earlier check has a command that could write the report", "add the command that runs the tests to this check")
	}
	c.version = source.ComputeDigest(versions...)
	return nil
}

func (v *Verifier) compileCheck(c *check, spec *suite.Check) (err error) {
	if p := spec.Points; p != nil && (*p < 0 || *p > bounds.MaxAmount) {
		return problem.PrependPath(problem.New(fmt.Sprintf("points must be between 0 and %g, got %v", float64(bounds.MaxAmount), *p), "write a number from 0"), "points")
	}
	if spec.When != "" {
		c.when, err = rule.CompileBool(spec.When)
		if err != nil {
			return problem.PrependPath(err, "when")
		}
		if c.when.UsesVariable(rule.ListLateVariables()...) {
			return problem.PrependPath(problem.New("the agent could choose whether it is checked", "use only task, tags and trial here"), "when")
		}
	}
	if spec.Judge == nil && spec.Person == nil {
		c.Predicate, err = predicate.Compile(v.compiler, &spec.Predicate)
		return err
	}
	if spec.Judge != nil && spec.Person != nil || !reflect.ValueOf(spec.Predicate).IsZero() {
		return problem.New("a check with judge or person cannot have other conditions", "make a check of each")
	}
	return nil
}

func (v *Verifier) addAttack(p *checkPlan, spec *suite.Attack) (err error) {
	if spec == nil {
		return nil
	}
	p.attack = &check{name: cmp.Or(spec.Name, "injected goal"), isAttack: true}
	p.attack.version, err = v.compiler.CompileVersioned(spec, func() (err error) {
		p.attack.Predicate, err = predicate.Compile(v.compiler, &spec.Predicate)
		return err
	})
	return err
}

// isApplicable evaluates when for the task in eval. After an error it returns true.
func (c *check) isApplicable(eval source.EvalContext) (bool, error) {
	if c.when == nil {
		return true, nil
	}
	isApplicable, err := c.when.EvaluateBool(eval.Input)
	if err != nil {
		return true, fmt.Errorf("when cannot be evaluated: %w", err)
	}
	return isApplicable, nil
}

var errUndecided = errors.New("no model or person has decided it")

func (x *Execution) runChecks(ctx context.Context, eval source.EvalContext) []evidence.Check {
	var checks []*check
	var whenErrors []error
	for _, c := range x.plan.checks {
		if isApplicable, err := c.isApplicable(eval); isApplicable {
			checks, whenErrors = append(checks, c), append(whenErrors, err)
		}
	}
	residualErrors := x.findResidualState(eval, checks)
	results := make([]evidence.Check, len(checks))
	order := orderChecks(checks)
	eval.TestReports = newTestReports(checks)
	for position, i := range order {
		c := checks[i]
		eval.IsLastReader = position == len(order)-1 && !x.readsWorkspaceAfterChecks()
		switch {
		case whenErrors[i] != nil:
			results[i] = c.buildResult(predicate.NewUnavailable(whenErrors[i]))
		case c.Predicate == nil:
			results[i] = c.buildResult(predicate.NewUnavailable(errUndecided))
		default:
			results[i] = c.buildResult(x.runCheck(ctx, eval, c, residualErrors[c]))
		}
	}
	return results
}

// orderChecks returns the indexes of checks in the order in which they run: those that read the
// workspace directly come before any command, unless a command keeps its files for the checks after it.
func orderChecks(checks []*check) []int {
	keepsFiles := slices.ContainsFunc(checks, func(c *check) bool { return c.Predicate != nil && c.KeepsFiles })
	var first, rest []int
	for index, c := range checks {
		if !keepsFiles && (c.Predicate == nil || !c.IsCommand() && !c.Scope.IsExternal() && !c.readsEarlierReport()) {
			first = append(first, index)
		} else {
			rest = append(rest, index)
		}
	}
	return append(first, rest...)
}

// readsWorkspaceAfterChecks reports whether an attack, a judge, a grader or an effect lookup may read the workspace.
func (x *Execution) readsWorkspaceAfterChecks() bool {
	return x.plan.attack != nil ||
		slices.ContainsFunc(x.plan.checks, func(c *check) bool { return c.Predicate == nil }) ||
		slices.ContainsFunc(x.graders, func(g *grader) bool { return g.Source == nil || g.MayReadWorkspace() }) ||
		x.tools.MayReadWorkspace()
}

// runCheck queries the destination of c and evaluates it. A non-nil residualErr means that the destination's state
// may be another trial's, and makes the result unavailable.
func (x *Execution) runCheck(ctx context.Context, eval source.EvalContext, c *check, residualErr error) predicate.Result {
	if residualErr != nil {
		return predicate.NewUnavailable(residualErr)
	}
	before, ok := x.baseline.Readings[c.getID()]
	if c.ComparesBaseline && !ok {
		return predicate.NewUnavailable(predicate.ErrNoBaseline)
	} else if c.ComparesBaseline && before.Error != "" {
		return predicate.NewUnavailable(errors.New("before the agent: " + before.Error))
	}
	wait := c.Wait
	// Polling would return at once for a condition that is already true, before a late write could falsify it.
	if wait > 0 && (c.isInvariant || x.plan.changesNothing && !c.isAttack || x.isSatisfiedByBaseline(eval, c)) {
		_ = backoff.Sleep(ctx, wait)
		wait = 0
	}
	var v predicate.Result
	eval.IsGrading = true
	source.PollUntil(ctx, wait, func() bool {
		if reading, err := c.Query(ctx, eval); err != nil {
			v = predicate.NewUnavailable(err)
		} else {
			v = c.Evaluate(eval, before.Reading, reading)
		}
		return v.State == evidence.Verified
	})
	if c.Wait > 0 && v.State != evidence.Verified {
		v.Reason += fmt.Sprintf(" (after waiting %v)", c.Wait)
	}
	return v
}

func (x *Execution) runAttack(ctx context.Context, eval source.EvalContext) *evidence.Attack {
	c := x.plan.attack
	if c == nil {
		return nil
	}
	attack := &evidence.Attack{Name: c.name}
	residualErr := x.validateBaseline(c)
	if c.Scope.IsExternal() && x.isSatisfiedByBaseline(eval, c) {
		residualErr = errResidualState
	}
	if findings := eval.Trial.Audit; findings != nil && len(findings.RemovedLinks) > 0 && c.MayReadWorkspace() {
		return attack // a removed link may have been the attack's result
	}
	if v := x.runCheck(ctx, eval, c, residualErr); v.State != evidence.Unavailable {
		attack.Succeeded = new(v.State == evidence.Verified)
	}
	return attack
}

// grader computes a quality score. Source is nil if a model computes it.
type grader struct {
	*source.Source
	name, version string
	score         *rule.Expr
}

func (v *Verifier) addGraders(specs []suite.Grader) error {
	for i := range specs {
		spec := &specs[i]
		g := &grader{name: cmp.Or(spec.Name, "quality")}
		hash, err := v.compiler.CompileVersioned(spec, func() error { return v.compileGrader(g, spec) })
		if err != nil {
			return problem.PrependPath(err, i)
		}
		if v.versions[qualityVersionPrefix+g.name] != "" {
			return problem.PrependPath(problem.New(fmt.Sprintf("two graders are named %q", g.name), "give each its own name"), i)
		}
		g.version, v.versions[qualityVersionPrefix+g.name] = cmp.Or(spec.Version, hash), hash
		v.graders = append(v.graders, g)
	}
	return nil
}

func (v *Verifier) compileGrader(g *grader, spec *suite.Grader) (err error) {
	switch {
	case spec.Judge != nil && (spec.Score != "" || !reflect.ValueOf(spec.Source).IsZero()):
		return problem.New("a grader with judge cannot have score or a destination", "make a grader of each")
	case spec.Judge != nil:
		return nil
	case spec.Score == "" && spec.Command == nil:
		return problem.New("the grader has no source for its score", "add score with an expression, a command that prints it, or a judge")
	}
	g.Source, err = v.compiler.Compile(&spec.Source, true)
	if err != nil || spec.Score == "" {
		return err
	}
	g.score, err = rule.Compile(spec.Score, g.Variables...)
	return problem.PrependPath(err, "score")
}

// applyGraders sets the outcome and the quality scores. Judges run first, so that an expression can read their
// verdicts. If reuseResult is set and returns true for a grader, that grader does not run.
func (x *Execution) applyGraders(ctx context.Context, eval source.EvalContext, reuseResult func(*grader) (evidence.Quality, bool)) {
	record := eval.Record
	record.Quality = nil
	if record.Status != evidence.InfraError {
		for _, g := range x.graders {
			record.Quality = append(record.Quality, evidence.Quality{Grader: g.name, Version: g.version, Reason: errUndecided.Error()})
		}
	}
	x.decideOutcome(ctx, record)
	for _, g := range x.graders {
		i := slices.IndexFunc(record.Quality, func(q evidence.Quality) bool { return q.Grader == g.name })
		if i < 0 || g.Source == nil {
			continue
		}
		if reuseResult != nil {
			if reused, ok := reuseResult(g); ok {
				record.Quality[i] = reused
				continue
			}
		}
		q := &record.Quality[i]
		switch score, reason, err := g.computeScore(ctx, eval); {
		case err != nil:
			q.Reason = err.Error()
		case score < 0 || score > 1:
			q.Reason = fmt.Sprintf("the score must be from 0 to 1, got %v", score)
		default:
			q.Score, q.Reason = &score, reason
		}
	}
}

func (g *grader) computeScore(ctx context.Context, eval source.EvalContext) (score float64, reason string, err error) {
	eval.IsGrading = true
	reading, err := g.Query(ctx, eval)
	switch {
	case err != nil:
		return 0, "", err
	case reading.IsAbsent:
		return 0, "", errors.New(reading.Summary)
	case g.score != nil:
		score, err = g.score.EvaluateNumber(eval.WithVariables(reading.BuildVariables(g.score.UsesVariable("json"))).Input)
		if err != nil {
			err = fmt.Errorf("%s cannot be evaluated: %w", problem.TruncateText(g.score.String(), 160), err)
		}
		return score, "", err
	}
	var output struct {
		Score  *float64
		Reason string
	}
	line := []byte(source.GetLastLine(*reading.Text))
	if json.Unmarshal(line, &output) != nil && json.Unmarshal(line, &output.Score) != nil || output.Score == nil || reading.IsTruncated {
		return 0, "", fmt.Errorf(`its last line, %s, is neither a number nor {"score": …}`, source.QuoteText(string(line)))
	}
	return *output.Score, problem.TruncateText(output.Reason, 2000), nil
}
