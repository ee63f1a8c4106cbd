package server

import (
	"cmp"
	"embed"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/otlp"
	"github.com/evigate/evigate/internal/production"
	"github.com/evigate/evigate/internal/production/alert"
	"github.com/evigate/evigate/internal/production/assess"
	"github.com/evigate/evigate/internal/report/content"
	"github.com/evigate/evigate/internal/report/html"
	"github.com/evigate/evigate/internal/report/page"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/metric"
	"github.com/evigate/evigate/stats"
)

//go:embed pages
var files embed.FS

var getTemplates = sync.OnceValue(func() *page.TemplateSet { return html.NewTemplateSet(files) })

const (
	runsPerPage  = 100
	maxNavAgents = 8
)

// renderPage writes p with navigation links to the agents of snapshot, which may be nil.
func (s *Server) renderPage(w http.ResponseWriter, status int, snapshot *production.Snapshot, agent string, p page.Page) {
	p.Home, p.Nav = "/", []page.Link{{Text: "Production", URL: "/", Current: p.Template == "production"}}
	if snapshot != nil && len(snapshot.Agents) <= maxNavAgents {
		for _, h := range snapshot.Agents {
			p.Nav = append(p.Nav, page.Link{Text: h.Name, URL: alert.FormatAgentPath(h.Name), Current: h.Name == agent})
		}
	} else if agent != "" {
		p.Nav = append(p.Nav, page.Link{Text: agent, URL: alert.FormatAgentPath(agent), Current: true})
	}
	getTemplates().Serve(w, status, p)
}

func (s *Server) getReloadInterval() time.Duration {
	return max(s.service.Config.GetRefreshInterval(), time.Second)
}

func (s *Server) newHealthView(r *http.Request) healthView {
	return healthView{Snapshot: s.service.GetSnapshot(r.Context()), JobErrors: s.service.ListJobErrors(), Origin: getOrigin(r), HasWebhook: s.service.Config.Webhook != ""}
}

func getOrigin(r *http.Request) string {
	if r.TLS != nil {
		return "https://" + r.Host
	}
	return "http://" + r.Host
}

func (s *Server) renderRun(w http.ResponseWriter, r *http.Request, run *production.Run, notice string) {
	v := runView{Run: run, Notice: notice, URL: getOrigin(r) + alert.FormatRunPath(run.ID), TraceURL: s.service.Config.FormatTraceURL(run.Record.TraceID)}
	if _, err := s.service.BuildTask(run); err != nil {
		v.TaskError = err.Error()
	}
	v.Execution, v.Truncated = html.NewExecutionView(run.Record.Clone(), "production", html.Limit{Bytes: 1 << 20, Items: 500})
	p := page.Page{Title: run.Record.Task, Template: "production-run", Data: v}
	if (run.Open || run.Due) && notice == "" {
		p.Refresh = s.getReloadInterval()
	}
	s.renderPage(w, http.StatusOK, nil, run.Agent, p)
}

func (s *Server) getHomePage(w http.ResponseWriter, r *http.Request) error {
	v := s.newHealthView(r)
	s.renderPage(w, http.StatusOK, v.Snapshot, "", page.Page{Title: "Production", Template: "production", Data: v, Refresh: s.getReloadInterval()})
	return nil
}

func (s *Server) getAgentPage(w http.ResponseWriter, r *http.Request) error {
	v, name := s.newHealthView(r), r.PathValue("agent")
	if v.Snapshot == nil {
		s.renderPage(w, http.StatusOK, nil, name, page.Page{Title: name, Template: "production", Data: v, Refresh: time.Second})
	} else if health := v.Snapshot.FindAgent(name); health == nil {
		s.renderPage(w, http.StatusNotFound, v.Snapshot, "", page.Page{Title: "No such agent", Template: "health-error", Data: "no agent of this name has reported"})
	} else {
		v.Health = health
		s.renderPage(w, http.StatusOK, v.Snapshot, name, page.Page{Title: name, Template: "agent", Data: v, Refresh: s.getReloadInterval()})
	}
	return nil
}

func (s *Server) getRunsPage(w http.ResponseWriter, r *http.Request) error {
	name := r.PathValue("agent")
	runs, err := s.service.ListRecentRuns(r.Context(), name, r.URL.Query().Get("before"), runsPerPage+1)
	if err != nil {
		return err
	}
	v := runsView{Agent: name, Runs: runs}
	if len(runs) > runsPerPage {
		v.Runs, v.Older = runs[:runsPerPage], runs[runsPerPage-1].ID
	}
	s.renderPage(w, http.StatusOK, nil, name, page.Page{Title: "Runs of " + name, Template: "agent-runs", Data: v})
	return nil
}

// serveRunPage performs the action in the path, if there is one, and then shows the run.
func (s *Server) serveRunPage(w http.ResponseWriter, r *http.Request) error {
	run, err := s.service.FindRun(r.Context(), r.PathValue("id"))
	if err != nil {
		return err
	}
	switch r.PathValue("action") {
	case "":
		s.renderRun(w, r, run, "")
	case "recheck":
		return redirectOnSuccess(w, r, alert.FormatRunPath(run.ID), s.service.RecheckRun(run))
	case "dismiss":
		return redirectOnSuccess(w, r, alert.FormatRunPath(run.ID), s.service.DismissRun(run))
	case "promote":
		notice, err := s.service.PromoteRun(run)
		if err != nil {
			return err
		}
		s.renderRun(w, r, run, notice)
	default:
		http.NotFound(w, r)
	}
	return nil
}

func (s *Server) postDismissStuck(w http.ResponseWriter, r *http.Request) error {
	return redirectOnSuccess(w, r, alert.FormatAgentPath(r.PathValue("agent")), s.service.DismissStuckRuns(r.PathValue("agent")))
}

func redirectOnSuccess(w http.ResponseWriter, r *http.Request, path string, err error) error {
	if err == nil {
		http.Redirect(w, r, path, http.StatusSeeOther)
	}
	return err
}

// viewHelpers contains the methods that every template can call.
type viewHelpers struct{}

// GetStateClass returns the CSS class of s. Only Healthy is green.
func (viewHelpers) GetStateClass(s assess.State) string {
	return cmp.Or(map[assess.State]string{assess.Healthy: "pass", assess.Failing: "fail", assess.Unmeasured: "missing"}[s], "inconclusive")
}

func (viewHelpers) FormatState(s assess.State) string {
	return strings.ReplaceAll(string(s), "_", " ")
}
func (viewHelpers) FormatAgentPath(name string) string { return alert.FormatAgentPath(name) }
func (viewHelpers) FormatTime(t time.Time) string      { return t.UTC().Format("2 Jan 15:04:05 UTC") }
func (viewHelpers) FormatDate(ms int64) string         { return time.UnixMilli(ms).UTC().Format(time.DateOnly) }
func (viewHelpers) FormatNumber(x float64) string      { return textfmt.Plain.Format(stats.Number(x)) }

func (viewHelpers) FormatRelativeTime(t time.Time) string {
	if d := time.Since(t); d < -time.Second {
		return "in " + assess.FormatDuration(d)
	} else if d >= time.Second {
		return assess.FormatDuration(d) + " ago"
	}
	return "just now"
}

// healthView is the data of the home page and of an agent's page.
type healthView struct {
	viewHelpers
	Snapshot   *production.Snapshot
	Health     *production.AgentStatus
	JobErrors  []string
	Origin     string
	HasWebhook bool
}

// FormatHeadline returns the reason for the state of h.
func (v healthView) FormatHeadline(h *production.AgentStatus) string {
	if v.Snapshot.Outdated {
		return "this assessment is out of date"
	}
	for _, signal := range h.Signals {
		for _, f := range signal.Findings {
			if f.State == h.State {
				return f.Text
			}
		}
	}
	if h.State == assess.Healthy {
		return "nothing that is measured is wrong"
	}
	return "no run has a verdict"
}

