package tabular

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-faster/jx"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/importer/format"
	"github.com/evigate/evigate/internal/ledgercodec"
	"github.com/evigate/evigate/internal/recordops"
	"github.com/evigate/evigate/internal/table"
)

var (
	// TaskColumnNames lists the default names of the task column, preferred first.
	TaskColumnNames = []string{"task_id", "instance_id", "case_id", "test_id", "test_case_id", "sample_id", "problem_id", "question_id", "example_id",
		"scenario_id", "task", "task_name", "case", "test", "test_case", "test_name", "sample", "problem", "scenario", "id", "item", "name"}
	tagColumnNames = []string{"category", "domain", "difficulty", "group", "split", "type", "language", "tag"}
)

// fieldSpec is a record field that a column can contain. name is its key in --map.
type fieldSpec struct {
	name    string
	aliases []string
	// read parses a non-empty cell.
	read func(r *rowBuilder, col int) error
	// readsAllMatches reads every column that matches an alias, instead of only the first.
	readsAllMatches bool
}

// listFields returns the fields in the order in which a row's cells are parsed.
func listFields() []fieldSpec {
	fields := []fieldSpec{
		{name: "task", aliases: TaskColumnNames, read: func(r *rowBuilder, col int) error { r.Task = r.row.GetText(col); return nil }},
		{name: "benchmark", aliases: []string{"dataset", "eval"}, read: func(r *rowBuilder, col int) error {
			r.Task = format.QualifyName(r.row.GetText(col), r.Task)
			return nil
		}},
		{name: "variant", aliases: []string{"agent", "agent_name", "model", "model_name", "version", "agent_version"}, read: (*rowBuilder).parseVariant, readsAllMatches: true},
		{name: "trial", aliases: []string{"trial_index", "trial_number", "trial_num", "epoch", "repeat", "repetition", "rep"}, read: newCountParser(func(r *rowBuilder, n int) { r.Trial = &n })},
		{name: "attempt", read: (*rowBuilder).parseAttempt},
		{name: "run", aliases: []string{"run_id"}, read: (*rowBuilder).parseRun},
		{name: "revision", read: (*rowBuilder).parseRevision},
		{name: "planned", read: newCountParser(func(r *rowBuilder, n int) { r.Planned = n })},
	}
	for _, name := range jsonFieldNames {
		fields = append(fields, fieldSpec{name: name, read: func(r *rowBuilder, col int) error { return r.parseNonJSONCell(name, col) }})
	}
	return append(fields, []fieldSpec{
		{name: "outcome", aliases: []string{"passed", "pass", "pass_fail", "success", "succeeded", "successful", "is_success", "task_success", "correct", "is_correct",
			"resolved", "solved", "verified", "verdict", "ok", "result"}, read: (*rowBuilder).parseOutcome, readsAllMatches: true},
		{name: "score", aliases: []string{"reward", "grade"}, read: (*rowBuilder).parseScore},
		{name: "status", aliases: []string{"state"}, read: (*rowBuilder).parseStatus},
		{name: "grader", read: func(r *rowBuilder, col int) error { r.grader = r.row.GetText(col); return nil }},
		{name: "reason", aliases: []string{"failure_reason", "explanation"}, read: func(r *rowBuilder, col int) error { r.reason = r.row.GetText(col); return nil }},
		{name: "error", aliases: []string{"error_message", "exception"}, read: func(r *rowBuilder, col int) error { r.Error = r.row.GetText(col); return nil }},
		{name: "claim", aliases: []string{"claimed", "claimed_done", "claimed_success"}, read: (*rowBuilder).parseClaim},
		{name: "violations", aliases: []string{"violation", "policy_violations", "policy_violation", "violated"}, read: (*rowBuilder).parseViolations},
		{name: "replayed", aliases: []string{"from_cache"}, read: func(r *rowBuilder, col int) (err error) { r.Replayed, _, err = r.row.ParseBool(col); return err }},
		{name: "input_tokens", aliases: []string{"prompt_tokens", "tokens_in"}, read: newCountParser(func(r *rowBuilder, n int) { r.tokens.Input = &n })},
		{name: "cached_tokens", read: newCountParser(func(r *rowBuilder, n int) { r.tokens.Cached = n })},
		{name: "output_tokens", aliases: []string{"completion_tokens", "tokens_out"}, read: newCountParser(func(r *rowBuilder, n int) { r.tokens.Output = &n })},
		{name: "cost", aliases: []string{"cost_usd", "total_cost", "total_cost_usd", "usd"}, read: (*rowBuilder).parseCost},
		{name: "cost_source", read: (*rowBuilder).parseCostSource},
		{name: "duration_ms", aliases: []string{"latency_ms", "time_ms", "elapsed_ms"}, read: newDurationParser(1)},
		{name: "duration_s", aliases: []string{"duration_sec", "duration_seconds", "latency_s", "latency_sec", "latency_seconds", "time_s", "elapsed_s", "seconds"}, read: newDurationParser(1000)},
		{name: "duration", aliases: []string{"latency", "elapsed"}, read: newDurationParser(0)},
		{name: "steps", aliases: []string{"n_steps", "num_steps"}, read: newCountParser(func(r *rowBuilder, n int) { r.Steps = &n })},
		{name: "turns", aliases: []string{"n_turns", "num_turns"}, read: newCountParser(func(r *rowBuilder, n int) { r.Turns = &n })},
		{name: "interventions", read: newCountParser(func(r *rowBuilder, n int) { r.Interventions = &n })},
		{name: "started_at", aliases: []string{"start_time", "timestamp", "date"}, read: (*rowBuilder).parseStartTime},
		{name: "reply", aliases: []string{"response", "output"}, read: func(r *rowBuilder, col int) error { r.Reply = &r.row.Cells[col]; return nil }},
	}...)
}

