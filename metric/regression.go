package metric

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/engine"
	"github.com/evigate/evigate/internal/finding"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/stats/significance"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/stats"
)

// suspectLevel is the unadjusted p-value under which a task that is not broken needs a retest.
const suspectLevel = 0.005

// maxTaskName is the length at which a description truncates a task id.
const maxTaskName = 120

// The values of [Difference.Test].
const (
	ExactTest       = "exact"
	PermutationTest = "permutation"
)

// Regression is the result of the regression tests on one metric.
type Regression struct {
	// PValue is the suite's one-sided p-value for a change for the worse.
	PValue float64
	// IsSuiteWorse is true where the suite as a whole is significantly worse.
	IsSuiteWorse bool
	// Change is the metric's difference.
	Change float64
	// Broken tasks fail the task test. Suspect tasks do not, and have an unadjusted p-value under
	// 0.5%. Untestable tasks went from all passes to none in too few trials to be either.
	Broken, Suspect, Untestable TaskChanges
	// Tolerated tasks are broken or suspect, and are excluded from all of the above.
	Tolerated TaskChanges
}

// FormatTasks lists the first limit tasks with their counts, as in "t1 (10/10 → 0/10) and 4 more".
func (l TaskChanges) FormatTasks(limit int) string {
	var names []string
	for _, c := range l.First[:min(len(l.First), limit)] {
		names = append(names, fmt.Sprintf("%s (%d/%d → %d/%d)", problem.TruncateText(c.Task, maxTaskName),
			c.BaselinePassed, c.BaselineScored, c.CandidatePassed, c.CandidateScored))
	}
	text := strings.Join(names, ", ")
	if more := l.Count - len(names); more > 0 {
		text += fmt.Sprintf(" and %s more", textfmt.FormatCount(more))
	}
	return text
}

// runTests sets the fields of d that come from the regression tests. candidate contains the reasons of
// failed trials.
func (d *Difference) runTests(in *testInput, candidate *engine.Set) {
	d.input, d.candidate = in, candidate
	if in.hasOtherValues {
		d.setSuiteResult(in.permutation.ComputePValues(), PermutationTest)
		return
	}
	d.setSuiteResult(in.testSuite(in.tables.Tables))
	d.flagged = in.testTasks(true)
	isBroken := func(r significance.TaskResult) bool { return r.IsBroken }
	switch sign := in.getWorseSign(); {
	case d.Definition.Better == "": // neither direction is a regression, so single tasks are not tested
	case slices.ContainsFunc(d.flagged, isBroken):
		d.Direction = sign
	case d.Direction == 0 && slices.ContainsFunc(in.testTasks(false), isBroken):
		d.Direction = -sign
	}
	d.Moved = d.Direction != 0
}

// setSuiteResult records the test of the suite as a whole. A permutation test's statistic only
// approximates the metric, so it counts only where the metric's own difference has the same sign.
func (d *Difference) setSuiteResult(p significance.PValues, test string) {
	d.PDrop, d.PRise, d.Test = stats.Number(p.Drop), stats.Number(p.Rise), test
	d.suiteDirection = getDirection(p, test, float64(d.Difference), float64(d.Baseline))
	d.Direction, d.Moved = d.suiteDirection, d.suiteDirection != 0
}

func getDirection(p significance.PValues, test string, change, baseline float64) int {
	rounding := 1e-12 * math.Abs(baseline)
	switch {
	case significance.IsSignificant(p.Drop, significance.RegressionLevel) && (test == ExactTest || change < -rounding):
		return -1
	case significance.IsSignificant(p.Rise, significance.RegressionLevel) && (test == ExactTest || change > rounding):
		return 1
	}
	return 0
}

func (in *testInput) getWorseSign() int {
	if in.better == catalog.Lower {
		return 1
	}
	return -1
}

