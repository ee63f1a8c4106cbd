package cli

import (
	"io"
	"os"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/evigate/evigate/internal/app"
	"github.com/evigate/evigate/internal/app/analysis"
	"github.com/evigate/evigate/internal/explore/archive"
	"github.com/evigate/evigate/internal/report"
	"github.com/evigate/evigate/internal/report/text"
)

// outputFlags select the formats and the destinations of a result.
type outputFlags struct {
	formatName   string
	outputValues []string

	stdoutFormat report.Format
	outputFiles  []app.OutputFile
}

func (f *outputFlags) bindOutputFlags(cmd *cobra.Command) {
	flags, names := cmd.Flags(), report.ListFormatNames()
	flags.StringVar(&f.formatName, "format", names[0], "`FORMAT` of standard output: "+strings.Join(names, ", "))
	flags.StringArrayVarP(&f.outputValues, "output", "o", nil, "also write `FILE`, in the format of its extension or as FORMAT=FILE; may be repeated")
	registerCompletions(cmd, "format", names...)
	setFlagSection(cmd, sectionOutput, "format", "output")
}

// parseOutputFlags parses the flags, so that an invalid value is reported before any work starts.
func (f *outputFlags) parseOutputFlags() (err error) {
	f.stdoutFormat, err = report.GetFormat(f.formatName)
	if err == nil {
		f.outputFiles, err = app.ParseOutputFiles(f.outputValues)
	}
	return err
}

// checkOutputFiles returns an error if an output file would overwrite data under inputPaths.
func (f *outputFlags) checkOutputFiles(inputPaths ...string) error {
	return app.CheckOutputFiles(f.outputFiles, inputPaths)
}

// writeOutputs calls render for standard output, and then for each output file.
func (f *outputFlags) writeOutputs(cmd *cobra.Command, render func(io.Writer, report.Format, text.Terminal) error) error {
	if err := render(cmd.OutOrStdout(), f.stdoutFormat, detectTerminal(cmd.OutOrStdout())); err != nil {
		return err
	}
	for _, file := range f.outputFiles {
		if err := app.WriteReportFile(file.Path, func(w io.Writer) error { return render(w, file.Format, text.Terminal{}) }); err != nil {
			return err
		}
	}
	return nil
}

// setRecordLoader sets the record loader of the HTML format, which reads the inputs of request again.
func (f *resultFlags) setRecordLoader(request *analysis.Request) {
	loader := &app.RecordLoader{Request: *request, IsComparison: f.options.Comparison, Warn: func(message string) { printNotes(f.cmd, message) }}
	writesHTML := f.stdoutFormat.Name == "html" || slices.ContainsFunc(f.outputFiles, func(file app.OutputFile) bool { return file.Format.Name == "html" })
	if writesHTML && slices.Contains(request.Paths, "-") {
		request.Stdin = loader.TeeStdin()
	}
	f.options.Records = func(options archive.Options) *archive.Archive { return loader.LoadRecords(f.cmd.Context(), options) }
}

// lowerGCTarget lowers the GC target before rendering. The heap then consists mostly of evidence with
// few pointers, so a collection is cheap, and garbage need not double the memory use.
func lowerGCTarget() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(20)
	}
}
