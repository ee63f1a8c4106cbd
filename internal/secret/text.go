package secret

import "strings"

// appendAssignments appends the values that follow a secret's name in text that is not JSON as a whole:
// NAME=value, a header, a query, a connection string, --flag value, a Python repr, or JSON that is
// quoted, escaped or truncated.
func appendAssignments(matches []match, text string) []match {
	rejectedEnd := 0 // of the last unquoted value that was no secret
	for i := 1; i < len(text)-1; i++ {
		if c := text[i]; c != ':' && c != '=' && c != '-' && c != '>' {
			continue
		}
		if start, end := readEmbeddedSecret(text, i); end > start {
			matches, i = append(matches, match{start: start, end: end, heuristic: true, local: end-start < minFound}), end-1
			continue
		}
		name, from := readAssignment(text, i)
		class := classifyMember(name)
		if name == "key" && text[i] == '=' && i > 3 && (text[i-4] == '?' || text[i-4] == '&') {
			class = tokenName
		}
		if class == ordinaryName {
			continue
		}
		count := len(matches)
		matches, from = appendQuotedValues(matches, text, from, class)
		if from > 0 && from >= rejectedEnd {
			// In NAME=value the value is data. After "name: " or "name = " it can be prose or code.
			literal := text[i] == '=' && from == i+1 && (name == strings.ToUpper(name) || i > len(name) && strings.IndexByte(";?&", text[i-len(name)-1]) >= 0)
			start, end, ok := readUnquotedValue(text, from, class, literal)
			if ok {
				matches = append(matches, match{start: start, end: end, heuristic: true})
			} else if end-start > maxLookahead {
				rejectedEnd = end
			}
		}
		if len(matches) > count {
			i = max(i, matches[len(matches)-1].end-1)
		}
	}
	return matches
}

// readEmbeddedSecret returns the range of the secret that text[i] introduces in <password>value</password>,
// curl -u user:value or mysql -pvalue. The range is empty if there is none.
func readEmbeddedSecret(text string, i int) (start, end int) {
	before, limited := text[max(i-maxLookahead, 0):i], text[:min(len(text), i+maxLookahead)]
	isArgumentByte := func(c byte) bool { return isURLByte(c) && c != '\'' && c != '\\' }
	class := passwordName
	switch rest := text[i:]; {
	case text[i] == '>':
		from := skipBytesBackward(before, len(before), 0, isTokenByte)
		tag := before[skipBytesBackward(before, from, 0, func(c byte) bool { return c == ':' || isAlphanumeric(c) }):]
		start, class = i+1, classifyMember(before[from:])
		if class == ordinaryName {
			return 0, 0
		}
		end = skipBytes(limited, start, func(c byte) bool { return c != '<' })
		if !strings.HasPrefix(text[end:], "</"+tag+">") {
			return 0, 0
		}
	case text[i] != '-' || text[i-1] != ' ':
		return 0, 0
	case (strings.HasPrefix(rest, "-u ") || strings.HasPrefix(rest, "--user ")) && isInCommand(before, "curl "):
		user := skipBytes(limited, i+strings.IndexByte(rest, ' '), func(c byte) bool { return c == ' ' || c == '"' || c == '\'' || c == '\\' })
		end = skipBytes(limited, user, isArgumentByte)
		_, password, _ := strings.Cut(text[user:end], ":")
		start = end - len(password)
	case strings.HasPrefix(rest, "-p") && (isInCommand(before, "mysql") || isInCommand(before, "mariadb")):
		start = skipBytes(limited, i+len("-p"), func(c byte) bool { return c == '"' || c == '\'' })
		end = skipBytes(limited, start, isArgumentByte)
	}
	if end-start < MinSecretLength || text[start] == '$' || !class.isSecret(text[start:end]) {
		return 0, 0
	}
	return start, end
}

// isInCommand reports whether the last shell command in text names program.
func isInCommand(text, program string) bool {
	index := strings.LastIndex(text, program)
	return index >= 0 && !strings.ContainsAny(text[index:], ";|") && !strings.Contains(text[index:], "&&") &&
		(index == 0 || !isTokenByte(text[index-1]))
}

