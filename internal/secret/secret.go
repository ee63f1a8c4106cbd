// Package secret masks keys and passwords in everything that evigate stores or displays.
//
// A secret is a value that the [Masker] was given, a value in a well-known format, or a value under a
// name such as "password". Callers may truncate text before it is masked, provided that they mark the
// cut with an ellipsis, as problem.Clip does: the part of a secret that touches one is masked too.
package secret

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"html"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/go-faster/jx"
)

// Mask replaces a secret in text. Where values are compared, a label follows the word, as in
// [masked:2], so that different secrets stay different. [ContainsMask] finds both forms.
const Mask = maskPrefix + "]"

const (
	maskPrefix    = "[masked"
	omittedPrefix = "[omitted]"
)

// Masker replaces secrets with masks, in time linear in its input. It is safe for concurrent use.
// A nil Masker knows no values, and still masks by format and by name.
type Masker struct {
	// configured indexes the values from the suite and the environment, and learned those found in a trial.
	configured *valueIndex
	learned    []*valueIndex
}

// New returns a masker for values and for the secrets in the process's environment.
func New(values ...string) *Masker {
	var patterns []pattern
	for _, value := range slices.Concat(values, FindInEnvironment(os.Environ())) {
		patterns = appendEncodings(patterns, value, pattern{})
	}
	if patterns == nil {
		return &Masker{}
	}
	return &Masker{configured: newValueIndex(patterns)}
}

// maxEncodedLength is the length above which a value is indexed only as it is and by its lines.
const maxEncodedLength = 4 << 10

// appendEncodings appends value as it is written in plain text, JSON, Go, HTML, a URL and base64, each with the flags of base.
func appendEncodings(patterns []pattern, value string, base pattern) []pattern {
	value = strings.TrimSpace(value)
	if len(value) < MinSecretLength {
		return patterns
	}
	encodings := []string{value}
	if len(value) <= maxEncodedLength && skipBytes(value, 0, isTokenByte) < len(value) {
		escaped := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)
		encoded, _ := json.Marshal(value) // a string always encodes
		inJSON, inGo, inASCII := string(encoded[1:len(encoded)-1]), strconv.Quote(value), strconv.QuoteToASCII(value)
		encodings = append(encodings, inJSON, inGo[1:len(inGo)-1], inASCII[1:len(inASCII)-1], escaped.Replace(value), escaped.Replace(escaped.Replace(value)),
			strings.ReplaceAll(inJSON, "/", `\/`), url.QueryEscape(value), url.PathEscape(value), html.EscapeString(value), strings.Join(strings.Fields(value), " "))
		if decoded, err := url.PathUnescape(value); err == nil && len(decoded) >= MinSecretLength {
			encodings = append(encodings, decoded)
		}
	}
	if len(value) >= minFound && len(value) <= maxEncodedLength {
		encodings = append(encodings, base64.RawStdEncoding.EncodeToString([]byte(value)))
	}
	for line := range strings.Lines(value) { // the tail of a log can start at any line of a key
		line = strings.TrimSpace(line)
		if isGenerated(line) {
			encodings = append(encodings, line)
		}
	}
	slices.Sort(encodings)
	for _, base.text = range slices.Compact(encodings) {
		patterns = append(patterns, base)
	}
	return patterns
}

// match is the range of a secret in a text.
type match struct {
	start, end int
	// heuristic matches are based on a name or a URL's path, which source code and test data also have.
	heuristic bool
	// local matches are words too common to mask in other text, like the password of postgres:postgres.
	local bool
}

// mergeMatches sorts matches, joins those that overlap, and drops those inside a mask, so that masking is idempotent.
func mergeMatches(matches []match, text string) []match {
	slices.SortFunc(matches, func(a, b match) int { return cmp.Or(a.start-b.start, b.end-a.end) })
	merged := matches[:0]
	for _, next := range matches {
		if last := len(merged) - 1; last >= 0 && next.start < merged[last].end {
			merged[last].end = max(merged[last].end, next.end)
		} else if !isInsideMask(text, next) {
			merged = append(merged, next)
		}
	}
	return merged
}

