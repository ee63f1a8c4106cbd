// Package history resolves the attempts and revisions of trials. A trial's result is the highest
// revision of its last attempt, and a start line counts only for an attempt that has no record.
package history

import (
	"slices"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/recordops"
)

// Trial contains the attempts of one trial in ascending order, and the revisions of each attempt in
// ascending order. An interrupted attempt contains only its start line.
type Trial [][]*evidence.Record

// Append returns t with r added. r must not precede any line of t in [recordops.CompareLines] order.
func (t Trial) Append(r *evidence.Record) Trial {
	switch last := len(t) - 1; {
	case last < 0 || t[last][0].Attempt != r.Attempt:
		return append(t, []*evidence.Record{r})
	case t[last][0].Kind == evidence.KindStart:
		t[last][0] = r
	default:
		t[last] = append(t[last], r)
	}
	return t
}

// LastAttempt returns the revisions of the last attempt.
func (t Trial) LastAttempt() []*evidence.Record { return t[len(t)-1] }

// GetResult returns the highest revision of the last attempt.
func (t Trial) GetResult() *evidence.Record {
	revisions := t.LastAttempt()
	return revisions[len(revisions)-1]
}

// GroupTrials groups records by run, variant, task and trial, in order of first occurrence. It sets
// Trial on each record that has none, to its index among the unnumbered records of its task.
func GroupTrials(records []*evidence.Record) []Trial {
	type trialKey struct {
		run, variant, task string
		trial              int
	}
	var groups [][]*evidence.Record
	indexes, unnumberedCounts := map[trialKey]int{}, map[trialKey]int{}
	for _, r := range records {
		key := trialKey{run: r.Run, variant: r.Variant, task: r.Task}
		if r.Trial == nil {
			r.Trial = new(unnumberedCounts[key])
			unnumberedCounts[key]++
		}
		key.trial = *r.Trial
		index, seen := indexes[key]
		if !seen {
			index = len(groups)
			indexes[key], groups = index, append(groups, nil)
		}
		groups[index] = append(groups[index], r)
	}
	trials := make([]Trial, len(groups))
	for i, lines := range groups {
		slices.SortStableFunc(lines, recordops.CompareLines)
		for _, r := range lines {
			trials[i] = trials[i].Append(r)
		}
	}
	return trials
}
