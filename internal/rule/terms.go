package rule

import (
	"slices"
	"strings"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
)

// IsBool reports whether the expression's static type is bool.
func (e *Expr) IsBool() bool { return e.output.Kind() == types.BoolKind }

// MayBeNumeric reports whether the expression's static type is one that [Expr.EvaluateNumber] accepts.
func (e *Expr) MayBeNumeric() bool {
	return slices.Contains([]types.Kind{types.BoolKind, types.IntKind, types.UintKind, types.DoubleKind, types.DynKind}, e.output.Kind())
}

// Term is one summand of an expression.
type Term struct {
	// Signals contains the variables that it reads, each with its first selected field, as in quality.tone.
	Signals []string
	// IsPlain is true if it is a signal's value, possibly scaled, and not a condition on it.
	IsPlain bool
	// IsWeighted is true if it is scaled by a constant, or selects a constant other than 0 or 1.
	IsWeighted bool
}

// ListTerms decomposes the expression as a sum, for a linter.
func (e *Expr) ListTerms() []Term {
	return e.collectTerms(e.ParseTree(), false)
}

func (e *Expr) collectTerms(node ast.NavigableExpr, weighted bool) (terms []Term) {
	function, parts := "", node.Children()
	if node.Kind() == ast.CallKind {
		function = node.AsCall().FunctionName()
	}
	switch function {
	case operators.Multiply, operators.Divide:
		weighted = weighted || slices.ContainsFunc(parts, func(n ast.NavigableExpr) bool { return n.Kind() == ast.LiteralKind })
	case operators.Add, operators.Subtract, operators.Negate, "double", "int":
	case operators.Conditional:
		terms = slices.Concat(e.collectTerms(parts[1], weighted), e.collectTerms(parts[2], weighted))
		if terms != nil {
			return terms
		}
		return []Term{{Signals: e.listSignals(parts[0]), IsWeighted: weighted || slices.ContainsFunc(parts[1:], isWeight)}}
	default:
		if signals := e.listSignals(node); signals != nil {
			return []Term{{signals, getSignalName(node) != "", weighted}}
		}
		return nil
	}
	for _, part := range parts {
		terms = append(terms, e.collectTerms(part, weighted)...)
	}
	return terms
}

func isWeight(node ast.NavigableExpr) bool {
	return node.Kind() == ast.LiteralKind &&
		node.AsLiteral().Equal(types.Int(0)) != types.True && node.AsLiteral().Equal(types.Int(1)) != types.True
}

// getSignalName returns the name of a variable or of one field of it, or "" for any other node.
func getSignalName(node ast.Expr) string {
	switch node.Kind() {
	case ast.IdentKind:
		return node.AsIdent()
	case ast.SelectKind:
		if s := node.AsSelect(); s.Operand().Kind() == ast.IdentKind {
			return s.Operand().AsIdent() + "." + s.FieldName()
		}
	case ast.CallKind:
		if c := node.AsCall(); c.FunctionName() == operators.Index && c.Args()[0].Kind() == ast.IdentKind && c.Args()[1].Kind() == ast.LiteralKind {
			if field, ok := c.Args()[1].AsLiteral().(types.String); ok {
				return c.Args()[0].AsIdent() + "." + string(field)
			}
		}
	default:
	}
	return ""
}

func (e *Expr) listSignals(node ast.NavigableExpr) (names []string) {
	if name := getSignalName(node); name != "" {
		if variable, _, _ := strings.Cut(name, "."); e.UsesVariable(variable) {
			return []string{name}
		}
	}
	for _, child := range node.Children() {
		names = append(names, e.listSignals(child)...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}
