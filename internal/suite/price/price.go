// Package price estimates a cost from token counts. The cost of a model without a price is unknown, not zero.
package price

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/config"
	"github.com/evigate/evigate/internal/problem"
)

// Spec is the prices section of a suite.
type Spec struct {
	File       string           `yaml:"file" json:"file,omitzero" jsonschema:"A price table in the form of LiteLLM's model_prices_and_context_window.json."`
	PerMillion map[string]Rates `yaml:"per_million" json:"per_million,omitzero" jsonschema:"USD per million tokens, by model. These come before the file's."`
}

// UnmarshalYAML also accepts the path of a file as a scalar.
func (s *Spec) UnmarshalYAML(n *yaml.Node) error {
	if n.Kind == yaml.ScalarNode {
		return config.DecodeNode(n, &s.File)
	}
	type plain Spec
	return config.DecodeNode(n, (*plain)(s))
}

// Rates is the price of each kind of token.
type Rates struct {
	Input      *float64 `yaml:"input" json:"input,omitzero" jsonschema:"Tokens sent to the model."`
	Cached     *float64 `yaml:"cached" json:"cached,omitzero" jsonschema:"Input read from a cache; the input price when absent."`
	CacheWrite *float64 `yaml:"cache_write" json:"cache_write,omitzero" jsonschema:"Input written to a cache; the input price when absent."`
	Output     *float64 `yaml:"output" json:"output,omitzero" jsonschema:"Tokens that the model wrote."`
}

type tier struct {
	aboveTokens int
	Rates
}

// model contains tiers in ascending order, and the number of tokens that a rate applies to.
type model struct {
	tiers         []tier
	tokensPerRate float64
}

// Table contains prices by model. It is safe for concurrent use, and a nil Table has no prices.
type Table struct {
	models map[string]model
	source string
}

// Load builds the table that spec describes; its file is relative to dir. It returns nil for a nil spec.
func Load(spec *Spec, dir string) (*Table, error) {
	if spec == nil {
		return nil, nil
	}
	t := &Table{models: map[string]model{}}
	var sources []string
	if path := spec.File; path != "" {
		if !filepath.IsAbs(path) {
			path = filepath.Join(dir, path)
		}
		data, err := os.ReadFile(path)
		if err == nil {
			err = t.addLiteLLM(data)
		}
		if _, hasPosition := errors.AsType[*problem.Error](err); hasPosition {
			return nil, problem.AddLocation(err, path, 0)
		} else if err != nil {
			return nil, problem.New(fmt.Sprintf("cannot read the price table %s: %v", spec.File, err),
				"name a copy of LiteLLM's model_prices_and_context_window.json, or list prices under per_million")
		}
		sources = append(sources, fmt.Sprintf("%s (sha256 %.6x)", filepath.Base(path), sha256.Sum256(data)))
	}
	for _, name := range slices.Sorted(maps.Keys(spec.PerMillion)) {
		rates := spec.PerMillion[name]
		if rates.Input == nil || rates.Output == nil || !rates.isValid() {
			return nil, problem.PrependPath(problem.New("a price is missing or negative", "specify input and output, in USD per million tokens"), "per_million", name)
		}
		t.models[name] = model{tiers: []tier{{Rates: rates}}, tokensPerRate: 1e6}
	}
	if len(spec.PerMillion) > 0 {
		data, _ := json.Marshal(spec.PerMillion)
		sources = append(sources, fmt.Sprintf("the suite's prices (sha256 %.6x)", sha256.Sum256(data)))
	}
	t.source = strings.Join(sources, ", ")
	return t, nil
}

func (r *Rates) isValid() bool {
	return !slices.ContainsFunc([]*float64{r.Input, r.Cached, r.CacheWrite, r.Output}, func(p *float64) bool { return p != nil && *p < 0 })
}

// Source returns the origin and hash of the prices, which a run records.
func (t *Table) Source() string {
	if t == nil {
		return ""
	}
	return t.source
}

// EstimateCost returns the estimated cost of usage, or nil if any entry has no price or token count. A partial cost could
// pass a budget that the total exceeds.
func (t *Table) EstimateCost(usage ...evidence.Usage) *evidence.Cost {
	if t == nil || len(usage) == 0 {
		return nil
	}
	total := 0.0
	for i := range usage {
		usd, ok := t.models[usage[i].Model].computeCost(&usage[i])
		if !ok {
			return nil
		}
		total += usd
	}
	return &evidence.Cost{USD: total, Source: evidence.Estimated}
}

