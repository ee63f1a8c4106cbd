package cli

import (
	"cmp"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/evigate/evigate/internal/app"
	"github.com/evigate/evigate/internal/escape"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/proc"
	"github.com/evigate/evigate/internal/run/execute"
	"github.com/evigate/evigate/internal/run/queue/postgres"
)

// queueVariable keeps a URL with a password off the worker's command line.
const queueVariable = "EVIGATE_QUEUE"

func newWorkerCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "worker --queue URL", GroupID: groupOperate, Args: rejectArgs,
		Short: "Run trials from a shared queue",
		Long: `Run the trials of every evigate run --queue on a PostgreSQL database. Each suite's directory comes
through the queue; its variables, secrets and programs are this machine's own.

Whoever can write to that database can run any command on this machine, with this environment.

Ctrl-C or SIGTERM lets the trials under way finish and stores their results. A second one stops at once.`,
		Example: `  evigate worker --queue postgres://evigate@db.internal/evigate --jobs 8
  evigate run my-suite --queue postgres://evigate@db.internal/evigate`,
	}
	var url string
	var options postgres.WorkerOptions
	flags := cmd.Flags()
	flags.StringVar(&url, "queue", "", "the PostgreSQL `URL` (default: $"+queueVariable+", which agents do not inherit)")
	flags.IntVarP(&options.Jobs, "jobs", "j", execute.DefaultJobs, "run `N` trials at a time")
	flags.DurationVar(&options.LostAfter, "lost-after", postgres.DefaultLostAfter, "count as lost, with its trials interrupted, after this `TIME` of silence")
	flags.DurationVar(&options.Drain, "drain", 0, "when asked to stop, interrupt the trials that are still under way after this `TIME` (default: let them finish)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := app.ValidateJobs(options.Jobs); err != nil {
			return err
		}
		url = cmp.Or(url, os.Getenv(queueVariable))
		switch {
		case url == "":
			return problem.New("a worker needs a queue", "add --queue postgres://user@host:5432/database, or set "+queueVariable)
		case options.LostAfter < postgres.MinLostAfter:
			return problem.New(fmt.Sprintf("--lost-after is %s", options.LostAfter), fmt.Sprintf("use %s or more", postgres.MinLostAfter))
		case flags.Changed("drain") && options.Drain <= 0:
			return problem.New(fmt.Sprintf("--drain is %s", options.Drain), "use a time above zero, or leave it out")
		}
		// An agent that reached the queue could write its own outcome there.
		if err := os.Unsetenv(queueVariable); err != nil {
			return err
		}
		logger := log.New(cmd.ErrOrStderr(), "", 0)
		options.Logf = func(format string, args ...any) {
			logger.Println(time.Now().UTC().Format(time.RFC3339), escape.SanitizeLine(fmt.Sprintf(format, args...)))
		}
		defer proc.RaiseMaxProcs()()
		return postgres.RunWorker(cmd.Context(), url, options)
	}
	return cmd
}
