package secret

import (
	"strings"
	"unicode"
)

// nameClass is what a name implies about its value.
type nameClass int

const (
	// ordinaryName implies no secret.
	ordinaryName nameClass = iota
	// keyName implies a secret if the value looks generated: stripe_key can, and so can a key of any table.
	keyName
	// tokenName implies a secret if the value is long enough: a token can also be a word or a currency.
	tokenName
	// passwordName implies a secret for any value.
	passwordName
)

// Minimum lengths in bytes.
const (
	// MinSecretLength is the length of the shortest secret that is masked in other text.
	MinSecretLength = 4
	// minFound is the length from which a secret is masked inside a longer word too.
	minFound = 8
	// minGenerated is the length from which a mix of letters and digits is taken for a generated value.
	minGenerated = 12
)

const maxNameLength = 128

// wordSet is a set of lowercase words.
type wordSet map[string]bool

func newWordSet(list string) wordSet {
	set := wordSet{}
	for word := range strings.FieldsSeq(list) {
		set[word] = true
	}
	return set
}

var (
	// suffixWords can follow a secret's name without changing its meaning, as in API_KEY_PROD or password_hash.
	suffixWords = newWordSet("value values string str text plain plaintext raw hash digest b base hex json pem data header list old new current " +
		"confirm confirmation prod production dev development staging test live local backup primary secondary v")
	// descriptiveWords end the name of something that describes a secret, as in TOKEN_URL or token_count.
	descriptiveWords = newWordSet("file files path dir directory name names type types kind url uri endpoint sock env id ids arn count limit length size usage " +
		"ttl timeout expiry expires at in seconds minutes hours days mode method scheme provider scope scopes region host port user username email " +
		"description title format status enabled required policy version prefix algorithm location domain budget error message role")
	// secretKeyWords precede "key" in the name of a credential.
	secretKeyWords = newWordSet("api access secret private signing encryption license licence subscription master auth ssh shared functions")
	// publicKeyWords precede "key" in the name of an identifier.
	publicKeyWords = newWordSet("idempotency evigate sort sorting partition primary foreign unique composite cache row column object s file " +
		"issue project ticket group order routing dedup dedupe deduplication lookup index hash range shard map record entity resource item " +
		"memory config setting translation message tag metadata public publishable by parent task trial operation request correlation")
	// publicTokenWords precede "token" in the name of a cursor, a unit of text or an asset.
	publicTokenWords = newWordSet("page next prev previous continuation pagination cursor sync resume idempotency request progress max min num per first last " +
		"input output prompt completion total cached reasoning stop start end eos bos pad unk sep cls mask special from to base quote")
	// secretTokenWords precede "token" in the name of a credential.
	secretTokenWords = newWordSet("api access refresh auth bearer session secret")
	// ambiguousWords name a secret only at the end of a name: DB_PASS does, and PASS_THRESHOLD does not.
	ambiguousWords = newWordSet("auth pass pat pin otp totp jwt dsn sig signature")
	// placeholders substitute for a secret, or are ordinary words that masking would remove from all text.
	placeholders = newWordSet("null none nil undefined true false string required optional redacted masked hidden password secret token changeme " +
		"example postgres postgresql mysql mariadb redis localhost default disabled enabled placeholder include same-origin")
)

// splitName returns the lowercase words of a name in snake, kebab, dotted or camel case. Digits separate words.
func splitName(name string, words []string) []string {
	lower, start := strings.ToLower(name), -1
	if len(lower) != len(name) {
		name = lower
	}
	for i := 0; i <= len(name); i++ {
		letter := i < len(name) && isLetter(name[i])
		if start >= 0 && (!letter || isUpper(name[i]) && !isUpper(name[i-1])) {
			words, start = append(words, lower[start:i]), -1
		}
		if letter && start < 0 {
			start = i
		}
	}
	return words
}

// classifyMember classifies the name of an argument, a member, a column or a header by its last word.
func classifyMember(name string) nameClass {
	if len(name) < 2 || len(name) > maxNameLength {
		return ordinaryName
	}
	words := splitName(name, make([]string, 0, 8))
	for len(words) > 1 && suffixWords[words[len(words)-1]] {
		words = words[:len(words)-1]
	}
	return classifyWords(words)
}

