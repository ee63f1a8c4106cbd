// Package alert opens and closes incidents from an agent's findings, and delivers them to a webhook.
package alert

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/evigate/evigate/internal/production/assess"
	"github.com/evigate/evigate/internal/production/settings"
	"github.com/evigate/evigate/internal/production/store"
	"github.com/evigate/evigate/internal/secret"
	"github.com/evigate/evigate/internal/version"
)

// Alert is the JSON body that is posted to the webhook, once for each incident.
type Alert struct {
	// ID is the same in every delivery attempt.
	ID       string       `json:"id"`
	Agent    string       `json:"agent"`
	Signal   string       `json:"signal"`
	Name     string       `json:"name"`
	State    assess.State `json:"state"`
	Summary  string       `json:"summary"`
	OpenedAt time.Time    `json:"opened_at"`
	// URL is the agent's page, and Runs link to the runs and traces that caused the incident.
	URL  string    `json:"url"`
	Runs []RunLink `json:"runs"`
	// Text is the alert as one message, for a chat service's incoming webhook.
	Text string `json:"text"`
}

// RunLink is a run with its URLs.
type RunLink struct {
	assess.RunRef
	URL      string `json:"url"`
	TraceURL string `json:"trace_url,omitzero"`
}

// Incident is an alert with its status.
type Incident struct {
	Alert
	ClosedAt    time.Time `json:"closed_at,omitzero"`
	DeliveredAt time.Time `json:"delivered_at,omitzero"`
	// Unsent is true until the webhook accepts the alert. Failure is the last delivery error.
	Unsent  bool   `json:"unsent,omitzero"`
	Failure string `json:"failure,omitzero"`
}

const (
	// An incident closes after its finding has been absent for this many refresh intervals.
	closeAfterRefreshes = 60
	webhookTimeout      = 10 * time.Second
	maxRetryDelay       = 5 * time.Minute
)

// FormatAgentPath returns the URL path of an agent's page.
func FormatAgentPath(agent string) string {
	return "/agents/" + strings.ReplaceAll(url.PathEscape(agent), ".", "%2E")
}

// FormatRunPath returns the URL path of a run's page.
func FormatRunPath(id string) string { return "/runs/" + id }

// Manager maintains the incidents of one store. Log receives a line for each new incident and each delivery error.
type Manager struct {
	Store  *store.Store
	Config *settings.Config
	Masker *secret.Masker
	Log    func(string)
}

// UpdateIncidents opens and closes incidents to match health, which was assessed at now (Unix milliseconds). It
// returns the agent's open and recent incidents.
func (m *Manager) UpdateIncidents(ctx context.Context, health *assess.Health, now int64) ([]Incident, error) {
	var active []store.Incident
	for _, signal := range health.Signals {
		for _, finding := range signal.Findings {
			if finding.Name != "" {
				active = append(active, m.encodeIncident(health.Name, signal.ID, finding, now))
			}
		}
	}
	rows, err := m.Store.ListIncidents(ctx, health.Name, assess.MaxListed)
	if err == nil && (len(active) > 0 || len(rows) > 0 && rows[0].ClosedAt == 0) {
		var opened []store.Incident
		if err := m.Store.Write(func(tx *store.Tx) error {
			opened = tx.UpdateIncidents(health.Name, now, closeAfterRefreshes*m.Config.GetRefreshInterval().Milliseconds(), active)
			return nil
		}); err != nil {
			return nil, err
		}
		for _, row := range opened {
			m.Log(fmt.Sprintf("alert: %s: %s", health.Name, decodeIncident(&row).Summary))
		}
		rows, err = m.Store.ListIncidents(ctx, health.Name, assess.MaxListed)
	}
	incidents := []Incident{}
	for _, row := range rows {
		incidents = append(incidents, decodeIncident(&row))
	}
	return incidents, err
}

func (m *Manager) encodeIncident(agent, signalID string, f assess.Finding, now int64) store.Incident {
	baseURL := strings.TrimSuffix(m.Config.URL, "/")
	a := Alert{Agent: agent, Signal: signalID, Name: f.Name, State: f.State, Summary: f.Text, URL: baseURL + FormatAgentPath(agent), Runs: []RunLink{}}
	// Escape the characters with which an agent's text could become a link or a mention in a chat message.
	a.Text = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;").Replace(agent+": "+f.Text) + "\n" + a.URL
	for _, run := range f.Runs {
		a.Runs = append(a.Runs, RunLink{run, baseURL + FormatRunPath(run.ID), m.Config.FormatTraceURL(run.Trace)})
	}
	row := store.Incident{Name: store.SanitizeName(f.Name)}
	row.Body, _ = json.Marshal(&a) // a contains only strings and times
	if m.Config.Webhook != "" {
		row.DueAt = now
	}
	return row
}

func decodeIncident(row *store.Incident) Incident {
	incident := Incident{Unsent: row.DueAt > 0, Failure: row.Failure}
	if err := json.Unmarshal(row.Body, &incident.Alert); err != nil {
		incident.Agent, incident.Name, incident.Summary = row.Agent, row.Name, row.Name
	}
	incident.ID, incident.OpenedAt = fmt.Sprintf("%d-%d", row.OpenedAt, row.ID), time.UnixMilli(row.OpenedAt).UTC()
	if row.ClosedAt > 0 {
		incident.ClosedAt = time.UnixMilli(row.ClosedAt).UTC()
	}
	if row.DeliveredAt > 0 {
		incident.DeliveredAt = time.UnixMilli(row.DeliveredAt).UTC()
	}
	return incident
}

func (m *Manager) postAlert(ctx context.Context, a Alert) error {
	body, _ := json.Marshal(&a) // a was decoded from JSON
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, m.Config.Webhook, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Idempotency-Key", a.ID)
	request.Header.Set("User-Agent", "evigate/"+version.String())
	// A redirect would change the POST to a GET, which can succeed without delivering the alert.
	client := http.Client{Timeout: webhookTimeout, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	response, err := client.Do(request)
	if e, ok := errors.AsType[*url.Error](err); ok {
		return e.Err // omit the URL, which is often the secret
	} else if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("the webhook returned %s", response.Status)
	}
	return nil
}

// DeliverDueAlerts posts each alert that is due. A failed delivery is retried with exponential backoff until it succeeds.
func (m *Manager) DeliverDueAlerts(ctx context.Context) error {
	for {
		leased, err := m.Store.LeaseIncident(ctx, 3*webhookTimeout)
		if err != nil || len(leased) == 0 {
			return err
		}
		row := &leased[0]
		// A shutdown waits for the response, so that a delivered alert is not sent again.
		if err := m.postAlert(context.WithoutCancel(ctx), decodeIncident(row).Alert); err != nil {
			row.Failure = store.SanitizeName(m.Masker.MaskString(err.Error()))
			row.DueAt = time.Now().Add(min(time.Second<<min(row.Attempts-1, 20), maxRetryDelay)).UnixMilli()
			m.Log("an alert was not delivered, and will be sent again: " + row.Failure)
		} else {
			row.Failure, row.DueAt, row.DeliveredAt = "", 0, time.Now().UnixMilli()
		}
		if err := m.Store.Write(func(tx *store.Tx) error { tx.SaveDelivery(row); return nil }); err != nil {
			return err
		}
	}
}
