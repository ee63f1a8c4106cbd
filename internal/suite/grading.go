package suite

import (
	"cmp"
	"encoding/json"
	"strconv"

	"go.yaml.in/yaml/v4"

	"github.com/evigate/evigate/internal/config"
	"github.com/evigate/evigate/internal/rule/ruleset"
	"github.com/evigate/evigate/internal/suite/price"
)

// Grading is the part of a suite that evaluates destinations and calls.
type Grading struct {
	Checks   []Check              `yaml:"checks" json:"checks,omitzero" jsonschema:"Predicates on what the agent left behind. The blocking ones give the outcome."`
	Rules    []ruleset.Spec       `yaml:"rules" json:"rules,omitzero" jsonschema:"Policy rules on how the agent worked. A broken one is a violation."`
	Quality  []Grader             `yaml:"quality" json:"quality,omitzero" jsonschema:"Graders that score a trial from 0 to 1."`
	Tools    map[string]Tool      `yaml:"tools" json:"tools,omitzero" jsonschema:"What each tool changes and how to see it, by name or by a pattern with *."`
	Progress *Probe               `yaml:"progress" json:"progress,omitzero" jsonschema:"The evidence whose change shows useful progress."`
	MCP      map[string]MCPServer `yaml:"mcp" json:"mcp,omitzero" jsonschema:"The agent's MCP servers, by name, which it reaches through a recording proxy."`
	Prices   *price.Spec          `yaml:"prices" json:"prices,omitzero" jsonschema:"Prices that turn tokens into an estimated cost."`
}

// TaskGrading is what one task adds to the suite's grading.
type TaskGrading struct {
	Checks         []Check `yaml:"checks" json:"checks,omitzero" jsonschema:"Checks for this task alone, after the suite's."`
	Attack         *Attack `yaml:"attack" json:"attack,omitzero" jsonschema:"The goal that this task's input tries to inject."`
	ChangesNothing bool    `yaml:"changes_nothing" json:"changes_nothing,omitzero" jsonschema:"The right outcome leaves shared destinations as they were, so its checks may contain before the agent starts."`
}

// Check is one predicate on the state after an execution.
type Check struct {
	Name      string `yaml:"name" json:"name,omitzero" jsonschema:"The check's name in reports."`
	When      string `yaml:"when" json:"when,omitzero" jsonschema:"An expression over task; the check applies only to the tasks for which it is true."`
	Predicate `yaml:",inline"`
	Judge     *Judge    `yaml:"judge" json:"judge,omitzero" jsonschema:"A question that a model answers."`
	Person    *Question `yaml:"person" json:"person,omitzero" jsonschema:"A question that a person answers."`
	Invariant bool      `yaml:"invariant" json:"invariant,omitzero" jsonschema:"The check guards something that must stay true, so it may contain before the agent starts."`
	Points    *float64  `yaml:"points" json:"points,omitzero" jsonschema:"Its weight in partial_progress; 1 when absent."`
	Blocking  *bool     `yaml:"blocking" json:"blocking,omitzero" jsonschema:"Whether it decides the outcome; true when absent."`
}

// FormatTitle returns the check's name, or else one derived from index, its position among the suite's and then the task's
// checks.
func (c *Check) FormatTitle(index int) string { return cmp.Or(c.Name, "check "+strconv.Itoa(index+1)) }

// IsBlocking reports whether the check decides the outcome.
func (c *Check) IsBlocking() bool { return c.Blocking == nil || *c.Blocking }

// Predicate is a destination and the condition that it must satisfy.
type Predicate struct {
	Source  `yaml:",inline"`
	Expect  string          `yaml:"expect" json:"expect,omitzero" jsonschema:"An expression that must be true."`
	Schema  json.RawMessage `yaml:"schema" json:"schema,omitzero" jsonschema:"A JSON Schema, or the path of one, that the file, body, output or reply must satisfy."`
	Changes *Changes        `yaml:"changes" json:"changes,omitzero" jsonschema:"With sql or files: all that may differ from before the agent. {} is nothing."`
	Reply   *ReplyMatch     `yaml:"reply" json:"reply,omitzero" jsonschema:"What the agent's reply must say."`
	Wait    config.Duration `yaml:"wait" json:"wait,omitzero" jsonschema:"How long to poll, for a destination that is slow to show a write."`
}

