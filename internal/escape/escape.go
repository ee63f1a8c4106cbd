// Package escape escapes untrusted text for a terminal, a shell, Markdown, XML and HTML.
package escape

import (
	"encoding/xml"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/charmbracelet/x/ansi"

	"github.com/evigate/evigate/internal/problem"
)

// SanitizeLine escapes s for a terminal. Line breaks and tabs become spaces, and other control and
// bidirectional formatting characters become escape sequences.
func SanitizeLine(s string) string {
	if !strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' }) {
		return s
	}
	var b strings.Builder
	for _, r := range s {
		switch {
		case r == '\n' || r == '\t' || r == '\r':
			b.WriteByte(' ')
		case unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp):
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		default:
			b.WriteRune(r)
		}
	}
	return b.String()
}

// WrapText wraps text at columns. It breaks at spaces and not at hyphens, so that ids and flags can be copied.
func WrapText(text string, columns int) string {
	var b strings.Builder
	used := 0
	for word := range strings.FieldsSeq(text) {
		w := ansi.StringWidth(word)
		if used > 0 && used+1+w > columns {
			b.WriteByte('\n')
			used = 0
		} else if used > 0 {
			b.WriteByte(' ')
			used++
		}
		b.WriteString(ansi.Hardwrap(word, columns, false))
		used += w
	}
	return b.String()
}

// QuotePaths quotes paths for a command that the user can copy.
func QuotePaths(paths ...string) string {
	plain := regexp.MustCompile(`^[\pL\pN_@%+=:,./-]+$`)
	words := make([]string, len(paths))
	for i, path := range paths {
		path = SanitizeLine(path)
		switch {
		case plain.MatchString(path):
			words[i] = path
		case runtime.GOOS == "windows":
			words[i] = `"` + path + `"`
		default:
			words[i] = "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}

// EncodeXML escapes text for an attribute or an element, on one line.
func EncodeXML(text string) string {
	var b strings.Builder
	b.Grow(len(text))
	_ = xml.EscapeText(&b, []byte(SanitizeLine(text))) // a builder cannot fail
	return b.String()
}

// ReplaceInvisible replaces control and bidirectional formatting characters with escape sequences.
func ReplaceInvisible(markup string) string {
	isInvisible := func(r rune) bool {
		return unicode.IsControl(r) && r != '\n' && r != '\t' && r != '\r' || 0x202a <= r && r <= 0x202e || 0x2066 <= r && r <= 0x2069
	}
	var b strings.Builder
	for markup = strings.ToValidUTF8(markup, "\ufffd"); ; {
		index := strings.IndexFunc(markup, isInvisible)
		if index < 0 {
			return b.String() + markup
		}
		r, size := utf8.DecodeRuneInString(markup[index:])
		b.WriteString(markup[:index] + strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		markup = markup[index+size:]
	}
}

// maxMarkdownLength limits each text, so that one text cannot fill a comment.
const maxMarkdownLength = 1000

var numberEscapes = strings.NewReplacer("$", `\$`, "<", "&lt;", ">", "&gt;")

// FormatMarkdownNumber escapes formatted numbers, so that two $ signs are not parsed as math, nor "< 0.1%" as a tag.
func FormatMarkdownNumber(text string) string {
	return numberEscapes.Replace(text)
}

// getPlainWordPattern matches the words that are never parsed as markup, a link, a mention or an issue reference.
var getPlainWordPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^[("']*(pass[@^]\w+|[-+]?\$?[\d,.]+%?([–/]\$?[\d,.]+%?)?|[\pL\pN]+([-_'/][\pL\pN]+)*(\.\d+[\pL\pN-]*)*|[-–=<>]=?)?[)"',.:;?!]*$`)
})

// FormatMarkdown escapes text. A backslash does not prevent autolinking, so the range from the first to the
// last word that is not plain becomes a code span.
func FormatMarkdown(text string) string {
	words := strings.Fields(SanitizeLine(problem.TruncateText(text, maxMarkdownLength)))
	first, end := -1, 0
	for i, word := range words {
		if !getPlainWordPattern().MatchString(word) || strings.Contains(word, "www.") {
			end = i + 1
			if first < 0 {
				first = i
			}
		}
	}
	if first < 0 {
		return FormatMarkdownNumber(strings.Join(words, " "))
	}
	return strings.TrimSpace(FormatMarkdownNumber(strings.Join(words[:first], " ")) + " " + FormatMarkdownCode(strings.Join(words[first:end], " ")) + " " + FormatMarkdownNumber(strings.Join(words[end:], " ")))
}

// FormatMarkdownCode returns text as a code span. text may contain backticks.
func FormatMarkdownCode(text string) string {
	text, fence := SanitizeLine(problem.TruncateText(text, maxMarkdownLength)), "`"
	for strings.Contains(text, fence) {
		fence += "`"
	}
	if len(fence) > 1 || strings.TrimSpace(text) == "" {
		text = " " + text + " "
	}
	return fence + text + fence
}
