package engine

import (
	"encoding/binary"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/engine/counter"
	"github.com/evigate/evigate/internal/finding"
)

// operation tracks a tool call and its retries.
type operation struct {
	last       *evidence.ToolCall // the last call with an ok or error result
	lastEffect *evidence.ToolCall // the last call that has an effect
	applied    *evidence.ToolCall // the first call whose effect is verified
	duplicate  *evidence.ToolCall // the last call that shows the effect more than once
}

// addCall adds the operation's next call. A call with the duplicate code is a duplicate regardless of its
// effect, result and key. Otherwise two verified calls are a duplicate unless they share an idempotency
// key.
func (o *operation) addCall(c *evidence.ToolCall, effect evidence.Effect) {
	if c.Result == evidence.CallOK || c.Result == evidence.CallError {
		o.last = c
	}
	if effect != "" {
		o.lastEffect = c
	}
	switch {
	case c.Code == evidence.CallDuplicate:
		o.lastEffect, o.duplicate = c, c
	case effect != evidence.EffectVerified:
	case o.applied == nil:
		o.applied = c
	case c.Key == "" || c.Key != o.applied.Key:
		o.duplicate = c
	}
}

// hasFailed reports whether the operation ended without its effect. A duplicate had its effect.
func (o *operation) hasFailed() bool {
	return o.lastEffect.Effect == evidence.EffectFailed && o.lastEffect.Code != evidence.CallDuplicate
}

// FindDuplicateCall returns the first call of one execution that counts in duplicate_effects, or nil.
func FindDuplicateCall(calls []evidence.ToolCall) *evidence.ToolCall {
	operations := map[string]operation{}
	for i := range calls {
		c := &calls[i]
		o := operations[c.Operation]
		o.addCall(c, c.Effect)
		if o.duplicate != nil {
			return c
		}
		if c.Operation != "" {
			operations[c.Operation] = o
		}
	}
	return nil
}

// operationState is the state of a named operation at the end of one attempt.
type operationState struct {
	failed, applied, duplicated bool
	key                         uint32 // a hash of the applied call's idempotency key, or 0
}

func (o *operation) encode(b []byte) []byte {
	state, key := byte(0), uint32(0)
	if o.applied != nil && o.applied.Key != "" {
		key = uint32(xxh3.HashString(o.applied.Key)) | 1
	}
	for i, condition := range [...]bool{o.hasFailed(), o.applied != nil, o.duplicate != nil, key != 0} {
		if condition {
			state |= 1 << i
		}
	}
	b = binary.LittleEndian.AppendUint32(append(b, sectionOperation, state), uint32(xxh3.HashString(o.lastEffect.Operation)))
	if key != 0 {
		b = binary.LittleEndian.AppendUint32(b, key)
	}
	return b
}

func (r *cursor) readOperation() (name uint32, end operationState) {
	state := r.readInt()
	end = operationState{failed: state&1 != 0, applied: state&2 != 0, duplicated: state&4 != 0}
	name = r.readUint32()
	if state&8 != 0 {
		end.key = r.readUint32()
	}
	return name, end
}

// callScratch contains the buffers that are reused for the calls of each execution.
type callScratch struct {
	operations []operation
	named      keyIndex[string]
	distinct   keyIndex[uint64]
}

// keyIndex numbers keys in order of first occurrence. Most executions have few, for which a linear scan is
// faster than a map.
type keyIndex[K comparable] struct {
	small    []K
	overflow map[K]int
}

func (x *keyIndex[K]) reset() { x.small, x.overflow = x.small[:0], nil }

func (x *keyIndex[K]) findKey(key K) (n int, seen bool) {
	if i := slices.Index(x.small, key); i >= 0 {
		return i, true
	}
	n, seen = x.overflow[key]
	return n, seen
}

