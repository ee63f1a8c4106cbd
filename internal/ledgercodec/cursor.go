package ledgercodec

import (
	"errors"
	"unsafe"

	"github.com/go-faster/jx"
)

// cursor tokenizes one line of JSON. It parses punctuation and strings without escapes itself, and delegates
// other values to jx. FuzzDecode compares it with encoding/json.
type cursor struct {
	text   paddedText
	offset int
	jx     jx.Decoder
}

// errSyntax has no detail, because [decodeFallback] replaces it with the error of encoding/json.
var errSyntax = errors.New("malformed JSON")

// peek skips whitespace and returns the next byte, or 0 at the end.
func (c *cursor) peek() byte {
	for ; c.offset < len(c.text); c.offset++ {
		if b := c.text[c.offset]; b > ' ' || b != ' ' && b != '\t' && b != '\r' && b != '\n' {
			return b
		}
	}
	return 0
}

// consumeByte consumes the next byte if it is b.
func (c *cursor) consumeByte(b byte) bool {
	if c.peek() != b {
		return false
	}
	c.offset++
	return true
}

// consumeSeparator consumes a comma or closer, and reports whether it was a comma.
func (c *cursor) consumeSeparator(closer byte) (bool, error) {
	b := c.peek()
	if b != ',' && b != closer {
		return false, errSyntax
	}
	c.offset++
	return b == ',', nil
}

// readRaw consumes the next value and returns its source text.
func (c *cursor) readRaw() ([]byte, error) {
	c.peek()
	c.jx.ResetBytes(c.text[c.offset:])
	b, err := c.jx.Raw()
	c.offset += len(b)
	return b, err
}

// readString consumes a string. The result aliases the line unless the string has escapes.
func (c *cursor) readString() (string, error) {
	if c.peek() != '"' {
		return "", errSyntax
	}
	from := c.offset + 1
	if end := c.text.findStringStop(from); end < len(c.text) && c.text[end] == '"' {
		c.offset = end + 1
		return viewAsString(c.text[from:end]), nil
	}
	quoted, err := c.readRaw()
	if err != nil {
		return "", err
	}
	c.jx.ResetBytes(quoted)
	b, err := c.jx.StrAppend(make([]byte, 0, len(quoted)))
	return viewAsString(b), err
}

func viewAsString(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
