// Package format defines the interface of an input format, the [Session] that receives its records,
// and the conversions that formats share.
package format

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/zeebo/xxh3"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/bounds"
	"github.com/evigate/evigate/internal/importer/source"
	"github.com/evigate/evigate/internal/jsonscan"
	"github.com/evigate/evigate/internal/ledgercodec"
	"github.com/evigate/evigate/internal/parallel"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/secret"
)

// Format reads one kind of result file.
type Format interface {
	// Name is the format's name in messages.
	Name() string
	// Detect reports whether file has this format, from its name, Head or Signature.
	Detect(file *source.File) bool
	// Read emits the records of all files of this format at once, since one run can span several.
	Read(session *Session, files []*source.File) error
}

// SiblingOwner is a [Format] whose results span several entries of a directory.
type SiblingOwner interface {
	// OwnsSibling reports whether the entry named sibling belongs to file. Discovery skips such an entry.
	OwnsSibling(file *source.File, sibling string) bool
}

// ReadEach calls read with each of files, and adds the file's name to its error.
func ReadEach(session *Session, files []*source.File, read func(*Session, *source.File) error) error {
	for _, file := range files {
		if err := read(session, file); err != nil {
			return problem.AddLocation(err, file.Name, 0)
		}
	}
	return nil
}

// DecodeParallel decodes each value of produce as a Row and converts it, in parallel, and passes the results to consume
// in order, with their line numbers.
func DecodeParallel[Row, Out any](produce parallel.Producer[jsonscan.Value], convert func(*Row) Out, consume func(out Out, line int) error) error {
	type result struct {
		out  Out
		line int
	}
	return parallel.Map(produce, func(p jsonscan.Value) (result, error) {
		var row Row
		if err := p.Decode(&row); err != nil {
			return result{}, err
		}
		return result{convert(&row), p.Line}, nil
	}, func(r result) error { return consume(r.out, r.line) })
}

// Session receives the records and warnings of one import. It is not safe for concurrent use.
type Session struct {
	// Transcripts, Scorer and Map are the importer's options of the same names.
	Transcripts bool
	Scorer      string
	Map         map[string]string
	// PreservesEmptyFields disables the defaults for a record's variant and trial.
	PreservesEmptyFields bool
	// ComputesDigests sets each origin's ledger line digest, which deduplicates a log and its converted ledger.
	ComputesDigests bool
	// ConsumedPaths contains the resolved paths of the files that one format has read on behalf of another.
	ConsumedPaths map[string]bool
	// HasRecords is true once a record was emitted. NoTrialsErr describes the first log without trials.
	HasRecords  bool
	NoTrialsErr error
	// GetSink returns the sink that all formats share.
	GetSink func() evidence.Sink

	nextTrial        map[[3]string]int
	runFiles         map[string]*source.File
	trialFiles       map[uint64]*source.File // by the hash of the harness's trial ID
	reportedOverlaps map[[2]*source.File]bool
	secrets          []string
	masker           *secret.Masker
}

// NewSession returns a Session that calls newSink at most once, on first use.
func NewSession(newSink func() evidence.Sink) *Session {
	return &Session{
		GetSink: sync.OnceValue(newSink), ConsumedPaths: map[string]bool{}, nextTrial: map[[3]string]int{},
		runFiles: map[string]*source.File{}, trialFiles: map[uint64]*source.File{}, reportedOverlaps: map[[2]*source.File]bool{},
	}
}

// EmitRecord completes, validates, masks and emits r, which was read at line of s (0 if unknown). Run defaults to the
// file name, Variant to its base name, and Trial to the task's next index.
func (session *Session) EmitRecord(r *evidence.Record, s *source.File, line int) error {
	if r.Run == "" {
		r.Run = s.Name
	}
	if r.Variant == "" && !session.PreservesEmptyFields {
		r.Variant = s.GetBaseName()
	}
	if r.Trial == nil && r.Revision == 0 && !session.PreservesEmptyFields {
		key := [3]string{r.Run, r.Variant, r.Task}
		r.Trial = new(session.nextTrial[key])
		session.nextTrial[key]++
	}
	if err := r.Validate(); err != nil {
		return problem.AddLocation(err, s.Name, line)
	}
	session.GetMasker().MaskRecord(r)
	session.HasRecords = true
	at := evidence.Origin{File: s.Name, Line: line}
	if session.ComputesDigests {
		text, err := ledgercodec.Marshal(r)
		if err != nil {
			return problem.AddLocation(err, s.Name, line)
		}
		at.Digest = xxh3.Hash(bytes.TrimSpace(text))
	}
	return session.GetSink().Record(r, at)
}

