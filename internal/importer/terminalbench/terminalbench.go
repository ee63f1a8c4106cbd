// Package terminalbench imports the run and trial results of Terminal-Bench.
package terminalbench

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/importer/format"
	"github.com/evigate/evigate/internal/importer/source"
	"github.com/evigate/evigate/internal/jsonscan"
)

// Format is the input format of this package.
type Format struct{}

// Name implements [format.Format].
func (Format) Name() string { return "Terminal-Bench" }

// Detect matches a run's or trial's results.json.
func (Format) Detect(s *source.File) bool {
	return s.Signature.IsObjectWith("results.is_resolved") || s.Signature.IsObjectWith("results", "n_resolved") || isTrialResult(s)
}

func (Format) Read(session *format.Session, files []*source.File) error {
	// Read run files first, since they also contain the trials of the per-trial files.
	runs := slices.DeleteFunc(slices.Clone(files), isTrialResult)
	files = append(runs, slices.DeleteFunc(files, func(s *source.File) bool { return !isTrialResult(s) })...)
	agents := map[string]*format.VerdictCounts{}
	for _, s := range files {
		if err := readFile(session, s, agents); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(agents)) {
		agents[name].WarnUnscored(session, name, "Terminal-Bench")
	}
	return nil
}

// isTrialResult reports whether s is RUN/TASK/TRIAL/results.json, which contains one trial.
func isTrialResult(s *source.File) bool {
	return s.Signature.IsObjectWith("trial_name", "is_resolved")
}

// OwnsSibling matches run metadata, task directories and trial logs.
func (Format) OwnsSibling(s *source.File, sibling string) bool {
	if isTrialResult(s) {
		return slices.Contains([]string{"agent-logs", "panes", "sessions"}, sibling)
	}
	if sibling == "run_metadata.json" || sibling == "tb.lock" {
		return true
	}
	trials, _ := os.ReadDir(filepath.Join(filepath.Dir(s.Name), sibling)) // empty if sibling is a file
	return s.GetBaseName() == "results" && slices.ContainsFunc(trials, func(e os.DirEntry) bool {
		return strings.HasPrefix(e.Name(), sibling+".") && strings.Contains(e.Name(), "-of-")
	})
}

type runMetadata struct {
	UUID        string          `json:"uuid"`
	Agent       string          `json:"agent_name"`
	Model       string          `json:"model_name"`
	TaskIDs     []jsonscan.Text `json:"task_ids"`
	DatasetSize int             `json:"dataset_size"`
	Attempts    int             `json:"n_attempts"`
	AgentKwargs jsontext.Value  `json:"agent_kwargs"`
}

type trialResult struct {
	ID           string                         `json:"id"`
	UUID         string                         `json:"uuid"`
	TrialName    string                         `json:"trial_name"`
	TaskID       jsonscan.Text                  `json:"task_id"`
	Instruction  jsontext.Value                 `json:"instruction"`
	Resolved     *bool                          `json:"is_resolved"`
	FailureMode  string                         `json:"failure_mode"`
	Tests        jsonscan.Object[jsonscan.Text] `json:"parser_results"`
	InputTokens  *int                           `json:"total_input_tokens"`
	OutputTokens *int                           `json:"total_output_tokens"`
	Started      string                         `json:"trial_started_at"`
	AgentStarted string                         `json:"agent_started_at"`
	AgentEnded   string                         `json:"agent_ended_at"`
}