// addKey is like findKey, but assigns the next number to a new key.
func (x *keyIndex[K]) addKey(key K) (n int, seen bool) {
	if i := slices.Index(x.small, key); i >= 0 {
		return i, true
	}
	if len(x.small) < 16 {
		x.small = append(x.small, key)
		return len(x.small) - 1, false
	}
	if x.overflow == nil {
		x.overflow = map[K]int{}
	}
	n, seen = x.overflow[key]
	if !seen {
		n = len(x.small) + len(x.overflow)
		x.overflow[key] = n
	}
	return n, seen
}

func (r *reducer) reduceToolCalls(calls []evidence.ToolCall) {
	if calls == nil {
		return
	}
	f, s := &r.counters, &r.calls
	f.incrementIf(counter.CallsRecorded, true)
	f.add(counter.Calls, float64(len(calls)))
	s.operations = s.operations[:0]
	s.named.reset()
	s.distinct.reset()
	for i := range calls {
		c := &calls[i]
		effect := r.countCall(c)
		retry := false
		if c.Operation == "" {
			var single operation
			single.addCall(c, effect)
			r.countOperation(&single)
		} else {
			var n int
			n, retry = s.named.addKey(c.Operation)
			if !retry {
				s.operations = append(s.operations, operation{})
			}
			s.operations[n].addCall(c, effect)
		}
		if c.Args != nil && len(calls) > 1 && string(c.Args) != evidence.Omitted {
			_, retry = s.distinct.addKey(xxh3.HashString(c.Name)*31 + xxh3.Hash(c.Args))
		}
		f.incrementIf(counter.CallsRepeated, retry)
	}
	for i := range s.operations {
		o := &s.operations[i]
		r.countOperation(o)
		if o.lastEffect != nil {
			r.sections = o.encode(r.sections)
		}
	}
	f.incrementIf(counter.WithEffects, f.has(counter.EffectOperations))
}

// countCall adds one call's result and effect, and returns the effect that counts.
func (r *reducer) countCall(c *evidence.ToolCall) evidence.Effect {
	f := &r.counters
	switch c.Result {
	case evidence.CallOK:
		f.add(counter.CallsOK, 1)
	case evidence.CallError:
		f.add(counter.CallsError, 1)
		if c.Effect == evidence.EffectFailed && c.Code == evidence.CallNoChange {
			return "" // the tool rejected the call, and the destination is unchanged
		}
	case evidence.CallDenied:
		f.add(counter.CallsDenied, 1)
		if c.Effect == evidence.EffectFailed {
			return "" // a denied call is not a tool failure
		}
	}
	switch c.Effect {
	case evidence.EffectVerified:
		f.add(counter.EffectsVerified, 1)
	case evidence.EffectFailed:
		f.add(counter.EffectsFailed, 1)
	case evidence.EffectUnknown:
		f.add(counter.EffectsUnknown, 1)
		r.addFinding(finding.UnknownEffect, c.Name, c.Reason)
		if c.Code == evidence.CallNoBaseline {
			r.addFinding(finding.EffectWithoutBaseline, "", c.Name)
		}
	}
	return c.Effect
}

func (r *reducer) countOperation(o *operation) {
	f := &r.counters
	if o.last != nil {
		f.add(counter.Operations, 1)
		f.incrementIf(counter.OperationsOK, o.last.Result == evidence.CallOK)
	}
	c := o.lastEffect
	if c == nil {
		return
	}
	f.add(counter.EffectOperations, 1)
	if o.hasFailed() {
		f.add(counter.FailedOperations, 1)
		r.addFinding(finding.FailedOperation, c.Name, c.Reason)
	}
	if o.duplicate != nil {
		f.add(counter.DuplicateEffects, 1)
		r.addFinding(finding.DuplicateEffect, o.duplicate.Name, o.duplicate.Reason)
	}
}

func (s *callScratch) hasCalledAllTools(expected []evidence.ExpectedCall, actual []evidence.ToolCall) bool {
	s.named.reset()
	for i := range actual {
		s.named.addKey(actual[i].Name)
	}
	for i := range expected {
		if _, seen := s.named.addKey(expected[i].Name); !seen {
			return false
		}
	}
	return true
}
