// Package schema generates the JSON Schemas of suites, policies and other YAML settings, for editors.
package schema

import (
	"encoding"
	"encoding/json"
	"fmt"
	"path"
	"reflect"
	"slices"

	"github.com/google/jsonschema-go/jsonschema"
	"go.yaml.in/yaml/v4"

	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/config"
	"github.com/evigate/evigate/internal/llm"
	"github.com/evigate/evigate/internal/suite"
	"github.com/evigate/evigate/internal/suite/price"
	"github.com/evigate/evigate/trajectory"
)

// GenerateSuite returns the JSON Schema of a suite, for editors. [suite.Load] validates more than a schema can.
func GenerateSuite() ([]byte, error) {
	return generateDocument[suite.Suite]("An evigate suite", nil, "tasks", "variants")
}

// GeneratePolicy returns the JSON Schema of a policy: the keys of a suite that [suite.LoadPolicy] uses.
func GeneratePolicy() ([]byte, error) {
	keys, _ := config.ListFields(reflect.TypeFor[gate.Policy]())
	return generateDocument[suite.Suite]("An evigate policy", append(keys, "name", "description", "rules", "claim"))
}

// Generate returns the JSON Schema of a YAML file that decodes to T, which may contain a suite's types.
func Generate[T any](title string) ([]byte, error) { return generateDocument[T](title, nil) }

// generateDocument describes T with only keys, or with all if keys is nil. It writes draft 7, which every editor
// supports.
func generateDocument[T any](title string, keys []string, required ...string) ([]byte, error) {
	defs := definitions{}
	root := defs.describeStruct(reflect.TypeFor[T](), keys)
	root.Schema, root.Title = "http://json-schema.org/draft-07/schema#", title
	root.Required, root.Definitions = required, defs
	return json.MarshalIndent(root, "", "  ")
}

// definitions contains the schemas of named types, keyed by PACKAGE.TYPE.
type definitions map[string]*jsonschema.Schema

// describeType returns the schema of the YAML that [config.DecodeNode] accepts for t.
func (d definitions) describeType(t reflect.Type) *jsonschema.Schema {
	if s := d.describeCustomType(t); s != nil {
		return s
	}
	if p := reflect.PointerTo(t); p.Implements(reflect.TypeFor[yaml.Unmarshaler]()) || p.Implements(reflect.TypeFor[encoding.TextUnmarshaler]()) {
		panic(fmt.Sprintf("schema: %v has a custom decoder, so describeCustomType must describe it", t))
	}
	switch t.Kind() {
	case reflect.Pointer:
		return d.describeType(t.Elem())
	case reflect.Struct:
		return d.referenceStruct(t)
	case reflect.Map:
		return &jsonschema.Schema{Types: []string{"object", "null"}, AdditionalProperties: d.describeType(t.Elem())}
	case reflect.Slice:
		return newList(d.describeType(t.Elem()))
	case reflect.String:
		return newScalar()
	case reflect.Bool:
		return &jsonschema.Schema{Type: "boolean"}
	case reflect.Float64:
		return &jsonschema.Schema{Type: "number"}
	default:
		return &jsonschema.Schema{Type: "integer"}
	}
}

// describeCustomType describes the types that have a short form or a closed set of values, and returns nil for
// others.
func (d definitions) describeCustomType(t reflect.Type) *jsonschema.Schema {
	switch t {
	case reflect.TypeFor[json.RawMessage](), reflect.TypeFor[any]():
		return &jsonschema.Schema{}
	case reflect.TypeFor[config.Duration]():
		return newAnyOf(
			&jsonschema.Schema{Type: "string", Pattern: `^ *(0|([0-9.]+ *[A-Za-zµ]+ *)+)$`, Examples: []any{"30s", "5m"}},
			&jsonschema.Schema{Const: new(any(0))})
	case reflect.TypeFor[config.Command](), reflect.TypeFor[suite.ModelNames]():
		return newAnyOf(newScalar(), newList(newScalar()))
	case reflect.TypeFor[suite.Commands]():
		return newAnyOf(newScalar(), newList(newScalar()), newList(newAnyOf(newScalar(), newList(newScalar()))))
	case reflect.TypeFor[suite.Tags]():
		value := newAnyOf(newScalar(), &jsonschema.Schema{Type: "null"})
		return newAnyOf(newScalar(), newList(newScalar()), &jsonschema.Schema{Type: "object", AdditionalProperties: value})
	case reflect.TypeFor[suite.Tasks]():
		return newAnyOf(&jsonschema.Schema{Type: "string"}, newList(d.referenceStruct(reflect.TypeFor[suite.Task]())))
	case reflect.TypeFor[suite.Question](), reflect.TypeFor[suite.Judge](), reflect.TypeFor[suite.Criterion](), reflect.TypeFor[price.Spec](),
		reflect.TypeFor[suite.JUnit]():
		return newAnyOf(&jsonschema.Schema{Type: "string"}, d.referenceStruct(t))
	case reflect.TypeFor[suite.Sandbox]():
		return newAnyOf(&jsonschema.Schema{Enum: listEnumValues("suite.Sandbox.mode")}, d.referenceStruct(t))
	case reflect.TypeFor[trajectory.Mode]():
		return &jsonschema.Schema{Enum: []any{trajectory.Exact, trajectory.Subset, trajectory.Ignore}}
	case reflect.TypeFor[map[string]gate.Threshold]():
		return d.describeMetricMap(t.Elem(), "partial_progress") // which cannot be gated
	case reflect.TypeFor[map[string]gate.Metric]():
		return d.describeMetricMap(t.Elem())
	}
	return nil
}

