package metric

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/evigate/evigate/evidence"
	"github.com/evigate/evigate/internal/catalog"
	"github.com/evigate/evigate/internal/engine"
	"github.com/evigate/evigate/internal/engine/counter"
	"github.com/evigate/evigate/internal/recordops"
	"github.com/evigate/evigate/internal/stats/estimator"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/stats"
)

// Judge describes a model judge that graded a variant, and its calibration.
type Judge struct {
	Name string `json:"name"`
	Pin  string `json:"pin"`
	// Models are the model names that the servers reported.
	Models []string `json:"models"`
	// Blocking is set if the judge affects outcomes, Quality if it returns a score, and Read if a rule or
	// another score reads its verdict.
	Blocking bool `json:"blocking"`
	Quality  bool `json:"quality"`
	Read     bool `json:"read_by_rules,omitzero"`
	// Invariant is set if the judge decides an invariant check.
	Invariant bool `json:"invariant,omitzero"`
	// UncalibratedReason is the reason why the judge has no valid calibration, or empty if it has one.
	UncalibratedReason string `json:"lack,omitzero"`
	Agreement          *Value `json:"agreement,omitzero"`
	Kappa              *Value `json:"kappa,omitzero"`
}

func (j *judgeStats) listJudges(v *Variant) []*Judge {
	byPin := map[engine.Name]*Judge{}
	for role := range j.roles {
		n := v.Rows.Set.GetName(role.NameID)
		pin, models, _ := strings.Cut(n.Qualifier, "\n")
		judge := byPin[engine.Name{Key: n.Key, Qualifier: pin}]
		if judge == nil {
			judge = &Judge{Name: n.Key, Pin: pin}
			byPin[engine.Name{Key: n.Key, Qualifier: pin}] = judge
		}
		judge.Models = append(judge.Models, strings.Split(models, recordops.ModelSeparator)...)
		judge.Blocking = judge.Blocking || role.Role&engine.RoleBlocking != 0
		judge.Quality = judge.Quality || role.Role&engine.RoleQuality != 0
		judge.Invariant = judge.Invariant || role.Role&engine.RoleInvariant != 0
		judge.Read = judge.Read || role.Role&engine.RoleRead != 0
	}
	judges := slices.SortedFunc(maps.Values(byPin), func(a, b *Judge) int {
		return cmp.Or(textfmt.CompareNatural(a.Name, b.Name), strings.Compare(a.Pin, b.Pin))
	})
	for _, judge := range judges {
		slices.Sort(judge.Models)
		judge.Models = slices.Compact(judge.Models)
		judge.applyCalibration(v)
	}
	return judges
}

// findCalibration returns the newest valid calibration of the variant for which matches returns true, or
// nil.
func (v *Variant) findCalibration(matches func(*evidence.Calibration) bool) *evidence.Calibration {
	var newest *evidence.Calibration
	for _, run := range v.Runs {
		for i := range run.Calibrations {
			if c := &run.Calibrations[i]; matches(c) && c.Validate() == nil && (newest == nil || c.IsNewerThan(newest)) {
				newest = c
			}
		}
	}
	return newest
}

func (j *Judge) applyCalibration(v *Variant) {
	c := v.findCalibration(func(c *evidence.Calibration) bool { return !c.Joint && c.Pin == j.Pin })
	switch {
	case c == nil && v.findCalibration(func(c *evidence.Calibration) bool { return !c.Joint && c.Judge == j.Name }) != nil:
		j.UncalibratedReason = "its calibration is stale: its model, prompt or rubric has changed since"
	case c == nil:
		j.UncalibratedReason = "it has no calibration"
	case findUncalibratedModel(j.Models, c) != "":
		j.UncalibratedReason = fmt.Sprintf("its calibration is stale: it was made with %s, and the server now answers as %s",
			strings.Join(c.Models, recordops.ModelSeparator), findUncalibratedModel(j.Models, c))
	default:
		tasks := make([][]stats.RatingCount, len(c.Tasks))
		for i, t := range c.Tasks {
			tasks[i] = []stats.RatingCount{{Count: t.TrueFail}, {Column: 1, Count: t.FalsePass}, {Row: 1, Count: t.FalseFail}, {Row: 1, Column: 1, Count: t.TruePass}}
		}
		j.Agreement, j.Kappa = ComputeAgreement(tasks), ComputeKappa(tasks, 2, stats.Unweighted)
	}
}

