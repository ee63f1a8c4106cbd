package assess

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/finding"
	"github.com/evigate/evigate/internal/production/settings"
	"github.com/evigate/evigate/internal/production/store"
	"github.com/evigate/evigate/internal/stats/sequential"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/metric"
	"github.com/evigate/evigate/stats"
)

// driftMetricIDs are compared with the offline run. countMetricIDs are only listed, because most of them grow with the
// number of runs.
var (
	driftMetricIDs = []string{"task_success", "false_success", "effect_integrity", "cost_per_success", "latency_p95", "useful_progress", "task_quality"}
	countMetricIDs = []string{
		"policy_violations", "unverified_completions", "unscored_trials", "unknown_effects", "input_tokens", "output_tokens",
		"invariant_violations", "attack_success",
	}
)

// variantStats contains the example runs of one variant's gates, and its change detector.
type variantStats struct {
	// examples is indexed by finding. The later kinds are not failures.
	examples [finding.Failed + 1]runExamples
	change   changeDetector
}

// listExamples returns the latest runs that make a metric worse.
func (s *variantStats) listExamples(metricID string) []RunRef {
	d, err := catalog.Lookup(metricID)
	if err != nil || d.Finding == nil || int(*d.Finding) >= len(s.examples) {
		return nil
	}
	runs := s.examples[*d.Finding].listLatest()
	switch *d.Finding {
	case finding.InvariantViolation:
		return append(runs, s.examples[finding.InvariantUndecided].listLatest()...)
	case finding.AttackSucceeded:
		return append(runs, s.examples[finding.AttackUndecided].listLatest()...)
	}
	return runs
}

// assessVariant converts the gates, change alert and drift of v to findings, and adds each to the signal that getSignal
// returns for its metric. If includesName is true, each finding starts with the variant's name.
func (w *windowStats) assessVariant(v *gate.Variant, includesName bool, getSignal func(metricID string) *Signal) *Variant {
	observed, prefix := w.variants[v.Name], ""
	if includesName {
		prefix = v.Name + ": "
	}
	result := &Variant{Name: v.Name, Runs: v.Trials, Verdict: v.Verdict, Change: observed.change.describeTarget()}
	if v.Verdict == gate.Pass && !w.Policy.HasThreshold() {
		result.Verdict = ""
	}
	metricIDs := slices.Concat(driftMetricIDs, countMetricIDs)
	for _, g := range v.Gates {
		copied := *g
		copied.Trials, copied.Next = nil, "" // these fields describe a release
		result.Gates = append(result.Gates, copied)
		if !slices.Contains(metricIDs, g.Metric) && g.Stage == gate.Targets {
			metricIDs = append(metricIDs, g.Metric)
		}
		name, examples := fmt.Sprintf("gate:%s:%s", v.Name, g.Metric), observed.listExamples(g.Metric)
		if g.Slice.Tag != "" {
			name, examples = fmt.Sprintf("%s[%s=%s]", name, g.Slice.Tag, g.Slice.Value), nil
		}
		// An inconclusive threshold raises no alert. Missing evidence that is required does.
		requiresEvidence := g.Stage == gate.Effects || w.LiveSuite != nil && (g.Stage == gate.Veto || g.Metric == "unverified_completions")
		switch {
		case g.Result == gate.Fail:
			getSignal(g.Metric).addFinding(name, Failing, examples, "%s%s", prefix, g.Reason)
		case g.Result != gate.Pass && requiresEvidence:
			getSignal(g.Metric).addFinding(name+":unknown", Incomplete, examples, "%s%s", prefix, g.Reason)
		case g.Result != gate.Pass:
			getSignal(g.Metric).addFinding("", Incomplete, examples, "%s%s", prefix, g.Reason)
		}
	}
	outcome, offline, failed := getSignal("task_success"), w.OfflineVariants[v.Name], &observed.examples[finding.Failed]
	if observed.change.alarmAt != 0 {
		outcome.addFinding("change:"+v.Name, Failing, failed.listLatest(), "%s%s", prefix, observed.change.describeAlarm())
	}
	switch {
	case offline != nil:
		result.Offline = offline.Verdict
		if offline.Verdict != gate.Pass && offline.Verdict != "" {
			outcome.addFinding("", Incomplete, nil, "%s is in production, but its offline verdict was %s", v.Name, offline.Verdict)
		}
	case w.OfflineVariants != nil:
		outcome.addFinding("", Incomplete, nil, "the offline run has no variant %s, so nothing shows that it was allowed", v.Name)
	case failed.count > 0 && w.Policy.Gates["task_success"].Min == nil:
		outcome.addFinding("", Incomplete, failed.listLatest(), "%s%s failed, and no minimum success rate is set; set acceptable, or a gate on task_success",
			prefix, textfmt.Pluralize(failed.count, "run"))
	}
	for _, id := range metricIDs {
		for _, c := range compareWithOffline(v, offline, id) {
			if c.Drift == "worse" {
				getSignal(id).addFinding(fmt.Sprintf("drift:%s:%s", v.Name, c.ID), Failing, observed.listExamples(id),
					"%s%s has drifted from the offline run: %s, against %s", prefix, c.Live.Definition.Name, formatWithInterval(c.Live), formatWithInterval(c.Offline))
			}
			result.Metrics = append(result.Metrics, c)
		}
	}
	return result
}

