package engine

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"github.com/zeebo/xxh3"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/textfmt"
)

// taskIndex numbers the tasks of one shard. It may contain a task more than once; groupRows merges such
// entries.
type taskIndex struct {
	variants   []*indexedVariant
	byName     map[string]*indexedVariant
	recent     *indexedVariant
	pages      [][]indexedTask // of tasksPerPage entries each, so that growth copies nothing
	entryCount int
	ids        strings.Builder // the current block of task id storage
}

const tasksPerPage = 1 << 12

type indexedTask struct {
	id            string
	variant, rows int32
}

type indexedVariant struct {
	name        string
	number      int32
	tasks, rows int
	byHash      map[uint64]int32 // task numbers by the hash of the id
	planned     map[int]int      // by source

	task, source, plan int // of the previous row, to avoid map lookups
}

// maxHashedTasks limits the size of byHash. A larger map exceeds the CPU cache, and a duplicate entry is
// then cheaper than a lookup.
const maxHashedTasks = 1 << 16

func (s *taskIndex) getTask(n int) *indexedTask {
	return &s.pages[uint(n)/tasksPerPage][uint(n)%tasksPerPage]
}

func (s *taskIndex) registerRow(r *evidence.Record, source int) int {
	v := s.getVariant(r.Variant)
	if v.source != source || v.plan != r.Planned {
		v.source, v.plan = source, r.Planned
		v.planned[source] = max(v.planned[source], r.Planned)
	}
	v.rows++
	switch {
	case v.tasks > 0 && s.getTask(v.task).id == r.Task:
	case v.tasks >= maxHashedTasks:
		v.task, v.byHash = s.addTask(v, r.Task), nil
	default:
		hash := xxh3.HashString(r.Task)
		n, known := v.byHash[hash]
		if !known || s.getTask(int(n)).id != r.Task {
			n = int32(s.addTask(v, r.Task))
			v.byHash[hash] = n
		}
		v.task = int(n)
	}
	s.getTask(v.task).rows++
	return v.task
}

func (s *taskIndex) getVariant(name string) *indexedVariant {
	if s.recent != nil && s.recent.name == name {
		return s.recent
	}
	s.recent = s.byName[name]
	if s.recent == nil {
		s.recent = &indexedVariant{
			name: strings.Clone(name), number: int32(len(s.variants)), byHash: map[uint64]int32{}, planned: map[int]int{}, source: -1,
		}
		s.variants, s.byName[s.recent.name] = append(s.variants, s.recent), s.recent
	}
	return s.recent
}

// addTask adds an entry and returns its number. Ids are copied into shared blocks, to avoid one allocation
// for each.
func (s *taskIndex) addTask(v *indexedVariant, id string) int {
	if capacity := s.ids.Cap(); capacity-s.ids.Len() < len(id) {
		s.ids.Reset()
		s.ids.Grow(max(min(2*capacity, maxBlockBytes), len(id), 256))
	}
	s.ids.WriteString(id)
	if s.entryCount%tasksPerPage == 0 {
		s.pages = append(s.pages, make([]indexedTask, 0, min(s.entryCount, tasksPerPage)))
	}
	page := &s.pages[len(s.pages)-1]
	*page = append(*page, indexedTask{id: s.ids.String()[s.ids.Len()-len(id):], variant: v.number})
	s.entryCount++
	v.tasks++
	return s.entryCount - 1
}

// shardTask identifies an entry of one shard's task index.
type shardTask struct {
	rank         uint64 // see textfmt.ComputeNaturalRank
	shard, local int32
}

// groupRows groups the addresses of all rows by variant and task, with one counting sort.
func (s *Set) groupRows(shards []*shard, variant func(string) *Variant) {
	type variantRows struct {
		tasks        []shardTask
		listed, rows int
	}
	known, total := map[*Variant]*variantRows{}, 0
	variantRowsByShard := make([][]*variantRows, len(shards)) // by shard and by the shard's variant number
	for i, shard := range shards {
		for _, seen := range shard.variants {
			v := variant(seen.name)
			g := cmp.Or(known[v], &variantRows{})
			known[v], variantRowsByShard[i] = g, append(variantRowsByShard[i], g)
			g.listed, g.rows, total = g.listed+seen.tasks, g.rows+seen.rows, total+seen.rows
			for source, planned := range seen.planned {
				v.planned[source] = max(v.planned[source], planned)
			}
		}
	}
	next := make([][]int32, len(shards)) // by shard and task: the index in addresses of the task's next row
	for i, shard := range shards {
		next[i] = make([]int32, shard.entryCount)
		for n := range shard.entryCount {
			g := variantRowsByShard[i][shard.getTask(n).variant]
			g.tasks = append(slices.Grow(g.tasks, g.listed-len(g.tasks)), shardTask{shard: int32(i), local: int32(n)})
		}
	}
	addresses, start := make([]Address, total), 0
	var wg sync.WaitGroup
	for v, g := range known {
		list, end := g.tasks, start
		wg.Go(func() {
			id := func(t shardTask) string { return shards[t.shard].getTask(int(t.local)).id }
			v.tasks = make([]TaskRows, 0, sortTasks(list, id))
			first := end
			for i, t := range list {
				next[t.shard][t.local] = int32(end)
				end += int(shards[t.shard].getTask(int(t.local)).rows)
				if i+1 == len(list) || list[i+1].rank != t.rank || id(list[i+1]) != id(t) {
					v.tasks, first = append(v.tasks, TaskRows{id(t), addresses[first:end]}), end
				}
			}
		})
		start += g.rows
	}
	wg.Wait()
	for i, shard := range shards {
		first := len(s.blocks)
		s.blocks = append(s.blocks, shard.blocks...)
		wg.Go(func() { shard.writeAddresses(first, addresses, next[i]) })
	}
	wg.Wait()
}

// writeAddresses stores the address of each row of the shard at addresses[next[task]], and increments
// next[task].
func (s *shard) writeAddresses(firstBlock int, addresses []Address, next []int32) {
	for b, block := range s.blocks {
		for c := (cursor{data: block}); c.hasNext(); {
			at := Address(firstBlock+b)<<32 | Address(c.offset)
			task := (&cursor{data: c.readBytes(), offset: 1}).readInt()
			addresses[next[task]] = at
			next[task]++
		}
	}
}

func sortTasks(tasks []shardTask, id func(shardTask) string) (distinct int) {
	if len(tasks) == 0 {
		return 0
	}
	shared := id(tasks[0])
	for _, t := range tasks {
		shared = textfmt.FindSharedPrefix(shared, id(t))
	}
	for i, t := range tasks {
		tasks[i].rank = textfmt.ComputeNaturalRank(id(t)[len(shared):])
	}
	compare := func(a, b shardTask) int {
		if a.rank != b.rank {
			return cmp.Compare(a.rank, b.rank)
		}
		return textfmt.CompareNatural(id(a), id(b))
	}
	slices.SortFunc(tasks, compare)
	for i := range tasks {
		if i == 0 || compare(tasks[i-1], tasks[i]) != 0 {
			distinct++
		}
	}
	return distinct
}
