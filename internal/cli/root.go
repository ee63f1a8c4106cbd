// Package cli implements the command line: it parses flags, calls a use case in package app, and
// chooses the exit code. It is also the only package that tunes the garbage collector.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/escape"
	"github.com/evigate/evigate/internal/importer"
	"github.com/evigate/evigate/internal/version"
)

// exitCode is an error that contains only an exit status. The command has already printed the reason.
type exitCode int

// The exit codes. They never depend on the output format.
const (
	exitPass         exitCode = 0 // or a report was printed
	exitFail         exitCode = 1
	exitUsage        exitCode = 2 // bad usage or input
	exitInconclusive exitCode = 3
)

func (c exitCode) Error() string { return fmt.Sprintf("exit status %d", int(c)) }

// getExitError returns the exitCode of verdict, or nil if verdict is a pass or empty.
func getExitError(verdict gate.Verdict) error {
	return map[gate.Verdict]error{gate.Fail: exitFail, gate.Inconclusive: exitInconclusive}[verdict]
}

// Groups of commands in the help.
const (
	groupStart   = "start"
	groupDecide  = "decide"
	groupInspect = "inspect"
	groupOperate = "operate"
)

// Main runs the command line of this process and returns its exit code.
func Main() int {
	importer.BeforeLogImport = func() { allocateGCBallast() }
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal terminates the process immediately
	return Run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr)
}

// Run executes the command line args. It writes results to stdout, and progress, warnings and errors to stderr.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := newRootCommand()
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	err := root.ExecuteContext(ctx)
	if err == nil {
		return int(exitPass)
	}
	if code, ok := errors.AsType[exitCode](err); ok {
		return int(code)
	}
	for line := range strings.Lines("evigate: " + err.Error()) {
		root.PrintErrln(strings.TrimRight(escape.SanitizeLine(line), " "))
	}
	return int(exitUsage)
}

func newRootCommand() *cobra.Command {
	root := newGroupCommand(&cobra.Command{
		Use:   "evigate",
		Short: "A release gate for tool-using AI agents",
		Long: `evigate runs an agent, checks at the destination what really happened, and reports
pass, fail or inconclusive.

Exit codes: 0 pass (or a report printed), 1 fail, 2 bad usage or input, 3 inconclusive.`,
		Example:       "  evigate demo\n  evigate init my-suite && evigate run my-suite",
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	})
	root.SetHelpFunc(printHelp)
	root.SetHelpCommand(newHelpCommand())
	root.SetFlagErrorFunc(newFlagError)
	root.AddGroup(
		&cobra.Group{ID: groupStart, Title: "Start"},
		&cobra.Group{ID: groupDecide, Title: "Decide on a release"},
		&cobra.Group{ID: groupInspect, Title: "Work with evidence"},
		&cobra.Group{ID: groupOperate, Title: "Operate"},
	)
	root.AddCommand(
		newDemoCommand(), newInitCommand(),
		newRunCommand(), newGateCommand(), newCompareCommand(),
		newReportCommand(), newViewCommand(), newConvertCommand(), newRegradeCommand(), newReconcileCommand(),
		newLabelCommand(), newCalibrateCommand(), newMetricsCommand(), newCalcCommand(), newSchemaCommand(),
		newServeCommand(), newPromoteCommand(), newWorkerCommand(), newMCPCommand(),
		&cobra.Command{Use: "version", Hidden: true, Run: func(cmd *cobra.Command, _ []string) { cmd.Println("evigate version", root.Version) }},
	)
	addCompletion(root)
	return root
}
