package catalog

import (
	"cmp"
	"fmt"
	"sync"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/engine"
	"github.com/evigate/evigate/stats"
)

// ObservationUnit is the unit that a metric counts.
type ObservationUnit string

// The units. A conversation is a trial, and a record contains only the number of its turns.
const (
	PerTask         ObservationUnit = "task"
	PerTrial        ObservationUnit = "trial"
	PerTurn         ObservationUnit = "turn"
	PerToolCall     ObservationUnit = "tool_call"
	PerConversation ObservationUnit = "conversation"
)

// Formula specifies a custom metric as a function of one execution.
type Formula struct {
	// RetryIsNew makes each attempt of a trial, or each call of an operation, a separate unit.
	RetryIsNew bool
	// Evaluate returns the numerator and denominator of r, or of its tool call with index call if that is
	// not negative. Two zeros exclude the unit, and an error marks it unavailable.
	Evaluate func(r *evidence.Record, call int) (y, x float64, err error)
	// NeedsVerdict excludes unscored trials from a share.
	NeedsVerdict bool

	// RequiredTrials is the number of trials that a task needs, or 0 for the summary's k.
	RequiredTrials int
	// RequiredPasses, if not 0, scores a task by the probability that this many of RequiredTrials trials
	// fully meet the formula. [AllTrials] requires all of them.
	RequiredPasses int
	// FailsShortTasks assigns the worst score to a task with too few trials. Otherwise the task is
	// excluded and listed.
	FailsShortTasks bool
}

// The values of the key aggregation in a policy's formula.
const (
	FormulaMean     = "mean"
	FormulaRatio    = "ratio"
	FormulaPassHatK = "pass_hat_k"
	FormulaPassAtK  = "pass_at_k"
	FormulaAtLeast  = "at_least"
	FormulaCount    = "count"
	FormulaPerUnit  = "per_unit"
)

// AllTrials is the [Formula.RequiredPasses] of pass^k.
const AllTrials = -1

// Define returns d completed with the formula. d must have Per, Aggregation and Better set.
func (f Formula) Define(d Definition) *Definition {
	m := &CompiledFormula{Formula: f, Definition: &d}
	d.Family, d.RequiredEvidence = Custom, "what its expressions read"
	d.Success = m.IsShare() && f.NeedsVerdict
	d.Observe, d.Measure = m.observeRecord, m.measureTask
	d.Formula = m
	return &d
}

// CompiledFormula is a formula together with the metric that it defines.
type CompiledFormula struct {
	Formula
	*Definition

	mu         sync.Mutex
	firstError string // the lexicographic minimum, which does not depend on the order of rows
}

func (m *CompiledFormula) observeRecord(r *evidence.Record) (o engine.Observation, _ bool) {
	standing := r.Standing()
	add := func(call int) (y, x float64) {
		y, x, err := m.Evaluate(r, call)
		switch {
		case err != nil:
		case y < 0 || x < 0:
			err = fmt.Errorf("the formula returns a negative number: numerator %v, denominator %v", y, x)
		case y > x && m.IsShare():
			err = fmt.Errorf("the formula returns %v out of %v, which is not a share", y, x)
		default:
			return y, x
		}
		o.Unavailable = 1
		if standing.Scored() {
			m.recordError(err.Error())
		}
		return 0, 0
	}
	switch {
	case m.Per != PerToolCall:
		o.Y, o.X = add(-1)
	case r.ToolCalls == nil:
		o.Unavailable = 1
		if standing.Scored() {
			m.recordError("calls were not recorded")
		}
	default:
		o.Y, o.X = m.sumCalls(r.ToolCalls, add)
	}
	if standing == evidence.StandingWaiting && m.Success {
		// The trial counts only in a view that counts waits as failures.
		o = engine.Observation{X: cmp.Or(o.X, float64(o.Unavailable))}
		if m.Better == Lower {
			o.Y = o.X
		}
	}
	return o, true
}

