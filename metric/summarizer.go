package metric

import (
	"cmp"
	"maps"
	"math/bits"
	"slices"
	"sort"
	"strings"
	"sync"

	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/engine"
	"github.com/evigate/evigate/internal/engine/counter"
	"github.com/evigate/evigate/internal/finding"
	"github.com/evigate/evigate/internal/stats/estimator"
	"github.com/evigate/evigate/internal/stats/numeric"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/stats"
)

func (v *Variant) summarizeRange(tasks engine.TaskRange, view View) *Summary {
	view.K = cmp.Or(view.K, v.Rows.DefaultK)
	total, buffers := v.newSummarizer(view), allocateSamples(tasks)
	total.tasks, total.samples = tasks, buffers
	engine.MapInOrder(tasks.Split(), func(r engine.TaskRange) *summarizer {
		s, aggregator := v.newSummarizer(view), r.NewAggregator(view.getCountingRules())
		s.samples, aggregator.OnTrial = sliceSamples(buffers, r), s.addTrial
		for _, task := range r.Tasks {
			s.addTask(aggregator.AggregateTask(task))
		}
		return s
	}, total.merge)
	tasks.VisitUnstartedTasks(view.getCountingRules(), total.Missing, total.measureTasks)
	return total.buildSummary()
}

// summarizer builds a summary from tasks, or by merging the summarizers of task ranges.
type summarizer struct {
	Summary
	accumulators []accumulator
	quality      map[int]*accumulator // by grader
	unscored     accumulator          // the quality of a grader that scored no trial
	graders      map[int]bool
	examples     [finding.KindCount]Examples
	maxTrials    int
	lastGrader   int
}

func (v *Variant) newSummarizer(view View) *summarizer {
	s := &summarizer{quality: map[int]*accumulator{}, graders: map[int]bool{}}
	s.Summary = Summary{Name: v.Name, Slice: view.Slice, K: view.K, Stopped: v.Rows.Stop, variant: v, view: view}
	s.judgeStats = judgeStats{roles: map[engine.JudgeRole]bool{}, tasks: map[judgedTask]int{}}
	s.accumulators = make([]accumulator, len(v.definitions))
	for i, d := range v.definitions {
		s.accumulators[i] = v.newAccumulator(d)
	}
	s.unscored = v.newAccumulator(catalog.DefineQuality("", -1))
	return s
}

func (s *summarizer) addTask(t *engine.Task) {
	s.Tasks++
	s.Trials += t.Trials
	s.Executions += t.Executions
	s.maxTrials = max(s.maxTrials, t.Trials)
	s.Stale += t.GetCount(counter.Stale)
	s.ExitClaims += t.GetCount(counter.ExitClaims)
	s.UnjudgedViolations += t.GetCount(counter.UnjudgedViolations)
	s.UnexpectedWaits += t.FindingCounts[finding.Waiting] - t.GetCount(counter.ExpectedWait)
	s.estimatedCosts += t.GetCount(counter.Estimated)
	if t.CountScored() < t.K {
		s.ShortTasks.addTask(t.ID, maxExamples)
	}
	if t.HasFailedBeforeK() {
		s.FailedShortTasks++
	}
	s.measureTasks(t, 1)
	s.addScores(t)
	s.judgeStats.addTask(t)
	for kind := range s.samples {
		s.samples.addSamples(kind, t)
	}
}

// merge adds the summarizer of the next task range.
func (s *summarizer) merge(later *summarizer) {
	s.Tasks += later.Tasks
	s.Trials += later.Trials
	s.Executions += later.Executions
	s.Missing += later.Missing
	s.maxTrials = max(s.maxTrials, later.maxTrials)
	s.Stale += later.Stale
	s.ExitClaims += later.ExitClaims
	s.UnjudgedViolations += later.UnjudgedViolations
	s.UnexpectedWaits += later.UnexpectedWaits
	s.estimatedCosts += later.estimatedCosts
	s.ShortTasks.merge(later.ShortTasks, maxExamples)
	s.FailedShortTasks += later.FailedShortTasks
	for i := range s.accumulators {
		s.accumulators[i].merge(&later.accumulators[i])
	}
	s.unscored.merge(&later.unscored)
	for grader, a := range later.quality {
		s.getQualityAccumulator(grader).merge(a)
	}
	maps.Copy(s.graders, later.graders)
	maps.Copy(s.judgeStats.roles, later.judgeStats.roles)
	for task, count := range later.judgeStats.tasks {
		s.judgeStats.tasks[task] += count
	}
	s.samples.merge(&later.samples)
	for f, e := range later.examples {
		s.examples[f] = Examples{s.examples[f].Count + e.Count, appendUpTo(maxExamples, s.examples[f].First, e.First)}
	}
}

