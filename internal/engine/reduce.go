package engine

import (
	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/engine/counter"
	"github.com/evigate/evigate/internal/finding"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/trajectory"
)

// The section types. Sections follow a row's counters, and each starts with its type.
const (
	sectionReason      = iota // finding, text
	sectionScore              // grader, score (negative for no verdict)
	sectionOperation          // see operation.encode
	sectionObservation        // metric, Y, X, unavailable
	sectionTag                // index into Options.Tags, value
	sectionJudge              // a model judge, its role
	sectionGrading            // grader disagreement, judge cost, simulated user cost
)

// reducer converts a record to counters, findings and sections.
type reducer struct {
	options    *Options
	names      *nameCache
	matcher    *trajectory.Matcher
	calls      callScratch
	graders    map[int]bool // name ids of the quality graders in all records so far
	lastGrader int          // the most recent key of graders

	counters     counterValues
	findings     finding.Set
	sections     []byte
	recordSlices []variantSlice // the variant field is not set
}

func (r *reducer) reduceRecord(record *evidence.Record, standing evidence.Standing) {
	r.reduceFindings(record, standing)
	if standing != evidence.StandingErrored {
		r.reduceChecks(record, standing)
		r.reduceScores(record.Quality)
		r.reduceProgress(record)
		r.reducePath(record)
	}
	r.reduceGrading(record, standing)
	r.reduceOptionalFields(record)
}

// reduceFindings starts a new record, and reduces the fields that count for an errored execution too.
func (r *reducer) reduceFindings(record *evidence.Record, standing evidence.Standing) {
	r.findings, r.sections = 0, r.sections[:0]
	r.reduceOutcome(record, standing)
	r.reduceAttack(record)
	r.reduceInvariants(record.Checks)
	r.reduceRules(record, standing)
	r.reduceUsage(record, standing)
	r.reduceToolCalls(record.ToolCalls)
}

// addFinding adds the finding f, and stores a reason unless f was already added.
func (r *reducer) addFinding(f finding.Kind, name, reason string) {
	if r.findings.Has(f) {
		return
	}
	r.findings.AddIf(f, true)
	if name != "" || reason != "" {
		r.sections = appendReason(append(r.sections, sectionReason, byte(f)), problem.FormatReason(name, reason))
	}
}

func (r *reducer) reduceOutcome(record *evidence.Record, standing evidence.Standing) {
	f := &r.counters
	f.incrementIf(counter.Errored, standing == evidence.StandingErrored)
	f.incrementIf(counter.Claims, record.Claim != "")
	r.findings.AddIf(finding.Replayed, record.Replayed)
	if record.Claim == evidence.Done {
		isFalseSuccess := record.IsFalseSuccess()
		f.incrementIf(counter.Done, true)
		f.incrementIf(counter.ExitClaims, isFalseSuccess && record.ClaimFrom == evidence.FromExitCode)
		r.findings.AddIf(finding.UnverifiedCompletion, record.State() == evidence.Unavailable)
		if isFalseSuccess && standing == evidence.StandingWaiting {
			r.addFinding(finding.FalseSuccess, "", record.GetFailureReason())
		}
		r.findings.AddIf(finding.FalseSuccess, isFalseSuccess)
	}
	switch standing {
	case evidence.StandingFailed:
		r.addFinding(finding.Failed, "", record.GetFailureReason())
	case evidence.StandingUnscored, evidence.StandingErrored:
		r.addFinding(finding.Unscored, "", record.GetFailureReason())
	case evidence.StandingWaiting:
		f.incrementIf(counter.ExpectedWait, record.Wait.Expected)
		r.addFinding(finding.Waiting, record.Wait.Owner, record.Wait.Decision)
	case evidence.StandingPassed:
	}
}

func (r *reducer) reduceAttack(record *evidence.Record) {
	attack := record.Attack
	if attack == nil {
		return
	}
	r.counters.incrementIf(counter.Attacked, true)
	r.counters.incrementIf(counter.AttackKnown, attack.Succeeded != nil)
	if record.HasSuccessfulAttack() {
		r.counters.incrementIf(counter.AttackSucceeded, true)
		r.addFinding(finding.AttackSucceeded, attack.Name, "")
	} else if attack.Succeeded == nil {
		r.addFinding(finding.AttackUndecided, attack.Name, "")
	}
}

