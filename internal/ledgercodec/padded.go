package ledgercodec

import (
	"encoding/binary"
	"math/bits"
	"unsafe"
)

// paddedText is text followed by [padding] readable bytes, so that it can be read in 8-byte words without
// bounds checks. The padding has arbitrary content: a token is valid only if it ends within the text.
type paddedText []byte

const padding = 32

// padText returns text if its capacity includes the padding, and otherwise a copy.
func padText(text []byte) paddedText {
	if cap(text)-len(text) < padding {
		return append(make([]byte, 0, len(text)+padding), text...)
	}
	return text
}

// loadWord reads eight bytes, which must end within the padding.
func (p paddedText) loadWord(offset int) uint64 {
	return binary.LittleEndian.Uint64((*[8]byte)(unsafe.Add(unsafe.Pointer(unsafe.SliceData(p)), offset))[:])
}

// The lowest and the highest bit of each byte of a word.
const lowBits, highBits = 0x0101010101010101, 0x8080808080808080

// findStringStop returns the index of the first quote, backslash or control character at or after offset. If
// there is none, the result is at least len(p).
func (p paddedText) findStringStop(offset int) int {
	for ; offset < len(p); offset += 8 {
		// Subtracting borrows into a byte's high bit where that byte is below the subtrahend. With
		// one bit flipped, the quote is the byte that follows the control characters.
		w := p.loadWord(offset)
		if stop := ((w ^ lowBits*2 - lowBits*'!') | (w ^ lowBits*'\\' - lowBits)) &^ w & highBits; stop != 0 {
			return offset + bits.TrailingZeros64(stop)>>3
		}
	}
	return offset
}

// parseDigits returns the value and count of the leading decimal digits of w.
func parseDigits(w uint64) (value uint64, count int) {
	w ^= lowBits * '0'
	count = bits.TrailingZeros64((w+lowBits*(0x80-10)|w)&highBits) >> 3
	// Each multiplication combines adjacent groups: single digits, then pairs, then groups of four.
	w = w << (64 - 8*count) * (10<<8 + 1) >> 8 & 0x00FF00FF00FF00FF * (100<<16 + 1) >> 16 & 0x0000FFFF0000FFFF
	return w * (10000<<32 + 1) >> 32, count
}

var powersOfTen = [...]uint64{1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8}

// parseDecimal parses the number at offset as value/scale. Both are exact as float64, so their quotient is
// correctly rounded. It returns scale 0 for a sign, an exponent, more than seven integer digits, a value of
// 2^53 or more, or invalid syntax.
func (p paddedText) parseDecimal(offset int) (value, scale uint64, end int) {
	w := p.loadWord(offset)
	value, count := parseDigits(w)
	if count&7 == 0 || byte(w) == '0' && count > 1 {
		return 0, 0, 0
	}
	end, scale = offset+count, 1
	if end < len(p) && p[end] == '.' {
		for end, count = end+1, 8; count == 8 && end < len(p); end += count {
			var fraction uint64
			fraction, count = parseDigits(p.loadWord(end))
			value, scale = value*powersOfTen[count]+fraction, scale*powersOfTen[count]
		}
		if end-offset > 20 || scale == 1 || value >= 1<<53 {
			return 0, 0, 0
		}
	}
	if end >= len(p) || p[end]|0x20 == 'e' {
		return 0, 0, 0
	}
	return value, scale, end
}
