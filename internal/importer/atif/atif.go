// Package atif imports trajectories in the Agent Trajectory Interchange Format.
package atif

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/importer/format"
	"github.com/evigate/evigate/internal/importer/source"
	"github.com/evigate/evigate/internal/jsonscan"
	"github.com/evigate/evigate/internal/textfmt"
)

// Format is the input format of this package.
type Format struct{}

// Name implements [format.Format].
func (Format) Name() string { return "ATIF trajectories" }

// Detect matches a trajectory file.
func (Format) Detect(s *source.File) bool {
	return s.Signature.IsObjectWith("schema_version", "agent", "steps")
}

type trajectory struct {
	Agent struct {
		Name  string `json:"name"`
		Model string `json:"model_name"`
	} `json:"agent"`
	Steps []trajectoryStep `json:"steps"`
	Final struct {
		Prompt *int `json:"total_prompt_tokens"`
	} `json:"final_metrics"`
	Continued string       `json:"continued_trajectory_ref"`
	Embedded  []trajectory `json:"subagent_trajectories"`
}

type trajectoryStep struct {
	Timestamp string         `json:"timestamp"`
	Source    string         `json:"source"`
	Model     string         `json:"model_name"`
	Message   format.Content `json:"message"`
	Copied    bool           `json:"is_copied_context"`
	LLMCalls  int            `json:"llm_call_count"`
	ToolCalls []struct {
		ID        jsonscan.Text  `json:"tool_call_id"`
		Name      string         `json:"function_name"`
		Arguments jsontext.Value `json:"arguments"`
	} `json:"tool_calls"`
	Observation struct {
		Results []struct {
			CallID    jsonscan.Text  `json:"source_call_id"`
			Content   format.Content `json:"content"`
			Subagents []struct {
				Path string `json:"trajectory_path"`
			} `json:"subagent_trajectory_ref"`
		} `json:"results"`
	} `json:"observation"`
	Metrics struct {
		Prompt     *int     `json:"prompt_tokens"`
		Completion *int     `json:"completion_tokens"`
		Cached     int      `json:"cached_tokens"`
		Cost       *float64 `json:"cost_usd"`
	} `json:"metrics"`
}

// Execution accumulates a trajectory with its sub-agents and continuations.
type Execution struct {
	Conversation *format.Conversation
	Usage        []evidence.Usage
	Cost         *float64
	root         *trajectory
	// hasUnpricedStep is true if a step used tokens but has no cost, which makes the total unknown.
	hasUnpricedStep bool
	// resolveReference returns the file that a trajectory refers to, or nil.
	resolveReference func(from *source.File, ref string) *source.File
	VisitedPaths     map[string]bool // by resolved path
	MissingFiles     []string        // references that could not be resolved
}

// NewExecution returns an empty Execution.
func NewExecution(session *format.Session) *Execution {
	return &Execution{Conversation: session.NewConversation(), resolveReference: resolveLocalReference, VisitedPaths: map[string]bool{}}
}

// resolveLocalReference resolves ref, restricted to the directory of from.
func resolveLocalReference(from *source.File, ref string) *source.File {
	if !filepath.IsLocal(ref) {
		ref = filepath.Base(ref) // a path inside the agent's container
	}
	return from.FindSibling(ref)
}

// AddFile adds the trajectory in s. If subagent is true, its messages do not set the reply.
func (e *Execution) AddFile(s *source.File, subagent bool) error {
	e.VisitedPaths[source.ResolvePath(s.Name)] = true
	t := new(trajectory)
	if err := s.DecodeJSON(t); err != nil {
		return err
	}
	e.root = cmp.Or(e.root, t)
	return e.addTrajectory(s, t, subagent)
}

func (e *Execution) followReference(from *source.File, ref string, subagent bool) error {
	if ref == "" {
		return nil
	}
	s := e.resolveReference(from, ref)
	if s == nil {
		e.MissingFiles = append(e.MissingFiles, ref)
		return nil
	}
	if e.VisitedPaths[source.ResolvePath(s.Name)] {
		return nil
	}
	return e.AddFile(s, subagent)
}

func (e *Execution) addTrajectory(s *source.File, t *trajectory, subagent bool) error {
	// Some agents exclude cached tokens from prompt_tokens, contrary to the specification.
	uncached := slices.ContainsFunc(t.Steps, func(step trajectoryStep) bool { return step.Metrics.Cached > format.Deref(step.Metrics.Prompt) })
	for i := range t.Steps {
		step := &t.Steps[i]
		if step.Copied && t != e.root { // already counted in the file that it was copied from
			continue
		}
		first, reply := len(e.Conversation.Calls), e.Conversation.Reply
		step.addToConversation(e.Conversation)
		if subagent {
			e.Conversation.Reply = reply
			for j := first; j < len(e.Conversation.Calls); j++ {
				e.Conversation.Calls[j].Agent = t.Agent.Name
			}
		}
		if step.Copied {
			continue
		}
		e.addUsage(step, t.Agent.Model, uncached)
		for _, result := range step.Observation.Results {
			for _, ref := range result.Subagents {
				if len(t.Embedded) > 0 && e.resolveReference(s, ref.Path) == nil {
					continue
				}
				if err := e.followReference(s, ref.Path, true); err != nil {
					return err
				}
			}
		}
	}
	for i := range t.Embedded {
		if err := e.addTrajectory(s, &t.Embedded[i], true); err != nil {
			return err
		}
	}
	return e.followReference(s, t.Continued, subagent)
}