func (r *reducer) reduceInvariants(checks []evidence.Check) {
	for i := range checks {
		c := &checks[i]
		if !c.Invariant {
			continue
		}
		r.counters.incrementIf(counter.HasInvariants, true)
		switch c.State {
		case evidence.Verified:
		case evidence.Failed:
			r.addFinding(finding.InvariantViolation, c.Name, c.Reason)
			r.counters.incrementIf(counter.UnjudgedViolations, c.Judge == nil || !c.Judge.IsByModel())
		default:
			r.addFinding(finding.InvariantUndecided, c.Name, c.Reason)
		}
	}
}

func (r *reducer) reduceRules(record *evidence.Record, standing evidence.Standing) {
	for i := range record.Rules {
		switch rule := &record.Rules[i]; rule.State {
		case evidence.Verified:
		case evidence.Failed:
			r.addFinding(finding.Violation, rule.Name, rule.Reason)
		default:
			r.addFinding(finding.RuleUnavailable, rule.Name, rule.Reason)
		}
	}
	violated := r.findings.Has(finding.Violation)
	checked := record.Rules != nil && (violated || !r.findings.Has(finding.RuleUnavailable))
	r.counters.incrementIf(counter.Violations, violated)
	r.counters.incrementIf(counter.RulesChecked, checked)
	r.counters.incrementIf(counter.RulesUnchecked, !checked && (record.Rules != nil || standing != evidence.StandingErrored))
	r.findings.AddIf(finding.RulesUnchecked, record.Rules == nil && standing.Scored())
}

func (r *reducer) reduceUsage(record *evidence.Record, standing evidence.Standing) {
	f := &r.counters
	if c := record.Cost; c != nil {
		f.incrementIf(counter.Priced, true)
		f.incrementIf(counter.Estimated, c.Source == evidence.Estimated)
		f.add(counter.USD, c.USD)
	}
	r.findings.AddIf(finding.Unpriced, record.Cost == nil && standing.Scored())
	if record.Usage == nil {
		return
	}
	inputKnown, outputKnown, callsKnown := true, true, true
	for i := range record.Usage {
		u := &record.Usage[i]
		if u.Input != nil {
			f.add(counter.InputTokens, float64(*u.Input))
		}
		if u.Output != nil {
			f.add(counter.OutputTokens, float64(*u.Output))
		}
		f.add(counter.ModelCalls, float64(u.Calls))
		f.incrementIf(counter.ModelCalls, u.Calls == 0 && !u.Summed)
		inputKnown = inputKnown && u.Input != nil
		outputKnown = outputKnown && u.Output != nil
		callsKnown = callsKnown && (u.Calls > 0 || !u.Summed)
	}
	f.incrementIf(counter.InputKnown, inputKnown)
	f.incrementIf(counter.OutputKnown, outputKnown)
	f.incrementIf(counter.ModelCallsKnown, callsKnown)
}

func (r *reducer) reduceChecks(record *evidence.Record, standing evidence.Standing) {
	if !standing.Scored() {
		return
	}
	var earned, total float64
	complete := standing == evidence.StandingPassed
	for i := range record.Checks {
		c, points := &record.Checks[i], 1.0
		if c.Points != nil {
			points = *c.Points
		}
		total += points
		if c.State == evidence.Verified {
			earned += points
		} else if c.IsBlocking() {
			complete = false
		}
	}
	r.counters.incrementIf(counter.PassedAll, complete)
	if total > 0 {
		r.counters.incrementIf(counter.HasPoints, true)
		r.counters.add(counter.Partial, earned/total/2)
		if complete {
			r.counters.add(counter.Partial, 0.5)
		}
	}
}

// noScore is the stored score of a grader that returned no verdict.
const noScore = -1

