package predicate

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/rule"
	"github.com/evigate/evigate/internal/suite"
	"github.com/evigate/evigate/internal/verify/source"
)

type replyMatch struct{ tests []replyTest }

type replyTest struct {
	expected *rule.Template
	label    string
	match    func(reply, expected string) (bool, error)
	// isNumeric makes a table cell evaluate to its number, so that 12,50 is 12.5.
	isNumeric bool
}

func equalsText(reply, expected string) (bool, error) {
	return rule.NormalizeQuotes(strings.TrimSpace(reply)) == rule.NormalizeQuotes(expected), nil
}

func compileReplyMatch(spec *suite.ReplyMatch) (*replyMatch, error) {
	m := &replyMatch{}
	for _, form := range []struct {
		key, text, label string
		match            func(reply, expected string) (bool, error)
	}{
		{"equals", spec.Equals, "exactly", equalsText},
		{"contains", spec.Contains, "the words", containsWords},
		{"number", spec.Number, "the number", containsAmount},
	} {
		if form.text == "" {
			continue
		}
		if strings.HasPrefix(form.text, "task.") {
			return nil, problem.PrependPath(problem.New(fmt.Sprintf("%q is literal text, not an expression", form.text), `write "{{ `+form.text+` }}"`), form.key)
		}
		expected, err := rule.CompileTemplate(form.text)
		if err != nil {
			return nil, problem.PrependPath(err, form.key)
		}
		m.tests = append(m.tests, replyTest{expected, form.label, form.match, form.key == "number"})
	}
	if len(m.tests) == 0 {
		return nil, problem.New("reply has no comparison", "add equals, contains or number")
	}
	return m, nil
}

func (m *replyMatch) evaluate(eval source.EvalContext, reading *source.Reading) Result {
	if reading.Text == nil {
		return NewUnavailable(errors.New(reading.Summary))
	}
	for _, test := range m.tests {
		in := eval.Input
		if test.isNumeric && in.Task != nil {
			task := *in.Task
			task.Cells, in.Task = nil, &task
		}
		expected, err := test.expected.Render(in, nil)
		expected = strings.TrimSpace(expected)
		if err == nil && expected == "" {
			err = errors.New("the expected value is empty")
		}
		if err != nil {
			return NewUnavailable(err)
		}
		if ok, err := test.match(*reading.Text, expected); err != nil {
			return NewUnavailable(err)
		} else if !ok {
			return newFailed("%v; expected %s %s", reading, test.label, source.QuoteText(expected))
		}
	}
	return Result{State: evidence.Verified}
}

// containsAmount is [containsNumber] for an expected value that may have a currency sign, as in $1,250.00.
func containsAmount(reply, expected string) (bool, error) {
	if numbers := rule.ExtractNumbers(expected); len(numbers) == 1 && slices.Contains([]string{"$", "£", "¥"}, strings.Trim(expected, "-0123456789.,")) {
		expected = rule.FormatJSON(numbers[0])
	}
	return containsNumber(reply, expected)
}

func containsNumber(reply, expected string) (bool, error) {
	number := rule.ParseNumber(expected)
	if _, isText := number.(string); isText {
		return false, fmt.Errorf("the expected value %s is not a number", source.QuoteText(expected))
	}
	return slices.Contains(rule.ExtractNumbers(reply), number), nil
}

// containsWords searches reply for expected in any letter case, spacing and style of quotes, but not inside a longer
// word or number.
func containsWords(reply, expected string) (bool, error) {
	if ok, err := containsNumber(reply, expected); err == nil && rule.FormatJSON(rule.ParseNumber(expected)) == expected {
		return ok, nil
	}
	normalize := func(s string) string {
		return strings.ToLower(strings.Join(strings.Fields(rule.NormalizeQuotes(s)), " "))
	}
	reply, expected = normalize(reply), normalize(expected)
	for from := 0; ; from++ {
		at := strings.Index(reply[from:], expected)
		if at < 0 {
			return false, nil
		}
		from += at
		if !continuesToken(reply[:from], expected) && !continuesToken(expected, reply[from+len(expected):]) {
			return true, nil
		}
	}
}

// continuesToken reports whether a word or a number spans the boundary between a and b.
func continuesToken(a, b string) bool {
	last, size := utf8.DecodeLastRuneInString(a)
	first, _ := utf8.DecodeRuneInString(b)
	isDigitAt := func(s string, i int) bool { return i >= 0 && i < len(s) && s[i] >= '0' && s[i] <= '9' }
	isWordRune := func(r rune) bool { // a digit, or a letter of a script that separates words with spaces
		return unicode.IsDigit(r) || unicode.In(r, unicode.Latin, unicode.Greek, unicode.Cyrillic, unicode.Arabic, unicode.Hebrew)
	}
	return isWordRune(last) && isWordRune(first) ||
		unicode.IsDigit(last) && (first == '.' || first == ',') && isDigitAt(b, 1) ||
		unicode.IsDigit(first) && (last == '.' || last == ',') && isDigitAt(a, len(a)-size-1)
}
