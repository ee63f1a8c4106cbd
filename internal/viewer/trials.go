package viewer

import (
	"cmp"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/explore"
	"github.com/evigate/evigate/internal/explore/archive"
	"github.com/evigate/evigate/internal/report/content"
	"github.com/evigate/evigate/internal/report/html"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/stats"
)

const maxSearchWords = 12

var trialLimit = html.Limit{Bytes: 4 << 20, Items: 2000}

func (s *Server) serveTrial(w http.ResponseWriter, r *http.Request, snap *snapshot) {
	records := s.loadRecords(snap)
	key, err := strconv.ParseUint(r.PathValue("key"), 16, 64)
	for position, variant := range snap.Pages.Variants {
		if i := slices.Index(records.keys[position], archive.Key(key)); i >= 0 && err == nil {
			view := snap.Pages.BuildTrialPage(variant.GetTrial(i), records.archive, trialLimit)
			if records.err != nil {
				view.LoadError = records.err.Error()
			}
			p := snap.newPage("Trials", view.Task().ID+" "+view.FormatName(), "trial", view)
			if view.Entry().Standing != evidence.StandingErrored { // only a running trial changes, and it counts as errored
				p.Refresh = 0
			}
			servePage(w, http.StatusOK, p)
			return
		}
	}
	serveNotFound(w, "trial")
}

// trialListPage is the data of the template "trials".
type trialListPage struct {
	Run                           *snapshot
	Query                         url.Values
	Variants, Filters, SortOrders []option
	Rows                          []trialRow
	Pagination                    pagination
}

type trialRow struct {
	html.TrialLink
	Cost, Time, Steps string
}

// sortOrders map a trial to its sort key. Trials are listed by descending key.
var sortOrders = []choice[func(*explore.Entry) stats.Number]{
	{"", "Gravest first", func(e *explore.Entry) stats.Number { return stats.Number(e.GetSeverity()) }},
	{"task", "By task", func(*explore.Entry) stats.Number { return 0 }},
	{"cost", "Dearest first", func(e *explore.Entry) stats.Number { return e.USD }},
	{"time", "Slowest first", func(e *explore.Entry) stats.Number { return e.DurationMS }},
	{"steps", "Most steps first", func(e *explore.Entry) stats.Number { return e.Steps }},
}

type trialFilter = choice[func(*explore.Entry) bool]

// listTrialFilters returns a filter for each status, for each finding in variants, and for selectedKey.
func listTrialFilters(variants []*content.IndexedVariant, selectedKey string) []trialFilter {
	filters := []trialFilter{
		{"", "All trials", func(*explore.Entry) bool { return true }},
		{"problems", "Any problem", func(e *explore.Entry) bool { return e.GetSeverity() != explore.SeverityNone }},
		{"verified", "Verified trials", func(e *explore.Entry) bool { return e.Standing == evidence.StandingPassed }},
	}
	for _, f := range content.FindingLabels {
		if f.String() == selectedKey || slices.ContainsFunc(variants, func(v *content.IndexedVariant) bool { return v.CountFindings(f.String()) > 0 }) {
			filters = append(filters, trialFilter{f.String(), f.Plural, func(e *explore.Entry) bool { return e.Findings.Has(f.Kind) }})
		}
	}
	return append(filters, trialFilter{"errored", "Infrastructure errors", func(e *explore.Entry) bool { return e.Standing == evidence.StandingErrored }})
}

