// Package tabular imports CSV and TSV tables with one trial per row, and writes records as such a table.
package tabular

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/evigate/evigate/internal/importer/format"
	"github.com/evigate/evigate/internal/importer/source"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/table"
	"github.com/evigate/evigate/internal/textfmt"
)

// Format is the input format of this package.
type Format struct{}

// Name implements [format.Format].
func (Format) Name() string { return "CSV and TSV tables" }

func (Format) Read(session *format.Session, files []*source.File) error {
	return format.ReadEach(session, files, readFile)
}

// Detect checks the extension, or else the header for a task column. Standard input needs no such column, since --map
// may name it.
func (Format) Detect(s *source.File) bool {
	if ext := source.GetExtension(s.Name); ext == ".csv" || ext == ".tsv" {
		return len(bytes.TrimSpace(s.Head)) > 0
	}
	if s.Signature.Kind != 0 || !s.IsExplicit {
		return false
	}
	t, err := table.NewReader(bytes.NewReader(s.Head), s.Name, TaskColumnNames...)
	if err != nil || len(t.Header) < 2 {
		return false
	}
	task, _ := t.FindColumn(TaskColumnNames...)
	return task >= 0 || s.Name == source.StdinName
}

type tableParser struct {
	session *format.Session
	file    *source.File
	reader  *table.Reader

	// columns contains the column indexes of each field, preferred first.
	columns map[string][]int
	tags    map[string]int
	used    map[int]bool
	// readers contains the table's fields in parse order.
	readers []fieldBinding
	// jsonFields is the table's subset of [jsonFieldNames], and jsonBuffer one row's values as a ledger line.
	jsonFields []string
	jsonBuffer []byte
	// warnings contains at most one warning per column index.
	warnings map[int]string
}

type fieldBinding struct {
	read    func(*rowBuilder, int) error
	columns []int
}

func readFile(session *format.Session, s *source.File) error {
	r, err := s.OpenOnce()
	if err != nil {
		return err
	}
	defer r.Close()
	keys := TaskColumnNames
	if name, ok := session.Map["task"]; ok {
		keys = []string{name}
	}
	t, err := table.NewReader(r, s.Name, keys...)
	if err != nil {
		return err
	}
	p := &tableParser{session: session, file: s, reader: t, columns: map[string][]int{}, tags: map[string]int{}, used: map[int]bool{}, warnings: map[int]string{}}
	if err := p.bindColumns(); err != nil {
		return err
	}
	if err := p.checkRequiredColumns(); err != nil {
		if s.IsExplicit {
			return err
		}
		session.Warnf(s.Name, "skipped: the table has no task column or no verdict column")
		return nil
	}
	p.warnAboutLayout()
	return p.readRows()
}

// readRows parses rows on one goroutine while the caller's goroutine emits them.
func (p *tableParser) readRows() error {
	batches := make(chan []*rowBuilder, 2)
	var stopped atomic.Bool
	var readErr, err error
	go func() {
		defer close(batches)
		for readErr == nil && !stopped.Load() {
			var batch []*rowBuilder
			batch, readErr = p.readBatch()
			batches <- batch
		}
	}()
	rows := 0
	for batch := range batches {
		for i := 0; i < len(batch) && err == nil; i++ {
			err = p.session.EmitRecord(batch[i].Record, p.file, batch[i].row.Line)
		}
		rows += len(batch)
		stopped.Store(err != nil)
	}
	for _, col := range slices.Sorted(maps.Keys(p.warnings)) {
		p.session.Warnf(p.file.Name, "column %q %s", p.reader.Header[col], p.warnings[col])
	}
	switch {
	case err != nil || !errors.Is(readErr, io.EOF):
		return cmp.Or(err, readErr)
	case rows == 0:
		return p.reader.NewLineError(p.reader.HeaderLine, "the table has a header and no trials", "check that the run wrote its results")
	}
	return nil
}

// readBatch parses a batch of rows. With an error or io.EOF, it also returns the preceding rows.
func (p *tableParser) readBatch() (batch []*rowBuilder, err error) {
	const maxRows, maxBytes = 256, 1 << 20
	for size := 0; len(batch) < maxRows && size < maxBytes; {
		row, err := p.reader.ReadRow()
		if err != nil {
			return batch, err
		}
		r, err := p.parseRow(row)
		if err != nil {
			return batch, problem.AddLocation(err, p.file.Name, row.Line)
		}
		for _, cell := range row.Cells {
			size += len(cell)
		}
		batch = append(batch, r)
	}
	return batch, nil
}

