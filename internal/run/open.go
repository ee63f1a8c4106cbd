package run

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/config"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/run/execute"
	"github.com/evigate/evigate/internal/run/regrade"
	"github.com/evigate/evigate/internal/run/rundir"
	"github.com/evigate/evigate/internal/suite"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/internal/version"
)

// openRun writes the run line of a new run, or verifies that a stored run is unchanged and recovers it.
func (r *runner) openRun(ctx context.Context) error {
	directory := r.directory
	if directory.Run.Run != "" && !r.Resume {
		return directory.NewError("the directory already contains a run", "add --resume to continue it, or choose another directory")
	}
	if r.Queue != nil {
		if err := r.registerWithQueue(ctx); err != nil {
			return err
		}
	}
	line, err := r.buildRunLine()
	if err != nil {
		return err
	}
	r.loadIdentity()
	if directory.Run.Run == "" {
		line.Run, line.StartedAt = rundir.NewRunID(), execute.FormatTimestamp(time.Now())
		directory.Run = *line
		return directory.Ledger.Append(line)
	}
	if err := r.checkResumedAgents(); err != nil {
		return err
	}
	if change := r.findSuiteChange(line); change != "" {
		return directory.NewError(change+" has changed since this run began, and one verdict cannot cover both versions",
			"undo the change, or start a new run in another directory")
	}
	err = r.recoverExecutions(ctx)
	if err == nil && (!bytes.Equal(line.Policy, directory.Run.Policy) || len(line.Calibrations) > 0) {
		err = directory.AppendRunLine(&evidence.Run{Policy: line.Policy, Calibrations: line.Calibrations})
	}
	if environment := r.local.MergeSandbox(directory.Run.Environment); err == nil && !maps.Equal(environment, directory.Run.Environment) {
		err = directory.AppendRunLine(&evidence.Run{Environment: environment})
	}
	if err == nil && r.Rerun {
		err = r.clearErroredTrials(ctx)
	}
	return err
}

// registerWithQueue waits for a worker, within the time budget.
func (r *runner) registerWithQueue(ctx context.Context) (err error) {
	budgetCtx := ctx
	if r.Budget.Time > 0 {
		var cancel context.CancelFunc
		budgetCtx, cancel = context.WithDeadline(ctx, r.startTime.Add(time.Duration(r.Budget.Time)))
		defer cancel()
	}
	r.queuedStartLines, err = r.dispatcher.RegisterRun(budgetCtx)
	switch {
	case err != nil && ctx.Err() != nil:
		return execute.ErrInterrupted
	case err != nil && budgetCtx.Err() != nil:
		return problem.New("no worker accepted the suite within the budget of "+r.Budget.Time.String(), "start one with evigate worker --queue URL")
	}
	return err
}

// buildRunLine returns everything that the gate and a later comparison need to know of the run.
func (r *runner) buildRunLine() (*evidence.Run, error) {
	l, s := r.local, r.local.Suite
	line := &evidence.Run{
		Producer: "evigate " + version.String(), Suite: s.Name, Tasks: len(s.Tasks.List), Trials: s.Trials,
		SuiteHash: l.Profile.SuiteHashes[s.Rerun], TasksHash: l.Profile.TasksHash,
		Limits:      map[string]string{"time": config.Duration(s.Limits.Time.GetOrDefault(suite.DefaultTime)).String(), "when_hit": cmp.Or(s.Limits.WhenHit, suite.HitFails)},
		Environment: map[string]string{"system": runtime.GOOS + "/" + runtime.GOARCH},
	}
	maps.Copy(line.Environment, l.DescribeSandbox())
	if s.Limits.Steps > 0 {
		line.Limits["steps"] = strconv.Itoa(s.Limits.Steps)
	}
	for _, name := range r.Variants {
		variantVersion, err := l.GetVariantVersion(name)
		if err != nil {
			return nil, s.LocateError(problem.PrependPath(err, "variants", name, "version"))
		}
		line.Variants = append(line.Variants, evidence.RunVariant{Name: name, Version: variantVersion, Planned: s.CountPlannedTrials(), Fingerprint: l.Profile.Manifests[name].Digest()})
	}
	return line, l.DescribeGrading(line, r.directory, r.Policy)
}

// findSuiteChange names the first difference between the stored run and the run line current, or returns "".
func (r *runner) findSuiteChange(current *evidence.Run) string {
	stored, profile := &r.directory.Run, &r.local.Profile
	if !profile.MatchesTasksHash(stored.TasksHash) {
		return "a task"
	}
	if !slices.EqualFunc(stored.Variants, current.Variants, func(a, b evidence.RunVariant) bool { return a.Name == b.Name }) {
		return "the list of variants"
	}
	for i, variant := range stored.Variants {
		if variant.Version != current.Variants[i].Version {
			return fmt.Sprintf("the suite's agent %q", variant.Name)
		}
	}
	if !slices.Contains(slices.Collect(maps.Values(profile.SuiteHashes)), stored.SuiteHash) || !maps.Equal(stored.Graders, current.Graders) {
		return "the suite, or a script or directory that it names,"
	}
	return ""
}

// withGrader calls use with a suite that can grade, if needsGrading is true. A coordinator has to
// prepare one, which requires the suite's variables and programs on this machine.
func (r *runner) withGrader(needsGrading bool, use func(*execute.Local) error) error {
	if r.Queue == nil || !needsGrading {
		return use(r.local)
	}
	grader, err := execute.Prepare(r.local.Suite, r.local.RunDirectory, execute.ModeGrade)
	if err != nil {
		return err
	}
	defer grader.Close()
	grader.ExcludeQueueCredentials(r.local.QueueURL)
	return use(grader)
}

// recoverExecutions records the executions that a crashed run on this machine left unrecorded.
func (r *runner) recoverExecutions(ctx context.Context) error {
	return r.withGrader(len(r.directory.ListUnrecorded()) > 0, func(l *execute.Local) error {
		count, err := l.RecoverRun(ctx, r.directory)
		if count > 0 {
			r.Logf("Recorded %s that the last run left unfinished.", textfmt.Pluralize(count, "execution"))
		}
		return err
	})
}

// clearErroredTrials implements [Options.Rerun]. A trial whose outcome is at its destination is scored
// and does not run again.
func (r *runner) clearErroredTrials(ctx context.Context) error {
	return r.withGrader(r.local.Profile.HasSharedDestination, func(l *execute.Local) error {
		if l != r.local {
			l.LoadHistory(r.directory)
		}
		reviser := regrade.Reviser{Local: l, Directory: r.directory, Author: r.Author, Reason: "run --rerun", QueuedStartLines: r.queuedStartLines}
		summary, err := reviser.Reconcile(ctx, true)
		if err == nil && summary.ScoredCount > 0 {
			r.Logf("The destination shows the outcome of %s, which will not run again.", textfmt.Pluralize(summary.ScoredCount, "errored trial"))
		}
		return err
	})
}
