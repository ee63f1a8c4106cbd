package html

import (
	"cmp"
	"errors"
	"fmt"
	"html/template"
	"io"
	"slices"
	"sync"

	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/explore"
	"github.com/evigate/evigate/internal/explore/archive"
	"github.com/evigate/evigate/internal/judge/calibrate"
	"github.com/evigate/evigate/internal/parallel"
	"github.com/evigate/evigate/internal/report/content"
	"github.com/evigate/evigate/internal/report/page"
)

// Limits that make the file small and quick to open.
const (
	maxTrialPages = 1200
	maxTrialBytes = 6 << 20
	// Above this number of linked trials, a trial without findings has a page only if a gate or a metric lists it.
	maxTrialsWithAllPages = 500
	// Above this number of trials the overview has its maximum size, so trial pages get fewer bytes.
	largeRunTrials        = 10_000
	maxLargeRunTrialBytes = 2 << 20
)

var (
	getTemplates = sync.OnceValue(func() *page.TemplateSet { return NewTemplateSet() })
	fileLimit    = Limit{Bytes: 120_000, Items: 150}
	errFileFull  = errors.New("trial pages exceed the size limit")
)

// fileView is the data of the template "file".
type fileView struct {
	Overview *Overview
	Subpages []subpage
}

// subpage is a page within the file. It is visible while its ID is the URL fragment.
type subpage struct {
	ID      string
	Content template.HTML
}

// Write writes one file with the overview, a page for each metric, and the pages of the most
// important trials. If loadRecords is nil, trial pages show only the data of the index.
func Write(w io.Writer, result *gate.Result, loadRecords func(archive.Options) *archive.Archive, comparisonsFirst bool) error {
	urls := &fragmentURLs{hasPage: map[content.TrialRef]bool{}, isRecording: true}
	p := NewPages(result, urls)
	trials := urls.selectTrials(p)

	var records *archive.Archive
	if loadRecords != nil {
		keys := map[archive.Key]bool{}
		for _, trial := range trials {
			keys[trial.ComputeKey()] = true
		}
		records = loadRecords(archive.Options{Keys: keys})
	}
	subpages, err := p.renderTrials(trials, records)
	if err == nil && len(subpages) < len(trials) { // render again, without links to the omitted trials
		trials = trials[:len(subpages)]
		urls.setTrials(trials)
		subpages, err = p.renderTrials(trials, records)
	}
	if err != nil {
		return err
	}
	for _, id := range p.MetricIDs {
		markup, err := getTemplates().RenderFragment("metric", p.BuildMetricPage(id))
		if err != nil {
			return err
		}
		subpages = append(subpages, subpage{urls.BuildMetricURL(id)[1:], markup})
	}
	overview := p.BuildOverview(comparisonsFirst)
	overview.TrialPageCount = len(trials)
	return getTemplates().Write(w, page.Page{
		Title: p.WindowTitle, Home: urls.BuildOverviewURL(), Nav: overview.buildNav(), Template: "file", Data: fileView{overview, subpages},
	})
}

// WriteCalibration writes each judge's agreement with the human labels.
func WriteCalibration(w io.Writer, result *calibrate.Result) error {
	const maxDisagreements = 500
	return getTemplates().Write(w, page.Page{Title: "Calibration", Template: "calibration", Data: content.BuildJudgeReports(result, maxDisagreements)})
}

// renderTrials renders the longest prefix of trials that fits in the size limit.
func (p *Pages) renderTrials(trials []content.TrialRef, records *archive.Archive) (subpages []subpage, err error) {
	remainingBytes := maxTrialBytes
	if p.TrialCount > largeRunTrials {
		remainingBytes = maxLargeRunTrialBytes
	}
	err = parallel.Map(parallel.FromSlice(trials), func(trial content.TrialRef) (subpage, error) {
		markup, err := getTemplates().RenderFragment("trial", p.BuildTrialPage(trial, records, fileLimit))
		return subpage{p.urls.BuildTrialURL(trial)[1:], markup}, err
	}, func(s subpage) error {
		remainingBytes -= len(s.Content)
		if remainingBytes < 0 {
			return errFileFull
		}
		subpages = append(subpages, s)
		return nil
	})
	if errors.Is(err, errFileFull) {
		return subpages, nil
	}
	return subpages, err
}

// fragmentURLs is the [URLBuilder] of the single file.
type fragmentURLs struct {
	// While isRecording is true, BuildTrialURL adds each trial to trials and hasPage.
	isRecording bool
	trials      []content.TrialRef
	hasPage     map[content.TrialRef]bool
}

// selectTrials chooses the trials that get a page by building the sections and recording their links:
// first those of the gates, then of the metrics and comparisons, then of the grid by severity.
func (u *fragmentURLs) selectTrials(p *Pages) []content.TrialRef {
	p.buildBanner()
	p.buildGateCards()

	// The first contributor of every metric precedes the second contributor of any metric.
	start := len(u.trials)
	ranks := map[content.TrialRef]int{}
	for _, id := range p.MetricIDs {
		for _, variant := range p.BuildMetricPage(id).Variants {
			for i, link := range variant.Contributors.Trials {
				if rank, ok := ranks[link.TrialRef]; !ok || i < rank {
					ranks[link.TrialRef] = i
				}
			}
		}
	}
	slices.SortStableFunc(u.trials[start:], func(a, b content.TrialRef) int { return ranks[a] - ranks[b] })
	p.buildComparisons()

	start = len(u.trials)
	p.buildGrid()
	gridTrials := u.trials[start:]
	if len(u.trials) > maxTrialsWithAllPages {
		gridTrials = slices.DeleteFunc(gridTrials, func(t content.TrialRef) bool { return t.Entry().GetSeverity() == explore.SeverityNone })
	}
	slices.SortStableFunc(gridTrials, func(a, b content.TrialRef) int { return cmp.Compare(b.Entry().GetSeverity(), a.Entry().GetSeverity()) })
	u.setTrials(u.trials[:min(start+len(gridTrials), maxTrialPages)])
	return u.trials
}

func (u *fragmentURLs) setTrials(trials []content.TrialRef) {
	u.isRecording, u.trials, u.hasPage = false, trials, map[content.TrialRef]bool{}
	for _, trial := range trials {
		u.hasPage[trial] = true
	}
}

func (u *fragmentURLs) BuildTrialURL(trial content.TrialRef) string {
	if u.isRecording && !u.hasPage[trial] {
		u.hasPage[trial], u.trials = true, append(u.trials, trial)
	}
	if !u.hasPage[trial] {
		return ""
	}
	return fmt.Sprintf("#t%d-%d", trial.Variant.Position, trial.EntryIndex)
}

// BuildMetricURL hex-encodes the bytes that a browser might change, because id may contain a grader's name.
func (*fragmentURLs) BuildMetricURL(id string) string {
	url := []byte("#m-")
	for _, c := range []byte(id) {
		if c == '_' || 'a' <= c && c <= 'z' || '0' <= c && c <= '9' {
			url = append(url, c)
		} else {
			url = fmt.Appendf(url, "-%02x", c)
		}
	}
	return string(url)
}

func (*fragmentURLs) BuildOverviewURL() string                                 { return "#report" }
func (*fragmentURLs) BuildTrialListURL(*content.IndexedVariant, string) string { return "" }
func (*fragmentURLs) BuildTaskURL(string) string                               { return "" }
func (*fragmentURLs) BuildComparisonURL(_, _ *content.IndexedVariant) string   { return "" }
