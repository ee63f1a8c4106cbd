package config

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/evigate/evigate/internal/problem"
)

// Member is one key of a mapping, with its value.
type Member struct{ Key, Value *yaml.Node }

// ListMembers returns the members of a mapping in source order, followed by those merged by << keys.
func ListMembers(n *yaml.Node) ([]Member, error) {
	n = resolveAlias(n)
	if n.Kind != yaml.MappingNode {
		return nil, newTypeError(n, "keys and values, such as {key: value}")
	}
	members := make([]Member, 0, len(n.Content)/2)
	seen := make(map[string]*yaml.Node, len(n.Content)/2)
	var merged []*yaml.Node
	for i := 0; i+1 < len(n.Content); i += 2 {
		key, value := resolveAlias(n.Content[i]), resolveAlias(n.Content[i+1])
		switch first := seen[key.Value]; {
		case key.Kind != yaml.ScalarNode:
			return nil, newNodeError(key, "a key is "+describeNode(key), "put a value that starts with { or [ in quotes")
		case first != nil:
			return nil, newNodeError(key, fmt.Sprintf("key %q is also on line %d", problem.TruncateText(key.Value, 60), first.Line), "remove one of them")
		case key.ShortTag() != "!!merge":
			members, seen[key.Value] = append(members, Member{key, value}), key
		case value.Kind == yaml.SequenceNode:
			merged = append(merged, value.Content...)
		default:
			merged = append(merged, value)
		}
	}
	for _, source := range merged {
		sourceMembers, err := ListMembers(source)
		if err != nil {
			return nil, err
		}
		for _, m := range sourceMembers {
			if seen[m.Key.Value] == nil {
				members, seen[m.Key.Value] = append(members, m), m.Key
			}
		}
	}
	return members, nil
}

func resolveAlias(n *yaml.Node) *yaml.Node {
	for n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

func encodeJSON(n *yaml.Node) ([]byte, error) {
	v, err := convertNode(n, func(text string) any { return json.Number(text) })
	if err != nil {
		return nil, err
	}
	var b bytes.Buffer
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	err = encoder.Encode(v)
	return bytes.TrimSpace(b.Bytes()), err
}

// decodeAny returns nil, bool, int64, float64, string, []any or map[string]any.
func decodeAny(n *yaml.Node) (any, error) {
	return convertNode(n, func(text string) any {
		if i, err := strconv.ParseInt(text, 10, 64); err == nil {
			return i
		}
		x, _ := strconv.ParseFloat(text, 64) // the YAML parser has validated the number
		return x
	})
}

// convertNode converts n to a JSON value. A scalar that is a number or a date only in YAML, such as 007, 0x1F
// or 2026-01-02, remains a string.
func convertNode(n *yaml.Node, number func(string) any) (any, error) {
	n = resolveAlias(n)
	switch n.Kind {
	case yaml.SequenceNode:
		list := make([]any, len(n.Content))
		for i, item := range n.Content {
			var err error
			list[i], err = convertNode(item, number)
			if err != nil {
				return nil, problem.PrependPath(err, i)
			}
		}
		return list, nil
	case yaml.MappingNode:
		members, err := ListMembers(n)
		if err != nil {
			return nil, err
		}
		object := make(map[string]any, len(members))
		for _, m := range members {
			object[m.Key.Value], err = convertNode(m.Value, number)
			if err != nil {
				return nil, problem.PrependPath(err, m.Key.Value)
			}
		}
		return object, nil
	}
	switch n.ShortTag() {
	case "!!null":
		return nil, nil
	case "!!bool":
		return strings.EqualFold(n.Value, "true"), nil
	case "!!int", "!!float":
		text := n.Value
		if strings.HasPrefix(text, ".") {
			text = "0" + text
		}
		if json.Valid([]byte(text)) {
			return number(text), nil
		}
	}
	return n.Value, nil
}
