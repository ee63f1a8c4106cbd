package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/app"
	"github.com/evigate/evigate/internal/escape"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/report"
	"github.com/evigate/evigate/internal/report/reference"
	"github.com/evigate/evigate/internal/report/text"
	"github.com/evigate/evigate/internal/suite/lint"
)

func newMetricsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "metrics [ID [RUN...]]", GroupID: groupInspect, Args: cobra.ArbitraryArgs, ValidArgsFunction: completeMetricThenPaths,
		Short: "List the metrics, define one for a run, or lint a policy",
		Long: `List every metric with its formula, origin and way of misleading. With an id, print that metric's
definition in fourteen fields, filled in from a run, a ledger or a log if one is named.`,
		Example: `  evigate metrics --family safety
  evigate metrics task_success runs/today
  evigate metrics lint evigate.yaml`,
	}
	var inputs requestFlags
	inputs.bindMetricFlags(cmd)
	inputs.bindInputFlags()
	format := addFormatFlag(cmd, "text", "json", "markdown")
	families := cmd.Flags().StringSlice("family", nil, "list only this `FAMILY`: "+strings.Join(listFamilyNames(), ", "))
	registerCompletions(cmd, "family", listFamilyNames()...)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return printMetricList(cmd.OutOrStdout(), inputs.request.PolicyFile, *families, format.name)
		}
		if format.name == "markdown" {
			return problem.New("--format markdown applies only to the list of all metrics", "use text or json for the metric "+args[0])
		}
		request, err := inputs.buildBaseRequest(args[1:])
		if err != nil {
			return err
		}
		docs, notes, err := app.DescribeMetric(cmd.Context(), args[0], request)
		printNotes(cmd, notes...)
		if err != nil {
			return err
		}
		if format.name == "json" {
			return report.WriteJSON(cmd.OutOrStdout(), map[string]any{"format": evidence.Format, "definitions": docs})
		}
		return text.WriteMetricDocs(cmd.OutOrStdout(), docs, detectTerminal(cmd.OutOrStdout()))
	}
	cmd.AddCommand(newLintCommand())
	return cmd
}

func printMetricList(w io.Writer, policyFile string, familyValues []string, format string) error {
	families, err := parseFamilies(familyValues)
	if err != nil {
		return err
	}
	entries, err := app.ListMetrics(policyFile, families)
	switch {
	case err != nil:
		return err
	case format == "json":
		return report.WriteJSON(w, map[string]any{"format": evidence.Format, "metrics": entries})
	case format == "markdown":
		_, err = io.WriteString(w, reference.FormatMarkdown(entries))
		return err
	}
	return text.WriteReference(w, entries, detectTerminal(w))
}

func newLintCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "lint POLICY", Short: "Find the ways in which a policy's metrics and gates can mislead",
		Long: `Check a policy or a suite for metrics and gates that can mislead. It runs nothing.

Exit codes: 0 nothing found, 1 something found, 2 the file is not a valid policy.`,
		Example: "  evigate metrics lint evigate.yaml",
		Args:    requireArgs(1, 1, "one policy or suite"),
	}
	format := addFormatFlag(cmd, "text", "json")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		findings, err := lint.CheckFile(args[0])
		switch {
		case err != nil:
		case format.name == "json":
			err = report.WriteJSON(cmd.OutOrStdout(), map[string]any{"format": evidence.Format, "findings": findings})
		case len(findings) == 0:
			_, err = fmt.Fprintln(cmd.OutOrStdout(), escape.SanitizeLine(args[0])+": nothing found")
		default:
			for _, f := range findings {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), escape.SanitizeLine(f.String()))
			}
		}
		if err == nil && len(findings) > 0 {
			return exitFail
		}
		return err
	}
	return cmd
}
