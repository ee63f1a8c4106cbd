package rule

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
)

func declareFunctions() []cel.EnvOption {
	list := cel.ListType(cel.DynType)
	return []cel.EnvOption{
		declareNormalizeQuotes(),
		cel.Function("parseJSON", cel.Overload("parse_json", []*cel.Type{cel.StringType}, cel.DynType, cel.UnaryBinding(parseJSON))),
		cel.Function("toJSON", cel.Overload("to_json", []*cel.Type{cel.DynType}, cel.StringType, cel.UnaryBinding(toJSON))),
		cel.Function(toJSONWithCells, cel.Overload(toJSONWithCells, []*cel.Type{cel.DynType, cel.DynType}, cel.StringType, cel.BinaryBinding(encodeWithCells))),
		cel.Function("sameItems", cel.Overload("same_items", []*cel.Type{list, list}, cel.BoolType, cel.BinaryBinding(compareMultisets))),
		cel.Function("numbers", cel.Overload("numbers_in", []*cel.Type{cel.StringType}, list, cel.UnaryBinding(func(text ref.Val) ref.Val {
			return types.DefaultTypeAdapter.NativeToValue(ExtractNumbers(string(text.(types.String))))
		}))),
	}
}

func parseJSON(text ref.Val) ref.Val {
	value, err := ParseJSON([]byte(text.(types.String)))
	if err != nil {
		return types.NewErr("the text is not JSON: %v", err)
	}
	return types.DefaultTypeAdapter.NativeToValue(value)
}

func toJSON(v ref.Val) ref.Val {
	value, err := convertToNative(v)
	if err != nil {
		return types.WrapErr(err)
	}
	return types.String(FormatJSON(value))
}

// toJSONWithCells replaces toJSON of a path in task. Its name is not a valid identifier.
const toJSONWithCells = "@toJSONWithCells"

// encodeWithCells is toJSON of typed, in which a table cell's number has the digits that it has in texts.
func encodeWithCells(typed, texts ref.Val) ref.Val {
	value, err := convertToNative(typed)
	textValue, textErr := convertToNative(texts)
	err = cmp.Or(err, textErr)
	if err != nil {
		return types.WrapErr(err)
	}
	return types.String(FormatJSON(mergeSourceDigits(value, textValue)))
}

func compareMultisets(a, b ref.Val) ref.Val {
	var lists [2][]any
	for i, v := range []ref.Val{a, b} {
		value, err := convertToNative(v)
		if err != nil {
			return types.WrapErr(err)
		}
		lists[i], _ = value.([]any)
	}
	extra, missing := SubtractMultiset(lists[0], lists[1]), SubtractMultiset(lists[1], lists[0])
	if err := FindTypeMismatch(extra, missing); err != nil {
		return types.WrapErr(err)
	}
	return types.Bool(len(extra)+len(missing) == 0)
}

// A word includes the punctuation inside an id, a date, a time or a number.
var (
	getWordPattern = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?:-\p{Sc}?)?\.?(?:-?(?:\d+(?:[.,:/]\d+)*|[\p{Latin}_]+))+`)
	})
	getNumberPattern = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^(-?)\p{Sc}?((?:\d+|\d{1,3}(?:,\d{3})+)(?:\.\d+)?|\.\d+)$`)
	})
)

// ExtractNumbers returns the standalone numbers in text: 25 is in "$25.00" but not in "250", "-25", "A-25" or "1.25". Commas
// may group thousands.
func ExtractNumbers(text string) []any {
	numbers := []any{}
	for _, word := range getWordPattern().FindAllString(strings.ReplaceAll(text, "−", "-"), -1) {
		if m := getNumberPattern().FindStringSubmatch(word); m != nil {
			numbers = append(numbers, ParseNumber(m[1]+strings.ReplaceAll(m[2], ",", "")))
		}
	}
	return numbers
}

// A presence test on a string or a number is an error; otherwise has(c.args.force) would be false for arguments that
// were sent as text. That CEL option also rejects null, which has no members, so null is converted to {}.

const nullAsEmpty = "@nullAsEmpty" // not a valid identifier

