// Package textfmt formats counts, lists and measurements, and sorts identifiers in natural order.
package textfmt

import (
	"cmp"
	"encoding/binary"
	"strconv"
	"strings"
)

// Pluralize formats count followed by noun, as in "1 trial" and "1,200 trials".
func Pluralize(count int, noun string) string {
	if count != 1 {
		noun += "s"
	}
	return FormatCount(count) + " " + noun
}

// FormatCount formats a non-negative count with thousands separators.
func FormatCount(count int) string { return groupDigits(float64(count), 0) }

// JoinFirst joins the first limit names, and appends how many of total are omitted: "a, b and 3 more".
func JoinFirst(names []string, limit, total int) string {
	limit = min(limit, len(names))
	text := strings.Join(names[:limit], ", ")
	if total > limit {
		text += " and " + strconv.Itoa(total-limit) + " more"
	}
	return text
}

func groupDigits(x float64, decimals int) string {
	integer, fraction, hasFraction := strings.Cut(strconv.FormatFloat(x, 'f', decimals, 64), ".")
	for i := len(integer) - 3; i > 0; i -= 3 {
		integer = integer[:i] + "," + integer[i:]
	}
	if hasFraction {
		return integer + "." + fraction
	}
	return integer
}

// CompareNatural compares digit sequences by numeric value, so "task-2" precedes "task-10".
func CompareNatural(a, b string) int {
	i := countCommonPrefix(a, b)
	da, db := countLeadingDigits(a[i:]), countLeadingDigits(b[i:])
	inNumber := da > 0 && db > 0 || i > 0 && isDigit(a[i-1])
	if inNumber && da != db {
		return cmp.Compare(da, db)
	}
	return strings.Compare(a[i:], b[i:])
}

// ComputeNaturalRank packs the start of id into an integer. Two ranks that differ are in the order of
// [CompareNatural], because each digit sequence is prefixed with its length.
func ComputeNaturalRank(id string) uint64 {
	const longest = 9
	var packed [8]byte
	for n := 0; id != "" && n < len(packed); {
		digits := countLeadingDigits(id)
		if digits > 0 {
			packed[n] = '0' + byte(min(digits, longest))
			n++
		}
		if digits >= longest {
			break
		}
		digits = max(digits, 1)
		n, id = n+copy(packed[n:], id[:digits]), id[digits:]
	}
	return binary.BigEndian.Uint64(packed[:])
}

func countCommonPrefix(a, b string) (n int) {
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}

func isDigit(c byte) bool { return c-'0' <= 9 }

func countLeadingDigits(s string) (n int) {
	for n < len(s) && isDigit(s[n]) {
		n++
	}
	return n
}

// FindSharedPrefix returns the longest prefix of both a and b that does not end in a digit. Removing
// it from two ids does not change their natural order.
func FindSharedPrefix(a, b string) string {
	n := countCommonPrefix(a, b)
	for n > 0 && isDigit(a[n-1]) {
		n--
	}
	return a[:n]
}