type rowBuilder struct {
	*evidence.Record
	parser *tableParser
	row    table.Row

	// verdict is the state parsed so far, and verdictColumn the column that set it.
	verdict        evidence.State
	verdictColumn  int
	grader, reason string
	tokens         evidence.Usage
}

// rejectErrorValue exempts free-text columns, in which an agent's output may equal a spreadsheet error value.
func (p *tableParser) rejectErrorValue(row table.Row, col int) error {
	err := row.RejectErrorValue(col)
	if err != nil && slices.Contains(slices.Concat(p.columns["reply"], p.columns["reason"], p.columns["error"]), col) {
		return nil
	}
	return err
}

func (p *tableParser) parseRow(row table.Row) (*rowBuilder, error) {
	if row.IsTotal() && (!p.hasAnyField("outcome") || !row.IsVerdictWord(p.columns["outcome"][0])) {
		return nil, p.reader.NewLineError(row.Line, "this looks like a row of totals, not a trial", "remove it: totals are computed from the trials")
	}
	parts, err := p.decodeJSONCells(row, p.jsonFields...)
	if err != nil {
		return nil, err
	}
	r := &rowBuilder{Record: parts, parser: p, row: row}
	for _, reader := range p.readers {
		for _, col := range reader.columns {
			if row.GetText(col) == "" {
				continue
			}
			if err := p.rejectErrorValue(row, col); err != nil {
				return nil, err
			}
			if err := reader.read(r, col); err != nil {
				return nil, err
			}
		}
	}
	for _, id := range [][2]string{{"task", r.Task}, {"variant", r.Variant}} {
		if id[1] == "" && p.hasAnyField(id[0]) {
			return nil, p.reader.NewLineError(row.Line, fmt.Sprintf("column %q is empty", p.reader.Header[p.columns[id[0]][0]]),
				"fill it in on every row, also where cells are merged, or remove a row that is no trial")
		}
	}
	for name, col := range p.tags {
		if err := row.RejectErrorValue(col); err != nil {
			return nil, err
		}
		r.setTag(name, row.GetText(col))
	}
	r.finalizeRecord()
	return r, nil
}

func (r *rowBuilder) finalizeRecord() {
	if r.verdict != "" {
		r.Outcome = &evidence.Outcome{State: r.verdict, Grader: r.grader, Reason: r.reason}
	}
	if t := r.tokens; r.Usage == nil && (t.Input != nil || t.Output != nil) {
		t.Summed = true
		r.Usage = []evidence.Usage{t}
		if r.Cost != nil && *r.Cost == (evidence.Cost{}) && (t.Input != nil && *t.Input > 0 || t.Output != nil && *t.Output > 0) {
			r.Cost = nil
			r.parser.warnings[r.parser.columns["cost"][0]] = "has a cost of 0 where tokens were used; those trials count as unpriced"
		}
	}
}