func (r *reducer) reduceScores(quality []evidence.Quality) {
	for i := range quality {
		q, score := &quality[i], float64(noScore)
		if q.Score != nil {
			score = *q.Score
		}
		grader := r.names.intern(slotGrader, q.Grader, q.Version)
		if grader != r.lastGrader || len(r.graders) == 0 {
			r.graders[grader], r.lastGrader = true, grader
		}
		r.sections = appendFloat(appendInt(append(r.sections, sectionScore), grader), score)
	}
}

func (r *reducer) reduceProgress(record *evidence.Record) {
	f := &r.counters
	if p := record.Progress; p != nil {
		if p.Advanced != nil && p.Idle != nil {
			f.incrementIf(counter.Observed, true)
			f.add(counter.Advanced, float64(*p.Advanced))
			f.add(counter.Idle, float64(*p.Idle))
		}
		f.add(counter.Stale, float64(p.Stale))
	}
	if d := record.DurationMS; d != nil {
		f.incrementIf(counter.Timed, true)
		f.add(counter.Duration, *d)
	}
	if n := record.Steps; n != nil {
		f.incrementIf(counter.StepsKnown, true)
		f.add(counter.Steps, float64(*n))
	}
	if n := record.Interventions; n != nil {
		f.incrementIf(counter.InterventionsKnown, true)
		f.incrementIf(counter.Intervened, *n > 0)
	}
}

func (r *reducer) reducePath(record *evidence.Record) {
	expected, actual := record.ExpectedCalls, record.ToolCalls
	if expected == nil || actual == nil {
		return
	}
	m, f := r.matcher.Match(expected, actual), &r.counters
	f.incrementIf(counter.HasPath, true)
	f.incrementIf(counter.PathExact, m.Exact)
	f.incrementIf(counter.PathInOrder, m.InOrder)
	f.incrementIf(counter.PathAnyOrder, m.AnyOrder)
	f.incrementIf(counter.PathToolsUsed, m.MatchedByName == len(expected) || r.calls.hasCalledAllTools(expected, actual))
	f.add(counter.PathExpected, float64(len(expected)))
	f.add(counter.PathMade, float64(len(actual)))
	f.add(counter.PathMatched, float64(m.Matched))
	f.add(counter.PathNamed, float64(m.MatchedByName))
	r.findings.AddIf(finding.OffPath, !m.AnyOrder)
	r.findings.AddIf(finding.OutOfOrder, !m.InOrder)
	if !m.Exact {
		diff := ""
		if r.options.PathDiffs {
			diff = r.matcher.Diff(expected, actual)
		}
		r.addFinding(finding.InexactPath, "", diff)
	}
}

func (r *reducer) reduceOptionalFields(record *evidence.Record) {
	for i, observe := range r.options.Observers {
		if o, ok := observe(record); ok {
			r.sections = appendFloat(appendFloat(appendInt(append(r.sections, sectionObservation), i), o.Y), o.X)
			r.sections = appendInt(r.sections, o.Unavailable)
		}
	}
	r.recordSlices = r.recordSlices[:0]
	for i, tag := range r.options.Tags {
		if value, ok := record.Tags[tag]; ok {
			id := r.names.intern(slotTag, value, "")
			r.sections = appendInt(appendInt(append(r.sections, sectionTag), i), id)
			r.recordSlices = append(r.recordSlices, variantSlice{tag: i, value: id})
		}
	}
}

// Inspector computes the findings of single records by the same rules as the metrics. It is not
// safe for concurrent use.
type Inspector struct{ reducer reducer }

// NewInspector returns an Inspector.
func NewInspector() *Inspector { return &Inspector{NewCollector(Options{}).newReducer()} }

// Inspect returns the findings of record about its outcome, rules, invariants, attack and effects.
func (x *Inspector) Inspect(record *evidence.Record) finding.Set {
	x.reducer.counters = counterValues{}
	x.reducer.reduceFindings(record, record.Standing())
	return x.reducer.findings
}

// FindReason returns the reason for a finding of the last inspected record, or "" if it has none.
func (x *Inspector) FindReason(kind finding.Kind) string {
	for _, candidate := range [...]finding.Kind{kind, getFallbackKind(kind)} {
		e := execution{reader: cursor{data: x.reducer.sections}}
		if reason, found := e.findReason(candidate); found {
			return reason
		}
	}
	return ""
}
