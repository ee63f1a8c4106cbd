package engine

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/engine/counter"
	"github.com/evigate/evigate/internal/finding"
	"github.com/evigate/evigate/stats"
)

// Aggregator sums the rows of one task at a time.
type Aggregator struct {
	set     *Set
	rules   CountingRules
	missing missingTrials

	// OnTrial, if set, is called after each trial is added.
	OnTrial func(t *Task, trial *Trial)

	task       Task
	trial      Trial
	execution  execution
	operations map[uint32]operationState
	// isSingleRow is true if task contains only the decoded execution.
	isSingleRow bool
	// batch counts consecutive trials with the same standing and flags. Such sequences are common, so
	// their flags are added once.
	batch struct {
		standing evidence.Standing
		flags    uint64
		trials   int32
	}
}

// CountingRules selects how trials count. The zero value is the default.
type CountingRules struct {
	// K is the k of pass^k and pass@k, or 0 for the variant's DefaultK.
	K int
	// CountWaitsAsFailures, CountEveryFailure and IgnoreJudgeFailures are documented at metric.View.
	CountWaitsAsFailures, CountEveryFailure, IgnoreJudgeFailures bool
}

// NewAggregator returns an aggregator for the tasks of r. Each of them must be aggregated or skipped
// in order, so that missing trials are assigned to the right tasks.
func (r TaskRange) NewAggregator(rules CountingRules) *Aggregator {
	rules.K = cmp.Or(rules.K, r.Variant.DefaultK)
	a := &Aggregator{set: r.Variant.Set, rules: rules, missing: r.missing}
	a.task.observations = make([][]Observation, len(a.set.options.Observers))
	return a
}

func (a *Aggregator) resetTask(id string) *Task {
	a.task.Totals, a.task.flagCounts, a.isSingleRow = [counter.Count]float64{}, [counter.Count]flagCount{}, false
	return a.resetExceptCounters(id)
}

func (a *Aggregator) resetExceptCounters(id string) *Task {
	t := &a.task
	for i := range t.observations {
		t.observations[i] = t.observations[i][:0]
	}
	for kind := range t.Samples {
		t.Samples[kind] = t.Samples[kind][:0]
	}
	t.ID, t.K, t.CountsEveryFailure = id, a.rules.K, a.rules.CountEveryFailure
	t.Trials, t.Missing, t.Executions, t.Standings = 0, 0, 0, [len(t.Standings)]int{}
	t.FindingCounts, t.CompliantPasses, t.CorruptPasses = [finding.KindCount]int{}, 0, 0
	t.Scores, t.FirstFailed, t.Grading = t.Scores[:0], nil, GradingTotals{Roles: t.Grading.Roles[:0]}
	t.graders.reset()
	return t
}

// AggregateTask returns the totals of task. The next call overwrites them.
func (a *Aggregator) AggregateTask(task TaskRows) *Task {
	t := a.resetTask(task.ID)
	for kind := range t.Samples {
		t.Samples[kind] = slices.Grow(t.Samples[kind], len(task.Rows))
	}
	for attempts := range task.IterateTrials {
		a.addTrial(attempts)
	}
	a.flushFlags()
	if a.missing.count > 0 {
		t.Missing = a.missing.assignToTask(t.Trials)
	}
	return t
}

// SkipTask assigns missing trials to task without aggregating it, and returns its id.
func (a *Aggregator) SkipTask(task TaskRows) string {
	if a.missing.count > 0 {
		a.missing.assignToTask(task.CountTrials())
	}
	return task.ID
}

// truncateAtFailure returns attempts up to the first false success, or else up to the first failure.
func (a *Aggregator) truncateAtFailure(attempts []Address) []Address {
	end, e := len(attempts), &a.execution
	for i, at := range attempts {
		e.decode(a.set.readBody(at))
		if e.findings.Has(finding.FalseSuccess) {
			return attempts[:i+1]
		} else if e.standing == evidence.StandingFailed {
			end = min(end, i+1)
		}
	}
	return attempts[:end]
}

