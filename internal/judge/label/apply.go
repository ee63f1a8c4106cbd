package label

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/history"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/ledger"
)

// ApplyToCheck sets a person check to the verdict of its labels. The check is unavailable with no label or a tie.
func (s Set) ApplyToCheck(c *evidence.Check) {
	answer := &c.Judge.Answers[0]
	id := ComputeItemID(answer.Question, c.Judge.Subject)
	answer.State, answer.Votes = s.ComputeVerdict(id), nil
	var people, notes []string
	for _, l := range s[id] {
		answer.Votes = append(answer.Votes, evidence.Vote{By: l.By, State: l.State, Reason: l.Note, At: l.At.Format(time.RFC3339)})
		people = append(people, l.By)
		if l.State == answer.State {
			notes = append(notes, problem.FormatReason(l.By, cmp.Or(l.Note, map[bool]string{true: "yes", false: "no"}[l.State == evidence.Verified])))
		}
	}
	c.State, c.Reason, c.Judge.Person = answer.State, strings.Join(notes, "; "), strings.Join(people, ", ")
	switch {
	case people == nil:
		c.Reason = "it waits for a person's label: see evigate label"
	case notes == nil:
		c.Reason = c.Judge.Person + " disagree; one more label would decide it"
	}
}

// ListTrialResults returns the current result of each trial. It assigns numbers to unnumbered trials.
func ListTrialResults(records []*evidence.Record) []*evidence.Record {
	var trials []*evidence.Record
	for _, trial := range history.GroupTrials(records) {
		trials = append(trials, trial.GetResult())
	}
	return trials
}

// ApplyLabels appends a revision to the ledger in dir for each trial whose person checks the stored labels change, and
// returns their count. It returns [ledger.ErrInUse] while the run is in progress; a later call then applies the
// labels.
func ApplyLabels(ctx context.Context, dir string) (revised int, err error) {
	path := filepath.Join(dir, ledger.FileName)
	w, err := openWithRetry(ctx, path, 2*time.Second)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, w.Close()) }()
	stored, err := ledger.Load(path)
	if err != nil {
		return 0, err
	}
	labels, err := Load(dir)
	if err != nil {
		return 0, err
	}
	var revisions []ledger.Line
	for _, trial := range history.GroupTrials(stored.Records) {
		if r := labels.reviseTrial(trial.LastAttempt()); r != nil {
			revisions = append(revisions, r)
		}
	}
	return len(revisions), w.Append(revisions...)
}

// reviseTrial returns the revision that follows revisions, or nil if the labels change nothing.
func (s Set) reviseTrial(revisions []*evidence.Record) *evidence.Record {
	current := revisions[len(revisions)-1]
	if !slices.ContainsFunc(current.Checks, isPersonCheck) {
		return nil
	}
	r := current.Clone()
	var authors, checks []string
	for i := range r.Checks {
		c := &r.Checks[i]
		if !isPersonCheck(*c) || s[ComputeItemID(c.Judge.Answers[0].Question, c.Judge.Subject)] == nil {
			continue
		}
		s.ApplyToCheck(c)
		if !reflect.DeepEqual(c.Judge.Answers, current.Checks[i].Judge.Answers) {
			authors, checks = append(authors, c.Judge.Person), append(checks, c.Name)
		}
		if c.State != current.Checks[i].State {
			r.InvalidateJudgedResults(c.Judge, fmt.Sprintf("it could read %q, which was labelled since; run evigate regrade", c.Name))
		}
	}
	if checks == nil {
		return nil
	}
	r.Revision++
	r.RevisionCode, r.Decision = evidence.RevisionOther, ""
	r.Author, r.Reason = strings.Join(slices.Compact(authors), ", "), "labelled: "+strings.Join(checks, ", ")
	switch state := evidence.ComputeChecksState(r.Checks); {
	case r.Outcome == nil:
	case isDecidedByChecks(revisions), state == evidence.Failed:
		r.Outcome.State, r.Outcome.Reason = state, ""
	}
	return r
}

func isPersonCheck(c evidence.Check) bool {
	return c.Judge != nil && !c.Judge.IsByModel() && c.Judge.Subject != "" && len(c.Judge.Answers) == 1
}

// isDecidedByChecks reports whether a trial's outcome depends only on its checks. A trial that reached a limit may
// have failed because of it, unless a revision shows otherwise, and no label may change that to a pass.
func isDecidedByChecks(revisions []*evidence.Record) bool {
	matchesChecks := func(r *evidence.Record) bool {
		return r.Outcome != nil && r.State() == evidence.ComputeChecksState(r.Checks)
	}
	current := revisions[len(revisions)-1]
	return matchesChecks(current) && (cmp.Or(current.Status, evidence.Finished) == evidence.Finished ||
		slices.ContainsFunc(revisions, func(r *evidence.Record) bool { return matchesChecks(r) && r.State() != evidence.Failed }))
}
