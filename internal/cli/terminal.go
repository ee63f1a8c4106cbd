package cli

import (
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/evigate/evigate/internal/escape"
	"github.com/evigate/evigate/internal/report/text"
)

// detectTerminal returns the width and colour support of w, or the zero value if w is not a terminal.
func detectTerminal(w io.Writer) text.Terminal {
	file, ok := w.(*os.File)
	if !ok || !term.IsTerminal(int(file.Fd())) || os.Getenv("TERM") == "dumb" {
		return text.Terminal{}
	}
	width, _, err := term.GetSize(int(file.Fd()))
	if err != nil || width < 2 {
		width = 80
	}
	return text.Terminal{Width: width, Colour: os.Getenv("NO_COLOR") == ""}
}

// printNotes writes non-fatal warnings to standard error.
func printNotes(cmd *cobra.Command, notes ...string) {
	for _, note := range notes {
		cmd.PrintErrln("note:", escape.SanitizeLine(note))
	}
}
