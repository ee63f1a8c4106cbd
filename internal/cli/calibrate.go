package cli

import (
	"cmp"
	"io"

	"github.com/spf13/cobra"

	"github.com/evigate/evigate/internal/app"
	"github.com/evigate/evigate/internal/report"
	"github.com/evigate/evigate/internal/report/text"
)

func newCalibrateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "calibrate FILE | RUN", GroupID: groupInspect, Args: requireArgs(1, 1, "one table with the columns task, judge and human, or one run directory"),
		Short: "Measure a model judge against people's labels",
		Long: `Report a judge's agreement with people, its kappa, alpha, sensitivity and specificity, the confusion
matrix, and the disagreements to read. The intervals use the task as their unit.

FILE is a table with the columns task, judge and human. RUN is a run directory, whose judges are compared
with its stored labels and those of --labels; the calibration is then added to its ledger, and
saved beside its suite for later runs. Any other results are compared with --labels by their outcomes.
What --variant or --by measures is only shown: a calibration is stored only from the whole run.

It exits 0, or with --min, 3 where a judge is not shown to meet the minimum.`,
		Example: `  evigate calibrate verdicts.csv
  evigate calibrate grades.csv --scale 1..5 --format json
  evigate calibrate runs/today --labels labels.csv`,
	}
	var request app.CalibrateRequest
	var output outputFlags
	var minimums []string
	addLabelFlags(cmd, &request.LabelOptions)
	output.bindOutputFlags(cmd)
	addVariantFlag(cmd, &request.Variants)
	importOptions := addInputFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&request.Table.Scale, "scale", "", "graded `LABELS` of a table from the worst to the best, as 1..5 or poor,fair,good")
	flags.StringVar(&request.Table.By, "by", "", "measure separately each value of a run's `TAG`, or of a table's column of that name")
	flags.StringVar(&request.SavePath, "save", "", "save a run's calibration in this `FILE` (default: where its suite reads it)")
	flags.StringArrayVar(&minimums, "min", nil, "a minimum, as `ID=X`, for judge_kappa or judge_agreement")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		request.Path, request.Import = args[0], *importOptions
		request.Minimums, err = parseThresholds(minimums, nil)
		if err := cmp.Or(output.parseOutputFlags(), output.checkOutputFiles(request.Path, request.LabelsPath, importOptions.Verdicts), err); err != nil {
			return err
		}
		result, err := app.CalibrateJudges(cmd.Context(), request)
		if err != nil {
			return err
		}
		printNotes(cmd, result.Notes...)
		err = output.writeOutputs(cmd, func(w io.Writer, format report.Format, terminal text.Terminal) error {
			return report.WriteCalibration(w, format, result, terminal)
		})
		return cmp.Or(err, getExitError(result.Verdict))
	}
	return cmd
}
