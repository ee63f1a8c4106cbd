// Package harbor imports the job and trial results of Harbor.
package harbor

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/importer/atif"
	"github.com/evigate/evigate/internal/importer/format"
	"github.com/evigate/evigate/internal/importer/source"
	"github.com/evigate/evigate/internal/jsonscan"
	"github.com/evigate/evigate/internal/parallel"
	"github.com/evigate/evigate/internal/problem"
)

// Format is the input format of this package.
type Format struct{}

// Name implements [format.Format].
func (Format) Name() string { return "Harbor" }

// Detect matches a job's or trial's result.json.
func (Format) Detect(s *source.File) bool {
	return isJobResult(s) || s.Signature.IsObjectWith("task_name", "trial_name")
}

// OwnsSibling matches the configuration, trial directories and trial artifacts.
func (Format) OwnsSibling(s *source.File, sibling string) bool {
	if sibling == "config.json" || sibling == "lock.json" {
		return true
	}
	if isJobResult(s) {
		return isTrialDirectory(s, sibling)
	}
	return slices.Contains([]string{"agent", "verifier", "artifacts", "steps"}, sibling)
}

func isJobResult(s *source.File) bool { return s.Signature.IsObjectWith("n_total_trials", "stats") }

func isTrialDirectory(job *source.File, name string) bool {
	return job.FindSibling(name, "result.json") != nil || job.FindSibling(name, "config.json") != nil
}

type jobResult struct {
	ID      string `json:"id"`
	Planned int    `json:"n_total_trials"`
	Stats   struct {
		Evals jsonscan.Object[struct {
			Metrics []jsonscan.Object[jsontext.Value] `json:"metrics"`
		}] `json:"evals"`
	} `json:"stats"`
	Inline []*trialResult `json:"trial_results"`

	file   *source.File
	trials []*trialResult
}

type timeRange struct {
	Started  string `json:"started_at"`
	Finished string `json:"finished_at"`
}

// agentExecution is the agent's usage and timing in a trial or in one of its steps.
type agentExecution struct {
	Step   string `json:"step_name"`
	Result *struct {
		Input  *int     `json:"n_input_tokens"`
		Cached int      `json:"n_cache_tokens"`
		Output *int     `json:"n_output_tokens"`
		Cost   *float64 `json:"cost_usd"`
	} `json:"agent_result"`
	Execution timeRange `json:"agent_execution"`
}

type trialResult struct {
	agentExecution
	ID       string        `json:"id"`
	Task     jsonscan.Text `json:"task_name"`
	Name     string        `json:"trial_name"`
	Dataset  string        `json:"source"`
	Checksum string        `json:"task_checksum"`
	Started  string        `json:"started_at"`
	Config   struct {
		JobID string `json:"job_id"`
		Agent struct {
			Kwargs jsontext.Value `json:"kwargs"`
			Env    jsontext.Value `json:"env"`
		} `json:"agent"`
	} `json:"config"`
	Agent struct {
		Name  string `json:"name"`
		Model struct {
			Name string `json:"name"`
		} `json:"model_info"`
	} `json:"agent_info"`
	Verifier struct {
		Rewards jsonscan.Object[*float64] `json:"rewards"`
	} `json:"verifier_result"`
	Exception *struct {
		Type    string `json:"exception_type"`
		Message string `json:"exception_message"`
	} `json:"exception_info"`
	Steps []agentExecution `json:"step_results"`

	file *source.File
}

func (Format) Read(session *format.Session, files []*source.File) error {
	var jobs []*jobResult
	jobsByID := map[string]*jobResult{} // for trials whose job is not in the input
	for _, s := range files {
		if isJobResult(s) {
			job, err := loadJob(s)
			if err != nil {
				return err
			}
			jobs = append(jobs, job)
			continue
		}
		t := &trialResult{file: s}
		if err := s.DecodeJSON(t); err != nil {
			return err
		}
		id := cmp.Or(t.Config.JobID, format.HashStrings(source.ResolvePath(filepath.Join(s.Name, "..", ".."))))
		if jobsByID[id] == nil {
			jobsByID[id] = &jobResult{ID: id, file: s}
			jobs = append(jobs, jobsByID[id])
		}
		jobsByID[id].trials = append(jobsByID[id].trials, t)
	}
	// The most complete copy of a job is read first, so it determines the planned count.
	slices.SortStableFunc(jobs, func(a, b *jobResult) int { return cmp.Or(b.Planned-a.Planned, len(b.trials)-len(a.trials)) })
	tasks := newTaskNamer(jobs)
	for _, job := range jobs {
		if err := job.emitRecords(session, tasks); err != nil {
			return err
		}
	}
	return nil
}

