package suite

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/evigate/evigate/internal/config"
	"github.com/evigate/evigate/internal/secret"
)

// ListSecretValues returns the suite's secrets: the values of the variables that it names, and the passwords, tokens and
// keys in its settings and its dotenv files.
func (s *Suite) ListSecretValues() []string {
	dotenv := s.readDotenvFiles()
	values, names := secret.FindInEnvironment(dotenv), slices.Clone(s.Secrets)
	for _, m := range s.Models {
		names = append(names, m.KeyEnv)
	}
	for _, name := range names {
		values = append(values, s.listVariableValues(name)...)
	}
	for _, pair := range dotenv {
		if name, value, _ := strings.Cut(pair, "="); slices.Contains(names, name) {
			values = append(values, value)
		}
	}
	var settings [][]byte
	for _, key := range []string{"variants", "env", "setup", "teardown", "checks", "quality", "tools", "progress", "mcp", "models"} {
		if value := s.file.GetJSON(key); value != nil {
			settings = append(settings, fmt.Appendf(nil, "{%q:%s}", key, value))
		}
	}
	for i := range s.Tasks.List {
		if t := &s.Tasks.List[i].TaskGrading; t.Checks != nil || t.Attack != nil {
			value, _ := json.Marshal(t) // it was decoded from JSON or YAML
			settings = append(settings, value)
		}
	}
	for _, setting := range settings {
		var value any
		_ = json.Unmarshal(setting, &value) // it was just written as JSON
		values = appendSecrets(values, "", value, false)
	}
	return slices.Compact(slices.Sorted(slices.Values(values)))
}

// readDotenvFiles returns the NAME=value pairs of the dotenv files that an agent's loader can find: in the
// workspaces, beside the files that a command names, and from the suite's directory up to its repository's root.
func (s *Suite) readDotenvFiles() []string {
	dirs := append(listRepositoryAncestors(s.ResolvePath(".")), ".", s.ResolvePath(s.Workspace))
	for i := range s.Tasks.List {
		if workspace := s.Tasks.List[i].Workspace; workspace != "" {
			dirs = append(dirs, s.ResolvePath(workspace))
		}
	}
	for _, v := range s.Variants {
		for _, arg := range v.Command {
			if strings.HasPrefix(arg, "./") || strings.HasPrefix(arg, "../") {
				dirs = append(dirs, filepath.Dir(s.ResolvePath(arg)))
			}
		}
	}
	slices.Sort(dirs)
	var pairs []string
	for _, dir := range slices.Compact(dirs) {
		pairs = append(pairs, secret.ReadDotenvFiles(dir)...)
	}
	return pairs
}

// listRepositoryAncestors returns dir and its parents up to the root of its Git repository, or outside one only dir.
func listRepositoryAncestors(dir string) []string {
	for ancestors := []string{dir}; ; {
		current := ancestors[len(ancestors)-1]
		if _, err := os.Stat(filepath.Join(current, ".git")); err == nil {
			return ancestors
		} else if filepath.Dir(current) == current {
			return ancestors[:1]
		}
		ancestors = append(ancestors, filepath.Dir(current))
	}
}

// appendSecrets appends the secrets in the setting value. name indicates a secret only if isSent is true; elsewhere
// it is a suite key, or the name of a tool or a column.
func appendSecrets(found []string, name string, value any, isSent bool) []string {
	switch v := value.(type) {
	case string:
		if !isSent {
			name = ""
		}
		if expanded, err := config.ExpandVariables(v); err == nil {
			found = append(found, secret.FindInSetting(name, expanded)...)
		}
	case []any:
		for _, item := range v {
			found = appendSecrets(found, name, item, isSent)
		}
	case map[string]any:
		isSent = isSent || slices.Contains([]string{"env", "headers", "body", "options"}, name)
		for key, member := range v {
			found = appendSecrets(found, key, member, isSent)
		}
	}
	return found
}

// listVariableValues returns the values of the variable name in this process, the suite and each variant.
func (s *Suite) listVariableValues(name string) []string {
	settings := []string{s.Env[name]}
	for _, v := range s.Variants {
		settings = append(settings, v.Env[name])
	}
	values := []string{os.Getenv(name)}
	for _, setting := range settings {
		value, _ := config.ExpandVariables(setting) // an error is reported where the variable is used
		values = append(values, value)
	}
	return slices.DeleteFunc(values, func(value string) bool { return value == "" })
}

// ValidateSecrets rejects an entry of secrets that masking would miss.
func (s *Suite) ValidateSecrets() error {
	for i, name := range s.Secrets {
		if !isVariableName(name) {
			return newKeyError("the entry is not the name of an environment variable", "list the variable that contains the secret, without $ or its value", "secrets", i)
		}
		if slices.ContainsFunc(s.listVariableValues(name), func(value string) bool { return len(value) < secret.MinSecretLength }) {
			return newKeyError(fmt.Sprintf("%s is shorter than %d characters, too short to tell from other text", name, secret.MinSecretLength), "use a longer secret", "secrets", i)
		}
	}
	return nil
}

func isVariableName(name string) bool {
	return name != "" && !slices.ContainsFunc([]byte(name), func(c byte) bool {
		return c != '_' && (c < '0' || c > '9') && (c|0x20 < 'a' || c|0x20 > 'z')
	})
}
