package cli

import (
	"github.com/spf13/cobra"

	"github.com/evigate/evigate/internal/app"
)

// addLabelFlags binds the flags that select human labels to options, and connects options to the streams of cmd
// before it runs.
func addLabelFlags(cmd *cobra.Command, options *app.LabelOptions) {
	cmd.Flags().StringVar(&options.LabelsPath, "labels", "", "read people's labels from this CSV `FILE`, or - for standard input")
	cmd.Flags().StringVar(&options.Labeller, "labeller", "", "`NAME` of the labels' author, if the file names none (default: your login)")
	cmd.PreRun = func(*cobra.Command, []string) {
		options.Stdin, options.Progress = cmd.InOrStdin(), cmd.ErrOrStderr()
		options.Warn = func(message string) { printNotes(cmd, message) }
		options.OnLedgerChange = func(dir string) { refreshReport(cmd, dir) }
	}
}

func newLabelCommand() *cobra.Command {
	var request app.LabelRequest
	cmd := &cobra.Command{
		Use: "label RUN", GroupID: groupInspect, Args: requireArgs(1, 1, "one run directory"),
		Short: "Draw a blind sample for people to label, or read their labels back",
		Long: `Write a CSV of what people should label next: every undecided check that is a person's, and a
random sample of what model judges answered. It shows no variant and no verdict. Fill in the column
"label" with yes or no, and read the file back with --labels.

With --labeller, the sample is what that person has not labelled, for a second opinion.`,
		Example: `  evigate label runs/today --sample 50 > labels.csv
  evigate label runs/today --labels labels.csv --labeller ana`,
		RunE: func(cmd *cobra.Command, args []string) error {
			request.RunPath, request.Output = args[0], cmd.OutOrStdout()
			return app.LabelRun(cmd.Context(), request)
		},
	}
	addLabelFlags(cmd, &request.LabelOptions)
	cmd.Flags().IntVar(&request.SampleSize, "sample", 50, "draw `N` trials that model judges graded")
	cmd.MarkFlagsMutuallyExclusive("sample", "labels")
	return cmd
}
