package ledgercodec

import (
	"bytes"
	"reflect"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/evigate/evigate/evidence"
)

func TestSchemaAgreesWithTheReader(t *testing.T) {
	text, err := GenerateJSONSchema()
	if err != nil {
		t.Fatal(err)
	}
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	compiler := jsonschema.NewCompiler()
	if err != nil || compiler.AddResource("ledger.json", document) != nil {
		t.Fatal(err)
	}
	schema := compiler.MustCompile("ledger.json")

	var full evidence.Record
	populateFields(reflect.ValueOf(&full).Elem(), "")
	fullLine, _ := Marshal(&full)
	for line, valid := range map[string]bool{
		string(fullLine): true,
		`{"task":7,"mine":1,"cost":null,"claim":null,"tags":["a"],"quality":[{"version":2,"score":null}]}`: true,
		`{"kind":"run","run":"r","variants":[{"name":"a","planned":3}]}`:                                   true,
		`{"kind":"start","task":"a","trial":0}`:                                                            true,

		`{}`:                                    false,
		`{"task":null}`:                         false,
		`{"task":"a","format":2}`:               false,
		`{"task":"a","outcome":{"state":"ok"}}`: false,
		`{"task":"a","cost":{"usd":-1}}`:        false,
		`{"task":"a","quality":[{"score":2}]}`:  false,
		`{"task":"a","trial":0.5}`:              false,
	} {
		value, err := jsonschema.UnmarshalJSON(strings.NewReader(line))
		if err != nil {
			t.Fatal(err)
		}
		_, readErr := readLedger(line + "\n")
		if schemaErr := schema.Validate(value); (schemaErr == nil) != valid || (readErr == nil) != valid {
			t.Errorf("%s: schema error %v, decoder error %v", line, schemaErr, readErr)
		}
	}
}
