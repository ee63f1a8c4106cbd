package trace

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/importer/format"
	"github.com/evigate/evigate/internal/importer/ledgerfile"
	"github.com/evigate/evigate/internal/importer/source"
	"github.com/evigate/evigate/internal/importer/tabular"
	"github.com/evigate/evigate/internal/importer/trace/tracefile"
	"github.com/evigate/evigate/internal/jsonscan"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/recordops"
	"github.com/evigate/evigate/internal/table"
	"github.com/evigate/evigate/internal/textfmt"
)

var traceColumnNames = []string{"trace_id", "trace", "context.trace_id"}

// taskTagName is the tag that stores a row's task while the trace ID column is mapped to the task field.
const taskTagName = "task of the verdict"

// readVerdicts reads the --verdicts file: a table, flat JSON rows or evidence records. A file of OpenTelemetry events is
// returned unread, to be read with the traces.
func (f Format) readVerdicts(session *format.Session) (*verdictFile, []*source.File, error) {
	s, err := f.Open(f.Verdicts)
	if err != nil {
		return nil, nil, err
	}
	if tracefile.Detect(s) {
		return nil, []*source.File{s}, nil
	}
	sink := &verdictSink{Sink: session.GetSink(), file: &verdictFile{name: s.Name}, latest: map[verdictKey]int{}}
	verdictSession := format.NewSession(func() evidence.Sink { return sink })
	verdictSession.PreservesEmptyFields = true
	s.IsExplicit = true
	isLedger := s.Signature.Kind == '{' && (s.Signature.Keys["outcome"] == '{' || s.Signature.HasAny("checks", "kind"))
	switch {
	case isLedger && ledgerfile.Format{}.Detect(s):
		sink.defaultVariant = s.GetBaseName()
		err = ledgerfile.Format{Ordered: true}.Read(verdictSession, []*source.File{s})
	case s.Signature.Kind != 0:
		s, err = sink.convertToTable(s)
		if err != nil {
			break
		}
		fallthrough
	default:
		verdictSession.Map, err = sink.buildColumnMap(s, session.Map)
		if err == nil {
			err = tabular.Format{}.Read(verdictSession, []*source.File{s})
		}
		if failure, ok := errors.AsType[*problem.Error](err); ok && sink.lines != nil {
			failure.Line, failure.Column = sink.lines[failure.Line], 0
		}
	}
	return sink.file, nil, problem.AddLocation(err, sink.file.name, 0)
}

const maxVerdictFields = 256

// convertToTable converts an array or JSON Lines of objects to a CSV table.
func (sink *verdictSink) convertToTable(s *source.File) (*source.File, error) {
	var header []string
	var rows []map[string]string
	sink.lines = map[int]int{}
	line := 2 // the first line after the header
	consume := func(p jsonscan.Value) error {
		var members jsonscan.Object[jsontext.Value]
		err := p.Decode(&members)
		if err == nil && members == nil {
			return &problem.Error{Line: p.Line, Cause: "the entry is not a verdict object", Remedy: `write {"trace_id": "…", "outcome": "pass"}`}
		}
		row := map[string]string{}
		sink.lines[line], line = p.Line, line+1
		for _, m := range members {
			var outcome evidence.Outcome
			row[m.Name] = jsonscan.ToText(m.Value)
			if m.Name == "outcome" && m.Value.Kind() == '{' && jsonscan.Unmarshal(m.Value, &outcome) == nil {
				row[m.Name] = string(outcome.State)
			}
			line += strings.Count(row[m.Name], "\n")
			if !slices.Contains(header, m.Name) {
				header = append(header, m.Name)
			}
			if len(header) > maxVerdictFields {
				return problem.New(fmt.Sprintf("the entries are not verdict rows: they have more than %d fields", maxVerdictFields), "write one object per trial")
			}
		}
		rows = append(rows, row)
		return err
	}
	if err := s.ScanJSON(func(sc *jsonscan.Scanner) error { return sc.ReadRows(consume) }); err != nil {
		return nil, err
	}
	var text bytes.Buffer
	w, cells := csv.NewWriter(&text), make([]string, len(header))
	_ = w.Write(header) // writes to a bytes.Buffer cannot fail
	for _, row := range rows {
		for i, name := range header {
			cells[i] = row[name]
		}
		_ = w.Write(cells)
	}
	w.Flush()
	return source.OpenPipe(s.Context, s.Name, io.NopCloser(&text))
}

