package calc

import (
	"cmp"
	"fmt"
	"math"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/suite/price"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/stats"
)

// Workload is the token usage of a task in which every step resends the conversation.
type Workload struct {
	Steps int
	// Context is the input tokens of the first step, and Growth the increase per step.
	Context, Growth, Output int
	// CachedFraction is the fraction of input tokens that are read from a cache.
	CachedFraction float64
	// Success is the success rate, or nil.
	Success *float64
}

// EstimateCost prices each step of one trial separately, because a price may depend on the request size.
func EstimateCost(w Workload, prices *price.Table, model string) (*Result, error) {
	err := cmp.Or(checkRange("--steps", w.Steps, 1, maxRepeat), checkRange("--context", w.Context, 0, maxCount),
		checkRange("--growth", w.Growth, 0, maxCount), checkRange("--output", w.Output, 0, maxCount))
	if err != nil {
		return nil, err
	}
	var input, cached, usd, uncached float64
	for step := range w.Steps {
		size := w.Context + step*w.Growth
		usage := evidence.Usage{Model: model, Input: &size, Output: &w.Output}
		uncachedCost := prices.EstimateCost(usage)
		usage.Cached = int(math.Round(w.CachedFraction * float64(size)))
		cost := prices.EstimateCost(usage)
		if cost == nil || uncachedCost == nil {
			return nil, problem.New(fmt.Sprintf("the price table has no price for the model %q", model), "write its name exactly as the price table does, or specify --input-price and --output-price")
		}
		input, cached, usd, uncached = input+float64(size), cached+float64(usage.Cached), usd+cost.USD, uncached+uncachedCost.USD
	}
	result := &Result{Title: fmt.Sprintf("A task of %s, from %s to %s input tokens a step", textfmt.Pluralize(w.Steps, "step"),
		formatNumber(float64(w.Context)), formatNumber(float64(w.Context+(w.Steps-1)*w.Growth)))}
	result.addQuantity("input_tokens", "Input tokens", input, textfmt.Plain, formatNumber(cached)+" from the cache")
	result.addQuantity("cached_tokens", "", cached, textfmt.Plain, "")
	result.addQuantity("output_tokens", "Output tokens", float64(w.Steps*w.Output), textfmt.Plain, "")
	result.addQuantity("cost_per_trial", "Cost per trial", usd, textfmt.USD, "")
	if cached > 0 {
		result.addQuantity("cost_without_cache", "Without the cache", uncached, textfmt.USD, "")
	}
	if w.Success != nil {
		result.addPerSuccess(usd, *w.Success, "if "+formatPercent(*w.Success)+" of trials succeed")
	}
	if w.Growth > 0 {
		result.addNote("Input grows with the square of the steps. Writes to a cache are priced as ordinary input.")
	}
	return result, nil
}

// ComputeUnitCosts divides what a run cost by its successes and, unless trials is 0, by its trials.
func ComputeUnitCosts(usd float64, passes, trials int) (*Result, error) {
	if err := cmp.Or(checkRange("--trials", trials, 0, maxCount), checkRange("--passes", passes, 0, cmp.Or(trials, maxCount))); err != nil {
		return nil, err
	}
	result := &Result{Title: fmt.Sprintf("%s spent, and %s passed", textfmt.USD.Format(stats.Number(usd)), textfmt.Pluralize(passes, "trial"))}
	if trials > 0 {
		result.addQuantity("cost_per_trial", "Cost per trial", usd/float64(trials), textfmt.USD, "over "+textfmt.Pluralize(trials, "trial"))
	}
	result.addPerSuccess(usd, float64(passes), "failed trials are paid for too")
	return result, nil
}

func (result *Result) addPerSuccess(usd, successes float64, remark string) {
	value := usd / successes
	if successes == 0 {
		value, remark = math.NaN(), "nothing succeeded"
	}
	result.addQuantity("cost_per_success", "Cost per success", value, textfmt.USD, remark)
}
