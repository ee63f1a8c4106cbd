package effect

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/evigate/evigate/internal/rule"
	"github.com/evigate/evigate/internal/suite"
)

var argumentPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\bcall\.args(?:\.\??(\w+)|\[\??\\?['"]([^'"\\]+))`)
})

// listArgumentNames returns the sorted names of the call arguments that the expressions of spec read.
func listArgumentNames(spec *suite.Source) (names []string) {
	text, _ := json.Marshal(spec) // the spec was already encoded for its version
	for _, match := range argumentPattern().FindAllStringSubmatch(string(text), -1) {
		names = append(names, match[1]+match[2])
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// formatValue returns a string as it is and any other value as JSON, so that 7 and "7" are equal.
func formatValue(value any) string {
	if text, ok := value.(string); ok {
		return text
	}
	return rule.FormatJSON(value)
}

type taskValues struct {
	// members contains the members of every object, by name.
	members map[string][]any
	// scalars contains each distinct scalar and each identifier within a text, the input's first.
	scalars []any
	// isItem has an entry for the text of each of scalars. It is true of an identifier or a list element.
	isItem map[string]bool
	// words is built by the first call of occursInTask.
	words map[string]bool
}

func newTaskValues(task *rule.Task) *taskValues {
	values := &taskValues{members: map[string][]any{}, isItem: map[string]bool{}}
	for _, data := range []json.RawMessage{task.Input, task.Expected} {
		if value, err := rule.ParseJSON(data); err == nil {
			values.addValue(value, false)
		}
	}
	values.addScalar(task.ID, false)
	return values
}

func (v *taskValues) addValue(value any, isInList bool) {
	switch value := value.(type) {
	case nil:
	case map[string]any:
		for _, name := range slices.Sorted(maps.Keys(value)) {
			v.members[name] = append(v.members[name], value[name])
			v.addValue(value[name], isInList)
		}
	case []any:
		for _, element := range value {
			v.addValue(element, true)
		}
	case string:
		v.addScalar(value, isInList)
		for word := range strings.FieldsFuncSeq(value, func(r rune) bool { return unicode.IsSpace(r) || r == ',' || r == ';' }) {
			if strings.ContainsAny(word, "0123456789@") {
				v.addScalar(strings.TrimFunc(word, isSeparator), true)
			}
		}
	default:
		v.addScalar(value, isInList)
	}
}

func isSeparator(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }

func (v *taskValues) addScalar(value any, isItem bool) {
	text := formatValue(value)
	wasItem, isKnown := v.isItem[text]
	v.isItem[text] = wasItem || isItem
	if !isKnown {
		v.scalars = append(v.scalars, value)
	}
}

type itemRelation int

const (
	// sameItem means that the calls are indistinguishable, or that the later one may correct the earlier one's value.
	sameItem itemRelation = iota
	// undecidedItem means that the calls have different identifiers of one format, and the task does not name the later one.
	undecidedItem
	// distinctItem means that the calls have different identifiers or list elements of the task.
	distinctItem
)

// listComparedArguments returns the arguments that the query of t reads, or all arguments of l if the
// query reads none or selects by idempotency key.
func listComparedArguments(t *tool, l *lookup) []string {
	if len(t.effect.arguments) == 0 || l.usesIdempotencyKey {
		return slices.Collect(maps.Keys(l.args))
	}
	return t.effect.arguments
}

// requestsOtherTaskValue reports whether an argument of later differs from that of earlier and occurs in
// the task, in which case later may be a separate part of the task.
func (v *taskValues) requestsOtherTaskValue(t *tool, earlier, later *lookup) bool {
	return slices.ContainsFunc(listComparedArguments(t, later), func(name string) bool {
		value := later.args[name]
		return value != nil && !slices.Contains(t.keyArgs, name) && normalizeValue(value) != normalizeValue(earlier.args[name]) && v.occursInTask(value)
	})
}

// occursInTask reports whether the task contains value, or each of its words, ignoring case and punctuation.
func (v *taskValues) occursInTask(value any) bool {
	if v.words == nil {
		v.words = map[string]bool{}
		for _, scalar := range v.scalars {
			v.words[normalizeValue(scalar)] = true
			for _, word := range splitWords(scalar) {
				v.words[word] = true
			}
		}
	}
	words := splitWords(value)
	return v.words[normalizeValue(value)] || len(words) > 0 && !slices.ContainsFunc(words, func(word string) bool { return !v.words[word] })
}

func splitWords(value any) []string {
	return strings.FieldsFunc(strings.ToLower(formatValue(value)), isSeparator)
}

func (v *taskValues) compareItems(t *tool, earlier, later *lookup) itemRelation {
	names := listComparedArguments(t, earlier)
	relation := sameItem
	for _, name := range names {
		a, b := earlier.args[name], later.args[name]
		first, second := formatValue(a), formatValue(b)
		_, isNamed := v.isItem[second]
		_, isText := b.(string) // a number among several arguments is treated as a quantity
		switch {
		case first == second || a == nil || b == nil || slices.Contains(t.keyArgs, name):
		case v.isItem[first] && v.isItem[second]:
			return distinctItem
		case !isNamed && (isText || len(names) == 1) && haveOneFormat(first, second) && normalizeValue(a) != normalizeValue(b):
			relation = undecidedItem
		}
	}
	return relation
}

// haveOneFormat reports whether a and b contain no white space and have the same separators, as do.
func haveOneFormat(a, b string) bool {
	listSeparators := func(text string) []string {
		return strings.FieldsFunc(text, func(r rune) bool { return !isSeparator(r) })
	}
	return a != "" && !strings.ContainsFunc(a, unicode.IsSpace) && slices.Equal(listSeparators(a), listSeparators(b))
}
