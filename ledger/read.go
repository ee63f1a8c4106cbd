// Package ledger reads and writes evidence as JSON Lines, with one object per line.
package ledger

import (
	"io"
	"os"
	"runtime"
	"sync"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/ledgercodec"
)

// FileName is the name of the ledger file in a run directory.
const FileName = "ledger.jsonl"

// Scan reads and validates a ledger on all cores. It calls newSink on the calling goroutine, once per
// worker; the order of lines is unspecified. name is the location of errors and the default run, and
// without its directory and extension, the default variant. If several lines are invalid, the error
// is that of the first.
func Scan(r io.Reader, name string, newSink func() evidence.Sink) error {
	return scan(r, name, runtime.GOMAXPROCS(0), newSink)
}

// Read is [Scan] with one sink, which receives the lines in order.
func Read(r io.Reader, name string, sink evidence.Sink) error {
	return scan(r, name, 1, func() evidence.Sink { return sink })
}

// Load reads the ledger file at path into memory.
func Load(path string) (*evidence.Memory, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	var all evidence.Memory
	if err := Read(f, path, &all); err != nil {
		return nil, err
	}
	return &all, nil
}

func scan(r io.Reader, name string, workerCount int, newSink func() evidence.Sink) error {
	stream := ledgercodec.NewStream(r, name)
	// An input can have thousands of small files, so a file of one chunk starts no goroutine.
	first := stream.NewWorker(newSink())
	if first.DecodeNextChunk() {
		var workers sync.WaitGroup
		for range workerCount - 1 {
			workers.Go(stream.NewWorker(newSink()).DecodeAll)
		}
		first.DecodeAll()
		workers.Wait()
	}
	return stream.Err()
}
