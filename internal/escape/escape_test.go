package escape

import (
	"encoding/xml"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/charmbracelet/x/ansi"
)

// FuzzEscapeFunctions is separate from the report tests, because fuzzing slows down with the size of
// a package's dependencies.
func FuzzEscapeFunctions(f *testing.F) {
	for _, text := range []string{
		`</noscript><b x="'>`, "a | b\n\n# c `d` \\| @e", "]]><!-- \x1b[2J \x00 \u202e \uffff",
		"get_order", "see www.example.com, *now* or _never_ get_order [x](y) #12 &amp; ``", strings.Repeat("返金e\u0301", 20),
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		checkTerminalText(t, text)
		checkMarkdownText(t, text)
		checkXMLText(t, text)
		if shown := ReplaceInvisible(text); !utf8.ValidString(shown) || strings.ContainsAny(shown, "\x00\x1b\u0085\u202e\u2066") || ReplaceInvisible(shown) != shown {
			t.Errorf("HTML text is %q", shown)
		}
	})
}

func checkTerminalText(t *testing.T, text string) {
	const columns = 20
	printable := SanitizeLine(text)
	wrapped := WrapText(printable, columns)
	for line := range strings.SplitSeq(wrapped, "\n") {
		if ansi.StringWidth(line) > columns || strings.ContainsFunc(line, isHidden) {
			t.Errorf("terminal line is %q", line)
		}
	}
	if strings.Join(strings.Fields(wrapped), "") != strings.Join(strings.Fields(printable), "") {
		t.Errorf("Wrap returned %q for %q", wrapped, printable)
	}
}

func checkXMLText(t *testing.T, text string) {
	var decoded struct {
		Attribute string `xml:"a,attr"`
		Text      string `xml:",chardata"`
	}
	err := xml.Unmarshal(fmt.Appendf(nil, `<e a="%s">%[1]s</e>`, EncodeXML(text)), &decoded)
	if expected := strings.NewReplacer("\ufffe", "\ufffd", "\uffff", "\ufffd").Replace(SanitizeLine(text)); err != nil || decoded.Attribute != expected || decoded.Text != expected {
		t.Errorf("XML decodes to %+v, %v", decoded, err)
	}
}

func isHidden(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Bidi_Control) }

var (
	backticks = regexp.MustCompile("`+")
	markup    = regexp.MustCompile(`[\[\]*~#&\\|<>$]|\b_|_\b|\B@|www\.|://`)
	escapes   = strings.NewReplacer(`\$`, "", "&lt;", "", "&gt;", "")
)

// checkMarkdownText requires one line, on which all that could be markup is inside one code span.
func checkMarkdownText(t *testing.T, text string) {
	line := FormatMarkdown(text)
	outside := line
	if runs := backticks.FindAllStringIndex(line, -1); runs != nil {
		// A span ends at the first run of backticks that is as long as the one that opened it.
		open := runs[0]
		end := 1 + slices.IndexFunc(runs[1:], func(run []int) bool { return run[1]-run[0] == open[1]-open[0] })
		if end == 0 || end != len(runs)-1 {
			t.Fatalf("the code span of %q does not end with its text", line)
		}
		outside = line[:open[0]] + " " + line[runs[end][1]:]
	}
	outside = strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsNumber(r) { // for \b, which knows only ASCII
			return min(r, 'z')
		}
		return r
	}, escapes.Replace(outside))
	if strings.ContainsFunc(line, isHidden) || markup.MatchString(outside) {
		t.Errorf("Markdown text is %q", line)
	}
}

func TestShellQuotingRoundTrips(t *testing.T) {
	sh, err := exec.LookPath("sh")
	if err != nil {
		t.Skip(err)
	}
	paths := []string{"runs/today", "two words", "it's", "$HOME `x` ; *", "~", "é#"}
	out, err := exec.Command(sh, "-c", `printf '%s\n' `+QuotePaths(paths...)).Output()
	if expected := strings.Join(paths, "\n") + "\n"; err != nil || string(out) != expected {
		t.Errorf("got %q, %v", out, err)
	}
}
