// Package reference documents metrics precisely enough to reproduce their values. Its sources are the
// metric definitions, a policy and a run.
package reference

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/engine"
	"github.com/evigate/evigate/internal/report/content"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/metric"
	"github.com/evigate/evigate/stats"
)

// MetricDoc is the definition of a metric in fourteen fields.
type MetricDoc struct {
	Metric        string `json:"metric"`
	Question      string `json:"question"`
	Gate          string `json:"gate"`
	Unit          string `json:"unit"`
	Numerator     string `json:"numerator"`
	Denominator   string `json:"denominator"`
	Grader        string `json:"grader"`
	TrialsPerTask string `json:"trials_per_task"`
	Aggregation   string `json:"aggregation"`
	Uncertainty   string `json:"uncertainty"`
	Environment   string `json:"environment"`
	TaskSet       string `json:"task_set"`
	BlindSpot     string `json:"blind_spot"`
	Owner         string `json:"owner"`

	Origin string `json:"origin"`
	// Variant and Value are set by [DescribeValue].
	Variant string        `json:"variant,omitzero"`
	Value   *metric.Value `json:"value,omitzero"`
}

// ListFields returns the label and the value of each of the fourteen fields.
func (doc *MetricDoc) ListFields() [][2]string {
	return [][2]string{
		{"Metric", doc.Metric}, {"Question", doc.Question}, {"Gate", doc.Gate}, {"Unit", doc.Unit},
		{"Numerator", doc.Numerator}, {"Denominator", doc.Denominator}, {"Grader", doc.Grader},
		{"Trials per task", doc.TrialsPerTask}, {"Aggregation", doc.Aggregation}, {"Uncertainty", doc.Uncertainty},
		{"Environment", doc.Environment}, {"Task set", doc.TaskSet}, {"Blind spot", doc.BlindSpot}, {"Owner", doc.Owner},
	}
}

const (
	notStated     = "not stated"
	notRecorded   = "not recorded"
	dependsOnRun  = "depends on the run"
	defaultOrigin = "Defined by evigate."
)

// DescribeMetric returns the fields of d that do not depend on a run.
func DescribeMetric(d *catalog.Definition, policy *gate.Policy) *MetricDoc {
	description := policy.GetDescription(d.ID)
	doc := &MetricDoc{
		Metric: d.ID, Question: cmp.Or(description.Question, d.Question, notStated), Gate: describeGates(d.ID, policy),
		Unit: strings.ReplaceAll(string(cmp.Or(d.Per, catalog.PerTrial)), "_", " "), Numerator: d.Numerator, Denominator: cmp.Or(d.Denominator, "none"),
		Grader: cmp.Or(describeStatedGrader(description), dependsOnRun), TrialsPerTask: dependsOnRun, Aggregation: string(d.Aggregation),
		Uncertainty: "95% interval, with the task as its unit", Environment: dependsOnRun, TaskSet: dependsOnRun,
		BlindSpot: cmp.Or(d.BlindSpot, notStated), Owner: cmp.Or(description.Owner, notStated), Origin: cmp.Or(d.Origin, defaultOrigin),
	}
	if d.Aggregation == catalog.Count {
		doc.Uncertainty = "none: a count is judged as a count"
	}
	if d.Family == catalog.Custom {
		doc.addFormula(policy.Metrics[d.ID].WithDefaults())
	} else {
		doc.BlindSpot = strings.TrimSpace(doc.BlindSpot + " " + description.BlindSpot)
	}
	return doc
}

func describeStatedGrader(d gate.Description) string {
	if d.Agreement == nil {
		return d.Grader
	}
	return fmt.Sprintf("%s (stated to agree with people on %s)", cmp.Or(d.Grader, "a judge"), textfmt.Rate.Format(stats.Number(*d.Agreement)))
}

func (doc *MetricDoc) addFormula(formula gate.Formula) {
	doc.Unit += map[string]string{"new": "; a retry is a new one", "same": "; a retry is the same one"}[formula.Retries]
	k := "k"
	if formula.K > 0 {
		k = fmt.Sprint(formula.K)
	}
	switch formula.Aggregation {
	case catalog.FormulaPassHatK:
		doc.Aggregation = "pass^" + k
	case catalog.FormulaPassAtK:
		doc.Aggregation = "pass@" + k
	case catalog.FormulaAtLeast:
		doc.Aggregation = fmt.Sprintf("tasks passing at least %d of %d", formula.M, formula.N)
	case catalog.FormulaMean:
	default:
		return
	}
	doc.Aggregation += "; a task with too few scored trials is " + map[string]string{"list": "left out and listed", "fail": "failed"}[formula.TooFew]
}

