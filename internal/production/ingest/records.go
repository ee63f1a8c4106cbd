package ingest

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/ledgercodec"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/production/store"
	"github.com/evigate/evigate/ledger"
)

// RecordsRequest is one request that posts evidence records.
type RecordsRequest struct {
	Body []byte
	// Agent and Variant are the defaults for records that specify none.
	Agent, Variant string
	// IdempotencyKey identifies the request. A repeat with the same key and lines stores nothing.
	IdempotencyKey string
}

// Receipt counts the new lines and the duplicate lines of a request.
type Receipt struct {
	Stored   int `json:"stored"`
	Repeated int `json:"repeated"`
}

// unnamed is the file name passed to the ledger reader, and therefore the run and variant of a line that has none.
const unnamed = "\x00"

// AcceptRecords stores all lines of request or none, and returns once they are on disk.
func (in *Ingester) AcceptRecords(request RecordsRequest) (Receipt, error) {
	sink := &requestSink{
		Ingester: in, request: request, receivedAt: time.Now().UnixMilli(),
		digestCounts: map[uint64]int{}, agents: map[string]bool{}, agentsByRun: map[string]string{},
	}
	if err := cmp.Or(ledger.Read(bytes.NewReader(request.Body), unnamed, sink), sink.truncationErr); err != nil {
		if e, ok := errors.AsType[*problem.Error](err); ok {
			line := e.Line
			e.File, e.Line = "", 0
			err = fmt.Errorf("line %d: %w", line, e)
		}
		status := http.StatusBadRequest
		if sink.countLines() >= MaxRecords {
			status = http.StatusRequestEntityTooLarge
		}
		return Receipt{}, newHTTPError(status, "%s (nothing was stored)", in.masker.MaskString(err.Error()))
	}
	if sink.countLines() == 0 {
		return Receipt{}, newHTTPError(http.StatusBadRequest, `the body contains no record; send one JSON object per line, such as {"task": "a"}`)
	}
	storedCount := 0
	err := in.store.Write(func(tx *store.Tx) error {
		for i := range sink.rows {
			switch putRow(tx, &sink.rows[i]) {
			case store.Stored:
				storedCount++
			case store.Conflict:
				return newHTTPError(http.StatusConflict, "line %d: a different record has this run, variant, task, trial, "+
					`attempt and revision; give it its own "trial", or a higher "revision" if it is a correction (nothing was stored)`, sink.lineNumbers[i])
			case store.Duplicate:
			}
		}
		for _, line := range sink.runLines {
			agent := cmp.Or(sink.agentsByRun[line.run], store.SanitizeName(request.Agent), store.DefaultName)
			sink.agents[agent] = true
			if tx.PutRunLine(agent, int64(xxh3.Hash(line.text)), line.text) {
				storedCount++
			}
		}
		return recordHeartbeats(tx, sink.agents)
	})
	return Receipt{Stored: storedCount, Repeated: sink.countLines() - storedCount}, err
}

// requestSink converts the lines of one request to rows.
type requestSink struct {
	*Ingester
	request       RecordsRequest
	receivedAt    int64
	digestCounts  map[uint64]int // of the lines without a trial number
	rows          []runRow
	lineNumbers   []int
	runLines      []runLine
	agents        map[string]bool
	agentsByRun   map[string]string
	truncationErr error
}

type runLine struct {
	run  string
	text []byte
}

var errTooManyRecords = problem.New(fmt.Sprintf("the request contains more than %d records", MaxRecords), "send smaller batches")

func (s *requestSink) countLines() int { return len(s.rows) + len(s.runLines) }

