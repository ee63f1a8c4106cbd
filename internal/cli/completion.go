package cli

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/evigate/evigate/internal/catalog"
)

// addCompletion adds examples to cobra's completion commands, and registers completion for all flag values.
func addCompletion(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	examples := map[string]string{
		"evigate completion":            "  source <(evigate completion bash)",
		"evigate completion bash":       "  source <(evigate completion bash)",
		"evigate completion zsh":        "  source <(evigate completion zsh)",
		"evigate completion fish":       "  evigate completion fish | source",
		"evigate completion powershell": "  evigate completion powershell | Out-String | Invoke-Expression",
	}
	var visitCommand func(cmd *cobra.Command)
	visitCommand = func(cmd *cobra.Command) {
		if example, ok := examples[cmd.CommandPath()]; ok {
			cmd.Example = example
		}
		if cmd.CommandPath() == "evigate completion" {
			newGroupCommand(cmd).Short = "Print the script that completes commands in a shell"
		}
		cmd.Flags().VisitAll(func(f *pflag.Flag) { registerValueCompletion(cmd, f) })
		for _, sub := range cmd.Commands() {
			visitCommand(sub)
		}
	}
	visitCommand(root)
}

// registerCompletions registers values as the only completions of flag.
func registerCompletions(cmd *cobra.Command, flag string, values ...string) {
	// It fails only for a flag that does not exist.
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)))
}

// registerValueCompletion selects the completion of f by the placeholder in its usage text. A flag
// with no registered function completes file names.
func registerValueCompletion(cmd *cobra.Command, f *pflag.Flag) {
	if _, isRegistered := cmd.GetFlagCompletionFunc(f.Name); isRegistered || f.Name == "baseline" {
		return
	}
	placeholder, _ := pflag.UnquoteUsage(f)
	switch placeholder {
	case "", "FILE", "DIR", "PATH", "SUITE", "RUN":
	case "ID=X":
		cobra.CheckErr(cmd.RegisterFlagCompletionFunc(f.Name, completeThreshold))
	default:
		registerCompletions(cmd, f.Name)
	}
}

func completeMetricThenPaths(_ *cobra.Command, args []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveDefault
	}
	return listMetricCompletions(""), cobra.ShellCompDirectiveNoFileComp
}

func completeThreshold(*cobra.Command, []string, string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return listMetricCompletions("="), cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
}

func listMetricCompletions(suffix string) (ids []cobra.Completion) {
	for _, d := range catalog.ListDefinitions() {
		ids = append(ids, cobra.CompletionWithDesc(d.ID+suffix, d.Question))
	}
	return ids
}
