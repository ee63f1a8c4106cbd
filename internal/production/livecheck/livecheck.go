// Package livecheck runs a suite's checks on production runs, at their destinations.
package livecheck

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/engine"
	"github.com/evigate/evigate/internal/ledgercodec"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/proc"
	"github.com/evigate/evigate/internal/production/settings"
	"github.com/evigate/evigate/internal/production/store"
	"github.com/evigate/evigate/internal/rule"
	"github.com/evigate/evigate/internal/secret"
	"github.com/evigate/evigate/internal/suite"
	"github.com/evigate/evigate/internal/verify"
)

const (
	// LeaseDuration is the delay before another server takes over the runs of a server that crashed.
	LeaseDuration = 2 * time.Minute
	// workerCount limits the load on a production destination.
	workerCount = 4
	// A check without a verdict is retried with exponential backoff.
	firstRetryDelay, backoffFactor, maxRetries = 10 * time.Second, 6, 3
)

// Checker verifies the runs of one store.
type Checker struct {
	Store    *store.Store
	Profiles settings.Profiles
	Masker   *secret.Masker
}

func (c *Checker) verifyLeasedRuns(ctx context.Context, runs []store.Run) error {
	// Stop before the lease expires. A check that a shutdown interrupts has no verdict, and is scheduled again.
	leaseCtx, cancel := context.WithTimeout(ctx, LeaseDuration*3/4)
	defer cancel()
	errs, graded := make([]error, len(runs)), make([]bool, len(runs))
	var workers sync.WaitGroup
	for first := range workerCount {
		workers.Go(func() {
			for i := first; i < len(runs) && leaseCtx.Err() == nil; i += workerCount {
				if profile := c.Profiles.Get(runs[i].Agent); profile.LiveSuite != nil {
					errs[i] = c.gradeRun(leaseCtx, profile, &runs[i])
					graded[i] = errs[i] == nil && ctx.Err() == nil
				}
			}
		})
	}
	workers.Wait()
	return errors.Join(append(errs, c.Store.Write(func(tx *store.Tx) error {
		for i := range runs {
			if graded[i] {
				tx.SaveGrade(&runs[i])
			} else if errs[i] == nil && c.Profiles.Get(runs[i].Agent).LiveSuite != nil {
				tx.ScheduleCheck(runs[i].ID)
			}
		}
		return nil
	}))...)
}

// gradeRun runs the checks of a leased run and stores the result in run.
func (c *Checker) gradeRun(ctx context.Context, profile *settings.Profile, run *store.Run) error {
	previous, signals, err := run.DecodeRecord()
	if err != nil {
		return err
	}
	original, err := ledgercodec.Decode(run.Original)
	if err != nil {
		return err
	}
	r := original.Clone()
	verifier, trial := ResolveTrial(profile, r)
	retainsFailures := run.Flags&store.HasFailure != 0 && (run.Flags&store.Traced != 0 || !correctsInput(original, previous))
	if run.Flags&(store.Unchecked|store.Unsampled) == 0 && previous.Standing().Scored() {
		// The first verdict is final: a later repair of the destination must not remove a false success.
		r = previous.Clone()
		secret.WithMasksOmitted(r, func() { verifier.ReconcileEffects(ctx, trial, r) })
	} else {
		secret.WithMasksOmitted(r, func() { verifier.GradeLiveRecord(ctx, trial, r) })
		if retainsFailures {
			restoreFailedChecks(profile, r, previous)
		}
		restoreReportedResults(r, original)
	}
	restoreRules(r, original)
	if retainsFailures {
		restoreFailedEffects(r, previous)
	}
	run.Flags &^= store.HasFailure
	if hasFailure(r) {
		run.Flags |= store.HasFailure
	}
	if signals.Partial {
		store.MarkUnavailable(r, store.ReasonPartial)
	}
	c.Masker.MaskRecord(r)
	run.DueAt, run.Outstanding = 0, store.IsOutstanding(r) && run.Flags&store.Dismissed == 0
	if run.Attempts <= maxRetries && IsUnresolved(r) {
		delay := firstRetryDelay
		for range run.Attempts - 1 {
			delay *= backoffFactor
		}
		run.DueAt = time.Now().Add(delay).UnixMilli()
	}
	run.Record, err = ledgercodec.Marshal(r)
	return err
}

// IsUnresolved reports whether r has no verdict or an unknown effect, which another check could resolve.
func IsUnresolved(r *evidence.Record) bool {
	return r.Standing() == evidence.StandingUnscored || store.HasUnknownEffect(r)
}

