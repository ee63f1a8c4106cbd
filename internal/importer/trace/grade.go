package trace

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/importer/format"
	"github.com/evigate/evigate/internal/importer/tabular"
	"github.com/evigate/evigate/internal/otlp"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/recordops"
	"github.com/evigate/evigate/internal/table"
)

func (t *traceTrial) listFieldValues(attribute string) []string {
	values := map[string]bool{}
	for _, tr := range t.traces {
		for _, s := range tr.spans {
			if value, ok := s.Attributes[attribute]; ok {
				values[value] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(values))
}

// hasFinalVerdict reports whether the trace with the trial's last model or tool call, or a later trace, has a verdict. A
// pass in an earlier turn does not cover later turns.
func (t *traceTrial) hasFinalVerdict() bool {
	var lastCallEnd, lastVerdictEnd int64
	for _, tr := range t.traces {
		var end int64
		hasVerdict := false
		for _, s := range tr.spans {
			end = max(end, s.End)
			if s.Role != otlp.Other && !s.Event {
				lastCallEnd = max(lastCallEnd, s.End)
			}
			hasVerdict = hasVerdict || s.Evaluations != nil || s.Attributes[attrOutcome] != "" || s.Attributes[attrScore] != ""
		}
		if hasVerdict {
			lastVerdictEnd = max(lastVerdictEnd, end)
		}
	}
	return lastVerdictEnd >= lastCallEnd
}

// maxEvaluations limits the missing evaluations listed per trial, since evaluation names may be unique IDs.
const maxEvaluations = 100

// evaluationSet contains the evaluation names of all trials of a variant.
type evaluationSet struct {
	listed []string
	all    map[string]bool
}

func (e *evaluationSet) addName(name string) {
	if !e.all[name] && len(e.listed) < maxEvaluations {
		e.listed = append(e.listed, name)
	}
	e.all[name] = true
}

// addMissingChecks adds an unavailable check for each listed evaluation that is not in checks, and one for all unlisted
// ones.
func (e *evaluationSet) addMissingChecks(checks []evidence.Check) []evidence.Check {
	has := map[string]bool{}
	for _, c := range checks {
		has[c.Name] = true
	}
	missingCount := len(e.all) - len(has)
	for _, name := range e.listed {
		if !has[name] {
			checks = append(checks, evidence.Check{Name: name, State: evidence.Unavailable, Reason: "this trace has no such evaluation"})
			missingCount--
		}
	}
	if missingCount > 0 {
		checks = append(checks, evidence.Check{Name: "other evaluations", State: evidence.Unavailable,
			Reason: fmt.Sprintf("this trace lacks %d more of its variant's evaluations", missingCount)})
	}
	return checks
}

// gradeTraces sets the verdicts from the traces' evaluations and mapped attributes. An evaluation that occurs in one
// trial of a variant is required in all of them.
func gradeTraces(session *format.Session, subject string, trials []*traceTrial, anySpans bool) error {
	required, known := map[string]*evaluationSet{}, map[string]bool{}
	for _, t := range trials {
		if required[t.record.Variant] == nil {
			required[t.record.Variant] = &evaluationSet{all: map[string]bool{}}
		}
		for _, c := range t.record.Checks {
			required[t.record.Variant].addName(c.Name)
			known[c.Name] = true
		}
	}
	mapped, scorer, names := session.Map["outcome"] != "" || session.Map["score"] != "", session.Scorer, slices.Sorted(maps.Keys(known))
	switch {
	case scorer != "" && !known[scorer]:
		return problem.AddLocation(format.NewUnknownScorerError(scorer, names), subject, 0)
	case mapped:
	case len(names) == 0:
		session.Warnf(subject, "the traces contain no verdicts; --verdicts FILE joins them, or --map outcome=ATTRIBUTE")
	case len(names) > 1 && scorer == "":
		session.Warnf(subject, "a trial must pass every evaluation (%s); --scorer picks one", format.JoinNames(names))
	}
	for _, t := range trials {
		r := t.record
		r.Checks = required[r.Variant].addMissingChecks(r.Checks)
		for i := range r.Checks {
			if mapped || scorer != "" && r.Checks[i].Name != scorer {
				r.Checks[i].Blocking = new(false)
			}
		}
		if mapped {
			if err := t.gradeByAttributes(session.Map); err != nil {
				return problem.AddLocation(err, t.getFile().Name, 0)
			}
		}
		if anySpans && !t.hasSpans() {
			markTraceMissing(r)
		}
		if r.State() == evidence.Verified && !t.hasFinalVerdict() {
			r.Outcome = &evidence.Outcome{State: evidence.Unavailable, Reason: "the agent went on after its last verdict"}
		}
	}
	return nil
}

// gradeByAttributes applies the attributes that --map names for outcome and score. The worst value of any span applies.
func (t *traceTrial) gradeByAttributes(mapped map[string]string) error {
	r := t.record
	unreadable := func(field, value string) error {
		return problem.New(fmt.Sprintf("%s is %q in trace %s, which is not a valid %s", mapped[field], problem.TruncateText(value, 40), r.TraceID, field),
			"an outcome is pass or fail, or true or false; a score is a number from 0 to 1")
	}
	var scores []float64
	for _, score := range slices.DeleteFunc(t.listFieldValues(attrScore), table.IsMissing) {
		x, err := strconv.ParseFloat(strings.TrimSpace(score), 64)
		if err != nil || recordops.ClassifyScore(x) == evidence.Unavailable {
			return unreadable("score", score)
		}
		scores = append(scores, x)
	}
	if scores != nil {
		format.SetScore(r, mapped["score"], new(slices.Min(scores)))
	}
	if mapped["outcome"] == "" {
		return nil
	}
	var outcomes []evidence.Check
	for _, outcome := range t.listFieldValues(attrOutcome) {
		check := evidence.Check{State: evidence.Unavailable}
		if passed, ok := table.ParseBool(outcome); ok {
			check.State = format.ToState(&passed)
		} else if _, ends := tabular.ParseStatus(outcome); !ends && !table.IsMissing(outcome) {
			return unreadable("outcome", outcome)
		}
		outcomes = append(outcomes, check)
	}
	r.Outcome = &evidence.Outcome{State: evidence.ComputeChecksState(outcomes), Grader: mapped["outcome"]}
	return nil
}

// markTraceMissing makes a verdict without a trace unavailable, since a pass may belong to another run. A failure
// remains.
func markTraceMissing(r *evidence.Record) {
	if r.State() != evidence.Failed {
		r.Outcome, r.Quality = &evidence.Outcome{State: evidence.Unavailable, Reason: "it has a verdict but no trace"}, nil
	}
}
