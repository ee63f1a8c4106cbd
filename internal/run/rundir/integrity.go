package rundir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/ledger"
)

// ReplaceLedger renames a ledger that another process changed, and starts a new one that contains only
// d.Run, with reason as the cause of its invalidity. No other goroutine may use d.Ledger during the call.
func (d *Directory) ReplaceLedger(reason string) error {
	name := filepath.Join(d.Path, ledger.FileName)
	_ = d.Ledger.Close() // its content is no longer evidence
	if err := os.Rename(name, name+".changed-"+NewRunID()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.MkdirAll(d.Path, 0o777); err != nil {
		return err
	}
	writer, err := ledger.Open(name)
	if err != nil {
		return err
	}
	d.Ledger, d.Run.Invalid = writer, reason
	return writer.Append(&d.Run)
}

// AppendInvalidLine durably records that the run is invalid. Unlike [Directory.AppendRunLine], it may
// run concurrently with trials, because it sets only d.Run.Invalid.
func (d *Directory) AppendInvalidLine(reason string) error {
	d.Run.Invalid = reason
	return d.Ledger.Append(&evidence.Run{Run: d.Run.Run, Invalid: reason})
}
