package content

import (
	"fmt"
	"slices"
	"strings"

	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/metric"
)

// FormatComparisonTitle names the candidate, the baseline and the slice of c.
func FormatComparisonTitle(c *metric.Comparison) string {
	title := fmt.Sprintf("%s against %s", c.Candidate, c.Baseline)
	if c.Slice.Tag != "" {
		title += fmt.Sprintf(", where %s is %q", c.Slice.Tag, c.Slice.Value)
	}
	return title
}

// DescribeChanges states in one sentence which panel metrics changed significantly.
func DescribeChanges(c *metric.Comparison) string {
	var changes []string
	for _, id := range catalog.HeadlineIDs {
		if d := c.Metrics[id]; d.Moved && !duplicatesTaskSuccess(d, c.K) {
			verb, extent := "rose", "by "+strings.TrimLeft(d.Unit.FormatChange(d.Difference), "+-")
			if d.Direction < 0 {
				verb = "fell"
			}
			if float64(d.Direction)*float64(d.Difference) <= 1e-12 { // other tasks offset the change
				extent = "in some tasks"
			}
			changes = append(changes, fmt.Sprintf("%s %s %s", uncapitalize(d.Definition.FormatLabel(c.K)), verb, extent))
		}
	}
	tasks := textfmt.Pluralize(c.SharedTasks, "shared task")
	switch {
	case !slices.ContainsFunc(catalog.HeadlineIDs, func(id string) bool { return c.Metrics[id].Difference.IsFinite() }):
		return "nothing can be compared, on " + tasks
	case len(changes) == 0:
		return "no panel number moved beyond noise, on " + tasks
	}
	return fmt.Sprintf("moved beyond noise, on %s: %s", tasks, joinWithAnd(changes))
}

// DescribePower states the minimum detectable change in task success. It is empty if c detected a change.
func DescribePower(c *metric.Comparison) string {
	d := c.Metrics["task_success"]
	if d.Moved || !d.Detectable.IsFinite() {
		return ""
	}
	return fmt.Sprintf("%s can show a change in task success of about %s on similar tasks.", textfmt.Pluralize(d.Tasks, "task"), textfmt.Rate.FormatChange(d.Detectable)[1:])
}

// FormatBrokenTasks returns the number of broken tasks and describes the first limit of them.
func FormatBrokenTasks(tasks metric.TaskChanges, limit int) string {
	return fmt.Sprintf("Broken tasks (%s): %s", textfmt.FormatCount(tasks.Count), tasks.FormatTasks(limit))
}

// ListCaveats returns one sentence for each fact that the aggregate differences of c do not show.
func ListCaveats(c *metric.Comparison) []string {
	var caveats []string
	if c.Broken.Count > 0 {
		caveats = append(caveats, FormatBrokenTasks(c.Broken, maxNamedTasks))
	}
	if c.Suspect.Count > 0 {
		caveats = append(caveats, fmt.Sprintf("Suspect tasks, with too few trials to confirm (%s): %s", textfmt.FormatCount(c.Suspect.Count), c.Suspect.FormatTasks(maxNamedTasks)))
	}
	if c.FirstViolation != nil {
		caveats = append(caveats, "First policy violation, where the baseline had none: "+FormatTrialReason(*c.FirstViolation))
	}
	if c.Dropped.Count > 0 {
		caveats = append(caveats, fmt.Sprintf("Only in the baseline (%d): %s", c.Dropped.Count, c.Dropped.FormatNames(maxNamedTasks)))
	}
	if c.Added.Count > 0 {
		caveats = append(caveats, fmt.Sprintf("Only in the candidate (%d): %s", c.Added.Count, c.Added.FormatNames(maxNamedTasks)))
	}
	if len(c.Changed) > 0 {
		caveats = append(caveats, "Changed besides the agent: "+textfmt.JoinFirst(c.Changed, 4, len(c.Changed)))
	}
	return caveats
}

// ListPanelDifferences returns the differences of the panel metrics, including the unmeasured ones,
// and that of strict success if it differs from task success.
func ListPanelDifferences(c *metric.Comparison) []*metric.Difference {
	var differences []*metric.Difference
	for _, id := range catalog.HeadlineIDs {
		differences = append(differences, c.Metrics[id])
	}
	if success, strict := c.Metrics["task_success"], c.Metrics["task_success_strict"]; success.Baseline != strict.Baseline || success.Candidate != strict.Candidate {
		differences = slices.Insert(differences, 1, strict)
	}
	return differences
}

// ListMeasuredDifferences is [ListPanelDifferences] restricted to metrics that both variants measured.
func ListMeasuredDifferences(c *metric.Comparison) []*metric.Difference {
	return slices.DeleteFunc(ListPanelDifferences(c), func(d *metric.Difference) bool { return !d.Difference.IsFinite() })
}

// ListDiagnosticDifferences returns the differences in the requested families, and in the family of
// each panel metric that changed. A change of outcome also selects the path family.
func ListDiagnosticDifferences(c *metric.Comparison, requested []catalog.Family) []*metric.Difference {
	families := append(slices.Clone(requested), catalog.Custom)
	for _, id := range catalog.HeadlineIDs {
		if d := c.Metrics[id]; d.Moved {
			families = append(families, d.Definition.Family)
			if d.Definition.Family == catalog.Outcome {
				families = append(families, catalog.Path)
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(c.Differences), func(d *metric.Difference) bool {
		id := d.Definition.ID
		isRedundant := id == "task_quality" || id == "task_success_strict" || slices.Contains(catalog.HeadlineIDs, id) || duplicatesTaskSuccess(d, c.K)
		isZeroCount := d.Definition.Aggregation == catalog.Count && d.Baseline == 0 && d.Candidate == 0
		return !d.Difference.IsFinite() || isRedundant || isZeroCount || !slices.Contains(families, d.Definition.Family)
	})
}

// duplicatesTaskSuccess reports whether d is of a stability metric that equals task success because k is 1.
func duplicatesTaskSuccess(d *metric.Difference, k int) bool {
	return k == 1 && d.Definition.Family == catalog.Stability && d.Definition.Aggregation == catalog.MeanOverTasks
}

// FormattedDifference is a [metric.Difference] as text.
type FormattedDifference struct {
	Name, Baseline, Candidate, Change, Interval string
	// Direction is noise, worse, better, or moved for a metric that has no preferred direction.
	Direction string
}

// FormatDifference formats d, with k in the metric's name.
func FormatDifference(d *metric.Difference, k int) FormattedDifference {
	direction := "better"
	switch {
	case !d.Moved:
		direction = "noise"
	case d.IsWorse():
		direction = "worse"
	case d.Definition.Better == "":
		direction = "moved"
	}
	return FormattedDifference{
		Name: d.Definition.FormatLabel(k), Baseline: d.Unit.Format(d.Baseline), Candidate: d.Unit.Format(d.Candidate),
		Change: d.Unit.FormatChange(d.Difference), Interval: d.Unit.FormatChange(d.Lower) + " to " + d.Unit.FormatChange(d.Upper), Direction: direction,
	}
}

// FormatPassCounts returns a task's verified and scored trials in the baseline and in the candidate.
func FormatPassCounts(task metric.TaskChange) string {
	return fmt.Sprintf("%d/%d → %d/%d", task.BaselinePassed, task.BaselineScored, task.CandidatePassed, task.CandidateScored)
}

// FormatChangeReason returns reason, marked as the baseline's if the task is fixed.
func FormatChangeReason(reason string, isFixed bool) string {
	if isFixed && reason != "" {
		return "was: " + reason
	}
	return reason
}
