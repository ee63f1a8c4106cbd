package rule

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/decls"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
)

// Cell is the source text of a table cell that was read as a number or a bool.
type Cell struct {
	// Key is "input" or "expected". Field is the member of that value, or empty for the whole value.
	Key, Field string
	Text       string
}

// Aliases of the variable task, which no expression can spell.
const (
	// taskAsText has the source text of each table cell.
	taskAsText = "@taskAsText"
	// taskAsResult is taskAsText where [Input.CellsAsText] is set, and otherwise task.
	taskAsResult = "@taskAsResult"
)

// applyCellTexts replaces each number or bool that came from one of cells with its source text, in
// the value that [buildTaskValue] returned.
func applyCellTexts(task map[string]any, cells []Cell) map[string]any {
	for _, cell := range cells {
		if cell.Field == "" {
			task[cell.Key] = cell.Text
		} else if object, ok := task[cell.Key].(map[string]any); ok {
			object[cell.Field] = cell.Text
		}
	}
	return task
}

// IsJSONNumber reports whether text is a number in JSON syntax.
func IsJSONNumber(text string) bool {
	return text != "" && (text[0] == '-' || text[0] >= '0' && text[0] <= '9') && json.Valid([]byte(text))
}

// mergeSourceDigits returns typed with each number replaced by the [json.Number] of the string at the
// same position in texts, so that the cell 1.10 is encoded as 1.10. It modifies typed.
func mergeSourceDigits(typed, texts any) any {
	switch value := typed.(type) {
	case int64, float64:
		// In a column with decimal commas, the text 1.250 is the number 1250.
		if text, ok := texts.(string); ok && IsJSONNumber(text) && ParseNumber(text) == value {
			return json.Number(text)
		}
	case []any:
		if list, ok := texts.([]any); ok && len(list) == len(value) {
			for i := range value {
				value[i] = mergeSourceDigits(value[i], list[i])
			}
		}
	case map[string]any:
		object, _ := texts.(map[string]any)
		for key := range value {
			value[key] = mergeSourceDigits(value[key], object[key])
		}
	}
	return typed
}

// EncodeInput returns the task's input as JSON in which the number of a table cell has its source digits.
func (t *Task) EncodeInput() json.RawMessage { return t.encodeWithSourceDigits("input", t.Input) }

// EncodeExpected is [Task.EncodeInput] for the expected value.
func (t *Task) EncodeExpected() json.RawMessage {
	return t.encodeWithSourceDigits("expected", t.Expected)
}

func (t *Task) encodeWithSourceDigits(key string, data json.RawMessage) json.RawMessage {
	if !slices.ContainsFunc(t.Cells, func(cell Cell) bool { return cell.Key == key }) {
		return data
	}
	encodeCell := func(value json.RawMessage, text string) json.RawMessage {
		if IsJSONNumber(text) && ParseNumber(text) == ParseNumber(string(value)) {
			return json.RawMessage(text)
		}
		return value
	}
	var members map[string]json.RawMessage
	isObject := json.Unmarshal(data, &members) == nil && members != nil
	for _, cell := range t.Cells {
		switch {
		case cell.Key != key:
		case cell.Field == "":
			return encodeCell(data, cell.Text)
		case isObject:
			members[cell.Field] = encodeCell(members[cell.Field], cell.Text)
		}
	}
	if encoded, err := json.Marshal(members); isObject && err == nil {
		return encoded
	}
	return data
}

// cellRewriter makes a checked expression read a table cell's source text wherever its position
// requires text, by replacing the variable task with one of its aliases there.
type cellRewriter struct {
	checked *ast.AST
	lastID  int64
	// returnsTask is set if the expression's result may be a part of task.
	returnsTask bool
}

// localVariables maps each variable of an enclosing macro to its value, if cel.bind set it to a path in task.
type localVariables map[string]ast.Expr

var getFunctionDeclarations = sync.OnceValue(func() map[string]*decls.FunctionDecl {
	env, _ := getBaseEnv() // Compile has returned its error before any rewrite
	return env.Functions()
})

// rewriteCellReferences modifies checked, and reports whether its result may be a part of task.
func rewriteCellReferences(checked *ast.AST) (returnsTask bool) {
	rewriter := &cellRewriter{checked: checked, lastID: ast.MaxID(checked)}
	rewriter.rewriteNode(checked.Expr(), taskAsResult, nil)
	return rewriter.returnsTask
}

