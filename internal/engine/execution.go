package engine

import (
	"encoding/binary"
	"math/bits"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/engine/counter"
	"github.com/evigate/evigate/internal/finding"
)

// execution is the decoded body of a row. readSection decodes its sections one at a time.
type execution struct {
	standing evidence.Standing
	findings finding.Set
	grader   int
	counterValues
	reader cursor

	section     int
	id, value   int
	text        []byte
	observation Observation
	operation   operationState
	grading     grading
}

func (e *execution) decode(body []byte) {
	e.reader = cursor{data: body}
	e.standing = evidence.Standing(e.reader.readInt())
	e.findings = finding.Set(e.reader.readInt())
	e.grader = e.reader.readInt()
	e.counterValues.decode(&e.reader)
}

func (e *execution) readSection() bool {
	c := &e.reader
	if !c.hasNext() {
		return false
	}
	e.section = c.readInt()
	switch e.section {
	case sectionReason:
		e.id, e.text = c.readInt(), c.readBytes()
	case sectionScore:
		e.id, e.observation.Y = c.readInt(), c.readFloat()
	case sectionOperation:
		var name uint32
		name, e.operation = c.readOperation()
		e.id = int(name)
	case sectionObservation:
		e.id, e.observation = c.readInt(), Observation{Y: c.readFloat(), X: c.readFloat(), Unavailable: c.readInt()}
	case sectionTag, sectionJudge:
		e.id, e.value = c.readInt(), c.readInt()
	case sectionGrading:
		e.grading = grading{disagreement: c.readFloat(), judgeUSD: c.readFloat(), userUSD: c.readFloat()}
	}
	return true
}

func (e *execution) findReason(kind finding.Kind) (reason string, found bool) {
	for e.readSection() {
		if e.section == sectionReason && finding.Kind(e.id) == kind {
			return string(e.text), true
		}
	}
	return "", false
}

// This fails to compile if the counters do not fit in a 64-bit set.
const _ = uint64(1) << (counter.Count - 1)

// counterValues contains the counters of one execution.
type counterValues struct {
	present uint64                 // bit set of the counters that were added to
	values  [counter.Count]float64 // unused for flags
}

func (f *counterValues) add(c counter.ID, x float64) {
	f.present |= 1 << (c & 63)
	f.values[c] += x
}

// incrementIf sets a flag, or adds one to any other counter.
func (f *counterValues) incrementIf(c counter.ID, condition bool) {
	switch {
	case !condition:
	case counter.Flags&(1<<c) != 0:
		f.present |= 1 << c
	default:
		f.add(c, 1)
	}
}

func (f *counterValues) has(c counter.ID) bool { return f.present&(1<<c) != 0 }

// get returns the value of a counter that is not a flag.
func (f *counterValues) get(c counter.ID) float64 {
	if !f.has(c) {
		return 0
	}
	return f.values[c]
}

// encode appends the bit set and the values to b, and resets all counters.
func (f *counterValues) encode(b []byte) []byte {
	b = binary.LittleEndian.AppendUint64(b, f.present)
	for rest := f.present &^ counter.Flags &^ counter.Fractional; rest != 0; rest &= rest - 1 {
		value := &f.values[bits.TrailingZeros64(rest)]
		b, *value = appendInt(b, int(*value)), 0
	}
	for rest := f.present & counter.Fractional; rest != 0; rest &= rest - 1 {
		value := &f.values[bits.TrailingZeros64(rest)]
		b, *value = appendFloat(b, *value), 0
	}
	f.present = 0
	return b
}

func (f *counterValues) decode(r *cursor) {
	f.present = r.readUint64()
	b, at := r.data, r.offset
	for rest := f.present &^ counter.Flags &^ counter.Fractional; rest != 0; rest &= rest - 1 {
		var n int
		n, at = readIntAt(b, at)
		f.values[bits.TrailingZeros64(rest)] = float64(n)
	}
	r.offset = at
	for rest := f.present & counter.Fractional; rest != 0; rest &= rest - 1 {
		f.values[bits.TrailingZeros64(rest)] = r.readFloat()
	}
}
