package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/app/analysis"
	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/escape"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/report"
	"github.com/evigate/evigate/internal/report/text"
)

// resultFlags are the flags of every command that prints metrics.
type resultFlags struct {
	requestFlags
	outputFlags
	families   []string
	mins, maxs []string
	options    report.Options
}

func addResultFlags(cmd *cobra.Command) *resultFlags {
	f := &resultFlags{}
	f.bindMetricFlags(cmd)
	f.bindComparisonFlags()
	f.bindOutputFlags(cmd)
	cmd.Flags().StringSliceVar(&f.families, "family", nil, "also show the diagnostics of a `FAMILY`: "+strings.Join(listFamilyNames(), ", "))
	cmd.Flags().StringSliceVar(&f.request.Tools, "tool", nil, "also show how many trials call the tool with this `NAME`")
	registerCompletions(cmd, "family", listFamilyNames()...)
	setFlagSection(cmd, sectionDisplay, "family", "tool")
	return f
}

func listFamilyNames() []string {
	var names []string
	for _, family := range catalog.Families {
		names = append(names, string(family))
	}
	return append(names, "all")
}

// parseFamilies returns the families in names, in report order.
func parseFamilies(names []string) ([]catalog.Family, error) {
	selected := map[string]bool{}
	for _, name := range names {
		if !slices.Contains(listFamilyNames(), strings.ToLower(name)) {
			return nil, problem.New(fmt.Sprintf("unknown metric family %q", name), problem.SuggestName(name, listFamilyNames()))
		}
		selected[strings.ToLower(name)] = true
	}
	return slices.DeleteFunc(slices.Clone(catalog.Families), func(f catalog.Family) bool { return !selected[string(f)] && !selected["all"] }), nil
}

// addVerdictFlags adds the thresholds to the flags of [addResultFlags].
func addVerdictFlags(cmd *cobra.Command) *resultFlags {
	f := addResultFlags(cmd)
	cmd.Flags().StringArrayVar(&f.mins, "min", nil, "add a minimum, as `ID=X`, such as task_success=0.80; may be repeated")
	cmd.Flags().StringArrayVar(&f.maxs, "max", nil, "add a maximum, as `ID=X`, such as cost_per_success=0.60; may be repeated")
	return f
}

// buildRequest validates the flags and returns the request for paths.
func (f *resultFlags) buildRequest(paths ...string) (r analysis.Request, err error) {
	if err := f.parseOutputFlags(); err != nil {
		return r, err
	}
	f.options.Families, err = parseFamilies(f.families)
	if err != nil {
		return r, err
	}
	r, err = f.buildBaseRequest(paths)
	if err != nil {
		return r, err
	}
	r.PathDiffs = slices.Contains(f.options.Families, catalog.Path)
	r.Gates, err = parseThresholds(f.mins, f.maxs)
	if err != nil {
		return r, err
	}
	f.setRecordLoader(&r)
	baseline, _, _ := analysis.SplitBaseline(r.Baseline)
	return r, f.checkOutputFiles(slices.Concat(paths, []string{baseline, r.PolicyFile, r.Verdicts})...)
}

// writeResult prints a result, writes its files, and returns the exit code of its verdict as an error.
func (f *resultFlags) writeResult(result *gate.Result, paths []string) error {
	printNotes(f.cmd, result.Notes...)
	lowerGCTarget()
	err := f.writeOutputs(f.cmd, func(w io.Writer, format report.Format, screen text.Terminal) error {
		options := f.options
		// Hints contain paths, so only a terminal shows them: a log must not depend on the input's path.
		options.Terminal = screen
		if screen.Width > 0 && !slices.Contains(paths, "-") {
			options.Paths = escape.QuotePaths(paths...)
		}
		return format.Write(w, result, options)
	})
	return cmp.Or(err, getExitError(result.Verdict))
}

// attributeErrorToFlag rewrites an error in one of flagGates to name --min or --max. It returns any
// other err unchanged.
func attributeErrorToFlag(err error, flagGates map[string]gate.Threshold) error {
	e, ok := errors.AsType[*problem.Error](err)
	if !ok || e.File != "" || len(e.Path) < 2 || e.Path[0] != "gates" {
		return err
	}
	key := fmt.Sprint(e.Path[1])
	t, ok := flagGates[key]
	if !ok {
		return err
	}
	flag := "--min"
	if t.Min == nil || slices.Contains(e.Path[2:], "max") {
		flag = "--max"
	}
	return problem.New(fmt.Sprintf("%s %s: %s", flag, key, e.Cause), e.Remedy)
}
