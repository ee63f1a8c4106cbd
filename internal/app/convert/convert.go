// Package convert writes any supported input as a ledger or as a table.
package convert

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/importer"
	"github.com/evigate/evigate/internal/importer/tabular"
	"github.com/evigate/evigate/internal/ledgercodec"
	"github.com/evigate/evigate/internal/secret"
	"github.com/evigate/evigate/ledger"
	"github.com/evigate/evigate/metric"
)

// Options configures the input and output of [Write].
type Options struct {
	Input importer.Options
	// Table selects CSV output instead of JSON Lines.
	Table bool
	// Variants,, if not empty, restricts the output to these variants.
	Variants []string
	// Warn receives the warnings before the output is written. It is required.
	Warn func(warnings ...string)
}

// Write converts paths in order and writes them to w; the output has the same verdict as the input.
// It writes nothing unless the conversion succeeds, since partial output would look like a complete run.
func Write(ctx context.Context, w io.Writer, paths []string, options Options) (err error) {
	spool, err := os.CreateTemp("", "evigate-convert-*")
	if err != nil {
		return err
	}
	// Unlinking the open file leaves nothing after a kill. Windows can remove it only once it is closed.
	if os.Remove(spool.Name()) != nil {
		defer func() { err = errors.Join(err, os.Remove(spool.Name())) }()
	}
	defer spool.Close()
	c := &conversion{Options: options, out: bufio.NewWriterSize(spool, flushThresholdBytes), collector: metric.NewCollector(metric.Options{}), started: map[uint64]*evidence.Record{}}
	err = c.convertPaths(ctx, paths)
	options.Warn(c.warnings...)
	if err := cmp.Or(err, c.out.Flush()); err != nil {
		return err
	}
	if c.recordCount == 0 {
		return gate.ErrNoTrials
	}
	if _, err := spool.Seek(0, io.SeekStart); err != nil {
		return err
	}
	_, err = io.Copy(w, spool)
	return err
}

// conversion is the state that batches share. They modify it only in Flush, which is serialized.
type conversion struct {
	Options
	recordCount int
	warnings    []string
	out         *bufio.Writer
	collector   *metric.Collector // receives every line, including those of excluded variants

	// A table has no start lines, so those without a record become its last rows. Keys are from hashExecution.
	started map[uint64]*evidence.Record
	ended   []uint64
}

func (c *conversion) convertPaths(ctx context.Context, paths []string) error {
	mainBatch := c.newBatch()
	mainBatch.autoFlush = true
	if mainBatch.table != nil {
		mainBatch.table.WriteHeader()
	}
	if err := mainBatch.Flush(); err != nil {
		return err
	}
	c.Input.Ordered, c.Input.LedgerBatch = true, func() ledgercodec.Batch { return c.newBatch() }
	// Ledgers are read before all other formats, so their batches cannot be reordered with mainBatch.
	err := importer.Read(ctx, paths, c.Input, func() evidence.Sink { return mainBatch })
	if err := cmp.Or(err, mainBatch.Flush()); err != nil {
		return err
	}
	// Some errors involve several rows, such as a duplicate identity.
	set, err := c.collector.Settle()
	if err != nil {
		return err
	}
	for _, name := range c.Variants {
		if _, err := set.FindVariant(name); err != nil {
			return err
		}
	}
	for _, r := range slices.Concat(buildTruncatedRecords(set), c.listInterrupted()) {
		if err := mainBatch.writeRecord(r); err != nil {
			return err
		}
	}
	return mainBatch.Flush()
}

func (c *conversion) includesVariant(variant string) bool {
	return len(c.Variants) == 0 || slices.Contains(c.Variants, variant)
}

// buildTruncatedRecords returns an unscored trial for each truncated line that no plan or start line accounts for.
func buildTruncatedRecords(set *metric.Set) (records []*evidence.Record) {
	const name = "(torn line)"
	for _, v := range set.Variants {
		for range v.Truncated {
			outcome := &evidence.Outcome{State: evidence.Unavailable, Reason: "the ledger's last line was cut short"}
			records = append(records, &evidence.Record{Run: name, Variant: v.Name, Task: name, Outcome: outcome})
		}
	}
	return records
}

