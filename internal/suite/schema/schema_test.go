package schema

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v4"

	"github.com/evigate/evigate/internal/config"
	"github.com/evigate/evigate/internal/suite"
	"github.com/evigate/evigate/internal/testenv"
)

// compileValidator returns a function that validates YAML against schema, with a different library than generated it.
func compileValidator(t *testing.T, generate func() ([]byte, error)) func(text string) error {
	t.Helper()
	text, err := generate()
	if err != nil {
		t.Fatal(err)
	}
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	compiler := jsonschema.NewCompiler()
	if err := compiler.AddResource("schema.json", document); err != nil {
		t.Fatal(err)
	}
	compiled := compiler.MustCompile("schema.json")
	return func(text string) error {
		var value any
		if err := yaml.Unmarshal([]byte(text), &value); err != nil {
			t.Fatalf("%v in\n%s", err, text)
		}
		return compiled.Validate(value)
	}
}

// generatePartialSuite returns the suite's schema with no required key.
func generatePartialSuite() ([]byte, error) { return generateDocument[suite.Suite]("", nil) }

func forEachFile(t *testing.T, pattern string, f func(path, text string)) {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join(testenv.GetRoot(), pattern))
	if len(paths) == 0 {
		t.Errorf("nothing matches %s", pattern)
	}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		f(path, string(text))
	}
}

func TestSchemasAcceptTheRepositorysFiles(t *testing.T) {
	validateSuite, policy := compileValidator(t, GenerateSuite), compileValidator(t, GeneratePolicy)
	for _, pattern := range []string{"examples/*/*.yaml", "internal/demo/*/evigate.yaml", "e2e/testdata/cases/*.yaml"} {
		forEachFile(t, pattern, func(path, text string) {
			check := policy
			if filepath.Base(path) == suite.FileName {
				check = validateSuite
			}
			if err := check(text); err != nil {
				t.Errorf("%s: %v", path, err)
			}
		})
	}
}

func TestSchemaAcceptsDocumentationExamples(t *testing.T) {
	check, exampleCount := compileValidator(t, generatePartialSuite), 0
	forEachFile(t, "docs/*.md", func(path, text string) {
		for _, block := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(text, -1) {
			if !isDecodable(block[1]) { // a CI recipe, or a single task
				continue
			}
			exampleCount++
			if err := check(block[1]); err != nil {
				t.Errorf("%s: %v", path, err)
			}
		}
	})
	if exampleCount < 10 {
		t.Errorf("only %d examples were found", exampleCount)
	}
}

func isDecodable(text string) bool {
	_, err := config.Read(strings.NewReader(text), "example.yaml", &suite.Suite{})
	return err == nil
}

func TestSchemaAgreesWithTheReader(t *testing.T) {
	check := compileValidator(t, generatePartialSuite)
	for text, expected := range map[string]bool{
		`tasks: tasks.csv`: true,
		`tasks: [{id: 7, tags: hard}, {id: b, tags: [a, b]}, {id: c, tags: {level: 2, team: ~}}]`: true,
		`{setup: make all, teardown: [[rm, a], [sleep, 1]]}`:                                      true,
		`{setup: [sh, ./setup.sh], variants: {a: {command: ./agent}}}`:                            true,
		`{limits: {time: 1h30m, setup: 90 s}, budget: {time: 0}}`:                                 true,
		`checks: [{judge: Is it kind}, {person: Is it kind}, {judge: {question: q, model: [a]}}]`: true,
		`quality: [{judge: {model: a, rubric: [Is it kind, {question: q, weight: 2}]}}]`:          true,
		`{prices: prices.json, tools: {drop: {deny: true}}, x-shared: {any: thing}}`:              true,
		`gates: {"task_success[tier]": {min: 0.8, on: value}, my_own: {max: 1}}`:                  true,

		`trails: 3`:                            false,
		`trials: many`:                         false,
		`limits: {time: 60}`:                   false,
		`tasks: [{id: a, expcted: 1}]`:         false,
		`checks: [{sql: {querry: select 1}}]`:  false,
		`checks: [{judge: {qestion: q}}]`:      false,
		`gates: {task_success: {minimum: .8}}`: false,
		`gates: {task_success: {min: }}`:       false,
	} {
		if err := check(text); (err == nil) != expected || isDecodable(text) != expected {
			t.Errorf("%s: valid is %v, but the reader says %v and the schema %v", text, expected, isDecodable(text), err)
		}
	}
}

func TestPolicySchemaNamesAMisspeltKey(t *testing.T) {
	check := compileValidator(t, GeneratePolicy)
	for text, expected := range map[string]string{
		`gate: {task_success: {min: 0.8}}`:            "'gate' not allowed",
		`gates: {task_success: {min: 0.8, on: valu}}`: "must be one of",
		`rules: [{name: careful, forbids: drop_all}]`: "'forbids' not allowed",
	} {
		if err := check(text); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got %v, expected %s", text, err, expected)
		}
	}
}
