package importer

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/importer/format"
	"github.com/evigate/evigate/internal/importer/ledgerfile"
	"github.com/evigate/evigate/internal/importer/source"
	"github.com/evigate/evigate/internal/jsonscan"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/ledger"
)

type finder struct {
	ctx     context.Context
	options Options
	newSink func() evidence.Sink
	session *format.Session
	formats []format.Format

	files   []detectedFile
	visited map[string]bool           // by resolved path
	owners  map[string][]detectedFile // the files whose format is a SiblingOwner, by directory
	opened  []*source.File
	skipped []string
}

type detectedFile struct {
	*source.File
	format format.Format
}

// candidate is a path to examine. An explicit one must contain results; one from a directory or glob need not.
type candidate struct {
	path       string
	isExplicit bool
}

func newFinder(ctx context.Context, options Options, newSink func() evidence.Sink) *finder {
	f := &finder{ctx: ctx, options: options, newSink: newSink, session: format.NewSession(newSink), visited: map[string]bool{}, owners: map[string][]detectedFile{}}
	f.formats = f.listFormats()
	return f
}

func (f *finder) listFiles(fileFormat format.Format) (files []*source.File) {
	for _, file := range f.files {
		if file.format.Name() == fileFormat.Name() {
			files = append(files, file.File)
		}
	}
	return files
}

func (f *finder) closeFiles() {
	for _, s := range f.opened {
		s.Close()
	}
}

func (f *finder) findFiles(paths []string) error {
	var candidates []candidate
	for _, path := range paths {
		if _, err := os.Lstat(path); err == nil || !strings.ContainsAny(path, "*?[") {
			candidates = append(candidates, candidate{path, true})
			continue
		}
		matches, err := expandGlob(path)
		if err != nil {
			return source.WrapPathError(err, path)
		}
		if len(matches) == 0 {
			return problem.AddLocation(problem.New("no file matches this pattern", "check the path"), path, 0)
		}
		for _, match := range matches {
			candidates = append(candidates, candidate{path: match})
		}
	}
	if err := f.visitCandidates(candidates); err != nil {
		return err
	}
	if len(f.files) == 0 {
		return problem.AddLocation(problem.New("no result files found", f.describeFormats()), strings.Join(paths, ", "), 0)
	}
	if err := f.removeCompressedCopies(); err != nil {
		return err
	}
	if n := len(f.skipped); n > 0 {
		f.session.GetSink().AddWarning(fmt.Sprintf("skipped %s of unknown format: %s", textfmt.Pluralize(n, "file"), format.JoinNames(f.skipped)))
	}
	return nil
}

// removeCompressedCopies removes a compressed file that is next to an uncompressed copy. Tables and ledgers need not
// have a run ID, so they cannot be deduplicated later.
func (f *finder) removeCompressedCopies() error {
	first, copies := map[string]*source.File{}, map[*source.File]bool{}
	for _, s := range f.files {
		name := source.TrimCompressionSuffix(filepath.Clean(s.Name))
		other := first[name]
		if other == nil {
			first[name] = s.File
			continue
		}
		a, errA := other.ComputeDigest()
		b, errB := s.ComputeDigest()
		if err := cmp.Or(errA, errB); err != nil {
			return err
		}
		if a == b {
			copies[s.File] = true
			f.session.Warnf(s.Name, "the same run as %s, so it is counted once", other.Name)
		}
	}
	f.files = slices.DeleteFunc(f.files, func(s detectedFile) bool { return copies[s.File] })
	return nil
}

