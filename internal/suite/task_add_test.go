package suite

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestAddTaskPreservesFileFormat(t *testing.T) {
	const added = `{"id":"new","input":{"order":"=B"},"tags":{"kind":"x"}}`
	const rest = "variants: {v: {command: [a]}}\n"
	for _, c := range []struct{ file, before, after string }{
		{"t.jsonl", `{"id":"a"}`, `{"id":"a"}` + "\n" + added + "\n"},
		{"t.json", "[\n  {\"id\":\"a\"}\n]\n", "[\n  {\"id\":\"a\"},\n  " + added + "\n]\n"},
		{"t.yaml", "# mine\n- id: a\n", "# mine\n- " + added + "\n- id: a\n"},
		{"t.csv", "id;input.order;kind\r\na;A;y\r\n", "id;input.order;kind\r\na;A;y\r\nnew;'=B;x\r\n"},
		{"narrow.csv", "id,input.other\na,A\n", ""},
		{FileName, "tasks:\n  - id: a # mine\n" + rest, "tasks:\n  - " + added + "\n  - id: a # mine\n" + rest},
		{FileName, rest + "tasks: [{id: a}]", rest + "tasks: [" + added + ", {id: a}]"},
	} {
		dir := t.TempDir()
		path := filepath.Join(dir, c.file)
		err := errors.Join(os.WriteFile(filepath.Join(dir, FileName), []byte(rest+"tasks: "+c.file), 0o600), os.WriteFile(path, []byte(c.before), 0o600))
		s, loading := Load(dir)
		if err != nil || loading != nil {
			t.Fatal(err, loading)
		}
		task := Task{ID: "new", Input: []byte(`{"order":"=B"}`), Tags: Tags{"kind": "x"}}
		_, err = s.AddTask(task)
		actual, _ := os.ReadFile(path)
		if c.after == "" {
			if err == nil || string(actual) != c.before {
				t.Errorf("%s cannot represent the task, and became %q: %v", c.file, actual, err)
			}
		} else if _, again := s.AddTask(task); err != nil || string(actual) != c.after || !errors.Is(again, ErrDuplicateTask) {
			t.Errorf("%s became %q: %v, and then %v", c.file, actual, err, again)
		}
	}
}
