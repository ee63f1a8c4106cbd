// Package engine stores evidence records in compact form and aggregates them by task.
//
// Attempts, revisions and duplicates arrive in any order, and a row cannot be subtracted from a sum.
// So a [Collector] reduces each record to a few dozen bytes, [Collector.Resolve] selects the rows
// that count, and an [Aggregator] sums them into a [Task]. The results do not depend on the order
// of the records or on the number of cores.
package engine

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"strings"
	"sync"

	"github.com/zeebo/xxh3"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/trajectory"
)

// Options specifies what a collector stores in addition to the counters.
type Options struct {
	// Tags are the tags that [Variant.GroupByTag] can group by.
	Tags []string
	// Match specifies how arguments are compared with those of the expected calls.
	Match trajectory.Options
	// PathDiffs stores a short diff for each trial that deviates from its reference path.
	PathDiffs bool
	// Observers extract further values from each record.
	Observers []Observer
}

// Collector receives evidence through any number of sinks.
type Collector struct {
	options Options
	names   nameTable

	mu     sync.Mutex
	shards []*shard
}

// NewCollector returns an empty collector.
func NewCollector(options Options) *Collector {
	return &Collector{options: options, names: nameTable{ids: map[Name]int{{}: 0}, list: []Name{{}}}}
}

// NewSink returns a new sink. Different sinks may be used concurrently.
func (c *Collector) NewSink() evidence.Sink {
	s := &shard{taskIndex: taskIndex{byName: map[string]*indexedVariant{}}, slices: map[variantSlice]bool{}}
	s.reducer = c.newReducer()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.shards = append(c.shards, s)
	return s
}

// shard stores the rows of one sink. Rows contain no pointers, so the garbage collector does not scan
// them.
type shard struct {
	reducer
	blocks [][]byte
	row    []byte
	taskIndex
	slices map[variantSlice]bool

	runs           []located[*evidence.Run]
	truncatedLines []located[string]
	notes          []string
}

type located[T any] struct {
	value  T
	origin evidence.Origin
}

// maxBlockBytes is the limit up to which block sizes double. They start small, since most inputs are.
const maxBlockBytes = 1 << 20

// Record stores a row: its length, a header and a body. The header contains the offset of the body, the
// shard's task number, source (run and file), trial + 1 (0 for none), attempt, revision + 1 (0 for a start
// line), line, digest and the two results of hashContent. The body contains the standing, findings,
// outcome grader, counters and sections.
func (s *shard) Record(r *evidence.Record, at evidence.Origin) error {
	source := s.names.intern(slotSource, r.Run, at.File)
	task := s.registerRow(r, source)
	trial, revision := 0, r.Revision+1
	if r.Trial != nil {
		trial = *r.Trial + 1
	}
	if r.Kind == evidence.KindStart {
		revision = 0
	}
	b := append(s.row[:0], 0)
	for _, n := range [...]int{task, source, trial, r.Attempt, revision, at.Line} {
		b = appendInt(b, n)
	}
	digestOffset := len(b)
	startHash, replyHash := hashContent(r)
	b = appendInt(appendInt(binary.LittleEndian.AppendUint64(b, at.Digest), startHash), replyHash)
	body := len(b)
	b[0] = byte(body)

	standing, grader := r.Standing(), ""
	if r.Outcome != nil {
		grader = r.Outcome.Grader
	}
	s.reduceRecord(r, standing)
	b = appendInt(append(b, byte(standing)), int(s.findings))
	b = appendInt(b, s.names.intern(slotOutcomeGrader, grader, ""))
	b = append(s.counters.encode(b), s.sections...)
	if at.Digest == 0 {
		binary.LittleEndian.PutUint64(b[digestOffset:], xxh3.Hash(b[body:]))
	}
	s.row = b
	s.appendRow(b)
	for _, slice := range s.recordSlices {
		slice.variant = s.recent.name
		s.slices[slice] = true
	}
	return s.options.checkLimits(len(s.variants), len(s.graders), s.slices)
}

func (s *shard) appendRow(row []byte) {
	requiredBytes := len(row) + binary.MaxVarintLen32
	last := len(s.blocks) - 1
	if last < 0 || cap(s.blocks[last])-len(s.blocks[last]) < requiredBytes {
		size := min(1<<min(10+len(s.blocks), 30), maxBlockBytes)
		s.blocks = append(s.blocks, make([]byte, 0, max(size, requiredBytes)))
		last++
	}
	s.blocks[last] = append(appendInt(s.blocks[last], len(row)), row...)
}

