package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/app/analysis"
	"github.com/evigate/evigate/internal/escape"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/run"
	"github.com/evigate/evigate/internal/run/execute"
	"github.com/evigate/evigate/internal/run/queue/postgres"
	"github.com/evigate/evigate/internal/run/rundir"
	"github.com/evigate/evigate/internal/suite"
)

// RunRequest describes one run of a suite.
type RunRequest struct {
	// Options has the settings of the command line. [RunSuite] sets its Policy, Interval, Variants,
	// ResumeCommand, Author, Queue and Logf.
	run.Options
	Suite *suite.Suite
	// SuitePath is the suite's path as the user wrote it, for messages. The default is Suite.Path.
	SuitePath string
	// Directory is the run directory. The default is a new one, or with Resume the suite's latest.
	Directory string
	// Overrides contains the thresholds, K, baseline, variants and interval method of the verdict.
	Overrides analysis.Request
	// QueueURL, if not nil, is the PostgreSQL database whose workers run the trials.
	QueueURL *string
	// CheckOnly validates the suite and runs nothing.
	CheckOnly bool
	// Log, if set, receives each message for the user, masked and from one goroutine at a time.
	Log func(text string)
}

// RunSuite runs the trials of r.Suite and appends their evidence to the ledger in r.Directory. It sets
// r.Directory and r.ResumeCommand. If ctx ends first, it returns [execute.ErrInterrupted].
func RunSuite(ctx context.Context, r *RunRequest) error {
	if err := cmp.Or(r.Validate(), r.resolveStoredRun()); err != nil {
		return err
	}
	policy, err := r.Overrides.BuildRunPolicy(ctx, r.Policy, r.Suite.Order)
	if errors.Is(err, gate.ErrNoThreshold) {
		return r.Suite.LocateError(err)
	} else if err != nil {
		return err
	}
	if r.Directory == "" && !r.CheckOnly {
		r.Directory, err = rundir.Create(r.Suite.Name)
		if err != nil {
			return fmt.Errorf("%w; name a directory for the run with --out", err)
		}
		defer os.Remove(rundir.DefaultParent) // both are empty only if the run never started
		defer os.Remove(r.Directory)
	}
	r.Policy, r.Interval, r.Author = policy, r.Overrides.Interval, GetUserName()
	r.ResumeCommand = FormatResumeCommand(cmp.Or(r.SuitePath, r.Suite.Path), r.Directory, r.listResumeFlags()...)
	mode := execute.ModeRun
	if r.QueueURL != nil && !r.CheckOnly {
		mode = execute.ModeCoordinate
	}
	earlierRuns := []string{r.History}
	if path, _, exists := analysis.SplitBaseline(r.Overrides.Baseline); exists && !slices.Contains(r.Suite.Order, r.Overrides.Baseline) {
		earlierRuns = append(earlierRuns, path)
	}
	local, err := execute.Prepare(r.Suite, r.Directory, mode, earlierRuns...)
	if err != nil {
		return err
	}
	defer local.Close()
	r.Logf = newLogger(r.Log, local.Masker.MaskString)
	if r.CheckOnly {
		return run.DescribePlan(local, r.Options)
	}
	if mode == execute.ModeCoordinate {
		coordinator, err := postgres.Dial(ctx, *r.QueueURL, r.Logf)
		if err != nil {
			return err
		}
		defer coordinator.Close()
		r.Queue, local.QueueURL = coordinator, *r.QueueURL
	}
	return local.MaskError(run.RunTrials(ctx, local, r.Options))
}

// Validate checks the settings that do not depend on the suite.
func (r *RunRequest) Validate() error {
	switch {
	case r.Budget.USD < 0 || r.Budget.Time < 0:
		return ErrInvalidBudget
	case len(r.Decisions) > 0 && !r.Resume:
		return problem.New("--decide requires a run that has waiting trials", "add --resume")
	case r.Rerun && !r.Resume:
		return problem.New("--rerun requires a run that has errored trials", "add --resume")
	case r.History != "" && !r.StopEarly:
		return problem.New("--history orders the tasks for --stop-early", "add that, or leave it out")
	}
	for _, decision := range r.Decisions {
		if decision.Trials == "" || strings.TrimSpace(decision.Text) == "" {
			return problem.New(fmt.Sprintf("--decide %s is not TASK=TEXT", strings.TrimSuffix(decision.Trials+"="+decision.Text, "=")), "write the task and the decision, as in refund-17=approved")
		}
	}
	return ValidateJobs(cmp.Or(r.Jobs, execute.DefaultJobs))
}