// bindColumns assigns columns to fields: first by --map, then by the default names.
func (p *tableParser) bindColumns() error {
	fields := listFields()
	if err := p.bindMappedColumns(fields); err != nil {
		return err
	}
	for _, f := range fields {
		if _, mapped := p.session.Map[f.name]; !mapped {
			if err := p.bindDefaultColumns(f); err != nil {
				return err
			}
		}
		if columns := p.columns[f.name]; columns != nil {
			p.readers = append(p.readers, fieldBinding{f.read, columns})
			if slices.Contains(jsonFieldNames[:], f.name) {
				p.jsonFields = append(p.jsonFields, f.name)
			}
		}
	}
	for i, header := range p.reader.Header {
		key := table.NormalizeName(header)
		if name, ok := strings.CutPrefix(key, "tag_"); !p.used[i] && (ok || slices.Contains(tagColumnNames, key)) {
			p.tags[name], p.used[i] = i, true
		}
	}
	return nil
}

func (p *tableParser) bindMappedColumns(fields []fieldSpec) error {
	known := []string{"tag.NAME"}
	for _, f := range fields {
		known = append(known, f.name)
	}
	for _, field := range slices.Sorted(maps.Keys(p.session.Map)) {
		name := p.session.Map[field]
		tag, isTag := strings.CutPrefix(field, "tag.")
		if !isTag && !slices.Contains(known, field) {
			return problem.New(fmt.Sprintf("--map names the field %q, which a table does not have", field), problem.SuggestName(field, known))
		}
		if name == "-" {
			continue
		}
		i := slices.Index(p.reader.Header, name)
		if i < 0 {
			var err error
			i, err = p.reader.FindColumn(name)
			if err != nil {
				return err
			}
		}
		switch {
		case i < 0:
			return p.reader.NewLineError(p.reader.HeaderLine, fmt.Sprintf("--map %s=%s names no column", field, name), problem.SuggestName(name, p.reader.Header))
		case isTag:
			p.tags[tag] = i
		default:
			p.columns[field], p.used[i] = []int{i}, true
		}
	}
	return nil
}

func (p *tableParser) bindDefaultColumns(f fieldSpec) error {
	names := f.aliases
	if !slices.Contains(names, f.name) {
		names = append([]string{f.name}, names...)
	}
	for _, name := range names {
		i, err := p.reader.FindColumn(name)
		if err != nil {
			return err
		}
		if i < 0 || p.used[i] {
			continue
		}
		p.columns[f.name], p.used[i] = append(p.columns[f.name], i), true
		if !f.readsAllMatches || name == "variant" {
			break
		}
	}
	return nil
}

func (p *tableParser) hasAnyField(fields ...string) bool {
	return slices.ContainsFunc(fields, func(field string) bool { return p.columns[field] != nil })
}

func (p *tableParser) checkRequiredColumns() error {
	newMissingColumnError := func(what, field string) error {
		return p.reader.NewLineError(p.reader.HeaderLine, fmt.Sprintf("no column has a recognized name for the %s (found %s)", what, p.reader.FormatColumnNames()),
			fmt.Sprintf("name it with --map %s=COLUMN", field))
	}
	switch {
	case !p.hasAnyField("task"):
		return newMissingColumnError("task", "task")
	case !p.hasAnyField("outcome", "score", "status", "checks"):
		return newMissingColumnError("verdict", "outcome")
	}
	return nil
}

func (p *tableParser) warnAboutLayout() {
	if n := p.reader.Skipped; n > 0 {
		p.session.Warnf(p.file.Name, "the header is on line %d; %s above it not read", p.reader.HeaderLine, textfmt.Pluralize(n, "row"))
	}
	var unread []string
	tagged := slices.Collect(maps.Values(p.tags))
	for i, name := range p.reader.Header {
		if name != "" && !p.used[i] && !slices.Contains(tagged, i) {
			unread = append(unread, fmt.Sprintf("%q", problem.TruncateText(name, 40)))
		}
	}
	if unread != nil {
		p.session.Warnf(p.file.Name, "%s not read: %s; --map FIELD=COLUMN reads one", textfmt.Pluralize(len(unread), "column"), format.JoinNames(unread))
	}
	if !p.hasAnyField("outcome", "checks") && p.hasAnyField("score") {
		p.session.Warnf(p.file.Name, "the verdict comes from column %q, where only 1 is a pass", p.reader.Header[p.columns["score"][0]])
	}
}