// compareWithOffline pairs each value of metricID in v with the offline value of the same grader and version. It omits
// a value that is measured in neither. offline may be nil.
func compareWithOffline(v, offline *gate.Variant, metricID string) (comparisons []MetricComparison) {
	var offlineValues []*metric.Value
	if offline != nil {
		offlineValues = offline.SelectValues(metricID)
	}
	for _, live := range v.SelectValues(metricID) {
		c := MetricComparison{ID: live.Definition.ID, Live: copyWithoutEvidence(live)}
		if i := slices.IndexFunc(offlineValues, func(other *metric.Value) bool { return other.Definition.ID == c.ID && other.Measured() }); i >= 0 {
			c.Offline = offlineValues[i]
		}
		if c.Offline != nil && slices.Contains(driftMetricIDs, metricID) {
			c.Drift = classifyDrift(c.Live, c.Offline)
		}
		if live.Measured() || c.Offline != nil {
			comparisons = append(comparisons, c)
		}
	}
	return comparisons
}

// copyWithoutEvidence copies v without its references to evidence, which a snapshot must not keep in memory.
func copyWithoutEvidence(v *metric.Value) *metric.Value {
	return &metric.Value{
		Value: v.Value, Numerator: v.Numerator, Denominator: v.Denominator, Lower: v.Lower, Upper: v.Upper,
		Covered: v.Covered, Eligible: v.Eligible, Tasks: v.Tasks, Method: v.Method, Notes: v.Notes, Definition: v.Definition,
	}
}

// classifyDrift compares intervals, because production and the suite have no common tasks to pair.
func classifyDrift(live, offline *metric.Value) string {
	isHigher, isLower := live.Lower > offline.Upper, live.Upper < offline.Lower
	switch better := live.Definition.Better; {
	case !isHigher && !isLower || better == "":
		return ""
	case isHigher == (better == catalog.Higher):
		return "better"
	}
	return "worse"
}

// changeDetector is the change alert of one variant. Each assessment replays it over the window, so late and corrected
// evidence is processed in order, and servers that share a store agree.
type changeDetector struct {
	monitor sequential.Monitor
	// rateSource describes the origin of the acceptable rate. It is empty while reference is being collected.
	rateSource    string
	reference     Period
	conversations map[uint64]struct{}

	// alarmAt is the time of the active alarm, or 0. sinceAlarm counts the outcomes from then.
	alarmAt    int64
	sinceAlarm Period
	// recovery is the log-likelihood ratio for the acceptable rate since the last alarm, with a minimum of 0.
	recovery float64
}

const (
	// If no setting specifies an acceptable rate, it is estimated from this many outcomes.
	referenceOutcomes = 200
	// An alarm ends when the acceptable rate is this many times more likely than the degraded rate.
	recoveryOdds = 100
)

func newChangeDetector(profile *settings.Profile, variant string) changeDetector {
	c := changeDetector{conversations: map[uint64]struct{}{}}
	if profile.Acceptable > 0 {
		c.setAcceptableRate(profile.Acceptable, "as set")
	} else if offline := profile.OfflineVariants[variant]; offline != nil {
		c.setAcceptableRate(float64(offline.Metrics["task_success"].Lower), "the lower bound of the offline run")
	}
	if minimum := profile.Policy.Gates["task_success"].Min; c.rateSource == "" && minimum != nil {
		c.setAcceptableRate(*minimum, "the gate's minimum")
	}
	return c
}

func (c *changeDetector) setAcceptableRate(rate float64, source string) {
	if rate > 0 && rate < 1 {
		c.monitor, c.rateSource = sequential.NewMonitor(rate), source
	}
}

// observeRun adds a scored run. Retries and the outcomes of one conversation are correlated, so only the first counts.
func (c *changeDetector) observeRun(run *store.Run, r *evidence.Record, conversation string) {
	if conversation != "" {
		hash := xxh3.HashString(conversation)
		if _, seen := c.conversations[hash]; seen {
			return
		}
		c.conversations[hash] = struct{}{}
	}
	if r.Attempt > 0 {
		return
	}
	isVerified := r.Standing() == evidence.StandingPassed
	if c.rateSource == "" {
		c.reference.addOutcome(isVerified)
		if count := c.reference.Scored; count >= referenceOutcomes {
			c.setAcceptableRate(stats.Binomial(c.reference.Verified, count).Lower, fmt.Sprintf("the lower bound of the window's first %d outcomes", count))
		}
		return
	}
	m := &c.monitor
	if m.Observe(isVerified) {
		c.recovery = 0
		if c.alarmAt == 0 {
			c.alarmAt, c.sinceAlarm = max(run.StartedAt, 1), Period{}
		}
	}
	if c.alarmAt == 0 {
		return
	}
	c.sinceAlarm.addOutcome(isVerified)
	likelihoodRatio := (1 - m.Acceptable) / (1 - m.Degraded)
	if isVerified {
		likelihoodRatio = m.Acceptable / m.Degraded
	}
	c.recovery = max(c.recovery+math.Log(likelihoodRatio), 0)
	if c.recovery >= math.Log(recoveryOdds) {
		c.alarmAt = 0
	}
}

func (c *changeDetector) describeTarget() string {
	if c.rateSource == "" {
		return fmt.Sprintf("has %d of the %d outcomes that give its reference rate", c.reference.Scored, referenceOutcomes)
	}
	return fmt.Sprintf("watches for a fall from %s (%s) to %s", formatPercent(c.monitor.Acceptable), c.rateSource, formatPercent(c.monitor.Degraded))
}

func (c *changeDetector) describeAlarm() string {
	return fmt.Sprintf("the verified rate has fallen below %s (%s); %d of %s verified since the alarm at %s", formatPercent(c.monitor.Acceptable),
		c.rateSource, c.sinceAlarm.Verified, textfmt.Pluralize(c.sinceAlarm.Scored, "run"), formatTime(time.UnixMilli(c.alarmAt)))
}
