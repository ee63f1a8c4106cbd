package execute

import (
	"errors"
	"fmt"
	"slices"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/rule"
)

// validateConditions rejects a blocking check or a rule whose when excludes every trial of the suite.
// A typo in a tag's value would otherwise disable it silently.
func (l *Local) validateConditions() error {
	s := l.Suite
	for i := range s.Checks {
		if err := l.validateCondition(s.Checks[i].When); err != nil && s.Checks[i].IsBlocking() {
			return problem.PrependPath(err, "checks", i, "when")
		}
	}
	for i := range s.Rules {
		if err := l.validateCondition(s.Rules[i].When); err != nil {
			return problem.PrependPath(err, "rules", i, "when")
		}
	}
	return nil
}

// validateCondition returns an error if condition is known, before any trial, to be true of no task
// or to compare different types.
func (l *Local) validateCondition(condition string) error {
	if condition == "" {
		return nil
	}
	when, _ := rule.CompileBool(condition) // the verifier reports a compilation error
	if when == nil || when.UsesVariable(slices.Concat(rule.ListLateVariables(), []string{"attempt", "key"})...) {
		return nil
	}
	trialCount := 1
	if when.UsesVariable("trial") {
		trialCount = l.Suite.Trials
	}
	for i := range l.Suite.Tasks.List {
		task := &l.Suite.Tasks.List[i]
		facts := task.ToRuleTask()
		for trial := range trialCount {
			isTrue, err := when.EvaluateBool(rule.Input{Task: &facts, Record: &evidence.Record{Task: task.ID, Trial: &trial, Tags: task.Tags}})
			if mismatch, ok := errors.AsType[*rule.TypeMismatchError](err); ok {
				return problem.New(fmt.Sprintf("cannot compare %s with %s for task %q", mismatch.LeftType, mismatch.RightType, task.ID), mismatch.Remedy)
			} else if mayApply := isTrue || err != nil; mayApply {
				return nil
			}
		}
	}
	return problem.New("the condition is true of no task, so this would never be checked", "correct it, or add a task of that kind")
}
