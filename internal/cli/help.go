package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/evigate/evigate/internal/escape"
	"github.com/evigate/evigate/internal/problem"
)

// The sections of a command's flags in its help, and the annotation that names a flag's section.
const (
	sectionKey     = "section"
	sectionCommand = "Flags"
	sectionDisplay = "Display"
	sectionOutput  = "Output"
	sectionInput   = "Reading logs and tables"
)

// setFlagSection assigns flags to a section of the help.
func setFlagSection(cmd *cobra.Command, section string, flags ...string) {
	for _, name := range flags {
		cmd.Flags().Lookup(name).Annotations = map[string][]string{sectionKey: {section}}
	}
}

// printHelp wraps the help to the terminal width, and lists the flags specific to cmd before the shared ones.
func printHelp(cmd *cobra.Command, _ []string) {
	var b strings.Builder
	width := detectTerminal(cmd.OutOrStdout()).GetWrapWidth()
	for paragraph := range strings.SplitSeq(strings.TrimSpace(cmp.Or(cmd.Long, cmd.Short)), "\n\n") {
		if strings.TrimLeft(paragraph, " \t") == paragraph { // an indented paragraph is code
			paragraph = escape.WrapText(paragraph, width)
		}
		b.WriteString(paragraph + "\n\n")
	}
	b.WriteString("Usage:\n")
	if cmd.Runnable() && !isGroupCommand(cmd) {
		fmt.Fprintf(&b, "  %s\n", cmd.UseLine())
	}
	if cmd.HasAvailableSubCommands() {
		fmt.Fprintf(&b, "  %s COMMAND\n", cmd.CommandPath())
	}
	writeSection := func(title, body string) {
		if body != "" {
			fmt.Fprintf(&b, "\n%s:\n%s\n", title, strings.TrimRight(body, "\n"))
		}
	}
	writeSection("Examples", cmd.Example)
	ungroupedTitle := "Commands"
	for _, group := range cmd.Groups() {
		writeSection(group.Title, formatCommandList(cmd, group.ID, width))
		ungroupedTitle = "Other"
	}
	writeSection(ungroupedTitle, formatCommandList(cmd, "", width))
	for _, title := range []string{sectionCommand, sectionDisplay, sectionOutput, sectionInput} {
		writeSection(title, formatFlagList(cmd, title, width))
	}
	if cmd.HasAvailableSubCommands() {
		fmt.Fprintf(&b, "\nFor more on one: %s COMMAND --help\n", cmd.CommandPath())
	}
	cmd.Print(b.String())
}

func formatCommandList(cmd *cobra.Command, group string, width int) (list string) {
	for _, sub := range cmd.Commands() {
		if sub.GroupID == group && !sub.Hidden {
			name := fmt.Sprintf("  %-*s ", sub.NamePadding(), sub.Name())
			list += name + strings.ReplaceAll(escape.WrapText(sub.Short, width-len(name)), "\n", "\n"+strings.Repeat(" ", len(name))) + "\n"
		}
	}
	return list
}

func formatFlagList(cmd *cobra.Command, section string, width int) string {
	selected := &pflag.FlagSet{SortFlags: cmd.Flags().SortFlags}
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if append(f.Annotations[sectionKey], sectionCommand)[0] == section && f.Name != "help" {
			selected.AddFlag(f)
		}
	})
	return selected.FlagUsagesWrapped(width)
}

// newHelpCommand replaces cobra's help command, which exits 0 for an unknown command.
func newHelpCommand() *cobra.Command {
	return &cobra.Command{
		Use: "help [COMMAND]", Short: "Show the help of a command", Example: "  evigate help run",
		ValidArgsFunction: func(cmd *cobra.Command, args []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
			parent, _, _ := cmd.Root().Find(args) // Find returns the parent of an unknown command
			return listCommandNames(parent), cobra.ShellCompDirectiveNoFileComp
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			found, rest, _ := cmd.Root().Find(args) // Find returns the parent of an unknown command
			if len(rest) > 0 && found.HasAvailableSubCommands() {
				return newUnknownCommandError(found, rest[0])
			}
			return found.Help()
		},
	}
}

// groupCommandKey is the annotation of a command that has only subcommands.
const groupCommandKey = "holder"

func isGroupCommand(cmd *cobra.Command) bool {
	_, ok := cmd.Annotations[groupCommandKey]
	return ok
}

// newGroupCommand makes cmd, which has only subcommands, print its help and reject any other argument.
func newGroupCommand(cmd *cobra.Command) *cobra.Command {
	cmd.Args, cmd.Annotations = cobra.ArbitraryArgs, map[string]string{groupCommandKey: ""}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			return newUnknownCommandError(cmd, args[0])
		}
		return cmd.Help()
	}
	return cmd
}

func newUnknownCommandError(parent *cobra.Command, name string) error {
	path := strings.TrimPrefix(parent.CommandPath()+" "+name, "evigate ")
	return problem.New(fmt.Sprintf("unknown command %q", path), problem.SuggestName(name, listCommandNames(parent)))
}

func listCommandNames(parent *cobra.Command) (names []string) {
	for _, sub := range parent.Commands() {
		if sub.IsAvailableCommand() {
			names = append(names, sub.Name())
		}
	}
	return names
}

// requireArgs returns a validator that accepts minCount to maxCount arguments. Its error includes description.
func requireArgs(minCount, maxCount int, description string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < minCount || len(args) > maxCount {
			return newUsageError(cmd, cmd.Name()+" expects "+description)
		}
		return nil
	}
}

// rejectArgs is the validator of a command that accepts no positional arguments.
func rejectArgs(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return newUsageError(cmd, fmt.Sprintf("unexpected argument %q", args[0]))
	}
	return nil
}

// newUsageError returns an error whose remedy is the first example of cmd.
func newUsageError(cmd *cobra.Command, cause string) error {
	example, _, _ := strings.Cut(strings.TrimSpace(cmd.Example), "\n")
	return problem.New(cause, "for example: "+example)
}

// newFlagError adds a remedy to the flag parsing error err, such as the nearest valid flag name.
func newFlagError(cmd *cobra.Command, err error) error {
	remedy := fmt.Sprintf("see %s --help", cmd.CommandPath())
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		// Report a misspelt subcommand instead of the flags that follow it.
		if args := cmd.Flags().Args(); len(args) > 0 && isGroupCommand(cmd) {
			return newUnknownCommandError(cmd, args[0])
		}
		var names []string
		cmd.Flags().VisitAll(func(f *pflag.Flag) { names = append(names, f.Name) })
		if nearest := problem.FindNearestName(unknown.GetSpecifiedName(), names); nearest != "" && unknown.GetSpecifiedShortnames() == "" {
			remedy = "did you mean --" + nearest + "?"
		}
	}
	return problem.New(err.Error(), remedy)
}

// requirePaths is the validator of a command that requires at least one input path.
func requirePaths(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return problem.New("no input path was specified", fmt.Sprintf("name a ledger, a run directory or a log, or - for standard input; see %s --help", cmd.CommandPath()))
	}
	return nil
}
