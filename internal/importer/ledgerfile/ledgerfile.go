// Package ledgerfile imports evigate's own ledgers.
package ledgerfile

import (
	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/importer/format"
	"github.com/evigate/evigate/internal/importer/source"
	"github.com/evigate/evigate/internal/ledgercodec"
	"github.com/evigate/evigate/ledger"
)

// Format is the input format of this package.
type Format struct {
	// Ordered and NewBatch are the importer's options Ordered and LedgerBatch.
	Ordered  bool
	NewBatch func() ledgercodec.Batch
	// NewSink creates the sink of each worker of an unordered scan.
	NewSink func() evidence.Sink
}

// Name implements [format.Format].
func (Format) Name() string { return "its own ledgers" }

// Detect reports whether the first line has a task or is a run line.
func (Format) Detect(s *source.File) bool {
	signature := s.Signature
	task := signature.Keys["task"]
	return signature.Kind == '{' && signature.IsOneLine && (task != 0 && task != '{' || signature.HasAll("kind") && signature.HasAny("run", "format", "variants"))
}

func (f Format) Read(session *format.Session, files []*source.File) error {
	var sinks []evidence.Sink
	var batches []ledgercodec.Batch
	session.HasRecords = true // the consumer reports an empty ledger
	return format.ReadEach(session, files, func(session *format.Session, file *source.File) error {
		r, err := file.OpenOnce()
		if err != nil {
			return err
		}
		defer r.Close()
		switch {
		case f.NewBatch != nil:
			return ledgercodec.ScanInOrder(r, file.Name, reuseSinks(&batches, f.NewBatch))
		case f.Ordered:
			return ledger.Read(r, file.Name, session.GetSink())
		}
		return ledger.Scan(r, file.Name, reuseSinks(&sinks, f.NewSink))
	})
}

// MayBeLedger is the fallback for JSON Lines of no detected format, so that an invalid first row gets the ledger's
// error. In a directory, valid rows without any record field are not a ledger.
func MayBeLedger(s *source.File) bool {
	signature := s.Signature
	if (Format{}).Detect(s) || signature.Kind == '{' && signature.IsOneLine && signature.Err == nil && signature.HasAny("outcome", "checks", "variant") {
		return true
	}
	if ext := source.GetExtension(s.Name); ext != ".jsonl" && ext != ".ndjson" {
		return ext != ".json" && s.IsExplicit && signature.Kind == '{' && signature.IsOneLine
	}
	return len(s.Head) > 0 && (s.IsExplicit || signature.Kind != '{' || signature.Err != nil || signature.HasAll("kind"))
}

// reuseSinks returns a factory that reuses the sinks in made before it calls create, since a sink is much larger than a
// small ledger.
func reuseSinks[T any](made *[]T, create func() T) func() T {
	used := 0
	return func() T {
		used++
		if used > len(*made) {
			*made = append(*made, create())
		}
		return (*made)[used-1]
	}
}
