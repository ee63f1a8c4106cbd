package source

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/evigate/evigate/internal/proc"
)

// Most runtimes exit with status 1 both for a failed assertion and for a defect in the script. This file
// tells them apart by the runtime's own error report. A crash is unavailable, so no report can give a pass.

// exitCause is the reason for a check command's exit, as far as its output shows one.
type exitCause int

const (
	causeUnreported exitCause = iota // the output has no error report, so the exit code decides
	causeAgent                       // an assertion failed, or the agent's code or missing output raised the error
	causeScript                      // the error is not attributable to the agent
	causeNoRunner                    // the module of python -m is not installed
)

// workspaceMark replaces the workspace's absolute path in a report.
const workspaceMark = "{workspace}/"

// crashPatterns match the output of runtimes and test runners. Group 1 is the error line or the path.
type crashPatterns struct {
	errorReports, frames, missingFiles []*regexp.Regexp

	shellError, missingRunner, assertion, parseError, missingModule, missingAttribute *regexp.Regexp
	failedTests, unittestSummary, pytestErrors, pytestErrorLine, dependencyPath       *regexp.Regexp
}

var getCrashPatterns = sync.OnceValue(func() *crashPatterns {
	compile := func(source string) *regexp.Regexp { return regexp.MustCompile("(?m)" + source) }
	shellError := compile(`^(\S+: (?:(?:line )?\d+: (?:[^\s/]+: (?:not found|unbound variable|parameter not set)|.*[Bb]ad substitution|[Ss]yntax error.*)|` +
		`(?:line \d+: )?\S+: command not found))$`)
	return &crashPatterns{
		errorReports: []*regexp.Regexp{
			compile(`^  File ".+", line \d+.*\n(?:[ \t].*\n)*([A-Za-z_][\w.]*(?::.*)?)$`),                      // Python
			compile(`^(\w*(?:Error|Exception)\b.*)\n(?s:.*)^Node\.js v\d`),                                     // Node.js
			compile(`^error: Uncaught (.+)$`),                                                                  // Deno
			compile(`^(?:\S*ruby: )?(\S+:\d+:(?:in .* \([A-Z][\w:]*\)| .*\(SyntaxError\)| syntax error,.*))$`), // Ruby
			compile(`^Exception in thread "main" (.+)$`),                                                       // JVM
			compile(`^(Error: Could not find or load main class .*|error: compilation failed)$`),               // Java launcher
			compile(`^(panic: .*)\n(?s:.*)^exit status 2$`),                                                    // go run
			compile(`^# command-line-arguments\n(.+)$`),                                                        // go run, compiler
			compile(`^(\S+\.go:\d+:\d+: (?:no required module provides|package \S+ is not in) .*)$`),
			shellError,
		},
		frames: []*regexp.Regexp{
			compile(`File "([^"]+)", line \d`), compile(`([^\s:("']+\.\w+):\d`), compile(`^(\S+): (?:line )?\d+: `),
			compile(`cannot import name .* \((.+)\)$`), compile(`^SyntaxError: (\S+\.json): `),
		},
		missingFiles: []*regexp.Regexp{
			compile(`No such file or directory: '(.+?)'`), compile(`ENOENT: no such file or directory, \w+ '(.+?)'`),
			compile(`No such file or directory @ \w+ - (.+) \(`), compile(`(?:FileNotFound|NoSuchFile)Exception: (\S+)`),
			compile(`open (\S+): no such file`), compile(`(?:Cannot find module '|cannot load such file -- )(\{workspace\}/[^'\s]+)`),
			compile(`Cannot find module '(\./.+)'\nRequire stack:\n- \{workspace\}/`),
		},
		shellError:    shellError,
		missingRunner: compile(`^\S*python[\d.]*(?:\.exe)?: (No module named (?:pytest|nose2|tox|nox|mypy|ruff|flake8|pylint|black|coverage))$`),
		// A checked subprocess or a schema validator asserts too.
		assertion: compile(`^(?:[\w.]*(?:Assertion\w*|ValidationError)\b|assert |Error: Command failed: |[\w.]*CalledProcessError: .* exit status 1\.$)|` +
			`\((?:[\w:]*Assertion\w*|[\w:]*ExpectationNotMetError)\)$`),
		parseError:       compile(`JSONDecodeError|ParserError|ParseError|UnicodeDecodeError`),
		missingModule:    compile(`No module named '?(\w+)`),
		missingAttribute: compile(`module '([\w.]+)' has no attribute`),
		failedTests:      compile(`^(?:FAILED \(failures=|[= ]*\d+ failed\b.* in [\d.]+s)`),
		unittestSummary:  compile(`^Ran \d+ tests? in `),
		pytestErrors:     compile(`^[= ]*(?:\d+ \w+, )*\d+ errors? in [\d.]+s`),
		pytestErrorLine:  compile(`^E +([\w.]*(?:Error|Exception)\b.*|fixture .* not found|assert .*)$`),
		dependencyPath:   compile(`(?:^|/)(?:node_modules|site-packages|dist-packages|vendor)/`),
	}
})

func findLastGroup(pattern *regexp.Regexp, text string) (group string, end int) {
	matches := pattern.FindAllStringSubmatchIndex(text, -1)
	if matches == nil {
		return "", -1
	}
	last := matches[len(matches)-1]
	return text[last[2]:last[3]], last[3]
}

