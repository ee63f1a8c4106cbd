package server

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/config"
	"github.com/evigate/evigate/internal/otlp/receiver"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/production"
	"github.com/evigate/evigate/internal/production/ingest"
	"github.com/evigate/evigate/internal/report"
	"github.com/evigate/evigate/internal/report/page"
	"github.com/evigate/evigate/metric"
)

func setContentType(w http.ResponseWriter, contentType string) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
}

func writeJSON(w http.ResponseWriter, v any) error {
	setContentType(w, "application/json")
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	_ = encoder.Encode(v) // an error means that the client disconnected
	return nil
}

// writeError responds with err, as JSON on an API path and otherwise as a page.
func (s *Server) writeError(w http.ResponseWriter, r *http.Request, err error) {
	status := http.StatusServiceUnavailable
	if _, isClientError := errors.AsType[*problem.Error](err); isClientError {
		status = http.StatusBadRequest
	} else if errors.Is(err, production.ErrRunNotFound) {
		status = http.StatusNotFound
	}
	if strings.HasPrefix(r.URL.Path, "/v1/") || r.URL.Path == readyPath {
		receiver.WriteError(w, r, &receiver.HTTPError{Status: status, Message: err.Error()})
	} else {
		s.renderPage(w, status, nil, "", page.Page{Title: http.StatusText(status), Template: "health-error", Data: err.Error()})
	}
}

// parseParameters parses the query string. It rejects a name that is not in known, so that a typo cannot widen the
// result.
func parseParameters(r *http.Request, known ...string) (url.Values, error) {
	values, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, problem.New("invalid query string: "+err.Error(), "percent-encode its values")
	}
	for name := range values {
		if !slices.Contains(known, name) {
			return nil, problem.New(fmt.Sprintf("unknown parameter %q", problem.TruncateText(name, 60)), problem.SuggestName(name, known))
		}
	}
	return values, nil
}

// parseQuery parses the parameters that select runs. It also accepts the names in others.
func parseQuery(r *http.Request, others ...string) (q production.Query, values url.Values, err error) {
	values, err = parseParameters(r, append(others, "agent", "window", "from", "to")...)
	if err != nil {
		return q, nil, err
	}
	q.Agent = values.Get("agent")
	for name, target := range map[string]*time.Time{"from": &q.From, "to": &q.To} {
		text := strings.ReplaceAll(values.Get(name), " ", "+") // an unencoded + in a UTC offset is decoded as a space
		if len(text) == len(time.DateOnly) {
			text += "T00:00:00Z"
		}
		*target, err = time.Parse(time.RFC3339, cmp.Or(text, time.Time{}.Format(time.RFC3339)))
		if err != nil {
			return q, nil, problem.New(fmt.Sprintf("invalid %s %q", name, problem.TruncateText(values.Get(name), 60)), "write a time such as 2027-01-31T09:00:00Z, or a date")
		}
	}
	if values.Has("window") {
		var window config.Duration
		if err := window.UnmarshalText([]byte(values.Get("window"))); err != nil {
			return q, nil, problem.PrependPath(err, "window")
		} else if !q.From.IsZero() {
			return q, nil, problem.New("window and from are both set", "remove one")
		}
		q.From = cmp.Or(q.To, time.Now()).Add(-time.Duration(window))
	}
	if !q.To.IsZero() && q.To.Before(q.From) {
		return q, nil, problem.New("to is before from", "swap them")
	}
	return q, values, nil
}

var reportContentTypes = map[string]string{"json": "application/json", "text": "text/plain; charset=utf-8", "markdown": "text/markdown; charset=utf-8"}

func parseReportOptions(values url.Values) (options production.ReportOptions, format report.Format, err error) {
	options = production.ReportOptions{Variants: values["variant"], By: values["by"], Baseline: values.Get("baseline")}
	options.Interval, err = metric.ParseMethod(cmp.Or(values.Get("interval"), "default"))
	if err != nil {
		return options, format, problem.PrependPath(err, "interval")
	}
	if values.Has("k") {
		options.K, err = strconv.Atoi(values.Get("k"))
		if err != nil || options.K < 1 {
			return options, format, problem.New(fmt.Sprintf("invalid k %q", problem.TruncateText(values.Get("k"), 60)), "use 1 or more")
		}
	}
	name := cmp.Or(values.Get("format"), "json")
	if reportContentTypes[name] == "" {
		return options, format, problem.New(fmt.Sprintf("unknown format %q", problem.TruncateText(name, 60)), "use json, text or markdown")
	}
	format, err = report.GetFormat(name)
	return options, format, err
}

