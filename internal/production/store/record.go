package store

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/ledgercodec"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/ledger"
)

const (
	// DefaultName is the run name of a record that specifies none, and the agent name of a sender that specifies none.
	DefaultName = "production"
	// MaxNameLength limits the names that senders supply.
	MaxNameLength = 200
	// MaxDistinctNames limits the models, dependencies and tools that are counted separately.
	MaxDistinctNames = 1000
)

// The reasons for an unavailable outcome.
const (
	ReasonPartial   = "its trace is over the size limit, so some of its spans are missing"
	ReasonUnchecked = "its live checks have yet to run"
	reasonUnsampled = "it is outside the sample that is verified"
)

// SanitizeName converts a sender's text to a key that is valid in both databases.
func SanitizeName(name string) string {
	return problem.TruncateText(strings.ReplaceAll(strings.ToValidUTF8(name, "\uFFFD"), "\x00", "\uFFFD"), MaxNameLength)
}

// DecodeRecord parses r.Record and r.Signals.
func (r *Run) DecodeRecord() (record *evidence.Record, signals Signals, err error) {
	record, err = ledgercodec.Decode(r.Record)
	if err == nil && len(r.Signals) > 0 {
		err = json.Unmarshal(r.Signals, &signals)
	}
	return record, signals, err
}

// ApplyTo marks the outcome of r unavailable if its live checks have not run. A failure that earlier checks found
// remains until they have run again.
func (f Flags) ApplyTo(r *evidence.Record) {
	if f&(Unchecked|HasFailure) == Unchecked {
		MarkUnavailable(r, ReasonUnchecked)
	} else if f&Unsampled != 0 {
		MarkUnavailable(r, reasonUnsampled)
	}
}

// MarkUnavailable replaces an outcome that has insufficient evidence. It never replaces a failed outcome.
func MarkUnavailable(r *evidence.Record, reason string) {
	if r.Kind == "" && r.State() != evidence.Failed && r.Standing() != evidence.StandingWaiting && r.Status != evidence.InfraError {
		r.Outcome = &evidence.Outcome{State: evidence.Unavailable, Reason: reason}
	}
}

// IsOutstanding reports whether r needs an operator's attention regardless of its age.
func IsOutstanding(r *evidence.Record) bool {
	return r.Standing() == evidence.StandingWaiting || HasUnknownEffect(r)
}

// HasUnknownEffect reports whether the effect of any call in r is unknown.
func HasUnknownEffect(r *evidence.Record) bool {
	return slices.ContainsFunc(r.ToolCalls, func(c evidence.ToolCall) bool { return c.Effect == evidence.EffectUnknown })
}

// RecordVisitor receives a run and its record, which are valid only during the call. It may assign the fields of r,
// but must not modify the values that they point to.
type RecordVisitor func(run *Run, r *evidence.Record, origin evidence.Origin) error

// ScanRecords visits the runs of w in order. One goroutine reads the database and another decodes the records, in
// batches, because the ledger reader then allocates nothing per line.
func (s *Store) ScanRecords(ctx context.Context, w Window, visit RecordVisitor) error {
	const batchBytes = 900 << 10
	group, ctx := errgroup.WithContext(ctx)
	full, empty := make(chan *recordBatch, 2), make(chan *recordBatch, 2)
	empty <- &recordBatch{visit: visit}
	group.Go(func() error {
		for batch := range full {
			if err := ledger.Read(bytes.NewReader(batch.lines), DefaultName, batch); err != nil {
				return fmt.Errorf("cannot read a stored run of agent %s: %w", w.Agent, err)
			}
			batch.lines, batch.runs = batch.lines[:0], batch.runs[:0]
			empty <- batch
		}
		return nil
	})
	group.Go(func() error {
		defer close(full)
		batch := &recordBatch{visit: visit}
		err := s.scanRuns(ctx, w, func(run *Run) error {
			copied := *run
			copied.Record, copied.Signals = nil, bytes.Clone(run.Signals)
			batch.lines, batch.runs = append(batch.lines, run.Record...), append(batch.runs, copied)
			if len(batch.lines) < batchBytes {
				return nil
			}
			full <- batch
			select {
			case batch = <-empty:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		})
		if err == nil && len(batch.runs) > 0 {
			full <- batch
		}
		return err
	})
	return group.Wait()
}

// recordBatch contains runs and their records, one per line. It is the sink that decodes those lines.
type recordBatch struct {
	evidence.Memory // unused: the runs table contains only complete execution records
	lines           []byte
	runs            []Run
	visit           RecordVisitor
	record          evidence.Record
}

func (b *recordBatch) Record(r *evidence.Record, origin evidence.Origin) error {
	run := &b.runs[origin.Line-1]
	b.record = *r
	run.Flags.ApplyTo(&b.record)
	origin.Line = 0
	return b.visit(run, &b.record, origin)
}

// Signals is the data of a run that its evidence record does not contain. It is stored as JSON, so the tags are part
// of the schema.
type Signals struct {
	Conversation string `json:"conversation,omitzero"`
	// Peers are the hosts and providers that the run called.
	Peers  []Peer     `json:"peers,omitzero"`
	Memory []MemoryOp `json:"memory,omitzero"`
	// ContextLimit is the model's context size in tokens, as reported by the agent.
	ContextLimit int `json:"context_limit,omitzero"`
	// InputRedacted is true if all or part of the input was removed because content is not stored.
	InputRedacted bool `json:"input_cut,omitzero"`
	// Partial is true if spans are missing. A partial run is never verified.
	Partial bool `json:"partial,omitzero"`
}

// MemoryOp is one read or write of the agent's memory. Digest identifies the value.
type MemoryOp struct {
	Op     string `json:"op"`
	Key    string `json:"key,omitzero"`
	Digest string `json:"digest,omitzero"`
	Failed bool   `json:"failed,omitzero"`
	// At is the end time in Unix milliseconds, or 0 if only the run's time is known.
	At int64 `json:"at,omitzero"`
}

// The values of [MemoryOp.Op].
const (
	MemoryRead  = "read"
	MemoryWrite = "write"
)

// Peer counts the calls to one dependency.
type Peer struct {
	Name   string `json:"name"`
	Calls  int    `json:"calls"`
	Failed int    `json:"failed,omitzero"`
	// Streak counts the failures since the last successful call. Error is the latest failure, and AuthFailed is true
	// if it was an authentication error.
	Streak     int    `json:"streak,omitzero"`
	Error      string `json:"error,omitzero"`
	AuthFailed bool   `json:"refused,omitzero"`
}

var getAuthErrorPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)^40[13]\b|(HTTP|status|code)\W{0,3}40[13]\b|unauthori[sz]ed|unauthenticated|authentication|forbidden|permission.?denied|` +
		`(invalid|incorrect|expired).{0,12}(key|token|credential)|(key|token|credentials?).{0,8}expired`)
})

// AddCall counts the latest call. message is its error if failed is true.
func (p *Peer) AddCall(failed bool, message string) {
	p.Calls++
	if !failed {
		p.Streak, p.AuthFailed = 0, false
		return
	}
	p.Failed, p.Streak, p.Error, p.AuthFailed = p.Failed+1, p.Streak+1, message, getAuthErrorPattern().MatchString(message)
}

// MergeCalls adds the counts of a later run.
func (p *Peer) MergeCalls(later Peer) {
	if later.Streak < later.Calls {
		p.Streak = 0
	}
	p.Calls, p.Failed, p.Streak = p.Calls+later.Calls, p.Failed+later.Failed, p.Streak+later.Streak
	p.Error, p.AuthFailed = cmp.Or(later.Error, p.Error), later.AuthFailed
}
