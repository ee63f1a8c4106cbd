package store

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// MaxTraceBytes limits the stored size of one trace, because it is assembled in memory.
const MaxTraceBytes = 8 << 20

// Part is the spans of one trace from one request.
type Part struct {
	Trace  string
	Spans  []byte
	Digest int64
	// Responses are the model responses among the spans.
	Responses []string
	// Detached is true for evaluations that name only a response. Trace is then the key of that response.
	Detached bool
}

// AddPart stores p, unless it is a duplicate, and marks its trace as pending. If the trace would exceed MaxTraceBytes,
// it marks the trace as truncated and returns false.
func (t *Tx) AddPart(p *Part) (stored bool) {
	if !t.exec(`insert into parts (trace, digest, spans) values ($1, $2, $3) on conflict do nothing`, p.Trace, p.Digest, p.Spans) {
		return true
	}
	const markPending = `version = traces.version + 1, dirty = case when traces.dirty > 0 then traces.dirty else $2 end`
	stored = len(p.Spans) <= MaxTraceBytes && t.exec(`insert into traces (id, dirty, heard, bytes, version) values ($1, $2, $3, $4, 1)
		on conflict (id) do update set heard = $3, bytes = traces.bytes + $4, `+markPending+` where traces.bytes + $4 <= $5`,
		p.Trace, t.tick, t.Now, len(p.Spans), MaxTraceBytes)
	if !stored {
		t.exec(`delete from parts where trace = $1 and digest = $2`, p.Trace, p.Digest)
		t.exec(`insert into traces (id, dirty, heard, bytes, version, dropped) values ($1, $2, $3, 0, 1, 1)
			on conflict (id) do update set dropped = 1, `+markPending, p.Trace, t.tick, t.Now)
		return false
	}
	for _, response := range p.Responses {
		t.exec(`insert into responses values ($1, $2) on conflict do nothing`, response, p.Trace)
	}
	if p.Detached {
		t.exec(`update traces set `+markPending+` where id in (select trace from responses where id = $1)`, p.Trace, t.tick)
	}
	return true
}

// HasTrace reports whether any part of a trace is stored.
func (t *Tx) HasTrace(id string) bool {
	return t.queryRow(`select 1 from traces where id = $1`, []any{id}, new(int))
}

// Trace is the state of a trace's parts.
type Trace struct {
	ID                         string
	Version, Bytes, ReceivedAt int64
	// Truncated is true if spans were dropped at MaxTraceBytes.
	Truncated bool

	// Version includes all parts that were written up to readTick.
	readTick int64
}

// ListPendingTraces returns, oldest first, the traces with unassembled parts from a write no later than tick.
func (s *Store) ListPendingTraces(ctx context.Context, tick int64, limit int) ([]Trace, error) {
	return queryRows(ctx, s, func(t *Trace) []any {
		return []any{&t.ID, &t.Version, &t.Bytes, &t.ReceivedAt, &t.Truncated, &t.readTick}
	},
		`select id, version, bytes, heard, dropped, (select tick from clock) from traces where dirty > 0 and dirty <= $1 order by dirty limit $2`, tick, limit)
}

// GetParts returns the encoded spans of each part of traces, in order of arrival.
func (s *Store) GetParts(ctx context.Context, traces []string) (map[string][][]byte, error) {
	const batchSize = 100 // the cost of binding parameters is quadratic in their count
	found := map[string][][]byte{}
	for batch := range slices.Chunk(traces, batchSize) {
		var placeholders []string
		var args []any
		for i, id := range batch {
			placeholders, args = append(placeholders, fmt.Sprint("$", i+1)), append(args, id)
		}
		rows, err := queryRows(ctx, s, (*pair[[]byte]).getScanTargets, `select trace, spans from parts where trace in (`+strings.Join(placeholders, ",")+`) order by n`, args...)
		if err != nil {
			return nil, err
		}
		for _, row := range rows {
			found[row.key] = append(found[row.key], row.value)
		}
	}
	return found, nil
}

// MarkAssembled records that trace.Version was assembled. It returns false if another server did so first. A trace
// with newer parts remains pending from the earliest write that could have added them, so that a reader that waits for
// that write finds it.
func (t *Tx) MarkAssembled(trace Trace, open bool) bool {
	return t.exec(`update traces set folded = $2, open = $3, dirty = case when version = $2 then 0 else cast($4 as bigint) end
		where id = $1 and folded < $2`, trace.ID, trace.Version, boolToInt(open), trace.readTick+1)
}

// Backlog counts the deferred work in the store.
type Backlog struct {
	// Pending traces have new parts, Open traces have not ended, and Unverified runs are waiting for their checks.
	Pending, Open, Unverified int
}

// CountBacklog returns the backlog. A trace whose last part arrived before since does not count as open.
func (s *Store) CountBacklog(ctx context.Context, since int64) (b Backlog, err error) {
	err = s.reader.QueryRowContext(ctx, `select (select count(*) from traces where dirty > 0),
		(select count(*) from traces where open = 1 and heard >= $1), (select count(*) from runs where due > 0)`, since,
	).Scan(&b.Pending, &b.Open, &b.Unverified)
	return b, err
}
