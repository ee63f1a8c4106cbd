// Package intercept compiles a suite's settings for the MCP proxy: the upstream servers, and the policy
// that denies calls and injects faults.
package intercept

import (
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/capture/mcp"
	"github.com/evigate/evigate/internal/config"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/rule"
	"github.com/evigate/evigate/internal/rule/ruleset"
	"github.com/evigate/evigate/internal/suite"
	"github.com/evigate/evigate/internal/verify/effect"
	"github.com/evigate/evigate/internal/verify/source"
)

// Policy decides the action for each tool call that reaches a proxy.
type Policy struct {
	rules *ruleset.Rules
	tools []toolPolicy
}

type toolPolicy struct {
	pattern string
	deny    *rule.Expr
	faults  []fault
}

// fault is an action to inject into the calls of a tool with the given numbers, counted from 1.
type fault struct {
	callNumbers []int
	when        *rule.Expr
	action      mcp.Action
}

// CompilePolicy compiles deny and faults in specs. The policy also denies the calls that rules forbid.
func CompilePolicy(specs map[string]suite.Tool, rules *ruleset.Rules, hasProxy bool) (*Policy, error) {
	policy := &Policy{rules: rules}
	for _, pattern := range effect.SortPatterns(specs) {
		spec, t := specs[pattern], toolPolicy{pattern: pattern}
		if (spec.Deny != "" || spec.Faults != nil) && !hasProxy {
			return nil, problem.PrependPath(problem.New("only the MCP proxy can deny a call or inject a fault", "list the agent's servers under mcp, or use a rule with forbidden"), pattern)
		}
		if spec.Deny != "" {
			deny, err := rule.CompileBool(spec.Deny, "call")
			if err != nil {
				return nil, problem.PrependPath(err, pattern, "deny")
			}
			t.deny = deny
		}
		for i := range spec.Faults {
			f, err := compileFault(&spec.Faults[i])
			if err != nil {
				return nil, problem.PrependPath(err, pattern, "faults", i)
			}
			t.faults = append(t.faults, f)
		}
		policy.tools = append(policy.tools, t)
	}
	return policy, nil
}

func compileFault(spec *suite.Fault) (f fault, err error) {
	f = fault{callNumbers: spec.Calls, action: mcp.Action{Error: spec.Error, Delay: time.Duration(spec.Delay), DropReply: spec.DropReply}}
	switch {
	case spec.Error != "" && spec.DropReply:
		return f, problem.New("drop_reply cannot be combined with error, because the tool never receives the call", "keep one of error and drop_reply")
	case spec.Error != "":
		f.action.Fault = evidence.FaultError
	case spec.DropReply:
		f.action.Fault = evidence.FaultDropReply
	case spec.Delay > 0:
		f.action.Fault = evidence.FaultDelay
	default:
		return f, problem.New("the fault has no action", "add error, delay or drop_reply")
	}
	f.action.Reason = effect.DescribeFault(f.action.Fault)
	if f.callNumbers == nil {
		f.callNumbers = []int{1}
	}
	if len(f.callNumbers) == 0 || slices.Min(f.callNumbers) < 1 {
		return f, problem.PrependPath(problem.New(fmt.Sprintf("calls are numbered from 1, got %v", f.callNumbers), "write [1] for the first"), "calls")
	}
	if spec.When != "" {
		f.when, err = rule.CompileBool(spec.When, "call")
	}
	return f, problem.PrependPath(err, "when")
}

// SelectAction returns the action for call, which has index among all calls and number among those of its tool.
func (p *Policy) SelectAction(eval source.EvalContext, call *evidence.ToolCall, index, number int) (action mcp.Action) {
	if title, isForbidden := p.rules.FindForbiddingRule(eval.Input, call); isForbidden {
		return newDenial("the rule " + title + " forbids it")
	}
	input := eval.WithCall(call, index)
	var invalidReason string
	isDue := func(f fault) bool {
		if isListed := slices.Contains(f.callNumbers, number); f.when == nil || !isListed {
			return isListed
		}
		isTrue, err := f.when.EvaluateBool(input)
		if err != nil && invalidReason == "" { // the trial does not test what the suite specifies, so it must not pass
			invalidReason = fmt.Sprintf("a fault was not injected: its when, %s, cannot be evaluated: %v; guard an optional member with has()", f.when, err)
		}
		return isTrue
	}
	for _, t := range p.tools {
		if !ruleset.MatchesPattern(t.pattern, call.Name) {
			continue
		}
		if reason := t.evaluateDeny(input); reason != "" {
			action = newDenial(reason)
			break
		}
		if i := slices.IndexFunc(t.faults, isDue); i >= 0 && action.Fault == "" {
			action = t.faults[i].action
		}
	}
	action.InvalidReason = invalidReason
	return action
}

