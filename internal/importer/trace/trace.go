// Package trace imports OpenTelemetry traces as trials, and joins them with a file of verdicts.
package trace

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/evigate/evigate/internal/importer/format"
	"github.com/evigate/evigate/internal/importer/source"
	"github.com/evigate/evigate/internal/importer/trace/tracefile"
	"github.com/evigate/evigate/internal/otlp"
	"github.com/evigate/evigate/internal/parallel"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/textfmt"
)

// Format is the input format of this package.
type Format struct {
	// Verdicts and OtherSide are the importer's options of the same names.
	Verdicts  string
	OtherSide []string
	// Open opens the file at path, and Find returns the trace files in paths. The importer closes the files.
	Open func(path string) (*source.File, error)
	Find func(paths []string) ([]*source.File, error)
}

// Name implements [format.Format].
func (Format) Name() string { return "OpenTelemetry traces" }

// Detect matches OpenTelemetry data.
func (Format) Detect(s *source.File) bool { return tracefile.Detect(s) }

// traceSet buffers all traces until the last file is read, since spans arrive in any order and evaluations may be in
// another file. It retains only the span fields that a record needs.
type traceSet struct {
	aliases map[string][]string
	byID    map[pcommon.TraceID]*spanGroup
	// orphanEvents contains the evaluations that have a response ID but no trace ID.
	orphanEvents []orphanEvent
	// attributes contains the attribute names seen, for suggestions when --map matches none.
	attributes map[string]bool
}

func newTraceSet(aliases map[string][]string) *traceSet {
	return &traceSet{aliases: aliases, byID: map[pcommon.TraceID]*spanGroup{}, attributes: map[string]bool{}}
}

type orphanEvent struct {
	span otlp.Span
	file *source.File
}

type spanGroup struct {
	id pcommon.TraceID
	// file is the first file with a span of the trace, or else with an event.
	file     *source.File
	hasSpans bool
	// isPartition is true if this group is one of several trials in its trace.
	isPartition bool
	spans       []*otlp.Span
	// links contains the spans that contribute only to the tree structure, which are the majority.
	links []spanLink
}

type spanLink struct {
	id, parent uint64
	start, end int64
}

// Fields that only --map can set, since an agent must not grade itself.
const (
	attrOutcome = "mapped outcome"
	attrScore   = "mapped score"
)

var traceFields = []string{otlp.AttrTask, otlp.AttrVariant, otlp.AttrTrial, otlp.AttrClaim, otlp.AttrStatus, otlp.AttrInput}

func isTraceField(field string) bool {
	return slices.Contains(traceFields, field) || strings.HasPrefix(field, otlp.AttrTagPrefix)
}

// buildAliases maps each attribute in fieldMap to its fields. With --verdicts, other fields refer to that file.
func (f Format) buildAliases(fieldMap map[string]string) (map[string][]string, error) {
	aliases := map[string][]string{}
	for _, field := range slices.Sorted(maps.Keys(fieldMap)) {
		attribute := fieldMap[field]
		switch {
		case attribute == "-":
		case isTraceField(field):
			aliases[attribute] = append(aliases[attribute], field)
		case f.Verdicts != "":
		case field == "outcome" || field == "score":
			aliases[attribute] = append(aliases[attribute], "mapped "+field)
		default:
			return nil, problem.New(fmt.Sprintf("--map names the field %q, which a trace does not have", field),
				problem.SuggestName(field, slices.Concat(traceFields, []string{"outcome", "score", "tag.NAME"})))
		}
	}
	return aliases, nil
}

func (f Format) Read(session *format.Session, files []*source.File) error {
	aliases, err := f.buildAliases(session.Map)
	if err != nil {
		return err
	}
	set := newTraceSet(aliases)
	var verdicts *verdictFile
	compared := newTraceSet(nil)
	if f.Verdicts != "" {
		var events []*source.File
		verdicts, events, err = f.readVerdicts(session)
		if err != nil {
			return err
		}
		compared, err = f.readComparedTraces()
		if err != nil {
			return err
		}
		files = slices.Concat(files, events)
		if verdicts != nil {
			verdicts.compared = compared
		}
	}
	if err := set.readFiles(files); err != nil {
		return err
	}
	if err := set.checkAliases(files[0], verdicts); err != nil {
		return err
	}
	if err := set.attachOrphanEvents(compared); err != nil {
		return err
	}
	maps.DeleteFunc(set.byID, func(id pcommon.TraceID, t *spanGroup) bool { return !t.hasSpans && compared.byID[id] != nil })
	return emitTrials(session, files, set.groupTrials(), verdicts)
}

// readComparedTraces reads the traces in f.OtherSide, to distinguish a verdict for one of them from a
// verdict whose trace is missing. It skips pipes, which can be read only once.
func (f Format) readComparedTraces() (*traceSet, error) {
	compared := newTraceSet(nil)
	paths := slices.DeleteFunc(slices.Clone(f.OtherSide), func(path string) bool {
		info, err := os.Stat(path)
		return path == "-" || err == nil && !info.IsDir() && !info.Mode().IsRegular()
	})
	if len(paths) == 0 {
		return compared, nil
	}
	files, err := f.Find(paths)
	if err != nil {
		return nil, err
	}
	return compared, compared.readFiles(files)
}