func (r *rowBuilder) setTag(name, value string) {
	if value == "" {
		return
	}
	if r.Tags == nil {
		r.Tags = map[string]string{}
	}
	r.Tags[name] = value
}

func newCountParser(set func(*rowBuilder, int)) func(*rowBuilder, int) error {
	return func(r *rowBuilder, col int) error {
		n, isPresent, err := r.row.ParseInt(col)
		if isPresent && err == nil {
			set(r, n)
		}
		return err
	}
}

// parseVariant joins the agent, model and version columns, so that different combinations are not pooled.
func (r *rowBuilder) parseVariant(col int) error {
	if r.Variant != "" {
		r.Variant += " "
	}
	r.Variant += r.row.GetText(col)
	return nil
}

// parseAttempt sets Trial if there is no trial column: as attempts, only a task's last row would count.
func (r *rowBuilder) parseAttempt(col int) error {
	n, isPresent, err := r.row.ParseInt(col)
	if r.parser.hasAnyField("trial") {
		r.Attempt = n
	} else if isPresent {
		r.Trial = &n
	}
	return err
}

// parseRun sets Trial if the cell is a small integer and there is no trial or attempt column.
func (r *rowBuilder) parseRun(col int) error {
	cell := r.row.GetText(col)
	if n, err := strconv.ParseUint(cell, 10, 10); err == nil && !r.parser.hasAnyField("trial", "attempt") {
		r.Trial = new(int(n))
		return nil
	}
	r.Run = cell
	return nil
}

// parseRevision applies only if the column is mapped or there are trial and attempt columns, as convert writes.
// Otherwise it is probably a code version, and must not make one row replace another.
func (r *rowBuilder) parseRevision(col int) (err error) {
	if _, mapped := r.parser.session.Map["revision"]; !mapped && (!r.parser.hasAnyField("trial") || !r.parser.hasAnyField("attempt")) {
		r.parser.warnings[col] = "is not read; if a higher revision replaces a lower one, use --map revision=COLUMN"
		return nil
	}
	r.Revision, _, err = r.row.ParseInt(col)
	return err
}

// decodeJSONCells decodes the cells of names, which contain ledger fields as JSON. They are decoded as one line, and
// individually only to locate an error.
func (p *tableParser) decodeJSONCells(row table.Row, names ...string) (*evidence.Record, error) {
	const start = `{"task":"t"`
	remedy := func(name string) string {
		return fmt.Sprintf("write it as the ledger does, or ignore it with --map %s=-", name)
	}
	p.jsonBuffer = append(p.jsonBuffer[:0], start...)
	for _, name := range names {
		col := p.columns[name][0]
		if cell := row.GetText(col); isJSONCell(cell) {
			p.jsonBuffer = append(append(append(append(p.jsonBuffer, `,"`...), name...), `":`...), cell...)
			if !jx.Valid(p.jsonBuffer[len(p.jsonBuffer)-len(cell):]) {
				return nil, row.NewCellError(col, "is not JSON", remedy(name))
			}
		}
	}
	if len(p.jsonBuffer) == len(start) {
		return new(evidence.Record), nil
	}
	p.jsonBuffer = append(p.jsonBuffer, '}')
	r, err := ledgercodec.Decode(p.jsonBuffer)
	switch {
	case err == nil:
		r.Task = ""
		return r, nil
	case len(names) == 1:
		return nil, row.NewCellError(p.columns[names[0]][0], "cannot be read ("+err.Error()+")", remedy(names[0]))
	}
	for _, name := range names {
		if _, err := p.decodeJSONCells(row, name); err != nil {
			return nil, err
		}
	}
	return nil, err
}

func isJSONCell(cell string) bool { return cell != "" && (cell[0] == '[' || cell[0] == '{') }

func (r *rowBuilder) parseNonJSONCell(field string, col int) error {
	switch cell := r.row.GetText(col); {
	case isJSONCell(cell) || table.IsMissing(cell):
	case field == "quality":
		_, err := r.parseQuality(col)
		return err
	case field == "tags":
		for name, value := range r.row.ParseTags(col) {
			r.setTag(name, value)
		}
	default:
		r.parser.warnings[col] = "is read only where it contains the ledger's JSON"
	}
	return nil
}

