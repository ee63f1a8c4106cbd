// Package tau2bench imports the result files and simulation directories of tau2-bench.
package tau2bench

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/importer/format"
	"github.com/evigate/evigate/internal/importer/source"
	"github.com/evigate/evigate/internal/jsonscan"
	"github.com/evigate/evigate/internal/parallel"
	"github.com/evigate/evigate/internal/recordops"
	"github.com/evigate/evigate/internal/textfmt"
)

// Format is the input format of this package.
type Format struct{}

// Name implements [format.Format].
func (Format) Name() string { return "tau2-bench" }

// Detect matches a results file.
func (Format) Detect(s *source.File) bool {
	return s.Signature.IsObjectWith("info.agent_info") || s.Signature.IsObjectWith("info", "tasks", "simulations")
}

// OwnsSibling matches a submission file and the directories of the directory layout.
func (Format) OwnsSibling(s *source.File, sibling string) bool {
	return strings.HasSuffix(sibling, "submission.json") ||
		s.GetBaseName() == "results" && !s.Signature.HasAll("simulations.task_id") && slices.Contains([]string{"simulations", "artifacts", "tasks"}, sibling)
}

type participant struct {
	Implementation string         `json:"implementation"`
	LLM            string         `json:"llm"`
	LLMArgs        jsontext.Value `json:"llm_args"`
}

type benchmarkRun struct {
	id, timestamp string
	info          struct {
		NumTrials   int         `json:"num_trials"`
		Agent       participant `json:"agent_info"`
		User        participant `json:"user_info"`
		Environment struct {
			Domain string `json:"domain_name"`
		} `json:"environment_info"`
	}
	tasks map[jsonscan.Text]benchmarkTask
}

type benchmarkTask struct {
	ID       jsonscan.Text  `json:"id"`
	Scenario jsontext.Value `json:"user_scenario"`
	Criteria *struct {
		Actions []toolCall `json:"actions"`
	} `json:"evaluation_criteria"`
}

func (Format) Read(session *format.Session, files []*source.File) error {
	runs := make([]benchmarkRun, len(files))
	agents, fileCounts, errored := format.ConfigSets{}, map[string]int{}, map[trialKey][]string{}
	for i, s := range files {
		run := &runs[i]
		if err := s.ScanJSON(jsonscan.Fields{"timestamp": &run.timestamp, "info": &run.info}.ReadUntilFound); err != nil {
			return err
		}
		session.RegisterSecrets(run.info.Agent.LLMArgs, run.info.User.LLMArgs)
		agents.AddConfig(run.getAgent())
		if err := run.assignID(s); err != nil {
			return err
		}
		fileCounts[run.id]++
	}
	for i, s := range files {
		if fileCounts[runs[i].id] > 1 {
			if err := runs[i].collectErrors(s, errored); err != nil {
				return err
			}
		}
	}
	for i, s := range files {
		variant := cmp.Or(runs[i].info.Agent.LLM, s.GetBaseName()) + agents.GetSuffix(runs[i].getAgent())
		if err := runs[i].emitRecords(session, s, variant, errored); err != nil {
			return err
		}
		runs[i].tasks = nil
	}
	return nil
}

type trialKey struct {
	run   string
	task  jsonscan.Text
	trial int
}

// collectErrors adds the IDs of the simulations with an infrastructure error to errored. A resumed run repeats them, so
// they become earlier attempts.
func (run *benchmarkRun) collectErrors(s *source.File, errored map[trialKey][]string) error {
	_, err := readSimulations(s, func(sim *simulation) simulationTrial { return run.newTrial(sim, nil) }, func(t simulationTrial, _ *source.File, _ int) error {
		if t.errored && !slices.Contains(errored[t.key], t.id) {
			errored[t.key] = append(errored[t.key], t.id)
		}
		return nil
	})
	return err
}

