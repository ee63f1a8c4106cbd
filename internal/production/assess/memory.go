package assess

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/production/settings"
	"github.com/evigate/evigate/internal/production/store"
	"github.com/evigate/evigate/internal/textfmt"
)

const (
	// At this fraction of its limit, a context is about to lose its earliest content.
	contextUsageThreshold = 0.9
	// maxMemoryKeys limits the keys whose writes are tracked. Reads of other keys are not compared.
	maxMemoryKeys = 200_000
)

// memoryStats accumulates an agent's memory operations and context usage.
type memoryStats struct {
	coverage
	operationCount, comparedReadCount int
	failed, mismatched, nearlyFull    runExamples
	// lastWrites contains the last two writes of each key, by the key's hash.
	lastWrites map[uint64][2]memoryWrite
	// untrackedCount counts the writes of keys beyond maxMemoryKeys.
	untrackedCount int

	// maxInputTokens is the largest input of one call, and maxContextUsage the largest fraction of a known limit.
	maxInputTokens  int
	maxContextUsage float64
}

type memoryWrite struct {
	at       int64
	digest   uint64
	runIndex int
}

func (m *memoryStats) observeRun(agent *settings.Agent, run *store.Run, r *evidence.Record, signals *store.Signals) {
	ops := signals.Memory
	if len(ops) == 0 && len(agent.Memory.Reads)+len(agent.Memory.Writes) > 0 {
		for i := range r.ToolCalls {
			c := &r.ToolCalls[i]
			op := store.MemoryOp{Op: store.MemoryRead, Key: c.Name, Failed: c.Result == evidence.CallError || c.Effect == evidence.EffectFailed}
			if slices.Contains(agent.Memory.Writes, c.Name) {
				op.Op = store.MemoryWrite
			}
			if op.Op == store.MemoryWrite || slices.Contains(agent.Memory.Reads, c.Name) {
				ops = append(ops, op)
			}
		}
	}
	for _, op := range ops {
		m.observeOperation(run, r, op)
	}
	if m.measureContext(agent, run, r, signals.ContextLimit) || len(ops) > 0 {
		m.addRun(run)
	}
}

func (m *memoryStats) observeOperation(run *store.Run, r *evidence.Record, op store.MemoryOp) {
	m.operationCount++
	if op.Failed {
		m.failed.addRun(run, r, problem.FormatReason("a "+op.Op+" failed", op.Key))
		return
	}
	key, current := xxh3.HashString(op.Key), memoryWrite{cmp.Or(op.At, run.StartedAt), xxh3.HashString(op.Digest), m.runCount}
	last, isTracked := m.lastWrites[key]
	switch isWrite := op.Op == store.MemoryWrite; {
	case op.Key == "":
	case isWrite && op.Digest == "":
		delete(m.lastWrites, key) // its value is now unknown
	case isWrite && isTracked && current.at < last[0].at:
		m.lastWrites[key] = [2]memoryWrite{last[0], current}
	case isWrite && (isTracked || len(m.lastWrites) < maxMemoryKeys):
		m.lastWrites[key] = [2]memoryWrite{current, last[0]}
	case isWrite:
		m.untrackedCount++
	case op.Op == store.MemoryRead && isTracked && op.Digest != "" && current.at >= last[0].at:
		m.comparedReadCount++
		// A run that started before another run's write ended may correctly read the previous value.
		if current.digest != last[0].digest && (current.digest != last[1].digest || run.StartedAt > last[0].at || current.runIndex == last[0].runIndex) {
			m.mismatched.addRun(run, r, op.Key+" did not read back as it was written")
		}
	}
}

// measureContext records the context usage of r, and reports whether its limit is known.
func (m *memoryStats) measureContext(agent *settings.Agent, run *store.Run, r *evidence.Record, reportedLimit int) bool {
	contextUsage := -1.0
	for i := range r.Usage {
		if u := &r.Usage[i]; u.Input != nil && !u.Summed {
			m.maxInputTokens = max(m.maxInputTokens, *u.Input)
			if limit := cmp.Or(max(reportedLimit, 0), agent.GetContextLimit(u.Model)); limit > 0 {
				contextUsage = max(contextUsage, float64(*u.Input)/float64(limit))
			}
		}
	}
	m.maxContextUsage = max(m.maxContextUsage, contextUsage)
	if contextUsage >= contextUsageThreshold {
		m.nearlyFull.addRun(run, r, "its context was "+formatPercent(contextUsage)+" full")
	}
	return contextUsage >= 0
}

func (w *windowStats) buildMemorySignal() Signal {
	m := &w.memory
	s := w.newSignal("memory", "Memory", m.coverage, w.all.runCount)
	s.Summary = "No read or write of memory is recorded. "
	if m.operationCount > 0 {
		s.Figure = textfmt.FormatCount(m.operationCount-m.failed.count-m.mismatched.count) + " of " + textfmt.FormatCount(m.operationCount)
		s.Summary = fmt.Sprintf("reads and writes worked; %s compared with the write before. ", textfmt.Pluralize(m.comparedReadCount, "read"))
	}
	switch {
	case m.maxContextUsage > 0:
		s.Summary += fmt.Sprintf("The fullest context was %s of its limit.", formatPercent(m.maxContextUsage))
	case m.maxInputTokens > 0:
		s.Summary += fmt.Sprintf("The largest context was %s tokens; its limit is not set.", textfmt.FormatCount(m.maxInputTokens))
	}
	if m.operationCount == 0 && s.State == Healthy && len(w.Memory.Reads)+len(w.Memory.Writes) > 0 {
		s.addFinding("", Incomplete, nil, "none of the tools named as memory has been called")
	}
	if m.untrackedCount > 0 {
		s.addFinding("", Incomplete, nil, "the window writes more than %s keys, so %s cannot be compared with later reads",
			textfmt.FormatCount(maxMemoryKeys), textfmt.Pluralize(m.untrackedCount, "write"))
	}
	if m.failed.count > 0 {
		s.addFinding("memory_failed", Failing, m.failed.listLatest(), "%s of %s failed", textfmt.FormatCount(m.failed.count), textfmt.Pluralize(m.operationCount, "memory operation"))
	}
	if m.mismatched.count > 0 {
		s.addFinding("memory_lost", Failing, m.mismatched.listLatest(), "%s did not give what was written", textfmt.Pluralize(m.mismatched.count, "read"))
	}
	if m.nearlyFull.count > 0 {
		s.addFinding("context_full", Failing, m.nearlyFull.listLatest(), "%s filled %s or more of the context",
			textfmt.Pluralize(m.nearlyFull.count, "run"), formatPercent(contextUsageThreshold))
	}
	return s
}
