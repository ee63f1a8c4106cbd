package engine

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/textfmt"
)

// Set is resolved evidence. It is safe for concurrent use.
type Set struct {
	// Variants are in the order of their run line, or else sorted by name.
	Variants []*Variant
	// Notes are the readers' warnings about the input.
	Notes []string

	options *Options
	names   []Name
	runRank []int // by source: the index of its run in runs
	runs    []string
	blocks  [][]byte
}

// Variant is the evidence on one version of an agent.
type Variant struct {
	Name string
	// Runs are the merged run lines of the variant's runs, sorted by id.
	Runs []*evidence.Run
	// Trials counts the recorded trials, and Missing those that were planned or truncated.
	Trials, Missing int
	// Truncated counts the missing trials whose only evidence is a truncated line.
	Truncated int
	// Overlap is the first task that has trials in two runs, or nil.
	Overlap *Overlap
	// VersionConflict is set if the variant's run lines state two versions or two fingerprints.
	VersionConflict *VersionConflict
	// DefaultK is the most common number of trials per task, the larger on a tie.
	DefaultK int
	// Stop is the early stop that left the variant's run unfinished, or nil.
	Stop *evidence.Stop
	// Set stores the variant's rows.
	Set *Set

	tasks     []TaskRows
	maxTrials int
	planned   map[int]int // by source
	counts    resolutionCounts
}

// Overlap is a task that has trials in two runs.
type Overlap struct {
	Task string
	Runs [2]string // the two files, or the two run ids if the file is the same
}

// TaskRows contains the highest revision of each execution of one task, sorted by run, trial and attempt.
type TaskRows struct {
	ID   string
	Rows []Address
}

// IterateTrials yields the attempts of each trial.
func (t TaskRows) IterateTrials(yield func([]Address) bool) {
	for start, end := 0, 0; start < len(t.Rows); start = end {
		for end = start + 1; end < len(t.Rows) && t.Rows[end]&rerunBit != 0; {
			end++
		}
		if !yield(t.Rows[start:end:end]) {
			return
		}
	}
}

// CountTrials returns the number of trials.
func (t TaskRows) CountTrials() (n int) {
	for range t.IterateTrials {
		n++
	}
	return n
}

// Resolve resolves the duplicates, revisions and attempts of all records received so far, by the rules of
// package history. No sink may be in use during the call. Records that are received later do not change
// the returned set.
func (c *Collector) Resolve() (*Set, error) {
	// The options are copied, so that a set does not keep its collector's tables alive.
	s := &Set{options: new(c.options), names: c.names.list}
	byName := map[string]*Variant{}
	variant := func(name string) *Variant {
		if byName[name] == nil {
			byName[name] = &Variant{Name: name, Set: s, planned: map[int]int{}}
		}
		return byName[name]
	}
	s.groupRows(c.shards, variant)
	lines := mergeRunLines(c.shards)
	s.rankRuns(byName, lines)
	described, declared := s.collectPlans(lines)
	for name := range declared {
		variant(name)
	}
	if err := c.options.checkCombinedLimits(len(byName), c.shards); err != nil {
		return nil, err
	}
	markVersionConflicts(c.shards, byName)
	s.sortVariants(byName, lines)
	for _, v := range s.Variants {
		if err := v.resolveRows(); err != nil {
			return nil, err
		}
		v.applyPlans(described, declared[v.Name])
	}
	truncatedCounts := map[*Variant]int{}
	for _, shard := range c.shards {
		s.Notes = append(s.Notes, shard.notes...)
		for _, truncated := range shard.truncatedLines {
			for _, v := range s.findAffectedVariants(truncated) {
				truncatedCounts[v]++
			}
			s.Notes = append(s.Notes, fmt.Sprintf("%s: the last line is cut short, as a crash leaves it; it counts as a missing trial", truncated.origin))
		}
	}
	// Each truncated line is one missing trial, unless a plan or a start line already accounts for it.
	for v, n := range truncatedCounts {
		v.Truncated = max(n-v.counts.interrupted-v.Missing, 0)
		v.Missing += v.Truncated
	}
	slices.Sort(s.Notes)
	s.Notes = slices.Compact(s.Notes)
	return s, nil
}

