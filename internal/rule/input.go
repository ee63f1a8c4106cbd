package rule

import (
	"bytes"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/interpreter"

	"github.com/evigate/evigate/evidence"
)

// Input contains the values that an expression reads. Each field may be nil.
type Input struct {
	Record *evidence.Record
	// Task is the suite's task. If it is nil, the task's id, input and tags come from Record.
	Task *Task
	// Vars contains the extra variables, in the types that [Expr.EvaluateValue] returns. A value that is an error makes any
	// expression that needs it unavailable.
	Vars map[string]any
	// CellsAsText makes an expression whose result is a table cell return the cell's source text.
	CellsAsText bool
}

// Task contains the fields of a suite's task that expressions read.
type Task struct {
	ID              string
	Input, Expected json.RawMessage
	Tags            map[string]string
	// Cells contains the source text of the numbers and bools in Input and Expected that came from a table.
	Cells []Cell
}

// variable is a built-in variable. read returns nil if the record has no value for it.
type variable struct {
	name string
	kind *cel.Type
	read func(r *evidence.Record) any
}

var getVariables = sync.OnceValue(func() []variable {
	type record = *evidence.Record
	text, dyn := cel.StringType, cel.DynType
	list, object := cel.ListType(dyn), cel.MapType(text, dyn)
	return []variable{
		{"task", object, func(r record) any { return buildTaskValue(&Task{ID: r.Task, Input: r.Input, Tags: r.Tags}) }},
		{"trial", dyn, func(r record) any { return dereferenceOrNil(r.Trial) }},
		{"attempt", dyn, func(r record) any { return r.Attempt }},
		{"key", text, func(r record) any { return getNonEmptyOrNil(r.Key) }},
		{"variant", text, func(r record) any { return r.Variant }},
		{"tags", object, func(r record) any { return r.Tags }},
		{"calls", list, func(r record) any { return newCallList(r.ToolCalls) }},
		{"expected_calls", list, func(r record) any { return convertViaJSON(r.ExpectedCalls) }},
		{"reply", text, func(r record) any { return dereferenceOrNil(r.Reply) }},
		{"claim", text, func(r record) any { return string(r.Claim) }},
		{"status", dyn, getStatusValue},
		{"outcome", text, func(r record) any { return string(r.State()) }},
		{"checks", object, func(r record) any {
			return indexByName(r.Checks, func(c *evidence.Check) (string, any) { return c.Name, getStateValue(c.State) })
		}},
		{"rules", object, func(r record) any {
			return indexByName(r.Rules, func(c *evidence.Rule) (string, any) { return c.Name, getStateValue(c.State) })
		}},
		{"quality", object, func(r record) any {
			return indexByName(r.Quality, func(q *evidence.Quality) (string, any) { return q.Grader, dereferenceOrNil(q.Score) })
		}},
		{"cost", dyn, func(r record) any {
			if r.Cost == nil {
				return nil
			}
			return r.Cost.USD
		}},
		{"usage", list, func(r record) any { return convertViaJSON(r.Usage) }},
		{"steps", dyn, func(r record) any { return dereferenceOrNil(r.Steps) }},
		{"turns", dyn, func(r record) any { return dereferenceOrNil(r.Turns) }},
		{"duration_ms", dyn, func(r record) any { return dereferenceOrNil(r.DurationMS) }},
		{"interventions", dyn, func(r record) any { return dereferenceOrNil(r.Interventions) }},
		{"record", object, buildRecordValue},
	}
})

// ListVariables returns the names of the built-in variables.
func ListVariables() []string {
	names := make([]string, len(getVariables()))
	for i, v := range getVariables() {
		names[i] = v.name
	}
	return names
}

// ListLateVariables returns the names of the variables that have no value before the agent has run.
func ListLateVariables() []string {
	early := []string{"task", "trial", "attempt", "key", "tags"}
	return slices.DeleteFunc(ListVariables(), func(name string) bool { return slices.Contains(early, name) })
}

// activation builds each variable when an expression first reads it.
type activation struct {
	in    Input
	built []binding
}

type binding struct {
	name  string
	value any
}

func (a *activation) Parent() interpreter.Activation { return nil }

func (a *activation) ResolveName(name string) (any, bool) {
	if value, ok := a.in.Vars[name]; ok {
		if err, ok := value.(error); ok {
			return types.WrapErr(err), true
		}
		return value, true
	}
	for _, b := range a.built {
		if b.name == name {
			return b.value, true
		}
	}
	value := a.buildVariable(name)
	if value == nil {
		value = types.NewErr("%s was not recorded", name)
	}
	a.built = append(a.built, binding{name, value})
	return value, true
}

func (a *activation) buildVariable(name string) any {
	if name == taskAsText || name == taskAsResult {
		if a.in.Task != nil && (name == taskAsText || a.in.CellsAsText) {
			return applyCellTexts(buildTaskValue(a.in.Task), a.in.Task.Cells)
		}
		task, _ := a.ResolveName("task")
		return task
	}
	if name == "task" && a.in.Task != nil {
		return buildTaskValue(a.in.Task)
	}
	for _, v := range getVariables() {
		if v.name == name && a.in.Record != nil {
			return v.read(a.in.Record)
		}
	}
	return nil
}

func dereferenceOrNil[T any](p *T) any {
	if p == nil {
		return nil
	}
	return *p
}

func getNonEmptyOrNil(s string) any {
	if s == "" {
		return nil
	}
	return s
}

