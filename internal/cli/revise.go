package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/evigate/evigate/internal/app"
	"github.com/evigate/evigate/internal/run/execute"
)

func newRegradeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "regrade DIR", GroupID: groupInspect,
		Short: "Grade a stored run again with changed rules and graders",
		Long: `Apply the suite's current rules, checks and graders to the run in DIR, without running the agent,
and gate it. What changes is appended as new revisions; nothing is overwritten.

A changed check that needs a destination which is gone becomes unavailable, and is named. Undo the
change and regrade again to get the run's own verdicts back.`,
		Example: "  evigate regrade runs/today --dry-run\n  evigate regrade runs/today --suite stricter.yaml --reason 'new refund policy'",
	}
	bindReviseCommand(cmd, app.RegradeRun)
	return cmd
}

func newReconcileCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "reconcile DIR", GroupID: groupInspect,
		Short: "Resolve unknown effects and errored trials at their destination",
		Long: `Look up each unknown effect of the run in DIR, and each errored trial that may have changed
something, at its destination. Append what is found as new revisions, and gate the run.
It never calls the agent.`,
		Example: "  evigate reconcile runs/today\n  evigate reconcile runs/today --rerun\n  evigate run my-suite --out runs/today --resume",
	}
	rerun := cmd.Flags().Bool("rerun", false, "clear each errored trial that is not shown to be done for another attempt by run --resume")
	bindReviseCommand(cmd, func(ctx context.Context, r app.ReviseRequest) (string, error) {
		return app.ReconcileRun(ctx, r, *rerun)
	})
	return cmd
}

// bindReviseCommand makes cmd revise a stored run with revise, and then gate it.
func bindReviseCommand(cmd *cobra.Command, revise func(context.Context, app.ReviseRequest) (string, error)) {
	request := app.ReviseRequest{Log: func(text string) { cmd.PrintErrln(text) }}
	result, flags := addResultFlags(cmd), cmd.Flags()
	flags.StringVar(&request.SuitePath, "suite", "", "the suite's `FILE` (default: the one that the run names)")
	flags.StringVar(&request.Author, "author", "", "`NAME` to record on the revisions (default: your user name)")
	flags.StringVar(&request.Reason, "reason", "", "`TEXT` to record on the revisions")
	flags.BoolVar(&request.DryRun, "dry-run", false, "report what would change, and write nothing")
	cmd.Args = requireArgs(1, 1, "one run directory")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if _, err := result.buildRequest(); err != nil {
			return err
		}
		request.Path = args[0]
		directory, err := revise(cmd.Context(), request)
		if errors.Is(err, execute.ErrInterrupted) {
			cmd.PrintErrln("Interrupted; nothing was revised.")
			return exitInconclusive
		} else if err != nil || request.DryRun {
			return err
		}
		return result.gateRun(cmd, directory)
	}
}