func (m *CompiledFormula) sumCalls(calls []evidence.ToolCall, evaluate func(call int) (y, x float64)) (y, x float64) {
	var units []engine.Observation
	operations := map[string]int{}
	for i := range calls {
		var o engine.Observation
		o.Y, o.X = evaluate(i)
		name := calls[i].Operation
		if at, retried := operations[name]; retried {
			units[at] = m.mergeRetry(units[at], o)
			continue
		}
		if name != "" && !m.RetryIsNew {
			operations[name] = len(units)
		}
		units = append(units, o)
	}
	for _, o := range units {
		y, x = y+o.Y, x+o.X
	}
	return y, x
}

// mergeRetry combines two attempts of one unit. A share uses the last attempt, a count the maximum, and an
// amount the sum.
func (m *CompiledFormula) mergeRetry(before, after engine.Observation) engine.Observation {
	switch m.Aggregation {
	case Count:
		after.Y, after.X = max(before.Y, after.Y), max(before.X, after.X)
	case TotalPerUnit:
		after.Y += before.Y
	default:
	}
	return after
}

func (m *CompiledFormula) recordError(message string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.firstError == "" || message < m.firstError {
		m.firstError = message
	}
}

// trialTotals contains the sums over one task's trials.
type trialTotals struct {
	Measurement
	missingCount int
	counted, met int // trials in the denominator, and those that fully meet the formula
	nonzero      int // counted trials whose numerator is above 0
}

func (m *CompiledFormula) sumTrials(t *engine.Task) trialTotals {
	sum := trialTotals{Measurement: Measurement{Eligible: t.Missing}}
	// Calls and turns of all attempts count.
	sumsAttempts := m.Per == PerToolCall || m.Per == PerTurn && m.RetryIsNew
	separate := m.RetryIsNew && !sumsAttempts
	var trial engine.Observation
	for _, o := range t.Observed {
		switch {
		case sumsAttempts:
			trial = engine.Observation{Y: trial.Y + o.Y, X: trial.X + o.X, Unavailable: o.Unavailable, Standing: o.Standing}
		case separate:
			trial = o
		default:
			trial = m.mergeRetry(trial, o)
		}
		if o.Last || separate {
			m.addTrial(&sum, trial, sumsAttempts || separate)
			trial = engine.Observation{}
		}
	}
	return sum
}

func (m *CompiledFormula) addTrial(sum *trialTotals, o engine.Observation, erroredCounts bool) {
	if m.IsShare() && m.NeedsVerdict && o.Standing == evidence.StandingWaiting {
		return
	}
	sum.Eligible++
	if m.IsShare() && (o.Standing == evidence.StandingErrored && !erroredCounts || o.Standing == evidence.StandingUnscored && m.NeedsVerdict) {
		return
	}
	sum.Y, sum.X = sum.Y+o.Y, sum.X+o.X
	if o.Unavailable > 0 && o.Standing.Scored() {
		sum.missingCount++
	}
	// A partial observation counts, so that an evaluation error in one call does not hide a violation in
	// another.
	if o.Unavailable == 0 || o.Y > 0 || o.X > 0 {
		sum.Covered++
	}
	if o.X > 0 {
		sum.counted++
		if o.Y >= o.X {
			sum.met++
		}
		if o.Y > 0 {
			sum.nonzero++
		}
	}
}

// hasTooFewTrials reports whether the formula applies to a task, and the task has too few trials for a
// score.
func (m *CompiledFormula) hasTooFewTrials(sum trialTotals, k int) bool {
	isApplicable := sum.counted > 0 || sum.Covered < sum.Eligible
	return m.Aggregation == MeanOverTasks && isApplicable && sum.counted < cmp.Or(m.RequiredTrials, k)
}