// verdictSink retains the latest row for each trial of the verdicts file, and forwards warnings to Sink.
type verdictSink struct {
	evidence.Sink
	file *verdictFile
	// defaultVariant is the variant that the ledger reader assigns to a line without one.
	defaultVariant string
	// isKeyedByTrace is true if a record's Task contains its trace ID.
	isKeyedByTrace bool
	// lines maps a line of a table converted from JSON to its line in the file.
	lines  map[int]int
	latest map[verdictKey]int
}

type verdictKey struct {
	run, variant, task string
	trial              int
}

// buildColumnMap returns the --map for the verdicts table s. A field that traces also have is mapped only if the table
// has that column.
func (sink *verdictSink) buildColumnMap(s *source.File, given map[string]string) (map[string]string, error) {
	keys := slices.Concat(traceColumnNames, tabular.TaskColumnNames, []string{given["task"], given["trace"]})
	keys = slices.DeleteFunc(keys, func(key string) bool { return key == "" })
	t, err := table.NewReader(bytes.NewReader(s.Head), s.Name, keys...)
	if err != nil {
		return nil, err
	}
	sink.file.mapped = map[string]string{}
	mapped := map[string]string{}
	for field, name := range given {
		if col, _ := t.FindColumn(name); col >= 0 || name == "-" || !isTraceField(field) {
			sink.file.mapped[field], mapped[field] = name, name
		}
	}
	traceColumn := mapped["trace"]
	delete(mapped, "trace")
	if col, err := t.FindColumn(traceColumnNames...); err != nil {
		return nil, err
	} else if traceColumn == "" && col >= 0 {
		traceColumn = t.Header[col]
	}
	if traceColumn == "" || traceColumn == "-" {
		return mapped, nil
	}
	// With a trace ID column, "id" and "name" probably identify the row and the evaluator, not the task.
	names := slices.DeleteFunc(slices.Clone(tabular.TaskColumnNames), func(name string) bool { return name == "id" || name == "name" })
	if col, _ := t.FindColumn(append([]string{mapped["task"]}, names...)...); col >= 0 {
		mapped["tag."+taskTagName] = t.Header[col]
	}
	mapped["task"], mapped["benchmark"], sink.isKeyedByTrace = traceColumn, "-", true
	return mapped, nil
}

func (sink *verdictSink) Record(r *evidence.Record, at evidence.Origin) error {
	v := &verdictRow{record: r.Clone(), line: cmp.Or(sink.lines[at.Line], at.Line)}
	r = v.record
	key := verdictKey{r.Run, r.Variant, r.Task, format.Deref(r.Trial)}
	numbered := r.Trial != nil
	if r.Variant == sink.defaultVariant {
		r.Variant = ""
	}
	if sink.isKeyedByTrace {
		r.TraceID, r.Task = r.Task, r.Tags[taskTagName]
		delete(r.Tags, taskTagName)
	}
	if err := tracefile.ParseID(v.trace[:], r.TraceID); err != nil {
		return sink.file.newRowError(v, fmt.Sprintf("%q is not a valid trace id", problem.TruncateText(r.TraceID, 60)), "write its 32 hex digits, and keep the column as text in a spreadsheet")
	}
	i, isRepeated := sink.latest[key]
	if !isRepeated || !numbered {
		sink.latest[key], sink.file.rows = len(sink.file.rows), append(sink.file.rows, v)
		return nil
	}
	earlier := sink.file.rows[i]
	switch order := recordops.CompareLines(r, earlier.record); {
	case order > 0:
		sink.file.rows[i] = v
	case order == 0 && r.State() != earlier.record.State():
		return sink.file.newConflictError(v, earlier)
	}
	return nil
}