func (s *summarizer) addTrial(t *engine.Task, trial *engine.Trial) {
	if trial.Grader != s.lastGrader {
		s.graders[trial.Grader], s.lastGrader = true, trial.Grader
	}
	for found := trial.Findings; found != 0; found &= found - 1 {
		s.addExample(finding.Kind(bits.TrailingZeros32(uint32(found))), t.ID, trial)
	}
}

func (s *summarizer) measureTasks(t *engine.Task, tasks int) {
	s.Missing += t.Missing * tasks
	for i := range s.accumulators {
		a := &s.accumulators[i]
		if a.Measure == nil {
			continue
		}
		if p, missingCount := a.Measure(a.SelectObservations(t)); p == a.last && missingCount == 0 {
			a.repeatCount += tasks // the common case of add, inlined
		} else {
			a.add(p, missingCount, tasks)
		}
	}
}

// addScores measures each grader of t. It stores the eligible and missing counts relative to s.unscored,
// so that graders without a score in t cost no time.
func (s *summarizer) addScores(t *engine.Task) {
	empty, emptyMissingCount := catalog.MeasureQuality(t, engine.GraderScores{})
	s.unscored.add(empty, emptyMissingCount, 1)
	for _, assigned := range t.Scores {
		p, missingCount := catalog.MeasureQuality(t, assigned)
		p.Eligible -= empty.Eligible
		s.getQualityAccumulator(assigned.Grader).add(p, missingCount-emptyMissingCount, 1)
	}
}

func (s *summarizer) getQualityAccumulator(grader int) *accumulator {
	a := s.quality[grader]
	if a == nil {
		a = new(s.variant.newAccumulator(catalog.DefineQuality(s.variant.Rows.Set.FormatGraderName(grader), grader)))
		s.quality[grader] = a
	}
	return a
}

func (s *summarizer) addExample(f finding.Kind, task string, trial *engine.Trial) {
	e := &s.examples[f]
	e.Count++
	if len(e.First) == maxExamples {
		return
	}
	trial.LoadIdentity()
	example := Example{Task: task, Reason: trial.FindReason(f)}
	if trial.Number >= 0 {
		example.Trial = new(trial.Number)
	}
	if s.variant.Rows.Overlap != nil {
		example.Run = trial.Run
	}
	e.First = append(e.First, example)
}

func (s *summarizer) buildSummary() *Summary {
	s.Metrics, s.Findings = map[string]*Value{}, map[string]*Examples{}
	for i := range s.accumulators {
		a := &s.accumulators[i]
		if a.ID == catalog.QualityID {
			s.Values = append(s.Values, s.computeQualityValues()...)
		} else {
			s.Values = append(s.Values, a.computeValue(s.view.Interval, s.maxTrials))
		}
	}
	s.computePercentiles()
	for _, v := range s.Values {
		s.Metrics[v.Definition.ID] = v
	}
	for id := range s.graders {
		if id != 0 {
			s.Graders = append(s.Graders, s.variant.Rows.Set.GetName(id).Key)
		}
	}
	slices.Sort(s.Graders)
	s.storeFindings()
	s.Judges = s.judgeStats.listJudges(s.variant)
	summary := s.Summary
	for _, v := range s.Values {
		summary.finalizeValue(v)
		if s.Stopped != nil && v.Definition.Measure != nil {
			v.removeEstimates()
		}
	}
	return &summary
}

// removeEstimates clears the estimate and the interval, which a biased sample cannot support.
func (v *Value) removeEstimates() {
	if !v.Measured() {
		return
	}
	if v.Definition.Aggregation != catalog.Count {
		v.Value = unavailable
	}
	v.Lower, v.Upper, v.UpperByRuns, v.project = unavailable, unavailable, 0, nil
	v.Notes = []string{"the run was stopped early, so only its counts are reported"}
}

func (s *summarizer) storeFindings() {
	// Missing evidence is not a finding if no trial has that kind of evidence.
	if s.Metrics["policy_violations"].Covered == 0 && s.examples[finding.RuleUnavailable].Count == 0 {
		s.examples[finding.RulesUnchecked] = Examples{}
	}
	if s.Metrics["cost_per_success"].Covered == 0 {
		s.examples[finding.Unpriced] = Examples{}
	}
	for f, e := range s.examples {
		if e.Count > 0 {
			s.Findings[finding.Kind(f).String()] = &e
		}
	}
}