// HasModel reports whether the table prices a model. Names must match exactly: one model costs
// different amounts under different providers' prefixes.
func (t *Table) HasModel(name string) bool { return t != nil && len(t.models[name].tiers) > 0 }

func (m model) computeCost(u *evidence.Usage) (usd float64, ok bool) {
	if len(m.tiers) == 0 || u.Input == nil || u.Output == nil {
		return 0, false
	}
	size := *u.Input
	if u.Summed && u.Calls != 1 && len(m.tiers) > 1 && size > m.tiers[1].aboveTokens {
		return 0, false // the rate depends on each request's size, which a sum does not show
	}
	var r Rates
	for i, t := range m.tiers {
		if i == 0 || size > t.aboveTokens {
			r = Rates{cmp.Or(t.Input, r.Input), cmp.Or(t.Cached, r.Cached), cmp.Or(t.CacheWrite, r.CacheWrite), cmp.Or(t.Output, r.Output)}
		}
	}
	for _, part := range []struct {
		tokens int
		rate   *float64
	}{
		{size - u.Cached - u.CacheWrite, r.Input}, {u.Cached, cmp.Or(r.Cached, r.Input)},
		{u.CacheWrite, cmp.Or(r.CacheWrite, r.Input)}, {*u.Output, r.Output},
	} {
		if part.tokens < 0 || part.tokens > 0 && part.rate == nil {
			return 0, false
		}
		if part.tokens > 0 {
			usd += float64(part.tokens) * *part.rate
		}
	}
	return usd / m.tokensPerRate, true
}

// addLiteLLM reads LiteLLM's table: an object from model name to USD per single token.
func (t *Table) addLiteLLM(data []byte) error {
	var entries map[string]any
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	if err := json.Unmarshal(data, &entries); err != nil {
		if syntaxErr := problem.FindJSONSyntaxError(data); syntaxErr != nil {
			return syntaxErr
		}
		return err
	}
	delete(entries, "sample_spec") // documentation, with zeros for prices
	for name, value := range entries {
		entry, _ := value.(map[string]any)
		if tiers := parseTiers(entry); len(tiers) > 0 && tiers[0].aboveTokens == 0 && tiers[0].Input != nil {
			t.models[name] = model{tiers: tiers, tokensPerRate: 1}
		}
	}
	if len(t.models) == 0 {
		return errors.New("no model in it has an input_cost_per_token that is a number")
	}
	return nil
}

// parseTiers returns the rates in entry. Rates for larger requests are in keys with a suffix such as
// _above_200k_tokens, or in items of tiered_pricing with a range.
func parseTiers(entry map[string]any) []tier {
	bySize := map[int]*Rates{}
	add := func(above int, key string, value any) {
		rate, ok := value.(float64)
		if !ok || rate < 0 || getRateField(&Rates{}, key) == nil {
			return
		}
		if bySize[above] == nil {
			bySize[above] = &Rates{}
		}
		*getRateField(bySize[above], key) = &rate
	}
	for key, value := range entry {
		base, size, tiered := strings.Cut(key, "_above_")
		if !tiered {
			add(0, key, value)
		} else if thousands, err := strconv.Atoi(strings.TrimSuffix(size, "k_tokens")); err == nil {
			add(thousands*1000, base, value)
		}
	}
	ranged, _ := entry["tiered_pricing"].([]any)
	for _, item := range ranged {
		rates, _ := item.(map[string]any)
		if bounds, _ := rates["range"].([]any); len(bounds) == 2 {
			from, _ := bounds[0].(float64)
			for key, value := range rates {
				add(int(from), key, value)
			}
		}
	}
	var tiers []tier
	for _, above := range slices.Sorted(maps.Keys(bySize)) {
		tiers = append(tiers, tier{above, *bySize[above]})
	}
	return tiers
}

func getRateField(r *Rates, key string) **float64 {
	switch key {
	case "input_cost_per_token":
		return &r.Input
	case "cache_read_input_token_cost":
		return &r.Cached
	case "cache_creation_input_token_cost":
		return &r.CacheWrite
	case "output_cost_per_token":
		return &r.Output
	default:
		return nil
	}
}