func readFile(session *format.Session, s *source.File, agents map[string]*format.VerdictCounts) error {
	var meta runMetadata
	depth, run := 2, format.HashStrings(source.ResolvePath(filepath.Join(s.Name, "..", "..", "..")))
	if !isTrialResult(s) {
		digest, err := s.ComputeDigest()
		if err != nil || session.IsDuplicateRun(s, digest) {
			return err
		}
		depth, run = 0, digest
	}
	if _, err := s.DecodeSibling(&meta, strings.Repeat("../", depth), "run_metadata.json"); err != nil {
		return err
	}
	session.RegisterSecrets(meta.AgentKwargs)
	run = cmp.Or(meta.UUID, run)
	planned := cmp.Or(meta.DatasetSize, len(meta.TaskIDs)) * meta.Attempts
	variant := format.JoinAgentName(meta.Agent, meta.Model)
	var t format.VerdictCounts
	attempts, tasks := 0, map[jsonscan.Text]bool{}
	emit := func(row *trialResult, line int) error {
		if variant == "" {
			variant = inferVariantName(s, row, depth)
		}
		attempts, tasks[row.TaskID] = max(attempts, row.parseAttemptCount()), true
		r := row.buildRecord(meta.Model)
		r.Run, r.Variant, r.Planned = run, variant, planned
		t.AddRecord(r)
		if session.IsDuplicateTrial(s, format.QualifyName(row.TrialName, row.ID+row.UUID+row.Started), r) {
			return nil
		}
		if agents[variant] == nil {
			agents[variant] = new(format.VerdictCounts)
		}
		agents[variant].AddRecord(r)
		return session.EmitRecord(r, s, line)
	}
	if isTrialResult(s) {
		var row trialResult
		if err := s.DecodeJSON(&row); err != nil {
			return err
		}
		return emit(&row, 0)
	}
	var accuracy *float64
	err := s.ScanJSON(jsonscan.Fields{"accuracy": &accuracy, "results": func(sc *jsonscan.Scanner) error {
		return format.DecodeParallel(sc.ReadElements, func(row *trialResult) *trialResult { return row }, emit)
	}}.ReadAll)
	if err != nil {
		return err
	}
	if t.Trials == 0 {
		return session.ReportEmptyLog(s.Name, run, cmp.Or(variant, s.GetBaseName()), planned, "the results array is empty")
	}
	t.WarnRateMismatch(session, s, accuracy)
	if planned == 0 && attempts*len(tasks) > t.Trials {
		return session.EmitPlan(s.Name, run, variant, attempts*len(tasks))
	}
	return nil
}

// parseAttemptCount returns N from the trial name TASK.I-of-N.RUN, or 0.
func (row *trialResult) parseAttemptCount() int {
	var i, n int
	_, _ = fmt.Sscanf(strings.TrimPrefix(row.TrialName, string(row.TaskID)), ".%d-of-%d", &i, &n)
	return n
}

// inferVariantName names the agent of a run without metadata. In a leaderboard's AGENT/RUN layout, where trial names end
// in RUN, it is AGENT; otherwise it is the file's base name.
func inferVariantName(s *source.File, row *trialResult, depth int) string {
	if strings.HasSuffix(row.TrialName, "."+s.GetDirectoryName(depth)) {
		return s.GetDirectoryName(depth + 1)
	}
	return s.GetBaseName()
}

func (row *trialResult) buildRecord(model string) *evidence.Record {
	r := &evidence.Record{
		Task: string(row.TaskID), Input: jsonscan.Compact(row.Instruction), StartedAt: format.FilterZonedTime(row.Started),
		DurationMS: format.ComputeDurationMS(row.AgentStarted, row.AgentEnded),
		Outcome:    &evidence.Outcome{State: format.ToState(row.Resolved), Grader: "terminal-bench"},
	}
	if usage := []evidence.Usage{{Model: model, Input: row.InputTokens, Output: row.OutputTokens, Summed: true}}; format.HasTokens(usage) {
		r.Usage = usage // an agent that does not count tokens reports 0
	}
	switch row.FailureMode {
	case "", "unset", "none":
	case "agent_timeout", "context_length_exceeded", "output_length_exceeded":
		r.Status, r.Error = evidence.Limit, row.FailureMode
	case "test_timeout", "parse_error":
		r.Error = row.FailureMode
	default:
		r.Error = format.TruncateReason(row.FailureMode)
		if row.Resolved == nil {
			r.Status, r.Outcome = evidence.InfraError, nil
		}
	}
	for _, test := range row.Tests {
		format.AddCheck(r, format.TruncateReason(test.Name), format.ToState(new(test.Value == "passed")), "")
	}
	return r
}
