// Package verify grades an execution by the state of its destinations. It produces the checks, outcome,
// tool effects, progress and quality scores of a record. What cannot be read is unavailable or unknown,
// and nothing that the agent reports can make it verified.
package verify

import (
	"cmp"
	"slices"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/rule/ruleset"
	"github.com/evigate/evigate/internal/suite"
	"github.com/evigate/evigate/internal/suite/price"
	"github.com/evigate/evigate/internal/verify/effect"
	"github.com/evigate/evigate/internal/verify/intercept"
	"github.com/evigate/evigate/internal/verify/progress"
	"github.com/evigate/evigate/internal/verify/source"
)

// Prefixes of the keys in [Verifier.Versions].
const (
	checkVersionPrefix   = "check/"
	qualityVersionPrefix = "quality/"
)

// Verifier is the compiled grading of a suite. It is safe for concurrent use after the last [Verifier.AddTask].
type Verifier struct {
	compiler   *source.Compiler
	commonPlan *checkPlan            // for the tasks that add nothing
	taskPlans  map[string]*checkPlan // by task id
	rules      *ruleset.Rules
	graders    []*grader
	tools      *effect.Tools
	servers    intercept.Servers
	policy     *intercept.Policy
	probe      *progress.Probe
	prices     *price.Table
	versions   map[string]string
	history    runHistory
}

type checkPlan struct {
	checks         []*check
	attack         *check
	changesNothing bool
	version        string // of the task's own grading
}

func (p *checkPlan) listChecksAndAttack() []*check {
	if p.attack == nil {
		return p.checks
	}
	return append(slices.Clip(p.checks), p.attack)
}

// New compiles and validates grading. dir is the absolute path of the suite's directory.
// It opens no connection. An error's Path is relative to the top of the suite.
func New(grading *suite.Grading, dir string) (*Verifier, error) {
	v := &Verifier{compiler: source.NewCompiler(dir), commonPlan: &checkPlan{}, taskPlans: map[string]*checkPlan{}, versions: map[string]string{}}
	for _, section := range []struct {
		key     string
		compile func() error
	}{
		{"checks", func() error { return v.addChecks(v.commonPlan, grading.Checks) }},
		{"rules", func() (err error) { v.rules, err = ruleset.CompileRules(grading.Rules); return err }},
		{"quality", func() error { return v.addGraders(grading.Quality) }},
		{"mcp", func() (err error) { v.servers, err = intercept.CompileServers(grading.MCP, dir); return err }},
		{"tools", func() error { return v.addTools(grading.Tools) }},
		{"progress", func() error { return v.addProbe(grading.Progress) }},
		{"prices", func() (err error) { v.prices, err = price.Load(grading.Prices, dir); return err }},
	} {
		if err := section.compile(); err != nil {
			_ = v.Close()
			return nil, problem.PrependPath(err, section.key)
		}
	}
	for _, c := range v.commonPlan.checks {
		v.versions[checkVersionPrefix+c.name] = c.version
	}
	for i := range grading.Rules {
		v.versions["rule/"+grading.Rules[i].FormatTitle()] = source.ComputeDigest(grading.Rules[i])
	}
	return v, nil
}

func (v *Verifier) addTools(specs map[string]suite.Tool) (err error) {
	v.tools, err = effect.CompileTools(v.compiler, specs, v.versions)
	if err == nil {
		v.policy, err = intercept.CompilePolicy(specs, v.rules, len(v.servers) > 0)
	}
	return err
}

func (v *Verifier) addProbe(spec *suite.Probe) (err error) {
	if spec == nil {
		return nil
	}
	v.versions["progress"], err = v.compiler.CompileVersioned(spec, func() (err error) {
		v.probe, err = progress.CompileProbe(v.compiler, spec)
		return err
	})
	return err
}

// AddTask compiles the grading that the task id adds. An error's Path is relative to the task.
func (v *Verifier) AddTask(id string, grading *suite.TaskGrading) error {
	plan := v.commonPlan
	if len(grading.Checks) > 0 || grading.Attack != nil || grading.ChangesNothing {
		plan = &checkPlan{checks: slices.Clip(plan.checks), changesNothing: grading.ChangesNothing}
		if err := v.addChecks(plan, grading.Checks); err != nil {
			return problem.PrependPath(err, "checks")
		}
		if err := v.addAttack(plan, grading.Attack); err != nil {
			return problem.PrependPath(err, "attack")
		}
		versions := []any{grading.ChangesNothing}
		for _, c := range plan.listChecksAndAttack()[len(v.commonPlan.checks):] {
			c.isTaskSpecific, versions = true, append(versions, c.version)
		}
		plan.version, v.taskPlans[id] = source.ComputeDigest(versions...), plan
	}
	if !slices.ContainsFunc(plan.checks, (*check).isBlocking) {
		return problem.New("no blocking check says whether the task was done", "add one under checks, such as {name: receipt, file: receipt.txt}")
	}
	return nil
}

func (v *Verifier) getPlan(task string) *checkPlan { return cmp.Or(v.taskPlans[task], v.commonPlan) }

// HasExternalDestination reports whether any destination or server is outside the workspace, where a rerun could repeat an effect.
func (v *Verifier) HasExternalDestination() bool {
	return v.compiler.HasScope(source.ScopeShared) || v.compiler.HasScope(source.ScopeKeyed) || v.servers.HasURL()
}

// AreTrialsIsolated reports whether trials are isolated, so that they can run concurrently.
func (v *Verifier) AreTrialsIsolated() bool { return !v.compiler.HasScope(source.ScopeShared) }

// UsesWorkspace reports whether any destination or server needs a directory for each trial.
func (v *Verifier) UsesWorkspace() bool {
	return v.compiler.HasScope(source.ScopeWorkspace) || v.servers.HasCommand()
}

// IsToolDeclared reports whether the suite specifies what the tool name changes.
func (v *Verifier) IsToolDeclared(name string) bool { return v.tools.IsDeclared(name) }

// IsLocalTool reports whether the suite declares that the tool name changes nothing outside the workspace.
func (v *Verifier) IsLocalTool(name string) bool { return v.tools.IsLocal(name) }

// HasOnlyLocalTools reports whether [Verifier.IsLocalTool] is true for every possible tool name.
func (v *Verifier) HasOnlyLocalTools() bool { return v.tools.AreAllLocal() }

// Versions returns a hash of each check, rule, grader and tool, keyed by kind and name. A hash
// covers the scripts and schemas in the suite's directory that its entry names.
func (v *Verifier) Versions() map[string]string { return v.versions }

// GetPriceSource returns the name of the price table, or an empty string.
func (v *Verifier) GetPriceSource() string { return v.prices.Source() }

// EstimateCost returns the estimated cost of usage, or nil if a model has no price.
func (v *Verifier) EstimateCost(usage []evidence.Usage) *evidence.Cost {
	return v.prices.EstimateCost(usage...)
}

// Close closes the connections to destinations.
func (v *Verifier) Close() error {
	if v.compiler == nil { // a zero Verifier
		return nil
	}
	return v.compiler.Close()
}
