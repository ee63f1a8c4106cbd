package secret

import "strings"

// keyFormat is a provider's key format: a prefix, then a body of letters, digits, hyphens and underscores.
type keyFormat struct {
	prefix string
	// minLength is the minimum length of the body, and minRun that of its longest run of letters and digits.
	minLength, minRun int
	// dotted bodies may contain periods, and uppercase ones no lowercase letter.
	dotted, uppercase bool
}

// formatsByInitial indexes the formats by the first byte of their prefix.
var formatsByInitial = func() (index [256][]keyFormat) {
	for prefixes, format := range map[string]keyFormat{
		"sk-proj- sk-ant- sk-svcacct- sk-admin- sk-or- sk-lf- sk_live_ sk_test_ rk_live_ rk_test_": {minLength: 16},
		"sk- whsec_ tvly- lsv2_ pcsk_ sb_secret_ dp.st. dp.pt. hvs. sq0atp- sq0csp-":               {minRun: 20},
		"ghp_ gho_ ghu_ ghs_ ghr_ hf_ gsk_ xai- pplx- r8_ npm_ shpat_ shpss_ shpca_ dop_v1_ dapi":  {minRun: 30},
		"lin_api_ ntn_ sbp_ sntrys_ sntryu_ glsa_ csk- xkeysib- pul-":                              {minRun: 30},
		"github_pat_ nvapi- pypi-AgE ATATT3 dckr_pat_":                                             {minLength: 26},
		"glpat- glrt- gldt- GOCSPX- xoxa- xoxb- xoxe- xoxp- xoxr- xoxs- xapp-":                     {minLength: 20},
		"AKIA ASIA AGE-SECRET-KEY-": {minRun: 16, uppercase: true},
		"AIza":                      {minLength: 35},
		"SG. ya29.":                 {minLength: 40, minRun: 12, dotted: true},
	} {
		for format.prefix = range strings.FieldsSeq(prefixes) {
			index[format.prefix[0]] = append(index[format.prefix[0]], format)
		}
	}
	return index
}()

// minKeyLength is the length of the shortest complete key or token of any format. Shorter text can contain
// only a truncated one, or a password after a colon.
const minKeyLength = 20

// maxLookahead bounds the bytes that are read to reject a candidate, which keeps a scan linear.
const maxLookahead = 256

// matchKeyFormat returns the end of the provider key that starts at text[start], or 0.
func matchKeyFormat(text string, start int) int {
	for _, format := range formatsByInitial[text[start]] {
		if !strings.HasPrefix(text[start:], format.prefix) {
			continue
		}
		inBody := isTokenByte
		if format.dotted {
			inBody = isDottedTokenByte
		}
		from := start + len(format.prefix)
		end := skipBytes(text[:min(len(text), from+maxLookahead)], from, inBody)
		body := text[from:end]
		if format.uppercase && body != strings.ToUpper(body) {
			continue
		}
		if len(body) >= format.minLength && measureLongestRun(body) >= format.minRun || len(body) >= MinSecretLength && isTruncatedAt(text, end) {
			return skipBytes(text, end, inBody)
		}
	}
	return 0
}

func measureLongestRun(body string) (longest int) {
	for i := 0; i < len(body); i++ {
		end := skipBytes(body, i, isAlphanumeric)
		longest, i = max(longest, end-i), end
	}
	return longest
}

// matchJWT returns the end of the dotted token that starts at text[start], and whether it is a JSON Web Token.
func matchJWT(text string, start int) (end int, ok bool) {
	end = skipBytes(text, start, isDottedTokenByte)
	token := strings.TrimRight(text[start:end], ".")
	return start + len(token), strings.Contains(token, ".eyJ") && len(token) >= 24
}

const privateKeyLabel = "PRIVATE KEY"

// appendPrivateKeys appends PEM private keys, including one whose first or last line was truncated away.
func appendPrivateKeys(matches []match, text string) []match {
	begin, previousEnd := -1, 0
	for from := 0; ; {
		i := strings.Index(text[from:], privateKeyLabel)
		if i < 0 {
			break
		}
		i += from
		from = i + len(privateKeyLabel)
		rest, lineStart := strings.TrimPrefix(text[from:], " BLOCK"), max(i-32, previousEnd)
		if !strings.HasPrefix(rest, "-----") || lineStart > i {
			continue
		}
		from = len(text) - len(rest) + len("-----")
		if j := strings.LastIndex(text[lineStart:i], "-----END "); j >= 0 {
			if begin < 0 {
				begin = skipBytesBackward(text, lineStart+j, previousEnd, func(c byte) bool { return isSecretByte(c) || c == '\n' || c == '\r' })
			}
			matches, begin = append(matches, match{start: begin, end: from}), -1
		} else if j := strings.LastIndex(text[lineStart:i], "-----BEGIN "); j >= 0 && begin < 0 {
			begin = lineStart + j
		}
		previousEnd = from
	}
	if begin >= 0 {
		matches = append(matches, match{start: begin, end: len(text)})
	}
	return matches
}

