package metric

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/engine"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/stats"
)

// Summary contains every metric of one variant, or of one slice of it.
type Summary struct {
	Name  string `json:"name"`
	Slice Slice  `json:"slice,omitzero"`
	// Tasks, Trials and Executions count what was recorded.
	Tasks      int `json:"tasks"`
	Trials     int `json:"trials"`
	Executions int `json:"executions"`
	// Missing counts the planned trials that have no record.
	Missing int `json:"missing,omitzero"`
	K       int `json:"k"`
	// Stopped is set for a run that ended early. Its sample is biased, so it has counts only.
	Stopped *evidence.Stop    `json:"stopped,omitzero"`
	Metrics map[string]*Value `json:"metrics"`
	// Findings lists the trials with each finding, by the finding's name, such as "false_success".
	Findings map[string]*Examples `json:"findings"`
	// ShortTasks have fewer than K scored trials, and are excluded from pass^k and pass@k.
	ShortTasks TaskList `json:"short_tasks,omitzero"`
	// Graders are the graders of outcomes, and Scorers the graders of quality scores.
	Graders []string `json:"graders,omitzero"`
	Scorers []string `json:"scorers,omitzero"`
	// Judges are the model judges that returned verdicts, with their calibrations.
	Judges []*Judge `json:"judges,omitzero"`

	// Values contains the values of Metrics in report order.
	Values []*Value `json:"-"`
	// Stale counts progress windows with no working collector, ExitClaims the false successes
	// whose claim is only an exit code, and UnexpectedWaits the waits that no task allowed.
	Stale, ExitClaims, UnexpectedWaits int `json:"-"`
	// FailedShortTasks counts the ShortTasks that have a failed trial.
	FailedShortTasks int `json:"-"`
	// UnjudgedViolations counts the failed invariant checks that no model judge decided.
	UnjudgedViolations int `json:"-"`

	variant        *Variant
	tasks          engine.TaskRange // with the trials of the view's slice
	view           View
	samples        sampleSet
	estimatedCosts int
	judgeStats     judgeStats
}

// Evidence returns the summarized variant.
func (s *Summary) Evidence() *Variant { return s.variant }

// View returns the view that the summary was computed with.
func (s *Summary) View() View { return s.view }

// CountFindings returns the number of trials with the finding name.
func (s *Summary) CountFindings(name string) int {
	if e := s.Findings[name]; e != nil {
		return e.Count
	}
	return 0
}

// SelectValues returns the values that id selects: one, or for task_quality one for each matching grader and
// version, since their scores are never averaged together.
func (s *Summary) SelectValues(id string) []*Value {
	var found []*Value
	for _, scorer := range s.Scorers {
		if catalog.MatchesMetricID(id, catalog.QualityID+":"+scorer) {
			found = append(found, s.Metrics[catalog.QualityID+":"+scorer])
		}
	}
	if v := s.Metrics[id]; v != nil && (len(found) == 0 || len(s.Scorers) == 1) {
		return []*Value{v}
	}
	return found
}

// Resummarize summarizes the same trials with another view. It ignores view.Slice.
func (s *Summary) Resummarize(view View) *Summary {
	view.Slice = s.Slice
	return s.variant.summarizeRange(s.tasks, view)
}

// SummarizeEmptySlice returns the summary of a slice that has no trial.
func (s *Summary) SummarizeEmptySlice(slice Slice) *Summary {
	view := s.view
	view.Slice = slice
	return s.variant.summarizeRange(engine.TaskRange{Variant: s.variant.Rows}, view)
}

// EstimateAtK computes the metric id, which is pass_hat_k or pass_at_k, for another k. taskCounts
// maps the numbers of scored and verified trials to a number of tasks; no task has more than maxTrials.
func (s *Summary) EstimateAtK(id string, k int, taskCounts map[[2]int]int, maxTrials int) *Value {
	a := s.variant.newAccumulator(s.Metrics[id].Definition)
	for _, counts := range slices.SortedFunc(maps.Keys(taskCounts), func(a, b [2]int) int { return slices.Compare(a[:], b[:]) }) {
		a.add(a.MeasureTask(engine.NewTask(k, counts[0], counts[1])), 0, taskCounts[counts])
	}
	return a.computeValue(s.view.Interval, maxTrials)
}

// View specifies how a variant is summarized.
type View struct {
	// K is the k of pass^k and pass@k, or 0 for the variant's most common number of trials per task.
	K        int
	Interval Method
	// Slice, if set, selects the trials with one value of a tag, which [Options.Tags] must contain.
	Slice Slice
	// CountWaitsAsFailures counts each wait that no task expected as a failure.
	CountWaitsAsFailures bool
	// CountEveryFailure ends each trial at its first failed attempt, regardless of reruns, and scores a
	// task that failed in fewer than K trials as 0 in pass^k.
	CountEveryFailure bool
	// IgnoreJudgeFailures counts each trial that only model judges failed as verified.
	IgnoreJudgeFailures bool
}

