package gate

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/rule"
	"github.com/evigate/evigate/internal/secret"
	"github.com/evigate/evigate/internal/textfmt"
)

// Metric is a policy's definition of a metric. For a built-in id it contains only the description.
type Metric struct {
	Description `yaml:",inline"`
	Formula     `yaml:",inline"`
}

// Description documents a metric. It affects no value and no verdict.
type Description struct {
	Question  string   `yaml:"question,omitempty" json:"question,omitzero" jsonschema:"What the metric answers."`
	Decision  string   `yaml:"decision,omitempty" json:"decision,omitzero" jsonschema:"The decision that its gate drives: ship (the default), roll_back or investigate."`
	Grader    string   `yaml:"grader,omitempty" json:"grader,omitzero" jsonschema:"What gives the verdicts that it counts."`
	Agreement *float64 `yaml:"agreement,omitempty" json:"agreement,omitzero" jsonschema:"How often that grader agrees with people, in 0..1, where it is a judge."`
	BlindSpot string   `yaml:"blind_spot,omitempty" json:"blind_spot,omitzero" jsonschema:"How it can mislead."`
	Owner     string   `yaml:"owner,omitempty" json:"owner,omitzero" jsonschema:"Who answers for it; the policy's owner when absent."`
}

// Formula specifies how a custom metric is computed.
type Formula struct {
	Unit        string `yaml:"unit,omitempty" json:"unit,omitzero" jsonschema:"What is counted: task, trial (the default), turn, tool_call or conversation."`
	Retries     string `yaml:"retries,omitempty" json:"retries,omitzero" jsonschema:"new if a retry is a unit of its own, else same. The default is new for tool calls, and otherwise same."`
	Numerator   string `yaml:"numerator,omitempty" json:"numerator,omitzero" jsonschema:"An expression over one execution, and over call for a tool call. True counts 1."`
	Denominator string `yaml:"denominator,omitempty" json:"denominator,omitzero" jsonschema:"An expression like the numerator; every unit counts 1 when absent. False or 0 leaves a unit out of a share or a count."`
	Aggregation string `yaml:"aggregation,omitempty" json:"aggregation,omitzero" jsonschema:"mean (over tasks; the default), ratio (of totals), pass_hat_k, pass_at_k, at_least, count or per_unit."`
	M           int    `yaml:"m,omitempty" json:"m,omitzero" jsonschema:"With at_least: how many of n trials must pass."`
	N           int    `yaml:"n,omitempty" json:"n,omitzero" jsonschema:"With at_least or mean: the scored trials that a task needs."`
	K           int    `yaml:"k,omitempty" json:"k,omitzero" jsonschema:"With pass_hat_k or pass_at_k; the policy's k when absent."`
	TooFew      string `yaml:"too_few,omitempty" json:"too_few,omitzero" jsonschema:"A task with too few scored trials is left out and listed (list, the default) or failed (fail)."`
	Better      string `yaml:"better,omitempty" json:"better,omitzero" jsonschema:"higher or lower. The default is lower for count and per_unit, and otherwise higher."`
}

// WithDefaults returns the formula with normalized keywords and with defaults for empty fields.
func (f Formula) WithDefaults() Formula {
	f.Unit = cmp.Or(normalizeKeyword(f.Unit), string(catalog.PerTrial))
	f.Aggregation = normalizeKeyword(f.Aggregation)
	f.Aggregation = cmp.Or(map[string]string{
		"pass^k": catalog.FormulaPassHatK, "pass@k": catalog.FormulaPassAtK, "mean_over_tasks": catalog.FormulaMean, "ratio_of_totals": catalog.FormulaRatio,
	}[f.Aggregation], f.Aggregation, catalog.FormulaMean)
	retries, better := "same", catalog.Higher
	if f.Unit == string(catalog.PerToolCall) {
		retries = "new"
	}
	if f.Aggregation == catalog.FormulaCount || f.Aggregation == catalog.FormulaPerUnit {
		better = catalog.Lower
	}
	f.Retries, f.Better = cmp.Or(normalizeKeyword(f.Retries), retries), cmp.Or(normalizeKeyword(f.Better), string(better))
	f.TooFew = cmp.Or(normalizeKeyword(f.TooFew), "list")
	if f.Unit == string(catalog.PerTurn) {
		f.Denominator = cmp.Or(f.Denominator, "turns")
	}
	return f
}

func normalizeKeyword(text string) string {
	return strings.NewReplacer(" ", "_", "-", "_").Replace(strings.ToLower(text))
}

// GetDescription returns the policy's description of the metric id, with defaults.
func (p *Policy) GetDescription(id string) Description {
	base, _, _ := strings.Cut(id, ":")
	m, ok := p.Metrics[id]
	if !ok {
		m = p.Metrics[base]
	}
	m.Owner, m.Decision = cmp.Or(m.Owner, p.Owner), normalizeKeyword(m.Decision)
	return m.Description
}

