package config

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/evigate/evigate/internal/problem"
)

// Command is a program and its arguments. It is executed without a shell.
type Command []string

// UnmarshalYAML decodes a list, or a string of words without shell metacharacters.
func (c *Command) UnmarshalYAML(n *yaml.Node) error {
	if n.Kind != yaml.ScalarNode {
		return DecodeNode(n, (*[]string)(c))
	}
	line := strings.TrimSpace(n.Value)
	if strings.ContainsAny(line, "|&;<>()$`\\\"'*?[]{}~#\n") {
		return newNodeError(n, "no shell reads a command", fmt.Sprintf("write its arguments as a list, or [sh, -c, %q]", problem.TruncateText(line, 60)))
	}
	*c = strings.Fields(line)
	return nil
}

var scriptExtensions = []string{".py", ".sh", ".bash", ".js", ".mjs", ".cjs", ".ts", ".mts", ".rb", ".pl", ".php", ".ps1", ".jar", ".go"}

func isScript(arg string) bool {
	return slices.Contains(scriptExtensions, filepath.Ext(arg)) && !strings.Contains(arg, "{{")
}

// isSuiteRelative reports whether arg is a path relative to the suite directory. Go's package pattern ./...
// refers to the workspace, and an inline shell script is not a path.
func isSuiteRelative(arg string) bool {
	slashed := filepath.ToSlash(arg)
	return (strings.HasPrefix(slashed, "./") || strings.HasPrefix(slashed, "../")) &&
		!strings.HasSuffix(arg, "/...") && !strings.ContainsAny(arg, "|&;<>$\n")
}

// ListScripts returns the suite-relative paths of the command's code: its program, and arguments with a script
// extension.
func (c Command) ListScripts() []string {
	var scripts []string
	for i, arg := range c {
		if isSuiteRelative(arg) && (i == 0 || isScript(arg)) {
			scripts = append(scripts, arg)
		}
	}
	return scripts
}

// IsProgramText reports whether argument i is the program, or the script of an interpreter's -c or -e.
func (c Command) IsProgramText(i int) bool {
	if i == 0 {
		return true
	}
	flag := strings.ToLower(c[i-1])
	short := len(flag) <= 5 && strings.HasPrefix(flag, "-") && !strings.HasPrefix(flag, "--")
	if !slices.Contains([]string{"/c", "-command", "--eval", "--command", "--execute"}, flag) && (!short || !strings.ContainsAny(flag[len(flag)-1:], "ce")) {
		return false
	}
	return slices.ContainsFunc(c[:i], func(arg string) bool {
		name := strings.TrimRight(strings.TrimSuffix(filepath.Base(arg), ".exe"), "0123456789.")
		return slices.Contains([]string{"sh", "bash", "zsh", "dash", "ksh", "fish", "cmd", "powershell", "pwsh", "python", "node", "perl", "ruby", "psql", "mysql", "mariadb"}, name)
	})
}

// Resolve returns a copy of c that runs from any working directory. An argument that starts with ./ or ../ is
// made relative to dir, and the program is looked up in PATH. In the evigate command, the program "evigate" is
// the current executable.
func (c Command) Resolve(dir string) (Command, error) {
	if len(c) == 0 || c[0] == "" {
		return nil, problem.New("the command is empty", "write the program and its arguments, as in [python3, ./agent.py]")
	}
	resolved := slices.Clone(c)
	for i, arg := range c {
		if !isSuiteRelative(arg) {
			continue
		}
		resolved[i] = dir + string(filepath.Separator) + strings.TrimPrefix(filepath.FromSlash(arg), "."+string(filepath.Separator))
		if _, err := os.Stat(resolved[i]); err != nil && i == 1 && isScript(arg) {
			return nil, problem.PrependPath(problem.New(resolved[i]+" does not exist",
				"./ is the suite's directory; omit it for a file in the workspace"), i)
		}
	}
	var err error
	switch program := resolved[0]; {
	case program == "evigate" && isEvigateCommand():
		resolved[0], err = os.Executable()
	case filepath.IsAbs(program) || filepath.Base(program) == program: // other paths are relative to the workspace
		resolved[0], err = exec.LookPath(program)
	}
	if err != nil {
		return nil, problem.PrependPath(problem.New(fmt.Sprintf("the program %q is not found or not executable", c[0]),
			"install it, or specify its path (./ is the suite's directory) and make it executable; each argument is an item of the list"), 0)
	}
	return resolved, nil
}

// isEvigateCommand reports whether this process is the evigate command. A program that imports the library,
// such as a test binary, must not execute itself as evigate.
func isEvigateCommand() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && strings.HasPrefix(info.Path, "github.com/evigate/evigate/cmd/evigate")
}

// ExpandVariables replaces ${NAME} and ${NAME:-default} with environment variables, and $${ with ${. A
// variable that is not set and has no default is an error.
func ExpandVariables(text string) (string, error) {
	var b strings.Builder
	for {
		before, rest, found := strings.Cut(text, "${")
		if !found {
			return b.String() + text, nil
		}
		if literal, ok := strings.CutSuffix(before, "$"); ok {
			b.WriteString(literal + "${")
			text = rest
			continue
		}
		inside, after, closed := strings.Cut(rest, "}")
		if !closed {
			return "", problem.New("${ is never closed", "write ${NAME}, or $${ for the characters themselves")
		}
		name, fallback, hasFallback := strings.Cut(inside, ":-")
		value := os.Getenv(name)
		if value == "" && !hasFallback {
			return "", problem.New(fmt.Sprintf("the environment variable %s is not set", problem.TruncateText(name, 60)),
				"set it, or specify a default, as in ${NAME:-default}")
		} else if value == "" {
			value = fallback
		}
		b.WriteString(before + value)
		text = after
	}
}