func (v View) getCountingRules() engine.CountingRules {
	return engine.CountingRules{
		K: v.K, CountWaitsAsFailures: v.CountWaitsAsFailures, CountEveryFailure: v.CountEveryFailure, IgnoreJudgeFailures: v.IgnoreJudgeFailures,
	}
}

// Slice identifies the trials with one value of one tag. Trials without the tag have the empty value.
type Slice struct {
	Tag   string `json:"tag"`
	Value string `json:"value"`
}

// Method selects how intervals are computed.
type Method string

// The methods. The zero value is the default, and the only one that keeps its nominal coverage on small
// suites.
const (
	DefaultInterval Method = ""
	Normal          Method = "normal"
	Bootstrap       Method = "bootstrap"
	Wilson          Method = "wilson"
)

// ParseMethod returns the method with that name.
func ParseMethod(name string) (Method, error) {
	switch m := Method(name); m {
	case "default":
		return DefaultInterval, nil
	case DefaultInterval, Normal, Bootstrap, Wilson:
		return m, nil
	}
	return "", problem.New(fmt.Sprintf("there is no interval method %q", name), "use default, normal, bootstrap or wilson")
}

// maxExamples limits the number of trials or tasks that a summary lists for one finding.
const maxExamples = 20

// Examples counts the trials with one finding, and lists the first of them in task order.
type Examples struct {
	Count int       `json:"count"`
	First []Example `json:"first"`
}

// Example identifies one trial.
type Example struct {
	// Run is set only where the variant pools several runs.
	Run  string `json:"run,omitzero"`
	Task string `json:"task"`
	// Trial is nil where the input does not number its trials.
	Trial  *int   `json:"trial,omitzero"`
	Reason string `json:"reason,omitzero"`
}

// String names the trial, without its reason.
func (e Example) String() string {
	var b strings.Builder
	b.WriteString(e.Task)
	if e.Trial != nil {
		fmt.Fprintf(&b, " trial %d", *e.Trial)
	}
	if e.Run != "" {
		fmt.Fprintf(&b, " of %s", e.Run)
	}
	return b.String()
}

// TaskList counts some tasks and names the first of them.
type TaskList struct {
	Count int      `json:"count"`
	First []string `json:"first"`
}

func (l *TaskList) addTask(task string, limit int) {
	l.Count++
	if len(l.First) < limit {
		l.First = append(l.First, task)
	}
}

func (l *TaskList) merge(later TaskList, limit int) {
	l.Count, l.First = l.Count+later.Count, appendUpTo(limit, l.First, later.First)
}

func appendUpTo[T any](limit int, list, more []T) []T {
	return append(list, more[:min(len(more), limit-len(list))]...)
}

// FormatNames lists the first n tasks and the number of the others.
func (l TaskList) FormatNames(n int) string { return textfmt.JoinFirst(l.First, n, l.Count) }

// unavailable is the value of a measurement that has no evidence.
var unavailable = stats.Number(math.NaN())

// Value is one metric of one variant, with its denominator, interval and coverage.
type Value struct {
	Value       stats.Number `json:"value"`
	Numerator   stats.Number `json:"numerator"`
	Denominator stats.Number `json:"denominator"`
	// Lower and Upper are the ends of the 95% interval.
	Lower stats.Number `json:"lower"`
	Upper stats.Number `json:"upper"`
	// UpperByRuns is, for a count of zero violations, the upper bound under the assumption that runs are
	// independent.
	UpperByRuns stats.Number `json:"upper_by_runs,omitzero"`
	// Covered of Eligible units had the evidence, in Tasks tasks.
	Covered  int      `json:"covered"`
	Eligible int      `json:"eligible"`
	Tasks    int      `json:"tasks"`
	Method   string   `json:"method"`
	Notes    []string `json:"notes"`
	// MissingCount counts the scored trials that lack this metric's evidence.
	MissingCount int `json:"-"`

	Definition *catalog.Definition `json:"-"`
	// project returns a predicate that reports whether the interval of that many similar tasks would
	// exclude threshold.
	project func(threshold float64) func(tasks int) (isConclusive bool)
}

// NewUnmeasuredValue returns the value of the metric d without evidence.
func NewUnmeasuredValue(d *catalog.Definition) *Value {
	return &Value{
		Value: unavailable, Numerator: unavailable, Denominator: unavailable, Lower: unavailable, Upper: unavailable,
		Notes: []string{}, Method: string(d.Aggregation), Definition: d,
	}
}

// Measured reports whether the value has any evidence. A cost with no success is measured, although it has
// no value.
func (v *Value) Measured() bool { return v.Value.IsFinite() || v.Lower.IsFinite() }

func (v *Value) setInterval(i stats.Interval) {
	v.Value, v.Lower, v.Upper = stats.Number(i.Estimate), stats.Number(i.Lower), stats.Number(i.Upper)
}

func (v *Value) addNote(format string, args ...any) {
	v.Notes = append(v.Notes, fmt.Sprintf(format, args...))
}
