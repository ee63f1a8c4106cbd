// Package rule compiles and evaluates the CEL expressions and templates of suites and policies. An expression that
// cannot be evaluated returns an error, which every caller treats as unavailable. Compiled values are safe for
// concurrent use.
package rule

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/ext"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/problem"
)

// costLimit bounds one evaluation, in CEL's cost units of about one operation each.
const costLimit = 5_000_000

// Expr is a compiled expression.
type Expr struct {
	source  string
	program cel.Program
	output  *cel.Type
	uses    []string
	// returnsTask is set if the result may be a part of task, and so a table cell.
	returnsTask bool
}

var getBaseEnv = sync.OnceValues(func() (*cel.Env, error) {
	options := []cel.EnvOption{
		cel.CrossTypeNumericComparisons(true), cel.OptionalTypes(), cel.ParserExpressionSizeLimit(20_000),
		ext.Strings(), ext.Lists(), ext.Sets(), ext.Math(), ext.Bindings(), ext.Regex(), ext.TwoVarComprehensions(),
	}
	for _, v := range getVariables() {
		options = append(options, cel.Variable(v.name, v.kind))
	}
	return cel.NewEnv(slices.Concat(options, declarePresenceOptions(), declareFunctions())...)
})

// Compile compiles source over the variables of a record and the variables in extra, whose values come from
// [Input.Vars]. An extra variable shadows a record's variable of the same name.
func Compile(source string, extra ...string) (*Expr, error) {
	if strings.TrimSpace(source) == "" {
		return nil, problem.New("the expression is empty", "write a CEL expression, such as size(calls) < 10")
	}
	env, err := getBaseEnv()
	if err != nil {
		return nil, err
	}
	known := ListVariables()
	var declared []cel.EnvOption
	for _, name := range extra {
		if !slices.Contains(known, name) {
			known = append(known, name)
			declared = append(declared, cel.Variable(name, cel.DynType))
		}
	}
	if len(declared) > 0 {
		env, err = env.Extend(declared...)
		if err != nil {
			return nil, err
		}
	}
	checked, issues := env.Parse(source)
	if issues.Err() == nil {
		allowNull(checked.NativeRep())
		allowTypographicQuotes(checked.NativeRep())
		checked, issues = env.Check(checked)
	}
	if issues.Err() != nil {
		return nil, explainCompileError(source, issues.Errors()[0], known)
	}
	e := &Expr{source: source, output: checked.OutputType()}
	mayLoop := e.analyzeNode(ast.NavigateAST(checked.NativeRep()), nil, known)
	if e.UsesVariable("task") {
		e.returnsTask = rewriteCellReferences(checked.NativeRep())
	}
	options := []cel.ProgramOption{cel.CustomDecoratorV2(useStrictComparison), cel.EvalOptions(cel.OptOptimize)}
	if mayLoop {
		// Without a loop the cost is bounded by the size of the input, and cost tracking would be slower than the evaluation.
		options = append(options, cel.CostLimit(costLimit))
	}
	e.program, err = env.Program(checked, options...)
	if err != nil {
		return nil, problem.New(fmt.Sprintf("%s in %q", err, problem.TruncateText(source, 120)), "correct the expression")
	}
	return e, nil
}

// analyzeNode adds the free variables of node to e.uses, and reports whether its cost can be superlinear in its
// input.
func (e *Expr) analyzeNode(node ast.NavigableExpr, bound, known []string) (mayLoop bool) {
	switch node.Kind() {
	case ast.IdentKind:
		if name := node.AsIdent(); slices.Contains(known, name) && !slices.Contains(bound, name) && !e.UsesVariable(name) {
			e.uses = append(e.uses, name)
		}
	case ast.CallKind:
		mayLoop = slices.Contains([]string{"replace", "regex.replace", "lists.range", "distinct", "join"}, node.AsCall().FunctionName())
	case ast.ComprehensionKind:
		c := node.AsComprehension()
		inner := append(slices.Clone(bound), c.IterVar(), c.IterVar2(), c.AccuVar())
		for _, child := range node.Children() {
			if child.ID() == c.IterRange().ID() || child.ID() == c.AccuInit().ID() {
				e.analyzeNode(child, bound, known)
			} else {
				e.analyzeNode(child, inner, known)
			}
		}
		return true
	default:
	}
	for _, child := range node.Children() {
		mayLoop = e.analyzeNode(child, bound, known) || mayLoop
	}
	return mayLoop
}

var getUndeclaredPattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^undeclared reference to '([^']+)'`) })

