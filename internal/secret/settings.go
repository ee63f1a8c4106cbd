package secret

import (
	"net/url"
	"os"
	"slices"
	"strings"
	"unicode"
)

// FindInEnvironment lists the secrets in NAME=value pairs.
func FindInEnvironment(pairs []string) []string {
	var found []string
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		found = append(found, FindInSetting(name, value)...)
	}
	return found
}

// FindInSetting lists the secrets that a variable, header or setting contains: its value if the name is a
// secret's, and the credentials inside a URL, a connection string, a list or JSON.
func FindInSetting(name, value string) []string {
	var found []string
	if class := classifyVariable(name); class.isSecret(value) && !isPath(value) {
		found = appendParts(append(found, value), value)
	}
	if strings.Contains(strings.ToUpper(name), "HOOK") {
		if u, err := url.Parse(value); err == nil && u.Host != "" {
			found = append(found, slices.DeleteFunc(strings.Split(u.Path, "/"), func(segment string) bool { return !isGenerated(segment) })...)
		}
	}
	p := (*Masker)(nil).newCollectingPass()
	if isJSONContainer(value) {
		p.maskJSON(value)
	} else {
		// The separators make each key=value of a connection string, such as libpq's, read as a literal.
		p.maskText(";" + strings.ReplaceAll(value, " password=", ";password="))
	}
	for _, secret := range p.secrets {
		if !strings.Contains(secret.text, "{{") && !isPath(secret.text) {
			found = append(found, secret.text)
		}
	}
	// These values are masked in all text, where a short word or number would match by chance.
	return slices.DeleteFunc(found, func(secret string) bool {
		return isPlaceholder(secret) || len(secret) < minFound && (len(secret) < 6 || !hasLetterAndDigit(secret))
	})
}

// appendParts appends the parts of a secret that appear by themselves: the token after an authorization
// scheme, and the items of a list of keys or cookies.
func appendParts(parts []string, value string) []string {
	if scheme := measureScheme(value); scheme > 0 {
		parts = append(parts, value[scheme:])
	}
	for item := range strings.FieldsFuncSeq(value, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`,;"'[]`, r) }) {
		if _, cookie, ok := strings.Cut(item, "="); ok && isGenerated(cookie) {
			parts = append(parts, cookie)
		} else if item != value && (isGenerated(item) || len(item) >= minFound && strings.Contains(value, ",") && !strings.ContainsAny(value, " {")) {
			parts = append(parts, item)
		}
	}
	return parts
}

func isPath(value string) bool {
	if !strings.ContainsAny(value, `/\`) {
		return false
	}
	_, err := os.Stat(value)
	return err == nil
}