func (s *requestSink) Record(borrowed *evidence.Record, origin evidence.Origin) error {
	if s.countLines() >= MaxRecords {
		return errTooManyRecords
	}
	r, row, signals := borrowed.Clone(), &runRow{}, &store.Signals{}
	if err := extractProductionFields(r, row, signals); err != nil {
		return err
	}
	if r.Variant == unnamed {
		r.Variant = s.request.Variant
	}
	if r.Run == unnamed {
		r.Run = store.DefaultName
	}
	row.Agent = store.SanitizeName(cmp.Or(row.Agent, s.request.Agent, r.Tags["agent"], store.DefaultName))
	r.Variant = cmp.Or(r.Variant, row.Agent)

	row.ID, row.Digest, row.Revision = s.computeRunID(row.Agent, r, origin.Digest), int64(origin.Digest), int64(r.Revision)
	if r.Kind == evidence.KindStart {
		row.Revision, row.Flags = -1, store.Open
	}
	masker := s.masker.WithSecretsIn(r) // before the content that names a secret is removed
	if !s.storesContent {
		signals.InputRedacted = newContentFilter(s.profiles.Get(row.Agent)).redactRecord(r)
	}
	masker.MaskRecord(r).MaskValue(signals)
	if err := s.populateRow(row, r, signals, s.receivedAt); err != nil {
		return err
	}
	s.rows, s.lineNumbers = append(s.rows, *row), append(s.lineNumbers, origin.Line)
	s.agents[row.Agent], s.agentsByRun[r.Run] = true, row.Agent
	return nil
}

// computeRunID returns the id under which a record is stored. A retried record gets the same id only
// if it has an identity: a trial number, a trace id, a key, a start time or the request's
// idempotency key. Identical bytes alone are no evidence of a retry, so any other id is random.
func (s *requestSink) computeRunID(agent string, r *evidence.Record, digest uint64) string {
	identity := fmt.Appendf(nil, "%q %q %q %q ", agent, r.Run, r.Variant, r.Task)
	switch {
	case r.Trial != nil:
		identity = fmt.Append(identity, *r.Trial, r.Attempt)
	case r.TraceID != "" || r.Key != "" || r.StartedAt != "" || s.request.IdempotencyKey != "":
		// Identical lines of one request are separate executions, as they are in a ledger.
		identity = fmt.Appendf(identity, "%q %x %d", s.request.IdempotencyKey, digest, s.digestCounts[digest])
		s.digestCounts[digest]++
	default:
		identity = append(identity, rand.Text()...)
	}
	sum := sha256.Sum256(identity)
	return hex.EncodeToString(sum[:16])
}

// extractProductionFields moves the fields that only production reads from r.Extra to row and signals.
func extractProductionFields(r *evidence.Record, row *runRow, signals *store.Signals) (err error) {
	targets := map[string]any{
		"agent": &row.Agent, "resumes": &row.resumePoint, "conversation": &signals.Conversation,
		"memory": &signals.Memory, "context_limit": &signals.ContextLimit,
	}
	r.Extra = slices.DeleteFunc(r.Extra, func(f evidence.Field) bool {
		target := targets[f.Name]
		if target != nil && json.Unmarshal(f.Value, target) != nil {
			err = problem.New(fmt.Sprintf("%q has the wrong type", f.Name),
				`"agent", "resumes" and "conversation" are strings, "context_limit" is an integer, and "memory" is a list of {op, key, digest, failed}`)
		}
		return target != nil
	})
	for _, op := range signals.Memory {
		if op.Op != store.MemoryRead && op.Op != store.MemoryWrite {
			return problem.New(fmt.Sprintf("unknown memory operation %q", store.SanitizeName(op.Op)), "write read or write")
		}
	}
	return err
}

func (s *requestSink) Run(r *evidence.Run, _ evidence.Origin) error {
	if s.countLines() >= MaxRecords {
		return errTooManyRecords
	}
	if r.Run == unnamed {
		r.Run = store.DefaultName
	}
	s.masker.MaskValue(r)
	text, err := ledgercodec.Marshal(r)
	s.runLines = append(s.runLines, runLine{r.Run, text})
	return err
}

func (s *requestSink) ReportTruncatedLine(_ string, origin evidence.Origin) {
	s.truncationErr = &problem.Error{Line: origin.Line, Cause: "the line is truncated", Remedy: "send one complete JSON object per line"}
}

func (*requestSink) AddWarning(string) {}