// Warnf emits a one-line warning about fileName, with secrets masked.
func (session *Session) Warnf(fileName, format string, args ...any) {
	session.GetSink().AddWarning(fileName + ": " + session.GetMasker().MaskString(fmt.Sprintf(format, args...)))
}

// IsDuplicateRun reports whether an earlier file contained run, and warns if so.
func (session *Session) IsDuplicateRun(s *source.File, run string) bool {
	if first := session.runFiles[run]; first != nil {
		session.Warnf(s.Name, "the same run as %s, so it is counted once", first.Name)
		return true
	}
	session.runFiles[run] = s
	return false
}

// IsDuplicateTrial reports whether another file contained the trial with the harness's id, and warns once per pair of
// files. A copy with a different verdict is not a duplicate.
func (session *Session) IsDuplicateTrial(s *source.File, id string, r *evidence.Record) bool {
	if id == "" {
		return false
	}
	key := xxh3.HashString(strings.Join([]string{id, r.Task, string(r.State())}, "\x00"))
	first := session.trialFiles[key]
	if first == nil || first == s {
		session.trialFiles[key] = s
		return false
	}
	if pair := [2]*source.File{first, s}; !session.reportedOverlaps[pair] {
		session.reportedOverlaps[pair] = true
		session.Warnf(s.Name, "trials that are also in %s are counted once", first.Name)
	}
	return true
}

// ReportEmptyLog warns about a log without trials and emits its planned count. It also sets NoTrialsErr, which fails the
// import if no other input has records.
func (session *Session) ReportEmptyLog(fileName, run, variant string, planned int, reason string) error {
	if session.NoTrialsErr == nil {
		session.NoTrialsErr = problem.AddLocation(problem.New("the log contains no trials", reason), fileName, 0)
	}
	session.Warnf(fileName, "the log contains no trials")
	return session.EmitPlan(fileName, run, variant, planned)
}

// EmitPlan emits a run line with the number of planned trials.
func (session *Session) EmitPlan(fileName, run, variant string, planned int) error {
	if planned <= 0 || planned > bounds.MaxIndex {
		return nil
	}
	line := &evidence.Run{Kind: evidence.KindRun, Run: run, Variants: []evidence.RunVariant{{Name: variant, Planned: planned}}}
	return session.GetSink().Run(line, evidence.Origin{File: fileName})
}

// GetMasker returns a masker for the registered secrets.
func (session *Session) GetMasker() *secret.Masker {
	if session.masker == nil {
		session.masker = secret.New(session.secrets...)
	}
	return session.masker
}

// RegisterSecrets finds secrets in settings, so that they are masked in later records and warnings.
func (session *Session) RegisterSecrets(settings ...jsontext.Value) {
	var walk func(name string, v any)
	walk = func(name string, v any) {
		switch v := v.(type) {
		case string:
			for _, found := range secret.FindInSetting(name, v) {
				if !slices.Contains(session.secrets, found) {
					session.secrets, session.masker = append(session.secrets, found), nil
				}
			}
		case []any:
			for _, item := range v {
				walk(name, item)
			}
		case map[string]any:
			for _, key := range slices.Sorted(maps.Keys(v)) {
				walk(key, v[key])
			}
		}
	}
	for _, raw := range settings {
		var v any
		if jsonscan.Unmarshal(raw, &v) == nil {
			walk("", v)
		}
	}
}

// LimitSecrets returns a function that drops the secrets registered after this call once they exceed
// limit. It bounds the masking time where each trial has its own key.
func (session *Session) LimitSecrets(limit int) func() {
	retainedCount := len(session.secrets)
	return func() {
		if len(session.secrets) > retainedCount+limit {
			session.secrets, session.masker = session.secrets[:retainedCount], nil
		}
	}
}
