package server

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/evigate/evigate/internal/production"
	"github.com/evigate/evigate/internal/production/assess"
	"github.com/evigate/evigate/stats"
)

// exposition groups samples by family, as the Prometheus text format requires.
type exposition map[string]*strings.Builder

var labelEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// families lists each family with its help. A name that ends in _total is a counter.
var families = [][2]string{
	{"agent_state", "1 for the state that the agent is in, and 0 for the others."},
	{"signal_state", "1 for the state that the signal is in, and 0 for the others."},
	{"signal_covered_runs", "Runs in the window that have the signal's evidence."},
	{"signal_eligible_runs", "Runs in the window that should have it."},
	{"signal_fresh_timestamp_seconds", "When the signal's latest evidence was made."},
	{"metric", "A metric over the window. One that is not measured has no sample."},
	{"metric_lower", "The lower end of its 95% interval."},
	{"metric_upper", "The upper end of its 95% interval."},
	{"metric_numerator", "Its numerator."},
	{"metric_denominator", "Its denominator."},
	{"runs", "Runs in the window."},
	{"runs_under_way", "Runs that have not finished, by what they are doing."},
	{"tokens_today", "Tokens since midnight UTC."},
	{"open_incidents", "Incidents that are open."},
	{"assessed_timestamp_seconds", "When health was last assessed."},
	{"backlog", "Deferred work in the store."},
	{"failing_jobs", "The server's own jobs that are failing."},
	{"spans_total", "Spans and events that this process has acknowledged."},
	{"records_total", "New records that this process has acknowledged."},
	{"rejected_items_total", "Spans and events that it rejected in a partial success."},
	{"refused_requests_total", "Requests of senders that it rejected."},
}

// addSample adds a sample. labels alternates names and values. An unknown value is omitted.
func (e exposition) addSample(family string, value float64, labels ...string) {
	if !stats.Number(value).IsFinite() {
		return
	}
	if e[family] == nil {
		e[family] = &strings.Builder{}
	}
	var pairs []string
	for i := 0; i < len(labels); i += 2 {
		text := labelEscaper.Replace(labels[i+1])
		pairs = append(pairs, labels[i]+`="`+text+`"`)
	}
	name := "evigate_" + family
	if pairs != nil {
		name += "{" + strings.Join(pairs, ",") + "}"
	}
	fmt.Fprintln(e[family], name, strconv.FormatFloat(value, 'f', -1, 64))
}

func (e exposition) addState(family string, current assess.State, labels ...string) {
	for _, state := range assess.States {
		value := 0.0
		if state == current {
			value = 1
		}
		e.addSample(family, value, append(labels, "state", string(state))...)
	}
}

func toUnixSeconds(t time.Time) float64 { return float64(t.UnixMilli()) / 1000 }

func (e exposition) addAgent(h *production.AgentStatus, now time.Time) {
	e.addState("agent_state", h.State, "agent", h.Name)
	e.addSample("runs", float64(h.Runs), "agent", h.Name)
	for _, signal := range h.Signals {
		labels := []string{"agent", h.Name, "signal", signal.ID}
		e.addState("signal_state", signal.State, labels...)
		e.addSample("signal_covered_runs", float64(signal.Covered), labels...)
		e.addSample("signal_eligible_runs", float64(signal.Eligible), labels...)
		if !signal.LatestAt.IsZero() {
			e.addSample("signal_fresh_timestamp_seconds", toUnixSeconds(signal.LatestAt), labels...)
		}
	}
	for _, v := range h.Variants {
		for _, n := range v.Metrics {
			for family, x := range map[string]stats.Number{
				"metric": n.Live.Value, "metric_lower": n.Live.Lower, "metric_upper": n.Live.Upper,
				"metric_numerator": n.Live.Numerator, "metric_denominator": n.Live.Denominator,
			} {
				e.addSample(family, float64(x), "agent", h.Name, "variant", v.Name, "id", n.ID)
			}
		}
	}
	for i, n := range []int{h.Work.Working, h.Work.Verifying, h.Work.Waiting, h.Work.Overdue, h.Work.Stuck} {
		e.addSample("runs_under_way", float64(n), "agent", h.Name, "doing", [...]string{"working", "verifying", "waiting", "overdue", "stuck"}[i])
	}
	for _, t := range h.Tokens {
		if t.Day == now.Truncate(24*time.Hour).UnixMilli() {
			e.addSample("tokens_today", t.Input, "agent", h.Name, "model", t.Model, "direction", "input")
			e.addSample("tokens_today", t.Output, "agent", h.Name, "model", t.Model, "direction", "output")
		}
	}
	open := 0
	for _, i := range h.Incidents {
		if i.ClosedAt.IsZero() {
			open++
		}
	}
	e.addSample("open_incidents", float64(open), "agent", h.Name)
}

func (s *Server) getMetrics(w http.ResponseWriter, r *http.Request) {
	e := exposition{}
	if snapshot := s.service.GetSnapshot(r.Context()); snapshot != nil {
		for _, h := range snapshot.Agents {
			e.addAgent(h, snapshot.At)
		}
		e.addSample("assessed_timestamp_seconds", toUnixSeconds(snapshot.At))
		e.addSample("backlog", float64(snapshot.Backlog.Pending), "of", "traces_to_assemble")
		e.addSample("backlog", float64(snapshot.Backlog.Open), "of", "open_traces")
		e.addSample("backlog", float64(snapshot.Backlog.Unverified), "of", "runs_to_verify")
	}
	e.addSample("failing_jobs", float64(len(s.service.ListJobErrors())))
	e.addSample("spans_total", float64(s.spans.Load()))
	e.addSample("records_total", float64(s.records.Load()))
	e.addSample("rejected_items_total", float64(s.rejectedItems.Load()))
	e.addSample("refused_requests_total", float64(s.rejectedRequests.Load()))

	setContentType(w, "text/plain; version=0.0.4; charset=utf-8")
	for _, family := range families {
		kind := "gauge"
		if strings.HasSuffix(family[0], "_total") {
			kind = "counter"
		}
		if samples := e[family[0]]; samples != nil {
			fmt.Fprintf(w, "# HELP evigate_%s %s\n# TYPE evigate_%[1]s %[3]s\n%s", family[0], family[1], kind, samples)
		}
	}
}
