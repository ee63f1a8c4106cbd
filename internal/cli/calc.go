package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/evigate/evigate/internal/app/analysis"
	"github.com/evigate/evigate/internal/calc"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/report"
	"github.com/evigate/evigate/internal/report/text"
	"github.com/evigate/evigate/internal/suite/price"
)

func newCalcCommand() *cobra.Command {
	cmd := newGroupCommand(&cobra.Command{
		Use: "calc", GroupID: groupInspect,
		Short: "Calculate pass^k, intervals, sample sizes and costs",
		Long:  "Answer planning questions from numbers that you type. A rate is a fraction or a percentage: 0.9 or 90%.",
		Example: `  evigate calc pass --rate 0.9 --k 10
  evigate calc interval 45 50
  evigate calc tasks --threshold 0.8 --rate 0.9`,
	})
	cmd.AddCommand(newCalcPassCommand(), newCalcIntervalCommand(), newCalcZeroCommand(), newCalcTasksCommand(), newCalcStepsCommand(), newCalcCostCommand())
	return cmd
}

// newCalculatorCommand adds --format to cmd, and makes it print the result of calculate.
func newCalculatorCommand(cmd *cobra.Command, calculate func(args []string) (*calc.Result, error)) *cobra.Command {
	format := addFormatFlag(cmd, "text", "json")
	if cmd.Args == nil {
		cmd.Args = rejectArgs
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		result, err := calculate(args)
		if err != nil {
			return err
		}
		if format.name == "json" {
			return report.WriteJSON(cmd.OutOrStdout(), result.ToMap())
		}
		return text.WriteCalculation(cmd.OutOrStdout(), result, detectTerminal(cmd.OutOrStdout()))
	}
	return cmd
}

// hasAllFlags reports whether every flag in names is set.
func hasAllFlags(cmd *cobra.Command, names ...string) bool {
	return !slices.ContainsFunc(names, func(name string) bool { return !cmd.Flags().Changed(name) })
}

func newCalcPassCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "pass", Aliases: []string{"pass-k", "passk"},
		Short:   "pass^k and pass@k, from a rate or from trials and passes",
		Example: "  evigate calc pass --rate 0.9 --k 10\n  evigate calc pass --trials 10 --passes 7 --k 3",
	}
	var rate *float64
	flags := cmd.Flags()
	flags.Var(numberValue{&rate, true}, "rate", "the chance that one trial passes")
	k, trials, passes := flags.Int("k", 0, "the `N` of pass^k and pass@k"), flags.Int("trials", 0, "`N` trials of one task"), flags.Int("passes", 0, "`N` of them that passed")
	return newCalculatorCommand(cmd, func([]string) (*calc.Result, error) {
		switch {
		case hasAllFlags(cmd, "k", "rate") && !hasAllFlags(cmd, "trials") && !hasAllFlags(cmd, "passes"):
			return calc.ComputePassFromRate(*rate, *k)
		case hasAllFlags(cmd, "k", "trials", "passes") && rate == nil:
			return calc.ComputePassFromCounts(*trials, *passes, *k)
		}
		return nil, newUsageError(cmd, "specify --k, and either --rate or both --trials and --passes")
	})
}

// parseIntegers parses expectedCount integers that are separated by spaces or a slash.
func parseIntegers(cmd *cobra.Command, args []string, expectedCount int) ([]int, error) {
	var numbers []int
	for _, text := range strings.FieldsFunc(strings.Join(args, " "), func(r rune) bool { return r == ' ' || r == '/' }) {
		n, err := strconv.Atoi(text)
		if err != nil {
			return nil, newUsageError(cmd, fmt.Sprintf("argument %q is not an integer", text))
		}
		numbers = append(numbers, n)
	}
	if len(numbers) != expectedCount {
		return nil, newUsageError(cmd, fmt.Sprintf("wrong number of arguments (%d): the form is %s", len(numbers), cmd.UseLine()))
	}
	return numbers, nil
}

func newCalcIntervalCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "interval X N", Args: cobra.ArbitraryArgs,
		Short: "The interval for X passes in N tasks", Example: "  evigate calc interval 45 50",
	}
	return newCalculatorCommand(cmd, func(args []string) (*calc.Result, error) {
		n, err := parseIntegers(cmd, args, 2)
		if err != nil {
			return nil, err
		}
		return calc.ComputeIntervals(n[0], n[1])
	})
}

func newCalcZeroCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "zero N", Args: cobra.ArbitraryArgs,
		Short: "How high a violation rate could be after N clean runs", Example: "  evigate calc zero 200\n  evigate calc zero --below 1%",
	}
	var below *float64
	cmd.Flags().Var(numberValue{&below, true}, "below", "in place of N: find the clean runs that show a rate below this")
	return newCalculatorCommand(cmd, func(args []string) (*calc.Result, error) {
		if below != nil && len(args) > 0 {
			return nil, newUsageError(cmd, "specify N or --below, not both")
		} else if below != nil {
			return calc.ComputeCleanRunCount(*below)
		}
		n, err := parseIntegers(cmd, args, 1)
		if err != nil {
			return nil, err
		}
		return calc.ComputeZeroEventBound(n[0])
	})
}

func newCalcTasksCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "tasks", Aliases: []string{"sample-size"},
		Short: "Tasks needed for a precision, a threshold or a paired difference",
		Long: `Say how many tasks a question needs, for each number of trials per task, and what each option costs.
Assumptions come from flags, or else from a pilot run.`,
		Example: `  evigate calc tasks --threshold 0.8 --rate 0.9
  evigate calc tasks --precision 5% --rate 0.9 --trial-cost 0.40 --task-cost 15
  evigate calc tasks --difference 0.05 --pilot runs/today --baseline stable-v1`,
	}
	var plan calc.Plan
	inputs := requestFlags{cmd: cmd}
	pilot := &inputs.request
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.Var(numberValue{&plan.Precision, true}, "precision", "ask for both ends of the interval within this of the estimate")
	flags.Var(numberValue{&plan.Threshold, true}, "threshold", "ask for a verdict on this minimum")
	flags.Var(numberValue{&plan.Difference, true}, "difference", "ask to see this difference between two agents")
	tasks := flags.Int("tasks", 0, "ask what `N` tasks can show")
	flags.Var(numberValue{&plan.Rate, true}, "rate", "the success rate to assume")
	flags.Var(numberValue{&plan.Correlation, true}, "correlation", "between two trials of one task (default 0.3)")
	flags.Var(numberValue{&plan.Between, true}, "between", "variance between tasks of the true difference (default 0.01)")
	flags.Var(numberValue{&plan.Within, true}, "within", "variance of the difference between single trials of a task (default: from the rate)")
	flags.IntSliceVar(&plan.Trials, "trials", []int{1, 3, 5, 10}, "the trials per task to weigh, as a `LIST`")
	flags.Var(numberValue{&plan.TrialCost, false}, "trial-cost", "what one trial costs")
	flags.Var(numberValue{&plan.TaskCost, false}, "task-cost", "what writing one task costs")
	flags.StringArrayVar(&pilot.Paths, "pilot", nil, "measure the assumptions on the run or log at `PATH`")
	flags.StringArrayVar(&pilot.Variants, "variant", nil, "the pilot's variant with this `NAME`")
	flags.StringVar(&pilot.Baseline, "baseline", "", "the pilot's baseline: a variant's `NAME`, or an earlier run")
	inputs.input = addInputFlags(cmd)
	return newCalculatorCommand(cmd, func([]string) (*calc.Result, error) {
		questions := slices.DeleteFunc([]string{"precision", "threshold", "difference", "tasks"}, func(name string) bool { return !hasAllFlags(cmd, name) })
		switch {
		case len(questions) != 1:
			return nil, newUsageError(cmd, "specify exactly one of --precision, --threshold, --difference or --tasks")
		case pilot.Paths == nil && (pilot.Baseline != "" || pilot.Variants != nil):
			return nil, problem.New("--variant and --baseline require --pilot", "add --pilot PATH")
		case questions[0] == "tasks":
			plan.Tasks = tasks
		}
		if pilot.Paths != nil {
			request, err := inputs.buildBaseRequest(pilot.Paths)
			if err != nil {
				return nil, err
			}
			result, err := analysis.Report(cmd.Context(), request)
			if err != nil {
				return nil, err
			}
			if err := plan.ApplyPilot(result); err != nil {
				return nil, err
			}
		}
		return plan.Compute()
	})
}

func newCalcStepsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "steps", Short: "How the reliability of each step compounds over a task",
		Example: "  evigate calc steps --rate 0.99 --steps 20\n  evigate calc steps --target 0.9 --steps 20",
	}
	var rate, target *float64
	cmd.Flags().Var(numberValue{&rate, true}, "rate", "the chance that one step succeeds")
	cmd.Flags().Var(numberValue{&target, true}, "target", "the required task success")
	steps := cmd.Flags().Int("steps", 0, "`N` steps in a task")
	return newCalculatorCommand(cmd, func([]string) (*calc.Result, error) {
		if !hasAllFlags(cmd, "steps") || cmp.Or(rate, target) == nil {
			return nil, newUsageError(cmd, "specify --steps, and --rate or --target")
		}
		return calc.ComputeStepReliability(*steps, rate, target)
	})
}

func newCalcCostCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "cost", Short: "The cost of a task from its tokens and prices, or of a success from what was spent",
		Example: `  evigate calc cost --steps 12 --context 4000 --growth 800 --output 200 --input-price 3 --output-price 15
  evigate calc cost --steps 12 --context 4000 --output 200 --cache-share 0.8 --prices prices.json --model gpt-4o
  evigate calc cost --spent 3000 --passes 100 --trials 200`,
	}
	var workload calc.Workload
	var rates price.Rates
	var spec price.Spec
	var cacheShare, spent *float64
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.IntVar(&workload.Steps, "steps", 1, "`N` model calls in a task")
	flags.IntVar(&workload.Context, "context", 0, "input `TOKENS` of the first call")
	flags.IntVar(&workload.Growth, "growth", 0, "`TOKENS` that each call adds to the next one's input: its output and the tool's answer")
	flags.IntVar(&workload.Output, "output", 0, "output `TOKENS` of each call")
	flags.Var(numberValue{&cacheShare, true}, "cache-share", "the share of input that is read from a cache")
	flags.Var(numberValue{&rates.Input, false}, "input-price", "per million input tokens")
	flags.Var(numberValue{&rates.Cached, false}, "cached-price", "per million tokens read from a cache")
	flags.Var(numberValue{&rates.Output, false}, "output-price", "per million output tokens")
	flags.StringVar(&spec.File, "prices", "", "in place of prices: a `FILE` like LiteLLM's model_prices_and_context_window.json")
	model := flags.String("model", "", "the model's `NAME` in that file")
	flags.Var(numberValue{&workload.Success, true}, "success", "the share of trials that succeed")
	flags.Var(numberValue{&spent, false}, "spent", "in place of tokens: what a whole run cost")
	passes, trials := flags.Int("passes", 0, "with --spent: `N` trials that passed"), flags.Int("trials", 0, "with --spent: `N` trials in all")
	hasAnyFlag := func(names ...string) bool { return slices.ContainsFunc(names, flags.Changed) }
	return newCalculatorCommand(cmd, func([]string) (*calc.Result, error) {
		switch {
		case hasAnyFlag("spent", "passes", "trials") && hasAnyFlag("steps", "context", "growth", "output", "cache-share", "input-price", "cached-price", "output-price", "prices", "model", "success"):
			return nil, problem.New("--spent, --passes and --trials cannot be combined with tokens, prices or --success", "remove one of the two groups of flags")
		case hasAllFlags(cmd, "spent", "passes"):
			return calc.ComputeUnitCosts(*spent, *passes, *trials)
		case !hasAllFlags(cmd, "context", "output"):
			return nil, newUsageError(cmd, "specify --context and --output with prices, or --spent and --passes")
		case hasAllFlags(cmd, "prices", "model") && rates == price.Rates{}:
		case !hasAllFlags(cmd, "input-price", "output-price") || spec.File != "":
			return nil, newUsageError(cmd, "specify either --input-price and --output-price, or --prices and --model")
		case cacheShare != nil && rates.Cached == nil:
			return nil, problem.New("--cache-share requires a price for cached tokens", "add --cached-price")
		default:
			spec.PerMillion = map[string]price.Rates{*model: rates}
		}
		if cacheShare != nil {
			workload.CachedFraction = *cacheShare
		}
		prices, err := price.Load(&spec, ".")
		if err != nil {
			return nil, err
		}
		return calc.EstimateCost(workload, prices, *model)
	})
}
