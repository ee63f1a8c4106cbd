package events

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"
)

// maxLogBytes limits the log. A longer log is cut to maxLogBytes+1 bytes, so that its reader can detect the overflow.
const maxLogBytes = 8 << 20

const (
	pollInterval = 20 * time.Millisecond
	maxSegments  = 50_000
)

// errRewritten reports that lines may have been erased before they were collected.
var errRewritten = errors.New("the events file was removed, replaced or rewritten; only append to $EVIGATE_EVENTS")

// logFile collects the lines that an agent writes to its events file into an append-only log. It is safe
// for concurrent use.
//
// The agent sees a regular file. On Linux every open for writing receives a new, empty file, called a
// segment, so that truncating or replacing the path cannot reach earlier lines. Segments stay on disk
// as PATH.1, PATH.2 and so on. Without file leases, the path is the only segment.
// Segments that may still change are polled, which detects a rewrite through an open descriptor.
type logFile struct {
	path string

	mu       sync.Mutex
	lease    *os.File   // the leased descriptor of current, or nil
	current  *segment   // the file at path
	segments []*segment // PATH.1 onwards
	active   []*segment // the segments that may still have a writer, oldest first
	log      []byte
	err      error
	timer    *time.Timer
	closed   bool
}

type segment struct {
	path    string
	info    os.FileInfo // as of the last read
	content []byte
	logged  int // bytes of content that are in the log
}

// createLogFile creates an empty events file at path. [logFile.Close] must follow.
func createLogFile(path string) (*logFile, error) {
	file, current, err := createSegment(path)
	if err != nil {
		return nil, err
	}
	f := &logFile{path: path, current: current}
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.acquireLease(file) {
		_ = file.Close() // read-only
		f.startPolling()
	}
	return f, nil
}

func createSegment(path string) (*os.File, *segment, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	return file, &segment{path: path, info: info}, nil
}

func formatSegmentPath(path string, number int) string { return path + "." + strconv.Itoa(number) }

func (f *logFile) startPolling() {
	if f.timer != nil {
		return
	}
	f.timer = time.AfterFunc(pollInterval, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		if !f.closed {
			f.collectChanges()
			f.timer.Reset(pollInterval)
		}
	})
}

// collectChanges logs the new lines of the active segments, in order of modification time. On a tie
// the newest segment is first: older ones were collected when it was opened.
func (f *logFile) collectChanges() {
	var changed []*segment
	for _, s := range slices.Backward(append(slices.Clip(f.active), f.current)) {
		if f.refreshSegment(s, false) {
			changed = append(changed, s)
		}
	}
	slices.SortStableFunc(changed, func(a, b *segment) int { return a.info.ModTime().Compare(b.info.ModTime()) })
	for _, s := range changed {
		f.logSegment(s, bytes.LastIndexByte(s.content, '\n')+1)
	}
}

// refreshSegment rereads s if its metadata changed or force is true, and reports whether it did.
func (f *logFile) refreshSegment(s *segment, force bool) bool {
	info, err := os.Lstat(s.path)
	if err != nil || !info.Mode().IsRegular() {
		f.err = cmp.Or(f.err, errRewritten)
		return false
	}
	if !os.SameFile(info, s.info) {
		f.err, force = cmp.Or(f.err, errRewritten), true
	}
	unchanged := info.Size() == s.info.Size() && (info.Size() == 0 || !force && info.ModTime().Equal(s.info.ModTime()))
	s.info = info
	if unchanged && info.Size() == int64(len(s.content)) || len(f.log) > maxLogBytes {
		return false
	}
	content, err := readFile(s.path)
	if err != nil {
		f.err = cmp.Or(f.err, err)
		return false
	}
	if !bytes.HasPrefix(content, s.content) {
		f.preserveErased(s, content)
	}
	s.content = content
	return true
}

// preserveErased handles a segment whose content was overwritten by newContent. The erased lines go
// to a new segment, for [RecoverLog].
func (f *logFile) preserveErased(s *segment, newContent []byte) {
	f.err = cmp.Or(f.err, errRewritten)
	f.logRemainder(s)
	s.logged = 0
	for line := range bytes.Lines(s.content) {
		if !bytes.HasPrefix(newContent[s.logged:], line) {
			break
		}
		s.logged += len(line)
	}
	erased, path := s.content[s.logged:], formatSegmentPath(f.path, len(f.segments)+1)
	if os.WriteFile(path, erased, 0o600) != nil {
		return // f.err already marks the log as incomplete
	}
	if info, err := os.Lstat(path); err == nil {
		f.segments = append(f.segments, &segment{path: path, info: info, content: erased, logged: len(erased)})
	}
}

func (f *logFile) logSegment(s *segment, end int) {
	if end > s.logged {
		f.log, s.logged = appendBounded(f.log, s.content[s.logged:end]), end
	}
}

// logRemainder logs the rest of a segment that has no writer.
func (f *logFile) logRemainder(s *segment) {
	f.logSegment(s, len(s.content))
	f.log = terminateLine(f.log)
}

// terminateLine adds the missing line break after a last line that is complete JSON. The next writer
// may continue any other last line.
func terminateLine(log []byte) []byte {
	if json.Valid(log[bytes.LastIndexByte(log, '\n')+1:]) {
		return appendBounded(log, []byte("\n"))
	}
	return log
}

func appendBounded(log, data []byte) []byte {
	return append(log, data[:min(len(data), maxLogBytes+1-len(log))]...)
}

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, maxLogBytes+1))
}

// getLog returns the log as of the last poll.
func (f *logFile) getLog() []byte {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clip(f.log)
}

// flushLog collects everything that has been written, and returns the log. Call it when the agent's
// processes have exited. An error means that the log may be incomplete.
func (f *logFile) flushLog() ([]byte, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.collectChanges()
	for _, s := range append(slices.Clip(f.segments), f.current) {
		f.refreshSegment(s, s == f.current || slices.Contains(f.active, s))
		if s.logged < len(s.content) {
			f.logRemainder(s)
		}
	}
	return slices.Clip(f.log), f.err
}

// Close stops collecting, and leaves the files on disk. It may be called more than once.
func (f *logFile) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closed = true
	f.releaseLease()
	if f.timer != nil {
		f.timer.Stop()
	}
}

// RecoverLog returns the log of an events file whose collector has crashed.
func RecoverLog(path string) (log []byte, err error) {
	for number, last := 1, false; !last; number++ {
		segmentPath := formatSegmentPath(path, number)
		info, statErr := os.Lstat(segmentPath)
		last = statErr != nil
		if last {
			segmentPath = path
			info, statErr = os.Lstat(path)
		}
		if errors.Is(statErr, os.ErrNotExist) && number == 1 {
			return nil, nil // the agent never started
		} else if statErr != nil || !info.Mode().IsRegular() {
			return log, errRewritten
		}
		content, err := readFile(segmentPath)
		if err != nil {
			return log, err
		}
		log = terminateLine(appendBounded(log, content))
	}
	return log, nil
}