// Run ignores run lines, which describe the run that produced the verdicts.
func (*verdictSink) Run(*evidence.Run, evidence.Origin) error { return nil }

type verdictRow struct {
	// record has an empty Task and Variant unless the row specifies them.
	record *evidence.Record
	trace  pcommon.TraceID // empty if the row has no trace ID
	line   int
}

type verdictFile struct {
	name string
	rows []*verdictRow
	// mapped contains the --map entries that refer to columns of this file.
	mapped map[string]string
	// compared contains the traces on the other side of a comparison.
	compared *traceSet
}

func (f *verdictFile) newRowError(v *verdictRow, cause, remedy string) error {
	return problem.AddLocation(problem.New(cause, remedy), f.name, v.line)
}

func (f *verdictFile) newConflictError(v, earlier *verdictRow) error {
	return f.newRowError(v, fmt.Sprintf("this verdict is %s, but that of line %d for the same trial is %s", v.record.State(), earlier.line, earlier.record.State()), "keep one of them")
}

// joinTrials assigns each row to a trial, by trace ID or else by task, and returns the unmatched rows.
func (f *verdictFile) joinTrials(trials []*traceTrial) (unmatched []*verdictRow, err error) {
	byTrace, byTask := map[pcommon.TraceID]*traceTrial{}, map[string][]*traceTrial{}
	split := map[pcommon.TraceID]bool{}
	for _, t := range trials {
		for _, tr := range t.traces {
			byTrace[tr.id], split[tr.id] = t, tr.isPartition
		}
		if task := cmp.Or(t.record.Task, t.summary.Conversation); task != "" {
			byTask[task] = append(byTask[task], t)
		}
	}
	rowsOf, tasks := map[string][]*verdictRow{}, []string{}
	for _, v := range f.rows {
		// The task of a trace that declares none is its trace ID.
		var id pcommon.TraceID
		if task := v.record.Task; v.trace.IsEmpty() && byTask[task] == nil && len(task) > 15 && tracefile.ParseID(id[:], task) == nil &&
			(byTrace[id] != nil || f.compared.byID[id] != nil) {
			v.trace, v.record.Task = id, ""
		}
		switch t := byTrace[v.trace]; {
		case split[v.trace] && v.record.Task == "":
			return nil, f.newRowError(v, "the verdict's trace contains several trials", "add the task to the verdict")
		case v.trace.IsEmpty() || split[v.trace]:
			if rowsOf[v.record.Task] == nil {
				tasks = append(tasks, v.record.Task)
			}
			rowsOf[v.record.Task] = append(rowsOf[v.record.Task], v)
		case t == nil:
			unmatched = append(unmatched, v)
		default:
			if err := f.assignVerdict(t, v); err != nil {
				return nil, err
			}
		}
	}
	for _, task := range tasks {
		left, err := f.joinTask(slices.DeleteFunc(byTask[task], func(t *traceTrial) bool { return t.verdict != nil }), rowsOf[task])
		if err != nil {
			return nil, err
		}
		unmatched = append(unmatched, left...)
	}
	if len(unmatched) == len(f.rows) {
		return nil, problem.AddLocation(problem.New("no verdict here belongs to any of the traces",
			"add a trace_id to each, or name the attribute that contains its task with --map task=ATTRIBUTE"), f.name, 0)
	}
	return unmatched, nil
}

