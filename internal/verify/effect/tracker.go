package effect

import (
	"context"
	"encoding/json"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/backoff"
	"github.com/evigate/evigate/internal/verify/source"
)

// Baseline is the state of the destinations before the agent could change them. Run directories store its JSON encoding.
type Baseline struct {
	ReadAt time.Time `json:"taken"`
	// Readings contains the results of the checks' queries and of predicted lookups.
	Readings map[string]source.StoredReading `json:"checks,omitempty"`
	// Findings is keyed by lookup identity.
	Findings map[string]Finding `json:"effects,omitempty"`
	// HasResidualOutcome is true if a shared destination already contained the task's outcome.
	HasResidualOutcome bool `json:"soiled,omitzero"`
}

// Tracker determines the effects of one execution's calls.
type Tracker struct {
	*Tools
	// IsLive marks work that was done outside evigate, which has no baseline.
	IsLive bool
	// HasStoredBaseline is true if the baseline was recorded by an earlier call of [Tracker.Prepare].
	HasStoredBaseline bool

	mu       sync.Mutex // guards baseline while the proxy runs
	baseline *Baseline
	// isPrepared is true if [Tracker.Prepare] ran before the agent.
	isPrepared bool
	priorState source.PriorState
	// workspaceCopy is the directory with the workspace's files from before the agent, or empty if there were none.
	workspaceCopy string
}

// NewTracker returns a tracker that reads and extends baseline.
func (ts *Tools) NewTracker(baseline *Baseline) *Tracker {
	if baseline.Readings == nil {
		baseline.Readings = map[string]source.StoredReading{}
	}
	if baseline.Findings == nil {
		baseline.Findings = map[string]Finding{}
	}
	return &Tracker{Tools: ts, baseline: baseline}
}

// EncodeBaseline returns the baseline as JSON, or nil if it is empty.
func (tr *Tracker) EncodeBaseline() json.RawMessage {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if len(tr.baseline.Readings)+len(tr.baseline.Findings) == 0 {
		return nil
	}
	data, _ := json.Marshal(tr.baseline) // every value has a JSON encoding
	return data
}

// ReleaseSnapshots ends the transactions and removes the copies of shared destinations. It is idempotent.
func (tr *Tracker) ReleaseSnapshots() { tr.priorState.Release() }

// Close releases everything that [Tracker.Prepare] acquired.
func (tr *Tracker) Close() {
	tr.ReleaseSnapshots()
	if tr.workspaceCopy != "" {
		_ = os.RemoveAll(tr.workspaceCopy) // a temporary directory
	}
}

// CheckSummary contains the results of a task's checks that attribution depends on.
type CheckSummary struct {
	// Confirmed contains the sources of the verified blocking checks that are not invariants. It is
	// empty if a blocking check failed.
	Confirmed []*source.Source
	// IsOutcomeVerified is true if Confirmed is not empty and every blocking check with a predicate is verified.
	IsOutcomeVerified bool
	// ChangesNothing is the task's changes_nothing.
	ChangesNothing bool
}

type attributor struct {
	*Tracker
	CheckSummary
	eval          source.EvalContext
	getTaskValues func() *taskValues
}

// AttributeCalls looks up each operation in eval.Record and sets the effect of its calls. With
// onlyUnknown it looks up only the operations that have an unknown effect.
func (tr *Tracker) AttributeCalls(ctx context.Context, eval source.EvalContext, checks CheckSummary, onlyUnknown bool) {
	calls := eval.Record.ToolCalls
	made, denied := map[*tool][]*lookup{}, map[*tool][]*lookup{}
	for i := range calls {
		t := tr.findTool(calls[i].Name)
		switch {
		case t == nil || t.effect == nil || isDeniedByProxy(&calls[i]):
		case calls[i].Result != evidence.CallDenied:
			made[t] = append(made[t], newLookup(t, eval, &calls[i], i))
		case !onlyUnknown || calls[i].Effect == evidence.EffectUnknown:
			denied[t] = append(denied[t], newLookup(t, eval, &calls[i], i))
		}
	}
	a := &attributor{tr, checks, eval, sync.OnceValue(func() *taskValues { return newTaskValues(eval.Task) })}
	operationsByTool := map[*tool][][]*lookup{}
	for _, t := range tr.entries {
		operations := groupOperations(made[t])
		for _, operation := range operations {
			if !onlyUnknown || slices.ContainsFunc(operation, func(l *lookup) bool { return l.call.Effect == evidence.EffectUnknown }) {
				a.resolveOperation(ctx, t, operation, !onlyUnknown)
			}
		}
		a.resolveDeniedCalls(ctx, t, denied[t], made[t])
		a.markRejectedCalls(t, made[t], denied[t])
		if t.operation == nil && !t.isIdempotent {
			operationsByTool[t] = operations
		}
	}
	markSimilarCalls(operationsByTool, a.getTaskValues)
}

func (a *attributor) resolveDeniedCalls(ctx context.Context, t *tool, denied, made []*lookup) {
	if len(denied) == 0 {
		return
	}
	_ = backoff.Sleep(ctx, t.effect.wait) // absence cannot be polled for
	present := newPresenceIndex(made)
	for i, f := range a.runLookups(ctx, t, denied) {
		attributeDenied(t, denied[i], f, present).applyTo(denied[i].call)
	}
}

func (a *attributor) resolveOperation(ctx context.Context, t *tool, operation []*lookup, mayBeRunning bool) {
	timeout := t.effect.wait
	if len(operation) > 1 && !t.isIdempotent { // a duplicate may appear as late as the first effect
		_ = backoff.Sleep(ctx, timeout)
		timeout = 0
	}
	var findings []Finding
	source.PollUntil(ctx, timeout, func() bool {
		findings = a.runLookups(ctx, t, operation)
		return findings[len(findings)-1].IsPresent
	})
	name := formatOperationName(a.eval, operation[0].call.Name, operation[0].subject, t)
	for i, result := range attributeOperation(t, operation, findings, mayBeRunning) {
		call, subject := operation[i].call, operation[i].subject
		call.Operation = name
		result.applyTo(call)
		// A different request does not compensate for one that the tool accepted and lost.
		if result.effect == evidence.EffectFailed && result.code != evidence.CallDuplicate && !isRejected(call) && subject != operation[len(operation)-1].subject {
			call.Operation = formatOperationName(a.eval, call.Name, "lost "+subject, t)
		}
	}
}

// runLookups returns the finding of each lookup, without the state from before the call.
func (a *attributor) runLookups(ctx context.Context, t *tool, lookups []*lookup) []Finding {
	findings := make([]Finding, len(lookups))
	readings := map[string]*source.Reading{}
	for i, l := range lookups {
		reading, err := readings[l.identity], l.err
		if reading == nil && err == nil {
			reading, err = t.effect.Query(ctx, l.eval)
			if err == nil {
				readings[l.identity] = reading
			}
		}
		f := t.effect.evaluateReading(l.eval, reading, err)
		if l.err == nil {
			f = t.subtractPrior(f, a.getPriorFinding(ctx, t, l), l.call)
		}
		if f.IsPresent && l.operationErr != nil {
			f = Finding{Error: "operation cannot be evaluated: " + l.operationErr.Error()}
		}
		findings[i], l.finding, l.isPresent = f, &findings[i], f.IsPresent
	}
	return findings
}
