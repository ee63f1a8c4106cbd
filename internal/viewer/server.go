// Package viewer is a local web app for runs and logs. It serves the pages of the HTML report for
// every trial, and adds a run list, search, comparison and labelling.
//
// A URL never contains a file path. It identifies a run by an id, and only runs under the paths in
// the request have one.
package viewer

import (
	"cmp"
	"context"
	"embed"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/evigate/evigate/internal/app/analysis"
	"github.com/evigate/evigate/internal/loopback"
	"github.com/evigate/evigate/internal/report/html"
	"github.com/evigate/evigate/internal/report/page"
)

//go:embed pages
var templateFiles embed.FS

var getTemplates = sync.OnceValue(func() *page.TemplateSet { return html.NewTemplateSet(templateFiles) })

// The intervals at which a page polls for changes: while its run is in progress, and otherwise.
const (
	liveRefreshInterval = time.Second
	idleRefreshInterval = 3 * time.Second
)

// Options configure a [Server].
type Options struct {
	// Request specifies how each run is read. Its Paths are runs, logs, or directories of runs.
	Request analysis.Request
	// Labeller is the author of new labels. SecondOpinion also queues the items that others have labelled.
	Labeller      string
	SecondOpinion bool
	// Warn reports an error of a background operation.
	Warn func(message string)
	// OnRevised is called with a run directory after labels have changed its ledger.
	OnRevised func(directory string)
}

// Server serves the viewer's pages.
type Server struct {
	Options
	ctx           context.Context
	ledgerWriters sync.WaitGroup

	mu   sync.Mutex
	runs map[string]*run // by id
	// The entries of both caches are ordered from oldest to newest.
	recordCache     []*snapshot
	comparisonCache []*comparison
}

// New loads the runs. It returns the error of a path in options.Request that cannot be read. The error
// of a run that was discovered in a directory is shown in the run list.
func New(ctx context.Context, options Options) (*Server, error) {
	s := &Server{Options: options, ctx: ctx, runs: map[string]*run{}}
	snapshots := s.listSnapshots()
	for _, snap := range snapshots {
		if snap.Err != nil && snap.isExplicit && !snap.IsWaiting() {
			return nil, snap.Err
		}
	}
	if len(snapshots) == 1 && snapshots[0].Err == nil {
		_, _ = snapshots[0].renderOverview() // fills the cache; serveOverview reports the error
		go s.loadRecords(snapshots[0])
	}
	return s, ctx.Err()
}

// Wait blocks until all ledger writes have finished. The context passed to [New] must be cancelled first.
func (s *Server) Wait() { s.ledgerWriters.Wait() }

// GetStartURL returns the path of the only run's overview, or else of the run list.
func (s *Server) GetStartURL() string {
	if runs := slices.Collect(maps.Values(s.discoverRuns())); len(runs) == 1 {
		return runs[0].BuildOverviewURL()
	}
	return "/"
}

// NewHandler returns the handler of all pages. It accepts only loopback hosts and same-origin requests.
func (s *Server) NewHandler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", s.serveRuns)
	mux.HandleFunc("GET /compare", s.serveComparison)
	mux.HandleFunc("GET /runs/{run}", s.withSnapshot(s.serveOverview))
	mux.HandleFunc("GET /runs/{run}/metric", s.withSnapshot(serveMetric))
	mux.HandleFunc("GET /runs/{run}/trials", s.withSnapshot(s.serveTrials))
	mux.HandleFunc("GET /runs/{run}/trials/{key}", s.withSnapshot(s.serveTrial))
	mux.HandleFunc("GET /runs/{run}/label", s.withSnapshot(s.serveLabelQueue))
	mux.HandleFunc("POST /runs/{run}/label", s.withSnapshot(s.saveLabel))
	mux.HandleFunc("GET /", func(w http.ResponseWriter, _ *http.Request) { serveNotFound(w, "page") })
	return loopback.GuardHandler(mux)
}

// withSnapshot returns a handler that calls serve with the current snapshot of the requested run.
func (s *Server) withSnapshot(serve func(http.ResponseWriter, *http.Request, *snapshot)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		run := s.findRun(r.PathValue("run"))
		if run == nil {
			serveNotFound(w, "run")
		} else if snap := run.getSnapshot(); snap.Err != nil {
			servePage(w, http.StatusOK, page.Page{Title: snap.Path, Template: "run-error", Data: snap, Refresh: liveRefreshInterval})
		} else {
			serve(w, r, snap)
		}
	}
}

