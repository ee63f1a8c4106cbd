package suite

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/go-faster/jx"
	"go.yaml.in/yaml/v4"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/evigate/evigate/internal/config"
	"github.com/evigate/evigate/internal/problem"
)

// MaxTaskBytes bounds one task in a JSON file.
const MaxTaskBytes = 16 << 20

// readTasks detects YAML by the extension of name, and distinguishes JSON from a table by the first character.
func readTasks(r io.Reader, name string) ([]Task, error) {
	text := bufio.NewReaderSize(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), 64<<10)
	start, err := text.Peek(4096)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, problem.AddLocation(err, name, 0)
	}
	start = bytes.TrimSpace(start)
	switch ext := strings.ToLower(filepath.Ext(name)); {
	case ext == ".yaml" || ext == ".yml":
		var tasks Tasks
		if _, err := config.Read(text, name, &tasks); err != nil && len(start) > 0 {
			return nil, err
		}
		return tasks.List, nil
	case len(start) == 0 || start[0] == '{' || start[0] == '[' && ext != ".csv" || strings.HasPrefix(ext, ".json") || ext == ".ndjson":
		return readJSONTasks(text, name)
	default:
		return readTableTasks(text, name)
	}
}

var errTooManyTasks = problem.New(fmt.Sprintf("there are more tasks than the limit of %d", MaxPlanned), "split the suite")

// lineCounter tracks the line of each value that a decoder reads from it, and rejects a value over MaxTaskBytes.
type lineCounter struct {
	io.Reader
	pending []byte // read, but not yet counted
	offset  int64  // of pending
	line    int
}

var errTaskTooLarge = problem.New(fmt.Sprintf("the task is over the limit of %d MiB", MaxTaskBytes>>20), "put large inputs in the task's workspace")

func (c *lineCounter) Read(p []byte) (int, error) {
	if len(c.pending) > MaxTaskBytes {
		return 0, errTaskTooLarge
	}
	n, err := c.Reader.Read(p[:min(len(p), 64<<10)])
	c.pending = append(c.pending, p[:n]...)
	return n, err
}

// advanceTo returns the line of the first value at or after offset.
func (c *lineCounter) advanceTo(offset int64) int {
	rest := bytes.TrimLeft(c.pending[max(offset-c.offset, 0):], " \t\r\n,")
	passed := len(c.pending) - len(rest)
	c.line += bytes.Count(c.pending[:passed], []byte("\n"))
	c.pending, c.offset = rest, c.offset+int64(passed)
	return c.line + 1
}

// locateError adds a position to err, a decoder's error in or before the value that starts on line.
func (c *lineCounter) locateError(err error, line int, isBetweenValues bool) error {
	if errors.Is(err, errTaskTooLarge) {
		return err
	}
	e := problem.FindJSONSyntaxError(c.pending)
	if isBetweenValues || e == nil {
		return &problem.Error{Line: line, Cause: "this is not valid JSON: " + err.Error(),
			Remedy: "write one task a line, or one list with a comma between its tasks and none after the last"}
	}
	e.Line, e.Column = line+e.Line-1, 0
	return e
}

// readJSONTasks reads objects that follow one another, or the items of one list.
func readJSONTasks(r io.Reader, name string) ([]Task, error) {
	counter := &lineCounter{Reader: r}
	decoder := json.NewDecoder(counter)
	decoder.More()
	counter.advanceTo(decoder.InputOffset())
	list := bytes.HasPrefix(counter.pending, []byte("["))
	if list {
		_, _ = decoder.Token() // the bracket
	}
	var tasks []Task
	for decoder.More() {
		task := Task{line: counter.advanceTo(decoder.InputOffset())}
		var raw json.RawMessage
		err := decoder.Decode(&raw)
		switch {
		case err != nil:
			line := counter.advanceTo(decoder.InputOffset())
			err = counter.locateError(err, line, len(counter.pending) == 0 || counter.pending[0] == ']')
		case len(tasks) == MaxPlanned:
			err = errTooManyTasks
		default:
			err = task.decodeJSON(raw)
		}
		if err != nil {
			return nil, problem.AddLocation(err, name, task.line)
		}
		tasks = append(tasks, task)
	}
	line := counter.advanceTo(decoder.InputOffset())
	_, err := decoder.Token()
	if list && err == nil {
		decoder.More()
		line = counter.advanceTo(decoder.InputOffset())
		_, err = decoder.Token()
		if !errors.Is(err, io.EOF) {
			return nil, &problem.Error{File: name, Line: line, Cause: "text follows the end of the list of tasks", Remedy: "move it into the list, or remove it"}
		}
	} else if list && errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	if errors.Is(err, io.EOF) {
		return tasks, nil
	}
	return nil, problem.AddLocation(counter.locateError(err, line, true), name, line)
}

