package assess

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/production/settings"
	"github.com/evigate/evigate/internal/production/store"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/metric"
	"github.com/evigate/evigate/stats"
)

// newSignal returns a signal that is unmeasured without evidence, stale if its evidence is old, and otherwise healthy.
// Findings can only make its state worse.
func (w *windowStats) newSignal(id, name string, c coverage, eligibleCount int) Signal {
	s := Signal{ID: id, Name: name, State: Unmeasured, Figure: "–", Covered: c.runCount, Eligible: eligibleCount, Findings: []Finding{}}
	if c.runCount > 0 {
		s.State, s.LatestAt = Healthy, time.UnixMilli(c.latestAt).UTC()
		if age := w.getAge(c.latestAt); age > w.GetSilenceTimeout() {
			s.addFinding("", Stale, nil, "its latest evidence is %s old", FormatDuration(age))
		}
	}
	return s
}

// selectLargestVariant returns the variant with the most runs, whose values a signal shows, and a suffix that names it
// if there are several. The values of different variants are never combined.
func selectLargestVariant(variants []*gate.Variant) (v *gate.Variant, suffix string) {
	v = slices.MaxFunc(variants, func(a, b *gate.Variant) int { return a.Trials - b.Trials })
	if len(variants) > 1 {
		suffix = " for " + v.Name
	}
	return v, suffix
}

// addLimitFinding completes a signal whose metrics exceed a limit. Only one signal passes an incidentName.
func (w *windowStats) addLimitFinding(s Signal, incidentName string) Signal {
	s.Summary = "The runs of this window cannot be evaluated."
	s.addFinding(incidentName, Incomplete, nil, "%v", w.limitErr)
	return s
}

func (w *windowStats) buildOutcomeSignal(variants []*gate.Variant) Signal {
	s := w.newSignal("outcome", "Outcome", w.scored, w.endedCount)
	if w.limitErr != nil {
		return w.addLimitFinding(s, "past_limit")
	}
	if w.scored.runCount == 0 {
		s.Summary = "No run has a verdict."
		if w.LiveSuite == nil {
			s.Summary += " Give the server a suite, and it checks each run at its destination."
		}
		return s
	}
	v, suffix := selectLargestVariant(variants)
	success, falseSuccess := v.Metrics["task_success"], v.Metrics["false_success"]
	s.Figure, s.Summary = textfmt.Rate.Format(success.Value), fmt.Sprintf("verified%s (%s). ", suffix, formatInterval(success))
	if falseSuccess.Denominator > 0 {
		s.Summary += fmt.Sprintf("False success: %s of %s.", textfmt.Plain.Format(falseSuccess.Numerator), textfmt.Pluralize(int(falseSuccess.Denominator), "done claim"))
	} else {
		s.Summary += "No run claims done, so false success is not measured."
	}
	if w.Sample != nil && *w.Sample < 1 {
		s.Summary += fmt.Sprintf(" A sample of %s is verified.", formatPercent(*w.Sample))
	}
	return s
}

func (w *windowStats) buildProgressSignal() Signal {
	s, work := w.newSignal("progress", "Progress", w.all, w.all.runCount), &w.work
	s.Summary = "No run has come."
	if unfinishedCount := work.Working + work.Waiting + work.Overdue + work.Stuck; w.all.runCount+unfinishedCount > 0 {
		s.Figure = textfmt.FormatCount(unfinishedCount + work.Verifying)
		s.Summary = fmt.Sprintf("under way: %s working, %s being verified, %s waiting, %s overdue, %s stuck.", textfmt.FormatCount(work.Working),
			textfmt.FormatCount(work.Verifying), textfmt.FormatCount(work.Waiting), textfmt.FormatCount(work.Overdue), textfmt.FormatCount(work.Stuck))
	}
	for _, wait := range work.Waits {
		if name, runs := "overdue:"+wait.Run.ID, []RunRef{wait.Run}; wait.Deadline.IsZero() {
			s.addFinding(name, Failing, runs, "a wait for %s has a deadline that is not an RFC 3339 time: %s", wait.Owner, wait.Decision)
		} else if wait.Overdue {
			s.addFinding(name, Failing, runs, "a wait for %s is overdue since %s: %s", wait.Owner, formatTime(wait.Deadline), wait.Decision)
		}
	}
	if work.Overdue > maxWaits {
		s.addFinding("overdue", Failing, nil, "%s more waits are overdue", textfmt.FormatCount(work.Overdue-maxWaits))
	}
	if work.Stuck > 0 {
		s.addFinding("stuck", Failing, w.stuck.listLatest(), "%s stuck", textfmt.Pluralize(work.Stuck, "run"))
	}
	if w.invalidWaits.count > 0 {
		s.addFinding("invalid_wait", Failing, w.invalidWaits.listLatest(), "%s waiting without an owner, a decision, a deadline and a point to resume from",
			textfmt.Pluralize(w.invalidWaits.count, "run"))
	}
	return s
}