func (run *benchmarkRun) getAgent() (name, config string) {
	a := run.info.Agent
	return format.QualifyName(run.info.Environment.Domain, a.LLM), a.Implementation + jsonscan.Canonicalize(a.LLMArgs)
}

func (run *benchmarkRun) emitRecords(session *format.Session, s *source.File, variant string, errored map[trialKey][]string) error {
	run.tasks = map[jsonscan.Text]benchmarkTask{}
	err := s.ScanJSON(jsonscan.Fields{"tasks": func(sc *jsonscan.Scanner) error {
		return format.DecodeParallel(sc.ReadElements, func(t *benchmarkTask) benchmarkTask { return *t }, func(t benchmarkTask, _ int) error {
			run.tasks[t.ID] = t
			return nil
		})
	}}.ReadUntilFound)
	if err != nil {
		return err
	}
	planned, trials, unpriced := len(run.tasks)*run.info.NumTrials, 0, 0
	convert := func(sim *simulation) simulationTrial { return run.newTrial(sim, run.buildRecord(session, sim)) }
	indexed, err := readSimulations(s, convert, func(t simulationTrial, at *source.File, line int) error {
		r := t.record
		trials++
		if r.Cost == nil && format.HasTokens(r.Usage) {
			unpriced++
		}
		r.Run, r.Variant, r.Planned = run.id, variant, planned
		r.Attempt = slices.Index(errored[t.key], t.id)
		if !t.errored || r.Attempt < 0 {
			r.Attempt = len(errored[t.key])
		}
		if session.IsDuplicateTrial(s, format.QualifyName(run.id, t.id), r) {
			return nil
		}
		return session.EmitRecord(r, at, line)
	})
	if err == nil && trials == 0 {
		return session.ReportEmptyLog(s.Name, run.id, variant, planned, "neither the file nor a simulations directory next to it contains simulations")
	}
	if unpriced > 0 {
		session.Warnf(s.Name, "%s used tokens at no recorded cost, which is unpriced, not free", textfmt.Pluralize(unpriced, "trial"))
	}
	if err == nil && indexed > planned {
		return session.EmitPlan(s.Name, run.id, variant, indexed)
	}
	return err
}

// readSimulations emits the simulations in s or in its simulations directory, and returns the length of
// simulation_index.
func readSimulations(s *source.File, convert func(*simulation) simulationTrial, emit func(simulationTrial, *source.File, int) error) (int, error) {
	var index []struct{}
	inline := false
	err := s.ScanJSON(jsonscan.Fields{"simulation_index": &index, "simulations": func(sc *jsonscan.Scanner) error {
		return format.DecodeParallel(sc.ReadElements, convert, func(t simulationTrial, line int) error { inline = true; return emit(t, s, line) })
	}}.ReadAll)
	if err == nil && !inline && s.Name != source.StdinName {
		err = readSimulationDirectory(s, convert, emit)
	}
	return len(index), err
}

type simulationTrial struct {
	id      string
	key     trialKey
	errored bool
	record  *evidence.Record
}

func (run *benchmarkRun) newTrial(sim *simulation, r *evidence.Record) simulationTrial {
	return simulationTrial{string(sim.ID), trialKey{run.id, sim.TaskID, format.Deref(sim.Trial)}, sim.Termination == "infrastructure_error", r}
}

// assignID sets run.id, which is equal for a run and its resumption, since both have the same timestamp.
func (run *benchmarkRun) assignID(s *source.File) (err error) {
	name, config := run.getAgent()
	run.id = format.HashStrings(run.timestamp, name, config)
	if run.timestamp == "" {
		run.id, err = s.ComputeDigest()
	}
	return err
}