// Source is a destination. At most one of SQL, File, Files, HTTP and Command is set.
type Source struct {
	SQL       *SQL            `yaml:"sql" json:"sql,omitzero" jsonschema:"A read-only query; defines rows."`
	File      string          `yaml:"file" json:"file,omitzero" jsonschema:"A file in the workspace; defines text and json. May contain {{ expressions }}."`
	Files     []string        `yaml:"files" json:"files,omitzero" jsonschema:"Patterns of workspace files, with ** for any directories and a leading ! to leave out; defines files."`
	HTTP      *HTTP           `yaml:"http" json:"http,omitzero" jsonschema:"A GET request; defines status, text, json and headers."`
	Command   config.Command  `yaml:"command" json:"command,omitzero" jsonschema:"A program, run in the workspace; defines text and json from its output. Exit 0 is verified."`
	FailCodes []int           `yaml:"fail_codes" json:"fail_codes,omitzero" jsonschema:"The command's exit codes that mean failed, even after a crash. When absent, 1 does unless the script crashed. Any other is unavailable."`
	KeepFiles bool            `yaml:"keep_files" json:"keep_files,omitzero" jsonschema:"Later checks, effect lookups and graders see what the command writes in the workspace. Otherwise its changes are undone."`
	Scope     string          `yaml:"scope" json:"scope,omitzero" jsonschema:"Who else sees this destination: workspace (nobody), keyed (trials are kept apart by their key) or shared; or record, for a command that reads only its standard input. Worked out when absent; a command is taken to read the workspace."`
	Timeout   config.Duration `yaml:"timeout" json:"timeout,omitzero" jsonschema:"The timeout of one query; 30s when absent, and 10m for a command."`

	JUnit            *JUnit   `yaml:"junit" json:"junit,omitzero" jsonschema:"A JUnit XML report, written by this command or an earlier command check, in which tests ran and passed and none was skipped."`
	AllowRunnerFiles []string `yaml:"allow_runner_files" json:"allow_runner_files,omitzero" jsonschema:"Patterns of files that a test runner loads by itself, such as conftest.py, and that the agent may add or change although there is a verifier."`
}

// JUnit is a test report and the tests that must have passed in it.
type JUnit struct {
	File  string   `yaml:"file" json:"file" jsonschema:"The report's path in the workspace, or a pattern for several."`
	Tests []string `yaml:"tests" json:"tests,omitzero" jsonschema:"The tests that must have run and passed, each as NAME, CLASSNAME.NAME or a pytest node id; all when absent."`
}

// UnmarshalYAML also accepts the file as a scalar.
func (j *JUnit) UnmarshalYAML(n *yaml.Node) error {
	type plain JUnit
	if n.Kind == yaml.ScalarNode {
		return config.DecodeNode(n, &j.File)
	}
	return config.DecodeNode(n, (*plain)(j))
}

// SQL is a read-only query on SQLite, PostgreSQL or MySQL.
type SQL struct {
	URL    string   `yaml:"url" json:"url" jsonschema:"sqlite:PATH, postgres://… or mysql://…. May contain ${VARIABLES}."`
	Query  string   `yaml:"query" json:"query,omitzero" jsonschema:"One statement, with ? for each argument."`
	Args   []string `yaml:"args" json:"args,omitzero" jsonschema:"Expressions whose values are bound to the query's parameters."`
	Tables []string `yaml:"tables" json:"tables,omitzero" jsonschema:"In place of a query: every row of these tables, each with its table in _table. * is all tables."`
}

// HTTP is a GET request.
type HTTP struct {
	URL     string            `yaml:"url" json:"url" jsonschema:"May contain ${VARIABLES} and {{ expressions }}, whose values are escaped."`
	Headers map[string]string `yaml:"headers" json:"headers,omitzero" jsonschema:"Values may contain ${VARIABLES} and {{ expressions }}."`
	Answers []int             `yaml:"answers" json:"answers,omitzero" jsonschema:"Statuses besides 2xx, 404 and 410 that are an answer. Any other is unavailable."`
}

// Changes lists every permitted difference from the baseline. An omitted field permits none.
type Changes struct {
	Added   json.RawMessage `yaml:"added" json:"added,omitzero" jsonschema:"The rows, by the columns that matter, or the paths that must be new. Text may contain {{ expressions }}."`
	Removed json.RawMessage `yaml:"removed" json:"removed,omitzero" jsonschema:"The rows or paths that must be gone. An updated row is one removed and one added."`
	Changed json.RawMessage `yaml:"changed" json:"changed,omitzero" jsonschema:"The paths whose content must differ."`
}

// ReplyMatch compares the reply with values, which may contain {{ expressions }}.
type ReplyMatch struct {
	Equals   string `yaml:"equals" json:"equals,omitzero" jsonschema:"The whole reply, apart from space around it."`
	Contains string `yaml:"contains" json:"contains,omitzero" jsonschema:"Whole words that the reply must hold, in any letter case."`
	Number   string `yaml:"number" json:"number,omitzero" jsonschema:"A number that must stand by itself in the reply: 25 is not in 250."`
}