func findUncalibratedModel(models []string, c *evidence.Calibration) string {
	for _, model := range models {
		if len(c.Models) > 0 && !slices.Contains(c.Models, model) {
			return model
		}
	}
	return ""
}

// ComputeShare returns the share of the items selected by inDenominator that inNumerator also selects. In each
// task's ratings, the row is the human label and the column is the judge's.
func ComputeShare(d *catalog.Definition, tasks [][]stats.RatingCount, inDenominator, inNumerator func(stats.RatingCount) bool) *Value {
	v := NewUnmeasuredValue(d)
	var pairs []estimator.Pair
	var y, x float64
	for _, task := range tasks {
		p := estimator.Pair{Count: 1}
		for _, r := range task {
			if !inDenominator(r) {
				continue
			}
			p.X += float64(r.Count)
			if inNumerator(r) {
				p.Y += float64(r.Count)
			}
		}
		if p.X > 0 {
			pairs, y, x = append(pairs, p), y+p.Y, x+p.X
		}
	}
	if x > 0 {
		v.setInterval(estimator.ComputeRatio(pairs))
		v.Numerator, v.Denominator, v.Method = stats.Number(y), stats.Number(x), "ratio of totals; 95% three-moment bound by task"
		v.Covered, v.Eligible, v.Tasks = int(x), int(x), len(pairs)
	}
	return v
}

// ComputeAgreement returns judge_agreement for the ratings of each task.
func ComputeAgreement(tasks [][]stats.RatingCount) *Value {
	d, _ := catalog.Lookup(catalog.JudgeAgreementID) // it is built in
	return ComputeShare(d, tasks, func(stats.RatingCount) bool { return true }, func(r stats.RatingCount) bool { return r.Row == r.Column })
}

// ComputeKappa returns judge_kappa for the ratings of each task. labels is the number of categories.
func ComputeKappa(tasks [][]stats.RatingCount, labels int, w stats.Weights) *Value {
	d, _ := catalog.Lookup(catalog.JudgeKappaID) // it is built in
	v, counts := NewUnmeasuredValue(d), ComputeAgreement(tasks)
	v.Covered, v.Eligible, v.Tasks = counts.Covered, counts.Eligible, counts.Tasks
	v.setInterval(stats.ComputeKappa(tasks, labels, w))
	v.Method = "Cohen's kappa; 95% three-moment bound on each task's influence"
	if v.Covered > 0 && !v.Value.IsFinite() {
		v.addNote("the judge and the people gave every item the same label, so nothing shows that it can tell good from bad")
	}
	return v
}

// selectWeakestJudge sets value to that of the calibrated judge with the lowest lower bound. Judges
// are never averaged.
func selectWeakestJudge(value *Value, s *Summary, getValue func(*Judge) *Value) {
	var weakest *Judge
	for _, j := range s.Judges {
		switch {
		case j.UncalibratedReason != "":
			value.addNote("judge %q: %s", j.Name, j.UncalibratedReason)
		case weakest == nil || cmp.Less(getValue(j).Lower, getValue(weakest).Lower): // NaN is the least
			weakest = j
		}
	}
	if weakest == nil {
		return
	}
	notes := append(slices.Clip(value.Notes), getValue(weakest).Notes...)
	*value = *getValue(weakest)
	value.Notes = notes
	if len(s.Judges) > 1 {
		value.addNote("this is %q, the weakest of the calibrated judges", weakest.Name)
	}
}

