package ledgercodec

import (
	"bytes"
	"io"
	"slices"
	"sync"

	"github.com/evigate/evigate/internal/problem"
)

// chunkBytes is small enough that a chunk stays in the CPU cache between reading and decoding.
const chunkBytes = 256 << 10

const firstReadBytes = 4 << 10

// Stream splits a ledger into chunks of complete lines. It is safe for concurrent use by its workers.
type Stream struct {
	name           string
	defaultVariant string

	mu          sync.Mutex
	reader      io.Reader
	partialLine []byte // the incomplete last line of the previous read
	line        int    // the number of the next chunk's first line
	done        bool
	err         error
	errLine     int
}

// NewStream returns a Stream of r. name is the location of errors and the default run, and its
// [GetBaseName] is the default variant.
func NewStream(r io.Reader, name string) *Stream {
	return &Stream{name: name, defaultVariant: GetBaseName(name), reader: r, line: 1}
}

// Err returns the error with the lowest line number, or nil. Call it after all workers have stopped.
func (s *Stream) Err() error { return problem.AddLocation(s.err, s.name, s.errLine) }

// readChunk fills buffer and returns complete lines, the line number of the first, and whether more may
// follow. Only the last line of the stream can be without a newline.
func (s *Stream) readChunk(buffer *[]byte) (chunk []byte, line int, more bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.done {
		return nil, 0, false
	}
	b := append((*buffer)[:0], s.partialLine...)
	end := 0
	for end == 0 && !s.done {
		// The 8 extra bytes allow a byte-order mark and CRLF on a line of exactly MaxLineBytes.
		if len(b) > MaxLineBytes+8 {
			s.recordErrorLocked(errTooLong, s.line)
			return nil, 0, false
		}
		from := len(b)
		var err error
		b, err = appendChunk(b, s.reader)
		if i := bytes.LastIndexByte(b[from:], '\n'); i >= 0 {
			end = from + i + 1
		}
		if err == io.EOF { //nolint:errorlint // a wrapped EOF is a truncated archive
			s.done, end = true, len(b)
		} else if err != nil {
			s.recordErrorLocked(err, s.line+bytes.Count(b, []byte{'\n'}))
		}
	}
	*buffer, s.partialLine = b, append(s.partialLine[:0], b[end:]...)
	line = s.line
	s.line += bytes.Count(b[:end], []byte{'\n'})
	return b[:end], line, !s.done
}

// appendChunk appends up to chunkBytes from r to b, and reserves capacity for the padding. A new buffer starts
// at firstReadBytes, because zeroing a full chunk would dominate the time for a file of one row.
func appendChunk(b []byte, r io.Reader) (_ []byte, err error) {
	for end := len(b) + chunkBytes; len(b) < end && err == nil; {
		size := end - len(b)
		if cap(b) == 0 {
			size = firstReadBytes
		}
		b = slices.Grow(b, size+padding)
		var n int
		n, err = readFull(r, b[len(b):][:size])
		b = b[:len(b)+n]
	}
	return b, err
}

// readFull is like io.ReadFull, but returns r's error unchanged. A decompressor's ErrUnexpectedEOF means a
// truncated file, and must not be mistaken for a short last chunk.
func readFull(r io.Reader, b []byte) (n int, err error) {
	for n < len(b) && err == nil {
		var count int
		count, err = r.Read(b[n:])
		n += count
	}
	return n, err
}

// recordError ends the stream. Workers finish their current chunks, and the error with the lowest line is
// retained.
func (s *Stream) recordError(err error, line int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.recordErrorLocked(err, line)
}

func (s *Stream) recordErrorLocked(err error, line int) {
	s.done = true
	if s.err == nil || line < s.errLine {
		s.err, s.errLine = err, line
	}
}
