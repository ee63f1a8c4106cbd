package regrade

import (
	"context"
	"sync"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/run/execute"
	"github.com/evigate/evigate/internal/run/rundir"
)

// ReconcileSummary is the result of [Reviser.Reconcile].
type ReconcileSummary struct {
	RevisedCount int
	// ResolvedEffectCount counts the effects that are no longer unknown, and UnknownEffectCount those that still are.
	ResolvedEffectCount, UnknownEffectCount int
	// Of the errored trials, ScoredCount now have a verdict, ClearedCount run again at the next resume,
	// and UnresolvedCount remain unsafe to rerun.
	ScoredCount, ClearedCount, UnresolvedCount int
}

// Reconcile looks up unknown effects and errored trials at their destinations. With rerun, it clears for
// another attempt each errored trial whose destination does not show the outcome.
func (r *Reviser) Reconcile(ctx context.Context, rerun bool) (summary ReconcileSummary, err error) {
	var mu sync.Mutex
	var pendingTeardowns []rundir.ExecutionID
	summary.RevisedCount, err = r.reviseAttempts(ctx, evidence.RevisionReconcile, func(revisions []*evidence.Record, isLastAttempt bool) *evidence.Record {
		before := revisions[len(revisions)-1]
		isErrored := isLastAttempt && before.Status == evidence.InfraError
		if !isErrored && execute.CountEffects(before, evidence.EffectUnknown) == 0 {
			return nil
		}
		after := r.reconcileAttempt(ctx, before, isErrored, rerun)
		mu.Lock()
		defer mu.Unlock()
		summary.countAttempt(before, after, isErrored)
		if r.Local.DefersTeardown(before) && !r.Local.DefersTeardown(after) {
			pendingTeardowns = append(pendingTeardowns, rundir.GetExecutionID(after))
		}
		return after
	})
	for _, id := range pendingTeardowns {
		if err == nil && !r.DryRun {
			err = r.Local.RunDeferredTeardown(ctx, execute.Assignment{ExecutionID: id})
		}
	}
	return summary, err
}

func (s *ReconcileSummary) countAttempt(before, after *evidence.Record, isErrored bool) {
	unknownCount := execute.CountEffects(after, evidence.EffectUnknown)
	s.UnknownEffectCount += unknownCount
	s.ResolvedEffectCount += max(execute.CountEffects(before, evidence.EffectUnknown)-unknownCount, 0)
	switch {
	case !isErrored:
	case after.Status != evidence.InfraError:
		s.ScoredCount++
	case after.Rerun == evidence.RerunCleared:
		s.ClearedCount++
	case execute.IsRerunUnsafe(after):
		s.UnresolvedCount++
	}
}

func (r *Reviser) reconcileAttempt(ctx context.Context, before *evidence.Record, isErrored, rerun bool) *evidence.Record {
	l, record, trial := r.Local, r.Directory.LoadTranscript(before), r.loadTrial(before)
	isUnchanged := func(key string) bool { return r.Directory.Run.Graders[key] == l.Profile.Graders[key] }
	if l.Mode != execute.ModeCoordinate { // a coordinator has no checks, and only clears trials with no shared destination
		gradeStoredRecord(record, isUnchanged, func() { l.Verifier.ReconcileEffects(ctx, trial, record) })
		l.ApplyStatus(record)
	}
	if !isErrored {
		return record
	}
	// The calls that an interrupted execution made through the MCP proxy were never stored.
	isInterrupted := execute.IsInterrupted(record)
	if execute.IsRerunUnsafe(record) && l.Profile.HasSharedDestination && (!isInterrupted || len(l.Suite.MCP) == 0) {
		scored := record.Clone()
		request := execute.RemoveAgentRequest(scored)
		scored.Status, scored.Rerun = evidence.Finished, ""
		gradeStoredRecord(scored, isUnchanged, func() { l.Verifier.GradeStoredExecution(ctx, trial, scored) })
		switch state := scored.State(); {
		case state == evidence.Verified:
			for _, call := range request {
				call.Effect, call.Reason = evidence.EffectVerified, "the destination shows the outcome"
				scored.ToolCalls = append(scored.ToolCalls, call)
			}
			return scored
		case state == evidence.Failed && request != nil && !isInterrupted && !rerun: // the agent had its complete turn
			return scored
		}
	}
	if rerun {
		execute.RemoveAgentRequest(record)
		record.Rerun = evidence.RerunCleared
	}
	return record
}
