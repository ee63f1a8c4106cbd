package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/app/analysis"
)

func newReportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "report PATH...", GroupID: groupInspect, Args: requirePaths,
		Short: "Show the metrics of a run, a ledger or another harness's log",
		Long: `Show the metrics of any ledger, run directory or supported log, each with its counts and its
interval. It needs no configuration and computes no verdict.`,
		Example: `  evigate report results.json
  evigate report runs/today --family path,cost --by region
  evigate report logs/*.eval --k 3 --format json`,
	}
	addResultFlags(cmd).setAnalysis(analysis.Report)
	return cmd
}

func newGateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "gate PATH...", GroupID: groupDecide, Args: requirePaths,
		Short: "Compute a verdict from stored evidence: pass, fail or inconclusive",
		Long: `Compute a verdict from any ledger, run directory or supported log. The stages are coverage, veto, effects,
floors and targets. A threshold passes only if the entire 95% interval satisfies it.

Exit codes: 0 pass, 1 fail, 2 bad usage or input, 3 inconclusive.`,
		Example: `  evigate gate results.json --min task_success=0.80 --max cost_per_success=0.60
  evigate gate runs/today --policy evigate.yaml --baseline runs/released`,
	}
	flags := addVerdictFlags(cmd)
	cmd.Flags().BoolVar(&flags.request.Pool, "pool", false, "count separate runs of one variant and task, or several versions of it, as one agent")
	flags.setAnalysis(analysis.Gate)
	return cmd
}

func newCompareCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "compare BASELINE CANDIDATE", GroupID: groupDecide,
		Short: "Show the significant differences between two runs, task by task",
		Long: `Pair two runs by task, report which of the four headline metrics changed significantly, name the broken tasks,
and list every task whose success rate changed. With one path, it compares that run's variants with --baseline.

It computes no verdict: for one, use gate --baseline.`,
		Example: `  evigate compare runs/released runs/today
  evigate compare runs/today --baseline stable-v1`,
		Args: requireArgs(1, 2, "a baseline and a candidate, or one run with --baseline NAME"),
	}
	flags := addResultFlags(cmd)
	flags.options.Comparison = true
	flags.setAnalysis(func(ctx context.Context, r analysis.Request) (*gate.Result, error) {
		baseline := ""
		if len(r.Paths) == 2 {
			baseline, r.Paths = r.Paths[0], r.Paths[1:]
		}
		return analysis.Compare(ctx, baseline, r)
	})
	return cmd
}

// setAnalysis adds the input flags, and makes the command write the result of analyze for its paths.
func (f *resultFlags) setAnalysis(analyze func(context.Context, analysis.Request) (*gate.Result, error)) {
	f.bindInputFlags()
	f.cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		r, err := f.buildRequest(paths...)
		if err != nil {
			return err
		}
		result, err := analyze(cmd.Context(), r)
		if err != nil {
			return attributeErrorToFlag(err, r.Gates)
		}
		return f.writeResult(result, paths)
	}
}
