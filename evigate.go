// Package evigate is the entry point for Go programs: it does what the run, report, gate and compare
// commands do, and returns the result instead of printing it.
//
// The packages below it can be used directly: [evidence] defines the record, [ledger] reads and writes
// it, [metric] and [stats] compute the metrics, and [gate] computes the verdict.
package evigate

import (
	"context"
	"io"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/app/analysis"
	"github.com/evigate/evigate/metric"
)

// Request specifies the input to read and the metrics to compute. Only Paths is required.
type Request struct {
	// Paths are ledgers, run directories, supported logs, directories or globs of them, or "-" for Stdin.
	Paths []string
	Stdin io.Reader
	// Scorer, Map and Verdicts configure the importers like the flags of the same names.
	Scorer   string
	Map      map[string]string
	Verdicts string

	// PolicyFile is a policy or a suite. If it is empty, the policy recorded in the run applies.
	PolicyFile string
	// Gates add to the thresholds of the PolicyFile or the recorded policy. They override a condition
	// that the PolicyFile sets for the same key. A recorded condition is never loosened.
	Gates map[string]gate.Threshold
	// K, if not 0, overrides the policy's.
	K int
	// Baseline is a variant's name, or the path of an earlier run, or PATH#VARIANT.
	Baseline string

	// Variants, Interval, By and Pool are as in [gate.Request].
	Variants []string
	Interval metric.Method
	By       []string
	Pool     bool
	// Tools adds the metric tool_use:NAME for each tool name.
	Tools []string
	// PathDiffs adds a diff for each trial that deviates from its reference path.
	PathDiffs bool
}

// Report computes the metrics, and the comparisons if there is a baseline. The result has no verdict.
func Report(ctx context.Context, r Request) (*gate.Result, error) {
	return analysis.Report(ctx, analysis.Request(r))
}

// Gate is [Report] with a verdict. A failed gate is a result, not an error.
func Gate(ctx context.Context, r Request) (*gate.Result, error) {
	return analysis.Gate(ctx, analysis.Request(r))
}

// Compare pairs every candidate in r.Paths with baseline, the path of an earlier run. r.Baseline,
// if set, names a variant of that run. If baseline is empty, r.Baseline names a variant in r.Paths.
func Compare(ctx context.Context, baseline string, r Request) (*gate.Result, error) {
	return analysis.Compare(ctx, baseline, analysis.Request(r))
}

// Review is [Gate] if the policy has a threshold and can be evaluated, and otherwise [Report].
// The result's notes state why a policy produced no verdict.
func Review(ctx context.Context, r Request) (*gate.Result, error) {
	return analysis.Review(ctx, analysis.Request(r))
}

// Records sends the complete records in r.Paths to the sinks that newSink creates, with the verdicts
// of the policy's rules. Records imported from other harnesses' logs include their Messages.
func Records(ctx context.Context, r Request, newSink func() evidence.Sink) error {
	return analysis.Records(ctx, analysis.Request(r), newSink)
}
