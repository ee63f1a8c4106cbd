package engine

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/problem"
)

// Address locates a stored row: the block index is in the high 32 bits, and the offset in the low.
type Address uint64

// rerunBit marks an address as a later attempt of the same trial as the preceding address.
const rerunBit Address = 1 << 63

// rowHeader is the decoded header of a row.
type rowHeader struct {
	address                          Address
	source, trial, attempt, revision int32 // trial is -1 for none, and revision is -1 for a start line
	line                             int
	digest                           uint64
}

func (s *Set) openRow(at Address) cursor {
	c := cursor{data: s.blocks[at&^rerunBit>>32], offset: int(uint32(at))}
	return cursor{data: c.readBytes()}
}

func (s *Set) readHeader(at Address) rowHeader {
	c := s.openRow(at)
	c.offset++
	c.readInt()
	return rowHeader{at, int32(c.readInt()), int32(c.readInt() - 1), int32(c.readInt()), int32(c.readInt() - 1), c.readInt(), c.readUint64()}
}

// readContentHashes returns the results of hashContent, which end the header of a row.
func (s *Set) readContentHashes(at Address) (startHash, replyHash uint64) {
	const integerCount = 6 // before the digest
	c := s.openRow(at)
	c.offset++
	for range integerCount {
		c.readInt()
	}
	c.readUint64()
	return uint64(c.readInt()), uint64(c.readInt())
}

func (s *Set) readBody(at Address) []byte {
	b := s.openRow(at).data
	return b[b[0]:]
}

func (s *Set) getOrigin(r *rowHeader) evidence.Origin {
	return evidence.Origin{File: s.names[r.source].Qualifier, Line: r.line}
}

func (s *Set) isSameTrial(a, b *rowHeader) bool {
	return a.trial >= 0 && a.trial == b.trial && s.runRank[a.source] == s.runRank[b.source]
}

// compareRows orders one task's rows by run, trial and attempt, and then by descending revision. Rows
// without a trial number are ordered by digest, so that the input order has no effect.
func (s *Set) compareRows(a, b *rowHeader) int {
	if a.source != b.source {
		if c := cmp.Compare(s.runRank[a.source], s.runRank[b.source]); c != 0 {
			return c
		}
	}
	if c := cmp.Compare(uint(a.trial), uint(b.trial)); c != 0 {
		return c
	}
	if a.trial < 0 {
		return cmp.Compare(a.digest, b.digest)
	}
	if c := cmp.Or(cmp.Compare(a.attempt, b.attempt), cmp.Compare(b.revision, a.revision)); c != 0 {
		return c
	}
	return cmp.Or(strings.Compare(s.names[a.source].Qualifier, s.names[b.source].Qualifier), cmp.Compare(a.line, b.line))
}

// sortHeaders decodes the headers of task into rows, and stores their sorted indexes in order. It reuses
// both slices and returns them.
func (s *Set) sortHeaders(task *TaskRows, rows []rowHeader, order []int32) ([]rowHeader, []int32, error) {
	rows, order = slices.Grow(rows[:0], len(task.Rows)), slices.Grow(order[:0], len(task.Rows))
	unnumbered := 0
	for n, at := range task.Rows {
		rows, order = append(rows, s.readHeader(at)), append(order, int32(n))
		if rows[n].trial < 0 {
			unnumbered++
		}
	}
	if unnumbered > 0 && unnumbered < len(rows) {
		if err := s.assignTrialNumbers(task.ID, rows); err != nil {
			return nil, nil, err
		}
	}
	slices.SortFunc(order, func(a, b int32) int { return s.compareRows(&rows[a], &rows[b]) })
	return rows, order, nil
}

// assignTrialNumbers numbers the unnumbered row that a revision or a start line refers to. If a task has
// one such row, that is trial 0. Several are ambiguous, and are an error.
func (s *Set) assignTrialNumbers(task string, rows []rowHeader) error {
	type executionKey struct {
		run            int
		trial, attempt int32
	}
	slices.SortFunc(rows, func(a, b rowHeader) int { return s.compareRows(&a, &b) })
	recorded, unnumbered := map[executionKey]bool{}, map[int][]*rowHeader{}
	for i := range rows {
		if r, run := &rows[i], s.runRank[rows[i].source]; r.trial < 0 {
			unnumbered[run] = append(unnumbered[run], r)
		} else if r.revision == 0 {
			recorded[executionKey{run, r.trial, r.attempt}] = true
		}
	}
	for i := range rows {
		r, run := &rows[i], s.runRank[rows[i].source]
		switch candidates := unnumbered[run]; {
		case r.trial < 0 || int(r.trial) >= len(candidates) || recorded[executionKey{run, r.trial, r.attempt}]:
		case len(candidates) > 1:
			return &problem.Error{
				File: s.getOrigin(r).File, Line: r.line,
				Cause:  fmt.Sprintf("this line is about trial %d of task %q, whose %d rows have no trial number", r.trial, task, len(candidates)),
				Remedy: `give each of them its "trial"`,
			}
		case candidates[0].attempt == r.attempt:
			candidates[0].trial = 0
		}
	}
	return nil
}

// appendFloat appends x in four bytes if it is an integer (low bit 0) or a multiple of 1e-6 (low bit 1),
// as most costs and scores are. Any other value is the four-byte marker 1 and eight bytes.
func appendFloat(b []byte, x float64) []byte {
	if n := int64(x); float64(n) == x && n>>31 == 0 {
		return binary.LittleEndian.AppendUint32(b, uint32(n)<<1)
	}
	if n := int64(x*1e6 + 0.5); float64(n)/1e6 == x && n>>31 == 0 {
		return binary.LittleEndian.AppendUint32(b, uint32(n)<<1|1)
	}
	return binary.LittleEndian.AppendUint64(append(b, 1, 0, 0, 0), math.Float64bits(x))
}

func appendInt(b []byte, n int) []byte { return binary.AppendUvarint(b, uint64(n)) }

// maxReasonBytes limits the stored reason of one finding.
const maxReasonBytes = 240

func appendReason(b []byte, s string) []byte {
	s = problem.TruncateText(s, maxReasonBytes)
	return append(appendInt(b, len(s)), s...)
}

// cursor decodes the output of the append functions.
type cursor struct {
	data   []byte
	offset int
}

// readIntAt decodes the output of appendInt. Unlike binary.Uvarint it has no checks, so it is inlined.
func readIntAt(b []byte, at int) (n, next int) {
	for shift := 0; ; shift += 7 {
		c := b[at]
		n, at = n|int(c&0x7f)<<(shift&63), at+1
		if c < 0x80 {
			return n, at
		}
	}
}

func (r *cursor) readInt() (n int) {
	n, r.offset = readIntAt(r.data, r.offset)
	return n
}

func (r *cursor) readUint32() uint32 {
	r.offset += 4
	return binary.LittleEndian.Uint32(r.data[r.offset-4:])
}

func (r *cursor) readUint64() uint64 {
	r.offset += 8
	return binary.LittleEndian.Uint64(r.data[r.offset-8:])
}

func (r *cursor) readFloat() float64 {
	switch n := r.readUint32(); {
	case n&1 == 0:
		return float64(n >> 1)
	case n > 1:
		return float64(n>>1) / 1e6
	}
	return math.Float64frombits(r.readUint64())
}

func (r *cursor) readBytes() []byte {
	n := r.readInt()
	r.offset += n
	return r.data[r.offset-n : r.offset]
}

func (r *cursor) hasNext() bool { return r.offset < len(r.data) }
