package run

import (
	"fmt"

	"github.com/evigate/evigate/internal/run/execute"
	"github.com/evigate/evigate/internal/run/schedule"
	"github.com/evigate/evigate/internal/suite"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/stats"
)

func (r *runner) formatSize() string {
	s := r.local.Suite
	return textfmt.Pluralize(len(s.Tasks.List), "task") + " × " + textfmt.Pluralize(s.Trials, "trial") + " × " + textfmt.Pluralize(len(r.Variants), "variant")
}

func (r *runner) logStart() {
	size, counts := r.formatSize(), r.scheduler.GetSummary().Counts
	if finishedCount := counts.CountFinished(); finishedCount > 0 {
		size += fmt.Sprintf(", %d done and %d to run", finishedCount, counts.Planned-finishedCount)
	}
	if r.Queue == nil {
		r.Logf("Running %s, %d at a time, into %s", size, r.scheduler.GetConcurrency(), r.directory.Path)
	} else {
		r.Logf("Running %s on the queue's workers, into %s", size, r.directory.Path)
	}
	r.logWarnings()
}

// logWarnings reports a missing sandbox, a forced concurrency of 1, and each threshold that even a perfect
// agent could not meet with the suite's number of tasks.
func (r *runner) logWarnings() {
	if err := r.local.SandboxError; err != nil {
		r.Logf("Commands run without a sandbox: %v.", err)
	}
	if !r.local.Profile.IsIsolated && r.Jobs > 1 {
		r.Logf("Trials run one at a time, because a check reads a shared destination without the trial's key.")
	}
	taskCount := len(r.local.Tasks)
	for _, id := range []string{"task_success", "task_success_strict", "pass_hat_k", "pass_at_k", "pass_all", "success_under_policy"} {
		threshold := r.Policy.Gates[id]
		if threshold.Min == nil || threshold.On == "value" {
			continue
		}
		requiredCount := stats.SearchTaskCount([]stats.ScoreFrequency{{Score: 1, Weight: 1}}, func(i stats.Interval, _ int) bool { return i.Lower >= *threshold.Min })
		goal := fmt.Sprintf("to show that %s is at least %s", id, textfmt.Rate.Format(stats.Number(*threshold.Min)))
		if requiredCount == 0 {
			r.Logf("Too few tasks: no number of them is enough %s. Judge the estimate with on: value.", goal)
		} else if requiredCount > taskCount {
			r.Logf("Too few tasks: a perfect agent needs %d %s, and the suite has %d. This run cannot pass; add tasks, or judge the estimate with on: value.", requiredCount, goal, taskCount)
		}
	}
}

// logAdvice reports the actions that remain for the user after the last trial.
func (r *runner) logAdvice(summary *schedule.Summary) {
	if advice := r.local.Verifier.FormatAdvice(); advice != "" {
		r.Logf("%s", advice)
	}
	if advice := r.local.FormatSandboxAdvice(); advice != "" {
		r.Logf("%s", advice)
	}
	r.logRerunAdvice(summary)
	if summary.WaitingTask != "" {
		r.Logf("To hand a waiting trial its decision, add: --resume --out %s --decide %q", r.directory.Path, summary.WaitingTask+"=approved")
	}
	if r.Budget.USD > 0 && summary.UnpricedCount > 0 {
		r.Logf("%s reported no cost, which the budget could not count.", textfmt.Pluralize(summary.UnpricedCount, "trial"))
	}
	if summary.TeardownError != "" {
		r.Logf("%s", summary.TeardownError)
	}
}

// logRerunAdvice reports the command that reruns the errored trials, and the setting that would have.
func (r *runner) logRerunAdvice(summary *schedule.Summary) {
	s, command := r.local.Suite, r.ResumeCommand+" --rerun"
	unsafeCount, hasUnrecorded, hasRejected := 0, false, false
	for _, record := range summary.Errored {
		if execute.IsRerunUnsafe(record) {
			unsafeCount++
			isRemote := s.Variants[record.Variant].URL != ""
			hasUnrecorded = hasUnrecorded || !isRemote && record.ToolCalls == nil
			// Only a request that was answered with 429 or 503 has no duration.
			hasRejected = hasRejected || isRemote && !execute.IsInterrupted(record) && record.DurationMS == nil
		}
	}
	if unsafeCount == 0 {
		if len(summary.Errored) > 0 {
			r.Logf("%s did not run again. To rerun:\n  %s", textfmt.Pluralize(len(summary.Errored), "errored trial"), command)
		}
		return
	}
	if summary.SkippedCount > 0 {
		r.Logf("%s did not start, since an errored trial may still change their shared destination.", textfmt.Pluralize(summary.SkippedCount, "trial"))
	}
	r.Logf("%s did not run again: nothing shows that a rerun would repeat no effect. If another attempt is harmless:\n  %s",
		textfmt.Pluralize(unsafeCount, "errored trial"), command)
	if hasRejected && s.Rerun != suite.RerunRejected {
		r.Logf("If the service answers 429 and 503 only before it does any work, add to the suite:\n  rerun: %s", suite.RerunRejected)
	}
	if hasUnrecorded && s.Rerun != suite.RerunSafe {
		r.Logf("No tool calls were recorded. If the agent is idempotent or changes only its workspace, add to the suite:\n  rerun: %s", suite.RerunSafe)
	}
}