func (s *Server) serveTrials(w http.ResponseWriter, r *http.Request, snap *snapshot) {
	all := snap.Pages.Variants
	variantChoices := []choice[[]*content.IndexedVariant]{{"", "All variants", all}}
	for i, variant := range all {
		variantChoices = append(variantChoices, choice[[]*content.IndexedVariant]{formatVariantID(variant), variant.Title, all[i : i+1]})
	}
	filters := listTrialFilters(all, r.FormValue("show"))
	view := trialListPage{Run: snap, Query: r.URL.Query()}
	var variantIndex, filterIndex, orderIndex int
	view.Variants, variantIndex = buildOptions(variantChoices, r.FormValue("variant"))
	view.Filters, filterIndex = buildOptions(filters, r.FormValue("show"))
	view.SortOrders, orderIndex = buildOptions(sortOrders, r.FormValue("sort"))

	words := strings.Fields(strings.ToLower(r.FormValue("q")))
	query := trialQuery{
		taskID: r.FormValue("task"), words: words[:min(len(words), maxSearchWords)], limit: parsePageNumber(r) * pageSize,
		filter: filters[filterIndex].value, getSortKey: sortOrders[orderIndex].value,
	}
	if len(words) > 0 {
		query.searchTexts = s.loadRecords(snap).searchTexts
	}
	matches, total := query.findMatches(variantChoices[variantIndex].value)
	view.Pagination = newPagination(r, total)
	for _, m := range matches[view.Pagination.First-1 : view.Pagination.Last] {
		entry := m.Entry()
		view.Rows = append(view.Rows, trialRow{
			TrialLink: snap.Pages.NewTrialLink(m.TrialRef, m.FindReason()),
			Cost:      textfmt.USD.Format(entry.USD), Time: textfmt.Milliseconds.Format(entry.DurationMS), Steps: textfmt.Plain.Format(entry.Steps),
		})
	}
	servePage(w, http.StatusOK, snap.newPage("Trials", "Trials of "+snap.Pages.Title, "trials", view))
}

type trialQuery struct {
	taskID      string
	words       []string
	searchTexts [][]string // required if there are words
	filter      func(*explore.Entry) bool
	getSortKey  func(*explore.Entry) stats.Number
	limit       int
}

type match struct {
	content.TrialRef
	sortKey float64
}

// compareMatches orders by descending sort key, then by task, then by variant.
func compareMatches(a, b match) int {
	switch {
	case a.sortKey != b.sortKey:
		return cmp.Compare(b.sortKey, a.sortKey)
	case a.Variant == b.Variant:
		return a.EntryIndex - b.EntryIndex
	}
	return cmp.Or(cmp.Compare(a.Entry().Task, b.Entry().Task), a.Variant.Position-b.Variant.Position)
}

// findMatches returns the first q.limit matching trials of variants, and the number of all matches.
func (q *trialQuery) findMatches(variants []*content.IndexedVariant) (matches []match, total int) {
	const chunkSize = 1 << 17
	var mu sync.Mutex
	var wg sync.WaitGroup
	for _, variant := range variants {
		start, end := 0, len(variant.Index.Entries)
		if q.taskID != "" {
			task := variant.Index.FindTask(q.taskID)
			if task == nil {
				continue
			}
			start, end = task.Start, task.End
		}
		for chunkStart := start; chunkStart < end; chunkStart += chunkSize {
			wg.Go(func() {
				chunkMatches, count := q.scanEntries(variant, chunkStart, min(chunkStart+chunkSize, end))
				mu.Lock()
				defer mu.Unlock()
				matches, total = append(matches, chunkMatches...), total+count
			})
		}
	}
	wg.Wait()
	return q.selectFirst(matches), total
}

// scanEntries is findMatches for the entries of variant from start to end. It buffers at most 2*q.limit matches.
func (q *trialQuery) scanEntries(variant *content.IndexedVariant, start, end int) (matches []match, total int) {
	minSortKey := math.Inf(-1) // a later entry must exceed it to be among the first q.limit
	for i := start; i < end; i++ {
		entry := &variant.Index.Entries[i]
		if !q.filter(entry) || slices.ContainsFunc(q.words, func(word string) bool { return !strings.Contains(q.searchTexts[variant.Position][i], word) }) {
			continue
		}
		total++
		sortKey := float64(q.getSortKey(entry))
		if math.IsNaN(sortKey) {
			sortKey = -1
		}
		if sortKey > minSortKey {
			matches = append(matches, match{variant.GetTrial(i), sortKey})
		}
		if len(matches) == 2*q.limit {
			matches = q.selectFirst(matches)
			minSortKey = matches[q.limit-1].sortKey
		}
	}
	return q.selectFirst(matches), total
}

func (q *trialQuery) selectFirst(matches []match) []match {
	slices.SortFunc(matches, compareMatches)
	return matches[:min(len(matches), q.limit)]
}
