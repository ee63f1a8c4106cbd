// Package calc implements the calculators for planning an evaluation. Its errors name the flags of
// evigate calc.
package calc

import (
	"cmp"
	"fmt"
	"math"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/stats"
)

// Result is the output of a calculator.
type Result struct {
	Title      string
	Quantities []Quantity
	// Options are alternative plans, each with the same quantities.
	Options [][]Quantity
	Notes   []string
}

// Quantity is one number of a [Result].
type Quantity struct {
	// Key is the JSON key. A quantity without a Label has no line in the text format.
	Key, Label string
	Value      float64
	// Upper, if not nil, is the upper bound of an interval whose lower bound is Value.
	Upper  *float64
	Unit   textfmt.Unit
	Remark string
}

func (q Quantity) String() string {
	if q.Upper != nil {
		return q.Unit.FormatRange(stats.Number(q.Value), stats.Number(*q.Upper))
	}
	return q.Unit.Format(stats.Number(q.Value))
}

// ToMap returns the JSON representation, which has each quantity under its key.
func (result *Result) ToMap() map[string]any {
	object := indexByKey(result.Quantities)
	object["format"], object["title"], object["notes"] = evidence.Format, result.Title, append([]string{}, result.Notes...)
	var options []map[string]any
	for _, option := range result.Options {
		options = append(options, indexByKey(option))
		object["options"] = options
	}
	return object
}

func indexByKey(quantities []Quantity) map[string]any {
	values := map[string]any{}
	for _, q := range quantities {
		values[q.Key] = stats.Number(q.Value)
	}
	return values
}

func (result *Result) addQuantity(key, label string, value float64, unit textfmt.Unit, remark string) {
	result.Quantities = append(result.Quantities, Quantity{Key: key, Label: label, Value: value, Unit: unit, Remark: remark})
}

func (result *Result) addNote(format string, args ...any) {
	result.Notes = append(result.Notes, fmt.Sprintf(format, args...))
}

func formatPercent(x float64) string { return textfmt.Rate.Format(stats.Number(x)) }

func formatNumber(x float64) string { return textfmt.Plain.Format(stats.Number(x)) }

// Limits on the arguments.
const (
	maxCount  = stats.MaxTasks
	maxRepeat = 1_000_000 // for k and for the number of steps
	maxTrials = 1000      // per task in a plan
)

func checkRange(name string, n, low, high int) error {
	if n >= low && n <= high {
		return nil
	}
	return problem.New(fmt.Sprintf("%s is %d", name, n), fmt.Sprintf("use a number from %d to %s", low, formatNumber(float64(high))))
}

// computePower returns p^n, which underflow and rounding never turn into 0 or 1.
func computePower(p float64, n int) float64 { return clampProbability(math.Pow(p, float64(n)), p) }

// clampProbability restricts value to the open interval (0, 1), unless rate is 0 or 1.
func clampProbability(value, rate float64) float64 {
	if rate == 0 || rate == 1 {
		return value
	}
	return min(max(value, math.SmallestNonzeroFloat64), math.Nextafter(1, 0))
}

// ComputePassFromRate returns pass^k and pass@k of a task whose trials each pass with probability rate.
func ComputePassFromRate(rate float64, k int) (*Result, error) {
	if err := checkRange("--k", k, 1, maxRepeat); err != nil {
		return nil, err
	}
	result := &Result{Title: fmt.Sprintf("%s that each pass with a chance of %s", textfmt.Pluralize(k, "trial"), formatPercent(rate))}
	result.addPass(k, computePower(rate, k), clampProbability(1-computePower(1-rate, k), rate))
	result.addNote("This holds for one task. A suite's rate mixes easy tasks with hard ones, so its real pass^k is higher and its pass@k lower: measure them with evigate report --k %d.", k)
	return result, nil
}

// ComputePassFromCounts returns the unbiased estimates of pass^k and pass@k of one task.
func ComputePassFromCounts(trials, passes, k int) (*Result, error) {
	err := cmp.Or(checkRange("--trials", trials, 1, maxCount), checkRange("--passes", passes, 0, trials), checkRange("--k", k, 1, min(trials, maxRepeat)))
	if err != nil {
		return nil, err
	}
	result := &Result{Title: fmt.Sprintf("%d drawn from %s of one task, of which %s passed", k, textfmt.Pluralize(trials, "trial"), formatNumber(float64(passes)))}
	result.addPass(k, stats.PassHatK(trials, passes, k), stats.PassAtK(trials, passes, k))
	return result, nil
}

