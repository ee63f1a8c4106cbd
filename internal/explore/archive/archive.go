// Package archive stores complete records compressed in memory, so that a page can show any trial
// without reading the input again. The metrics retain only a few attributes of each record.
package archive

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"github.com/zeebo/xxh3"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/recordops"
	"github.com/evigate/evigate/internal/secret"
)

// Key identifies one trial, with all of its attempts and revisions.
type Key uint64

// ComputeKey returns a trial's key. A trial without a number, for which number is -1, is identified by origin.
func ComputeKey(run, variant, task string, number int, origin evidence.Origin) Key {
	var buffer [160]byte
	b := buffer[:0]
	if number >= 0 {
		origin = evidence.Origin{}
	}
	for _, part := range [...]string{run, variant, task, origin.File} {
		b = append(append(b, part...), 0xff)
	}
	b = strconv.AppendInt(append(strconv.AppendInt(b, int64(number), 10), 0xff), int64(origin.Line), 10)
	return Key(xxh3.Hash(b))
}

// Line is a record and its position in the input.
type Line struct {
	*evidence.Record
	Origin evidence.Origin
	// masker masks the record's secrets in its transcript.
	masker *secret.Masker
}

// Archive is safe for concurrent use.
type Archive struct {
	blocks []*block
	// heads and locations are a chained hash table. heads contains, for each bucket, the index of its
	// first location. Index 0 is unused and ends a chain.
	heads     []uint32
	locations []location
}

// location identifies an entry by its block index and entry index. next is the next location of its bucket.
type location struct{ block, entry, next uint32 }

// Options select the data to store.
type Options struct {
	// Keys, if not nil, restricts the archive to these trials.
	Keys map[Key]bool
	// Searchable enables [Archive.GetSearchText].
	Searchable bool
}

// New stores the records that read sends to its sinks. The archive is usable even if read returns an error.
func New(o Options, read func(newSink func() evidence.Sink) error) (*Archive, error) {
	var mu sync.Mutex
	var writers []*blockWriter
	err := read(func() evidence.Sink {
		mu.Lock()
		defer mu.Unlock()
		writers = append(writers, &blockWriter{Options: o})
		return writers[len(writers)-1]
	})
	a := &Archive{}
	for _, p := range writers {
		p.flushBlock()
		a.blocks = append(a.blocks, p.blocks...)
	}
	a.buildIndex()
	return a, err
}

// buildIndex uses one bucket per entry. Keys are hashes, so the buckets fill evenly.
func (a *Archive) buildIndex() {
	size := 1
	for _, b := range a.blocks {
		size += len(b.entries)
	}
	a.heads, a.locations = make([]uint32, size), make([]location, 1, size)
	for i, b := range a.blocks {
		for j, e := range b.entries {
			head := &a.heads[e.key%Key(size)]
			a.locations = append(a.locations, location{uint32(i), uint32(j), *head})
			*head = uint32(len(a.locations) - 1)
		}
	}
}

// findEntries yields the block and the entry index of each line with this key, in reverse input order.
func (a *Archive) findEntries(key Key) iter.Seq2[*block, int] {
	return func(yield func(*block, int) bool) {
		for i := a.heads[key%Key(len(a.heads))]; i != 0; i = a.locations[i].next {
			l := a.locations[i]
			if b := a.blocks[l.block]; b.entries[l.entry].key == key && !yield(b, int(l.entry)) {
				return
			}
		}
	}
}

// LoadHistory returns a trial's lines from newest to oldest, starting with the line at current. It
// omits newer lines, so that a page is consistent with the metrics. It is empty if no line is at current.
func (a *Archive) LoadHistory(key Key, current evidence.Origin) ([]*Line, error) {
	var lines []*Line
	var currentBlock *block // findEntries yields the entries of a block consecutively
	var data []byte
	for b, i := range a.findEntries(key) {
		if b != currentBlock {
			var err error
			if data, err = getDecoder().DecodeAll(b.compressed, nil); err != nil {
				return nil, err
			}
			currentBlock = b
		}
		line, err := b.decodeLine(data, i)
		if err != nil {
			return nil, err
		}
		lines = append(lines, line)
	}
	// Among duplicate lines, as in a run and its regraded copy, prefer the one in the current file.
	computeDistance := func(l *Line) int {
		return slices.Index([]bool{l.Origin == current, l.Origin.File == current.File, true}, true)
	}
	slices.SortFunc(lines, func(x, y *Line) int {
		return cmp.Or(recordops.CompareLines(y.Record, x.Record), computeDistance(x)-computeDistance(y), cmp.Compare(x.Origin.String(), y.Origin.String()))
	})
	first := slices.IndexFunc(lines, func(l *Line) bool { return l.Origin == current })
	if first < 0 {
		return nil, nil
	}
	var history []*Line
	for i, l := range lines[first:] {
		// A start line is included only if its attempt has no other line.
		last := lines[first+max(i-1, 0)]
		if i == 0 || l.Attempt != last.Attempt || l.Revision != last.Revision && l.Kind != evidence.KindStart {
			history = append(history, l)
		}
	}
	return history, nil
}

const maxTranscriptBytes = 64 << 20

// LoadTranscript sets Messages from the file l.Transcript. That path is untrusted, so it cannot leave
// the ledger's directory, even through a symbolic link. Errors appear in reports, so they contain no local path.
func (l *Line) LoadTranscript() error {
	if l.Transcript == "" || l.Messages != nil {
		return nil
	}
	if ledger, err := os.Stat(l.Origin.File); err != nil || !ledger.Mode().IsRegular() {
		return errors.New("the ledger came through a pipe, so its directory is unknown")
	}
	root, err := os.OpenRoot(filepath.Dir(l.Origin.File))
	if err != nil {
		return errors.New("the ledger's directory cannot be read")
	}
	defer root.Close()
	name := filepath.FromSlash(l.Transcript)
	switch info, err := root.Stat(name); {
	case err != nil || !info.Mode().IsRegular():
		return errors.New("there is no such file inside the ledger's directory")
	case info.Size() > maxTranscriptBytes:
		return fmt.Errorf("the file is larger than %d MiB", maxTranscriptBytes>>20)
	}
	data, err := root.ReadFile(name)
	if err != nil || json.Unmarshal(data, &l.Messages) != nil {
		l.Messages = nil
		return errors.New("the file is not a JSON array of messages")
	}
	l.masker.MaskValue(&l.Messages)
	return nil
}