func (s *Set) rankRuns(variants map[string]*Variant, lines []*evidence.Run) {
	for _, v := range variants {
		for source := range v.planned {
			s.runs = append(s.runs, s.names[source].Key)
		}
	}
	for _, line := range lines {
		s.runs = append(s.runs, line.Run)
	}
	slices.Sort(s.runs)
	s.runs = slices.Compact(s.runs)
	s.runRank = make([]int, len(s.names))
	for id, name := range s.names {
		s.runRank[id], _ = slices.BinarySearch(s.runs, name.Key)
	}
}

func (s *Set) sortVariants(variants map[string]*Variant, lines []*evidence.Run) {
	declared := map[string]int{}
	for _, run := range lines {
		for _, v := range run.Variants {
			if _, ok := declared[v.Name]; !ok {
				declared[v.Name] = len(declared) - len(variants)
			}
		}
	}
	s.Variants = slices.SortedFunc(maps.Values(variants), func(a, b *Variant) int {
		return cmp.Or(cmp.Compare(declared[a.Name], declared[b.Name]), textfmt.CompareNatural(a.Name, b.Name))
	})
}

// resolutionCounts is the result of resolving a range of tasks.
type resolutionCounts struct {
	byRun       map[int]int // trials, by run rank
	byTrials    map[int]int // tasks, by their number of trials
	interrupted int         // trials whose last attempt is a start line
	overlap     *Overlap
	err         error
}

func (t *resolutionCounts) merge(later resolutionCounts) {
	t.err, t.overlap = cmp.Or(t.err, later.err), cmp.Or(t.overlap, later.overlap)
	t.interrupted += later.interrupted
	addCounts(t.byRun, later.byRun)
	addCounts(t.byTrials, later.byTrials)
}

func addCounts[K comparable](to, from map[K]int) {
	for key, n := range from {
		to[key] += n
	}
}

// resolveRows sorts each task's rows, and removes duplicates and superseded revisions.
func (v *Variant) resolveRows() error {
	all := resolutionCounts{byRun: map[int]int{}, byTrials: map[int]int{}}
	MapInOrder(TaskRange{Variant: v, Tasks: v.tasks}.Split(), v.resolveTasks, all.merge)
	v.counts, v.Overlap, v.DefaultK = all, all.overlap, 1
	for _, trials := range slices.Sorted(maps.Keys(all.byTrials)) {
		v.Trials += trials * all.byTrials[trials]
		v.maxTrials = trials
		if all.byTrials[trials] >= all.byTrials[v.DefaultK] {
			v.DefaultK = trials
		}
	}
	return all.err
}

func (v *Variant) resolveTasks(taskRange TaskRange) resolutionCounts {
	s := v.Set
	t := resolutionCounts{byRun: map[int]int{}, byTrials: map[int]int{}}
	var rows []rowHeader
	var order []int32
	for i := range taskRange.Tasks {
		task := &taskRange.Tasks[i]
		rows, order, t.err = s.sortHeaders(task, rows, order)
		if t.err != nil {
			return t
		}
		task.Rows = task.Rows[:0]
		trials, inRun, isInterrupted := 0, 0, false
		var previous *rowHeader
		for _, n := range order {
			r := &rows[n]
			same := previous != nil && s.isSameTrial(previous, r)
			if same && previous.attempt == r.attempt {
				if r.revision >= 0 && r.revision == previous.revision && r.digest != previous.digest {
					t.err = v.newConflictError(task.ID, previous, r)
					return t
				}
				previous = r
				continue
			}
			if previous != nil && s.runRank[previous.source] != s.runRank[r.source] {
				t.byRun[s.runRank[previous.source]] += inRun
				inRun = 0
				if t.overlap == nil {
					t.overlap = s.newOverlap(task.ID, previous, r)
				}
			}
			if same {
				r.address |= rerunBit
			} else {
				trials, inRun = trials+1, inRun+1
			}
			if isInterrupted && !same {
				t.interrupted++
			}
			task.Rows, previous, isInterrupted = append(task.Rows, r.address), r, r.revision < 0
		}
		if isInterrupted {
			t.interrupted++
		}
		t.byRun[s.runRank[previous.source]] += inRun
		t.byTrials[trials]++
	}
	return t
}

func (s *Set) newOverlap(task string, a, b *rowHeader) *Overlap {
	first, second := s.names[a.source], s.names[b.source]
	if first.Qualifier == second.Qualifier {
		return &Overlap{task, [2]string{first.Key, second.Key}}
	}
	return &Overlap{task, [2]string{first.Qualifier, second.Qualifier}}
}