func isInsideMask(text string, m match) bool {
	const maxMaskLength = 32
	from := max(m.start-maxMaskLength, 0)
	i := strings.LastIndex(text[from:min(m.start+len(maskPrefix), len(text))], maskPrefix)
	return i >= 0 && m.end <= from+i+measureMask(text[from+i:])
}

// measureMask returns the length of the mask that text starts with, or 0.
func measureMask(text string) int {
	end := len(maskPrefix)
	if !strings.HasPrefix(text, maskPrefix) || end == len(text) {
		return 0
	}
	if text[end] == ':' {
		end = skipBytes(text[:min(len(text), end+1+2*digestBytes)], end+1, isAlphanumeric)
	}
	if !strings.HasPrefix(text[end:], "]") {
		return 0
	}
	return end + 1
}

// labeler returns the mask of one secret.
type labeler func(secret string) string

func formatPlainMask(string) string { return Mask }

const digestBytes = 6

// labelByDigest returns the same mask for a secret in every process.
func labelByDigest(secret string) string { return labelBySaltedDigest("", secret) }

func labelBySaltedDigest(salt, secret string) string {
	sum := sha256.Sum256([]byte("evigate mask\x00" + salt + secret))
	return fmt.Sprintf("%s:%x]", maskPrefix, sum[:digestBytes])
}

// maxEmbeddingDepth bounds the levels of JSON inside JSON strings that are decoded. Deeper ones are masked as text.
const maxEmbeddingDepth = 3

// pass is one traversal of some values.
type pass struct {
	masker Masker
	// label is the current labeler. A [walker] sets it to jsonLabel for JSON, and to formatPlainMask for text.
	label, jsonLabel labeler
	// A collecting pass replaces nothing. It appends each secret that a format or a name identifies to secrets.
	isCollecting bool
	secrets      []foundSecret
	// found reports that there was something to mask.
	found bool
	depth int
}

// foundSecret is a secret, or the start of a truncated one.
type foundSecret struct {
	text      string
	truncated bool
}

func (m *Masker) newPass(label labeler) *pass {
	return &pass{masker: *cmp.Or(m, &Masker{}), label: label, jsonLabel: label}
}

func (m *Masker) newCollectingPass() *pass {
	return &pass{masker: *cmp.Or(m, &Masker{}), isCollecting: true}
}

func (p *pass) appendKnownValues(matches []match, text string) []match {
	if p.masker.configured != nil {
		matches = p.masker.configured.appendMatches(matches, text, true)
	}
	for _, index := range p.masker.learned {
		matches = index.appendMatches(matches, text, true)
	}
	return matches
}

// maskText masks text of any kind.
func (p *pass) maskText(text string) string {
	if len(text) < MinSecretLength {
		return text
	}
	if p.depth < maxEmbeddingDepth && isJSONContainer(text) {
		// A known value can itself be JSON, such as a service account's key file.
		if known := p.appendKnownValues(nil, text); !slices.ContainsFunc(known, func(m match) bool { return hasBareQuote(text[m.start:m.end]) }) {
			return p.maskJSON(text)
		}
	}
	matches := appendAssignments(appendFormatMatches(nil, text), text)
	if p.isCollecting {
		for _, m := range matches {
			if !m.local {
				p.secrets = append(p.secrets, foundSecret{text[m.start:m.end], isTruncatedAt(text, m.end)})
			}
		}
	}
	return p.replaceMatches(text, p.appendKnownValues(matches, text))
}

func hasBareQuote(text string) bool { return strings.Count(text, `"`) > strings.Count(text, `\"`) }

