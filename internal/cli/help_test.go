package cli

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestEveryCommandHasAnExample(t *testing.T) {
	var visitCommand func(cmd *cobra.Command)
	visitCommand = func(cmd *cobra.Command) {
		if !cmd.Hidden && (cmd.Short == "" || !strings.Contains(cmd.Example, cmd.CommandPath())) {
			t.Errorf("%s needs a summary, and an example that uses it", cmd.CommandPath())
		}
		for _, sub := range cmd.Commands() {
			visitCommand(sub)
		}
	}
	visitCommand(newRootCommand())
}
