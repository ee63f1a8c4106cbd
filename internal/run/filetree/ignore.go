package filetree

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/evigate/evigate/internal/problem"
)

// IgnoreFile is the file in a suite's directory that lists the paths that are neither sent to workers nor part of
// an agent's fingerprint. A line that starts with ! includes a path again.
const IgnoreFile = ".evigateignore"

var credentialPatterns = []string{
	".env*", "*.env", ".dev.vars", "secrets.toml", ".netrc", ".pgpass", ".my.cnf", ".npmrc", ".pypirc", ".git-credentials",
	".aws", ".docker", ".kube", ".ssh",
}

// IsCredentialFile reports whether the slash-separated name is that of a file or directory that usually contains secrets.
func IsCredentialFile(name string) bool {
	baseName := strings.ToLower(path.Base(name))
	return slices.ContainsFunc(credentialPatterns, func(pattern string) bool { return doublestar.MatchUnvalidated(pattern, baseName) })
}

// IgnoreRules contains the lines of an [IgnoreFile]. Its methods accept slash-separated names
// relative to the suite's directory.
type IgnoreRules []ignoreRule

type ignoreRule struct {
	pattern   string
	isNegated bool
}

// LoadIgnoreRules reads the [IgnoreFile] of directory. A missing file has no rules.
func LoadIgnoreRules(directory string) (IgnoreRules, error) {
	name := filepath.Join(directory, IgnoreFile)
	text, err := os.ReadFile(name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	rules, err := parseIgnoreRules(string(text))
	return rules, problem.AddLocation(err, name, 0)
}

// parseIgnoreRules parses patterns as Git does: one without a slash before its end applies at any depth.
func parseIgnoreRules(text string) (rules IgnoreRules, err error) {
	for i, line := range strings.Split(strings.TrimPrefix(text, "\ufeff"), "\n") {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' {
			continue
		}
		pattern, isNegated := strings.CutPrefix(strings.TrimSuffix(line, "/"), "!")
		if !strings.Contains(pattern, "/") {
			pattern = "**/" + pattern
		}
		pattern = strings.TrimPrefix(strings.TrimPrefix(pattern, "./"), "/")
		if !doublestar.ValidatePattern(pattern) {
			return nil, &problem.Error{Line: i + 1, Cause: fmt.Sprintf("%q is not a pattern", problem.TruncateText(line, 60)), Remedy: "write a path, in which * matches any name and ** any directories"}
		}
		rules = append(rules, ignoreRule{pattern, isNegated})
	}
	return rules, nil
}

// findRule returns the last rule that matches name or one of its parent directories, or nil.
func (rules IgnoreRules) findRule(name string) *ignoreRule {
	for i, rule := range slices.Backward(rules) {
		for prefix := name; prefix != "."; prefix = path.Dir(prefix) {
			if doublestar.MatchUnvalidated(rule.pattern, prefix) {
				return &rules[i]
			}
		}
	}
	return nil
}

// IsIgnored reports whether the rules exclude name.
func (rules IgnoreRules) IsIgnored(name string) bool {
	rule := rules.findRule(name)
	return rule != nil && !rule.isNegated
}

// IsExplicitlyIncluded reports whether a ! rule has the literal base name of name. A ! rule for a directory
// or with a wildcard only reverts an earlier line, and does not approve a secret that it matches.
func (rules IgnoreRules) IsExplicitlyIncluded(name string) bool {
	rule := rules.findRule(name)
	return rule != nil && rule.isNegated && strings.ReplaceAll(path.Base(rule.pattern), `\`, "") == path.Base(name)
}