// classifyVariable is classifyMember for an environment variable or a setting, where any word counts,
// as in OPENAI_KEY_TEAM_A.
func classifyVariable(name string) nameClass {
	words := splitName(name, nil)
	if len(words) == 0 || name == "PWD" || descriptiveWords[words[len(words)-1]] && !strings.HasSuffix(name, "ACCESS_KEY_ID") {
		return ordinaryName
	}
	class := classifyWords(words)
	for n := len(words) - 1; n > 0 && class == ordinaryName; n-- {
		if !ambiguousWords[words[n-1]] {
			class = min(classifyWords(words[:n]), tokenName)
		}
	}
	if class == keyName && len(words) > 1 {
		return tokenName
	}
	return class
}

func classifyWords(words []string) nameClass {
	if len(words) == 0 {
		return ordinaryName
	}
	last, previous := words[len(words)-1], ""
	if len(words) > 1 {
		previous = words[len(words)-2]
	}
	switch last {
	case "key", "keys":
		switch {
		case previous == "" || publicKeyWords[previous]:
			return ordinaryName
		case secretKeyWords[previous]:
			return passwordName
		}
		return keyName
	case "token", "tokens":
		switch {
		case publicTokenWords[previous]:
			return ordinaryName
		case secretTokenWords[previous]:
			return passwordName
		case last == "tokens":
			return keyName
		}
		return tokenName
	case "pass", "pat", "auth", "dsn", "pw", "pwd", "jwt", "bearer", "cookie", "cookies", "creds", "credential", "credentials", "authorization":
		return tokenName
	case "passcode", "otp", "totp", "cvv", "cvc", "pin", "mnemonic":
		return passwordName
	case "sig", "signature", "sas":
		return keyName
	}
	last = strings.TrimSuffix(last, "s")
	for _, suffix := range [...]string{"password", "passwd", "passphrase", "secret", "apikey", "accesskey", "secretkey", "privatekey"} {
		if strings.HasSuffix(last, suffix) {
			return passwordName
		}
	}
	if strings.HasSuffix(last, "token") && !publicTokenWords[strings.TrimSuffix(last, "token")] {
		return tokenName
	}
	return ordinaryName
}

// IsSecretName reports whether a variable, header or setting of this name usually contains a secret.
func IsSecretName(name string) bool { return classifyVariable(name) != ordinaryName }

// isSecret reports whether value is a secret under a name of this class.
func (class nameClass) isSecret(value string) bool {
	switch class {
	case passwordName:
		return !isPlaceholder(value)
	case tokenName:
		return (len(value) >= minFound || len(value) >= 6 && hasLetterAndDigit(value)) && !isPlaceholder(value)
	case keyName:
		return isGenerated(value) && !strings.Contains(value, "://") && !isPlaceholder(value)
	default:
		return false
	}
}

// isPlaceholder reports whether value is empty, a mask, a template or a word such as "null".
func isPlaceholder(value string) bool {
	value = strings.TrimSpace(value)
	if strings.Trim(value, "*.…") == "" || strings.HasPrefix(value, omittedPrefix) {
		return true
	}
	for _, pair := range [...][2]string{{"${", "}"}, {"{{", "}}"}, {"<", ">"}, {maskPrefix, "]"}, {maskPrefix, "…"}} {
		if strings.HasPrefix(value, pair[0]) && strings.HasSuffix(value, pair[1]) {
			return true
		}
	}
	return len(value) < minGenerated && !strings.Contains(value, " ") && placeholders[strings.ToLower(value)]
}

// isGenerated reports whether value looks like the output of a random generator and unlike a word or a phrase.
func isGenerated(value string) bool {
	if len(value) < minGenerated || strings.ContainsFunc(value, unicode.IsSpace) {
		return false
	}
	return hasLetterAndDigit(value) || len(value) >= 2*minGenerated && value != strings.ToLower(value) && value != strings.ToUpper(value)
}

func hasLetterAndDigit(value string) bool {
	return strings.ContainsAny(value, digits) && strings.ContainsFunc(value, unicode.IsLetter)
}

const digits = "0123456789"

func isSnakeCaseByte(c byte) bool { return c == '_' || 'a' <= c && c <= 'z' }
func isUpper(c byte) bool         { return 'A' <= c && c <= 'Z' }
func isLetter(c byte) bool        { return 'a' <= c|0x20 && c|0x20 <= 'z' }
func isAlphanumeric(c byte) bool  { return isLetter(c) || '0' <= c && c <= '9' }
func isTokenByte(c byte) bool     { return isAlphanumeric(c) || c == '_' || c == '-' }
