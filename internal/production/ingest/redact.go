package ingest

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/otlp"
	"github.com/evigate/evigate/internal/production/settings"
	"github.com/evigate/evigate/internal/suite"
)

// contentFilter removes prompts, replies and tool outputs, and retains what grading requires.
type contentFilter struct {
	// tasks contains the tasks of each suite whose checks read the input, by id.
	tasks []map[string]*suite.Task
	// retainsArgs is true if expressions may read calls. A rule that forbids an argument value would pass on a digest.
	retainsArgs bool
}

func newContentFilter(profiles ...*settings.Profile) (f contentFilter) {
	for _, p := range profiles {
		f.retainsArgs = f.retainsArgs || p.LiveSuite != nil || len(p.Policy.Metrics) > 0
		if p.LiveSuite != nil {
			f.tasks = append(f.tasks, p.Tasks)
		}
	}
	return f
}

// redactRecord removes the content of a posted record, and reports whether any of its input was removed.
func (f contentFilter) redactRecord(r *evidence.Record) (isInputRedacted bool) {
	r.Reply = nil
	for i := range r.ToolCalls {
		r.ToolCalls[i].Args = f.redactArgs(r.ToolCalls[i].Args)
	}
	f.redactOutputs(r)
	for i := range r.ExpectedCalls {
		r.ExpectedCalls[i].Args = f.redactArgs(r.ExpectedCalls[i].Args)
	}
	r.Extra = slices.DeleteFunc(r.Extra, func(field evidence.Field) bool { return bytes.ContainsRune(field.Value, '"') })
	if r.Input != nil {
		r.Input, isInputRedacted = f.redactInput(r.Task, r.Input)
	}
	return isInputRedacted
}

// redactOutputs removes tool outputs. If expressions may read them it leaves a truncation marker, because an absent
// output would be read as an empty one.
func (f contentFilter) redactOutputs(r *evidence.Record) {
	replacement := ""
	if f.retainsArgs {
		replacement = "…"
	}
	for i := range r.ToolCalls {
		r.ToolCalls[i].Output = replacement
	}
}

// redactSpan removes the content that the span reader retains: arguments, the input, and unused "evigate." attributes.
func (f contentFilter) redactSpan(span *otlp.Span) {
	span.Args = f.redactArgs(span.Args)
	if span.Attributes == nil {
		return
	}
	retained := maps.Clone(span.Attributes) // spans may share the map of their resource
	maps.DeleteFunc(retained, func(name, _ string) bool { return !isUsedAttribute(name) })
	if text := span.Attributes[otlp.AttrInput]; text != "" {
		input := json.RawMessage(text)
		if !json.Valid(input) {
			input, _ = json.Marshal(text) // a string is always encodable
		}
		input, isRedacted := f.redactInput(span.Attributes[otlp.AttrTask], input)
		retained[otlp.AttrInput], retained[attributeInputState] = string(input), inputComplete
		if isRedacted {
			retained[attributeInputState] = inputRedacted
		}
	}
	span.Attributes = retained
}

func isUsedAttribute(name string) bool {
	switch name {
	case otlp.AttrAgent, otlp.AttrVariant, otlp.AttrTask, otlp.AttrTrial, otlp.AttrKey, otlp.AttrClaim, otlp.AttrStatus, otlp.AttrIdempotencyKey,
		attributeResumes, attributeMemory, attributeMemoryKey, attributeMemoryDigest, attributeContextLimit:
		return true
	}
	return strings.HasPrefix(name, otlp.AttrTagPrefix) || strings.HasPrefix(name, otlp.AttrWaitPrefix)
}

// redactInput retains the numbers and single words of input, or nothing if no check reads it. The input of a suite's
// own task is not user content, and is retained unchanged.
func (f contentFilter) redactInput(taskID string, input json.RawMessage) (retained json.RawMessage, isRedacted bool) {
	if !f.retainsArgs {
		return nil, true
	} else if len(f.tasks) == 0 {
		return json.RawMessage(evidence.Omitted), true
	}
	for _, tasks := range f.tasks {
		if t := tasks[taskID]; t != nil && t.HasEqualInput(input) {
			return input, false
		}
	}
	value := decodeJSON(input)
	if omitProse(value, &isRedacted) {
		return json.RawMessage(evidence.Omitted), true
	} else if isRedacted {
		input, _ = json.Marshal(value) // value was decoded from JSON
	}
	return input, isRedacted
}

// omitProse marks the object members that contain prose as omitted, so that a check that reads one is unavailable
// instead of wrong. It sets *changed if it marks any, and reports whether value itself must be omitted.
func omitProse(value any, changed *bool) bool {
	switch v := value.(type) {
	case string:
		return isProse(v)
	case []any:
		return slices.ContainsFunc(v, func(item any) bool { return omitProse(item, changed) })
	case map[string]any:
		for name, member := range v {
			if omitProse(member, changed) {
				v[name], *changed = json.RawMessage(evidence.Omitted), true
			}
		}
	}
	return false
}

// redactArgs replaces prose in args, such as a message to a customer, with its digest. This preserves call equality.
func (f contentFilter) redactArgs(args json.RawMessage) json.RawMessage {
	if f.retainsArgs || !isProse(string(args)) && !bytes.ContainsRune(args, '\\') {
		return args
	}
	changed := false
	value := digestProse(decodeJSON(args), &changed)
	if changed {
		args, _ = json.Marshal(value) // value was decoded from JSON
	}
	return args
}

func digestProse(value any, changed *bool) any {
	switch v := value.(type) {
	case string:
		if isProse(v) {
			sum := sha256.Sum256([]byte(v))
			*changed = true
			return fmt.Sprintf("text:%x", sum[:8])
		}
	case []any:
		for i := range v {
			v[i] = digestProse(v[i], changed)
		}
	case map[string]any:
		for name := range v {
			v[name] = digestProse(v[name], changed)
		}
	}
	return value
}

// decodeJSON decodes text and preserves its number literals. It returns text as a string if it is nested too deeply.
func decodeJSON(text json.RawMessage) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if decoder.Decode(&value) != nil {
		return string(text)
	}
	return value
}

// isProse reports whether text may be more than one word. Scripts from U+0E00 may have no spaces between words.
func isProse(text string) bool {
	const maxWordLength = 100
	return len(text) > maxWordLength || strings.ContainsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || r >= 0xe00 })
}
