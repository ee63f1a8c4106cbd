// Package predicate decides whether a reading of a destination satisfies a check: its expect, schema,
// changes or reply comparison.
package predicate

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/config"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/rule"
	"github.com/evigate/evigate/internal/suite"
	"github.com/evigate/evigate/internal/verify/source"
)

// Predicate is a destination and the condition that it must satisfy.
type Predicate struct {
	*source.Source
	expect  *rule.Expr
	schema  *jsonschema.Schema
	changes *changes
	reply   *replyMatch
	Wait    time.Duration
	// ComparesBaseline is true if evaluation needs the reading from before the agent.
	ComparesBaseline bool
}

// Result is the state of an evaluated predicate, and its reason.
type Result struct {
	State  evidence.State
	Reason string
}

// NewUnavailable returns an unavailable result with err as its reason.
func NewUnavailable(err error) Result { return Result{evidence.Unavailable, err.Error()} }

func newFailed(format string, args ...any) Result {
	return Result{evidence.Failed, fmt.Sprintf(format, args...)}
}

var differenceVariables = []string{"before", "added", "removed", "changed"}

// Compile compiles spec.
func Compile(compiler *source.Compiler, spec *suite.Predicate) (*Predicate, error) {
	src, err := compiler.Compile(&spec.Source, spec.Expect != "" || spec.Schema != nil)
	if err != nil {
		return nil, err
	}
	p := &Predicate{Source: src, Wait: time.Duration(spec.Wait)}
	variables, isList := src.Variables, spec.SQL != nil || spec.Files != nil
	if isList {
		variables = slices.Concat(variables, differenceVariables)
	}
	if spec.Expect != "" {
		p.expect, err = rule.CompileBool(spec.Expect, variables...)
		if err != nil {
			return nil, problem.PrependPath(err, "expect")
		}
	}
	if spec.Schema != nil {
		p.schema, err = compileSchema(compiler, spec.Schema)
		if err != nil {
			return nil, problem.PrependPath(err, "schema")
		}
	}
	if spec.Changes != nil {
		p.changes, err = compileChanges(spec.Changes, spec.Files != nil)
		if err != nil {
			return nil, problem.PrependPath(err, "changes")
		}
	}
	if spec.Reply != nil {
		p.reply, err = compileReplyMatch(spec.Reply)
		if err != nil {
			return nil, problem.PrependPath(err, "reply")
		}
	}
	p.ComparesBaseline = p.changes != nil || p.expect.UsesVariable(differenceVariables...)
	if p.ComparesBaseline {
		p.EnableFileDigests()
	}
	return p, p.validate(isList)
}

// validate rejects a predicate that could be true regardless of its destination's content.
func (p *Predicate) validate(isList bool) error {
	switch {
	case p.changes != nil && !isList:
		return problem.PrependPath(problem.New("changes compares rows or files", "add sql or files to the check"), "changes")
	case p.schema != nil && isList:
		return problem.PrependPath(problem.New("a schema is for one JSON document", "use it with file, http or command, or alone for the reply"), "schema")
	case p.reply != nil && !p.IsReply():
		return problem.PrependPath(problem.New("reply cannot be combined with a destination", "make it a check of its own"), "reply")
	case isList && p.expect == nil && p.changes == nil:
		return problem.New("sql and files need a condition", "add changes, or expect, such as size("+p.Variables[0]+") == 1")
	case p.IsReply() && p.expect == nil && p.schema == nil && p.reply == nil:
		return problem.New("the check has no condition", "add sql, file, files, http, command, reply, schema or expect")
	case p.ComparesBaseline && p.DependsOnAgent():
		return problem.New("the query depends on the agent's output, so it cannot run before the agent", "use only task, trial and key in it")
	}
	return nil
}

// HasChanges reports whether the predicate lists every permitted change.
func (p *Predicate) HasChanges() bool { return p.changes != nil }

// ErrNoBaseline means that a predicate compares with the state before the agent, which was not stored.
var ErrNoBaseline = errors.New("it compares with the time before the agent, and no reading from then is stored")