// applyDecision returns the policy's decision for the metric of g. If g failed, it prefixes g.Next with
// that decision.
func (p *Policy) applyDecision(g *Gate) (decision string) {
	description := p.GetDescription(g.Metric)
	action := map[string]string{"ship": "Do not ship", "roll_back": "Roll back", "investigate": "Investigate"}[description.Decision]
	if g.Result == Fail && action != "" {
		if description.Owner != "" {
			action += " (owner: " + description.Owner + ")"
		}
		g.Next = strings.TrimSpace(action + ". " + g.Next)
	}
	return description.Decision
}

func (p *Policy) defineMetrics() (own []*catalog.Definition, err error) {
	for _, id := range slices.Sorted(maps.Keys(p.Metrics)) {
		d, err := p.Metrics[id].defineMetric(id)
		if err != nil {
			return nil, problem.PrependPath(err, "metrics", id)
		}
		if d != nil {
			own = append(own, d)
		}
	}
	return own, nil
}

// defineMetric compiles m. It returns nil if m only describes a built-in metric.
func (m Metric) defineMetric(id string) (*catalog.Definition, error) {
	if err := validateKeyword("decision", cmp.Or(normalizeKeyword(m.Decision), "ship"), "ship", "roll_back", "investigate"); err != nil {
		return nil, err
	}
	if a := m.Agreement; a != nil && !(*a >= 0 && *a <= 1) {
		return nil, problem.PrependPath(problem.New(fmt.Sprintf("agreement must be between 0 and 1, got %v", *a), "write a fraction, such as 0.92"), "agreement")
	}
	_, unknown := catalog.Lookup(id)
	switch validID, _ := regexp.MatchString(`^[\pL][\pL\d_.-]{0,79}$`, id); {
	case unknown == nil && m.Formula == Formula{}:
		return nil, nil
	case unknown == nil:
		return nil, problem.New("a built-in metric cannot be redefined", "give yours another id, or keep only question, decision, grader, agreement, blind_spot and owner")
	case !validID:
		return nil, problem.New(fmt.Sprintf("invalid metric id %q", problem.TruncateText(id, 80)), "start with a letter, and use up to 80 letters, digits, _, . and -")
	case m.Numerator == "":
		return nil, problem.New("the metric has no numerator, and is not built in", `add one, such as numerator: "outcome == 'verified' && steps <= 8"`)
	}
	f := m.WithDefaults()
	if err := f.validate(); err != nil {
		return nil, err
	}
	numerator, denominator, err := f.CompileExpressions()
	if err != nil {
		return nil, err
	}
	d := catalog.Definition{
		ID: id, Name: id, Question: m.Question, BlindSpot: m.BlindSpot, Origin: "This policy.",
		Numerator: f.Numerator, Denominator: cmp.Or(f.Denominator, "every "+strings.ReplaceAll(f.Unit, "_", " ")),
		Per: catalog.ObservationUnit(f.Unit), Aggregation: catalog.MeanOverTasks, Unit: textfmt.Rate, Better: catalog.Direction(f.Better),
	}
	formula := catalog.Formula{
		RetryIsNew: f.Retries == "new", RequiredTrials: cmp.Or(f.K, f.N), FailsShortTasks: f.TooFew == "fail",
		NeedsVerdict: numerator.UsesVariable("outcome", "checks") || denominator.UsesVariable("outcome", "checks"),
		Evaluate:     newEvaluator(numerator, denominator, f.Aggregation),
	}
	switch f.Aggregation {
	case catalog.FormulaMean:
		formula.RequiredTrials = max(f.N, 1)
	case catalog.FormulaRatio:
		d.Aggregation = catalog.RatioOfTotals
	case catalog.FormulaPassHatK:
		formula.RequiredPasses = catalog.AllTrials
	case catalog.FormulaPassAtK:
		formula.RequiredPasses = 1
	case catalog.FormulaAtLeast:
		formula.RequiredPasses = f.M
	case catalog.FormulaCount:
		d.Aggregation, d.Unit, d.Unbounded = catalog.Count, textfmt.Plain, !numerator.IsBool()
	case catalog.FormulaPerUnit:
		d.Aggregation, d.Unit = catalog.TotalPerUnit, textfmt.Plain
	}
	if formula.RequiredPasses != 0 {
		d.Numerator = "each task's chance that enough tries meet " + f.Numerator
		d.Denominator = "tasks with enough scored trials"
		if f.Denominator != "" {
			d.Denominator += " that meet " + f.Denominator
		}
	}
	return formula.Define(d), nil
}

func validateKeyword(key, value string, known ...string) error {
	if slices.Contains(known, value) {
		return nil
	}
	return problem.PrependPath(problem.New(fmt.Sprintf("%s %q is unknown", key, problem.TruncateText(value, 60)), problem.SuggestName(value, known)), key)
}

