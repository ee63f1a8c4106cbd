package ledgercodec

import (
	"slices"
	"sync"
)

// keyPrediction is the text that last separated two values of an object, such as `,"task":`. A writer uses one
// key order for all lines, so the text usually repeats and need not be parsed.
type keyPrediction struct {
	words, masks [3]uint64
	length       int
	field        *field // the field whose value follows the text, or nil at the end of the object
}

const maxPredictionBytes = 24

// newPredictions returns predictions that match no text, because each has a bit set outside its mask.
func newPredictions() []keyPrediction {
	return slices.Repeat([]keyPrediction{{words: [3]uint64{1}}}, predictionCount)
}

// predictionPool shares predictions between calls of [Decode].
var predictionPool = sync.Pool{New: func() any { return new(newPredictions()) }}

// computeMismatch returns zero if the predicted text occurs at offset. The comparison may extend into the
// padding.
func (p *keyPrediction) computeMismatch(text paddedText, offset int) uint64 {
	return text.loadWord(offset)&p.masks[0] ^ p.words[0] | (text.loadWord(offset+8)&p.masks[1] ^ p.words[1]) | (text.loadWord(offset+16)&p.masks[2] ^ p.words[2])
}

func (p *keyPrediction) setText(text paddedText, from, to int, f *field) {
	if to-from > maxPredictionBytes {
		return
	}
	masks := &prefixMasks[to-from]
	p.length, p.field, p.masks = to-from, f, *masks
	p.words[0], p.words[1], p.words[2] = text.loadWord(from)&masks[0], text.loadWord(from+8)&masks[1], text.loadWord(from+16)&masks[2]
}

// prefixMasks[n] selects the first n bytes of three words.
var prefixMasks = func() (masks [maxPredictionBytes + 1][3]uint64) {
	for n := range masks {
		for i := range masks[n] {
			masks[n][i] = 1<<(8*max(n-8*i, 0)) - 1
		}
	}
	return masks
}()
