package suite

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf16"
)

func computeTaskHashes(t *testing.T, name, text string) string {
	t.Helper()
	tasks, err := readTasks(strings.NewReader(text), name)
	if err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	var all []string
	for i := range tasks {
		all = append(all, tasks[i].ComputeHash())
	}
	return strings.Join(all, " ")
}

func TestAllFormatsParseToEqualTasks(t *testing.T) {
	const a = `{"id": 7, "input": {"order": "007", "rush": true}, "expected": {"amount": 12.5}, "tags": {"region": "eu"}}`
	const b = `{"id": "b", "input": {"rush": false, "order": "123"}, "expected": {"amount": 3}, "tags": {"region": null}, "goal": null}`
	expected := computeTaskHashes(t, "t.jsonl", a+"\n"+b+"\n")
	wide := "\xff\xfe"
	for _, unit := range utf16.Encode([]rune(a + "\r\n" + b)) {
		wide += string([]byte{byte(unit), byte(unit >> 8)})
	}
	for name, text := range map[string]string{
		"marked.jsonl": "\ufeff\r\n" + a + "\r\n\r\n" + b,
		"wide.jsonl":   wide,
		"list.json":    "[\n" + a + ",\n" + b + "\n]\n",
		"t.yaml":       "- {id: 7, input: {order: 007, rush: true}, expected: {amount: 12.5}, tags: {region: eu}}\n- {id: b, input: {order: '123', rush: false}, expected: {amount: 3}}",
		"t.csv":        "id,input.order,input.rush,expected.amount,region\n7,007,true,12.5,eu\nb,123,false,3,\n",
		"excel.csv":    "\ufeffMy tasks;;;;\r\nID;INPUT.ORDER;Input Rush;Expected.Amount;Tags\r\n7;007;TRUE;12,50;region=eu\r\n;;;;\r\nb;123;FALSE;3;\r\n",
		"json.tsv":     "task\tinput\texpected.amount\ttag.region\n7\t\"{\"\"order\"\":\"\"007\"\",\"\"rush\"\":true}\"\t12.5\teu\nb\t\"{\"\"order\"\":\"\"123\"\",\"\"rush\"\":false}\"\t3\t\n",
	} {
		if actual := computeTaskHashes(t, name, text); actual != expected {
			tasks, _ := readTasks(strings.NewReader(text), name)
			exampleCount, _ := json.Marshal(tasks)
			t.Errorf("%s gives %s", name, exampleCount)
		}
	}
}

func TestSpreadsheetDigitGroupingIsParsed(t *testing.T) {
	tasks, err := readTasks(strings.NewReader("id;input.phone;expected.amount\na;555 123;1\u00a0250,75\nb;555 124;12\u202f000\n"), "t.csv")
	if actual, _ := json.Marshal(tasks); err != nil ||
		string(actual) != `[{"id":"a","input":{"phone":"555 123"},"expected":{"amount":1250.75}},{"id":"b","input":{"phone":"555 124"},"expected":{"amount":12000}}]` {
		t.Errorf("got %s, %v", actual, err)
	}
}

func TestOnlyTheSameInputRepeatsATask(t *testing.T) {
	for _, c := range []struct {
		own, other string
		expected   bool
	}{
		{`{"a":1,"b":2.50}`, `{"b":2.5, "a":1}`, true},
		{`{"order":9007199254740993}`, `{"order":9007199254740992}`, false},
		{`{"a":1}`, `{"a":1,"b":2}`, false},
		{``, `"text"`, false},
		{`"text"`, `"other"`, false},
	} {
		if task := (Task{Input: []byte(c.own)}); task.HasEqualInput([]byte(c.other)) != c.expected {
			t.Errorf("%s and %s: want %v", c.own, c.other, c.expected)
		}
	}
}

