package engine

import (
	"cmp"
	"maps"
	"math"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/engine/counter"
	"github.com/evigate/evigate/internal/finding"
	"github.com/evigate/evigate/internal/textfmt"
)

// This file determines which agent version a variant's trials come from, and whether two variants
// contain the same trials.

// VersionConflict describes two runs that use one variant name for different agents, or of which only one
// identifies its agent.
type VersionConflict struct {
	// Field is the key of [evidence.RunVariant] that differs: version or fingerprint.
	Field string
	// Values are its two values, and Origins the locations of the lines that state them.
	Values  [2]string
	Origins [2]evidence.Origin
}

// versionStatement is the value of one identity field of one variant in one run line.
type versionStatement struct {
	variant, field, value, run string
	sequence                   int
	origin                     evidence.Origin
}

// listVersionStatements returns the statements that no higher sequence of the same run replaces, in
// an order that does not depend on the shards. It reads unmerged lines, because two files, or two
// runs concatenated in one file, can share a run id.
func listVersionStatements(shards []*shard) []versionStatement {
	var statements []versionStatement
	highestSequence := map[[3]string]int{}
	for _, shard := range shards {
		for _, line := range shard.runs {
			run := line.value
			for _, v := range run.Variants {
				for _, field := range [...][2]string{{"version", v.Version}, {"fingerprint", v.Fingerprint}} {
					if field[1] == "" {
						continue
					}
					statements = append(statements, versionStatement{v.Name, field[0], field[1], run.Run, run.Sequence, line.origin})
					key := [3]string{v.Name, field[0], run.Run}
					if highest, seen := highestSequence[key]; !seen || run.Sequence > highest {
						highestSequence[key] = run.Sequence
					}
				}
			}
		}
	}
	statements = slices.DeleteFunc(statements, func(s versionStatement) bool {
		return s.sequence < highestSequence[[3]string{s.variant, s.field, s.run}]
	})
	slices.SortFunc(statements, func(a, b versionStatement) int {
		// Fields are in descending order, so a version is reported before a fingerprint.
		return cmp.Or(cmp.Compare(a.variant, b.variant), cmp.Compare(b.field, a.field), textfmt.CompareNatural(a.value, b.value),
			cmp.Compare(a.origin.File, b.origin.File), cmp.Compare(a.origin.Line, b.origin.Line))
	})
	return statements
}

func markVersionConflicts(shards []*shard, variants map[string]*Variant) {
	statements := listVersionStatements(shards)
	for i := 1; i < len(statements); i++ {
		a, b := &statements[i-1], &statements[i]
		if v := variants[a.variant]; a.variant == b.variant && a.field == b.field && a.value != b.value && v.VersionConflict == nil {
			v.VersionConflict = &VersionConflict{a.field, [2]string{a.value, b.value}, [2]evidence.Origin{a.origin, b.origin}}
		}
	}
}

// findUnstatedVersion returns a conflict if the variant has trials in a run that states its version
// or fingerprint and in one that states neither. runsByRank has nil for a run with no run line.
func (v *Variant) findUnstatedVersion(runsByRank []*evidence.Run) *VersionConflict {
	var conflict VersionConflict
	var hasUnstated bool
	for source := range v.planned {
		var entry evidence.RunVariant
		if run := runsByRank[v.Set.runRank[source]]; run != nil {
			entry = v.findEntry(run)
		}
		// The first file by name is reported, so that the message does not depend on map order.
		switch file := v.Set.names[source].Qualifier; {
		case entry.Version == "" && entry.Fingerprint == "":
			if !hasUnstated || file < conflict.Origins[1].File {
				hasUnstated, conflict.Origins[1].File = true, file
			}
		case conflict.Field == "" || file < conflict.Origins[0].File:
			conflict.Field, conflict.Values[0], conflict.Origins[0].File = "version", cmp.Or(entry.Version, entry.Fingerprint), file
		}
	}
	if !hasUnstated || conflict.Field == "" {
		return nil
	}
	return &conflict
}

// Relation is what the evidence shows about whether two variants contain the same trials.
type Relation uint8

// The relations.
const (
	Distinct          Relation = iota // their content or their stated identity differs
	SameTrials                        // they share a run, or trials with identical measured times
	Indistinguishable                 // their content is identical, and nothing identifies them as separate runs
)

