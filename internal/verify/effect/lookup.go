package effect

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/bounds"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/rule"
	"github.com/evigate/evigate/internal/verify/source"
)

type lookup struct {
	call  *evidence.ToolCall
	index int // in the record's calls
	eval  source.EvalContext
	// args contains the call's arguments, if they are an object.
	args map[string]any
	// query is equal for lookups that read the same data, whatever they expect of it.
	query string
	// identity is equal for lookups that must find the same records.
	identity string
	// subject is equal for a call and its retries.
	subject string
	// hasTrialKey is true if the query contains the trial's key, which no other trial or run has.
	hasTrialKey bool
	// usesIdempotencyKey is true if the query changes with the call's idempotency key.
	usesIdempotencyKey bool
	isUnanswered       bool
	// finding is nil until the query has run.
	finding *Finding
	// isPresent is true if finding, or else the stored call, shows the effect.
	isPresent bool
	// err and operationErr are the errors of evaluating the query and the tool's operation.
	err, operationErr error
}

// newLookup evaluates the query of t for call, and sets call.Key from its arguments.
func newLookup(t *tool, eval source.EvalContext, call *evidence.ToolCall, index int) *lookup {
	key, otherArgs := splitIdempotencyKey(call.Args, t.keyArgs)
	call.Key = cmp.Or(key, call.Key)
	request := call.Name + otherArgs // one pattern may match several tools
	value := rule.BuildCallValue(call, index)
	if call.Key == "" {
		delete(value, "key") // a lookup by an empty key would find nothing, even if the tool committed
	}
	l := &lookup{
		call: call, index: index, eval: eval.WithVariables(map[string]any{"call": value}), subject: request,
		isPresent: call.Effect == evidence.EffectVerified, isUnanswered: call.Code == evidence.CallUnanswered,
	}
	l.args, _ = value["args"].(map[string]any)
	e := t.effect
	queryText, err := e.FormatQuery(l.eval)
	l.query, l.hasTrialKey = source.ComputeDigest(t.pattern, queryText), eval.Trial.Key != "" && strings.Contains(queryText, eval.Trial.Key)
	if e.readsCallFromStdin() {
		l.query = source.ComputeDigest(t.pattern, queryText, call.Name, otherArgs, call.Key)
	}
	if !e.count.UsesVariable("call") && (e.count != nil || !e.expect.UsesVariable("call")) && !e.readsCallFromStdin() {
		request = ""
	}
	l.identity, l.err = source.ComputeDigest(t.pattern, queryText, request), err
	if call.Key != "" {
		otherText, _ := e.FormatQuery(eval.WithVariables(map[string]any{"call": replaceIdempotencyKey(value, t.keyArgs)}))
		l.usesIdempotencyKey = otherText != queryText || e.readsCallFromStdin()
	}
	if t.operation != nil {
		subject, err := t.operation.EvaluateText(l.eval.Input)
		l.operationErr = err
		if err == nil {
			l.subject = subject
		}
	}
	return l
}

// splitIdempotencyKey returns the argument that keyArgs names, and the other arguments as canonical JSON.
func splitIdempotencyKey(args json.RawMessage, keyArgs []string) (key, otherArgs string) {
	value, err := rule.ParseJSON(args)
	if err != nil {
		return "", string(args)
	}
	if object, ok := value.(map[string]any); ok {
		for _, name := range keyArgs {
			if object[name] != nil {
				key = formatValue(object[name])
			}
			delete(object, name)
		}
	}
	return key, rule.FormatJSON(value)
}

func replaceIdempotencyKey(call map[string]any, keyArgs []string) map[string]any {
	call = maps.Clone(call)
	call["key"] = "other"
	if args, ok := call["args"].(map[string]any); ok {
		args = maps.Clone(args)
		for _, name := range keyArgs {
			args[name] = "other"
		}
		call["args"] = args
	}
	return call
}

// groupOperations groups calls with their retries: calls with the same subject or lookup identity, and a
// call that returned an error with the next call for which the agent reported the same operation.
func groupOperations(lookups []*lookup) [][]*lookup {
	parent := make([]int, len(lookups)) // a union-find forest
	findRoot := func(i int) int {
		for parent[i] != i {
			parent[i], i = parent[parent[i]], parent[parent[i]]
		}
		return i
	}
	lastIndexes := map[[2]string]int{}
	for i, l := range lookups {
		parent[i] = i
		links := [][2]string{{"reported", l.call.Operation}}
		if l.err == nil {
			links = append(links, [2]string{"subject", l.subject}, [2]string{"identity", l.identity})
		}
		for n, link := range links {
			if j, ok := lastIndexes[link]; ok && (n > 0 || lookups[j].call.Result == evidence.CallError) {
				a, b := findRoot(i), findRoot(j)
				parent[max(a, b)] = min(a, b)
			}
			lastIndexes[link] = i
		}
	}
	groups := make([][]*lookup, len(lookups))
	for i, l := range lookups {
		groups[findRoot(i)] = append(groups[findRoot(i)], l)
	}
	return slices.DeleteFunc(groups, func(group []*lookup) bool { return group == nil })
}

