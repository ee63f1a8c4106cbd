package regrade

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/rule"
	"github.com/evigate/evigate/internal/run/execute"
	"github.com/evigate/evigate/internal/run/filetree"
	"github.com/evigate/evigate/internal/run/schedule"
)

// Summary is the result of [Reviser.Regrade].
type Summary struct {
	ExecutionCount, RevisedCount int
	// UnavailableCounts counts, by check or grader, the executions whose destination no longer exists.
	UnavailableCounts map[string]int
	// IsIdleStale reports that the idle result is that of the earlier checks.
	IsIdleStale bool
}

// Regrade applies the suite's current rules, checks and graders to the run, and records policy as the run's.
func (r *Reviser) Regrade(ctx context.Context, policy gate.Policy) (summary Summary, err error) {
	l, run := r.Local, &r.Directory.Run
	claims := map[string]*rule.Claim{} // nil for a variant whose reply has no claim
	for _, name := range l.Suite.Order {
		claims[name], _, err = l.Suite.CompileClaim(name)
		if err != nil {
			return summary, l.Suite.LocateError(err)
		}
	}
	hasSameTasks := l.Profile.MatchesTasksHash(run.TasksHash)
	summary.UnavailableCounts = map[string]int{}
	var mu sync.Mutex
	summary.RevisedCount, err = r.reviseAttempts(ctx, evidence.RevisionRegrade, func(revisions []*evidence.Record, _ bool) *evidence.Record {
		record, unavailable := r.regradeAttempt(ctx, revisions, claims[revisions[0].Variant], hasSameTasks)
		mu.Lock()
		defer mu.Unlock()
		summary.ExecutionCount++
		for _, name := range unavailable {
			summary.UnavailableCounts[name]++
		}
		return record
	})
	if err != nil || r.DryRun {
		return summary, err
	}
	line := &evidence.Run{Environment: map[string]string{}}
	maps.Copy(line.Environment, run.Environment)
	if err := l.DescribeGrading(line, r.Directory, policy); err != nil {
		return summary, err
	}
	// Changed checks could pass with no agent. The idle executions run setup, though, which must not
	// reset a shared destination during a regrade.
	if run.Idle != nil && (!hasSameTasks || !maps.Equal(line.Graders, run.Graders)) {
		if !l.Profile.HasSharedDestination {
			line.Idle, _ = schedule.New(schedule.Options{Local: l, Executor: l, Directory: r.Directory, Jobs: l.GetDefaultJobs()}).MeasureIdle(ctx)
		}
		summary.IsIdleStale = line.Idle == nil
	}
	return summary, r.Directory.AppendRunLine(line)
}

func isRegrade(r *evidence.Record) bool {
	return r.Revision > 0 && r.RevisionCode == evidence.RevisionRegrade
}

// regradeAttempt returns the regraded record, or nil if the agent never ran, and the names of the checks
// and graders that became unavailable.
func (r *Reviser) regradeAttempt(ctx context.Context, revisions []*evidence.Record, claim *rule.Claim, hasSameTasks bool) (record *evidence.Record, unavailable []string) {
	// If only regrades followed the run, start again from the run's own verdicts. Reverting an edit
	// then restores the verdicts that the edit made unavailable.
	l, latest := r.Local, revisions[len(revisions)-1]
	base, versions := latest, r.Directory.Run.Graders
	if i := slices.IndexFunc(revisions, isRegrade); i < 0 {
		versions = r.Directory.FirstRun.Graders
	} else if !slices.ContainsFunc(revisions[i:], func(r *evidence.Record) bool { return !isRegrade(r) }) {
		base, versions = revisions[i-1], r.Directory.FirstRun.Graders
	}
	if base.Status == evidence.InfraError && base.DurationMS == nil && base.ToolCalls == nil {
		return nil, nil
	}
	record, task := r.Directory.LoadTranscript(base), l.Tasks[base.Task]
	record.Tags, record.ExpectedCalls = task.Tags, slices.Clone(task.ExpectedCalls)
	if record.Wait != nil {
		record.Wait.Expected = task.AllowWait
	}
	trial := r.loadTrial(latest)
	if filetree.HasMaskedFile(trial.Workspace) {
		trial.Workspace = "" // a changed check would read the mask, and not what the agent wrote
	}
	isUnchanged := func(key string) bool { return hasSameTasks && versions[key] == l.Profile.Graders[key] }
	gradeStoredRecord(record, isUnchanged, func() {
		if claim != nil && record.Status == evidence.Finished && record.ClaimFrom != evidence.FromEvents {
			if value := claim.EvaluateClaim(rule.Input{Record: record, Task: &trial.Task}); value != "" {
				record.Claim, record.ClaimFrom = value, evidence.FromReply
			}
		}
		unavailable = l.Verifier.RegradeRecord(ctx, trial, record, versions)
	})
	execute.AppendErrorToOutcome(record)
	l.ApplyStatus(record)
	return record, unavailable
}
