package execute

import (
	"cmp"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/evigate/evigate/internal/proc"
	"github.com/evigate/evigate/internal/secret"
)

// credentialVariables contain evigate's own credentials, with which an agent could write its own outcome.
var credentialVariables = []string{"EVIGATE_QUEUE", "EVIGATE_SEND_TOKEN", "EVIGATE_READ_TOKEN", "EVIGATE_OPERATE_TOKEN"}

// filteringLauncher removes inherited variables from the environment of the agent and of check commands.
type filteringLauncher struct {
	proc.Launcher
	// excludedPairs are NAME=value pairs of this process's environment.
	excludedPairs []string
}

// Start removes only the first occurrence of each pair, since a later one comes from the suite's env.
func (f filteringLauncher) Start(command *proc.Command, stdio proc.Stdio) (proc.Process, error) {
	if command.Role == proc.RoleTrusted {
		return f.Launcher.Start(command, stdio)
	}
	filtered := *command
	filtered.Env = slices.Clone(command.Env)
	for _, pair := range f.excludedPairs {
		if i := slices.Index(filtered.Env, pair); i >= 0 {
			filtered.Env = slices.Delete(filtered.Env, i, i+1)
		}
	}
	return f.Launcher.Start(&filtered, stdio)
}

// excludeVariables keeps the variables for which isExcluded is true from the agent and from check commands.
func (l *Local) excludeVariables(isExcluded func(name, value string) bool) {
	pairs := slices.DeleteFunc(os.Environ(), func(pair string) bool {
		name, value, _ := strings.Cut(pair, "=")
		return !isExcluded(name, value)
	})
	if len(pairs) > 0 {
		l.Launcher = filteringLauncher{l.Launcher, pairs}
	}
}

func (l *Local) excludeOwnCredentials() error {
	l.excludeVariables(func(name, _ string) bool { return slices.Contains(credentialVariables, name) })
	return nil
}

// ExcludeQueueCredentials keeps each variable that contains queueURL or its password from the agent and from
// check commands. Call it before the first execution. An empty queueURL has no effect.
func (l *Local) ExcludeQueueCredentials(queueURL string) {
	if queueURL != "" {
		l.excludeVariables(func(name, value string) bool { return containsQueueCredential(queueURL, name, value) })
	}
}

// containsQueueCredential reports whether the variable name=value gives access to the queue at queueURL. A
// password may be a common word, so it counts only in a URL or in a variable with the name of a secret.
func containsQueueCredential(queueURL, name, value string) bool {
	password := cmp.Or(getURLPassword(queueURL), os.Getenv("PGPASSWORD"))
	if value == queueURL {
		return true
	}
	return password != "" && (getURLPassword(value) == password || value == password && (name == "PGPASSWORD" || secret.IsSecretName(name)))
}

func getURLPassword(address string) string {
	parsed, err := url.Parse(address)
	if err != nil {
		return ""
	}
	password, _ := parsed.User.Password()
	return cmp.Or(parsed.Query().Get("password"), password)
}