// visitCandidates visits files before directories, since a detected file may own its siblings.
func (f *finder) visitCandidates(candidates []candidate) error {
	var deferred []func() error
	for _, c := range candidates {
		info, err := os.Stat(c.path)
		switch {
		case c.path == "-":
		case err != nil && (c.isExplicit || hasDataExtension(c.path)):
			return source.WrapPathError(err, c.path)
		case err != nil, !c.isExplicit && !info.IsDir() && !info.Mode().IsRegular():
			continue
		case info.IsDir():
			deferred = append(deferred, func() error { return f.walkDirectory(c) })
			continue
		}
		if !f.markVisited(c.path) {
			continue
		}
		if unknown := f.addFile(c); unknown != nil {
			deferred = append(deferred, unknown)
		}
	}
	for _, step := range deferred {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// markVisited records the resolved path, and reports whether this is its first visit.
func (f *finder) markVisited(path string) bool {
	key := source.ResolvePath(path)
	isVisited := f.visited[key]
	f.visited[key] = true
	return !isVisited
}

func (f *finder) isOwned(path string) bool {
	path = filepath.Clean(path)
	return slices.ContainsFunc(f.owners[filepath.Dir(path)], func(owner detectedFile) bool {
		return owner.format.(format.SiblingOwner).OwnsSibling(owner.File, filepath.Base(path))
	})
}

func (f *finder) walkDirectory(dir candidate) error {
	if f.isOwned(dir.path) || !f.markVisited(dir.path) {
		return nil
	}
	entries, err := os.ReadDir(dir.path)
	if err != nil {
		return source.WrapPathError(err, dir.path)
	}
	var inside []candidate
	if slices.ContainsFunc(entries, func(e os.DirEntry) bool { return e.Name() == ledger.FileName }) {
		inside = []candidate{{filepath.Join(dir.path, ledger.FileName), true}}
		// A ledger that starts with a run line marks a run directory, which contains no other results.
		if s, err := f.openFile(inside[0].path); err != nil || s.Signature.HasAll("kind") {
			return f.visitCandidates(inside)
		}
		entries = slices.DeleteFunc(entries, func(e os.DirEntry) bool { return strings.HasPrefix(e.Name(), "labels.") || e.Name() == "transcripts" })
	}
	for _, e := range entries {
		path := filepath.Join(dir.path, e.Name())
		if !strings.HasPrefix(e.Name(), ".") && e.Name() != "node_modules" && e.Name() != "__MACOSX" {
			inside = append(inside, candidate{path: path})
		}
	}
	known := len(f.files)
	if err := f.visitCandidates(inside); err != nil {
		return err
	}
	if dir.isExplicit && len(f.files) == known && !f.containsResults(dir.path) {
		remedy := f.describeFormats()
		if slices.ContainsFunc(entries, func(e os.DirEntry) bool { return e.Name() == "evigate.yaml" || e.Name() == "evigate.yml" }) {
			remedy = "it is a suite: run it with evigate run, or specify one of its run directories in evigate-runs"
		}
		return problem.AddLocation(problem.New("the directory contains no results", remedy), dir.path, 0)
	}
	return nil
}

func (f *finder) containsResults(dir string) bool {
	prefix := source.ResolvePath(dir) + string(filepath.Separator)
	return slices.ContainsFunc(f.files, func(s detectedFile) bool { return strings.HasPrefix(source.ResolvePath(s.Name), prefix) })
}

// addFile adds c if its format is detected. Otherwise it returns a function that reports c, to be called after all of
// its possible owners were added.
func (f *finder) addFile(c candidate) (unknown func() error) {
	var fileFormat format.Format
	s, err := f.openFile(c.path)
	if err == nil {
		s.IsExplicit = c.isExplicit
		fileFormat, err = f.detectFormat(s)
	}
	if fileFormat != nil {
		s.Head = nil
		f.files = append(f.files, detectedFile{s, fileFormat})
		if _, ok := fileFormat.(format.SiblingOwner); ok {
			dir := filepath.Dir(s.Name)
			f.owners[dir] = append(f.owners[dir], detectedFile{s, fileFormat})
		}
		return nil
	}
	if err == nil {
		err = f.diagnoseUnknownFile(s)
	}
	return func() error {
		switch {
		case f.isOwned(c.path), !c.isExplicit && !hasDataExtension(c.path):
		case err != nil:
			return err
		default:
			f.skipped = append(f.skipped, c.path)
		}
		return nil
	}
}

func (f *finder) openFile(path string) (s *source.File, err error) {
	switch {
	case path != "-":
		s, err = source.Open(f.ctx, path)
	case f.options.Stdin == nil:
		err = problem.New("standard input cannot be read here", "name a file")
	default:
		s, err = source.OpenPipe(f.ctx, source.StdinName, io.NopCloser(f.options.Stdin))
	}
	if err == nil {
		f.opened = append(f.opened, s)
	}
	return s, err
}

func (f *finder) detectFormat(s *source.File) (format.Format, error) {
	matches := func(fileFormat format.Format) bool { return fileFormat.Detect(s) }
	i := slices.IndexFunc(f.formats, matches)
	if i < 0 && s.Signature.Err != nil && len(s.Head) == source.HeadSize { // the identifying keys may follow the head
		r, err := s.Open()
		if err != nil {
			return nil, err
		}
		defer r.Close()
		s.Signature = jsonscan.ReadSignature(r)
		i = slices.IndexFunc(f.formats, func(fileFormat format.Format) bool {
			return fileFormat.Name() != ledgerfile.Format{}.Name() && matches(fileFormat)
		})
	}
	switch {
	case i >= 0:
		return f.formats[i], nil
	case ledgerfile.MayBeLedger(s):
		return ledgerfile.Format{}, nil
	}
	return nil, nil
}

// diagnoseUnknownFile returns the error for a file of unknown format, or nil if it may be skipped.
func (f *finder) diagnoseUnknownFile(s *source.File) error {
	defer func() { s.Head = nil }()
	var err error
	switch {
	case len(s.Head) < source.HeadSize && len(bytes.TrimSpace(bytes.TrimPrefix(s.Head, []byte("\ufeff")))) == 0:
		err = problem.New("the file is empty, so it contains no trials", "check that the run wrote its results")
	case s.Signature.Err != nil:
		err = s.Signature.Err
	case s.Signature.Kind == '[' && len(s.Signature.Keys) == 0 && s.IsExplicit:
		err = problem.New("the JSON array contains no trials", f.describeFormats())
	case slices.Contains([]string{".pb", ".binpb"}, source.GetExtension(s.Name)) && len(s.Head) < 32: // too short for detection
		err = problem.New("the file is truncated", jsonscan.RemedyCopyAgain)
	case s.IsExplicit && slices.Contains([]string{".xlsx", ".xls", ".ods", ".numbers"}, source.GetExtension(s.Name)):
		err = problem.New("spreadsheet files are not supported", `save the sheet as "CSV UTF-8"`)
	case s.IsExplicit, source.GetExtension(s.Name) == ".eval", source.GetExtension(s.Name) == ".json" && s.Signature.Kind == 0:
		err = problem.New("unknown file format", f.describeFormats())
	}
	return problem.AddLocation(err, s.Name, 0)
}

func (f *finder) describeFormats() string {
	var names []string
	for _, fileFormat := range f.formats {
		names = append(names, fileFormat.Name())
	}
	return "evigate reads " + strings.Join(names, ", ")
}

// hasDataExtension reports whether path may contain results, in which case skipping it needs a warning.
func hasDataExtension(path string) bool {
	ext := source.GetExtension(path)
	return ext == "" && source.GetCompressionSuffix(path) != "" || slices.Contains([]string{".json", ".jsonl", ".ndjson", ".eval", ".csv", ".tsv", ".pb", ".binpb",
		".zip", ".tar", ".tgz", ".xz", ".bz2", ".lz4", ".br", ".7z", ".xlsx", ".xls", ".ods", ".parquet"}, ext)
}

// expandGlob is [filepath.Glob] with support for **. An unreadable directory is an error, since it may contain failed
// trials.
func expandGlob(pattern string) ([]string, error) {
	if before, after, deep := strings.Cut(filepath.ToSlash(pattern), "**"); deep && after != "" && after[0] != '/' {
		pattern = before + "**/*" + after // **.json
	}
	options := []doublestar.GlobOption{doublestar.WithFailOnIOErrors()}
	if strings.Contains(pattern, "**") { // symbolic links may form a cycle
		options = append(options, doublestar.WithNoFollow())
	}
	return doublestar.FilepathGlob(pattern, options...)
}

// MayRead reports whether importing input (a file, directory or glob) may read the existing file. It is conservative: a
// directory matches every data file below it.
func MayRead(input, file string) bool {
	paths := []string{file}
	if resolved, err := filepath.EvalSymlinks(file); err == nil && hasDataExtension(resolved) {
		for dir, _ := filepath.Abs(resolved); dir != filepath.Dir(dir); {
			dir = filepath.Dir(dir)
			paths = append(paths, dir)
		}
	}
	var known []os.FileInfo
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			known = append(known, info)
		}
	}
	matches, _ := expandGlob(input) // Read reports the error
	return slices.ContainsFunc(append(matches, input), func(path string) bool {
		read, err := os.Stat(path)
		return err == nil && slices.ContainsFunc(known, func(info os.FileInfo) bool { return os.SameFile(info, read) })
	})
}
