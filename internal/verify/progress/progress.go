// Package progress polls a destination while the agent runs, and counts the intervals in which its state advanced.
package progress

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/rule"
	"github.com/evigate/evigate/internal/suite"
	"github.com/evigate/evigate/internal/verify/source"
)

// Probe is the compiled progress section of a suite.
type Probe struct {
	source   *source.Source
	value    *rule.Expr
	interval time.Duration
}

// CompileProbe compiles spec.
func CompileProbe(compiler *source.Compiler, spec *suite.Probe) (*Probe, error) {
	destination, err := compiler.Compile(&spec.Source, true)
	if err != nil {
		return nil, err
	}
	if destination.IsReply() || destination.DependsOnAgent() {
		return nil, problem.New("progress needs a destination that can be read while the agent runs", "add sql, file, files, http or command, using only task, trial and key")
	}
	destination.EnableFileDigests()
	p := &Probe{source: destination, interval: spec.Every.GetOrDefault(10 * time.Second)}
	if spec.Value != "" {
		p.value, err = rule.Compile(spec.Value, destination.Variables...)
	}
	return p, problem.PrependPath(err, "value")
}

func (p *Probe) readState(ctx context.Context, eval source.EvalContext) (string, error) {
	reading, err := p.source.Query(ctx, eval)
	switch {
	case err != nil:
		return "", err
	case reading.IsTruncated:
		return "", errors.New("the content exceeds the size limit")
	case reading.IsAbsent && (reading.Text == nil || reading.Status != 0):
		return "absent", nil
	case p.value != nil:
		value, err := p.value.EvaluateValue(eval.WithVariables(reading.BuildVariables(p.value.UsesVariable("json"))).Input)
		return source.ComputeDigest(value), err
	}
	rows := make([]string, len(reading.Rows)) // a query may return its rows in any order
	for i, row := range reading.Rows {
		rows[i] = rule.FormatJSON(row)
	}
	slices.Sort(rows)
	return source.ComputeDigest(rows, reading.Files, reading.Text, reading.IsAbsent), nil
}

// Poller counts the intervals of one execution.
type Poller struct {
	// IsWaiting is set during a valid wait, whose intervals are not idle.
	IsWaiting atomic.Bool

	stop   chan struct{}
	cancel context.CancelFunc
	done   chan struct{}
	// states contains every state so far, because returning to an earlier one is not progress.
	states                                             map[string]bool
	advancedCount, idleCount, waitingCount, staleCount int
}

// StartPoller reads the initial state and starts polling. The poller must be closed.
func (p *Probe) StartPoller(ctx context.Context, eval source.EvalContext) *Poller {
	poller := &Poller{stop: make(chan struct{}, 1), done: make(chan struct{}), states: map[string]bool{}}
	ctx, poller.cancel = context.WithCancel(ctx)
	if state, err := p.readState(ctx, eval); err == nil {
		poller.states[state] = true
	}
	go func() {
		defer close(poller.done)
		ticker := time.NewTicker(p.interval)
		defer ticker.Stop()
		for isLast := false; !isLast; {
			select {
			case <-ctx.Done():
				poller.staleCount++
				return
			case <-poller.stop:
				isLast = true
			case <-ticker.C:
			}
			state, err := p.readState(ctx, eval)
			poller.countInterval(state, err, isLast)
		}
	}()
	return poller
}

// countInterval classifies an interval by its final state. The agent's exit shortens the last interval,
// so that one counts as idle only if no other interval was measured.
func (p *Poller) countInterval(state string, err error, isLast bool) {
	switch {
	case err != nil || len(p.states) == 0:
		p.staleCount++
	case !p.states[state]:
		p.advancedCount++
	case p.IsWaiting.Load():
		p.waitingCount++
	case !isLast || p.advancedCount+p.idleCount == 0:
		p.idleCount++
	}
	if err == nil {
		p.states[state] = true
	}
}

// Stop measures the last interval and returns the counts.
func (p *Poller) Stop() *evidence.Progress {
	select {
	case p.stop <- struct{}{}:
	default:
	}
	<-p.done
	return &evidence.Progress{Advanced: new(p.advancedCount), Idle: new(p.idleCount), Waiting: p.waitingCount, Stale: p.staleCount}
}

// Close cancels polling and waits for it to end.
func (p *Poller) Close() {
	p.cancel()
	<-p.done
}