// ErrInvalidBudget reports a budget that is specified and not positive.
var ErrInvalidBudget = problem.New("a budget must be above zero", "raise it, or leave it out")

// ValidateJobs checks a number of concurrent trials.
func ValidateJobs(jobs int) error {
	if jobs < 1 || jobs > suite.MaxJobs {
		return problem.New(fmt.Sprintf("--jobs is %d", jobs), fmt.Sprintf("use 1 to %d", suite.MaxJobs))
	}
	return nil
}

// resolveStoredRun applies the defaults that come from earlier runs. A resumed run keeps the
// thresholds and variants that it started with.
func (r *RunRequest) resolveStoredRun() error {
	s, latest := r.Suite, rundir.FindLatest(r.Suite.Name)
	r.Policy, r.Variants = s.Policy, r.Overrides.Variants
	if r.StopEarly {
		r.History = cmp.Or(r.History, latest)
	}
	if !r.Resume {
		return nil
	}
	r.Directory = cmp.Or(r.Directory, latest)
	if r.Directory == "" {
		return problem.New(fmt.Sprintf("%s contains no run of %s to resume", rundir.DefaultParent, s.Name), "name its directory with --out")
	}
	stored, err := rundir.ReadMetadata(r.Directory)
	if stored == nil {
		return err
	}
	r.Policy = stored.SelectPolicy(s)
	if len(r.Variants) == 0 && len(stored.Variants) < len(s.Order) {
		for _, variant := range stored.Variants {
			r.Variants = append(r.Variants, variant.Name)
		}
	}
	return nil
}

// newLogger returns a function that formats a message, passes it through transform, and serializes the calls of log, which may be nil.
func newLogger(log func(string), transform func(string) string) func(format string, args ...any) {
	var mu sync.Mutex
	return func(format string, args ...any) {
		mu.Lock()
		defer mu.Unlock()
		if log != nil {
			log(transform(fmt.Sprintf(format, args...)))
		}
	}
}

// FormatResumeCommand returns the command line that continues the run in runDirectory.
func FormatResumeCommand(suitePath, runDirectory string, flags ...string) string {
	return "evigate run " + escape.QuotePaths(append([]string{suitePath, "--out", runDirectory}, flags...)...) + " --resume"
}

// listResumeFlags returns the flags for the settings that a run does not store.
func (r *RunRequest) listResumeFlags() (flags []string) {
	if r.Jobs != 0 {
		flags = append(flags, "--jobs", strconv.Itoa(r.Jobs))
	}
	if r.Budget.USD != 0 {
		flags = append(flags, "--budget-usd", fmt.Sprint(r.Budget.USD))
	}
	if r.Budget.Time != 0 {
		flags = append(flags, "--budget-time", r.Budget.Time.String())
	}
	if r.KeepWorkspaces {
		flags = append(flags, "--keep")
	}
	if r.QueueURL != nil {
		flags = append(flags, "--queue", removeQueuePassword(*r.QueueURL))
	}
	return flags
}

// removeQueuePassword returns the queue's URL without its passwords, which PGPASSWORD can supply.
// A connection string in another form becomes a placeholder.
func removeQueuePassword(address string) string {
	parsed, err := url.Parse(address)
	if err != nil || parsed.Scheme != "postgres" && parsed.Scheme != "postgresql" {
		return "URL"
	}
	if parsed.User != nil {
		parsed.User = url.User(parsed.User.Username())
	}
	query := parsed.Query()
	query.Del("password")
	query.Del("sslpassword")
	parsed.RawQuery = query.Encode()
	return parsed.String()
}

// GetUserName returns the default author of a revision or a label.
func GetUserName() string {
	if current, err := user.Current(); err == nil {
		return current.Username
	}
	return "evigate"
}