func (set *traceSet) readFiles(files []*source.File) error {
	for _, file := range files {
		if err := set.readFile(file); err != nil {
			return problem.AddLocation(err, file.Name, 0)
		}
	}
	return nil
}

func (set *traceSet) readFile(s *source.File) error {
	const maxAttributes = 10_000
	type result struct {
		batch      otlp.Batch
		attributes map[string]bool
	}
	return parallel.Map(func(yield func(tracefile.Chunk) error) error { return tracefile.Scan(s, yield) }, func(p tracefile.Chunk) (*result, error) {
		out, reader := new(result), otlp.Reader{Content: true, Aliases: set.aliases}
		if len(set.aliases) > 0 {
			out.attributes = map[string]bool{}
			reader.OnAttribute = func(attribute string) { out.attributes[attribute] = true }
		}
		return out, p.ReadSpans(&reader, &out.batch)
	}, func(r *result) error {
		if r.batch.Rejected > 0 {
			return problem.New(r.batch.RejectReason, "export the traces with their ids")
		}
		for name := range r.attributes {
			if len(set.attributes) < maxAttributes || set.aliases[name] != nil {
				set.attributes[name] = true
			}
		}
		for i := range r.batch.Spans {
			set.addSpan(&r.batch.Spans[i], s)
		}
		return nil
	})
}

func (set *traceSet) addSpan(s *otlp.Span, from *source.File) {
	if s.Trace.IsEmpty() {
		set.orphanEvents = append(set.orphanEvents, orphanEvent{*s, from})
		return
	}
	t := set.byID[s.Trace]
	if t == nil {
		t = &spanGroup{id: s.Trace, file: from}
		set.byID[s.Trace] = t
	}
	if !s.Event && !t.hasSpans {
		t.file, t.hasSpans = from, true
	}
	var last otlp.Span
	if n := len(t.spans); n > 0 {
		last = *t.spans[n-1]
	}
	if s.Role == otlp.Other && s.Parent != 0 && !s.Event && !s.Remote && s.Usage == nil && s.USD == nil && s.Evaluations == nil &&
		s.Attributes == nil && (s.Conversation == "" || s.Conversation == last.Conversation) {
		t.links = append(t.links, spanLink{s.ID, s.Parent, s.Start, s.End})
		return
	}
	retained := *s
	if maps.Equal(s.Attributes, last.Attributes) {
		retained.Attributes = last.Attributes
	}
	// Clone the prompt and reply, which may be substrings that retain a long attribute.
	retained.Prompt = last.Prompt
	if s.Prompt != last.Prompt {
		retained.Prompt = strings.Clone(s.Prompt)
	}
	if retained.Role == otlp.Tool {
		retained.Reply = problem.TruncateText(retained.Reply, format.MaxOutputBytes)
	}
	retained.Reply = strings.Clone(retained.Reply)
	t.spans = append(t.spans, &retained)
}

// checkAliases rejects a mapped attribute that no span has, unless it is a column of verdicts.
func (set *traceSet) checkAliases(s *source.File, verdicts *verdictFile) error {
	for _, attribute := range slices.Sorted(maps.Keys(set.aliases)) {
		field := strings.TrimPrefix(set.aliases[attribute][0], "mapped ")
		if set.attributes[attribute] || verdicts != nil && verdicts.mapped[field] != "" {
			continue
		}
		remedy := "name an attribute of a span or of its resource"
		if nearest := problem.FindNearestName(attribute, slices.Sorted(maps.Keys(set.attributes))); nearest != "" {
			remedy = fmt.Sprintf("did you mean %q?", nearest)
		}
		return problem.AddLocation(problem.New(fmt.Sprintf("--map %s=%s names no attribute of these traces", field, attribute), remedy), s.Name, 0)
	}
	return nil
}

func (set *traceSet) indexByResponseID() map[string][]*spanGroup {
	tracesByResponse := map[string][]*spanGroup{}
	for _, t := range set.byID {
		for _, s := range t.spans {
			if known := tracesByResponse[s.CallID]; s.CallID != "" && s.Role != otlp.Tool && !s.Event && (known == nil || known[len(known)-1] != t) {
				tracesByResponse[s.CallID] = append(known, t)
			}
		}
	}
	return tracesByResponse
}

func (set *traceSet) attachOrphanEvents(compared *traceSet) error {
	if set.orphanEvents == nil {
		return nil
	}
	tracesByResponse, comparedByResponse := set.indexByResponseID(), compared.indexByResponseID()
	for _, e := range set.orphanEvents {
		found, others := tracesByResponse[e.span.CallID], comparedByResponse[e.span.CallID]
		if found == nil && others != nil {
			continue
		}
		if len(found) != 1 {
			return problem.AddLocation(problem.New(fmt.Sprintf("an evaluation refers to the response %q, which is in %s here", e.span.CallID, textfmt.Pluralize(len(found), "trace")),
				"add the file with its trace, or give the event a trace id"), e.file.Name, 0)
		}
		e.span.Trace = found[0].id
		set.addSpan(&e.span, e.file)
	}
	return nil
}
