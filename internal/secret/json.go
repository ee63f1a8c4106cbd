package secret

import (
	"encoding/json"
	"strings"

	"github.com/go-faster/jx"
)

// tokenKind is the role of a scalar in a JSON text.
type tokenKind int

const (
	memberName tokenKind = iota
	stringValue
	numberValue
)

// jsonToken is a decoded scalar with its context.
type jsonToken struct {
	kind  tokenKind
	value string
	// class is the class of the name that a value is under. A member name has ordinaryName.
	class nameClass
}

// jsonScope is an open object or array.
type jsonScope struct {
	// inherited is the class of the member that contains the scope, and class that of the value that comes next.
	inherited, class nameClass
	// label is the class that a member "name" or "key" assigns to the member "value" after it.
	label  nameClass
	member string
	// inArray reports that the scope is an array, or lies in one at any depth.
	inArray bool
	depth   int
}

// rewriteJSON passes each member name, string and number of valid JSON to rewrite, with the enclosing scope.
// A token that rewrite changes is replaced with a string. All other bytes are preserved.
func rewriteJSON(text string, rewrite func(jsonToken, jsonScope) string) string {
	var out strings.Builder
	copied, scopes := 0, make([]jsonScope, 1, 8)
	for i := 0; i < len(text); {
		scope, end := &scopes[len(scopes)-1], i+1
		token := jsonToken{kind: stringValue, class: scope.class}
		switch c := text[i]; {
		case c == '{' || c == '[':
			scopes = append(scopes, jsonScope{inherited: scope.class, class: scope.class, inArray: scope.inArray || c == '[', depth: len(scopes)})
		case c == '}' || c == ']':
			scopes = scopes[:len(scopes)-1]
		case c == '"':
			token.value, end = readJSONString(text, i)
			if next := skipBytes(text, end, func(c byte) bool { return c <= ' ' }); next < len(text) && text[next] == ':' {
				token.kind, token.class = memberName, ordinaryName
				scope.enterMember(token.value)
			} else if scope.member == "name" || scope.member == "key" {
				scope.label = classifyMember(token.value)
			}
		case c == '-' || '0' <= c && c <= '9':
			end = skipBytes(text, i, isSecretByte)
			token.kind, token.value = numberValue, text[i:end]
		}
		if token.value == "" { // punctuation, a literal or an empty string
			i = end
			continue
		}
		if replacement := rewrite(token, *scope); replacement != token.value {
			var encoder jx.Encoder
			encoder.Str(replacement)
			out.WriteString(text[copied:i])
			out.Write(encoder.Bytes())
			copied = end
		}
		i = end
	}
	if copied == 0 {
		return text
	}
	return out.String() + text[copied:]
}

// enterMember classifies the member's value. Inside "credentials": {…}, "user" is no secret and "value" is one.
func (s *jsonScope) enterMember(name string) {
	s.member, s.class = name, classifyMember(name)
	switch {
	case s.class != ordinaryName:
	case name == "value":
		s.class = max(s.inherited, s.label)
	case s.inherited != ordinaryName:
		if words := splitName(name, nil); len(words) == 0 || !descriptiveWords[words[len(words)-1]] {
			s.class = min(s.inherited, tokenName)
		}
	}
}

// readJSONString decodes the valid string that starts at text[start], and returns the index after it.
func readJSONString(text string, start int) (value string, end int) {
	escaped := false
	for end = start + 1; text[end] != '"'; end++ {
		if text[end] == '\\' {
			escaped = true
			end++
		}
	}
	if !escaped {
		return text[start+1 : end], end + 1
	}
	var decoded string
	_ = json.Unmarshal([]byte(text[start:end+1]), &decoded) // the text was validated
	return decoded, end + 1
}

// isJSONContainer reports whether text is a valid JSON object or array.
func isJSONContainer(text string) bool {
	text = strings.TrimSpace(text)
	return len(text) > 2 && (text[0] == '{' || text[0] == '[') && text[len(text)-1] == text[0]+2 && jx.Valid([]byte(text))
}
