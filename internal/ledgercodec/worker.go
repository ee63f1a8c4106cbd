package ledgercodec

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/go-faster/jx"
	"github.com/zeebo/xxh3"

	"github.com/evigate/evigate/evidence"
)

// GetBaseName returns the file name of path without its directory, compression suffix and extension.
func GetBaseName(path string) string {
	name := strings.TrimSuffix(strings.TrimSuffix(filepath.Base(path), ".gz"), ".zst")
	if stem := strings.TrimSuffix(name, filepath.Ext(name)); stem != "" {
		return stem
	}
	return name
}

// Worker decodes chunks of a [Stream] into one sink. Several workers may share a stream.
type Worker struct {
	stream  *Stream
	sink    evidence.Sink
	decoder *decoder

	buffer    []byte
	chunk     []byte // a prefix of buffer
	firstLine int    // the line number at which chunk starts
}

// NewWorker returns a Worker that passes lines of s to sink.
func (s *Stream) NewWorker(sink evidence.Sink) *Worker {
	return &Worker{stream: s, sink: sink, decoder: newDecoder(newPredictions())}
}

// DecodeAll decodes chunks until the stream ends or fails.
func (w *Worker) DecodeAll() {
	for w.DecodeNextChunk() {
	}
}

// DecodeNextChunk decodes one chunk and reports whether more may follow.
func (w *Worker) DecodeNextChunk() (hasMore bool) {
	w.chunk, w.firstLine, hasMore = w.stream.readChunk(&w.buffer)
	return w.decodeChunk() == nil && hasMore
}

// decodeChunk decodes w.chunk. An error is also recorded in the stream.
func (w *Worker) decodeChunk() error {
	w.decoder.clearCache()
	isValidUTF8 := utf8.Valid(w.chunk)
	for line, rest := w.firstLine, w.chunk; len(rest) > 0; line++ {
		text, after, hasNewline := bytes.Cut(rest, []byte{'\n'})
		rest = after
		if err := w.decodeLine(text, line, isValidUTF8, hasNewline); err != nil {
			w.stream.recordError(err, line)
			return err
		}
	}
	return nil
}

const byteOrderMark = "\uFEFF"

func (w *Worker) decodeLine(text []byte, number int, isValidUTF8, hasNewline bool) error {
	// Files joined with cat have a byte-order mark on later lines too.
	text = bytes.TrimSpace(bytes.TrimPrefix(text, []byte(byteOrderMark)))
	if len(text) == 0 {
		return nil
	}
	origin := evidence.Origin{File: w.stream.name, Line: number}
	if len(text) > MaxLineBytes {
		return errTooLong
	}
	if !hasNewline && IsTruncated(text) {
		w.sink.ReportTruncatedLine(findVariant(text), origin)
		return nil
	}
	if !isValidUTF8 && !utf8.Valid(text) {
		return errNotUTF8
	}
	record, run, err := w.decoder.decodeLine(text)
	if err != nil {
		return err
	}
	if run != nil {
		if run.Run == "" {
			run.Run = w.stream.name
		}
		return w.sink.Run(run, origin)
	}
	if record.Run == "" {
		record.Run = w.stream.name
	}
	if record.Variant == "" {
		record.Variant = w.stream.defaultVariant
	}
	origin.Digest = xxh3.Hash(text)
	return w.sink.Record(record, origin)
}

// IsTruncated reports whether text, a last line without a newline, is the result of a crash: a prefix of a
// JSON object, or the zeros of an unwritten disk block.
func IsTruncated(text []byte) bool {
	text = bytes.TrimRight(text, "\x00")
	if len(text) == 0 {
		return true
	}
	if text[0] != '{' || exceedsDepth(text, MaxDepth) {
		return false
	}
	return errors.Is(json.NewDecoder(bytes.NewReader(text)).Decode(new(struct{})), io.ErrUnexpectedEOF)
}

// findVariant returns the variant of a truncated line, or "" if fragment ends before it.
func findVariant(fragment []byte) (variant string) {
	// The fragment is invalid JSON, so an error is expected.
	_ = jx.DecodeBytes(fragment).Obj(func(d *jx.Decoder, key string) (err error) {
		if key != "variant" {
			return d.Skip()
		}
		variant, err = d.Str()
		return err
	})
	return variant
}
