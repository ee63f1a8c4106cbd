package rule

import (
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/evigate/evigate/internal/problem"
)

// Template is text with expressions in double braces, as in "orders/{{ task.input.order }}".
type Template struct {
	texts []string // one more than exprs: the text before, between and after them
	exprs []*Expr
}

// CompileTemplate compiles each expression in source as [Compile] does.
func CompileTemplate(source string, extra ...string) (*Template, error) {
	t := &Template{}
	for rest := source; ; {
		text, inside, found := strings.Cut(rest, "{{")
		t.texts = append(t.texts, text)
		if !found {
			return t, nil
		}
		end := findClosingBraces(inside)
		if end < 0 {
			return nil, problem.New(fmt.Sprintf("{{ is not closed in %q", problem.TruncateText(source, 120)), `close it with }}, or write {{ "{{" }} for the braces themselves`)
		}
		e, err := Compile(strings.TrimSpace(inside[:end]), extra...)
		if err != nil {
			return nil, err
		}
		t.exprs = append(t.exprs, e)
		rest = inside[end+2:]
	}
}

// findClosingBraces returns the index of the }} that ends the expression in s, or -1. It skips strings and nested
// braces.
func findClosingBraces(s string) int {
	var quote byte
	depth := 0
	for i := 0; i < len(s); i++ {
		switch c := s[i]; {
		case quote != 0 && c == '\\':
			i++
		case quote != 0:
			if c == quote {
				quote = 0
			}
		case c == '"' || c == '\'':
			quote = c
		case c == '{':
			depth++
		case c == '}' && depth > 0:
			depth--
		case strings.HasPrefix(s[i:], "}}"):
			return i
		}
	}
	return -1
}

// UsesVariable reports whether any of the template's expressions reads one of the named variables.
func (t *Template) UsesVariable(names ...string) bool {
	return slices.ContainsFunc(t.exprs, func(e *Expr) bool { return e.UsesVariable(names...) })
}

// MapText returns the template with f applied to the text around its expressions.
func (t *Template) MapText(f func(string) (string, error)) (*Template, error) {
	mapped := &Template{texts: make([]string, len(t.texts)), exprs: t.exprs}
	for i, text := range t.texts {
		var err error
		mapped.texts[i], err = f(text)
		if err != nil {
			return nil, err
		}
	}
	return mapped, nil
}

// Render evaluates the template for in. If escape is not nil, it is applied to each value.
func (t *Template) Render(in Input, escape func(string) string) (string, error) {
	if len(t.exprs) == 0 {
		return t.texts[0], nil
	}
	var b strings.Builder
	for i, e := range t.exprs {
		value, err := e.EvaluateText(in)
		if err != nil {
			return "", e.WrapError(err)
		}
		if escape != nil {
			value = escape(value)
		}
		b.WriteString(t.texts[i])
		b.WriteString(value)
	}
	b.WriteString(t.texts[len(t.exprs)])
	return b.String(), nil
}

// EscapeURL escapes value for any position in a URL's path or query.
func EscapeURL(value string) string { return strings.ReplaceAll(url.QueryEscape(value), "+", "%20") }

// EvaluateTemplates evaluates each [Template] in the JSON value. A template that is a single {{ expression }} has that
// expression's type.
func EvaluateTemplates(value any, in Input) (any, error) {
	return MapLeaves(value, "", func(_ string, t *Template) (any, error) {
		if len(t.exprs) != 1 || t.texts[0]+t.texts[1] != "" {
			return t.Render(in, nil)
		}
		value, err := t.exprs[0].EvaluateValue(in)
		return value, t.exprs[0].WrapError(err)
	})
}

// EvaluateTemplatesToJSON is [EvaluateTemplates] encoded as JSON, in which the number of a table cell has its source digits.
func EvaluateTemplatesToJSON(value any, in Input) ([]byte, error) {
	typed, err := EvaluateTemplates(value, in)
	if err != nil {
		return nil, err
	}
	if in.Task != nil && len(in.Task.Cells) > 0 {
		in.CellsAsText = true
		texts, err := EvaluateTemplates(value, in)
		if err != nil {
			return nil, err
		}
		typed = mergeSourceDigits(typed, texts)
	}
	return json.Marshal(typed)
}

// MapLeaves copies a JSON value, with each leaf of type T replaced. name is the key of the enclosing member.
func MapLeaves[T any](value any, name string, replace func(name string, leaf T) (any, error)) (_ any, err error) {
	switch v := value.(type) {
	case T:
		return replace(name, v)
	case []any:
		list := make([]any, len(v))
		for i := range v {
			list[i], err = MapLeaves(v[i], name, replace)
			if err != nil {
				return nil, problem.PrependPath(err, i)
			}
		}
		return list, nil
	case map[string]any:
		object := make(map[string]any, len(v))
		for key := range v {
			object[key], err = MapLeaves(v[key], key, replace)
			if err != nil {
				return nil, problem.PrependPath(err, key)
			}
		}
		return object, nil
	}
	return value, nil
}