// ResolveTrial returns the verifier and the trial for r. If r repeats a task of the suite, that task's checks apply.
func ResolveTrial(profile *settings.Profile, r *evidence.Record) (*verify.Verifier, verify.Trial) {
	view := secret.OmitMasked(r)
	trial := verify.Trial{
		Task: rule.Task{ID: r.Task, Input: view.Input, Tags: r.Tags}, Number: *cmp.Or(r.Trial, new(0)), Attempt: r.Attempt,
		Key: r.Key, Env: profile.Env, IsLive: true,
		Launcher: proc.Direct{},
	}
	if t := profile.Tasks[r.Task]; t != nil && (r.Input == nil || repeatsTask(r.Input, t)) {
		trial.Task = t.ToRuleTask()
		return profile.TaskVerifier, trial
	}
	trial.Task.Expected = evaluateExpected(profile.ExpectedExprs, view)
	return profile.Verifier, trial
}

// repeatsTask reports whether a stored input equals the input of t, ignoring masked secrets.
func repeatsTask(input json.RawMessage, t *suite.Task) bool {
	if t.HasEqualInput(input) || !secret.ContainsMask(string(input)) {
		return t.HasEqualInput(input)
	}
	masked := suite.Task{Input: new(secret.Masker).MaskJSON(t.Input)}
	return masked.HasEqualInput(json.RawMessage(secret.RemoveLabels(string(input))))
}

// evaluateExpected computes task.expected. It omits a member whose expression fails, so its checks are unavailable.
func evaluateExpected(exprs map[string]*rule.Expr, r *evidence.Record) json.RawMessage {
	if len(exprs) == 0 {
		return nil
	}
	members := map[string]any{}
	for name, expr := range exprs {
		if value, err := expr.EvaluateValue(rule.Input{Record: r, Task: &rule.Task{ID: r.Task, Input: r.Input, Tags: r.Tags}}); err == nil {
			members[name] = value
		}
	}
	expected, _ := json.Marshal(members) // nil, and therefore unavailable, if a value is not finite
	return expected
}

// VerifyDueRuns runs the live checks of every run that is due.
func (c *Checker) VerifyDueRuns(ctx context.Context) error {
	for {
		runs, err := c.Store.LeaseRuns(ctx, LeaseDuration, 16*workerCount)
		if err != nil || len(runs) == 0 {
			return err
		}
		if err := c.verifyLeasedRuns(ctx, runs); err != nil {
			return err
		}
	}
}

// HasCriticalFinding reports whether r has a critical finding, or any call whose effect failed or is unknown.
func HasCriticalFinding(inspector *engine.Inspector, r *evidence.Record) bool {
	return inspector.Inspect(r).IsCritical() || slices.ContainsFunc(r.ToolCalls, func(c evidence.ToolCall) bool {
		return c.Effect == evidence.EffectFailed || c.Effect == evidence.EffectUnknown
	})
}

func hasFailure(r *evidence.Record) bool {
	return r.State() == evidence.Failed || HasCriticalFinding(engine.NewInspector(), r) ||
		slices.ContainsFunc(r.Checks, func(c evidence.Check) bool { return c.State == evidence.Failed })
}

// restoreReportedResults copies to r the failures and grader scores that the sender reported in original. Only the
// live checks can verify a run.
func restoreReportedResults(r, original *evidence.Record) {
	for _, c := range original.Checks {
		if c.State == evidence.Failed {
			isSameFailure := func(other evidence.Check) bool { return other.Name == c.Name && other.State == evidence.Failed }
			c.Invariant = c.Invariant || slices.ContainsFunc(r.Checks, func(other evidence.Check) bool { return other.Invariant && isSameFailure(other) })
			r.Checks = append(slices.DeleteFunc(r.Checks, isSameFailure), c)
		}
	}
	for _, q := range original.Quality {
		if !slices.ContainsFunc(r.Quality, func(other evidence.Quality) bool { return other.Grader == q.Grader }) {
			r.Quality = append(r.Quality, q)
		}
	}
	for i, call := range original.ToolCalls {
		if graded := &r.ToolCalls[i]; isFailedOrDuplicate(&call) || call.Effect == evidence.EffectUnknown && graded.Effect == "" {
			if call.Code != evidence.CallDuplicate { // no other code of a sender is trusted
				call.Code = evidence.CallOther
			}
			copyEffect(graded, &call)
		}
	}
	if r.Attack == nil || original.HasSuccessfulAttack() {
		r.Attack = original.Attack
	}
	if original.State() == evidence.Failed {
		failOutcome(r, original, original.GetFailureReason())
	}
}

// failOutcome sets the outcome of r to failed, with the grader of source, unless it has already failed.
func failOutcome(r, source *evidence.Record, reason string) {
	if r.State() != evidence.Failed {
		r.Outcome = &evidence.Outcome{State: evidence.Failed, Grader: cmp.Or(source.Outcome, &evidence.Outcome{}).Grader, Reason: reason}
	}
}

