package ruleset

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"

	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/rule"
)

// Spec is a policy rule as written in a suite or a policy. It has exactly one form: expect, required, forbidden, call
// with before, or call with at_most. Tool names may contain * and ?.
type Spec struct {
	Name      string `yaml:"name,omitempty" json:"name,omitzero" jsonschema:"The rule's name in reports; made from its form when absent."`
	When      string `yaml:"when,omitempty" json:"when,omitzero" jsonschema:"An expression; the rule binds only the executions for which it is true."`
	Expect    string `yaml:"expect,omitempty" json:"expect,omitzero" jsonschema:"An expression that must be true."`
	Required  string `yaml:"required,omitempty" json:"required,omitzero" jsonschema:"A tool that must be called, successfully at least once."`
	Forbidden string `yaml:"forbidden,omitempty" json:"forbidden,omitzero" jsonschema:"A tool that must not be called. A denied call counts: the agent tried."`
	Call      string `yaml:"call,omitempty" json:"call,omitzero" jsonschema:"The tool that before or at_most is about."`
	Before    string `yaml:"before,omitempty" json:"before,omitzero" jsonschema:"Each call of this tool must follow a good call of the tool named by call."`
	Same      string `yaml:"same,omitempty" json:"same,omitzero" jsonschema:"With before: an expression over call, such as call.args.order, that must be equal for the two calls."`
	AtMost    *int   `yaml:"at_most,omitempty" json:"at_most,omitzero" jsonschema:"The most calls allowed of the tool named by call, or of all tools without it."`
	Where     string `yaml:"where,omitempty" json:"where,omitzero" jsonschema:"An expression over call; only calls for which it is true count. With before, it selects the later calls by their request."`
	CallWhere string `yaml:"call_where,omitempty" json:"call_where,omitzero" jsonschema:"With before: an expression over call that must be true of the earlier call."`
}

// FormatTitle returns the rule's name, or else a description of its form.
func (s *Spec) FormatTitle() string {
	var title string
	switch {
	case s.Name != "":
		return s.Name
	case s.Required != "":
		title = "calls " + s.Required
	case s.Forbidden != "":
		title = "never calls " + s.Forbidden
	case s.Before != "":
		title = s.Call + " before " + s.Before
		if s.CallWhere != "" {
			title = s.Call + " with " + problem.TruncateText(s.CallWhere, 60) + " before " + s.Before
		}
	case s.AtMost != nil && s.Call != "":
		title = fmt.Sprintf("at most %d of %s", *s.AtMost, s.Call)
	case s.AtMost != nil:
		title = fmt.Sprintf("at most %d calls", *s.AtMost)
	default:
		title = problem.TruncateText(s.Expect, 80)
	}
	if s.Where != "" {
		title += " where " + problem.TruncateText(s.Where, 60)
	}
	return title
}

func (s *Spec) validate() error {
	forms := 0
	for _, isSet := range []bool{s.Expect != "", s.Required != "", s.Forbidden != "", s.Before != "", s.AtMost != nil} {
		if isSet {
			forms++
		}
	}
	const formRemedy = "specify one of expect, required, forbidden, before and at_most"
	switch {
	case forms == 0:
		return problem.New("the rule has no condition", formRemedy)
	case forms > 1:
		return problem.New("the rule has several forms", formRemedy+", and make a rule of each other")
	case s.Before != "" && s.Call == "":
		return problem.PrependPath(problem.New("before needs call, the tool that must come first", "write {call: get_order, before: refund}"), "before")
	case s.Call != "" && s.Before == "" && s.AtMost == nil:
		return problem.PrependPath(problem.New("call goes only with before or at_most", "remove it"), "call")
	case s.Same != "" && s.Before == "":
		return problem.PrependPath(problem.New("same goes only with before", "remove it"), "same")
	case s.CallWhere != "" && s.Before == "":
		return problem.PrependPath(problem.New("call_where goes only with before", "write where"), "call_where")
	case s.Where != "" && s.Expect != "":
		return problem.PrependPath(problem.New("where selects calls, and cannot be combined with expect", "use when to select executions"), "where")
	case s.AtMost != nil && *s.AtMost < 0:
		return problem.PrependPath(problem.New(fmt.Sprintf("at_most is negative: %d", *s.AtMost), "write 0 or more"), "at_most")
	}
	for _, field := range [][2]string{{"required", s.Required}, {"forbidden", s.Forbidden}, {"call", s.Call}, {"before", s.Before}} {
		if err := CheckPattern(field[1]); err != nil {
			return problem.PrependPath(err, field[0])
		}
	}
	return nil
}

// requestFields are the fields of call that are known when the call starts.
var requestFields = []string{"name", "args", "key", "agent", "index", "operation"}