func (c *conversion) listInterrupted() []*evidence.Record {
	for _, execution := range c.ended {
		delete(c.started, execution)
	}
	return slices.SortedFunc(maps.Values(c.started), func(a, b *evidence.Record) int {
		return cmp.Or(cmp.Compare(a.Run, b.Run), cmp.Compare(a.Variant, b.Variant), cmp.Compare(a.Task, b.Task), *a.Trial-*b.Trial, a.Attempt-b.Attempt)
	})
}

// batch converts lines on one goroutine and buffers the output until Flush.
type batch struct {
	conversion *conversion
	validator  evidence.Sink
	masker     *secret.Masker
	autoFlush  bool // flush when the buffer reaches flushThresholdBytes

	text        bytes.Buffer
	table       *tabular.Writer // writes to text; nil for JSON Lines
	recordCount int
	warnings    []string
	started     map[uint64]*evidence.Record
	ended       []uint64
	key         []byte
}

const flushThresholdBytes = 256 << 10

func (c *conversion) newBatch() *batch {
	b := &batch{conversion: c, validator: c.collector.Sink(), masker: secret.New(), started: map[uint64]*evidence.Record{}}
	if c.Table {
		b.table = tabular.NewWriter(&b.text)
	}
	return b
}

func (b *batch) Record(r *evidence.Record, at evidence.Origin) error {
	if err := b.validator.Record(r, at); err != nil {
		return err
	}
	if b.table != nil && r.Trial != nil {
		if r.Kind == evidence.KindStart {
			b.started[b.hashExecution(r)] = r.Clone()
			return nil
		}
		b.ended = append(b.ended, b.hashExecution(r))
	}
	return b.writeRecord(r)
}

// hashExecution hashes the identity of r as one byte string. No field may be the seed: for short inputs, xxh3 lets a
// seed bit cancel an input bit.
func (b *batch) hashExecution(r *evidence.Record) uint64 {
	key := binary.AppendUvarint(binary.AppendUvarint(b.key[:0], uint64(*r.Trial)), uint64(r.Attempt))
	for _, id := range [...]string{r.Run, r.Variant, r.Task} {
		key = append(binary.AppendUvarint(key, uint64(len(id))), id...)
	}
	b.key = key
	return xxh3.Hash(key)
}

func (b *batch) writeRecord(r *evidence.Record) (err error) {
	if !b.conversion.includesVariant(r.Variant) {
		return nil
	}
	r = b.masker.CopyMasked(r)
	b.recordCount++
	if b.table != nil {
		err = b.table.WriteRecord(r)
	} else {
		err = b.writeLine(r)
	}
	if err == nil && b.autoFlush && b.text.Len() >= flushThresholdBytes {
		return b.Flush()
	}
	return err
}

func (b *batch) writeLine(l ledger.Line) error {
	text, err := ledgercodec.AppendLine(b.text.AvailableBuffer(), l)
	b.text.Write(text)
	return err
}

func (b *batch) Run(run *evidence.Run, at evidence.Origin) error {
	if err := b.validator.Run(run, at); err != nil {
		return err
	}
	r := new(*run)
	r.Variants = slices.DeleteFunc(slices.Clone(r.Variants), func(v evidence.RunVariant) bool { return !b.conversion.includesVariant(v.Name) })
	if b.table == nil {
		return b.writeLine(r)
	}
	if omitted := tabular.DescribeOmissions(r); omitted != "" {
		b.AddWarning(omitted)
	}
	return nil
}

func (b *batch) ReportTruncatedLine(variant string, at evidence.Origin) {
	b.AddWarning(fmt.Sprintf("%s: the last line is truncated, as after a crash; it is converted to a trial with no verdict", at))
	b.validator.ReportTruncatedLine(variant, at)
}

func (b *batch) AddWarning(text string) { b.warnings = append(b.warnings, text) }

// Flush writes the buffered output and merges the batch's state into its conversion.
func (b *batch) Flush() error {
	c := b.conversion
	c.recordCount += b.recordCount
	for _, warning := range b.warnings {
		if !slices.Contains(c.warnings, warning) {
			c.warnings = append(c.warnings, warning)
		}
	}
	maps.Copy(c.started, b.started)
	for _, execution := range b.ended {
		delete(c.started, execution) // bounds the memory for the start lines of a long run
	}
	c.ended = append(c.ended, b.ended...)
	b.ended, b.recordCount, b.warnings = b.ended[:0], 0, nil
	clear(b.started)
	if b.table != nil {
		if err := b.table.Flush(); err != nil {
			return err
		}
	}
	_, err := b.text.WriteTo(c.out)
	return err
}
