package store

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/ledger"
)

// Run is the latest state of one execution. Times are Unix milliseconds.
type Run struct {
	ID, Agent string
	// ActiveAt is the time of its last activity.
	StartedAt, ActiveAt, ReceivedAt int64
	// Among runs with one ID, the highest Revision applies. Digest distinguishes a duplicate from a conflict.
	Revision, Digest int64
	Flags            Flags
	// Outstanding keeps a run on the health page, and exempts it from retention.
	Outstanding bool
	// DueAt is the time of the next verification, or 0. Attempts counts the verifications that were started.
	DueAt    int64
	Attempts int
	// Record is the ledger line as last graded, and Signals is an encoded [Signals].
	Record, Signals []byte
	// Original, on a leased run, is the latest ledger line before grading.
	Original []byte

	// Variant and Tokens are write-only: they update the totals.
	Variant string
	Tokens  []TokenCount
}

// Flags are the attributes of a run that its record does not contain.
type Flags int

// The flags.
const (
	Open       Flags = 1 << iota // it has not ended
	Traced                       // it was assembled from the trace with the same ID
	Unchecked                    // its live checks have yet to run
	Unsampled                    // it is outside the sample that is verified
	Dismissed                    // an operator dismissed it
	HasFailure                   // grading found a failure, which remains until newer evidence is graded
)

// PutResult is the result of [Tx.PutRun].
type PutResult int

// The results.
const (
	Stored    PutResult = iota
	Duplicate           // the store has the same run, or a later revision
	Conflict            // the store has a different run with this revision
)

// PutRun stores r, unless the store has the same or a later revision.
func (t *Tx) PutRun(r *Run) PutResult {
	var tokens []byte
	if len(r.Tokens) > 0 {
		tokens, _ = json.Marshal(r.Tokens) // the counts are finite
	}
	args := []any{r.ID, r.Agent, r.StartedAt, r.ActiveAt, t.Now, r.Revision, r.Digest, int(r.Flags), boolToInt(r.Outstanding), r.DueAt, r.Record, r.Signals, tokens}
	if !t.exec(`insert into runs (id, agent, at, active, heard, revision, digest, flags, outstanding, due, record, signals, tokens)
		values ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13) on conflict do nothing`, args...) {
		var old Run
		t.queryRow(`select agent, at, revision, digest, flags, tokens from runs where id = $1`, args[:1], &old.Agent, &old.StartedAt, &old.Revision, &old.Digest, &old.Flags, &tokens)
		switch {
		case old.Revision > r.Revision || old.Digest == r.Digest:
			return Duplicate
		case old.Revision == r.Revision:
			return Conflict
		}
		if tokens != nil && t.err == nil {
			t.err = json.Unmarshal(tokens, &old.Tokens)
			t.addTokens(&old, -1)
		}
		retainedFlags := old.Flags & HasFailure
		if retainedFlags != 0 && r.Flags&Unsampled != 0 { // an operator requested a check, so check the new evidence too
			args[7], args[9] = int(r.Flags&^Unsampled|Unchecked), t.Now
		} else if r.Flags&(Traced|Unchecked) == 0 { // a correction that nothing will grade
			retainedFlags = 0
		}
		t.exec(`update runs set agent = $2, at = $3, active = $4, heard = $5, revision = $6, digest = $7, flags = cast($8 as integer) | $14, outstanding = $9,
			due = $10, record = $11, signals = $12, tokens = $13, graded = case when $14 > 0 then graded end, tries = 0 where id = $1`, append(args, int(retainedFlags))...)
	}
	t.addTokens(r, 1)
	if first, ok := t.variants[[2]string{r.Agent, r.Variant}]; !ok || r.StartedAt < first {
		t.variants[[2]string{r.Agent, r.Variant}] = r.StartedAt
	}
	return Stored
}

const runColumns = `id, agent, at, active, heard, digest, flags, outstanding, due, tries, coalesce(graded, record), signals`

func (r *Run) getScanTargets() []any {
	return []any{&r.ID, &r.Agent, &r.StartedAt, &r.ActiveAt, &r.ReceivedAt, &r.Digest, &r.Flags, &r.Outstanding, &r.DueAt, &r.Attempts, &r.Record, &r.Signals}
}

// ListRecentRuns returns an agent's newest runs. If the run with the id before exists, it returns only older runs.
func (s *Store) ListRecentRuns(ctx context.Context, agent, before string, limit int) ([]Run, error) {
	at, n := int64(MaxTime), int64(MaxTime)
	if err := s.reader.QueryRowContext(ctx, `select at, n from runs where id = $1`, before).Scan(&at, &n); err != nil && !errors.Is(err, sql.ErrNoRows) {
		return nil, err
	}
	return queryRows(ctx, s, (*Run).getScanTargets, `select `+runColumns+` from runs where agent = $1 and (at, n) < ($2, $3) order by at desc, n desc limit $4`, agent, at, n, limit)
}

// Window selects the runs of one agent that started in [From, To).
type Window struct {
	Agent    string
	From, To int64
	// Outstanding selects only outstanding runs.
	Outstanding bool
	// ActiveSince, if set, selects only runs that lasted at least a minute and were active since that time.
	ActiveSince int64
	// RecordsOnly makes a scan read only Flags and Record. Scan time is mostly proportional to the column count.
	RecordsOnly bool
}

// MaxTime is the To of an unbounded window.
const MaxTime = math.MaxInt64