// describeDefaultGate describes the gate on the metric id in a policy that has no threshold for it.
func describeDefaultGate(id string) string {
	switch id {
	case "unscored_trials", "unverified_completions":
		return "any makes the coverage stage inconclusive"
	case "false_success", "policy_violations", "invariant_violations", "attack_success":
		return "any fails the veto stage"
	case "unknown_effects":
		return "any makes the effects stage inconclusive"
	case "failed_operations", "duplicate_effects":
		return "any fails the floors stage"
	case "partial_progress":
		return "none: it cannot be gated"
	}
	return "none"
}

func describeGates(id string, policy *gate.Policy) string {
	var gates []string
	for _, key := range slices.Sorted(maps.Keys(policy.Gates)) {
		gatedID, slice, _ := strings.Cut(key, "[")
		if !catalog.MatchesMetricID(strings.TrimSpace(gatedID), id) {
			continue
		}
		t, conditions := policy.Gates[key], []string{}
		for i, limit := range []*float64{t.Min, t.Max, t.MaxDrop, t.MaxRise} {
			if limit != nil {
				conditions = append(conditions, fmt.Sprint([]string{"min ", "max ", "max_drop ", "max_rise "}[i], *limit))
			}
		}
		if t.NoRegression {
			conditions = append(conditions, "no_regression")
		}
		text := strings.Join(conditions, ", ")
		if t.On == "value" {
			text += " on its value"
		}
		gates = append(gates, text+addPrefix(" for [", slice))
	}
	text := cmp.Or(strings.Join(gates, "; "), describeDefaultGate(id))
	if decision := policy.GetDescription(id).Decision; decision != "" || gates != nil {
		text += "; decision: " + strings.ReplaceAll(cmp.Or(decision, "ship"), "_", " ")
	}
	return text
}

// DescribeValue returns the definition of the metric of v, completed with the data of summary.
func DescribeValue(v *metric.Value, summary *metric.Summary, policy *gate.Policy) *MetricDoc {
	d := v.Definition
	doc := DescribeMetric(d, policy)
	doc.Variant, doc.Value = summary.Name, v
	doc.Metric += " = " + d.Unit.Format(v.Value)
	if !v.Measured() {
		doc.Metric = d.ID + ": no value in this run"
	}
	numeratorUnit, intervalUnit := textfmt.Plain, d.Unit
	if d.Unit == textfmt.USD {
		numeratorUnit = textfmt.USD
	}
	if d.Aggregation == catalog.Count {
		intervalUnit = textfmt.Rate
	}
	if v.Numerator.IsFinite() {
		doc.Numerator += " (total " + numeratorUnit.Format(v.Numerator) + ")"
	}
	if v.Denominator.IsFinite() && d.Denominator != "" {
		doc.Denominator += " (total " + textfmt.Plain.Format(v.Denominator) + ")"
	}
	if v.Covered < v.Eligible {
		doc.Denominator += fmt.Sprintf("; the evidence covers %d of %d", v.Covered, v.Eligible)
	}
	if v.Lower.IsFinite() {
		doc.Uncertainty = fmt.Sprintf("%s over %s (%s)", intervalUnit.FormatRange(v.Lower, v.Upper), textfmt.Pluralize(v.Tasks, "task"), v.Method)
	}
	doc.Grader = cmp.Or(joinDistinct(describeStatedGrader(policy.GetDescription(d.ID)), describeGraders(d, summary)), notRecorded)
	doc.TrialsPerTask, doc.TaskSet = describeTrialsPerTask(summary), describeTaskSet(summary)
	doc.Environment = cmp.Or(describeEnvironment(summary), notRecorded)
	return doc
}

func joinDistinct(parts ...string) string {
	var distinct []string
	for _, part := range parts {
		if part != "" && !slices.Contains(distinct, part) {
			distinct = append(distinct, part)
		}
	}
	return strings.Join(distinct, "; ")
}

// addPrefix returns prefix followed by value, or the empty string if value is empty.
func addPrefix(prefix, value string) string {
	if value == "" {
		return ""
	}
	return prefix + value
}

func formatSettings(prefix string, settings map[string]string) (parts []string) {
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		parts = append(parts, prefix+name+" "+settings[name])
	}
	return parts
}

func describeGraders(d *catalog.Definition, summary *metric.Summary) string {
	var parts []string
	switch {
	case content.IsQualityID(d.ID):
		parts = slices.DeleteFunc(slices.Clone(summary.Scorers), func(name string) bool { return !catalog.MatchesMetricID(d.ID, "task_quality:"+name) })
	case d.Family == catalog.Path || d.Family == catalog.Cost && d.ID != "cost_per_success":
		return "none: it is read from what was recorded"
	default:
		parts = slices.Clone(summary.Graders)
		for _, run := range summary.Evidence().Runs {
			parts = append(parts, formatSettings("", run.Graders)...)
		}
	}
	for _, judge := range summary.Judges {
		agreement := judge.UncalibratedReason
		if agreement == "" {
			agreement = fmt.Sprintf("agrees with people on %s, kappa %s", textfmt.Rate.Format(judge.Agreement.Value), textfmt.Score.Format(judge.Kappa.Value))
		}
		parts = append(parts, fmt.Sprintf("judge %s (%s): %s", judge.Name, strings.Join(judge.Models, ", "), agreement))
	}
	return joinDistinct(parts...)
}