type exitClassifier struct {
	*crashPatterns
	trial                     *Trial
	taskInput                 []byte
	workspace, suiteDirectory string
}

// classifyExit returns the cause of the exit in result, and the line that reports the error.
func (c exitClassifier) classifyExit(program string, result *proc.Result) (cause exitCause, errorLine string) {
	const maxStdoutTail = 64 << 10
	report := c.normalizeOutput(result.Stderr)
	if result.ExitCode == 0 {
		// A shell continues after a command that it cannot find, so `! grpe secret log` exits with status 0.
		isShell := slices.Contains([]string{"sh", "bash", "dash", "ksh"}, filepath.Base(program)) || filepath.Ext(program) == ".sh"
		errorLine, _ = findLastGroup(c.shellError, report)
		if isShell && errorLine != "" && !c.hasAgentFrame(errorLine) {
			return causeScript, errorLine
		}
		return causeUnreported, ""
	}
	errorLine, _ = findLastGroup(c.missingRunner, report)
	if errorLine != "" {
		return causeNoRunner, errorLine
	}
	stdout := c.normalizeOutput(result.Stdout[max(0, len(result.Stdout)-maxStdoutTail):])
	switch {
	case c.failedTests.MatchString(report) || c.failedTests.MatchString(stdout):
		return causeUnreported, ""
	case c.unittestSummary.MatchString(report) && !strings.Contains(report, "Failed to import test module"):
		return causeUnreported, "" // the tests ran, and an exception in a test fails it
	case c.pytestErrors.MatchString(stdout): // in collection or in a fixture
		report = stdout
		errorLine, _ = findLastGroup(c.pytestErrorLine, report)
	default:
		lastEnd := -1
		for _, pattern := range c.errorReports {
			if line, end := findLastGroup(pattern, report); end > lastEnd {
				errorLine, lastEnd = line, end
			}
		}
	}
	switch {
	case errorLine == "":
		return causeUnreported, ""
	case c.assertion.MatchString(errorLine) || c.hasAgentFrame(report) || c.isAgentOutputError(errorLine, report):
		return causeAgent, errorLine
	}
	return causeScript, errorLine
}

func (c exitClassifier) normalizeOutput(output []byte) string {
	text := strings.ReplaceAll(string(output), "\r\n", "\n")
	if c.workspace == "" || text == "" {
		return text
	}
	separator := string(filepath.Separator)
	if resolved, err := filepath.EvalSymlinks(c.workspace); err == nil {
		text = strings.ReplaceAll(text, resolved+separator, workspaceMark)
	}
	return strings.ReplaceAll(strings.ReplaceAll(text, c.workspace+separator, workspaceMark), "file://"+workspaceMark, workspaceMark)
}

// resolveInWorkspace returns a path of a report relative to the workspace, if it is inside it.
func (c exitClassifier) resolveInWorkspace(reported string) (name string, ok bool) {
	name = strings.TrimPrefix(reported, workspaceMark)
	return name, c.workspace != "" && filepath.IsLocal(name) && !c.dependencyPath.MatchString(filepath.ToSlash(name))
}

func isRegularFile(directory, name string) bool {
	info, err := os.Stat(filepath.Join(directory, name))
	return err == nil && info.Mode().IsRegular()
}

// isAgentFile reports whether a path of a report is a workspace file that no verifier directory supplied.
func (c exitClassifier) isAgentFile(reported string) bool {
	name, ok := c.resolveInWorkspace(reported)
	return ok && isRegularFile(c.workspace, name) &&
		!slices.ContainsFunc(c.trial.VerifierDirectories, func(directory string) bool { return isRegularFile(directory, name) })
}

func (c exitClassifier) hasAgentFrame(report string) bool {
	return slices.ContainsFunc(c.frames, func(pattern *regexp.Regexp) bool {
		return slices.ContainsFunc(pattern.FindAllStringSubmatch(report, -1), func(match []string) bool { return c.isAgentFile(match[1]) })
	})
}

func (c exitClassifier) isAgentOutputError(errorLine, report string) bool {
	fromErrorLine := report[max(0, strings.LastIndex(report, errorLine)):]
	for _, pattern := range c.missingFiles {
		if path, _ := findLastGroup(pattern, fromErrorLine); path != "" {
			name, ok := c.resolveInWorkspace(path)
			isProgramName := strings.Contains(report, "in _execute_child") && filepath.Base(path) == path
			// A file that exists beside the suite is the script's own, opened from the wrong directory.
			return ok && !isProgramName && !isRegularFile(c.suiteDirectory, name)
		}
	}
	if module, _ := findLastGroup(c.missingAttribute, errorLine); module != "" {
		path := strings.ReplaceAll(module, ".", "/")
		return c.isAgentFile(path+".py") || c.isAgentFile(path+"/__init__.py")
	}
	if module, _ := findLastGroup(c.missingModule, errorLine); module != "" {
		// Only the task's input can tell a module that the agent had to write from an uninstalled package.
		return regexp.MustCompile(`\b` + module + `(?:\.py\b|/)`).Match(c.taskInput)
	}
	return c.parseError.MatchString(errorLine) &&
		slices.ContainsFunc(strings.FieldsFunc(report, func(r rune) bool { return r == '"' || r == '\'' }), c.isAgentFile)
}
