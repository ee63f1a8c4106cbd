package viewer

import (
	"math"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/evigate/evigate/internal/explore"
	"github.com/evigate/evigate/internal/report/content"
	"github.com/evigate/evigate/internal/report/html"
	"github.com/evigate/evigate/internal/report/page"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/metric"
	"github.com/evigate/evigate/stats"
)

const (
	maxCachedComparisons = 4
	// Below this number of trials, a request waits for the paired differences.
	smallComparisonTrials = 5000
)

// runVariant is one variant of one run.
type runVariant struct {
	*snapshot
	variant *content.IndexedVariant
}

func (v runVariant) formatTitle() string { return v.variant.Name + " (" + v.Path + ")" }

// comparison computes the differences between two variants lazily.
type comparison struct {
	baseline, candidate runVariant
	getDifferences      func() *metric.Comparison
	getTaskLists        func() []taskList // one for each of changeFilters
}

// taskList contains the tasks that pagination can reach, sorted by change, and counts all tasks.
type taskList struct {
	rows  []explore.TaskRow
	total int
}

// changeFilters select tasks by the change in their success rate.
var changeFilters = []choice[func(change float64) bool]{
	{"", "Tasks that moved", func(change float64) bool { return math.Abs(change) > 0 }},
	{"broke", "Tasks that broke", func(change float64) bool { return change < 0 }},
	{"fixed", "Tasks that were fixed", func(change float64) bool { return change > 0 }},
	{"unpaired", "Tasks not scored on both", math.IsNaN},
	{"all", "All tasks", func(float64) bool { return true }},
}

func buildTaskLists(baseline, candidate *explore.Index) []taskList {
	rows := explore.AlignTasks(baseline, candidate)
	explore.SortByChange(rows)
	lists := make([]taskList, len(changeFilters))
	for _, row := range rows {
		change := row.ComputeChange()
		for i, filter := range changeFilters {
			if list := &lists[i]; filter.value(change) {
				list.total++
				if list.total <= maxPages*pageSize {
					list.rows = append(list.rows, row)
				}
			}
		}
	}
	return lists
}

// comparisonPage is the data of the template "compare".
type comparisonPage struct {
	Baselines, Candidates []optionGroup
	Filters               []option
	// Error is the reason why the variants cannot be compared.
	Error string
	// Comparison is nil while the differences are being computed.
	Comparison *html.Comparison
	Rows       []taskChangeRow
	Pagination pagination
}

type optionGroup struct {
	Name    string
	Options []option
}

type taskChangeRow struct {
	Task, Change, CSSClass, Reason string
	Baseline, Candidate            html.TaskTrials
}

func (s *Server) serveComparison(w http.ResponseWriter, r *http.Request) {
	var variants []runVariant
	for _, snap := range s.listSnapshots() {
		for i := 0; snap.Err == nil && i < len(snap.Pages.Variants); i++ {
			variants = append(variants, runVariant{snap, snap.Pages.Variants[i]})
		}
	}
	baseline, candidate, ok := selectVariants(variants, r)
	if !ok {
		serveNotFound(w, "variant")
		return
	}
	view := &comparisonPage{Baselines: groupByRun(variants, baseline), Candidates: groupByRun(variants, candidate)}
	p := page.Page{Title: "Compare", Template: "compare", Data: view}
	switch {
	case len(variants) < 2:
		view.Error = "There is nothing to compare with. Start the viewer with two runs, or with a directory of runs."
	case baseline == candidate:
		view.Error = "Choose two different runs or variants."
	case baseline.variant.Stopped != nil || candidate.variant.Stopped != nil:
		view.Error = "A run that was stopped early has a biased sample, so it cannot be compared."
	default:
		c := s.getComparison(baseline, candidate)
		view.addTaskRows(r, c)
		result := make(chan *metric.Comparison, 1)
		go func() { result <- c.getDifferences() }()
		timeout := reloadTimeout / 4
		if baseline.variant.Trials+candidate.variant.Trials < smallComparisonTrials {
			timeout = time.Minute
		}
		if differences, ok := receiveWithTimeout(result, timeout); ok {
			view.Comparison = new(candidate.Pages.BuildComparison(differences))
			view.Comparison.Title = candidate.formatTitle() + " against " + baseline.formatTitle()
		} else {
			p.Refresh = 3 * reloadTimeout
		}
	}
	servePage(w, http.StatusOK, p)
}