// Evaluate returns the result for reading. before is the baseline reading, which is needed only with
// ComparesBaseline.
func (p *Predicate) Evaluate(eval source.EvalContext, before, reading *source.Reading) Result {
	if reading.IsNegative(p.expect) {
		return newFailed("%v", reading)
	}
	description := reading.String()
	if p.expect == nil && p.schema == nil && p.changes == nil && p.reply == nil {
		return Result{evidence.Verified, description}
	}
	variables := reading.BuildVariables(p.schema != nil || p.expect.UsesVariable("json"))
	if p.ComparesBaseline {
		if before == nil {
			return NewUnavailable(ErrNoBaseline)
		}
		d := computeDifference(restoreMasked(before, reading), reading)
		d.removeVerifierFiles(eval.Trial.VerifierDirectories)
		d.addVariables(variables)
		description = d.String()
		if p.changes != nil {
			if v := p.changes.evaluate(eval, d); v.State != evidence.Verified {
				return v
			}
		}
	}
	if p.schema != nil {
		if v := p.validateSchema(reading, variables["json"]); v.State != evidence.Verified {
			return v
		}
	}
	if p.reply != nil {
		if v := p.reply.evaluate(eval, reading); v.State != evidence.Verified {
			return v
		}
	}
	if p.expect != nil {
		return p.evaluateExpect(eval.WithVariables(variables), reading, description)
	}
	return Result{evidence.Verified, description}
}

func (p *Predicate) evaluateExpect(eval source.EvalContext, reading *source.Reading, description string) Result {
	isTrue, err := p.expect.EvaluateBool(eval.Input)
	if p.IsReply() && !p.expect.UsesVariable("reply", "text", "json") {
		description = ""
	}
	switch expression := problem.TruncateText(p.expect.String(), 160); {
	case err != nil:
		if jsonErr, ok := errors.AsType[source.InvalidJSONError](err); ok && reading.Status == 0 {
			return newFailed("%s, and %v", description, jsonErr) // the agent wrote the invalid JSON
		}
		return Result{evidence.Unavailable, source.JoinReasons(description, fmt.Sprintf("%s cannot be evaluated: %v", expression, err))}
	case !isTrue && reading.Rows != nil && len(reading.Rows) == 0 && !p.ComparesBaseline: // "no rows" is a sufficient reason
		return Result{evidence.Failed, description}
	case !isTrue:
		return Result{evidence.Failed, source.JoinReasons(description, "expected "+expression)}
	default:
		return Result{evidence.Verified, description}
	}
}

// compileSchema compiles raw, which is a JSON Schema or the path of one in a JSON or YAML file. The schema may refer
// to other files, but not to URLs.
func compileSchema(c *source.Compiler, raw json.RawMessage) (*jsonschema.Schema, error) {
	location := filepath.Join(c.Dir, "schema")
	var path string
	if json.Unmarshal(raw, &path) == nil {
		location = path
		if !filepath.IsAbs(path) {
			location = filepath.Join(c.Dir, path)
		}
		data, err := c.ReadFile(location)
		if err != nil {
			return nil, problem.New(err.Error(), "specify the path of a JSON Schema relative to the suite's directory, or the schema itself")
		}
		raw = bytes.TrimPrefix(data, []byte("\ufeff"))
		if filepath.Ext(path) != ".json" {
			if _, err := config.Load(location, &raw); err != nil {
				return nil, err
			}
		}
	}
	const remedy = "correct the JSON Schema"
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(string(raw)))
	if err != nil {
		return nil, problem.New("the schema is not JSON: "+err.Error(), remedy)
	}
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat() // as an annotation only, format would accept an invalid date
	if err := compiler.AddResource(location, document); err != nil {
		return nil, problem.New(err.Error(), remedy)
	}
	schema, err := compiler.Compile(location)
	if err != nil {
		return nil, problem.New(strings.Join(strings.Fields(err.Error()), " "), remedy)
	}
	return schema, nil
}

// validateSchema validates reading against the predicate's schema. parsed is the reading's json variable.
func (p *Predicate) validateSchema(reading *source.Reading, parsed any) Result {
	if jsonErr, ok := parsed.(source.InvalidJSONError); ok {
		return newFailed("%v, and %v", reading, jsonErr)
	}
	if err, ok := parsed.(error); ok {
		return NewUnavailable(err)
	}
	if reading.Text == nil {
		return NewUnavailable(errors.New(reading.Summary))
	}
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(*reading.Text)) // preserves the precision of numbers
	if err == nil {
		err = p.schema.Validate(document)
	}
	if invalid, ok := errors.AsType[*jsonschema.ValidationError](err); ok {
		violations := collectViolations(invalid, nil)
		slices.Sort(violations)
		return newFailed("it breaks the schema: %s", problem.TruncateText(strings.Join(violations, "; "), source.MaxQuotedBytes))
	}
	if err != nil {
		return NewUnavailable(fmt.Errorf("the schema cannot be applied: %w", err))
	}
	return Result{State: evidence.Verified}
}

func collectViolations(e *jsonschema.ValidationError, violations []string) []string {
	if len(e.Causes) == 0 {
		return append(violations, e.Error())
	}
	for _, cause := range e.Causes {
		violations = collectViolations(cause, violations)
	}
	return violations
}