func (s *Server) serveOverview(w http.ResponseWriter, _ *http.Request, snap *snapshot) {
	go s.loadRecords(snap) // prefetch for the trial pages
	overview, err := snap.renderOverview()
	if err != nil {
		serveError(w, http.StatusInternalServerError, "The report cannot be rendered", err.Error())
		return
	}
	p := snap.newPage("Report", snap.Pages.WindowTitle, "run", map[string]any{"Run": snap, "Overview": overview})
	p.Refresh = cmp.Or(p.Refresh, idleRefreshInterval)
	servePage(w, http.StatusOK, p)
}

func serveMetric(w http.ResponseWriter, r *http.Request, snap *snapshot) {
	if !slices.Contains(snap.Pages.MetricIDs, r.FormValue("id")) {
		serveNotFound(w, "metric")
		return
	}
	view := snap.Pages.BuildMetricPage(r.FormValue("id"))
	servePage(w, http.StatusOK, snap.newPage("Report", view.Row.Title, "metric", view))
}

// newPage returns a page with the navigation of the run, in which currentTab is highlighted.
func (snap *snapshot) newPage(currentTab, title, templateName string, data any) page.Page {
	p := page.Page{Title: title, Template: templateName, Data: data, Nav: []page.Link{
		{Text: "Runs", URL: "/"}, {Text: "Report", URL: snap.BuildOverviewURL()},
		{Text: "Trials", URL: snap.BuildTrialListURL(nil, "")}, {Text: "Compare", URL: "/compare?run=" + snap.id},
	}}
	if snap.directory != "" {
		p.Nav = append(p.Nav, page.Link{Text: "Label", URL: snap.buildLabelURL("item", "")})
	}
	for i := range p.Nav {
		p.Nav[i].Current = p.Nav[i].Text == currentTab
	}
	if snap.IsLive() {
		p.Refresh = liveRefreshInterval
	}
	return p
}

// servePage adds the top-level navigation if p has none.
func servePage(w http.ResponseWriter, status int, p page.Page) {
	p.Home = "/"
	if p.Nav == nil {
		p.Nav = []page.Link{{Text: "Runs", URL: "/", Current: p.Template == "runs"}, {Text: "Compare", URL: "/compare", Current: p.Template == "compare"}}
	}
	getTemplates().Serve(w, status, p)
}

func serveNotFound(w http.ResponseWriter, resource string) {
	serveError(w, http.StatusNotFound, "There is no such "+resource, "The viewer shows only the runs and logs that it was started with.")
}

func serveError(w http.ResponseWriter, status int, title, message string) {
	servePage(w, status, page.Page{Title: title, Template: "error", Data: map[string]string{"Title": title, "Message": message}})
}

func receiveWithTimeout[T any](channel <-chan T, timeout time.Duration) (value T, ok bool) {
	select {
	case value = <-channel:
		return value, true
	case <-time.After(timeout):
		return value, false
	}
}

const (
	pageSize = 100
	maxPages = 100
)

// choice is an alternative of a select element: its query parameter, its label and its meaning.
type choice[T any] struct {
	key, label string
	value      T
}

type option struct {
	Value, Text string
	IsSelected  bool
}

// buildOptions returns the options for choices and the selected index: that of selectedKey, or else 0.
func buildOptions[T any](choices []choice[T], selectedKey string) (options []option, selected int) {
	selected = max(slices.IndexFunc(choices, func(c choice[T]) bool { return c.key == selectedKey }), 0)
	for i, c := range choices {
		options = append(options, option{c.key, c.label, i == selected})
	}
	return options, selected
}

// pagination is the data of the template "pagination". First and Last are row numbers, starting at 1.
type pagination struct {
	First, Last, Total   int
	PreviousURL, NextURL string
}

func parsePageNumber(r *http.Request) int {
	number, _ := strconv.Atoi(r.FormValue("page")) // an invalid number selects the first page
	return min(max(number, 1), maxPages)
}

func newPagination(r *http.Request, total int) pagination {
	number := min(parsePageNumber(r), max((total+pageSize-1)/pageSize, 1))
	p := pagination{First: (number-1)*pageSize + 1, Last: min(number*pageSize, total), Total: total}
	buildPageURL := func(number int) string {
		query := r.URL.Query()
		query.Set("page", strconv.Itoa(number))
		return buildURL(r.URL.Path, query)
	}
	if number > 1 {
		p.PreviousURL = buildPageURL(number - 1)
	}
	if p.Last < total && number < maxPages {
		p.NextURL = buildPageURL(number + 1)
	}
	return p
}
