package store

import (
	"context"
	"time"
)

// Incident is one period during which an agent had a finding.
type Incident struct {
	ID int64
	// Name identifies the finding. An agent has at most one open incident with each name.
	Agent, Name        string
	OpenedAt, ClosedAt int64
	// Body is the alert at the time that the incident opened.
	Body []byte
	// DueAt is the time of the next delivery attempt, or 0. Failure is the error of the last attempt.
	DueAt, DeliveredAt int64
	Attempts           int
	Failure            string
}

const incidentColumns = `n, agent, name, opened, closed, body, due, delivered, tries, failure`

func (i *Incident) getScanTargets() []any {
	return []any{&i.ID, &i.Agent, &i.Name, &i.OpenedAt, &i.ClosedAt, &i.Body, &i.DueAt, &i.DeliveredAt, &i.Attempts, &i.Failure}
}

// UpdateIncidents records the active incidents of agent at the time at, and returns those that it opened. It closes
// the others after closeDelay milliseconds, so that a value that oscillates around its threshold is one incident. It
// ignores an assessment that is older than the last.
func (t *Tx) UpdateIncidents(agent string, at, closeDelay int64, active []Incident) (opened []Incident) {
	if !t.exec(`update agents set assessed = $2 where name = $1 and assessed <= $2`, agent, at) {
		return nil
	}
	for _, i := range active {
		if !t.exec(`update incidents set seen = $3 where agent = $1 and name = $2 and closed = 0`, agent, i.Name, at) {
			t.exec(`insert into incidents (agent, name, opened, seen, body, due) values ($1, $2, $3, $3, $4, $5)`, agent, i.Name, at, i.Body, i.DueAt)
			opened = append(opened, i)
		}
	}
	t.exec(`update incidents set closed = $2 where agent = $1 and closed = 0 and seen < $3`, agent, at, at-closeDelay)
	return opened
}

// ListIncidents returns an agent's open incidents, followed by the latest closed ones.
func (s *Store) ListIncidents(ctx context.Context, agent string, limit int) ([]Incident, error) {
	return queryRows(ctx, s, (*Incident).getScanTargets, `select `+incidentColumns+` from incidents where agent = $1 order by closed > 0, n desc limit $2`, agent, limit)
}

// SaveDelivery stores the DueAt, DeliveredAt and Failure of a leased incident.
func (t *Tx) SaveDelivery(i *Incident) {
	t.exec(`update incidents set due = $2, delivered = $3, failure = $4 where n = $1 and delivered = 0`, i.ID, i.DueAt, i.DeliveredAt, i.Failure)
}

// LeaseIncident returns at most one incident that is due for delivery, and hides it from other servers for duration.
func (s *Store) LeaseIncident(ctx context.Context, duration time.Duration) ([]Incident, error) {
	return leaseRows(ctx, s, "incidents", incidentColumns, (*Incident).getScanTargets, duration, 1)
}
