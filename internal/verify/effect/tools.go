// Package effect determines what each tool call changed. It queries the call's destination, subtracts
// the state from before the trial, and attributes the difference to the call and its retries.
package effect

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/rule"
	"github.com/evigate/evigate/internal/rule/ruleset"
	"github.com/evigate/evigate/internal/suite"
	"github.com/evigate/evigate/internal/verify/source"
)

// Prefixes of the keys that [CompileTools] adds to its versions. A succeeded expression has its own
// version, so that editing it invalidates no lookup.
const (
	toolVersionPrefix      = "tool/"
	succeededVersionPrefix = "succeeded/"
)

var defaultKeyArgs = []string{"idempotency_key", "idempotencyKey"}

// Tools is the compiled tools section of a suite, with the calls of the run so far. It is safe for concurrent use.
type Tools struct {
	entries  []*tool // in the order of [SortPatterns]
	versions map[string]string
	history  callHistory
}

type tool struct {
	pattern      string
	isLocal      bool // read_only or workspace_only
	isIdempotent bool
	keyArgs      []string
	operation    *rule.Expr
	succeeded    *rule.Expr
	effect       *effectCheck
}

type effectCheck struct {
	*source.Source
	expect, count *rule.Expr
	wait          time.Duration
	// arguments names the call arguments that the query reads.
	arguments   []string
	startsEmpty bool
}

// readsCallFromStdin reports whether the query is a command that receives the call only on its standard input.
func (e *effectCheck) readsCallFromStdin() bool { return e.IsCommand() && !e.Uses("call") }

// isInWorkspaceFiles reports whether a copy of the workspace contains the destination's state. A
// command may instead query a server that setup started.
func (e *effectCheck) isInWorkspaceFiles() bool {
	return e.Scope == source.ScopeWorkspace && !e.IsCommand()
}

// SortPatterns returns the keys of specs in matching order: exact names, then longer patterns before shorter ones.
func SortPatterns(specs map[string]suite.Tool) []string {
	rankPattern := func(pattern string) int { return min(strings.IndexAny(pattern, "*?[")+1, 1) }
	return slices.SortedFunc(maps.Keys(specs), func(a, b string) int {
		return cmp.Or(rankPattern(a)-rankPattern(b), len(b)-len(a), strings.Compare(a, b))
	})
}

// CompileTools compiles specs, except for deny and faults, and adds the version of each entry to versions.
func CompileTools(compiler *source.Compiler, specs map[string]suite.Tool, versions map[string]string) (*Tools, error) {
	tools := &Tools{versions: versions, history: callHistory{calls: map[string][]evidence.ToolCall{}, lastCallers: map[string]caller{}}}
	for _, pattern := range SortPatterns(specs) {
		spec := specs[pattern]
		t := &tool{pattern: pattern, isLocal: spec.ReadOnly || spec.WorkspaceOnly, isIdempotent: spec.Idempotent, keyArgs: defaultKeyArgs}
		var err error
		if spec.Succeeded != "" {
			t.succeeded, err = rule.CompileBool(spec.Succeeded, "call")
			if err != nil {
				return nil, problem.PrependPath(err, pattern, "succeeded")
			}
			versions[succeededVersionPrefix+pattern], spec.Succeeded = source.ComputeDigest(spec.Succeeded), ""
		}
		versions[toolVersionPrefix+pattern], err = compiler.CompileVersioned(spec, func() error { return t.compileSpec(compiler, &spec) })
		if err != nil {
			return nil, problem.PrependPath(err, pattern)
		}
		tools.entries = append(tools.entries, t)
	}
	return tools, nil
}

func (t *tool) compileSpec(compiler *source.Compiler, spec *suite.Tool) (err error) {
	if err := ruleset.CheckPattern(t.pattern); err != nil {
		return err
	}
	switch {
	case t.isLocal && spec.Effect != nil:
		return problem.New("effect cannot be combined with read_only or workspace_only", "keep one of read_only, workspace_only and effect")
	case !t.isLocal && spec.Effect == nil && spec.Deny == "" && spec.Faults == nil && t.succeeded == nil:
		return problem.New("the entry does not specify what the tool changes", "add read_only: true, workspace_only: true or effect")
	case strings.HasPrefix(spec.Key, "call."):
		return problem.PrependPath(problem.New(fmt.Sprintf("key must be an argument's name, got the expression %q", spec.Key), "write the name alone, as in key: request_id"), "key")
	case spec.Key != "":
		t.keyArgs = []string{spec.Key}
	}
	if spec.Operation != "" {
		t.operation, err = rule.Compile(spec.Operation, "call")
		if err != nil {
			return problem.PrependPath(err, "operation")
		}
	}
	if spec.Effect != nil {
		t.effect, err = compileEffectCheck(compiler, spec.Effect)
	}
	return problem.PrependPath(err, "effect")
}

