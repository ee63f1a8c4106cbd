package app

import (
	"cmp"
	"context"
	"maps"
	"os"
	"slices"

	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/run/execute"
	"github.com/evigate/evigate/internal/run/regrade"
	"github.com/evigate/evigate/internal/run/rundir"
	"github.com/evigate/evigate/internal/suite"
	"github.com/evigate/evigate/internal/textfmt"
)

// ReviseRequest describes a regrade or a reconcile.
type ReviseRequest struct {
	// Path is a run directory or its ledger.
	Path string
	// SuitePath overrides the suite that the run names.
	SuitePath string
	// Author and Reason are recorded on each revision. The default Author is the user's name.
	Author, Reason string
	// DryRun reports what would change and writes nothing.
	DryRun bool
	// Log, if set, receives each message for the user, masked.
	Log func(text string)
}

// revisionSession is an open run directory with its prepared suite.
type revisionSession struct {
	regrade.Reviser
	policy gate.Policy
	logf   func(format string, args ...any)
	// verb starts the summary message.
	verb string
}

// RegradeRun applies the suite's current rules, checks and graders to a stored run, and returns its directory.
// If ctx ends first, it revises nothing and returns [execute.ErrInterrupted].
func RegradeRun(ctx context.Context, r ReviseRequest) (directory string, err error) {
	return reviseRun(ctx, r, func(s *revisionSession) error {
		summary, err := s.Regrade(ctx, s.policy)
		if err != nil {
			return err
		}
		s.logf("%s %d of %s.", s.verb, summary.RevisedCount, textfmt.Pluralize(summary.ExecutionCount, "execution"))
		for _, name := range slices.Sorted(maps.Keys(summary.UnavailableCounts)) {
			s.logf("%q needs a destination that is gone, so it is unavailable in %s.", name, textfmt.Pluralize(summary.UnavailableCounts[name], "execution"))
		}
		if len(summary.UnavailableCounts) > 0 {
			s.logf("Run the suite again, with --keep if its checks may change once more.")
		}
		if summary.IsIdleStale {
			s.logf("The idle result is still that of the run's own checks.")
		}
		return nil
	})
}

// ReconcileRun is [RegradeRun] for [regrade.Reviser.Reconcile].
func ReconcileRun(ctx context.Context, r ReviseRequest, rerun bool) (directory string, err error) {
	return reviseRun(ctx, r, func(s *revisionSession) error {
		summary, err := s.Reconcile(ctx, rerun)
		if err != nil {
			return err
		}
		s.logf("%s %s: %s resolved and %d still unknown, %s scored.", s.verb, textfmt.Pluralize(summary.RevisedCount, "execution"),
			textfmt.Pluralize(summary.ResolvedEffectCount, "effect"), summary.UnknownEffectCount, textfmt.Pluralize(summary.ScoredCount, "errored trial"))
		resumeCommand := FormatResumeCommand(s.Local.Suite.Path, s.Directory.Path)
		if summary.ClearedCount > 0 {
			s.logf("%s may run again: %s", textfmt.Pluralize(summary.ClearedCount, "trial"), resumeCommand)
		}
		if summary.UnresolvedCount > 0 {
			s.logf("No destination shows the outcome of %s. If another attempt is harmless:\n  %s --rerun", textfmt.Pluralize(summary.UnresolvedCount, "errored trial"), resumeCommand)
		}
		if advice := s.Local.Verifier.FormatAdvice(); advice != "" {
			s.logf("%s", advice)
		}
		return nil
	})
}

func reviseRun(ctx context.Context, r ReviseRequest, revise func(*revisionSession) error) (directory string, err error) {
	stored, err := rundir.ReadMetadata(r.Path)
	if stored == nil {
		return "", problem.AddLocation(cmp.Or[error](err, problem.New("there is no run here", "name a directory that evigate run wrote")), r.Path, 0)
	}
	path := cmp.Or(r.SuitePath, stored.ResolveSuitePath())
	if _, err := os.Stat(path); err != nil && r.SuitePath == "" {
		return "", problem.New("the run's suite is no longer at "+path, "name it with --suite")
	}
	s, err := suite.Load(path)
	if err != nil {
		return "", err
	}
	policy := stored.SelectPolicy(s)
	if !policy.HasThreshold() {
		return "", s.LocateError(gate.ErrNoThreshold)
	}
	local, err := execute.Prepare(s, stored.Path, execute.ModeGrade)
	if err != nil {
		return "", err
	}
	defer local.Close()
	session := &revisionSession{
		Reviser: regrade.Reviser{Local: local, Author: cmp.Or(r.Author, GetUserName()), Reason: r.Reason, DryRun: r.DryRun},
		policy:  policy, logf: newLogger(r.Log, local.Masker.MaskString), verb: "Revised",
	}
	if r.DryRun {
		session.verb = "Would revise"
	}
	if err := session.Open(ctx); err != nil {
		return "", local.MaskError(err)
	}
	return stored.Path, local.MaskError(cmp.Or(revise(session), session.Directory.Close()))
}
