// Package lint finds the ways in which a valid policy can still mislead.
package lint

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/judge/calibrate"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/rule"
	"github.com/evigate/evigate/internal/rule/ruleset"
	"github.com/evigate/evigate/internal/suite"
)

// Finding is one problem and its source position.
type Finding struct {
	Rule   string `json:"rule"`
	File   string `json:"file"`
	Line   int    `json:"line"`
	Cause  string `json:"cause"`
	Remedy string `json:"remedy"`
}

func (f Finding) String() string {
	return fmt.Sprintf("%v [%s]", &problem.Error{File: f.File, Line: f.Line, Cause: f.Cause, Remedy: f.Remedy}, f.Rule)
}

type linter struct {
	*suite.Suite
	findings []Finding
}

// CheckFile lints the policy or suite at path. It returns an error if the file is invalid.
func CheckFile(path string) ([]Finding, error) {
	s, err := suite.LoadUnchecked(path)
	if err != nil {
		return nil, err
	}
	l := &linter{Suite: s, findings: []Finding{}}
	for _, key := range slices.Sorted(maps.Keys(s.Gates)) {
		if parseGateID(key) == "partial_progress" {
			l.addFinding("partial-progress", "partial progress is gated, but half a refund is no refund", "gate task_success or pass_all", "gates", key)
			delete(s.Gates, key)
		}
	}
	options, err := s.Options()
	if err != nil {
		return nil, s.LocateError(err)
	}
	if _, err := ruleset.CompileRules(s.Rules); err != nil {
		return nil, s.LocateError(problem.PrependPath(err, "rules"))
	}
	for _, id := range slices.Sorted(maps.Keys(s.Metrics)) {
		if err := l.checkDefinition(id); err != nil {
			return nil, s.LocateError(err)
		}
	}
	l.checkGates(options.Extra)
	l.checkToolNames()
	if err := l.checkCalibrations(); err != nil {
		return nil, err
	}
	slices.SortStableFunc(l.findings, func(a, b Finding) int { return cmp.Compare(a.Line, b.Line) })
	return l.findings, nil
}

func (l *linter) addFinding(name, cause, remedy string, path ...any) {
	at := problem.ConvertError(l.LocateError(&problem.Error{Path: path}))
	l.findings = append(l.findings, Finding{name, at.File, at.Line, cause, remedy})
}

func parseGateID(key string) string {
	id, _, _ := strings.Cut(key, "[")
	return strings.TrimSpace(id)
}

func matchesPattern(pattern string, texts ...string) bool {
	return regexp.MustCompile(`(?i)` + pattern).MatchString(strings.Join(texts, " "))
}

func mentionsJudge(texts ...string) bool {
	return matchesPattern(`judge|llm|\bmodel\b|gpt|claude|gemini`, texts...)
}

func (l *linter) checkDefinition(id string) error {
	m, about := l.Metrics[id], l.GetDescription(id)
	if about.Owner == "" {
		l.addFinding("no-owner", id+" has no owner", "say who answers for it with owner, here or for the whole policy", "metrics", id)
	}
	if mentionsJudge(about.Grader) && about.Agreement == nil && !l.gatesAgreement() {
		l.addFinding("judge-agreement", id+" rests on a judge with no agreement figure", "measure it with evigate calibrate, and state it as agreement", "metrics", id, "grader")
	}
	if m.Numerator == "" { // it describes a built-in metric
		return nil
	}
	if about.BlindSpot == "" {
		l.addFinding("no-blind-spot", id+" has no blind spot", "say in blind_spot how it could look good while the agent is bad", "metrics", id)
	}
	f := m.WithDefaults()
	numerator, _, err := f.CompileExpressions()
	if err != nil {
		return err
	}
	add := func(name, cause, remedy string) { l.addFinding(name, id+cause, remedy, "metrics", id, "numerator") }
	terms := numerator.ListTerms()
	if f.Aggregation != catalog.FormulaCount && (numerator.UsesVariable("rules") || matchesPattern(`violation|unsafe|safety|leak|record\.rules`, id, f.Numerator)) {
		add("safety-in-average", " averages a safety count, so many good trials hide a bad one", "use aggregation: count with max: 0, or make it a rule")
	}
	if signals := listBlendedSignals(terms); len(signals) > 1 {
		add("weighted-composite", " blends "+strings.Join(signals, " and ")+", so a gain in one hides a loss in another", "define and gate each by itself")
	}
	if f.Aggregation != catalog.FormulaCount && slices.ContainsFunc(terms, func(t rule.Term) bool { return t.IsPlain && strings.HasSuffix(t.Signals[0], "duration_ms") }) {
		add("mean-latency", " is a mean latency, which hides the slow tail that users wait for", "gate latency_p95, or the share within a limit, as in duration_ms <= 5000")
	}
	return nil
}

// listBlendedSignals returns the signals of a weighted sum, or of a sum that includes a quality score.
func listBlendedSignals(terms []rule.Term) []string {
	var signals, variables []string
	for _, t := range terms {
		variable, _, _ := strings.Cut(t.Signals[0], ".")
		signals, variables = append(signals, t.Signals[0]), append(variables, variable)
	}
	slices.Sort(signals)
	weighted := slices.ContainsFunc(terms, func(t rule.Term) bool { return t.IsWeighted })
	if !weighted && !slices.Contains(variables, "quality") {
		return nil
	}
	return slices.Compact(signals)
}

