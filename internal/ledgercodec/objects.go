package ledgercodec

import (
	"encoding/json"
	"math"
	"reflect"
	"slices"
	"strings"

	"github.com/evigate/evigate/evidence"
)

var recordSchema = newSchema[evidence.Record]()

// extraTypes lists, by struct, the keys that accept more JSON types than their Go type implies.
var extraTypes = map[string]map[typeSet]string{
	"Record": {
		jsonNumber: "run variant task started_at",
		lenient:    "author reason revision_code decision error error_code rerun user_cost turns key trace_id input transcript",
	},
	"Outcome":  {jsonNumber: "grader", anyType: "reason"},
	"Check":    {jsonNumber: "name", anyType: "reason", lenient: "invariant judge"},
	"Rule":     {jsonNumber: "name", anyType: "reason", lenient: "code"},
	"Quality":  {jsonNumber: "grader version", anyType: "reason", lenient: "judge"},
	"Wait":     {jsonNumber: "owner decision deadline resume"},
	"ToolCall": {jsonNumber: "operation key", anyType: "reason output", lenient: "code fault succeeded output agent start_ms duration_ms"},
	"Attack":   {jsonNumber: "name"},
}

// predictionCount is the number of key predictions of all schemas.
var predictionCount int

// newSchema builds the schema of struct type T from its JSON tags.
func newSchema[T any]() *objectSchema {
	t := reflect.TypeFor[T]()
	s := &objectSchema{fieldsByName: map[string]*field{}, predictionIndex: predictionCount, retainsUnknown: t.Name() == "Record"}
	predictionCount += t.NumField() + 1
	for member := range t.Fields() {
		name, option, _ := strings.Cut(member.Tag.Get("json"), ",")
		if name == "-" {
			continue
		}
		zero := reflect.Zero(member.Type).Interface()
		f := newFieldOfType(zero)
		f.name, f.key, f.offset = name, `,"`+name+`":`, member.Offset
		f.bit, f.predictionIndex = 1<<len(s.fields), s.predictionIndex+1+len(s.fields)
		if option != "omitzero" {
			encoded, _ := json.Marshal(zero) // a zero value always encodes
			f.zeroJSON = string(encoded)
		}
		for types, names := range extraTypes[t.Name()] {
			if slices.Contains(strings.Fields(names), name) {
				f.acceptedTypes |= types
			}
		}
		s.fields, s.fieldsByName[name] = append(s.fields, f), f
	}
	return s
}

// newFieldOfType returns the codec for the type of zero.
func newFieldOfType(zero any) *field {
	switch zero.(type) {
	case int:
		return newField(intKind, jsonNumber, (*decoder).readInt, isZero, (*encoder).writeInt)
	case float64:
		return newField(floatKind, jsonNumber, (*decoder).readFloat, isZero, (*encoder).writeFloat)
	case bool:
		return newField(otherKind, jsonBool, (*decoder).readBool, isZero, (*encoder).writeBool)
	case *string:
		return newOptionalField(otherKind, anyType, func(p *pools) *[]string { return &p.texts }, (*decoder).readAsText, (*encoder).writeString)
	case *int:
		return newOptionalField(optionalIntKind, jsonNumber, func(p *pools) *[]int { return &p.ints }, (*decoder).readInt, (*encoder).writeInt)
	case *float64:
		return newOptionalField(optionalFloatKind, jsonNumber, func(p *pools) *[]float64 { return &p.floats }, (*decoder).readFloat, (*encoder).writeFloat)
	case *bool:
		return newOptionalField(otherKind, jsonBool, func(p *pools) *[]bool { return &p.bools }, (*decoder).readBool, (*encoder).writeBool)
	case json.RawMessage:
		return newField(otherKind, anyType, (*decoder).readJSON, func(v *json.RawMessage) bool { return len(*v) == 0 }, (*encoder).writeJSON)
	case map[string]string:
		return newLabelsField()
	case []string:
		return newReflectedField(jsonArray, isNil[string])
	case *evidence.Judgement:
		return newReflectedField(jsonObject, isZero[*evidence.Judgement])
	}
	if reflect.TypeOf(zero).Kind() == reflect.String {
		return newField(stringKind, jsonString, (*decoder).readAsText, isZero, (*encoder).writeString)
	}
	return newNestedField(zero)
}

func newNestedField(zero any) *field {
	switch zero.(type) {
	case *evidence.Outcome:
		return newObjectField(evidence.Outcome{})
	case *evidence.Progress:
		return newObjectField(evidence.Progress{})
	case *evidence.Wait:
		return newObjectField(evidence.Wait{})
	case *evidence.Attack:
		return newObjectField(evidence.Attack{})
	case *evidence.Cost:
		return newObjectField(evidence.Cost{USD: math.NaN()}) // see dropUnsetCost
	case []evidence.Check:
		return newListField[evidence.Check]()
	case []evidence.Rule:
		return newListField[evidence.Rule]()
	case []evidence.Quality:
		return newListField[evidence.Quality]()
	case []evidence.ToolCall:
		return newListField[evidence.ToolCall]()
	case []evidence.ExpectedCall:
		return newListField[evidence.ExpectedCall]()
	case []evidence.Usage:
		return newListField[evidence.Usage]()
	}
	panic("ledgercodec: no codec for " + reflect.TypeOf(zero).String())
}

// dropUnsetCost returns nil for a cost without an amount, which is absent and not zero.
func dropUnsetCost(c *evidence.Cost) *evidence.Cost {
	if c == nil || math.IsNaN(c.USD) {
		return nil
	}
	return c
}