func (w *windowStats) buildCostSignal(variants []*gate.Variant) Signal {
	s := w.newSignal("cost", "Cost", w.withCost, w.evaluatedCount)
	if w.withCost.runCount == 0 {
		s.Summary = "No run has a cost. Send one, or give the suite prices for its tokens."
		return s
	}
	if w.limitErr != nil {
		return w.addLimitFinding(s, "")
	}
	v, suffix := selectLargestVariant(variants)
	if cost := v.Metrics["cost_per_success"]; cost.Value.IsFinite() {
		s.Figure = textfmt.USD.Format(cost.Value)
		s.Summary = fmt.Sprintf("per verified outcome%s (%s); %s in all.", suffix, formatInterval(cost), textfmt.USD.Format(cost.Numerator))
	} else {
		s.Summary = fmt.Sprintf("%s was spent%s.", textfmt.USD.Format(cost.Numerator), suffix)
		s.addFinding("", Incomplete, nil, "there is no verified outcome with a cost%s", suffix)
	}
	if missingCount := w.evaluatedCount - w.withCost.runCount; missingCount > 0 {
		s.addFinding("", Incomplete, nil, "the cost of %s is not known", textfmt.Pluralize(missingCount, "run"))
	}
	return s
}

func formatInterval(v *metric.Value) string { return v.Definition.Unit.FormatRange(v.Lower, v.Upper) }

func formatWithInterval(v *metric.Value) string {
	return fmt.Sprintf("%s (%s)", v.Definition.Unit.Format(v.Value), formatInterval(v))
}

func formatPercent(rate float64) string { return textfmt.Rate.Format(stats.Number(rate)) }

