package gate

import (
	"github.com/evigate/evigate/internal/finding"
	"github.com/evigate/evigate/metric"
)

// findInvalidReason returns why one of the runs of v cannot be trusted, or "".
func findInvalidReason(v *metric.Variant) string {
	for _, run := range v.Runs {
		if run.Invalid != "" {
			return run.Invalid
		}
	}
	return ""
}

// blockInvalidRun makes g inconclusive if a run of the candidate or of its baseline is invalid. No policy tolerates that.
func (c *candidate) blockInvalidRun(g *Gate) {
	for _, v := range []*Variant{c.baseline, c.Variant} {
		if v == nil {
			continue
		}
		if reason := findInvalidReason(v.Evidence()); reason != "" {
			c.blockGate(g, Inconclusive, finding.Unscored,
				"Restore the grading files, and start a new run with sandbox: protect. If the agent is meant to write a file that a check reads, give that check scope: shared.",
				"the run of %s is invalid: %s", v.Name, reason)
		}
	}
}
