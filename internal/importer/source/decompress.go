package source

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding/unicode"

	"github.com/evigate/evigate/internal/jsonscan"
	"github.com/evigate/evigate/internal/problem"
)

// The decompressed size is limited to the larger of maxDecompressedBytes and maxCompressionRatio times the input size.
const (
	maxDecompressedBytes = 1 << 30
	maxCompressionRatio  = 200
)

const maxZstdWindowBytes = 128 << 20

// CheckDecompressedSize returns an error if decompressed exceeds the limit for an input of compressed bytes.
func CheckDecompressedSize(compressed, decompressed uint64) error {
	if decompressed <= max(maxDecompressedBytes, maxCompressionRatio*compressed) {
		return nil
	}
	return problem.New(
		fmt.Sprintf("the decompressed archive exceeds the limit of %d GiB or %d times its size, whichever is more", maxDecompressedBytes>>30, maxCompressionRatio),
		"if the archive is valid, decompress or convert it and specify the result")
}

// decodeStream decompresses gzip or zstd, and converts UTF-16, which PowerShell's redirection writes, to UTF-8. changed
// reports whether either applied. It closes raw on error.
func decodeStream(ctx context.Context, raw io.ReadCloser) (r io.ReadCloser, changed bool, err error) {
	compressed := &contextReader{ctx: ctx, r: raw}
	content := bufio.NewReader(compressed)
	closeAll := raw.Close
	switch magic, _ := content.Peek(FrameHeaderSize + 4); {
	case bytes.HasPrefix(magic, []byte{0x1f, 0x8b}):
		z, err := gzip.NewReader(content)
		if err != nil {
			_ = raw.Close()
			return nil, false, WrapArchiveError(err)
		}
		content, changed = bufio.NewReader(&limitedDecompressor{r: z, compressed: compressed}), true
	case isZstd(magic) || len(magic) > FrameHeaderSize && isZstd(magic[FrameHeaderSize:]):
		var frames io.Reader = content
		if !isZstd(magic) {
			frames = &frameReader{R: content}
		}
		z, err := zstd.NewReader(frames, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindowBytes))
		if err != nil {
			_ = raw.Close()
			return nil, false, err
		}
		closeAll = func() error { z.Close(); return raw.Close() }
		content, changed = bufio.NewReader(&limitedDecompressor{r: z, compressed: compressed}), true
	}
	if mark, _ := content.Peek(2); string(mark) == "\xff\xfe" || string(mark) == "\xfe\xff" {
		return readCloser{unicode.UTF16(unicode.LittleEndian, unicode.ExpectBOM).NewDecoder().Reader(content), closeAll}, true, nil
	}
	return readCloser{content, closeAll}, changed, nil
}

// isZstd matches a zstd frame, or the skippable frame that pzstd writes first.
func isZstd(magic []byte) bool {
	return len(magic) >= 4 && (string(magic[:4]) == "\x28\xb5\x2f\xfd" || magic[0]&0xf0 == 0x50 && string(magic[1:4]) == "\x2a\x4d\x18")
}

// frameReader removes the length prefix that the Collector's file exporter writes before each compressed request.
type frameReader io.LimitedReader

func (u *frameReader) Read(p []byte) (n int, err error) {
	if u.N == 0 {
		var length uint32
		if err := binary.Read(u.R, binary.BigEndian, &length); errors.Is(err, io.ErrUnexpectedEOF) {
			return 0, errTruncatedArchive
		} else if err != nil {
			return 0, err
		}
		u.N = int64(length)
	}
	n, err = (*io.LimitedReader)(u).Read(p)
	if errors.Is(err, io.EOF) {
		err = errTruncatedArchive // zstd would accept EOF between two frames
	}
	return n, err
}

var errTruncatedArchive = problem.New("the archive is truncated", jsonscan.RemedyCopyAgain)

// limitedDecompressor enforces the size limit on a decompressor and wraps its errors. Errors are sticky.
type limitedDecompressor struct {
	r          io.Reader
	compressed *contextReader
	n          uint64
	err        error
}

func (u *limitedDecompressor) Read(p []byte) (int, error) {
	if u.err != nil {
		return 0, u.err
	}
	n, err := u.r.Read(p)
	u.n += uint64(n)
	switch {
	case err == nil:
		u.err = CheckDecompressedSize(u.compressed.byteCount, u.n)
	case errors.Is(err, io.EOF), errors.Is(err, context.Canceled):
		u.err = err
	default:
		u.err = WrapArchiveError(err)
	}
	return n, u.err
}

// WrapArchiveError converts a decompression error to a [problem.Error].
func WrapArchiveError(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) || errors.Is(err, errTruncatedArchive) {
		return errTruncatedArchive
	}
	if errors.Is(err, zstd.ErrWindowSizeExceeded) {
		return problem.New(fmt.Sprintf("the archive's zstd window exceeds the limit of %d MiB", maxZstdWindowBytes>>20), "decompress it first, with zstd -d --long=31")
	}
	return problem.New("the archive is corrupt ("+err.Error()+")", jsonscan.RemedyCopyAgain)
}

// FrameHeaderSize is the size of the length prefix that the Collector's file exporter writes before each request.
const FrameHeaderSize = 4