// disambiguateLabels makes the labels of graders unique: "a@1" with no version and version 1 of "a" would
// collide. It appends @ to the label of the one whose name sorts later.
func (s *summarizer) disambiguateLabels() {
	set, taken := s.variant.Rows.Set, map[string]bool{}
	byName := func(x, y int) int {
		a, b := set.GetName(x), set.GetName(y)
		return cmp.Or(strings.Compare(a.Key, b.Key), strings.Compare(a.Qualifier, b.Qualifier))
	}
	for _, grader := range slices.SortedFunc(maps.Keys(s.quality), byName) {
		label := set.FormatGraderName(grader)
		for taken[label] {
			label += "@"
			s.quality[grader].Definition = catalog.DefineQuality(label, grader)
		}
		taken[label] = true
	}
}

func (s *summarizer) computeQualityValues() []*Value {
	var each []*Value
	overall := s.unscored.computeValue(s.view.Interval, s.maxTrials)
	s.disambiguateLabels()
	for _, a := range s.quality {
		a.add(catalog.Measurement{Eligible: overall.Eligible}, overall.MissingCount, 1)
		each = append(each, a.computeValue(s.view.Interval, s.maxTrials))
	}
	slices.SortFunc(each, func(a, b *Value) int { return textfmt.CompareNatural(a.Definition.ID, b.Definition.ID) })
	for _, v := range each {
		s.Scorers = append(s.Scorers, strings.TrimPrefix(v.Definition.ID, catalog.QualityID+":"))
	}
	switch {
	case len(each) == 1:
		*overall = *each[0]
		general, local := *s.unscored.Definition, each[0].Definition
		general.Measure, overall.Definition = local.Measure, &general
	case len(each) > 1:
		overall.addNote("scores of different graders or versions are never averaged: see task_quality:NAME for %s",
			TaskList{len(s.Scorers), s.Scorers}.FormatNames(5))
	}
	return append([]*Value{overall}, each...)
}

func (s *sampleSet) addSamples(kind int, t *engine.Task) {
	if values, all := t.Samples[kind], &s[kind]; len(values) > 0 {
		numeric.Sort(values)
		all.Values = append(all.Values, values...)
		all.Ends = append(all.Ends, len(all.Values))
	}
}

// sampleSet contains the samples of each kind.
type sampleSet [engine.SampleKindCount]estimator.Samples

func allocateSamples(tasks engine.TaskRange) (set sampleSet) {
	for kind := range set {
		set[kind] = estimator.Samples{Values: make([]float64, 0, tasks.CountRows()), Ends: make([]int, 0, len(tasks.Tasks))}
	}
	return set
}

// sliceSamples returns an empty set that appends to the part of buffers reserved for the subrange r.
func sliceSamples(buffers sampleSet, r engine.TaskRange) (set sampleSet) {
	for kind, all := range buffers {
		set[kind] = estimator.Samples{Values: all.Values[r.FirstRow:r.FirstRow], Ends: all.Ends[r.FirstTask:r.FirstTask]}
	}
	return set
}

// merge appends the samples of the next subrange, which compacts the shared buffers.
func (s *sampleSet) merge(later *sampleSet) {
	for kind := range s {
		all := &s[kind]
		for _, end := range later[kind].Ends {
			all.Ends = append(all.Ends, len(all.Values)+end)
		}
		all.Values = append(all.Values, later[kind].Values...)
	}
}

func (s *summarizer) computePercentiles() {
	var wg sync.WaitGroup
	for kind, samples := range s.samples {
		var values []*Value
		var qs []float64
		for _, v := range s.Values {
			if d := v.Definition; d.Aggregation == catalog.Percentile && d.SampleKind == engine.SampleKind(kind) && len(samples.Ends) > 0 {
				values, qs = append(values, v), append(qs, d.Quantile)
			}
		}
		if len(values) == 0 {
			continue
		}
		quantiles, method := estimator.ComputeQuantiles, "percentile, tasks weighted equally; 95% three-moment bound by task"
		if s.view.Interval == Bootstrap {
			quantiles, method = estimator.BootstrapQuantiles, "percentile, tasks weighted equally; 95% percentile bootstrap over tasks"
		}
		wg.Go(func() {
			for i, interval := range quantiles(samples, qs...) {
				values[i].setInterval(interval)
				values[i].Method, values[i].project = method, projectQuantile(samples, qs[i])
			}
		})
	}
	wg.Wait()
}

// projectQuantile returns [Value.project] for the quantile q, which is at most a threshold exactly if a
// share q of the trials is.
func projectQuantile(samples estimator.Samples, q float64) func(float64) func(int) bool {
	return func(threshold float64) func(int) bool {
		var shares histogram
		start := 0
		for _, end := range samples.Ends {
			within := sort.Search(end-start, func(i int) bool { return samples.Values[start+i] > threshold })
			shares.add(float64(within)/float64(end-start), 1, 1)
			start = end
		}
		return func(tasks int) bool {
			return excludesThreshold(stats.ComputeMean(convertToScores(scalePairs(shares.listPairs(), tasks))), q)
		}
	}
}
