package events

import (
	"bytes"
	"iter"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// jsonValue is valid JSON without surrounding space, or nil for an absent value. Unlike a decoded map,
// it preserves duplicate keys.
type jsonValue []byte

func (v jsonValue) getKind() jsontext.Kind { return jsontext.Value(v).Kind() }

func (v jsonValue) isContainer() bool { return v.getKind() == '{' || v.getKind() == '[' }

// listChildren returns the items of an array, or the alternating keys and values of an object.
func (v jsonValue) listChildren() (children []jsonValue) {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(v), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	_, _ = decoder.ReadToken() // the opening bracket
	for {
		child, err := decoder.ReadValue()
		if err != nil { // the closing bracket
			return children
		}
		end := int(decoder.InputOffset())
		children = append(children, v[end-len(child):end])
	}
}

// iterateMembers yields the members of an object in order, and nothing for any other value.
func (v jsonValue) iterateMembers() iter.Seq2[string, jsonValue] {
	return func(yield func(string, jsonValue) bool) {
		if v.getKind() != '{' {
			return
		}
		children := v.listChildren()
		for i := 0; i+1 < len(children); i += 2 {
			if !yield(children[i].getString(), children[i+1]) {
				return
			}
		}
	}
}

// getMember returns the first member with key, or nil.
func (v jsonValue) getMember(key string) jsonValue {
	for name, value := range v.iterateMembers() {
		if name == key {
			return value
		}
	}
	return nil
}

// listItems returns the items of an array. Null has none, and any other value is a list of one.
func (v jsonValue) listItems() []jsonValue {
	switch {
	case v == nil || v.getKind() == 'n':
		return nil
	case v.getKind() == '[':
		return v.listChildren()
	}
	return []jsonValue{v}
}

// getString returns the valid UTF-8 text of a string, and "" for any other value.
func (v jsonValue) getString() string {
	if v.getKind() != '"' {
		return ""
	}
	text, _ := jsontext.AppendUnquote(nil, v) // it replaces invalid UTF-8
	return string(text)
}

func sanitizeUTF8(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }
