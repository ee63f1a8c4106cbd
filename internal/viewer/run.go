package viewer

import (
	"errors"
	"fmt"
	"html/template"
	"maps"
	"net/url"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/app/analysis"
	"github.com/evigate/evigate/internal/explore/archive"
	"github.com/evigate/evigate/internal/judge/label"
	"github.com/evigate/evigate/internal/report/content"
	"github.com/evigate/evigate/internal/report/html"
	"github.com/evigate/evigate/ledger"
)

const (
	// reloadTimeout is how long a request waits for a changed run to be reloaded. After that it gets
	// the previous snapshot, and the page's next refresh gets the new one.
	reloadTimeout = 100 * time.Millisecond
	// inactivityTimeout is the time without writes after which an unfinished run is no longer live.
	inactivityTimeout = 5 * time.Minute
)

// run is one run directory or log. It is the [html.URLBuilder] of its pages.
type run struct {
	Path       string
	id         string
	isExplicit bool   // Path is in the request, not discovered in a directory
	directory  string // empty unless Path is a run directory or its ledger
	server     *Server

	labelMu           sync.Mutex   // serializes applyLabels
	pendingLabelCount atomic.Int32 // labels that are saved but not yet applied to the ledger

	mu           sync.Mutex
	latest       *snapshot
	reloadDone   chan struct{} // nil unless a reload is in progress
	nextReloadAt time.Time
}

// newRun derives the id from the absolute path, so that URLs stay valid after a restart.
func (s *Server) newRun(path string, isExplicit bool) *run {
	absolute, _ := filepath.Abs(path) // without a working directory, loading the run fails too
	r := &run{Path: path, id: fmt.Sprintf("%012x", xxh3.HashString(absolute)>>16), isExplicit: isExplicit, server: s}
	if hasLedger(path) {
		r.directory = path
	} else if filepath.Base(path) == ledger.FileName {
		r.directory = filepath.Dir(path)
	}
	return r
}

// snapshot is the result of loading a run once.
type snapshot struct {
	*run
	// Pages is nil if Err is not.
	Pages         *html.Pages
	Err           error
	StartedAt     time.Time
	PlannedTrials int

	inputs         inputState
	renderOverview func() (template.HTML, error)
	getRecords     atomic.Pointer[func() *recordSet] // nil unless the snapshot is in Server.recordCache
}