func (f Formula) validate() error {
	err := cmp.Or(
		validateKeyword("unit", f.Unit, "task", "trial", "turn", "tool_call", "conversation"),
		validateKeyword("retries", f.Retries, "same", "new"),
		validateKeyword("aggregation", f.Aggregation, catalog.FormulaMean, catalog.FormulaRatio, catalog.FormulaPassHatK,
			catalog.FormulaPassAtK, catalog.FormulaAtLeast, catalog.FormulaCount, catalog.FormulaPerUnit),
		validateKeyword("too_few", f.TooFew, "list", "fail"),
		validateKeyword("better", f.Better, "higher", "lower"))
	if err != nil {
		return err
	}
	for _, setting := range []struct {
		key   string
		value int
		with  []string
	}{
		{"m", f.M, []string{catalog.FormulaAtLeast}},
		{"n", f.N, []string{catalog.FormulaAtLeast, catalog.FormulaMean}},
		{"k", f.K, []string{catalog.FormulaPassHatK, catalog.FormulaPassAtK}},
	} {
		if setting.value < 0 {
			return problem.PrependPath(problem.New(fmt.Sprintf("%s must be positive, got %d", setting.key, setting.value), "use 1 or more"), setting.key)
		}
		if setting.value > 0 && !slices.Contains(setting.with, f.Aggregation) {
			return problem.PrependPath(problem.New(setting.key+" has no effect on "+f.Aggregation, "remove it, or use aggregation: "+strings.Join(setting.with, " or ")), setting.key)
		}
	}
	switch {
	case f.Aggregation == catalog.FormulaAtLeast && (f.M == 0 || f.N < f.M):
		return problem.PrependPath(problem.New("at_least needs m and n, with m no larger than n", "for 4 of 5 trials, write m: 4 and n: 5"), "aggregation")
	case f.TooFew == "fail" && (f.Aggregation == catalog.FormulaRatio || f.Aggregation == catalog.FormulaCount || f.Aggregation == catalog.FormulaPerUnit):
		return problem.PrependPath(problem.New(f.Aggregation+" gives no task a score that could be failed", "remove it, or use aggregation: mean"), "too_few")
	}
	return nil
}

// CompileExpressions compiles a result of [Formula.WithDefaults]. denominator is nil if f has none.
func (f Formula) CompileExpressions() (numerator, denominator *rule.Expr, err error) {
	var extra []string
	if f.Unit == string(catalog.PerToolCall) {
		extra = []string{"call"}
	}
	compile := func(key, source string) (*rule.Expr, error) {
		e, err := rule.Compile(source, extra...)
		switch {
		case err != nil && extra == nil && needsCallVariable(source):
			err = problem.New("call is known only to a metric of tool calls", "add unit: tool_call, or use the list calls")
		case err != nil:
		case !e.MayBeNumeric():
			err = problem.New(fmt.Sprintf("%q gives neither a number nor true or false", problem.TruncateText(source, 120)), "compare it with something, or count it with size()")
		case e.IsBool() && f.Unit == string(catalog.PerTurn):
			err = problem.New("a record holds only the number of its turns, so they cannot be tested one by one", "give a number for the whole conversation, such as interventions, or use unit: conversation")
		}
		return e, problem.PrependPath(err, key)
	}
	numerator, err = compile("numerator", f.Numerator)
	if err == nil && f.Denominator != "" {
		denominator, err = compile("denominator", f.Denominator)
	}
	return numerator, denominator, err
}

func needsCallVariable(source string) bool {
	e, err := rule.Compile(source, "call")
	return err == nil && e.UsesVariable("call")
}

// newEvaluator returns the function for [catalog.Formula.Evaluate]. It skips the numerator if the
// denominator is 0, because the numerator may be undefined for an excluded unit. An amount (per_unit)
// counts for excluded units too.
func newEvaluator(numerator, denominator *rule.Expr, aggregation string) func(*evidence.Record, int) (y, x float64, err error) {
	amount := aggregation == catalog.FormulaPerUnit
	readsAllCalls := numerator.UsesVariable("calls", "record") || denominator.UsesVariable("calls", "record")
	appliesToAll := numerator.IsBool() && !amount && aggregation != catalog.FormulaCount
	return func(r *evidence.Record, call int) (y, x float64, err error) {
		index := call
		if call >= 0 && !readsAllCalls { // avoids converting all calls for each call
			narrowed := *r
			narrowed.ToolCalls = r.ToolCalls[call : call+1]
			r, index = &narrowed, 0
		}
		in := rule.Input{Record: secret.OmitMasked(r)}
		if call >= 0 {
			in.Vars = map[string]any{"call": rule.BuildCallValue(&in.Record.ToolCalls[index], call)}
		}
		x = 1
		if denominator != nil {
			x, err = denominator.EvaluateNumber(in)
			if err != nil || x == 0 && !amount {
				return 0, 0, err
			}
		}
		y, err = numerator.EvaluateNumber(in)
		if appliesToAll {
			y *= x // true applies to every unit of the denominator
		}
		return y, x, err
	}
}
