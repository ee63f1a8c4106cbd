package archive

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/ledgercodec"
	"github.com/evigate/evigate/internal/secret"
	"github.com/evigate/evigate/ledger"
)

// blockBytes is the uncompressed size of a block. Reading one record decompresses its whole block.
const blockBytes = 48 << 10

// Both constructors succeed with these options.
var (
	getEncoder = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(64<<10), zstd.WithEncoderCRC(false), zstd.WithZeroFrames(true))
		return e
	})
	getDecoder = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil)
		return d
	})
)

// block contains records of one file. Each is a ledger line, followed by its transcript if it has one.
type block struct {
	file        string
	compressed  []byte
	searchTexts string
	entries     []entry
}

// entry describes one record. Its data and its search text start at the previous entry's end and textEnd.
type entry struct {
	key                      Key
	lineNumber, end, textEnd uint32
}

func (b *block) getPreviousEntry(i int) entry {
	if i == 0 {
		return entry{}
	}
	return b.entries[i-1]
}

// getMasker returns the masker for ledgers and transcripts that were written unmasked, as by another program.
var getMasker = sync.OnceValue(func() *secret.Masker { return secret.New() })

// decodeLine decodes entry i from data, which is the decompressed block.
func (b *block) decodeLine(data []byte, i int) (line *Line, err error) {
	text, messages, _ := bytes.Cut(data[b.getPreviousEntry(i).end:b.entries[i].end], []byte{'\n'})
	var decoded evidence.Memory
	if err := ledger.Read(bytes.NewReader(text), b.file, &decoded); err != nil || len(decoded.Records) != 1 {
		return nil, errors.New("the record exceeds the limits of a ledger line")
	}
	line = &Line{Record: decoded.Records[0], Origin: evidence.Origin{File: b.file, Line: int(b.entries[i].lineNumber)}}
	if len(messages) > 0 {
		err = json.Unmarshal(messages, &line.Messages)
	}
	line.masker = getMasker().MaskRecord(line.Record)
	return line, err
}

// blockWriter is the sink that compresses records into blocks.
type blockWriter struct {
	Options
	blocks []*block

	// The block that is being filled.
	file                string
	buffer, searchTexts []byte
	entries             []entry
	scratch             []byte
}

func (w *blockWriter) Record(r *evidence.Record, origin evidence.Origin) error {
	number := -1
	if r.Trial != nil {
		number = *r.Trial
	}
	key := ComputeKey(r.Run, r.Variant, r.Task, number, origin)
	if w.Keys != nil && !w.Keys[key] {
		return nil
	}
	if len(w.buffer) >= blockBytes || origin.File != w.file {
		w.flushBlock()
		w.file = origin.File
	}
	// An imported record may exceed the line limit. It then gets an empty entry, which decodeLine reports.
	if extended, err := ledgercodec.AppendLine(w.buffer, r); err == nil {
		w.buffer = extended
		if r.Messages != nil {
			messages, _ := json.Marshal(r.Messages) // messages contain only strings
			w.buffer = append(w.buffer, messages...)
		}
	}
	if w.Searchable {
		w.searchTexts = appendSearchText(w.searchTexts, r)
	}
	w.entries = append(w.entries, entry{key, uint32(origin.Line), uint32(len(w.buffer)), uint32(len(w.searchTexts))})
	return nil
}

func (w *blockWriter) flushBlock() {
	if len(w.entries) == 0 {
		return
	}
	w.scratch = getEncoder().EncodeAll(w.buffer, w.scratch[:0])
	w.blocks = append(w.blocks, &block{w.file, bytes.Clone(w.scratch), string(w.searchTexts), slices.Clone(w.entries)})
	w.buffer, w.searchTexts, w.entries = w.buffer[:0], w.searchTexts[:0], w.entries[:0]
}

func (*blockWriter) Run(*evidence.Run, evidence.Origin) error    { return nil }
func (*blockWriter) ReportTruncatedLine(string, evidence.Origin) {}
func (*blockWriter) AddWarning(string)                           {}

// maxSearchTextBytes limits each field, so that memory use is proportional to the number of trials.
const maxSearchTextBytes = 1000

// GetSearchText returns the lower-case text that a search matches: the task, tags, reply and error
// of each line of the trial, the reasons of their verdicts, and the names of the called tools.
func (a *Archive) GetSearchText(key Key) (text string) {
	for b, i := range a.findEntries(key) {
		text += b.searchTexts[b.getPreviousEntry(i).textEnd:b.entries[i].textEnd]
	}
	return text
}

func appendSearchText(b []byte, r *evidence.Record) []byte {
	add := func(texts ...string) {
		for _, text := range texts {
			if text != "" {
				b = append(append(b, strings.ToLower(text[:min(len(text), maxSearchTextBytes)])...), '\n')
			}
		}
	}
	add(r.Task, r.GetFailureReason(), r.Error)
	if r.Reply != nil {
		add(*r.Reply)
	}
	for name, value := range r.Tags {
		add(name + "=" + value)
	}
	for i := range r.Checks {
		if c := &r.Checks[i]; c.State != evidence.Verified {
			add(c.Name, c.Reason)
		}
	}
	for _, rule := range r.Rules {
		if rule.State != evidence.Verified {
			add(rule.Name, rule.Reason)
		}
	}
	for i := range r.ToolCalls {
		add(r.ToolCalls[i].Name, r.ToolCalls[i].Reason)
	}
	return b
}
