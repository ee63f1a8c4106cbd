package ledgercodec

import "bytes"

// cacheEntry is a decoded object or list of a record, with its source text. Outcomes, checks and rules usually
// repeat byte for byte in consecutive lines, and then need no decoding.
type cacheEntry struct {
	value any
	text  []byte
	epoch int
	pools
}

// cacheSlotCount is the number of cache entries per decoder.
var cacheSlotCount int

func allocateCacheSlot() int {
	cacheSlotCount++
	return cacheSlotCount - 1
}

// getCacheEntry returns the entry at slot and its value, and allocates them on first use.
func getCacheEntry[T any](d *decoder, slot int) (*cacheEntry, *T) {
	if d.cache[slot] == nil {
		d.cache[slot] = &cacheEntry{value: new(T)}
	}
	return d.cache[slot], d.cache[slot].value.(*T)
}

// pools contain the targets of a record's optional scalars.
type pools struct {
	ints   []int
	floats []float64
	bools  []bool
	texts  []string
}

func (p *pools) reset() {
	p.ints, p.floats, p.bools, p.texts = p.ints[:0], p.floats[:0], p.bools[:0], p.texts[:0]
}

// allocate appends v to pool and returns its address.
func allocate[T any](pool *[]T, v T) *T {
	*pool = append(*pool, v)
	return &(*pool)[len(*pool)-1]
}

// clearCache invalidates all entries. It must be called before the buffer of earlier lines is reused.
func (d *decoder) clearCache() { d.epoch++ }

// consumeCached consumes the next value and returns true if it equals the source text of entry. Otherwise it
// resets entry; the caller decodes the value and calls [decoder.storeCached].
func (d *decoder) consumeCached(entry *cacheEntry) bool {
	rest := d.text[d.offset:]
	if entry.epoch == d.epoch && len(entry.text) > 0 && bytes.HasPrefix(rest, entry.text) {
		d.offset += len(entry.text)
		return true
	}
	entry.text, entry.epoch, d.pools = rest, d.epoch, &entry.pools
	entry.reset()
	return false
}

func (d *decoder) storeCached(entry *cacheEntry) {
	entry.text, d.pools = entry.text[:len(entry.text)-(len(d.text)-d.offset)], &d.recordPools
}