// readSimulationDirectory reads the directory layout, which has one file per simulation.
func readSimulationDirectory(s *source.File, convert func(*simulation) simulationTrial, emit func(simulationTrial, *source.File, int) error) error {
	dir := filepath.Join(filepath.Dir(s.Name), "simulations")
	entries, err := os.ReadDir(dir)
	if os.IsNotExist(err) {
		return nil
	} else if err != nil {
		return source.WrapPathError(err, dir)
	}
	entries = slices.DeleteFunc(entries, func(e os.DirEntry) bool {
		return strings.HasPrefix(e.Name(), ".") || source.GetExtension(e.Name()) != ".json"
	})
	type result struct {
		trial simulationTrial
		at    *source.File
	}
	return parallel.Map(parallel.FromSlice(entries), func(e os.DirEntry) (result, error) {
		var sim simulation
		at, err := s.DecodeSibling(&sim, "simulations", e.Name())
		if err == nil && at == nil {
			err = source.WrapPathError(os.ErrNotExist, filepath.Join(dir, e.Name()))
		}
		return result{convert(&sim), at}, err
	}, func(r result) error { return emit(r.trial, r.at, 0) })
}

type toolCall struct {
	ID        jsonscan.Text  `json:"id"`
	Name      string         `json:"name"`
	Arguments jsontext.Value `json:"arguments"`
	Requestor string         `json:"requestor"`
	Compare   []string       `json:"compare_args"`
}

type message struct {
	ID        jsonscan.Text  `json:"id"`
	Role      string         `json:"role"`
	Content   format.Content `json:"content"`
	ToolCalls []toolCall     `json:"tool_calls"`
	Requestor string         `json:"requestor"`
	Error     *bool          `json:"error"`
	Usage     *struct {
		Prompt     *int `json:"prompt_tokens"`
		Completion *int `json:"completion_tokens"`
	} `json:"usage"`
	ToolMessages []message `json:"tool_messages"`
}

type simulation struct {
	ID          jsonscan.Text `json:"id"`
	TaskID      jsonscan.Text `json:"task_id"`
	Trial       *int          `json:"trial"`
	StartTime   string        `json:"start_time"`
	Duration    *float64      `json:"duration"`
	Termination string        `json:"termination_reason"`
	AgentCost   *float64      `json:"agent_cost"`
	UserCost    *float64      `json:"user_cost"`
	RewardInfo  struct {
		Reward    *float64                  `json:"reward"`
		Breakdown jsonscan.Object[*float64] `json:"reward_breakdown"`
	} `json:"reward_info"`
	Messages []message `json:"messages"`
	Ticks    []struct {
		Agent   message    `json:"agent_chunk"`
		User    message    `json:"user_chunk"`
		Calls   []toolCall `json:"agent_tool_calls"`
		Results []message  `json:"agent_tool_results"`
	} `json:"ticks"`
}

func (run *benchmarkRun) buildRecord(session *format.Session, sim *simulation) *evidence.Record {
	domain, task := run.info.Environment.Domain, run.tasks[sim.TaskID]
	r := &evidence.Record{
		Task: format.QualifyName(domain, string(sim.TaskID)), Trial: sim.Trial, Input: jsonscan.Compact(task.Scenario),
		StartedAt: format.FilterZonedTime(sim.StartTime), DurationMS: format.ToMilliseconds(sim.Duration),
	}
	if domain != "" {
		r.Tags = map[string]string{"domain": domain}
	}
	if task.Criteria != nil && task.Criteria.Actions != nil {
		r.ExpectedCalls = []evidence.ExpectedCall{}
		solo := strings.Contains(run.info.Agent.Implementation, "solo") // a solo agent also has the user's tools
		for _, a := range task.Criteria.Actions {
			if a.Requestor != "user" || solo {
				r.ExpectedCalls = append(r.ExpectedCalls, evidence.ExpectedCall{Name: a.Name, Args: jsonscan.Compact(a.Arguments), Compare: a.Compare})
			}
		}
	}
	userHasTokens := sim.setConversation(session, r, run.info.Agent.LLM)
	r.Cost, r.UserCost = format.NewEstimatedCost(sim.AgentCost, r.Usage == nil || format.HasTokens(r.Usage)), format.NewEstimatedCost(sim.UserCost, userHasTokens)
	sim.setOutcome(r)
	return r
}