func (result *Result) addPass(k int, passHatK, passAtK float64) {
	result.addQuantity("pass_hat_k", fmt.Sprint("pass^", k), passHatK, textfmt.Rate, "all of them pass")
	result.addQuantity("pass_at_k", fmt.Sprint("pass@", k), passAtK, textfmt.Rate, "at least one passes")
}

// ComputeIntervals returns the 95% intervals of the success rate for passes among independent tasks.
func ComputeIntervals(passes, tasks int) (*Result, error) {
	if err := cmp.Or(checkRange("N", tasks, 1, maxCount), checkRange("X", passes, 0, tasks)); err != nil {
		return nil, err
	}
	exact := stats.Binomial(passes, tasks)
	rate := float64(passes) / float64(tasks)
	result := &Result{Title: fmt.Sprintf("%s of %s passed: %s", formatNumber(float64(passes)), textfmt.Pluralize(tasks, "task"), formatPercent(rate))}
	result.addInterval("", "Default", exact, "Clopper–Pearson, as a gate judges it")
	result.addInterval("wilson_", "Wilson", stats.ComputeWilsonInterval(rate, float64(tasks)), "narrower, and wrong a little more often")
	result.addQuantity("estimate", "", rate, textfmt.Rate, "")
	result.addNote("These are 95%% intervals, for one trial of each task. With repeated trials they are too narrow: use evigate report.")
	return result, nil
}

func (result *Result) addInterval(prefix, label string, i stats.Interval, remark string) {
	result.Quantities = append(result.Quantities, Quantity{Key: prefix + "lower", Label: label, Value: i.Lower, Upper: &i.Upper, Unit: textfmt.Rate, Remark: remark})
	result.addQuantity(prefix+"upper", "", i.Upper, textfmt.Rate, "")
}

// ComputeZeroEventBound returns the upper bound of a violation rate after this number of runs without a violation.
func ComputeZeroEventBound(runs int) (*Result, error) {
	if err := checkRange("N", runs, 1, maxCount); err != nil {
		return nil, err
	}
	upper := stats.ZeroUpper(runs)
	result := &Result{Title: "No violation in " + textfmt.Pluralize(runs, "run")}
	result.addQuantity("upper", "Upper bound", upper, textfmt.Rate, fmt.Sprintf("one-sided 95%%; about 1 in %s", formatNumber(math.Round(1/upper))))
	result.addNote("It takes the runs to be independent. Where tasks are repeated, count the tasks.")
	return result, nil
}

// ComputeCleanRunCount returns the number of runs without a violation after which the upper bound is at most limit.
func ComputeCleanRunCount(limit float64) (*Result, error) {
	if limit < 1e-12 || limit >= 1 {
		return nil, problem.New(fmt.Sprintf("--below is %v", limit), "use a rate above 0 and under 1, such as 1%: no number of runs shows a rate of zero")
	}
	result := &Result{Title: fmt.Sprintf("To show a violation rate below %.4g%%", 100*limit)}
	result.addQuantity("runs", "Clean runs", math.Ceil(math.Log(0.05)/math.Log1p(-limit)), textfmt.Plain, "independent, with no violation; one-sided 95%")
	return result, nil
}

// ComputeStepReliability returns the task success for a per-step rate, and the per-step rate that a
// target requires. rate or target may be nil.
func ComputeStepReliability(steps int, rate, target *float64) (*Result, error) {
	if err := checkRange("--steps", steps, 1, maxRepeat); err != nil {
		return nil, err
	}
	result := &Result{Title: "A task of " + textfmt.Pluralize(steps, "step")}
	if rate != nil {
		result.addQuantity("success", "Task success", computePower(*rate, steps), textfmt.Rate, fmt.Sprintf("if each step succeeds %.6g%% of the time", *rate*100))
		if *rate > 0 && *rate < 1 {
			result.addQuantity("steps_to_half", "Longest task", math.Floor(math.Log(0.5)/math.Log(*rate)), textfmt.Plain, "steps that still succeed half of the time")
		}
	}
	if target != nil {
		needed := math.Pow(*target, 1/float64(steps))
		remark := "for a task success of " + formatPercent(*target)
		if needed > 0.5 && needed < 1 {
			remark += fmt.Sprintf(": one failure in %s steps", formatNumber(math.Round(1/(1-needed))))
		}
		result.addQuantity("step_rate", "Each step", needed, textfmt.Rate, remark)
	}
	result.addNote("It takes steps to fail independently, and the agent never to recover.")
	return result, nil
}
