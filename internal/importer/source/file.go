// Package source opens input files and pipes, and removes their compression and UTF-16 encoding.
package source

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/evigate/evigate/internal/jsonscan"
	"github.com/evigate/evigate/internal/ledgercodec"
	"github.com/evigate/evigate/internal/problem"
)

// HeadSize is the number of bytes read for format detection.
const HeadSize = 64 << 10

// File is one input file or pipe. Its readers return the decompressed content.
type File struct {
	// Name is the path as shown in messages.
	Name string
	// IsExplicit is true if the path was an argument, in which case it must contain results.
	IsExplicit bool
	// Head is the first HeadSize bytes of the content. It is nil after format detection.
	Head []byte
	// Signature describes the content if it is JSON.
	Signature jsonscan.Signature

	Context context.Context
	// path is a regular file with the content, or "" while the content is only in pipe or buffered.
	path        string
	isEncoded   bool          // path may be compressed or in UTF-16
	pipe        io.ReadCloser // content that can be read once
	isTemporary bool          // path is a temporary copy
	buffered    []byte        // the full content of a pipe shorter than HeadSize
}

// StdinName is the name of standard input in messages, and its default variant.
const StdinName = "stdin"

// Open reads the head of the file or named pipe at path.
func Open(ctx context.Context, path string) (*File, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, WrapPathError(err, path)
	}
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return OpenPipe(ctx, path, f)
	}
	s := &File{Context: ctx, Name: path, path: path}
	r, err := s.readHead(f)
	if err != nil {
		return nil, err
	}
	return s, r.Close()
}

// OpenPipe reads the head of pipe, and takes ownership of it.
func OpenPipe(ctx context.Context, name string, pipe io.ReadCloser) (*File, error) {
	s := &File{Context: ctx, Name: name}
	r, err := s.readHead(pipe)
	if err != nil {
		return nil, err
	}
	if len(s.Head) < HeadSize {
		s.buffered = s.Head
		return s, r.Close()
	}
	s.pipe = readCloser{io.MultiReader(bytes.NewReader(s.Head), r), r.Close}
	return s, nil
}

func (s *File) readHead(raw io.ReadCloser) (io.ReadCloser, error) {
	r, compressed, err := decodeStream(s.Context, raw)
	if err != nil {
		return nil, problem.AddLocation(err, s.Name, 0)
	}
	s.isEncoded = compressed
	s.Head, err = io.ReadAll(io.LimitReader(r, HeadSize))
	if err != nil {
		_ = r.Close()
		return nil, problem.AddLocation(err, s.Name, 0)
	}
	s.Signature = jsonscan.ReadSignature(bytes.NewReader(s.Head))
	return r, nil
}

// OpenOnce returns the content for the final read. Unlike [File.Open], it never copies a pipe to disk.
func (s *File) OpenOnce() (io.ReadCloser, error) {
	if r := s.pipe; r != nil {
		s.pipe = nil
		return r, nil
	}
	return s.Open()
}

// Open returns a reader of the full content. It may be called repeatedly.
func (s *File) Open() (io.ReadCloser, error) {
	if s.buffered != nil {
		return io.NopCloser(bytes.NewReader(s.buffered)), nil
	}
	if s.pipe != nil {
		if err := s.spoolToFile(); err != nil {
			return nil, err
		}
	}
	f, err := os.Open(s.path)
	if err != nil {
		return nil, WrapPathError(err, s.Name)
	}
	if !s.isEncoded {
		return readCloser{&contextReader{ctx: s.Context, r: f}, f.Close}, nil
	}
	r, _, err := decodeStream(s.Context, f)
	return r, problem.AddLocation(err, s.Name, 0)
}

// ReadRandomAccess calls consume with an [io.ReaderAt] of the content.
func (s *File) ReadRandomAccess(consume func(r io.ReaderAt, size int64) error) error {
	if s.buffered != nil {
		return problem.AddLocation(consume(bytes.NewReader(s.buffered), int64(len(s.buffered))), s.Name, 0)
	}
	if s.pipe != nil || s.isEncoded {
		if err := s.spoolToFile(); err != nil {
			return err
		}
	}
	f, err := os.Open(s.path)
	if err != nil {
		return WrapPathError(err, s.Name)
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return WrapPathError(err, s.Name)
	}
	return problem.AddLocation(consume(f, info.Size()), s.Name, 0)
}

const maxSpooledBytes = 2 << 30

// spoolToFile copies the content to a temporary file with mode 0600.
func (s *File) spoolToFile() error {
	limit := int64(math.MaxInt64 - 1) // decompression has its own limit
	if s.pipe != nil {
		limit = maxSpooledBytes
	}
	r, err := s.OpenOnce()
	if err != nil {
		return err
	}
	defer r.Close()
	f, err := os.CreateTemp("", "evigate-input-")
	if err != nil {
		return problem.AddLocation(problem.New("cannot make a temporary copy: "+err.Error(), "set TMPDIR to a writable directory"), s.Name, 0)
	}
	s.path, s.isEncoded, s.isTemporary = f.Name(), false, true
	n, err := io.Copy(f, io.LimitReader(r, limit+1))
	if n > limit {
		err = problem.New("the piped input exceeds the limit of 2 GiB", "save the log to a file, and specify its path")
	}
	if closeErr := f.Close(); err == nil {
		err = closeErr
	}
	return problem.AddLocation(err, s.Name, 0)
}

