package fingerprint

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/evigate/evigate/internal/config"
	"github.com/evigate/evigate/internal/secret"
)

var (
	variableReference = lazyRegexp(`\$\{(\w+)[^}]*\}`)
	urlPassword       = lazyRegexp(`(://[^/:@\s]*):[^/\s]*@`)
	assignment        = lazyRegexp(`([\w.-]+)=[^\s&;]*`)
	// modelVariable matches the inherited environment variables that are part of an agent even if its
	// code does not name them, as when a library reads them.
	modelVariable = lazyRegexp(`(?i)(^|_)(MODEL|TEMPERATURE|SYSTEM_PROMPT|REASONING_EFFORT)(_NAME|_ID|_VERSION)?$`)
)

func lazyRegexp(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

func (s *Scanner) isSecretName(name string) bool {
	return secret.IsSecretName(name) || slices.Contains(s.SecretNames, name)
}

// resolveSetting expands the variables in the value of the named setting, and replaces its secrets of
// any length with a constant. A rotated credential therefore leaves the fingerprint unchanged, and a
// stored hash cannot be used to guess one.
func (s *Scanner) resolveSetting(name, value string) string {
	value = variableReference().ReplaceAllStringFunc(value, func(reference string) string {
		if s.isSecretName(variableReference().FindStringSubmatch(reference)[1]) {
			return secret.Mask
		}
		return reference
	})
	if expanded, err := config.ExpandVariables(value); err == nil { // preparing the agent reports the error
		value = expanded
	}
	return s.removeSecrets(name, value)
}

func (s *Scanner) removeSecrets(name, value string) string {
	if s.isSecretName(name) {
		return secret.Mask
	}
	value = urlPassword().ReplaceAllString(value, "$1:"+secret.Mask+"@")
	value = assignment().ReplaceAllStringFunc(value, func(pair string) string {
		if key, _, _ := strings.Cut(pair, "="); s.isSecretName(key) {
			return key + "=" + secret.Mask
		}
		return pair
	})
	return s.Masker.MaskString(value)
}

// resolveEnvironment returns the variables that identify a command, by name.
func (s *Scanner) resolveEnvironment(declared map[string]string) map[string]string {
	resolved := map[string]string{}
	for _, pair := range os.Environ() {
		if name, value, _ := strings.Cut(pair, "="); value != "" && modelVariable().MatchString(name) {
			resolved[name] = s.removeSecrets(name, value)
		}
	}
	for name, value := range declared {
		resolved[name] = s.resolveSetting(name, value)
	}
	return resolved
}

// addSetting adds a resolved value. A copy of the suite in another directory gives the same hash.
func (c *closure) addSetting(name, value string) {
	c.manifest[name] = Component{Kind: Setting, Hash: hashText(strings.ReplaceAll(value, c.Directory, "."))}
}

// addDotenv adds each variable of a .env file that is not a secret.
func (c *closure) addDotenv(name string) {
	content, _ := os.ReadFile(c.resolvePath(name)) // an unreadable file sets no variable
	for line := range strings.Lines(string(content)) {
		key, value, found := strings.Cut(strings.TrimPrefix(strings.TrimSpace(line), "export "), "=")
		if key = strings.TrimSpace(key); found && value != "" && !strings.HasPrefix(key, "#") && !c.isSecretName(key) {
			c.addSetting(key+" in "+name, c.removeSecrets(key, strings.TrimSpace(value)))
		}
	}
}
