package gate

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/engine"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/metric"
)

// Request contains the evidence to evaluate, the policy and the reporting options.
type Request struct {
	// Evidence must have been collected with the policy's [Policy.Options], and the tags of By.
	Evidence *metric.Set
	Policy   Policy
	// Variants, if not empty, names the only variants to report in addition to the baseline.
	Variants []string
	// Earlier is another run that contains the baseline, collected with the same options. The baseline is
	// the variant EarlierVariant, or else the one with the candidate's name, or else the only one.
	Earlier        *metric.Set
	EarlierVariant string
	Interval       metric.Method
	// By names tags to report slices of.
	By []string
	// Pool allows a verdict on separate runs of one variant and task, or on several versions of it.
	Pool bool
}

// ErrNoTrials is returned for evidence that contains no trial.
var ErrNoTrials = problem.New("the input holds no trials", "name a ledger, a run directory or a supported log")

// Describe returns the metrics and comparisons without a verdict.
func Describe(r Request) (*Result, error) {
	result, candidates, err := buildResult(&r)
	if err != nil {
		return nil, err
	}
	result.Notes = append(slices.Clip(result.Notes), listIdentityNotes(result, candidates)...)
	return result, nil
}

// Evaluate returns the result of [Describe] with a verdict for each variant except the baseline.
func Evaluate(r Request) (*Result, error) {
	_, targets, err := r.Policy.compile()
	if err != nil {
		return nil, err
	}
	if !r.Policy.HasThreshold() {
		return nil, ErrNoThreshold
	}
	result, candidates, err := buildResult(&r)
	if err != nil {
		return nil, err
	}
	for _, v := range result.Variants {
		if err := checkSingleVersion(v.Evidence().Rows); err != nil && !r.Pool {
			return nil, err
		}
	}
	for _, c := range candidates {
		c.evaluateGates(targets)
		for _, g := range c.Gates {
			g.Decision = r.Policy.applyDecision(g)
		}
		result.Verdict = SelectWorstVerdict(result.Verdict, c.Verdict)
	}
	return result, nil
}

func buildResult(r *Request) (*Result, []*candidate, error) {
	if !slices.ContainsFunc(r.Evidence.Variants, func(v *metric.Variant) bool { return v.Trials > 0 || findInvalidReason(v) != "" }) {
		return nil, nil, ErrNoTrials
	}
	selected, baselines, err := r.selectVariants()
	if err != nil {
		return nil, nil, err
	}
	result := &Result{Format: evidence.Format, Comparisons: []*metric.Comparison{}, Notes: r.Evidence.Notes, Policy: r.Policy}
	if r.Earlier != nil {
		result.Notes = slices.Concat(r.Earlier.Notes, result.Notes)
	}
	reported := map[*metric.Variant]*Variant{}
	var wg sync.WaitGroup
	for i, v := range slices.Concat(baselines, selected) {
		if v != nil && reported[v] == nil {
			out := &Variant{IsBaseline: i < len(baselines)}
			reported[v], result.Variants = out, append(result.Variants, out)
			wg.Go(func() { r.summarizeVariant(v, out) })
		}
	}
	wg.Wait()
	for _, tag := range r.By {
		if !slices.ContainsFunc(result.Variants, func(v *Variant) bool { return v.hasTag(tag) }) {
			result.Notes = append(slices.Clip(result.Notes), fmt.Sprintf("no trial has the tag %q", tag))
		}
	}
	var candidates []*candidate
	for i, v := range selected {
		c := &candidate{Variant: reported[v], policy: &r.Policy}
		c.overall = &scope{Summary: c.Summary, brokenTaskLimit: r.Policy.getBrokenTaskLimit(metric.Slice{})}
		if baselines[i] != nil {
			c.baseline = reported[baselines[i]]
			c.overall.baseline = c.baseline.Summary
			c.baselineRelation = engine.FindRelation(v.Rows, baselines[i].Rows)
			if c.Stopped == nil && c.baseline.Stopped == nil {
				result.Comparisons = append(result.Comparisons, c.overall.getComparison())
				result.recordBrokenTasks(c.Variant, c.overall.getComparison())
			}
		}
		candidates = append(candidates, c)
	}
	return result, candidates, nil
}

func (r *Request) summarizeVariant(v *metric.Variant, out *Variant) {
	view := metric.View{K: r.Policy.K, Interval: r.Interval}
	out.Summary, out.NotMeasured = v.Summarize(view), []string{}
	for _, tag := range r.By {
		out.Slices = append(out.Slices, v.SummarizeSlices(tag, view)...)
	}
	for _, id := range slices.Concat(catalog.HeadlineIDs, catalog.SignalIDs) {
		measured := slices.ContainsFunc(out.SelectValues(id), func(v *metric.Value) bool { return v.Denominator.IsFinite() })
		// Claims count as measured even if all of them are not_done.
		measured = measured || id == "false_success" && out.Metrics["unverified_completions"].Covered > 0
		if !measured && !slices.Contains(out.NotMeasured, id) {
			out.NotMeasured = append(out.NotMeasured, id)
		}
	}
	out.NotMeasured = append(out.NotMeasured, listUnmeasuredIsolation(v)...)
}

