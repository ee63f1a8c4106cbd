package problem

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"
)

// FindJSONSyntaxError returns the syntax error in text, or nil if text is valid JSON. Line and Column are relative to the
// start of text, and Remedy depends on the token at that position.
func FindJSONSyntaxError(text []byte) *Error {
	e, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(text, new(json.RawMessage)))
	if !ok {
		return nil
	}
	offset := max(int(e.Offset)-1, 0)
	before, rest := text[:offset], string(text[offset:min(offset+len("Infinity"), len(text))])
	hasPrefix := func(words ...string) bool {
		for _, word := range words {
			if strings.HasPrefix(rest, word) {
				return true
			}
		}
		return false
	}
	remedy := "correct it"
	switch {
	case strings.HasPrefix(e.Error(), "unexpected end"):
		remedy = "close the open string, list or object, or export the file again if it was truncated"
	case hasPrefix("```"):
		remedy = FenceRemedy
	case hasPrefix("//", "/*", "#"):
		remedy = "remove the comment, since JSON has none"
	case hasPrefix("NaN", "Infinity", "None"):
		remedy = "write null for a value that is missing"
	case hasPrefix("True", "False"):
		remedy = "write true and false in lower case"
	case hasPrefix("'", "“", "”", "‘"):
		remedy = `put keys and text between plain double quotes (")`
	case hasPrefix("\u00a0"):
		remedy = SpaceRemedy
	case hasPrefix("]", "}") && bytes.HasSuffix(bytes.TrimSpace(before), []byte(",")):
		remedy = "remove the comma after the last item"
	}
	return &Error{
		Line: 1 + bytes.Count(before, []byte("\n")), Column: offset - bytes.LastIndexByte(before, '\n'),
		Cause: "this is not valid JSON: " + e.Error(), Remedy: remedy,
	}
}

// Remedies for artifacts of text that was copied from a web page or a chat.
const (
	FenceRemedy = "remove the Markdown code fence (```) around it"
	SpaceRemedy = "replace the no-break spaces, which came with copied text, by ordinary ones"
)
