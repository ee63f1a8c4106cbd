// Package calibrate measures a judge against human labels.
package calibrate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/gate"
	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/problem"
	"github.com/evigate/evigate/internal/stats/estimator"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/metric"
	"github.com/evigate/evigate/stats"
)

// Result has the JSON schema of a report, with one judge per variant.
type Result struct {
	Format      int          `json:"format"`
	Verdict     gate.Verdict `json:"verdict,omitzero"`
	Judges      []*Judge     `json:"variants"`
	Comparisons [0]struct{}  `json:"comparisons"`
	Notes       []string     `json:"notes,omitzero"`
}

// Judge is the measurement of one judge against human labels.
type Judge struct {
	Name   string   `json:"name"`
	Pin    string   `json:"pin,omitzero"`
	Models []string `json:"models,omitzero"`
	By     []string `json:"labelled_by,omitzero"`
	Tasks  int      `json:"tasks"`
	// Trials and Executions both count the labelled items, and K is 1.
	Trials     int                      `json:"trials"`
	Executions int                      `json:"executions"`
	K          int                      `json:"k"`
	Verdict    gate.Verdict             `json:"verdict,omitzero"`
	Metrics    map[string]*metric.Value `json:"metrics"`
	Gates      []*gate.Gate             `json:"gates"`
	Confusion  Confusion                `json:"confusion"`
	// Disagreements are sorted by the judge's overrating, largest first, because overrating passes bad output.
	Disagreements []Disagreement `json:"disagreements"`

	// Values contains the Metrics in report order.
	Values []*metric.Value `json:"-"`
	// tasks contains each task's ratings, sorted by task id.
	tasks [][]stats.RatingCount
}

// Confusion counts items by human label (row) and judge label (column).
type Confusion struct {
	// Labels are ordered from worst to best.
	Labels []string `json:"labels"`
	Counts [][]int  `json:"counts"`
}

// Disagreement is an item that the judge and the people labelled differently.
type Disagreement struct {
	Task string `json:"task"`
	// Where is its line in the table, or its variant and trial.
	Where    string `json:"where"`
	Question string `json:"question,omitzero"`
	Judge    string `json:"judge"`
	Human    string `json:"human"`
	Reason   string `json:"reason,omitzero"`
	Note     string `json:"note,omitzero"`
	// Text is the path of the judged text.
	Text string `json:"text,omitzero"`

	overrated int
}

// noVerdict is the scale index of a missing verdict.
const noVerdict = -1

// rating is one labelled item, as scale indexes.
type rating struct {
	Disagreement
	judge  int
	humans []int
}

// getMedianLabel returns the lower median of the human labels.
func (r *rating) getMedianLabel() int {
	return slices.Sorted(slices.Values(r.humans))[(len(r.humans)-1)/2]
}

// passOrFail is the scale of a verdict.
var passOrFail = []string{"fail", "pass"}

func measureJudge(name string, scale []string, ratings []rating) *Judge {
	j := &Judge{Name: name, Trials: len(ratings), Executions: len(ratings), K: 1, Gates: []*gate.Gate{}, Disagreements: []Disagreement{}}
	j.Confusion = Confusion{Labels: scale, Counts: make([][]int, len(scale))}
	for i := range scale {
		j.Confusion.Counts[i] = make([]int, len(scale))
	}
	rated, allRatings := map[string][]stats.RatingCount{}, map[string][][]float64{}
	for _, r := range ratings {
		if r.judge == noVerdict {
			continue
		}
		human, indexes := r.getMedianLabel(), []float64{float64(r.judge)}
		for _, h := range r.humans {
			indexes = append(indexes, float64(h))
		}
		j.Confusion.Counts[human][r.judge]++
		rated[r.Task], allRatings[r.Task] = append(rated[r.Task], stats.RatingCount{Row: human, Column: r.judge, Count: 1}), append(allRatings[r.Task], indexes)
		if human != r.judge {
			r.Judge, r.Human, r.overrated = scale[r.judge], scale[human], r.judge-human
			j.Disagreements = append(j.Disagreements, r.Disagreement)
		}
	}
	slices.SortStableFunc(j.Disagreements, func(a, b Disagreement) int { return cmp.Or(b.overrated-a.overrated, cmp.Compare(a.Task, b.Task)) })
	var items [][][]float64
	for _, task := range slices.Sorted(maps.Keys(rated)) {
		j.tasks, items = append(j.tasks, rated[task]), append(items, allRatings[task])
	}
	j.Tasks = len(j.tasks)
	j.computeMetrics(items)
	return j
}

