package app

import (
	"context"
	"slices"
	"strings"

	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/app/analysis"
	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/report/reference"
	"github.com/evigate/evigate/internal/suite"
	"github.com/evigate/evigate/metric"
)

// ListMetrics returns the built-in metrics and the custom metrics of policyFile, which may be empty.
// If families is not empty, it returns only the metrics of those families.
func ListMetrics(policyFile string, families []catalog.Family) ([]reference.Entry, error) {
	_, extra, err := loadPolicyMetrics(policyFile)
	if err != nil {
		return nil, err
	}
	custom := slices.DeleteFunc(extra, func(d *catalog.Definition) bool { return d.Family != catalog.Custom })
	return reference.BuildEntries(slices.DeleteFunc(slices.Concat(catalog.ListDefinitions(), custom), func(d *catalog.Definition) bool {
		return len(families) > 0 && !slices.Contains(families, d.Family)
	})), nil
}

// DescribeMetric returns the definition of the metric id. If request has paths, it returns one
// definition for each value of each variant, and the notes on the input.
func DescribeMetric(ctx context.Context, id string, request analysis.Request) (docs []*reference.MetricDoc, notes []string, err error) {
	if len(request.Paths) == 0 {
		policy, extra, err := loadPolicyMetrics(request.PolicyFile)
		if err != nil {
			return nil, nil, err
		}
		definition, err := catalog.Lookup(id, extra...)
		if err != nil {
			return nil, nil, err
		}
		return []*reference.MetricDoc{reference.DescribeMetric(definition, policy)}, nil, nil
	}
	if tool, ok := strings.CutPrefix(id, "tool_use:"); ok {
		request.Tools = []string{tool}
	}
	result, err := analysis.Report(ctx, request)
	if err != nil {
		return nil, nil, err
	}
	options, err := result.Policy.Options()
	if err != nil {
		return nil, nil, err
	}
	definition, err := catalog.Lookup(id, options.Extra...)
	if err != nil {
		return nil, nil, err
	}
	for _, variant := range result.Variants {
		values := variant.SelectValues(id)
		if len(values) == 0 {
			values = []*metric.Value{metric.NewUnmeasuredValue(definition)}
		}
		for _, value := range values {
			docs = append(docs, reference.DescribeValue(value, variant.Summary, &result.Policy))
		}
	}
	return docs, result.Notes, nil
}

// loadPolicyMetrics returns the policy at path, which may be empty, and the metrics that it adds.
func loadPolicyMetrics(path string) (*gate.Policy, []*catalog.Definition, error) {
	if path == "" {
		return &gate.Policy{}, nil, nil
	}
	file, err := suite.LoadPolicy(path)
	if err != nil {
		return nil, nil, err
	}
	options, err := file.Options()
	return &file.Policy, options.Extra, err
}
