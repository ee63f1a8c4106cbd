// Package ingest validates, redacts and stores the spans and records that senders post, and assembles one run from
// each trace.
package ingest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/semaphore"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/ledgercodec"
	"github.com/evigate/evigate/internal/otlp/receiver"
	"github.com/evigate/evigate/internal/production/settings"
	"github.com/evigate/evigate/internal/production/store"
	"github.com/evigate/evigate/internal/secret"
)

// Limits on the data that senders can make the server store.
const (
	MaxRecords       = 50_000 // per request
	MaxAgents        = 1000
	MaxOpenTraces    = 100_000
	maxPendingTraces = 20_000
	// OpenTraceTimeout is the inactivity after which a trace no longer counts toward MaxOpenTraces.
	OpenTraceTimeout = 15 * time.Minute
)

// Ingester writes evidence to one store. It is safe for concurrent use.
type Ingester struct {
	// SpansStored receives a coalesced notification when traces are ready for [Ingester.AssembleTraces].
	SpansStored chan struct{}

	store         *store.Store
	profiles      settings.Profiles
	masker        *secret.Masker
	storesContent bool
	// spanFilter retains what any agent requires, because a single span may not identify its agent.
	spanFilter contentFilter

	assemblyLock *semaphore.Weighted // limits the memory that assembly uses
	// pendingTraces and openTraces approximate the store's backlog, for backpressure.
	pendingTraces, openTraces atomic.Int64
}

// New returns an Ingester. Unless storesContent is true, it removes prompts, replies and tool outputs.
func New(st *store.Store, profiles settings.Profiles, masker *secret.Masker, storesContent bool) *Ingester {
	return &Ingester{
		SpansStored: make(chan struct{}, 1), store: st, profiles: profiles, masker: masker, storesContent: storesContent,
		spanFilter: newContentFilter(slices.Collect(maps.Values(profiles))...), assemblyLock: semaphore.NewWeighted(1),
	}
}

func newHTTPError(status int, format string, args ...any) error {
	return &receiver.HTTPError{Status: status, Message: fmt.Sprintf(format, args...)}
}

func recordHeartbeats(tx *store.Tx, agents map[string]bool) error {
	before := tx.CountAgents()
	for agent := range agents {
		tx.RecordHeartbeat(agent)
	}
	if after := tx.CountAgents(); after > before && after > MaxAgents {
		return newHTTPError(http.StatusBadRequest,
			"the server has reached its limit of %d agents; name an agent by its job, and put what changes in variant or tags (nothing was stored)", MaxAgents)
	}
	return nil
}

// runRow is a run that is ready to be stored.
type runRow struct {
	store.Run
	// resumePoint identifies the wait that the run continues.
	resumePoint string
	// waitsAgain is true if the run then waits at the same point.
	waitsAgain bool
}

// populateRow sets the fields of row that derive from r and signals. row.ID, Agent and Flags must be set.
func (in *Ingester) populateRow(row *runRow, r *evidence.Record, signals *store.Signals, receivedAt int64) (err error) {
	profile := in.profiles.Get(row.Agent)
	row.Variant, row.StartedAt, row.ActiveAt, row.Tokens = store.SanitizeName(r.Variant), receivedAt, receivedAt, sumTokensByModel(r.Usage)
	if started, err := time.Parse(time.RFC3339, r.StartedAt); err == nil {
		// Clamp to receivedAt: a fast sender clock must not keep a run fresh, or outside every window.
		row.StartedAt = max(min(started.UnixMilli(), receivedAt), 0)
		row.ActiveAt = row.StartedAt
		if r.DurationMS != nil {
			row.ActiveAt = int64(min(float64(row.StartedAt)+*r.DurationMS, float64(receivedAt)))
		}
	}
	if profile.LiveSuite != nil && r.Cost == nil {
		r.Cost = profile.Verifier.EstimateCost(r.Usage)
	}
	switch {
	case profile.LiveSuite == nil || row.Flags&store.Open != 0:
	case profile.Sample == nil || float64(xxh3.HashString(row.ID)) <= *profile.Sample*math.MaxUint64:
		row.Flags, row.DueAt = row.Flags|store.Unchecked, receivedAt+profile.GetVerifyDelay().Milliseconds()
	default:
		row.Flags |= store.Unsampled
	}
	row.Outstanding, row.waitsAgain = store.IsOutstanding(r) || row.Flags&store.Open != 0, r.Wait != nil && r.Wait.Resume == row.resumePoint
	row.Record, err = ledgercodec.Marshal(r)
	if err != nil {
		return err
	}
	row.Signals, err = json.Marshal(signals)
	if string(row.Signals) == "{}" {
		row.Signals = nil
	}
	return err
}

func sumTokensByModel(usages []evidence.Usage) (totals []store.TokenCount) {
	for _, u := range usages {
		count := store.TokenCount{Model: store.SanitizeName(u.Model), Input: float64(*cmp.Or(u.Input, new(0))), Output: float64(*cmp.Or(u.Output, new(0)))}
		if i := slices.IndexFunc(totals, func(t store.TokenCount) bool { return t.Model == count.Model }); i >= 0 {
			totals[i].Input, totals[i].Output = totals[i].Input+count.Input, totals[i].Output+count.Output
		} else if len(totals) < store.MaxDistinctNames {
			totals = append(totals, count)
		}
	}
	return totals
}

func putRow(tx *store.Tx, row *runRow) store.PutResult {
	result := tx.PutRun(&row.Run)
	if result == store.Stored && row.resumePoint != "" {
		resumedAt := row.StartedAt
		if row.waitsAgain { // end the earlier waits, but not the run's own
			resumedAt--
		}
		tx.RecordResume(row.Agent, store.SanitizeName(row.resumePoint), resumedAt)
	}
	return result
}