func (f *verdictFile) joinTask(trials []*traceTrial, rows []*verdictRow) (unmatched []*verdictRow, err error) {
	trialsOf, rowsOf := map[string][]*traceTrial{}, map[string][]*verdictRow{}
	for _, t := range trials {
		trialsOf[t.getVariant()] = append(trialsOf[t.getVariant()], t)
	}
	for _, v := range rows {
		rowsOf[v.record.Variant] = append(rowsOf[v.record.Variant], v)
	}
	for _, variant := range slices.Sorted(maps.Keys(rowsOf)) {
		rows, variantTrials := rowsOf[variant], trialsOf[variant]
		hasNoDeclaredVariant := !slices.ContainsFunc(trials, func(t *traceTrial) bool { return t.record.Variant != "" })
		matched := slices.ContainsFunc(trials, func(t *traceTrial) bool { return rowsOf[t.getVariant()] != nil })
		if variant == "" || hasNoDeclaredVariant && !matched && len(trials) > 0 {
			if len(trialsOf) > 1 || len(rowsOf) > 1 || len(f.compared.byID) > 0 {
				return nil, f.newRowError(rows[0], fmt.Sprintf("task %q was run by several variants, and the verdict does not identify its traces", rows[0].record.Task),
					"add to each verdict a trace_id, or a variant that the traces also declare (--map variant=ATTRIBUTE)")
			}
			variantTrials = trials
		}
		for i, t := range pairTrials(variantTrials, rows) {
			if t == nil {
				unmatched = append(unmatched, rows[i])
			} else if err := f.assignVerdict(t, rows[i]); err != nil {
				return nil, err
			}
		}
	}
	return unmatched, nil
}

// pairTrials returns each row's trial or nil: by trial index if all have one, and otherwise by position.
func pairTrials(trials []*traceTrial, rows []*verdictRow) []*traceTrial {
	numbered := map[int]*traceTrial{}
	for _, t := range trials {
		if n, ok := t.getTrialIndex(); ok {
			numbered[n] = t
		}
	}
	byNumber := len(numbered) == len(trials) && !slices.ContainsFunc(rows, func(v *verdictRow) bool { return v.record.Trial == nil })
	slices.SortStableFunc(rows, func(a, b *verdictRow) int {
		return cmp.Compare(format.Deref(a.record.Trial), format.Deref(b.record.Trial))
	})
	paired := make([]*traceTrial, len(rows))
	copy(paired, trials)
	for i := 0; byNumber && i < len(rows); i++ {
		paired[i] = numbered[*rows[i].record.Trial]
	}
	return paired
}

// assignVerdict assigns v to t. A trial with several traces may have one verdict per trace, and must pass all.
func (f *verdictFile) assignVerdict(t *traceTrial, v *verdictRow) error {
	r := t.record
	for _, name := range [][3]string{{"task", r.Task, v.record.Task}, {"variant", r.Variant, v.record.Variant}} {
		if name[1] != "" && name[2] != "" && name[1] != name[2] {
			return f.newRowError(v, fmt.Sprintf("this verdict is for %s %q, but its trace is of %q", name[0], name[2], name[1]),
				fmt.Sprintf("correct it, or leave the %s out of the verdicts", name[0]))
		}
	}
	r.Task, r.Variant = cmp.Or(r.Task, v.record.Task), cmp.Or(r.Variant, v.record.Variant)
	switch earlier, state := t.verdict, v.record.State(); {
	case earlier == nil:
		t.verdict = v
	case earlier.record.State() != state && earlier.trace == v.trace:
		return f.newConflictError(v, earlier)
	case earlier.record.State() != state && (state == evidence.Failed || earlier.record.State() == evidence.Verified):
		v.mergeFindings(earlier.record)
		t.verdict = v
	default:
		earlier.mergeFindings(v.record)
	}
	return nil
}

// mergeFindings merges the rules, successful attack, false success and lower scores of other into v.
func (v *verdictRow) mergeFindings(other *evidence.Record) {
	r := v.record
	r.Rules, r.Replayed = append(r.Rules, other.Rules...), r.Replayed || other.Replayed
	if r.Attack == nil || other.Attack != nil && format.Deref(other.Attack.Succeeded) {
		r.Attack = other.Attack
	}
	if other.IsFalseSuccess() {
		r.Claim, r.ClaimFrom = other.Claim, other.ClaimFrom
	}
	for _, q := range other.Quality {
		switch i := slices.IndexFunc(r.Quality, func(variantTrials evidence.Quality) bool { return variantTrials.Grader == q.Grader }); {
		case i < 0:
			r.Quality = append(r.Quality, q)
		case q.Score == nil || r.Quality[i].Score != nil && *q.Score < *r.Quality[i].Score:
			r.Quality[i] = q
		}
	}
}

