package verify

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/verify/source"
)

// EncodeBaseline returns the encoded baseline for [Trial.Baseline], or nil if no destination needed a reading.
func (x *Execution) EncodeBaseline() json.RawMessage { return x.effects.EncodeBaseline() }

// readBaseline reads each check's destination that is missing from the baseline. It reads a shared
// one again if the baseline is stale.
func (x *Execution) readBaseline(ctx context.Context, eval source.EvalContext) {
	eval.RestoresWorkspace = true // the agent has not started
	for _, c := range x.plan.listChecksAndAttack() {
		if !c.needsBaseline() {
			continue
		}
		if _, isStored := x.baseline.Readings[c.getID()]; isStored && (c.Scope != source.ScopeShared || !x.isBaselineStale) {
			continue
		}
		if isApplicable, _ := c.isApplicable(eval); !isApplicable {
			continue
		}
		reading, err := c.Query(ctx, eval)
		entry := source.StoredReading{Reading: reading}
		if source.IsNotCreated(err) && !c.ComparesBaseline {
			entry.Reading = &source.Reading{Rows: source.Rows{}}
		} else if err != nil {
			entry = source.StoredReading{Error: err.Error()}
		}
		x.baseline.Readings[c.getID()] = entry
	}
	x.baseline.ReadAt, x.isBaselineStale = time.Now(), false
}

// isSatisfiedByBaseline reports whether c would pass if the agent had changed nothing. It uses the
// finished record in eval, because an expression may compare the destination with the reply.
func (x *Execution) isSatisfiedByBaseline(eval source.EvalContext, c *check) bool {
	before := x.baseline.Readings[c.getID()].Reading
	return before != nil && c.Evaluate(eval, before, before).State == evidence.Verified
}

var errResidualState = errors.New("it held before the agent started, so an earlier trial may have left it; " +
	"keep trials apart with key or reset the destination in setup, or, where it is meant to hold already, " +
	"give the task changes_nothing: true or the check invariant: true")

// validateBaseline returns an error if c reads a shared destination and has no usable baseline.
func (x *Execution) validateBaseline(c *check) error {
	before, isStored := x.baseline.Readings[c.getID()]
	switch {
	case c.Scope != source.ScopeShared || x.effects.IsLive:
		return nil
	case c.DependsOnAgent():
		return errors.New("its query depends on what the agent did, so nothing shows that an earlier trial did not leave the result; use key in it")
	case x.isBaselineStale:
		return errors.New("later trials of this task have used the same destination, so its state may be theirs; keep trials apart with key")
	case !isStored:
		return errors.New("no reading of its shared destination from before the agent is stored")
	case before.Error != "":
		return fmt.Errorf("before the agent: %s", before.Error)
	}
	return nil
}

// findResidualState returns an error for each check that another trial's writes could satisfy. If the
// baseline satisfies every blocking check on an external destination, the outcome existed already. If it
// satisfies only some, those are guards, unless an earlier trial of the task found them unsatisfied.
func (x *Execution) findResidualState(eval source.EvalContext, checks []*check) map[*check]error {
	if x.effects.IsLive || x.plan.changesNothing || !x.HasExternalDestination() {
		return nil
	}
	errorsByCheck := map[*check]error{}
	var satisfied []*check
	hasUnsatisfiedCheck := false
	for _, c := range checks {
		switch {
		case c.Predicate == nil || !c.Scope.IsExternal() || c.isInvariant:
		case x.validateBaseline(c) != nil:
			errorsByCheck[c] = x.validateBaseline(c)
		case c.Scope == source.ScopeKeyed && x.trial.Attempt > 0: // only this trial's earlier attempt has its key
		case !x.isSatisfiedByBaseline(eval, c):
			hasUnsatisfiedCheck = hasUnsatisfiedCheck || c.isBlocking()
			if c.Scope == source.ScopeShared {
				x.history.markUnsatisfied(x.trial.Task.ID, c.name)
			}
		case !c.HasChanges(): // changes compares with this execution's own baseline
			satisfied = append(satisfied, c)
		}
	}
	for _, c := range satisfied {
		if !hasUnsatisfiedCheck || x.history.wasUnsatisfied(x.trial.Task.ID, c.name) {
			errorsByCheck[c] = errResidualState
			x.baseline.HasResidualOutcome = x.baseline.HasResidualOutcome || c.Scope == source.ScopeShared
		}
	}
	return errorsByCheck
}

// ListResourceKeys returns a key for each query that the checks of trial send to a shared destination. Two
// trials with a common key must not run concurrently, because either's writes could satisfy the other's checks.
func (v *Verifier) ListResourceKeys(trial Trial) (keys []string) {
	for _, c := range v.getPlan(trial.Task.ID).checks {
		if c.Predicate != nil && c.Scope == source.ScopeShared && !c.isInvariant {
			query, _ := c.FormatQuery(trial.newEvalContext(nil)) // after an error, all trials get the same key
			keys = append(keys, source.ComputeDigest(c.name, query))
		}
	}
	return keys
}