func (s *shard) Run(r *evidence.Run, at evidence.Origin) error {
	s.runs = append(s.runs, located[*evidence.Run]{r, at})
	return nil
}

func (s *shard) ReportTruncatedLine(variant string, at evidence.Origin) {
	s.truncatedLines = append(s.truncatedLines, located[string]{variant, at})
}

func (s *shard) AddWarning(text string) { s.notes = append(s.notes, text) }

func (c *Collector) newReducer() reducer {
	return reducer{
		options: &c.options, graders: map[int]bool{}, matcher: trajectory.NewMatcher(c.options.Match),
		names: &nameCache{shared: &c.names, known: map[Name]internedName{}},
	}
}

// MaxSummaries limits each of the numbers of variants, slices and quality graders in a set. Each has its
// own metrics, so a column of ids that is used as one of them would need gigabytes.
const MaxSummaries = 10_000

// variantSlice identifies a slice of a variant by the tag's index in Options.Tags and the value's name id.
type variantSlice struct {
	variant    string
	tag, value int
}

func (o *Options) checkLimits(variants, graders int, slices map[variantSlice]bool) error {
	if variants > MaxSummaries {
		return problem.New("the input has more than 10,000 variants", "a variant is a version of the agent: put ids in task or in a tag")
	}
	if graders > MaxSummaries {
		return problem.New("the input has more than 10,000 quality graders, counting each version", "name the grader, not the trial: put ids in task or in a tag")
	}
	if len(slices) <= MaxSummaries {
		return nil
	}
	byTag, largest := make([]int, len(o.Tags)), 0
	for slice := range slices {
		byTag[slice.tag]++
	}
	for tag, n := range byTag {
		if n > byTag[largest] {
			largest = tag
		}
	}
	return problem.New(fmt.Sprintf("the variants have more than 10,000 slices between them, most of them by the tag %q", o.Tags[largest]),
		"slice by a tag with fewer values")
}

func (o *Options) checkCombinedLimits(variants int, shards []*shard) error {
	graders, slices := map[int]bool{}, map[variantSlice]bool{}
	for _, shard := range shards {
		maps.Copy(graders, shard.graders)
		maps.Copy(slices, shard.slices)
	}
	return o.checkLimits(variants, len(graders), slices)
}

// Name is a pair of strings that many rows share: a run and its file, a grader and its version, a judge
// and its pin, or a tag value alone.
type Name struct{ Key, Qualifier string }

// nameTable interns names, so that a row stores only a small id.
type nameTable struct {
	mu   sync.Mutex
	ids  map[Name]int
	list []Name
}

func (n *nameTable) intern(key Name) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	id, ok := n.ids[key]
	if !ok {
		id = len(n.list)
		n.ids[key] = id
		n.list = append(n.list, key)
	}
	return id
}

// The slots of a nameCache. Each caches the most recent name of one kind.
const (
	slotSource = iota
	slotOutcomeGrader
	slotGrader
	slotTag
	slotJudge
	slotCount
)

// nameCache is one goroutine's cache of the shared nameTable.
type nameCache struct {
	shared *nameTable
	known  map[Name]internedName
	last   [slotCount]internedName
}

type internedName struct {
	Name
	id int
}

// intern returns the id of a name. The id of the empty name is 0.
func (c *nameCache) intern(slot int, a, b string) int {
	last := &c.last[slot]
	if last.Key == a && last.Qualifier == b {
		return last.id
	}
	found, ok := c.known[Name{a, b}]
	if !ok {
		// The cache keeps its own copy, to avoid false sharing with another core.
		found.Name = Name{strings.Clone(a), strings.Clone(b)}
		found.id = c.shared.intern(found.Name)
		c.known[found.Name] = found
	}
	*last = found
	return found.id
}

// GetName returns the name with that id.
func (s *Set) GetName(id int) Name { return s.names[id] }

// FormatGraderName formats the quality grader with that name id as NAME@VERSION.
func (s *Set) FormatGraderName(id int) string {
	n := s.names[id]
	if n.Qualifier == "" {
		return cmp.Or(n.Key, "unnamed")
	}
	return cmp.Or(n.Key, "unnamed") + "@" + n.Qualifier
}
