// Package metric computes metrics and paired comparisons from evidence records. Each value has its
// own denominator and interval.
//
// A [Collector] receives records in any order, [Collector.Settle] resolves their attempts and
// revisions, and [Variant.Summarize] computes every metric of one variant.
package metric

import (
	"fmt"
	"maps"
	"slices"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/engine"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/trajectory"
)

// Options specifies what a collector stores in addition to the inputs of the built-in metrics.
// gate.Policy.Options returns those that a policy requires.
type Options struct {
	// Tags are the tags that summaries can be sliced by.
	Tags []string
	// Match specifies how arguments are compared with those of the expected calls.
	Match trajectory.Options
	// PathDiffs stores a short diff for each trial that deviates from its reference path.
	PathDiffs bool
	// Extra are the policy's custom metrics and tool_use:NAME metrics.
	Extra []*catalog.Definition
}

// Collector receives evidence through any number of sinks.
type Collector struct {
	rows                  *engine.Collector
	definitions, observed []*catalog.Definition
}

// NewCollector returns an empty collector.
func NewCollector(options Options) *Collector {
	c := &Collector{definitions: slices.Concat(catalog.ListDefinitions(), options.Extra)}
	var observers []engine.Observer
	for _, d := range c.definitions {
		if d.Observe != nil {
			c.observed, observers = append(c.observed, d), append(observers, d.Observe)
		}
	}
	c.rows = engine.NewCollector(engine.Options{Tags: options.Tags, Match: options.Match, PathDiffs: options.PathDiffs, Observers: observers})
	return c
}

// Sink returns a new sink. Different sinks may be used concurrently.
func (c *Collector) Sink() evidence.Sink { return c.rows.NewSink() }

// Settle resolves the duplicates, revisions and attempts of all records received so far. No sink may
// be in use during the call. Records that are received later do not change the returned set.
func (c *Collector) Settle() (*Set, error) {
	resolved, err := c.rows.Resolve()
	if err != nil {
		return nil, err
	}
	set := &Set{Notes: resolved.Notes}
	for _, v := range resolved.Variants {
		set.Variants = append(set.Variants, &Variant{
			Name: v.Name, Runs: v.Runs, Trials: v.Trials, Missing: v.Missing, Truncated: v.Truncated, Rows: v,
			definitions: c.definitions, observed: c.observed,
		})
	}
	return set, nil
}

// Set is resolved evidence. It is safe for concurrent use.
type Set struct {
	// Variants are in the order of their run line, or else sorted by name.
	Variants []*Variant
	// Notes are the readers' warnings about the input.
	Notes []string
}

// FindVariant returns the variant with that name.
func (s *Set) FindVariant(name string) (*Variant, error) {
	var known []string
	for _, v := range s.Variants {
		if v.Name == name {
			return v, nil
		}
		known = append(known, v.Name)
	}
	return nil, problem.New(fmt.Sprintf("the input has no variant %q", name), problem.SuggestName(name, known))
}

// Variant is the evidence on one version of an agent.
type Variant struct {
	Name string
	// Runs are the merged run lines of the variant's runs, sorted by id.
	Runs []*evidence.Run
	// Trials counts the recorded trials, and Missing those that were planned or truncated. Torn counts
	// the missing trials whose only evidence is a truncated line.
	Trials, Missing, Truncated int
	// Rows is the stored form of the trials, for evigate's own packages. It is not a stable API.
	Rows *engine.Variant

	definitions []*catalog.Definition
	observed    []*catalog.Definition // the definitions that have an Observe
}

// Summarize computes every metric of the variant, or of view.Slice.
func (v *Variant) Summarize(view View) *Summary {
	if view.Slice.Tag == "" {
		return v.summarizeRange(v.Rows.SelectAll(), view)
	}
	return v.summarizeRange(engine.TaskRange{Variant: v.Rows, Tasks: v.Rows.GroupByTag(view.Slice.Tag)[view.Slice.Value]}, view)
}

// SummarizeSlices returns a summary for each value of tag, which [Options.Tags] must contain.
func (v *Variant) SummarizeSlices(tag string, view View) (summaries []*Summary) {
	byValue := v.Rows.GroupByTag(tag)
	engine.MapInOrder(slices.SortedFunc(maps.Keys(byValue), textfmt.CompareNatural), func(value string) *Summary {
		view := view
		view.Slice = Slice{tag, value}
		return v.summarizeRange(engine.TaskRange{Variant: v.Rows, Tasks: byValue[value]}, view)
	}, func(s *Summary) { summaries = append(summaries, s) })
	return summaries
}

func (v *Variant) newAccumulator(d *catalog.Definition) accumulator {
	return accumulator{Binding: d.Bind(v.observed)}
}
