package cli

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/evigate/evigate/internal/app"
	"github.com/evigate/evigate/internal/demo"
	"github.com/evigate/evigate/internal/escape"
	"github.com/evigate/evigate/internal/run/rundir"
)

func newDemoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "demo", GroupID: groupStart, Args: rejectArgs,
		Short: "Show the gate blocking an agent that claims refunds it did not make",
		Long: `Run a scripted refund agent in two versions, as real processes against real SQLite databases.
It needs no key and no network, and exits 0 when it completes, whatever the verdict.`,
		Example: "  evigate demo\n  evigate demo --live",
	}
	f := &runFlags{resultFlags: addVerdictFlags(cmd)}
	f.runRequest.Jobs = min(2*runtime.NumCPU(), 32)
	cmd.Flags().StringVar(&f.runRequest.Directory, "out", "", "the run's `DIR` (default: a new directory in "+rundir.DefaultParent+")")
	var live app.LiveDemoRequest
	isLive := cmd.Flags().Bool("live", false, "simulate a failing agent in production, on a health page, until Ctrl-C")
	cmd.Flags().StringVar(&live.Address, "listen", "127.0.0.1:0", "with --live, the loopback `ADDRESS` of the page")
	cmd.Flags().StringVar(&live.WebhookURL, "webhook", "", "with --live, a `URL` to post the alerts to")
	live.OnReady = func(url, settingsPath string) {
		fmt.Fprintln(cmd.OutOrStdout(), url)
		cmd.PrintErrf("Open this address now: three incidents are about to occur. Ctrl-C ends the demo.\nIts settings: %s\n\n", settingsPath)
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if _, err := f.buildRequest(); err != nil {
			return err
		}
		if f.runRequest.Directory == "" {
			dir, err := app.CreateDemoDirectory()
			if err != nil {
				return err
			}
			f.runRequest.Directory = dir
		}
		if *isLive {
			setServerMemoryLimit()
			live.Dir, live.Log = f.runRequest.Directory, newServerLogger(cmd)
			return app.RunLiveDemo(cmd.Context(), live)
		}
		s, err := app.CreateDemoSuite(f.runRequest.Directory)
		if err != nil {
			return err
		}
		cmd.PrintErr(`Two versions of a refund agent each get a fresh SQLite shop for every trial.
fast-v2 is cheaper and writes better replies. Should it ship?

`)
		err = f.runSuite(cmd, s)
		if _, isVerdict := errors.AsType[exitCode](err); err != nil && (!isVerdict || cmd.Context().Err() != nil) {
			return err
		}
		cmd.PrintErrf(`
fast-v2 tells customers that they were refunded without checking, and the database contradicts it.
  The suite:     %s
  The evidence:  evigate report %s --family all
  Your own:      evigate init my-suite && evigate run my-suite
`, s.Path, escape.QuotePaths(f.runRequest.Directory))
		return nil
	}
	cmd.AddCommand(&cobra.Command{
		Use: "agent VERSION", Hidden: true, Args: cobra.ExactArgs(1), Short: "Run one trial of the demo's agent",
		RunE: func(cmd *cobra.Command, args []string) error {
			return demo.RunRefundAgent(args[0], cmd.InOrStdin(), cmd.OutOrStdout(), os.Getenv("EVIGATE_EVENTS"))
		},
	}, &cobra.Command{
		Use: "stand-in ORDER AMOUNT", Hidden: true, Args: cobra.ExactArgs(2), Short: "Run the starter suite's agent on a system without a shell",
		RunE: func(cmd *cobra.Command, args []string) error {
			return demo.RunStarterAgent(args[0], args[1], cmd.OutOrStdout(), os.Getenv("EVIGATE_EVENTS"))
		},
	})
	return cmd
}

func newInitCommand() *cobra.Command {
	return &cobra.Command{
		Use: "init [DIR]", GroupID: groupStart, Args: requireArgs(0, 1, "one directory"),
		Short:   "Write a small suite that passes as it is, for you to edit",
		Long:    "Write a small suite, with its tasks and a placeholder agent, into DIR (default: the working directory). It overwrites nothing.",
		Example: "  evigate init my-suite && evigate run my-suite",
		RunE: func(cmd *cobra.Command, args []string) error {
			dir := append(args, ".")[0]
			script, err := app.InitSuite(dir)
			if err != nil {
				return err
			}
			agentLine := script + "      a placeholder; replace it with your own agent"
			if script == "" {
				agentLine = "Its agent is a built-in placeholder; specify your own under variants."
			}
			cmd.Printf(`Wrote a suite in %s:
  evigate.yaml  the agent, the checks and the gates
  tasks.jsonl   what the agent is asked to do
  %s

Run it with: evigate run %s
`, escape.SanitizeLine(dir), agentLine, escape.QuotePaths(dir))
			return nil
		},
	}
}