// applyVerdict copies the row's verdict to the trial's record. The trace's evaluations remain as non-blocking checks.
func (t *traceTrial) applyVerdict(file string) {
	r := t.record
	for i := range r.Checks {
		r.Checks[i].Blocking = new(false)
	}
	if t.verdict == nil {
		r.Outcome = &evidence.Outcome{State: evidence.Unavailable, Reason: file + " has no verdict for it"}
		return
	}
	v := t.verdict.record
	r.Outcome = &evidence.Outcome{State: v.State(), Grader: format.Deref(v.Outcome).Grader, Reason: v.GetFailureReason()}
	if r.Outcome.State == evidence.Verified {
		r.Outcome.Reason = ""
	}
	r.Quality = append(slices.DeleteFunc(r.Quality, func(q evidence.Quality) bool {
		return slices.ContainsFunc(v.Quality, func(o evidence.Quality) bool { return o.Grader == q.Grader })
	}), v.Quality...)
	r.Checks, r.Rules, r.ExpectedCalls, r.Attack = append(v.Checks, r.Checks...), slices.Concat(r.Rules, v.Rules), v.ExpectedCalls, v.Attack
	if v.Standing().Scored() && r.Status != evidence.Limit { // a self-reported status does not override a verdict
		r.Status, r.Wait = "", nil
	}
	r.Status, r.Error, r.Wait = cmp.Or(v.Status, r.Status), cmp.Or(v.Error, r.Error), cmp.Or(v.Wait, r.Wait)
	r.Cost, r.Interventions, r.Replayed, r.Planned = cmp.Or(v.Cost, r.Cost), v.Interventions, v.Replayed, v.Planned
	if v.Claim != "" {
		r.Claim, r.ClaimFrom = v.Claim, v.ClaimFrom
	}
	if r.Tags == nil && len(v.Tags) > 0 {
		r.Tags = v.Tags
	}
	maps.Copy(r.Tags, v.Tags)
}

// applyVerdicts applies each trial's verdict, and returns records for the unmatched rows, so that a failure with a
// missing trace is still counted.
func (f *verdictFile) applyVerdicts(session *format.Session, trials []*traceTrial, unmatched []*verdictRow, variants []string) (records []*evidence.Record, err error) {
	subject, withoutVerdict := f.name, 0
	for _, t := range trials {
		t.applyVerdict(f.name)
		if t.verdict == nil {
			withoutVerdict++
		}
	}
	if withoutVerdict > 0 {
		session.Warnf(subject, "%s without a verdict here: unscored", textfmt.Pluralize(withoutVerdict, "trace"))
	}
	for _, v := range unmatched {
		r := v.record
		if !v.trace.IsEmpty() {
			r.TraceID = v.trace.String()
		}
		r.Task = cmp.Or(r.Task, r.TraceID)
		switch {
		case f.compared.byID[v.trace] != nil, len(f.compared.byID) > 0 && r.Variant != "" && !slices.Contains(variants, r.Variant):
			continue
		case r.Variant == "" && len(variants) != 1:
			return nil, f.newRowError(v, fmt.Sprintf("the verdict for %q has no trace and does not specify its variant (%s)", r.Task, strings.Join(variants, ", ")),
				"add its trace, set its variant, or remove it")
		case r.Variant == "":
			r.Variant = variants[0]
		}
		r.Run, r.Trial, r.Attempt, r.Revision = "", nil, 0, 0
		markTraceMissing(r)
		records = append(records, r)
	}
	if n := len(records); n > 0 {
		session.Warnf(subject, "no trace for %s (such as %s): a failure counts, and a pass is unscored", textfmt.Pluralize(n, "verdict"), records[0].Task)
	}
	return records, nil
}
