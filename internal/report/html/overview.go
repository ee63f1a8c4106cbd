package html

import (
	"fmt"
	"slices"
	"strings"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/explore"
	"github.com/evigate/evigate/internal/finding"
	"github.com/evigate/evigate/internal/report/content"
	"github.com/evigate/evigate/internal/report/page"
	"github.com/evigate/evigate/metric"
)

const (
	maxExpandedGates = 4
	maxListedRuns    = 8
)

// Overview is the data of the template "overview".
type Overview struct {
	*Pages
	Banner banner
	// ExpandedGates is the prefix of Gates that is visible initially.
	Gates, ExpandedGates        []gateCard
	PrimaryMetrics, Diagnostics []metricGroup
	Slices                      []sliceTable
	Grid                        trialGrid
	Charts                      chartSet
	Comparisons                 []Comparison
	ComparisonsFirst            bool
	Definitions                 []*catalog.Definition
	Runs                        []*evidence.Run
	// TrialPageCount is the number of trials that have a page.
	TrialPageCount int
}

// BuildOverview returns the overview. comparisonsFirst puts the comparisons before the metrics.
func (p *Pages) BuildOverview(comparisonsFirst bool) *Overview {
	o := &Overview{
		Pages: p, Banner: p.buildBanner(), Gates: p.buildGateCards(), Slices: p.buildSliceTables(), Grid: p.buildGrid(),
		Charts: p.buildCharts(), Comparisons: p.buildComparisons(), ComparisonsFirst: comparisonsFirst, TrialPageCount: p.TrialCount,
	}
	o.ExpandedGates = o.Gates[:min(len(o.Gates), maxExpandedGates)]
	o.PrimaryMetrics, o.Diagnostics = p.buildMetricGroups()
	for _, id := range p.MetricIDs {
		o.Definitions = append(o.Definitions, p.summaries.GetDefinition(id))
	}
	for _, variant := range p.Variants {
		for _, run := range variant.Evidence().Runs {
			hasMetadata := run.Producer != "" || run.Suite != "" || run.StartedAt != ""
			if hasMetadata && !slices.Contains(o.Runs, run) && len(o.Runs) < maxListedRuns {
				o.Runs = append(o.Runs, run)
			}
		}
	}
	if comparisonsFirst && len(o.Comparisons) > 0 {
		o.Banner.Title, o.Banner.Reason = o.Comparisons[0].Title, o.Comparisons[0].Changes
	}
	return o
}

func (o *Overview) buildNav() (nav []page.Link) {
	isAbsent := map[string]bool{"Gate": o.Gates == nil, "Charts": o.Charts.IsEmpty(), "Changes": o.Comparisons == nil}
	for _, section := range []string{"Gate", "Numbers", "Trials", "Charts", "Changes", "Diagnostics", "Definitions"} {
		if !isAbsent[section] {
			nav = append(nav, page.Link{Text: section, URL: "#" + strings.ToLower(section)})
		}
	}
	return nav
}

type banner struct {
	Title, Reason, Next string
	// Deciding is the variant that determines the verdict, or nil.
	Deciding                            *content.IndexedVariant
	Lists                               []trialList
	Unmeasured, BrokenTasks, InputNotes []string
}

func (p *Pages) buildBanner() banner {
	b := banner{Title: p.Title, Unmeasured: content.ListUnmeasured(p.Result), BrokenTasks: content.ListBrokenTasks(p.Result), InputNotes: content.ListInputNotes(p.Result)}
	deciding := p.Result.Deciding()
	if deciding == nil {
		if v := p.Variants[0].Metrics["task_success"]; len(p.Variants) == 1 && v.Value.IsFinite() {
			b.Reason = fmt.Sprintf("task success is %s (95%% interval %s)", content.FormatValue(v), content.FormatInterval(v))
		}
		b.Lists = p.listBlockingTrials()
		return b
	}
	b.Deciding = p.Variants[slices.Index(p.Result.Variants, deciding)]
	b.Title, b.Reason = content.DescribeVerdict(p.Result)
	if blocker := deciding.Blocker(); blocker != nil {
		b.Next, b.Lists = blocker.Next, p.listGateTrials(b.Deciding, blocker, 3)
	} else {
		b.Title = content.Capitalize(b.Title)
	}
	return b
}

