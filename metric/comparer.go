package metric

import (
	"slices"
	"sync"

	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/engine"
	"github.com/evigate/evigate/internal/finding"
	"github.com/evigate/evigate/internal/stats/estimator"
	"github.com/evigate/evigate/internal/stats/significance"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/stats"
)

// comparer builds a comparison from tasks, or by merging the comparers of task ranges.
type comparer struct {
	Comparison
	sides         [2]*Summary // baseline, candidate
	allMetrics    []*pairedMetric
	measured      []*pairedMetric                  // those that both sides have evidence for, except percentiles
	byMetric      catalog.PerMetric[*pairedMetric] // the measured ones, by the candidate's metric
	samples       [2]sampleSet                     // of the tasks that have them on both sides
	sampleBuffers [2]sampleSet
	reusesSamples bool // samples are those of the summaries

	pending          []*pairedMetric // those that need the trials of the current task
	trialAggregators [2]*engine.Aggregator
}

func newComparer(baseline, candidate *Summary) *comparer {
	c := &comparer{sides: [2]*Summary{baseline, candidate}, Comparison: Comparison{
		Baseline: baseline.Name, Candidate: candidate.Name, Slice: candidate.Slice, K: min(baseline.K, candidate.K),
		Broke: TaskChanges{First: []TaskChange{}}, Fixed: TaskChanges{First: []TaskChange{}},
	}}
	for _, v := range candidate.Values {
		b := baseline.Metrics[v.Definition.ID]
		if b == nil || v.Definition.Measure == nil {
			continue
		}
		p := &pairedMetric{sides: [2]accumulator{baseline.variant.newAccumulator(b.Definition), candidate.variant.newAccumulator(v.Definition)}}
		c.allMetrics = append(c.allMetrics, p)
		sameGrader := v.Definition.ID != catalog.QualityID || slices.Equal(baseline.Scorers, candidate.Scorers)
		if b.Denominator.IsFinite() && v.Denominator.IsFinite() && sameGrader && v.Definition.Aggregation != catalog.Percentile {
			p.input = newTestInput(b, v, c.K)
			c.measured = append(c.measured, p)
			c.byMetric.Add(v.Definition, p)
		}
	}
	return c
}

// allocateBuffers allocates the buffers that grow with the number of tasks. Each task range fills its own
// part of them.
func (c *comparer) allocateBuffers() {
	c.reusesSamples = haveAlignedSamples(c.sides[0], c.sides[1])
	for side, s := range c.sides {
		c.samples[side] = s.samples
		if !c.reusesSamples {
			c.sampleBuffers[side] = allocateSamples(s.tasks)
			c.samples[side] = c.sampleBuffers[side]
		}
		for _, p := range c.measured {
			if p.isAmount() {
				p.totalBuffers[side] = make([]estimator.Pair, 0, len(s.tasks.Tasks))
				p.totals[side] = p.totalBuffers[side]
			}
		}
	}
}

// haveAlignedSamples reports whether a and b have the same tasks, and each kind of sample in all or in
// none of them. Their samples are then already paired by task.
func haveAlignedSamples(a, b *Summary) bool {
	for kind := range a.samples {
		if count := len(a.samples[kind].Ends); count != len(b.samples[kind].Ends) || count != 0 && count != a.Tasks {
			return false
		}
	}
	return slices.EqualFunc(a.tasks.Tasks, b.tasks.Tasks, func(x, y engine.TaskRows) bool { return x.ID == y.ID })
}

func (c *comparer) compareRange(parts [2]engine.TaskRange) *comparer {
	local := newComparer(c.sides[0], c.sides[1])
	local.reusesSamples = c.reusesSamples
	for side, part := range parts {
		if !c.reusesSamples {
			local.samples[side] = sliceSamples(c.sampleBuffers[side], part)
		}
		for i, p := range c.measured {
			if p.isAmount() {
				local.measured[i].totals[side] = p.totalBuffers[side][part.FirstTask:part.FirstTask]
			}
		}
	}
	local.addTasks(parts)
	return local
}