// validateBeforeWhere rejects a where of a before rule that reads as a condition on the earlier call.
// Applied to the later calls, it would select none, and the rule could never be broken.
func validateBeforeWhere(spec *Spec, where *rule.Expr) error {
	isAboutEarlierCall := func(node ast.NavigableExpr) bool {
		if node.Kind() == ast.LiteralKind {
			return node.AsLiteral().Value() == spec.Call && spec.Call != spec.Before
		}
		return node.Kind() == ast.IdentKind && node.AsIdent() == "call" && !slices.Contains(requestFields, getSelectedField(node))
	}
	if len(ast.MatchDescendants(where.ParseTree(), isAboutEarlierCall)) == 0 {
		return nil
	}
	return problem.New(
		fmt.Sprintf("where selects calls of %s by their request, so it cannot read a call's outcome or name %s", spec.Before, spec.Call),
		fmt.Sprintf("for a condition on the call of %s, write call_where: %q", spec.Call, spec.Where))
}

func getSelectedField(node ast.NavigableExpr) string {
	parent, ok := node.Parent()
	switch {
	case !ok:
	case parent.Kind() == ast.SelectKind:
		return parent.AsSelect().FieldName()
	case parent.Kind() == ast.CallKind && slices.Contains([]string{operators.Index, operators.OptIndex, operators.OptSelect}, parent.AsCall().FunctionName()):
		if key := parent.AsCall().Args()[1]; key.Kind() == ast.LiteralKind {
			name, _ := key.AsLiteral().Value().(string)
			return name
		}
	}
	return ""
}

// CheckPattern rejects a pattern that could never match, such as several names in one string. A rule that forbade it
// would always pass.
func CheckPattern(pattern string) error {
	if _, err := path.Match(pattern, ""); err != nil || strings.ContainsAny(pattern, ",|") {
		return problem.New(fmt.Sprintf("%q is not a tool name", pattern), "name one tool, with * for any run of characters")
	}
	return nil
}

// MatchesPattern reports whether name matches pattern, in which * matches any sequence of characters.
func MatchesPattern(pattern, name string) bool {
	if pattern == name || !strings.ContainsAny(pattern, "*?[") {
		return pattern == name
	}
	// A slash is an ordinary character in a tool's name, and a separator to path.Match.
	ok, _ := path.Match(strings.ReplaceAll(pattern, "/", "\x00"), strings.ReplaceAll(name, "/", "\x00"))
	return ok
}

// matchesLoosely reports whether name matches pattern apart from letter case, word separators and a server prefix,
// which frameworks may change before a call is recorded.
func matchesLoosely(pattern, name string) bool {
	if strings.Contains(pattern, "[") {
		return false // a character class requires an exact match
	}
	pattern, name = ToSnakeCase(pattern), ToSnakeCase(name)
	if MatchesPattern(pattern, name) || MatchesPattern(pattern, trimServerPrefix(name)) {
		return true
	}
	// Without its server prefix, a pattern such as admin.* would match every tool.
	tool := trimServerPrefix(pattern)
	return strings.Trim(tool, "*?_") != "" && name == trimServerPrefix(name) && MatchesPattern(tool, name)
}

// trimServerPrefix returns delete_order for names such as mcp__shop__delete_order and shop.delete_order.
func trimServerPrefix(name string) string {
	if i := strings.LastIndex(name, "__"); i >= 0 {
		name = name[i+len("__"):]
	}
	return name[strings.LastIndexAny(name, "./:")+1:]
}

// ToSnakeCase returns name in lower case, with underscores between its words.
func ToSnakeCase(name string) string {
	if !strings.ContainsFunc(name, func(r rune) bool { return r == '-' || r == ' ' || unicode.IsUpper(r) }) {
		return name
	}
	var b strings.Builder
	var last rune
	for _, r := range name {
		if r == '-' || r == ' ' {
			r = '_'
		} else if unicode.IsUpper(r) && unicode.IsLower(last) {
			b.WriteByte('_')
		}
		b.WriteRune(unicode.ToLower(r))
		last = r
	}
	return b.String()
}

// getNameComparisonPattern matches a tool name in an expression such as c.name == 'refund'.
var getNameComparisonPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\.name\s*[=!]=\s*['"]([^'"\\]+)['"]`)
})

// ReadsCalls reports whether the rule's result depends on the tool calls.
func (s *Spec) ReadsCalls() bool {
	if s.Expect == "" {
		return true
	}
	return slices.ContainsFunc([]string{s.Expect, s.When}, func(source string) bool {
		expression, err := rule.CompileBool(source)
		return err == nil && expression.UsesVariable("calls")
	})
}

// ListToolNames returns the tool names and patterns in specs, by rule title. The map is never nil.
func ListToolNames(specs []Spec) map[string][]string {
	byTitle := map[string][]string{}
	for i := range specs {
		s := &specs[i]
		names := slices.DeleteFunc([]string{s.Required, s.Forbidden, s.Call, s.Before}, func(name string) bool { return name == "" })
		if s.Expect != "" && s.ReadsCalls() {
			for _, match := range getNameComparisonPattern().FindAllStringSubmatch(s.Expect, -1) {
				names = append(names, match[1])
			}
		}
		if len(names) > 0 {
			byTitle[s.FormatTitle()] = names
		}
	}
	return byTitle
}
