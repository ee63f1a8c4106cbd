package tabular

import (
	"cmp"
	"io"
	"strconv"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/importer/format"
	"github.com/evigate/evigate/internal/ledgercodec"
	"github.com/evigate/evigate/internal/table"
)

// jsonFieldNames lists the record fields that a table stores as JSON.
var jsonFieldNames = [...]string{"tags", "checks", "rules", "quality", "progress", "wait", "attack", "usage", "tool_calls", "expected_calls"}

// Writer writes records as table rows. Arrays and objects are JSON cells, so that every field that a gate evaluates
// round-trips.
type Writer struct {
	*table.Writer
	cells      []string
	jsonBuffer []byte
}

// NewWriter returns a Writer that buffers its output until Flush.
func NewWriter(w io.Writer) *Writer {
	return &Writer{Writer: table.NewWriter(w)}
}

// WriteHeader writes the header row.
func (t *Writer) WriteHeader() {
	t.Write(append([]string{"run", "variant", "task", "trial", "attempt", "revision", "planned", "status", "claim", "outcome", "grader", "reason", "error",
		"replayed", "cost", "cost_source", "duration_ms", "steps", "turns", "interventions", "started_at", "reply"}, jsonFieldNames[:]...))
}

// WriteRecord writes r as a row. A start line, which must have no matching record, becomes an infrastructure error.
func (t *Writer) WriteRecord(r *evidence.Record) (err error) {
	status, failure := cmp.Or(r.Status, evidence.Finished), r.Error
	if r.Kind == evidence.KindStart {
		status, failure = evidence.InfraError, r.GetFailureReason()
	}
	var planned, replayed, cost, source, duration string
	if r.Planned > 0 {
		planned = strconv.Itoa(r.Planned)
	}
	if r.Replayed {
		replayed = "true"
	}
	if r.Cost != nil {
		cost, source = strconv.FormatFloat(r.Cost.USD, 'f', -1, 64), string(r.Cost.Source)
	}
	if r.DurationMS != nil {
		duration = strconv.FormatFloat(*r.DurationMS, 'f', -1, 64)
	}
	outcome := format.Deref(r.Outcome)
	t.cells = append(t.cells[:0], r.Run, r.Variant, r.Task, formatOptionalInt(r.Trial), strconv.Itoa(r.Attempt), strconv.Itoa(r.Revision), planned,
		string(status), string(r.Claim), string(r.State()), outcome.Grader, outcome.Reason, failure, replayed, cost, source, duration,
		formatOptionalInt(r.Steps), formatOptionalInt(r.Turns), formatOptionalInt(r.Interventions), r.StartedAt, format.Deref(r.Reply))
	for _, name := range jsonFieldNames {
		t.jsonBuffer, err = ledgercodec.AppendField(t.jsonBuffer[:0], r, name)
		if err != nil {
			return err
		}
		t.cells = append(t.cells, string(t.jsonBuffer))
	}
	t.Write(t.cells)
	return nil
}

// DescribeOmissions returns a warning if run has fields that affect the verdict and that a table omits, or else "".
func DescribeOmissions(run *evidence.Run) string {
	if run.Policy == nil && run.Baseline == "" && run.Idle == nil && run.Stop == nil && run.Variants == nil && run.Planned == 0 && run.Calibrations == nil {
		return ""
	}
	return "a table cannot store the run's policy, baseline, idle result, early stop, planned variants or calibrations, " +
		"so its verdict can differ; gate the ledger, or convert --to jsonl"
}

func formatOptionalInt(n *int) string {
	if n == nil {
		return ""
	}
	return strconv.Itoa(*n)
}