func getStatusValue(r *evidence.Record) any {
	switch {
	case r.Kind == evidence.KindStart:
		return string(evidence.InfraError)
	case r.Status == "":
		return string(evidence.Finished)
	default:
		return string(r.Status)
	}
}

func getStateValue(s evidence.State) string {
	if s == "" {
		s = evidence.Unavailable
	}
	return string(s)
}

func indexByName[T any](items []T, entry func(*T) (string, any)) any {
	if items == nil {
		return nil
	}
	object := make(map[string]any, len(items))
	for i := range items {
		if name, value := entry(&items[i]); value != nil {
			object[name] = value
		}
	}
	return object
}

// newOmittedValue returns a value that is present, and makes any expression that reads it unavailable.
func newOmittedValue(name string) ref.Val { return types.NewErr("%s was not kept whole", name) }

// omittedPrefix starts the JSON string that replaces a value that was not stored completely.
var omittedPrefix = strings.TrimSuffix(evidence.Omitted, `"`)

// setJSON sets the member name of object to data. It sets nothing for empty data, so reading the member is an error.
func setJSON(object map[string]any, name string, data json.RawMessage) {
	if len(data) == 0 {
		return
	}
	value, err := ParseJSON(data)
	if err != nil {
		value = newOmittedValue(name)
	} else if bytes.Contains(data, []byte(omittedPrefix)) {
		value, _ = MapLeaves(value, name, func(member, text string) (any, error) { // the callback returns no error
			if strings.HasPrefix(text, omittedPrefix[1:]) {
				return newOmittedValue(member), nil
			}
			return text, nil
		})
	}
	object[name] = value
}

func convertViaJSON(v any) any {
	data, err := json.Marshal(v)
	if err != nil {
		return nil
	}
	value, _ := ParseJSON(data)
	return value
}

func buildRecordValue(r *evidence.Record) any {
	object, ok := convertViaJSON(r).(map[string]any)
	if !ok {
		return nil
	}
	for _, field := range r.Extra {
		setJSON(object, field.Name, field.Value)
	}
	return object
}

func buildTaskValue(t *Task) map[string]any {
	object := map[string]any{"id": t.ID, "tags": t.Tags}
	setJSON(object, "input", t.Input)
	setJSON(object, "expected", t.Expected)
	return object
}

// BuildCallValue returns the value of the variable call, for [Input.Vars]. It omits arguments, a result or a duration that
// was not recorded, so that a rule that reads one is unavailable.
func BuildCallValue(c *evidence.ToolCall, index int) map[string]any {
	object := map[string]any{
		"index": int64(index), "name": c.Name, "effect": string(c.Effect), "operation": c.Operation,
		"key": c.Key, "agent": c.Agent,
	}
	setJSON(object, "args", c.Args)
	if c.Succeeded == evidence.Unavailable {
		object["result"] = types.NewErr("the succeeded expression of %s cannot be evaluated", c.Name)
	} else if c.Result != "" {
		object["result"] = string(c.Result)
	}
	if strings.HasSuffix(c.Output, "…") { // a truncated output cannot show that a text is absent
		object["output"] = newOmittedValue("output")
	} else if c.Output != "" {
		object["output"] = c.Output
	}
	if c.DurationMS != nil {
		object["duration_ms"] = *c.DurationMS
	}
	return object
}

func newCallList(calls []evidence.ToolCall) any {
	if calls == nil {
		return nil
	}
	lazy, list := make([]lazyCall, len(calls)), make([]ref.Val, len(calls))
	for i := range calls {
		lazy[i] = lazyCall{call: &calls[i], index: i}
		list[i] = &lazy[i]
	}
	return types.NewRefValList(types.DefaultTypeAdapter, list)
}

// lazyCall is a [BuildCallValue] that is built when a member other than name is read. Most rules skip most calls by name,
// and parsing their arguments would dominate the time.
type lazyCall struct {
	call  *evidence.ToolCall
	index int
	built traits.Mapper
}

func (l *lazyCall) buildMap() traits.Mapper {
	if l.built == nil {
		l.built = types.NewStringInterfaceMap(types.DefaultTypeAdapter, BuildCallValue(l.call, l.index))
	}
	return l.built
}

func (l *lazyCall) Find(key ref.Val) (ref.Val, bool) {
	if name, ok := key.(types.String); ok && name == "name" {
		return types.String(l.call.Name), true
	}
	return l.buildMap().Find(key)
}

func (l *lazyCall) Type() ref.Type                   { return types.MapType }
func (l *lazyCall) Get(key ref.Val) ref.Val          { return l.buildMap().Get(key) }
func (l *lazyCall) Contains(key ref.Val) ref.Val     { return l.buildMap().Contains(key) }
func (l *lazyCall) Iterator() traits.Iterator        { return l.buildMap().Iterator() }
func (l *lazyCall) Size() ref.Val                    { return l.buildMap().Size() }
func (l *lazyCall) Equal(other ref.Val) ref.Val      { return l.buildMap().Equal(other) }
func (l *lazyCall) Value() any                       { return l.buildMap().Value() }
func (l *lazyCall) ConvertToType(t ref.Type) ref.Val { return l.buildMap().ConvertToType(t) }
func (l *lazyCall) ConvertToNative(t reflect.Type) (any, error) {
	return l.buildMap().ConvertToNative(t)
}

// WithCall returns a copy of in in which the variable call is c, the record's call at index.
func (in Input) WithCall(c *evidence.ToolCall, index int) Input {
	variables := make(map[string]any, len(in.Vars)+1)
	maps.Copy(variables, in.Vars)
	variables["call"], in.Vars = BuildCallValue(c, index), variables
	return in
}