func (c *comparer) addTasks(parts [2]engine.TaskRange) {
	tasks := [2][]engine.TaskRows{parts[0].Tasks, parts[1].Tasks}
	var aggregators [2]*engine.Aggregator
	for side, s := range c.sides {
		rules := s.view.getCountingRules()
		rules.K = c.K
		aggregators[side] = parts[side].NewAggregator(rules)
		c.trialAggregators[side] = parts[side].NewAggregator(rules)
	}
	next := func(side int) (task engine.TaskRows) {
		task, tasks[side] = tasks[side][0], tasks[side][1:]
		return task
	}
	for len(tasks[0]) > 0 || len(tasks[1]) > 0 {
		switch before, after := tasks[0], tasks[1]; {
		case len(before) > 0 && len(after) > 0 && before[0].ID == after[0].ID:
			rows := [2]engine.TaskRows{next(0), next(1)}
			c.addSharedTask(aggregators[0].AggregateTask(rows[0]), aggregators[1].AggregateTask(rows[1]), rows)
		case len(after) == 0 || len(before) > 0 && textfmt.CompareNatural(before[0].ID, after[0].ID) < 0:
			c.Dropped.addTask(aggregators[0].SkipTask(next(0)), maxListed)
		default:
			c.Added.addTask(aggregators[1].SkipTask(next(1)), maxListed)
		}
	}
}

func (c *comparer) addSharedTask(before, after *engine.Task, rows [2]engine.TaskRows) {
	c.SharedTasks++
	c.byMetric.VisitApplicable(after, func(p *pairedMetric) {
		if needsTrials := p.addTask(before, after); needsTrials {
			c.pending = append(c.pending, p)
		}
	})
	if len(c.pending) > 0 {
		c.addTrials(rows, after)
	}
	for kind := range before.Samples {
		if !c.reusesSamples && len(before.Samples[kind]) > 0 && len(after.Samples[kind]) > 0 {
			c.samples[0].addSamples(kind, before)
			c.samples[1].addSamples(kind, after)
		}
	}
	if before.CountScored() == 0 || after.CountScored() == 0 {
		return
	}
	change := TaskChange{before.ID, before.CountPassed(), before.CountScored(), after.CountPassed(), after.CountScored(), ""}
	changes, worse, side := &c.Broke, after, 1
	if size := change.computeRateChange(); size == 0 {
		return
	} else if size > 0 {
		changes, worse, side = &c.Fixed, before, 0
	}
	changes.Count++
	changes.insertChange(change, func() string { return c.sides[side].variant.Rows.Set.FindReason(worse.FirstFailed, finding.Failed) })
}

// merge adds the result of compareRange for the next task range.
func (c *comparer) merge(later *comparer) {
	c.SharedTasks += later.SharedTasks
	c.Added.merge(later.Added, maxListed)
	c.Dropped.merge(later.Dropped, maxListed)
	c.Broke.merge(later.Broke)
	c.Fixed.merge(later.Fixed)
	for i, p := range c.measured {
		p.merge(later.measured[i])
	}
	for side := range c.samples {
		c.samples[side].merge(&later.samples[side])
	}
}

// computeDifferences returns the difference of every metric. Percentiles of one sample kind share their
// resamples.
func (c *comparer) computeDifferences() []*Difference {
	all := make([]*Difference, len(c.allMetrics))
	var percentiles [engine.SampleKindCount][]*Difference
	var wg sync.WaitGroup
	for i, p := range c.allMetrics {
		def := p.sides[1].Definition
		all[i] = &Difference{
			Baseline: unavailable, Candidate: unavailable, Difference: unavailable, Lower: unavailable, Upper: unavailable,
			Detectable: unavailable, PDrop: unavailable, PRise: unavailable,
			Definition: def, Unit: def.Unit, Method: "no task has a value on both sides",
		}
		if def.Aggregation == catalog.Percentile {
			percentiles[def.SampleKind] = append(percentiles[def.SampleKind], all[i])
		} else if p.tasks > 0 {
			wg.Go(func() {
				p.computeDifference(all[i])
				all[i].runTests(&p.input, c.sides[1].variant.Rows.Set)
			})
		}
	}
	for kind := range percentiles {
		if samples := ([2]estimator.Samples{c.samples[0][kind], c.samples[1][kind]}); len(samples[0].Ends) > 0 {
			wg.Go(func() { computePercentileDifferences(percentiles[kind], samples) })
		}
	}
	wg.Wait()
	return all
}

// pairedMetric accumulates one metric over the tasks that have it on both sides.
type pairedMetric struct {
	sides [2]accumulator // baseline, candidate
	tasks int
	input testInput

	shares       [2]float64 // sums of the per-task values
	steps        float64    // sum of the smallest changes that the tasks can show
	changes      histogram
	totals       [2][]estimator.Pair // replaces the three fields above for an amount
	totalBuffers [2][]estimator.Pair
}

func (p *pairedMetric) isAmount() bool {
	return p.sides[1].Aggregation == catalog.TotalPerUnit || p.sides[1].Unbounded
}