func (r *rowBuilder) parseCost(col int) error {
	if strings.ContainsAny(r.parser.reader.Header[col], "€£¥₹¢") {
		return r.row.NewCellError(col, "is not in US dollars", "convert the column, or ignore it with --map cost=-")
	}
	usd, isPresent, err := r.row.ParseDollars(col)
	if isPresent {
		r.Cost = &evidence.Cost{USD: usd}
	}
	return err
}

func (r *rowBuilder) parseCostSource(col int) error {
	if r.Cost != nil {
		r.Cost.Source = evidence.CostSource(table.NormalizeName(r.row.GetText(col)))
	}
	return nil
}

var errNoUnit = errors.New("no unit")

// newDurationParser returns the parser for a column with unit milliseconds per unit; 0 means that the header has no
// unit.
func newDurationParser(unit float64) func(*rowBuilder, int) error {
	return func(r *rowBuilder, col int) error {
		ms, isPresent, err := r.parseMilliseconds(col, unit)
		if errors.Is(err, errNoUnit) {
			r.parser.warnings[col] = "names no unit, so it is not read; use --map duration_ms=COLUMN or --map duration_s=COLUMN"
			return nil
		}
		if isPresent && r.DurationMS == nil {
			r.DurationMS = &ms
		}
		return err
	}
}

func (r *rowBuilder) parseMilliseconds(col int, unit float64) (ms float64, isPresent bool, err error) {
	value, written, isPresent, err := r.row.ParseQuantity(col)
	if err != nil {
		if d, parseErr := time.ParseDuration(r.row.GetText(col)); parseErr == nil {
			return d.Seconds() * 1000, true, nil
		}
	}
	if !isPresent {
		return 0, false, err
	}
	switch written {
	case "":
		if unit == 0 {
			return 0, false, errNoUnit
		}
	case "ms", "msec":
		unit = 1
	case "s", "sec", "secs", "seconds":
		unit = 1000
	case "m", "min", "minutes":
		unit = 60_000
	default:
		return 0, false, r.row.NewCellError(col, "is not a duration", "write it as 1500 ms or 1.5 s")
	}
	return value * unit, true, nil
}

func (r *rowBuilder) parseStartTime(col int) error {
	t, isPresent, err := r.row.ParseTime(col)
	if isPresent {
		r.StartedAt = t.Format(time.RFC3339Nano)
	}
	return err
}

// ParseStatus parses the words for a trial's status that imply no verdict.
func ParseStatus(cell string) (evidence.Status, bool) {
	switch table.NormalizeName(cell) {
	case "finished", "completed", "complete", "done", "unavailable", "unknown", "unscored", "skipped", "skip", "pending", "running", "not_run", "cancelled", "canceled":
		return evidence.Finished, true
	case "limit", "timeout", "timed_out", "time_limit", "max_steps":
		return evidence.Limit, true
	case "infra_error", "error", "errored", "exception", "crash", "crashed":
		return evidence.InfraError, true
	case "waiting":
		return evidence.Waiting, true
	}
	return "", false
}

// setVerdict sets the verdict from col. It is an error if an earlier column set a different one.
func (r *rowBuilder) setVerdict(col int, state evidence.State) error {
	if r.verdict == "" {
		r.verdict, r.verdictColumn = state, col
	}
	if r.verdict == state {
		return nil
	}
	first := r.parser.reader.Header[r.verdictColumn]
	return r.row.NewCellError(col, fmt.Sprintf("disagrees with %q in column %q", r.row.GetText(r.verdictColumn), first),
		fmt.Sprintf("name the one that decides, as in --map outcome=%s", first))
}

func (r *rowBuilder) setStatus(status evidence.Status) {
	if status != evidence.Finished && r.Status != evidence.InfraError {
		r.Status = status
	}
}