// getSnapshot returns the current snapshot, or the previous one if a reload exceeds reloadTimeout.
func (r *run) getSnapshot() *snapshot {
	r.mu.Lock()
	previous := r.latest
	if r.reloadDone == nil && time.Now().After(r.nextReloadAt) {
		r.reloadDone = make(chan struct{})
		go r.reloadIfChanged(previous)
	}
	done := r.reloadDone
	r.mu.Unlock()
	if previous == nil {
		<-done
	} else if done != nil {
		receiveWithTimeout(done, reloadTimeout)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.latest
}

func (r *run) reloadIfChanged(snap *snapshot) {
	start := time.Now()
	if inputs := r.readInputState(); snap == nil || snap.inputs != inputs {
		hadRecords := snap != nil && snap.getRecords.Load() != nil
		snap = r.loadSnapshot(inputs)
		if hadRecords && snap.Err == nil {
			r.server.loadRecords(snap)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	// Throttle slow reloads, so that the viewer does not compete with a large run for the CPU.
	if elapsed := time.Since(start); elapsed > 10*reloadTimeout && r.latest != nil {
		r.nextReloadAt = time.Now().Add(2 * elapsed)
	}
	close(r.reloadDone)
	r.latest, r.reloadDone = snap, nil
}

func (r *run) buildRequest() analysis.Request {
	request := r.server.Request
	request.Paths = []string{r.Path}
	return request
}

func (r *run) loadSnapshot(inputs inputState) *snapshot {
	result, err := analysis.Review(r.server.ctx, r.buildRequest())
	snap := &snapshot{run: r, Err: err, inputs: inputs, StartedAt: time.Unix(0, inputs.run.modifiedUnixNano)}
	if err != nil {
		return snap
	}
	snap.Pages = html.NewPages(result, r)
	snap.renderOverview = sync.OnceValues(func() (template.HTML, error) {
		return getTemplates().RenderFragment("overview", snap.Pages.BuildOverview(false))
	})
	for _, variant := range result.Variants {
		snap.PlannedTrials += variant.Trials + variant.Missing
		for _, line := range variant.Evidence().Runs {
			if startedAt, err := time.Parse(time.RFC3339, line.StartedAt); err == nil && !variant.IsBaseline {
				snap.StartedAt = startedAt.Local()
			}
		}
	}
	return snap
}

// IsWaiting reports whether the run is a run directory in which no trial has started.
func (snap *snapshot) IsWaiting() bool {
	return snap.directory != "" && errors.Is(snap.Err, gate.ErrNoTrials)
}

// IsLive reports whether the run has unrecorded trials, was not stopped, and was modified within inactivityTimeout.
func (snap *snapshot) IsLive() bool {
	return snap.Err == nil && time.Since(time.Unix(0, snap.inputs.run.modifiedUnixNano)) <= inactivityTimeout &&
		slices.ContainsFunc(snap.Pages.Variants, func(v *content.IndexedVariant) bool { return v.Missing > 0 && v.Stopped == nil })
}

func (r *run) BuildOverviewURL() string { return "/runs/" + r.id }

func (r *run) BuildMetricURL(id string) string {
	return r.BuildOverviewURL() + "/metric?id=" + url.QueryEscape(id)
}

// BuildTrialURL uses the trial's key, because its index changes while the run is in progress.
func (r *run) BuildTrialURL(trial content.TrialRef) string {
	return fmt.Sprintf("%s/trials/%016x", r.BuildOverviewURL(), uint64(trial.ComputeKey()))
}

func (r *run) BuildTrialListURL(variant *content.IndexedVariant, findingID string) string {
	query := url.Values{"show": {findingID}}
	if variant != nil {
		query.Set("variant", formatVariantID(variant))
	}
	return buildURL(r.BuildOverviewURL()+"/trials", query)
}

func (r *run) BuildTaskURL(id string) string {
	return buildURL(r.BuildOverviewURL()+"/trials", url.Values{"task": {id}})
}

func (r *run) BuildComparisonURL(baseline, candidate *content.IndexedVariant) string {
	return buildURL("/compare", url.Values{"baseline": {r.qualifyVariantID(baseline)}, "candidate": {r.qualifyVariantID(candidate)}})
}

func (r *run) buildLabelURL(parameter, itemID string) string {
	return buildURL(r.BuildOverviewURL()+"/label", url.Values{parameter: {itemID}})
}

// formatVariantID identifies variant within its run, where the baseline and a candidate may have the same name.
func formatVariantID(variant *content.IndexedVariant) string {
	return content.FormatVariantName(variant.Name, variant.IsBaseline)
}

// qualifyVariantID identifies variant among the variants of all runs.
func (r *run) qualifyVariantID(variant *content.IndexedVariant) string {
	return r.id + "/" + formatVariantID(variant)
}

// buildURL removes the empty parameters from query and appends the others to path.
func buildURL(path string, query url.Values) string {
	maps.DeleteFunc(query, func(name string, _ []string) bool { return query.Get(name) == "" })
	return (&url.URL{Path: path, RawQuery: query.Encode()}).String()
}

// maxCachedRuns is the number of runs whose complete records stay in memory.
const maxCachedRuns = 4

// recordSet contains the data that only trial pages, search and the label queue need.
type recordSet struct {
	archive *archive.Archive
	err     error
	// keys and searchTexts are indexed by variant position and entry index.
	keys        [][]archive.Key
	searchTexts [][]string
	labelQueue  []label.Item
}

// loadRecords returns the records of snap from the LRU cache, and reads them on a miss.
func (s *Server) loadRecords(snap *snapshot) *recordSet {
	s.mu.Lock()
	getRecords := snap.getRecords.Load()
	if getRecords == nil {
		getRecords = new(sync.OnceValue(snap.readRecords))
		snap.getRecords.Store(getRecords)
	}
	s.recordCache = append(slices.DeleteFunc(s.recordCache, func(other *snapshot) bool { return other.run == snap.run }), snap)
	if len(s.recordCache) > maxCachedRuns {
		s.recordCache[0].getRecords.Store(nil)
		s.recordCache = slices.Delete(s.recordCache, 0, 1)
	}
	s.mu.Unlock()
	return (*getRecords)()
}

func (snap *snapshot) readRecords() *recordSet {
	variants, judged := snap.Pages.Variants, &judgedRecords{byLine: map[int]*evidence.Record{}}
	set := &recordSet{keys: make([][]archive.Key, len(variants)), searchTexts: make([][]string, len(variants))}
	set.archive, set.err = archive.New(archive.Options{Searchable: true}, func(newSink func() evidence.Sink) error {
		request := snap.buildRequest()
		err := analysis.Records(snap.server.ctx, request, func() evidence.Sink { return judgedSink{newSink(), judged} })
		if baselinePath, _, exists := analysis.SplitBaseline(request.Baseline); exists && err == nil {
			request.Paths = []string{baselinePath}
			return analysis.Records(snap.server.ctx, request, newSink)
		}
		return err
	})
	var wg sync.WaitGroup
	for position, variant := range variants {
		wg.Go(func() {
			keys, texts := make([]archive.Key, len(variant.Index.Entries)), make([]string, len(variant.Index.Entries))
			for i := range keys {
				keys[i] = variant.GetTrial(i).ComputeKey()
				texts[i] = set.archive.GetSearchText(keys[i])
			}
			set.keys[position], set.searchTexts[position] = keys, texts
		})
	}
	wg.Wait()
	if snap.directory != "" {
		set.labelQueue = judged.buildQueue()
	}
	return set
}
