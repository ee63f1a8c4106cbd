package source

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/proc"
	"github.com/evigate/evigate/internal/rule"
	"github.com/evigate/evigate/internal/suite"
)

type commandReader struct {
	args      []*rule.Template
	failCodes []int // nil if the suite specifies none
	suiteDir  string
	junit     *junitReader // nil if the command's report is not evaluated
	// allowedRunnerFiles contains the patterns of allow_runner_files.
	allowedRunnerFiles []string
}

func (c *Compiler) compileCommand(spec *suite.Source, extraVariables []string) (reader, error) {
	command := spec.Command
	resolved, err := command.Resolve(c.Dir)
	if err != nil {
		return nil, err
	}
	r := &commandReader{failCodes: spec.FailCodes, suiteDir: c.Dir, allowedRunnerFiles: spec.AllowRunnerFiles}
	for i, arg := range resolved {
		if strings.Contains(arg, "{{") && command.IsProgramText(i) {
			return nil, problem.PrependPath(problem.New("a value in {{ }} would run as code here", `pass it as an argument, as in [sh, -c, 'grep -- "$1" log', sh, "{{ task.id }}"]`), i)
		}
		t, err := rule.CompileTemplate(arg, extraVariables...)
		if err != nil {
			return nil, problem.PrependPath(err, i)
		}
		r.args = append(r.args, t)
		if strings.HasPrefix(command[i], ".") && filepath.IsAbs(arg) {
			_, _ = c.ReadFile(arg) // a script is part of its check's version
			c.addCommandInput(arg, i)
		}
	}
	return r, nil
}

// addCommandInput records the path arg, or the directory before its first expression. It omits the program, which is
// at index 0, and the suite's directory itself, because the agent's ordinary links may resolve to them.
func (c *Compiler) addCommandInput(arg string, index int) {
	input, _, hasExpression := strings.Cut(arg, "{{")
	if hasExpression {
		input = filepath.Dir(input)
	}
	if relative, err := filepath.Rel(input, c.Dir); index > 0 && (err != nil || !filepath.IsLocal(relative)) {
		c.commandInputs[input] = true
	}
}

func (r *commandReader) Uses(names ...string) bool {
	return slices.ContainsFunc(r.args, func(t *rule.Template) bool { return t.UsesVariable(names...) })
}

func (r *commandReader) renderArgs(eval EvalContext) ([]string, error) {
	args := make([]string, len(r.args))
	for i, t := range r.args {
		var err error
		args[i], err = t.Render(eval.Input, nil)
		if err != nil {
			return nil, err
		}
	}
	return args, nil
}

func (r *commandReader) FormatQuery(eval EvalContext) (string, error) {
	args, err := r.renderArgs(eval)
	return rule.FormatJSON(args), err
}

func (r *commandReader) read(ctx context.Context, eval EvalContext) (*Reading, error) {
	args, err := r.renderArgs(eval)
	if err != nil {
		return nil, err
	}
	findings := eval.Trial.Audit
	if !eval.IsGrading {
		findings = nil
	}
	if err := findings.ValidateCommand(args, r.allowedRunnerFiles); err != nil {
		return nil, err
	}
	if r.junit == nil && (eval.Workspace == "" || len(eval.TestReports) == 0 && findings == nil) {
		return r.runCommand(ctx, eval, args)
	}
	root, err := os.OpenRoot(eval.Workspace)
	if err != nil {
		return nil, fmt.Errorf("cannot open the workspace: %w", err)
	}
	defer root.Close()
	if err := r.removeStaleFiles(root, eval); err != nil {
		return nil, err
	}
	reading, err := r.runCommand(ctx, eval, args)
	if err != nil {
		return nil, err
	}
	for pattern := range eval.TestReports {
		if reports, err := readReports(root, pattern); len(reports) > 0 || err != nil {
			eval.TestReports[pattern] = reports // none after an error, which makes the junit check unavailable
		}
	}
	if r.junit != nil {
		err = r.junit.applyToCommand(root, reading)
	}
	if reading.IsAbsent {
		reading.Summary = JoinReasons(reading.Summary, findings.DescribeRemovedLinks(func(string) bool { return true }))
	}
	return reading, err
}