func (sim *simulation) setOutcome(r *evidence.Record) {
	switch sim.Termination {
	case "user_stop", "agent_stop", "":
	case "infrastructure_error":
		r.Status, r.Error = evidence.InfraError, sim.Termination
		return
	case "max_steps", "timeout", "too_many_errors", "context_window_exceeded":
		r.Status, r.Error = evidence.Limit, sim.Termination
	default:
		r.Error = format.TruncateReason(sim.Termination)
	}
	format.SetScore(r, "tau2-bench", sim.RewardInfo.Reward)
	var failed []string
	for _, part := range sim.RewardInfo.Breakdown {
		state := evidence.Unavailable
		if part.Value != nil {
			state = recordops.ClassifyScore(*part.Value)
		}
		format.AddCheck(r, part.Name, state, "")
		if state == evidence.Failed {
			failed = append(failed, part.Name)
		}
	}
	switch {
	case r.Outcome.State != evidence.Failed:
	case r.Error != "":
		r.Outcome.Reason = "ended by " + r.Error
	case len(failed) > 0:
		r.Outcome.Reason = strings.Join(failed, " and ") + " did not match"
	}
}

// setConversation sets the agent's calls, reply and tokens in r, and reports whether the simulated user has token usage.
func (sim *simulation) setConversation(session *format.Session, r *evidence.Record, model string) (userHasTokens bool) {
	messages, callsRecorded := sim.Messages, len(sim.Messages) > 0
	if !callsRecorded {
		messages, callsRecorded = sim.convertTicks()
	}
	c := session.NewConversation()
	var add func(m *message)
	add = func(m *message) {
		switch {
		case m.Role == "assistant":
			c.AddMessage(m.Role, string(m.Content))
			for _, call := range m.ToolCalls {
				c.AddCall(string(call.ID), call.Name, format.NormalizeArguments(call.Arguments))
			}
			if m.Usage != nil {
				r.Usage = append(r.Usage, evidence.Usage{Model: model, Input: m.Usage.Prompt, Output: m.Usage.Completion})
			}
		case m.Role != "tool":
			c.AddMessage(m.Role, string(m.Content))
			userHasTokens = userHasTokens || m.Usage != nil
		case m.ToolMessages != nil:
			for i := range m.ToolMessages {
				add(&m.ToolMessages[i])
			}
		case m.Requestor != "user":
			c.AddResult(string(m.ID), string(m.Content), format.ToCallResult(format.Deref(m.Error)))
		}
	}
	for i := range messages {
		add(&messages[i])
	}
	c.CopyToRecord(r)
	if !callsRecorded {
		r.ToolCalls, r.Steps = nil, nil
	}
	return userHasTokens
}

// convertTicks joins the chunks of a voice simulation into messages, and reports whether tool calls were recorded.
func (sim *simulation) convertTicks() (messages []message, callsRecorded bool) {
	var speech strings.Builder
	speaker := ""
	endTurn := func() {
		if speech.Len() > 0 {
			messages = append(messages, message{Role: speaker, Content: format.Content(speech.String())})
		}
		speech.Reset()
	}
	speak := func(role string, text format.Content) {
		if text != "" && role != speaker {
			endTurn()
			speaker = role
		}
		speech.WriteString(string(text))
	}
	for _, t := range sim.Ticks {
		speak("user", t.User.Content)
		speak("assistant", t.Agent.Content)
		calls := t.Calls
		if len(calls) == 0 && t.Agent.ToolCalls != nil {
			calls = t.Agent.ToolCalls
		}
		callsRecorded = callsRecorded || calls != nil
		if len(calls) > 0 || t.Agent.Usage != nil {
			endTurn()
			messages = append(messages, message{Role: "assistant", ToolCalls: calls, Usage: t.Agent.Usage})
		}
		messages = append(messages, t.Results...)
	}
	endTurn()
	return messages, callsRecorded
}
