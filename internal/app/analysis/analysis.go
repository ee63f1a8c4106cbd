// Package analysis implements the use cases that read stored evidence: report, gate, compare, review
// and records. It loads the policy, imports the input, and passes both to package gate.
package analysis

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/importer"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/metric"
)

// Request specifies the input and the options of an analysis. The public evigate.Request documents
// the fields and is converted to this type, so both must declare the same fields.
type Request struct {
	Paths    []string
	Stdin    io.Reader
	Scorer   string
	Map      map[string]string
	Verdicts string

	PolicyFile string
	Gates      map[string]gate.Threshold
	K          int
	Baseline   string

	Variants  []string
	Interval  metric.Method
	By        []string
	Pool      bool
	Tools     []string
	PathDiffs bool
}

// Report computes the metrics, and the comparisons if there is a baseline. The result has no verdict.
func Report(ctx context.Context, r Request) (*gate.Result, error) {
	input, err := (&loader{Request: r}).load(ctx)
	if err != nil {
		return nil, err
	}
	return gate.Describe(input)
}

// Gate is [Report] with a verdict. A failed gate is a result, not an error.
func Gate(ctx context.Context, r Request) (*gate.Result, error) {
	input, err := (&loader{Request: r, requiresPolicy: true}).load(ctx)
	if err != nil {
		return nil, err
	}
	return gate.Evaluate(input)
}

// Review is [Gate] if the policy has a threshold and can be evaluated, and otherwise [Report].
// An evaluation error is added to the result's notes.
func Review(ctx context.Context, r Request) (*gate.Result, error) {
	input, err := (&loader{Request: r}).load(ctx)
	if err != nil {
		return nil, err
	}
	if !input.Policy.HasThreshold() {
		return gate.Describe(input)
	}
	result, evaluateErr := gate.Evaluate(input)
	if evaluateErr == nil {
		return result, nil
	}
	result, err = gate.Describe(input)
	if err != nil {
		return nil, err
	}
	result.Notes = append(slices.Clip(result.Notes), "no verdict: "+evaluateErr.Error())
	return result, nil
}

// Compare pairs every candidate in r.Paths with the run at baselinePath, in which r.Baseline, if set,
// selects a variant. If baselinePath is empty, r.Baseline has its usual meaning.
func Compare(ctx context.Context, baselinePath string, r Request) (*gate.Result, error) {
	l := loader{Request: r}
	if baselinePath != "" {
		path, variant, _ := SplitBaseline(baselinePath)
		l.baselinePath, l.baselineVariant, l.Baseline = path, cmp.Or(variant, r.Baseline), ""
	}
	input, err := l.load(ctx)
	if err != nil {
		return nil, err
	}
	result, err := gate.Describe(input)
	if err != nil {
		return nil, err
	}
	for _, v := range result.Variants {
		if v.Stopped != nil {
			return nil, problem.New(fmt.Sprintf("%s was stopped early, so its sample is biased", v.Name), "compare complete runs")
		}
	}
	if len(result.Comparisons) == 0 {
		return nil, problem.New("there is no baseline to compare with", "name two runs, or one of this run's variants with --baseline")
	}
	result.CompareSlices()
	return result, nil
}

// Records sends the complete records in r.Paths to the sinks that newSink creates, after applying the
// policy's rules. Records imported from other harnesses' logs include their Messages.
func Records(ctx context.Context, r Request, newSink func() evidence.Sink) error {
	_, rules, err := loadPolicy(r.PolicyFile)
	if err != nil {
		return err
	}
	options := r.newImportOptions()
	options.Transcripts = true
	return importer.Read(ctx, r.Paths, options, rules.wrapSinks(newSink))
}

func (r *Request) newImportOptions() importer.Options {
	return importer.Options{Stdin: r.Stdin, Scorer: r.Scorer, Map: r.Map, Verdicts: r.Verdicts}
}
