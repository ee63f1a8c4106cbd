package store

import "context"

// Agent is a sender. FirstSeenAt is its earliest run, request or registration. LastSeenAt is its latest request, or 0.
type Agent struct {
	Name                    string
	FirstSeenAt, LastSeenAt int64
}

// RecordHeartbeat sets the LastSeenAt of agent to the current time.
func (t *Tx) RecordHeartbeat(agent string) {
	t.exec(`insert into agents (name, known, heard) values ($1, $2, $2) on conflict (name) do update set heard = $2`, agent, t.Now)
}

// RegisterAgent adds agent before it has sent anything.
func (t *Tx) RegisterAgent(agent string) {
	t.exec(`insert into agents (name, known, heard) values ($1, $2, 0) on conflict do nothing`, agent, t.Now)
}

// CountAgents counts the known agents.
func (t *Tx) CountAgents() (n int) {
	t.queryRow(`select count(*) from agents`, nil, &n)
	return n
}

// ListAgents returns the known agents, sorted by name.
func (s *Store) ListAgents(ctx context.Context) ([]Agent, error) {
	return queryRows(ctx, s, func(a *Agent) []any { return []any{&a.Name, &a.FirstSeenAt, &a.LastSeenAt} }, `select name, known, heard from agents order by name`)
}

// Variant is a version of an agent that has had a run.
type Variant struct{ Agent, Name string }

// ListVariants lists the variants of all agents.
func (s *Store) ListVariants(ctx context.Context) ([]Variant, error) {
	return queryRows(ctx, s, func(v *Variant) []any { return []any{&v.Agent, &v.Name} }, `select agent, name from variants order by agent, name`)
}

// TokenCount is the input and output tokens of one model. In totals, Day is the start of a UTC day.
type TokenCount struct {
	Day    int64   `json:"day,omitzero"`
	Model  string  `json:"model"`
	Input  float64 `json:"input"`
	Output float64 `json:"output"`
}

// DayMS is a day in milliseconds.
const DayMS = 24 * 60 * 60 * 1000

type tokenKey struct {
	agent, model string
	day          int64
}

// addTokens adds the tokens of r to the totals, or subtracts them if sign is -1.
func (t *Tx) addTokens(r *Run, sign float64) {
	for _, count := range r.Tokens {
		key := tokenKey{r.Agent, count.Model, r.StartedAt - r.StartedAt%DayMS}
		sum := t.tokens[key]
		t.tokens[key] = [2]float64{sum[0] + sign*count.Input, sum[1] + sign*count.Output}
	}
}

func (t *Tx) flushTotals() {
	for key, sum := range t.tokens {
		t.exec(`insert into tokens values ($1, $2, $3, $4, $5)
			on conflict (agent, day, model) do update set input = tokens.input + $4, output = tokens.output + $5`, key.agent, key.day, key.model, sum[0], sum[1])
	}
	for v, first := range t.variants {
		t.exec(`insert into variants values ($1, $2) on conflict do nothing`, v[0], v[1])
		t.exec(`insert into agents (name, known, heard) values ($1, $2, $3) on conflict (name) do update set known = $2 where agents.known > $2`, v[0], first, t.Now)
	}
}

// ListTokenTotals returns an agent's totals by day and model from the day of since, latest day first.
func (s *Store) ListTokenTotals(ctx context.Context, agent string, since int64) ([]TokenCount, error) {
	return queryRows(ctx, s, func(t *TokenCount) []any { return []any{&t.Day, &t.Model, &t.Input, &t.Output} },
		`select day, model, input, output from tokens where agent = $1 and day >= $2 and input + output > 0 order by day desc, model`, agent, since-since%DayMS)
}
