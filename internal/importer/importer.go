// Package importer reads ledgers, logs of other harnesses, traces and tables as evidence records. It finds the input
// files and detects their formats; each format is a subpackage.
package importer

import (
	"context"
	"io"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/importer/atif"
	"github.com/evigate/evigate/internal/importer/format"
	"github.com/evigate/evigate/internal/importer/harbor"
	"github.com/evigate/evigate/internal/importer/inspect"
	"github.com/evigate/evigate/internal/importer/ledgerfile"
	"github.com/evigate/evigate/internal/importer/promptfoo"
	"github.com/evigate/evigate/internal/importer/source"
	"github.com/evigate/evigate/internal/importer/swebench"
	"github.com/evigate/evigate/internal/importer/tabular"
	"github.com/evigate/evigate/internal/importer/tau2bench"
	"github.com/evigate/evigate/internal/importer/taubench"
	"github.com/evigate/evigate/internal/importer/terminalbench"
	"github.com/evigate/evigate/internal/importer/trace"
	"github.com/evigate/evigate/internal/ledgercodec"
	"github.com/evigate/evigate/internal/problem"
)

// Options configures [Read]. The zero value is valid.
type Options struct {
	// Stdin is the reader for the path "-".
	Stdin io.Reader
	// Ordered selects a single sink, which receives each file's records in source order.
	Ordered bool
	// LedgerBatch,, if set, creates the sinks for ledgers, which are then read in parallel and flushed in order.
	LedgerBatch func() ledgercodec.Batch
	// Transcripts fills Record.Messages if the source contains a conversation.
	Transcripts bool
	// Scorer names the scorer or reward that determines the outcome if a log has several.
	Scorer string
	// Map maps a record field to a table column or trace attribute.
	Map map[string]string
	// Verdicts is the path of a file of verdicts to join with traces.
	Verdicts string
	// OtherSide lists the paths of the other side of a comparison. Verdicts then covers both sides.
	OtherSide []string
}

// BeforeLogImport is called before any format other than the ledger is read. The command sets it at
// startup to tune the garbage collector, which library code must not do.
var BeforeLogImport = func() {}

// listFormats is the registry: the formats in the order in which they are detected and read.
func (f *finder) listFormats() []format.Format {
	return []format.Format{
		ledgerfile.Format{Ordered: f.options.Ordered, NewBatch: f.options.LedgerBatch, NewSink: f.newSink},
		inspect.Format{},
		taubench.Format{},
		tau2bench.Format{},
		harbor.Format{},
		atif.Format{}, // after harbor, which consumes the trajectories of its trials
		terminalbench.Format{},
		promptfoo.Format{},
		swebench.Format{},
		trace.Format{Verdicts: f.options.Verdicts, OtherSide: f.options.OtherSide, Open: f.openFile, Find: f.findTraces},
		tabular.Format{},
	}
}

// Read sends the records in paths (files, directories and globs; "-" is options.Stdin) to sinks.
// newSink is called at least once if there is any output, and only once with options.Ordered.
func Read(ctx context.Context, paths []string, options Options, newSink func() evidence.Sink) error {
	f := newFinder(ctx, options, newSink)
	defer f.closeFiles()
	if err := f.findFiles(paths); err != nil {
		return err
	}
	if options.Verdicts != "" && options.OtherSide == nil && f.listFiles(trace.Format{}) == nil {
		return problem.New("--verdicts joins verdicts to traces, and the input contains none", "remove the flag, or add the traces to the input")
	}
	session := f.session
	session.Transcripts, session.Scorer, session.Map = options.Transcripts, options.Scorer, options.Map
	session.ComputesDigests = f.listFiles(ledgerfile.Format{}) != nil
	for _, fileFormat := range f.formats {
		files := f.listFiles(fileFormat)
		if files == nil {
			continue
		}
		if _, isLedger := fileFormat.(ledgerfile.Format); !isLedger {
			BeforeLogImport()
		}
		if err := fileFormat.Read(session, files); err != nil {
			return err
		}
	}
	if !session.HasRecords {
		return session.NoTrialsErr
	}
	return nil
}

// findTraces returns the trace files in paths, and discards the warnings of their discovery.
func (f *finder) findTraces(paths []string) ([]*source.File, error) {
	other := newFinder(f.ctx, Options{}, func() evidence.Sink { return new(evidence.Memory) })
	err := other.findFiles(paths)
	f.opened = append(f.opened, other.opened...)
	return other.listFiles(trace.Format{}), err
}
