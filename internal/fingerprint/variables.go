package fingerprint

import (
	"os"
	"path/filepath"
	"strings"
)

var (
	// variableUse matches an uppercase name that code may read from the environment: $NAME, ${NAME}, env.NAME or "NAME".
	variableUse = lazyRegexp(`(?:\$\{?|\benv[.:]|["'` + "`" + `])([A-Z][A-Z0-9_]+)\b`)
	// machineVariable matches the variables that describe a machine, a worker, a session or a CI job, or locate a
	// service. They differ between the commands and the workers of one run.
	machineVariable = lazyRegexp(`^(EVIGATE|OTEL|CI|GITHUB|GITLAB|RUNNER|BUILD|BUILDKITE|CIRCLE|JENKINS|JOB|KUBERNETES|WORKER|POD|NODE_NAME|MACHINE|INSTANCE|SHARD|SSH|XDG|LC|TERM|LOG|BASH)(_|$)` +
		`|(^|_)(DIR|HOME|URL|URI|ENDPOINT|ADDR|ADDRESS|PROXY|USER|USERNAME|PID|DEBUG|VERBOSE|COLOR)$|(PATH|HOST|PORT)$` +
		`|^(HOSTNAME|LOGNAME|LANG|LANGUAGE|TZ|SHELL|SHLVL|COLUMNS|LINES|DISPLAY|TRACEPARENT|TRACESTATE|PYTHONUNBUFFERED)$`)
)

// addVariables adds the names of the environment variables that source code may read.
func (r *references) addVariables(code string) {
	for _, match := range variableUse().FindAllStringSubmatch(code, -1) {
		r.variables[match[1]] = true
	}
}

// addInheritedVariables adds each variable in names that the agent inherits and that configures it.
// A secret, an absolute path and a URL do not: they give access to something else.
func (c *closure) addInheritedVariables(names map[string]bool) {
	for name := range names {
		value := os.Getenv(name)
		_, isDeclared := c.manifest["env."+name]
		if isDeclared || value == "" || c.isSecretName(name) || machineVariable().MatchString(name) || filepath.IsAbs(value) || strings.Contains(value, "://") {
			continue
		}
		c.addSetting("env."+name, c.removeSecrets(name, value))
	}
}
