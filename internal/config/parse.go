package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/evigate/evigate/internal/problem"
)

const noBreakSpace = "\u00a0"

// parseDocument returns the root of the single YAML document in data.
func parseDocument(data []byte) (root *yaml.Node, err error) {
	const sizeRemedy = "store tasks in a JSON Lines file, and large inputs in their workspaces"
	if len(data) > MaxBytes {
		return nil, problem.New(fmt.Sprintf("the file is over the limit of %d MiB", MaxBytes>>20), sizeRemedy)
	}
	// Each value needs one of these delimiters, so their count bounds the value count before parsing.
	delimiterCount := 0
	for _, delimiter := range []string{",", ":", "- ", "-\n", "-\r", "?", "[", "{"} {
		delimiterCount += bytes.Count(data, []byte(delimiter))
	}
	if delimiterCount > MaxValues {
		return nil, problem.New(fmt.Sprintf("the file has more than %d of the commas, colons, dashes and brackets that delimit values", MaxValues), sizeRemedy)
	}
	loader, err := yaml.NewLoader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	for {
		var doc yaml.Node
		switch err := loader.Load(&doc); {
		case errors.Is(err, io.EOF):
			root = cmp.Or(root, &yaml.Node{Kind: yaml.MappingNode})
			return root, validateNode(root, nil, 0, new(maxAliasBytes))
		case err != nil:
			return nil, newSyntaxError(err, data)
		case len(doc.Content) == 0 || isNull(doc.Content[0]):
		case root != nil:
			return nil, newNodeError(doc.Content[0], "a second YAML document starts here", "remove the --- line above it")
		default:
			root = doc.Content[0]
		}
	}
}

func newSyntaxError(err error, data []byte) error {
	e, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return err
	}
	cause := "this is not valid YAML: " + e.Message
	if e.ContextMsg != "" && e.ContextMark.Line > 0 && e.ContextMark.Line != e.Mark.Line {
		cause += fmt.Sprintf(" (%s from line %d)", e.ContextMsg, e.ContextMark.Line)
	}
	// The parser may detect an error only on the following line.
	lines := strings.SplitN(string(data), "\n", e.Mark.Line+1)
	nearbyLines := "\n" + strings.Join(lines[min(max(e.Mark.Line-2, 0), len(lines)):min(e.Mark.Line, len(lines))], "\n")
	remedy := `align the keys of one level, and quote a value that contains ": " or starts with one of ! & * { [ " '`
	switch {
	case strings.Contains(nearbyLines, "\n```"):
		remedy = problem.FenceRemedy
	case strings.Contains(nearbyLines, noBreakSpace):
		remedy = problem.SpaceRemedy
	case strings.Contains(strings.ReplaceAll(nearbyLines, " ", ""), "\n\t"):
		remedy = "indent with spaces, not tabs"
	case strings.Contains(e.Message, "UTF-8"):
		remedy = "save the file as UTF-8"
	}
	return &problem.Error{Line: e.Mark.Line, Column: e.Mark.Column, Cause: cause, Remedy: remedy}
}

// validateNode rejects deep nesting, cycles, excessive alias expansion and ambiguous syntax, so that later
// traversals need no checks. alias is the outermost alias through which n was reached.
func validateNode(n, alias *yaml.Node, depth int, budget *int) error {
	if depth > MaxDepth {
		return newNodeError(n, fmt.Sprintf("values are nested deeper than %d, or an alias contains itself", MaxDepth), "flatten them")
	}
	if alias != nil {
		*budget -= 16 + len(n.Value)
		if *budget < 0 {
			return newNodeError(alias, fmt.Sprintf("aliases expand to more than %d MiB", maxAliasBytes>>20), "use fewer aliases within aliases")
		}
	}
	if n.Kind == yaml.AliasNode {
		return validateNode(n.Alias, cmp.Or(alias, n), depth+1, budget)
	}
	for _, child := range n.Content {
		if err := validateNode(child, alias, depth+1, budget); err != nil {
			return err
		}
	}
	return checkAmbiguousSyntax(n)
}

// checkAmbiguousSyntax rejects valid YAML that is probably unintended. Type checking would not detect it in an
// untyped value, such as a task's input.
func checkAmbiguousSyntax(n *yaml.Node) error {
	if n.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(n.ShortTag(), "!!") {
		return newNodeError(n, "YAML reads a value that starts with ! as a tag", "put the whole value in quotes")
	}
	for i := 0; n.Kind == yaml.MappingNode && i+1 < len(n.Content); i += 2 {
		switch key, value := n.Content[i], n.Content[i+1]; {
		case key.Kind != yaml.ScalarNode:
		case key.Style == 0 && strings.HasPrefix(key.Value, noBreakSpace):
			return newNodeError(key, "the line is indented with something other than spaces", problem.SpaceRemedy)
		case n.Style&yaml.FlowStyle != 0 && isNull(value) && value.Value == "": // {amount: 24,5} and {order:7}
			return newNodeError(key, fmt.Sprintf("YAML reads %q as a key with no value", problem.TruncateText(key.Value, 60)),
				"put a space after each colon, write numbers as 1250.5, and quote text that contains a comma")
		}
	}
	return nil
}