// computeCorrectedSuccess corrects only the trials that model judges alone decided. The rest keep their verdicts.
func computeCorrectedSuccess(value *Value, s *Summary) {
	c := s.findJointCalibration(value)
	if c == nil {
		return
	}
	var judgedRate, sensitivity, falsePass []estimator.Pair
	allDecided, trials, tasks := true, 0, 0
	for t, n := range s.judgeStats.tasks {
		judgedRate = append(judgedRate, estimator.Pair{Y: float64(t.passedByJudges) / float64(t.scored), X: float64(t.decided) / float64(t.scored), Count: n})
		allDecided, trials, tasks = allDecided && t.decided == t.scored, trials+t.scored*n, tasks+n
	}
	for _, t := range c.Tasks {
		sensitivity = append(sensitivity, estimator.Pair{Y: float64(t.TruePass), X: float64(t.TruePass + t.FalseFail), Count: 1})
		falsePass = append(falsePass, estimator.Pair{Y: float64(t.FalsePass), X: float64(t.FalsePass + t.TrueFail), Count: 1})
	}
	rate := estimator.CorrectPassRate(estimator.ComputeRatio(judgedRate), estimator.ComputeRatio(sensitivity), estimator.ComputeRatio(falsePass))
	if math.IsNaN(rate.Estimate) {
		value.addNote("no correction is possible: the labels lack passes or failures, the judge is no better than chance, or it errs differently here")
		return
	}
	if !allDecided {
		rate = stats.Interval{Estimate: s.judgeStats.computeSuccess(rate.Estimate).Estimate, Lower: s.judgeStats.computeSuccess(rate.Lower).Lower, Upper: s.judgeStats.computeSuccess(rate.Upper).Upper}
	}
	value.setInterval(rate)
	value.Covered, value.Eligible, value.Tasks = trials, s.Metrics["task_success"].Eligible, tasks
	value.Method = "Rogan–Gladen correction; 95% bound by task that includes what is unknown of the judge's errors"
	if slices.ContainsFunc(s.variant.Runs, func(run *evidence.Run) bool { return run.Run == c.Run }) {
		value.addNote("the labels are of this same run; a correction is safer with labels from another")
	}
}

// findJointCalibration returns the joint calibration of all blocking judges. If there is none, it adds the
// reason to the notes of value.
func (s *Summary) findJointCalibration(value *Value) *evidence.Calibration {
	var pins, models []string
	for _, j := range s.Judges {
		if !j.Blocking {
			continue
		}
		if j.UncalibratedReason != "" {
			value.addNote("judge %q: %s", j.Name, j.UncalibratedReason)
			return nil
		}
		pins, models = append(pins, j.Pin), append(models, j.Models...)
	}
	if pins == nil || s.Stopped != nil {
		return nil
	}
	pin := recordops.ComputeJointPin(pins)
	c := s.variant.findCalibration(func(c *evidence.Calibration) bool {
		return c.Joint && c.Pin == pin && findUncalibratedModel(models, c) == ""
	})
	if c == nil {
		value.addNote("no trial that passed its other checks has a label for each of these judges; label a sample and calibrate again")
	}
	return c
}

// computeSuccess returns task success, assuming that the trials decided by judges pass at rate.
func (j *judgeStats) computeSuccess(rate float64) stats.Interval {
	var scores []stats.Score
	for t, n := range j.tasks {
		scores = append(scores, stats.Score{Value: (float64(t.passedOtherwise) + rate*float64(t.decided)) / float64(t.scored), Count: n})
	}
	return stats.ComputeMean(scores)
}

// judgedTask counts the scored trials of a task by the source of their verdicts.
type judgedTask struct {
	scored int
	// decided counts those that only model judges decided, and passedOtherwise the other passes.
	decided, passedByJudges, passedOtherwise int
}

// judgeStats contains the input of the judge metrics.
type judgeStats struct {
	roles map[engine.JudgeRole]bool
	tasks map[judgedTask]int
}

func (j *judgeStats) addTask(t *engine.Task) {
	for _, role := range t.Grading.Roles {
		j.roles[role] = true
	}
	if passed := t.CountPassedWith(counter.JudgesDecide); t.CountScored() > 0 {
		j.tasks[judgedTask{t.CountScored(), t.CountScoredWith(counter.JudgesDecide), passed, t.CountPassed() - passed}]++
	}
}
