package schedule

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/run/execute"
	"github.com/evigate/evigate/internal/run/rundir"
)

// Decision is a person's answer to the trials that wait for it.
type Decision struct {
	// Trials is TASK or TASK#TRIAL, either with an optional VARIANT/ prefix, or * for all.
	Trials string
	Text   string
}

func matchesSelector(id rundir.TrialID, selector string) bool {
	if rest, ok := strings.CutPrefix(selector, id.Variant+"/"); ok && matchesSelector(id, rest) {
		return true
	}
	return selector == "*" || selector == id.Task || selector == id.Task+"#"+strconv.Itoa(id.Trial)
}

// LoadStoredTrials counts the ledger's records, and creates a job for each stored trial that has another
// execution. Those jobs run first, before another trial can change their destination. It must precede
// [Scheduler.RunTrials].
func (s *Scheduler) LoadStoredTrials() error {
	adopted := map[rundir.TrialID]*job{}
	for _, line := range s.QueuedStartLines {
		j := &job{TrialID: rundir.GetExecutionID(line).TrialID, attempt: line.Attempt, startLine: line}
		if line.Kind != evidence.KindStart {
			j.decision = line.Decision
		}
		adopted[j.TrialID], s.adoptedJobs = j, append(s.adoptedJobs, j)
		s.knownTrials[j.TrialID] = true
	}
	isUsed := make([]bool, len(s.Decisions))
	for _, id := range s.Directory.ListTrialIDs() {
		s.knownTrials[id] = true
		j := s.loadStoredTrial(id)
		for i, decision := range s.Decisions {
			if execute.IsWaiting(j.previous) && matchesSelector(id, decision.Trials) {
				j.attempt, j.decision, isUsed[i] = j.previous.Attempt, decision.Text, true
			}
		}
		switch {
		case adopted[id] != nil:
			adopted[id].previous, adopted[id].errorCount = j.previous, j.errorCount
		case j.decision != "" || s.shouldRerun(j.previous, j.errorCount):
			s.resumedJobs = append(s.resumedJobs, j)
		default:
			s.countTrial(j.previous)
		}
	}
	s.startedCount = len(s.knownTrials)
	if i := slices.Index(isUsed, false); i >= 0 {
		return problem.New(fmt.Sprintf("no trial that %q names is waiting", s.Decisions[i].Trials), "write TASK, TASK#TRIAL or VARIANT/TASK#TRIAL of a waiting trial, or * for all")
	}
	return nil
}

// loadStoredTrial counts the attempts of id, and returns the job of its next attempt.
func (s *Scheduler) loadStoredTrial(id rundir.TrialID) *job {
	j := &job{TrialID: id}
	for _, revisions := range s.Directory.Trials[id] {
		record := revisions[len(revisions)-1]
		j.previous, j.attempt = record, record.Attempt+1
		s.countExecution(record)
		if record.Status == evidence.InfraError && !execute.IsInterrupted(record) {
			j.errorCount++
		}
	}
	if j.previous.Rerun == evidence.RerunCleared {
		j.errorCount = 0
	}
	return j
}