// selectVariants returns the variants that r names, and reports whether they exist. The default
// candidate is the deciding variant of the latest run. The default baseline is that run's baseline,
// or else the variant of the same name in the previous run of the suite.
func selectVariants(variants []runVariant, r *http.Request) (baseline, candidate runVariant, ok bool) {
	findFirst := func(predicates ...func(runVariant) bool) runVariant {
		for _, predicate := range predicates {
			if i := slices.IndexFunc(variants, predicate); i >= 0 {
				return variants[i]
			}
		}
		return runVariant{}
	}
	isRequestedCandidate := func(v runVariant) bool { return v.qualifyVariantID(v.variant) == r.FormValue("candidate") }
	isRequestedBaseline := func(v runVariant) bool { return v.qualifyVariantID(v.variant) == r.FormValue("baseline") }
	isInRequestedRun := func(v runVariant) bool { return strings.HasPrefix(v.id, r.FormValue("run")) && !v.variant.IsBaseline }
	candidate = findFirst(isRequestedCandidate,
		func(v runVariant) bool { return isInRequestedRun(v) && v.variant.Verdict == v.Pages.Result.Verdict }, isInRequestedRun)
	if candidate.snapshot == nil {
		return baseline, candidate, len(variants) == 0
	}
	isEarlier := func(v runVariant) bool {
		return v.snapshot != candidate.snapshot && !v.StartedAt.After(candidate.StartedAt) && v.Pages.Suite == candidate.Pages.Suite
	}
	baseline = findFirst(isRequestedBaseline,
		func(v runVariant) bool { return v.snapshot == candidate.snapshot && v.variant.IsBaseline },
		func(v runVariant) bool { return isEarlier(v) && v.variant.Name == candidate.variant.Name },
		func(v runVariant) bool { return v.snapshot == candidate.snapshot && v != candidate },
		isEarlier, func(v runVariant) bool { return v != candidate }, func(runVariant) bool { return true })
	ok = (r.FormValue("candidate") == "" || isRequestedCandidate(candidate)) && (r.FormValue("baseline") == "" || isRequestedBaseline(baseline))
	return baseline, candidate, ok
}

func groupByRun(variants []runVariant, selected runVariant) (groups []optionGroup) {
	for i, v := range variants {
		if i == 0 || variants[i-1].snapshot != v.snapshot {
			groups = append(groups, optionGroup{Name: v.Path})
		}
		group := &groups[len(groups)-1]
		group.Options = append(group.Options, option{v.qualifyVariantID(v.variant), v.formatTitle(), v == selected})
	}
	return groups
}

// getComparison returns the cached comparison of the two variants, or adds one and evicts the oldest.
func (s *Server) getComparison(baseline, candidate runVariant) *comparison {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.comparisonCache {
		if c.baseline == baseline && c.candidate == candidate {
			return c
		}
	}
	c := &comparison{baseline: baseline, candidate: candidate}
	c.getDifferences = sync.OnceValue(func() *metric.Comparison { return metric.Compare(baseline.variant.Summary, candidate.variant.Summary) })
	c.getTaskLists = sync.OnceValue(func() []taskList { return buildTaskLists(baseline.variant.Index, candidate.variant.Index) })
	s.comparisonCache = append(slices.Delete(s.comparisonCache, 0, max(len(s.comparisonCache)-maxCachedComparisons+1, 0)), c)
	return c
}

func (view *comparisonPage) addTaskRows(r *http.Request, c *comparison) {
	filters, selected := buildOptions(changeFilters, r.FormValue("show"))
	list := c.getTaskLists()[selected]
	view.Filters, view.Pagination = filters, newPagination(r, list.total)
	for _, task := range list.rows[view.Pagination.First-1 : view.Pagination.Last] {
		change := task.ComputeChange()
		row := taskChangeRow{
			Task: task.ID, Change: textfmt.Rate.FormatChange(stats.Number(change)), CSSClass: "noise",
			Baseline:  c.baseline.Pages.BuildTaskTrials(c.baseline.variant, task.Sides[0]),
			Candidate: c.candidate.Pages.BuildTaskTrials(c.candidate.variant, task.Sides[1]),
		}
		worseVariant, worseTask := c.candidate.variant, task.Sides[1]
		if change > 0 {
			row.CSSClass, worseVariant, worseTask = "better", c.baseline.variant, task.Sides[0]
		} else if change < 0 {
			row.CSSClass = "worse"
		}
		if worseTask != nil {
			row.Reason = content.FormatChangeReason(worseVariant.GetTrial(worseVariant.Index.FindMostSevere(worseTask)).FindReason(), change > 0)
		}
		view.Rows = append(view.Rows, row)
	}
}