// evaluateDeny returns the reason to deny a call, or an empty string. An evaluation error denies the call.
func (t *toolPolicy) evaluateDeny(input rule.Input) string {
	if t.deny == nil {
		return ""
	}
	isDenied, err := t.deny.EvaluateBool(input)
	switch {
	case err != nil:
		return "deny cannot be evaluated: " + err.Error()
	case isDenied:
		return "deny is true"
	}
	return ""
}

func newDenial(reason string) mcp.Action {
	return mcp.Action{Deny: true, Reason: "the proxy denied it: " + reason}
}

// Servers is the compiled mcp section of a suite, sorted by name.
type Servers []server

type server struct {
	mcp.Server
	headers source.Headers
}

// CompileServers compiles specs for the suite in dir.
func CompileServers(specs map[string]suite.MCPServer, dir string) (servers Servers, err error) {
	isUsed := map[string]bool{mcp.ConfigVariable: true}
	for _, name := range slices.Sorted(maps.Keys(specs)) {
		variable := mcp.FormatVariableName(name)
		if !regexp.MustCompile(`^[\w-]+$`).MatchString(name) || isUsed[variable] {
			return nil, problem.PrependPath(problem.New(fmt.Sprintf("server name %q does not map to a unique environment variable", name),
				"choose another name of letters, digits, - and _"), name)
		}
		isUsed[variable] = true
		s, spec := server{Server: mcp.Server{Name: name}}, specs[name]
		if err := s.compileSpec(&spec, dir); err != nil {
			return nil, problem.PrependPath(err, name)
		}
		servers = append(servers, s)
	}
	return servers, nil
}

func (s *server) compileSpec(spec *suite.MCPServer, dir string) (err error) {
	switch {
	case (spec.Command == nil) == (spec.URL == "") || spec.URL != "" && spec.Env != nil || spec.Command != nil && spec.Headers != nil:
		return problem.New("a server needs exactly one of command and url", "specify either command, with env, or url, with headers")
	case spec.Command != nil:
		s.Command, err = spec.Command.Resolve(dir)
		if err != nil {
			return problem.PrependPath(err, "command")
		}
		s.Env, err = suite.ExpandEnv(spec.Env)
		return err
	}
	s.URL, err = config.ExpandVariables(spec.URL)
	if err != nil {
		return problem.PrependPath(err, "url")
	}
	if parsed, err := url.Parse(s.URL); err != nil || !source.IsHTTPURL(parsed) {
		return problem.PrependPath(problem.New("url is not an HTTP URL", "write one such as http://127.0.0.1:8000/mcp"), "url")
	}
	s.headers, err = source.CompileHeaders(spec.Headers, nil)
	return err
}

// HasURL reports whether any server is reached by URL.
func (servers Servers) HasURL() bool {
	return slices.ContainsFunc(servers, func(s server) bool { return s.URL != "" })
}

// HasCommand reports whether any server is started in the workspace.
func (servers Servers) HasCommand() bool {
	return slices.ContainsFunc(servers, func(s server) bool { return s.Command != nil })
}

// ResolveForTrial returns the servers with the workspace, environment and headers of the trial in eval.
func (servers Servers) ResolveForTrial(eval source.EvalContext) ([]mcp.Server, error) {
	resolved := make([]mcp.Server, len(servers))
	for i, s := range servers {
		header, err := s.headers.Render(eval.Input)
		if err != nil {
			return nil, fmt.Errorf("the headers of MCP server %s: %w", s.Name, err)
		}
		s.Dir, s.Env, s.Header = eval.Workspace, slices.Concat(eval.Trial.Env, s.Env), header
		resolved[i] = s.Server
	}
	return resolved, nil
}