func (p *pass) replaceMatches(text string, matches []match) string {
	if len(matches) == 0 {
		return text
	}
	matches = mergeMatches(matches, text)
	p.found = p.found || len(matches) > 0
	if p.isCollecting {
		return text
	}
	var out strings.Builder
	copied := 0
	for _, m := range matches {
		out.WriteString(text[copied:m.start])
		out.WriteString(p.label(text[m.start:m.end]))
		copied = m.end
	}
	return out.String() + text[copied:]
}

// maskJSON masks valid JSON and keeps it valid.
func (p *pass) maskJSON(text string) string {
	p.depth++
	defer func() { p.depth-- }()
	return rewriteJSON(text, func(token jsonToken, _ jsonScope) string { return p.maskScalar(token) })
}

func (p *pass) maskScalar(token jsonToken) string {
	value := token.value
	switch {
	case token.kind == memberName && len(value) < 2*minGenerated && skipBytes(value, 0, isSnakeCaseByte) == len(value):
		return value // a word, even if it is also a password
	case token.kind == numberValue && (token.class != passwordName || len(value) < 3), !token.class.isSecret(value):
		return p.maskText(value)
	}
	p.found = true
	switch {
	case p.isCollecting:
		text, truncated := strings.CutSuffix(value, ellipsis)
		p.secrets = append(p.secrets, foundSecret{text, truncated})
		return p.maskText(value)
	case isPlaceholder(value[measureScheme(value):]):
		return value
	}
	return p.label(token.getTaggedValue())
}

// getTaggedValue prefixes a number with a zero byte, so that 1234 and "1234" get different masks.
func (t jsonToken) getTaggedValue() string {
	if t.kind == numberValue {
		return "\x00" + t.value
	}
	return t.value
}

func (p *pass) maskBytes(data []byte) []byte {
	var masked string
	if jx.Valid(data) {
		masked = p.maskJSON(string(data))
	} else {
		masked = p.maskText(string(data))
	}
	if masked == string(data) {
		return data
	}
	return []byte(masked)
}

// maskIdentifier masks only the generated secrets in a name or a tag, and the same way in every record.
// An ordinary word stays, even if a variable such as API_KEY has it as its value.
func (p *pass) maskIdentifier(text string) string {
	if len(text) < minGenerated {
		return text
	}
	stable := pass{masker: Masker{configured: p.masker.configured}, label: labelByDigest, isCollecting: p.isCollecting}
	matches := slices.DeleteFunc(stable.appendKnownValues(nil, text), func(m match) bool { return !isGenerated(text[m.start:m.end]) })
	text = stable.replaceMatches(text, appendFormatMatches(matches, text))
	p.found = p.found || stable.found
	return text
}

// MaskString masks text. A secret that one part of it names is masked in the other parts too.
func (m *Masker) MaskString(text string) string {
	m.MaskValue(&text)
	return text
}

// MaskJSON masks the strings, member names and numbers of a JSON value, however they are escaped, and keeps
// it valid. Where there is nothing to mask it returns data itself.
func (m *Masker) MaskJSON(data []byte) []byte {
	message := json.RawMessage(data)
	m.MaskValue(&message)
	return message
}

// ContainsKnownValue reports whether text contains one of the values that m knows.
func (m *Masker) ContainsKnownValue(text string) bool {
	return m != nil && slices.ContainsFunc(append([]*valueIndex{m.configured}, m.learned...), func(index *valueIndex) bool {
		return index != nil && len(index.appendMatches(nil, text, false)) > 0
	})
}

// MaskFile masks the masker's own values and well-known formats in the text of a file, and nothing by name:
// source code and fixtures assign to such names.
func (m *Masker) MaskFile(text string) string {
	p := m.newPass(formatPlainMask)
	matches := slices.DeleteFunc(appendFormatMatches(nil, text), func(m match) bool { return m.heuristic })
	return p.replaceMatches(text, p.appendKnownValues(matches, text))
}