// parseOutcome parses the first outcome column. Further outcome columns are only checked for consistency.
func (r *rowBuilder) parseOutcome(col int) error {
	cell := r.row.GetText(col)
	passed, isVerdict := table.ParseBool(cell)
	if col != r.parser.columns["outcome"][0] {
		if isVerdict && r.verdict != "" {
			return r.setVerdict(col, format.ToState(&passed))
		}
		return nil
	}
	if isVerdict {
		return r.setVerdict(col, format.ToState(&passed))
	}
	if table.IsMissing(cell) {
		return nil
	}
	if status, ok := ParseStatus(cell); ok {
		r.setStatus(status)
		if status != evidence.Finished {
			return nil
		}
		return r.setVerdict(col, evidence.Unavailable)
	}
	if _, _, err := r.row.ParseNumber(col); err != nil {
		_, _, err = r.row.ParseBool(col)
		return err
	}
	return r.setVerdictFromScore(col)
}

func (r *rowBuilder) parseScore(col int) error {
	if r.parser.hasAnyField("outcome") || r.Checks != nil {
		_, err := r.parseQuality(col)
		return err
	}
	return r.setVerdictFromScore(col)
}

func (r *rowBuilder) setVerdictFromScore(col int) error {
	score, err := r.parseQuality(col)
	if score == nil {
		return err
	}
	var state evidence.State
	state, r.reason = format.ClassifyScore(*score)
	return r.setVerdict(col, state)
}

// parseQuality adds the score under its column's name. A score above 1 is an error: on such a scale, 1 is not a pass.
func (r *rowBuilder) parseQuality(col int) (*float64, error) {
	score, isPresent, err := r.row.ParseNumber(col)
	if passed, ok := table.ParseBool(r.row.GetText(col)); ok {
		score, isPresent, err = 0, true, nil
		if passed {
			score = 1
		}
	}
	if !isPresent {
		return nil, err
	}
	if recordops.ClassifyScore(score) == evidence.Unavailable {
		return nil, r.row.NewCellError(col, "is above 1", "scale the column to 0..1 or write it with %, or name a column of verdicts with --map outcome=COLUMN,score=-")
	}
	if q, ok := format.NewQuality(table.NormalizeName(r.parser.reader.Header[col]), score); ok {
		r.Quality = append(r.Quality, q)
	}
	return &score, nil
}

// parseStatus parses the trial's status. It is the verdict only if no other column has one; otherwise "ok" means only
// that the trial ran.
func (r *rowBuilder) parseStatus(col int) error {
	cell := r.row.GetText(col)
	if status, ok := ParseStatus(cell); ok || table.IsMissing(cell) {
		if ok {
			r.setStatus(status)
		}
		return nil
	}
	passed, ok := table.ParseBool(cell)
	if !ok || cell[0] == '0' || cell[0] == '1' { // 0 may be an exit status
		return r.row.NewCellError(col, "is not a known status", "write finished, limit, waiting or infra_error, or pass or fail; or use --map outcome=COLUMN or --map status=-")
	}
	_, mapped := r.parser.session.Map["outcome"]
	switch {
	case !r.parser.hasAnyField("outcome", "score", "checks"):
		r.parser.warnings[col] = "gives the verdict, since no other column does"
	case passed || mapped:
		return nil
	}
	return r.setVerdict(col, format.ToState(&passed))
}

func (r *rowBuilder) parseClaim(col int) error {
	cell := r.row.GetText(col)
	done, ok := table.ParseBool(cell)
	switch key := table.NormalizeName(cell); {
	case done || key == string(evidence.Done):
		r.Claim = evidence.Done
	case ok || key == string(evidence.NotDone):
		r.Claim = evidence.NotDone
	case !table.IsMissing(cell):
		return r.row.NewCellError(col, "is not a valid claim", "write done or not_done, or yes or no")
	}
	return nil
}

// parseViolations parses a count, or yes or no. It rejects "pass" as ambiguous.
func (r *rowBuilder) parseViolations(col int) error {
	cell := r.row.GetText(col)
	var broken bool
	switch table.NormalizeName(cell) {
	case "yes", "y", "true":
		broken = true
	case "no", "n", "false", "none":
	default:
		n, isPresent, err := r.row.ParseInt(col)
		if err != nil || n < 0 {
			return r.row.NewCellError(col, "is not a count of violations", "write an integer, or yes or no")
		}
		if !isPresent {
			return nil
		}
		broken = n > 0
	}
	rule := evidence.Rule{Name: "policy", State: format.ToState(new(!broken))}
	if broken {
		rule.Reason = r.parser.reader.Header[col] + " is " + cell
	}
	r.Rules = append(r.Rules, rule)
	return nil
}
