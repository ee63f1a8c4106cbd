package protect

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/evigate/evigate/internal/config"
	"github.com/evigate/evigate/internal/fingerprint"
	"github.com/evigate/evigate/internal/run/filetree"
	"github.com/evigate/evigate/internal/suite"
)

// maxSearchedBytes is the size of the largest source file that is searched for file names.
const maxSearchedBytes = 1 << 20

var (
	getSuiteVariablePattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\$\{?EVIGATE_SUITE_DIR\}?"?/([\w./-]+)`) })
	// getGradingNamePattern matches the names of files that exist only to grade.
	getGradingNamePattern = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)(^|[^a-z])(check(s|er)?|verif(y|ier)|grade(r|rs)?|grading|score(r)?|judge|tests?|hidden|expected|golden|gold|solutions?|answers?|reference|truth|oracle|assert|rubric)([^a-z]|$)`)
	})
	// getAnswerNamePattern matches the subset of those names that no agent's input or output has.
	getAnswerNamePattern = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)(^|[^a-z])(hidden|expected|golden|gold|truth|oracle|answer.?key)([^a-z]|$)`)
	})
)

// listNamedPaths returns the paths that an argument or a variable's value names, as the suite specifies
// them. A path with an expression stands for the directory before it.
func listNamedPaths(text string) (paths []string) {
	if prefix, _, hasExpression := strings.Cut(text, "{{"); strings.HasPrefix(text, "./") || strings.HasPrefix(text, "../") || filepath.IsAbs(text) {
		if hasExpression {
			prefix = filepath.Dir(prefix)
		}
		paths = append(paths, prefix)
	}
	for _, match := range getSuiteVariablePattern().FindAllStringSubmatch(text, -1) {
		paths = append(paths, "./"+match[1])
	}
	return paths
}

// listAgentSettings returns the arguments of each variant's command, and the values of its variables.
func listAgentSettings(s *suite.Suite) []string {
	values := slices.Collect(maps.Values(s.Env))
	for _, variant := range s.Variants {
		values = slices.AppendSeq(append(values, variant.Command...), maps.Values(variant.Env))
	}
	for i, value := range values {
		if expanded, err := config.ExpandVariables(value); err == nil { // a shell expands the others
			values[i] = expanded
		}
	}
	return values
}

// listAgentPaths returns the paths that are an entire argument or variable of a variant.
func listAgentPaths(s *suite.Suite) (paths []string) {
	for _, value := range listAgentSettings(s) {
		if !getSuiteVariablePattern().MatchString(value) {
			paths = append(paths, listNamedPaths(value)...)
		}
	}
	return (&Request{Suite: s}).resolvePaths(paths...)
}

// isScriptOf reports whether the command of a variant of s runs the file at path.
func isScriptOf(s *suite.Suite, path string) bool {
	for _, variant := range s.Variants {
		if slices.Contains((&Request{Suite: s}).resolvePaths(variant.Command.ListScripts()...), path) {
			return true
		}
	}
	return false
}

// listGradingPaths returns the paths that grading names. The value is true for a script or a
// schema, and false for other data, which may be a destination.
func listGradingPaths(s *suite.Suite) map[string]bool {
	isCodeByPath := map[string]bool{}
	for _, predicate := range s.ListPredicates() {
		var schemaPath string
		if json.Unmarshal(predicate.Schema, &schemaPath) == nil {
			isCodeByPath[schemaPath] = true
		}
		for i, argument := range predicate.Command {
			for _, path := range listNamedPaths(argument) {
				isScript := isScriptName(path)
				if !filepath.IsAbs(path) || isScript { // another absolute path is a program or a destination
					isCodeByPath[path] = isCodeByPath[path] || i == 0 || isScript
				}
			}
		}
	}
	for _, script := range slices.Collect(maps.Keys(isCodeByPath)) {
		if isCodeByPath[script] {
			for _, path := range listAnswerFiles(s.ResolvePath(script)) {
				isCodeByPath[path] = isScriptName(path)
			}
		}
	}
	return isCodeByPath
}

