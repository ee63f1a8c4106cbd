package effect

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/rule"
	"github.com/evigate/evigate/internal/verify/snapshot"
	"github.com/evigate/evigate/internal/verify/source"
)

// Prepare records the state of the destinations before the agent, so that it is not attributed to a call.
// The calls are unknown at this point, so it copies the workspace's files, takes a snapshot of each shared
// destination that allows one, and runs the lookups that the task and its earlier trials predict.
func (tr *Tracker) Prepare(ctx context.Context, eval source.EvalContext) error {
	tr.isPrepared = true
	for _, t := range tr.entries {
		e := t.effect
		switch {
		case e == nil || e.startsEmpty:
		case e.Scope == source.ScopeWorkspace && eval.Workspace != "":
			if err := tr.copyWorkspaceFiles(ctx, eval, e); err != nil {
				return fmt.Errorf("cannot copy the files in which %s has its effect: %w", t.pattern, err)
			}
			if e.IsCommand() && eval.Trial.HasSetupProcesses() {
				tr.runPredictedLookups(ctx, eval, t, true)
			}
		case e.Scope == source.ScopeShared:
			isPreserved := tr.priorState.Preserve(ctx, eval, e.Source)
			tr.runPredictedLookups(ctx, eval, t, !isPreserved)
		case e.Scope == source.ScopeKeyed && eval.Trial.Attempt == 0: // only setup can have written under this key
			tr.runPredictedLookups(ctx, eval, t, false)
		}
	}
	for i, call := range tr.history.getCalls(eval.Task.ID) {
		tr.QueryBeforeCall(ctx, eval, &call, i)
	}
	return nil
}