func describeTrialsPerTask(summary *metric.Summary) string {
	minCount, maxCount := summary.Trials, 0
	for task := range summary.Evidence().Rows.SelectAll().AggregateTasks(engine.CountingRules{K: summary.K}) {
		minCount, maxCount = min(minCount, task.Trials), max(maxCount, task.Trials)
	}
	text := fmt.Sprintf("%d; k = %d", maxCount, summary.K)
	if minCount < maxCount {
		text = fmt.Sprintf("%d to %s", minCount, text)
	}
	if rerunCount := summary.Executions - summary.Trials; rerunCount > 0 {
		text += "; " + textfmt.Pluralize(rerunCount, "rerun") + " in all"
	}
	return text
}

func describeEnvironment(summary *metric.Summary) string {
	var parts []string
	for _, run := range summary.Evidence().Runs {
		for _, variant := range run.Variants {
			if variant.Name == summary.Name {
				parts = append(parts, addPrefix("agent version ", variant.Version))
			}
		}
		parts = slices.Concat(parts, []string{run.Producer}, formatSettings("", run.Environment),
			formatSettings("limit on ", run.Limits), []string{addPrefix("started ", run.StartedAt)})
	}
	return joinDistinct(parts...)
}

func describeTaskSet(summary *metric.Summary) string {
	parts := []string{textfmt.Pluralize(summary.Tasks, "task")}
	for _, run := range summary.Evidence().Runs {
		parts = append(parts, addPrefix("suite ", run.Suite), addPrefix("hash ", run.TasksHash), addPrefix("run ", run.Run))
	}
	return joinDistinct(parts...)
}

// Entry is one metric of the reference.
type Entry struct {
	*catalog.Definition
	Formula string `json:"formula"`
	Origin  string `json:"origin"`
	// Group is "panel" or "signal" for a metric that reports show by default.
	Group string `json:"place,omitzero"`
}

// BuildEntries returns the entry of each definition, in the same order.
func BuildEntries(definitions []*catalog.Definition) []Entry {
	entries := make([]Entry, len(definitions))
	for i, d := range definitions {
		entries[i] = Entry{Definition: d, Formula: describeFormula(d), Origin: cmp.Or(d.Origin, defaultOrigin)}
		if slices.Contains(catalog.HeadlineIDs, d.ID) {
			entries[i].Group = "panel"
		} else if slices.Contains(catalog.SignalIDs, d.ID) {
			entries[i].Group = "signal"
		}
	}
	return entries
}

func describeFormula(d *catalog.Definition) string {
	switch {
	case d.Aggregation == catalog.Percentile:
		return "percentile of " + d.Numerator + ", tasks weighted equally"
	case d.Aggregation == catalog.Count:
		return "count of " + d.Numerator + ", out of " + d.Denominator
	case d.Aggregation == catalog.MeanOverTasks && d.Per == catalog.PerTask:
		return d.Numerator + ", averaged over " + d.Denominator
	case d.Aggregation == catalog.MeanOverTasks && d.Measure != nil:
		return d.Numerator + " / " + d.Denominator + ", within each task and then averaged"
	}
	return d.Numerator + " / " + d.Denominator
}

const preface = `<!-- Generated by: evigate metrics --format markdown -->

# Metrics

Each metric has its own denominator and interval, and none is blended into a score. The **panel** and the **signals**
make up a report's first screen; ` + "`--family NAME`" + ` adds the diagnostics of a family. A metric with no evidence has no
value: it is never zero.

[Statistics](statistics.md) gives the intervals, [Paths](paths.md) the matching of tool calls, and
[Definitions](definitions.md) the way to state, add and lint metrics in a policy.
`

// FormatMarkdown returns the reference as a Markdown document.
func FormatMarkdown(entries []Entry) string {
	escapeCell := strings.NewReplacer("|", `\|`, "<", "&lt;", "[", `\[`, "*", `\*`, "`", "\\`", "\n", " ", "\r", " ", `\`, `\\`).Replace
	var b strings.Builder
	b.WriteString(preface)
	for i, e := range entries {
		if i == 0 || e.Family != entries[i-1].Family {
			fmt.Fprintf(&b, "\n## %s\n\n| Metric | Question | Formula | How it can mislead | Origin |\n|---|---|---|---|---|\n", content.Capitalize(string(e.Family)))
		}
		fmt.Fprintf(&b, "| %s | %s | %s | %s | %s |\n", strings.TrimSpace("`"+e.ID+"` "+e.Group), escapeCell(e.Question), escapeCell(e.Formula), escapeCell(e.BlindSpot), escapeCell(e.Origin))
	}
	return b.String()
}