// addTask adds a shared task. It returns true if the regression tests need the task's trials too.
func (p *pairedMetric) addTask(before, after *engine.Task) (needsTrials bool) {
	b, a := p.sides[0].MeasureTask(before), p.sides[1].MeasureTask(after)
	if perUnit := p.sides[1].Aggregation == catalog.TotalPerUnit; perUnit && min(b.Covered, a.Covered) == 0 || !perUnit && (b.X == 0 || a.X == 0) {
		return false
	}
	p.tasks++
	needsTrials = p.addTestInput(before, after, b, a)
	if p.isAmount() {
		p.totals[0] = append(p.totals[0], estimator.Pair{Y: b.Y, X: b.X, Count: 1})
		p.totals[1] = append(p.totals[1], estimator.Pair{Y: a.Y, X: a.X, Count: 1})
		return needsTrials
	}
	previous, current := b.Y/b.X, a.Y/a.X
	p.shares[0] += previous
	p.shares[1] += current
	p.steps += 1 / max(a.X, 1)
	p.changes.add(current-previous, 1, 1)
	return needsTrials
}

func (p *pairedMetric) merge(later *pairedMetric) {
	p.tasks, p.steps = p.tasks+later.tasks, p.steps+later.steps
	p.changes.merge(&later.changes)
	p.input.merge(&later.input)
	for side := range p.sides {
		p.shares[side] += later.shares[side]
		p.totals[side] = append(p.totals[side], later.totals[side]...)
	}
}

func (p *pairedMetric) computeDifference(d *Difference) {
	if p.isAmount() {
		d.Baseline, d.Candidate = computeRatio(p.totals[0]), computeRatio(p.totals[1])
		d.setBootstrapInterval(estimator.ComputeRatioDifference(p.totals[0], p.totals[1]), p.tasks)
		return
	}
	d.changes, d.Method = p.changes.listPairs(), "mean of per-task differences; 95% paired bound"
	i, tasks := stats.ComputePairedMean(convertToScores(d.changes)), float64(p.tasks)
	d.setInterval(i, p.tasks)
	d.Baseline, d.Candidate = stats.Number(p.shares[0]/tasks), stats.Number(p.shares[1]/tasks)
	d.Detectable = computeDetectableChange(p.tasks, computeVariance(d.changes, i.Estimate, p.tasks), p.steps/tasks)
	if d.Definition.Aggregation == catalog.Count {
		d.Unit = textfmt.Rate
	}
}

func computePercentileDifferences(differences []*Difference, samples [2]estimator.Samples) {
	var qs []float64
	for _, d := range differences {
		qs = append(qs, d.Definition.Quantile)
	}
	before, changes := estimator.ComputeQuantileDifferences(samples[0], samples[1], qs...)
	pValues := significance.ComputeQuantilePValues(samples[0], samples[1], qs...)
	for i, d := range differences {
		d.Baseline, d.Candidate = stats.Number(before[i]), stats.Number(before[i]+changes[i].Estimate)
		d.setBootstrapInterval(changes[i], len(samples[0].Ends))
		d.addQuantileResult(pValues[i])
	}
}

func (d *Difference) setInterval(i stats.Interval, tasks int) {
	d.Difference, d.Lower, d.Upper = stats.Number(i.Estimate), stats.Number(i.Lower), stats.Number(i.Upper)
	d.Tasks = tasks
}

func (d *Difference) setBootstrapInterval(i stats.Interval, tasks int) {
	const z95, z80 = 1.960, 0.842 // standard normal quantiles: two-sided 95%, and 80% power
	d.setInterval(i, tasks)
	d.Method, d.Detectable = "seeded bootstrap over paired tasks", stats.Number((i.Upper-i.Lower)/2*(z95+z80)/z95)
}

// computeDetectableChange returns the minimum detectable change for tasks tasks, or NaN. A task's rate
// changes in multiples of step, so a change adds variance even if the two sides now agree.
func computeDetectableChange(tasks int, variance, step float64) stats.Number {
	change := stats.ComputeDetectableEffect(tasks, variance)
	for range 8 {
		change = max(change, stats.ComputeDetectableEffect(tasks, max(variance, change*(step-change))))
	}
	if tasks < estimator.MinPairedTasks || change > 1 {
		return unavailable
	}
	return stats.Number(change)
}

func computeRatio(pairs []estimator.Pair) stats.Number {
	var y, x float64
	for _, p := range pairs {
		y, x = y+p.Y, x+p.X
	}
	if x == 0 {
		return unavailable
	}
	return stats.Number(y / x)
}

func computeVariance(changes []estimator.Pair, mean float64, tasks int) float64 {
	sum := 0.0
	for _, c := range changes {
		sum += float64(c.Count) * (c.Y - mean) * (c.Y - mean)
	}
	return sum / float64(tasks)
}
