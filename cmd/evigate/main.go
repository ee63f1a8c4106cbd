// Command evigate is a release gate for tool-using AI agents.
package main

import (
	"os"

	"github.com/evigate/evigate/internal/cli"
)

func main() { os.Exit(cli.Main()) }
