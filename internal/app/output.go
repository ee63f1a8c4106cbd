package app

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/app/analysis"
	"github.com/evigate/evigate/internal/explore/archive"
	"github.com/evigate/evigate/internal/importer"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/report"
)

// OutputFile is a report file and its format.
type OutputFile struct {
	Format report.Format
	Path   string
}

// ParseOutputFiles parses --output values, each of which is FILE or FORMAT=FILE.
func ParseOutputFiles(values []string) (files []OutputFile, err error) {
	for _, value := range values {
		name, path, hasName := strings.Cut(value, "=")
		format, err := report.GetFormat(name)
		if !hasName || err != nil {
			path = value
			format, err = report.GetFormatByExtension(path)
		}
		switch {
		case path == "" || path == "-":
			return nil, problem.New(fmt.Sprintf("--output %q names no file", value), "name one, or use --format for standard output")
		case err != nil:
			return nil, err
		case slices.ContainsFunc(files, func(f OutputFile) bool {
			return f.Format.Name != format.Name && filepath.Clean(f.Path) == filepath.Clean(path)
		}):
			return nil, &problem.Error{File: path, Cause: "--output names this file for two formats", Remedy: "use a separate file for each format"}
		}
		files = append(files, OutputFile{format, path})
	}
	return files, nil
}

// CheckOutputFiles returns an error if one of files would overwrite data under inputPaths.
func CheckOutputFiles(files []OutputFile, inputPaths []string) error {
	for _, file := range files {
		if info, err := os.Stat(file.Path); err != nil || !info.Mode().IsRegular() || info.Size() == 0 || isJSONReport(file.Path) {
			continue
		}
		if slices.ContainsFunc(inputPaths, func(input string) bool { return importer.MayRead(input, file.Path) }) {
			return &problem.Error{File: file.Path, Cause: "the file is among the inputs, and --output would overwrite it", Remedy: "choose another name"}
		}
	}
	return nil
}

// isJSONReport reports whether path is an earlier JSON report, which may be overwritten.
func isJSONReport(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	head, _ := io.ReadAll(io.LimitReader(file, 64)) // an unreadable file does not match
	return regexp.MustCompile(`^\{\n  "format": \d+,\n  "(verdict|variants)":`).Match(head)
}

// WriteReportFile calls render before it opens path, so that a rendering error leaves no partial file.
func WriteReportFile(path string, render func(io.Writer) error) error {
	var buffer bytes.Buffer
	if err := render(&buffer); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	return os.WriteFile(path, buffer.Bytes(), 0o666)
}

// RecordLoader reads the inputs of a request a second time, for the trial pages of an HTML report.
type RecordLoader struct {
	Request analysis.Request
	// IsComparison reads each path separately, as the compare command does.
	IsComparison bool
	// Warn reports a read error. The metrics and the verdict remain valid.
	Warn func(message string)

	stdinCopy    bytes.Buffer
	stdinEncoder *zstd.Encoder
}

// TeeStdin returns the reader that the first pass must use in place of l.Request.Stdin. It retains a
// compressed copy, because standard input can be read only once.
func (l *RecordLoader) TeeStdin() io.Reader {
	l.stdinEncoder, _ = zstd.NewWriter(&l.stdinCopy, zstd.WithEncoderLevel(zstd.SpeedFastest)) // the option is valid
	return io.TeeReader(l.Request.Stdin, l.stdinEncoder)
}

// LoadRecords returns the records that options select. It skips named pipes.
func (l *RecordLoader) LoadRecords(ctx context.Context, options archive.Options) *archive.Archive {
	request := l.Request
	pathGroups := [][]string{request.Paths}
	if l.IsComparison {
		pathGroups = slices.Collect(slices.Chunk(request.Paths, 1))
	}
	if path, _, exists := analysis.SplitBaseline(request.Baseline); exists {
		pathGroups = append(pathGroups, []string{path})
	}
	records, err := archive.New(options, func(newSink func() evidence.Sink) error {
		for _, paths := range pathGroups {
			if l.stdinEncoder != nil && l.stdinEncoder.Close() == nil {
				request.Stdin, _ = zstd.NewReader(bytes.NewReader(l.stdinCopy.Bytes()), zstd.WithDecoderConcurrency(1)) // the option is valid
			}
			request.Paths = slices.DeleteFunc(slices.Clone(paths), isPipe)
			if len(request.Paths) == 0 {
				continue
			}
			if err := analysis.Records(ctx, request, newSink); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		l.Warn("some trial pages have no records: " + err.Error())
	}
	return records
}

// isPipe reports whether path is a special file, which would block or be empty if it were opened again.
func isPipe(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.IsDir() && !info.Mode().IsRegular()
}