func (v *Variant) newConflictError(task string, a, b *rowHeader) error {
	first, differ := v.Set.getOrigin(a), "differ"
	if bytes.Equal(v.Set.readBody(a.address), v.Set.readBody(b.address)) {
		differ = "differ in spelling, or in a field that no metric reads"
	}
	return &problem.Error{
		File: v.Set.getOrigin(b).File, Line: b.line,
		Cause: fmt.Sprintf("this row and %s %s, yet both are variant %q, task %q, trial %d, attempt %d, revision %d",
			first, differ, v.Name, task, a.trial, a.attempt, a.revision),
		Remedy: `give one of them its own "trial", or a higher "revision" if it corrects the other`,
	}
}

// mergeRunLines merges the lines of each run, and returns the runs sorted by id. If two lines set the same
// field, the higher sequence takes precedence.
func mergeRunLines(shards []*shard) []*evidence.Run {
	type sortableLine struct {
		line *evidence.Run
		text string // a tie-breaker that does not depend on the input order
	}
	var lines []sortableLine
	for _, shard := range shards {
		for _, run := range shard.runs {
			text, _ := json.Marshal(run.value) // it was decoded from JSON
			lines = append(lines, sortableLine{run.value, string(text)})
		}
	}
	slices.SortFunc(lines, func(a, b sortableLine) int {
		return cmp.Or(cmp.Compare(a.line.Run, b.line.Run), cmp.Compare(a.line.Sequence, b.line.Sequence), cmp.Compare(a.text, b.text))
	})
	var merged, ofRun []*evidence.Run
	for i, l := range lines {
		ofRun = append(ofRun, l.line)
		if i+1 == len(lines) || lines[i+1].line.Run != l.line.Run {
			run := &evidence.Run{}
			run.Merge(ofRun...)
			merged, ofRun = append(merged, run), ofRun[:0]
		}
	}
	return merged
}

// collectPlans returns each run's merged line, and the number of trials that each run plans for each
// variant name. Both are indexed by run rank.
func (s *Set) collectPlans(lines []*evidence.Run) (described []*evidence.Run, declared map[string]map[int]int) {
	described, declared = make([]*evidence.Run, len(s.runs)), map[string]map[int]int{}
	for _, line := range lines {
		rank, _ := slices.BinarySearch(s.runs, line.Run)
		described[rank] = line
		for _, v := range line.Variants {
			if declared[v.Name] == nil {
				declared[v.Name] = map[int]int{}
			}
			declared[v.Name][rank] = v.Planned
		}
	}
	return described, declared
}

// applyPlans sets v.Runs, and counts the planned trials that have no record.
func (v *Variant) applyPlans(described []*evidence.Run, declared map[int]int) {
	s := v.Set
	planned := map[int]int{} // by run rank
	maps.Copy(planned, declared)
	for source, n := range v.planned {
		rank := s.runRank[source]
		if line := described[rank]; line != nil {
			n = max(n, line.Planned)
		}
		planned[rank] = max(planned[rank], n)
	}
	for _, rank := range slices.Sorted(maps.Keys(planned)) {
		v.Missing += max(planned[rank]-v.counts.byRun[rank], 0)
		run := cmp.Or(described[rank], &evidence.Run{Run: s.runs[rank]})
		v.Runs = append(v.Runs, run)
		// A stopped run counts as finished only if all of its planned trials are recorded.
		if v.Stop == nil && (planned[rank] == 0 || planned[rank] > v.counts.byRun[rank]) {
			v.Stop = run.Stop
		}
		v.maxTrials = max(v.maxTrials, run.Trials)
	}
	if v.VersionConflict == nil {
		v.VersionConflict = v.findUnstatedVersion(described)
	}
}

// findAffectedVariants returns the variants that a truncated line may belong to: the one that it names, or
// else all variants in its file.
func (s *Set) findAffectedVariants(truncated located[string]) []*Variant {
	var affected []*Variant
	for _, v := range s.Variants {
		if v.Name == truncated.value {
			return []*Variant{v}
		}
		for source := range v.planned {
			if s.names[source].Qualifier == truncated.origin.File {
				affected = append(affected, v)
				break
			}
		}
	}
	if len(affected) == 0 {
		return s.Variants
	}
	return affected
}

// FindIdleResult returns the highest result of the idle agent in the variant's runs, or nil.
func (v *Variant) FindIdleResult() *evidence.Idle {
	var best *evidence.Idle
	for _, run := range v.Runs {
		if run.Idle != nil && (best == nil || len(run.Idle.Passed) > len(best.Passed)) {
			best = run.Idle
		}
	}
	return best
}