// Close closes an unread pipe and removes the temporary copy.
func (s *File) Close() {
	if s.pipe != nil {
		_ = s.pipe.Close()
	}
	if s.isTemporary {
		_ = os.Remove(s.path)
	}
}

// GetBaseName returns the file name without its directory and extensions.
func (s *File) GetBaseName() string {
	return ledgercodec.GetBaseName(TrimCompressionSuffix(s.Name))
}

// GetExtension returns the lower-case extension of name, ignoring a compression suffix.
func GetExtension(name string) string {
	return strings.ToLower(filepath.Ext(TrimCompressionSuffix(name)))
}

// TrimCompressionSuffix returns name without a gzip or zstd extension.
func TrimCompressionSuffix(name string) string {
	return strings.TrimSuffix(name, GetCompressionSuffix(name))
}

// GetCompressionSuffix returns the gzip or zstd extension of name, or "".
func GetCompressionSuffix(name string) string {
	switch ext := filepath.Ext(name); strings.ToLower(ext) {
	case ".gz", ".gzip", ".zst", ".zstd":
		return ext
	}
	return ""
}

// FindSibling returns the file at the path elem relative to the directory of s, or its compressed copy, or nil.
func (s *File) FindSibling(elem ...string) *File {
	if s.Name == StdinName {
		return nil
	}
	path := filepath.Join(filepath.Dir(s.Name), filepath.Join(elem...))
	for _, ext := range []string{"", ".gz", ".zst"} {
		if info, err := os.Stat(path + ext); err == nil && info.Mode().IsRegular() {
			return &File{Context: s.Context, Name: path + ext, path: path + ext, isEncoded: true}
		}
	}
	return nil
}

// GetDirectoryName returns the name of the file's directory, or of its ancestor ancestorLevel levels higher.
func (s *File) GetDirectoryName(ancestorLevel int) string {
	dir, _ := filepath.Abs(s.Name)
	for range ancestorLevel + 1 {
		dir = filepath.Dir(dir)
	}
	return filepath.Base(dir)
}

// ComputeDigest hashes the content. It is the run ID for formats without one, so that copies are deduplicated.
func (s *File) ComputeDigest() (string, error) {
	r, err := s.Open()
	if err != nil {
		return "", err
	}
	defer r.Close()
	h := xxh3.New()
	if _, err := io.Copy(h, r); err != nil {
		return "", problem.AddLocation(err, s.Name, 0)
	}
	return fmt.Sprintf("%016x", h.Sum64()), nil
}

// GetRunID returns recordedID, or the digest of the content if that is empty.
func (s *File) GetRunID(recordedID string) (string, error) {
	if recordedID != "" {
		return recordedID, nil
	}
	return s.ComputeDigest()
}

// WrapPathError converts an error from opening or listing name to a [problem.Error].
func WrapPathError(err error, name string) error {
	switch pathErr, ok := errors.AsType[*fs.PathError](err); {
	case errors.Is(err, fs.ErrNotExist):
		err = problem.New("no such file or directory", "check the path")
	case ok:
		err = problem.New(pathErr.Err.Error(), "check that the path can be read")
	}
	return problem.AddLocation(err, name, 0)
}

type readCloser struct {
	io.Reader
	close func() error
}

func (r readCloser) Close() error { return r.close() }

type contextReader struct {
	ctx       context.Context
	r         io.Reader
	byteCount uint64
}

func (r *contextReader) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := r.r.Read(p)
	r.byteCount += uint64(n)
	return n, err
}

// ScanJSON calls read with a scanner of the content, and checks that it consumed all of it.
func (s *File) ScanJSON(read func(*jsonscan.Scanner) error) error {
	r, err := s.Open()
	if err != nil {
		return err
	}
	defer r.Close()
	sc := jsonscan.New(r)
	err = read(sc)
	if err == nil {
		err = sc.ExpectEOF()
	}
	if errors.Is(err, jsonscan.ErrStop) {
		return nil
	}
	return problem.AddLocation(err, s.Name, 0)
}

// DecodeJSON decodes the file, of at most [jsonscan.MaxValueBytes], into v.
func (s *File) DecodeJSON(v any) error {
	return s.ScanJSON(func(sc *jsonscan.Scanner) error { return sc.Decode(v) })
}

// DecodeSibling decodes the result of [File.FindSibling] into v and returns it, or nil if there is none.
func (s *File) DecodeSibling(v any, elem ...string) (*File, error) {
	other := s.FindSibling(elem...)
	if other == nil {
		return nil, nil
	}
	return other, other.DecodeJSON(v)
}

// ResolvePath makes path absolute and resolves its symbolic links, as far as possible.
func ResolvePath(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		path = abs
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}