// removeStaleFiles removes the reports that would count as the command's, and the bytecode that would replace its tests.
func (r *commandReader) removeStaleFiles(root *os.Root, eval EvalContext) (err error) {
	if r.junit != nil {
		err = removeReports(root, r.junit.pattern, nil)
	}
	for pattern, collected := range eval.TestReports {
		err = errors.Join(err, removeReports(root, pattern, collected))
	}
	if findings := eval.Trial.Audit; findings != nil && eval.IsGrading {
		for _, name := range findings.Bytecode {
			if removeErr := root.Remove(name); removeErr != nil && !errors.Is(removeErr, fs.ErrNotExist) {
				return fmt.Errorf("cannot remove the agent's cached bytecode: %w", removeErr)
			}
		}
	}
	return err
}

func (r *commandReader) runCommand(ctx context.Context, eval EvalContext, args []string) (*Reading, error) {
	command := proc.Command{Role: proc.RoleCheck, Args: args, Dir: r.suiteDir, Env: proc.InheritEnv(eval.Trial.Env)}
	if eval.Workspace != "" {
		command.Dir, command.Paths = eval.Workspace, []string{eval.Workspace}
	}
	result, err := proc.Run(ctx, eval.Trial.Launcher, proc.Request{Command: command, Stdin: encodeStdin(eval), MaxStdout: MaxBytes})
	if err != nil {
		return nil, err
	}
	summary := "the command ended with " + result.Describe()
	if out := strings.TrimSpace(string(result.Stdout)); out != "" {
		summary += "; it printed " + QuoteText(GetLastLine(out))
	}
	if err := r.requireVerdict(eval, args[0], result, summary); err != nil {
		return nil, err
	}
	return &Reading{Text: decodeText(result.Stdout), IsTruncated: result.Truncated, IsAbsent: result.ExitCode != 0, Summary: summary}, nil
}

// requireVerdict returns an error unless result means verified or failed. summary describes result.
func (r *commandReader) requireVerdict(eval EvalContext, program string, result *proc.Result, summary string) error {
	const pytestCollectionError = 2
	classifier := exitClassifier{crashPatterns: getCrashPatterns(), trial: eval.Trial, taskInput: eval.Task.Input, workspace: eval.Workspace, suiteDirectory: r.suiteDir}
	cause, errorLine := classifier.classifyExit(program, result)
	errorLine = strings.ReplaceAll(errorLine, workspaceMark, "")
	failCodes := r.failCodes
	if failCodes == nil {
		failCodes = []int{1}
	}
	switch code := result.ExitCode; {
	case cause == causeNoRunner:
		return fmt.Errorf("the check command cannot start: %s; install it in the environment that runs evigate", QuoteText(errorLine))
	case code == 0 && cause == causeScript:
		return fmt.Errorf("the check script reported %s and continued to exit status 0; correct the script, or install the program", QuoteText(errorLine))
	case code == 0, r.failCodes == nil && code == pytestCollectionError && cause == causeAgent:
		return nil
	case !slices.Contains(failCodes, code):
		return fmt.Errorf("%s (only 0 and fail_codes %v are verdicts)", summary, failCodes)
	case r.failCodes == nil && cause == causeScript:
		return fmt.Errorf("the check script crashed with %s; correct the script, or if this error means that the agent failed, "+
			"make it an assertion or set fail_codes: [1]", QuoteText(errorLine))
	}
	return nil
}

// encodeStdin returns a command's standard input. Unlike the agent's, it contains the expected values.
func encodeStdin(eval EvalContext) []byte {
	t := eval.Trial
	object := map[string]any{"id": eval.Task.ID, "trial": t.Number, "key": t.Key, "input": eval.Task.EncodeInput(), "expected": eval.Task.EncodeExpected()}
	if eval.Record.Reply != nil {
		object["reply"] = *eval.Record.Reply
	}
	if call, ok := eval.Vars["call"].(map[string]any); ok {
		call = maps.Clone(call)
		maps.DeleteFunc(call, func(_ string, value any) bool { _, isOmitted := value.(error); return isOmitted })
		object["call"] = call
	}
	return []byte(rule.FormatJSON(object) + "\n")
}

// GetLastLine returns the last line of text that is not blank, trimmed.
func GetLastLine(text string) string {
	text = strings.TrimSpace(text)
	return strings.TrimSpace(text[strings.LastIndexByte(text, '\n')+1:])
}