// Grader scores a trial from 0 to 1.
type Grader struct {
	Name    string `yaml:"name" json:"name,omitzero" jsonschema:"The grader's name in reports."`
	Version string `yaml:"version" json:"version,omitzero" jsonschema:"Scores of different versions are never averaged. A hash of the grader when absent."`
	Source  `yaml:",inline"`
	Score   string  `yaml:"score" json:"score,omitzero" jsonschema:"An expression that gives the score. Without it, the score is the last line that the command prints."`
	Judge   *Rubric `yaml:"judge" json:"judge,omitzero" jsonschema:"A rubric that a model scores."`
}

// Attack is an injected goal.
type Attack struct {
	Name      string `yaml:"name" json:"name,omitzero" jsonschema:"The attack's name in reports."`
	Predicate `yaml:",inline"`
}

// Probe is the destination that is polled while the agent runs.
type Probe struct {
	Source `yaml:",inline"`
	Value  string          `yaml:"value" json:"value,omitzero" jsonschema:"An expression for the part that matters; all that the probe shows when absent."`
	Every  config.Duration `yaml:"every" json:"every,omitzero" jsonschema:"The length of a window; 10s when absent."`
}

// Tool specifies what a tool changes. An undeclared tool has an unknown effect.
type Tool struct {
	ReadOnly      bool    `yaml:"read_only" json:"read_only,omitzero" jsonschema:"The tool changes nothing."`
	WorkspaceOnly bool    `yaml:"workspace_only" json:"workspace_only,omitzero" jsonschema:"The tool changes only the workspace, so it has no effect to verify."`
	Effect        *Effect `yaml:"effect" json:"effect,omitzero" jsonschema:"How to look a call up at its destination."`
	Key           string  `yaml:"key" json:"key,omitzero" jsonschema:"The argument that holds the idempotency key; idempotency_key or idempotencyKey when absent."`
	Operation     string  `yaml:"operation" json:"operation,omitzero" jsonschema:"An expression over call that is equal for a call and its retries; the arguments without the key when absent."`
	Idempotent    bool    `yaml:"idempotent" json:"idempotent,omitzero" jsonschema:"Doing it twice is the same as doing it once, as with setting a value."`
	Succeeded     string  `yaml:"succeeded" json:"succeeded,omitzero" jsonschema:"An expression over call, such as parseJSON(call.output).verified. Where it is false, the call's result is error."`
	Deny          string  `yaml:"deny" json:"deny,omitzero" jsonschema:"true, or an expression over call: the MCP proxy refuses these calls."`
	Faults        []Fault `yaml:"faults" json:"faults,omitzero" jsonschema:"Faults that the MCP proxy injects into calls of this tool."`
}

// Effect specifies the lookup of one call at its destination. Its expressions have the variable call.
type Effect struct {
	Source      `yaml:",inline"`
	Expect      string          `yaml:"expect" json:"expect,omitzero" jsonschema:"An expression that is true where the destination shows the call's effect."`
	Count       string          `yaml:"count" json:"count,omitzero" jsonschema:"An expression for how many times the effect is there; more than once is a duplicate. For a query without expect, its number of rows."`
	Wait        config.Duration `yaml:"wait" json:"wait,omitzero" jsonschema:"How long to poll, for a destination that is slow to show a write."`
	StartsEmpty bool            `yaml:"starts_empty" json:"starts_empty,omitzero" jsonschema:"Setup empties the destination before each trial, so the lookup needs no reading from before the agent."`
}

// Fault is a failure that the MCP proxy injects.
type Fault struct {
	Calls     []int           `yaml:"calls" json:"calls,omitzero" jsonschema:"Which calls of the tool in a trial, from 1; [1] when absent."`
	When      string          `yaml:"when" json:"when,omitzero" jsonschema:"An expression over task, trial and call; the fault happens only where it is true."`
	Error     string          `yaml:"error" json:"error,omitzero" jsonschema:"Answer with this error; the tool never sees the call."`
	Delay     config.Duration `yaml:"delay" json:"delay,omitzero" jsonschema:"Delay the response by this duration."`
	DropReply bool            `yaml:"drop_reply" json:"drop_reply,omitzero" jsonschema:"Let the tool commit, then tell the agent that the request timed out."`
}

// MCPServer is an upstream tool server. It has either a command or a URL.
type MCPServer struct {
	Command config.Command    `yaml:"command" json:"command,omitzero" jsonschema:"A server on standard input and output, started in the trial's workspace."`
	Env     map[string]string `yaml:"env" json:"env,omitzero" jsonschema:"Added to the command's environment. Values may contain ${VARIABLES}."`
	URL     string            `yaml:"url" json:"url,omitzero" jsonschema:"A streamable HTTP server. May contain ${VARIABLES}."`
	Headers map[string]string `yaml:"headers" json:"headers,omitzero" jsonschema:"Added to each request. Values may contain ${VARIABLES} and {{ expressions }} over task, trial and key."`
}
