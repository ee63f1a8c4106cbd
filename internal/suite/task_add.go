package suite

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/config"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/table"
	"github.com/evigate/evigate/trajectory"
)

// ErrDuplicateTask means that the suite already has a task with the id of the added one.
var ErrDuplicateTask = errors.New("the suite has a task with this id already")

// AddTask writes the id, input, expected values and tags of t into the suite's task file, in that file's format, and
// returns its path. It preserves every other byte, and writes nothing unless the edited file parses to the previous
// tasks plus t.
func (s *Suite) AddTask(t Task) (path string, err error) {
	t = Task{ID: t.ID, Input: t.Input, Expected: t.Expected, Tags: t.Tags}
	if err := t.validate(); err != nil {
		return "", err
	}
	line, err := json.Marshal(&t)
	if err != nil {
		return "", err
	}
	path = s.Path
	read := func(data []byte) ([]Task, error) {
		var edited Suite
		_, err := config.Read(bytes.NewReader(data), path, &edited)
		return edited.Tasks.List, err
	}
	if s.Tasks.File != "" {
		path, read = s.ResolvePath(s.Tasks.File), func(data []byte) ([]Task, error) { return readTasks(bytes.NewReader(data), path) }
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return path, err
	}
	before, err := read(data)
	if err != nil {
		return path, err
	}
	if slices.ContainsFunc(before, func(o Task) bool { return o.ID == t.ID }) {
		return path, ErrDuplicateTask
	}
	for _, edited := range slices.Concat(insertJSONTask(data, line), insertYAMLTask(data, line), insertTableTask(data, &t)) {
		if after, err := read(edited); err == nil && differsOnlyByTask(before, after, &t) {
			return path, config.ReplaceFile(path, edited)
		}
	}
	return path, &problem.Error{File: path, Cause: "the file's format cannot represent the task, and the file is unchanged",
		Remedy: "add a column for each field, or keep the tasks as JSON Lines, and add " + problem.TruncateText(string(line), 2000)}
}

func detectNewline(data []byte) string {
	if bytes.Contains(data, []byte("\r\n")) {
		return "\r\n"
	}
	return "\n"
}

func ensureFinalNewline(data []byte) []byte {
	if bytes.HasSuffix(data, []byte("\n")) {
		return slices.Clip(data)
	}
	return slices.Concat(data, []byte(detectNewline(data)))
}

// insertJSONTask returns data with the task in line added, if data is JSON Lines or a JSON list.
func insertJSONTask(data, line []byte) [][]byte {
	switch start := bytes.TrimLeft(data, "\ufeff \t\r\n"); {
	case bytes.HasPrefix(start, []byte("{")):
		return [][]byte{slices.Concat(ensureFinalNewline(data), line, []byte(detectNewline(data)))}
	case bytes.HasPrefix(start, []byte("[")):
		items := bytes.TrimRight(bytes.TrimSuffix(bytes.TrimRight(data, " \t\r\n"), []byte("]")), " \t\r\n")
		return [][]byte{slices.Concat(items, []byte(","+detectNewline(data)+"  "), line, data[len(items):])}
	}
	return nil
}

// insertYAMLTask returns data with the task in line added, if data is YAML. The task goes first in the list, where it
// cannot displace a comment.
func insertYAMLTask(data, line []byte) [][]byte {
	var document yaml.Node
	if len(data) > config.MaxBytes || yaml.Unmarshal(data, &document) != nil || len(document.Content) == 0 {
		return nil
	}
	list := document.Content[0]
	if i := slices.IndexFunc(list.Content, func(n *yaml.Node) bool { return n.Value == "tasks" }); list.Kind == yaml.MappingNode && i >= 0 && i%2 == 0 {
		list = list.Content[i+1]
	}
	lines := bytes.SplitAfter(data, []byte("\n"))
	if list.Kind != yaml.SequenceNode || list.Line < 1 || list.Line > len(lines) {
		return nil
	}
	at := len(slices.Concat(lines[:list.Line-1]...))
	if list.Style&yaml.FlowStyle != 0 {
		at += bytes.IndexByte(data[at:], '[') + 1
		return [][]byte{slices.Concat(data[:at], line, []byte(", "), data[at:])}
	}
	return [][]byte{slices.Concat(data[:at], bytes.Repeat([]byte(" "), list.Column-1), []byte("- "), line, []byte(detectNewline(data)), data[at:])}
}

// insertTableTask returns data with a row for t, once for each possible separator.
func insertTableTask(data []byte, t *Task) (edits [][]byte) {
	header, err := table.NewReader(bytes.NewReader(data), "", idColumns...)
	if err != nil {
		return nil
	}
	columns, err := parseTaskColumns(header)
	if err != nil {
		return nil
	}
	tags, _ := json.Marshal(t.Tags) // strings always encode
	cells := make([]string, len(columns))
	for i, c := range columns {
		value := map[string]json.RawMessage{"input": t.Input, "expected": t.Expected, "tags": tags}[c.key]
		if c.field != "" {
			var members map[string]json.RawMessage
			_ = json.Unmarshal(value, &members) // a value that is not an object has no fields
			value = members[c.field]
		}
		if c.key == "id" {
			value, _ = json.Marshal(t.ID) // strings always encode
		}
		if json.Unmarshal(value, &cells[i]) != nil {
			cells[i] = string(value)
		} else if strings.IndexAny(cells[i], "=+-@\t\r") == 0 { // a spreadsheet would evaluate it as a formula
			cells[i] = "'" + cells[i]
		}
	}
	for _, separator := range ",;\t" {
		edited := bytes.NewBuffer(ensureFinalNewline(data))
		w := csv.NewWriter(edited)
		w.Comma, w.UseCRLF = separator, detectNewline(data) != "\n"
		if w.WriteAll([][]string{cells}) == nil {
			edits = append(edits, edited.Bytes())
		}
	}
	return edits
}

// differsOnlyByTask reports whether after is before plus t. A table may have no column for some tags of t.
func differsOnlyByTask(before, after []Task, t *Task) bool {
	i := slices.IndexFunc(after, func(o Task) bool { return o.ID == t.ID })
	if i < 0 || !areEqualJSON(after[i].Input, t.Input) || !areEqualJSON(after[i].Expected, t.Expected) {
		return false
	}
	for name, value := range after[i].Tags {
		if value != t.Tags[name] {
			return false
		}
	}
	return slices.EqualFunc(before, slices.Delete(after, i, i+1), func(a, b Task) bool { return a.ID == b.ID && a.ComputeHash() == b.ComputeHash() })
}

// areEqualJSON compares a and b like call arguments, so that long ids with the same float64 value differ.
func areEqualJSON(a, b json.RawMessage) bool {
	match := trajectory.NewMatcher(trajectory.Options{}).Match
	return match([]evidence.ExpectedCall{{Args: a}}, []evidence.ToolCall{{Args: b}}).Exact &&
		match([]evidence.ExpectedCall{{Args: b}}, []evidence.ToolCall{{Args: a}}).Exact // empty expected arguments match any
}

// HasEqualInput reports whether input is the same JSON value as the task's input.
func (t *Task) HasEqualInput(input json.RawMessage) bool { return areEqualJSON(t.Input, input) }
