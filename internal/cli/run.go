package cli

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/app"
	"github.com/evigate/evigate/internal/proc"
	"github.com/evigate/evigate/internal/run/execute"
	"github.com/evigate/evigate/internal/run/rundir"
	"github.com/evigate/evigate/internal/run/schedule"
	"github.com/evigate/evigate/internal/suite"
)

// runFlags contains the flags of run.
type runFlags struct {
	*resultFlags
	runRequest app.RunRequest
	decisions  []string
}

func newRunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "run [SUITE]", GroupID: groupDecide, Args: requireArgs(0, 1, "one suite"),
		Short: "Run a suite's trials, check what each really did, and give a verdict",
		Long: `Run each variant on each task, check the destination after every trial, append the evidence to
DIR/ledger.jsonl and gate it. SUITE is a YAML file, or a directory with evigate.yaml (default: this directory).

The whole suite is validated before the first trial. After Ctrl-C, a crash or a full disk, --resume
continues where the run stopped and repeats no effect.

Exit codes: 0 pass, 1 fail, 2 bad usage or input, 3 inconclusive or interrupted.`,
		Example: `  evigate run my-suite
  evigate run my-suite --out runs/today --jobs 8 --stop-early --budget-usd 20
  evigate run my-suite --out runs/today --resume --rerun
  evigate run my-suite --out runs/today --resume --decide refund-17=approved`,
	}
	f := &runFlags{resultFlags: addVerdictFlags(cmd)}
	flags, r := cmd.Flags(), &f.runRequest
	flags.StringVar(&r.Directory, "out", "", "the run's `DIR` (default: a new directory in "+rundir.DefaultParent+"; with --resume, the suite's latest)")
	flags.IntVarP(&r.Jobs, "jobs", "j", 0, fmt.Sprintf("run `N` trials at a time (default: the suite's, or %d)", execute.DefaultJobs))
	flags.BoolVar(&r.Resume, "resume", false, "continue the run in DIR")
	flags.BoolVar(&r.Rerun, "rerun", false, "with --resume, run each errored trial again unless its destination shows the outcome; this may repeat an effect")
	flags.BoolVar(&r.StopEarly, "stop-early", false, "stop as soon as the run can no longer pass")
	flags.StringVar(&r.History, "history", "", "with --stop-early, start with the tasks that did worst in the run in `DIR` (default: the suite's latest)")
	flags.Float64Var(&r.Budget.USD, "budget-usd", 0, "start no trial once this `AMOUNT` is spent")
	flags.DurationVar((*time.Duration)(&r.Budget.Time), "budget-time", 0, "start no trial after this `TIME`, such as 30m")
	flags.StringArrayVar(&f.decisions, "decide", nil, "with --resume, hand waiting trials a decision, as `TASK=TEXT`; TASK may be TASK#TRIAL, VARIANT/TASK or *")
	flags.BoolVar(&r.KeepWorkspaces, "keep", false, "keep each trial's workspace in DIR, to look at or to regrade")
	queueURL := flags.String("queue", "", "run the trials on the workers of the PostgreSQL database at this `URL`; --jobs then limits them all together")
	flags.BoolVar(&r.CheckOnly, "check", false, "validate the suite and run nothing")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if flags.Changed("queue") {
			r.QueueURL = queueURL
		}
		if err := f.parseRunFlags(); err != nil {
			return err
		}
		r.SuitePath = append(args, ".")[0]
		s, err := suite.Load(r.SuitePath)
		if err != nil {
			return err
		}
		return f.runSuite(cmd, s)
	}
	return cmd
}

// parseRunFlags also rejects an explicit zero, which in a request means that the flag is absent.
func (f *runFlags) parseRunFlags() error {
	r, isSet := &f.runRequest, f.cmd.Flags().Changed
	if err := app.ValidateJobs(r.Jobs); err != nil && isSet("jobs") {
		return err
	}
	if isSet("budget-usd") && !(r.Budget.USD > 0) || isSet("budget-time") && r.Budget.Time <= 0 {
		return app.ErrInvalidBudget
	}
	for _, decision := range f.decisions {
		trials, text, _ := strings.Cut(decision, "=")
		r.Decisions = append(r.Decisions, schedule.Decision{Trials: trials, Text: text})
	}
	return r.Validate()
}

// runSuite runs s and gates it.
func (f *runFlags) runSuite(cmd *cobra.Command, s *suite.Suite) (err error) {
	r := &f.runRequest
	r.Overrides, err = f.buildRequest()
	if err != nil {
		return err
	}
	status := newStatusLine(cmd.ErrOrStderr())
	r.Suite, r.Log, r.Progress = s, status.printMessage, status.setCounts
	restore := proc.RaiseMaxProcs()
	err = app.RunSuite(cmd.Context(), r)
	restore()
	status.Close()
	if errors.Is(err, execute.ErrInterrupted) {
		cmd.PrintErrf("Interrupted, with no verdict. To continue: %s\n", r.ResumeCommand)
		return exitInconclusive
	} else if err != nil || r.CheckOnly {
		return attributeErrorToFlag(err, r.Overrides.Gates)
	}
	err = f.gateRun(cmd, r.Directory)
	if errors.Is(err, gate.ErrNoTrials) {
		cmd.PrintErrln("Inconclusive: the budget was spent before the first trial.")
		return exitInconclusive
	}
	return err
}