// appendFormatMatches appends the secrets that their format identifies: provider keys, bearer tokens, JSON Web
// Tokens, private keys, passwords in URLs and the tokens of webhook URLs.
func appendFormatMatches(matches []match, text string) []match {
	if len(text) < minFound || len(text) < minKeyLength && !strings.Contains(text, ":") && !strings.Contains(text, ellipsis) {
		return matches
	}
	jwtEnd := 0
	for i := 0; i < len(text); i++ {
		c, start, end := text[i], i, 0
		switch {
		case c == ':' && strings.HasPrefix(text[i:], "://"):
			matches = appendURLSecrets(matches, text, i+len("://"))
		case c == '@' && strings.HasPrefix(text[i:], "@tcp("): // the MySQL driver's user:password@tcp(host)
			from := skipBytesBackward(text, i, max(i-maxLookahead, 0), isURLByte)
			if colon := strings.IndexByte(text[from:i], ':'); colon >= 0 && !strings.Contains(text[from:i], "://") {
				start, end = from+colon+1, i
			}
		case !isLetter(c) || !isWordStart(text, i):
		case c == 'B' && strings.HasPrefix(text[i:], "Bearer "):
			start += len("Bearer ")
			end = skipBytes(text, start, isSecretByte)
			if end-start < 20 && !isTruncatedAt(text, end) {
				end = 0
			}
		case c == 'e' && i >= jwtEnd && strings.HasPrefix(text[i:], "eyJ"):
			var ok bool
			jwtEnd, ok = matchJWT(text, i)
			if ok {
				end = jwtEnd
			}
		default:
			end = matchKeyFormat(text, i)
		}
		if end > start {
			matches, i = append(matches, match{start: start, end: end}), max(i, end-1)
		}
	}
	return appendPrivateKeys(matches, text)
}

// appendURLSecrets reads the URL whose authority starts at text[start], up to the next URL.
func appendURLSecrets(matches []match, text string, start int) []match {
	end := skipBytes(text, start, func(c byte) bool { return isURLByte(c) && c != '/' })
	authority := text[start:end]
	at, colon := strings.LastIndexByte(authority, '@'), strings.IndexByte(authority, ':')
	switch {
	case colon >= 0 && colon+1 < at && !strings.Contains(authority[:colon], "@"):
		user, password := authority[:colon], authority[colon+1:at]
		matches = append(matches, match{start: start + colon + 1, end: start + at, local: password == user || len(password) < minFound})
	case at > 0 && colon < 0 && isGenerated(authority[:at]):
		matches = append(matches, match{start: start, end: start + at, heuristic: true})
	case at < 0 && colon >= 0 && isTruncatedAt(text, end) && strings.Trim(authority[colon+1:], digits) != "":
		matches = append(matches, match{start: start + colon + 1, end: end})
	}
	host := authority[at+1:]
	webhook := strings.HasPrefix(host, "hooks.") || strings.HasPrefix(host, "hook.") || strings.Contains(host, "webhook") || host == "api.telegram.org"
	for end+1 < len(text) && text[end] == '/' && text[end+1] != '/' {
		from := end + 1
		end = skipBytes(text, from, func(c byte) bool { return isTokenByte(c) || strings.IndexByte(".:@%~", c) >= 0 })
		segment := strings.TrimRight(text[from:end], ".:")
		if webhook && (isGenerated(segment) || len(segment) >= MinSecretLength && isTruncatedAt(text, end)) {
			matches = append(matches, match{start: from, end: from + len(segment), heuristic: true})
		}
		webhook = webhook || segment == "hooks" || segment == "webhook" || segment == "webhooks"
	}
	return matches
}

// isWordStart reports whether no letter or digit precedes text[i], other than that of an escape such as \n or %20.
func isWordStart(text string, i int) bool {
	return i == 0 || !isAlphanumeric(text[i-1]) || i > 1 && text[i-2] == '\\' || i > 2 && text[i-3] == '%'
}

func isTruncatedAt(text string, i int) bool {
	return strings.HasPrefix(text[i:], ellipsis) || i == len(text) && i >= minUnmarkedTruncation
}

func isDottedTokenByte(c byte) bool { return isTokenByte(c) || c == '.' }
func isSecretByte(c byte) bool      { return isTokenByte(c) || strings.IndexByte(".~+/=", c) >= 0 }
func isURLByte(c byte) bool         { return c > ' ' && c != '"' && c != ellipsis[0] }

// skipBytes returns the index of the first byte from text[i] on that accept rejects.
func skipBytes(text string, i int, accept func(byte) bool) int {
	for i < len(text) && accept(text[i]) {
		i++
	}
	return i
}

// skipBytesBackward returns the start, no lower than limit, of the run of accepted bytes that ends before text[i].
func skipBytesBackward(text string, i, limit int, accept func(byte) bool) int {
	for i > limit && accept(text[i-1]) {
		i--
	}
	return i
}