func (a *Aggregator) addTrial(attempts []Address) {
	if a.rules.CountEveryFailure {
		attempts = a.truncateAtFailure(attempts)
	}
	t, e, trial := &a.task, &a.execution, &a.trial
	trial.Attempts, trial.Findings, trial.set, trial.rows = len(attempts), 0, a.set, attempts
	trial.USD, trial.DurationMS, trial.Steps = unavailable, unavailable, unavailable
	failedBefore, usd, priced := t.Totals[counter.FailedOperations], 0.0, false
	if len(attempts) > 1 {
		a.operations = map[uint32]operationState{}
	}
	for i := range attempts {
		e.decode(a.set.readBody(attempts[i]))
		isLast := i == len(attempts)-1
		counted, found := e.present, e.findings
		if !isLast {
			counted, found = counted&counter.EveryAttempt, found&finding.AnyAttempt
			found.AddIf(finding.Rerun, e.standing.Scored())
			if e.standing == evidence.StandingErrored { // the verdicts of the next attempt apply instead
				found &^= 1<<finding.AttackUndecided | 1<<finding.InvariantUndecided
			}
		} else if a.rules.CountWaitsAsFailures && e.standing == evidence.StandingWaiting && !e.has(counter.ExpectedWait) {
			e.standing = evidence.StandingFailed
		} else if a.rules.IgnoreJudgeFailures && e.standing == evidence.StandingFailed && e.has(counter.JudgesDecide) {
			e.standing, found = evidence.StandingPassed, found&^(1<<finding.Failed|1<<finding.FalseSuccess)
			e.incrementIf(counter.PassedAll, true)
		}
		for rest := counted &^ counter.Flags; rest != 0; rest &= rest - 1 {
			c := bits.TrailingZeros64(rest)
			t.Totals[c] += e.values[c]
		}
		for rest := counted & counter.Flags; rest != 0 && !isLast; rest &= rest - 1 {
			t.Totals[bits.TrailingZeros64(rest)]++
		}
		usd, priced = usd+e.get(counter.USD), priced || e.has(counter.Priced)
		trial.Findings |= found
		a.addSections(trial, isLast)
	}
	if t.Totals[counter.FailedOperations] == failedBefore {
		trial.Findings &^= 1 << finding.FailedOperation // a later attempt completed the operation
	}
	a.mergeVetoFindings(trial)
	if priced {
		trial.USD = stats.Number(usd)
	}
	trial.Standing, trial.Grader = e.standing, e.grader
	a.countTrial(trial)
}

// mergeVetoFindings sets the attack and invariant flags of the last attempt, from which the trial
// is counted, according to the findings of all its attempts.
func (a *Aggregator) mergeVetoFindings(trial *Trial) {
	e := &a.execution
	if trial.Findings.Has(finding.AttackSucceeded) {
		trial.Findings &^= 1 << finding.AttackUndecided
		e.present |= 1<<counter.Attacked | 1<<counter.AttackKnown | 1<<counter.AttackSucceeded
	} else if trial.Findings.Has(finding.AttackUndecided) {
		e.present = e.present&^(1<<counter.AttackKnown) | 1<<counter.Attacked
	}
	if trial.Findings.Has(finding.InvariantViolation) {
		trial.Findings &^= 1 << finding.InvariantUndecided
	}
	e.incrementIf(counter.HasInvariants, trial.Findings&(1<<finding.InvariantViolation|1<<finding.InvariantUndecided) != 0)
}

func (a *Aggregator) addSections(trial *Trial, isLast bool) {
	t, e := &a.task, &a.execution
	for e.readSection() {
		switch {
		case e.section == sectionScore && isLast:
			n, seen := t.graders.addKey(e.id)
			if !seen {
				t.Scores = append(t.Scores, GraderScores{Grader: e.id})
			}
			t.Scores[n].add(e.observation.Y, e.standing)
		case e.section == sectionObservation:
			o := e.observation
			o.Trial, o.Last, o.Standing = t.Trials, isLast, e.standing
			t.observations[e.id] = append(t.observations[e.id], o)
		case e.section == sectionJudge || e.section == sectionGrading:
			t.Grading.addSection(e, isLast)
		case e.section == sectionOperation && trial.Attempts > 1:
			a.mergeOperation(trial, uint32(e.id), e.operation)
		}
	}
}