// FindRelation compares two variants. The result does not depend on file names, formats or row
// order. It returns at the first shared task whose trials differ.
func FindRelation(a, b *Variant) Relation {
	if a.Name == b.Name && sharesRun(a, b) {
		return SameTrials
	}
	if a.Name != b.Name && intersects(a.listFiles(), b.listFiles()) || differsInRunField(a, b, getStartTime) {
		return Distinct
	}
	equal, timed := compareSharedTasks(a, b)
	switch {
	case equal == 0:
		return Distinct
	case timed:
		return SameTrials
	case equal < max(len(a.tasks), len(b.tasks)) || differsInIdentity(a, b):
		return Distinct
	}
	return Indistinguishable
}

// sharesRun requires the start time as well as the id, which may be only a file name.
func sharesRun(a, b *Variant) bool {
	listKeys := func(v *Variant) (keys []string) {
		for _, run := range v.Runs {
			if run.StartedAt != "" {
				keys = append(keys, run.Run+"\x00"+run.StartedAt)
			}
		}
		return keys
	}
	return intersects(listKeys(a), listKeys(b))
}

// differsInIdentity reports whether both variants state a name, run id, version or fingerprint, and
// the two differ. A name or id that is derived from a path changes with a copy, and is ignored.
func differsInIdentity(a, b *Variant) bool {
	return a.Name != b.Name && !a.isNamedAfterPath() && !b.isNamedAfterPath() ||
		!a.hasPathAsRunID() && !b.hasPathAsRunID() && differsInRunField(a, b, getRunID) ||
		differsInRunField(a, b, func(v *Variant, run *evidence.Run) string { return v.findEntry(run).Version }) ||
		differsInRunField(a, b, func(v *Variant, run *evidence.Run) string { return v.findEntry(run).Fingerprint })
}

func getStartTime(_ *Variant, run *evidence.Run) string { return run.StartedAt }

func getRunID(_ *Variant, run *evidence.Run) string { return run.Run }

func (v *Variant) findEntry(run *evidence.Run) evidence.RunVariant {
	for _, entry := range run.Variants {
		if entry.Name == v.Name {
			return entry
		}
	}
	return evidence.RunVariant{}
}

// differsInRunField reports whether every run of a and b states the field, and the two share no value.
func differsInRunField(a, b *Variant, getField func(*Variant, *evidence.Run) string) bool {
	var values [2][]string
	for side, v := range [...]*Variant{a, b} {
		for _, run := range v.Runs {
			values[side] = append(values[side], getField(v, run))
		}
	}
	return !slices.Contains(values[0], "") && !slices.Contains(values[1], "") && !intersects(values[0], values[1])
}

func intersects(a, b []string) bool {
	present := make(map[string]bool, len(a))
	for _, value := range a {
		present[value] = true
	}
	return slices.ContainsFunc(b, func(value string) bool { return present[value] })
}

func (v *Variant) listFiles() (files []string) {
	for source := range maps.Keys(v.planned) {
		files = append(files, v.Set.names[source].Qualifier)
	}
	return files
}