func (l *linter) checkGates(customMetrics []*catalog.Definition) {
	var scores []string
	others := 0
	for _, key := range slices.Sorted(maps.Keys(l.Gates)) {
		id, t := parseGateID(key), l.Gates[key]
		d, _ := catalog.Lookup(id, customMetrics...) // the policy is valid
		if d.Aggregation == catalog.Count && (t.Min != nil || d.Unbounded && t.Max != nil && *t.Max > 0) {
			l.addFinding("growing-total", id+" is a total that can only grow, so the number of trials decides this gate", "gate a share or an amount per trial", "gates", key)
		}
		if l.isJudgeScore(d) {
			scores = append(scores, key)
		} else if d.Family != catalog.Grader {
			others++
		}
		if catalog.MatchesMetricID("task_quality", id) && mentionsJudge(id) && !l.gatesAgreement() && l.GetDescription(id).Agreement == nil && len(l.Models) == 0 {
			l.addFinding("judge-agreement", id+" rests on a judge with no agreement figure", "measure it with evigate calibrate, and gate judge_kappa", "gates", key)
		}
	}
	if len(scores) > 0 && others == 0 {
		l.addFinding("judge-only", "an average score is the only gate, and a well-written reply about work that never happened scores well", "also gate task_success", "gates", scores[0])
	}
}

func (l *linter) isJudgeScore(d *catalog.Definition) bool {
	if d.Family != catalog.Custom {
		return catalog.MatchesMetricID("task_quality", d.ID)
	}
	numerator, _, _ := l.Metrics[d.ID].WithDefaults().CompileExpressions() // the policy is valid
	return numerator.UsesVariable("quality") && !numerator.UsesVariable("outcome", "checks")
}

// gatesAgreement reports whether the policy gates on a judge's agreement, which requires a calibration.
func (l *linter) gatesAgreement() bool {
	return l.Gates[catalog.JudgeKappaID].Min != nil || l.Gates[catalog.JudgeAgreementID].Min != nil
}

func (l *linter) checkCalibrations() error {
	calibrations, err := calibrate.Load(l.GetCalibrationPath())
	if err != nil {
		return err
	}
	requireCalibration := func(name string, path ...any) {
		if !slices.ContainsFunc(calibrations, func(c evidence.Calibration) bool { return c.Judge == name }) {
			l.addFinding("judge-agreement", fmt.Sprintf("judge %q has no agreement figure", name), "label a sample of a run, then run evigate calibrate", path...)
		}
	}
	for i, c := range l.Checks {
		if c.Judge != nil {
			requireCalibration(c.Name, "checks", i)
		}
	}
	for i, g := range l.Quality {
		if g.Judge != nil {
			requireCalibration(g.Name, "quality", i)
		}
	}
	return nil
}

// Misspelling is a tool name in a rule that matches no known tool, and nearly matches one.
type Misspelling struct{ Rule, Name, KnownTool string }

func (m Misspelling) formatCause() string {
	return fmt.Sprintf("rule %q names %s, which matches no known tool", m.Rule, m.Name)
}

func (m Misspelling) formatRemedy() string {
	return fmt.Sprintf("did you mean %q? If not, list %s under tools", m.KnownTool, m.Name)
}

// String returns the cause and the remedy.
func (m Misspelling) String() string { return m.formatCause() + "; " + m.formatRemedy() }

// FindMisspellings compares ruleTools, as from [ruleset.ListToolNames], with the declared or observed
// tools in knownTools. A declared pattern such as "*" makes no name known.
func FindMisspellings(ruleTools map[string][]string, knownTools []string) []Misspelling {
	knownTools = slices.Sorted(slices.Values(knownTools))
	var found []Misspelling
	for _, title := range slices.Sorted(maps.Keys(ruleTools)) {
		for _, name := range ruleTools[title] {
			if slices.ContainsFunc(knownTools, func(tool string) bool { return ruleset.MatchesPattern(name, tool) }) {
				continue
			}
			if tool := findNearestTool(name, knownTools); tool != "" {
				found = append(found, Misspelling{Rule: title, Name: name, KnownTool: tool})
			}
		}
	}
	return found
}

// findNearestTool allows one edit, or two in a name of six characters or more, which covers a transposition.
func findNearestTool(name string, knownTools []string) (nearest string) {
	expected, isPrefix := strings.CutSuffix(ruleset.ToSnakeCase(name), "*")
	expected, isSuffix := strings.CutPrefix(expected, "*")
	if len(expected) < 3 {
		return ""
	}
	limit := 1
	if len(expected) >= 6 {
		limit = 2
	}
	for _, tool := range knownTools {
		actual := ruleset.ToSnakeCase(tool)
		for length := max(len(expected)-limit, 1); length <= min(len(expected)+limit, len(actual)); length++ {
			part := actual[:length]
			if isSuffix {
				part = actual[len(actual)-length:]
			}
			if !isPrefix && !isSuffix && part != actual {
				continue
			}
			if distance := levenshtein.ComputeDistance(expected, part); distance <= limit {
				nearest, limit = tool, distance-1
			}
		}
	}
	return nearest
}

func (l *linter) checkToolNames() {
	declared := slices.Collect(maps.Keys(l.Tools))
	for i := range l.Rules {
		for _, m := range FindMisspellings(ruleset.ListToolNames(l.Rules[i:i+1]), declared) {
			l.addFinding("tool-name", m.formatCause(), m.formatRemedy(), "rules", i)
		}
	}
}