func loadJob(s *source.File) (*jobResult, error) {
	job := &jobResult{file: s}
	if err := s.DecodeJSON(job); err != nil {
		return nil, err
	}
	job.ID = cmp.Or(job.ID, format.HashStrings(source.ResolvePath(s.Name)))
	entries, err := os.ReadDir(filepath.Dir(s.Name))
	if err != nil {
		return nil, source.WrapPathError(err, filepath.Dir(s.Name))
	}
	err = parallel.Map(parallel.FromSlice(entries), func(e os.DirEntry) (t *trialResult, err error) {
		t = new(trialResult)
		if !strings.HasPrefix(e.Name(), ".") {
			t.file, err = s.DecodeSibling(t, e.Name(), "result.json")
		}
		return t, err
	}, func(t *trialResult) error {
		if t.file != nil {
			job.trials = append(job.trials, t)
		}
		return nil
	})
	if len(job.trials) == 0 {
		for _, t := range slices.DeleteFunc(job.Inline, func(t *trialResult) bool { return t == nil }) {
			t.file, job.trials = s, append(job.trials, t)
		}
	}
	return job, err
}

// newTaskNamer returns a function that names a trial's task. The name omits the dataset, so that it pairs with a run on
// a local copy, unless it is numeric or denotes different tasks in two datasets.
func newTaskNamer(jobs []*jobResult) func(*trialResult) string {
	datasets, contents := format.ConfigSets{}, format.ConfigSets{}
	for _, job := range jobs {
		for _, t := range job.trials {
			datasets.AddConfig(string(t.Task), t.Dataset)
			contents.AddConfig(string(t.Task), cmp.Or(t.Checksum, t.Dataset))
		}
	}
	return func(t *trialResult) string {
		name := string(t.Task)
		if strings.Trim(name, "0123456789") == "" || len(datasets[name]) > 1 && len(contents[name]) > 1 {
			return format.QualifyName(t.Dataset, name)
		}
		return name
	}
}

func (t *trialResult) getAgent() (name, config string) {
	return format.JoinAgentName(t.Agent.Name, t.Agent.Model.Name), jsonscan.Canonicalize(t.Config.Agent.Kwargs)
}

func (job *jobResult) emitRecords(session *format.Session, taskOf func(*trialResult) string) error {
	if len(job.trials) == 0 {
		return session.ReportEmptyLog(job.file.Name, job.ID, job.file.GetDirectoryName(0), job.Planned, "keep the trial directories next to the job's result.json")
	}
	slices.SortStableFunc(job.trials, func(a, b *trialResult) int {
		return format.ParseTime(a.Started).Compare(format.ParseTime(b.Started))
	})
	agents, uncached, variants := format.ConfigSets{}, map[string]bool{}, 0
	var rewards []string
	for _, t := range job.trials {
		agents.AddConfig(t.getAgent())
		if u, _, _ := t.computeTotals(); u.Cached > format.Deref(u.Input) {
			uncached[t.Agent.Name] = true
		}
		for _, reward := range t.Verifier.Rewards {
			if !slices.Contains(rewards, reward.Name) {
				rewards = append(rewards, reward.Name)
			}
		}
	}
	for _, list := range agents {
		variants += len(list)
	}
	primaryScorer, err := job.selectReward(session, rewards)
	if err != nil {
		return err
	}
	if len(uncached) > 0 {
		session.Warnf(job.file.Name, "the agent excludes cached tokens from its input count; evigate adds them")
	}
	var sum format.VerdictCounts
	var missing []string
	dropOldSecrets := session.LimitSecrets(32)
	type result struct {
		trial  *trialResult
		record *evidence.Record
		walk   *atif.Execution
	}
	err = parallel.Map(parallel.FromSlice(job.trials), func(t *trialResult) (result, error) {
		w := atif.NewExecution(session)
		r, err := t.buildRecord(w, primaryScorer, uncached[t.Agent.Name])
		return result{t, r, w}, err
	}, func(res result) error {
		t, r := res.trial, res.record
		dropOldSecrets()
		session.RegisterSecrets(t.Config.Agent.Kwargs, t.Config.Agent.Env)
		name, config := t.getAgent()
		r.Run, r.Variant, r.Task = job.ID, cmp.Or(name, job.file.GetDirectoryName(0))+agents.GetSuffix(name, config), taskOf(t)
		r.Planned = (job.Planned + variants - 1) / variants
		sum.AddRecord(r)
		maps.Copy(session.ConsumedPaths, res.walk.VisitedPaths)
		missing = append(missing, res.walk.MissingFiles...)
		if session.IsDuplicateTrial(job.file, format.QualifyName(job.ID, t.ID+t.Name), r) {
			return nil
		}
		return session.EmitRecord(r, t.file, 0)
	})
	if missing != nil {
		atif.WarnMissingFiles(session, job.file, missing)
	}
	if err == nil {
		sum.WarnDifferences(session, job.file, "Harbor", job.getRecordedMean())
	}
	return err
}