// ListUnmeasured returns the ids of the signals that have no evidence.
func (healthView) ListUnmeasured(h *production.AgentStatus) string {
	var names []string
	for _, signal := range h.Signals {
		if signal.State == assess.Unmeasured {
			names = append(names, signal.ID)
		}
	}
	return strings.Join(names, ", ")
}

// BuildTrendPlot returns a plot of the verified rate over the window, or nil if no run was scored.
func (v healthView) BuildTrendPlot() *page.Plot {
	window, n := time.Duration(v.Snapshot.Window), len(v.Health.History)
	if !slices.ContainsFunc(v.Health.History, func(p assess.Period) bool { return p.Scored > 0 }) {
		return nil
	}
	series := page.Series{CSSClass: "s0", Line: true}
	for i, p := range v.Health.History {
		point := page.Point{X: float64(i) + 0.5, Y: math.NaN()}
		if p.Scored > 0 {
			rate := stats.Binomial(p.Verified, p.Scored)
			point.Y, point.YRange = rate.Estimate, [2]float64{rate.Lower, rate.Upper}
			point.Label = fmt.Sprintf("%d of %s verified from %s", p.Verified, textfmt.Pluralize(p.Scored, "run"), v.FormatTime(p.From))
		}
		series.Points = append(series.Points, point)
	}
	return &page.Plot{
		Label: "Verified runs across the window", Series: []page.Series{series},
		Y: page.NewAxis(func(y float64) string { return fmt.Sprintf("%.0f%%", 100*y) }, 1),
		X: page.Axis{To: float64(n), Ticks: []page.Tick{
			{Text: assess.FormatDuration(window) + " ago"}, {At: float64(n) / 2, Text: assess.FormatDuration(window/2) + " ago"}, {At: float64(n), Text: "now"},
		}},
	}
}

type formattedValue struct{ Value, Range, Counts string }

// FormatValue returns nil if v is nil or not measured.
func (healthView) FormatValue(v *metric.Value) *formattedValue {
	if v == nil || !v.Measured() {
		return nil
	}
	f := &formattedValue{Value: v.Definition.Unit.Format(v.Value), Counts: content.FormatCounts(v)}
	if v.Lower.IsFinite() && v.Definition.Aggregation != catalog.Count {
		f.Range = v.Definition.Unit.FormatRange(v.Lower, v.Upper)
	}
	return f
}

// CountUncoveredTags counts the tag values that no task of the suite has.
func (v healthView) CountUncoveredTags() (n int) {
	for _, k := range v.Health.Kinds {
		if k.Tasks == 0 {
			n++
		}
	}
	return n
}

type runsView struct {
	viewHelpers
	Agent, Older string
	Runs         []*production.Run
}

type runView struct {
	viewHelpers
	*production.Run
	Execution                        any
	Truncated                        bool
	Notice, TaskError, URL, TraceURL string
}

// spanBar is a span on the trace's timeline, in percent.
type spanBar struct {
	otlp.Span
	Kind, Duration string
	From, Width    float64
}

const maxSpansShown = 500

// BuildTimeline returns a bar for each of the trace's first spans.
func (v runView) BuildTimeline() (bars []spanBar) {
	var start, end int64
	for _, s := range v.Spans {
		start, end = cmp.Or(start, s.Start), max(end, s.End)
	}
	totalDuration := float64(max(end-start, 1))
	for _, s := range v.Spans[:min(len(v.Spans), maxSpansShown)] {
		b := spanBar{Span: s, Kind: [...]string{otlp.Other: "", otlp.Agent: "agent", otlp.Model: "model", otlp.Tool: "tool"}[s.Role]}
		b.From, b.Width = min(max(100*float64(s.Start-start)/totalDuration, 0), 99), min(max(100*float64(s.End-s.Start)/totalDuration, 1), 100)
		b.Duration = time.Duration(s.End - s.Start).Round(time.Millisecond).String()
		if s.Event {
			b.Duration = "event"
		}
		bars = append(bars, b)
	}
	return bars
}