// hasDataExtension identifies the run id that convert copies from the name of its input file.
func hasDataExtension(runID string) bool {
	return slices.Contains([]string{".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".eval", ".pb", ".gz", ".zst"}, strings.ToLower(path.Ext(runID)))
}

// hasPathAsRunID reports whether a run id is the default: the path of an input file or directory.
func (v *Variant) hasPathAsRunID() bool {
	for source := range v.planned {
		if runID, file := v.Set.names[source].Key, v.Set.names[source].Qualifier; runID == file || runID == filepath.Dir(file) || hasDataExtension(runID) {
			return true
		}
	}
	return false
}

// isNamedAfterPath reports whether the variant's name may be the default: the base name of an input
// file or of its directory.
func (v *Variant) isNamedAfterPath() bool {
	for source := range v.planned {
		runID, file := v.Set.names[source].Key, v.Set.names[source].Qualifier
		paths := []string{file, filepath.Dir(file)}
		if hasDataExtension(runID) {
			paths = append(paths, runID)
		}
		if slices.ContainsFunc(paths, func(p string) bool { return strings.HasPrefix(filepath.Base(p)+".", v.Name+".") }) {
			return true
		}
	}
	return false
}

// compareSharedTasks returns the number of tasks that a and b share, or 0 if any of them differs in
// its trials. timed reports that start times or durations vary among those trials: separate runs do
// not reproduce such measurements.
func compareSharedTasks(a, b *Variant) (equal int, timed bool) {
	hasherA, hasherB := taskHasher{set: a.Set}, taskHasher{set: b.Set}
	for i, j := 0, 0; i < len(a.tasks) && j < len(b.tasks); {
		switch taskA, taskB := &a.tasks[i], &b.tasks[j]; {
		case taskA.ID == taskB.ID:
			if len(taskA.Rows) != len(taskB.Rows) || hasherA.hashTask(taskA) != hasherB.hashTask(taskB) {
				return 0, false
			}
			i, j, equal = i+1, j+1, equal+1
		case textfmt.CompareNatural(taskA.ID, taskB.ID) < 0:
			i++
		default:
			j++
		}
	}
	return equal, hasherA.timingVaries
}

// taskHasher hashes the fields of a task's executions that every conversion preserves.
type taskHasher struct {
	set          *Set
	execution    execution
	firstTiming  uint64
	timingVaries bool
}

// hashedCounters are the counters that are part of an execution's hash.
var hashedCounters = [...]counter.ID{
	counter.USD, counter.Steps, counter.Calls, counter.CallsError, counter.InputTokens,
	counter.OutputTokens, counter.ModelCalls, counter.Partial, counter.Advanced, counter.Idle,
}

// hashTask returns a sum, so the order and the numbering of the trials do not affect it.
func (h *taskHasher) hashTask(task *TaskRows) (sum uint64) {
	e := &h.execution
	for _, at := range task.Rows {
		startHash, replyHash := h.set.readContentHashes(at)
		e.decode(h.set.readBody(at))
		timing := combineHashes(startHash, math.Float64bits(e.get(counter.Duration)))
		if startHash != 0 || e.has(counter.Timed) {
			h.firstTiming = cmp.Or(h.firstTiming, timing)
			h.timingVaries = h.timingVaries || timing != h.firstTiming
		}
		hash := combineHashes(combineHashes(timing, replyHash), uint64(e.standing))
		for _, c := range hashedCounters {
			hash = combineHashes(hash, math.Float64bits(e.get(c)))
		}
		for e.readSection() {
			if e.section == sectionScore {
				hash = combineHashes(hash, math.Float64bits(e.observation.Y))
			} else if e.section == sectionReason && finding.Kind(e.id) == finding.Failed {
				hash = combineHashes(hash, xxh3.Hash(e.text))
			}
		}
		sum += hash
	}
	return sum
}

// combineHashes mixes value into hash with a multiplication by 2^64 divided by the golden ratio.
func combineHashes(hash, value uint64) uint64 {
	hash = (hash ^ value ^ value>>32 + 1) * 0x9e3779b97f4a7c15
	return hash ^ hash>>29
}

// hashContent returns 28-bit hashes of a record's start time and reply, which no metric stores.
// Each is 0 where the field is absent.
func hashContent(r *evidence.Record) (startHash, replyHash int) {
	if r.StartedAt != "" {
		startHash = int(xxh3.HashString(trimTimestamp(r.StartedAt))>>36) | 1
	}
	if r.Reply != nil {
		if reply := strings.TrimSpace(*r.Reply); reply != "" {
			replyHash = int(xxh3.HashString(reply)>>36) | 1
		}
	}
	return startHash, replyHash
}

// trimTimestamp removes from an RFC 3339 timestamp the parts that a conversion may write in another
// notation: the zone offset, and the trailing zeros of the fraction. It avoids parsing every row's time.
func trimTimestamp(timestamp string) string {
	const secondsEnd = len("2006-01-02T15:04:05")
	end := min(secondsEnd, len(timestamp))
	for i := end; i < len(timestamp) && (timestamp[i] == '.' || '0' <= timestamp[i] && timestamp[i] <= '9'); i++ {
		if timestamp[i] > '0' {
			end = i + 1
		}
	}
	return timestamp[:end]
}
