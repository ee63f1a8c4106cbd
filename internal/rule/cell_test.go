package rule

import (
	"encoding/json"
	"testing"
)

func newTableTask() *Task {
	return &Task{
		Input: json.RawMessage(`{"amount":12.5,"count":3,"name":"x","rush":true,"version":1.1}`), Expected: json.RawMessage(`25`),
		Cells: []Cell{{"input", "version", "1.10"}, {"input", "amount", "12,50"}, {"input", "rush", "TRUE"}, {"input", "count", "3"}, {"expected", "", "25.00"}},
	}
}

func TestCellIsTextWhereTextIsRequired(t *testing.T) {
	in := parseRecordInput(t, `{"task":"a","reply":"1.10"}`)
	in.Task, in.Vars = newTableTask(), map[string]any{"text": "v1.1", "json": map[string]any{"number": 1.1, "text": "1.1"}}
	assertExpressions(t, in, map[string]string{
		`string(task.input.version)`:                                        `"1.10"`,
		`string(task["input"]["version"])`:                                  `"1.10"`,
		`string(task.input.?version.orValue(0))`:                            `"1.10"`,
		`string(task.input.rush ? task.expected : 0)`:                       `"25.00"`,
		`cel.bind(v, task.input, string(v.version) + string(v.count + 1))`:  `"1.104"`,
		`'v' + task.input.version + task.input.rush`:                        `"v1.10TRUE"`,
		`'%s'.format([task.input.version])`:                                 `"1.10"`,
		`[task.input.name, task.input.version].join('-')`:                   `"x-1.10"`,
		`reply == task.input.version`:                                       "true",
		`task.input.version in ['1.1', '1.2']`:                              "false",
		`text.contains(task.input.version)`:                                 "false",
		`text == task.input.version`:                                        "false",
		`task.input.version.endsWith('0') && size(task.input.version) == 4`: "true",
		`json.text == string(task.input.version)`:                           "false",
		`json.text == task.input.version`:                                   "error: cannot compare string with double",
		`json.number == task.input.version`:                                 "true",
		`task.input.amount * 2.0`:                                           "25",
		`task.expected + task.input.count`:                                  "28",
		`task.input.rush && task.input.rush == true`:                        "true",
		`task.input.amount > 9 && double(task.input.amount) == 12.5`:        "true",
		`task.input.version`:                                                "1.1",
		`[{'input': 2}].map(task, string(task.input))`:                      `["2"]`,
		`has(task.input.version) && !has(task.input.other)`:                 "true",
	})
}

func TestTemplateRendersCellText(t *testing.T) {
	task := newTableTask()
	const inputJSON = `{"amount":12.5,"count":3,"name":"x","rush":true,"version":1.10}`
	for source, expected := range map[string]string{
		"{{ task.input.version }} {{ task.input.amount }} {{ task.input.rush }} {{ task.expected }}": "1.10 12,50 TRUE 25.00",
		"{{ double(task.input.amount) }} {{ task.input.count + 1 }} {{ has(task.input.rush) }}":      "12.5 4 true",
		"{{ task.input }}": inputJSON,
		"{{ toJSON(task.input) }} {{ toJSON(task.input.version) }} {{ task.input.version * 2.0 }}": inputJSON + " 1.10 2.2",
	} {
		template, err := CompileTemplate(source)
		if err != nil {
			t.Fatal(err)
		}
		if actual, err := template.Render(Input{Task: task}, nil); actual != expected || err != nil {
			t.Errorf("%s: got %s, %v; expected %s", source, actual, err, expected)
		}
	}
	if input, expected := string(task.EncodeInput()), string(task.EncodeExpected()); input != inputJSON || expected != "25.00" {
		t.Errorf("encoded input %s and expected value %s", input, expected)
	}
	body, _ := MapLeaves([]any{"{{ task.input.version }}", "{{ task.input.rush }}", "v{{ task.input.version }}"}, "",
		func(_, source string) (any, error) { return CompileTemplate(source) })
	if actual, err := EvaluateTemplatesToJSON(body, Input{Task: task}); string(actual) != `[1.10,true,"v1.10"]` || err != nil {
		t.Errorf("body: got %s, %v", actual, err)
	}
}