func formatTime(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") }

// FormatDuration formats the absolute value of d as an integer in one unit.
func FormatDuration(d time.Duration) string {
	switch d := d.Abs(); {
	case d < 2*time.Minute:
		return fmt.Sprintf("%d s", int(d.Seconds()))
	case d < 2*time.Hour:
		return fmt.Sprintf("%d min", int(d.Minutes()))
	case d < 48*time.Hour:
		return fmt.Sprintf("%d h", int(d.Hours()))
	default:
		return fmt.Sprintf("%d days", int(d.Hours()/24))
	}
}

// scheduleStats counts the runs of one schedule.
type scheduleStats struct {
	settings.Schedule
	lastStartedAt              int64 // 0 before the first run
	receivedCount, missedCount int
}

// countScheduledRun adds a run from the window or its lookback to the schedules that it matches.
func (w *windowStats) countScheduledRun(run *store.Run, r *evidence.Record) {
	for i := range w.schedules {
		if s := &w.schedules[i]; s.MatchesTags(r.Tags) {
			if run.StartedAt >= w.from {
				s.receivedCount++
				s.missedCount += s.countMissed(cmp.Or(s.lastStartedAt, w.monitoredSince), run.StartedAt)
			}
			s.lastStartedAt = run.StartedAt
		}
	}
}

// countMissed returns the number of runs that were due between the times from and to.
func (s *scheduleStats) countMissed(from, to int64) int {
	overdue := time.Duration(to-from)*time.Millisecond - s.GetMaxInterval()
	if overdue <= 0 {
		return 0
	}
	return 1 + int(overdue/time.Duration(s.Every))
}

func (w *windowStats) buildAvailabilitySignal(agent store.Agent) Signal {
	runCount := w.all.runCount
	s := w.newSignal("availability", "Availability", coverage{}, runCount)
	s.Covered, s.Summary = runCount, "Nothing has been received from it. "
	if agent.LastSeenAt > 0 {
		s.State, s.LatestAt, s.Figure = Healthy, time.UnixMilli(agent.LastSeenAt).UTC(), textfmt.FormatCount(runCount)
		s.Summary = strings.TrimPrefix(textfmt.Pluralize(runCount, "run"), s.Figure+" ") + " came. "
	}
	if silence := w.getAge(cmp.Or(agent.LastSeenAt, agent.FirstSeenAt)); silence > w.GetSilenceTimeout() {
		s.addFinding("silent", Failing, nil, "its collector has been silent for %s", FormatDuration(silence))
	} else if agent.LastSeenAt > 0 && runCount == 0 {
		s.addFinding("", Incomplete, nil, "its collector is alive, but no run has come")
	}
	receivedCount, missedCount := 0, 0
	for _, schedule := range w.schedules {
		since := cmp.Or(schedule.lastStartedAt, w.monitoredSince)
		overdueCount := schedule.countMissed(since, w.now)
		receivedCount, missedCount = receivedCount+schedule.receivedCount, missedCount+schedule.missedCount+overdueCount
		switch {
		case overdueCount > 0 && schedule.lastStartedAt == 0:
			s.addFinding("missed:"+schedule.String(), Failing, nil, "schedule missed (%s): none has come for at least %s", schedule, FormatDuration(w.getAge(since)))
		case overdueCount > 0:
			s.addFinding("missed:"+schedule.String(), Failing, nil, "schedule missed (%s): the last came %s ago", schedule, FormatDuration(w.getAge(since)))
		case schedule.lastStartedAt == 0:
			s.addFinding("", Incomplete, nil, "schedule (%s): its first run has yet to come", schedule)
		case schedule.missedCount > 0:
			s.addFinding("", Incomplete, nil, "schedule (%s): running again, after %s that never came", schedule, textfmt.Pluralize(schedule.missedCount, "run"))
		}
	}
	if len(w.schedules) == 0 {
		s.Summary += "No schedule is set."
	} else {
		s.Figure, s.Summary = textfmt.FormatCount(receivedCount)+" of "+textfmt.FormatCount(receivedCount+missedCount), "scheduled runs came."
		s.Eligible += missedCount
	}
	return s
}

// A dependency is failing after this many consecutive failed calls.
const failingStreak = 3

// dependencySet counts the calls to hosts or tools, by name.
type dependencySet map[string]*dependency

type dependency struct {
	store.Peer
	failures runExamples
}

// addCalls merges the calls of one run. Names beyond [store.MaxDistinctNames] share one entry.
func (set dependencySet) addCalls(run *store.Run, r *evidence.Record, p store.Peer) {
	d := set[p.Name]
	if d == nil && len(set) >= store.MaxDistinctNames {
		p.Name = "(others)"
		d = set[p.Name]
	}
	if d == nil {
		d = &dependency{Peer: store.Peer{Name: cloneName(p.Name)}}
		set[strings.Clone(p.Name)] = d
	}
	if p.Failed > 0 {
		p.Error = cloneName(p.Error)
		d.failures.addRun(run, r, p.Error)
	}
	d.MergeCalls(p)
}

func (set dependencySet) listPeers() []store.Peer {
	peers := []store.Peer{}
	for _, d := range set {
		peers = append(peers, d.Peer)
	}
	slices.SortFunc(peers, func(a, b store.Peer) int {
		return cmp.Or(b.Streak-a.Streak, b.Failed-a.Failed, b.Calls-a.Calls, cmp.Compare(a.Name, b.Name))
	})
	return peers[:min(len(peers), MaxListed)]
}

func (set dependencySet) addFindings(s *Signal, kind string) {
	for _, name := range slices.Sorted(maps.Keys(set)) {
		if d := set[name]; d.Streak > 0 && d.AuthFailed {
			s.addFinding("credentials:"+kind+":"+d.Name, Failing, d.failures.listLatest(), "%s refuses its credentials: %s", d.Name, d.Error)
		} else if d.Streak >= failingStreak {
			s.addFinding(kind+":"+d.Name, Failing, d.failures.listLatest(), "the last %s to %s failed", textfmt.Pluralize(d.Streak, "call"), d.Name)
		}
	}
}

func (w *windowStats) countCalls(run *store.Run, r *evidence.Record, peers []store.Peer) {
	if r.ToolCalls != nil {
		w.withCalls.addRun(run)
	}
	for i := range r.ToolCalls {
		if c := &r.ToolCalls[i]; c.Result == evidence.CallOK || c.Result == evidence.CallError {
			p := store.Peer{Name: c.Name}
			p.AddCall(c.Result == evidence.CallError, c.Reason)
			w.tools.addCalls(run, r, p)
		}
	}
	for _, p := range peers {
		w.peers.addCalls(run, r, p)
	}
}

func (w *windowStats) buildToolsSignal(variants []*gate.Variant) Signal {
	s := w.newSignal("tools", "Tools", w.withCalls, w.all.runCount)
	s.Summary = "No tool call is recorded."
	callCount, failedCount := 0, 0
	for _, d := range w.tools {
		callCount, failedCount = callCount+d.Calls, failedCount+d.Failed
	}
	if w.withCalls.runCount > 0 {
		s.Summary = fmt.Sprintf("%s, of which %s failed.", textfmt.Pluralize(callCount, "tool call"), textfmt.FormatCount(failedCount))
	}
	if slices.ContainsFunc(variants, func(v *gate.Variant) bool { return v.Metrics["effect_integrity"].Measured() }) {
		v, suffix := selectLargestVariant(variants)
		integrity := v.Metrics["effect_integrity"]
		s.Figure = textfmt.Rate.Format(integrity.Value)
		s.Summary = fmt.Sprintf("of effects verified%s (%s); %s unknown. %s",
			suffix, formatInterval(integrity), textfmt.Plain.Format(v.Metrics["unknown_effects"].Numerator), s.Summary)
	} else if s.State == Healthy { // a successful tool result is no evidence about the destination
		s.State, s.Summary = Unmeasured, s.Summary+" No effect has been checked at a destination."
	}
	if missingCount := w.all.runCount - w.work.Working - w.withCalls.runCount; s.State == Healthy && missingCount > 0 {
		s.addFinding("", Incomplete, nil, "nothing shows that calls were being recorded in %s", textfmt.Pluralize(missingCount, "run"))
	}
	if old := &w.oldUnknownEffects; old.count > 0 {
		s.addFinding("unreconciled", Incomplete, old.listLatest(), "unknown effects are still to be reconciled in %s from before the window", textfmt.Pluralize(old.count, "run"))
	}
	w.peers.addFindings(&s, "dependency")
	w.tools.addFindings(&s, "tool")
	return s
}
