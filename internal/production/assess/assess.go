// Package assess computes an agent's health from its stored runs, with the same metrics and gates as a release.
package assess

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/engine"
	"github.com/evigate/evigate/internal/production/settings"
	"github.com/evigate/evigate/internal/production/store"
	"github.com/evigate/evigate/metric"
)

// ComputeHealth assesses agent over the window that ends at now. It also clears the outstanding flag of runs that
// have since been resumed.
func ComputeHealth(ctx context.Context, st *store.Store, profile *settings.Profile, agent store.Agent, window time.Duration, now time.Time) (*Health, error) {
	const tokenHistoryDays = 14
	collector := metric.NewCollector(profile.Options)
	w := &windowStats{
		Profile: profile, now: now.UnixMilli(), from: now.Add(-window).UnixMilli(), sink: collector.Sink(), inspector: engine.NewInspector(),
		variants: map[string]*variantStats{}, tags: map[[2]string]*TagStats{}, peers: dependencySet{}, tools: dependencySet{},
		memory: memoryStats{lastWrites: map[uint64][2]memoryWrite{}}, work: Work{Waits: []Wait{}}, longRunIDs: map[string]bool{},
	}
	if err := w.scanAgentRuns(ctx, st, agent); err != nil {
		return nil, err
	}
	w.sink = nil // so that the collector's tables can be freed once it has finished
	variants, err := evaluateGates(collector, profile.Policy)
	if err != nil && w.limitErr == nil {
		return nil, err
	}
	health := w.buildHealth(agent, variants)
	health.Tokens, err = st.ListTokenTotals(ctx, agent.Name, w.now-(tokenHistoryDays-1)*store.DayMS)
	if err != nil || len(w.resumedRuns) == 0 {
		return health, err
	}
	return health, st.Write(func(tx *store.Tx) error {
		for _, run := range w.resumedRuns {
			tx.ClearOutstanding(run.ID, run.ReceivedAt)
		}
		return nil
	})
}

func (w *windowStats) scanAgentRuns(ctx context.Context, st *store.Store, agent store.Agent) (err error) {
	w.resumeTimes, err = st.GetResumeTimes(ctx, agent.Name)
	if err != nil {
		return err
	}
	for _, schedule := range w.Schedules {
		w.schedules = append(w.schedules, scheduleStats{Schedule: schedule})
	}
	lookbackFrom := w.from - w.GetLookback().Milliseconds()
	w.monitoredSince = max(agent.FirstSeenAt, lookbackFrom)
	if lookbackFrom < w.from {
		if err := st.ScanRecords(ctx, store.Window{Agent: agent.Name, From: lookbackFrom, To: w.from}, func(run *store.Run, r *evidence.Record, _ evidence.Origin) error {
			w.countScheduledRun(run, r)
			return nil
		}); err != nil {
			return err
		}
	}
	// Without this scan, a run that takes longer than the window would never be evaluated.
	if err := st.ScanRecords(ctx, store.Window{Agent: agent.Name, To: w.from, ActiveSince: w.from}, w.visitRun); err != nil {
		return err
	}
	if err := st.ScanRecords(ctx, store.Window{Agent: agent.Name, To: w.from, Outstanding: true}, w.visitOutstandingRun); err != nil {
		return err
	}
	window := store.Window{Agent: agent.Name, From: w.from, To: store.MaxTime}
	runLines, err := st.ListRunLines(ctx, window)
	if err != nil {
		return err
	}
	// Pass on only the planned trial counts, so that a partial run is not healthy. The other fields describe a release.
	for _, r := range runLines {
		if err := w.sink.Run(&evidence.Run{Kind: r.Kind, Run: r.Run, Planned: r.Planned, Sequence: r.Sequence}, evidence.Origin{File: store.DefaultName}); err != nil {
			return err
		}
	}
	return st.ScanRecords(ctx, window, w.visitRun)
}

func evaluateGates(collector *metric.Collector, policy gate.Policy) ([]*gate.Variant, error) {
	set, err := collector.Settle()
	if err != nil {
		return nil, err
	}
	if !policy.HasThreshold() { // the built-in gates still apply
		policy.Gates = map[string]gate.Threshold{"unscored_trials": {Max: new(0.0)}}
	}
	result, err := gate.Evaluate(gate.Request{Evidence: set, Policy: policy, Pool: true})
	if errors.Is(err, gate.ErrNoTrials) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return result.Variants, nil
}

func (w *windowStats) buildHealth(agent store.Agent, variants []*gate.Variant) *Health {
	w.work.trimWaits()
	w.work.Stuck = w.stuck.count
	h := &Health{
		Name: agent.Name, State: Healthy, Runs: w.all.runCount, Work: w.work, Variants: []*Variant{}, HasSuite: w.LiveSuite != nil,
		History: slices.Clone(w.history[:]), Peers: w.peers.listPeers(), Tools: w.tools.listPeers(), Kinds: w.listTagStats(),
	}
	if h.HasSuite {
		h.Sample = *cmp.Or(w.Sample, new(1.0))
	}
	if agent.LastSeenAt > 0 {
		h.LastSeenAt = time.UnixMilli(agent.LastSeenAt).UTC()
	}
	for i := range h.History {
		h.History[i].From = time.UnixMilli(w.from + (w.now-w.from)*int64(i)/periodCount).UTC()
	}
	outcome, progress, tools, cost := w.buildOutcomeSignal(variants), w.buildProgressSignal(), w.buildToolsSignal(variants), w.buildCostSignal(variants)
	getSignal := func(metricID string) *Signal {
		switch d, err := catalog.Lookup(metricID); {
		case metricID == "useful_progress":
			return &progress
		case err == nil && d.Family == catalog.Path:
			return &tools
		case err == nil && d.Family == catalog.Cost:
			return &cost
		}
		return &outcome
	}
	for _, v := range variants {
		h.Variants = append(h.Variants, w.assessVariant(v, len(variants) > 1, getSignal))
	}
	h.Signals = []Signal{outcome, progress, tools, w.buildAvailabilitySignal(agent), w.buildMemorySignal(), cost}

	// As in a release, an unmeasured signal is listed and blocks nothing. Outcome is the exception.
	if outcome.State == Unmeasured {
		h.State = Incomplete
	}
	for _, signal := range h.Signals {
		h.State = selectWorse(h.State, signal.State)
		slices.SortStableFunc(signal.Findings, func(a, b Finding) int { return compareStates(b.State, a.State) })
	}
	return h
}

// listTagStats lists first the tag values that no task of the suite has, and then the most frequent.
func (w *windowStats) listTagStats() []TagStats {
	for _, task := range w.Tasks {
		for tag, value := range task.Tags {
			if counts := w.tags[[2]string{tag, value}]; counts != nil {
				counts.Tasks++
			}
		}
	}
	all := []TagStats{}
	for _, counts := range w.tags {
		all = append(all, *counts)
	}
	slices.SortFunc(all, func(a, b TagStats) int {
		return cmp.Or(min(a.Tasks, 1)-min(b.Tasks, 1), b.Runs-a.Runs, cmp.Compare(a.Tag, b.Tag), cmp.Compare(a.Value, b.Value))
	})
	return slices.Clone(all[:min(len(all), MaxListed)])
}
