package ledgercodec

import (
	"encoding/json"
	"reflect"
	"slices"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/evigate/evigate/evidence"
)

// GenerateJSONSchema returns the JSON Schema of one ledger line, generated from the types of package evidence.
// The reader also checks what a schema cannot, such as an outcome against its checks.
func GenerateJSONSchema() ([]byte, error) {
	options := &jsonschema.ForOptions{TypeSchemas: map[reflect.Type]*jsonschema.Schema{
		reflect.TypeFor[json.RawMessage](): {},
	}}
	registerEnum(options, []evidence.Kind{evidence.KindStart})
	registerEnum(options, evidence.State("").Values())
	registerEnum(options, evidence.Status("").Values())
	registerEnum(options, evidence.Claim("").Values())
	registerEnum(options, evidence.ClaimSource("").Values())
	registerEnum(options, evidence.CallResult("").Values())
	registerEnum(options, evidence.Effect("").Values())
	registerEnum(options, evidence.CostSource("").Values())
	record, err := jsonschema.For[evidence.Record](options)
	if err != nil {
		return nil, err
	}
	run, err := jsonschema.For[evidence.Run](options)
	if err != nil {
		return nil, err
	}
	relaxSchema(record)
	relaxSchema(run)

	fields := record.Properties
	record.Required = []string{"task"}
	fields["task"].Types, fields["task"].MinLength = []string{"string", "number"}, new(1)
	for _, id := range []*jsonschema.Schema{fields["run"], fields["variant"], fields["quality"].Items.Properties["version"], run.Properties["run"]} {
		id.Types = append(id.Types, "number")
	}
	fields["tags"].Types, fields["tags"].AdditionalProperties = []string{"null", "object", "array"}, nil
	fields["format"].Maximum = new(float64(evidence.Format))
	fields["quality"].Items.Properties["score"].Maximum = new(1.0)
	run.Properties["kind"] = &jsonschema.Schema{Const: new(any(evidence.KindRun))}
	for _, labels := range []string{"graders", "limits", "environment"} {
		run.Properties[labels].AdditionalProperties = nil
	}
	run.Required = []string{"kind"}

	return json.MarshalIndent(&jsonschema.Schema{
		Schema:      "https://json-schema.org/draft/2020-12/schema",
		Title:       "A line of an evigate ledger",
		Description: "An absent or null field means that nobody measured it. Unknown fields are allowed.",
		AnyOf:       []*jsonschema.Schema{{Ref: "#/$defs/record"}, {Ref: "#/$defs/run"}},
		Defs:        map[string]*jsonschema.Schema{"record": record, "run": run},
	}, "", "  ")
}

func registerEnum[T ~string](options *jsonschema.ForOptions, values []T) {
	s := &jsonschema.Schema{}
	for _, v := range values {
		s.Enum = append(s.Enum, string(v))
	}
	s.Enum = append(s.Enum, nil)
	options.TypeSchemas[reflect.TypeFor[T]()] = s
}

// relaxSchema makes a generated schema match the decoder: any member may be absent, null or unknown, and
// numbers are non-negative.
func relaxSchema(s *jsonschema.Schema) {
	if s.Items != nil {
		relaxSchema(s.Items)
	}
	if s.Properties != nil {
		s.Required, s.AdditionalProperties = nil, nil
	}
	for _, member := range s.Properties {
		if member.Type != "" {
			member.Type, member.Types = "", []string{"null", member.Type}
		}
		if slices.Contains(member.Types, "integer") || slices.Contains(member.Types, "number") {
			member.Minimum = new(0.0)
		}
		relaxSchema(member)
	}
}