func (j *Judge) computeMetrics(items [][][]float64) {
	labels := len(j.Confusion.Labels)
	agreement, kappa := metric.ComputeAgreement(j.tasks), metric.ComputeKappa(j.tasks, labels, stats.Unweighted)
	agreement.Eligible, kappa.Eligible = j.Trials, j.Trials
	if missingCount := j.Trials - agreement.Covered; missingCount > 0 {
		agreement.Notes = append(agreement.Notes, fmt.Sprintf("the judge gave no verdict on %s, left out here", textfmt.Pluralize(missingCount, "labelled item")))
	}
	j.Values = []*metric.Value{agreement, kappa}
	add := func(id, name string, unit textfmt.Unit, v *metric.Value) {
		v.Definition = &catalog.Definition{ID: id, Name: name, Unit: unit}
		j.Values = append(j.Values, v)
	}
	add("judge_kappa_linear", "Kappa, linear weights", textfmt.Score, metric.ComputeKappa(j.tasks, labels, stats.Linear))
	add("judge_kappa_quadratic", "Kappa, quadratic weights", textfmt.Score, metric.ComputeKappa(j.tasks, labels, stats.Quadratic))

	alpha, interval := *kappa, estimator.ComputeKrippendorffAlpha(items, float64(labels-1))
	alpha.Value, alpha.Lower, alpha.Upper = stats.Number(interval.Estimate), stats.Number(interval.Lower), stats.Number(interval.Upper)
	alpha.Method, alpha.Notes = "Krippendorff's alpha over the judge and each person; 95% three-moment bound by task", []string{}
	add("judge_alpha", "Krippendorff's alpha", textfmt.Score, &alpha)

	if labels == len(passOrFail) {
		computeRecall := func(label int) *metric.Value {
			return metric.ComputeShare(agreement.Definition, j.tasks, func(r stats.RatingCount) bool { return r.Row == label }, func(r stats.RatingCount) bool { return r.Column == label })
		}
		add("judge_sensitivity", "Sensitivity", textfmt.Rate, computeRecall(1))
		add("judge_specificity", "Specificity", textfmt.Rate, computeRecall(0))
	}
	j.Metrics = map[string]*metric.Value{}
	for _, v := range j.Values {
		j.Metrics[v.Definition.ID] = v
	}
}

// ValidateMinimums returns an error unless each of minimums is a fraction for kappa or agreement.
func ValidateMinimums(minimums map[string]gate.Threshold) error {
	for _, id := range slices.Sorted(maps.Keys(minimums)) {
		switch minimum := minimums[id].Min; {
		case id != catalog.JudgeKappaID && id != catalog.JudgeAgreementID:
			return problem.New(fmt.Sprintf("calibrate supports no minimum on %q", id), "use judge_kappa or judge_agreement")
		case !(*minimum >= 0 && *minimum <= 1):
			return problem.New(fmt.Sprintf("the minimum of %s is %v", id, *minimum), "write a fraction from 0 to 1")
		}
	}
	return nil
}

// EvaluateMinimums adds gates on each judge's kappa and agreement. If setsVerdict is true, it also sets the verdicts.
func (r *Result) EvaluateMinimums(minimums map[string]gate.Threshold, setsVerdict bool) {
	for _, j := range r.Judges {
		if kappa := minimums[catalog.JudgeKappaID]; kappa.Min != nil {
			j.Gates = append(j.Gates, gate.EvaluateJudgeMinimum(j.Name, j.Metrics[catalog.JudgeKappaID], kappa))
		} else if !setsVerdict {
			j.Gates = append(j.Gates, gate.EvaluateJudgeMinimum(j.Name, j.Metrics[catalog.JudgeKappaID], gate.Threshold{Min: new(catalog.DefaultMinKappa)}))
		}
		if agreement := minimums[catalog.JudgeAgreementID]; agreement.Min != nil {
			j.Gates = append(j.Gates, gate.EvaluateJudgeMinimum(j.Name, j.Metrics[catalog.JudgeAgreementID], agreement))
		}
		for _, g := range j.Gates {
			if setsVerdict {
				j.Verdict, r.Verdict = gate.SelectWorstVerdict(j.Verdict, g.Result), gate.SelectWorstVerdict(r.Verdict, g.Result)
			}
		}
	}
}

// countConfusionByTask returns the per-task confusion counts of a pass/fail judge.
func (j *Judge) countConfusionByTask() []evidence.Confusion {
	tasks := make([]evidence.Confusion, len(j.tasks))
	for i, task := range j.tasks {
		t := &tasks[i]
		for _, r := range task {
			*[2][2]*int{{&t.TrueFail, &t.FalsePass}, {&t.FalseFail, &t.TruePass}}[r.Row][r.Column] += r.Count
		}
	}
	return tasks
}
