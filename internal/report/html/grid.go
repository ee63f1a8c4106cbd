package html

import (
	"slices"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/explore"
	"github.com/evigate/evigate/internal/report/content"
)

const (
	maxGridIcons = 2000
	maxGridTasks = 240
	maxTaskIcons = 20 // for one task of one variant
)

// trialGrid has one row per task and one icon per trial. Its blocks are shown side by side.
type trialGrid struct {
	Blocks              [][]gridRow
	RowCount, TaskCount int
	Legend              []legendEntry
	// IsFilterable is true if some rows have problems and others do not.
	IsFilterable bool
	URL          string
}

type legendEntry struct {
	CSSClass, Name string
	Count          int
}

type gridRow struct {
	Task, URL  string
	Variants   []TaskTrials
	HasProblem bool
}

// TaskTrials is the data of the template "task-trials": the trials of one task in one variant.
type TaskTrials struct {
	Variant *content.IndexedVariant
	Trials  []TrialLink
	// MissingCount is the number of empty icons for unrecorded trials. OmittedCount trials have no icon.
	MissingCount, OmittedCount int
	// Current is the trial of the current page.
	Current content.TrialRef
}

// BuildTaskTrials returns the most severe trials of task, in trial order. task may be nil.
func (p *Pages) BuildTaskTrials(variant *content.IndexedVariant, task *explore.TaskEntry) TaskTrials {
	view := TaskTrials{Variant: variant}
	if task == nil {
		return view
	}
	var selected []int
	for severity := int(task.Severity); severity >= 0; severity-- {
		for i := task.Start; i < task.End && len(selected) < maxTaskIcons; i++ {
			if int(variant.Index.Entries[i].GetSeverity()) == severity {
				selected = append(selected, i)
			}
		}
	}
	slices.Sort(selected)
	for _, i := range selected {
		view.Trials = append(view.Trials, p.NewTrialLink(variant.GetTrial(i), ""))
	}
	view.MissingCount = min(task.Missing, maxTaskIcons-len(selected))
	view.OmittedCount = task.End - task.Start + task.Missing - len(selected) - view.MissingCount
	return view
}

func (p *Pages) selectGridTasks() ([]explore.TaskRow, int) {
	var indexes []*explore.Index
	for _, variant := range p.Variants {
		indexes = append(indexes, variant.Index)
	}
	tasks := explore.AlignTasks(indexes...)
	explore.SortBySeverity(tasks)
	return slices.Clone(tasks[:min(len(tasks), maxGridTasks)]), len(tasks)
}

// buildGrid measures widths in icons. An icon is about three characters wide.
func (p *Pages) buildGrid() trialGrid {
	const pageWidth, maxBlocks, minBlockRows = 56, 5, 5
	tasks, taskCount := p.listGridTasks()
	grid := trialGrid{TaskCount: taskCount, Legend: p.buildLegend(), URL: p.urls.BuildTrialListURL(nil, "")}
	headerWidth := 4 * min(len(p.Variants)-1, 1) // a single variant has no header
	var rows []gridRow
	iconCount, maxRowWidth := 0, 1
	for _, task := range tasks {
		if iconCount >= maxGridIcons {
			break
		}
		row, width := gridRow{Task: task.ID, URL: p.urls.BuildTaskURL(task.ID)}, 0
		for i, entry := range task.Sides {
			trials := p.BuildTaskTrials(p.Variants[i], entry)
			row.Variants = append(row.Variants, trials)
			row.HasProblem = row.HasProblem || entry == nil || entry.Severity != explore.SeverityNone || entry.Missing != 0
			width += max(len(trials.Trials)+trials.MissingCount, headerWidth) + 1
		}
		rows, iconCount = append(rows, row), iconCount+width
		maxRowWidth = max(maxRowWidth, width+min(len(task.ID), 30)/3+2)
		grid.IsFilterable = grid.IsFilterable || row.HasProblem != rows[0].HasProblem
	}
	blockCount := min(max(pageWidth/maxRowWidth, 1), maxBlocks)
	grid.RowCount, grid.Blocks = len(rows), slices.Collect(slices.Chunk(rows, max((len(rows)+blockCount-1)/blockCount, minBlockRows)))
	return grid
}

func (p *Pages) buildLegend() []legendEntry {
	var totals [evidence.StandingErrored + 1]int
	missingCount, criticalCount := 0, 0
	for _, variant := range p.Variants {
		counts, critical := variant.Index.CountStandings()
		for status, count := range counts {
			totals[status] += count
		}
		missingCount, criticalCount = missingCount+variant.Missing, criticalCount+critical
	}
	var legend []legendEntry
	for _, status := range []evidence.Standing{evidence.StandingPassed, evidence.StandingFailed, evidence.StandingUnscored, evidence.StandingWaiting, evidence.StandingErrored} {
		legend = append(legend, legendEntry{status.String(), status.String(), totals[status]})
	}
	legend = append(legend, legendEntry{"missing", "not recorded", missingCount},
		legendEntry{"blank flagged", "with a false success, a violation or a bad effect", criticalCount})
	return slices.DeleteFunc(legend, func(e legendEntry) bool { return e.Count == 0 })
}
