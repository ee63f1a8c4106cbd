package ledger

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"sync"

	"github.com/gofrs/flock"

	"github.com/evigate/evigate/internal/ledgercodec"
	"github.com/evigate/evigate/internal/problem"
)

// Line is one line of a ledger: an *evidence.Record or an *evidence.Run.
type Line interface{ Validate() error }

// Writer appends to a ledger file. It is safe for concurrent use, and concurrent appends share one fsync.
// After a failed write, every later write fails, so no data follows a truncated line.
type Writer struct {
	file *os.File
	lock *flock.Flock

	mu      sync.Mutex
	written int // the number of writes
	err     error
	content contentDigest

	syncMu sync.Mutex
	synced int // the number of writes that are durable
}

// ErrInUse is returned by [Open] if another writer has locked the ledger.
var ErrInUse = errors.New("another evigate is writing to this ledger; wait for it to end, or choose another directory")

// Open opens or creates the ledger at path for appending, and locks it against other writers. A last line that
// a crash truncated is moved to path + ".torn".
func Open(path string) (*Writer, error) {
	lock := flock.New(path + ".lock")
	if isLocked, err := lock.TryLock(); err != nil {
		return nil, err
	} else if !isLocked {
		return nil, fmt.Errorf("%s: %w", path, ErrInUse)
	}
	err := repairLastLine(path)
	if err != nil {
		return nil, errors.Join(problem.AddLocation(err, path, 0), lock.Unlock())
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return nil, errors.Join(err, lock.Unlock())
	}
	w := &Writer{file: file, lock: lock}
	if err := w.content.addFile(path, math.MaxInt64); err != nil {
		return nil, errors.Join(err, w.Close())
	}
	return w, nil
}

// repairLastLine creates the file at path, or makes it end with a complete line.
func repairLastLine(path string) error {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	if size == 0 {
		return syncDirectory(filepath.Dir(path))
	}
	tail := make([]byte, min(size, ledgercodec.MaxLineBytes+1))
	if _, err := file.ReadAt(tail, size-int64(len(tail))); err != nil {
		return err
	}
	tail = tail[bytes.LastIndexByte(tail, '\n')+1:]
	switch {
	case len(tail) == 0:
		return nil
	case ledgercodec.IsTruncated(tail):
		if err := appendFragment(path+".torn", tail); err != nil {
			return err
		}
		err = file.Truncate(size - int64(len(tail)))
	default:
		_, err = file.WriteString("\n")
	}
	return errors.Join(err, file.Sync())
}

func appendFragment(path string, fragment []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(file, "%s\n", fragment)
	return errors.Join(err, file.Sync(), file.Close())
}

// syncDirectory makes a new directory entry durable. Windows neither supports nor needs this.
func syncDirectory(path string) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	directory, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(directory.Sync(), directory.Close())
}

// Append writes lines and returns once they are on disk.
func (w *Writer) Append(lines ...Line) error {
	if err := w.Write(lines...); err != nil {
		return err
	}
	return w.Sync()
}

// Write writes lines without an fsync: they survive a process crash, but survive a power failure only after
// [Writer.Sync]. If one line is invalid, none is written.
func (w *Writer) Write(lines ...Line) error {
	var text []byte
	for _, line := range lines {
		var err error
		text, err = ledgercodec.AppendLine(text, line)
		if err != nil {
			return err
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err == nil {
		var n int
		n, w.err = w.file.Write(text)
		w.content.addBytes(text[:n])
		w.written++
	}
	return w.err
}

// Sync returns once everything written so far is on disk.
func (w *Writer) Sync() error {
	required, _ := w.getState()
	w.syncMu.Lock()
	defer w.syncMu.Unlock()
	written, err := w.getState()
	if w.synced >= required || err != nil {
		return err
	}
	if err := w.file.Sync(); err != nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.err = err
		return err
	}
	w.synced = written
	return nil
}

func (w *Writer) getState() (written int, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.written, w.err
}

// Close flushes the ledger and releases its lock.
func (w *Writer) Close() error {
	return errors.Join(w.Sync(), w.file.Close(), w.lock.Unlock())
}