func (e *Execution) addUsage(step *trajectoryStep, model string, uncached bool) {
	m := step.Metrics
	e.Cost = format.AddOptional(e.Cost, m.Cost)
	if m.Prompt == nil && m.Completion == nil {
		return
	}
	u := evidence.Usage{Model: cmp.Or(step.Model, model), Input: m.Prompt, Cached: m.Cached, Output: m.Completion}
	if uncached {
		u.Input = format.AddOptional(u.Input, &u.Cached)
	}
	if step.LLMCalls > 1 {
		u.Summed, u.Calls = true, step.LLMCalls
	}
	e.Usage = append(e.Usage, u)
	e.hasUnpricedStep = e.hasUnpricedStep || format.Deref(m.Cost) == 0 && format.HasTokens([]evidence.Usage{u})
}

// GetTotalCost returns the cost of all steps, or nil if it is unknown.
func (e *Execution) GetTotalCost() *float64 {
	if e.hasUnpricedStep {
		return nil
	}
	return e.Cost
}

// addToConversation leaves each call's result unset, since ATIF does not record whether a tool failed.
func (step *trajectoryStep) addToConversation(c *format.Conversation) {
	role := step.Source
	if role == "agent" {
		role = "assistant"
	}
	c.AddMessage(role, string(step.Message))
	for _, call := range step.ToolCalls {
		c.AddCall(string(call.ID), call.Name, format.NormalizeArguments(call.Arguments))
	}
	for i, result := range step.Observation.Results {
		id := result.CallID
		if id == "" && len(step.ToolCalls) == len(step.Observation.Results) {
			id = step.ToolCalls[i].ID
		}
		c.AddResult(string(id), string(result.Content), "")
	}
}

// Read emits one unscored trial for each execution that is not part of a Harbor trial.
func (Format) Read(session *format.Session, files []*source.File) error {
	byName := map[string]*source.File{}
	for _, s := range files {
		byName[filepath.Clean(s.Name)] = s
	}
	// When executions share a directory, the file names of each have a common prefix.
	find := func(from *source.File, ref string) *source.File {
		prefix, _, _ := strings.Cut(filepath.Base(from.Name), "trajectory.")
		if s := byName[filepath.Join(filepath.Dir(from.Name), prefix+ref)]; s != nil {
			return s
		}
		return resolveLocalReference(from, ref)
	}
	readExecution := func(s *source.File) (*Execution, error) {
		e := NewExecution(session)
		e.resolveReference = find
		return e, e.AddFile(s, false)
	}
	parts := map[string]bool{}
	for _, s := range files {
		if len(files) == 1 || parts[source.ResolvePath(s.Name)] {
			continue
		}
		e, err := readExecution(s)
		if err != nil {
			return err
		}
		for path := range e.VisitedPaths {
			parts[path] = parts[path] || path != source.ResolvePath(s.Name)
		}
	}
	return format.ReadEach(session, files, func(session *format.Session, s *source.File) error {
		if parts[source.ResolvePath(s.Name)] || session.ConsumedPaths[source.ResolvePath(s.Name)] {
			return nil
		}
		e, err := readExecution(s)
		if err != nil {
			return err
		}
		return e.emitRecord(session, s)
	})
}

func (e *Execution) emitRecord(session *format.Session, s *source.File) error {
	t := e.root
	run, err := s.ComputeDigest()
	if err != nil || session.IsDuplicateRun(s, run) {
		return err
	}
	r := &evidence.Record{
		Run: run, Variant: format.JoinAgentName(t.Agent.Name, t.Agent.Model), Task: strings.TrimSuffix(s.GetBaseName(), ".trajectory"),
		Outcome: &evidence.Outcome{State: evidence.Unavailable, Reason: "a trajectory holds no verdict"},
		Usage:   e.Usage, Cost: format.NewEstimatedCost(e.GetTotalCost(), format.HasTokens(e.Usage)),
	}
	if r.Task == "trajectory" && s.GetDirectoryName(0) == "agent" { // TASK__SUFFIX/agent/trajectory.json
		r.Task, _, _ = strings.Cut(s.GetDirectoryName(1), "__")
	}
	if n := len(t.Steps); n > 0 {
		r.StartedAt, r.DurationMS = format.FilterZonedTime(t.Steps[0].Timestamp), format.ComputeDurationMS(t.Steps[0].Timestamp, t.Steps[n-1].Timestamp)
	}
	e.Conversation.CopyToRecord(r)
	prompt := 0
	for _, u := range e.Usage {
		prompt += format.Deref(u.Input)
	}
	switch recorded := t.Final.Prompt; {
	case len(e.MissingFiles) > 0:
		WarnMissingFiles(session, s, e.MissingFiles)
	case recorded != nil && *recorded > prompt:
		session.Warnf(s.Name, "final_metrics reports %d input tokens, but the steps sum to %d: the rest were used outside this file's steps", *recorded, prompt)
	case recorded != nil && *recorded < prompt && t.Continued == "":
		session.Warnf(s.Name, "final_metrics reports %d input tokens, but there are %d with cached tokens and sub-agents", *recorded, prompt)
	}
	return session.EmitRecord(r, s, 0)
}

// WarnMissingFiles warns that s refers to the trajectory files in missing, which do not exist.
func WarnMissingFiles(session *format.Session, s *source.File, missing []string) {
	session.Warnf(s.Name, "the trajectory refers to %s that could not be found, such as %s; calls and tokens are incomplete without them", textfmt.Pluralize(len(missing), "file"), format.TruncateReason(missing[0]))
}
