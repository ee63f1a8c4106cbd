package cli

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/app"
	"github.com/evigate/evigate/internal/app/analysis"
	"github.com/evigate/evigate/internal/escape"
	"github.com/evigate/evigate/internal/report"
	"github.com/evigate/evigate/ledger"
)

// reportFile is the HTML report in a run directory.
const reportFile = "report.html"

// gateRun gates a run directory with the policy that it records, prints the result, writes its HTML
// report, and returns the exit code of the verdict as an error.
func (f *resultFlags) gateRun(cmd *cobra.Command, dir string) error {
	r, err := f.buildRequest(dir)
	if err != nil {
		return err
	}
	r.Gates = nil // the recorded policy already includes them
	size := getLedgerSize(dir)
	result, err := analysis.Gate(cmd.Context(), r)
	if err != nil {
		refreshReport(cmd, dir) // the ledger has changed even so
		return err
	}
	verdict := f.writeResult(result, r.Paths)
	// A failure to write the report does not change the verdict.
	if err := f.writeReport(dir, result); err != nil {
		printNotes(cmd, "no HTML report: "+err.Error())
	} else {
		cmd.PrintErrln("\nReport:", escape.SanitizeLine(filepath.Join(dir, reportFile)))
	}
	if getLedgerSize(dir) != size { // the viewer applies its labels as soon as a run ends
		refreshReport(cmd, dir)
	}
	return verdict
}

func getLedgerSize(dir string) int64 {
	info, err := os.Stat(filepath.Join(dir, ledger.FileName))
	if err != nil {
		return 0
	}
	return info.Size()
}

// writeReport removes the old report first, so that a failure leaves none with an outdated verdict.
func (f *resultFlags) writeReport(dir string, result *gate.Result) error {
	path := filepath.Join(dir, reportFile)
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return app.WriteReportFile(path, func(w io.Writer) error { return report.WriteHTML(w, result, f.options) })
}

// refreshReport rewrites a run directory's report, if it has one, after its ledger has changed.
func refreshReport(cmd *cobra.Command, dir string) {
	err := os.Remove(filepath.Join(dir, reportFile))
	if errors.Is(err, fs.ErrNotExist) {
		return
	}
	f, r := &resultFlags{requestFlags: requestFlags{cmd: cmd}}, analysis.Request{Paths: []string{dir}}
	f.setRecordLoader(&r)
	var result *gate.Result
	if err == nil {
		result, err = analysis.Review(cmd.Context(), r)
	}
	if err == nil {
		err = f.writeReport(dir, result)
	}
	if err != nil {
		printNotes(cmd, "the run has changed, and its HTML report could not be written again: "+err.Error())
	}
}