// readAssignment returns the name that the separator at text[i] ends and the index of its value, or no name.
func readAssignment(text string, i int) (name string, valueStart int) {
	if text[i] == '-' && text[i-1] == '-' && (i == 1 || text[i-2] == ' ') {
		end := skipBytes(text[:min(len(text), i+maxNameLength)], i, isTokenByte)
		if end+1 < len(text) && text[end] == ' ' && text[end+1] != '-' {
			return text[i+1 : end], end + 1
		}
	}
	if text[i] != ':' && text[i] != '=' || text[i+1] == text[i] || strings.HasPrefix(text[i:], "://") {
		return "", 0
	}
	end := skipBytesBackward(text, i, max(i-8, 0), func(c byte) bool { return c == ' ' || c == '"' || c == '\'' || c == '\\' })
	start := skipBytesBackward(text, end, max(end-maxNameLength, 0), isTokenByte)
	if start > 0 && start < end && text[start-1] == '\\' { // the n of \n
		start++
	}
	if strings.HasSuffix(text[:start], "://") { // a URL's user
		return "", 0
	}
	return text[start:end], skipBytes(text, i+1, func(c byte) bool { return c == ' ' || c == '\t' })
}

// appendQuotedValues appends the secrets in the quoted string, or list of them, at text[from]. It returns
// from if there is no such string, and otherwise 0.
func appendQuotedValues(matches []match, text string, from int, class nameClass) (_ []match, unquotedStart int) {
	i, list := from, strings.HasPrefix(text[from:], "[")
	if list {
		i++
	}
	for unquotedStart = from; ; {
		escapes := skipBytes(text, i, func(c byte) bool { return c == '\\' }) - i
		if i+escapes == len(text) || text[i+escapes] != '"' && text[i+escapes] != '\'' {
			return matches, unquotedStart
		}
		start := i + escapes + 1
		end := findClosingQuote(text, start, text[i+escapes], escapes)
		if class.isSecret(text[start:end]) {
			matches = append(matches, match{start: start, end: end, heuristic: true})
		} else if end-start >= MinSecretLength && isTruncatedAt(text, end) && !isPlaceholder(text[start:end]) {
			matches = append(matches, match{start: start, end: end, heuristic: true})
		}
		unquotedStart, i = 0, end+escapes+1
		if !list || i >= len(text) || text[i] != ',' {
			return matches, 0
		}
		i = skipBytes(text, i+1, func(c byte) bool { return c <= ' ' })
	}
}

// findClosingQuote returns the end of the string whose content starts at text[start] and whose opening
// quote followed escapes backslashes. A line break or an ellipsis also ends it.
func findClosingQuote(text string, start int, quote byte, escapes int) int {
	backslashes := 0
	for i := start; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			backslashes++
			continue
		case c == quote && backslashes%(2*escapes+2) == escapes:
			return i - escapes
		case c == quote && backslashes < escapes, c == '\n', c == ellipsis[0] && strings.HasPrefix(text[i:], ellipsis):
			return i
		}
		backslashes = 0
	}
	return len(text)
}

// readUnquotedValue returns the range of the value at text[start], without an authorization scheme,
// and whether it is a secret. Unless it is literal, it needs a digit or a scheme to tell it from a word.
func readUnquotedValue(text string, start int, class nameClass, literal bool) (_, end int, ok bool) {
	scheme := measureScheme(text[start:])
	start += scheme
	end = skipBytes(text, start, func(c byte) bool { return isURLByte(c) && strings.IndexByte("'`\\,;&<>()[]{}", c) < 0 })
	end = start + len(strings.TrimRight(text[start:end], ".:"))
	value := text[start:end]
	switch {
	case len(value) < MinSecretLength || value[0] == '$' || isPlaceholder(value), end < len(text) && (text[end] == '(' || text[end] == '['):
		return start, end, false
	case isTruncatedAt(text, end):
		return start, end, true
	case literal:
		return start, end, class.isSecret(value)
	}
	if strings.Trim(value, digits+".") == "" {
		return start, end, class == passwordName
	}
	return start, end, class.isSecret(value) && (strings.ContainsAny(value, digits) || isGenerated(value) || scheme > 0 && len(value) >= minGenerated)
}

// measureScheme returns the length of the HTTP authorization scheme and the space that value starts with, or 0.
func measureScheme(value string) int {
	for _, scheme := range [...]string{"bearer ", "basic ", "token ", "apikey ", "bot "} {
		if len(value) > len(scheme) && strings.EqualFold(value[:len(scheme)], scheme) {
			return len(scheme)
		}
	}
	return 0
}