func (job *jobResult) selectReward(session *format.Session, rewards []string) (string, error) {
	switch expected := session.Scorer; {
	case len(rewards) == 0:
		return "reward", nil
	case expected != "" && !slices.Contains(rewards, expected):
		return "", problem.AddLocation(format.NewUnknownScorerError(expected, rewards), job.file.Name, 0)
	case expected != "":
		return expected, nil
	case slices.Contains(rewards, "reward"):
		return "reward", nil
	case len(rewards) > 1:
		session.WarnDefaultScorer(job.file, rewards[0], rewards)
	}
	return rewards[0], nil
}

// getRecordedMean returns the success rate in the job's summary, or nil unless there is exactly one.
func (job *jobResult) getRecordedMean() (mean *float64) {
	if evals := job.Stats.Evals; len(evals) == 1 && len(evals[0].Value.Metrics) > 0 {
		for _, m := range evals[0].Value.Metrics[0] {
			if m.Name == "mean" && jsonscan.Unmarshal(m.Value, &mean) != nil {
				return nil
			}
		}
	}
	return mean
}

func (t *trialResult) listExecutions() []agentExecution {
	if t.Result == nil && len(t.Steps) > 0 {
		return t.Steps
	}
	return []agentExecution{t.agentExecution}
}

func (t *trialResult) computeTotals() (u evidence.Usage, cost, ms *float64) {
	u = evidence.Usage{Model: t.Agent.Model.Name, Summed: true}
	unpriced := false
	for _, w := range t.listExecutions() {
		ms = format.AddOptional(ms, format.ComputeDurationMS(w.Execution.Started, w.Execution.Finished))
		if r := w.Result; r != nil {
			u.Input, u.Cached, u.Output, cost = format.AddOptional(u.Input, r.Input), u.Cached+r.Cached, format.AddOptional(u.Output, r.Output), format.AddOptional(cost, r.Cost)
			unpriced = unpriced || format.Deref(r.Cost) == 0 && format.Deref(r.Input)+format.Deref(r.Output) > 0
		}
	}
	if unpriced { // a partial sum would understate the cost
		cost = nil
	}
	return u, cost, ms
}

func (t *trialResult) buildRecord(w *atif.Execution, primaryScorer string, uncached bool) (*evidence.Record, error) {
	r := &evidence.Record{StartedAt: format.FilterZonedTime(t.Started)}
	if t.Dataset != "" {
		r.Tags = map[string]string{"dataset": t.Dataset}
	}
	directories := []string{""}
	var absent []string
	for _, step := range t.Steps {
		directories = append(directories, filepath.Join("steps", filepath.Base(step.Step)))
	}
	for _, directory := range directories {
		if s := t.file.FindSibling(directory, "agent", "trajectory.json"); s != nil {
			if err := w.AddFile(s, false); err != nil {
				return nil, err
			}
			w.Conversation.CopyToRecord(r)
		} else if directory != "" {
			absent = append(absent, filepath.Join(directory, "agent", "trajectory.json"))
		}
	}
	if len(absent) < len(t.Steps) { // an agent that writes trajectories writes one per step
		w.MissingFiles = append(w.MissingFiles, absent...)
	}
	u, cost, ms := t.computeTotals()
	if uncached && u.Input != nil {
		u.Input = format.AddOptional(u.Input, &u.Cached)
	}
	if w.MissingFiles != nil {
		// Rules and budgets must not be evaluated on partial calls or costs.
		r.ToolCalls, r.Steps, w.Usage, w.Cost = nil, nil, nil, nil
	}
	r.Usage = []evidence.Usage{u}
	if !format.HasTokens(r.Usage) {
		r.Usage = w.Usage
	}
	r.DurationMS, r.Cost = ms, format.NewEstimatedCost(cmp.Or(cost, w.GetTotalCost()), format.HasTokens(r.Usage))
	t.setOutcome(r, primaryScorer)
	return r, nil
}

// setOutcome retains the verifier's verdict even if the agent timed out or crashed.
func (t *trialResult) setOutcome(r *evidence.Record, primaryScorer string) {
	var score *float64
	for _, reward := range t.Verifier.Rewards {
		if reward.Name == primaryScorer {
			score = reward.Value
		}
	}
	format.SetScore(r, primaryScorer, score)
	if len(t.Verifier.Rewards) > 1 {
		for _, reward := range t.Verifier.Rewards {
			format.AddScoreCheck(r, reward.Name, reward.Value, reward.Name == primaryScorer)
		}
	}
	if t.Exception == nil {
		return
	}
	kind := t.Exception.Type
	r.Error = format.TruncateReason(problem.FormatReason(kind, t.Exception.Message))
	if r.Outcome.State != evidence.Verified {
		r.Outcome.Reason = r.Error
	}
	switch {
	case kind == "AgentTimeoutError" || strings.Contains(kind, "LengthExceeded") || strings.Contains(kind, "ContextWindow"):
		r.Status = evidence.Limit
	case score == nil && !strings.Contains(kind, "Verifier") && !strings.Contains(kind, "Reward"):
		r.Status, r.Outcome = evidence.InfraError, nil
	}
}
