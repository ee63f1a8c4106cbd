package trajectory

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/evigate/evigate/internal/problem"
)

// Mode specifies how the arguments of two calls of the same tool are compared.
type Mode string

// The modes. The zero value means [Exact] in [Options], and inherits that mode in a [Tool].
const (
	Exact  Mode = "exact"  // the same arguments with the same values
	Subset Mode = "subset" // every expected argument has its value; the call may have more
	Ignore Mode = "ignore" // only the tool name is compared
)

// Options specifies when an actual call matches an expected call. The zero value compares exactly.
type Options struct {
	Args  Mode            `yaml:"args,omitempty" json:"args,omitzero" jsonschema:"exact (the default), subset (a call may have more arguments) or ignore (the name is enough)."`
	Tools map[string]Tool `yaml:"tools,omitempty" json:"tools,omitzero" jsonschema:"Refinements for single tools, by name."`
}

// Tool refines the comparison for one tool. A path is an argument's name, with dots for nested
// objects; it passes through lists, so items.sku is the sku of every item.
type Tool struct {
	Args      Mode               `yaml:"args,omitempty" json:"args,omitzero" jsonschema:"Replaces args for this tool."`
	Ignore    []string           `yaml:"ignore,omitempty" json:"ignore,omitzero" jsonschema:"Paths that are not compared."`
	Unordered []string           `yaml:"unordered,omitempty" json:"unordered,omitzero" jsonschema:"Paths of lists whose order is free. Repeats still count."`
	Tolerance map[string]float64 `yaml:"tolerance,omitempty" json:"tolerance,omitzero" jsonschema:"The largest absolute difference allowed between numbers at or under a path."`
}

// Validate returns an error for the first invalid setting.
func (o Options) Validate() error {
	if err := o.Args.validate(); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(o.Tools)) {
		if err := o.Tools[name].validate(); err != nil {
			return problem.PrependPath(err, "tools", name)
		}
	}
	return nil
}

func (m Mode) validate() error {
	known := []string{string(Exact), string(Subset), string(Ignore)}
	if m == "" || slices.Contains(known, string(m)) {
		return nil
	}
	remedy := problem.SuggestName(string(m), known)
	if m == "superset" {
		remedy = `use "subset": the expected arguments are a subset of the call's`
	}
	return problem.PrependPath(problem.New(fmt.Sprintf("unknown way to compare arguments %q", m), remedy), "args")
}

func (t Tool) validate() error {
	if err := t.Args.validate(); err != nil {
		return err
	}
	for i, path := range t.Ignore {
		if err := validatePath(path); err != nil {
			return problem.PrependPath(err, "ignore", i)
		}
	}
	for i, path := range t.Unordered {
		if err := validatePath(path); err != nil {
			return problem.PrependPath(err, "unordered", i)
		}
	}
	for _, path := range slices.Sorted(maps.Keys(t.Tolerance)) {
		err := validatePath(path)
		if v := t.Tolerance[path]; !(v >= 0) || math.IsInf(v, 1) {
			err = problem.New(fmt.Sprintf("tolerance must be finite and non-negative, got %v", v), "specify the largest difference allowed, such as 0.01")
		}
		if err != nil {
			return problem.PrependPath(err, "tolerance", path)
		}
	}
	return nil
}

func validatePath(path string) error {
	if slices.Contains(strings.Split(path, "."), "") || strings.ContainsAny(path, "*[") {
		return problem.New(fmt.Sprintf("%q is not the path of an argument", path),
			"write names joined by dots, such as amount or items.sku; a path passes through lists by itself")
	}
	return nil
}

// pathRule contains the settings for one argument path and its children. A nil pathRule has none.
type pathRule struct {
	children          map[string]*pathRule
	ignore, unordered bool
	tolerance         *float64
}

func (r *pathRule) getChild(key string) *pathRule {
	if r == nil {
		return nil
	}
	return r.children[key]
}

// updateAtPath changes the rule at path. A path with dots may also be the name of one argument.
func (r *pathRule) updateAtPath(path string, change func(*pathRule)) {
	for _, keys := range [][]string{strings.Split(path, "."), {path}} {
		index := r
		for _, key := range keys {
			if index.children == nil {
				index.children = map[string]*pathRule{}
			}
			if index.children[key] == nil {
				index.children[key] = &pathRule{}
			}
			index = index.children[key]
		}
		change(index)
	}
}

func (t Tool) buildRules() *pathRule {
	root := &pathRule{}
	for _, path := range t.Ignore {
		root.updateAtPath(path, func(r *pathRule) { r.ignore = true })
	}
	for _, path := range t.Unordered {
		root.updateAtPath(path, func(r *pathRule) { r.unordered = true })
	}
	for path, tolerance := range t.Tolerance {
		root.updateAtPath(path, func(r *pathRule) { r.tolerance = &tolerance })
	}
	return root
}
