package gate

import (
	"encoding/json"
	"slices"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/metric"
)

// Isolation is the entry of [Variant.NotMeasured] for an agent that ran outside the sandbox. It is not a metric.
const Isolation = "isolation"

// listUnmeasuredIsolation returns [Isolation] if a run of v records that v had no sandbox, and otherwise an empty list.
func listUnmeasuredIsolation(v *metric.Variant) []string {
	for _, run := range v.Runs {
		var httpVariants []string
		_ = json.Unmarshal([]byte(run.Environment["http_variants"]), &httpVariants) // the key is absent if there are none
		hasCommandVariant := slices.ContainsFunc(run.Variants, func(variant evidence.RunVariant) bool { return !slices.Contains(httpVariants, variant.Name) })
		if run.Environment["sandbox_mechanism"] == "none" || slices.Contains(httpVariants, v.Name) || len(httpVariants) > 0 && !hasCommandVariant {
			return []string{Isolation}
		}
	}
	return []string{}
}