func (m *CompiledFormula) measureTask(t *engine.Task) (Measurement, int) {
	sum := m.sumTrials(t)
	short, byTask := m.hasTooFewTrials(sum, t.K), m.RequiredPasses != 0 || m.Per == PerTask
	p := sum.Measurement
	if byTask {
		p.Covered, p.Eligible = min(p.Covered, 1), min(p.Eligible, 1)
	}
	switch {
	case short && m.FailsShortTasks:
		p.Y, p.X = 0, 1
		if !byTask {
			p.X = max(sum.X, 1)
		}
		if m.Better == Lower {
			p.Y = p.X
		}
	case short:
		p.Y, p.X, p.Covered = 0, 0, 0
	case !byTask:
	case m.Aggregation == TotalPerUnit:
		p.X = min(float64(sum.counted), 1)
	case sum.counted == 0:
	case m.RequiredPasses != 0:
		k, passes := cmp.Or(m.RequiredTrials, t.K), m.RequiredPasses
		if passes == AllTrials {
			passes = k
		}
		p.Y, p.X = stats.PassAtLeast(sum.counted, sum.met, k, passes), 1
	default:
		// A task has the worse score if any of its trials does.
		p.Y, p.X = 0, 1
		if m.Better == Higher && sum.met == sum.counted || m.Better != Higher && sum.Y > 0 {
			p.Y = 1
		}
	}
	return p, sum.missingCount
}

// GetFirstError returns the lexicographically first evaluation error on a scored trial, or "".
func (m *CompiledFormula) GetFirstError() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.firstError
}

// IsShortTask reports whether the formula applies to t, and t has too few trials for a score.
func (m *CompiledFormula) IsShortTask(t *engine.Task) bool {
	return m.hasTooFewTrials(m.sumTrials(t), t.K)
}

// TaskScorer describes a metric that scores a task by its passes and trials, such as pass^k.
type TaskScorer struct {
	CountPasses func(t *engine.Task) (passes, trials int)
	Score       func(trials, passes int) float64
	// IsMonotone is true if more passes never lower the score, and IsLinear if the score is the share of
	// passes.
	IsMonotone, IsLinear bool
}

// NewTaskScorer returns nil for a metric that is a sum over trials.
func NewTaskScorer(d *Definition, k int) *TaskScorer {
	if d.Formula != nil {
		return d.Formula.newTaskScorer(k)
	}
	if d.Per != PerTask {
		return nil
	}
	return &TaskScorer{
		CountPasses: func(t *engine.Task) (passes, trials int) { return t.CountPassed(), t.CountScored() },
		Score: func(trials, passes int) float64 {
			part, _ := d.Measure(engine.NewTask(min(k, trials), trials, passes))
			return part.Y
		},
		IsMonotone: d.Success, IsLinear: d.Success && k == 1,
	}
}

func (m *CompiledFormula) newTaskScorer(k int) *TaskScorer {
	if m.RequiredPasses == 0 && m.Per != PerTask || m.Aggregation == TotalPerUnit {
		return nil
	}
	countsAny := m.RequiredPasses == 0 && m.Better != Higher // one trial with a nonzero numerator scores the task 1
	return &TaskScorer{
		CountPasses: func(t *engine.Task) (passes, trials int) {
			sum := m.sumTrials(t)
			if countsAny {
				return sum.nonzero, sum.counted
			}
			return sum.met, sum.counted
		},
		Score: func(trials, passes int) float64 {
			drawCount := min(cmp.Or(m.RequiredTrials, k), trials)
			switch {
			case countsAny:
				return stats.PassAtK(trials, passes, trials)
			case m.RequiredPasses == 0:
				return stats.PassHatK(trials, passes, trials)
			case m.RequiredPasses == AllTrials:
				return stats.PassHatK(trials, passes, drawCount)
			}
			return stats.PassAtLeast(trials, passes, drawCount, min(m.RequiredPasses, drawCount))
		},
		IsMonotone: true,
	}
}
