package evidence

import "strconv"

// Origin is the source position of a line.
type Origin struct {
	File string
	// Line counts from 1. It is 0 where the format has no lines.
	Line int
	// Digest is a hash of the line's bytes, which distinguishes an exact duplicate from a conflict. If it is
	// 0, the record's content is compared.
	Digest uint64
}

// String returns "file:line", or the file if Line is 0.
func (o Origin) String() string {
	if o.Line == 0 {
		return o.File
	}
	return o.File + ":" + strconv.Itoa(o.Line)
}

// Sink receives a reader's output, from one goroutine at a time. A parallel reader accepts a func() Sink and
// calls it once per worker.
type Sink interface {
	// Record receives a valid execution or start line, with Run and Variant set. r and everything that it
	// references, including strings, is read-only and valid only during the call. Use [Record.Clone] to retain
	// or modify it.
	Record(r *Record, origin Origin) error
	// Run receives a run line, which the sink may retain.
	Run(r *Run, origin Origin) error
	// ReportTruncatedLine receives the position of a last line that a crash truncated. variant is empty unless the fragment
	// contains it.
	ReportTruncatedLine(variant string, origin Origin)
	// AddWarning receives a one-line warning about the input.
	AddWarning(text string)
}

// Memory is a [Sink] that stores everything in the order received.
type Memory struct {
	Records        []*Record
	Runs           []*Run
	TruncatedLines []Origin
	Warnings       []string
}

// Record stores a copy of r.
func (m *Memory) Record(r *Record, _ Origin) error {
	m.Records = append(m.Records, r.Clone())
	return nil
}

// Run stores r.
func (m *Memory) Run(r *Run, _ Origin) error {
	m.Runs = append(m.Runs, r)
	return nil
}

// ReportTruncatedLine stores the position of the truncated line.
func (m *Memory) ReportTruncatedLine(_ string, origin Origin) {
	m.TruncatedLines = append(m.TruncatedLines, origin)
}

// AddWarning stores the warning.
func (m *Memory) AddWarning(text string) { m.Warnings = append(m.Warnings, text) }