// listBlockingTrials lists the first trials that would block a gate, for a result without a verdict.
func (p *Pages) listBlockingTrials() (lists []trialList) {
	const maxLists, maxTrials = 3, 2
	for _, kind := range content.BlockingFindings {
		for _, variant := range p.Variants {
			if variant.CountFindings(kind.String()) > 0 && len(lists) < maxLists {
				list := p.listTrialsWithFinding(variant, kind, maxTrials)
				list.Title = content.FormatFindingTitle(kind)
				if len(p.Variants) > 1 {
					list.Title += " in " + variant.Title
				}
				lists = append(lists, list)
			}
		}
	}
	return lists
}

// listGateTrials lists the first limit trials that g names. The result has at most one element.
func (p *Pages) listGateTrials(variant *content.IndexedVariant, g *gate.Gate, limit int) []trialList {
	if g.Trials == nil {
		return nil
	}
	for kind := range finding.KindCount {
		if variant.Findings[kind.String()] == g.Trials {
			return []trialList{p.listTrialsWithFinding(variant, kind, limit)}
		}
	}
	// The trials belong to a slice, and the index has no slices.
	var list trialList
	for _, example := range g.Trials.First[:min(len(g.Trials.First), limit)] {
		if task := variant.Index.FindTask(example.Task); task != nil {
			list.Trials = append(list.Trials, p.NewTrialLink(findTrial(variant, task, example), example.Reason))
		}
	}
	list.OmittedCount = g.Trials.Count - len(list.Trials)
	return []trialList{list}
}

// findTrial returns the trial of task that example names, or else the task's most severe trial.
func findTrial(variant *content.IndexedVariant, task *explore.TaskEntry, example metric.Example) content.TrialRef {
	for i := task.Start; i < task.End && example.Trial != nil; i++ {
		if run, _ := variant.Index.LocateEntry(i); int(variant.Index.Entries[i].Number) == *example.Trial && (example.Run == "" || example.Run == run) {
			return variant.GetTrial(i)
		}
	}
	return variant.GetTrial(variant.Index.FindMostSevere(task))
}

// gateCard is the data of the template "gate": the gates of one variant.
type gateCard struct {
	*content.IndexedVariant
	Rows []gateRow
}

type gateRow struct {
	*gate.Gate
	// StageNumber is 0 except in the first row of a stage.
	StageNumber int
	// IsFirstDiagnostic is true for the first row after the blocking stage.
	IsFirstDiagnostic bool
	URL, Advice       string
	Lists             []trialList
}

// buildGateCards returns a card for each variant that has a verdict, the deciding variant first.
func (p *Pages) buildGateCards() (cards []gateCard) {
	for _, variant := range p.Variants {
		if variant.Verdict == "" {
			continue
		}
		card, isDeciding := gateCard{IndexedVariant: variant}, variant.Variant == p.Result.Deciding()
		for i, g := range variant.Gates {
			row := gateRow{Gate: g, IsFirstDiagnostic: g.Diagnostic && !variant.Gates[i-1].Diagnostic}
			if i == 0 || variant.Gates[i-1].Stage != g.Stage {
				row.StageNumber = content.GetStageNumber(g.Stage)
			}
			if id := p.resolveMetricID(g.Metric); slices.Contains(p.MetricIDs, id) {
				row.URL = p.urls.BuildMetricURL(id)
			}
			if !isDeciding || g != variant.Blocker() { // the banner describes the deciding gate
				row.Lists = p.listGateTrials(variant, g, 1)
				if !g.Diagnostic {
					row.Advice = g.Next
				}
			}
			card.Rows = append(card.Rows, row)
		}
		if isDeciding {
			cards = slices.Insert(cards, 0, card)
		} else {
			cards = append(cards, card)
		}
	}
	return cards
}