func compileEffectCheck(compiler *source.Compiler, spec *suite.Effect) (*effectCheck, error) {
	destination, err := compiler.Compile(&spec.Source, spec.Expect != "" || spec.Count != "", "call")
	switch {
	case err != nil:
		return nil, err
	case destination.Scope == source.ScopeRecord:
		return nil, problem.New("effect names no destination, and a tool's output is not evidence", "add sql, file, files, http or command")
	case spec.Command != nil && spec.Scope == "": // with the default scope, a rerun could repeat a payment
		return nil, problem.New("an effect with a command needs a scope", "add scope: workspace, shared, or keyed where EVIGATE_KEY keeps trials apart")
	}
	e := &effectCheck{Source: destination, wait: time.Duration(spec.Wait), arguments: listArgumentNames(&spec.Source), startsEmpty: spec.StartsEmpty}
	variables, count := append([]string{"call"}, e.Variables...), spec.Count
	if spec.Expect != "" {
		e.expect, err = rule.CompileBool(spec.Expect, variables...)
		if err != nil {
			return nil, problem.PrependPath(err, "expect")
		}
	} else if count == "" && (spec.SQL != nil || spec.Files != nil) {
		if e.MayAggregateRows() {
			return nil, problem.New("the number of rows of this query is not the number of effects", "select the rows themselves, or add count, as in count: rows[0].n")
		}
		count = "size(" + e.Variables[0] + ")"
	}
	if count != "" {
		e.count, err = rule.Compile(count, variables...)
	}
	return e, problem.PrependPath(err, "count")
}

// findTool returns the first entry that matches name and specifies what the tool changes, or nil.
func (ts *Tools) findTool(name string) *tool {
	for _, t := range ts.entries {
		if (t.isLocal || t.effect != nil) && ruleset.MatchesPattern(t.pattern, name) {
			return t
		}
	}
	return nil
}

// IsDeclared reports whether the suite specifies what the tool name changes.
func (ts *Tools) IsDeclared(name string) bool { return ts.findTool(name) != nil }

// IsLocal reports whether the suite declares that the tool name changes nothing outside the workspace.
func (ts *Tools) IsLocal(name string) bool { return isLocalTool(ts.findTool(name)) }

// AreAllLocal reports whether [Tools.IsLocal] is true for every possible tool name.
func (ts *Tools) AreAllLocal() bool {
	return slices.ContainsFunc(ts.entries, func(t *tool) bool { return t.pattern == "*" }) &&
		!slices.ContainsFunc(ts.entries, func(t *tool) bool { return !isLocalTool(t) })
}

func isLocalTool(t *tool) bool {
	return t != nil && (t.isLocal || t.effect != nil && t.effect.Scope == source.ScopeWorkspace)
}

// HasEffectChecks reports whether any tool has an effect to look up.
func (ts *Tools) HasEffectChecks() bool {
	return slices.ContainsFunc(ts.entries, func(t *tool) bool { return t.effect != nil })
}

// MayReadWorkspace reports whether any lookup may read files in the workspace.
func (ts *Tools) MayReadWorkspace() bool {
	return slices.ContainsFunc(ts.entries, func(t *tool) bool { return t.effect != nil && t.effect.MayReadWorkspace() })
}

const maxCallsPerTask = 32

// callHistory contains the run's calls with an effect on a shared destination. It distinguishes one
// trial's effects from another's.
type callHistory struct {
	mu sync.Mutex
	// calls contains the latest distinct calls, by task.
	calls map[string][]evidence.ToolCall
	// lastCallers contains the execution that started last among those with a call, by lookup identity.
	lastCallers map[string]caller
}

type caller struct {
	trialID   string
	attempt   int
	startedAt time.Time
	// hasVerifiedCall is set only in lastCallers.
	hasVerifiedCall bool
}

func newCaller(record *evidence.Record) caller {
	startedAt, _ := time.Parse(time.RFC3339, record.StartedAt)
	return caller{trialID: rule.FormatJSON([]any{record.Variant, record.Task, record.Trial}), attempt: record.Attempt, startedAt: startedAt}
}

// RecordCalls adds to the run's history each call in eval.Record that may have changed a shared destination.
func (ts *Tools) RecordCalls(eval source.EvalContext) {
	execution := newCaller(eval.Record)
	for i, call := range eval.Record.ToolCalls {
		t := ts.findTool(call.Name)
		if t == nil || t.effect == nil || t.effect.Scope != source.ScopeShared || isDeniedByProxy(&call) {
			continue
		}
		if l := newLookup(t, eval, &call, i); l.err == nil {
			ts.history.addCall(execution, eval.Task.ID, l.identity, call)
		}
	}
}

func (h *callHistory) addCall(execution caller, task, identity string, call evidence.ToolCall) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if last := h.lastCallers[identity]; !last.startedAt.After(execution.startedAt) {
		execution.hasVerifiedCall = call.Effect == evidence.EffectVerified ||
			last.trialID == execution.trialID && last.attempt == execution.attempt && last.hasVerifiedCall
		h.lastCallers[identity] = execution
	}
	calls := slices.DeleteFunc(slices.Clone(h.calls[task]), func(c evidence.ToolCall) bool {
		return c.Name == call.Name && string(c.Args) == string(call.Args)
	})
	h.calls[task] = append(calls[max(0, len(calls)+1-maxCallsPerTask):], call)
}

func (h *callHistory) getCalls(task string) []evidence.ToolCall {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.calls[task]
}

func (h *callHistory) getLastCaller(identity string) (caller, bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	last, ok := h.lastCallers[identity]
	return last, ok
}
