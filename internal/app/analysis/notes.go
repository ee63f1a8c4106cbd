package analysis

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/suite/lint"
	"github.com/evigate/evigate/metric"
)

// maxObservedTools bounds the tool names that one sink stores.
const maxObservedTools = 10_000

// recordingObserver produces the verdict's notes on limits and rules that had no effect.
type recordingObserver struct {
	mu    sync.Mutex
	sinks []*observerSink
}

type runVariant struct{ run, variant string }

// observerSink inspects each record and forwards it to the embedded Sink.
type observerSink struct {
	evidence.Sink
	tools        map[string]bool
	withoutSteps map[runVariant]bool
	// incomplete contains, by variant, the lexicographically smallest reason why calls were not recorded.
	incomplete map[string]string
}

// wrapSinks returns a function like newSink whose sinks are observed.
func (o *recordingObserver) wrapSinks(newSink func() evidence.Sink) func() evidence.Sink {
	return func() evidence.Sink {
		sink := &observerSink{Sink: newSink(), tools: map[string]bool{}, withoutSteps: map[runVariant]bool{}, incomplete: map[string]string{}}
		o.mu.Lock()
		defer o.mu.Unlock()
		o.sinks = append(o.sinks, sink)
		return sink
	}
}

// Record clones the strings that it stores, because the record is borrowed.
func (s *observerSink) Record(r *evidence.Record, origin evidence.Origin) error {
	for i := range r.ToolCalls {
		if name := r.ToolCalls[i].Name; !s.tools[name] && len(s.tools) < maxObservedTools {
			s.tools[strings.Clone(name)] = true
		}
	}
	if r.Steps == nil && r.Key != "" && r.Kind != evidence.KindStart && (r.Status == "" || r.Status == evidence.Finished) && !s.withoutSteps[runVariant{r.Run, r.Variant}] {
		s.withoutSteps[runVariant{strings.Clone(r.Run), strings.Clone(r.Variant)}] = true
	}
	if r.ErrorCode == evidence.ErrorRecordingIncomplete {
		storeMinimum(s.incomplete, r.Variant, r.Error)
	}
	return s.Sink.Record(r, origin)
}

// storeMinimum sets values[key] to the smallest value so far, which is independent of the record order.
func storeMinimum(values map[string]string, key, value string) {
	if stored, ok := values[key]; !ok || value < stored {
		values[strings.Clone(key)] = strings.Clone(value)
	}
}

// listNotes returns the notes on the records that were collected in set. policy may be nil.
func (o *recordingObserver) listNotes(set *metric.Set, policy *policyRules) []string {
	var notes []string
	tools, incomplete := map[string]bool{}, map[string]string{}
	for _, s := range o.sinks {
		maps.Copy(tools, s.tools)
		for variant, reason := range s.incomplete {
			storeMinimum(incomplete, variant, reason)
		}
	}
	runs := map[string]*evidence.Run{}
	for _, v := range set.Variants {
		for _, run := range v.Runs {
			runs[run.Run] = run
		}
	}
	for variant, reason := range incomplete {
		notes = append(notes, fmt.Sprintf("%s: tool calls were not recorded in some trials: %s", variant, reason))
	}
	for _, s := range o.sinks {
		for key := range s.withoutSteps {
			if run := runs[key.run]; run != nil && run.Limits["steps"] != "" {
				notes = append(notes, fmt.Sprintf(`%s: limits.steps (%s) could not be enforced in trials that recorded neither tool calls nor steps; write {} and each tool_call, or {"steps": N}, to $EVIGATE_EVENTS`,
					key.variant, run.Limits["steps"]))
			}
		}
	}
	var ruleTools []map[string][]string
	if policy != nil {
		ruleTools = append(ruleTools, policy.toolNames)
	}
	for _, run := range runs {
		ruleTools = append(ruleTools, run.RuleTools)
		for _, tool := range run.Tools {
			tools[tool] = true
		}
	}
	knownTools := slices.Collect(maps.Keys(tools))
	for _, names := range ruleTools {
		for _, misspelling := range lint.FindMisspellings(names, knownTools) {
			notes = append(notes, misspelling.String())
		}
	}
	slices.Sort(notes)
	return slices.Compact(notes)
}
