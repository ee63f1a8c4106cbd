package analysis

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/importer"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/metric"
)

// SplitBaseline parses baseline as PATH or PATH#VARIANT, and reports whether the path exists.
func SplitBaseline(baseline string) (path, variant string, exists bool) {
	if _, err := os.Stat(baseline); err == nil {
		return baseline, "", true
	}
	if path, variant, hasVariant := strings.Cut(baseline, "#"); hasVariant {
		if _, err := os.Stat(path); err == nil {
			return path, variant, true
		}
	}
	return baseline, "", false
}

// loader reads the policy, the candidates and the baseline of one Request.
type loader struct {
	Request
	// requiresPolicy makes a policy file without thresholds, or conflicting recorded policies, an error.
	requiresPolicy bool
	// baselinePath and baselineVariant identify a baseline in another run. The path is empty if there is none.
	baselinePath, baselineVariant string
	rules                         *policyRules
}

func (l *loader) load(ctx context.Context) (gate.Request, error) {
	input := gate.Request{Variants: l.Variants, Interval: l.Interval, By: l.By, Pool: l.Pool}
	if path, variant, exists := SplitBaseline(l.Baseline); exists {
		l.baselinePath, l.baselineVariant = path, variant
	}
	loadCandidates := l.loadWithPolicyFile
	if l.PolicyFile == "" {
		loadCandidates = l.loadWithRecordedPolicy
	}
	if err := loadCandidates(ctx, &input); err != nil {
		return input, err
	}
	err := l.loadBaseline(ctx, &input)
	return input, err
}

func (l *loader) loadWithPolicyFile(ctx context.Context, input *gate.Request) error {
	policy, rules, err := loadPolicy(l.PolicyFile)
	if err != nil {
		return err
	}
	input.Policy, l.rules = l.ApplyOverrides(policy), rules
	if l.requiresPolicy && !input.Policy.HasThreshold() {
		return problem.AddLocation(gate.ErrNoThreshold, l.PolicyFile, 0)
	}
	input.Evidence, err = l.collectMetrics(ctx, l.Paths, &input.Policy)
	return err
}

// loadWithRecordedPolicy reads the input a second time if the policy in its run lines needs data
// that the first pass did not collect.
func (l *loader) loadWithRecordedPolicy(ctx context.Context, input *gate.Request) error {
	initial := l.ApplyOverrides(gate.Policy{})
	if initial.Validate() != nil { // A threshold may name a metric that only the recorded policy defines.
		initial.Gates = nil
	}
	set, err := l.collectMetrics(ctx, l.Paths, &initial)
	if err != nil {
		return err
	}
	recorded, err := findRecordedPolicy(set, l.requiresPolicy || len(l.Gates) > 0)
	if err != nil {
		return err
	}
	input.Policy = l.ApplyOverrides(recorded)
	notes := restoreStricterBounds(input.Policy.Gates, recorded.Gates)
	isRequired, err := requiresSecondPass(&initial, &input.Policy)
	if err != nil {
		return err
	}
	if isRequired {
		if slices.Contains(l.Paths, "-") {
			return problem.New("the recorded policy needs a second pass over the input, and standard input can be read only once", "name the file, or pass --policy")
		}
		set, err = l.collectMetrics(ctx, l.Paths, &input.Policy)
		if err != nil {
			return err
		}
	}
	set.Notes = append(set.Notes, notes...)
	input.Evidence = set
	return nil
}

// loadBaseline resolves the baseline. In a run with several variants, a variant's name takes
// precedence over a path of the same name.
func (l *loader) loadBaseline(ctx context.Context, input *gate.Request) (err error) {
	if l.Baseline != "" {
		_, err := input.Evidence.FindVariant(l.Baseline)
		if err == nil && (len(input.Evidence.Variants) > 1 || l.baselinePath == "") {
			input.Policy.Baseline = l.Baseline
			return nil
		}
		if l.baselinePath == "" {
			return fmt.Errorf("baseline %q is not a file or directory, and %w", l.Baseline, err)
		}
	}
	if l.baselinePath != "" {
		input.EarlierVariant = l.baselineVariant
		input.Earlier, err = l.collectMetrics(ctx, []string{l.baselinePath}, &input.Policy)
	}
	return err
}

// collectMetrics reads the records in paths and aggregates the data that policy and the request need.
func (l *loader) collectMetrics(ctx context.Context, paths []string, policy *gate.Policy) (*metric.Set, error) {
	options, err := policy.Options()
	if err != nil {
		return nil, err
	}
	options.PathDiffs = options.PathDiffs || l.PathDiffs
	for _, tag := range l.By {
		if !slices.Contains(options.Tags, tag) {
			options.Tags = append(options.Tags, tag)
		}
	}
	for _, tool := range l.Tools {
		toolUse := catalog.DefineToolUse(tool)
		if !slices.ContainsFunc(options.Extra, func(d *catalog.Definition) bool { return d.ID == toolUse.ID }) {
			options.Extra = append(options.Extra, toolUse)
		}
	}
	importOptions := l.newImportOptions()
	if !slices.Equal(paths, l.Paths) {
		importOptions.OtherSide = l.Paths
	} else if l.baselinePath != "" {
		importOptions.OtherSide = []string{l.baselinePath}
	}
	collector := metric.NewCollector(options)
	var observer recordingObserver
	if err := importer.Read(ctx, paths, importOptions, observer.wrapSinks(l.rules.wrapSinks(collector.Sink))); err != nil {
		return nil, err
	}
	set, err := collector.Settle()
	if err != nil {
		return nil, err
	}
	set.Notes = append(set.Notes, observer.listNotes(set, l.rules)...)
	return set, nil
}