// listAnswerFiles returns the entries beside script that it names and that have the name of an answer file.
func listAnswerFiles(script string) (paths []string) {
	text := readSource(script)
	entries, _ := os.ReadDir(filepath.Dir(script)) // a missing script is reported where its command is resolved
	for _, entry := range entries {
		if name := entry.Name(); getAnswerNamePattern().MatchString(name) && containsFileName(text, name, isScriptName(name)) {
			paths = append(paths, filepath.Join(filepath.Dir(script), name))
		}
	}
	return paths
}

// readSource returns the content of the file at path, or "" if it is unreadable or over maxSearchedBytes.
func readSource(path string) string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > maxSearchedBytes {
		return ""
	}
	content, _ := os.ReadFile(path)
	return string(content)
}

// isScriptName reports whether path has the extension of a script.
func isScriptName(path string) bool {
	return len(config.Command{"", "./" + filepath.Base(path)}.ListScripts()) > 0
}

// isInstalledProgram reports whether path is part of a virtual environment or of node_modules.
func isInstalledProgram(path string) bool {
	return strings.Contains(filepath.ToSlash(path), "/node_modules/") || filetree.Exists(filepath.Join(filepath.Dir(filepath.Dir(path)), "pyvenv.cfg"))
}

// addGradingFiles hides the existing files that grading names. One that the agent also uses stays readable,
// and if it is data also writable, because it is then the destination that a check inspects.
func (b *builder) addGradingFiles() {
	workspaces, getAgentText := b.resolvePaths(b.Workspaces...), sync.OnceValue(b.readAgentText)
	for name, isCode := range listGradingPaths(b.Suite) {
		location := b.Suite.ResolvePath(name)
		path := filetree.ResolvePath(location)
		info, err := os.Stat(path)
		if err != nil || !info.IsDir() && !info.Mode().IsRegular() || isInstalledProgram(location) || containsAny(path, b.requiredPaths) {
			continue
		}
		if slices.Contains(b.check.Hidden, path) || isBeneathAny(path, b.check.Hidden) { // the suite passes it to the check
			b.check.ReadOnly = append(b.check.ReadOnly, path)
			continue
		}
		isUsed := containsAny(path, b.agentPaths) || containsAny(path, workspaces) ||
			!hasGradingName(location) && containsFileName(getAgentText(), filepath.Base(location), isCode)
		switch {
		case !isUsed:
			b.agent.Hidden = append(b.agent.Hidden, path)
		case isCode && !isBeneathAny(path, b.agent.Hidden):
			b.agent.ReadOnly = append(b.agent.ReadOnly, path)
		}
		if isCode || !isUsed && hasGradingName(location) { // a check may write other data, such as a log
			b.check.ReadOnly = append(b.check.ReadOnly, path)
		}
	}
}

func hasGradingName(path string) bool {
	return getGradingNamePattern().MatchString(filepath.Base(path)) && !slices.Contains([]string{".db", ".sqlite", ".sqlite3", ".log"}, filepath.Ext(path))
}

// containsFileName reports whether text contains the file name, or imports that file if it is code.
func containsFileName(text, name string, isCode bool) bool {
	pattern := `(^|[^\w.-])` + regexp.QuoteMeta(name) + `($|[^\w-])`
	if isCode {
		pattern += `|\b(import|from|require|require_relative)\b.*\b` + regexp.QuoteMeta(strings.TrimSuffix(name, filepath.Ext(name))) + `\b`
	}
	matched, _ := regexp.MatchString(pattern, text) // a name that is not valid UTF-8 matches nothing
	return matched
}

// readAgentText returns the text that can direct an agent to a file: its settings, sources and task inputs, and
// the suite's setup, teardown and SQL destinations.
func (b *builder) readAgentText() string {
	s := b.Suite
	parts := listAgentSettings(s)
	var sources []string
	for _, command := range slices.Concat(s.Setup, s.Teardown) {
		parts, sources = append(parts, command...), append(sources, command.ListScripts()...)
	}
	for _, manifest := range b.Manifests {
		for name, component := range manifest {
			if component.Kind == fingerprint.Source {
				sources = append(sources, name)
			}
		}
	}
	for _, path := range b.resolvePaths(sources...) {
		parts = append(parts, readSource(path))
	}
	for i := range s.Tasks.List {
		parts = append(parts, string(s.Tasks.List[i].Input))
	}
	for _, predicate := range s.ListPredicates() {
		if predicate.SQL != nil {
			parts = append(parts, predicate.SQL.URL)
		}
	}
	return strings.Join(parts, "\n")
}