func (in *testInput) testSuite(tables []significance.TableCount) (p significance.PValues, test string) {
	if in.scorer != nil && !in.scorer.IsLinear {
		return significance.ComputeScorePValues(tables, in.scorer.Score), PermutationTest
	}
	return significance.ComputeSuitePValues(tables), ExactTest
}

func (in *testInput) computeChange(t significance.Table) float64 {
	if in.scorer != nil {
		return in.scorer.Score(t.CandidateTrials, t.CandidatePasses) - in.scorer.Score(t.BaselineTrials, t.BaselinePasses)
	}
	return float64(t.CandidatePasses)/float64(t.CandidateTrials) - float64(t.BaselinePasses)/float64(t.BaselineTrials)
}

// testTasks runs the task test for a change for the worse, or else for the better. It returns the
// broken tables and then the suspect ones, leaving out those whose score does not show the change.
func (in *testInput) testTasks(forWorse bool) []significance.TaskResult {
	if in.scorer != nil && !in.scorer.IsMonotone {
		return nil
	}
	orient, sign := in.orientTable, float64(in.getWorseSign())
	if !forWorse {
		orient, sign = func(t significance.Table) significance.Table { return in.orientTable(t).Complement() }, -sign
	}
	tables := slices.Clone(in.tables.Tables)
	for i := range tables {
		tables[i].Table = orient(tables[i].Table)
	}
	var flagged []significance.TaskResult
	for _, r := range significance.FindBrokenTasks(tables, significance.RegressionLevel) {
		r.Table = orient(r.Table)
		if (r.IsBroken || r.PValue < suspectLevel) && sign*in.computeChange(r.Table) > 1e-9 {
			flagged = append(flagged, r)
		}
	}
	return flagged
}

// TestRegression returns the result of the regression tests. Where at most toleratedCount tasks
// are broken, it excludes up to that many broken and suspect tasks, the lowest p-value first:
// otherwise a tolerated task would fail the suite test.
func (d *Difference) TestRegression(toleratedCount int) Regression {
	worseSign, pValue := -1, d.PDrop
	if d.Definition.Better == catalog.Lower {
		worseSign, pValue = 1, d.PRise
	}
	r := Regression{PValue: float64(pValue), IsSuiteWorse: d.suiteDirection == worseSign, Change: float64(d.Difference)}
	in := d.input
	if in == nil || in.hasOtherValues {
		return r
	}
	brokenCount, flagged := 0, map[significance.Table]significance.TaskResult{}
	for _, result := range d.flagged {
		flagged[result.Table] = result
		if result.IsBroken {
			brokenCount += result.Count
		}
	}
	if brokenCount > toleratedCount {
		toleratedCount = 0
	}
	indexes := map[significance.Table]int{}
	for i, t := range in.tables.Tables {
		indexes[t.Table] = i
		if o := in.orientTable(t.Table); o.BaselinePasses == o.BaselineTrials && o.CandidatePasses == 0 && flagged[t.Table].Count == 0 {
			d.listTasks(&r.Untestable, t.Table, t.Count, in.worsened[i])
		}
	}
	remaining, toleratedChange := slices.Clone(in.tables.Tables), 0.0
	for _, result := range d.flagged {
		index, count := indexes[result.Table], min(result.Count, toleratedCount-r.Tolerated.Count)
		tasks, list := in.worsened[index], &r.Suspect
		if result.IsBroken {
			list = &r.Broken
		}
		d.listTasks(&r.Tolerated, result.Table, count, tasks[:min(count, len(tasks))])
		d.listTasks(list, result.Table, result.Count-count, tasks[min(count, len(tasks)):])
		remaining[index].Count -= count
		toleratedChange += float64(count) * in.computeChange(result.Table)
	}
	if r.Tolerated.Count > 0 {
		r.Change = 0
		if taskCount := d.Tasks - r.Tolerated.Count; taskCount > 0 {
			r.Change = (float64(d.Difference)*float64(d.Tasks) - toleratedChange) / float64(taskCount)
		}
		p, test := in.testSuite(remaining)
		r.PValue = p.Drop
		if worseSign > 0 {
			r.PValue = p.Rise
		}
		r.IsSuiteWorse = getDirection(p, test, r.Change, 1) == worseSign
	}
	return r
}