// selectVariants returns the candidates, and for each its baseline or nil.
func (r *Request) selectVariants() (candidates, baselines []*metric.Variant, err error) {
	candidates = r.Evidence.Variants
	if len(r.Variants) > 0 {
		candidates = nil
		for _, name := range r.Variants {
			v, err := r.Evidence.FindVariant(name)
			if err != nil {
				return nil, nil, err
			}
			if !slices.Contains(candidates, v) {
				candidates = append(candidates, v)
			}
		}
	}
	// If the input does not contain the policy's baseline, only the gates that need one block.
	own, _ := r.Evidence.FindVariant(r.Policy.Baseline)
	if others := slices.DeleteFunc(slices.Clone(candidates), func(v *metric.Variant) bool { return v == own }); len(others) > 0 {
		candidates = others
	} else {
		own = nil // the baseline is the only variant, so it receives a verdict
	}
	for _, v := range candidates {
		baseline := own
		if r.Earlier != nil {
			baseline, err = r.findEarlierVariant(v.Name)
			if err != nil {
				return nil, nil, err
			}
		}
		baselines = append(baselines, baseline)
	}
	return candidates, baselines, nil
}

func (r *Request) findEarlierVariant(candidate string) (*metric.Variant, error) {
	all := r.Earlier.Variants
	if len(all) == 0 {
		return nil, problem.New("the baseline holds no trials", ErrNoTrials.Remedy)
	}
	v, err := r.Earlier.FindVariant(cmp.Or(r.EarlierVariant, candidate))
	if err == nil || r.EarlierVariant != "" {
		return v, err
	}
	if len(all) == 1 {
		return all[0], nil
	}
	if v, err := r.Earlier.FindVariant(r.Policy.Baseline); err == nil {
		return v, nil
	}
	return nil, problem.New(fmt.Sprintf("the baseline has %d variants, and none is called %q", len(all), candidate),
		fmt.Sprintf("name one after its path, as in PATH#%s", all[0].Name))
}

// checkSingleVersion returns an error if the variant merges agent versions, or separate runs of a task.
func checkSingleVersion(v *engine.Variant) error {
	if v.VersionConflict != nil {
		return problem.New(formatVersionConflict(v), "gate the runs of one version, or pass --pool to count them as one agent")
	}
	if overlap := v.Overlap; overlap != nil {
		return problem.New(
			fmt.Sprintf("variant %q has task %q in two runs (%s and %s)", v.Name, overlap.Task, overlap.Runs[0], overlap.Runs[1]),
			"gate one run, so that older results cannot carry newer ones, or pass --pool if they are repeats of one version")
	}
	return nil
}

func formatVersionConflict(v *engine.Variant) string {
	c := v.VersionConflict
	return fmt.Sprintf("variant %q merges two agents: its %s is %q at %s and %q at %s", v.Name, c.Field,
		problem.TruncateText(c.Values[0], 80), c.Origins[0], problem.TruncateText(c.Values[1], 80), c.Origins[1])
}

// explainOwnBaseline returns why the baseline is indistinguishable from the candidate, and the remedy.
// Both are empty if the two are distinct.
func (c *candidate) explainOwnBaseline() (reason, remedy string) {
	switch c.baselineRelation {
	case engine.SameTrials:
		return "the baseline holds these very trials", "Name an earlier run with --baseline."
	case engine.Indistinguishable:
		return "the baseline has exactly the candidate's content, and nothing identifies it as another run",
			`Name an earlier run with --baseline. If these are two runs, give each its own id: "run": "run-1" in its records, or a run column with that value.`
	default:
		return "", ""
	}
}

// rejectOwnBaseline makes a gate that uses the baseline inconclusive if the baseline is the
// candidate's own content, and reports whether it is. A failure is kept.
func (c *candidate) rejectOwnBaseline(g *Gate) bool {
	reason, remedy := c.explainOwnBaseline()
	if reason != "" && g.Result != Fail {
		g.markInconclusive(remedy, "%s", reason)
	}
	return reason != ""
}

func listIdentityNotes(result *Result, candidates []*candidate) (notes []string) {
	for _, v := range result.Variants {
		if v.Evidence().Rows.VersionConflict != nil {
			notes = append(notes, formatVersionConflict(v.Evidence().Rows))
		}
	}
	for _, c := range candidates {
		if reason, _ := c.explainOwnBaseline(); reason != "" {
			notes = append(notes, fmt.Sprintf("variant %q: %s", c.Name, reason))
		}
	}
	return notes
}
