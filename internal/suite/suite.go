// Package suite loads and validates a suite: its tasks, the variants of the agent, the checks and the policy.
package suite

import (
	"encoding/json"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/config"
	"github.com/evigate/evigate/internal/problem"
)

// FileName is the name of the suite file in a directory.
const FileName = "evigate.yaml"

// Limits on a suite, and the defaults of its own limits.
const (
	MaxPlanned       = 1_000_000 // tasks × trials × variants
	MaxJobs          = 1024
	MaxVariants      = 1000
	MaxChecks        = 1000 // of one task, with those of the suite
	MaxRules         = 1000 // each is evaluated on every record
	DefaultTime      = 10 * time.Minute
	DefaultSetupTime = 10 * time.Minute
)

// Suite is a suite file.
type Suite struct {
	Name        string             `yaml:"name" jsonschema:"The suite's name; its directory's when absent."`
	Description string             `yaml:"description" jsonschema:"Free text for readers."`
	Tasks       Tasks              `yaml:"tasks" jsonschema:"A list of tasks, or the path of a JSON Lines, JSON, YAML or CSV file."`
	Trials      int                `yaml:"trials" jsonschema:"Trials of each task; 1 when absent."`
	Variants    map[string]Variant `yaml:"variants" jsonschema:"The versions of the agent, by name."`

	Workspace string            `yaml:"workspace" jsonschema:"A directory that is copied afresh for each trial."`
	Verifier  string            `yaml:"verifier" jsonschema:"A directory that is copied over the workspace once the agent has exited."`
	Setup     Commands          `yaml:"setup" jsonschema:"A command, or a list of them, run in the workspace before the agent."`
	Teardown  Commands          `yaml:"teardown" jsonschema:"A command, or a list of them, run in the workspace after the checks."`
	Env       map[string]string `yaml:"env" jsonschema:"Added to the environment of every command. Values may contain ${VARIABLES}."`
	Secrets   []string          `yaml:"secrets" jsonschema:"Environment variables whose values are masked, besides those with the usual names."`
	Sandbox   Sandbox           `yaml:"sandbox" jsonschema:"What the agent can access: protect (the default), strict or off, or a mapping with the mode and its exceptions."`

	Limits Limits `yaml:"limits" jsonschema:"Limits on each trial."`
	Budget Budget `yaml:"budget" jsonschema:"Limits on the whole run, past which no trial starts."`
	Jobs   int    `yaml:"jobs" jsonschema:"Trials at a time; 4 when absent."`
	Claim  string `yaml:"claim" jsonschema:"Where the agent's claim is read: exit_code (the default, or the status of an HTTP agent), events, or an expression over reply that is true for done."`
	Rerun  string `yaml:"rerun" jsonschema:"When an infrastructure error is rerun: auto (where the evidence shows that it repeats no effect), rejected (also after 429 or 503, for a service that sends them only before any work), safe (always) or never."`
	Idle   *bool  `yaml:"idle" jsonschema:"false leaves out the run of an agent that does nothing."`
	Traces Traces `yaml:"traces" jsonschema:"How the agent's OpenTelemetry spans are captured."`

	Grading     `yaml:",inline"`
	Judging     `yaml:",inline"`
	gate.Policy `yaml:",inline"`

	// Path is the suite's file and Dir its directory, both absolute.
	Path, Dir string `yaml:"-"`
	// Order contains the names of the variants in file order.
	Order []string `yaml:"-"`

	file *config.File
}

// Values of [Suite.Claim] and [Suite.Rerun].
const (
	ClaimExitCode = "exit_code"
	ClaimEvents   = "events"

	RerunAuto     = "auto"
	RerunSafe     = "safe"
	RerunRejected = "rejected"
	RerunNever    = "never"
)

// Variant is one version of the agent. It has either a command or a URL.
type Variant struct {
	Command config.Command    `yaml:"command" jsonschema:"The program and its arguments. ./ is the suite's directory, and an argument may contain {{ expressions }}."`
	Env     map[string]string `yaml:"env" jsonschema:"Added to the command's environment. Values may contain ${VARIABLES}."`

	URL     string            `yaml:"url" jsonschema:"Where the task is sent. May contain ${VARIABLES} and {{ expressions }}."`
	Method  string            `yaml:"method" jsonschema:"POST (the default), PUT or PATCH."`
	Headers map[string]string `yaml:"headers" jsonschema:"Values may contain ${VARIABLES} and {{ expressions }}."`
	Body    json.RawMessage   `yaml:"body" jsonschema:"The JSON to send in place of the usual request. Its text may contain ${VARIABLES} and {{ expressions }}."`

	Reply  string `yaml:"reply" jsonschema:"The path to the reply in a JSON answer, such as choices[0].message.content."`
	Events string `yaml:"events" jsonschema:"The path to a list of events in a JSON answer."`
	Cost   string `yaml:"cost" jsonschema:"The path to the cost in US dollars in a JSON answer."`

	Claim   string `yaml:"claim" jsonschema:"Replaces the suite's claim for this variant."`
	Version string `yaml:"version" jsonschema:"The agent's version, which may contain ${VARIABLES}; a hash of its settings and scripts when absent."`
}

// Limits bound one trial.
type Limits struct {
	Time    config.Duration `yaml:"time" jsonschema:"The agent's time; 10m when absent."`
	Steps   int             `yaml:"steps" jsonschema:"The agent's tool calls; no limit when absent."`
	Setup   config.Duration `yaml:"setup" jsonschema:"The time of each setup and teardown command; 10m when absent."`
	WhenHit string          `yaml:"when_hit" jsonschema:"fail (the default), or grade to let the checks decide a trial that hit a limit."`
}

// Values of [Limits.WhenHit].
const (
	HitFails  = "fail"
	HitGraded = "grade"
)

// Budget bounds a run. Zero is no bound.
type Budget struct {
	USD  float64         `yaml:"usd" jsonschema:"US dollars spent by agents, judges and simulated users, resumed runs included."`
	Time config.Duration `yaml:"time" jsonschema:"Wall time of one run command."`
}

// Traces specifies how spans are captured.
type Traces struct {
	Capture *bool  `yaml:"capture" jsonschema:"false leaves the agent's own OpenTelemetry settings as they are."`
	Listen  string `yaml:"listen" jsonschema:"A fixed address for the OTLP endpoint, such as 127.0.0.1:4318, for an HTTP agent that is already running."`
}

// Commands is a list of commands.
type Commands []config.Command

// UnmarshalYAML also accepts a single command.
func (c *Commands) UnmarshalYAML(n *yaml.Node) error {
	if n.Kind == yaml.SequenceNode && (len(n.Content) == 0 || n.Content[0].Kind != yaml.ScalarNode) {
		return config.DecodeNode(n, (*[]config.Command)(c))
	}
	*c = Commands{nil}
	return config.DecodeNode(n, &(*c)[0])
}

// Resolve resolves each command as [config.Command.Resolve] does.
func (c Commands) Resolve(dir string) (Commands, error) {
	resolved := make(Commands, len(c))
	for i, command := range c {
		var err error
		resolved[i], err = command.Resolve(dir)
		if err != nil && len(c) > 1 {
			return nil, problem.PrependPath(err, i)
		} else if err != nil {
			return nil, err
		}
	}
	return resolved, nil
}

// LocateError adds the source position in the suite's file to an error that has a key path.
func (s *Suite) LocateError(err error) error { return s.file.LocateError(err) }

// CountPlannedTrials returns the number of trials of each variant.
func (s *Suite) CountPlannedTrials() int { return len(s.Tasks.List) * s.Trials }