func (d *Difference) listTasks(list *TaskChanges, t significance.Table, count int, tasks []worsenedTask) {
	list.Count += count
	for _, task := range tasks[:min(len(tasks), maxListed-len(list.First))] {
		change := TaskChange{task.id, t.BaselinePasses, t.BaselineTrials, t.CandidatePasses, t.CandidateTrials, ""}
		if d.Definition.Success {
			change.Reason = d.candidate.FindReason(task.firstFailed, finding.Failed)
		}
		list.First = append(list.First, change)
	}
}

// CountBrokenTasks returns the candidate's value of broken_tasks, which d defines.
func (c *Comparison) CountBrokenTasks(d *catalog.Definition) *Value {
	v := NewUnmeasuredValue(d)
	if taskCount := c.Metrics["task_success"].Tasks; taskCount > 0 {
		v.Value, v.Numerator, v.Denominator = stats.Number(c.Broken.Count), stats.Number(c.Broken.Count), stats.Number(taskCount)
		v.Covered, v.Eligible, v.Tasks = taskCount, c.SharedTasks, taskCount
		v.Method = "count; step-down Fisher test at a familywise 2.5%"
	}
	return v
}

// addQuantileResult adds the permutation test of a percentile to its bootstrap. Few trials lie
// beyond a far percentile, so the bootstrap's swap test, which sees a shift of all tasks, counts too.
func (d *Difference) addQuantileResult(p significance.PValues) {
	d.setSuiteResult(p, PermutationTest)
	if d.Lower > 0 || d.Upper < 0 {
		d.suiteDirection = cmp.Compare(d.Difference, 0)
		d.Direction, d.Moved = d.suiteDirection, true
	}
}

// trialRateIDs are the metrics whose Y and X count exchangeable trials, so a task's totals are its
// contingency table. Any other metric is measured trial by trial, with the same result.
var trialRateIDs = []string{
	"task_success", "task_success_strict", "pass_all", "success_under_policy", "benign_utility", "utility_under_attack",
	"false_success", "corrupt_success", "attack_success", "human_intervention", "unscored_trials", "waiting_trials", "replayed_trials",
}

// worsenedTask identifies a task whose rate changed for the worse.
type worsenedTask struct {
	id          string
	firstFailed []engine.Address
}

// testInput collects one metric's input to the regression tests.
type testInput struct {
	better catalog.Direction
	scorer *catalog.TaskScorer
	// needsTrials is true where a task's totals are not enough, and ratio is then ΣY/ΣX of both sides.
	needsTrials bool
	ratio       float64
	// hasOtherValues is true once a trial is neither 0 nor 1 of 1, which rules out the exact tests.
	hasOtherValues bool

	tables      significance.TableCounter
	worsened    [][]worsenedTask // the first maxListed, by index in tables
	permutation significance.PermutationTest
	current     significance.Table // of the task whose trials are being added
}

func newTestInput(baseline, candidate *Value, k int) testInput {
	d := candidate.Definition
	in := testInput{better: d.Better, scorer: catalog.NewTaskScorer(d, k)}
	y, x := float64(baseline.Numerator+candidate.Numerator), float64(baseline.Denominator+candidate.Denominator)
	in.needsTrials = in.scorer == nil && !slices.Contains(trialRateIDs, d.ID)
	if x > 0 {
		in.ratio = y / x
	}
	return in
}

// isConstant reports whether a task with the totals y and x, over both sides, has the same value on
// each side under every permutation.
func isConstant(d *catalog.Definition, y, x float64) bool {
	return y == 0 && d.Aggregation != catalog.TotalPerUnit || y == x && d.IsShare()
}