func isFailedOrDuplicate(call *evidence.ToolCall) bool {
	return call.Effect == evidence.EffectFailed || call.Code == evidence.CallDuplicate
}

// copyEffect copies an effect with its reason and code, unless target is already a known duplicate.
func copyEffect(target, source *evidence.ToolCall) {
	if target.Code != evidence.CallDuplicate {
		target.Effect, target.Reason, target.Code = source.Effect, source.Reason, source.Code
	}
}

// restoreRules copies to r the violated rules of original and its marker of incomplete recording, because grading
// replaces all rules.
func restoreRules(r, original *evidence.Record) {
	for _, violated := range original.Rules {
		if violated.State == evidence.Failed {
			r.Rules = append(slices.DeleteFunc(r.Rules, func(other evidence.Rule) bool { return other.Name == violated.Name }), violated)
		}
	}
	isIncomplete := func(other evidence.Rule) bool { return other.Code == evidence.RuleRecordingIncomplete }
	if i := slices.IndexFunc(original.Rules, isIncomplete); i >= 0 && !slices.ContainsFunc(r.Rules, isIncomplete) {
		r.Rules = slices.Insert(r.Rules, 0, original.Rules[i])
	}
}

// correctsInput reports whether r changes the input on which previous was checked.
func correctsInput(r, previous *evidence.Record) bool {
	return r.Input != nil && previous.Input != nil && !(&suite.Task{Input: previous.Input}).HasEqualInput(r.Input)
}

// restoreFailedChecks copies to r the checks of previous that failed at a destination, which may have been repaired
// since. A check or rule that reads only the record uses the newer evidence.
func restoreFailedChecks(profile *settings.Profile, r, previous *evidence.Record) {
	for _, c := range previous.Checks {
		if c.State != evidence.Failed || !readsDestination(profile, c.Name, previous.Task) {
			continue
		}
		if i := slices.IndexFunc(r.Checks, func(other evidence.Check) bool { return other.Name == c.Name }); i >= 0 {
			r.Checks[i] = c
		} else {
			r.Checks = append(r.Checks, c)
		}
		if c.IsBlocking() {
			failOutcome(r, previous, problem.FormatReason(c.Name, c.Reason))
		}
	}
}

func readsDestination(profile *settings.Profile, checkName, taskID string) bool {
	for i, c := range slices.Concat(profile.LiveSuite.Checks, cmp.Or(profile.Tasks[taskID], &suite.Task{}).Checks) {
		if c.FormatTitle(i) == checkName {
			return !reflect.ValueOf(c.Source).IsZero() && c.Scope != "record"
		}
	}
	return false
}

// restoreFailedEffects copies each failed effect of previous to the matching call of r, or appends the call if r has
// none. Calls match by name and arguments, or else by name, because a late span may format the arguments differently.
func restoreFailedEffects(r, previous *evidence.Record) {
	indexesByName, indexesByArgs := map[string][]int{}, map[[2]string][]int{}
	for i, c := range r.ToolCalls {
		key := [2]string{c.Name, string(c.Args)}
		indexesByName[c.Name], indexesByArgs[key] = append(indexesByName[c.Name], i), append(indexesByArgs[key], i)
	}
	previousLast, currentLast := indexLastEffects(previous), indexLastEffects(r)
	countsByName, countsByArgs := map[string]int{}, map[[2]string]int{}
	for i, c := range previous.ToolCalls {
		key := [2]string{c.Name, string(c.Args)}
		indexes, occurrence := indexesByArgs[key], countsByArgs[key]
		if indexes == nil {
			indexes, occurrence = indexesByName[c.Name], countsByName[c.Name]
		}
		countsByName[c.Name]++
		countsByArgs[key]++
		if !isFailedOrDuplicate(&c) {
			continue
		} else if indexes == nil {
			r.ToolCalls = append(r.ToolCalls, c)
			continue
		}
		match := &r.ToolCalls[indexes[min(occurrence, len(indexes)-1)]]
		copyEffect(match, &c)
		// The run had ended when its destination was read, so a call that arrived later is not a successful retry.
		if last, ok := currentLast[match.Operation]; ok && (c.Operation == "" || previousLast[c.Operation] == i) {
			copyEffect(&r.ToolCalls[last], &c)
		}
	}
}

// indexLastEffects maps each operation to the index of its last call with an effect, which determines its result.
func indexLastEffects(r *evidence.Record) map[string]int {
	indexes := map[string]int{}
	for i, c := range r.ToolCalls {
		if c.Effect != "" && c.Operation != "" {
			indexes[c.Operation] = i
		}
	}
	return indexes
}