func TestTaskErrorHasLineNumber(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	for _, c := range [][3]string{
		{"t.jsonl", "{\"id\": 1}\n\n{\"id\": 2, \"expcted\": 1}", `t.jsonl:3: unknown key "expcted"; did you mean "expected"?`},
		{"t.jsonl", "{\"id\": 1}\n{\"id\": 2,\n", "t.jsonl:2: this is not valid JSON"},
		{"t.jsonl", `{"id": 1, "input": 1, "input": 2}`, `t.jsonl:1: key "input" is there twice`},
		{"t.jsonl", `{"id": 1, "input": "` + strings.Repeat("x", MaxTaskBytes+1<<20) + `"}`, "t.jsonl:1: the task is over the limit"},
		{"t.json", "[{\"id\": 1},\n{\"id\": 2}", "t.json:2: this is not valid JSON"},
		{"t.json", "[{\"id\": 1},\n7]", "t.json:2: found"},
		{"t.json", "[{\"id\": 1}]\n{\"id\": 2}", "t.json:2: text follows the end of the list"},
		{"t.json", "[{\"id\": 1}]\n]", "t.json:2: text follows the end of the list"},
		{"t.json", "[{\"id\": 1},\n]", "none after the last"},
		{"t.json", "[{\"id\": 1}\n{\"id\": 2}]", "t.json:2: this is not valid JSON"},
		{"t.json", "[{\"id\": 1},\n{\"id\": 2,\n\"expected\": NaN}]", "t.json:3: this is not valid JSON: invalid character 'N' looking for beginning of value; write null"},
		{"t.json", "```json\n[]\n```", "code fence"},
		{"t.jsonl", "{\"id\": 1}\n}\n{\"id\": 2}", "t.jsonl:2: this is not valid JSON"},
		{"t.yaml", "- {id: a, expected: {amount: 1,250}}", `t.yaml:1:32: YAML reads "250" as a key with no value`},
		{"t.csv", "id,input.a,expected\nproduct,2,4\nsum,2,4\n", "t.csv:3: this looks like a row of totals"},
		{"t.csv", "id,order\n1,2\n", "t.csv:1: no column is the agent's input"},
		{"t.csv", "id,input,expectd\n1,2,3\n", `did you mean "expected"?`},
		{"t.csv", "id,input,expected.n\n1,a,5\n2,b,about 6\n3,c,7\n", `t.csv:3: column "expected.n": "about 6" is not a number`},
		{"t.csv", "id,input,input.a\n1,2,3\n", "repeats an earlier one"},
		{"t.csv", "id,input,allow_wait\n1,2,perhaps\n", "t.csv:2:"},
	} {
		if _, err := readTasks(strings.NewReader(c[1]), c[0]); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%.50q: got %v, expected %s", c[1], err, c[2])
		}
	}
}

// FuzzReadTasks asserts that tasks in any format are unchanged by a round trip through JSON Lines.
func FuzzReadTasks(f *testing.F) {
	f.Add(`{"id": 1, "tags": ["a"], "expected_calls": [{"name": "f", "args": {"a": 1}}], "checks": [{"file": "a", "wait": "2s"}]}`, false)
	f.Add(`[{"id": "a"}, {"id": "b", "input": null}]`, false)
	f.Add("id;input.a;expected;tags;allow_wait;turns\n1;2,5;{};x=y;yes;[]\n", false)
	f.Add("- &a {id: 1, input: {n: 2.5, day: 2024-01-31}, tags: a}\n- <<: *a\n  id: b\n", true)
	f.Fuzz(func(t *testing.T, text string, isYAML bool) {
		name := "tasks"
		if isYAML {
			name += ".yaml"
		}
		tasks, err := readTasks(strings.NewReader(text), name)
		if err != nil {
			if !strings.HasPrefix(err.Error(), name) {
				t.Errorf("no place in %v", err)
			}
			return
		}
		if list := strings.TrimSpace(text); !isYAML && strings.HasPrefix(list, "[") && !json.Valid([]byte(list)) {
			t.Error("the list is not JSON")
		}
		for i := range tasks {
			if tasks[i].validate() != nil {
				continue
			}
			line, err := json.Marshal(&tasks[i])
			if err != nil {
				t.Fatal(err)
			}
			if actual := computeTaskHashes(t, "t.jsonl", string(line)); actual != tasks[i].ComputeHash() {
				t.Errorf("%s reads back as another task", line)
			}
		}
	})
}
