package evigate

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/app"
	"github.com/evigate/evigate/internal/app/analysis"
	"github.com/evigate/evigate/internal/config"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/report"
	"github.com/evigate/evigate/internal/run"
	"github.com/evigate/evigate/internal/run/execute"
	"github.com/evigate/evigate/internal/run/schedule"
	"github.com/evigate/evigate/internal/suite"
)

// RunRequest specifies a run of a suite. Suite and Out are required. Each other field has the meaning
// of the run command's flag of that name, and its zero value omits the flag.
type RunRequest struct {
	// Suite is a YAML file, or a directory with evigate.yaml.
	Suite string
	// Out is the run directory. Without Resume it must contain no run.
	Out string
	// Variants, if not empty, lists the only variants to run, in addition to the baseline.
	Variants []string
	// Jobs is the number of concurrent trials.
	Jobs int
	// Gates add to the suite's thresholds. Baseline is as in [Request].
	Gates    map[string]gate.Threshold
	Baseline string
	// Resume continues the run in Out. Rerun then gives each errored trial another attempt, and
	// Decisions continue waiting trials; a later one overrides an earlier one.
	Resume, Rerun bool
	Decisions     []Decision
	// StopEarly ends the run once it can no longer pass, and starts with the tasks that failed most in the run at History.
	StopEarly bool
	History   string
	// No trial starts after BudgetUSD is spent or BudgetTime has elapsed.
	BudgetUSD  float64
	BudgetTime time.Duration
	// Keep keeps each trial's workspace in Out.
	Keep bool
	// Queue is the URL of a PostgreSQL database whose workers run the trials.
	Queue string
	// Note, if set, receives what the command would print on standard error, apart from progress.
	// Its calls are serialized.
	Note func(text string)
}

// Decision is a person's answer to waiting trials.
type Decision struct {
	// Trials is TASK or TASK#TRIAL, either with an optional VARIANT/ prefix, or * for all.
	Trials string
	Text   string
}

// Run runs a suite's trials, appends their evidence to the ledger in r.Out, and gates it. A failed gate
// is a result, not an error. If ctx ends first, the error wraps ctx.Err(), and Resume continues the run.
func Run(ctx context.Context, r RunRequest) (*gate.Result, error) {
	if r.Suite == "" || r.Out == "" {
		return nil, problem.New("a run needs a suite and a directory for its evidence", "set Suite and Out")
	}
	s, err := suite.Load(r.Suite)
	if err != nil {
		return nil, err
	}
	request := &app.RunRequest{
		Suite: s, SuitePath: r.Suite, Directory: r.Out, Log: r.Note,
		Overrides: analysis.Request{Gates: r.Gates, Variants: r.Variants, Baseline: r.Baseline},
		Options: run.Options{
			Resume: r.Resume, Rerun: r.Rerun, Jobs: r.Jobs, StopEarly: r.StopEarly, History: r.History, KeepWorkspaces: r.Keep,
			Budget: suite.Budget{USD: r.BudgetUSD, Time: config.Duration(r.BudgetTime)},
		},
	}
	for _, decision := range r.Decisions {
		request.Decisions = append(request.Decisions, schedule.Decision(decision))
	}
	if r.Queue != "" {
		request.QueueURL = &r.Queue
	}
	return gateAfter(ctx, app.RunSuite(ctx, request), Request{Paths: []string{r.Out}, Variants: r.Variants, Baseline: r.Baseline})
}

// ReviseRequest specifies a [Regrade] or a [Reconcile]. Only Path is required.
type ReviseRequest struct {
	// Path is a run directory.
	Path string
	// Suite overrides the suite that the run names.
	Suite string
	// Author and Reason are recorded on each revision. The default Author is the user's name.
	Author, Reason string
	// DryRun writes nothing. Note receives what would change, and the result is that of the unchanged run.
	DryRun bool
	// Rerun, for Reconcile, clears for another attempt each errored trial whose destination does not show the outcome.
	Rerun bool
	// Note, if set, receives what the command would print on standard error.
	Note func(text string)
}

func (r *ReviseRequest) toAppRequest() app.ReviseRequest {
	return app.ReviseRequest{Path: r.Path, SuitePath: r.Suite, Author: r.Author, Reason: r.Reason, DryRun: r.DryRun, Log: r.Note}
}

// Regrade applies the suite's current rules, checks and graders to a stored run, appends the changes as
// revisions, and gates the run. It never runs the agent.
func Regrade(ctx context.Context, r ReviseRequest) (*gate.Result, error) {
	directory, err := app.RegradeRun(ctx, r.toAppRequest())
	return gateAfter(ctx, err, Request{Paths: []string{directory}})
}

// Reconcile looks up a stored run's unknown effects and errored trials at their destinations, appends
// the findings as revisions, and gates the run. It never runs the agent.
func Reconcile(ctx context.Context, r ReviseRequest) (*gate.Result, error) {
	directory, err := app.ReconcileRun(ctx, r.toAppRequest(), r.Rerun)
	return gateAfter(ctx, err, Request{Paths: []string{directory}})
}

// gateAfter gates r, unless the operation that wrote its ledger returned writeErr.
func gateAfter(ctx context.Context, writeErr error, r Request) (*gate.Result, error) {
	if errors.Is(writeErr, execute.ErrInterrupted) {
		return nil, fmt.Errorf("%w: %w", writeErr, ctx.Err())
	} else if writeErr != nil {
		return nil, writeErr
	}
	return Gate(ctx, r)
}

// Write writes a result as the commands do, in the format text, json, markdown, html or junit.
func Write(w io.Writer, result *gate.Result, format string) error {
	f, err := report.GetFormat(format)
	if err != nil {
		return err
	}
	return f.Write(w, result, report.Options{})
}
