package explore

import (
	"slices"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/metric"
)

// maxCurvePoints limits the number of evenly spaced values of k on a curve.
const maxCurvePoints = 10

// CurvePoint is pass^k and pass@k at one k.
type CurvePoint struct {
	K               int
	PassHat, PassAt *metric.Value
}

// ComputeCurve returns pass^k and pass@k from k = 1 to the most common number of trials per task. It returns nil
// for a run that was stopped early.
func (x *Index) ComputeCurve() []CurvePoint {
	s := x.summary
	if s.Stopped != nil {
		return nil
	}
	tasks, maxTrials := map[[2]int]int{}, 0 // by the numbers of scored and verified trials
	for _, t := range x.Tasks {
		tasks[[2]int{t.Scored, t.Passed}]++
		maxTrials = max(maxTrials, t.End-t.Start)
	}
	last := min(max(s.K, x.tasks.Variant.DefaultK), maxTrials)
	ks := []int{1, min(s.K, last)}
	for i := 1; i <= maxCurvePoints; i++ {
		ks = append(ks, (i*last+maxCurvePoints-1)/maxCurvePoints)
	}
	slices.Sort(ks)
	var curve []CurvePoint
	for _, k := range slices.Compact(ks) {
		point := CurvePoint{k, s.EstimateAtK("pass_hat_k", k, tasks, maxTrials), s.EstimateAtK("pass_at_k", k, tasks, maxTrials)}
		if point.PassHat.Measured() {
			curve = append(curve, point)
		}
	}
	return curve
}

// ComputeHistogram counts the samples of the metric percentile in bins of equal width, starting at 0. The last
// bin includes all larger samples.
func (x *Index) ComputeHistogram(percentile *catalog.Definition, width float64, bins int) []int {
	counts := make([]int, bins)
	for i := range x.Entries {
		if sample := x.Entries[i].getSample(percentile.SampleKind); sample.IsFinite() {
			counts[int(min(float64(sample)/width, float64(bins-1)))]++
		}
	}
	return counts
}

// SumTokens returns the total input and output tokens of usage. Each is nil unless every entry has it.
func SumTokens(usage []evidence.Usage) (input, output *int) {
	sum := func(getTokens func(evidence.Usage) *int) *int {
		total := 0
		for _, u := range usage {
			if getTokens(u) == nil {
				return nil
			}
			total += *getTokens(u)
		}
		return &total
	}
	if len(usage) == 0 {
		return nil, nil
	}
	return sum(func(u evidence.Usage) *int { return u.Input }), sum(func(u evidence.Usage) *int { return u.Output })
}
