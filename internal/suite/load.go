package suite

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/config"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/rule"
	"github.com/evigate/evigate/internal/rule/ruleset"
)

// Load reads and validates a suite with its tasks. path is the file, or a directory that contains [FileName]. It
// starts nothing and needs no environment variable.
func Load(path string) (*Suite, error) {
	s, err := decodeSuite(path)
	if err != nil {
		return nil, err
	}
	if s.Name == "" {
		s.Name = filepath.Base(s.Dir)
	}
	if !s.file.HasPath("trials") {
		s.Trials = 1
	}
	s.Order = s.file.ListKeys("variants")
	for _, step := range []func() error{s.validateVariants, s.validateSettings, s.validateSandbox, s.loadTasks, s.validateDirectories} {
		if err := step(); err != nil {
			return nil, s.LocateError(err)
		}
	}
	return s, nil
}

// PolicyFile contains the settings of a policy file, or of a suite, that apply to stored evidence.
type PolicyFile struct {
	gate.Policy
	Rules []ruleset.Spec
	// Claim is an expression that reads the claim, or empty.
	Claim string
	// File resolves the key path of an error to a source position.
	File *config.File
}

// LoadPolicy reads a policy, or the policy of a suite without its tasks, agents or environment.
func LoadPolicy(path string) (*PolicyFile, error) {
	s, err := decodeSuite(path)
	if err != nil {
		return nil, err
	}
	return &PolicyFile{Policy: s.Policy, Rules: s.Rules, Claim: getClaimExpression(s.Claim), File: s.file}, nil
}

// LoadUnchecked reads a suite or a policy without its tasks, and ignores policy errors, so that a linter can report
// all of them.
func LoadUnchecked(path string) (*Suite, error) {
	s, err := decodeSuite(path)
	if s == nil {
		return nil, err
	}
	return s, nil
}

func getClaimExpression(setting string) string {
	if setting == ClaimExitCode || setting == ClaimEvents {
		return ""
	}
	return setting
}

// CompileClaim returns the source of the claim of variant: events, or the reply with the returned expression. An empty
// source means the exit code or HTTP status.
func (s *Suite) CompileClaim(variant string) (*rule.Claim, evidence.ClaimSource, error) {
	setting, at := s.Claim, []any{"claim"}
	if own := s.Variants[variant].Claim; own != "" {
		setting, at = own, []any{"variants", variant, "claim"}
	}
	switch setting {
	case "", ClaimExitCode:
		return nil, "", nil
	case ClaimEvents:
		return nil, evidence.FromEvents, nil
	}
	claim, err := rule.CompileClaim(setting)
	if err != nil && isVariableName(setting) {
		err = problem.New(fmt.Sprintf("%q is unknown", setting), "use exit_code, events, or an expression such as reply.startsWith('Done')")
	}
	return claim, evidence.FromReply, problem.PrependPath(err, at...)
}

func decodeSuite(path string) (*Suite, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, FileName)
		if short := strings.TrimSuffix(path, "aml") + "ml"; !pathExists(path) && pathExists(short) {
			path = short
		} else if !pathExists(path) {
			return nil, &problem.Error{File: filepath.Dir(path), Cause: "the directory has no " + FileName, Remedy: "name the suite's file, or write one with evigate init"}
		}
	}
	s := &Suite{}
	var err error
	s.file, err = config.Load(path, s)
	if err != nil {
		return nil, err
	}
	s.Path, err = filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	s.Dir = filepath.Dir(s.Path)
	if len(s.Rules) > MaxRules {
		return nil, s.LocateError(newKeyError(fmt.Sprintf("%d rules are over the limit of %d", len(s.Rules), MaxRules), `let one rule match several tools, as in forbidden: "delete_*"`, "rules"))
	}
	return s, s.LocateError(s.Validate())
}

func pathExists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// ResolvePath resolves path relative to the suite's directory.
func (s *Suite) ResolvePath(path string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(s.Dir, path)
}

// ExpandEnv expands env into NAME=value pairs, sorted by name.
func ExpandEnv(env map[string]string) ([]string, error) {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(env)) {
		value, err := config.ExpandVariables(env[name])
		if err != nil {
			return nil, problem.PrependPath(err, "env", name)
		}
		pairs = append(pairs, name+"="+value)
	}
	return pairs, nil
}

func newKeyError(cause, remedy string, path ...any) error {
	return &problem.Error{Path: path, Cause: cause, Remedy: remedy}
}

