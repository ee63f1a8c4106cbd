package cli

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/evigate/evigate/internal/app"
	"github.com/evigate/evigate/internal/run/rundir"
	"github.com/evigate/evigate/internal/viewer"
)

func newViewCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "view [PATH...]", GroupID: groupInspect,
		Short: "Browse, search, compare and label runs in your browser",
		Long: `Serve a local web app over run directories, directories of runs and any supported log (default: ` + rundir.DefaultParent + `).
It shows each run's report and every trial, follows a run in progress, and has a blind labelling
queue that feeds evigate calibrate. It listens on loopback only, until you press Ctrl-C.`,
		Example: `  evigate view
  evigate view runs/released runs/today
  evigate view results.json --policy evigate.yaml`,
	}
	var options viewer.Options
	var listen string
	var inputs requestFlags
	inputs.bindMetricFlags(cmd)
	inputs.bindComparisonFlags()
	inputs.bindInputFlags()
	flags := cmd.Flags()
	flags.StringVar(&listen, "listen", "", "loopback `ADDRESS` to serve at (default: "+app.DefaultViewerAddress+", or else a free port)")
	flags.StringVar(&options.Labeller, "labeller", "", "label under this `NAME`, also what others have labelled (default: your login)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		paths, err := app.ResolveViewerPaths(args, rundir.DefaultParent)
		if err != nil {
			return err
		}
		options.Request, err = inputs.buildBaseRequest(paths)
		if err != nil {
			return err
		}
		labeller := strings.TrimSpace(options.Labeller)
		options.Labeller, options.SecondOpinion = cmp.Or(labeller, app.GetUserName()), labeller != ""
		options.Warn = func(message string) { printNotes(cmd, message) }
		options.OnRevised = func(directory string) { refreshReport(cmd, directory) }
		lowerGCTarget()
		return app.ServeViewer(cmd.Context(), listen, options, func(url string) {
			fmt.Fprintln(cmd.OutOrStdout(), url)
			cmd.PrintErrln("Open this address in your browser. Ctrl-C ends the viewer.")
		})
	}
	return cmd
}
