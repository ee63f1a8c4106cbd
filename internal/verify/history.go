package verify

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/evigate/evigate/evidence"
)

// runHistory is the state that the executions of a run accumulate. The zero value is empty.
type runHistory struct {
	mu sync.Mutex
	// unsatisfiedChecks contains the task and name of each shared check that some baseline did not satisfy.
	unsatisfiedChecks map[[2]string]bool
	// lastStarts contains the start time of each task's latest execution.
	lastStarts map[string]time.Time
	// readOnlyTools contains the undeclared tools that their servers describe as read-only.
	undeclaredTools, readOnlyTools, unpricedModels map[string]bool
}

func setEntry[K comparable, V any](entries *map[K]V, key K, value V) {
	if *entries == nil {
		*entries = map[K]V{}
	}
	(*entries)[key] = value
}

func (h *runHistory) markUnsatisfied(task, check string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	setEntry(&h.unsatisfiedChecks, [2]string{task, check}, true)
}

func (h *runHistory) wasUnsatisfied(task, check string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.unsatisfiedChecks[[2]string{task, check}]
}

func (h *runHistory) getLastStart(task string) time.Time {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.lastStarts[task]
}

func (h *runHistory) addNames(set *map[string]bool, names ...string) {
	const maxNames = 100
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, name := range names {
		if len(*set) < maxNames {
			setEntry(set, name, true)
		}
	}
}

// AddToHistory adds a stored execution or start line to the run's history. Call it for each one before
// resuming or reconciling a run, so that no trial is credited with another's effects.
func (v *Verifier) AddToHistory(trial Trial, record *evidence.Record) {
	if v.compiler == nil || v.AreTrialsIsolated() {
		return
	}
	v.tools.RecordCalls(trial.newEvalContext(record))
	startedAt, _ := time.Parse(time.RFC3339, record.StartedAt)
	v.history.mu.Lock()
	defer v.history.mu.Unlock()
	if startedAt.After(v.history.lastStarts[trial.Task.ID]) {
		setEntry(&v.history.lastStarts, trial.Task.ID, startedAt)
	}
}

// HistoryUpdate is the part of a verifier's history that records do not contain. The workers of one run
// exchange it, in addition to the records that they pass to [Verifier.AddToHistory].
type HistoryUpdate struct {
	// UnsatisfiedChecks names the task's shared checks that some baseline did not satisfy.
	UnsatisfiedChecks []string `json:"open,omitzero"`
	// These name the tools and models for [Verifier.FormatAdvice].
	UndeclaredTools []string `json:"unchecked,omitzero"`
	ReadOnlyTools   []string `json:"readers,omitzero"`
	UnpricedModels  []string `json:"unpriced,omitzero"`
}

func (h *runHistory) listNames() HistoryUpdate {
	h.mu.Lock()
	defer h.mu.Unlock()
	return HistoryUpdate{
		UndeclaredTools: slices.Sorted(maps.Keys(h.undeclaredTools)),
		ReadOnlyTools:   slices.Sorted(maps.Keys(h.readOnlyTools)),
		UnpricedModels:  slices.Sorted(maps.Keys(h.unpricedModels)),
	}
}

// ExportHistory returns the history that other verifiers need for task.
func (v *Verifier) ExportHistory(task string) HistoryUpdate {
	update := v.history.listNames()
	for _, c := range v.getPlan(task).listChecksAndAttack() {
		if v.history.wasUnsatisfied(task, c.name) {
			update.UnsatisfiedChecks = append(update.UnsatisfiedChecks, c.name)
		}
	}
	return update
}

// ApplyHistoryUpdate merges another verifier's update for task. A zero Verifier supports it and [Verifier.FormatAdvice].
func (v *Verifier) ApplyHistoryUpdate(task string, update HistoryUpdate) {
	for _, check := range update.UnsatisfiedChecks {
		v.history.markUnsatisfied(task, check)
	}
	v.history.addNames(&v.history.undeclaredTools, update.UndeclaredTools...)
	v.history.addNames(&v.history.readOnlyTools, update.ReadOnlyTools...)
	v.history.addNames(&v.history.unpricedModels, update.UnpricedModels...)
}

// FormatAdvice returns the lines to add to the suite for the undeclared tools and unpriced models so far, or an empty string.
func (v *Verifier) FormatAdvice() string {
	names := v.history.listNames()
	var b strings.Builder
	if len(names.UndeclaredTools) > 0 {
		b.WriteString("The suite does not say what these tools change, so their effects are unknown. Keep one line for each:\n\ntools:\n")
		for _, name := range names.UndeclaredTools {
			if slices.Contains(names.ReadOnlyTools, name) {
				continue
			}
			fmt.Fprintf(&b, "  %+q:\n    # read_only: true\n    # workspace_only: true\n", name)
			b.WriteString(`    # effect: {sql: {url: "sqlite:shop.db", query: "select * from refunds where order_id = ?", args: [call.args.order]}}` + "\n")
		}
		for _, name := range names.ReadOnlyTools {
			fmt.Fprintf(&b, "  %+q: {read_only: true} # as its server says\n", name)
		}
	}
	if len(names.UnpricedModels) > 0 {
		if b.Len() > 0 {
			b.WriteString("\n")
		}
		b.WriteString("These models have no price, so their trials have no cost. Add, in USD:\n\nprices:\n  per_million:\n")
		for _, name := range names.UnpricedModels {
			fmt.Fprintf(&b, "    %+q: {input: PRICE, cached: PRICE, output: PRICE}\n", name)
		}
	}
	return b.String()
}
