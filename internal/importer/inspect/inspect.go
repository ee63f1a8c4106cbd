// Package inspect imports the .eval and JSON logs of Inspect AI.
package inspect

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/importer/format"
	"github.com/evigate/evigate/internal/importer/source"
	"github.com/evigate/evigate/internal/jsonscan"
	"github.com/evigate/evigate/internal/parallel"
	"github.com/evigate/evigate/internal/problem"
)

// Format is the input format of this package.
type Format struct{}

// Name implements [format.Format].
func (Format) Name() string { return "Inspect AI" }

// OwnsSibling matches the manifests of a log directory.
func (Format) OwnsSibling(_ *source.File, sibling string) bool {
	return slices.Contains([]string{"logs.json", "listing.json", "eval-set.json"}, sibling)
}

// evalRun is one evaluation of one task by one model. It can have several logs, since retries, format conversions and
// rescored copies retain the task_id.
type evalRun struct {
	id, variant, benchmark string
	logs                   []*evalLog // oldest first
}

func (run *evalRun) getLatestLog() *evalLog { return run.logs[len(run.logs)-1] }

func (Format) Read(session *format.Session, files []*source.File) error {
	var logs []*evalLog
	shards := map[string]bool{}
	err := parallel.Map(parallel.FromSlice(files), readHeader, func(log *evalLog) error {
		session.RegisterSecrets(log.Eval.ModelArgs, log.Eval.TaskArgs, log.Eval.SolverArgs, log.Eval.BaseURL, log.Eval.Generate, log.Eval.Roles, log.Eval.Metadata)
		for _, shard := range log.Eval.Shards.Ledger {
			shards[shard.Log] = shard.Log != filepath.Base(log.file.Name)
		}
		logs = append(logs, log)
		return nil
	})
	if err != nil {
		return err
	}
	runs, err := groupRuns(slices.DeleteFunc(logs, func(log *evalLog) bool {
		merged := shards[filepath.Base(log.file.Name)]
		if merged {
			session.Warnf(log.file.Name, "a shard whose samples are read from the merged log")
		}
		return merged
	}))
	if err != nil {
		return err
	}
	assignRunNames(session, runs)
	for _, run := range runs {
		if err := run.emitRecords(session); err != nil {
			return err
		}
	}
	return nil
}

func groupRuns(logs []*evalLog) ([]*evalRun, error) {
	var runs []*evalRun
	byID := map[[3]string]*evalRun{}
	for _, log := range logs {
		id, err := log.file.GetRunID(log.Eval.TaskID)
		if err != nil {
			return nil, err
		}
		key := [3]string{id, log.Eval.Task, log.Eval.Model}
		if byID[key] == nil {
			byID[key] = &evalRun{id: id}
			runs = append(runs, byID[key])
		}
		byID[key].logs = append(byID[key].logs, log)
	}
	for _, run := range runs {
		slices.SortFunc(run.logs, func(a, b *evalLog) int {
			return cmp.Or(
				format.ParseTime(a.Eval.Created).Compare(format.ParseTime(b.Eval.Created)),
				format.ParseTime(a.Stats.Completed).Compare(format.ParseTime(b.Stats.Completed)),
				a.rankCompleteness()-b.rankCompleteness(),
				strings.Compare(a.file.GetBaseName(), b.file.GetBaseName()), // Inspect appends "-scored" to a copy's name
				strings.Compare(a.file.Name, b.file.Name),
			)
		})
	}
	return runs, nil
}

// rankCompleteness orders logs with equal timestamps: finished after unfinished, then by score count.
func (log *evalLog) rankCompleteness() int {
	if log.Status != "success" {
		return 0
	}
	return 1 + len(log.Results.Scores)
}

// assignRunNames sets each run's benchmark and variant. A suffix disambiguates a task name with two datasets, and a
// model with two sets of task arguments.
func assignRunNames(session *format.Session, runs []*evalRun) {
	datasets, agents := format.ConfigSets{}, format.ConfigSets{}
	for _, run := range runs {
		e := &run.getLatestLog().Eval
		datasets.AddConfig(e.Task, string(e.Dataset.Name))
	}
	agent := func(run *evalRun) (name, config string) {
		e := &run.getLatestLog().Eval
		return format.QualifyName(run.benchmark, e.Model), jsonscan.Canonicalize(e.TaskArgs) + string(e.Solver) + jsonscan.Canonicalize(e.SolverArgs)
	}
	for _, run := range runs {
		e := &run.getLatestLog().Eval
		run.benchmark = e.Task + datasets.GetSuffix(e.Task, string(e.Dataset.Name))
		agents.AddConfig(agent(run))
	}
	for _, run := range runs {
		log, suffix := run.getLatestLog(), agents.GetSuffix(agent(run))
		run.variant = cmp.Or(log.Eval.Model, log.file.GetBaseName()) + suffix
		if suffix != "" {
			session.Warnf(log.file.Name, "the task arguments or solver differ from another log's, so this log is the variant %s", run.variant)
		}
	}
}

type trialKey struct {
	task  string
	epoch int
}

func (t *sampleTrial) getKey() trialKey {
	return trialKey{t.record.Task, *t.record.Trial}
}

