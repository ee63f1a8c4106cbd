package cli

import (
	"cmp"
	"fmt"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/evigate/evigate/internal/app/analysis"
	"github.com/evigate/evigate/internal/importer"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/metric"
)

// addInputFlags adds the importer flags to cmd. The returned options are populated when the
// flags are parsed.
func addInputFlags(cmd *cobra.Command) *importer.Options {
	opts := &importer.Options{Stdin: lazyStdin{cmd}, Map: map[string]string{}}
	flags := cmd.Flags()
	flags.StringVar(&opts.Scorer, "scorer", "", "`NAME` of the scorer that decides the outcome, in a log with several")
	flags.Var(fieldMap(opts.Map), "map", "`FIELD=NAME` of a table's column or a trace's attribute, such as task=case_id")
	flags.StringVar(&opts.Verdicts, "verdicts", "", "`FILE` of verdicts to join to traces")
	setFlagSection(cmd, sectionInput, "scorer", "map", "verdicts")
	return opts
}

// requestFlags are the flags that populate an analysis.Request.
type requestFlags struct {
	cmd      *cobra.Command
	request  analysis.Request
	input    *importer.Options // nil for a command that reads only its own run
	interval string
}

// bindMetricFlags adds the flags that select the variants and configure their metrics.
func (f *requestFlags) bindMetricFlags(cmd *cobra.Command) {
	f.cmd = cmd
	methods := []string{"default", "normal", "bootstrap", "wilson"}
	cmd.Flags().IntVar(&f.request.K, "k", 0, "the `N` of pass^k and pass@k (default: the most common number of trials per task)")
	cmd.Flags().StringVar(&f.interval, "interval", "", "`METHOD` of the intervals: "+strings.Join(methods, ", "))
	addVariantFlag(cmd, &f.request.Variants)
	registerCompletions(cmd, "interval", methods...)
	setFlagSection(cmd, sectionDisplay, "k", "interval", "variant")
}

func addVariantFlag(cmd *cobra.Command, names *[]string) {
	cmd.Flags().StringArrayVar(names, "variant", nil, "only the variant with this `NAME`; may be repeated")
}

// bindComparisonFlags adds the flags that compare variants and slices.
func (f *requestFlags) bindComparisonFlags() {
	f.cmd.Flags().StringVar(&f.request.Baseline, "baseline", "", "compare with the variant of this `NAME`, or with an earlier run: PATH or PATH#NAME")
	f.cmd.Flags().StringSliceVar(&f.request.By, "by", nil, "also show a slice for each value of `TAG`")
	setFlagSection(f.cmd, sectionDisplay, "baseline", "by")
}

// bindInputFlags adds the flags of a command that reads any supported input.
func (f *requestFlags) bindInputFlags() {
	f.input = addInputFlags(f.cmd)
	f.cmd.Flags().StringVar(&f.request.PolicyFile, "policy", "", "policy or suite `FILE` (default: the policy recorded in the run)")
}

// buildBaseRequest validates the flags and returns the request for paths.
func (f *requestFlags) buildBaseRequest(paths []string) (r analysis.Request, err error) {
	r = f.request
	r.Paths = paths
	if f.input != nil {
		r.Stdin, r.Scorer, r.Map, r.Verdicts = f.input.Stdin, f.input.Scorer, f.input.Map, f.input.Verdicts
	}
	if f.cmd.Flags().Changed("k") && r.K < 1 {
		return r, problem.New(fmt.Sprintf("--k must be at least 1, got %d", r.K), "use 1 or more")
	}
	r.Interval, err = metric.ParseMethod(cmp.Or(f.interval, "default"))
	return r, err
}

// lazyStdin reads the standard input of cmd, which is not set until the command runs.
type lazyStdin struct{ cmd *cobra.Command }

func (c lazyStdin) Read(p []byte) (int, error) { return c.cmd.InOrStdin().Read(p) }

// allocateGCBallast raises the heap goal with memory that is never touched. The live heap is small while
// a log is streamed, so the garbage collector would otherwise run every few trials.
var allocateGCBallast = sync.OnceValue(func() []byte { return make([]byte, 32<<20) })