// decodeJSON decodes raw as strictly as a task in the suite's file. Input, Expected and Metadata retain their JSON
// text.
func (t *Task) decodeJSON(raw []byte) error {
	if !utf8.Valid(raw) {
		return problem.New("the task is not UTF-8", "save the file as UTF-8")
	}
	var rest yaml.Node
	if err := (&taskTree{task: t}).decodeNode(jx.DecodeBytes(raw), &rest, 0); err != nil {
		return err
	}
	return config.DecodeNode(&rest, t)
}

// taskTree converts a task's valid JSON to YAML nodes.
type taskTree struct {
	task       *Task
	valueCount int
}

func (t *taskTree) decodeNode(d *jx.Decoder, n *yaml.Node, depth int) (err error) {
	t.valueCount++
	if depth > config.MaxDepth || t.valueCount > config.MaxValues {
		return problem.New(fmt.Sprintf("the task has more than %d values, or they are nested deeper than %d", config.MaxValues, config.MaxDepth),
			"put large values under input, or in the task's workspace")
	}
	// Errors are stored in err, because jx would wrap a callback's error.
	switch kind := d.Next(); kind {
	case jx.Object:
		n.Kind = yaml.MappingNode
		seen := map[string]bool{}
		_ = d.Obj(func(d *jx.Decoder, key string) error {
			if seen[key] {
				err = problem.New(fmt.Sprintf("key %q is there twice", problem.TruncateText(key, 60)), "keep one of them")
			} else {
				seen[key], err = true, t.decodeMember(d, n, key, depth)
			}
			return err
		})
	case jx.Array:
		n.Kind = yaml.SequenceNode
		_ = d.Arr(func(d *jx.Decoder) error { err = t.decodeChild(d, n, depth); return err })
	case jx.String:
		n.Kind, n.Tag = yaml.ScalarNode, "!!str"
		n.Value, err = d.Str()
	default:
		var raw jx.Raw
		raw, err = d.Raw()
		n.Kind, n.Value = yaml.ScalarNode, string(bytes.TrimSpace(raw))
		n.Tag = [...]string{jx.Number: "!!float", jx.Bool: "!!bool", jx.Null: "!!null"}[kind]
	}
	return err
}

func (t *taskTree) decodeChild(d *jx.Decoder, parent *yaml.Node, depth int) error {
	n := new(yaml.Node)
	parent.Content = append(parent.Content, n)
	return t.decodeNode(d, n, depth+1)
}

func (t *taskTree) decodeMember(d *jx.Decoder, object *yaml.Node, key string, depth int) error {
	var verbatim *json.RawMessage
	switch {
	case depth > 0:
	case d.Next() == jx.Null: // as exporters write for an empty cell
		return d.Null()
	case key == "input":
		verbatim = &t.task.Input
	case key == "expected":
		verbatim = &t.task.Expected
	case key == "metadata":
		verbatim = &t.task.Metadata
	}
	if verbatim == nil {
		object.Content = append(object.Content, &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: key})
		return t.decodeChild(d, object, depth)
	}
	raw, err := d.Raw()
	compact := bytes.NewBuffer(make([]byte, 0, len(raw)))
	err = errors.Join(err, json.Compact(compact, raw))
	*verbatim = compact.Bytes()
	return err
}
