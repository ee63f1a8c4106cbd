// Package regrade revises the records of a stored run without running the agent. [Reviser.Regrade] applies
// changed checks, rules and graders. [Reviser.Reconcile] resolves unknown effects and errored trials.
package regrade

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/ledgercodec"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/run/execute"
	"github.com/evigate/evigate/internal/run/rundir"
	"github.com/evigate/evigate/internal/secret"
	"github.com/evigate/evigate/internal/verify"
	"github.com/evigate/evigate/ledger"
)

// Reviser appends revisions to one run directory.
type Reviser struct {
	Local     *execute.Local
	Directory *rundir.Directory
	// Author and Reason are recorded on each revision.
	Author, Reason string
	// DryRun computes the revisions and writes nothing.
	DryRun bool
	// QueuedStartLines identifies the trials that are not revised, because a worker is executing them.
	QueuedStartLines []*evidence.Record
}

// Open opens the run directory of r.Local, and recovers the executions that a crash left unrecorded.
// After success the caller must close r.Directory.
func (r *Reviser) Open(ctx context.Context) (err error) {
	l := r.Local
	r.Directory, err = rundir.Open(l.RunDirectory)
	if err != nil {
		return err
	}
	for id := range r.Directory.Trials {
		if l.Tasks[id.Task] == nil {
			err = problem.AddLocation(problem.New(fmt.Sprintf("the run has task %q, which is not in the suite", id.Task), "restore the task, or name the run's own suite with --suite"), l.Suite.Path, 0)
		}
	}
	if r.DryRun {
		l.LoadHistory(r.Directory)
	} else if err == nil {
		_, err = l.RecoverRun(ctx, r.Directory)
	}
	if err != nil {
		return errors.Join(err, r.Directory.Close())
	}
	return nil
}

// reviseAttempts calls revise concurrently with the revisions of each recorded attempt. A result that is
// not nil and differs from the latest revision becomes the next one. It returns the number of those.
func (r *Reviser) reviseAttempts(ctx context.Context, code evidence.RevisionCode, revise func(revisions []*evidence.Record, isLastAttempt bool) *evidence.Record) (int, error) {
	l := r.Local
	var group errgroup.Group
	group.SetLimit(l.GetDefaultJobs())
	if !l.Profile.IsIsolated {
		group.SetLimit(1)
	}
	isQueued := map[rundir.TrialID]bool{}
	for _, line := range r.QueuedStartLines {
		isQueued[rundir.GetExecutionID(line).TrialID] = true
	}
	var mu sync.Mutex
	var revised []*evidence.Record
	source := execute.RevisionSource{Code: code, Author: r.Author, Reason: l.Masker.MaskString(problem.FormatReason(string(code), r.Reason))}
	for _, id := range r.Directory.ListTrialIDs() {
		trial := r.Directory.Trials[id]
		for i, revisions := range trial {
			if revisions[0].Kind == evidence.KindStart || isQueued[id] || ctx.Err() != nil {
				continue
			}
			group.Go(func() error {
				record, latest := revise(revisions, i == len(trial)-1), revisions[len(revisions)-1]
				if record == nil {
					return nil
				}
				record.Reply, record.Messages = latest.Reply, nil
				l.SanitizeRecord(record)
				execute.SetRevision(record, latest.Revision, execute.GetRevisionSource(latest))
				if !isSameLine(record, latest) {
					execute.SetRevision(record, latest.Revision+1, source)
					mu.Lock()
					defer mu.Unlock()
					revised = append(revised, record)
				}
				return nil
			})
		}
	}
	// Nothing is written after cancellation, because a canceled check is unavailable.
	if group.Wait() != nil || ctx.Err() != nil {
		return 0, execute.ErrInterrupted
	}
	if r.DryRun {
		return len(revised), nil
	}
	lines := make([]ledger.Line, len(revised))
	for i, record := range revised {
		lines[i] = record
		r.Directory.IndexRecord(record)
	}
	return len(revised), r.Directory.Ledger.Append(lines...)
}

func isSameLine(a, b *evidence.Record) bool {
	lineA, _ := ledgercodec.Marshal(a) // an invalid record differs, and is rejected when it is written
	lineB, _ := ledgercodec.Marshal(b)
	return bytes.Equal(lineA, lineB)
}

// loadTrial converts stored for the verifier, with its baseline and workspace if they were kept.
func (r *Reviser) loadTrial(stored *evidence.Record) verify.Trial {
	l, id := r.Local, rundir.GetExecutionID(stored)
	trial := l.NewTrial(&execute.Assignment{ExecutionID: id, Baseline: r.Directory.ReadBaseline(id)}, r.Directory.FindWorkspace(id))
	previous := stored.Clone()
	trial.Judge = func(ctx context.Context, record *evidence.Record) ([]evidence.Check, []evidence.Quality) {
		return l.Judges.Regrade(ctx, record, previous, l.Tasks[id.Task])
	}
	return trial
}

// gradeStoredRecord calls grade with record modified as follows, and then restores it. A reply or
// arguments that were masked or truncated count as not recorded, because a rule against leaking a key
// would pass on the mask. The agent request and the incomplete-recording rule are removed.
//
// A rule or grader that gives no verdict for that reason keeps its verdict on the original text, if
// isUnchanged is true for its version key.
func gradeStoredRecord(record *evidence.Record, isUnchanged func(key string) bool, grade func()) {
	request, stored := execute.RemoveAgentRequest(record), record.Clone()
	record.Rules = slices.DeleteFunc(record.Rules, execute.IsIncompleteRecordingRule)
	record.Reply = execute.RestoreReply(record)
	isAltered := record.Reply == nil || secret.OmitMasked(record) != record || slices.ContainsFunc(record.ToolCalls, func(call evidence.ToolCall) bool {
		return call.Args == nil || string(call.Args) == evidence.Omitted || strings.HasSuffix(call.Output, "…")
	})

	secret.WithMasksOmitted(record, grade)

	record.Reply = stored.Reply
	record.ToolCalls = append(record.ToolCalls, request...)
	for _, old := range stored.Rules {
		i := slices.IndexFunc(record.Rules, func(r evidence.Rule) bool { return r.Name == old.Name })
		if execute.IsIncompleteRecordingRule(old) {
			record.Rules = append(record.Rules, old)
		} else if isAltered && i >= 0 && isUnchanged("rule/"+old.Name) && !record.HasVerdictChanged(stored, old.Name) &&
			(old.State == evidence.Failed || record.Rules[i].State == evidence.Unavailable) {
			record.Rules[i] = old
		}
	}
	for _, old := range stored.Quality {
		i := slices.IndexFunc(record.Quality, func(q evidence.Quality) bool { return q.Grader == old.Grader && q.Score == nil && q.Judge == nil })
		if isAltered && i >= 0 && old.Judge == nil && isUnchanged("quality/"+old.Grader) && !record.HasVerdictChanged(stored, old.Grader) {
			record.Quality[i] = old
		}
	}
	if execute.IsInterrupted(record) {
		execute.RetainFailedRules(record)
	}
}