func declarePresenceOptions() []cel.EnvOption {
	same := cel.TypeParamType("T")
	empty := types.NewStringInterfaceMap(types.DefaultTypeAdapter, nil)
	return []cel.EnvOption{
		cel.EnableErrorOnBadPresenceTest(true),
		cel.Function(nullAsEmpty, cel.Overload(nullAsEmpty, []*cel.Type{same}, same, cel.UnaryBinding(func(value ref.Val) ref.Val {
			if optional, ok := value.(*types.Optional); ok && optional.HasValue() && optional.GetValue() == types.NullValue {
				return types.OptionalNone
			} else if value == types.NullValue {
				return empty
			}
			return value
		}))),
	}
}

func allowNull(parsed *ast.AST) {
	factory, id := ast.NewExprFactory(), ast.MaxID(parsed)
	wrapOperand := func(x ast.Expr) ast.Expr {
		id++
		return factory.NewCall(id, nullAsEmpty, x)
	}
	ast.PostOrderVisit(parsed.Expr(), ast.NewExprVisitor(func(e ast.Expr) {
		if s := e.AsSelect(); s.IsTestOnly() {
			e.SetKindCase(factory.NewPresenceTest(e.ID(), wrapOperand(s.Operand()), s.FieldName()))
		} else if c := e.AsCall(); c.FunctionName() == operators.OptSelect || c.FunctionName() == operators.OptIndex {
			e.SetKindCase(factory.NewCall(e.ID(), c.FunctionName(), wrapOperand(c.Args()[0]), c.Args()[1]))
		}
	}))
}

var quoteReplacer = strings.NewReplacer(
	"‘", "'", "’", "'", "‚", "'", "‛", "'", "ʼ", "'", "＇", "'", "‹", "'", "›", "'",
	"“", `"`, "”", `"`, "„", `"`, "‟", `"`, "＂", `"`, "«", `"`, "»", `"`,
)

// NormalizeQuotes replaces typographic apostrophes and quotation marks in text with straight ones.
func NormalizeQuotes(text string) string { return quoteReplacer.Replace(text) }

const normalizeQuotesFunction = "@normalizeQuotes" // no expression can spell it

func declareNormalizeQuotes() cel.EnvOption {
	return cel.Function(normalizeQuotesFunction, cel.Overload(normalizeQuotesFunction, []*cel.Type{cel.StringType}, cel.StringType,
		cel.UnaryBinding(func(text ref.Val) ref.Val { return types.String(NormalizeQuotes(string(text.(types.String)))) })))
}

// allowTypographicQuotes makes each search in the reply, such as reply.lowerAscii().contains(x), also
// search it with straight quotes. A search for a typographic quote still finds only that character.
func allowTypographicQuotes(parsed *ast.AST) {
	searches := []string{overloads.Contains, overloads.StartsWith, overloads.EndsWith, overloads.Matches}
	factory, lastID := ast.NewExprFactory(), ast.MaxID(parsed)
	allocateID := func(int64) int64 { lastID++; return lastID }
	// Searches inside a search's argument are left alone, so that the expression at most doubles in size.
	var rewrite func(node ast.NavigableExpr)
	rewrite = func(node ast.NavigableExpr) {
		call := node.AsCall()
		if !slices.Contains(searches, call.FunctionName()) || !call.IsMemberFunction() || !isReplyText(call.Target()) {
			for _, child := range node.Children() {
				rewrite(child)
			}
			return
		}
		normalized := factory.CopyExpr(factory.NewMemberCall(0, call.FunctionName(), factory.NewCall(0, normalizeQuotesFunction, call.Target()), call.Args()...))
		normalized.RenumberIDs(allocateID)
		original := factory.NewMemberCall(allocateID(0), call.FunctionName(), call.Target(), call.Args()...)
		if position, ok := parsed.SourceInfo().GetOffsetRange(node.ID()); ok {
			parsed.SourceInfo().SetOffsetRange(original.ID(), position)
		}
		node.SetKindCase(factory.NewCall(node.ID(), operators.LogicalOr, original, normalized))
	}
	rewrite(ast.NavigateAST(parsed))
}

// isReplyText reports whether node is the variable reply, or a chain of methods on it.
func isReplyText(node ast.Expr) bool {
	for node.AsCall().IsMemberFunction() {
		node = node.AsCall().Target()
	}
	return node.AsIdent() == "reply"
}