// Finding is the result of one lookup. Its JSON encoding is stored in baselines.
type Finding struct {
	// IsPresent is true if the destination contains the effect. Count is how many times, if the tool has a count.
	IsPresent bool   `json:"shown,omitzero"`
	Count     int    `json:"count,omitzero"`
	Error     string `json:"error,omitzero"`
	// Size is Count, or without a count the number of rows or files that the query returned.
	Size int `json:"size,omitzero"`
	// IsUnread is true if no reading from before the agent exists.
	IsUnread bool `json:"unread,omitzero"`

	description string
	// addedCount is the growth of Size during the trial, where the effect is absent.
	addedCount int
	// repeatCount is the number of rows, if expect is true of each and false of them together.
	repeatCount int
	// ownCount is the part of a baseline Count that an earlier attempt of the same trial made.
	ownCount int
	// hasInvalidValue is true if Error is the destination's rejection of a value in the query.
	hasInvalidValue bool
	// hasUnevaluableRows is true if the query returned Size rows, and Error is that of an expression over them.
	hasUnevaluableRows bool
}

func newUnevaluableFinding(reading *source.Reading, key string, err error) Finding {
	return Finding{Error: fmt.Sprintf("%s; %s cannot be evaluated: %v", reading, key, err), Size: len(reading.Rows), hasUnevaluableRows: reading.Rows != nil}
}

func (e *effectCheck) evaluateReading(eval source.EvalContext, reading *source.Reading, err error) Finding {
	if err != nil {
		_, isInvalid := errors.AsType[source.InvalidValueError](err)
		return Finding{Error: err.Error(), hasInvalidValue: isInvalid}
	}
	f := Finding{description: reading.String(), Size: len(reading.Rows) + len(reading.Files), IsPresent: !reading.IsNegative(e.expect)}
	if !f.IsPresent {
		return f
	}
	input := eval.WithVariables(reading.BuildVariables(e.expect.UsesVariable("json") || e.count.UsesVariable("json"))).Input
	if e.count != nil {
		count, err := e.count.EvaluateNumber(input)
		if err == nil && (count < 0 || count != math.Trunc(count) || count > bounds.MaxIndex) {
			err = fmt.Errorf("expected a non-negative integer, got %v", count)
		}
		if err != nil {
			return newUnevaluableFinding(reading, "count", err)
		}
		f.Count, f.Size, f.IsPresent = int(count), int(count), count > 0
	}
	if e.expect != nil && f.IsPresent {
		f.IsPresent, err = e.expect.EvaluateBool(input)
		if err != nil {
			return newUnevaluableFinding(reading, "expect", err)
		}
		if !f.IsPresent {
			f.description += "; expected " + problem.TruncateText(e.expect.String(), 160)
			f.repeatCount = e.countRepeatedRows(eval, reading.Rows)
		}
	}
	return f
}

// countRepeatedRows returns the number of rows if expect is true of each alone, and otherwise 0. An
// expect such as size(rows) == 1 is false of a duplicate, which must not be reported as an absent effect.
func (e *effectCheck) countRepeatedRows(eval source.EvalContext, rows []any) int {
	for i := range rows {
		if matches, _ := e.expect.EvaluateBool(eval.WithVariables(map[string]any{"rows": rows[i : i+1]}).Input); !matches {
			return 0
		}
	}
	return len(rows)
}

// subtractPrior returns the part of the finding after that is not in before, and so is attributable to call.
func (t *tool) subtractPrior(after, before Finding, call *evidence.ToolCall) Finding {
	if !after.IsPresent {
		after.addedCount = after.Size - before.Size
		after.repeatCount = min(after.repeatCount, after.addedCount)
		return after
	}
	isRefused := call.Result == evidence.CallDenied || isRejected(call)
	unchanged := Finding{description: after.description + ", but that was there before the call"}
	switch {
	case before.Error != "":
		return Finding{Error: before.Error, IsUnread: before.IsUnread}
	case after.Count > before.Count:
		after.Count -= before.Count - before.ownCount
	case t.effect.count == nil && !before.IsPresent:
	case isRefused && t.effect.count != nil || call.Result == evidence.CallDenied && t.isIdempotent:
		return unchanged
	case t.effect.Scope == source.ScopeShared:
		return Finding{Error: unchanged.description + ", so an earlier trial may have left it; keep trials apart with key"}
	case t.isIdempotent:
	case t.effect.count != nil:
		return unchanged
	default:
		return Finding{Error: unchanged.description + ", so this check cannot tell what the call did; give the effect a count, or the tool idempotent: true"}
	}
	return after
}