// rewriteNode makes node's value come from alias, or from task itself if alias is empty.
func (r *cellRewriter) rewriteNode(node ast.Expr, alias string, locals localVariables) {
	switch node.Kind() {
	case ast.IdentKind:
		r.rewriteIdentifier(node, alias, locals)
	case ast.SelectKind:
		r.rewriteNode(node.AsSelect().Operand(), alias, locals)
	case ast.ListKind:
		for _, element := range node.AsList().Elements() {
			r.rewriteNode(element, alias, locals)
		}
	case ast.MapKind:
		for _, entry := range node.AsMap().Entries() {
			r.rewriteNode(entry.AsMapEntry().Key(), "", locals)
			r.rewriteNode(entry.AsMapEntry().Value(), alias, locals)
		}
	case ast.CallKind:
		operands := node.AsCall().Args()
		if node.AsCall().FunctionName() == "toJSON" && isTaskPath(operands[0], locals) {
			node.SetKindCase(ast.NewExprFactory().NewCall(node.ID(), toJSONWithCells, operands[0], r.copyPath(operands[0], taskAsText)))
			r.checked.SetReference(node.ID(), ast.NewFunctionReference(toJSONWithCells))
			return
		}
		if node.AsCall().IsMemberFunction() {
			operands = slices.Concat([]ast.Expr{node.AsCall().Target()}, operands)
		}
		for index, operand := range operands {
			r.rewriteNode(operand, r.selectAlias(node, operands, index, alias), locals)
		}
	case ast.ComprehensionKind:
		loop := node.AsComprehension()
		inner := localVariables{}
		maps.Copy(inner, locals)
		inner[loop.IterVar()], inner[loop.IterVar2()], inner[loop.AccuVar()] = nil, nil, nil
		if isTaskPath(loop.AccuInit(), locals) {
			inner[loop.AccuVar()] = loop.AccuInit()
		}
		r.rewriteNode(loop.IterRange(), "", locals)
		r.rewriteNode(loop.AccuInit(), "", locals)
		r.rewriteNode(loop.LoopCondition(), "", inner)
		r.rewriteNode(loop.LoopStep(), "", inner)
		r.rewriteNode(loop.Result(), alias, inner)
	default:
	}
}

func (r *cellRewriter) rewriteIdentifier(node ast.Expr, alias string, locals localVariables) {
	factory := ast.NewExprFactory()
	switch path, isLocal := locals[node.AsIdent()]; {
	case alias == "":
	case path != nil:
		delete(r.checked.ReferenceMap(), node.ID())
		node.SetKindCase(r.copyPath(path, alias))
	case !isLocal && node.AsIdent() == "task":
		node.SetKindCase(factory.NewIdent(node.ID(), alias))
		r.checked.SetReference(node.ID(), ast.NewIdentReference(alias, nil))
		r.returnsTask = r.returnsTask || alias == taskAsResult
	}
}

// copyPath returns a copy of a path in task that reads alias instead.
func (r *cellRewriter) copyPath(path ast.Expr, alias string) ast.Expr {
	copied := ast.NewExprFactory().CopyExpr(path)
	copied.RenumberIDs(func(int64) int64 { r.lastID++; return r.lastID })
	r.rewriteNode(copied, alias, nil)
	return copied
}

// isTaskPath reports whether node only selects members of the variable task.
func isTaskPath(node ast.Expr, locals localVariables) bool {
	switch node.Kind() {
	case ast.IdentKind:
		_, isLocal := locals["task"]
		return node.AsIdent() == "task" && !isLocal
	case ast.SelectKind:
		return isTaskPath(node.AsSelect().Operand(), locals)
	default:
		call := node.AsCall()
		return call.FunctionName() == operators.Index && call.Args()[1].Kind() == ast.LiteralKind && isTaskPath(call.Args()[0], locals)
	}
}

// selectAlias returns the alias for operands[index] of call, whose own value comes from resultAlias.
func (r *cellRewriter) selectAlias(call ast.Expr, operands []ast.Expr, index int, resultAlias string) string {
	var isText, isResult bool
	switch call.AsCall().FunctionName() {
	case operators.Index, operators.OptIndex, operators.OptSelect, nullAsEmpty, overloads.TypeConvertDyn, "value":
		isResult = index == 0
	case operators.Conditional:
		isResult = index > 0
	case "or", "orValue":
		isResult = true
	case overloads.TypeConvertString, overloads.Size:
		isText = true
	case operators.Equals, operators.NotEquals, operators.In, operators.Add:
		isText = r.hasTextType(operands[1-index])
	case operators.Less, operators.LessEquals, operators.Greater, operators.GreaterEquals:
		// As text, the cell 10 would be less than '9'.
	case "format":
		format, _ := operands[0].AsLiteral().(types.String)
		isText = format != "" && strings.Count(string(format), "%") == strings.Count(string(format), "%s")
	default:
		isText = r.requiresText(call, index)
	}
	switch {
	case isText:
		return taskAsText
	case isResult:
		return resultAlias
	}
	return ""
}

// hasTextType reports whether node is text whatever the agent did. A member of a JSON value is not.
func (r *cellRewriter) hasTextType(node ast.Expr) bool {
	return isTextType(r.checked.GetType(node.ID())) || node.Kind() == ast.IdentKind && slices.Contains([]string{"text", "files"}, node.AsIdent())
}

func isTextType(t *cel.Type) bool {
	return t.Kind() == types.StringKind || t.Kind() == types.ListKind && t.Parameters()[0].Kind() == types.StringKind
}

// requiresText reports whether every overload that call can resolve to takes text as operand index.
func (r *cellRewriter) requiresText(call ast.Expr, index int) bool {
	candidates := r.checked.GetOverloadIDs(call.ID())
	return len(candidates) > 0 && !slices.ContainsFunc(getFunctionDeclarations()[call.AsCall().FunctionName()].OverloadDecls(), func(overload *decls.OverloadDecl) bool {
		return slices.Contains(candidates, overload.ID()) && !isTextType(overload.ArgTypes()[index])
	})
}
