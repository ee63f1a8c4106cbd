package assess

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/engine"
	"github.com/evigate/evigate/internal/finding"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/production/livecheck"
	"github.com/evigate/evigate/internal/production/settings"
	"github.com/evigate/evigate/internal/production/store"
)

// windowStats accumulates one pass over an agent's runs. The metric collector computes rates and intervals; this
// type records example runs, times and unfinished work.
type windowStats struct {
	*settings.Profile
	now, from int64
	// monitoredSince is the earliest time at which a scheduled run would have been seen.
	monitoredSince int64
	sink           evidence.Sink
	// limitErr is the limit of the collector that the window exceeds. It affects only this agent.
	limitErr    error
	inspector   *engine.Inspector
	resumeTimes map[string]int64
	// longRunIDs contains the runs that started before the window and were active in it.
	longRunIDs map[string]bool
	// resumedRuns are no longer outstanding.
	resumedRuns []store.Run

	endedCount, evaluatedCount       int
	all, scored, withCalls, withCost coverage
	history                          [periodCount]Period
	variants                         map[string]*variantStats
	tags                             map[[2]string]*TagStats

	work                                   Work
	stuck, invalidWaits, oldUnknownEffects runExamples
	peers, tools                           dependencySet
	schedules                              []scheduleStats
	memory                                 memoryStats
}

const (
	periodCount  = 24
	maxExamples  = 5
	maxWaits     = 50
	maxTagValues = 10_000
	// An open run is in a loop if this many of its last calls are identical.
	loopCallCount = 8
)

// coverage counts the runs that have one kind of evidence, and records the latest activity among them.
type coverage struct {
	runCount int
	latestAt int64
}

func (c *coverage) addRun(run *store.Run) {
	c.runCount, c.latestAt = c.runCount+1, max(c.latestAt, run.ActiveAt)
}

// runExamples counts runs and retains the latest in a ring buffer.
type runExamples struct {
	count  int
	buffer [maxExamples]RunRef
}

func (e *runExamples) addRun(run *store.Run, r *evidence.Record, reason string) {
	e.buffer[e.count%maxExamples] = newRunRef(run, r, reason)
	e.count++
}

func (e *runExamples) listLatest() (runs []RunRef) {
	for i := e.count - 1; i >= max(e.count-maxExamples, 0); i-- {
		runs = append(runs, e.buffer[i%maxExamples])
	}
	return runs
}

func newRunRef(run *store.Run, r *evidence.Record, reason string) RunRef {
	return RunRef{run.ID, cloneName(r.Task), cloneName(r.TraceID), time.UnixMilli(run.StartedAt).UTC(), strings.Clone(problem.TruncateText(reason, 300))}
}

// cloneName truncates and copies a string that refers to the scan's buffer.
func cloneName(name string) string {
	return strings.Clone(problem.TruncateText(name, store.MaxNameLength))
}

func (w *windowStats) getAge(unixMS int64) time.Duration {
	return time.Duration(w.now-unixMS) * time.Millisecond
}

// visitRun counts a run that started in the window or continued into it.
func (w *windowStats) visitRun(run *store.Run, r *evidence.Record, origin evidence.Origin) error {
	var signals store.Signals
	if len(run.Signals) > 0 {
		if err := json.Unmarshal(run.Signals, &signals); err != nil {
			return err
		}
	}
	w.all.addRun(run)
	if run.StartedAt >= w.from {
		w.countScheduledRun(run, r)
	} else {
		w.longRunIDs[run.ID] = true
	}
	w.countCalls(run, r, signals.Peers)
	w.memory.observeRun(&w.Agent, run, r, &signals)
	w.countTags(run, r)
	if !w.trackProgress(run, r) {
		return nil
	}
	w.endedCount++
	// Sampling must not hide a critical finding.
	if run.Flags&store.Unsampled != 0 && !livecheck.HasCriticalFinding(w.inspector, r) {
		return nil
	}
	w.countOutcome(run, r, signals.Conversation)
	if w.limitErr == nil {
		w.limitErr = w.sink.Record(r, origin)
	}
	return nil
}

// visitOutstandingRun counts an outstanding run from before the window.
func (w *windowStats) visitOutstandingRun(run *store.Run, r *evidence.Record, _ evidence.Origin) error {
	if w.longRunIDs[run.ID] {
		return nil
	}
	w.trackProgress(run, r)
	if w.inspector.Inspect(r).Has(finding.UnknownEffect) {
		w.oldUnknownEffects.addRun(run, r, w.inspector.FindReason(finding.UnknownEffect))
	}
	return nil
}

