package database

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/evigate/evigate/internal/problem"
)

// statement is an SQL text with its tokens outside quotes and comments.
type statement struct {
	text                 string
	words                []string // in lower case
	placeholders         []placeholder
	hasSeveralStatements bool // a token follows a semicolon
}

// placeholder is a parameter marker: ?, or a numbered one such as $1 or ?1.
type placeholder struct {
	start, end, number int
	// These describe how the value is used: as the first item of an IN list, in an equality test with a column, or in an
	// order comparison.
	isInList, isEqualityOperand, isOrderOperand bool
}

// classifyPlaceholder infers how a placeholder's value is used from the preceding tokens and the following text rest.
func classifyPlaceholder(tokens []string, rest string) (m placeholder) {
	i := len(tokens)
	for i > 0 && slices.Contains([]string{"=", "<", ">", "!", "not", "in", "(", ",", "?"}, tokens[i-1]) {
		i--
	}
	if i == 0 {
		return m
	}
	operand, operator := tokens[i-1], strings.TrimPrefix(strings.Join(tokens[i:], ""), "not")
	m.isInList = operator == "in("
	m.isEqualityOperand = (isWordByte(operand[0]) || operand[0] == '`') &&
		(operator == "=" || operator == "<>" || operator == "!=" || strings.HasPrefix(operator, "in("))
	rest = strings.TrimSpace(rest)
	m.isOrderOperand = slices.Contains([]string{"<", "<=", ">", ">="}, operator) && !strings.Contains("-#@", operand) || // not ->, #> or @>
		operand == "between" || strings.IndexAny(rest, "<>") == 0 && !strings.HasPrefix(rest, "<>") && !strings.HasPrefix(rest, "<@")
	return m
}

func scanStatement(text string, d Dialect) statement {
	s := statement{text: text}
	hasSemicolon := false
	var tokens []string
	for i := 0; i < len(text); {
		rest := text[i:]
		if n := d.measureWhitespace(rest); n > 0 {
			i += n
			continue
		}
		n := d.measureToken(rest)
		token := strings.ToLower(rest[:n])
		number, err := strconv.Atoi(rest[1:n])
		switch c := rest[0]; {
		case c == ';':
			hasSemicolon = true
		case hasSemicolon:
			s.hasSeveralStatements = true
		case token == "?" || (c == '?' || c == '$') && err == nil && number > 0:
			m := classifyPlaceholder(tokens, rest[n:])
			m.start, m.end, m.number = i, i+n, number
			s.placeholders = append(s.placeholders, m)
		case isWordByte(c):
			s.words = append(s.words, token)
		}
		tokens, i = append(tokens, token), i+n
	}
	return s
}

// measureWhitespace returns the length of the space or comment at the start of text, or 0.
func (d Dialect) measureWhitespace(text string) int {
	switch {
	case text[0] <= ' ':
		return 1
	case strings.HasPrefix(text, "--") && (d != MySQL || len(text) == 2 || text[2] <= ' '), text[0] == '#' && d == MySQL:
		return measureUntil(text, 1, "\n")
	case !strings.HasPrefix(text, "/*"):
		return 0
	}
	n := 2
	for depth := 1; depth > 0 && n < len(text); n++ {
		if strings.HasPrefix(text[n:], "*/") {
			depth, n = depth-1, n+1
		} else if strings.HasPrefix(text[n:], "/*") && d == Postgres { // comments nest only in PostgreSQL
			depth, n = depth+1, n+1
		}
	}
	return n
}

// measureToken returns the length of the word, quoted text, placeholder or operator at the start of text.
func (d Dialect) measureToken(text string) int {
	measureWhile := func(in func(byte) bool) int {
		n := 1
		for n < len(text) && in(text[n]) {
			n++
		}
		return n
	}
	isDigit := func(c byte) bool { return c >= '0' && c <= '9' }
	switch c := text[0]; {
	case c == '\'' || c == '"':
		return measureQuoted(text, d == MySQL)
	case c == '`':
		return measureQuoted(text, false)
	case c == '[' && d == SQLite:
		return measureUntil(text, 1, "]")
	case c|0x20 == 'e' && strings.HasPrefix(text[1:], "'") && d == Postgres:
		return 1 + measureQuoted(text[1:], true)
	case c == '?' || c == '$' && measureWhile(isDigit) > 1:
		return measureWhile(isDigit)
	case c == '$' && d == Postgres:
		if n := measureWhile(isWordByte); strings.HasPrefix(text[n:], "$") {
			return measureUntil(text, n+1, text[:n+1])
		}
	case isWordByte(c):
		return measureWhile(func(c byte) bool { return isWordByte(c) || c == '$' })
	}
	return 1
}