// getExecutionID distinguishes a sample that a retry copied from one that it reran. Old logs have no sample UUID; their
// retries reran only the samples with an error.
func (t *sampleTrial) getExecutionID(log *evalLog) string {
	if t.uuid == "" && t.record.Status == evidence.InfraError {
		return log.Eval.Created
	}
	return t.uuid
}

func (log *evalLog) readTrials(session *format.Session, consume func(t *sampleTrial, line int) error) error {
	var major, minor, patch int
	_, _ = fmt.Sscanf(log.Eval.Packages.Inspect, "%d.%d.%d", &major, &minor, &patch) // absent in logs of other producers
	inputExcludesCache := slices.Compare([]int{major, minor, patch}, []int{0, 3, 184}) >= 0
	return log.readSamples(func(s *evalSample) *sampleTrial { return s.buildTrial(session, inputExcludesCache) }, func(t *sampleTrial, line int) error {
		if t.exceedsSizeLimit {
			return problem.AddLocation(jsonscan.ErrTooLarge, log.file.Name, line)
		}
		return consume(t, line)
	})
}

// emitRecords emits each execution from the newest log that contains it. One that a later log reran becomes an earlier
// attempt, so its tokens and calls are counted.
func (run *evalRun) emitRecords(session *format.Session) error {
	type execution struct {
		trialKey
		id string
	}
	newest := map[execution]*evalLog{}
	for _, log := range run.logs[1:] {
		err := log.readTrials(session, func(t *sampleTrial, _ int) error {
			newest[execution{t.getKey(), t.getExecutionID(log)}] = log
			return nil
		})
		if err != nil {
			return err
		}
	}
	last := run.getLatestLog()
	grading, planned := newRunGrader(last, session.Scorer), last.countPlannedTrials()
	attempts, outputTokens := map[trialKey]int{}, 0
	for _, log := range run.logs {
		if log != last {
			session.Warnf(log.file.Name, "the same run as %s, which retries or copies it, so each trial is counted once", last.file.Name)
		}
		err := log.readTrials(session, func(t *sampleTrial, line int) error {
			key := t.getKey()
			if latestLog := newest[execution{key, t.getExecutionID(log)}]; latestLog != nil && latestLog != log {
				return nil
			}
			grading.setOutcome(t)
			for _, u := range t.record.Usage {
				outputTokens += format.Deref(u.Output)
			}
			if attempts[key] > 0 { // a retry repeats the errors of earlier logs
				t.retries = t.retries[min(attempts[key], len(t.retries)):]
			}
			for _, r := range append(t.retries, t.record) {
				r.Run, r.Variant, r.Task, r.Planned, r.Attempt = run.id, run.variant, format.QualifyName(run.benchmark, key.task), planned, attempts[key]
				attempts[key]++
				if err := session.EmitRecord(r, log.file, line); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	if len(attempts) == 0 {
		return session.ReportEmptyLog(last.file.Name, run.id, run.variant, planned, "the run stopped before its first sample, or sample logging was disabled")
	}
	if planned == 0 && last.isUnfinished() { // at least one trial is missing
		if err := session.EmitPlan(last.file.Name, run.id, run.variant, len(attempts)+1); err != nil {
			return err
		}
	}
	last.warnHeaderDifferences(session, outputTokens)
	return problem.AddLocation(grading.reportGrading(session, last), last.file.Name, 0)
}

func (log *evalLog) warnHeaderDifferences(session *format.Session, outputTokens int) {
	if log.isUnfinished() {
		session.Warnf(log.file.Name, "the run's status is %q; any trial that it planned and did not finish is unscored", problem.TruncateText(log.Status, 20))
	}
	recorded := 0
	for _, m := range log.Stats.Usage {
		recorded += format.Deref(m.Value.Output)
	}
	if recorded > outputTokens {
		session.Warnf(log.file.Name, "the totals report %d output tokens and the samples sum to %d: the totals also cover earlier attempts and samples that were not logged", recorded, outputTokens)
	}
}

// countPlannedTrials returns the number of planned trials, or 0 if it is unknown.
func (log *evalLog) countPlannedTrials() int {
	total := log.Results.Total
	// Rescoring an unfinished log overwrites total_samples with the number of logged samples.
	if total == 0 || log.isUnfinished() {
		total = max(total, log.countSelectedTrials())
	}
	return max(total-len(log.Results.Stopping.Stops), 0)
}

func (log *evalLog) isUnfinished() bool { return log.Status != "" && log.Status != "success" }

// countSelectedTrials returns the number of trials that the log's configuration selects, or 0 if it is unknown.
func (log *evalLog) countSelectedTrials() int {
	e := &log.Eval
	samples := len(e.Dataset.SampleIDs)
	if samples == 0 && jsonscan.Compact(e.Config.Sample) == nil {
		samples = e.Dataset.Samples
		var limit int
		var span [2]int
		if jsonscan.Unmarshal(e.Config.Limit, &limit) == nil && limit > 0 {
			samples = min(samples, limit)
		} else if e.Config.Limit.Kind() == '[' && jsonscan.Unmarshal(e.Config.Limit, &span) == nil {
			samples = max(min(samples, span[1])-span[0], 0)
		}
	}
	return samples * max(e.Config.Epochs, 1)
}
