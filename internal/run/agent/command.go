package agent

import (
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/proc"
	"github.com/evigate/evigate/internal/rule"
	"github.com/evigate/evigate/internal/secret"
	"github.com/evigate/evigate/internal/suite"
)

// exitInfraError is EX_TEMPFAIL of sysexits.h.
const exitInfraError = 75

// commandTransport runs an agent as a process.
type commandTransport struct {
	args      []string
	templates map[int]*rule.Template // by the index of the argument
	env       []string
}

func newCommandTransport(v *suite.Variant, dir string) (c *commandTransport, secrets []string, err error) {
	c = &commandTransport{templates: map[int]*rule.Template{}}
	if c.args, err = v.Command.Resolve(dir); err != nil {
		return nil, nil, problem.PrependPath(err, "command")
	}
	for i, arg := range c.args {
		if !strings.Contains(arg, "{{") {
			continue
		}
		if v.Command.IsProgramText(i) {
			return nil, nil, problem.PrependPath(problem.New("the task's text would be run as code here",
				`pass it as an argument, as in [sh, -c, 'agent "$1"', sh, "{{ task.input }}"]`), "command", i)
		}
		if c.templates[i], err = compileTemplate(arg); err != nil {
			return nil, nil, problem.PrependPath(err, "command", i)
		}
	}
	c.env, err = suite.ExpandEnv(v.Env)
	return c, secret.FindInEnvironment(c.env), err
}

func (c *commandTransport) renderArgs(r *Request) ([]string, error) {
	if len(c.templates) == 0 {
		return c.args, nil
	}
	args, values := slices.Clone(c.args), r.buildTemplateInput()
	for i, t := range c.templates {
		arg, err := t.Render(values, nil)
		if err != nil {
			return nil, err
		}
		// Text that starts with a dash, as a list does, must not become an option.
		if _, notNumber := strconv.ParseFloat(arg, 64); notNumber != nil && strings.HasPrefix(arg, "-") &&
			strings.HasPrefix(c.args[i], "{{") && !slices.Contains(c.args[:i], "--") {
			arg = " " + arg
		}
		args[i] = arg
	}
	return args, nil
}

func (c *commandTransport) validateRequest(r *Request) error {
	_, err := c.renderArgs(r)
	return err
}

func (c *commandTransport) sendRequest(ctx context.Context, r *Request) *Response {
	args, err := c.renderArgs(r)
	if err != nil {
		return &Response{Status: StatusRejected, Error: err.Error()}
	}
	env := slices.Concat(r.Env, c.env)
	if r.Decision != "" {
		env = append(env, "EVIGATE_DECISION="+r.Decision, "EVIGATE_RESUME="+r.Resume)
	}
	command := proc.Command{Role: proc.RoleAgent, Args: args, Dir: r.Workspace, Env: proc.InheritEnv(env), Paths: r.Paths, Endpoints: r.Endpoints}
	result, err := proc.Run(ctx, r.Launcher, proc.Request{Command: command, Stdin: r.encodeJSON(), MaxStdout: MaxReplyBytes})
	if err != nil {
		return &Response{Status: StatusRejected, Error: err.Error()}
	}
	response := &Response{body: append([]byte{}, result.Stdout...), IsTruncated: result.Truncated, Stderr: decodeText(result.Stderr)}
	switch {
	case result.Canceled:
		response.Status = StatusCanceled
	case result.ExitCode == 0:
		response.Status = StatusSucceeded
	case result.ExitCode == exitInfraError:
		response.Status, response.Error = StatusInfraError, "the agent reported an infrastructure error with "+result.Describe()
	default:
		response.Error = "the agent ended with " + result.Describe()
	}
	return response
}

// encodeJSON returns r on one line, so that a shell's read builtin consumes all of it.
func (r *Request) encodeJSON() []byte {
	var b strings.Builder
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(r) // the input was valid JSON when the suite was read
	return []byte(b.String())
}
