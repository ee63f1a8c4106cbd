package price

import (
	"math"
	"testing"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/testenv"
)

func newUsage(model string, input, cached, output int) evidence.Usage {
	return evidence.Usage{Model: model, Input: &input, Cached: cached, Output: &output}
}

const none = -1.0

func assertCost(t *testing.T, table *Table, expected float64, usage ...evidence.Usage) {
	t.Helper()
	got := none
	if cost := table.EstimateCost(usage...); cost != nil && cost.Source == evidence.Estimated {
		got = cost.USD
	}
	if math.Abs(got-expected) > 1e-9 {
		t.Errorf("%s costs %v, expected %v", usage[0].Model, got, expected)
	}
}

const sample = `{"sample_spec": {"input_cost_per_token": 0, "output_cost_per_token": 0},
	"m": {"input_cost_per_token": 1, "cache_read_input_token_cost": 0.1, "output_cost_per_token": 2,
		"input_cost_per_token_above_200k_tokens": 3, "input_cost_per_token_batches": 0.5,
		"cache_creation_input_token_cost_above_1hr": 9},
	"ranged": {"tiered_pricing": [{"range": [0, 10], "input_cost_per_token": 1}, {"range": [10, 99], "input_cost_per_token": 2}]},
	"free": {"input_cost_per_token": 0, "output_cost_per_token": 0}, "image": {"mode": "image_generation"}}`

func TestCost(t *testing.T) {
	table := &Table{models: map[string]model{}}
	if err := table.addLiteLLM([]byte(sample)); err != nil {
		t.Fatal(err)
	}
	assertCost(t, table, 280, newUsage("m", 1000, 800, 0))
	assertCost(t, table, 200_002, newUsage("m", 200_000, 0, 1))
	assertCost(t, table, 600_005, newUsage("m", 200_001, 0, 1))
	assertCost(t, table, 32, newUsage("ranged", 10, 0, 0), newUsage("ranged", 11, 0, 0))
	assertCost(t, table, 0, newUsage("free", 5, 0, 5))
	assertCost(t, table, none, newUsage("ranged", 1, 0, 1))
	assertCost(t, table, none, newUsage("m", 1, 0, 1), newUsage("image", 1, 0, 0))
	assertCost(t, table, none, newUsage("sample_spec", 1, 0, 1))
	assertCost(t, table, none, newUsage("other/m", 1, 0, 1))
	assertCost(t, table, none, evidence.Usage{Model: "m", Input: new(5)})
	assertCost(t, table, none, evidence.Usage{Model: "m", Input: new(300_000), Output: new(1), Summed: true})
	assertCost(t, nil, none, newUsage("m", 1, 0, 1))
}

func TestSuitePricesComeBeforeLiteLLMs(t *testing.T) {
	table, err := Load(&Spec{
		File:       testenv.RequireSharedPath(t, "corpus", "litellm-prices", "model_prices_and_context_window.json"),
		PerMillion: map[string]Rates{"gpt-4o-mini": {Input: new(1.0), Output: new(2.0)}},
	}, ".")
	if err != nil {
		t.Fatal(err)
	}
	assertCost(t, table, 1.25+0.625+10, newUsage("gpt-4o", 1e6, 5e5, 1e6))
	assertCost(t, table, 3, newUsage("gpt-4o-mini", 1e6, 5e5, 1e6))
}

func FuzzLiteLLM(f *testing.F) {
	f.Add(sample)
	f.Add(`{"m": {"input_cost_per_token": -1, "tiered_pricing": [3]}}`)
	f.Fuzz(func(t *testing.T, text string) {
		table := &Table{models: map[string]model{}}
		if table.addLiteLLM([]byte(text)) != nil {
			return
		}
		if cost := table.EstimateCost(newUsage("m", 10, 2, 3)); cost != nil && cost.USD < 0 {
			t.Errorf("negative cost %v", cost.USD)
		}
	})
}
