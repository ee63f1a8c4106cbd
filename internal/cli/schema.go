package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/evigate/evigate/internal/ledgercodec"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/production/settings"
	"github.com/evigate/evigate/internal/suite/schema"
)

func newSchemaCommand() *cobra.Command {
	schemas := map[string]func() ([]byte, error){"ledger": ledgercodec.GenerateJSONSchema, "policy": schema.GeneratePolicy, "serve": settings.GenerateSchema, "suite": schema.GenerateSuite}
	names := slices.Sorted(maps.Keys(schemas))
	return &cobra.Command{
		Use: "schema " + strings.Join(names, "|"), GroupID: groupInspect, ValidArgs: names,
		Short: "Print the JSON Schema of a file that you write",
		Long: `Print the JSON Schema of a suite, a policy, serve's settings or one line of a ledger. An editor with a
YAML language server completes and checks a file whose first line names the schema:

  # yaml-language-server: $schema=suite.schema.json`,
		Example: "  evigate schema suite > suite.schema.json",
		RunE: func(cmd *cobra.Command, args []string) error {
			name := strings.Join(args, " ")
			if name == "" {
				return problem.New("schema needs the kind of file", problem.SuggestName(name, names))
			}
			if schemas[name] == nil {
				return problem.New(fmt.Sprintf("there is no schema %q", name), problem.SuggestName(name, names))
			}
			text, err := schemas[name]()
			if err == nil {
				_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s\n", text)
			}
			return err
		},
	}
}