// streamWriter records whether the response has started, and times out if the client stalls.
type streamWriter struct {
	http.ResponseWriter
	started bool
}

func (s *streamWriter) Write(p []byte) (int, error) {
	s.started = true
	_ = http.NewResponseController(s.ResponseWriter).SetWriteDeadline(time.Now().Add(30 * time.Second))
	return s.ResponseWriter.Write(p)
}

func (s *Server) postRecords(w http.ResponseWriter, r *http.Request) error {
	values, err := parseParameters(r, "agent", "variant")
	if err != nil {
		return err
	}
	var receipt ingest.Receipt
	if err := s.intake.ReadBody(w, r, func(body []byte) (err error) {
		receipt, err = s.service.Ingester.AcceptRecords(ingest.RecordsRequest{
			Body: body, Agent: values.Get("agent"), Variant: values.Get("variant"), IdempotencyKey: r.Header.Get("Idempotency-Key"),
		})
		return err
	}); err != nil {
		s.recordRejection(r, receiver.ToHTTPError(err))
		receiver.WriteError(w, r, receiver.ToHTTPError(err))
		return nil
	}
	s.records.Add(int64(receipt.Stored))
	return writeJSON(w, receipt)
}

func (s *Server) getReport(w http.ResponseWriter, r *http.Request) error {
	q, values, queryErr := parseQuery(r, "variant", "by", "baseline", "k", "interval", "format")
	options, format, optionsErr := parseReportOptions(values)
	if err := cmp.Or(queryErr, optionsErr); err != nil {
		return err
	}
	// Buffer the report, so that a slow client does not hold the service's lock.
	var body bytes.Buffer
	err := s.service.ComputeReport(r.Context(), q, options, func(result *gate.Result) error {
		if len(result.Variants) == 0 && format.Name != "json" {
			_, err := fmt.Fprintln(&body, strings.Join(result.Notes, "\n"))
			return err
		}
		return format.Write(&body, result, report.Options{})
	})
	if err == nil {
		setContentType(w, reportContentTypes[format.Name])
		_, _ = body.WriteTo(w)
	}
	return err
}

func (s *Server) getRecords(w http.ResponseWriter, r *http.Request) error {
	q, _, err := parseQuery(r)
	if err != nil {
		return err
	}
	setContentType(w, "application/x-ndjson")
	stream := &streamWriter{ResponseWriter: w}
	buffered := bufio.NewWriterSize(stream, 64<<10)
	err = s.service.ExportLedger(r.Context(), q, buffered)
	if err == nil {
		err = buffered.Flush()
	}
	if err != nil && stream.started {
		panic(http.ErrAbortHandler) // a partial ledger must not appear complete
	}
	return err
}

func (s *Server) getHealth(w http.ResponseWriter, r *http.Request) error {
	if snapshot := s.service.GetSnapshot(r.Context()); snapshot != nil {
		return writeJSON(w, snapshot)
	}
	return errors.New("the first assessment is in progress; retry the request")
}

func (s *Server) getRun(w http.ResponseWriter, r *http.Request) error {
	run, err := s.service.FindRun(r.Context(), r.PathValue("id"))
	if err != nil {
		return err
	}
	return writeJSON(w, run)
}

func (s *Server) getTask(w http.ResponseWriter, r *http.Request) error {
	run, err := s.service.FindRun(r.Context(), r.PathValue("id"))
	if err != nil {
		return err
	}
	task, err := s.service.BuildTask(run)
	if err == nil {
		setContentType(w, "application/json")
		_ = json.NewEncoder(w).Encode(&task) // on one line, for a file of tasks
	}
	return err
}

func (s *Server) getReady(w http.ResponseWriter, r *http.Request) error {
	if !s.service.IsReady(r.Context()) { // the endpoint is unauthenticated, so it omits the cause
		return errors.New("the database does not respond")
	}
	return writeJSON(w, map[string]bool{"ready": true})
}