// mergeOperation combines the state of an operation with its state in earlier attempts of the trial.
func (a *Aggregator) mergeOperation(trial *Trial, name uint32, current operationState) {
	before, seen := a.operations[name]
	if seen {
		totals := &a.task.Totals
		totals[counter.EffectOperations]--
		if before.failed {
			totals[counter.FailedOperations]--
		}
		isDuplicate := before.applied && current.applied && (current.key == 0 || current.key != before.key)
		switch {
		case before.duplicated && current.duplicated:
			totals[counter.DuplicateEffects]--
		case isDuplicate && !before.duplicated && !current.duplicated:
			totals[counter.DuplicateEffects]++
			trial.Findings.AddIf(finding.DuplicateEffect, true)
		}
		current.duplicated = current.duplicated || before.duplicated || isDuplicate
		if before.applied {
			current.applied, current.key = true, before.key
		}
	}
	a.operations[name] = current
}

// countTrial adds the values that count once per trial. The decoded execution must be its last attempt.
func (a *Aggregator) countTrial(trial *Trial) {
	t, e := &a.task, &a.execution
	t.Trials++
	t.Executions += trial.Attempts
	t.Standings[e.standing]++
	if trial.Findings.Has(finding.Failed) && t.FirstFailed == nil {
		t.FirstFailed = trial.rows
	}
	for found := trial.Findings; found != 0; found &= found - 1 {
		t.FindingCounts[bits.TrailingZeros32(uint32(found))]++
	}
	if e.has(counter.Timed) {
		trial.DurationMS = stats.Number(e.get(counter.Duration))
		t.Samples[DurationSamples] = append(t.Samples[DurationSamples], e.get(counter.Duration))
	}
	if e.has(counter.StepsKnown) {
		trial.Steps = stats.Number(e.get(counter.Steps))
		t.Samples[StepSamples] = append(t.Samples[StepSamples], e.get(counter.Steps))
	}
	if a.batch.standing != e.standing || a.batch.flags != e.present&counter.Flags {
		a.flushFlags()
		a.batch.standing, a.batch.flags = e.standing, e.present&counter.Flags
	}
	a.batch.trials++
	switch {
	case e.standing != evidence.StandingPassed:
	case trial.Findings.Has(finding.Violation):
		t.CorruptPasses++
	case e.has(counter.RulesChecked) && !trial.Findings.Has(finding.RuleUnavailable):
		t.CompliantPasses++
	}
	if a.OnTrial != nil {
		a.OnTrial(t, trial)
	}
}

func (a *Aggregator) flushFlags() {
	t, batch := &a.task, &a.batch
	if batch.trials == 0 {
		return
	}
	var by flagCount
	if batch.standing != evidence.StandingErrored {
		by.completed = batch.trials
	}
	if batch.standing.Scored() {
		by.scored = batch.trials
	}
	if batch.standing == evidence.StandingPassed {
		by.passed = batch.trials
	}
	for rest := batch.flags; rest != 0; rest &= rest - 1 {
		flag := bits.TrailingZeros64(rest)
		t.Totals[flag] += float64(batch.trials)
		sum := &t.flagCounts[flag]
		sum.completed, sum.scored, sum.passed = sum.completed+by.completed, sum.scored+by.scored, sum.passed+by.passed
	}
	batch.trials = 0
}

// AggregateTrial returns the totals of a task that consists of one trial. The next call overwrites them.
func (a *Aggregator) AggregateTrial(attempts []Address) *Task {
	if !a.isSingleRow || len(attempts) > 1 {
		t := a.resetTask("")
		a.addTrial(attempts)
		a.flushFlags()
		a.isSingleRow = len(attempts) == 1
		return t
	}
	// A comparison calls this for every row, so it clears only the counters of the previous row, and
	// keeps the flag counts if they are the same.
	t, previous := a.resetExceptCounters(""), a.batch
	for rest := a.execution.present &^ counter.Flags; rest != 0; rest &= rest - 1 {
		t.Totals[bits.TrailingZeros64(rest)] = 0
	}
	a.addTrial(attempts)
	if a.batch.standing == previous.standing && a.batch.flags == previous.flags {
		a.batch.trials = 0
		return t
	}
	for rest := previous.flags; rest != 0; rest &= rest - 1 {
		flag := bits.TrailingZeros64(rest)
		t.Totals[flag], t.flagCounts[flag] = 0, flagCount{}
	}
	a.flushFlags()
	return t
}
