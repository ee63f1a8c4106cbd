package numeric

import (
	"math"
	"math/bits"
	"slices"
)

// SortBy sorts items in place by key. It is an MSD radix sort on the leading bits in which the keys differ,
// which is four times faster than a comparison sort on a million costs.
func SortBy[T any](items []T, key func(*T) float64) {
	if len(items) <= 24 {
		for i := 1; i < len(items); i++ {
			for j, k := i, toSortKey(key(&items[i])); j > 0 && toSortKey(key(&items[j-1])) > k; j-- {
				items[j-1], items[j] = items[j], items[j-1]
			}
		}
		return
	}
	low, high := uint64(math.MaxUint64), uint64(0)
	for i := range items {
		k := toSortKey(key(&items[i]))
		low, high = min(low, k), max(high, k)
	}
	if low == high {
		return
	}
	const maxBits = 10
	shift := max(bits.Len64(high-low)-min(bits.Len(uint(len(items)))-1, maxBits), 0)
	var next, ends [1 << maxBits]int32
	buckets := int((high-low)>>shift) + 1
	for i := range items {
		ends[(toSortKey(key(&items[i]))-low)>>shift]++
	}
	for b := 1; b < buckets; b++ {
		next[b], ends[b] = ends[b-1], ends[b-1]+ends[b]
	}
	start := int32(0)
	for b := range buckets {
		for next[b] < ends[b] {
			at := next[b]
			bucket := (toSortKey(key(&items[at])) - low) >> shift
			items[at], items[next[bucket]] = items[next[bucket]], items[at]
			next[bucket]++
		}
		if ends[b]-start > 1 {
			SortBy(items[start:ends[b]], key)
		}
		start = ends[b]
	}
}

// toSortKey maps x to an unsigned integer with the same ordering.
func toSortKey(x float64) uint64 {
	b := math.Float64bits(x + 0) // no negative zero
	return b ^ (uint64(int64(b)>>63) | 1<<63)
}

// Sort sorts values in ascending order.
func Sort(values []float64) {
	switch {
	case len(values) <= 64: // insertion sort is fastest for the usual number of trials per task
		for i, value := range values {
			for ; i > 0 && values[i-1] > value; i-- {
				values[i] = values[i-1]
			}
			values[i] = value
		}
	case len(values) < 256: // the radix sort's key calls cost more than it saves
		slices.Sort(values)
	default:
		SortBy(values, func(x *float64) float64 { return *x })
	}
}

// CountDistinct returns the number of runs of equal elements in sorted.
func CountDistinct[T any](sorted []T, equal func(a, b T) bool) (runs int) {
	for i := range sorted {
		if i == 0 || !equal(sorted[i-1], sorted[i]) {
			runs++
		}
	}
	return runs
}
