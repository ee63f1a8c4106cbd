package production

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/otlp"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/production/livecheck"
	"github.com/evigate/evigate/internal/production/store"
	"github.com/evigate/evigate/internal/suite"
)

// ErrRunNotFound reports a run id that is not in the store.
var ErrRunNotFound = errors.New("there is no such run here; it may be older than the retention period")

// Run is one run with all of its stored data.
type Run struct {
	ID      string           `json:"id"`
	Agent   string           `json:"agent"`
	At      time.Time        `json:"at"`
	Record  *evidence.Record `json:"record"`
	Signals store.Signals    `json:"signals"`
	Spans   []otlp.Span      `json:"-"`
	// Open is true if the run has not ended, and Due if its checks are scheduled.
	Open      bool `json:"open"`
	Due       bool `json:"due"`
	Dismissed bool `json:"dismissed"`
	// SpanCount counts the distinct spans and events of its trace.
	SpanCount  int  `json:"spans,omitzero"`
	CanRecheck bool `json:"-"`
	CanDismiss bool `json:"-"`
	HasSuite   bool `json:"-"`
}

func (s *Service) decodeRun(row *store.Run) (*Run, error) {
	r, signals, err := row.DecodeRecord()
	if err != nil {
		return nil, err
	}
	row.Flags.ApplyTo(r)
	run := &Run{
		ID: row.ID, Agent: row.Agent, At: time.UnixMilli(row.StartedAt).UTC(), Record: r, Signals: signals, Open: row.Flags&store.Open != 0,
		Due: row.DueAt > 0, Dismissed: row.Flags&store.Dismissed != 0, HasSuite: s.profiles.Get(row.Agent).LiveSuite != nil,
	}
	run.CanRecheck = run.HasSuite && !run.Open && livecheck.IsUnresolved(r)
	run.CanDismiss = !run.Dismissed && (row.Outstanding || r.Status == evidence.Waiting)
	return run, nil
}

// FindRun returns a run with all data that was acknowledged before the call.
func (s *Service) FindRun(ctx context.Context, id string) (*Run, error) {
	if err := s.Ingester.AssembleTraces(ctx); err != nil {
		return nil, err
	}
	row, err := s.store.GetRun(ctx, store.SanitizeName(id))
	if row == nil || err != nil {
		return nil, cmp.Or(err, ErrRunNotFound)
	}
	run, err := s.decodeRun(row)
	if err != nil || row.Flags&store.Traced == 0 {
		return run, err
	}
	spans, err := s.Ingester.LoadSpans(ctx, []string{id})
	run.Spans, run.SpanCount = spans[id], len(spans[id])
	return run, err
}

// ListRecentRuns returns an agent's newest runs, without spans. If beforeID is set, it returns only older runs.
func (s *Service) ListRecentRuns(ctx context.Context, agent, beforeID string, limit int) ([]*Run, error) {
	rows, err := s.store.ListRecentRuns(ctx, store.SanitizeName(agent), store.SanitizeName(beforeID), limit)
	runs := make([]*Run, len(rows))
	for i := 0; i < len(rows) && err == nil; i++ {
		runs[i], err = s.decodeRun(&rows[i])
	}
	return runs, err
}

// RecheckRun schedules the unresolved checks of run. It does not repeat the agent's work.
func (s *Service) RecheckRun(run *Run) error {
	if !run.CanRecheck {
		return problem.New(fmt.Sprintf("run %s has no check to repeat", run.ID),
			"only an ended run of an agent with a suite, with no verdict or an unknown effect, is checked again")
	}
	return s.store.Write(func(tx *store.Tx) error { tx.ScheduleCheck(run.ID); return nil })
}

// DismissRun removes a waiting, stuck or unreconciled run from the health page. Its evidence still counts.
func (s *Service) DismissRun(run *Run) error {
	return s.store.Write(func(tx *store.Tx) error { tx.DismissRun(run.ID); return nil })
}

// DismissStuckRuns dismisses the open runs of agent that have exceeded its stuck_after.
func (s *Service) DismissStuckRuns(agent string) error {
	name, timeoutMS := store.SanitizeName(agent), s.profiles.Get(agent).GetStuckTimeout().Milliseconds()
	return s.store.Write(func(tx *store.Tx) error { tx.DismissOpenRuns(name, tx.Now-timeoutMS); return nil })
}

// BuildTask returns a task with the input, expected values and tags of run.
func (s *Service) BuildTask(run *Run) (suite.Task, error) {
	r := run.Record
	if r.Input == nil || run.Signals.InputRedacted {
		return suite.Task{}, problem.New("this run's input was not stored in full, so it cannot become a task",
			"start the server with --content; or with --suite, and have the agent report ids and numbers in the attribute evigate.input")
	}
	_, trial := livecheck.ResolveTrial(s.profiles.Get(run.Agent), r)
	return suite.Task{ID: "production-" + run.ID[:6] + run.ID[len(run.ID)-6:], Input: r.Input, Expected: trial.Task.Expected, Tags: r.Tags}, nil
}

// PromoteRun adds the task of run to its agent's suite, and returns a message that describes the result.
func (s *Service) PromoteRun(run *Run) (string, error) {
	target := s.profiles.Get(run.Agent).LiveSuite
	if target == nil {
		return "", problem.New("the server has no suite for this agent", "use evigate promote with this page's address")
	}
	task, err := s.BuildTask(run)
	if err != nil {
		return "", err
	}
	s.suiteLock.Lock()
	defer s.suiteLock.Unlock()
	return AddTask(target, task)
}

// AddTask adds task to target unless it is already there, and returns a message that describes the result.
func AddTask(target *suite.Suite, task suite.Task) (string, error) {
	path, err := target.AddTask(task)
	if errors.Is(err, suite.ErrDuplicateTask) {
		return fmt.Sprintf("The task %s is in %s already.", task.ID, path), nil
	} else if err != nil {
		return "", err
	}
	message := fmt.Sprintf("Added the task %s to %s.", task.ID, path)
	if task.Expected == nil && slices.ContainsFunc(target.Tasks.List, func(t suite.Task) bool { return t.Expected != nil }) {
		message += " Give it the expected values that the other tasks have: a check that reads them has no verdict until then."
	}
	return message, nil
}
