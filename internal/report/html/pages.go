// Package html renders results as HTML: an overview, a page for each metric and a page for each trial.
// The single-file report and the viewer show the same pages with different URLs.
package html

import (
	"cmp"
	"embed"
	"html/template"
	"io/fs"
	"slices"
	"strings"
	"sync"

	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/explore"
	"github.com/evigate/evigate/internal/finding"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/report/content"
	"github.com/evigate/evigate/internal/report/page"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/metric"
)

//go:embed pages
var templateFiles embed.FS

// NewTemplateSet parses the templates of this package and those in extraFiles, which may use them.
func NewTemplateSet(extraFiles ...fs.FS) *page.TemplateSet {
	return page.New(template.FuncMap{
		"truncate":         func(limit int, text string) string { return problem.TruncateText(text, limit) },
		"capitalize":       content.Capitalize,
		"join":             strings.Join,
		"formatJSON":       formatJSON,
		"formatSampleSize": content.FormatSampleSize,
		"formatUnmeasured": content.FormatUnmeasured,
	}, append([]fs.FS{templateFiles}, extraFiles...)...)
}

// URLBuilder returns the URLs of pages, or the empty string for a page that does not exist.
type URLBuilder interface {
	BuildOverviewURL() string
	BuildMetricURL(id string) string
	BuildTrialURL(trial content.TrialRef) string
	// BuildTrialListURL filters by variant unless it is nil, and by findingID unless it is empty.
	BuildTrialListURL(variant *content.IndexedVariant, findingID string) string
	BuildTaskURL(id string) string
	BuildComparisonURL(baseline, candidate *content.IndexedVariant) string
}

// Pages builds the template data of a result's pages.
type Pages struct {
	Result   *gate.Result
	Variants []*content.IndexedVariant
	// Suite is the name of the suite that the candidates ran. It is empty unless there is exactly one.
	Suite string
	// Title names the suite, or else the variants. WindowTitle prefixes it with the verdict.
	Title, WindowTitle string
	// MetricIDs lists the metrics that have a page: those for which a variant has data.
	MetricIDs  []string
	TrialCount int

	urls          URLBuilder
	summaries     content.Summaries
	qualityIDs    []string
	listGridTasks func() (tasks []explore.TaskRow, total int)
}

// NewPages indexes the trials of result.
func NewPages(result *gate.Result, urls URLBuilder) *Pages {
	p := &Pages{Result: result, Variants: content.IndexVariants(result.Variants), urls: urls, summaries: content.ListSummaries(result.Variants)}
	p.listGridTasks = sync.OnceValues(p.selectGridTasks)
	p.qualityIDs = p.summaries.ListQualityIDs()
	p.MetricIDs = p.summaries.ListMetricIDs(func(d *catalog.Definition) bool {
		return (!content.IsQualityID(d.ID) || slices.Contains(p.qualityIDs, d.ID)) && p.summaries.HasData(d.ID)
	})
	var names, suites []string
	for _, variant := range p.Variants {
		p.TrialCount += variant.Trials
		names = append(names, problem.TruncateText(variant.Name, content.MaxNameLength))
		for _, run := range variant.Evidence().Runs {
			if !variant.IsBaseline {
				suites = append(suites, run.Suite)
			}
		}
	}
	if len(slices.Compact(suites)) == 1 {
		p.Suite = problem.TruncateText(suites[0], content.MaxNameLength)
	}
	p.Title = cmp.Or(p.Suite, textfmt.JoinFirst(names, 2, len(names)))
	p.WindowTitle = problem.FormatReason(content.Capitalize(string(result.Verdict)), p.Title)
	return p
}

// resolveMetricID returns the id of the page that shows the metric id. The scores of a single grader are shown as task_quality.
func (p *Pages) resolveMetricID(id string) string {
	if content.IsQualityID(id) && slices.Equal(p.qualityIDs, []string{"task_quality"}) {
		return "task_quality"
	}
	return id
}

// TrialLink is a trial in a list. Value is its contribution to a metric.
type TrialLink struct {
	content.TrialRef
	URL, Reason, Value string
}

// NewTrialLink returns a link to trial.
func (p *Pages) NewTrialLink(trial content.TrialRef, reason string) TrialLink {
	return TrialLink{TrialRef: trial, URL: p.urls.BuildTrialURL(trial), Reason: reason}
}

// trialList is the data of the template "trial-list". URL links to the complete list.
type trialList struct {
	Title, URL   string
	Trials       []TrialLink
	OmittedCount int
}

func (p *Pages) listTrialsWithFinding(variant *content.IndexedVariant, kind finding.Kind, limit int) trialList {
	list := trialList{URL: p.urls.BuildTrialListURL(variant, kind.String())}
	// Without a page for trial lists, link to the metric that counts the finding.
	i := slices.IndexFunc(variant.Values, func(v *metric.Value) bool {
		return v.Definition.Finding != nil && *v.Definition.Finding == kind && content.HasData(v)
	})
	if list.URL == "" && i >= 0 {
		list.URL = p.urls.BuildMetricURL(variant.Values[i].Definition.ID)
	}
	for i := 0; i < len(variant.Index.Entries) && len(list.Trials) < limit; i++ {
		if variant.Index.Entries[i].Findings.Has(kind) {
			list.Trials = append(list.Trials, p.NewTrialLink(variant.GetTrial(i), variant.Index.LoadTrial(i).FindReason(kind)))
		}
	}
	list.OmittedCount = variant.CountFindings(kind.String()) - len(list.Trials)
	return list
}