func (s *Suite) validateVariants() error {
	if len(s.Variants) == 0 {
		return newKeyError("the suite has no agent", "add one, as in variants: {v1: {command: [python3, ./agent.py]}}", "variants")
	}
	if len(s.Variants) > MaxVariants {
		return newKeyError(fmt.Sprintf("%d variants are over the limit of %d", len(s.Variants), MaxVariants), "split the suite", "variants")
	}
	for _, name := range s.Order {
		if strings.TrimSpace(name) == "" || strings.ContainsFunc(name, unicode.IsControl) {
			return newKeyError(fmt.Sprintf("%q cannot name a variant", name), "use letters, digits and punctuation", "variants")
		}
		v := s.Variants[name]
		if err := v.validate(); err != nil {
			return problem.PrependPath(err, "variants", name)
		}
	}
	if _, ok := s.Variants[s.Baseline]; s.Baseline != "" && !ok {
		return newKeyError(fmt.Sprintf("there is no variant %q", s.Baseline), problem.SuggestName(s.Baseline, s.Order), "baseline")
	}
	if s.Baseline != "" && len(s.Variants) == 1 {
		return newKeyError("the only variant is the baseline, so nothing would get a verdict", "add a candidate, or remove baseline", "baseline")
	}
	return nil
}

func (v *Variant) validate() error {
	switch {
	case len(v.Command) == 0 && v.URL == "":
		return newKeyError("the variant has neither command nor url", "add one, as in command: [python3, ./agent.py]")
	case len(v.Command) > 0 && v.URL != "":
		return newKeyError("the variant has both command and url", "keep one")
	case v.URL != "" && len(v.Env) > 0:
		return newKeyError("an HTTP agent takes no environment", "use headers or body", "env")
	case v.URL == "" && (v.Method != "" || len(v.Headers) > 0 || v.Body != nil):
		return newKeyError("method, headers and body are for an HTTP agent", "remove them, or replace command with url")
	}
	return cmp.Or(validateEnum(strings.ToUpper(v.Method), []string{"POST", "PUT", "PATCH"}, "method"), validateEnv(v.Env))
}

func (s *Suite) validateSettings() error {
	switch {
	case s.Trials < 1 || s.Trials > MaxPlanned:
		return newKeyError(fmt.Sprintf("trials is out of range: %d", s.Trials), fmt.Sprintf("specify a number from 1 to %d", MaxPlanned), "trials")
	case s.K > s.Trials:
		return newKeyError(fmt.Sprintf("k is %d, but trials is only %d", s.K, s.Trials), "raise trials, or lower k", "k")
	case s.Jobs < 0 || s.Jobs > MaxJobs:
		return newKeyError(fmt.Sprintf("jobs is out of range: %d", s.Jobs), fmt.Sprintf("specify a number from 1 to %d", MaxJobs), "jobs")
	}
	// An explicit zero would be treated as no limit.
	for _, limit := range []struct {
		group, key string
		value      float64
	}{
		{"limits", "time", float64(s.Limits.Time)}, {"limits", "steps", float64(s.Limits.Steps)}, {"limits", "setup", float64(s.Limits.Setup)},
		{"budget", "usd", s.Budget.USD}, {"budget", "time", float64(s.Budget.Time)},
	} {
		if limit.value <= 0 && s.file.HasPath(limit.group, limit.key) {
			return newKeyError("a limit must be above zero", "raise it, or remove the key", limit.group, limit.key)
		}
	}
	return cmp.Or(
		validateEnum(s.Rerun, []string{RerunAuto, RerunRejected, RerunSafe, RerunNever}, "rerun"),
		validateEnum(s.Limits.WhenHit, []string{HitFails, HitGraded}, "limits", "when_hit"),
		validateEnv(s.Env))
}

func validateEnum(value string, allowed []string, path ...any) error {
	if value == "" || slices.Contains(allowed, value) {
		return nil
	}
	return newKeyError(fmt.Sprintf("%q is unknown", problem.TruncateText(value, 60)), "use one of "+strings.Join(allowed, ", "), path...)
}

func validateEnv(env map[string]string) error {
	for name := range env {
		if name == "" || strings.ContainsAny(name, "=\x00") {
			return newKeyError(fmt.Sprintf("%q cannot name a variable", name), "write NAME: value", "env")
		}
	}
	return nil
}

func (s *Suite) validateDirectories() error {
	check := func(workspace, verifier string) error {
		for _, f := range [][2]string{{"workspace", workspace}, {"verifier", verifier}} {
			if f[1] == "" {
				continue
			}
			if info, err := os.Stat(s.ResolvePath(f[1])); err != nil || !info.IsDir() {
				return newKeyError(s.ResolvePath(f[1])+" is not a directory", "specify a directory, relative to the suite's directory", f[0])
			}
		}
		return nil
	}
	for i := range s.Tasks.List {
		t := &s.Tasks.List[i]
		if err := check(t.Workspace, t.Verifier); err != nil {
			return s.LocateTaskError(i, err)
		}
	}
	return check(s.Workspace, s.Verifier)
}
