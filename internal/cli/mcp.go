package cli

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/evigate/evigate/internal/capture/mcp"
	"github.com/evigate/evigate/internal/problem"
)

func newMCPCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "mcp NAME|URL",
		Short: "Reach one of a trial's MCP servers over standard input and output",
		Long: `An agent that starts its MCP servers as commands starts this one instead. NAME is a server
under mcp in the suite. Where the agent's client does not pass its environment on, specify the URL
that the agent finds in EVIGATE_MCP_NAME.`,
		Example: "  evigate mcp shop",
		Hidden:  true,
		Args:    requireArgs(1, 1, "one server"),
		RunE: func(cmd *cobra.Command, args []string) error {
			url := args[0]
			if variable := mcp.FormatVariableName(url); !strings.HasPrefix(url, "http://") {
				url = os.Getenv(variable)
				if url == "" {
					return problem.New(variable+" is not set", fmt.Sprintf("run this from an agent whose suite has %q under mcp, and pass the agent's environment on", args[0]))
				}
			}
			return mcp.RelayStdio(cmd.Context(), url, cmd.InOrStdin(), cmd.OutOrStdout())
		},
	}
}
