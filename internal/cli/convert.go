package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/evigate/evigate/internal/app/convert"
	"github.com/evigate/evigate/internal/problem"
)

func newConvertCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "convert PATH...", GroupID: groupInspect, Args: requirePaths,
		Short: "Write any supported input as evidence records",
		Long:  "Write any ledger, run directory or supported log to standard output as evidence records.",
		Example: `  evigate convert results.json > ledger.jsonl
  evigate convert runs/today --to csv > trials.csv`,
	}
	input := addInputFlags(cmd)
	to := cmd.Flags().String("to", "jsonl", "`FORMAT` to write: jsonl or csv")
	var variants []string
	addVariantFlag(cmd, &variants)
	registerCompletions(cmd, "to", "jsonl", "csv")
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		if *to != "jsonl" && *to != "csv" {
			return problem.New(fmt.Sprintf("cannot convert to %q", *to), "use jsonl or csv")
		}
		warn := func(warnings ...string) { printNotes(cmd, warnings...) }
		return convert.Write(cmd.Context(), cmd.OutOrStdout(), paths, convert.Options{Input: *input, Table: *to == "csv", Variants: variants, Warn: warn})
	}
	return cmd
}