// scanRuns visits a consistent snapshot of the runs of w, oldest first. It sets ID, StartedAt, ActiveAt, ReceivedAt,
// Flags, Record and Signals. The run is valid only during the call to visit.
func (s *Store) scanRuns(ctx context.Context, w Window, visit func(*Run) error) error {
	r := Run{Agent: w.Agent}
	var flags int64
	statementText, targets := `select flags, coalesce(graded, record)`, []any{&flags, (*sql.RawBytes)(&r.Record)}
	if !w.RecordsOnly {
		statementText, targets = statementText+`, id, at, active, heard, signals`, append(targets, &r.ID, &r.StartedAt, &r.ActiveAt, &r.ReceivedAt, (*sql.RawBytes)(&r.Signals))
	}
	statementText += ` from runs where agent = $1 and at >= $2 and at < $3`
	args := []any{w.Agent, w.From, w.To}
	switch {
	case w.Outstanding:
		statementText += ` and outstanding = 1 order by at`
	case w.ActiveSince > 0:
		statementText, args = statementText+` and active - at >= 60000 and active >= $4 order by active`, append(args, w.ActiveSince)
	default:
		statementText += ` order by at, n`
	}
	rows, err := s.reader.QueryContext(ctx, statementText, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for err == nil && rows.Next() {
		err = rows.Scan(targets...)
		if err == nil {
			r.Flags = Flags(flags)
			err = visit(&r)
		}
	}
	return cmp.Or(err, rows.Err())
}

// SaveGrade stores the Record, Outstanding, DueAt and HasFailure flag of a leased run beside its original record,
// unless another server has leased it since. If newer evidence has arrived it stores only a failure, for the next
// grading to restore.
func (t *Tx) SaveGrade(r *Run) {
	current := t.exec(`update runs set graded = $4, outstanding = $5, due = $6, flags = flags & $7 | $8 where id = $1 and digest = $2 and tries = $3`,
		r.ID, r.Digest, r.Attempts, r.Record, boolToInt(r.Outstanding), r.DueAt, int(^(Unchecked | Unsampled | HasFailure)), int(r.Flags&HasFailure))
	if !current && r.Flags&HasFailure != 0 {
		t.exec(`update runs set graded = $2, flags = flags | $3 where id = $1 and tries = 0 and flags & $4 > 0`, r.ID, r.Record, int(HasFailure), int(Unchecked))
	}
}

// ScheduleCheck makes a run due now.
func (t *Tx) ScheduleCheck(id string) { t.exec(`update runs set due = $2 where id = $1`, id, t.Now) }

// DismissRun marks a run as dismissed. Its evidence still counts.
func (t *Tx) DismissRun(id string) {
	t.exec(`update runs set outstanding = 0, flags = flags | $2 where id = $1`, id, int(Dismissed))
}

// DismissOpenRuns dismisses the open runs of agent whose last activity was before since.
func (t *Tx) DismissOpenRuns(agent string, since int64) {
	t.exec(`update runs set outstanding = 0, flags = flags | $3 where agent = $1 and outstanding = 1 and active < $2 and flags & $4 > 0`,
		agent, since, int(Dismissed), int(Open))
}

// ClearOutstanding clears a run's Outstanding flag, unless evidence has arrived after receivedAt.
func (t *Tx) ClearOutstanding(id string, receivedAt int64) {
	t.exec(`update runs set outstanding = 0 where id = $1 and heard = $2 and due = 0`, id, receivedAt)
}

// RecordResume records that agent resumed from the wait at point.
func (t *Tx) RecordResume(agent, point string, at int64) {
	t.exec(`insert into resumed values ($1, $2, $3) on conflict (agent, point) do update set at = $3 where resumed.at < $3`, agent, point, at)
}

// PutRunLine stores a ledger run line, and reports whether it is new.
func (t *Tx) PutRunLine(agent string, digest int64, line []byte) bool {
	return t.exec(`insert into run_lines values ($1, $2, $3, $4) on conflict do nothing`, digest, agent, t.Now, line)
}

// ListRunLines returns the ledger run lines that were received within w.
func (s *Store) ListRunLines(ctx context.Context, w Window) ([]*evidence.Run, error) {
	lines, err := queryRows(ctx, s, scanSingleColumn[[]byte], `select line from run_lines where agent = $1 and at >= $2 and at < $3`, w.Agent, w.From, w.To)
	var decoded evidence.Memory
	if err == nil && len(lines) > 0 {
		err = ledger.Read(bytes.NewReader(slices.Concat(lines...)), DefaultName, &decoded)
	}
	return decoded.Runs, err
}

// GetRun returns the run with id, or nil.
func (s *Store) GetRun(ctx context.Context, id string) (*Run, error) {
	runs, err := queryRows(ctx, s, (*Run).getScanTargets, `select `+runColumns+` from runs where id = $1`, id)
	if len(runs) == 0 {
		return nil, err
	}
	return &runs[0], err
}

// LeaseRuns returns up to limit runs that are due, and hides them from other servers for duration.
func (s *Store) LeaseRuns(ctx context.Context, duration time.Duration, limit int) ([]Run, error) {
	return leaseRows(ctx, s, "runs", runColumns+", record", func(r *Run) []any { return append(r.getScanTargets(), &r.Original) }, duration, limit)
}

// GetResumeTimes returns the latest resume time of each wait point of agent.
func (s *Store) GetResumeTimes(ctx context.Context, agent string) (map[string]int64, error) {
	rows, err := queryRows(ctx, s, (*pair[int64]).getScanTargets, `select point, at from resumed where agent = $1`, agent)
	times := map[string]int64{}
	for _, row := range rows {
		times[row.key] = row.value
	}
	return times, err
}