// copyWorkspaceFiles copies the files that a lookup of e may read. A command may also need the verifier files.
func (tr *Tracker) copyWorkspaceFiles(ctx context.Context, eval source.EvalContext, e *effectCheck) error {
	directories := []string{eval.Workspace}
	if e.IsCommand() {
		directories = append(directories, eval.Trial.VerifierDirectories...)
	}
	for _, directory := range directories {
		eval.Workspace = directory
		names, err := e.ListInputFiles(ctx, eval)
		for i := 0; err == nil && i < len(names); i++ {
			err = tr.copyWorkspaceFile(directory, names[i])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// copyWorkspaceFile copies name if it is a regular file. A link may be dangling, and a server that
// setup started may remove a file concurrently.
func (tr *Tracker) copyWorkspaceFile(directory, name string) error {
	path := filepath.Join(directory, name)
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ELOOP) || errors.Is(err, syscall.ENOTDIR) || err == nil && !info.Mode().IsRegular() {
		return nil
	}
	if err == nil && tr.workspaceCopy == "" {
		tr.workspaceCopy, err = os.MkdirTemp("", "evigate-before-")
	}
	if err != nil {
		return err
	}
	if err := snapshot.CopyFile(path, filepath.Join(tr.workspaceCopy, name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// QueryBeforeCall adds the lookup of call to the baseline, unless the baseline or the workspace copy
// covers it. The query runs under the lock, so that a concurrent call cannot commit first.
func (tr *Tracker) QueryBeforeCall(ctx context.Context, eval source.EvalContext, call *evidence.ToolCall, index int) {
	t := tr.findTool(call.Name)
	if t == nil || t.effect == nil || t.effect.isInWorkspaceFiles() || t.effect.startsEmpty {
		return
	}
	l := newLookup(t, eval, call, index)
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if _, isKnown := tr.baseline.Findings[l.identity]; isKnown || l.err != nil {
		return
	}
	var before Finding
	if reading, err := t.effect.Query(ctx, l.eval); !source.IsNotCreated(err) {
		before = t.effect.evaluateReading(l.eval, reading, err)
	}
	tr.baseline.Findings[l.identity] = before
}

// newUnreadFinding returns the baseline finding of a lookup of t that has no reading from before the agent.
func newUnreadFinding(t *tool) Finding {
	alternative := "put key in the lookup or use the MCP proxy"
	if t.effect.isInWorkspaceFiles() {
		alternative = "run the suite again"
	}
	return Finding{IsUnread: true, Error: fmt.Sprintf("the effect may predate the trial; "+
		"if each trial starts with an empty destination, add `starts_empty: true` under tools.%s.effect, or else %s", t.pattern, alternative)}
}

// ModificationTimeMargin allows for file systems whose clock is coarser than the process's.
const ModificationTimeMargin = 20 * time.Millisecond

// reconstructPriorFinding returns the finding that l would have had before the agent started. isKnown is
// false for live work, which is graded by the destination's current state.
func (tr *Tracker) reconstructPriorFinding(ctx context.Context, t *tool, l *lookup) (before Finding, isKnown bool) {
	e := t.effect
	ctx, cancel := context.WithTimeout(ctx, e.Timeout)
	defer cancel()
	reading := tr.baseline.Readings[predictedPrefix+l.query].Reading
	if reading == nil {
		reading = tr.priorState.Query(ctx, l.eval, e.Source)
	}
	if reading == nil && e.Scope == source.ScopeShared && !tr.isPrepared && !tr.IsLive {
		reading = e.QueryOlderFile(ctx, l.eval, newCaller(l.eval.Record).startedAt.Add(-ModificationTimeMargin))
	}
	switch {
	case reading != nil:
		return e.evaluateReading(l.eval, reading, nil), true
	case e.startsEmpty || l.hasTrialKey:
		return Finding{}, true
	case e.Scope == source.ScopeWorkspace && tr.workspaceCopy != "":
		inCopy := l.eval
		inCopy.Workspace = tr.workspaceCopy
		reading, err := e.Query(ctx, inCopy)
		before = e.evaluateReading(l.eval, reading, err)
		if before.IsPresent && e.IsCommand() && l.eval.Trial.HasSetupProcesses() {
			return newUnreadFinding(t), true // the command may have queried a server's current state
		}
		return before, true
	case tr.IsLive:
		return Finding{}, false
	case e.Scope == source.ScopeKeyed || e.Scope == source.ScopeWorkspace && tr.isPrepared: // the workspace had no file to copy
		return Finding{}, true
	default:
		return newUnreadFinding(t), true
	}
}

// getPriorFinding returns the finding of l before its call was made. Its ownCount is the effects of the
// trial's earlier attempts, because repeating one of those is a duplicate.
func (a *attributor) getPriorFinding(ctx context.Context, t *tool, l *lookup) Finding {
	before, isKnown := a.baseline.Findings[l.identity]
	if before.IsUnread && t.effect.startsEmpty { // the setting was added after the run
		before = Finding{}
	}
	if !isKnown || before.Error != "" && !before.IsUnread && a.isPrepared {
		if reconstructed, ok := a.reconstructPriorFinding(ctx, t, l); ok && (!isKnown || !reconstructed.IsUnread) {
			before = reconstructed
			a.baseline.Findings[l.identity] = before
		}
	}
	if t.effect.Scope != source.ScopeShared || a.IsLive {
		if !before.IsUnread {
			before.Error = "" // usually a table or a file that the agent had not created yet
		}
		if t.effect.Scope == source.ScopeKeyed && a.eval.Trial.Attempt > 0 && !t.isIdempotent {
			before.ownCount = before.Count
		}
		return before
	}
	self := newCaller(a.eval.Record)
	last, hasCaller := a.history.getLastCaller(l.identity)
	isOtherTrial := hasCaller && last.trialID != self.trialID
	switch {
	case isOtherTrial && (before.IsUnread || last.startedAt.After(self.startedAt) && a.HasStoredBaseline):
		before.Error = "another trial made a call that this lookup finds too; keep trials apart with key"
	case before.IsUnread && !a.isPrepared && a.baseline.HasResidualOutcome:
		before.Error = "the destination held this task's outcome before the agent started; keep trials apart with key"
	case before.Error != "" && !before.IsUnread:
		before.Error = "before the call: " + before.Error
	case last.trialID == self.trialID && last.attempt < self.attempt && last.hasVerifiedCall && !t.isIdempotent:
		before.ownCount = min(before.Count, 1)
	}
	return before
}

const maxPredictedLookups = 16

// predictedPrefix starts the key of a predicted lookup's reading in [Baseline.Readings].
const predictedPrefix = "effect/"

// runPredictedLookups runs, before the agent starts, lookups with arguments from the task's values. A reading is used
// only for a later call with the same query, so a wrong prediction is harmless. With isExhaustive, every value of the
// task is tried for an argument whose name matches no member of the task.
func (tr *Tracker) runPredictedLookups(ctx context.Context, eval source.EvalContext, t *tool, isExhaustive bool) {
	ctx, cancel := context.WithTimeout(ctx, t.effect.Timeout)
	defer cancel()
	eval.RestoresWorkspace = true
	for _, args := range predictArguments(t.effect, newTaskValues(eval.Task), isExhaustive) {
		l := newLookup(t, eval, &evidence.ToolCall{Name: t.pattern, Args: []byte(rule.FormatJSON(args))}, 0)
		if _, isRead := tr.baseline.Readings[predictedPrefix+l.query]; isRead || l.err != nil || ctx.Err() != nil {
			continue
		}
		reading, err := t.effect.Query(ctx, l.eval)
		if source.IsNotCreated(err) {
			reading, err = &source.Reading{IsAbsent: true}, nil
		}
		if err == nil {
			tr.baseline.Readings[predictedPrefix+l.query] = source.StoredReading{Reading: reading}
		}
	}
}

// predictArguments returns at most maxPredictedLookups sets of arguments, the most probable first.
func predictArguments(e *effectCheck, values *taskValues, isExhaustive bool) []map[string]any {
	names, isOptional := e.arguments, e.readsCallFromStdin()
	if isOptional { // the command's arguments are unknown, so try each subset of the task's members
		names = slices.Sorted(maps.Keys(values.members))
		if !isExhaustive {
			return nil
		}
	}
	sets := []map[string]any{{}}
	for _, name := range names {
		candidates := values.members[name]
		switch {
		case isOptional:
			candidates = candidates[:1]
		case isExhaustive && (len(candidates) == 0 || len(names) == 1):
			candidates = slices.Concat(candidates, values.scalars)
		case len(candidates) == 0 && len(values.members) == 0:
			candidates = values.scalars[:1]
		}
		var extended []map[string]any
		if isOptional {
			extended = slices.Clone(sets)
		}
		for _, value := range candidates {
			for _, set := range sets {
				if len(extended) < maxPredictedLookups {
					set = maps.Clone(set)
					set[name] = value
					extended = append(extended, set)
				}
			}
		}
		sets = extended
	}
	return sets
}
