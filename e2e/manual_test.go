package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"

	"github.com/evigate/evigate/internal/testenv"
)

// readManualPages returns the text of each Markdown page, by its path from the repository's root.
func readManualPages(t *testing.T) map[string]string {
	pages := map[string]string{}
	for _, pattern := range []string{"*.md", "docs/*.md", "examples/*.md", "examples/*/*.md"} {
		paths, _ := filepath.Glob(filepath.Join(testenv.GetRoot(), pattern))
		for _, path := range paths {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			name, _ := filepath.Rel(testenv.GetRoot(), path)
			pages[name] = string(text)
		}
	}
	if len(pages) == 0 {
		t.Fatal("no Markdown pages were found")
	}
	return pages
}

var fencedBlockPattern = regexp.MustCompile("(?s)```(\\w*)\n(.*?)```")

// parseOnlyPattern matches the commands that need a server, a model or a person, that do not
// terminate, or that are slow and have their own script. Only their flags are checked here.
var parseOnlyPattern = regexp.MustCompile(`^evigate (view|serve|worker|promote|mcp|completion|label|demo)\b|--queue|--labels|runs/first|examples/|https?://`)

// extractCommands finds the evigate commands in shell text, with their arguments and redirections.
func extractCommands(script string) (commands []string) {
	script = regexp.MustCompile(`(?m)(^|\s)#.*`).ReplaceAllString(strings.ReplaceAll(script, "\\\n", ""), "")
	for _, match := range regexp.MustCompile(`(?m)(?:^|[;&($]) *(?:\./)?(evigate [^;&|)\n]*)`).FindAllStringSubmatch(script, -1) {
		commands = append(commands, strings.TrimSpace(match[1]))
	}
	return commands
}

// manualFixture is a directory with the files and runs that the documented commands refer to.
type manualFixture struct{ bash, dir string }

func newManualFixture(t *testing.T) manualFixture {
	fixture := manualFixture{testenv.RequireProgram(t, "bash"), t.TempDir()}
	files, err := txtar.ParseFile("testdata/manual.txtar")
	if err == nil {
		err = txtar.Write(files, fixture.dir)
	}
	if err != nil {
		t.Fatal(err)
	}
	if out, exitCode := fixture.runShell(fixture.dir, string(files.Comment)); exitCode != 0 {
		t.Fatal(out)
	}
	return fixture
}

func (f manualFixture) runShell(dir, script string) (out string, exitCode int) {
	cmd := exec.Command(f.bash, "-e", "-c", script)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "FIXTURE="+f.dir, "GORACE=atexit_sleep_ms=0")
	text, _ := cmd.CombinedOutput()
	return string(text), cmd.ProcessState.ExitCode()
}

// runCommands runs commands sequentially in a copy of the fixture. It accepts any verdict, but no error.
func (f manualFixture) runCommands(t *testing.T, name string, commands []string) {
	if len(commands) == 0 {
		return
	}
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		dir := t.TempDir()
		if out, exitCode := f.runShell(dir, `cp -R "$FIXTURE/." .`); exitCode != 0 {
			t.Fatal(out)
		}
		for _, command := range commands {
			script := command
			if outputMatch := regexp.MustCompile(`(?:init|--out) ([\w/-]+)`).FindStringSubmatch(command); outputMatch != nil && !strings.Contains(command, "--resume") {
				script = "rm -rf " + outputMatch[1] + "; " + command
			}
			if parseOnlyPattern.MatchString(command) {
				script = command + " --help"
			}
			if out, exitCode := f.runShell(dir, script); exitCode != 0 && exitCode != 1 && exitCode != 3 || exitCode == 1 && strings.HasPrefix(out, f.bash) {
				t.Errorf("%s\nexit %d: %s", command, exitCode, out)
			}
		}
	})
}

func TestManualCommandsRun(t *testing.T) {
	t.Parallel()
	fixture, commandCount := newManualFixture(t), 0
	unfencedCommand := regexp.MustCompile("(?m)^    (?:\\$ )?evigate (?:.*\\\\\n)*.*|^\\| `evigate calc [^`]*")
	for name, page := range readManualPages(t) {
		var scripts []string
		for _, block := range fencedBlockPattern.FindAllStringSubmatch(page, -1) {
			if block[1] == "sh" || strings.HasPrefix(block[2], "$ ") {
				scripts = append(scripts, block[2])
			}
		}
		rest := unfencedCommand.FindAllString(fencedBlockPattern.ReplaceAllString(page, ""), -1)
		for i, script := range append(scripts, strings.ReplaceAll(strings.Join(rest, "\n"), "| `", "")) {
			commands := extractCommands(script)
			commandCount += len(commands)
			fixture.runCommands(t, fmt.Sprintf("%s/%d", filepath.Base(name), i+1), commands)
		}
	}
	if commandCount < 50 {
		t.Errorf("only %d commands were found", commandCount)
	}
}

func TestHelpExamplesRun(t *testing.T) {
	t.Parallel()
	fixture, seen := newManualFixture(t), map[string]bool{}
	examples, subcommands := regexp.MustCompile(`(?s)\nExamples:\n(.*?)\n(?:\n|$)`), regexp.MustCompile(`(?m)^  ([a-z]+)  +[A-Z]`)
	var visitCommand func(path ...string)
	visitCommand = func(path ...string) {
		help := printed(t, 0, append(path, "--help")...)
		found := examples.FindStringSubmatchIndex(help)
		if found == nil {
			t.Fatalf("%v has no example", path)
		}
		var commands []string
		for _, command := range extractCommands(help[found[2]:found[3]]) {
			if !seen[command] {
				commands, seen[command] = append(commands, command), true
			}
		}
		fixture.runCommands(t, strings.Join(append([]string{"evigate"}, path...), " "), commands)
		for _, sub := range subcommands.FindAllStringSubmatch(help[found[3]:], -1) {
			visitCommand(append(slices.Clip(path), sub[1])...)
		}
	}
	visitCommand()
	if len(seen) < 40 {
		t.Errorf("only %d examples were found", len(seen))
	}
}