func explainCompileError(source string, issue *cel.Error, known []string) error {
	position := fmt.Sprintf("column %d", issue.Location.Column()+1)
	if issue.Location.Line() > 1 {
		position = fmt.Sprintf("line %d, %s", issue.Location.Line(), position)
	}
	cause, remedy := issue.Message, "write it in CEL: text in quotes, and ==, &&, || and ! as operators"
	if m := getUndeclaredPattern().FindStringSubmatch(cause); m != nil {
		cause, remedy = fmt.Sprintf("%q is unknown", m[1]), problem.SuggestName(m[1], known)
		if strings.Contains(source, m[1]+"(") {
			remedy = "use a CEL function, such as size, contains, matches, exists, all or filter"
		} else if problem.FindNearestName(m[1], known) == "" {
			remedy = "put text in quotes, or " + remedy
		}
	}
	return problem.New(fmt.Sprintf("%s, at %s of %q", problem.TruncateText(cause, 200), position, problem.TruncateText(source, 120)), remedy)
}

// CompileBool is [Compile] for an expression that must return a bool.
func CompileBool(source string, extra ...string) (*Expr, error) {
	e, err := Compile(source, extra...)
	if err == nil && e.output.Kind() != types.BoolKind && e.output.Kind() != types.DynKind {
		return nil, problem.New(fmt.Sprintf("%q gives %s, not true or false", problem.TruncateText(source, 120), e.output), "compare it with something")
	}
	return e, err
}

// String returns the expression as it was written.
func (e *Expr) String() string { return e.source }

// UsesVariable reports whether the expression reads any of the named variables. A nil Expr reads none.
func (e *Expr) UsesVariable(names ...string) bool {
	return e != nil && slices.ContainsFunc(names, func(name string) bool { return slices.Contains(e.uses, name) })
}

// WrapError returns err with the source of the expression, or nil if err is nil.
func (e *Expr) WrapError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s cannot be evaluated: %w", problem.TruncateText(e.source, 120), err)
}

// ParseTree returns the syntax tree of the expression as it was written.
func (e *Expr) ParseTree() ast.NavigableExpr {
	env, _ := getBaseEnv() // Compile has returned both errors already
	parsed, _ := env.Parse(e.source)
	return ast.NavigateAST(parsed.NativeRep())
}

type evaluationError struct{ cause error }

func (e evaluationError) Error() string { return problem.TruncateText(e.cause.Error(), 300) }

func (e evaluationError) Unwrap() error { return e.cause }

func (e *Expr) evaluate(in Input) (ref.Val, error) {
	value, _, err := e.program.Eval(&activation{in: in})
	if err != nil {
		return nil, evaluationError{err}
	}
	return value, nil
}

// EvaluateValue evaluates the expression to nil, a bool, int64, float64 or string, or a []any or
// map[string]any of those.
func (e *Expr) EvaluateValue(in Input) (any, error) {
	value, err := e.evaluate(in)
	if err != nil {
		return nil, err
	}
	return convertToNative(value)
}

// EvaluateBool evaluates an expression that must return a bool.
func (e *Expr) EvaluateBool(in Input) (bool, error) {
	value, err := e.evaluate(in)
	if err != nil {
		return false, err
	}
	b, ok := value.(types.Bool)
	if !ok {
		return false, fmt.Errorf("it gives %s, not true or false", value.Type().TypeName())
	}
	return bool(b), nil
}

// EvaluateNumber evaluates an expression that must return a finite number. True is 1 and false is 0.
func (e *Expr) EvaluateNumber(in Input) (float64, error) {
	value, err := e.EvaluateValue(in)
	if err != nil {
		return 0, err
	}
	switch v := value.(type) {
	case bool:
		if v {
			return 1, nil
		}
		return 0, nil
	case int64:
		return float64(v), nil
	case float64:
		if !math.IsNaN(v) && !math.IsInf(v, 0) {
			return v, nil
		}
	}
	return 0, fmt.Errorf("it gives %s, not a number", problem.TruncateText(FormatJSON(value), 60))
}

// EvaluateText evaluates the expression to a string, and encodes any other value except null as JSON. A table cell evaluates
// to its source text.
func (e *Expr) EvaluateText(in Input) (string, error) {
	value, err := e.EvaluateValue(in)
	if err != nil {
		return "", err
	}
	if e.returnsTask && in.Task != nil && len(in.Task.Cells) > 0 {
		in.CellsAsText = true
		texts, err := e.EvaluateValue(in)
		if text, isText := texts.(string); isText || err != nil {
			return text, err
		}
		value = mergeSourceDigits(value, texts)
	}
	if value == nil {
		return "", errors.New("it gives null")
	}
	if s, ok := value.(string); ok {
		return s, nil
	}
	return FormatJSON(value), nil
}

// Claim derives the agent's claim from an expression, usually over its reply.
type Claim struct{ expr *Expr }

// CompileClaim compiles source, an expression that is true if the agent claims to be done.
func CompileClaim(source string) (*Claim, error) {
	e, err := CompileBool(source)
	if err != nil {
		return nil, err
	}
	return &Claim{e}, nil
}

// EvaluateClaim returns done or not_done, or an empty claim if the expression cannot be evaluated.
func (c *Claim) EvaluateClaim(in Input) evidence.Claim {
	switch done, err := c.expr.EvaluateBool(in); {
	case err != nil:
		return ""
	case done:
		return evidence.Done
	default:
		return evidence.NotDone
	}
}