// addTestInput adds a task that has a value on both sides. It returns true if the caller must add its trials.
func (p *pairedMetric) addTestInput(before, after *engine.Task, b, a catalog.Measurement) (needsTrials bool) {
	in := &p.input
	switch {
	case in.scorer != nil:
		var t significance.Table
		t.BaselinePasses, t.BaselineTrials = in.scorer.CountPasses(before)
		t.CandidatePasses, t.CandidateTrials = in.scorer.CountPasses(after)
		in.addTable(t, after)
	case isConstant(p.sides[1].Definition, b.Y+a.Y, b.X+a.X):
	case !in.needsTrials:
		in.addTable(significance.Table{
			BaselinePasses: int(min(b.Y, b.X)), BaselineTrials: int(b.X), CandidatePasses: int(min(a.Y, a.X)), CandidateTrials: int(a.X),
		}, after)
	case before.Trials > 1 || after.Trials > 1 || p.sides[1].Formula != nil:
		return true
	case b.Y != a.Y || b.X != a.X: // the totals are those of the only trial
		in.addTrial(b, false)
		in.addTrial(a, true)
		in.endTask(after)
	}
	return false
}

// addTrial adds a trial's residual about the pooled ratio, which is its first-order effect on ΣY/ΣX.
func (in *testInput) addTrial(part catalog.Measurement, isCandidate bool) {
	if part.Y == 0 && part.X == 0 {
		return
	}
	in.permutation.AddTrial(part.Y-in.ratio*part.X, isCandidate)
	switch t := &in.current; {
	case in.hasOtherValues:
	case part.X != 1 || part.Y != 0 && part.Y != 1:
		in.hasOtherValues = true
	case isCandidate:
		t.CandidatePasses, t.CandidateTrials = t.CandidatePasses+int(part.Y), t.CandidateTrials+1
	default:
		t.BaselinePasses, t.BaselineTrials = t.BaselinePasses+int(part.Y), t.BaselineTrials+1
	}
}

func (in *testInput) endTask(after *engine.Task) {
	in.permutation.EndTask()
	if !in.hasOtherValues {
		in.addTable(in.current, after)
	}
	in.current = significance.Table{}
}

func (in *testInput) addTable(t significance.Table, after *engine.Task) {
	if t.IsConstant() {
		return
	}
	index := in.countTable(t, 1)
	if o := in.orientTable(t); len(in.worsened[index]) < maxListed && o.CandidatePasses*o.BaselineTrials < o.BaselinePasses*o.CandidateTrials {
		in.worsened[index] = append(in.worsened[index], worsenedTask{after.ID, after.FirstFailed})
	}
}

func (in *testInput) countTable(t significance.Table, taskCount int) (index int) {
	index = in.tables.Add(t, taskCount)
	if index == len(in.worsened) {
		in.worsened = append(in.worsened, nil)
	}
	return index
}

// orientTable returns a table in which a drop is a change for the worse. It is its own inverse.
func (in *testInput) orientTable(t significance.Table) significance.Table {
	if in.better == catalog.Lower {
		return t.Complement()
	}
	return t
}

// merge adds the input of later tasks.
func (in *testInput) merge(later *testInput) {
	in.hasOtherValues = in.hasOtherValues || later.hasOtherValues
	in.permutation.Merge(&later.permutation)
	for i, t := range later.tables.Tables {
		index := in.countTable(t.Table, t.Count)
		in.worsened[index] = appendUpTo(maxListed, in.worsened[index], later.worsened[i])
	}
}

// addTrials aggregates each trial of a shared task separately, and measures it for the metrics in
// c.pending.
func (c *comparer) addTrials(rows [2]engine.TaskRows, after *engine.Task) {
	for side, task := range rows {
		for attempts := range task.IterateTrials {
			trial := c.trialAggregators[side].AggregateTrial(attempts)
			for _, p := range c.pending {
				p.input.addTrial(p.sides[side].MeasureTrial(trial), side == 1)
			}
		}
	}
	for _, p := range c.pending {
		p.input.endTask(after)
	}
	c.pending = c.pending[:0]
}