func isWordByte(c byte) bool {
	return c == '_' || c >= 0x80 || c >= '0' && c <= '9' || c|0x20 >= 'a' && c|0x20 <= 'z'
}

// measureUntil returns the length of text through the first occurrence of end at or after the offset from.
func measureUntil(text string, from int, end string) int {
	if n := strings.Index(text[from:], end); n >= 0 {
		return from + n + len(end)
	}
	return len(text)
}

func measureQuoted(text string, hasBackslashEscapes bool) int {
	for n := 1; n < len(text); n++ {
		if doubled := text[n] == text[0] && strings.HasPrefix(text[n+1:], text[:1]); doubled || hasBackslashEscapes && text[n] == '\\' {
			n++
		} else if text[n] == text[0] {
			return n + 1
		}
	}
	return len(text)
}

// prepareText validates s, and returns the text to send and its numbered placeholders. The database enforces
// read-only access; this validation reports mistakes before any trial runs.
func (s statement) prepareText(d Dialect, args int) (string, []placeholder, error) {
	switch {
	case len(s.words) == 0 || !slices.Contains([]string{"select", "with", "values", "table", "show"}, s.words[0]):
		return "", nil, problem.New("a check may only read", "start the query with select or with")
	case slices.Contains(s.words, "into"): // MySQL would write a file and return no rows
		return "", nil, problem.New("a check may only read", "remove into from the query")
	case s.hasSeveralStatements:
		return "", nil, problem.New("the query contains several statements", "keep one, and make a check of each other")
	case slices.ContainsFunc([]string{"{{ ", "{{task", "{{call", "{{key", "${"}, func(prefix string) bool { return strings.Contains(s.text, prefix) }):
		return "", nil, problem.New("values are never written into a query", "write ? instead, and an expression such as task.input.order or key in args")
	}
	placeholders, err := s.numberPlaceholders(d, args)
	if err != nil || d != Postgres {
		return s.text, placeholders, err
	}
	var b strings.Builder
	from := 0
	for _, m := range placeholders {
		fmt.Fprintf(&b, "%s $%d ", s.text[from:m.start], m.number) // without spaces, limit?offset would become one identifier
		from = m.end
	}
	return b.String() + s.text[from:], placeholders, nil
}

// numberPlaceholders assigns each placeholder the number of its argument. It rejects an unused argument: if that were
// the trial's key, the query would be classified as keyed without isolating trials.
func (s statement) numberPlaceholders(d Dialect, args int) ([]placeholder, error) {
	placeholders := slices.DeleteFunc(slices.Clone(s.placeholders), func(m placeholder) bool { return m.number == 0 })
	switch {
	case len(placeholders) > 0 && d == MySQL:
		return nil, problem.New("MySQL does not number its parameters", "write ? for each, and repeat an expression in args where need be")
	case len(placeholders) > 0 && len(placeholders) < len(s.placeholders) && d == SQLite:
		return nil, problem.New("only some of the parameters have numbers", "number all of them, or none")
	case len(placeholders) == 0 && (d != Postgres || args > 0): // otherwise ? is a PostgreSQL operator
		for i, m := range s.placeholders {
			m.number = i + 1
			placeholders = append(placeholders, m)
		}
	}
	used := map[int]bool{}
	for _, m := range placeholders {
		used[m.number] = true
	}
	if len(used) != args || slices.ContainsFunc(placeholders, func(m placeholder) bool { return m.number > args }) {
		remedy := "specify one expression for each ?"
		if d == Postgres {
			remedy += ", or write $1, $2 where ? is a JSON operator"
		}
		return nil, problem.New(fmt.Sprintf("the query has %d of ? but args has %d items", len(used), args), remedy)
	}
	return placeholders, nil
}

// mayAggregate reports whether the number of rows may differ from the number of matching records.
func (s statement) mayAggregate() bool {
	aggregateWords := []string{
		"count", "sum", "min", "max", "avg", "total", "exists", "distinct", "limit", "fetch", "group", "union",
		"group_concat", "string_agg", "array_agg", "json_agg", "jsonb_agg", "json_group_array", "json_arrayagg", "bool_or", "bool_and",
	}
	return slices.ContainsFunc(s.words, func(word string) bool { return slices.Contains(aggregateWords, word) })
}
