package llm

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/llm/wire"
	"github.com/evigate/evigate/internal/problem"
)

// PriceFunc returns the cost of token usage, or nil if a model has no price.
type PriceFunc func([]evidence.Usage) *evidence.Cost

// Pool contains a suite's models by name. Call SelectModels for each consumer, and then CreateClients. After that
// it is safe for concurrent use.
type Pool struct {
	// Configs contains every model's resolved configuration.
	Configs map[string]Config
	clients map[string]*client // only the selected models
	price   PriceFunc
}

// NewPool resolves and validates configs. price may be nil.
func NewPool(configs map[string]Config, price PriceFunc) (*Pool, error) {
	p := &Pool{Configs: map[string]Config{}, clients: map[string]*client{}, price: price}
	for _, name := range slices.Sorted(maps.Keys(configs)) {
		c := configs[name]
		if err := c.resolveVariables(); err != nil {
			return nil, problem.PrependPath(err, "models", name)
		}
		p.Configs[name] = c
	}
	return p, nil
}

// SelectModels validates names and marks those models as used. If names is empty, it selects the only model.
func (p *Pool) SelectModels(names []string) ([]string, error) {
	known := slices.Sorted(maps.Keys(p.Configs))
	switch {
	case len(known) == 0:
		return nil, problem.New("the suite has no models", "add one, as in models: {grader: {url: https://api.openai.com/v1, model: NAME, key_env: OPENAI_API_KEY}}")
	case len(names) == 0 && len(known) > 1:
		return nil, problem.New("the suite has several models, and none is chosen", fmt.Sprintf("add model: %s", known[0]))
	case len(names) == 0:
		names = known
	}
	for i, name := range names {
		if !slices.Contains(known, name) {
			return nil, problem.PrependPath(problem.New(fmt.Sprintf("%q is not among the suite's models", name), problem.SuggestName(name, known)), "model")
		}
		if slices.Contains(names[:i], name) {
			return nil, problem.PrependPath(problem.New(fmt.Sprintf("%q is named twice", name), "name each model once"), "model")
		}
		p.clients[name] = nil
	}
	return names, nil
}

// ListSelected returns the sorted names of the selected models.
func (p *Pool) ListSelected() []string { return slices.Sorted(maps.Keys(p.clients)) }

// CreateClients reads the API keys of the selected models. It opens no connection.
func (p *Pool) CreateClients() (err error) {
	for _, name := range p.ListSelected() {
		p.clients[name], err = newClient(p.Configs[name])
		if err != nil {
			return problem.PrependPath(err, "models", name)
		}
	}
	return nil
}

// Close closes the idle connections.
func (p *Pool) Close() {
	for _, c := range p.clients {
		c.http.CloseIdleConnections()
	}
}

// Completion is a response of the pool's model Name. Model is empty if the server sent no billable response.
type Completion struct {
	wire.Response
	Name string
}

// RequestCompletion sends r to a selected model. After an error the result has no text, but may still have a cost.
func (p *Pool) RequestCompletion(ctx context.Context, name string, r wire.Request) (Completion, error) {
	response, err := p.clients[name].requestCompletion(ctx, r)
	return Completion{response, name}, err
}

// ComputeCost returns the total cost of completions, or nil if a billable one has no usage or no price. It looks up
// the model name that the server reported, and then the configured one.
func (p *Pool) ComputeCost(completions []Completion) *evidence.Cost {
	total := &evidence.Cost{Source: evidence.Estimated}
	for _, c := range completions {
		if c.Model == "" {
			continue
		} else if c.Usage == nil || p.price == nil {
			return nil
		}
		configured := *c.Usage
		configured.Model = p.Configs[c.Name].Model
		cost := cmp.Or(p.price([]evidence.Usage{*c.Usage}), p.price([]evidence.Usage{configured}))
		if cost == nil {
			return nil
		}
		total.USD += cost.USD
	}
	return total
}
