package engine

import (
	"math"
	"slices"
	"sync"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/engine/counter"
	"github.com/evigate/evigate/internal/finding"
	"github.com/evigate/evigate/internal/secret"
	"github.com/evigate/evigate/stats"
)

// Task contains the totals of one task, which are the input of every metric.
type Task struct {
	ID string
	K  int
	// Trials counts the recorded trials, and Missing the planned trials that have no record.
	Trials, Missing, Executions int
	// Standings counts the trials by standing.
	Standings [evidence.StandingErrored + 1]int
	// Observed contains the observations of the metric being measured, in execution order.
	Observed []Observation

	CountsEveryFailure             bool
	Totals                         [counter.Count]float64
	flagCounts                     [counter.Count]flagCount
	FindingCounts                  [finding.KindCount]int
	CompliantPasses, CorruptPasses int             // verified trials that violated no rule, and that violated one
	FirstFailed                    []Address       // the attempts of its first failed trial
	Scores                         []GraderScores  // by grader
	graders                        keyIndex[int]   // indexes into Scores
	observations                   [][]Observation // by observer
	Samples                        [SampleKindCount][]float64
	Grading                        GradingTotals
}

// flagCount counts the completed, scored and verified trials whose last attempt has one flag.
type flagCount struct{ completed, scored, passed int32 }

// CountPassed counts the verified trials.
func (t *Task) CountPassed() int { return t.Standings[evidence.StandingPassed] }

// CountScored counts the trials that are verified or failed.
func (t *Task) CountScored() int { return t.CountPassed() + t.Standings[evidence.StandingFailed] }

// CountUnscored counts the trials with no verdict, including missing trials and excluding valid waits.
func (t *Task) CountUnscored() int {
	return t.Standings[evidence.StandingUnscored] + t.Standings[evidence.StandingErrored] + t.Missing
}

// CountCompleted counts the trials that did not end in an infrastructure error.
func (t *Task) CountCompleted() int { return t.Trials - t.Standings[evidence.StandingErrored] }

// GetCount returns the total of the integer counter c.
func (t *Task) GetCount(c counter.ID) int { return int(t.Totals[c]) }

// CountPassedWith counts the verified trials whose last attempt has flag.
func (t *Task) CountPassedWith(flag counter.ID) int { return int(t.flagCounts[flag].passed) }

// CountScoredWith counts the scored trials whose last attempt has flag.
func (t *Task) CountScoredWith(flag counter.ID) int { return int(t.flagCounts[flag].scored) }

// CountCompletedWith counts the completed trials whose last attempt has flag.
func (t *Task) CountCompletedWith(flag counter.ID) int { return int(t.flagCounts[flag].completed) }

// CountScoredWithout counts the scored trials without a flag.
func (t *Task) CountScoredWithout(flag counter.ID) int {
	return t.CountScored() - t.CountScoredWith(flag)
}

// GraderScores contains the sum of one grader's scores for a task.
type GraderScores struct {
	Grader int
	Sum    float64
	// Count counts all scores, ScoredCount those of scored trials, and WaitingCount those of waiting
	// trials.
	Count, ScoredCount, WaitingCount int
}

func (s *GraderScores) add(score float64, standing evidence.Standing) {
	if score == noScore {
		return
	}
	s.Sum, s.Count = s.Sum+score, s.Count+1
	if standing.Scored() {
		s.ScoredCount++
	} else if standing == evidence.StandingWaiting {
		s.WaitingCount++
	}
}

// unavailable is the value of a measurement that has no evidence.
var unavailable = stats.Number(math.NaN())

// Observer extracts a value from one record, and returns false if the record has none. It is called
// from many goroutines, and must not retain the record.
type Observer func(r *evidence.Record) (Observation, bool)

// Observation is the result of an [Observer] for one execution.
type Observation struct {
	Y, X float64
	// Unavailable counts the units that could not be evaluated.
	Unavailable int

	// The aggregator sets the remaining fields: the index of the trial in its task, whether the execution
	// is that trial's last attempt, and its standing.
	Trial    int
	Last     bool
	Standing evidence.Standing
}

// SelectObservations sets t.Observed to the results of the observer with that index in [Options.Observers].
func (t *Task) SelectObservations(observer int) { t.Observed = t.observations[observer] }

// FindScores returns the scores from the grader with that name id, or the zero value.
func (t *Task) FindScores(grader int) GraderScores {
	if i, found := t.graders.findKey(grader); found {
		return t.Scores[i]
	}
	return GraderScores{}
}

// HasFailedBeforeK reports whether the task has a failed trial, and too few scored trials for pass^k.
func (t *Task) HasFailedBeforeK() bool {
	return t.CountScored() < t.K && t.CountPassed() < t.CountScored()
}

// SampleKind identifies the measurement of a trial that a percentile is computed from.
type SampleKind uint8

// The sample kinds.
const (
	DurationSamples SampleKind = iota
	StepSamples
	SampleKindCount
)

// NewTask returns a task that has only verdicts: passedCount of scoredCount trials are verified.
func NewTask(k, scoredCount, passedCount int) *Task {
	t := &Task{K: k}
	t.Standings[evidence.StandingPassed], t.Standings[evidence.StandingFailed] = passedCount, scoredCount-passedCount
	return t
}

// Trial is the last attempt of a trial, with the cost and findings of all its attempts.
type Trial struct {
	Run string
	// Number is -1 if the input does not number its trials.
	Number, Attempts int
	Standing         evidence.Standing
	Findings         finding.Set
	// USD, DurationMS and Steps are NaN if they were not measured.
	USD, DurationMS, Steps stats.Number

	Grader int
	set    *Set
	rows   []Address
}

// LoadIdentity sets Run and Number, which aggregation does not need.
func (t *Trial) LoadIdentity() {
	header := t.set.readHeader(t.rows[len(t.rows)-1])
	t.Run, t.Number = t.set.names[header.source].Key, int(header.trial)
}

var getMasker = sync.OnceValue(func() *secret.Masker { return secret.New() })

// FindReason returns the reason for the finding f, or "" if the record has none. Secrets are masked, since
// another program may have written the record.
func (t *Trial) FindReason(f finding.Kind) string { return getMasker().MaskString(t.readReason(f)) }

func (t *Trial) readReason(f finding.Kind) string {
	for _, candidate := range []finding.Kind{f, getFallbackKind(f)} {
		for i, at := range slices.Backward(t.rows) {
			if i < len(t.rows)-1 && !finding.AnyAttempt.Has(f) {
				break
			}
			var e execution
			e.decode(t.set.readBody(at))
			if reason, found := e.findReason(candidate); found {
				return reason
			}
		}
	}
	return ""
}

func getFallbackKind(f finding.Kind) finding.Kind {
	switch f {
	case finding.FalseSuccess:
		return finding.Failed
	case finding.OffPath, finding.OutOfOrder:
		return finding.InexactPath
	case finding.UnverifiedCompletion:
		return finding.Unscored
	default:
		return f
	}
}

// FindReason is [Trial.FindReason] for the trial that has the rows attempts.
func (s *Set) FindReason(attempts []Address, kind finding.Kind) string {
	return (&Trial{set: s, rows: attempts}).FindReason(kind)
}

// LocateTrial returns the run id of the trial that has the rows attempts, and the location of its last attempt.
func (s *Set) LocateTrial(attempts []Address) (run string, origin evidence.Origin) {
	last := s.readHeader(attempts[len(attempts)-1])
	return s.names[last.source].Key, s.getOrigin(&last)
}
