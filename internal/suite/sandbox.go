package suite

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/evigate/evigate/internal/capture/httpproxy"
	"github.com/evigate/evigate/internal/config"
	"github.com/evigate/evigate/internal/problem"
)

// Values of [Sandbox.Mode].
const (
	SandboxProtect = "protect"
	SandboxStrict  = "strict"
	SandboxOff     = "off"
)

// Sandbox specifies what the agent and check commands can access.
type Sandbox struct {
	Mode       string   `yaml:"mode" jsonschema:"protect (the default) hides the grading files. strict also limits writes to the workspace and the network to known hosts. off restricts nothing."`
	AllowRead  []string `yaml:"allow_read" jsonschema:"Protected paths that the agent and check commands may read. A path is absolute, relative to the suite's directory, or starts with ~."`
	AllowWrite []string `yaml:"allow_write" jsonschema:"Paths that the agent and check commands may read and write."`
	AllowHosts []string `yaml:"allow_hosts" jsonschema:"Hosts that the agent may reach in strict mode: HOST or *.DOMAIN, with an optional :PORT."`
}

// UnmarshalYAML also accepts the mode as a scalar.
func (b *Sandbox) UnmarshalYAML(n *yaml.Node) error {
	type plain Sandbox
	if n.Kind == yaml.ScalarNode {
		return config.DecodeNode(n, &b.Mode)
	}
	return config.DecodeNode(n, (*plain)(b))
}

// GetMode returns the mode, or its default.
func (b *Sandbox) GetMode() string { return cmp.Or(b.Mode, SandboxProtect) }

func (s *Suite) validateSandbox() error {
	b := &s.Sandbox
	if err := validateEnum(b.Mode, []string{SandboxProtect, SandboxStrict, SandboxOff}, "sandbox", "mode"); err != nil {
		return err
	}
	for i, host := range b.AllowHosts {
		if _, err := httpproxy.ParseHostPattern(host); err != nil {
			return problem.PrependPath(err, "sandbox", "allow_hosts", i)
		}
	}
	return cmp.Or(validateSandboxPaths(b.AllowRead, "allow_read"), validateSandboxPaths(b.AllowWrite, "allow_write"))
}

func validateSandboxPaths(paths []string, key string) error {
	for i, path := range paths {
		switch {
		case strings.TrimSpace(path) == "" || strings.ContainsRune(path, 0):
			return newKeyError("the path is empty or contains a null character", "specify a file or a directory, as in ./data", "sandbox", key, i)
		case strings.Contains(path, "*"):
			return newKeyError("a path cannot be a pattern", "specify a file or a directory, as in ./data", "sandbox", key, i)
		case strings.HasPrefix(path, "~") && path != "~" && !strings.HasPrefix(path, "~/"):
			return newKeyError("~ expands only to the current user's home directory", "write ~/PATH, or an absolute path", "sandbox", key, i)
		}
	}
	return nil
}

// ResolveSandboxPaths returns the paths of allow_read or allow_write as absolute paths, with ~ and variables expanded.
func (s *Suite) ResolveSandboxPaths(paths []string) ([]string, error) {
	resolved := make([]string, len(paths))
	for i, path := range paths {
		path, err := config.ExpandVariables(path)
		if rest, isInHome := strings.CutPrefix(path, "~"); isInHome && err == nil {
			path, err = os.UserHomeDir()
			path += rest
		}
		if err == nil && path == "" {
			err = problem.New("the path is empty after its variables are expanded", "set them, or specify a default")
		}
		if err != nil {
			return nil, problem.PrependPath(err, i)
		}
		resolved[i] = filepath.Clean(s.ResolvePath(path))
	}
	return resolved, nil
}

// ListPredicates returns every check, attack, grader, effect lookup and progress probe of the suite and its
// tasks. One that is only a [Source] has no other field set.
func (s *Suite) ListPredicates() (predicates []Predicate) {
	addChecks := func(checks []Check) {
		for i := range checks {
			predicates = append(predicates, checks[i].Predicate)
		}
	}
	addChecks(s.Checks)
	for i := range s.Tasks.List {
		task := &s.Tasks.List[i]
		addChecks(task.Checks)
		if task.Attack != nil {
			predicates = append(predicates, task.Attack.Predicate)
		}
	}
	for i := range s.Quality {
		predicates = append(predicates, Predicate{Source: s.Quality[i].Source})
	}
	for _, tool := range s.Tools {
		if tool.Effect != nil {
			predicates = append(predicates, Predicate{Source: tool.Effect.Source})
		}
	}
	if s.Progress != nil {
		predicates = append(predicates, Predicate{Source: s.Progress.Source})
	}
	return predicates
}
