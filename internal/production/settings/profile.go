package settings

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/app/analysis"
	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/rule"
	"github.com/evigate/evigate/internal/suite"
	"github.com/evigate/evigate/internal/verify"
	"github.com/evigate/evigate/metric"
)

// Profile is an agent's settings with its suite and offline run loaded. It is immutable.
type Profile struct {
	Agent
	Policy  gate.Policy
	Options metric.Options

	// LiveSuite is nil if the agent has no live checks.
	LiveSuite *suite.Suite
	Tasks     map[string]*suite.Task
	// TaskVerifier includes the checks of the suite's tasks. Verifier does not, and applies to all other runs, even
	// one with the id of a task.
	TaskVerifier, Verifier *verify.Verifier
	Env                    []string
	ExpectedExprs          map[string]*rule.Expr
	Claim                  *rule.Claim
	// EndClaimsDone is true if a trace that ends without an error claims done, as exit code 0 does.
	EndClaimsDone bool

	OfflineVariants map[string]*gate.Variant
}

// Profiles maps agent names to profiles. It always contains [AnyAgent].
type Profiles map[string]*Profile

// LoadProfiles validates c and loads the files that it names. It opens no connection. The caller must Close the result.
func (c *Config) LoadProfiles(ctx context.Context) (Profiles, error) {
	if err := c.validate(); err != nil {
		return nil, c.locateError(err)
	}
	profiles := Profiles{AnyAgent: {}}
	for _, name := range slices.Sorted(maps.Keys(c.Agents)) {
		profiles[name] = &Profile{Agent: c.Agents[name]}
		if err := profiles[name].loadFiles(ctx, c.Content); err != nil {
			_ = profiles.Close()
			if e, ok := errors.AsType[*problem.Error](err); ok && e.File == "" && len(e.Path) > 0 {
				err = c.locateError(problem.PrependPath(err, "agents", name))
			}
			return nil, err
		}
	}
	return profiles, nil
}

// Get returns the profile that applies to agent.
func (all Profiles) Get(agent string) *Profile { return cmp.Or(all[agent], all[AnyAgent]) }

// Close closes the connections to destinations.
func (all Profiles) Close() (err error) {
	for _, p := range all {
		for _, v := range []*verify.Verifier{p.TaskVerifier, p.Verifier} {
			if v != nil {
				err = errors.Join(err, v.Close())
			}
		}
	}
	return err
}

func (p *Profile) loadFiles(ctx context.Context, storesContent bool) error {
	if p.Suite != "" {
		if err := p.loadSuite(); err != nil {
			return err
		}
		if !storesContent && readsToolOutput(&p.LiveSuite.Grading) {
			return &problem.Error{File: p.LiveSuite.Path, Cause: "a check or rule reads a tool's output, which is not stored",
				Remedy: "start the server with --content, or use a suite without that expression"}
		}
	}
	if p.Offline != "" {
		request := analysis.Request{Paths: []string{p.Offline}}
		result, err := analysis.Gate(ctx, request)
		if errors.Is(err, gate.ErrNoThreshold) {
			result, err = analysis.Report(ctx, request)
		}
		if err != nil {
			return err
		}
		p.OfflineVariants = map[string]*gate.Variant{}
		for _, v := range result.Variants {
			p.OfflineVariants[v.Name] = v
		}
		if p.LiveSuite == nil {
			p.Policy = result.Policy
		}
	}
	if err := p.resolvePolicy(); err != nil {
		return err
	}
	p.ExpectedExprs = map[string]*rule.Expr{}
	for name, source := range p.Expected {
		expr, err := rule.Compile(source)
		if err != nil {
			return problem.PrependPath(err, "expected", name)
		}
		p.ExpectedExprs[name] = expr
	}
	return nil
}

func (p *Profile) loadSuite() error {
	s, err := suite.Load(p.Suite)
	if err != nil {
		return err
	}
	p.LiveSuite, p.Policy, p.Tasks = s, s.Policy, map[string]*suite.Task{}
	for _, v := range []**verify.Verifier{&p.TaskVerifier, &p.Verifier} {
		*v, err = verify.New(&s.Grading, s.Dir)
		if err != nil {
			return s.LocateError(err)
		}
	}
	for i := range s.Tasks.List {
		t := &s.Tasks.List[i]
		if err := p.TaskVerifier.AddTask(t.ID, &t.TaskGrading); err != nil {
			return s.LocateTaskError(i, err)
		}
		p.Tasks[t.ID] = t
	}
	env, err := suite.ExpandEnv(s.Env)
	if err != nil {
		return s.LocateError(err)
	}
	claim, source, err := s.CompileClaim("")
	p.Env, p.Claim, p.EndClaimsDone = append(env, "EVIGATE_SUITE_DIR="+s.Dir), claim, source == ""
	return s.LocateError(err)
}

// readsToolOutput reports whether an expression in g refers directly to a call's output.
func readsToolOutput(g *suite.Grading) bool {
	text, _ := json.Marshal(g) // g was decoded from YAML
	return regexp.MustCompile(`\.output\b|\[\\?['"]output`).MatchString(strings.ReplaceAll(string(text), "usage.output", ""))
}

// isOfflineOnly reports whether a metric requires repeated trials, a reference trajectory, an injected attack or
// labels. Production has none of these.
func isOfflineOnly(d *catalog.Definition) bool {
	switch d.ID {
	case "infra_error_rate", "grader_disagreement":
		return false
	case "trajectory_exact", "trajectory_in_order", "trajectory_any_order", "tool_precision", "tool_recall", "argument_accuracy",
		"attack_success", "benign_utility", "utility_under_attack":
		return true
	}
	return d.Family == catalog.Stability || d.Family == catalog.Grader
}

// resolvePolicy retains the release thresholds that apply to single trials of one variant, and merges the agent's
// gates into them.
func (p *Profile) resolvePolicy() (err error) {
	const noBaseline = "production has no baseline on the same tasks"
	gates := map[string]gate.Threshold{}
	for key, t := range p.Policy.Gates {
		id, _, _ := strings.Cut(key, "[")
		if d, err := catalog.Lookup(strings.TrimSpace(id)); (t.Min != nil || t.Max != nil) && (err != nil || !isOfflineOnly(d)) {
			gates[key] = gate.Threshold{Min: t.Min, Max: t.Max, On: t.On}
		}
	}
	for key, t := range p.Gates {
		if t.IsRelative() {
			return problem.PrependPath(problem.New(noBaseline, "use min or max"), "gates", key)
		}
		if id, _, _ := strings.Cut(key, "["); strings.TrimSpace(id) == catalog.BrokenTasksID {
			return problem.PrependPath(problem.New(noBaseline, "remove this gate, or use task_success with min"), "gates", key)
		}
	}
	gates = analysis.MergeGates(gates, p.Gates)
	if t := gates["task_success"]; t.Min == nil && p.Acceptable > 0 {
		t.Min = &p.Acceptable
		gates["task_success"] = t
	}
	p.Policy.Gates, p.Policy.Baseline, p.Policy.K = gates, "", 0
	p.Options, err = p.Policy.Options()
	return err
}