// describeMetricMap suggests the built-in ids as keys. Any other key may be a slice or a custom metric.
func (d definitions) describeMetricMap(value reflect.Type, except ...string) *jsonschema.Schema {
	s := &jsonschema.Schema{Types: []string{"object", "null"}, Properties: map[string]*jsonschema.Schema{}, AdditionalProperties: d.referenceStruct(value)}
	for _, m := range catalog.ListDefinitions() {
		if !slices.Contains(except, m.ID) {
			s.Properties[m.ID] = addDescription(d.referenceStruct(value), m.Question)
			s.PropertyOrder = append(s.PropertyOrder, m.ID)
		}
	}
	return s
}

func formatTypeName(t reflect.Type) string { return path.Base(t.PkgPath()) + "." + t.Name() }

func (d definitions) referenceStruct(t reflect.Type) *jsonschema.Schema {
	name := formatTypeName(t)
	if d[name] == nil {
		d[name] = d.describeStruct(t, nil)
	}
	return &jsonschema.Schema{Ref: "#/definitions/" + name}
}

// describeStruct describes t with only the keys in only, or with all if that is nil.
func (d definitions) describeStruct(t reflect.Type, only []string) *jsonschema.Schema {
	s := &jsonschema.Schema{
		Type:                 "object",
		Properties:           map[string]*jsonschema.Schema{},
		PatternProperties:    map[string]*jsonschema.Schema{"^x-": {}},
		AdditionalProperties: &jsonschema.Schema{Not: &jsonschema.Schema{}},
	}
	keys, fields := config.ListFields(t)
	for i, key := range keys {
		if only != nil && !slices.Contains(only, key) {
			continue
		}
		f, owner := fields[i], t
		if inline := f.Index[:len(f.Index)-1]; len(inline) > 0 {
			owner = t.FieldByIndex(inline).Type
		}
		value := d.describeType(f.Type)
		if words := listEnumValues(formatTypeName(owner) + "." + key); words != nil {
			value = &jsonschema.Schema{Enum: words}
		}
		if words := listExampleValues(formatTypeName(owner) + "." + key); words != nil {
			value.Examples = words
		}
		s.Properties[key] = addDescription(value, f.Tag.Get("jsonschema"))
		s.PropertyOrder = append(s.PropertyOrder, key)
	}
	return s
}

func listEnumValues(key string) []any {
	return map[string][]any{
		"suite.Suite.rerun":         {suite.RerunAuto, suite.RerunRejected, suite.RerunSafe, suite.RerunNever},
		"suite.Sandbox.mode":        {suite.SandboxProtect, suite.SandboxStrict, suite.SandboxOff},
		"suite.Limits.when_hit":     {suite.HitFails, suite.HitGraded},
		"suite.Source.scope":        {"workspace", "keyed", "shared", "record"},
		"suite.Asking.combine":      {"all", "majority"},
		"llm.Config.api":            {llm.OpenAI, llm.Anthropic},
		"gate.Policy.waits":         {"expected"},
		"gate.Threshold.on":         {"interval", "value"},
		"gate.Description.decision": {"ship", "roll_back", "investigate"},
		"gate.Formula.unit":         {"task", "trial", "turn", "tool_call", "conversation"},
		"gate.Formula.retries":      {"new", "same"},
		"gate.Formula.aggregation":  {"mean", "ratio", "pass_hat_k", "pass_at_k", "at_least", "count", "per_unit"},
		"gate.Formula.too_few":      {"list", "fail"},
		"gate.Formula.better":       {catalog.Higher, catalog.Lower},
	}[key]
}

func listExampleValues(key string) []any {
	return map[string][]any{
		"suite.Suite.claim":    {suite.ClaimExitCode, suite.ClaimEvents},
		"suite.Variant.claim":  {suite.ClaimExitCode, suite.ClaimEvents},
		"suite.Variant.method": {"POST", "PUT", "PATCH"},
		"suite.Tool.deny":      {true},
	}[key]
}

// addDescription sets the description of s. It wraps a $ref, because draft 7 ignores its siblings.
func addDescription(s *jsonschema.Schema, description string) *jsonschema.Schema {
	if s.Ref != "" {
		s = &jsonschema.Schema{AllOf: []*jsonschema.Schema{s}}
	}
	s.Description = description
	return s
}

// newScalar describes a string field, which accepts a YAML number or boolean as its source text. A boolean is
// permitted by negation, because editors would otherwise suggest true and false for every name and path.
func newScalar() *jsonschema.Schema {
	return newAnyOf(&jsonschema.Schema{Types: []string{"string", "number"}},
		&jsonschema.Schema{Not: &jsonschema.Schema{Types: []string{"string", "number", "object", "array", "null"}}})
}

func newList(item *jsonschema.Schema) *jsonschema.Schema {
	return &jsonschema.Schema{Types: []string{"array", "null"}, Items: item}
}

func newAnyOf(forms ...*jsonschema.Schema) *jsonschema.Schema {
	return &jsonschema.Schema{AnyOf: forms}
}
