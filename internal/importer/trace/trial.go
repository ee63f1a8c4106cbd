package trace

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	"github.com/zeebo/xxh3"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/importer/format"
	"github.com/evigate/evigate/internal/importer/source"
	"github.com/evigate/evigate/internal/otlp"
	"github.com/evigate/evigate/internal/parallel"
	"github.com/evigate/evigate/internal/textfmt"
)

// traceTrial is one trial: a trace, or several traces that declare the same trial.
type traceTrial struct {
	traces  []*spanGroup
	summary *otlp.Summary
	// record has an empty Task and Variant until a trace or verdict declares them.
	record *evidence.Record
	// verdict is the trial's row of the --verdicts file, or nil.
	verdict *verdictRow
}

func (t *traceTrial) getFile() *source.File { return t.traces[0].file }

func (t *traceTrial) hasSpans() bool { return t.traces[0].hasSpans }

func (t *traceTrial) getVariant() string {
	service := cmp.Or(t.summary.Attributes[otlp.AttrAgent], t.summary.Service)
	if service != "" && t.summary.Version != "" {
		service += "@" + t.summary.Version
	}
	return cmp.Or(t.record.Variant, service, t.getFile().GetBaseName())
}

func (t *traceTrial) getTrialIndex() (int, bool) {
	n, err := strconv.Atoi(t.summary.Attributes[otlp.AttrTrial])
	return n, err == nil
}

func (t *traceTrial) summarizeSpans() {
	var spans []otlp.Span
	for _, tr := range t.traces {
		first := len(spans)
		spans = append(spans, tr.listSpans()...)
		// A span's id is unique only within its trace.
		for i, salt := first, xxh3.Hash(tr.id[:]); len(t.traces) > 1 && i < len(spans); i++ {
			spans[i].ID ^= salt
			if spans[i].Parent != 0 {
				spans[i].Parent ^= salt
			}
		}
	}
	t.summary = otlp.SummarizeTrace(otlp.SortAndDedupSpans(spans))
	t.record = t.summary.BuildRecord()
}

// groupTrials sorts the traces by start time, and merges those of one file that declare the same trial.
func (set *traceSet) groupTrials() []*traceTrial {
	var single []*traceTrial
	_ = parallel.Map(parallel.FromSlice(slices.Collect(maps.Values(set.byID))), func(t *spanGroup) (trials []*traceTrial, _ error) { // neither callback fails
		for _, part := range t.splitByTask() {
			trial := &traceTrial{traces: []*spanGroup{part}}
			trial.summarizeSpans()
			trials = append(trials, trial)
		}
		return trials, nil
	}, func(trials []*traceTrial) error { single = append(single, trials...); return nil })
	slices.SortStableFunc(single, func(a, b *traceTrial) int {
		return cmp.Or(a.summary.Start.Compare(b.summary.Start), slices.Compare(a.traces[0].id[:], b.traces[0].id[:]))
	})

	// A later turn of a conversation may declare only the trial, and inherit the first turn's task.
	type key struct {
		from                      *source.File
		variant, task, trial, key string
	}
	keyOf := func(t *traceTrial) key {
		return key{t.getFile(), t.record.Variant, t.record.Task, t.summary.Attributes[otlp.AttrTrial], t.record.Key}
	}
	declared := map[key][]key{}
	for _, t := range single {
		k := keyOf(t)
		if bare := (key{from: k.from, trial: k.trial, key: k.key}); k.task != "" && len(declared[bare]) < 2 && !slices.Contains(declared[bare], k) {
			declared[bare] = append(declared[bare], k)
		}
	}
	var trials []*traceTrial
	first := map[key]*traceTrial{}
	for _, t := range single {
		k := keyOf(t)
		if only := declared[key{from: k.from, trial: k.trial, key: k.key}]; k.task == "" && len(only) == 1 && (k.variant == "" || k.variant == only[0].variant) {
			k = only[0]
		}
		_, numbered := t.getTrialIndex()
		if one := first[k]; one != nil && (k.trial != "" || k.key != "") && (k.task != "" || !numbered) {
			one.traces = append(one.traces, t.traces...)
			continue
		}
		first[k], trials = t, append(trials, t)
	}
	for _, t := range trials {
		if len(t.traces) > 1 {
			t.summarizeSpans()
		}
	}
	return trials
}

func emitTrials(session *format.Session, files []*source.File, trials []*traceTrial, verdicts *verdictFile) error {
	subject := files[0].Name
	if len(files) > 1 {
		subject += " and " + textfmt.Pluralize(len(files)-1, "other file")
	}
	var unmatched []*verdictRow
	var err error
	if verdicts != nil {
		unmatched, err = verdicts.joinTrials(trials)
		if err != nil {
			return err
		}
	}
	traces := len(trials)
	trials = slices.DeleteFunc(trials, func(t *traceTrial) bool {
		return t.verdict == nil && !t.summary.IsAgentTrace && t.summary.Attributes[attrOutcome] == "" && t.summary.Attributes[attrScore] == ""
	})
	if len(trials) == 0 {
		return session.ReportEmptyLog(subject, "", "", 0, "no span is a model call, a tool call or an agent in the GenAI conventions or OpenInference")
	}
	if traces > len(trials) {
		session.Warnf(subject, "skipped %s with no model call, tool call, agent or task", textfmt.Pluralize(traces-len(trials), "trace"))
	}
	warnAmbiguousTrials(session, subject, trials)
	variants := assignTrialNames(trials)
	var unmatchedRecords []*evidence.Record
	if verdicts == nil {
		err = gradeTraces(session, subject, trials, len(variants) > 0)
	} else {
		unmatchedRecords, err = verdicts.applyVerdicts(session, trials, unmatched, variants)
	}
	if err == nil {
		err = emitVersionConflicts(session, trials)
	}
	if err != nil {
		return err
	}
	for _, t := range trials {
		if err := session.EmitRecord(t.record, t.getFile(), 0); err != nil {
			return err
		}
	}
	for _, r := range unmatchedRecords {
		if err := session.EmitRecord(r, trials[0].getFile(), 0); err != nil {
			return err
		}
	}
	return nil
}