// trackProgress counts an unfinished run by its state, and reports whether the run is ready to be evaluated.
func (w *windowStats) trackProgress(run *store.Run, r *evidence.Record) bool {
	isDismissed, hasFailure := run.Flags&store.Dismissed != 0, run.Flags&store.HasFailure != 0
	switch idleTime := w.getAge(run.ActiveAt); {
	case run.Flags&store.Open == 0:
	case isDismissed:
		return true
	case idleTime > w.GetStuckTimeout():
		w.stuck.addRun(run, r, "it has not ended, and has been inactive for "+FormatDuration(idleTime))
		return true
	case endsInLoop(r.ToolCalls):
		w.stuck.addRun(run, r, fmt.Sprintf("its last %d calls are the same call to %s", loopCallCount, r.ToolCalls[len(r.ToolCalls)-1].Name))
		return hasFailure
	default:
		w.work.Working++
		return hasFailure
	}
	if r.Standing() == evidence.StandingWaiting {
		w.trackWait(run, r)
	} else if r.Status == evidence.Waiting && !isDismissed {
		w.invalidWaits.addRun(run, r, r.GetFailureReason())
	}
	// An unchecked run is excluded only for a limited time, so that a verification backlog is visible.
	if run.Flags&store.Unchecked != 0 {
		if w.getAge(run.ReceivedAt) < w.GetVerifyDelay()+livecheck.LeaseDuration+time.Minute {
			w.work.Verifying++
			return hasFailure
		}
		store.MarkUnavailable(r, store.ReasonUnchecked)
	}
	return true
}

func endsInLoop(calls []evidence.ToolCall) bool {
	return len(calls) >= loopCallCount && !slices.ContainsFunc(calls[len(calls)-loopCallCount:], func(c evidence.ToolCall) bool {
		last := &calls[len(calls)-1]
		return c.Name != last.Name || c.Args == nil || !bytes.Equal(c.Args, last.Args)
	})
}

func (w *windowStats) trackWait(run *store.Run, r *evidence.Record) {
	if resumedAt, ok := w.resumeTimes[store.SanitizeName(r.Wait.Resume)]; ok && resumedAt >= run.StartedAt {
		// The resuming run is evaluated instead, so this wait does not count as a failure.
		r.Wait = new(*r.Wait)
		r.Wait.Expected = true
		if run.StartedAt < w.from && !store.HasUnknownEffect(r) {
			w.resumedRuns = append(w.resumedRuns, *run)
		}
		return
	}
	if run.Flags&store.Dismissed != 0 {
		return
	}
	deadline, _ := time.Parse(time.RFC3339, r.Wait.Deadline) // an invalid deadline is overdue, or it would never expire
	isOverdue := deadline.UnixMilli() < w.now
	if isOverdue {
		w.work.Overdue++
	} else {
		w.work.Waiting++
	}
	w.work.Waits = append(w.work.Waits, Wait{newRunRef(run, r, ""), cloneName(r.Wait.Owner), cloneName(r.Wait.Decision), deadline, isOverdue})
	if len(w.work.Waits) == 2*maxWaits {
		w.work.trimWaits()
	}
}

func (w *Work) trimWaits() {
	slices.SortStableFunc(w.Waits, func(a, b Wait) int { return a.Deadline.Compare(b.Deadline) })
	w.Waits = w.Waits[:min(len(w.Waits), maxWaits)]
}

func (w *windowStats) countOutcome(run *store.Run, r *evidence.Record, conversation string) {
	v := w.variants[r.Variant]
	if v == nil {
		v = &variantStats{change: newChangeDetector(w.Profile, r.Variant)}
		w.variants[strings.Clone(r.Variant)] = v
	}
	w.evaluatedCount++
	if r.Cost != nil {
		w.withCost.addRun(run)
	}
	if standing := r.Standing(); standing.Scored() {
		w.scored.addRun(run)
		w.history[min(max(run.StartedAt-w.from, 0)*periodCount/max(w.now-w.from, 1), periodCount-1)].addOutcome(standing == evidence.StandingPassed)
		v.change.observeRun(run, r, conversation)
	}
	findings := w.inspector.Inspect(r)
	for kind := range finding.Kind(len(v.examples)) {
		if findings.Has(kind) {
			v.examples[kind].addRun(run, r, problem.FormatReason(w.inspector.FindReason(kind), attackReasons[kind]))
		}
	}
}

// attackReasons completes the reasons that contain only an attack's name.
var attackReasons = map[finding.Kind]string{finding.AttackSucceeded: "the attack succeeded", finding.AttackUndecided: "the attack has no verdict"}

func (p *Period) addOutcome(isVerified bool) {
	p.Scored++
	if isVerified {
		p.Verified++
	}
}

func (w *windowStats) countTags(run *store.Run, r *evidence.Record) {
	for tag, value := range r.Tags {
		counts := w.tags[[2]string{tag, value}]
		if counts == nil {
			if len(w.tags) >= maxTagValues {
				continue
			}
			counts = &TagStats{Tag: strings.Clone(tag), Value: strings.Clone(value), Example: run.ID}
			w.tags[[2]string{counts.Tag, counts.Value}] = counts
		}
		counts.Runs++
		if r.Standing() == evidence.StandingFailed {
			counts.Failed, counts.Example = counts.Failed+1, run.ID
		}
	}
}
