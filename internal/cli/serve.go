package cli

import (
	"cmp"
	"fmt"
	"os"
	"runtime/debug"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/evigate/evigate/internal/app"
	"github.com/evigate/evigate/internal/config"
	"github.com/evigate/evigate/internal/escape"
	"github.com/evigate/evigate/internal/production/server"
	"github.com/evigate/evigate/internal/production/settings"
)

func newServeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "serve", GroupID: groupOperate, Args: rejectArgs,
		Short: "Monitor agents in production: ingest traces and records, verify them, and alert",
		Long: `Ingest OpenTelemetry traces (HTTP and gRPC, on one port) and evidence records (POST /v1/records),
check runs at their destinations, and serve a health page for each agent, GET /v1/report and /metrics.
It runs beside your agents: it is not a gateway, and never retries or repairs their work.

Any address but loopback needs ` + server.SendVariable + ` and ` + server.ReadVariable + ` in the environment.`,
		Example: `  evigate serve
  evigate serve --suite refunds --offline runs/released --webhook "$ALERT_URL"
  evigate serve --config production.yaml --database "$DB_URL" --listen :4318`,
	}
	var request app.ServeRequest
	var overrides settings.Config
	var agent settings.Agent
	var file string
	flags := cmd.Flags()
	flags.StringVar(&request.Address, "listen", app.DefaultServeAddress, "`ADDRESS` to serve at")
	flags.StringVar(&request.DataDir, "data", "", "`DIR` of the SQLite database (default: "+app.DefaultDataDir+")")
	flags.StringVar(&request.DatabaseURL, "database", "", "`URL` of a PostgreSQL database, which several servers may share")
	flags.StringVar(&file, "config", "", "settings `FILE`, with each agent's suite, schedules and limits")
	flags.StringVar(&agent.Suite, "suite", "", "`SUITE` whose checks, rules and gates apply to the agents that --config does not list")
	flags.StringVar(&agent.Offline, "offline", "", "the `RUN` that allowed their release, to show drift from")
	sample := flags.Float64("sample", 1, "the `SHARE` of their runs to verify")
	flags.TextVar(&overrides.Window, "window", config.Duration(settings.DefaultWindow), "the `TIME` over which health is assessed")
	flags.TextVar(&overrides.Retain, "retain", config.Duration(0), "delete what is older than this `TIME`, such as 90d; 0s keeps everything")
	flags.StringVar(&overrides.Webhook, "webhook", "", "`URL` to post an alert to, once for each incident")
	flags.StringVar(&overrides.URL, "url", "", "this server's `URL` in the links of alerts (default: its address)")
	flags.BoolVar(&overrides.Content, "content", false, "also store prompts, replies and tool outputs")
	flags.StringVar(&request.TLS.Certificate, "tls-cert", "", "certificate `FILE`, to serve HTTPS")
	flags.StringVar(&request.TLS.Key, "tls-key", "", "its key's `FILE`")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		c := &settings.Config{}
		if file != "" {
			c, err = settings.Load(file)
			if err != nil {
				return err
			}
		}
		c.Webhook, c.URL = cmp.Or(overrides.Webhook, c.Webhook), cmp.Or(overrides.URL, c.URL)
		overrideIfChanged(cmd, "window", &c.Window, overrides.Window)
		overrideIfChanged(cmd, "retain", &c.Retain, overrides.Retain)
		overrideIfChanged(cmd, "content", &c.Content, overrides.Content)
		others := c.Agents[settings.AnyAgent]
		others.Suite, others.Offline = cmp.Or(agent.Suite, others.Suite), cmp.Or(agent.Offline, others.Offline)
		overrideIfChanged(cmd, "sample", &others.Sample, sample)
		if c.Agents == nil {
			c.Agents = map[string]settings.Agent{}
		}
		c.Agents[settings.AnyAgent] = others
		request.Tokens = server.Tokens{Send: os.Getenv(server.SendVariable), Read: os.Getenv(server.ReadVariable), Operate: os.Getenv(server.OperateVariable)}
		request.Settings = c
		request.Log = newServerLogger(cmd)
		request.OnReady = func(url string) {
			fmt.Fprintln(cmd.OutOrStdout(), url)
			cmd.PrintErrf("Open this address for each agent's health. To report to it: OTEL_EXPORTER_OTLP_ENDPOINT=%s\n", url)
		}
		setServerMemoryLimit()
		return app.Serve(cmd.Context(), request)
	}
	return cmd
}

func overrideIfChanged[T any](cmd *cobra.Command, name string, setting *T, value T) {
	if cmd.Flags().Changed(name) {
		*setting = value
	}
}

func setServerMemoryLimit() {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(180 << 20) // keeps the process below 300 MB
	}
}

// newServerLogger returns a function that writes timestamped lines to standard error. It is safe for concurrent use.
func newServerLogger(cmd *cobra.Command) func(line string) {
	var mu sync.Mutex
	return func(line string) {
		mu.Lock()
		defer mu.Unlock()
		cmd.PrintErrln(time.Now().Format(time.DateTime), escape.SanitizeLine(line))
	}
}

func newPromoteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "promote URL", GroupID: groupOperate, Args: requireArgs(1, 1, "the address of one run"),
		Short: "Add a production run to a suite, as a task",
		Long: `Add the input and tags of a run that evigate serve has seen to a suite's tasks, so that the next release
is tested on it. URL is the run's page, as an alert links to it. A server with tokens needs ` + server.ReadVariable + `.`,
		Example: "  evigate promote http://127.0.0.1:4318/runs/4bf92f3577b34da6a3ce929d0e0e4736 --suite refunds",
	}
	var request app.PromoteRequest
	cmd.Flags().StringVar(&request.SuitePath, "suite", ".", "the `SUITE` to add it to")
	cmd.Flags().StringVar(&request.TaskID, "id", "", "the task's `ID` (default: made from the run's)")
	cmd.Flags().StringVar(&request.ExpectedJSON, "expected", "", "the task's expected values, as `JSON`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		request.RunURL, request.Token = args[0], os.Getenv(server.ReadVariable)
		message, err := app.PromoteRun(cmd.Context(), request)
		if err == nil {
			fmt.Fprintln(cmd.OutOrStdout(), escape.SanitizeLine(message))
		}
		return err
	}
	return cmd
}