// emitVersionConflicts emits two run lines for each variant whose traces declare different versions of one service, so
// that the gate does not merge them.
func emitVersionConflicts(session *format.Session, trials []*traceTrial) error {
	firstTrials, isEmitted := map[[2]string]*traceTrial{}, map[string]bool{}
	for _, t := range trials {
		variant := t.record.Variant
		if !t.hasSpans() || t.summary.Version == "" || isEmitted[variant] {
			continue
		}
		key := [2]string{variant, t.summary.Service}
		first := cmp.Or(firstTrials[key], t)
		firstTrials[key] = first
		if first.summary.Version == t.summary.Version {
			continue
		}
		isEmitted[variant] = true
		for _, trial := range []*traceTrial{first, t} {
			line := &evidence.Run{Kind: evidence.KindRun, Run: cmp.Or(trial.record.Run, trial.getFile().Name), Variants: []evidence.RunVariant{{Name: variant, Version: trial.summary.Version}}}
			if err := session.GetSink().Run(line, evidence.Origin{File: trial.getFile().Name}); err != nil {
				return err
			}
		}
	}
	return nil
}

func warnAmbiguousTrials(session *format.Session, subject string, trials []*traceTrial) {
	withoutTask, turns, withoutRoot := 0, 0, 0
	conversations := map[[3]string]bool{}
	for _, t := range trials {
		if t.record.Task == "" {
			withoutTask++
		}
		if t.hasSpans() && !t.summary.Ended && !t.traces[0].isPartition {
			withoutRoot++
		}
		key := [3]string{t.record.Variant, t.record.Task, t.summary.Conversation}
		if conversations[key] && t.summary.Conversation != "" && t.summary.Attributes[otlp.AttrTrial] == "" {
			turns++
		}
		conversations[key] = true
	}
	if withoutTask > 0 {
		session.Warnf(subject, "no task is named in %s, so each is a task of its own; --map task=ATTRIBUTE names one", textfmt.Pluralize(withoutTask, "trace"))
	}
	if turns > 0 {
		session.Warnf(subject, "each trace is a trial, also %s in an earlier one's conversation; --map trial=session.id or trial=gen_ai.conversation.id joins turns",
			textfmt.Pluralize(turns, "trace"))
	}
	if withoutRoot > 0 {
		session.Warnf(subject, "the root span of %s is missing, so calls and tokens may be too", textfmt.Pluralize(withoutRoot, "trace"))
	}
}

// assignTrialNames sets default tasks and variants, and returns the variants of the trials that have spans.
func assignTrialNames(trials []*traceTrial) []string {
	variants := map[string]bool{}
	for _, t := range trials {
		t.record.TraceID = t.traces[0].id.String()
		t.record.Task = cmp.Or(t.record.Task, t.record.TraceID)
		if t.hasSpans() {
			t.record.Variant = t.getVariant()
			variants[t.record.Variant] = true
		}
	}
	names := slices.Sorted(maps.Keys(variants))
	for _, t := range trials {
		if t.record.Variant == "" && len(names) == 1 { // an evaluation's service is the evaluator
			t.record.Variant = names[0]
		}
		t.record.Variant = t.getVariant()
	}
	return names
}

// splitByTask partitions a trace by task, for a harness that runs all tasks under one root span. A span belongs to its
// nearest ancestor that declares a task. Calls outside any task form one more partition.
func (t *spanGroup) splitByTask() []*spanGroup {
	type key struct{ variant, task, trial string }
	declared, hasSeveralTrials := map[string]string{}, false
	for _, s := range t.spans {
		for _, attribute := range [...]string{otlp.AttrVariant, otlp.AttrTask, otlp.AttrTrial} {
			if value := s.Attributes[attribute]; value != "" {
				hasSeveralTrials, declared[attribute] = hasSeveralTrials || declared[attribute] != "" && declared[attribute] != value, value
			}
		}
	}
	if !hasSeveralTrials {
		return []*spanGroup{t}
	}
	spans := otlp.SortAndDedupSpans(t.listSpans())
	otlp.InheritTrialAttributes(spans)
	parts := map[key]*spanGroup{}
	var order []*spanGroup
	for i := range spans {
		s := &spans[i]
		k := key{s.Attributes[otlp.AttrVariant], s.Attributes[otlp.AttrTask], s.Attributes[otlp.AttrTrial]}
		if k.task == "" {
			k = (key{})
			if s.Role != otlp.Tool && s.Role != otlp.Model && s.Evaluations == nil {
				continue // a span of the harness
			}
		}
		if parts[k] == nil {
			parts[k] = &spanGroup{id: t.id, file: t.file, hasSpans: t.hasSpans, isPartition: true}
			order = append(order, parts[k])
		}
		parts[k].spans = append(parts[k].spans, s)
	}
	if declared[otlp.AttrTask] == "" {
		return []*spanGroup{t}
	}
	return order
}

func (t *spanGroup) listSpans() []otlp.Span {
	spans := make([]otlp.Span, 0, len(t.spans)+len(t.links))
	for _, s := range t.spans {
		spans = append(spans, *s)
	}
	for _, p := range t.links {
		spans = append(spans, otlp.Span{ID: p.id, Parent: p.parent, Start: p.start, End: p.end})
	}
	return spans
}
