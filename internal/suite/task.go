package suite

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v4"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/config"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/rule"
)

// maxTaskIDBytes bounds a task's id, which every line of the ledger contains.
const maxTaskIDBytes = 512

// Task is one test case for the agent.
type Task struct {
	ID            string                  `yaml:"id" json:"id" jsonschema:"Unique in the suite. 7 and \"7\" are one id."`
	Input         json.RawMessage         `yaml:"input" json:"input,omitzero" jsonschema:"What the agent is given."`
	Expected      json.RawMessage         `yaml:"expected" json:"expected,omitzero" jsonschema:"What the checks are given. The agent never sees it."`
	Tags          Tags                    `yaml:"tags" json:"tags,omitzero" jsonschema:"Labels to slice by: names with values, or a list of names."`
	ExpectedCalls []evidence.ExpectedCall `yaml:"expected_calls" json:"expected_calls,omitzero" jsonschema:"The reference path."`
	AllowWait     bool                    `yaml:"allow_wait" json:"allow_wait,omitzero" jsonschema:"Waiting for somebody's decision is a right answer to this task."`
	Workspace     string                  `yaml:"workspace" json:"workspace,omitzero" jsonschema:"A directory that is copied over the suite's workspace."`
	Verifier      string                  `yaml:"verifier" json:"verifier,omitzero" jsonschema:"A directory that is copied over the workspace once the agent has exited, after the suite's."`
	Description   string                  `yaml:"description" json:"-" jsonschema:"Free text for readers."`
	Metadata      json.RawMessage         `yaml:"metadata" json:"-" jsonschema:"Anything else; evigate does not read it."`

	TaskGrading  `yaml:",inline"`
	Conversation `yaml:",inline"`

	cells []rule.Cell // not part of [Task.ComputeHash], which is the same for a task in any file format
	line  int         // in the tasks' own file
}

// ToRuleTask returns the fields of the task that expressions read.
func (t *Task) ToRuleTask() rule.Task {
	return rule.Task{ID: t.ID, Input: t.Input, Expected: t.Expected, Tags: t.Tags, Cells: t.cells}
}

// Tags are labels with values.
type Tags map[string]string

// UnmarshalYAML also accepts one name or a list of names, each of which means name: true.
func (t *Tags) UnmarshalYAML(n *yaml.Node) error {
	names := []string{n.Value}
	switch n.Kind {
	case yaml.MappingNode:
		members, err := config.ListMembers(n)
		for _, m := range members {
			var value string
			if m.Value.ShortTag() == "!!null" { // as exporters write for an empty cell
				continue
			} else if err := config.DecodeNode(m.Value, &value); err != nil {
				return problem.PrependPath(err, m.Key.Value)
			}
			t.set(m.Key.Value, value)
		}
		return err
	case yaml.SequenceNode:
		if err := config.DecodeNode(n, &names); err != nil {
			return err
		}
	}
	for _, name := range names {
		t.set(name, "true")
	}
	return nil
}

func (t *Tags) set(name, value string) {
	if name == "" {
		return
	}
	if *t == nil {
		*t = Tags{}
	}
	(*t)[name] = value
}

// Tasks is a suite's tasks, with the file that they came from if they have one of their own.
type Tasks struct {
	File string
	List []Task
}

// UnmarshalYAML accepts a path or a list.
func (t *Tasks) UnmarshalYAML(n *yaml.Node) error {
	if n.Kind == yaml.ScalarNode {
		t.File = n.Value
		return nil
	}
	if err := config.DecodeNode(n, &t.List); err != nil {
		return err
	}
	for i := range t.List {
		t.List[i].line = n.Content[i].Line
	}
	return nil
}

// LocateTaskError adds the source position to an error whose key path is relative to the task at index i.
func (s *Suite) LocateTaskError(i int, err error) error {
	if s.Tasks.File != "" {
		return problem.AddLocation(err, s.getTasksDisplayPath(), s.Tasks.List[i].line)
	}
	return s.LocateError(problem.PrependPath(err, "tasks", i))
}

// getTasksDisplayPath returns the path of the task file relative to the working directory, as the suite's path was
// specified.
func (s *Suite) getTasksDisplayPath() string {
	if filepath.IsAbs(s.Tasks.File) {
		return s.Tasks.File
	}
	return filepath.Join(filepath.Dir(s.file.Name), s.Tasks.File)
}

func (s *Suite) loadTasks() error {
	if s.Tasks.File != "" {
		f, err := os.Open(s.ResolvePath(s.Tasks.File))
		if err != nil {
			return newKeyError(err.Error(), "specify the path of the tasks, relative to the suite's directory", "tasks")
		}
		defer f.Close()
		s.Tasks.List, err = readTasks(f, s.getTasksDisplayPath())
		if err != nil {
			return err
		} else if len(s.Tasks.List) == 0 {
			return &problem.Error{File: s.getTasksDisplayPath(), Cause: "the file contains no tasks", Remedy: "give each task an id and an input"}
		}
	}
	tasks := s.Tasks.List
	if len(tasks) == 0 {
		return newKeyError("there are no tasks", "list them, as in tasks: [{id: a, input: …}], or name a file that does", "tasks")
	}
	if len(tasks) > MaxPlanned/s.Trials/len(s.Variants) {
		return newKeyError(fmt.Sprintf("%d tasks × %d trials × %d variants is over the limit of %d", len(tasks), s.Trials, len(s.Variants), MaxPlanned), "split the suite", "trials")
	}
	seen := make(map[string]int, len(tasks))
	for i := range tasks {
		err := tasks[i].validate()
		if line, ok := seen[tasks[i].ID]; ok {
			err = newKeyError(fmt.Sprintf("the task on line %d has the id %q too", line, tasks[i].ID), "give each task its own id; trials repeats a task", "id")
		}
		if err != nil {
			return s.LocateTaskError(i, err)
		}
		seen[tasks[i].ID] = tasks[i].line
	}
	return nil
}

func (t *Task) validate() error {
	switch {
	case strings.TrimSpace(t.ID) == "":
		return newKeyError("the task has no id", "give it one that stays the same from run to run, so that runs can be compared")
	case len(t.ID) > maxTaskIDBytes || strings.ContainsFunc(t.ID, unicode.IsControl):
		return newKeyError(fmt.Sprintf("an id is one line of at most %d bytes", maxTaskIDBytes), "put the task's text under input", "id")
	}
	for i, call := range t.ExpectedCalls {
		if call.Name == "" {
			return newKeyError("the call has no name", "write {name: refund, args: {…}}", "expected_calls", i)
		}
	}
	// A null is equivalent to an absent value.
	for _, value := range []*json.RawMessage{&t.Input, &t.Expected} {
		if bytes.Equal(*value, []byte("null")) {
			*value = nil
		}
	}
	return nil
}
